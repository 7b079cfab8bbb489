//! Keeps a new revision on trial, and sends an instance on which it fails back to the one before.
//!
//! A trial begins when an instance is found to run an earlier revision, and outlasts the job that
//! rolls it out. Going back changes no spec: it pins the instance, and halts the rollout.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Action, Ask, Epoch, EventKind, HostName, InstanceId, Part, ServiceName, Step};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::context::ServiceContext;
use super::decide::{Decision, stop};
use super::{availability, pinning};
use crate::commit::TxnBuilder;
use crate::protocol::{
    Disruption, Ending, Goal, Grant, HostFailure, Instance, Moment, Phase, ServiceState, Trial,
};

/// A revision is proven once an instance has run it this long without a restart. An agent resets a
/// resource's restart count in half this time, so a later crash does not leave it down for good.
const PROVEN_AFTER: Duration = Duration::from_secs(600);

/// Times the trials. A new leader restarts the timers, which only makes a trial longer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trials(BTreeMap<ServiceName, (Run, Moment)>);

/// An unbroken run: a revision, a grant, and the restarts that it has had.
type Run = (u32, Epoch, u32);

impl Trials {
    /// Ends the service's trial if it is over. Returns when to check again.
    pub fn advance(
        &mut self,
        context: &ServiceContext<'_>,
        service_state: &mut ServiceState,
    ) -> Option<Moment> {
        let snapshot = context.snapshot;
        let name = context.name;
        let trial = service_state.trial?;
        let grants = || snapshot.state.grants_of(name);
        let is_over = trial.revision != pinning::revision(context)
            || !(context.wanted || service_state.halted.is_some())
            || (trial.proven
                && grants().all(|(id, grant)| pinning::is_current(context, id, grant)));
        if is_over || trial.proven {
            service_state.trial.take_if(|_| is_over);
            self.0.remove(name);
            return None;
        }
        let (_, grant) = grants()
            .find(|(id, grant)| grant.serves() && pinning::is_current(context, id, grant))?;
        let run = (trial.revision, grant.epoch, grant.restarts);
        let timed = self.0.entry(name.clone()).or_insert((run, snapshot.now));
        if timed.0 != run {
            *timed = (run, snapshot.now);
        }
        let end = timed.1 + PROVEN_AFTER;
        service_state.trial = Some(Trial { proven: end <= snapshot.now, ..trial });
        (end > snapshot.now).then_some(end)
    }
}

/// The trial of the current revision, until that is proven.
pub fn trial(context: &ServiceContext<'_>) -> Option<Trial> {
    context
        .service_state
        .trial
        .filter(|trial| trial.revision == pinning::revision(context) && !trial.proven)
}

/// The revision to which an instance goes back if the current one fails it.
pub fn fallback(context: &ServiceContext<'_>) -> Option<u32> {
    let fallback = trial(context)?.fallback;
    let since =
        context.snapshot.state.history.earlier(context.name).filter(|old| old.number > fallback);
    let mut specs = since.map(|old| old.service).chain(context.spec);
    specs.all(|spec| !spec.rollout.irreversible).then_some(fallback)
}

/// Stops a grant whose instance has been pinned to an earlier revision.
pub fn going_back(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    host: &HostName,
) -> Option<Decision> {
    let number = pinning::pinned(context, instance)?;
    (context.wanted && context.snapshot.state.may_act_on(id, Some(host)))
        .then(|| stop(host, format!("it is going back to revision {number}")))
}

fn is_being_rolled_out(context: &ServiceContext<'_>) -> bool {
    context.snapshot.state.jobs.running().any(|job| {
        matches!(job.step(), Some(Step::Roll { .. })) && job.work.rolls.contains_key(context.name)
    })
}

