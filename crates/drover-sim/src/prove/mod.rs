//! Finds the faults that a cluster would not survive, by trying them in a rehearsal.
//!
//! The faults that some service must survive come first, so a time limit cuts off the others.

mod assumptions;
mod batches;
mod cases;
mod change;
mod histories;
mod mend;
mod remedies;
mod results;
mod situation;
mod symmetry;
mod trials;
mod verdict;

use std::time::Duration;

use drover_model::{Error, ErrorKind, Operation, Span, Spec, SpecId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Subject;
use crate::rehearsal::{Rehearsal, embody};
use cases::{Catalog, Demands};
use results::Results;
use trials::{Budget, Trials};
pub use verdict::{Cell, Covered, Finding, Mend, Row, Verdict};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The faults that some service must survive.
    Required,
    /// Those, and every single fault.
    Singles,
    /// Those, and every pair.
    #[default]
    Pairs,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Inquiry {
    pub scope: Scope,
    /// For all but the random histories.
    pub time_limit: Span,
    /// How long to run random histories.
    pub random: Span,
    /// The seed of the first history.
    pub seed: u64,
    /// Whether to look for changes that would mend the findings.
    pub mend: bool,
    /// With these or `delete`, it is about the cluster after that change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub apply: Vec<Spec>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete: Vec<SpecId>,
}

impl Default for Inquiry {
    fn default() -> Self {
        let (scope, seed, apply, delete) = Default::default();
        Self {
            scope,
            time_limit: Span::seconds(60),
            random: Span::seconds(0),
            seed,
            mend: true,
            apply,
            delete,
        }
    }
}

/// `elapsed` tells the time since the call began, which nothing in this crate can read.
pub fn prove(
    subject: &Subject,
    inquiry: &Inquiry,
    threads: usize,
    elapsed: &(dyn Fn() -> Duration + Sync),
) -> Result<Verdict, Error> {
    let budget = Budget { threads, elapsed, until: inquiry.time_limit.0 };
    let mut apply = inquiry.apply.clone();
    apply.iter_mut().for_each(embody);
    let changes = [
        (!apply.is_empty()).then(|| Operation::apply(apply)),
        (!inquiry.delete.is_empty()).then(|| Operation::Delete { specs: inquiry.delete.clone() }),
    ];
    let changes: Vec<_> = changes.into_iter().flatten().collect();
    let base = Rehearsal::new(subject, &changes);
    if let Some(why) = base.refusals().first() {
        return Err(ErrorKind::Refused.because(format!("the change would be refused: {why}")));
    }
    let mut prover = Prover::of(&base, budget)?;
    prover.try_required();
    let is_complete = prover.results.has_covered_all();
    let mut mends = Vec::new();
    if inquiry.scope >= Scope::Singles {
        prover.try_others(prover.catalog.singles());
    }
    let mut mends_timed_out = false;
    let mut mend = |prover: &Prover<'_>, budget: Budget<'_>| {
        let found = mend::find(subject, &changes, prover, budget);
        mends_timed_out = budget.is_spent();
        found
    };
    if inquiry.mend {
        mends = mend(&prover, budget);
    }
    if inquiry.scope >= Scope::Pairs {
        prover.try_others(prover.catalog.pairs());
    }
    let known = prover.results.misses.len();
    let histories = histories::run(&mut prover, inquiry.seed, budget.for_another(inquiry.random.0));
    if inquiry.mend && prover.results.misses.len() > known {
        mends = mend(&prover, budget.for_another(inquiry.time_limit.0 / 4));
    }

    let mut findings = verdict::findings(&base, &prover.demands, &prover.results, &mends);
    if !changes.is_empty() && !findings.is_empty() {
        let before = Rehearsal::new(subject, &[]);
        let mut earlier = Prover::of(&before, budget)?;
        earlier.try_required();
        findings.iter_mut().for_each(|finding| finding.is_new = earlier.upholds(finding));
    }
    Ok(Verdict {
        sound: is_complete && findings.is_empty(),
        complete: is_complete,
        findings,
        mends: mends.into_iter().map(|(mend, _)| mend).collect(),
        mends_timed_out,
        grid: verdict::grid(&base, &prover.demands, &prover.results),
        covered: prover.results.coverage(),
        histories,
        seed: inquiry.seed,
        assumptions: assumptions::of(&base, subject),
    })
}

/// The trials of one cluster, and what they have shown so far.
struct Prover<'a> {
    base: &'a Rehearsal,
    catalog: std::rc::Rc<Catalog>,
    demands: Demands,
    trials: Trials<'a>,
    results: Results,
}

impl<'a> Prover<'a> {
    fn of(base: &'a Rehearsal, budget: Budget<'a>) -> Result<Self, Error> {
        let demands = Demands::of(base)?;
        let catalog = Catalog::of(base, &demands).into();
        let mut results = Results::default();
        results.add_outages(base.down_already(), &demands);
        Ok(Self { base, catalog, demands, trials: Trials::new(base, budget), results })
    }

    fn try_required(&mut self) {
        let catalog = self.catalog.clone();
        for family in catalog.singles().into_iter().chain(catalog.pairs()) {
            if self.demands.has(&catalog.sample(&family)) {
                self.try_family(&family);
            }
        }
        // A failover leaves the services elsewhere, and their new hosts can fail too.
        let next = std::mem::take(&mut self.results.next_losses);
        self.results.expect(cases::IN_A_ROW, next.len());
        self.try_cases(next.into_iter());
    }

    fn try_others(&mut self, families: Vec<cases::Family>) {
        for family in families {
            if !self.demands.has(&self.catalog.sample(&family)) {
                self.try_family(&family);
            }
        }
    }

    fn try_family(&mut self, family: &cases::Family) {
        let catalog = self.catalog.clone();
        self.results.expect(&catalog.sample(family).name(), catalog.count(family));
        self.try_cases(catalog.cases(family));
    }

    fn try_cases(&mut self, cases: impl Iterator<Item = cases::Case>) {
        let Self { trials, results, demands, .. } = self;
        trials.run(cases, |case, outcome, was_simulated| {
            results.add(case, outcome, was_simulated, demands)
        });
    }

    /// Whether the service had to survive what the finding is about, and did.
    fn upholds(&self, finding: &Finding) -> bool {
        let service = &finding.service;
        let kinds = finding.fault.parse().ok();
        self.results.has_covered_all()
            && self.base.running().any(|name| name == service)
            && kinds.is_none_or(|kinds| self.demands.includes(service, &kinds))
            && !self.results.misses.contains_key(&(service.clone(), finding.fault.clone()))
    }
}
