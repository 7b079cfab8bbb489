//! A copy of a controller between two turns, from which a replay of its inputs begins.
//!
//! It is taken only when no write, search or request is under way. It leaves out what was sent to
//! the hosts, which has no bearing on what is written, and the indexes, which are built again.

use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Control, Leader, Writing};
use crate::state::Dirty;

#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint(Control);

impl Control {
    /// Takes little time in a cluster of any size, as the copy shares the state's large maps.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        let is_idle = |leader: &Leader| {
            leader.admission.is_idle()
                && leader.fence_admission.is_idle()
                && leader.direct_writer.is_idle()
                && leader.reconciler.scheduler.is_idle()
                && !leader.fencer.is_switching_on()
        };
        let head = self.state.as_ref().map(|state| &state.head);
        let is_calm = matches!(self.writing, Writing::Idle)
            && !self.committer.is_staging()
            && head.is_none_or(|head| head.journal.is_none() && head.promised.is_empty())
            && self.leader.as_ref().is_none_or(is_idle);
        if !is_calm {
            return None;
        }
        let sent = self.leader.as_mut().map(|leader| take(&mut leader.dispatcher));
        let mut copy = self.clone();
        if let Some((leader, sent)) = self.leader.as_mut().zip(sent) {
            leader.dispatcher = sent;
        }
        copy.state.iter_mut().for_each(|state| state.allocations = Default::default());
        Some(Checkpoint(copy))
    }
}

impl Checkpoint {
    pub fn size(&self) -> usize {
        self.0.state.as_ref().map_or(0, |state| state.size())
    }

    /// Call on one that has been read, since reading builds the indexes.
    pub fn resume(self) -> Control {
        let mut control = self.0;
        if let Some((leader, state)) = control.leader.as_mut().zip(control.state.as_ref()) {
            let open = state.jobs.all().filter(|job| !job.state.has_ended());
            let dirty = Dirty { jobs: open.map(|job| job.id).collect(), ..Dirty::default() };
            Arc::make_mut(&mut leader.queue).notice(state, &dirty);
        }
        control
    }
}