impl Change<'_, '_> {
    /// Updates the instance's pin and the service's trial. Call for each instance, with its stored
    /// record and the one about to be written.
    pub(super) fn keep_revision(&mut self, stored: &Instance, next: &mut Instance) {
        let context = self.context;
        let id = self.id;
        next.grant.iter_mut().for_each(|grant| self.mend_stop(grant));
        let is_kept = context.wanted || self.service_state.halted.is_some();
        if !is_kept || !matches!(id.part, Part::Main | Part::Primary) {
            next.pin = None;
            return;
        }
        next.pin.take_if(|pin| pin.under != pinning::revision(context));
        let Some(grant) = &stored.grant else {
            // The spec has changed while the instance was between two grants.
            if let Some(pin) = stored.pin.filter(|pin| pin.under != pinning::revision(context)) {
                self.open_trial(pin.revision);
            }
            return;
        };
        let is_ending = next.grant.as_ref().is_none_or(|grant| grant.is_stopping());
        let is_untried = self
            .service_state
            .trial
            .is_none_or(|trial| trial.revision != pinning::revision(context));
        if (*self.lags || is_ending || grant.goal == Goal::Reload)
            && is_untried
            && let Some((ran, _)) = self.outdated_revision(grant)
        {
            self.open_trial(ran);
        }
        if next.pin.is_none() {
            self.judge(grant, next);
        }
        if next.grant.is_none() {
            self.carry_over(grant, next);
        }
    }

    /// The earlier revision that the grant runs, and whether that is sound.
    fn outdated_revision(&self, grant: &Grant) -> Option<(u32, bool)> {
        let context = self.context;
        if pinning::revision(context) == 1 || pinning::is_current(context, self.id, grant) {
            return None;
        }
        pinning::revision_of(context, self.id, grant).map(|version| (version.number, version.sound))
    }

    /// Opens a trial of the current revision, unless one is open. The fallback is the latest sound
    /// revision up to `ran`.
    fn open_trial(&mut self, ran: u32) {
        let revision = pinning::revision(self.context);
        let mut earlier = self.snapshot.state.history.earlier(self.context.name);
        if self.service_state.trial.is_none_or(|trial| trial.revision != revision)
            && let Some(fallback) = earlier.rfind(|old| old.sound && old.number <= ran)
        {
            let fallback = fallback.number;
            let began = self.snapshot.state.head.epoch;
            self.service_state.trial =
                Some(Trial { revision, fallback, began, failed: None, proven: false });
        }
    }

    /// Pins an instance whose grant has been released.
    fn carry_over(&mut self, grant: &Grant, next: &mut Instance) {
        let context = self.context;
        if next.pin.is_some() {
            // The hosts are not to blame for the revision that the instance leaves behind.
            let began = self.service_state.trial.map_or(grant.epoch, |trial| trial.began);
            self.service_state.host_failures.retain(|host, mark| {
                outlasts_revision(mark) || (mark.epoch <= began && *host != grant.host)
            });
            next.resume = context.wanted;
            return;
        }
        let replica = self.snapshot.state.grant_at(context.name, Part::Main, &grant.host);
        let is_reached = grant.is_to_restart()
            || (self.id.part == Part::Primary
                && replica.is_some_and(|(_, held)| held.is_to_restart()));
        let ran = self.outdated_revision(grant);
        if let Some((_, false)) = ran {
            // The host is not to blame for a failed start of a bad revision that was since
            // replaced.
            self.service_state
                .host_failures
                .retain(|_, mark| mark.epoch != grant.epoch || outlasts_revision(mark));
        }
        let ran = ran.filter(|_| !is_reached);
        let kept = ran.filter(|(_, sound)| *sound || grant.serves()).map(|(number, _)| number);
        next.pin = Some(pinning::pin_to(context, kept.unwrap_or(pinning::revision(context))));
    }

