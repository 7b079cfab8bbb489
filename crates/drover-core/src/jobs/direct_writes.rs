//! Makes the writes that need no job: host attributes, reports on mirrored volumes, and commands
//! to existing jobs.
//!
//! Invariant: a write is answered only once it is seen in the store. It waits behind no job, as a
//! promotion may depend on it.

use drover_model::{CopiesReport, Error, ErrorKind, Operation, Receipt, Submission};

use super::steering::steered;
use crate::commit::TxnBuilder;
use crate::effect::{Effect, Ticket};
use crate::ops::{mirrors, revised};
use crate::protocol::{Key, Record, Turn};
use crate::snapshot::Snapshot;

const LONGEST_QUEUE: usize = 10_000;

#[derive(Clone, Default)]
pub struct DirectWriter {
    queue: Vec<(Ticket, Submission)>,
}

impl DirectWriter {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn submit(&mut self, turn: &mut Turn<Effect>, ticket: Ticket, submission: Submission) {
        if self.queue.len() < LONGEST_QUEUE {
            return self.queue.push((ticket, submission));
        }
        let result =
            Err(ErrorKind::Unavailable.because("too many changes are waiting to be written"));
        turn.emit(Effect::Reply { ticket, result });
    }

    pub fn give_up(&mut self, turn: &mut Turn<Effect>, error: &Error) {
        for (ticket, _) in self.queue.drain(..) {
            turn.emit(Effect::Reply { ticket, result: Err(error.clone()) });
        }
    }

    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
    ) {
        self.queue.retain(|(ticket, submission)| {
            let result = match write(snapshot, submission, txn) {
                Ok(true) if !submission.dry_run => return true,
                outcome => outcome.map(|_| Receipt::default()),
            };
            turn.emit(Effect::Reply { ticket: *ticket, result });
            false
        });
    }
}

/// Adds the submission's write if the transaction can take it. Returns whether the store lacks it.
fn write(
    snapshot: Snapshot<'_>,
    submission: &Submission,
    txn: &mut TxnBuilder<'_>,
) -> Result<bool, Error> {
    let may_write = !submission.dry_run && !txn.is_full();
    let due = match &submission.operation {
        Operation::Copies(report) => {
            let service = snapshot.state.specs.current_name(&report.service).clone();
            let report = &CopiesReport { service, ..report.clone() };
            let is_due = mirrors::is_due(snapshot, report, &submission.key)?;
            if is_due && may_write && !txn.services.contains(&report.service) {
                mirrors::store(snapshot, report, &submission.key, txn);
            }
            return Ok(is_due);
        }
        Operation::Steer { job, steering } => steered(snapshot.state, *job, *steering, submission)?
            .map(|steered| (Key::Job(*job), Record::Job(steered.into()))),
        _ => revised(snapshot, submission)?.map(|(host, attributes)| {
            (Key::Attributes(host.clone()), Record::Attributes(attributes))
        }),
    };
    let Some((key, record)) = due else { return Ok(false) };
    if may_write && !txn.has(&key) {
        txn.put(key, record);
    }
    Ok(true)
}
