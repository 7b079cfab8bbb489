//! The clusters that this machine reaches over the network, by name.

use std::collections::BTreeMap;
use std::io::{ErrorKind::NotFound, IsTerminal};
use std::path::PathBuf;

use drover_api::{Call, Client, Holder, Remote, WHO_AM_I};
use drover_daemon::OrCannot;
use drover_model::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::args::{ContextCommand, DEFAULT_PORT};
use crate::out::{Out, cell, table};

#[derive(Default, Serialize, Deserialize)]
pub struct Contexts {
    pub current: Option<String>,
    pub all: BTreeMap<String, Remote>,
}

fn path() -> Option<PathBuf> {
    crate::user_folder("XDG_CONFIG_HOME", ".config").map(|path| path.join("contexts.json"))
}

impl Contexts {
    pub fn load() -> Result<Self, Error> {
        let Some(path) = path() else { return Ok(Self::default()) };
        let damaged = |why: String| {
            ErrorKind::BadInput
                .because(format!("cannot read {}: {why}", path.display()))
                .help("mend it, or remove it")
        };
        match std::fs::read_to_string(&path) {
            Ok(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| damaged(error.to_string())),
            Err(error) if error.kind() == NotFound => Ok(Self::default()),
            Err(error) => Err(damaged(error.to_string())),
        }
    }

    pub fn find(&self, name: &str) -> Result<&Remote, Error> {
        let unknown = || {
            Error::not_found("context", name, self.all.keys().map(String::as_str))
                .or_see("drover context ls")
        };
        self.all.get(name).ok_or_else(unknown)
    }

    fn save(&self) -> Result<(), Error> {
        let path = path().ok_or("there is no home folder").or_cannot("store the contexts")?;
        drover_daemon::replace_file(&path, format!("{:#}\n", json!(self)).as_bytes(), true)
            .or_cannot(format_args!("write {}", path.display()))
    }
}

pub async fn run(out: Out, command: ContextCommand) -> Result<(), Error> {
    let mut contexts = Contexts::load()?;
    let changes = !matches!(command, ContextCommand::Ls);
    match command {
        ContextCommand::Add { name, servers, pin } => {
            if std::io::stdin().is_terminal() {
                out.note("Paste the token:");
            }
            let token = std::io::stdin()
                .lines()
                .next()
                .and_then(Result::ok)
                .unwrap_or_default()
                .trim()
                .to_owned();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(ErrorKind::BadInput
                    .because("there is no token on stdin")
                    .help("an admin makes one with `drover access grant`"));
            }
            let remote = Remote {
                servers: servers.iter().map(|server| with_port(server)).collect(),
                pin,
                token,
            };
            Client::new(PathBuf::new(), Some(remote.clone()))
                .call::<Holder>(&Call::get(WHO_AM_I, &()))
                .await?;
            contexts.current.get_or_insert(name.clone());
            contexts.all.insert(name, remote);
        }
        ContextCommand::Use { name } => {
            contexts.current = contexts.find(&name).map(|_| Some(name.clone()))?
        }
        ContextCommand::Rm { name } => {
            contexts.find(&name)?;
            contexts.all.remove(&name);
            contexts.current.take_if(|current| *current == name);
        }
        ContextCommand::Ls => {}
    }
    if changes {
        contexts.save()?;
    }
    let each = || {
        contexts
            .all
            .iter()
            .map(|(name, remote)| (name, &remote.servers, contexts.current.as_ref() == Some(name)))
    };
    let rows: Vec<_> = each().map(|(name, servers, is_default)| json!({"name": name, "servers": servers, "default": is_default})).collect();
    out.show(&rows, || {
        table(
            ["NAME", "DEFAULT", "SERVERS"],
            each().map(|entry| {
                [cell(entry.0), cell(if entry.2 { "yes" } else { "" }), cell(entry.1.join(","))]
            }),
        )
    });
    Ok(())
}

/// Signs in to a context, which is made if its servers are given.
pub async fn login(
    out: Out,
    name: Option<String>,
    servers: Vec<String>,
    pin: Option<String>,
    port: u16,
) -> Result<Holder, Error> {
    let contexts = Contexts::load()?;
    let name = name.or(contexts.current.clone()).ok_or_else(|| {
        ErrorKind::BadInput
            .because("there is no context to sign in to")
            .help("`drover access pin` on a control host prints the whole command")
    })?;
    let mut remote = match pin {
        Some(pin) => Remote {
            servers: servers.iter().map(|server| with_port(server)).collect(),
            pin,
            token: String::new(),
        },
        None => contexts.find(&name)?.clone(),
    };
    remote.token = crate::login::sign_in(out, &remote, port).await?;
    let holder =
        Client::new(PathBuf::new(), Some(remote.clone())).call(&Call::get(WHO_AM_I, &())).await?;
    // Another command may have changed the file while the person signed in.
    let mut contexts = Contexts::load()?;
    contexts.current.get_or_insert(name.clone());
    contexts.all.insert(name, remote);
    contexts.save().map(|()| holder)
}

fn with_port(server: &str) -> String {
    let server = server.trim_start_matches("https://").trim_end_matches('/');
    match server.trim_matches(['[', ']']).parse::<std::net::IpAddr>() {
        Ok(address) => std::net::SocketAddr::new(address, DEFAULT_PORT).to_string(),
        Err(_) if server.contains(':') => server.to_owned(),
        Err(_) => format!("{server}:{DEFAULT_PORT}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_without_a_port_gets_the_default() {
        for (given, host) in [("h1", "h1"), ("::1", "[::1]"), ("[::1]", "[::1]")] {
            assert_eq!(with_port(given), format!("{host}:{DEFAULT_PORT}"));
            assert_eq!(with_port(&format!("{host}:1")), format!("{host}:1"));
        }
    }
}