    /// Sends the instance back to the fallback revision if it fails on the one under trial, unless
    /// the host is the likelier cause.
    fn judge(&mut self, grant: &Grant, next: &mut Instance) {
        let snapshot = self.snapshot;
        let context = self.context;
        let id = self.id;
        let Some(trial) = trial(context) else { return };
        let Some(seen) = snapshot.seen(&grant.host, grant.epoch) else { return };
        let Some(fault) = snapshot.exhaustion(id, grant).or(seen.fault.as_deref()) else { return };
        if !pinning::is_current(context, id, grant)
            || !snapshot.state.may_act_on(id, Some(&grant.host))
        {
            return;
        }
        let resolved =
            pinning::resolved_earlier(context, trial.fallback, &grant.actor(id), &grant.host);
        let Some(resolved) = resolved.filter(|resolved| !grant.resolved.is_like(resolved)) else {
            return;
        };
        let why = format!("{id} is unhealthy on {}: {fault}", grant.host);

        // The files of a rejected reload never took effect, so the instance need not restart.
        if let Some(held) = next.grant.as_mut().filter(|held| held.serves())
            && fault.is_rejected_reload()
            && held.directives.requests.is_empty()
            && let Disruption::Reload(resources) = held.resolved.disruption(&resolved)
        {
            held.resolved.resources = resolved.resources;
            held.resolved.inputs = resolved.inputs;
            for resource in resources {
                held.ask(self.txn.next_serial(), Ask::Reload(resource));
            }
            return self.halt(&why);
        }

        // A failed check of a primary is charged to its replica instead.
        let is_own =
            !(fault.action.is_stop() || id.part == Part::Primary && fault.action == Action::Check);
        let has_given_up = next.grant.is_none() && seen.ending == Some(Ending::Failed) && is_own;
        let has_failed =
            has_given_up || (!grant.is_stopping() && snapshot.exhaustion(id, grant).is_some());
        let has_crashed = next.grant.as_ref().is_some_and(|held| held.restarts > grant.restarts);
        let is_watched = self.service_state.halted.is_some() || is_being_rolled_out(context);
        if !(has_failed || (has_crashed && is_watched)) || fallback(context).is_none() {
            return;
        }
        let is_first = trial.failed.is_none_or(|epoch| epoch == grant.epoch);
        let can_fail_over = match id.part {
            Part::Primary => snapshot.state.grants_of(context.name).nth(1).is_some(),
            _ => next.refused.is_none() && availability::has_other_host(context, id, &grant.host),
        };
        if !is_watched && is_first && can_fail_over {
            self.service_state.trial = Some(Trial { failed: Some(grant.epoch), ..trial });
            return;
        }
        next.pin = Some(pinning::pin_to(context, trial.fallback));
        if let Some((replica, held)) =
            snapshot.state.grant_at(context.name, Part::Main, &grant.host)
            && id.part == Part::Primary
            && pinning::resolved_earlier(context, trial.fallback, replica, &grant.host)
                .is_some_and(|resolved| held.resolved.restarts_for(&resolved))
        {
            self.txn.amend(replica, |instance| instance.pin = next.pin);
        }
        self.halt(&why);
    }

    fn halt(&mut self, why: &str) {
        halt(self.context.name, why, self.service_state, self.txn);
    }

    /// Gives a grant that is ending the stop settings of the current spec.
    fn mend_stop(&self, grant: &mut Grant) {
        let snapshot = self.snapshot;
        let context = self.context;
        let seen = snapshot.seen(&grant.host, grant.epoch);
        let is_ending = grant.is_stopping() || seen.is_some_and(|seen| seen.ending.is_some());
        if let Some(spec) = context.spec.filter(|_| is_ending && grant.provisioning.is_none())
            && pinning::revision(context) > 1
        {
            let due =
                snapshot.resolved(&snapshot.state.specs, spec, &grant.actor(self.id), &grant.host);
            let stuck = seen.filter(|seen| seen.phase == Phase::Stuck);
            grant.resolved.take_stops(&due, stuck.and_then(|seen| seen.fault.as_deref()));
        }
    }
}

/// Halts the rollout: outdated instances stay as they are until a command resumes it.
pub fn halt(
    name: &ServiceName,
    why: &str,
    service_state: &mut ServiceState,
    txn: &mut TxnBuilder<'_>,
) {
    if service_state.halted.is_none() {
        service_state.halted = Some(why[..why.floor_char_boundary(500)].to_owned());
        let text = format!("the rollout of {name} is halted: {why}");
        txn.event(EventKind::ServiceHalted, None, vec![name.clone()], text);
    }
}

/// Whether the failure is a failed stop or a missed copy, which a change of revision does not fix.
fn outlasts_revision(mark: &HostFailure) -> bool {
    mark.fault.action.is_stop() || mark.missed_copy_of.is_some()
}
