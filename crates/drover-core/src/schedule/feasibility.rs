//! Which hosts may take one service, and why not.

use derive_more::Display;
use drover_model::{
    Amount, Fault, HostName, HostState, Orchestrate, Policy, Program, ServiceName, listed, word,
};
use drover_place::{Member, RuleKind};

use super::allocations::Books;
use super::constraints::{Seats, Tie};
use super::rules::Misfit;
use super::spec_index::{Profile, Slot, share};

#[derive(Clone, Debug, PartialEq, Display)]
pub enum Refusal {
    #[display("a witness runs no services")]
    Witness,
    #[display("an agentless host takes only reservations")]
    NoAgent,
    #[display("only agentless hosts take reservations")]
    HasAgent,
    #[display("{_0}")]
    Misfit(Misfit),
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
    #[display("it is frozen")]
    Frozen,
    #[display("it is shutting down")]
    Leaving,
    #[display("it is {}", if *_0 == drover_model::Aside::Drained { "drained" } else { "in maintenance" })]
    Aside(drover_model::Aside),
    #[display("it has the label {}", drover_model::NO_SCHEDULE)]
    Closed,
    #[display("it is for disaster recovery, and takes it only by `drover move --to`")]
    ForRecovery,
    #[display("`orchestrate: start` keeps it to its preferred hosts")]
    NotPreferred,
    #[display("it is not provisioned there")]
    Unprovisioned,
    #[display("it is not where the move leads")]
    Unasked,
    #[display("it is short of free {_0}")]
    Strained(String),
    #[display("{_0} is not installed")]
    Lacks(Program),
    #[display("needs {needs} {capacity}, has {free} free ({} short)", Amount(needs.0 - free.0))]
    Short { capacity: String, needs: Amount, free: Amount },
    #[display("already holds {_0} of its instances, the limit of placement.per_host")]
    Full(usize),
    #[display("{rule}, and {fact}")]
    Breaks { rule: String, fact: String },
}

/// The bookings that do not count.
#[derive(Clone, Copy)]
pub enum Lifted {
    Nothing,
    Instance(u32),
    Service,
    /// The instance, and all that recovery could move or evict for it.
    Yielding(u32),
}

/// What the controller knows of the present, and a copy of the allocations has written into it.
pub trait Live: Copy {
    fn host_state(self, host: &HostName) -> Option<HostState>;
    fn is_commanded(self, service: &ServiceName) -> bool;
}

impl Live for () {
    fn host_state(self, _: &HostName) -> Option<HostState> {
        None
    }

    fn is_commanded(self, _: &ServiceName) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct Room<'a, L = ()> {
    books: &'a Books,
    live: L,
    service: usize,
    profile: &'a Profile,
    lifted: Lifted,
}

impl Books {
    /// As an instance that leaves its host sees it. Its family would leave with it.
    pub(crate) fn room_to_move(&self, slot: Slot) -> Room<'_> {
        let has_family = self.fleet.profiles[slot.service].family.is_some();
        self.room(slot.service).without(if has_family {
            Lifted::Yielding(slot.number)
        } else {
            Lifted::Instance(slot.number)
        })
    }

    pub(crate) fn room(&self, service: usize) -> Room<'_> {
        let profile = &self.fleet.profiles[service];
        Room { books: self, live: (), service, profile, lifted: Lifted::Nothing }
    }
}

