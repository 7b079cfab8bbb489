//! Submits the rollouts, givebacks and evacuations that the reconciler finds due.

use serde::{Deserialize, Serialize};

use super::evacuation::Evacuation;
use super::giveback::Giveback;
use super::rollout::ask_for_rollout;
use crate::commit::TxnBuilder;
use crate::protocol::Moment;
use crate::reconcile::{PlannedWork, ServiceContext};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnJobs {
    giveback: Giveback,
    evacuation: Evacuation,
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

    fn evacuate(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
    ) -> Option<Moment> {
        self.evacuation.advance(context, txn)
    }
}
