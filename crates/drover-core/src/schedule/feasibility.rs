//! Which hosts may take one service, and why not.

use derive_more::Display;
use drover_model::{
    Amount, Fault, HostName, HostRule, HostState, Orchestrate, Policy, Program, ServiceName,
    VolumeName, listed, word,
};
use drover_place::{Member, RuleKind};

use super::allocations::Allocations;
use super::constraints::{Constraint, Occupancy};
use super::rules::FilterReason;
use super::spec_index::{ServiceInfo, Slot, share};
use crate::protocol::NoAccess;

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Refusal {
    #[display("a witness runs no services")]
    Witness,
    #[display("an agentless host takes only reservations")]
    NoAgent,
    #[display("only agentless hosts take reservations")]
    HasAgent,
    #[display("{_0}")]
    FilterReason(FilterReason),
    #[display("it is {}", word(_0))]
    NotUp(HostState),
    #[display("it was reported down")]
    Down,
    #[display("{_0} (`drover clear` forgets this)")]
    Failed(Fault),
    #[display("it requires {_0}, which has failed there")]
    RequirementFailed(ServiceName),
    #[display("a replan excluded it")]
    Excluded,
    #[display("it {_0}")]
    NoStorage(NoAccess),
    #[display("it is frozen")]
    Frozen,
    #[display("it is shutting down")]
    Leaving,
    #[display("it is {}", if *_0 == drover_model::Cordon::Drained { "drained" } else { "in maintenance" })]
    Cordon(drover_model::Cordon),
    #[display("it has the label {}", drover_model::NO_SCHEDULE)]
    Closed,
    #[display("it is for disaster recovery, and takes it only by `drover move --to`")]
    ForRecovery,
    #[display("`orchestrate: start` keeps it to its preferred hosts")]
    NotPreferred,
    #[display("it is not provisioned there")]
    Unprovisioned,
    #[display("its copy of {_0} is outdated")]
    Outdated(VolumeName),
    #[display("it is not where the move leads")]
    Unasked,
    #[display("it is short of free {_0}")]
    Strained(String),
    #[display("it fails its check {_0}")]
    Sick(String),
    #[display("it does not meet `{rule}`, as {values}")]
    Unmet { rule: HostRule, values: String },
    #[display("{_0} is not installed")]
    Lacks(Program),
    #[display("needs {needs} {capacity}, has {free} free ({} short)", Amount(needs.0 - free.0))]
    Short { capacity: String, needs: Amount, free: Amount },
    #[display("already holds {_0} of its instances, the limit of placement.per_host")]
    Full(usize),
    #[display("{rule}, and {fact}")]
    Breaks { rule: String, fact: String },
}

/// The assignments that a feasibility check ignores.
#[derive(Clone, Copy)]
pub enum Excluding {
    Nothing,
    Instance(u32),
    Service,
    /// The instance, and all that recovery could move or evict for it.
    Yielding(u32),
}

/// Supplies current host states and commands. A copy of the allocations has them built in.
pub trait Live: Copy {
    fn current_state(self, host: &HostName) -> Option<HostState>;
    fn is_commanded(self, service: &ServiceName) -> bool;
}

impl Live for () {
    fn current_state(self, _: &HostName) -> Option<HostState> {
        None
    }

    fn is_commanded(self, _: &ServiceName) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct Feasibility<'a, L = ()> {
    allocations: &'a Allocations,
    live: L,
    service: usize,
    service_info: &'a ServiceInfo,
    excluded: Excluding,
}

impl Allocations {
    /// The feasibility of moving an instance off its host. Its colocation group would move with it.
    pub(crate) fn feasibility_of_move(&self, slot: Slot) -> Feasibility<'_> {
        let is_colocated = self.spec_index.services[slot.service].colocation_group.is_some();
        self.feasibility(slot.service).without(if is_colocated {
            Excluding::Yielding(slot.number)
        } else {
            Excluding::Instance(slot.number)
        })
    }

    pub(crate) fn feasibility(&self, service: usize) -> Feasibility<'_> {
        let service_info = &self.spec_index.services[service];
        Feasibility {
            allocations: self,
            live: (),
            service,
            service_info,
            excluded: Excluding::Nothing,
        }
    }
}

