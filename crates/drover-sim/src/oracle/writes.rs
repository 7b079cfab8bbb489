//! Watches what the store is given: epochs grow, and no acknowledged change is lost.

use drover_core::record::{Fence, Key, OffProof, Record};
use drover_model::{Bookkeeping, Job, JobId, JobState, Operation, Replicas, Spec, SpecId};

use crate::simulation::Simulation;

/// What the real store takes in one transaction.
const MOST_WRITES: usize = 120;

impl Simulation<'_> {
    /// Call just before the write lands.
    pub fn audit_write(&mut self, write: &[(Key, Option<Record>)]) {
        if write.len() > MOST_WRITES {
            self.violate("a write fits the store", format!("it has {} operations", write.len()));
        }
        let issued = self.oracle.epoch;
        for (key, record) in write {
            match (key, record, self.store.get(key).cloned()) {
                (_, Some(Record::Head(head)), _) if head.epoch < issued => {
                    self.violate("epochs only grow", format!("the counter falls to {}", head.epoch))
                }
                (_, Some(Record::Head(head)), _) => self.oracle.epoch = head.epoch,
                (Key::Instance(id), Some(Record::Instance(new)), old) => {
                    if new.booking.is_none()
                        && new.grant.is_some()
                        && matches!(&old, Some(Record::Instance(old)) if old.booking.is_some())
                    {
                        self.audit_eviction(&id.service);
                    }
                    let old = if let Some(Record::Instance(old)) = old {
                        old.grant.map(|grant| grant.epoch)
                    } else {
                        None
                    };
                    if let Some(grant) = new
                        .grant
                        .as_ref()
                        .filter(|grant| Some(grant.epoch) != old && grant.epoch <= issued)
                    {
                        self.violate(
                            "epochs only grow",
                            format!("{key} is granted under the used epoch {}", grant.epoch),
                        );
                    }
                }
                (Key::Fence(host), Some(Record::Fence(new)), old) => {
                    if new.attempts.iter().any(|attempt| attempt.serial > issued) {
                        self.audit_attempt(self.ids[host]);
                    }
                    if matches!(new.proof, Some(OffProof::Operator { .. }))
                        && !matches!(old, Some(Record::Fence(Fence { proof: Some(_), .. })))
                    {
                        self.confirmed_off(self.ids[host]);
                    }
                }
                (_, Some(Record::Leader(_)), _) => self.leader_changes(),
                (_, Some(Record::Job(job)), _) => self.audit_job(job),
                (_, Some(Record::Event(event)), _) => {
                    self.reach(&format!("event {}", event.kind));
                    if event.text.contains("the solver broke a rule") {
                        self.violate("hard placement rules hold", event.text.clone());
                    }
                    // The script's own entry has told of the command.
                    if event.kind != "job.submitted" {
                        self.note("drover", event.text.clone());
                    }
                }
                _ => {}
            }
        }
    }

    fn leader_changes(&mut self) {
        let any = |which: fn(&Record) -> bool| {
            self.store.records.values().any(|(record, _)| which(record))
        };
        let fencing =
            any(|record| matches!(record, Record::Fence(fence) if !fence.attempts.is_empty()));
        let job =
            any(|record| matches!(record, Record::Job(job) if job.state == JobState::Running));
        let promise =
            any(|record| matches!(record, Record::Head(head) if !head.promised.is_empty()));
        let states = [
            (fencing, "a leader changes during a fence"),
            (job, "a job passes to a new leader"),
            (promise, "promised room passes to a new leader"),
        ];
        states.into_iter().filter(|(reached, _)| *reached).for_each(|(_, state)| self.reach(state));
    }

    fn audit_job(&mut self, job: &Job) {
        if let Some(error) = &job.error {
            self.note(
                "drover",
                format!(
                    "job {} ({}) ends as {}: {error}",
                    job.id,
                    job.operation,
                    drover_model::word(&job.state)
                ),
            );
        }
        match self.oracle.jobs.insert(job.id, job.key.clone()) {
            Some(key) if key == job.key => return,
            Some(key) => {
                return self.violate(
                    "no acknowledged change is lost",
                    format!("job {} of {key} is overwritten", job.id),
                );
            }
            None if self.oracle.jobs.values().filter(|key| **key == job.key).count() > 1 => {
                return self.violate("a command runs once", format!("{} has two jobs", job.key));
            }
            None => {}
        }
        let oracle = &mut self.oracle;
        match self.operator.sent[&job.key].clone() {
            Operation::Apply { specs } => {
                specs.into_iter().for_each(|spec| oracle.specs.insert(spec))
            }
            Operation::Delete { specs } => specs.iter().for_each(|id| {
                oracle.specs.remove(id);
                oracle.stopped.retain(|name| SpecId::Service(name.clone()) != *id);
            }),
            Operation::Scale { service, replicas, .. } => {
                let scaled = oracle.specs.services.get_mut(&service).map(|spec| &mut spec.replicas);
                match scaled {
                    Some(Some(Replicas::Range { target, .. })) => *target = replicas,
                    Some(other) => *other = Some(Replicas::Exactly(replicas)),
                    None => {}
                }
            }
            Operation::Planner(Bookkeeping::Reserve { key, .. }) => _ = oracle.reserved.insert(key),
            Operation::Planner(Bookkeeping::Release { key }) => _ = oracle.reserved.remove(&key),
            Operation::Stop { service } => _ = oracle.stopped.insert(service),
            Operation::Start { service } => _ = oracle.stopped.remove(&service),
            _ => {}
        }
        if oracle.history.last() != Some(&oracle.specs) {
            oracle.history.push(oracle.specs.clone());
        }
    }

    pub fn audit_acknowledgement(&mut self, job: JobId, key: &str) {
        if self.oracle.jobs.get(&job).is_none_or(|stored| stored != key) {
            self.violate(
                "no acknowledged change is lost",
                format!("{key} is acknowledged as job {job}, which is not stored"),
            );
        }
    }

    /// The first spec that Drover shows otherwise than the commands left it.
    pub(super) fn lost_spec(&self, shown: &drover_model::Specs) -> Option<SpecId> {
        let expected = &self.oracle.specs;
        let is_machine = |spec: &Spec| matches!(spec, Spec::Service(it) if it.machine.is_some());
        let ids = expected
            .iter()
            .chain(shown.iter())
            .filter(|spec| !is_machine(spec))
            .map(|spec: Spec| spec.id());
        ids.filter(|id| *id != SpecId::Cluster).find(|id| expected.get(id) != shown.get(id))
    }
}
