//! Moves a service back to better hosts, where `placement.giveback_after` asks for that.
//!
//! The period is counted in memory, so a new leader restarts it.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{HostName, JobId, Operation, QueueState, ServiceName};
use serde::{Deserialize, Serialize};

use super::new_job::{self, may_submit_for};
use super::timing::until_next_minute;
use crate::commit::TxnBuilder;
use crate::protocol::Moment;
use crate::reconcile::{ServiceContext, preference};
use crate::state::latest_own;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Giveback(BTreeMap<ServiceName, (Prospect, Moment)>);

/// The better hosts, and the last giveback job. A change of either restarts the period.
type Prospect = (BTreeSet<HostName>, Option<JobId>);

impl Giveback {
    /// Submits a giveback when one is due. Returns when to check again, if the service is
    /// misplaced.
    pub fn advance(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
    ) -> Option<Moment> {
        let snapshot = context.snapshot;
        let state = context.snapshot.state;
        let name = context.name;
        let before = self.0.remove(name);
        let spec = context.spec.filter(|_| context.wanted)?;
        let period =
            spec.placement.giveback_after.filter(|_| preference::is_misplaced(context, spec))?;
        let topic = format!("giveback/{name}");
        // Submit only if the job can start at once: it would override a freeze set while it was
        // queued.
        let is_free = state.head.queue == QueueState::Open
            && may_submit_for(state, name, &topic)
            && context.service_state.halted.is_none()
            && state
                .grants_of(name)
                .all(|(id, grant)| grant.serves() && state.may_act_on(id, Some(&grant.host)));
        if !is_free || preference::is_optimal(context) != Some(false) {
            return Some(Moment::NEVER);
        }
        let prospect =
            (preference::better_hosts(context, spec), latest_own(state, &topic).map(|job| job.id));
        let since =
            before.filter(|entry| entry.0 == prospect).map_or(snapshot.now, |entry| entry.1);
        self.0.insert(name.clone(), (prospect, since));
        if snapshot.now < since + period.0 {
            return Some(since + period.0);
        }
        if !state.specs.is_in_window(name, txn.wall) {
            return Some(snapshot.now + until_next_minute(txn.wall));
        }
        new_job::submit(
            txn,
            state,
            &topic,
            None,
            Operation::Place { service: name.clone(), hosts: Vec::new() },
        );
        // Check again later, in case this write is lost.
        Some(snapshot.now + state.specs.cluster.fail_after())
    }
}
