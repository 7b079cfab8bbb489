//! Groups, one-way rules, eviction and reservations, judged from the specs and from what runs.

use std::collections::BTreeSet;

use drover_model::{Group, GroupRule, Part, Service, ServiceName, SpecId, Specs, Topology};

use crate::Fault;
use crate::simulation::{Id, Simulation};

/// Each instance's service and host.
type Layout<'a> = Vec<(&'a ServiceName, Id)>;

fn members(specs: &Specs, group: &Group) -> BTreeSet<SpecId> {
    let joined = specs.services.values().filter(|it| it.groups.contains(&group.name));
    let joined = joined.map(|it| SpecId::Service(it.name.clone()));
    group.members.iter().map(|member| member.id()).chain(joined).collect()
}

fn is_beneath(specs: &Specs, member: &SpecId, service: &ServiceName) -> bool {
    match member {
        SpecId::Group(name) => {
            members(specs, &specs.groups[name]).iter().any(|it| is_beneath(specs, it, service))
        }
        member => *member == SpecId::Service(service.clone()),
    }
}

impl Simulation<'_> {
    pub(super) fn layout(&self) -> Layout<'_> {
        self.oracle
            .whole
            .iter()
            .filter(|(id, _)| id.part == Part::Main)
            .map(|(id, host)| (&id.service, *host))
            .collect()
    }

    fn hard_groups(&self) -> impl Iterator<Item = &Group> {
        self.oracle.specs.groups.values().filter(|group| group.weight.is_none())
    }

    fn breaks(&self, group: &Group, layout: &Layout<'_>) -> bool {
        let (specs, members) = (&self.oracle.specs, members(&self.oracle.specs, group));
        let domain = |host: Id| {
            let location = specs.hosts.get(self.machines[host].name()).map(|it| &it.location);
            location.and_then(|it| it.get(&group.level)).ok_or(host)
        };
        let seats = |service| {
            members.iter().filter(|it| is_beneath(specs, it, service)).collect::<Vec<_>>()
        };
        let mut pairs = layout
            .iter()
            .enumerate()
            .flat_map(|(index, a)| layout[..index].iter().map(move |b| (a, b)));
        let rivals_itself = layout.iter().any(|(service, _)| seats(service).len() > 1);
        (group.rule == GroupRule::Apart && rivals_itself)
            || pairs.any(|((a, here), (b, there))| {
                let (a, b, near) = (seats(a), seats(b), domain(*here) == domain(*there));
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

    /// A copy that was started by hand is left where it is if nothing else can take it.
    pub(super) fn broken_group(&self) -> Option<String> {
        let by_hand = self.scenario.script.iter().any(|step| step.fault == Fault::StartByHand);
        let broken =
            self.hard_groups().find(|group| !by_hand && self.breaks(group, &self.layout()));
        broken.map(|group| format!("group/{} is broken", group.name))
    }

    pub(super) fn follows(&self, spec: &Service, host: Id) -> bool {
        let is_here = |other| self.really_on(other).any(|on| on == host);
        spec.placement.requires.iter().all(is_here) && !spec.placement.avoids.iter().any(is_here)
    }

    /// Whether moving it to the host would break the hard rule of another service that runs.
    pub(super) fn trades_breaches(&self, spec: &Service, host: Id) -> bool {
        self.layout().into_iter().any(|(other, on)| {
            let Some(rules) = self.oracle.specs.services.get(other).map(|it| &it.placement) else {
                return false;
            };
            let is_beside = || self.really_on(&spec.name).any(|here| here == on);
            (on == host && rules.avoids.contains(&spec.name))
                || (rules.requires.contains(&spec.name) && is_beside())
        })
    }

    /// Whether the rules are sure to let one more instance onto the host. What does not run may
    /// hold room anywhere, so it leaves them in doubt.
    pub(super) fn rules_admit(&self, spec: &Service, host: Id) -> bool {
        let specs = &self.oracle.specs;
        let is_known = |other: &Service| {
            let may_wait = other.topology == Topology::Span && !other.after.is_empty();
            other.name == spec.name
                || (!may_wait && self.really_on(&other.name).count() >= other.target() as usize)
        };
        let has_rules = self.hard_groups().next().is_some() || !spec.placement.avoids.is_empty();
        // Instances that must be together come all or none.
        let lacking = (spec.target() as usize).saturating_sub(self.really_on(&spec.name).count());
        let all_or_none =
            lacking > 1 && self.hard_groups().any(|it| it.rule == GroupRule::Together);
        let layout = [self.layout(), vec![(&spec.name, host)]].concat();
        self.follows(spec, host)
            && !(has_rules && (all_or_none || !specs.own_services().all(is_known)))
            && !self.hard_groups().any(|group| self.breaks(group, &layout))
    }

    /// Whether the other must give up its room for this service.
    pub(super) fn yields_to(&self, other: &Service, spec: &Service) -> bool {
        let unruled = self.hard_groups().next().is_none() && spec.placement.requires.is_empty();
        unruled
            && other.evictable
            && other.priority < spec.priority
            && matches!(other.topology, Topology::Failover | Topology::Flex)
    }

    pub(super) fn audit_eviction(&mut self, service: &ServiceName) {
        self.reach("a service is evicted");
        if !self
            .oracle
            .history
            .iter()
            .filter_map(|it| it.services.get(service))
            .any(|it| it.evictable)
        {
            self.violate(
                "hard placement rules hold",
                format!("{service} is evicted, which it never allowed"),
            );
        }
    }

    /// The books must hold just the reservations that the commands left, on hosts with room for them.
    pub(super) fn wrong_books(&self, shown: &Specs) -> Option<String> {
        let keys: BTreeSet<_> =
            shown.machines().filter_map(|machine| machine.reservation).collect();
        let overfull = shown.hosts.values().find(|host| {
            let here = shown.machines().filter(|it| it.host.as_ref() == Some(&host.name));
            let needs = here.flat_map(|it| shown.services[&it.name].needs.values());
            needs.map(|need| need.0).sum::<u64>() > host.capacity.values().map(|it| it.0).sum()
        });
        let astray = shown
            .machines()
            .find(|it| it.host.as_ref().is_none_or(|host| it.excluded.contains(host)));
        ((keys != self.oracle.reserved)
            .then(|| "the reservations are not as the commands left them".into()))
        .or(overfull.map(|host| format!("{} is reserved twice over", host.name)))
        .or(astray.map(|machine| format!("{} has no host that it may use", machine.name)))
    }
}
