//! The one judgement of a service's health, which its events, its status and all alerts follow.
//!
//! A decision says what happens to one instance. What that means for the service depends on its
//! other instances, and on whether a person asked for it.

use drover_model::{HostName, HostState, InstanceId, Job, Part, SpecId, State, Step, Trouble};

use super::context::Situation;
use super::decide;
use crate::protocol::{Ending, Grant, Instance, Phase, Proof, Reason};

pub struct Health<'a> {
    situation: &'a Situation<'a>,
    /// Some instance is up, on a host that is not lost.
    has_copy: bool,
}

impl<'a> Health<'a> {
    pub fn of(situation: &'a Situation<'a>) -> Self {
        let world = situation.world;
        let is_up = |grant: &Grant| {
            let phase = world.seen(&grant.host, grant.epoch).map(|seen| seen.phase);
            !world.hearing.lost.contains(&grant.host)
                && grant.stop.is_none()
                && phase.map_or(grant.up, |phase| phase == Phase::Up)
        };
        let has_copy = world.view.grants_of(situation.name).any(|(_, grant)| is_up(grant));
        Self { situation, has_copy }
    }

    /// The reason that a person is told for a decision about this instance.
    pub fn explain(&self, id: &InstanceId, instance: &Instance, reason: Reason) -> Reason {
        let view = self.situation.world.view;
        let is_last = id.part == Part::Main && !self.has_copy;
        let host = instance.grant.as_ref().map(|grant| &grant.host).or(instance.booking.as_ref());
        let aside = host.filter(|host| instance.grant.is_none() && self.is_away_on_purpose(host));
        match (reason, aside) {
            (Reason::HostAway(_) | Reason::LeftBehind(_) | Reason::NoHost(_), Some(host))
                if instance.fled.is_none() =>
            {
                Reason::Aside { host: host.clone(), departure: view.departure(host), is_last }
            }
            (Reason::HostAway(host), _) if is_last => Reason::NoCopyLeft(host),
            (Reason::Exhausted(host, fault), _) if self.runs(instance) => {
                Reason::StandbyExhausted(host, fault)
            }
            (Reason::HostSilent(host), _) => Reason::Unheard(host),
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

    /// The reasons of the instances and the primary that a start waits for. It leaves out those that
    /// wait for a host in maintenance, unless there are no others.
    pub fn awaited(&self) -> Vec<Reason> {
        let mut awaited = Vec::new();
        let mut aside = Vec::new();
        let mut has_others = false;
        for (id, instance) in self.situation.instances() {
            if id.part > Part::Primary {
                continue;
            }
            let reason = decide::decide(self.situation, &id, instance).reason;
            match self.explain(&id, instance, reason.clone()) {
                Reason::Dormant => {}
                Reason::Aside { .. } => aside.push(reason),
                _ => {
                    has_others |= id.part == Part::Main;
                    awaited.push(reason);
                }
            }
        }
        if !has_others {
            awaited.extend(aside);
        }
        awaited
    }

    /// A host that handed its services over and then went is missed, unless a job is rebooting it.
    fn is_away_on_purpose(&self, host: &HostName) -> bool {
        let world = self.situation.world;
        let is_visited = || {
            let mut steps = world.view.jobs.running().flat_map(|job| &job.steps);
            steps.any(|step| matches!(step, Step::Readmit { host: visited } if visited == host))
        };
        world.view.aside(host).is_some()
            || (world.view.is_leaving(host) && (!world.hearing.lost.contains(host) || is_visited()))
    }

    /// Whether the instance is known to run all that it cannot do without. One that only waits for
    /// its turn to stop, or for another host, does.
    pub fn runs(&self, instance: &Instance) -> bool {
        let world = self.situation.world;
        instance.grant.as_ref().is_some_and(|grant| {
            let seen = world.seen(&grant.host, grant.epoch);
            grant.stop.is_none()
                && world.unreached_primary(grant).is_none()
                && matches!(world.state(&grant.host), HostState::Up | HostState::Restarting)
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
            (Reason::Aside { .. } | Reason::Held(_), _) | (_, State::Up | State::Stopped) => false,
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
        let world = self.situation.world;
        let has_failed = |grant: &Grant| {
            let seen = world.seen(&grant.host, grant.epoch);
            let ending = seen.and_then(|seen| seen.ending);
            matches!(ending, Some(Ending::Failed | Ending::LeaseLapsed | Ending::Rebooted))
                || world.exhaustion(id, grant).is_some()
                || world.hearing.lost.contains(&grant.host)
        };
        let was_proved_off = matches!(reason, Reason::Released(_, proof)
            if !matches!(proof, Proof::Reported | Proof::StoppedLocally | Proof::Done));
        self.situation.wanted
            && (instance.fled.is_some()
                || instance.retrying
                || was_proved_off
                || instance.grant.as_ref().is_some_and(has_failed))
    }

    /// Whether a job that is not held up is at work on the service, or on a host that it leaves.
    fn is_attended(&self) -> bool {
        let (view, name) = (self.situation.world.view, self.situation.name);
        let concerns = |job: &Job| {
            job.commanded().any(|commanded| commanded == name)
                || job.objects.contains(&SpecId::Service(name.clone()))
                || job.steps.iter().any(|step| matches!(step, Step::HandOver { .. }))
        };
        view.jobs.running().any(|job| job.work.blocked.is_empty() && concerns(job))
    }
}

/// Whether a start waits for something that no timeout bounds.
fn has_no_deadline(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::AwaitsHost(_)
            | Reason::AwaitsAccount(_)
            | Reason::AwaitsDependencies(_)
            | Reason::AwaitsLeaver(_)
            | Reason::AwaitsStandby(_)
            | Reason::AwaitsScore
            | Reason::Probing(_)
    )
}
