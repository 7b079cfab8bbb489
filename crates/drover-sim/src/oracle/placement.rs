//! Groups, one-way rules, eviction and reservations, judged from the specs and from what runs.

use std::collections::BTreeSet;

use drover_model::{Group, GroupRule, Part, Service, ServiceName, SpecId, Specs, Topology};

use super::overlap;
use crate::Fault;
use crate::simulation::{Id, Simulation};

/// Each instance's service and host.
type Layout<'a> = Vec<(&'a ServiceName, Id)>;

fn members(specs: &Specs, group: &Group) -> BTreeSet<SpecId> {
    let joined = specs.services.values().filter(|service| service.groups.contains(&group.name));
    let joined = joined.map(|service| SpecId::Service(service.name.clone()));
    group.members.iter().map(|member| member.id()).chain(joined).collect()
}

fn is_beneath(specs: &Specs, member: &SpecId, service: &ServiceName) -> bool {
    match member {
        SpecId::Group(name) => {
            members(specs, &specs.groups[name]).iter().any(|id| is_beneath(specs, id, service))
        }
        member => *member == SpecId::Service(service.clone()),
    }
}

pub fn layout<'a>(sim: &'a Simulation) -> Layout<'a> {
    sim.oracle
        .whole
        .iter()
        .filter(|(id, _)| id.part == Part::Main)
        .map(|(id, host)| (&id.service, *host))
        .collect()
}

fn hard_groups(sim: &Simulation) -> impl Iterator<Item = &Group> {
    sim.oracle.specs.groups.values().filter(|group| group.weight.is_none())
}

fn breaks(sim: &Simulation, group: &Group, layout: &Layout<'_>) -> bool {
    let specs = &sim.oracle.specs;
    let members = members(&sim.oracle.specs, group);
    let domain = |host: Id| {
        let location = specs.hosts.get(sim.machines[host].name()).map(|host| &host.location);
        location.and_then(|map| map.get(&group.level)).ok_or(host)
    };
    let seats =
        |service| members.iter().filter(|id| is_beneath(specs, id, service)).collect::<Vec<_>>();
    let mut pairs = layout
        .iter()
        .enumerate()
        .flat_map(|(index, a)| layout[..index].iter().map(move |b| (a, b)));
    let rivals_itself = layout.iter().any(|(service, _)| seats(service).len() > 1);
    (group.rule == GroupRule::Apart && rivals_itself)
        || pairs.any(|((a, here), (b, there))| {
            let a = seats(a);
            let b = seats(b);
            let near = domain(*here) == domain(*there);
            match group.rule {
                GroupRule::Together => !near && !a.is_empty() && !b.is_empty(),
                GroupRule::Exclusive => near && a.is_empty() != b.is_empty(),
                GroupRule::Apart => {
                    near && a
                        .iter()
                        .any(|a| b.iter().any(|b| a != b || matches!(a, SpecId::Service(_))))
                }
            }
        })
}

/// Describes a broken hard group. Scripts with a start by hand are exempt, since such a copy stays
/// where it is if no other host can take it.
pub fn broken_group(sim: &Simulation) -> Option<String> {
    let by_hand = sim.scenario.script.iter().any(|step| step.fault == Fault::StartByHand);
    let broken = hard_groups(sim).find(|group| !by_hand && breaks(sim, group, &layout(sim)));
    broken.map(|group| format!("group/{} is broken", group.name))
}

pub fn follows(sim: &Simulation, spec: &Service, host: Id) -> bool {
    let is_here = |other| overlap::really_on(sim, other).any(|on| on == host);
    spec.placement.requires.iter().all(is_here) && !meets_avoided(sim, spec, host)
}

pub fn meets_avoided(sim: &Simulation, spec: &Service, host: Id) -> bool {
    spec.placement.avoids.iter().any(|other| overlap::really_on(sim, other).any(|on| on == host))
}

/// Whether moving the service to the host would break a hard rule of another running service.
pub fn trades_breaches(sim: &Simulation, spec: &Service, host: Id) -> bool {
    layout(sim).into_iter().any(|(other, on)| {
        let Some(rules) = sim.oracle.specs.services.get(other).map(|service| &service.placement)
        else {
            return false;
        };
        let is_beside = || overlap::really_on(sim, &spec.name).any(|here| here == on);
        (on == host && rules.avoids.contains(&spec.name))
            || (rules.requires.contains(&spec.name) && is_beside())
    })
}

/// Whether the rules are sure to let one more instance onto the host. An instance that does not run
/// may hold an allocation anywhere, which leaves the answer in doubt.
pub fn rules_admit(sim: &Simulation, spec: &Service, host: Id) -> bool {
    let specs = &sim.oracle.specs;
    let is_known = |other: &Service| {
        let may_wait = other.topology == Topology::Span && !other.after.is_empty();
        other.name == spec.name
            || (!may_wait
                && overlap::really_on(sim, &other.name).count() >= other.target() as usize)
    };
    let has_rules = hard_groups(sim).next().is_some() || !spec.placement.avoids.is_empty();
    // Instances that must be together come all or none.
    let lacking =
        (spec.target() as usize).saturating_sub(overlap::really_on(sim, &spec.name).count());
    let all_or_none =
        lacking > 1 && hard_groups(sim).any(|group| group.rule == GroupRule::Together);
    let layout = [layout(sim), vec![(&spec.name, host)]].concat();
    follows(sim, spec, host)
        && !(has_rules && (all_or_none || !specs.own_services().all(is_known)))
        && !hard_groups(sim).any(|group| breaks(sim, group, &layout))
}

/// Whether `other` must give up its allocation for this service.
pub fn yields_to(sim: &Simulation, other: &Service, spec: &Service) -> bool {
    let unruled = hard_groups(sim).next().is_none() && spec.placement.requires.is_empty();
    unruled
        && other.evictable
        && other.priority < spec.priority
        && matches!(other.topology, Topology::Failover | Topology::Flex)
}

pub fn audit_eviction(sim: &mut Simulation, service: &ServiceName) {
    sim.reach("a service is evicted");
    if !sim
        .oracle
        .history
        .iter()
        .filter_map(|specs| specs.services.get(service))
        .any(|service| service.evictable)
    {
        sim.violate(
            "hard placement rules hold",
            format!("{service} is evicted, which it never allowed"),
        );
    }
}

/// Checks that the allocations hold just the reservations that the commands left, and that no host
/// is over capacity.
pub fn wrong_allocations(sim: &Simulation, shown: &Specs) -> Option<String> {
    let keys: BTreeSet<_> = shown.machines().filter_map(|machine| machine.reservation).collect();
    let ids: BTreeSet<_> = shown.machines().filter_map(|machine| machine.id).collect();
    let overfull = shown.hosts.values().find(|host| {
        let here = shown.machines().filter(|status| status.host.as_ref() == Some(&host.name));
        let needs = here.flat_map(|status| shown.services[&status.name].needs.values());
        needs.map(|need| need.0).sum::<u64>() > host.capacity.values().map(|amount| amount.0).sum()
    });
    let misplaced = shown
        .machines()
        .find(|status| status.host.as_ref().is_none_or(|host| status.excluded.contains(host)));
    ((keys != sim.oracle.reserved)
        .then(|| "the reservations are not as the commands left them".into()))
    .or((ids != sim.oracle.observed)
        .then(|| "the machines are not those of the last inventory".into()))
    .or(overfull.map(|host| format!("{} is reserved twice over", host.name)))
    .or(misplaced.map(|machine| format!("{} has no host that it may use", machine.name)))
}