impl<'a, L: Live> Feasibility<'a, L> {
    /// Uses the hosts' current states, as `live` reports them.
    pub(crate) fn live<M: Live>(self, live: M) -> Feasibility<'a, M> {
        let Self { allocations, service, service_info, excluded, .. } = self;
        Feasibility { allocations, live, service, service_info, excluded }
    }

    pub fn without(self, excluded: Excluding) -> Self {
        Self { excluded, ..self }
    }

    fn by_name(self, host: &HostName, test: impl Fn(u32) -> bool) -> bool {
        self.allocations.spec_index.host(host).is_some_and(test)
    }

    pub fn allows(self, host: &HostName) -> bool {
        self.by_name(host, |host| self.allocations.spec_index.allows(self.service, host))
    }

    /// Whether the specs let the excluded instance stay assigned to this host.
    pub fn keeps(self, host: &HostName) -> bool {
        self.by_name(host, |host| {
            self.allocations.spec_index.allows(self.service, host)
                && (self.service_info.is_span || self.conflicts(host).next().is_none())
        })
    }

    /// Whether an instance that is assigned to this host may start now.
    pub fn can_start(self, host: &HostName) -> bool {
        self.by_name(host, |host| self.obstacles(host).next().is_none())
    }

    /// A required service whose copy on the host has failed.
    pub fn failed_requirement(self, host: &HostName) -> Option<&'a ServiceName> {
        self.failed_requirement_on(self.allocations.spec_index.host(host)?)
    }

    fn failed_requirement_on(self, host: u32) -> Option<&'a ServiceName> {
        let allocations = self.allocations;
        let failed = self.requirements().find(|required| {
            allocations.standing(*required).failed_on.contains_key(&host)
                && allocations.count_on(host, *required) > 0
        });
        failed.map(|required| &allocations.spec_index.services[required].name)
    }

    pub(super) fn requirements(self) -> impl Iterator<Item = usize> {
        let constraints = self
            .service_info
            .constraints
            .iter()
            .map(move |constraint| &self.allocations.spec_index.constraints[*constraint]);
        constraints
            .filter(|constraint| constraint.is_hard() && constraint.rule.kind == RuleKind::Requires)
            .filter_map(Constraint::leader)
    }

    /// The hosts that could take one more instance.
    pub fn vacancies(self) -> impl Iterator<Item = u32> {
        let hosts =
            self.allocations.spec_index.pools[self.service_info.pool].best_first.iter().copied();
        hosts.filter(move |host| self.takes(*host))
    }

    /// A host that can take the service, and that its spec prefers to `current`.
    pub fn better_than(self, current: u32) -> Option<u32> {
        let spec_index = &self.allocations.spec_index;
        let placement = &self.allocations.spec_index.spec(self.service).placement;
        let is_ranked =
            !placement.hosts.is_empty() && spec_index.policy(self.service) == Some(Policy::Order);
        let is_away = placement.dr_hosts.contains(spec_index.host_name(current));
        let hosts = spec_index.pools[self.service_info.pool].best_first.iter().copied();
        let mut better = hosts.take_while(|host| is_away || (is_ranked && *host != current));
        let is_as_healthy =
            |host| self.allocations.sickness(host) <= self.allocations.sickness(current);
        better.find(|host| *host != current && is_as_healthy(*host) && self.takes(*host))
    }

    /// Whether a host with less of a drawback than `current` can take the service.
    pub fn has_healthier_than(self, current: u32) -> bool {
        let drawback = |host| self.allocations.drawback(self.service, host);
        let present = drawback(current);
        let hosts = &self.allocations.spec_index.pools[self.service_info.pool].best_first;
        hosts.iter().any(|host| drawback(*host) < present && self.takes(*host))
    }

    pub fn takes(self, host: u32) -> bool {
        self.is_open(host) && self.objections(host).next().is_none()
    }

    pub(super) fn is_open(self, host: u32) -> bool {
        self.barriers(host).next().is_none()
    }

    pub fn refusals(self, host: u32) -> Vec<Refusal> {
        self.filter_reasons(host).chain(self.barriers(host)).chain(self.conflicts(host)).collect()
    }

    /// The first few hosts' refusals, in one line.
    pub fn explain(self) -> String {
        let spec_index = &self.allocations.spec_index;
        // A survival check need not list the hosts that it treats as lost.
        let hosts = spec_index
            .hosts()
            .filter(|host| !(self.allocations.strict && self.allocations.is_gone(*host)));
        let refused = hosts.map(|host| (spec_index.host_name(host), self.refusals(host)));
        let relevant = |(host, why): &(&HostName, Vec<Refusal>)| match why.first() {
            Some(Refusal::Witness | Refusal::NoAgent | Refusal::HasAgent) => {
                spec_index.spec(self.service).placement.hosts.contains(host)
                    || self
                        .allocations
                        .standing(self.service)
                        .leaving
                        .is_some_and(|(_, to)| to == spec_index.host(host))
            }
            first => first.is_some() && !why.contains(&Refusal::Unasked),
        };
        let lines =
            refused.filter(relevant).take(6).map(|(host, why)| format!("{host}: {}", listed(why)));
        let mut lines: Vec<_> = lines.collect();
        lines.iter_mut().skip(5).for_each(|last| *last = "and more".to_owned());
        match self.service_info.is_machine {
            _ if !lines.is_empty() => lines.join("; "),
            true => "there is no other agentless host".to_owned(),
            false
                if spec_index.hosts().filter(|host| self.allocations.is_gone(*host)).count()
                    > 1 =>
            {
                "no host that runs services would be left".to_owned()
            }
            false => "there is no other host that runs services".to_owned(),
        }
    }

    fn filter_reasons(self, host: u32) -> impl Iterator<Item = Refusal> {
        let spec_index = &self.allocations.spec_index;
        let filter_reasons = (!spec_index.allows(self.service, host))
            .then(|| spec_index.filter_reasons(spec_index.spec(self.service))(host));
        filter_reasons.into_iter().flatten()
    }

    /// The host's state, unless it is up.
    fn absence(self, host: u32) -> Option<HostState> {
        let host_info = &self.allocations.spec_index.hosts[host as usize];
        let live =
            (!host_info.agentless).then(|| self.live.current_state(&host_info.name)).flatten();
        live.or_else(|| self.allocations.closed.get(&host).copied())
            .filter(|host_state| *host_state != HostState::Up)
    }

    /// What keeps a start off the host for now. An instance that runs there may stay.
    fn obstacles(self, host: u32) -> impl Iterator<Item = Refusal> {
        let agentless = self.allocations.spec_index.hosts[host as usize].agentless;
        let state = self
            .absence(host)
            .map(|state| if agentless { Refusal::Down } else { Refusal::NotUp(state) });
        let failure = self.allocations.standing(self.service).failure_on(host).cloned();
        let unmet = self.allocations.refusal_by_rule(self.service, host);
        state.into_iter().chain(failure.map(Refusal::Failed)).chain(unmet)
    }

    /// What prevents a new assignment to the host, whatever capacity the host has.
    pub(super) fn barriers(self, host: u32) -> impl Iterator<Item = Refusal> {
        let allocations = self.allocations;
        let spec = move || self.allocations.spec_index.spec(self.service);
        let leaving = allocations.standing(self.service).leaving;
        let unasked =
            leaving.is_some_and(|(from, to)| host == from || to.is_some_and(|to| to != host));
        let machine = self.service_info.is_machine.then(|| spec().machine.as_ref()).flatten();
        let excluded = machine.is_some_and(|machine| {
            machine.excluded.contains(allocations.spec_index.host_name(host))
        });
        let conditions =
            allocations.conditions.get(&host).into_iter().flat_map(move |conditions| {
                let lacks = Program::needed_by(&spec().resources)
                    .filter(|program| allocations.strict && conditions.lacks.contains(program));
                conditions
                    .short_of
                    .iter()
                    .cloned()
                    .map(Refusal::Strained)
                    .chain(lacks.map(Refusal::Lacks))
            });
        let name = allocations.spec_index.host_name(host);
        let is_named = allocations.asked || leaving.is_some_and(|(_, to)| to.is_some());
        let is_for_recovery =
            self.service_info.needs_asking && !is_named && spec().placement.dr_hosts.contains(name);
        let is_unpreferred = self.service_info.needs_asking
            && !is_named
            && leaving.is_none()
            && spec().orchestrate == Orchestrate::Start
            && !spec().prefers(name)
            && !allocations.standing(self.service).commanded
            && !self.live.is_commanded(&self.service_info.name);
        (self.obstacles(host))
            .chain(allocations.barred.get(&host).into_iter().flatten().cloned())
            .chain(self.failed_requirement_on(host).cloned().map(Refusal::RequirementFailed))
            .chain(is_for_recovery.then_some(Refusal::ForRecovery))
            .chain(is_unpreferred.then_some(Refusal::NotPreferred))
            .chain(self.lacks_data(host).then_some(Refusal::Unprovisioned))
            .chain(
                allocations
                    .standing(self.service)
                    .outdated
                    .get(&host)
                    .cloned()
                    .map(Refusal::Outdated),
            )
            .chain(unasked.then_some(Refusal::Unasked))
            .chain(excluded.then_some(Refusal::Excluded))
            .chain(conditions)
            .chain(allocations.refusal_as_sick(host))
    }

    fn lacks_data(self, host: u32) -> bool {
        let allocations = self.allocations;
        let homes = &self.allocations.standing(self.service).homes;
        match self.excluded {
            _ if homes.is_empty() => false,
            _ if allocations.spec_index.spec(self.service).target() == 1 => {
                homes.get(&0).is_some_and(|set| !set.contains(&host))
            }
            Excluding::Instance(number) | Excluding::Yielding(number) => allocations
                .pin(Slot { service: self.service, number })
                .is_some_and(|home| home != host),
            Excluding::Nothing | Excluding::Service => false,
        }
    }

    /// Whether the service has no barriers of its own, so that it can share a pool of hosts.
    pub(super) fn is_ordinary(self) -> bool {
        let standing = self.allocations.standing(self.service);
        let spec = self.allocations.spec_index.spec(self.service);
        standing.failed_on.is_empty()
            && self
                .requirements()
                .all(|other| self.allocations.standing(other).failed_on.is_empty())
            && standing.leaving.is_none()
            && standing.homes.is_empty()
            && standing.outdated.is_empty()
            && self.service_info.rule.is_none()
            && !self.service_info.needs_asking
            && spec.machine.as_ref().is_none_or(|machine| machine.excluded.is_empty())
            && (!self.allocations.strict || self.allocations.conditions.is_empty())
    }

    /// Why the specs forbid the service on this host, given the current assignments.
    pub(super) fn objections(self, host: u32) -> impl Iterator<Item = Refusal> {
        self.filter_reasons(host).chain(self.conflicts(host))
    }

    fn conflicts(self, host: u32) -> impl Iterator<Item = Refusal> {
        let shortages = self.service_info.needs.iter().filter_map(move |&(capacity, needs)| {
            let needs = Amount(needs);
            let free = Amount(self.free(host, capacity));
            let capacity = &self.allocations.spec_index.capacities[capacity];
            (free < needs).then(|| Refusal::Short { capacity: capacity.clone(), needs, free })
        });
        let own = self.allocations.count_on(host, self.service) - self.own_excluded(host);
        let full = (own >= self.service_info.per_host)
            .then_some(Refusal::Full(self.service_info.per_host));
        let breaches = self
            .breaches(host, Constraint::is_hard)
            .map(|(constraint, fact)| Refusal::Breaks { rule: constraint.title.clone(), fact });
        shortages.chain(full).chain(breaches)
    }

    /// Whether a hard rule keeps the service away from something on this host.
    pub fn is_repelled(self, host: &HostName) -> bool {
        let repels = |constraint: &Constraint| {
            constraint.is_hard()
                && !matches!(constraint.rule.kind, RuleKind::Together | RuleKind::Requires)
        };
        self.by_name(host, |host| self.breaches(host, repels).next().is_some())
    }

    /// How the service would break its `where` or an `avoids` on this host.
    pub fn broken_rule(self, host: &HostName) -> Option<Refusal> {
        let host = self.allocations.spec_index.host(host)?;
        let avoids = |constraint: &Constraint| {
            constraint.is_hard() && constraint.rule.kind == RuleKind::Avoids
        };
        self.allocations.refusal_by_rule(self.service, host).or_else(|| {
            let (constraint, fact) = self.breaches(host, avoids).next()?;
            Some(Refusal::Breaks { rule: constraint.title.clone(), fact })
        })
    }

    /// Whether recovery might bring the required service to this host, for this one's sake.
    fn might_fetch(self, required: usize, host: u32) -> bool {
        let allocations = self.allocations;
        matches!(self.excluded, Excluding::Yielding(_))
            && allocations.takes_along(self.service, required)
            && allocations.spec_index.allows(required, host)
            && allocations.feasibility(required).is_open(host)
    }

    /// Whether the host lacks capacity for the service, or has reached its `per_host` limit.
    pub fn is_crowded(self, host: &HostName) -> bool {
        self.by_name(host, |host| {
            self.conflicts(host)
                .next()
                .is_some_and(|refusal| !matches!(refusal, Refusal::Breaks { .. }))
        })
    }

    pub(super) fn free(self, host: u32, capacity: usize) -> u64 {
        let need = |service: usize| {
            u128::from(share(&self.allocations.spec_index.services[service].needs, capacity))
        };
        let excluded = match self.excluded {
            Excluding::Yielding(_) => self
                .allocations
                .tenants(host)
                .iter()
                .filter(|slot| !self.counts(**slot))
                .map(|slot| need(slot.service))
                .sum(),
            _ => self.own_excluded(host) as u128 * need(self.service),
        };
        self.allocations.free(host, capacity, excluded)
    }

    /// How many of the service's own instances on the host are excluded.
    fn own_excluded(self, host: u32) -> usize {
        let is_here =
            |number| self.allocations.host_of(Slot { service: self.service, number }) == Some(host);
        match self.excluded {
            Excluding::Nothing => 0,
            Excluding::Yielding(_)
                if self.service_info.colocation_group.is_some()
                    && self.allocations.is_movable(self.service) =>
            {
                self.allocations.count_on(host, self.service)
            }
            Excluding::Instance(number) | Excluding::Yielding(number) => is_here(number).into(),
            Excluding::Service => self.allocations.count_on(host, self.service),
        }
    }

    fn counts(self, slot: Slot) -> bool {
        let own = slot.service == self.service;
        let other = &self.allocations.spec_index.services[slot.service];
        match self.excluded {
            Excluding::Nothing => true,
            Excluding::Service => !own,
            Excluding::Instance(number) | Excluding::Yielding(number)
                if own && slot.number == number =>
            {
                false
            }
            Excluding::Instance(_) => true,
            Excluding::Yielding(_) => {
                let colocated = other.colocation_group.is_some()
                    && other.colocation_group == self.service_info.colocation_group;
                let lesser = other.evictable
                    && other.priority < self.service_info.priority
                    && self
                        .allocations
                        .spec_index
                        .followers_of_colocated(slot.service)
                        .all(|follower| follower != self.service);
                !((colocated || lesser) && self.allocations.is_movable(slot.service))
            }
        }
    }

    fn tenants(self, host: u32) -> impl Iterator<Item = Slot> {
        self.allocations.tenants(host).iter().copied().filter(move |slot| self.counts(*slot))
    }

    /// The chosen rules that an instance here would break, each with a fact that shows it.
    pub(super) fn breaches(
        self,
        host: u32,
        chosen: impl Fn(&Constraint) -> bool,
    ) -> impl Iterator<Item = (&'a Constraint, String)> {
        let spec_index = &self.allocations.spec_index;
        let foreign = spec_index.exclusive.iter().filter(move |constraint| {
            self.service_info.constraints.binary_search(constraint).is_err()
        });
        let constraints = self
            .service_info
            .constraints
            .iter()
            .chain(foreign)
            .map(|constraint| &spec_index.constraints[*constraint]);
        constraints
            .filter(move |constraint| chosen(constraint))
            .filter_map(move |constraint| Some((constraint, self.breach(constraint, host)?)))
    }

    pub(super) fn breach(self, constraint: &Constraint, host: u32) -> Option<String> {
        let allocations = self.allocations;
        let spec_index = &self.allocations.spec_index;
        let level = &spec_index.levels[constraint.rule.level];
        let ours = constraint.members_of(self.service);
        let is_near = |other: u32| level.domains[other as usize] == level.domains[host as usize];
        let on = |host| self.tenants(host).map(move |slot| (slot, host));
        let members = || {
            constraint
                .services()
                .flat_map(|service| allocations.instances(service))
                .filter(|(slot, _)| self.counts(*slot))
        };
        // One host holds few instances, while a zone may hold far more than the group has.
        let near_member = |test: &dyn Fn(&Occupancy) -> bool| match constraint.rule.level {
            0 => on(host).find(|(slot, _)| test(constraint.members_of(slot.service))),
            _ => members()
                .find(|(slot, other)| is_near(*other) && test(constraint.members_of(slot.service))),
        };
        let name = |service: usize| &spec_index.services[service].name;
        let (slot, other) = match constraint.rule.kind {
            RuleKind::Together => members().find(|(_, other)| !is_near(*other)),
            RuleKind::Apart if ours.len() > 1 => {
                return Some(format!("two of its members hold {}", self.service_info.name));
            }
            RuleKind::Apart => near_member(&|theirs| {
                let rival = |(_, member): &(_, usize)| {
                    *member != ours[0].1
                        || matches!(constraint.rule.members[*member], Member::Each(_))
                };
                theirs.iter().any(rival)
            }),
            RuleKind::Exclusive if ours.is_empty() => near_member(&|theirs| !theirs.is_empty()),
            RuleKind::Exclusive => {
                let hosts =
                    if constraint.rule.level == 0 { host..host + 1 } else { spec_index.hosts() };
                hosts
                    .filter(|other| is_near(*other))
                    .flat_map(on)
                    .find(|(slot, _)| constraint.members_of(slot.service).is_empty())
            }
            RuleKind::Requires | RuleKind::Avoids => {
                let leader = constraint.leader().filter(|_| allocations.is_in_force(constraint))?;
                if constraint.rule.kind == RuleKind::Requires {
                    let absent =
                        allocations.count_on(host, leader) == 0 && !self.might_fetch(leader, host);
                    return absent.then(|| {
                        format!("{} is not on {}", name(leader), spec_index.host_name(host))
                    });
                }
                on(host).find(|(slot, _)| slot.service == leader)
            }
        }?;
        let domain = &level.names[level.domains[other as usize] as usize];
        let another = if slot.service == self.service { "another " } else { "" };
        let frozen =
            if allocations.standing(slot.service).frozen { ", which is frozen," } else { "" };
        let is = if self.absence(other).is_some() { "is assigned" } else { "is" };
        Some(match constraint.rule.level {
            0 => format!("{another}{}{frozen} {is} on {domain}", name(slot.service)),
            _ => format!("{another}{}{frozen} {is} in {} {domain}", name(slot.service), level.name),
        })
    }
}

impl Allocations {
    /// Whether the host has no barrier of its own. This is much quicker than `Feasibility::is_open`.
    pub(super) fn is_open_to_all(&self, host: u32) -> bool {
        !(self.closed.contains_key(&host)
            || self.barred.contains_key(&host)
            || self.conditions.contains_key(&host))
    }

    /// A rule that names a stopped service is ignored, except a hard `requires`: that keeps the
    /// follower on the stopped service's assigned host, where it waits.
    pub(super) fn is_in_force(&self, constraint: &Constraint) -> bool {
        let required = constraint.rule.kind == RuleKind::Requires && constraint.is_hard();
        required || constraint.leader().is_none_or(|leader| !self.standing(leader).stopped)
    }
}
