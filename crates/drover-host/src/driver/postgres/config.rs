//! Writes the server's settings, its access rules, its certificate and its passwords.
//!
//! Settings go in postgresql.auto.conf, which is read last. Lines that Drover did not write stay,
//! unless they give one of the same settings.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use drover_model::{Failure, HostName, Postgres, Quorum, Severity, digest};

use super::backup;
use super::folders::PASSWORDS;
use super::server::Server;
use crate::failure::{OrFail, fatal, hard, reveal};

/// The role with which the copies reach each other.
pub const REPLICATOR: &str = "drover_replicator";
const SETTINGS: &str = "postgresql.auto.conf";
/// Ends each line that comes from the spec, so that a setting which the spec drops is removed.
const FROM_SPEC: &str = " # from the spec";
const BEGIN: &str = "# Drover writes the lines from here to its next comment.\n";
const END: &str = "# Drover's lines end here.\n";
const SHARED_SOCKETS: &str = "/run/postgresql";
const CERTIFICATE: &str = "server.crt";
const KEY: &str = "server.key";

/// A setting of the spec takes the place of one of these.
const DEFAULTS: [(&str, &str); 6] = [
    ("max_slot_wal_keep_size", "10GB"),
    ("synchronous_commit", "on"),
    // A rewind reads the WAL from the last checkpoint before the copies parted.
    ("wal_keep_size", "256MB"),
    ("wal_receiver_timeout", "10s"),
    // A replica waits this long on its way to a new timeline, and so do the commits.
    ("wal_retrieve_retry_interval", "100ms"),
    ("wal_sender_timeout", "10s"),
];

/// The name of a host's slot, and of its replica as the primary sees it.
pub fn standby_name(host: &HostName) -> String {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let plain: String = host.as_str().chars().filter(|letter| is_plain(*letter)).take(38).collect();
    if plain == host.as_str() {
        format!("drover_{plain}")
    } else {
        format!("drover_{plain}_{:016x}", digest(host.as_str().as_bytes()))
    }
}

pub fn password<'a>(server: &Server<'a>, key: &str) -> Result<&'a str, Failure> {
    let value = server.spec.passwords.get(key).ok_or_else(|| fatal("it has no passwords"))?;
    match reveal(value, &server.context.task.secrets)? {
        text if text.is_empty() || text.contains(char::is_control) => {
            Err(fatal(format!("the {key} password must be one line of text")))
        }
        text => Ok(text),
    }
}

fn line(name: &str, value: &str) -> String {
    format!("{name} = '{}'", value.replace('\\', "\\\\").replace('\'', "''"))
}

fn name_in(line: &str) -> String {
    line.trim_start().split(['=', ' ', '\t']).next().unwrap_or_default().to_ascii_lowercase()
}

/// Replaces some lines of the settings with others, and returns whether that has changed anything.
fn edit(
    server: &Server,
    goes: impl Fn(&str) -> bool,
    new: impl Iterator<Item = String>,
) -> Result<bool, Failure> {
    let path = server.folders.data.join(SETTINGS);
    let old = server.folders.read(&path)?.unwrap_or_default();
    let (gone, kept): (Vec<_>, Vec<_>) =
        old.lines().map(str::to_owned).partition(|line| goes(line));
    let new: Vec<_> = new.collect();
    if gone == new {
        return Ok(false);
    }
    server
        .folders
        .write(&path, &String::from_iter(kept.into_iter().chain(new).map(|line| line + "\n")))
}

pub fn set(server: &Server, settings: &[(&str, &str)]) -> Result<bool, Failure> {
    let goes = |line: &str| settings.iter().any(|(name, _)| *name == name_in(line));
    edit(server, goes, settings.iter().map(|(name, value)| line(name, value)))
}

/// Makes the server follow the primary of this connection string, or nobody.
pub fn set_upstream(server: &Server, upstream: Option<&str>) -> Result<bool, Failure> {
    let slot = standby_name(&server.context.site.host);
    set(server, &[("primary_conninfo", upstream.unwrap_or_default()), ("primary_slot_name", &slot)])
}

pub fn set_quorum(server: &Server, quorum: &Quorum) -> Result<bool, Failure> {
    let names: Vec<_> = quorum.voters.iter().map(standby_name).collect();
    let rule = match (quorum.acks, names.join(", ")) {
        (0, _) => String::new(),
        (acks, names) if names.is_empty() => format!("ANY {acks} (nobody)"),
        (acks, names) => format!("ANY {acks} ({names})"),
    };
    set(server, &[("synchronous_standby_names", &rule)])
}

/// Drops what a restore or an earlier role has left. Should the server be promoted behind Drover's
/// back, it acknowledges nothing.
pub fn make_standby(server: &Server, upstream: Option<&str>) -> Result<(), Failure> {
    let is_left_over =
        |line: &str| Postgres::owns_setting(&name_in(line)) && !line.ends_with(FROM_SPEC);
    let rules = [line("synchronous_standby_names", "ANY 1 (nobody)"), line("restore_command", "")];
    edit(server, is_left_over, rules.into_iter())?;
    set_upstream(server, upstream).map(drop)
}

/// An abstract socket has no path to outgrow its limit, and is the copy's own.
fn socket_folders(server: &Server) -> Result<String, Failure> {
    let own = format!("@drover-{:016x}", digest(server.folders.own.as_os_str().as_encoded_bytes()));
    let uid = server.folders.account()?.map_or(rustix::process::geteuid(), |account| account.uid);
    // Hosts on loopback addresses share one machine, and would fight over that folder.
    let is_alone = server.context.site.address.is_none_or(|address| !address.is_loopback());
    let may_share =
        Path::new(SHARED_SOCKETS).metadata().is_ok_and(|folder| folder.uid() == uid.as_raw());
    Ok(if is_alone && may_share { format!("{own}, {SHARED_SOCKETS}") } else { own })
}

