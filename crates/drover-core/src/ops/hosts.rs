//! Plans the changes to one host: its role, its addresses, its maintenance and its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use drover_model::{
    AfterFence, Authorship, Cordon, Error, ErrorKind, Host, HostChange, HostName, HostState,
    HostTask, Role, ServiceName, Spec, State, Step, listed, word,
};

use super::apply::Revised;
use super::edit::Edit;
use super::plan::{Plan, PlanContext, find_host, refused};
use super::{disruption, fence, moves};
use crate::protocol::{Member, ServiceState};
use crate::reconcile::service_status;
use crate::snapshot::Snapshot;

const MOST_ADDRESSES: usize = 8;

/// One member, about to be changed.
pub struct Subject<'a> {
    snapshot: Snapshot<'a>,
    host: &'a HostName,
    pub(super) member: &'a Member,
}

pub fn change(
    snapshot: Snapshot<'_>,
    plan_context: PlanContext,
    host: &HostName,
    change: &HostChange,
    by: Authorship,
) -> Result<Plan, Error> {
    let target = match (change, snapshot.state.members.get(host)) {
        (HostChange::Label(labels), _) => return label(snapshot, host, labels, by),
        // A host that joined but never ran its daemon can be removed too.
        (HostChange::Remove { .. }, Some(member)) => Subject { snapshot, host, member },
        _ => Subject::of(snapshot, host)?,
    };
    let steps = match change {
        HostChange::Label(_) => Vec::new(),
        HostChange::Addresses(addresses) => target.listen(addresses)?,
        HostChange::OkToStop => target.cordon_host(None, false)?,
        HostChange::Cordon { cordon, force } => target.cordon_host(Some(*cordon), *force)?,
        HostChange::Uncordon(cordon) => target.uncordon(*cordon)?,
        HostChange::Remove { offline, force } => target.remove(*offline, *force)?,
        HostChange::Role(role) => target.give(*role, plan_context)?,
        HostChange::Replace { with, offline } => {
            target.replace(&Subject::of(snapshot, with)?, *offline, plan_context)?
        }
        HostChange::TestFence => target.test_fence()?,
    };
    let hands_over = steps.iter().any(|step| matches!(step, Step::HandOver { .. }));
    let changes = if hands_over { moves::hand_over(snapshot, host)?.changes } else { Vec::new() };
    Ok(Plan { subject: host.to_string(), steps, changes, ..Plan::default() })
}

fn label(
    snapshot: Snapshot<'_>,
    host: &HostName,
    labels: &BTreeMap<String, Option<String>>,
    by: Authorship,
) -> Result<Plan, Error> {
    let mut spec = match snapshot.state.specs.hosts.get(host) {
        Some(spec) => spec.clone(),
        None => find_host(snapshot, host).map(|()| Host::named(host.clone()))?,
    };
    for (key, value) in labels {
        match value {
            Some(value) => spec.labels.insert(key.clone(), value.clone()),
            None => spec.labels.remove(key),
        };
    }
    Revised::plan(snapshot, Edit::new(vec![Spec::Host(spec)], Vec::new()), by)
}

impl<'a> Subject<'a> {
    pub(super) fn of(snapshot: Snapshot<'a>, host: &'a HostName) -> Result<Self, Error> {
        find_host(snapshot, host).map(|()| Self {
            snapshot,
            host,
            member: &snapshot.state.members[host],
        })
    }

    fn host_task(&self, task: HostTask) -> Step {
        Step::HostTask { host: self.host.clone(), task }
    }

    fn ensure_up(&self) -> Result<(), Error> {
        match self.snapshot.host_state(self.host) {
            HostState::Up | HostState::Silent | HostState::Restarting => Ok(()),
            state => Err(refused(format!("{} is {}", self.host, word(&state)))
                .help("nothing was changed; try again once it is up")),
        }
    }

