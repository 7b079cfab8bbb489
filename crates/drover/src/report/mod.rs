//! `drover report`: one archive of what the cluster and each host know, for somebody else to read.
//!
//! Invariant: it holds only what is named here, and so no key, no Secret and no service's log. All
//! of it has been through the daemon's mask, which hides the values of Secrets wherever they turn
//! up.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use drover_api::{
    ATTRIBUTES, Call, EVENTS, EVIDENCE, Evidence, HostQuery, JOBS, LOCKS, MASK, Masking,
    MaybeStale, RECORDING, SPECS, STATUS,
};
use drover_daemon::OrCannot;
use drover_model::{
    Error, ErrorKind, HostName, Mask, SecretText, Status, names_a_secret, secrets_in_command,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::fan_out::{self, AT_ONCE};
use crate::{Session, doctor, files, render};

const TOP: &str = "drover-report";
pub const RECORDING_FILE: &str = "recording.jsonl";
const MASKED_AT_ONCE: usize = 1 << 20;
const FROM_THE_CLUSTER: [(&str, &str); 5] = [
    ("events.json", EVENTS),
    ("jobs.json", JOBS),
    ("locks.json", LOCKS),
    ("specs.json", SPECS),
    ("attributes.json", ATTRIBUTES),
];

pub async fn report(session: &Session, path: &Path) -> Result<(), Error> {
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    let file = files::create(path)?;
    let hosts: Vec<_> = status.hosts.iter().map(|host| host.name.clone()).collect();
    let written = gather(session, status, &hosts, tar::Builder::new(BufWriter::new(file))).await;
    let written = written.inspect_err(|_| drop(std::fs::remove_file(path)));
    let missing = written.or_cannot(format_args!("write {}", path.display()))?;
    missing.iter().for_each(|what| session.out.note(render::warning(what)));
    let file = path.to_string_lossy();
    session.out.show(&json!({"file": file, "missing": missing}), || format!("Wrote {file}.\n"));
    Ok(())
}

/// Writes the archive, and returns a list of what could not be collected.
async fn gather(
    session: &Session,
    status: Status,
    hosts: &[HostName],
    mut tar: tar::Builder<BufWriter<File>>,
) -> std::io::Result<Vec<String>> {
    let unmasked = RefCell::new(None);
    let mut add = async |folder: &str, name: &str, content: &[u8]| {
        let content = match masked(session, &String::from_utf8_lossy(content)).await {
            Ok(text) => text.into_bytes(),
            // A caller who may not use the mask has been shown no more than a viewer sees.
            Err(error) if error.kind == ErrorKind::Refused => {
                let why = format!("the values of Secrets were not looked for: {error}");
                unmasked.replace(Some(why));
                content.to_vec()
            }
            Err(error) => return Err(std::io::Error::other(error.message)),
        };
        append(&mut tar, &format!("{folder}/{name}"), &content)
    };
    let mut missing = Vec::from_iter(
        status.stale.then(|| "there is no quorum, so this is what one host knows".to_owned()),
    );
    add(TOP, "status.json", &redacted(&status)).await?;
    match doctor::diagnose(session).await {
        Ok(diagnosis) => add(TOP, "doctor.json", &redacted(&diagnosis.findings)).await?,
        Err(error) => missing.push(format!("doctor.json is missing: {error}")),
    }
    for (name, route) in FROM_THE_CLUSTER {
        match session.client.call::<MaybeStale<Value>>(&Call::get(route, &())).await {
            Ok(seen) => add(TOP, name, &redacted(&seen.value)).await?,
            Err(error) => missing.push(format!("{name} is missing: {error}")),
        }
    }
    // A few hosts at a time, so that the logs of a fleet need not fit in memory.
    for some in hosts.chunks(AT_ONCE) {
        let question = |host| Call::get(EVIDENCE, &HostQuery { host });
        for (host, answer) in fan_out::fan_out(session, some, question).await {
            let folder = format!("{TOP}/hosts/{host}");
            match answer {
                Ok(Evidence { condition, status, logs }) => {
                    add(&folder, "condition.json", &redacted(&condition)).await?;
                    add(&folder, "status.json", &redacted(&status)).await?;
                    for (name, text) in logs {
                        add(&folder, &name.replace('/', "_"), text.as_bytes()).await?;
                    }
                }
                Err(error) => missing.push(format!("the evidence of {host} is missing: {error}")),
            }
        }
    }
    let mut recordings = Vec::new();
    let voters = status.hosts.iter().filter(|host| host.role.votes()).map(|host| host.name.clone());
    let question = |host| Call::get(RECORDING, &HostQuery { host });
    for host in voters {
        match session.client.call::<String>(&question(host.clone())).await {
            Ok(text) => recordings.push((format!("{TOP}/hosts/{host}/{RECORDING_FILE}"), text)),
            Err(error) => missing.push(format!("the recording of {host} is missing: {error}")),
        }
    }
    missing.extend(unmasked.take());
    let lines: String = missing.iter().map(|line| format!("{line}\n")).collect();
    add(TOP, "missing.txt", lines.as_bytes()).await?;
    // Each host has hidden the secrets in its recording, in a way that a replay can bear.
    recordings.iter().try_for_each(|(path, text)| append(&mut tar, path, text.as_bytes()))?;
    tar.into_inner()?.flush().map(|()| missing)
}

fn append(
    tar: &mut tar::Builder<BufWriter<File>>,
    path: &str,
    content: &[u8],
) -> std::io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(content.len() as u64);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    tar.append_data(&mut header, path, content)
}

async fn masked(session: &Session, text: &str) -> Result<String, Error> {
    let mut masked = String::new();
    let mut rest = text;
    while !rest.is_empty() {
        // A piece ends with a line, so that it cuts no secret in two.
        let start = rest.floor_char_boundary(MASKED_AT_ONCE);
        let end = rest[start..].find('\n').map_or(rest.len(), |length| start + length + 1);
        let call = Call::post(MASK, &Masking { texts: vec![rest[..end].to_owned()] });
        masked.extend(session.client.call::<Vec<String>>(&call).await?);
        rest = &rest[end..];
    }
    Ok(masked)
}

fn redacted(value: &impl Serialize) -> Vec<u8> {
    let mut value = json!(value);
    redact(&mut value);
    format!("{value:#}\n").into_bytes()
}

fn redact(value: &mut Value) {
    let secrets = secrets_in_command(value).into_iter().map(|secret| SecretText(secret.into()));
    let mask: Mask = Vec::from_iter(secrets).iter().collect();
    let apply = |value: &mut Value| {
        if let Value::String(text) = value {
            *text = mask.apply(text);
        }
    };
    match value {
        Value::String(_) => apply(value),
        Value::Array(items) => {
            items.iter_mut().for_each(apply);
            items.iter_mut().for_each(redact);
        }
        // A reference to a Secret gives nothing away.
        Value::Object(keys) if keys.len() == 1 && keys.get("secret").is_some_and(is_reference) => {}
        Value::Object(keys) => {
            let is_config = keys.get("kind").is_some_and(|kind| kind == "Config");
            for (key, value) in keys {
                let key = key.to_lowercase();
                match value {
                    Value::Object(files) if is_config && key == "data" => {
                        files.values_mut().for_each(hide)
                    }
                    Value::String(_) if names_a_secret(&key) => hide(value),
                    _ => redact(value),
                }
            }
        }
        _ => {}
    }
}

fn is_reference(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.parse::<drover_model::SecretRef>().is_ok())
}

fn hide(value: &mut Value) {
    *value = "***".into();
}