fn settings(server: &Server) -> Result<BTreeMap<String, String>, Failure> {
    let own = |name| server.folders.own.join(name).display().to_string();
    let particular = [
        ("hot_standby", "on".to_owned()),
        ("listen_addresses", server.context.address().to_string()),
        ("port", server.spec.port().to_string()),
        ("ssl", "on".to_owned()),
        ("ssl_cert_file", own(CERTIFICATE)),
        ("ssl_key_file", own(KEY)),
        ("unix_socket_directories", socket_folders(server)?),
        ("wal_log_hints", "on".to_owned()),
    ];
    let defaults = DEFAULTS.map(|(name, value)| (name, value.to_owned()));
    let given = server.spec.settings.iter().map(|(name, value)| (name.as_str(), value.to_string()));
    let all = defaults.into_iter().chain(particular).chain(given).chain(backup::settings(server));
    Ok(all.map(|(name, value)| (name.to_owned(), value)).collect())
}

/// Puts Drover's lines at the top of a file, in place of its earlier ones.
fn write_block(server: &Server, name: &str, lines: &[String]) -> Result<(), Failure> {
    let path = server.folders.data.join(name);
    let old = server.folders.read(&path)?.unwrap_or_default();
    let rest = match old.split_once(BEGIN).zip(old.split_once(END)) {
        Some(((before, _), (_, after))) => format!("{before}{after}"),
        None => old,
    };
    server.folders.write(&path, &format!("{BEGIN}{}\n{END}{rest}", lines.join("\n"))).map(drop)
}

pub fn write_access(server: &Server) -> Result<(), Failure> {
    let user = server.folders.user_name()?;
    let maps = [user.as_str(), "postgres"].map(|user| format!("drover \"{user}\" postgres"));
    write_block(server, "pg_ident.conf", &maps)?;
    let own = [
        "local all postgres peer map=drover".to_owned(),
        format!("hostssl replication,postgres {REPLICATOR} all scram-sha-256"),
        // No broader rule below may let that role in without its password.
        format!("host replication,all {REPLICATOR} all reject"),
    ];
    write_block(server, "pg_hba.conf", &[&own[..], &server.spec.access].concat())
}

/// Writes what lies in Drover's own folder.
pub fn write_own_files(server: &Server) -> Result<(), Failure> {
    let folders = &server.folders;
    let mut passwords = String::new();
    for (role, key) in [(REPLICATOR, Postgres::REPLICATION), ("postgres", Postgres::SUPERUSER)] {
        let escaped = password(server, key)?.replace('\\', "\\\\").replace(':', "\\:");
        passwords += &format!("*:*:*:{role}:{escaped}\n");
    }
    folders.write(&folders.own.join(PASSWORDS), &passwords)?;
    // Nobody need sign this certificate: the copies bind their password exchange to it.
    if folders.read(&folders.own.join(CERTIFICATE))?.is_none() {
        let names = [server.context.address().to_string()];
        let made = rcgen::generate_simple_self_signed(names).or_cannot("make a certificate")?;
        folders.write(&folders.own.join(KEY), &made.signing_key.serialize_pem())?;
        folders.write(&folders.own.join(CERTIFICATE), &made.cert.pem())?;
    }
    backup::write_options(server)
}

/// Writes all that follows from the spec. Settings that PostgreSQL rejects are taken back.
pub fn write(server: &Server) -> Result<(), Failure> {
    let folders = &server.folders;
    write_own_files(server)?;
    // A copy of an adopted server may lack this file, as the original lay outside the data.
    let main = folders.data.join("postgresql.conf");
    if folders.read(&main)?.is_none() {
        folders.write(&main, "")?;
    }
    let path = folders.data.join(SETTINGS);
    let before = folders.read(&path)?.unwrap_or_default();
    let settings = settings(server)?;
    let goes = |line: &str| line.ends_with(FROM_SPEC) || settings.contains_key(&name_in(line));
    let lines = settings.iter().map(|(name, value)| line(name, value) + FROM_SPEC);
    if edit(server, goes, lines)?
        && let Err(failure) = server.check_settings()
    {
        folders.write(&path, &before)?;
        return Err(failure);
    }
    write_access(server)
}

/// Takes in a changed spec. A fatal failure means that the server runs on as it was.
pub fn reload(server: &Server) -> Result<(), Failure> {
    let path = server.folders.data.join("pg_hba.conf");
    let before = server.folders.read(&path)?.unwrap_or_default();
    let rejected = |failure| Failure { severity: Severity::Fatal, ..failure };
    write(server).map_err(rejected)?;
    if let Err(failure) = check_access(server) {
        server.folders.write(&path, &before)?;
        return Err(rejected(failure));
    }
    server.signal_reload()
}

/// The view reads the file as it is now, and not as the server last took it in.
fn check_access(server: &Server) -> Result<(), Failure> {
    match server.query("select error from pg_hba_file_rules where error is not null limit 1;")? {
        error if error.is_empty() => Ok(()),
        error => Err(hard(format!("PostgreSQL rejects `access`: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value_and_similar_hosts_keep_their_own_names() {
        assert_eq!(line("a", r"it's \' x = 1"), r"a = 'it''s \\'' x = 1'");
        let names = ["db1", "db-1", "db_1", "DB1", &"x".repeat(100)];
        let names = names.map(|name| standby_name(&name.parse().unwrap()));
        assert_eq!(names[0], "drover_db1");
        assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), names.len());
        assert!(names.iter().all(|name| name.len() <= 63));
    }
}
