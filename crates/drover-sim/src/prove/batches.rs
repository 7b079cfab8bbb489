//! Lets one simulation serve for the faults of many services that have nothing to do with each other.
//!
//! Such faults meet only where they compete for room, so that together they end no better than alone.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{HostName, OnFailure, ReasonCode, ServiceName, StopFailure};

use super::cases::Case;
use crate::Cause;
use crate::rehearsal::{Outcome, Rehearsal, Supposition};

/// Cases that share no host, each with the services that it can reach.
#[derive(Default)]
pub struct Batch<'a> {
    members: Vec<(Case, BTreeSet<&'a ServiceName>)>,
    hosts: BTreeSet<&'a HostName>,
}

/// For each service, those that it needs and those that need it.
type Ties<'a> = BTreeMap<&'a ServiceName, Vec<&'a ServiceName>>;

fn ties(base: &Rehearsal) -> Ties<'_> {
    let mut ties = Ties::new();
    for spec in base.specs().own_services() {
        ties.entry(&spec.name).or_default();
        for other in spec.parents().chain(&spec.placement.requires).chain(&spec.children) {
            ties.entry(&spec.name).or_default().push(other);
            ties.entry(other).or_default().push(&spec.name);
        }
    }
    ties
}

/// The services that the case can reach, unless it can reach a whole host.
fn reach<'a>(base: &Rehearsal, ties: &Ties<'a>, case: &Case) -> Option<BTreeSet<&'a ServiceName>> {
    let ([], [fault]) = (&case.earlier[..], &case.faults[..]) else { return None };
    let (Supposition::Stuck(service) | Supposition::Rollout(service)) = &fault.supposition else {
        return None;
    };
    let mut open = vec![*ties.get_key_value(service)?.0];
    let mut found = BTreeSet::new();
    while let Some(name) = open.pop() {
        if found.insert(name) {
            open.extend(&ties[name]);
        }
    }
    let mut specs = found.iter().filter_map(|name| base.specs().services.get(*name));
    let spares_its_host = specs.all(|spec| {
        spec.stop_failure != StopFailure::Fence && spec.on_failure == OnFailure::default()
    });
    spares_its_host.then_some(found)
}

/// The batches, and the cases that must be tried alone.
pub fn of(base: &Rehearsal, cases: impl Iterator<Item = Case>) -> (Vec<Batch<'_>>, Vec<Case>) {
    let ties = ties(base);
    let mut batches = Vec::<Batch<'_>>::new();
    let mut alone = Vec::new();
    for case in cases {
        let Some(services) = reach(base, &ties, &case) else {
            alone.push(case);
            continue;
        };
        let hosts: BTreeSet<_> = services.iter().flat_map(|name| base.runs_on(name)).collect();
        let fitting = batches.iter().position(|batch| batch.hosts.is_disjoint(&hosts));
        let index = fitting.unwrap_or_else(|| {
            batches.push(Batch::default());
            batches.len() - 1
        });
        batches[index].hosts.extend(hosts);
        batches[index].members.push((case, services));
    }
    let of_one = batches.extract_if(.., |batch| batch.members.len() == 1);
    alone.extend(of_one.flat_map(|batch| batch.members).map(|(case, _)| case));
    (batches, alone)
}

impl Batch<'_> {
    pub fn as_one(&self) -> Case {
        let faults = self.members.iter().flat_map(|(case, _)| case.faults.clone());
        Case { earlier: Vec::new(), faults: faults.collect() }
    }

    /// Each case with its share of the outcome, unless the others may have had a part in that.
    pub fn split(self, outcome: &Outcome) -> impl Iterator<Item = (Case, Option<Outcome>)> {
        let is_reached = |name| self.members.iter().any(|(_, services)| services.contains(name));
        let is_contained = outcome.impacts.keys().all(is_reached);
        self.members.into_iter().map(move |(case, services)| {
            let own = services.into_iter().filter_map(|name| outcome.impacts.get_key_value(name));
            let impacts: BTreeMap<_, _> =
                own.map(|(name, impact)| (name.clone(), impact.clone())).collect();
            let mut causes = impacts.values().filter_map(|impact| Some(impact.failure.as_ref()?.0));
            let is_own_doing = causes.all(|cause| {
                matches!(cause, Cause::Status(ReasonCode::StopFailed) | Cause::DependencyDown)
            });
            let share = Outcome { impacts, ..Outcome::default() };
            (case, (is_contained && is_own_doing).then_some(share))
        })
    }
}
