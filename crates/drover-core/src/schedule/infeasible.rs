//! Explains a refused placement: what is in conflict, and what would resolve it.

use std::collections::BTreeSet;

use drover_model::{
    Amount, Cordon, Error, ErrorKind, HostName, Impasse, NO_SCHEDULE, ServiceName, SpecId, listed,
    suggest,
};
use drover_place::{Conflict, Demand, Member, RuleKind, Verdict};

use super::allocations::{Allocations, Moves};
use super::feasibility::{Excluding, Refusal};
use super::problem::Question;
use super::recovery;
use crate::protocol::NoAccess;

pub fn out_of_time() -> Error {
    let reason = "the time ran out with neither a placement nor a proof that there is none";
    let impasse = Impasse { reason: reason.to_owned(), ..Impasse::default() };
    let error = ErrorKind::Refused.because(format!("not placed: {reason}"));
    let help = "nothing was changed; apply fewer specs at once, or add room";
    Error { placement: Some(impasse.into()), ..error.help(help) }
}

impl Refusal {
    /// What the operator could do to remove this refusal.
    pub(super) fn remedy(&self, service: &ServiceName, host: &HostName) -> String {
        let run = |command: String| format!("run `drover {command}`");
        match self {
            Refusal::RequirementFailed(required) => {
                format!("mend {required} there, and run `drover clear {required}`")
            }
            Self::FilterReason(filter_reason) => filter_reason.remedy(host),
            // A witness is meant to run nothing, so there is nothing to mend.
            Self::Witness => String::new(),
            Self::NoAgent => format!("remove `agentless` from {host}, and join it"),
            Self::HasAgent | Self::Unasked => "choose another host".into(),
            Self::NotUp(_) => format!("bring {host} back"),
            Self::Down => run(format!("observe host {host} --state up")),
            Self::Failed(_) => format!("mend the cause, and run `drover clear {service}`"),
            Self::Excluded => "release the reservation, and create it anew".into(),
            Self::Frozen | Self::Leaving => run(format!("host thaw {host}")),
            Self::Cordon(Cordon::Drained) => run(format!("host undrain {host}")),
            Self::Cordon(Cordon::Maintenance) => run(format!("host maintenance exit {host}")),
            Self::NoStorage(NoAccess::Cut) => format!("reboot {host}"),
            Self::NoStorage(_) => {
                format!("mend the fence method of {host}, or its way to the disks")
            }
            Self::Closed => run(format!("host label rm {host} {NO_SCHEDULE}")),
            Self::ForRecovery | Self::NotPreferred => run(format!("move {service} --to {host}")),
            Self::Outdated(volume) => format!("wait until its copy of {volume} has caught up"),
            Self::Unprovisioned => "make its data `shared`, or unprovision it".into(),
            Self::Strained(what) => format!("free some {what} on {host}"),
            Self::Sick(_) => format!("mend {host}; `drover doctor` says how its check failed"),
            Self::Unmet { .. } => format!("change placement.where, or those values on {host}"),
            Self::Lacks(program) => format!("install {program} on {host}"),
            Self::Short { capacity, needs, free } => {
                format!("add or free {} {capacity} on {host}", Amount(needs.0 - free.0))
            }
            Self::Full(_) => "raise placement.per_host".into(),
            Self::Breaks { .. } => "move the other service, or make the rule soft".into(),
        }
    }
}

/// Builds the error for a failed search. `partial` is what fits without moving anything.
pub(super) fn refusal(
    base: &Allocations,
    question: &Question,
    verdict: &Verdict,
    partial: &Moves,
) -> Error {
    let Verdict::Impossible(conflict) = verdict else { return out_of_time() };
    let impasse = impasse(base, question, conflict);
    let blamed: BTreeSet<_> =
        conflict.demands.iter().map(|demand| question.demands[*demand].0).collect();
    let left_out = partial.iter().filter(|(_, host)| host.is_none()).map(|(slot, _)| slot);
    let mut allocations = base.clone();
    allocations.force(partial);
    let first = left_out.min_by_key(|slot| !blamed.contains(&slot.service)).map(|slot| {
        let feasibility = allocations.feasibility(slot.service);
        let why = if feasibility.vacancies().next().is_none() {
            feasibility.explain()
        } else {
            recovery::why_left_out(&allocations, *slot)
        };
        format!("{} cannot be placed: {why}\n", base.spec_index.services[slot.service].name)
    });
    let error = ErrorKind::Refused
        .because(format!("{}it is impossible: {}", first.unwrap_or_default(), impasse.reason))
        .help(format!("nothing was changed; {}", impasse.remedies.join("; or ")));
    Error { placement: Some(impasse.into()), ..error }
}

