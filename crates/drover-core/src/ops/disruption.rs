//! Says whether the cluster can do without a host, or a service without one of its instances.

use drover_model::{Cordon, Error, HostName, Part, Service, Topology};

use super::plan::refused;
use crate::reconcile::{ServiceContext, availability, primary};
use crate::schedule::Excluding;
use crate::snapshot::Snapshot;

pub fn ensure_rollable(spec: &Service) -> Result<(), Error> {
    match spec.floor(spec.target() as usize) {
        floor if floor >= spec.target().max(2) as usize => Err(refused(format!("{} keeps all of its {floor} instances up, so none could ever stop for a restart", spec.name))
            .help("nothing was changed; lower `replicas.min`, or allow an exception with `rollout.max_unavailable`")),
        _ => Ok(()),
    }
}

/// Why the cluster cannot do without the host, if so. A drained host stays up and keeps its vote.
pub fn indispensable(
    snapshot: Snapshot<'_>,
    host: &HostName,
    cordon: Option<Cordon>,
) -> Option<String> {
    let state = snapshot.state;
    let goes_down = cordon != Some(Cordon::Drained);
    let controls = state.roster.iter().flat_map(|roster| &roster.controls).map(|peer| &peer.name);
    let stays = |other: &&HostName| {
        *other != host
            && snapshot.holds_store(other)
            && state.cordon(other) != Some(Cordon::Maintenance)
            && state.members[*other].leaving.is_none()
    };
    match goes_down
        && state.is_control(host)
        && controls.clone().filter(stays).count() <= controls.count() / 2
    {
        true => Some("the store would lose its quorum".into()),
        false if snapshot.detector.lost.contains(host) => None,
        false => service_obstacle(snapshot, host, false),
    }
}

pub fn refusal_to_spare(host: &HostName, cordon: Option<Cordon>, why: &str) -> Error {
    match cordon {
        None => refused(format!("{host} cannot go down: {why}")),
        Some(_) => refused(format!("{host} cannot be spared: {why}"))
            .help("nothing was changed; --force accepts the outage"),
    }
}

pub fn service_obstacle(snapshot: Snapshot<'_>, host: &HostName, for_good: bool) -> Option<String> {
    let state = snapshot.state;
    let serving =
        || state.grants_on(host).filter(|(id, grant)| id.part == Part::Main && grant.serves());
    serving().find_map(|(id, _)| {
        let name = &id.service;
        let context = ServiceContext::of(snapshot, &id.service);
        let spec = context.spec.filter(|service| context.wanted && !service.redundant)?;
        let here = serving().filter(|(other, _)| other.service == *name).count();
        let elsewhere = || {
            state.grants_of(name).any(|(_, grant)| {
                grant.host != *host
                    && (for_good || snapshot.serves(grant) && !state.is_leaving(&grant.host))
            })
        };
        let needs_host =
            !spec.resources.is_empty() && (spec.topology == Topology::Failover || !elsewhere());
        let has_host = || {
            availability::has_other_host(&context, id, host)
                || (for_good && snapshot.absent_hosts().next().is_some())
        };
        let is_primary = state.primary_of(name).is_some_and(|grant| grant.host == *host);
        let (spare, shortage) = availability::spare(&context, spec);
        if state.is_partly_frozen(name) {
            Some(format!("{name} is frozen, and would stay down"))
        } else if needs_host && !has_host() {
            let feasibility = snapshot.feasibility(spec).without(Excluding::Instance(id.number));
            Some(format!("{name} has no other host to run on: {}", feasibility.explain()))
        } else if for_good {
            ensure_rollable(spec).err().map(|error| error.message)
        } else if is_primary && primary::successor(&context, spec, Some(host)).is_none() {
            Some(format!("no other replica of {name} is fit for promotion"))
        } else {
            (spare < here && elsewhere()).then_some(shortage)
        }
    })
}
