//! Probes for copies of an exclusive service that run outside Drover's control.
//!
//! A probe precedes the first grant, follows a thaw or a change of resources, and goes on while a
//! service waits for a command. It covers only the hosts that the placement allows: elsewhere, the
//! same mount point or data folder may belong to another service.

use drover_model::{Epoch, HostName, HostState, Orchestrate, Service};

use super::context::ServiceContext;
use crate::commit::TxnBuilder;
use crate::protocol::{Phase, Probe, ServiceState};
use crate::snapshot::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub enum ProbeResult {
    /// Nothing to look for.
    Clear,
    Due(Vec<HostName>),
    /// These hosts have yet to answer.
    Pending(Vec<HostName>),
    /// These hosts hold a copy without a grant.
    Found(Vec<HostName>),
    /// Nothing was found, and that result has yet to be stored.
    Finished,
}

pub fn is_needed(spec: &Service) -> bool {
    spec.is_exclusive()
        && spec
            .every_resource()
            .any(|(.., resource)| resource.exists_outside() && !resource.standby)
}

/// Whether the probe covers the host. A host that holds a grant already checks its own copy.
pub fn covers(snapshot: Snapshot<'_>, spec: &Service, host: &HostName) -> bool {
    snapshot.feasibility(spec).allows(host)
        && snapshot.state.grants_of(&spec.name).all(|(_, grant)| grant.host != *host)
}

/// Whether the service's probe has found a copy on the host, or may still find one.
pub fn may_find(snapshot: Snapshot<'_>, spec: &Service, host: &HostName) -> bool {
    ProbeResult::all(snapshot, spec).iter().any(|probe_result| match probe_result {
        ProbeResult::Due(hosts) | ProbeResult::Found(hosts) => hosts.contains(host),
        ProbeResult::Pending(_) => covers(snapshot, spec, host),
        ProbeResult::Clear | ProbeResult::Finished => false,
    })
}

impl ProbeResult {
    /// Returns one result per instance, or none when there is nothing to look for.
    pub fn all(snapshot: Snapshot<'_>, spec: &Service) -> Vec<Self> {
        let state = snapshot.state;
        let epochs = snapshot.state.service_state(&spec.name).probed.clone();
        let hosts = state.hosts().map(|(host, _)| host);
        let asked = hosts
            .filter(|host| {
                covers(snapshot, spec, host) && snapshot.host_state(host) != HostState::Fenced
            })
            // A cordoned host may be off for weeks. It is probed when it is uncordoned.
            .filter(|host| state.cordon(host).is_none() || !snapshot.detector.lost.contains(*host))
            .cloned();
        let instances = spec.target().max(1) as usize;
        match state.probe(&spec.name) {
            Probe::Running(_) | Probe::Watching(_) if !is_needed(spec) => vec![Self::Finished],
            Probe::Due if is_needed(spec) => vec![Self::Due(asked.collect()); instances],
            Probe::Due | Probe::Done => Vec::new(),
            Probe::Watching(round) => {
                match Self::of(snapshot, asked, round.epoch_of(0), |_| true) {
                    found @ Self::Found(_) => vec![found],
                    _ => Vec::new(),
                }
            }
            Probe::Running(round) => {
                let probe_result = |number: u32| {
                    let grant = state
                        .instances
                        .get(&spec.name.instance(number))
                        .and_then(|instance| instance.grant.as_ref());
                    // While a copy serves, waiting for a lost host would only block that copy's
                    // restarts.
                    let is_excused = |host: &HostName| {
                        grant.is_some_and(|grant| grant.serves())
                            && snapshot.detector.lost.contains(host)
                    };
                    let epoch = round.epoch_of(number);
                    if number == 0 || epochs.contains(&epoch.0) {
                        Self::of(snapshot, asked.clone(), epoch, is_excused)
                    } else {
                        Self::Finished
                    }
                };
                (0..instances as u32).map(probe_result).collect()
            }
        }
    }

    fn of(
        snapshot: Snapshot<'_>,
        asked: impl Iterator<Item = HostName>,
        epoch: Epoch,
        is_excused: impl Fn(&HostName) -> bool,
    ) -> Self {
        let mut pending = Vec::new();
        let mut found = Vec::new();
        for host in asked {
            match snapshot.seen(&host, epoch).map(|seen| seen.phase) {
                Some(Phase::Found | Phase::Running) => found.push(host),
                Some(Phase::Absent) => {}
                _ if is_excused(&host) => {}
                _ => pending.push(host),
            }
        }
        match (pending.is_empty(), found.is_empty()) {
            (false, _) => Self::Pending(pending),
            (true, false) => Self::Found(found),
            (true, true) => Self::Finished,
        }
    }
}

pub fn follow_probe(
    context: &ServiceContext<'_>,
    service_state: &mut ServiceState,
    txn: &mut TxnBuilder<'_>,
) {
    match &context.probe_results[..] {
        all @ [ProbeResult::Due(_), ..] if context.snapshot.state.may_act(context.name) => {
            let round = txn.next_probe_round(all.len());
            service_state.probe = Probe::Running(round);
            service_state.probed = round.0..txn.head.epoch.0 + 1;
        }
        all @ [_, ..] if all.iter().all(|probe_result| *probe_result == ProbeResult::Finished) => {
            service_state.probe = Probe::Done
        }
        _ => {}
    }
    if context.probe_results.is_empty() || service_state.probe == Probe::Done {
        service_state.adopted.clear();
    }
}

/// Watches for a start by hand while a service without `orchestrate: ha` waits for a command.
pub fn watch(
    context: &ServiceContext<'_>,
    idle: bool,
    service_state: &mut ServiceState,
    txn: &mut TxnBuilder<'_>,
) {
    let state = context.snapshot.state;
    let name = context.name;
    let is_watched = |spec: &Service| {
        spec.orchestrate != Orchestrate::Ha && spec.target() == 1 && is_needed(spec)
    };
    let is_watched = context.spec.is_some_and(is_watched) && state.grants_of(name).next().is_none();
    match service_state.probe {
        Probe::Done if is_watched && idle && state.probe(name) == Probe::Done => {
            service_state.probe = Probe::Watching(txn.next_probe_round(1))
        }
        Probe::Watching(_)
            if !is_watched || Epoch(service_state.probed.start) < state.head.thawed =>
        {
            service_state.probe = Probe::Done
        }
        _ => {}
    }
}
