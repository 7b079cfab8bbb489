//! Sends commands as the API does: to whoever leads, and again with the same key after a refusal
//! for want of a leader, or if the leader dies before it answers.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::{Input, Ticket};
use drover_model::{Error, ErrorKind, JobOptions, Operation, Receipt, Steering, Submission};

use crate::databases::can_talk;
use crate::oracle::{Excuse, jobs, liveness, overlap, writes};
use crate::simulation::Simulation;
use crate::{faults, machine, mirrors};
use drover_core::schedule::rebalance;

const RETRY: Duration = Duration::from_millis(500);
const TRIES: u32 = 12;

#[derive(Clone, Default)]
pub struct Operator {
    /// Every command by its key, whether or not it was answered.
    pub sent: BTreeMap<String, Operation>,
    job_options: BTreeMap<String, (bool, JobOptions)>,
    /// The key of each submission that awaits its answer, the tries left after it, and who has it.
    waiting: BTreeMap<Ticket, (String, u32, usize)>,
    /// Commands that will be sent again.
    pub retrying: usize,
    /// The reports of hosts among those, which are repeated for as long as there is no quorum.
    reports_retrying: usize,
    pub refusals: Vec<String>,
}

impl Operator {
    pub fn is_waiting(&self) -> bool {
        self.retrying > self.reports_retrying
            || self.waiting.values().any(|(key, ..)| !self.sent[key].is_host_report())
    }
}

pub fn command(sim: &mut Simulation, operation: Operation) {
    file(sim, operation, false, JobOptions::default());
}

pub fn steer(sim: &mut Simulation, steering: Steering) {
    let open: Vec<_> =
        jobs::stored_jobs(sim).filter(|job| !job.state.has_ended()).map(|job| job.id).collect();
    if let Some(&job) = open.get(sim.next_serial() as usize % open.len().max(1)) {
        command(sim, Operation::Steer { job, steering });
    }
}

/// Returns the submission's key.
pub fn file(
    sim: &mut Simulation,
    operation: Operation,
    dry_run: bool,
    options: JobOptions,
) -> String {
    let key = format!("command {}", sim.operator.sent.len());
    sim.operator.sent.insert(key.clone(), operation);
    sim.operator.job_options.insert(key.clone(), (dry_run, options));
    submit(sim, key.clone(), TRIES);
    key
}

pub fn rebalance(sim: &mut Simulation) {
    let limit = drover_place::Limit { work: 1_000_000, stop: None, threads: 1 };
    match liveness::inspect(sim)
        .map(|cluster| rebalance::plan(&mut cluster.allocations(), 10, limit))
    {
        Some(Ok(plan)) if plan.moves.is_empty() => {
            sim.note("drover", "there is nothing to move".into())
        }
        Some(Ok(plan)) => {
            sim.reach("a rebalance moves something");
            command(sim, Operation::Rebalance { steps: plan.steps() });
        }
        Some(Err(error)) => sim.violate("hard placement rules hold", error.message),
        None => {}
    }
}

fn submit(sim: &mut Simulation, key: String, tries: u32) {
    let Some(leader) =
        faults::stored_leader(sim).filter(|&leader| sim.machines[leader].daemon.is_some())
    else {
        return retry(sim, key, tries);
    };
    // In a rehearsal, a host that is cut off from the leader cannot send its report again.
    if let Operation::Copies(report) = &sim.operator.sent[&key]
        && sim.is_rehearsal()
        && crate::network::host_named(sim, &report.host)
            .is_some_and(|host| host != leader && !can_talk(sim, host, leader))
    {
        return;
    }
    let ticket = sim.next_serial();
    let operation = sim.operator.sent[&key].clone();
    sim.operator.waiting.insert(ticket, (key.clone(), tries, leader));
    let (dry_run, options) = sim.operator.job_options[&key].clone();
    let submission = Submission { key, who: "the operator".into(), dry_run, operation, options };
    machine::tell_daemon(
        sim,
        leader,
        Duration::ZERO,
        Input::Submit { ticket, submission: submission.into() },
    );
}

fn retry(sim: &mut Simulation, key: String, tries: u32) {
    if tries == 0 && sim.operator.sent[&key].is_host_report() {
        return;
    } else if tries == 0 {
        return sim.note("fault", "a command finds no leader".into());
    }
    let reports = usize::from(sim.operator.sent[&key].is_host_report());
    sim.operator.retrying += 1;
    sim.operator.reports_retrying += reports;
    sim.after(RETRY, move |world| {
        world.operator.retrying -= 1;
        world.operator.reports_retrying -= reports;
        submit(world, key, tries - 1);
    });
}

pub fn daemon_ended(sim: &mut Simulation, host: usize) {
    let lost = sim.operator.waiting.extract_if(.., |_, (.., leader)| *leader == host);
    for (_, (key, tries, _)) in Vec::from_iter(lost) {
        retry(sim, key, tries);
    }
}

pub fn answered(sim: &mut Simulation, ticket: Ticket, result: Result<Receipt, Error>) {
    let Some((key, tries, _)) = sim.operator.waiting.remove(&ticket) else { return };
    match result {
        Ok(Receipt { job: Some(job), .. }) => writes::audit_acknowledgement(sim, job, &key),
        Ok(Receipt { steps, .. }) if sim.operator.job_options[&key].0 => {
            sim.note("drover", format!("it would: {}", drover_model::listed(steps)))
        }
        Ok(_) => mirrors::stored(sim, &key),
        Err(error) if error.kind == ErrorKind::Unavailable => retry(sim, key, tries),
        Err(error) if error.kind == ErrorKind::Failed && !sim.is_rehearsal() => {
            sim.violate("hard placement rules hold", error.message)
        }
        Err(_) if sim.operator.sent[&key].is_host_report() => {}
        Err(error) => {
            let flaws = error.validation_errors.iter().map(|flaw| flaw.message.clone());
            let why = Vec::from_iter([error.message.replace('\n', "; ")].into_iter().chain(flaws))
                .join("; ");
            sim.note("drover", format!("refused: {why}"));
            sim.operator.refusals.push(why);
        }
    }
}

/// Excuses the copies on a host that an operator wrongly confirms to be off.
pub fn confirmed_off(sim: &mut Simulation, host: usize) {
    if sim.machines[host].powered {
        overlap::excuse(sim, host, Excuse::Operator, sim.oracle.epoch);
    }
}