    fn listen(&self, addresses: &[IpAddr]) -> Result<Vec<Step>, Error> {
        let is_taken = |(other, member): &(&HostName, &Member)| {
            *other != self.host
                && member.peer.port == self.member.peer.port
                && member.peer.addresses.iter().any(|address| addresses.contains(address))
        };
        if !(1..=MOST_ADDRESSES).contains(&addresses.len()) {
            return Err(
                ErrorKind::BadInput.because(format!("a host has 1 to {MOST_ADDRESSES} addresses"))
            );
        } else if let Some((other, _)) = self.snapshot.state.members.iter().find(is_taken) {
            return Err(refused(format!("{other} has that address")));
        }
        let locally = "on a host that has lost its old address, add --local";
        self.ensure_up().map_err(|error| error.help(locally))?;
        Ok(vec![self.host_task(HostTask::Listen(addresses.to_vec()))])
    }

    fn cordon_host(&self, cordon: Option<Cordon>, force: bool) -> Result<Vec<Step>, Error> {
        let snapshot = self.snapshot;
        let host = self.host.clone();
        if let Some(why) = disruption::indispensable(snapshot, &host, cordon).filter(|_| !force) {
            return Err(disruption::refusal_to_spare(&host, cordon, &why));
        }
        let mut steps = vec![Step::Cordon { host: host.clone(), cordon, force }];
        if cordon.is_some() && !snapshot.detector.lost.contains(&host) {
            steps.push(Step::HandOver { host, boot: None });
            steps.extend(await_return(snapshot, self.host));
        }
        Ok(steps)
    }

    fn uncordon(&self, cordon: Cordon) -> Result<Vec<Step>, Error> {
        let host = self.host.clone();
        match self.member.cordon {
            None => Ok(Vec::new()),
            Some(current) if current == cordon => Ok(vec![Step::Uncordon { host }]),
            Some(Cordon::Drained) => Err(refused(format!("{host} is drained"))
                .help(format!("run `drover host undrain {host}`"))),
            Some(_) => Err(refused(format!("{host} is in maintenance"))
                .help(format!("run `drover host maintenance exit {host}`"))),
        }
    }

    fn remove(&self, offline: bool, force: bool) -> Result<Vec<Step>, Error> {
        let snapshot = self.snapshot;
        let state = self.snapshot.state;
        let host = self.host.clone();
        let is_up = snapshot.detector.hears(&host, snapshot.now);
        let is_off = snapshot.host_state(&host) == HostState::Fenced || !self.member.has_joined();
        let running = listed(state.grants_on(&host).map(|(id, _)| id));
        let data = listed(only_copies(snapshot, &host));
        if offline && is_up {
            return Err(
                refused(format!("{host} still sends heartbeats")).help("leave out --offline")
            );
        } else if !(is_up || is_off || offline) {
            return Err(refused(format!("{host} does not answer, and may still run services"))
                .help("make sure that it is off and stays off, then add --offline"));
        } else if is_up && !force && !running.is_empty() {
            return Err(refused(format!("{host} still runs {running}")).help(format!(
                "run `drover host drain {host}` first; --force stops what cannot move"
            )));
        } else if !force && !data.is_empty() {
            return Err(refused(format!("{host} has the only current data of {data}"))
                .help("move or purge those services first; with --force they may start elsewhere without it"));
        }
        let mut steps = Vec::new();
        steps.extend((!is_up && !is_off).then(|| Step::ConfirmOff { host: host.clone() }));
        steps.push(Step::Cordon { host: host.clone(), cordon: Some(Cordon::Drained), force: true });
        steps.extend(is_up.then(|| Step::HandOver { host: host.clone(), boot: None }));
        if self.member.role.votes() || self.member.nominated.is_some() {
            steps.extend(self.remove_from_store()?);
            steps.extend(
                (is_up && self.member.has_joined())
                    .then(|| self.host_task(HostTask::Become(Role::Agent))),
            );
        }
        steps.push(Step::RemoveHost { host });
        Ok(steps)
    }

