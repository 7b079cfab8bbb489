//! Plans a rebalance: moves that mend broken rules and then even out the load.

use std::collections::BTreeMap;

use drover_model::{Error, HostName, Relocation};
use drover_place::Limit;
use schemars::JsonSchema;
use serde::Serialize;

use super::allocations::{Books, Moves, Wants};
use super::feasibility::Lifted;
use super::placement;
use super::placement::Assignments;
use super::problem;
use super::recovery;
use super::search::solver_fault;
use super::spec_index::{Slot, share};

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Rebalance {
    /// In order. The moves that share a step go together.
    pub moves: Vec<Stepped>,
    /// False if the bound on moves, or the time limit, ended it while more would help.
    pub finished: bool,
    /// For each capacity, its use on the least and the most loaded host, before and after.
    pub loads: BTreeMap<String, [Load; 2]>,
    pub assignments: Assignments,
    /// The hard rules that stay broken, and the services that stay without a host.
    pub unmended: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Stepped {
    pub step: usize,
    #[serde(flatten)]
    pub relocation: Relocation,
    pub why: String,
}

/// In percent.
#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Load {
    pub least: f64,
    pub most: f64,
    pub deviation: f64,
}

impl Rebalance {
    pub fn steps(&self) -> Vec<Vec<Relocation>> {
        let steps = self.moves.chunk_by(|a, b| a.step == b.step);
        steps.map(|step| step.iter().map(|it| it.relocation.clone()).collect()).collect()
    }
}

pub fn plan(books: &mut Books, most_moves: usize, limit: Limit<'_>) -> Result<Rebalance, Error> {
    let fleet = books.fleet.clone();
    let movable = books
        .all_instances()
        .filter(|(slot, host)| books.is_movable(slot.service) && !books.closed.contains_key(host));
    let wants: Wants = movable.map(|(slot, host)| (slot, Some(host))).collect();
    let mut question = problem::build(books, &wants);
    for ((service, wanted), demand) in question.demands.iter().zip(&mut question.problem.demands) {
        // Unlike a placement, it must know where those are that may not stay.
        let slots = wanted.iter().map(|&(number, _)| Slot { service: *service, number });
        demand.present = slots.filter_map(|slot| books.host_of(slot)).collect();
    }
    let plan =
        drover_place::rebalance(&question.problem, most_moves, limit).map_err(solver_fault)?;

    let (before, mut moves) = (loads(books), Vec::<Stepped>::new());
    for step in &plan.steps {
        let (mut together, mut told) = (Moves::new(), Vec::new());
        for it in step {
            let mut instances = books.instances(question.demands[it.demand].0);
            let found =
                instances.find(|(slot, host)| *host == it.from && !together.contains_key(slot));
            let Some((slot, _)) = found else { continue };
            together.insert(slot, Some(it.to));
            let [from, to]: [HostName; 2] =
                [it.from, it.to].map(|host| fleet.host_name(host).clone());
            told.push((
                Relocation { instance: fleet.id(slot), from, to },
                drift(books, slot, it.from, it.to),
            ));
        }
        // A step that leaves its own instance in breach of a rule could not be booked.
        if books.enter(&together).is_ok() {
            let step = moves.last().map_or(1, |last| last.step + 1);
            moves.extend(told.into_iter().map(|(relocation, why)| Stepped {
                step,
                relocation,
                why,
            }));
        }
    }
    let loads =
        fleet.capacities.iter().cloned().zip(before.into_iter().zip(loads(books)).map(Into::into));
    Ok(Rebalance {
        moves,
        finished: plan.finished,
        loads: loads.collect(),
        assignments: placement::assignments(books),
        unmended: unmended(books),
    })
}

fn unmended(books: &Books) -> Vec<String> {
    let (fleet, all) = (&books.fleet, 0..books.fleet.profiles.len());
    let astray = recovery::astray(books, all.clone()).map(|(slot, host)| {
        format!(
            "{} on {}: {}",
            fleet.profiles[slot.service].name,
            fleet.host_name(host),
            drift(books, slot, host, host)
        )
    });
    let lacking = all.filter(|it| {
        !fleet.profiles[*it].is_span
            && books.instances(*it).count() < fleet.spec(*it).target() as usize
    });
    astray
        .chain(lacking.map(|it| format!("{} lacks a host", fleet.profiles[it].name)))
        .take(100)
        .collect()
}

/// What is wrong with the instance where it is.
fn drift(books: &Books, slot: Slot, from: u32, to: u32) -> String {
    let room = books.room(slot.service).without(Lifted::Instance(slot.number));
    let soft = |host| room.breaches(host, |tie| !tie.is_hard());
    let mended = || soft(from).find(|(tie, _)| soft(to).all(|(other, _)| other.title != tie.title));
    match room.objections(from).next() {
        Some(objection) => objection.to_string(),
        None => mended().map_or("evens out the load".to_owned(), |(tie, fact)| {
            format!("{}, and {fact}", tie.title)
        }),
    }
}

/// For each host, how many instances it has, and the percent of each capacity that they take.
pub fn usage(books: &Books) -> impl Iterator<Item = (&HostName, usize, BTreeMap<String, f64>)> {
    books.fleet.hosts().map(|host| {
        let each = books.fleet.capacities.iter().enumerate();
        let percents = each
            .filter_map(|(capacity, name)| Some((name.clone(), percent(books, host, capacity)?)));
        (books.fleet.host_name(host), books.tenants(host).len(), percents.collect())
    })
}

fn percent(books: &Books, host: u32, capacity: usize) -> Option<f64> {
    let needs = books
        .tenants(host)
        .iter()
        .map(|it| share(&books.fleet.profiles[it.service].needs, capacity) as f64);
    let total = share(&books.fleet.sites[host as usize].total, capacity);
    (total > 0).then(|| needs.fold(0.0, |sum, need| sum + need) * 100.0 / total as f64)
}

fn loads(books: &Books) -> Vec<Load> {
    let fleet = &books.fleet;
    let load = |capacity: usize| {
        let hosts = fleet
            .hosts()
            .filter(|it| !books.is_gone(*it) && fleet.sites[*it as usize].runs_services);
        let percents: Vec<f64> = hosts.filter_map(|host| percent(books, host, capacity)).collect();
        let mean = |values: &mut dyn Iterator<Item = f64>| {
            values.sum::<f64>() / percents.len().max(1) as f64
        };
        let (all, average) = (percents.iter().copied(), mean(&mut percents.iter().copied()));
        Load {
            least: all.clone().reduce(f64::min).unwrap_or(0.0),
            most: all.clone().fold(0.0, f64::max),
            deviation: mean(&mut all.map(|it| (it - average).powi(2))).abs().sqrt(),
        }
    };
    (0..fleet.capacities.len()).map(load).collect()
}