fn impasse(allocations: &Allocations, question: &Question, conflict: &Conflict) -> Impasse {
    let spec_index = &allocations.spec_index;
    let services = conflict
        .demands
        .iter()
        .map(|demand| &spec_index.services[question.demands[*demand].0].name);
    let constraints =
        conflict.rules.iter().map(|rule| &spec_index.constraints[question.constraints[*rule]]);
    let mut reason = format!("the hosts cannot take {}", listed(services.clone()));
    if !conflict.rules.is_empty() {
        reason += &format!(
            " under {}",
            listed(constraints.clone().map(|constraint| if constraint.group.is_some() {
                constraint.title.clone()
            } else {
                format!("\"{}\"", constraint.title)
            }))
        );
    }
    let alone =
        question.problem.hosts.iter().all(|host| host.free == host.total && host.tenants == 0);
    reason += match (conflict.minimal, conflict.demands.len() + conflict.rules.len()) {
        (_, 1) if alone => ", even with nothing else on them",
        (_, 1) => ", beside what cannot move",
        (true, _) => "; without any one of these, the rest would fit",
        (false, _) => "; fewer of these may already be in conflict",
    };
    let groups =
        constraints.clone().filter_map(|constraint| constraint.group.clone().map(SpecId::Group));
    let ids = groups.clone().chain(services.clone().cloned().map(SpecId::Service));

    let mut remedies = shortfalls(allocations, question, conflict);
    remedies.extend(immovable(allocations, question, conflict));
    remedies.extend(
        groups
            .clone()
            .next()
            .map(|_| format!("give a `weight` to {}, which makes it soft", one_of(groups))),
    );
    let one_way = constraints.filter(|constraint| constraint.group.is_none());
    remedies.extend(
        one_way
            .map(|constraint| format!("turn \"{}\" into `prefers` or `dislikes`", constraint.title))
            .take(3),
    );
    remedies.push(format!("leave out or shrink {}", one_of(services)));
    Impasse { proved: true, conflict: ids.map(|id| id.to_string()).collect(), reason, remedies }
}

/// Names the services that the search could not move off the hosts in the conflict.
fn immovable(
    allocations: &Allocations,
    question: &Question,
    conflict: &Conflict,
) -> Option<String> {
    let spec_index = &allocations.spec_index;
    let problem = &question.problem;
    let pools: BTreeSet<_> =
        conflict.demands.iter().map(|demand| problem.demands[*demand].pool).collect();
    let hosts: BTreeSet<_> = pools.iter().flat_map(|pool| &problem.pools[*pool].hosts).collect();
    let asked: BTreeSet<_> = question
        .demands
        .iter()
        .filter(|(_, wanted)| !wanted.is_empty())
        .map(|entry| entry.0)
        .collect();
    let tenants =
        hosts.into_iter().flat_map(|host| allocations.tenants(*host)).map(|slot| slot.service);
    let fixed: BTreeSet<_> = tenants.filter(|service| !asked.contains(service)).collect();
    let named = fixed.into_iter().filter_map(|service| {
        let service_info = &spec_index.services[service];
        let why = match service_info.followers.iter().find(|follower| asked.contains(follower)) {
            _ if allocations.standing(service).frozen => "frozen".to_owned(),
            _ if service_info.is_machine => "a machine".to_owned(),
            Some(follower) => {
                format!("never moved for the sake of {}", spec_index.services[*follower].name)
            }
            None => return None,
        };
        Some(format!("{} ({why})", service_info.name))
    });
    Some(listed(named))
        .filter(|names| !names.is_empty())
        .map(|names| format!("move what must stay for now: {names}"))
}

