//! Submits the rollouts and givebacks that the reconciler finds due.

use super::giveback::Giveback;
use super::rollout::ask_for_rollout;
use crate::commit::TxnBuilder;
use crate::protocol::Moment;
use crate::reconcile::{PlannedWork, ServiceContext};

#[derive(Default)]
pub struct OwnJobs {
    giveback: Giveback,
}

impl PlannedWork for OwnJobs {
    fn roll_out(&mut self, context: &ServiceContext<'_>, txn: &mut TxnBuilder<'_>) {
        ask_for_rollout(context, txn);
    }

    fn give_back(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
    ) -> Option<Moment> {
        self.giveback.advance(context, txn)
    }
}
