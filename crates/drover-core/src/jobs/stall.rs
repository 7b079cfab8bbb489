//! Reports a step that has no deadline of its own and has long made no progress.
//!
//! The job goes on: what it waits for may be slow rather than stuck, and only a person can tell.

use drover_model::{EventKind, Job, ServiceName, ServiceStatus, Span, State, Step, word};

use super::new_job::services_of;
use super::runner::JobContext;
use crate::reconcile::{ServiceContext, decide, service_status};
use crate::snapshot::Snapshot;

/// The subject of a hold-up that concerns no single service or host.
pub const THE_STEP: &str = "the step";
const SHOWN_AFTER: Span = Span::seconds(60);
const ALERT_AFTER: Span = Span::seconds(1800);

/// Reports a stalled step. Call in each turn that leaves the step waiting, with the stored job.
pub fn watch_for_stall(work: &mut JobContext<'_, '_>, step: &Step, stored: &Job) {
    let is_procedure_step = matches!(step, Step::ProcedureStep(_));
    let has_news =
        work.job.log.last() != stored.log.last() || work.job.work.settled != stored.work.settled;
    if has_news || work.is_paused() {
        ["stall", "alert"].into_iter().for_each(|text| work.reset(text));
        if !is_procedure_step {
            work.unblock(THE_STEP);
        }
        return;
    }
    let is_late = work.has_lasted("alert", 0, ALERT_AFTER.0);
    if work.has_lasted("stall", 0, SHOWN_AFTER.0)
        && let Some(why) = awaited(work.snapshot, step)
    {
        work.hold_up(THE_STEP, &why);
    }
    if let Some(blocker) = work.job.work.blocked.get(THE_STEP).filter(|_| is_late) {
        let text =
            format!("{} has had no news for {ALERT_AFTER}: {}", work.job.title(), blocker.why);
        work.txn.event(EventKind::JobBlocked, None, services_of(&work.job), text);
        work.reset("alert");
    }
}

/// Describes what a step without a deadline is waiting for. Returns `None` for other steps.
fn awaited(snapshot: Snapshot<'_>, step: &Step) -> Option<String> {
    let first_that_is_not = |wanted: State, services: &[ServiceName]| {
        let mut all = services.iter().map(|service| service_status(snapshot, service));
        let ServiceStatus { name, state, reason, .. } =
            all.find(|service| service.state != wanted)?;
        Some(format!("{name} is {}: {reason}", word(&state)))
    };
    let detail = match step {
        Step::HandOver { host, .. } => snapshot.state.grants_on(host).next().map(|(id, _)| {
            let reason = decide::decide(
                &ServiceContext::of(snapshot, &id.service),
                id,
                &snapshot.state.instances[id],
            )
            .reason;
            format!("{id} has not left {host}: {reason}")
        }),
        Step::AwaitUp { services } | Step::AwaitReturn { services } => {
            first_that_is_not(State::Up, services)
        }
        Step::AwaitStopped { services } => first_that_is_not(State::Stopped, services),
        Step::AwaitArrival { instance, .. } => {
            first_that_is_not(State::Up, std::slice::from_ref(&instance.service))
        }
        Step::Ask { .. }
        | Step::AwaitLeases
        | Step::AwaitProvisioning { .. }
        | Step::Sweep { .. }
        | Step::HostTask { .. } => None,
        _ => return None,
    };
    Some(detail.unwrap_or_else(|| format!("it has yet to {step}")))
}
