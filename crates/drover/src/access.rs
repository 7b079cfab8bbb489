//! Tokens, the dashboard's link and the audit trail.

use std::io::IsTerminal;
use std::process::{Command, Stdio};

use drover_api::{
    ACCESS, AUDIT, AccessRequest, AuditEntry, AuditQuery, Call, ClusterAddress, Holder, Issued,
    LINK, LinkRequest, Links, PIN, REVOKE, Revocation, WHO_AM_I,
};
use drover_model::{Access, Error, ErrorKind, Rights, listed, word};

use crate::args::{AccessCommand, Remoting};
use crate::out::{BAD, cell, styled, table};
use crate::{Session, contexts, fan_out, render};

fn holders(all: &[Holder]) -> String {
    let row = |Holder { name, rights, expires }: &Holder| {
        let own =
            rights.namespaces.iter().map(|(namespace, role)| format!("{}:{namespace}", word(role)));
        let roles: Vec<_> = rights.cluster.iter().map(word).chain(own).collect();
        let user = if rights.root { "any" } else { rights.user.as_deref().unwrap_or_default() };
        let expires = match expires {
            Some(time) if *time < jiff::Timestamp::now() => styled("expired", BAD),
            expiry => cell(expiry.map(|time| format!("{time:.0}")).unwrap_or_default()),
        };
        [cell(name), cell(roles.join(" ")), cell(user), expires]
    };
    table(["NAME", "ROLES", "RUNS AS", "EXPIRES"], all.iter().map(row))
}

pub async fn remoting(session: &Session, command: Remoting) -> Result<(), Error> {
    match command {
        Remoting::Context(command) => contexts::run(session.out, command).await?,
        Remoting::Access(command) => access(session, command).await?,
        Remoting::Login { name, servers, pin, port } => {
            let name = name.or(session.context.clone());
            let holder = contexts::login(session.out, name, servers, pin, port).await?;
            session.out.show(&holder, || holders(std::slice::from_ref(&holder)));
        }
        Remoting::Ui { role } => {
            let links = links(session, role).await?;
            let mut both = links.local.iter().chain(&links.network);
            let first = both.next();
            let second = both.next();
            session.out.show(&links, || listed(first) + "\n");
            second.inspect(|text| session.out.note(format!("From another machine: {text}")));
            session.out.note("It works once, within 15 minutes.");
            first.inspect(|url| open_in_browser(url));
        }
        Remoting::Audit { hosts, lines } => {
            let hosts = fan_out::hosts_meant(session, hosts).await?;
            let mut entries = Vec::new();
            let question = |host| Call::get(AUDIT, &AuditQuery { host, limit: Some(lines) });
            for (host, answer) in
                fan_out::fan_out::<Vec<AuditEntry>>(session, &hosts, question).await
            {
                match answer {
                    Ok(more) => entries.extend(more),
                    Err(error) if error.kind == ErrorKind::Refused => return Err(error),
                    Err(error) => session
                        .out
                        .note(render::warning(&format!("the trail of {host} is missing: {error}"))),
                }
            }
            entries.sort_by_key(|audit_entry| audit_entry.time);
            let entries = &entries[entries.len().saturating_sub(lines)..];
            let row = |audit_entry: &AuditEntry| {
                let outcome = match audit_entry.status {
                    200 => cell("taken"),
                    403 => styled("denied", BAD),
                    _ => cell("refused"),
                };
                [
                    cell(render::time(audit_entry.time)),
                    cell(&audit_entry.who),
                    cell(&audit_entry.from),
                    outcome,
                    cell(&audit_entry.what),
                ]
            };
            session.out.show(&entries, || {
                table(["TIME", "WHO", "FROM", "OUTCOME", "WHAT"], entries.iter().map(row))
            });
        }
    }
    Ok(())
}

/// Does nothing without a desktop.
pub fn open_in_browser(url: &str) {
    let has_desktop =
        ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if has_desktop && std::io::stdout().is_terminal() {
        let _ =
            Command::new("xdg-open").arg(url).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

pub async fn links(session: &Session, role: Access) -> Result<Links, Error> {
    session.client.call(&Call::post(LINK, &LinkRequest { role })).await
}

async fn access(session: &Session, command: AccessCommand) -> Result<(), Error> {
    match command {
        AccessCommand::Grant { name, roles, valid_for, user, root, .. } => {
            let cluster = roles.iter().filter(|entry| entry.1.is_none()).map(|entry| entry.0).max();
            let namespaces = roles
                .into_iter()
                .filter_map(|(role, namespace)| Some((namespace?, role)))
                .collect();
            let request = AccessRequest {
                name,
                rights: Rights { cluster, namespaces, user, root },
                valid_for,
            };
            let issued: Issued = session.client.call(&Call::post(ACCESS, &request)).await?;
            session.out.show(&issued, || format!("{}\n", issued.token));
            if !issued.servers.is_empty() {
                let line = format!(
                    "drover context add NAME --servers {} --pin {}",
                    issued.servers.join(","),
                    issued.pin
                );
                session.out.note(format!(
                    "It is shown only now. Its holder runs this, and pastes it:\n  {line}"
                ));
            }
        }
        AccessCommand::Ls => {
            let all: Vec<Holder> = session.client.call(&Call::get(ACCESS, &())).await?;
            session.out.show(&all, || holders(&all));
        }
        AccessCommand::Revoke { name, .. } => {
            let holder: Holder =
                session.client.call(&Call::post(REVOKE, &Revocation { name })).await?;
            session.out.show(&holder, || format!("{} is revoked.\n", holder.name));
        }
        AccessCommand::Pin => {
            let address: ClusterAddress = session.client.call(&Call::get(PIN, &())).await?;
            let ClusterAddress { servers, pin } = &address;
            session.out.show(&address, || {
                format!("drover login NAME --servers {} --pin {pin}\n", servers.join(","))
            });
        }
        AccessCommand::Whoami => {
            let holder: Holder = session.client.call(&Call::get(WHO_AM_I, &())).await?;
            session.out.show(&holder, || holders(std::slice::from_ref(&holder)));
        }
    }
    Ok(())
}
