//! Plans a rebalance: moves that fix broken rules and then even out the load.

use std::collections::BTreeMap;

use drover_model::{Error, HostName, Relocation};
use drover_place::Limit;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::allocations::{Allocations, Moves, Wants};
use super::feasibility::Excluding;
use super::placement::{self, HostsByService};
use super::search::solver_fault;
use super::spec_index::{Slot, share};
use super::{problem, recovery};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rebalance {
    /// In order. The moves that share a step go together.
    pub moves: Vec<Stepped>,
    /// False if the bound on moves, or the time limit, ended it while more would help.
    pub finished: bool,
    /// For each capacity, its use on the least and the most loaded host, before and after.
    pub loads: BTreeMap<String, [Load; 2]>,
    pub assignments: HostsByService,
    /// The hard rules that stay broken, and the services that stay without a host.
    pub unmended: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stepped {
    pub step: usize,
    #[serde(flatten)]
    pub relocation: Relocation,
    pub why: String,
}

/// In percent.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub least: f64,
    pub most: f64,
    pub deviation: f64,
}

impl Rebalance {
    pub fn steps(&self) -> Vec<Vec<Relocation>> {
        let steps = self.moves.chunk_by(|a, b| a.step == b.step);
        steps.map(|step| step.iter().map(|stepped| stepped.relocation.clone()).collect()).collect()
    }
}

pub fn plan(
    allocations: &mut Allocations,
    most_moves: usize,
    limit: Limit<'_>,
) -> Result<Rebalance, Error> {
    let spec_index = allocations.spec_index.clone();
    allocations.tolerate(0);
    let movable = allocations.all_instances().filter(|(slot, host)| {
        allocations.is_movable(slot.service) && !allocations.closed.contains_key(host)
    });
    let wants: Wants = movable.map(|(slot, host)| (slot, Some(host))).collect();
    let mut question = problem::build(allocations, &wants);
    for ((service, wanted), demand) in question.demands.iter().zip(&mut question.problem.demands) {
        // Unlike a placement, a rebalance needs the hosts of instances that may not stay too.
        let slots = wanted.iter().map(|&(number, _)| Slot { service: *service, number });
        demand.present = slots.filter_map(|slot| allocations.host_of(slot)).collect();
    }
    let plan =
        drover_place::rebalance(&question.problem, most_moves, limit).map_err(solver_fault)?;

    let before = loads(allocations);
    let mut moves = Vec::<Stepped>::new();
    for step in &plan.steps {
        let mut together = Moves::new();
        let mut told = Vec::new();
        for relocation in step {
            let mut instances = allocations.instances(question.demands[relocation.demand].0);
            let found = instances
                .find(|(slot, host)| *host == relocation.from && !together.contains_key(slot));
            let Some((slot, _)) = found else { continue };
            together.insert(slot, Some(relocation.to));
            let [from, to]: [HostName; 2] =
                [relocation.from, relocation.to].map(|host| spec_index.host_name(host).clone());
            told.push((
                Relocation { instance: spec_index.id(slot), from, to },
                drift(allocations, slot, relocation.from, relocation.to),
            ));
        }
        // A step that leaves its own instance in breach of a rule is dropped.
        if allocations.enter(&together).is_ok() {
            let step = moves.last().map_or(1, |last| last.step + 1);
            moves.extend(told.into_iter().map(|(relocation, why)| Stepped {
                step,
                relocation,
                why,
            }));
        }
    }
    let loads = spec_index
        .capacities
        .iter()
        .cloned()
        .zip(before.into_iter().zip(loads(allocations)).map(Into::into));
    Ok(Rebalance {
        moves,
        finished: plan.finished,
        loads: loads.collect(),
        assignments: placement::assignments(allocations),
        unmended: unmended(allocations),
    })
}

fn unmended(allocations: &Allocations) -> Vec<String> {
    let spec_index = &allocations.spec_index;
    let all = 0..allocations.spec_index.services.len();
    let misplaced = recovery::misplaced(allocations, all.clone()).map(|(slot, host)| {
        format!(
            "{} on {}: {}",
            spec_index.services[slot.service].name,
            spec_index.host_name(host),
            drift(allocations, slot, host, host)
        )
    });
    let lacking = all.filter(|service| {
        !spec_index.services[*service].is_span
            && allocations.instances(*service).count() < spec_index.spec(*service).target() as usize
    });
    misplaced
        .chain(lacking.map(|service| format!("{} lacks a host", spec_index.services[service].name)))
        .take(100)
        .collect()
}

/// Why the instance should leave `from`: a broken rule, or else the load.
fn drift(allocations: &Allocations, slot: Slot, from: u32, to: u32) -> String {
    let feasibility =
        allocations.feasibility(slot.service).without(Excluding::Instance(slot.number));
    let soft = |host| feasibility.breaches(host, |constraint| !constraint.is_hard());
    let mended = || {
        soft(from)
            .find(|(constraint, _)| soft(to).all(|(other, _)| other.title != constraint.title))
    };
    match feasibility.objections(from).next() {
        Some(objection) => objection.to_string(),
        None => mended().map_or("evens out the load".to_owned(), |(constraint, fact)| {
            format!("{}, and {fact}", constraint.title)
        }),
    }
}

/// For each host, how many instances it has, and the percent of each capacity that they take.
pub fn usage(
    allocations: &Allocations,
) -> impl Iterator<Item = (&HostName, usize, BTreeMap<String, f64>)> {
    allocations.spec_index.hosts().map(|host| {
        let each = allocations.spec_index.capacities.iter().enumerate();
        let percents = each.filter_map(|(capacity, name)| {
            Some((name.clone(), percent(allocations, host, capacity)?))
        });
        (
            allocations.spec_index.host_name(host),
            allocations.tenants(host).len(),
            percents.collect(),
        )
    })
}

fn percent(allocations: &Allocations, host: u32, capacity: usize) -> Option<f64> {
    let needs = allocations
        .tenants(host)
        .iter()
        .map(|slot| share(&allocations.spec_index.services[slot.service].needs, capacity) as f64);
    let total = share(&allocations.spec_index.hosts[host as usize].total, capacity);
    (total > 0).then(|| needs.fold(0.0, |sum, need| sum + need) * 100.0 / total as f64)
}

fn loads(allocations: &Allocations) -> Vec<Load> {
    let spec_index = &allocations.spec_index;
    let load = |capacity: usize| {
        let hosts = spec_index.hosts().filter(|host| {
            !allocations.is_gone(*host) && spec_index.hosts[*host as usize].runs_services
        });
        let percents: Vec<f64> =
            hosts.filter_map(|host| percent(allocations, host, capacity)).collect();
        let mean = |values: &mut dyn Iterator<Item = f64>| {
            values.sum::<f64>() / percents.len().max(1) as f64
        };
        let all = percents.iter().copied();
        let average = mean(&mut percents.iter().copied());
        Load {
            least: all.clone().reduce(f64::min).unwrap_or(0.0),
            most: all.clone().fold(0.0, f64::max),
            deviation: mean(&mut all.map(|load| (load - average).powi(2))).abs().sqrt(),
        }
    };
    (0..spec_index.capacities.len()).map(load).collect()
}
