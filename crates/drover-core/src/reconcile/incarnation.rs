//! Going back in time: after a restore, or when one control host goes on alone.
//!
//! Invariant: nothing exclusive starts until every host has told what it runs, or is proved off.
//! The store's grants are then replaced by what the hosts said.

use drover_model::{Aside, HostName, InstanceId, Part, Role, Takeover};
use jiff::Timestamp;

use super::context::Situation;
use super::decide::{Act, Decision, wait};
use super::orders;
use crate::commit::{Budget, Changeset, Draft};
use crate::effect::Identity;
use crate::protocol::{
    Doubt, Grant, Instance, Key, Member, Order, Phase, Reason, Record, Terms, Want,
};
use crate::snapshot::World;
use crate::state::View;

/// The write that makes this host the only control host of a new incarnation.
pub fn begin(view: &View, me: &Identity, wall: Timestamp, budget: Budget) -> Changeset {
    let (mut draft, name, (first, why)) =
        (Draft::new(view, wall, budget), &me.peer.name, &me.incarnation);
    let head = &mut draft.head;
    (head.incarnation, head.epoch, head.thawed) = (*first, *first.max(&head.epoch), *first);
    for (host, member) in view.members.iter().filter(|(_, it)| it.role.votes()) {
        let mut agent = Member { role: Role::Agent, nominated: None, ..member.clone() };
        if member.role == Role::Witness {
            (agent.aside, agent.accounted) = (Some(Aside::Drained), *first);
        }
        draft.put(Key::Member(host.clone()), Record::Member(agent));
    }
    let own =
        Member { present: true, facts: me.facts.clone(), ..Member::new(me.peer.clone(), me.role) };
    draft.put(Key::Member(name.clone()), Record::Member(own));
    draft.put(Key::Leader, Record::Leader(name.clone()));
    draft.event(
        "cluster.reborn",
        Some(name),
        Vec::new(),
        format!("{why}; {name} is the only control host"),
    );
    draft.finish()
}

/// Brings the host's grants in line with its account, over as many writes as that takes.
pub fn account_for(world: World<'_>, host: &HostName, member: &mut Member, draft: &mut Draft<'_>) {
    let (view, incarnation) = (world.view, world.view.head.incarnation);
    if !view.unaccounted.contains(host) {
        return;
    } else if view
        .fences
        .get(host)
        .is_some_and(|it| it.proof.is_some() && it.through >= incarnation)
    {
        member.accounted = incarnation;
        return;
    }
    let account = world.hearing.contacts.get(host).and_then(|it| it.account.as_ref());
    // Two hosts may name one instance, and the second must see what the first has left.
    let Some(account) =
        account.filter(|it| it.incarnation == incarnation && draft.services.is_empty())
    else {
        return;
    };
    let is_held = |grant: &Grant| account.orders.iter().any(|it| it.epoch == grant.epoch);
    for (id, _) in view.grants_on(host).filter(|(_, it)| !is_held(it)) {
        if !draft.is_full() {
            draft.amend(id, |its| (its.grant, its.resume) = (None, true));
        }
    }
    for order in &account.orders {
        let id = instance_of(view, host, order);
        // Of two grants the later counts. The other is in no orders, and so stops.
        let stored = view.instances.get(&id).and_then(|its| its.grant.as_ref());
        if stored.is_none_or(|it| it.epoch < order.epoch) && !draft.is_full() {
            let grant = grant_of(world, host, order);
            draft.amend(&id, |its| {
                *its = Instance { booking: Some(host.clone()), grant, ..Instance::default() }
            });
        }
    }
    if draft.services.is_empty() {
        member.accounted = incarnation;
        draft.host_event("host.accounted", host, format!("{host} has told what it runs"));
    }
}

fn instance_of(view: &View, host: &HostName, order: &Order) -> InstanceId {
    let actor = &order.instance;
    let is_its = |id: &InstanceId| {
        view.instances.get(id).is_none_or(|its| its.booking.as_ref() == Some(host))
    };
    match actor.part {
        Part::Main | Part::Errand => actor.clone(),
        Part::Primary => actor.with(Part::Primary, 0),
        Part::Standby => {
            let own = view.grant_at(&actor.service, Part::Standby, host).map(|(id, _)| id.clone());
            let mut ids = (0..).map(|number| actor.with(Part::Standby, number));
            own.or_else(|| ids.find(is_its)).unwrap_or(actor.clone())
        }
    }
}

fn grant_of(world: World<'_>, host: &HostName, order: &Order) -> Option<Grant> {
    let (specs, actor) = (&*world.view.specs, &order.instance);
    let boot = world.hearing.contacts.get(host)?.boot.clone()?;
    let specified = specs.own_service(&actor.service).map(|it| world.terms(specs, it, actor, host));
    let mut terms =
        specified.unwrap_or(Terms { takeover: Some(Takeover::Fence), ..Terms::default() });
    if orders::filled_in(world, host, actor, terms.resources.clone()) != order.resources {
        terms.resources = order.resources.clone();
    }
    terms.lease = order.lease.clone();
    Some(Grant {
        terms,
        stop: (order.want == Want::Stop).then(|| "an earlier incarnation stopped it".to_owned()),
        up: world.seen(host, order.epoch).is_some_and(|it| it.phase != Phase::Starting),
        brief: order.brief.clone(),
        replica: if actor.part == Part::Primary { actor.number } else { 0 },
        errand: if let Want::Errand(_, action) = order.want { Some(action) } else { None },
        ..Grant::new(host.clone(), boot, order.epoch)
    })
}

/// Holds back what the account of some host could still prove wrong.
pub(super) fn once_accounted(
    situation: &Situation<'_>,
    id: &InstanceId,
    instance: &Instance,
    decision: Decision,
) -> Decision {
    let (view, lost) = (situation.world.view, &situation.world.hearing.lost);
    let Some(first) = view.unaccounted.first() else { return decision };
    let in_doubt =
        |host: &HostName| wait(Reason::NoProof { host: host.clone(), doubt: Doubt::Unaccounted });
    let is_exclusive = match id.part {
        Part::Main => situation.spec.is_none_or(|it| it.is_exclusive()),
        part => part != Part::Standby,
    };
    let holder = instance.grant.as_ref().map(|it| &it.host);
    match (view.unaccounted.iter().find(|it| !lost.contains(*it)), holder) {
        (_, Some(host)) if decision.act == Act::Wait && !view.unaccounted.contains(host) => {
            decision
        }
        (Some(host), _) => wait(Reason::AwaitsAccount(host.clone())),
        (None, Some(host)) if is_exclusive && view.unaccounted.contains(host) => in_doubt(host),
        (None, None) if is_exclusive && situation.wanted => in_doubt(first),
        // What is stopped now could not start again.
        (None, Some(_)) if is_exclusive && situation.wanted && decision.act.stops() => {
            in_doubt(first)
        }
        _ if is_exclusive && matches!(decision.act, Act::Grant(_)) => in_doubt(first),
        _ => decision,
    }
}
