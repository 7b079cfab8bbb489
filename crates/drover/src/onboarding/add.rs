//! `host add`: takes each host from its first login until the cluster shows it as up.
//!
//! Whatever can be checked is checked before anything is installed. Once a host's daemon runs it
//! may hold a vote or a service, so from then on nothing is undone.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use drover_api::{Call, STATUS, TOKENS, Token, TokenRequest};
use drover_daemon::{DEFAULT_DIR, StateDir, random_id};
use drover_host::ssh::Destination;
use drover_model::{
    CheckGrade, Checkup, Error, ErrorKind, HostFinding, HostName, HostState, Operation, Peer, Role,
    Span, Status, listed, word,
};
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Mutex;

use super::check::findings;
use super::reach::{Reach, Visited, conclude, each, sockets};
use super::remote_helper::{Admission, Request, leftovers};
use crate::args::{Adding, How};
use crate::look::WATCH;
use crate::{Session, change};

struct Adder {
    reach: Reach,
    role: Option<Role>,
    addresses: Vec<IpAddr>,
    port: u16,
    dry_run: bool,
    /// The names of the members, and of the hosts that this command is adding.
    names: RefCell<BTreeSet<HostName>>,
    /// etcd admits one learner at a time.
    voters_turn: Mutex<()>,
}

#[derive(Serialize)]
struct Addition {
    name: HostName,
    role: Role,
    addresses: Vec<IpAddr>,
    outcome: Progress,
    systemd: bool,
    findings: Vec<HostFinding>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    Unfit,
    WouldJoin,
    Joined,
    /// The host had already joined.
    Member,
    /// The host had already joined, and its daemon had to be started.
    Started,
}

pub async fn add_hosts(
    session: &Session,
    state_dir: &StateDir,
    adding: Adding,
) -> Result<(), Error> {
    let Adding { logins, role, names, addresses, port, going, access } = adding;
    let bad = |why: &str, help: &str| Err(ErrorKind::BadInput.because(why).help(help));
    if !names.is_empty() && names.len() != logins.len() {
        return bad("the names and the hosts differ in number", "give each a --name, or none");
    } else if !addresses.is_empty() && logins.len() > 1 {
        return bad("--address is for a single host", "add these hosts one by one");
    }
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    ensure_it_admits(session, state_dir, role.unwrap_or(Role::Agent)).await?;
    let adder = Rc::new(Adder {
        reach: Reach::new(&session.client, session.out, access).await?,
        role,
        addresses,
        port,
        dry_run: going.dry_run,
        names: RefCell::new(status.hosts.into_iter().map(|host| host.name).collect()),
        voters_turn: Mutex::new(()),
    });
    let names = names.into_iter().map(Some).chain(std::iter::repeat(None));
    let outcomes = each(&adder, logins.iter().cloned().zip(names), Adder::add).await;
    let outcomes = logins.iter().map(Destination::to_string).zip(outcomes);
    conclude(session.out, outcomes, |addition| addition.outcome != Progress::Unfit, describe);
    Ok(())
}

/// Checks that this host could issue a join token, before any other host is contacted.
async fn ensure_it_admits(
    session: &Session,
    state_dir: &StateDir,
    role: Role,
) -> Result<(), Error> {
    let own = state_dir.host()?;
    if !own.role.votes() {
        let error = ErrorKind::Refused.because("only a control host can add hosts");
        return Err(error.help("`drover host ls` shows which they are"));
    } else if own.peer.addresses.is_empty() {
        let error = ErrorKind::Refused.because("this cluster has no address for hosts to join");
        return Err(error.help("make it with `drover init --address IP`"));
    }
    let invite = Operation::Invite { digest: random_id(), role, expires: Timestamp::now() };
    match change::submit(session, invite, &How { dry_run: true, ..How::default() }).await {
        // Starting the daemons of members may be what brings the quorum back.
        Err(error) if error.kind != ErrorKind::Unavailable => Err(error),
        _ => Ok(()),
    }
}