    fn remove_from_store(&self) -> Result<[Step; 2], Error> {
        let host = self.host.clone();
        let stays = self.snapshot.successors(&host).ok_or_else(|| {
            refused(format!("without {host} the store would have no quorum"))
                .help("bring back or promote another control host first")
        })?;
        let task = HostTask::RemoveFromStore(self.member.peer.clone());
        Ok([
            Step::SetRole { host, role: Role::Agent },
            Step::HostTask { host: stays.clone(), task },
        ])
    }

    fn give(&self, role: Role, plan_context: PlanContext) -> Result<Vec<Step>, Error> {
        let host = self.host.clone();
        let set_up = self.host_task(HostTask::Become(role));
        self.ensure_up()?;
        if role == Role::Agent {
            return Ok(self.remove_from_store()?.into_iter().chain([set_up]).collect());
        } else if !(plan_context.shared_store || self.member.role.votes()) {
            return Err(refused("one control host alone can hold the embedded store")
                .help("run `drover cluster move-store` first"));
        } else if role == Role::Witness && self.snapshot.state.grants_on(&host).next().is_some() {
            return Err(refused(format!("a witness runs no services, and {host} has some"))
                .help(format!("run `drover host drain {host}` first")));
        }
        Ok(vec![Step::Nominate { host: host.clone(), role }, set_up, Step::SetRole { host, role }])
    }

    /// Removes the old host first, because etcd takes no new member while one is down.
    fn replace(
        &self,
        next: &Self,
        offline: bool,
        plan_context: PlanContext,
    ) -> Result<Vec<Step>, Error> {
        if !self.member.role.votes() || next.member.role.votes() {
            return Err(ErrorKind::BadInput
                .because("name a control host, and then an agent to take its place"));
        }
        Ok([self.remove(offline, false)?, next.give(self.member.role, plan_context)?].concat())
    }

    fn test_fence(&self) -> Result<Vec<Step>, Error> {
        let state = self.snapshot.state;
        let host = self.host.clone();
        self.ensure_up()?;
        if self.member.cordon.is_none() || state.grants_on(&host).next().is_some() {
            return Err(refused(format!(
                "the test cuts the power of {host}, which is not drained"
            ))
            .help(format!("run `drover host drain {host}` first")));
        } else if state.specs.cluster.after_fence == AfterFence::StayOff {
            return Err(refused("with `after_fence: stay_off` the host would not come back")
                .help(format!("run `drover host fence {host}`, and see for yourself")));
        }
        let mut steps = fence::fence(self.snapshot, &host, false)?.steps;
        steps.push(Step::AwaitBoot { boot: self.member.boot.clone(), host });
        Ok(steps)
    }
}

/// A step that waits for the services now up on the host to be up again.
pub fn await_return(snapshot: Snapshot<'_>, host: &HostName) -> Option<Step> {
    let services: BTreeSet<_> = snapshot.state.grants_on(host).map(|(id, _)| &id.service).collect();
    let is_up = |service: &&ServiceName| {
        !snapshot.state.is_partly_frozen(service)
            && service_status(snapshot, service).state == State::Up
    };
    let services: Vec<_> = services.into_iter().filter(is_up).take(1000).cloned().collect();
    (!services.is_empty()).then_some(Step::AwaitReturn { services })
}

/// The services with an instance whose data is on this host and on no other.
fn only_copies<'a>(
    snapshot: Snapshot<'a>,
    host: &'a HostName,
) -> impl Iterator<Item = &'a ServiceName> {
    let has_one = move |(_, service_state): &(&ServiceName, &ServiceState)| match &service_state
        .replication
        .current
    {
        current if current.is_empty() => service_state.provisioned_on.values().any(|hosts| {
            hosts.len() == 1
                && hosts.get(host).is_some_and(|map| map.values().any(|shared| !shared))
        }),
        current => current.iter().eq([host]),
    };
    snapshot.state.service_states.iter().filter(has_one).map(|(name, _)| name)
}
