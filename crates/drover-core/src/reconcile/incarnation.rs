//! Starts a new incarnation of the cluster: after a restore, or when one control host goes on
//! alone.
//!
//! Invariant: nothing exclusive starts until every host has reported what it runs, or is proved
//! off. The store's grants are then replaced by those in the recovery reports.

use drover_model::{
    Action, Cordon, Epoch, EventKind, HostName, InstanceId, Notice, Part, Role, Takeover, Topology,
};
use jiff::Timestamp;

use super::context::ServiceContext;
use super::decide::{Act, Decision, wait};
use super::{orders, primary};
use crate::commit::{Budget, Changeset, TxnBuilder};
use crate::effect::Identity;
use crate::protocol::{
    Doubt, Goal, Grant, Instance, Key, Member, Order, Phase, Presence, Reason, Record,
    ResolvedSpec, Want,
};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;

/// No cluster has counted this far, so a host that reports more is faulty.
const HIGHEST_EPOCH: Epoch = Epoch(1 << 62);

/// The write that makes this host the only control host of a new incarnation.
pub fn begin(state: &ClusterState, me: &Identity, wall: Timestamp, budget: Budget) -> Changeset {
    let mut txn = TxnBuilder::new(state, wall, budget);
    let name = &me.peer.name;
    let (incarnation, why) = &me.incarnation;
    let head = &mut txn.head;
    head.incarnation = *incarnation;
    head.epoch = incarnation.first_epoch().max(head.epoch);
    head.thawed = incarnation.first_epoch();
    for (host, member) in state.members.iter().filter(|(_, member)| member.role.votes()) {
        let mut agent = Member { role: Role::Agent, nominated: None, ..member.clone() };
        if member.role == Role::Witness {
            agent.cordon = Some(Cordon::Drained);
            agent.accounted = *incarnation;
        }
        txn.put(Key::Member(host.clone()), Record::Member(agent));
    }
    let own = Member {
        presence: Presence::Up,
        facts: me.facts.clone(),
        ..Member::new(me.peer.clone(), me.role)
    };
    txn.put(Key::Member(name.clone()), Record::Member(own));
    txn.put(Key::Leader, Record::Leader(name.clone()));
    for spec in state.specs.own_services().filter(|spec| spec.topology == Topology::Promotable) {
        let mut service_state = state.service_state(&spec.name).clone();
        if service_state.replication.primary.is_none() {
            service_state.replication.may_have_had_primary = true;
            txn.put(Key::Service(spec.name.clone()), Record::Service(service_state));
        }
    }
    txn.event(
        EventKind::ClusterRestored,
        Some(name),
        Vec::new(),
        format!("{why}; {name} is the only control host"),
    );
    txn.finish()
}

/// Brings the host's grants in line with its recovery report, over as many writes as that takes.
pub fn take_recovery_report(
    snapshot: Snapshot<'_>,
    host: &HostName,
    member: &mut Member,
    txn: &mut TxnBuilder<'_>,
) {
    let state = snapshot.state;
    let incarnation = snapshot.state.head.incarnation;
    if !state.unaccounted.contains(host) {
        return;
    } else if state
        .fences
        .get(host)
        .is_some_and(|fence| fence.proof.is_some() && fence.through >= incarnation.first_epoch())
    {
        member.accounted = incarnation;
        return;
    }
    let account = snapshot.detector.sessions.get(host).and_then(|session| session.account.as_ref());
    // Take one report per write: two hosts may name one instance, and the second report must see
    // the result of the first.
    let Some(account) =
        account.filter(|report| report.incarnation == incarnation && txn.services.is_empty())
    else {
        return;
    };
    let orders = Vec::from_iter(account.orders.iter().map(|order| under_stored_name(state, order)));
    let is_held = |grant: &Grant| orders.iter().any(|order| order.epoch == grant.epoch);
    for (id, _) in state.grants_on(host).filter(|(_, grant)| !is_held(grant)) {
        if !txn.is_full() {
            txn.amend(id, |instance| (instance.grant, instance.resume) = (None, true));
        }
    }
    for order in orders.iter().filter(|order| order.epoch < HIGHEST_EPOCH) {
        // Every later grant must be above this one, whatever the clock said at the restore.
        txn.head.epoch = txn.head.epoch.max(order.epoch);
        let id = instance_of(state, host, order);
        // Of two grants the later wins. The other drops out of its host's orders, and so stops.
        let stored = state.instances.get(&id).and_then(|instance| instance.grant.as_ref());
        if stored.is_none_or(|grant| grant.epoch < order.epoch) && !txn.is_full() {
            let grant = grant_of(snapshot, host, order);
            txn.amend(&id, |instance| {
                *instance =
                    Instance { assigned_host: Some(host.clone()), grant, ..Instance::default() }
            });
        }
    }
    if txn.services.is_empty() {
        member.accounted = incarnation;
        txn.host_event(EventKind::HostReported, host, format!("{host} has told what it runs"));
        orders.iter().for_each(|order| tell_of_missed_demotion(state, host, order, txn));
    }
}