/// What the hosts lack by a plain count, and by how much.
fn shortfalls(allocations: &Allocations, question: &Question, conflict: &Conflict) -> Vec<String> {
    let spec_index = &allocations.spec_index;
    let problem = &question.problem;
    let mut found = Vec::new();
    let demands = || {
        conflict
            .demands
            .iter()
            .map(|demand| &problem.demands[*demand])
            .filter(|demand| demand.count > 0)
    };
    let pools: BTreeSet<_> = demands().map(|demand| demand.pool).collect();
    let hosts: BTreeSet<u32> =
        pools.iter().flat_map(|pool| &problem.pools[*pool].hosts).copied().collect();
    let rules = || conflict.rules.iter().map(|rule| &problem.rules[*rule]);
    let on_one_host = demands().map(|demand| demand.count).sum::<usize>() == 1
        || (conflict.rules.len() == 1
            && rules().all(|rule| rule.kind == RuleKind::Together && rule.level == 0));
    for (at, capacity) in question.capacities.iter().enumerate().filter(|_| !hosts.is_empty()) {
        let needed: u128 =
            demands().map(|demand| u128::from(demand.needs[at]) * demand.count as u128).sum();
        let free =
            hosts.iter().map(|host| (u128::from(problem.hosts[*host as usize].free[at]), *host));
        let (free, place) = match free.clone().max_by_key(|(free, host)| (*free, u32::MAX - host)) {
            Some((most, host)) if on_one_host => (most, spec_index.host_name(host).to_string()),
            _ => (free.map(|(free, _)| free).sum(), "the hosts that they may use".to_owned()),
        };
        let name = &spec_index.capacities[*capacity];
        let known = spec_index
            .specs
            .hosts
            .values()
            .flat_map(|host| host.capacity.keys())
            .map(String::as_str);
        let is_unknown = problem.hosts.iter().all(|host| host.total[at] == 0);
        let meant = is_unknown.then(|| suggest(name, known.chain(["cpu", "memory"]))).flatten();
        found.extend(
            match (u64::try_from(needed.saturating_sub(free)), meant.filter(|meant| meant != name))
            {
                (Ok(0), _) => None,
                (_, Some(meant)) => {
                    Some(format!("write `{meant}` if that is meant, as no host has any `{name}`"))
                }
                (Ok(short), None) => Some(format!("add {} {name} to {place}", Amount(short))),
                (Err(_), None) => Some(format!("add over 16PiB {name} to {place}")),
            },
        );
    }
    for rule in rules().filter(|rule| rule.kind == RuleKind::Apart) {
        let size = |service: &usize| {
            conflict
                .demands
                .contains(service)
                .then(|| &problem.demands[*service])
                .map_or(0, |demand| demand.count + demand.fixed.len())
        };
        let claims = rule.members.iter().map(|member| match member {
            Member::Each(demand) => size(demand),
            Member::All(all) => all.iter().map(size).sum::<usize>().min(1),
        });
        let needed = claims.sum::<usize>();
        let level = &spec_index.levels[rule.level];
        let fixed = conflict.demands.iter().flat_map(|demand| &problem.demands[*demand].fixed);
        let have = hosts
            .iter()
            .chain(fixed)
            .map(|host| level.domains[*host as usize])
            .collect::<BTreeSet<_>>()
            .len();
        found.extend(
            (needed > have)
                .then(|| format!("provide {needed} {}s, where they may use {have}", level.name)),
        );
    }
    if let [only] = conflict.demands[..] {
        let Demand { count, per_host, .. } = &problem.demands[only];
        let service = question.demands[only].0;
        let feasibility = allocations.feasibility(service).without(Excluding::Service);
        if hosts.is_empty() {
            found.push(format!("open a host to it ({})", feasibility.explain()));
        } else if count.div_ceil(*per_host) > hosts.len() {
            let needed = count.div_ceil(*per_host);
            let have = hosts.len();
            found.push(format!(
                "provide {needed} hosts, where it may use {have}, or raise `per_host`"
            ));
        }
    }
    found
}

fn one_of<T: std::fmt::Display>(items: impl Iterator<Item = T> + Clone) -> String {
    format!("{}{}", if items.clone().nth(1).is_some() { "one of " } else { "" }, listed(items))
}