impl<'a, L: Live> Room<'a, L> {
    /// With the hosts' states as they are heard now.
    pub(crate) fn live<M: Live>(self, live: M) -> Room<'a, M> {
        let Self { books, service, profile, lifted, .. } = self;
        Room { books, live, service, profile, lifted }
    }

    pub fn without(self, lifted: Lifted) -> Self {
        Self { lifted, ..self }
    }

    fn by_name(self, host: &HostName, test: impl Fn(u32) -> bool) -> bool {
        self.books.fleet.host(host).is_some_and(test)
    }

    pub fn allows(self, host: &HostName) -> bool {
        self.by_name(host, |host| self.books.fleet.allows(self.service, host))
    }

    /// Whether the specs let a lifted instance keep its booking here.
    pub fn keeps(self, host: &HostName) -> bool {
        self.by_name(host, |host| {
            self.books.fleet.allows(self.service, host)
                && (self.profile.is_span || self.conflicts(host).next().is_none())
        })
    }

    /// Whether an instance that has its room here may start now.
    pub fn can_start(self, host: &HostName) -> bool {
        self.by_name(host, |host| self.obstacles(host).next().is_none())
    }

    /// A service that it requires, and whose copy on the host has failed.
    pub fn failed_requirement(self, host: &HostName) -> Option<&'a ServiceName> {
        self.failed_requirement_on(self.books.fleet.host(host)?)
    }

    fn failed_requirement_on(self, host: u32) -> Option<&'a ServiceName> {
        let books = self.books;
        let failed = self.requirements().find(|required| {
            books.standing(*required).failed_on.contains_key(&host)
                && books.count_on(host, *required) > 0
        });
        failed.map(|required| &books.fleet.profiles[required].name)
    }

    fn requirements(self) -> impl Iterator<Item = usize> {
        let ties = self.profile.ties.iter().map(move |tie| &self.books.fleet.ties[*tie]);
        ties.filter(|tie| tie.is_hard() && tie.rule.kind == RuleKind::Requires)
            .filter_map(Tie::leader)
    }

    /// The hosts that could take one more instance.
    pub fn vacancies(self) -> impl Iterator<Item = u32> {
        let hosts = self.books.fleet.pools[self.profile.pool].best_first.iter().copied();
        hosts.filter(move |host| self.takes(*host))
    }

    /// A host that takes it, and that its spec prefers to this one.
    pub fn better_than(self, current: u32) -> Option<u32> {
        let (fleet, placement) =
            (&self.books.fleet, &self.books.fleet.spec(self.service).placement);
        let is_ranked =
            !placement.hosts.is_empty() && fleet.policy(self.service) == Some(Policy::Order);
        let is_away = placement.dr_hosts.contains(fleet.host_name(current));
        let hosts = fleet.pools[self.profile.pool].best_first.iter().copied();
        let mut better = hosts.take_while(|host| is_away || (is_ranked && *host != current));
        better.find(|host| *host != current && self.takes(*host))
    }

    pub fn takes(self, host: u32) -> bool {
        self.is_open(host) && self.objections(host).next().is_none()
    }

    pub(super) fn is_open(self, host: u32) -> bool {
        self.barriers(host).next().is_none()
    }

    pub fn refusals(self, host: u32) -> Vec<Refusal> {
        self.misfits(host).chain(self.barriers(host)).chain(self.conflicts(host)).collect()
    }

    /// The first few hosts' refusals, in one line.
    pub fn explain(self) -> String {
        let fleet = &self.books.fleet;
        // A rehearsal has no need to say that the hosts which it lost are lost.
        let hosts = fleet.hosts().filter(|host| !(self.books.wary && self.books.is_gone(*host)));
        let refused = hosts.map(|host| (fleet.host_name(host), self.refusals(host)));
        let relevant = |(host, why): &(&HostName, Vec<Refusal>)| match why.first() {
            Some(Refusal::Witness | Refusal::NoAgent | Refusal::HasAgent) => {
                fleet.spec(self.service).placement.hosts.contains(host)
                    || self
                        .books
                        .standing(self.service)
                        .leaving
                        .is_some_and(|(_, to)| to == fleet.host(host))
            }
            first => first.is_some() && !why.contains(&Refusal::Unasked),
        };
        let lines =
            refused.filter(relevant).take(6).map(|(host, why)| format!("{host}: {}", listed(why)));
        let mut lines: Vec<_> = lines.collect();
        lines.iter_mut().skip(5).for_each(|last| *last = "and more".to_owned());
        match self.profile.is_machine {
            _ if !lines.is_empty() => lines.join("; "),
            true => "there is no other agentless host".to_owned(),
            false if fleet.hosts().filter(|it| self.books.is_gone(*it)).count() > 1 => {
                "no host that runs services would be left".to_owned()
            }
            false => "there is no other host that runs services".to_owned(),
        }
    }

    fn misfits(self, host: u32) -> impl Iterator<Item = Refusal> {
        let fleet = &self.books.fleet;
        let misfits = (!fleet.allows(self.service, host))
            .then(|| fleet.misfits(fleet.spec(self.service))(host));
        misfits.into_iter().flatten()
    }

    /// The host's state, unless it is up.
    fn absence(self, host: u32) -> Option<HostState> {
        let site = &self.books.fleet.sites[host as usize];
        let live = (!site.agentless).then(|| self.live.host_state(&site.name)).flatten();
        live.or_else(|| self.books.closed.get(&host).copied()).filter(|it| *it != HostState::Up)
    }

    /// What keeps a start off the host for now. An instance that runs there may stay.
    fn obstacles(self, host: u32) -> impl Iterator<Item = Refusal> {
        let agentless = self.books.fleet.sites[host as usize].agentless;
        let state = self
            .absence(host)
            .map(|state| if agentless { Refusal::Down } else { Refusal::NotUp(state) });
        state
            .into_iter()
            .chain(self.books.standing(self.service).failure_on(host).cloned().map(Refusal::Failed))
    }

    /// What keeps a new booking off the host, whatever room it has.
    pub(super) fn barriers(self, host: u32) -> impl Iterator<Item = Refusal> {
        let (books, spec) = (self.books, move || self.books.fleet.spec(self.service));
        let leaving = books.standing(self.service).leaving;
        let unasked =
            leaving.is_some_and(|(from, to)| host == from || to.is_some_and(|to| to != host));
        let machine = self.profile.is_machine.then(|| spec().machine.as_ref()).flatten();
        let excluded = machine.is_some_and(|it| it.excluded.contains(books.fleet.host_name(host)));
        let vitals = books.vitals.get(&host).into_iter().flat_map(move |vitals| {
            let lacks = Program::needed_by(&spec().resources)
                .filter(|it| books.wary && vitals.lacks.contains(it));
            vitals.short_of.iter().cloned().map(Refusal::Strained).chain(lacks.map(Refusal::Lacks))
        });
        let (name, is_named) = (
            books.fleet.host_name(host),
            books.asked || leaving.is_some_and(|(_, to)| to.is_some()),
        );
        let is_for_recovery =
            self.profile.needs_asking && !is_named && spec().placement.dr_hosts.contains(name);
        let is_unpreferred = self.profile.needs_asking
            && !is_named
            && leaving.is_none()
            && spec().orchestrate == Orchestrate::Start
            && !spec().prefers(name)
            && !books.standing(self.service).commanded
            && !self.live.is_commanded(&self.profile.name);
        (self.obstacles(host))
            .chain(books.barred.get(&host).into_iter().flatten().cloned())
            .chain(self.failed_requirement_on(host).cloned().map(Refusal::RequirementFailed))
            .chain(is_for_recovery.then_some(Refusal::ForRecovery))
            .chain(is_unpreferred.then_some(Refusal::NotPreferred))
            .chain(self.lacks_data(host).then_some(Refusal::Unprovisioned))
            .chain(unasked.then_some(Refusal::Unasked))
            .chain(excluded.then_some(Refusal::Excluded))
            .chain(vitals)
    }

    fn lacks_data(self, host: u32) -> bool {
        let (books, homes) = (self.books, &self.books.standing(self.service).homes);
        match self.lifted {
            _ if homes.is_empty() => false,
            _ if books.fleet.spec(self.service).target() == 1 => {
                homes.get(&0).is_some_and(|it| !it.contains(&host))
            }
            Lifted::Instance(number) | Lifted::Yielding(number) => {
                books.pin(Slot { service: self.service, number }).is_some_and(|home| home != host)
            }
            Lifted::Nothing | Lifted::Service => false,
        }
    }

    /// Whether its barriers are those that every service meets.
    pub(super) fn is_ordinary(self) -> bool {
        let (standing, spec) =
            (self.books.standing(self.service), self.books.fleet.spec(self.service));
        standing.failed_on.is_empty()
            && self.requirements().all(|other| self.books.standing(other).failed_on.is_empty())
            && standing.leaving.is_none()
            && standing.homes.is_empty()
            && !self.profile.needs_asking
            && spec.machine.as_ref().is_none_or(|machine| machine.excluded.is_empty())
            && (!self.books.wary || self.books.vitals.is_empty())
    }

    /// What the specs have against its being here, for as long as the books are as they are.
    pub(super) fn objections(self, host: u32) -> impl Iterator<Item = Refusal> {
        self.misfits(host).chain(self.conflicts(host))
    }

    fn conflicts(self, host: u32) -> impl Iterator<Item = Refusal> {
        let shortages = self.profile.needs.iter().filter_map(move |&(capacity, needs)| {
            let (needs, free) = (Amount(needs), Amount(self.free(host, capacity)));
            let capacity = &self.books.fleet.capacities[capacity];
            (free < needs).then(|| Refusal::Short { capacity: capacity.clone(), needs, free })
        });
        let own = self.books.count_on(host, self.service) - self.own_lifted(host);
        let full = (own >= self.profile.per_host).then_some(Refusal::Full(self.profile.per_host));
        let breaches = self
            .breaches(host, Tie::is_hard)
            .map(|(tie, fact)| Refusal::Breaks { rule: tie.title.clone(), fact });
        shortages.chain(full).chain(breaches)
    }

    /// Whether a hard rule keeps it away from something that is here.
    pub fn is_repelled(self, host: &HostName) -> bool {
        let repels = |tie: &Tie| {
            tie.is_hard() && !matches!(tie.rule.kind, RuleKind::Together | RuleKind::Requires)
        };
        self.by_name(host, |host| self.breaches(host, repels).next().is_some())
    }

    /// Whether the host lacks the room for it.
    pub fn is_crowded(self, host: &HostName) -> bool {
        self.by_name(host, |host| {
            self.conflicts(host).next().is_some_and(|it| !matches!(it, Refusal::Breaks { .. }))
        })
    }

    pub(super) fn free(self, host: u32, capacity: usize) -> u64 {
        let need =
            |service: usize| u128::from(share(&self.books.fleet.profiles[service].needs, capacity));
        let lifted = match self.lifted {
            Lifted::Yielding(_) => self
                .books
                .tenants(host)
                .iter()
                .filter(|it| !self.counts(**it))
                .map(|it| need(it.service))
                .sum(),
            _ => self.own_lifted(host) as u128 * need(self.service),
        };
        self.books.free(host, capacity, lifted)
    }

    /// How many of its own instances on the host do not count.
    fn own_lifted(self, host: u32) -> usize {
        let is_here =
            |number| self.books.host_of(Slot { service: self.service, number }) == Some(host);
        match self.lifted {
            Lifted::Nothing => 0,
            Lifted::Yielding(_)
                if self.profile.family.is_some() && self.books.is_movable(self.service) =>
            {
                self.books.count_on(host, self.service)
            }
            Lifted::Instance(number) | Lifted::Yielding(number) => is_here(number).into(),
            Lifted::Service => self.books.count_on(host, self.service),
        }
    }

    fn counts(self, slot: Slot) -> bool {
        let (own, other) = (slot.service == self.service, &self.books.fleet.profiles[slot.service]);
        match self.lifted {
            Lifted::Nothing => true,
            Lifted::Service => !own,
            Lifted::Instance(number) | Lifted::Yielding(number) if own && slot.number == number => {
                false
            }
            Lifted::Instance(_) => true,
            Lifted::Yielding(_) => {
                let kin = other.family.is_some() && other.family == self.profile.family;
                let lesser = other.evictable
                    && other.priority < self.profile.priority
                    && self
                        .books
                        .fleet
                        .followers_of_family(slot.service)
                        .all(|it| it != self.service);
                !((kin || lesser) && self.books.is_movable(slot.service))
            }
        }
    }

    fn tenants(self, host: u32) -> impl Iterator<Item = Slot> {
        self.books.tenants(host).iter().copied().filter(move |slot| self.counts(*slot))
    }

    /// The chosen rules that an instance here would break, each with a fact that shows it.
    pub(super) fn breaches(
        self,
        host: u32,
        chosen: impl Fn(&Tie) -> bool,
    ) -> impl Iterator<Item = (&'a Tie, String)> {
        let fleet = &self.books.fleet;
        let foreign =
            fleet.exclusive.iter().filter(move |tie| self.profile.ties.binary_search(tie).is_err());
        let ties = self.profile.ties.iter().chain(foreign).map(|tie| &fleet.ties[*tie]);
        ties.filter(move |tie| chosen(tie))
            .filter_map(move |tie| Some((tie, self.breach(tie, host)?)))
    }

    pub(super) fn breach(self, tie: &Tie, host: u32) -> Option<String> {
        let (books, fleet) = (self.books, &self.books.fleet);
        let (level, ours) = (&fleet.levels[tie.rule.level], tie.members_of(self.service));
        let is_near = |other: u32| level.domains[other as usize] == level.domains[host as usize];
        let on = |host| self.tenants(host).map(move |slot| (slot, host));
        let members = || {
            tie.services().flat_map(|it| books.instances(it)).filter(|(slot, _)| self.counts(*slot))
        };
        // One host holds few instances, while a zone may hold far more than the group has.
        let near_member = |test: &dyn Fn(&Seats) -> bool| match tie.rule.level {
            0 => on(host).find(|(slot, _)| test(tie.members_of(slot.service))),
            _ => members()
                .find(|(slot, other)| is_near(*other) && test(tie.members_of(slot.service))),
        };
        let name = |service: usize| &fleet.profiles[service].name;
        let (slot, other) = match tie.rule.kind {
            RuleKind::Together => members().find(|(_, other)| !is_near(*other)),
            RuleKind::Apart if ours.len() > 1 => {
                return Some(format!("two of its members hold {}", self.profile.name));
            }
            RuleKind::Apart => near_member(&|theirs| {
                let rival = |(_, member): &(_, usize)| {
                    *member != ours[0].1 || matches!(tie.rule.members[*member], Member::Each(_))
                };
                theirs.iter().any(rival)
            }),
            RuleKind::Exclusive if ours.is_empty() => near_member(&|theirs| !theirs.is_empty()),
            RuleKind::Exclusive => {
                let hosts = if tie.rule.level == 0 { host..host + 1 } else { fleet.hosts() };
                hosts
                    .filter(|it| is_near(*it))
                    .flat_map(on)
                    .find(|(slot, _)| tie.members_of(slot.service).is_empty())
            }
            RuleKind::Requires | RuleKind::Avoids => {
                let leader = tie.leader().filter(|_| books.is_in_force(tie))?;
                if tie.rule.kind == RuleKind::Requires {
                    let absent = books.count_on(host, leader) == 0;
                    return absent
                        .then(|| format!("{} is not on {}", name(leader), fleet.host_name(host)));
                }
                on(host).find(|(slot, _)| slot.service == leader)
            }
        }?;
        let domain = &level.names[level.domains[other as usize] as usize];
        let another = if slot.service == self.service { "another " } else { "" };
        let frozen = if books.standing(slot.service).frozen { ", which is frozen," } else { "" };
        let is = if self.absence(other).is_some() { "has its room" } else { "is" };
        Some(match tie.rule.level {
            0 => format!("{another}{}{frozen} {is} on {domain}", name(slot.service)),
            _ => format!("{another}{}{frozen} {is} in {} {domain}", name(slot.service), level.name),
        })
    }
}

impl Books {
    /// A stopped service is up nowhere. Only those that require it stay by its room, and wait.
    pub(super) fn is_in_force(&self, tie: &Tie) -> bool {
        let required = tie.rule.kind == RuleKind::Requires && tie.is_hard();
        required || tie.leader().is_none_or(|leader| !self.standing(leader).stopped)
    }
}
