//! The one judgement of a service's health, which its events, its status and all alerts follow.
//!
//! A decision says what happens to one instance. What that means for the service depends on its
//! other instances, and on whether a person asked for it.

use drover_model::{HostName, HostState, InstanceId, Job, Part, SpecId, State, Step, Trouble};

use super::context::ServiceContext;
use super::decide;
use crate::protocol::{Ending, Grant, Instance, Phase, Proof, Reason};

pub struct Health<'a> {
    context: &'a ServiceContext<'a>,
    /// Some instance is up, on a host that is not lost.
    has_copy: bool,
}

impl<'a> Health<'a> {
    pub fn of(context: &'a ServiceContext<'a>) -> Self {
        let snapshot = context.snapshot;
        let is_up = |grant: &Grant| {
            let phase = snapshot.seen(&grant.host, grant.epoch).map(|seen| seen.phase);
            !snapshot.detector.lost.contains(&grant.host)
                && !grant.is_stopping()
                && phase.map_or(grant.up, |phase| phase == Phase::Up)
        };
        let has_copy = snapshot.state.grants_of(context.name).any(|(_, grant)| is_up(grant));
        Self { context, has_copy }
    }

    /// Turns the reason for a decision about this instance into the reason shown to the user.
    pub fn explain(&self, id: &InstanceId, instance: &Instance, reason: Reason) -> Reason {
        let state = self.context.snapshot.state;
        let is_last = id.part == Part::Main && !self.has_copy;
        let host =
            instance.grant.as_ref().map(|grant| &grant.host).or(instance.assigned_host.as_ref());
        let cordon = host.filter(|host| instance.grant.is_none() && self.is_away_on_purpose(host));
        match (reason, cordon) {
            (Reason::HostAway(_) | Reason::LeftBehind(_) | Reason::NoHost(_), Some(host))
                if instance.failed_from.is_none() =>
            {
                Reason::Cordon { host: host.clone(), departure: state.departure(host), is_last }
            }
            (Reason::HostAway(host), _) if is_last => Reason::NoCopyLeft(host),
            (Reason::Exhausted(host, fault), _) if self.runs(instance) => {
                Reason::StandbyExhausted(host, fault)
            }
            (Reason::HostSilent(host), _) => Reason::Unheard(host),
            (reason, _)
                if reason.state() == State::Up
                    && let Some(host) =
                        host.filter(|host| self.context.snapshot.is_unwatched(host)) =>
            {
                Reason::Unwatched(host.clone())
            }
            (reason, _) if reason.state() == State::Up => {
                match instance.failed_runs.first_key_value() {
                    Some((name, (host, failure))) => {
                        Reason::RunFailed(name.clone(), host.clone(), failure.summary.clone())
                    }
                    None => reason,
                }
            }
            (reason, _) => reason,
        }
    }

    /// Returns the reasons of the instances and the primary that a start waits for. Instances that
    /// wait for a cordoned host are left out, unless there are no others.
    pub fn awaited(&self) -> Vec<Reason> {
        let mut awaited = Vec::new();
        let mut cordon = Vec::new();
        let mut has_others = false;
        for (id, instance) in self.context.instances() {
            if id.part > Part::Primary {
                continue;
            }
            let reason = decide::decide(self.context, &id, instance).reason;
            match self.explain(&id, instance, reason.clone()) {
                Reason::Dormant => {}
                Reason::Cordon { .. } => cordon.push(reason),
                _ => {
                    has_others |= id.part == Part::Main;
                    awaited.push(reason);
                }
            }
        }
        if !has_others {
            awaited.extend(cordon);
        }
        awaited
    }

    /// Whether the host is cordoned or leaving. One that handed over its services and was then lost
    /// counts only while a job is rebooting it.
    fn is_away_on_purpose(&self, host: &HostName) -> bool {
        let snapshot = self.context.snapshot;
        let is_visited = || {
            let mut steps = snapshot.state.jobs.running().flat_map(|job| &job.steps);
            steps.any(|step| matches!(step, Step::Readmit { host: visited } if visited == host))
        };
        snapshot.state.cordon(host).is_some()
            || (snapshot.state.is_leaving(host)
                && (!snapshot.detector.lost.contains(host) || is_visited()))
    }

    /// Whether the instance is known to run all of its required resources. That includes one that
    /// is only waiting for its turn to stop, or for another host.
    pub fn runs(&self, instance: &Instance) -> bool {
        let snapshot = self.context.snapshot;
        instance.grant.as_ref().is_some_and(|grant| {
            let seen = snapshot.seen(&grant.host, grant.epoch);
            !grant.is_stopping()
                && snapshot.unreached_primary(grant).is_none()
                && matches!(snapshot.host_state(&grant.host), HostState::Up | HostState::Restarting)
                && !snapshot.is_unwatched(&grant.host)
                && seen.is_some_and(|seen| seen.phase == Phase::Up && seen.unchecked.is_none())
        })
    }

    /// What this instance adds to the trouble of a service that still serves.
    pub fn trouble(
        &self,
        id: &InstanceId,
        instance: &Instance,
        reason: &Reason,
    ) -> Option<Trouble> {
        let has_failed_run = !instance.failed_runs.is_empty();
        let is_wrong = match (reason, reason.state()) {
            (Reason::Cordon { .. } | Reason::Held(_), _) | (_, State::Up | State::Stopped) => false,
            (_, State::Unknown) if !has_failed_run => return Some(Trouble::Unknown),
            (_, State::Starting | State::Stopping) => {
                self.follows_failure(id, instance, reason)
                    || (has_no_deadline(reason) && !self.is_attended())
            }
            _ => true,
        };
        is_wrong.then_some(Trouble::Degraded)
    }

    /// Whether a failure, and no command or policy, is why the instance starts or stops.
    fn follows_failure(&self, id: &InstanceId, instance: &Instance, reason: &Reason) -> bool {
        let snapshot = self.context.snapshot;
        let has_failed = |grant: &Grant| {
            let seen = snapshot.seen(&grant.host, grant.epoch);
            let ending = seen.and_then(|seen| seen.ending);
            matches!(ending, Some(Ending::Failed | Ending::LeaseLapsed | Ending::Rebooted))
                || snapshot.exhaustion(id, grant).is_some()
                || snapshot.detector.lost.contains(&grant.host)
        };
        let was_proved_off = matches!(reason, Reason::Released(_, proof)
            if !matches!(proof, Proof::Reported | Proof::StoppedLocally | Proof::Done));
        self.context.wanted
            && (instance.failed_from.is_some()
                || instance.retrying
                || was_proved_off
                || instance.grant.as_ref().is_some_and(has_failed))
    }

    /// Whether an unblocked job is working on the service, or is handing over any host.
    fn is_attended(&self) -> bool {
        let state = self.context.snapshot.state;
        let name = self.context.name;
        let concerns = |job: &Job| {
            job.commanded().any(|commanded| commanded == name)
                || job.objects.contains(&SpecId::Service(name.clone()))
                || job.steps.iter().any(|step| matches!(step, Step::HandOver { .. }))
        };
        state.jobs.running().any(|job| job.work.blocked.is_empty() && concerns(job))
    }
}

/// Whether a start waits for something that no timeout bounds.
fn has_no_deadline(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::AwaitsHost(_)
            | Reason::AwaitsRecoveryReport(_)
            | Reason::AwaitsDependencies(_)
            | Reason::AwaitsLeaver(_)
            | Reason::AwaitsStandby(_)
            | Reason::AwaitsScore
            | Reason::AwaitsPositions
            | Reason::Probing(_)
    )
}
