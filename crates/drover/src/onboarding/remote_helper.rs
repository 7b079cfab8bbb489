//! The remote helper, at the far end of an SSH session: a copy of this program that answers one
//! request to a line.
//!
//! Only `Enlist` sets anything up, and it does so whole or not at all, even if the session breaks.

use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_api::{Call, Client, LOCAL_STATUS};
use drover_daemon::{DEFAULT_DIR, Newcomer, OrCannot, StateDir};
use drover_host::ssh::MARK;
use drover_host::{INSTALLED_PROGRAM, Installation, packaged_program};
use drover_model::{Checkup, Error, ErrorKind, HostFacts, HostName, Peer, Role};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::look::POLL;

const JOINING: Duration = Duration::from_secs(90);
const STARTING: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Introduce,
    CheckUp(Checkup),
    /// Holds these sockets open until the next request.
    Listen(Vec<SocketAddr>),
    /// Installs the program and starts its daemon. A host that has joined needs no admission.
    Enlist(Option<Admission>),
}

#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub token: String,
    pub name: HostName,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub facts: HostFacts,
    /// The host's identity and role according to its state folder, if it has joined.
    pub joined: Option<(Peer, Role)>,
    /// Whether the host's state folder has files in it.
    pub has_state: bool,
}

impl Introduction {
    pub fn of(state_dir: &StateDir) -> Result<Self, Error> {
        let host = state_dir.holds_a_host().then(|| state_dir.host()).transpose()?;
        let joined = host.map(|host_file| (host_file.peer, host_file.role));
        let has_state = !contents(state_dir).is_empty();
        Ok(Self { facts: drover_host::summary(), joined, has_state })
    }

    pub fn name(&self) -> Result<HostName, Error> {
        match &self.joined {
            Some((peer, _)) => Ok(peer.name.clone()),
            None => self.facts.hostname.parse().map_err(|why| {
                ErrorKind::Refused.because(why).help("set its hostname, or add it with a --name")
            }),
        }
    }
}

pub fn leftovers() -> Error {
    ErrorKind::Refused
        .because(format!("its {DEFAULT_DIR} is not empty"))
        .help("look at what is there, and move it away")
}

/// Lists the state folder, without `lost+found`, as it may be a file system of its own.
fn contents(state_dir: &StateDir) -> Vec<PathBuf> {
    let entries = fs::read_dir(&state_dir.dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| !path.ends_with("lost+found")).collect()
}

pub async fn serve() -> Result<(), Error> {
    let state_dir = StateDir { dir: DEFAULT_DIR.into(), boot: None };
    let mut held = Vec::new();
    for line in io::stdin().lines() {
        let request = serde_json::from_str(&line.or_cannot("read a request")?);
        held.clear();
        let answer: Result<Value, Error> = match request.or_cannot("read a request")? {
            Request::Introduce => {
                Introduction::of(&state_dir).map(|introduction| json!(introduction))
            }
            Request::CheckUp(checkup) => {
                drover_host::check_up(checkup).await.map(|result| json!(result))
            }
            Request::Listen(all) => {
                held.extend(all.iter().flat_map(TcpListener::bind));
                Ok(Value::Null)
            }
            Request::Enlist(admission) => {
                enlist(&state_dir, admission).await.map(|other| json!(other))
            }
        };
        writeln!(io::stdout(), "{MARK}{}", json!(answer)).or_cannot("answer")?;
    }
    Ok(())
}

/// Installs the program and starts its daemon. Returns whether there was anything to do.
async fn enlist(state_dir: &StateDir, admission: Option<Admission>) -> Result<bool, Error> {
    let mut installation = Installation::begin()?;
    if admission.is_none() && daemon_answers(state_dir).await {
        return Ok(false);
    } else if admission.is_some() && !contents(state_dir).is_empty() {
        return Err(leftovers());
    }
    // A member keeps its version: changing that is an upgrade.
    match packaged_program() {
        Some(program) if admission.is_some() => {
            drover_daemon::vet(program).await.map_err(|why| {
                ErrorKind::Refused
                    .because(format!("its {} cannot join: {why}", program.display()))
                    .help("upgrade or remove the drover package there")
            })?
        }
        None if admission.is_some() || !Path::new(INSTALLED_PROGRAM).exists() => {
            installation.put_program()?
        }
        _ => {}
    }
    if drover_host::has_systemd() {
        installation.put_units()?;
    }
    if let Some(Admission { token, name, addresses, port }) = admission {
        installation.on_failure(sweeper(state_dir.clone()));
        let joining = drover_daemon::join(state_dir, &token, Newcomer { name, addresses, port });
        timeout(JOINING, joining).await.or_cannot("join")??;
    }
    start_daemon(state_dir, &mut installation).await?;
    installation.keep();
    Ok(true)
}

/// Returns an undo that empties the state folder and removes the folders that do not exist yet.
fn sweeper(state_dir: StateDir) -> impl FnOnce() {
    let mut new = vec![state_dir.dir.clone(), state_dir.run_root()];
    new.retain(|path| !path.exists());
    move || {
        for path in contents(&state_dir).into_iter().chain(new) {
            let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        }
    }
}

async fn start_daemon(state_dir: &StateDir, installation: &mut Installation) -> Result<(), Error> {
    let mut child = None;
    if drover_host::has_systemd() {
        installation.start_units()?;
    } else {
        let mut command = state_dir
            .detached(packaged_program().unwrap_or(Path::new(INSTALLED_PROGRAM)), "daemon");
        child = Some(command.current_dir("/").spawn().or_cannot("start the daemon")?);
    }
    let answered = timeout(STARTING, async {
        while child.as_mut().is_none_or(|child| matches!(child.try_wait(), Ok(None))) {
            if daemon_answers(state_dir).await {
                return true;
            }
            sleep(POLL).await;
        }
        false
    });
    if answered.await == Ok(true) {
        return Ok(());
    }
    let error = |why: &str| ErrorKind::Failed.because(format!("its daemon did not start{why}"));
    let Some(mut child) = child else {
        return Err(error("").help("`journalctl -u drover` there tells why"));
    };
    let _ = child.kill().and_then(|()| child.wait());
    let log = state_dir.read("daemon.log").unwrap_or_default();
    let said = log.lines().rev().find_map(|line| line.strip_prefix("error"));
    Err(error(said.unwrap_or_default()))
}

async fn daemon_answers(state_dir: &StateDir) -> bool {
    let client = Client::local(state_dir.dir.clone());
    client.call::<Value>(&Call::get(LOCAL_STATUS, &())).await.is_ok()
}
