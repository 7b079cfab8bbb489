//! What `prove` answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{ServiceName, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cases::{Case, Demands, with_all_needed};
use super::results::{CellKey, Miss, Results, miss_of};
use crate::rehearsal::{Outcome, Rehearsal};
use crate::{Cause, Entry, Supposition};

/// Each story takes a simulation, so the findings beyond those of this many cases have none.
const MOST_STORIES: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// Every case that a service must survive was covered, and nothing was found.
    pub sound: bool,
    /// Whether the time was enough for all of those cases.
    pub complete: bool,
    pub findings: Vec<Finding>,
    /// They were checked together.
    pub mends: Vec<Mend>,
    /// The time ran out in the search for mends.
    pub mends_timed_out: bool,
    pub grid: Vec<Row>,
    pub covered: Vec<Covered>,
    /// How many random histories ran, with the seeds from `seed` on.
    pub histories: u64,
    pub seed: u64,
    pub assumptions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub service: ServiceName,
    /// The kind of fault, such as `rack` or `host+fence`. It is empty if the service is down anyway.
    pub fault: String,
    /// What happens, in words.
    pub when: String,
    pub cause: String,
    pub cause_code: Cause,
    /// Absent if it stays down.
    pub downtime_seconds: Option<f64>,
    /// How many cases of this kind it misses.
    pub cases: usize,
    pub story: Vec<Entry>,
    /// The positions of the `mends` that it needs. There are none if no mend was found.
    pub mends: Vec<usize>,
    /// For a change: the service must survive this today, and does.
    pub is_new: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Mend {
    pub summary: String,
    /// The new and the changed specs, as they are with all of the mends.
    pub specs: Vec<Spec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub service: ServiceName,
    /// What it must survive.
    pub survive: Vec<String>,
    /// By kind of fault, the worst case. A kind that never takes it down has none.
    pub cells: BTreeMap<String, Cell>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cell {
    /// As `what-if --fault` takes them.
    pub faults: Vec<Supposition>,
    /// Absent if it stays down.
    pub downtime_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Covered {
    pub fault: String,
    /// How many there are of this kind.
    pub cases: usize,
    /// How many were simulated, or differ only in names from one that was.
    pub covered: usize,
    pub simulated: usize,
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

fn describe(base: &Rehearsal, case: &Case) -> String {
    let describe = |supposition: &Supposition| supposition.describe(base.specs());
    let now = Vec::from_iter(case.suppositions().iter().map(describe)).join(", while ");
    match &case.earlier[..] {
        [] if now.is_empty() => "nothing fails".into(),
        [] => now,
        [one] => format!("{}, and after that is repaired {now}", describe(&one.supposition)),
        all => format!("{} faults come and go, and then {now}", all.len()),
    }
}

/// The entries about the faults, the hosts, and the service with those that it needs.
fn story(base: &Rehearsal, timeline: &[Entry], service: &ServiceName) -> Vec<Entry> {
    let concerned = with_all_needed(base.specs(), [service]);
    let belongs = |entry: &&Entry| {
        entry.services.is_empty() || entry.services.iter().any(|name| concerned.contains_key(name))
    };
    timeline.iter().filter(belongs).cloned().collect()
}

/// A pair is left out if the service misses one of its two faults alone.
fn is_shortest(results: &Results, (service, _): &CellKey, miss: &Miss) -> bool {
    let alone =
        miss.case.faults.iter().map(|fault| (service.clone(), fault.kind.name().to_owned()));
    miss.case.faults.len() < 2 || !alone.into_iter().any(|key| results.misses.contains_key(&key))
}

pub fn findings(
    base: &Rehearsal,
    demands: &Demands,
    results: &Results,
    mends: &[(Mend, BTreeSet<ServiceName>)],
) -> Vec<Finding> {
    let mut timelines = Vec::<(&Case, Vec<Entry>, Outcome)>::new();
    let mut findings = Vec::new();
    for (key @ (service, fault), miss) in &results.misses {
        if !is_shortest(results, key, miss) {
            continue;
        }
        let case = &miss.case;
        if timelines.len() < MOST_STORIES && timelines.iter().all(|(known, ..)| *known != case) {
            timelines.extend(
                case.play(base).map(|mut played| (case, played.timeline(), played.outcome())),
            );
        }
        let timeline = timelines.iter().find(|(known, ..)| *known == case);
        // The stored words may be those of a case that is like this one, with other names.
        let impact = timeline.and_then(|(.., outcome)| outcome.impacts.get(service));
        let own = impact.and_then(|impact| miss_of(service, impact, case, demands));
        let (cause_code, cause) = own.unwrap_or_else(|| (miss.cause, miss.why.clone()));
        let needed =
            mends.iter().enumerate().filter(|(_, (_, services))| services.contains(service));
        findings.push(Finding {
            service: service.clone(),
            fault: fault.clone(),
            when: describe(base, case),
            cause,
            cause_code,
            downtime_seconds: miss.downtime.map(seconds),
            cases: miss.count,
            story: timeline
                .map(|(_, timeline, _)| story(base, timeline, service))
                .unwrap_or_default(),
            mends: needed.map(|(index, _)| index).collect(),
            is_new: false,
        });
    }
    findings
}

pub fn grid(base: &Rehearsal, demands: &Demands, results: &Results) -> Vec<Row> {
    let row = |service: &ServiceName| {
        let worst = results
            .worst
            .range((service.clone(), String::new())..)
            .take_while(|((name, _), _)| name == service);
        let cells = worst.map(|((_, fault), (downtime, case))| {
            (
                fault.clone(),
                Cell { faults: case.suppositions(), downtime_seconds: downtime.map(seconds) },
            )
        });
        let survive = demands.of_service(service).iter().map(ToString::to_string).collect();
        Row { service: service.clone(), survive, cells: cells.collect() }
    };
    base.running().map(row).collect()
}
