//! Decides about a grant whose holder has stopped, is lost, or cannot stop.
//!
//! Invariant: an exclusive grant is released only on proof. Silence proves nothing: a cut-off host
//! may still be writing.

use drover_model::{Cordon, FenceKind, FenceMethod, InstanceId, Part, Service, Takeover, Topology};

use super::context::ServiceContext;
use super::decide::{Act, Decision, decided, wait};
use super::{quorum, standby, start};
use crate::protocol::{
    Doubt, Ending, Grant, Instance, Observation, OffProof, Phase, Proof, Reason,
};
use crate::snapshot::Snapshot;

pub fn proof(
    context: &ServiceContext<'_>,
    grant: &Grant,
    seen: Option<&Observation>,
) -> Option<Proof> {
    if let Some(seen) = seen.filter(|seen| seen.phase == Phase::Stopped) {
        return Some(match (seen.ending, &seen.fault) {
            (Some(Ending::Rebooted), _) => Proof::Rebooted,
            (Some(Ending::LeaseLapsed), _) => Proof::StoppedByLease,
            (Some(Ending::Done), _) => Proof::Done,
            (Some(Ending::Operator), _) => Proof::StoppedLocally,
            (Some(Ending::Failed), Some(fault)) => Proof::GaveUp(*fault.clone()),
            _ => Proof::Reported,
        });
    }
    if let Some(hosts) = quorum::replicas_gone(context, grant) {
        return Some(Proof::ReplicasLeft(hosts));
    }
    let fence =
        context.snapshot.state.fences.get(&grant.host).filter(|fence| grant.epoch <= fence.through);
    // A proof that the host is off is ignored while the boot that holds the grant is still heard.
    let is_heard = || {
        context.snapshot.detector.hears_boot(&grant.host, Some(&grant.boot), context.snapshot.now)
    };
    match fence.and_then(|fence| fence.proof.as_ref()).filter(|_| !is_heard()) {
        Some(OffProof::Device { agents, kind: FenceKind::PoisonPill, .. }) => {
            Some(Proof::PoisonPill(agents.clone()))
        }
        Some(OffProof::Device { agents, .. }) => Some(Proof::Power(agents.clone())),
        Some(OffProof::Operator { who }) => Some(Proof::Operator(who.clone())),
        None if let Some(fence) = fence.filter(|fence| fence.has_cut_off(grant)) => {
            Some(Proof::Path(fence.cut_by.join(", ")))
        }
        None if context.snapshot.lease_proof_at(grant)? > context.snapshot.now => None,
        None if grant.resolved.takeover == Some(Takeover::Lease) => Some(Proof::Lease),
        None => Some(Proof::Watchdog),
    }
}

/// Keeps an instance from starting elsewhere if its old host, reported off, turns out to run.
pub fn doubt_release(context: &ServiceContext<'_>, instance: &Instance) -> Option<Decision> {
    let Snapshot { state, detector, now, .. } = context.snapshot;
    let Grant { host, boot, .. } = instance.released.as_deref()?;
    let fence = state.fences.get(host);
    if fence.is_some_and(|fence| fence.proof.is_some()) {
        let is_heard = detector.hears_boot(host, Some(boot), now);
        return is_heard.then(|| wait(Reason::Fencing(host.clone())));
    }
    let has_survived_fence = state.host(host)?.survived_fence.as_ref() == Some(boot)
        && detector.boot(host).is_none_or(|heard| heard == boot);
    let why = "its host was said to be off, and is not".to_owned();
    has_survived_fence.then(|| decided(Act::Reclaim, Reason::Stopping(host.clone(), why)))
}

pub fn lost_exclusive(context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> Decision {
    let host = &grant.host;
    let blocked = |doubt| wait(Reason::NoProof { host: host.clone(), doubt });
    if !context.snapshot.state.may_act_on(id, None) {
        return blocked(Doubt::Frozen);
    } else if !context.may_fail_over() {
        return blocked(Doubt::Unorchestrated);
    } else if context.snapshot.detector.held.contains(host) {
        return blocked(Doubt::Held);
    }
    let Some(lease) = grant.lease() else { return fence_or_depose(context, grant) };
    let awaits_lease = Reason::AwaitsLease(host.clone(), lease.watchdog.is_some());
    let power_first =
        !matches!(context.snapshot.fence_methods(host).first(), Some(FenceMethod::Watchdog { .. }));
    match fence(context, grant) {
        _ if lease.watchdog.is_none() || !power_first => wait(awaits_lease),
        Decision { act, reason: Reason::NoProof { .. } } => decided(act, awaits_lease),
        fencing => fencing,
    }
}

/// A fence comes first, as it ends stale reads too.
fn fence_or_depose(context: &ServiceContext<'_>, grant: &Grant) -> Decision {
    let fencing = fence(context, grant);
    if !matches!(fencing.reason, Reason::NoProof { .. }) || !quorum::can_depose(context, grant) {
        return fencing;
    }
    let act = if context.service_state.elections.deposed { fencing.act } else { Act::Depose };
    decided(act, Reason::Deposing(grant.host.clone()))
}

pub fn fence(context: &ServiceContext<'_>, grant: &Grant) -> Decision {
    let host = &grant.host;
    let methods = context.snapshot.methods_for(host, grant.needs_power_off()).len();
    let could_be_leased = grant.resolved.takeover == Some(Takeover::Lease)
        || context
            .snapshot
            .state
            .specs
            .hosts
            .get(host)
            .is_some_and(|spec| spec.watchdog().is_some());
    let no_proof = |doubt| Reason::NoProof { host: host.clone(), doubt };
    let all_failed =
        context.snapshot.state.fences.get(host).filter(|fence| fence.failures as usize >= methods);
    match all_failed.and_then(|fence| fence.last_failure.as_ref()) {
        _ if methods == 0 => wait(no_proof(match context.snapshot.lack_of_method(host) {
            Doubt::NoDevice if context.snapshot.state.head.leases_suspended => Doubt::Suspended,
            Doubt::NoDevice if could_be_leased => Doubt::Unleased,
            doubt => doubt,
        })),
        _ if !context.snapshot.can_spare(host) => wait(no_proof(Doubt::Quorum)),
        Some(failure) => {
            decided(Act::Fence, no_proof(Doubt::FenceFailing(failure.summary.clone())))
        }
        None => decided(Act::Fence, Reason::Fencing(host.clone())),
    }
}

/// Decides about a non-exclusive grant on a lost host. The grant stays until the instance is
/// assigned another host, so a host that returns sooner keeps its copy.
pub fn lost_replica(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    grant: &Grant,
    spec: Option<&Service>,
) -> Decision {
    let away = wait(Reason::HostAway(grant.host.clone()));
    let wanted = match id.part {
        Part::Standby => standby::wants_standby(context),
        part => part == Part::Main && context.wanted,
    };
    let staying = wanted
        && !grant.is_stopping()
        && instance.assigned_host.as_ref() == Some(&grant.host)
        && context.snapshot.state.cordon(&grant.host) != Some(Cordon::Drained);
    match spec.filter(|_| staying) {
        _ if !context.snapshot.state.may_act_on(id, None)
            || context.snapshot.detector.held.contains(&grant.host) =>
        {
            away
        }
        None => decided(Act::Release, Reason::Released(grant.host.clone(), Proof::NotNeeded)),
        Some(spec)
            if spec.topology == Topology::Span
                || id.part != Part::Main
                || !context.may_fail_over() =>
        {
            away
        }
        Some(spec) => start::replace(context, id, instance, spec, away.reason),
    }
}
