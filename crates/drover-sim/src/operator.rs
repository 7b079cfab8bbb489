//! Sends commands as the API does: to whoever leads, and again with the same key after a refusal
//! for want of a leader.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_core::{Input, Ticket};
use drover_model::{Error, ErrorKind, Filing, Operation, Receipt, Steering, Submission};

use crate::oracle::Excuse;
use crate::simulation::Simulation;

const RETRY: Duration = Duration::from_millis(500);
const TRIES: u32 = 12;

#[derive(Default)]
pub struct Operator {
    /// Every command by its key, whether or not it was answered.
    pub sent: BTreeMap<String, Operation>,
    filings: BTreeMap<String, (bool, Filing)>,
    /// The key of each submission that awaits its answer, and the tries left after it.
    waiting: BTreeMap<Ticket, (String, u32)>,
    /// Commands that will be sent again.
    pub retrying: usize,
}

impl Simulation<'_> {
    pub fn command(&mut self, operation: Operation) {
        self.file(operation, false, Filing::default());
    }

    pub fn steer(&mut self, steering: Steering) {
        let open: Vec<_> =
            self.stored_jobs().filter(|it| !it.state.has_ended()).map(|it| it.id).collect();
        if let Some(&job) = open.get(self.next_serial() as usize % open.len().max(1)) {
            self.command(Operation::Steer { job, steering });
        }
    }

    pub fn file(&mut self, operation: Operation, dry_run: bool, filing: Filing) {
        let key = format!("command {}", self.operator.sent.len());
        self.operator.sent.insert(key.clone(), operation);
        self.operator.filings.insert(key.clone(), (dry_run, filing));
        self.submit(key, TRIES);
    }

    pub fn rebalance(&mut self) {
        let limit = drover_place::Limit { work: 1_000_000, stop: None, threads: 1 };
        match self.inspect().map(|cluster| cluster.books().rebalance(10, limit)) {
            Some(Ok(plan)) if plan.moves.is_empty() => {
                self.note("drover", "there is nothing to move".into())
            }
            Some(Ok(plan)) => {
                self.reach("a rebalance moves something");
                self.command(Operation::Rebalance { steps: plan.steps() });
            }
            Some(Err(error)) => self.violate("hard placement rules hold", error.message),
            None => {}
        }
    }

    fn submit(&mut self, key: String, tries: u32) {
        let Some(leader) =
            self.stored_leader().filter(|&leader| self.machines[leader].daemon.is_some())
        else {
            return self.retry(key, tries);
        };
        let (ticket, operation) = (self.next_serial(), self.operator.sent[&key].clone());
        self.operator.waiting.insert(ticket, (key.clone(), tries));
        let (dry_run, filing) = self.operator.filings[&key].clone();
        let submission = Submission { key, who: "the operator".into(), dry_run, operation, filing };
        self.tell_daemon(leader, Duration::ZERO, Input::Submit { ticket, submission });
    }

    fn retry(&mut self, key: String, tries: u32) {
        if tries == 0 && matches!(self.operator.sent[&key], Operation::Attribute { .. }) {
            return;
        } else if tries == 0 {
            return self.note("fault", "a command finds no leader".into());
        }
        self.operator.retrying += 1;
        self.after(RETRY, move |world| {
            world.operator.retrying -= 1;
            world.submit(key, tries - 1);
        });
    }

    pub fn answered(&mut self, ticket: Ticket, result: Result<Receipt, Error>) {
        let Some((key, tries)) = self.operator.waiting.remove(&ticket) else { return };
        match result {
            Ok(Receipt { job: Some(job), .. }) => self.audit_acknowledgement(job, &key),
            Ok(Receipt { steps, .. }) if self.operator.filings[&key].0 => {
                self.note("drover", format!("it would: {}", drover_model::listed(steps)))
            }
            Ok(_) => {}
            Err(error) if error.kind == ErrorKind::Unavailable => self.retry(key, tries),
            Err(error) if error.kind == ErrorKind::Failed => {
                self.violate("hard placement rules hold", error.message)
            }
            Err(_) if matches!(self.operator.sent[&key], Operation::Attribute { .. }) => {}
            Err(error) => self.note(
                "drover",
                format!(
                    "refused: {}",
                    [error.message.replace('\n', "; ")]
                        .into_iter()
                        .chain(error.flaws.iter().map(|flaw| flaw.message.clone()))
                        .collect::<Vec<_>>()
                        .join("; ")
                ),
            ),
        }
    }

    /// A confirmation vouches for whatever the host runs when it is recorded.
    pub fn confirmed_off(&mut self, host: usize) {
        if self.machines[host].powered {
            self.excuse(host, Excuse::Operator, self.oracle.epoch);
        }
    }
}
