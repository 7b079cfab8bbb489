//! `drover run`: a throwaway cluster of real daemons on this machine.
//!
//! It lives in one subfolder of the state folder, with a link to its socket where a real daemon's
//! would be. Whatever fence devices the specs name are replaced, so a trial switches nothing off.

mod machine;

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use drover_api::{Call, Client, SOCKET, STATUS, TOKENS, Token, TokenRequest};
use drover_daemon::{Founding, Newcomer, OrCannot, StateDir, StoreKind};
use drover_model::{
    Error, ErrorKind, FenceDevice, FenceMethod, Host, HostName, HostState, Operation, QueueState,
    Role, Span, Spec, SpecId, Status, Steering, Value, listed,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use machine::{FENCE_AGENT, fence_agent, machine};

use crate::args::{Files, How};
use crate::look::{self, POLL, within};
use crate::out::{Failure, Out};
use crate::{Session, access, change, files, follow, jobs};

const FOLDER: &str = "throwaway";
const WITNESS: &str = "witness";
const TIME_TO_FORM: Span = Span::seconds(60);

struct Sandbox {
    outer: StateDir,
    machines: Vec<Child>,
    /// The hosts that run services.
    hosts: Vec<HostName>,
}

fn name(text: &str) -> Result<HostName, Error> {
    text.parse().or_cannot("name a host")
}

fn address(last: u8) -> IpAddr {
    Ipv4Addr::new(127, 0, 10, last).into()
}

pub async fn run(
    out: Out,
    state_dir: &StateDir,
    given: &Files,
    hosts: Option<u8>,
) -> Result<(), Failure> {
    let loaded = files::load(&given.files, &given.vars)?;
    if state_dir.holds_a_host() {
        let error = ErrorKind::Refused
            .because(format!("{} belongs to a real cluster", state_dir.dir.display()));
        return Err(error
            .help("use `drover apply -f` there, or name another folder with --dir")
            .into());
    }
    state_dir.create()?;
    let _lock = state_dir.lock("run")?;
    let listen = |kind| signal(kind).or_cannot("handle signals");
    let mut signals = [
        listen(SignalKind::interrupt())?,
        listen(SignalKind::terminate())?,
        listen(SignalKind::hangup())?,
    ];
    let mut sandbox = Sandbox { outer: state_dir.clone(), machines: Vec::new(), hosts: Vec::new() };
    let session = Session { client: Client::local(state_dir.dir.clone()), out, context: None };

    let serve = async {
        within(Some(TIME_TO_FORM), sandbox.form(&session, hosts))
            .await
            .ok_or_else(|| sandbox.did_not_form())??;
        let specs = sandbox.adapt(loaded.specs.clone(), hosts.is_some());
        change::submit(&session, Operation::apply(specs), &How::default())
            .await
            .map_err(|error| files::locate(&loaded, error.into()))?;
        out.note(sandbox.advice(&loaded.specs));
        out.note(format!(
            "Dashboard: {}\n",
            listed(access::links(&session, drover_model::Access::Admin).await?.local)
        ));
        Ok(look::events(&session, None, 1, true).await?)
    };
    let ended = tokio::select! { ended = serve => ended, () = any(&mut signals) => Ok(()) };
    if ended.is_ok() {
        out.note("\nStopping the services. Press Ctrl-C again to kill them.");
        tokio::select! { _ = stop_services(&session) => {}, () = any(&mut signals) => {} }
    }
    ended
}

async fn any([first, second, third]: &mut [Signal; 3]) {
    tokio::select! { _ = first.recv() => {}, _ = second.recv() => {}, _ = third.recv() => {} }
}

async fn stop_services(session: &Session) -> Result<(), Failure> {
    let status: Status = session.client.call(&Call::get(STATUS, &())).await?;
    let declared = status.services.into_iter().filter(|service| service.topology.is_some());
    let specs = declared.map(|service| SpecId::Service(service.name)).collect();
    let how = How::default();
    // Cancel unfinished jobs, so that none holds up the deletion.
    for job in jobs::jobs(session).await?.iter().rev().filter(|job| !job.state.has_ended()) {
        let _ = change::submit(
            session,
            Operation::Steer { job: job.id, steering: Steering::Cancel },
            &how,
        )
        .await;
    }
    if let Some(job) =
        change::submit(session, Operation::Queue { state: QueueState::Open }, &how).await?.job
    {
        follow::until(session, job, None, |family| {
            family.first().filter(|job| job.state.has_ended()).map(drop)
        })
        .await?;
    }
    match change::submit(session, Operation::Delete { specs }, &how).await?.job {
        Some(job) => follow::follow(session, job, None).await.map(drop),
        None => Ok(()),
    }
}

impl Sandbox {
    fn state_dir(&self, host: &str) -> StateDir {
        StateDir { dir: self.outer.path(FOLDER).join(host), boot: None }
    }

    async fn form(&mut self, session: &Session, hosts: Option<u8>) -> Result<(), Error> {
        self.sweep();
        let (first, role, addresses) = match hosts {
            Some(_) => (WITNESS, Role::Witness, vec![address(254)]),
            None => ("h1", Role::Control, Vec::new()),
        };
        let port = TcpListener::bind((address(254), 0))
            .and_then(|free| free.local_addr())
            .or_cannot("find a free port")?
            .port();
        let founding = Founding {
            role,
            store: StoreKind::Embedded,
            store_tls: None,
            fail_after: Some(Span::seconds(1)),
        };
        drover_daemon::init(
            &self.state_dir(first),
            Newcomer { name: name(first)?, addresses, port },
            founding,
        )?;
        symlink(self.state_dir(first).path(SOCKET), self.outer.path(SOCKET))
            .or_cannot("link the socket")?;
        symlink(program()?, self.outer.path(FOLDER).join(FENCE_AGENT))
            .or_cannot("link the fence agent")?;
        self.switch_on(first)?;
        self.wait_for_hosts(session).await;
        for number in 1..=hosts.unwrap_or(0) {
            let host = format!("h{number}");
            let request = TokenRequest { role: Role::Agent, valid_for: TIME_TO_FORM };
            let Token { token } = session.client.call(&Call::post(TOKENS, &request)).await?;
            drover_daemon::join(
                &self.state_dir(&host),
                &token,
                Newcomer { name: name(&host)?, addresses: vec![address(number)], port },
            )
            .await?;
            self.switch_on(&host)?;
        }
        self.wait_for_hosts(session).await;
        Ok(())
    }

    fn switch_on(&mut self, host: &str) -> Result<(), Error> {
        let mut machine = self.state_dir(host).detached(&program()?, "machine");
        self.machines.push(machine.stdin(Stdio::piped()).spawn().or_cannot("start a host")?);
        self.hosts.extend((host != WITNESS).then(|| name(host)).transpose()?);
        Ok(())
    }

    async fn wait_for_hosts(&self, session: &Session) {
        let all_up = |status: Status| {
            status.cluster.quorum
                && status.hosts.iter().filter(|host| host.state == HostState::Up).count()
                    == self.machines.len()
        };
        while !session.client.call(&Call::get(STATUS, &())).await.is_ok_and(all_up) {
            tokio::time::sleep(POLL).await;
        }
    }

    fn did_not_form(&self) -> Error {
        let hosts = self.hosts.iter().map(HostName::as_str).chain([WITNESS]);
        let logs: String =
            hosts.filter_map(|host| self.state_dir(host).read("daemon.log").ok()).collect();
        ErrorKind::Failed.because(format!("the hosts did not come up in {TIME_TO_FORM}\n{logs}"))
    }

    fn adapt(&self, mut specs: Vec<Spec>, fenced: bool) -> Vec<Spec> {
        let declared: Vec<_> = specs.iter().map(Spec::id).collect();
        specs.extend(
            self.hosts
                .iter()
                .filter(|host| !declared.contains(&SpecId::Host((*host).clone())))
                .cloned()
                .map(Host::named)
                .map(Spec::Host),
        );
        for spec in &mut specs {
            let Spec::Host(host) = spec else { continue };
            let agent = self.outer.path(FOLDER).join(FENCE_AGENT).display().to_string();
            let params = BTreeMap::from([(
                "plug".to_owned(),
                Value::Text(self.state_dir(host.name.as_str()).dir.display().to_string().into()),
            )]);
            let switch = FenceMethod::Device(FenceDevice {
                agent,
                params,
                timeout: None,
                verify: None,
                location: Default::default(),
            });
            host.fence =
                (fenced && self.hosts.contains(&host.name)).then_some(switch).into_iter().collect();
        }
        specs
    }

    fn advice(&self, specs: &[Spec]) -> String {
        let named = std::env::args_os().any(|arg| arg.as_encoded_bytes().starts_with(b"--dir"))
            || std::env::var_os("DROVER_DIR").is_some();
        let drover = if named {
            format!("drover --dir {}", self.outer.dir.display())
        } else {
            "drover".to_owned()
        };
        let service = specs.iter().find_map(|spec| {
            if let Spec::Service(service) = spec { Some(service.name.as_str()) } else { None }
        });
        let service = service.unwrap_or("SERVICE");
        let fence = if self.hosts.len() > 1 {
            format!("  {drover} host fence h1\n")
        } else {
            String::new()
        };
        format!(
            "Running on {}. Ctrl-C stops everything. In another terminal, try:\n  {drover} status\n  {drover} logs -f {service}\n{fence}  {drover} why {service}\n",
            listed(&self.hosts)
        )
    }

    fn sweep(&self) {
        let _ = fs::remove_file(self.outer.path(SOCKET));
        let _ = fs::remove_dir_all(self.outer.path(FOLDER));
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.machines.iter_mut().for_each(|machine| drop(machine.stdin.take()));
        self.machines.iter_mut().for_each(|machine| drop(machine.wait()));
        self.sweep();
        let _ = fs::remove_file(self.outer.path("run.pid"));
    }
}

fn program() -> Result<PathBuf, Error> {
    std::env::current_exe().or_cannot("find this program")
}