impl Adder {
    async fn add(&self, (login, name): (Destination, Option<HostName>)) -> Result<Addition, Error> {
        let runs = Cell::new(false);
        self.reach.tell(&login, "connecting, and copying the program");
        let work = async |mut host: Visited<'_>| {
            let mut addition = self.examine(&login, name, &mut host).await?;
            if self.dry_run || addition.outcome == Progress::Unfit {
                return Ok(addition);
            }
            let mut _turn = None;
            let mut admission = None;
            if addition.outcome == Progress::WouldJoin {
                if addition.role.votes() {
                    _turn = Some(self.voters_turn.lock().await);
                }
                admission = Some(self.admission(&login, &addition).await?);
            }
            let acted = host.visit.ask(&Request::Enlist(admission)).await?;
            addition.outcome = match (addition.outcome, acted) {
                (Progress::WouldJoin, _) => Progress::Joined,
                (_, true) => Progress::Started,
                (_, false) => Progress::Member,
            };
            runs.set(true);
            self.reach.tell(&login, "its daemon runs; waiting until it is up");
            self.until_up(&addition.name).await;
            self.reach.tell(&login, "up");
            Ok(addition)
        };
        let outcome = self.reach.visiting(&login, work).await.map_err(|error| {
            if runs.get() {
                ErrorKind::Failed
                    .because(format!(
                        "it has joined and its daemon runs, but it is not up: {error}"
                    ))
                    .help("its daemon's log tells why; run this again to wait longer")
            } else {
                error
            }
        });
        outcome.inspect_err(|error| self.reach.tell(&login, &error.message))
    }

    async fn examine(
        &self,
        login: &Destination,
        name: Option<HostName>,
        host: &mut Visited<'_>,
    ) -> Result<Addition, Error> {
        let systemd = host.introduction.facts.systemd;
        let joined = host.introduction.joined.clone();
        if let Some((peer, role)) = joined {
            self.recognise(&peer, role, name).await?;
            let Peer { name, addresses, .. } = peer;
            let outcome = Progress::Member;
            let findings = Vec::new();
            return Ok(Addition { name, role, addresses, outcome, systemd, findings });
        } else if host.introduction.has_state {
            return Err(leftovers());
        }
        let name = name.map_or_else(|| host.introduction.name(), Ok)?;
        let addresses = match (&self.addresses[..], host.address) {
            ([], Some(address)) => vec![address],
            ([], None) => {
                let error = ErrorKind::Failed.because("its sshd does not tell its address");
                return Err(error.help("give it with --address"));
            }
            (given, _) => given.to_vec(),
        };
        if !self.names.borrow_mut().insert(name.clone()) {
            return Err(ErrorKind::Refused
                .because(format!("another host is named {name}"))
                .help("give this one a --name; if it replaces that host, remove that one first"));
        }
        self.reach.tell(login, &format!("checking it as {name}"));
        let role = self.role.unwrap_or(Role::Agent);
        let mut needs = self.reach.needs(name.clone(), Some(role)).await?;
        needs.listen = sockets(&needs, &addresses, self.port);
        let checkup = Checkup { needs, sent: Timestamp::now(), prepare: Vec::new(), dry_run: true };
        let findings = host.check_up(checkup).await?.findings;
        let is_fit = findings.iter().all(|host_finding| host_finding.grade != CheckGrade::Fail);
        let outcome = if is_fit { Progress::WouldJoin } else { Progress::Unfit };
        Ok(Addition { name, role, addresses, outcome, systemd, findings })
    }

    /// Checks that a host that has already joined belongs to this cluster and matches the request.
    async fn recognise(
        &self,
        peer: &Peer,
        role: Role,
        name: Option<HostName>,
    ) -> Result<(), Error> {
        let known = self.reach.needs(peer.name.clone(), None).await?.member;
        if known.is_none_or(|other| other.id != peer.id) {
            Err(ErrorKind::Refused
                .because(format!(
                    "it is {} of another cluster, or was removed from this",
                    peer.name
                ))
                .help(format!("to use it anew, stop its daemon and move its {DEFAULT_DIR} away")))
        } else if self.role.is_some_and(|other| other != role)
            || name.is_some_and(|host| host != peer.name)
        {
            Err(ErrorKind::Refused
                .because(format!("it is a member as {}, with the role {}", peer.name, word(&role)))
                .help("adding it again changes neither: leave out --role and --name"))
        } else {
            Ok(())
        }
    }

    async fn admission(&self, login: &Destination, host: &Addition) -> Result<Admission, Error> {
        self.reach.tell(login, "installing and joining");
        let request = TokenRequest { role: host.role, valid_for: Span::seconds(600) };
        let Token { token } = self.reach.client.call(&Call::post(TOKENS, &request)).await?;
        let name = host.name.clone();
        let addresses = host.addresses.clone();
        Ok(Admission { token, name, addresses, port: self.port })
    }

    async fn until_up(&self, name: &HostName) {
        let is_up = |status: Status| {
            !status.stale
                && status.hosts.iter().any(|host| host.name == *name && host.state == HostState::Up)
        };
        while !self.reach.client.call(&Call::get(STATUS, &())).await.is_ok_and(is_up) {
            tokio::time::sleep(WATCH).await;
        }
    }
}

fn describe(login: &str, host: &Addition) -> String {
    let who = format!("{} ({}, at {})", host.name, word(&host.role), listed(&host.addresses));
    let said = match host.outcome {
        Progress::Unfit => format!("is unfit to be {who}, and was left as it was"),
        Progress::WouldJoin => format!("would join as {who}"),
        Progress::Joined => format!("has joined as {who}, and is up"),
        Progress::Member => format!("is already {who}"),
        Progress::Started => format!("is already {who}, and its daemon was started"),
    };
    let lacks: Vec<_> = host
        .findings
        .iter()
        .filter(|host_finding| host_finding.grade != CheckGrade::Ok)
        .cloned()
        .collect();
    let boot = match host.outcome {
        Progress::Unfit | Progress::Member => "",
        _ if host.systemd => "",
        _ => "  It has no systemd, so see to it that `drover daemon` runs when it boots.\n",
    };
    format!("{login} {said}\n{}{boot}", findings(&lacks))
}
