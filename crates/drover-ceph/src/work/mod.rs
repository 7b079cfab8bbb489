//! Carries out tasks.
//!
//! Invariant: a task may be cut short anywhere and run again. A task that must wait for the jobs
//! that it has submitted returns `again()`, and is run anew after them.

mod daemons;
mod disks;
mod founding;
mod lvm;
mod osds;
mod slots;
mod upgrade;

use std::collections::BTreeMap;

use drover_model::{Job, Operation, PASSED_OVER, SpecId, Step};

#[cfg(test)]
pub use self::{
    disks::prepare_command, founding::module_fault, founding::retire_unit, lvm::volumes_listed,
};
use crate::admin::Ceph;
use crate::drover::{Drover, own_job};
use crate::errors::{Result, failed, not_yet};
use crate::host::variable;
use crate::plan::{plan, refreshment};
use crate::state::{CephState, own};
use crate::task::{KEYRING, LOCK, SCRAP, Task, procedure};

/// The most task groups that one job takes.
const GROUPS_A_ROUND: usize = 30;

struct Worker<'a> {
    drover: &'a Drover,
    state: CephState,
}

fn again<T>() -> Result<T> {
    Err(not_yet(""))
}

/// Runs the task, and returns any note for the job's log.
pub fn run(drover: &Drover, task: Task) -> Result<String> {
    let mut worker = Worker { drover, state: drover.state()? };
    match task {
        Task::Converge => return worker.converge(),
        Task::Verify(_, install) => return worker.verify(&install),
        Task::Compare(host, install) => return worker.compare(host, &install),
        Task::MakeKeys => worker.make_keys(),
        Task::Preflight(_, install) => worker.preflight(&install),
        Task::Settle => worker.settle(),
        Task::Backend => worker.backend(),
        Task::MakeMon(daemon) => worker.make_mon(&daemon),
        Task::Release(daemon) => worker.release(&daemon),
        Task::Adopted => worker.adopted(),
        Task::Deploy(daemon) => worker.deploy(daemon),
        Task::Await(name) => worker.await_daemon(&name),
        Task::Refresh => worker.refresh(),
        Task::Configure(service) => worker.configure(&service),
        Task::Act { daemon, act, force } => worker.act(&daemon, act, force),
        Task::Retire(name) => worker.retire(&name),
        Task::Shed(name) => worker.shed(&name),
        Task::Scrap(daemon) => worker.scrap(&daemon),
        Task::Forget(service) => worker.forget(&service),
        Task::Match(_) => worker.match_release(),
        Task::Gate(daemon) => worker.ceph()?.ok_to_stop(&daemon.kind, &[&daemon.id]),
        Task::MakeOsd(layout) => worker.make_osd(layout),
        Task::Scrub { osd: Some(osd), .. } => worker.free_osd(&osd),
        Task::Scrub { host, zap, .. } => worker.zap(&host, &zap.unwrap_or_default()),
        Task::Drain(name) => worker.drain(&name),
        Task::Undrain(name) => worker.undrain(&name),
        Task::AwaitEmpty(name) => worker.await_empty(&name),
        Task::Finish(name) => worker.finish(&name),
        Task::Purge(daemon) => worker.purge(&daemon),
        Task::Begin => worker.begin(),
        Task::Advance => worker.advance(),
        Task::Tick(name) => worker.tick(&name),
        Task::Widen => worker.widen(),
    }?;
    Ok(String::new())
}

impl Worker<'_> {
    /// A Ceph client that uses the key that the task was given.
    fn ceph(&self) -> Result<Ceph> {
        let keyring = variable(KEYRING);
        let entity = keyring.split(['[', ']']).nth(1).unwrap_or_default();
        Ceph::new(&self.state.settings.install, &self.state.minimal_config(), entity, &keyring)
    }

    /// Submits an operation past the `ok-to-stop` gate, as the caller has already asked Ceph.
    fn force(&self, operation: Operation) -> Result {
        self.drover.submit_past_gate(operation, true)
    }

    /// Deletes those of the specs that exist.
    fn delete(&self, ids: impl IntoIterator<Item = SpecId>) -> Result {
        let specs: Vec<_> =
            ids.into_iter().filter(|id| self.state.specs.get(id).is_some()).collect();
        if specs.is_empty() { Ok(()) } else { self.force(Operation::Delete { specs }) }
    }

    fn delete_record(&self, name: &str) -> Result {
        self.delete([SpecId::Config(own(name)?)])
    }

    fn refresh(&self) -> Result {
        let (put, stale) = refreshment(&self.state)?;
        if !put.is_empty() {
            self.drover.store(put)?;
        }
        self.delete(stale)
    }

    fn converge(&mut self) -> Result<String> {
        if self.state.is_paused {
            return Ok("nothing is done until `drover ceph resume`".into());
        }
        let family = own_job().map_or(Ok(Vec::new()), |id| self.drover.family(id))?;
        let title = |step: &Step| {
            if let Step::ProcedureStep(procedure_step) = step {
                Some(procedure_step.title.clone())
            } else {
                None
            }
        };
        let notes = family.iter().flat_map(|job| job.log.iter().map(move |note| (job, note)));
        let mut failures: BTreeMap<_, _> = notes
            .filter_map(|(job, note)| {
                Some((title(job.steps.get(note.step)?)?, note.text.strip_prefix(PASSED_OVER)?))
            })
            .collect();
        failures.retain(|title, _| !title.starts_with(SCRAP));
        self.drover.survey(&mut self.state, true);
        let mut plan = plan(&self.state)?;
        plan.groups
            .retain(|group| group.iter().all(|task| !failures.contains_key(&task.to_string())));
        // Each host has its own lock for making OSDs, so that hosts work in parallel.
        let lock = |group: &[Task]| match group {
            [Task::MakeOsd(make_osd)] => format!("{LOCK}.{}", make_osd.host),
            _ => LOCK.to_owned(),
        };
        let Some(is_serial) = plan.groups.first().map(|first| lock(first) == LOCK) else {
            let others =
                (failures.len() > 1).then(|| format!(" ({} steps failed in all)", failures.len()));
            return match failures.first_key_value() {
                Some((title, why)) => {
                    Err(failed(format!("cannot {title}: {why}{}", others.unwrap_or_default())))
                }
                None => Ok(plan.notes.join("; ")),
            };
        };
        let mut rounds = BTreeMap::<_, Vec<_>>::new();
        for group in plan
            .groups
            .iter()
            .take(GROUPS_A_ROUND)
            .take_while(|group| (lock(group) == LOCK) == is_serial)
        {
            rounds.entry(lock(group)).or_default().extend(group.iter().cloned());
        }
        for (lock, tasks) in rounds {
            let mut steps = self.state.steps(&tasks)?;
            let is_same = |job: &&Job| {
                job.steps.iter().filter_map(title).eq(tasks.iter().map(Task::to_string))
            };
            if family.iter().filter(is_same).count() >= 3 {
                return Err(failed(format!("three tries have not been enough to {}", tasks[0])));
            }
            // One daemon's failure must not hold up the others, but a mon cannot start without its
            // store.
            steps
                .iter_mut()
                .zip(&tasks)
                .for_each(|(step, task)| step.optional = !matches!(task, Task::MakeMon(_)));
            self.drover.submit(procedure("round", &lock, steps))?;
        }
        again()
    }
}
