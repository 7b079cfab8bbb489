//! Keeps, for each service and kind of fault, the worst that the trials have shown.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{HostName, ServiceName, Span};

use super::Covered;
use super::cases::{Case, Demands, Earlier, IN_A_ROW};
use crate::Cause;
use crate::rehearsal::{Impact, Outcome, ProofNeeded};

/// A service, and the name of a kind of fault or of a pair. That is empty for no fault at all.
pub type CellKey = (ServiceName, String);

#[derive(Clone)]
pub struct Miss {
    /// The first that showed it, which is one of the shortest.
    pub case: Case,
    pub cause: Cause,
    pub why: String,
    pub downtime: Option<Duration>,
    /// How many cases show it.
    pub count: usize,
}

#[derive(Default)]
pub struct Results {
    /// The longest downtime, which is absent if the service stays down, and its case.
    pub worst: BTreeMap<CellKey, (Option<Duration>, Case)>,
    /// What a service must survive, and does not.
    pub misses: BTreeMap<CellKey, Miss>,
    /// The losses of the hosts that took something over from a lost one.
    pub next_losses: Vec<Case>,
    successors: BTreeSet<(HostName, ProofNeeded)>,
    covered: Vec<Covered>,
}

impl Results {
    pub fn expect(&mut self, fault: &str, count: usize) {
        match self.covered.iter_mut().find(|covered| covered.fault == fault) {
            Some(covered) => covered.cases += count,
            None if count == 0 => {}
            None => self.covered.push(Covered {
                fault: fault.to_owned(),
                cases: count,
                covered: 0,
                simulated: 0,
            }),
        }
    }

    pub fn has_covered_all(&self) -> bool {
        self.covered.iter().all(|covered| covered.covered == covered.cases)
    }

    pub fn coverage(&self) -> Vec<Covered> {
        self.covered.clone()
    }

    /// Adds the services that are down without any fault.
    pub fn add_outages(&mut self, impacts: BTreeMap<ServiceName, Impact>, demands: &Demands) {
        self.judge(&Case::default(), &Outcome { impacts, ..Outcome::default() }, demands);
    }

    pub fn add(&mut self, case: &Case, outcome: &Outcome, was_simulated: bool, demands: &Demands) {
        let name = if case.earlier.is_empty() { case.name() } else { IN_A_ROW.to_owned() };
        if let Some(covered) = self.covered.iter_mut().find(|covered| covered.fault == name) {
            covered.covered += 1;
            covered.simulated += usize::from(was_simulated);
        }
        self.judge(case, outcome, demands);
        if let ([], [first]) = (&case.earlier[..], &case.faults[..])
            && demands.host_failure().as_ref() == Some(&first.kind)
        {
            let earlier = vec![Earlier {
                supposition: first.supposition.clone(),
                at: Duration::ZERO,
                lasting: None,
            }];
            let untried =
                outcome.successors.iter().filter(|each| self.successors.insert((*each).clone()));
            let hosts = BTreeSet::from_iter(untried.map(|(host, _)| host));
            let next = hosts
                .into_iter()
                .map(|host| Case { earlier: earlier.clone(), faults: vec![first.on(host)] });
            self.next_losses.extend(next);
        }
    }

    pub fn judge(&mut self, case: &Case, outcome: &Outcome, demands: &Demands) {
        let name = case.name();
        for (service, impact) in &outcome.impacts {
            let key = (service.clone(), name.clone());
            let downtime = impact.failure.is_none().then_some(impact.downtime);
            let rank = |downtime: Option<Duration>| downtime.unwrap_or(Duration::MAX);
            if case.earlier.is_empty()
                && downtime != Some(Duration::ZERO)
                && self.worst.get(&key).is_none_or(|(worst, _)| rank(*worst) < rank(downtime))
            {
                self.worst.insert(key.clone(), (downtime, case.clone()));
            }
            if let Some((cause, why)) = miss_of(service, impact, case, demands) {
                let first = || Miss { case: case.clone(), cause, why, downtime, count: 0 };
                self.misses.entry(key).or_insert_with(first).count += 1;
            }
        }
    }
}

/// Why the service fails what it must survive, if it does.
pub fn miss_of(
    service: &ServiceName,
    impact: &Impact,
    case: &Case,
    demands: &Demands,
) -> Option<(Cause, String)> {
    let too_slow = || {
        let limit = demands.max_downtime(service).filter(|limit| impact.downtime > *limit)?;
        let why = format!(
            "it is down for {:.1}s, and its `max_downtime` is {}",
            impact.downtime.as_secs_f64(),
            Span(limit)
        );
        Some((Cause::TooSlow, why))
    };
    let refused =
        || Some((Cause::Refused, format!("that is refused: {}", impact.refusal.as_ref()?)));
    demands
        .binds(service, case)
        .then(|| impact.failure.clone().or_else(refused).or_else(too_slow))?
}
