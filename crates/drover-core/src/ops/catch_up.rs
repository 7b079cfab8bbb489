//! Plans the job that brings a host up to date after a cluster-wide job has skipped it.

use drover_model::{HostName, HostTask, Job, Step};

use crate::protocol::Roster;
use crate::snapshot::Snapshot;
use crate::state::OWN;

pub const CATCH_UP: &str = "catch-up/";

/// Whether the task may skip this host for now. Without a control host, the others must be able to
/// restart their daemons in turn and keep a majority.
pub fn may_be_passed(snapshot: Snapshot<'_>, host: &HostName, task: &HostTask) -> bool {
    let has_spare_vote = |roster: &Roster| {
        roster.controls.iter().filter(|peer| snapshot.holds_store(&peer.name)).count()
            > roster.majority()
    };
    task.can_wait()
        && snapshot.state.host(host).is_some()
        && (!snapshot.state.is_control(host) || snapshot.state.roster.iter().any(has_spare_vote))
}

/// The host that the job brings up to date, if it is a catch-up job.
pub fn catches_up(job: &Job) -> Option<HostName> {
    job.key.strip_prefix(OWN)?.strip_prefix(CATCH_UP)?.split_once('/')?.1.parse().ok()
}

/// The steps of the job being planned, if it is a catch-up job.
pub fn plan_catch_up(snapshot: Snapshot<'_>) -> Option<Vec<Step>> {
    let job =
        snapshot.state.jobs.get(snapshot.planning?).filter(|job| catches_up(job).is_some())?;
    Some(job.steps.iter().filter(|step| matches!(step, Step::HostTask { .. })).cloned().collect())
}