/// A rename may lie between the backup and the order, and the two must not pass for two services.
fn under_stored_name(state: &ClusterState, order: &Order) -> Order {
    let mut order = order.clone();
    let on_host = order.instance_on_host().service;
    let spec = state.specs.services.get(state.specs.current_name(&on_host));
    if let Some(spec) = spec.filter(|spec| *spec.name_on_hosts() == on_host) {
        order.instance.service = spec.name.clone();
        order.directives.original_name = spec.original_name.clone();
    }
    order
}

/// Notifies the other replicas if this one was their primary, and ended unknown to the store.
fn tell_of_missed_demotion(
    state: &ClusterState,
    host: &HostName,
    order: &Order,
    txn: &mut TxnBuilder<'_>,
) {
    let service = &order.instance.service;
    let was_followed = order.peers.as_ref().is_some_and(|peers| peers.followed);
    if !was_followed || state.primary_of(service).is_some_and(|primary| primary.host == *host) {
        return;
    }
    let serial = txn.next_serial();
    let notice = Notice { done: true, action: Action::Demote, host: host.clone() };
    primary::notify_replicas(state, service, serial, &notice, txn);
}

fn instance_of(state: &ClusterState, host: &HostName, order: &Order) -> InstanceId {
    let actor = &order.instance;
    let is_its = |id: &InstanceId| {
        state.instances.get(id).is_none_or(|instance| instance.assigned_host.as_ref() == Some(host))
    };
    match actor.part {
        Part::Main | Part::Provisioning => actor.clone(),
        Part::Primary => actor.with(Part::Primary, 0),
        Part::Standby => {
            let own = state.grant_at(&actor.service, Part::Standby, host).map(|(id, _)| id.clone());
            let mut ids = (0..).map(|number| actor.with(Part::Standby, number));
            own.or_else(|| ids.find(is_its)).unwrap_or(actor.clone())
        }
    }
}

fn grant_of(snapshot: Snapshot<'_>, host: &HostName, order: &Order) -> Option<Grant> {
    let specs = &*snapshot.state.specs;
    let actor = &order.instance;
    let boot = snapshot.detector.sessions.get(host)?.boot.clone()?;
    let specified = specs
        .own_service(&actor.service)
        .map(|service| snapshot.resolved(specs, service, actor, host));
    let mut resolved = specified
        .unwrap_or(ResolvedSpec { takeover: Some(Takeover::Fence), ..ResolvedSpec::default() });
    if orders::filled_in(snapshot, host, actor, resolved.resources.to_vec()) != order.resources {
        resolved.resources = order.resources.clone().into();
    }
    resolved.lease = order.lease.clone();
    Some(Grant {
        resolved,
        goal: if order.want == Want::Stop {
            Goal::stop("an earlier incarnation stopped it")
        } else {
            Goal::Run
        },
        up: snapshot.seen(host, order.epoch).is_some_and(|seen| seen.phase != Phase::Starting),
        directives: order.directives.clone().into(),
        replica: if actor.part == Part::Primary { actor.number } else { 0 },
        provisioning: if let Want::Provisioning(_, action) = order.want {
            Some(action)
        } else {
            None
        },
        ..Grant::new(host.clone(), boot, order.epoch)
    })
}

/// Holds back a decision that a missing recovery report could still prove wrong.
pub fn after_recovery_reports(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    decision: Decision,
) -> Decision {
    let state = context.snapshot.state;
    let lost = &context.snapshot.detector.lost;
    let Some(first) = state.unaccounted.first() else { return decision };
    let in_doubt =
        |host: &HostName| wait(Reason::NoProof { host: host.clone(), doubt: Doubt::Unaccounted });
    let is_exclusive = match id.part {
        Part::Main => context.spec.is_none_or(|service| service.is_exclusive()),
        part => part != Part::Standby,
    };
    let holder = instance.grant.as_ref().map(|grant| &grant.host);
    match (state.unaccounted.iter().find(|host| !lost.contains(*host)), holder) {
        (_, Some(host)) if decision.act == Act::Wait && !state.unaccounted.contains(host) => {
            decision
        }
        (Some(host), _) => wait(Reason::AwaitsRecoveryReport(host.clone())),
        (None, Some(host)) if is_exclusive && state.unaccounted.contains(host) => in_doubt(host),
        (None, None) if is_exclusive && context.wanted => in_doubt(first),
        // An instance stopped now could not restart until every host has reported or is proved off.
        (None, Some(_)) if is_exclusive && context.wanted && decision.act.stops() => {
            in_doubt(first)
        }
        _ if is_exclusive && matches!(decision.act, Act::Grant(_)) => in_doubt(first),
        _ => decision,
    }
}
