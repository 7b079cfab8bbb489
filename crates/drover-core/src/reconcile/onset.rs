//! Says which fault keeps an instance from running, and since when.

use drover_model::{
    Action, Fault, HostName, HostState, IncidentKind, InstanceId, PhaseName, State,
};

use super::context::ServiceContext;
use crate::protocol::{Ending, Grant, Instance, Moment, Reason};
use crate::snapshot::Snapshot;

/// An instance that should run and does not.
pub struct Impaired<'a> {
    pub id: &'a InstanceId,
    pub instance: &'a Instance,
    pub reason: Reason,
    /// No command or policy is the reason.
    pub is_trouble: bool,
}

pub struct Onset {
    pub kind: IncidentKind,
    pub cause: String,
    pub host: Option<HostName>,
    /// Absent if nothing tells when the fault began.
    pub since: Option<Moment>,
    /// For a dependency, the origin of its incident.
    pub origin: Option<String>,
}

impl Onset {
    fn new(kind: IncidentKind, host: Option<&HostName>, cause: impl ToString) -> Self {
        Self { kind, cause: cause.to_string(), host: host.cloned(), since: None, origin: None }
    }

    fn of_fault(host: &HostName, fault: &Fault, was_up: bool) -> Self {
        let kind = match fault.action {
            Action::Stop | Action::Demote => IncidentKind::StopFailed,
            Action::Start | Action::Promote | Action::Provision if !was_up => {
                IncidentKind::StartFailed
            }
            _ => IncidentKind::ResourceFailed,
        };
        Self::new(kind, Some(host), format!("on {host}, {fault}"))
    }

    fn of_lost_host(snapshot: Snapshot<'_>, host: &HostName) -> Self {
        let detector = snapshot.detector;
        let since = detector
            .heard(host)
            .map_or(detector.silent_since(host), |heard| after(snapshot, heard));
        Self {
            since: Some(since),
            ..Self::new(IncidentKind::HostLost, Some(host), format!("{host} was lost"))
        }
    }
}

/// A host fails at some time between its last heartbeat and the next, so this is the middle.
fn after(snapshot: Snapshot<'_>, last_heartbeat: Moment) -> Moment {
    last_heartbeat
        + snapshot.state.roster.as_ref().map(|roster| roster.beat() / 2).unwrap_or_default()
}

impl Impaired<'_> {
    pub fn onset(&self, context: &ServiceContext<'_>) -> Option<Onset> {
        if !self.is_trouble {
            return None;
        }
        let snapshot = context.snapshot;
        let grant = self.instance.grant.as_ref();
        let host = grant.map(|grant| &grant.host).or(self.instance.assigned_host.as_ref());
        let mut failures = context.service_state.host_failures.iter();
        match &self.reason {
            _ if let Some(onset) = grant.and_then(|grant| onset_under(snapshot, grant)) => {
                Some(onset)
            }
            Reason::AwaitsDependencies(services) => {
                let latest =
                    services.iter().filter_map(|name| snapshot.state.incidents.latest_of(name));
                let incident = latest.into_iter().find(|incident| !incident.over)?;
                let cause = format!("it comes after {}: {}", incident.service, incident.cause);
                let origin = Some(incident.origin.clone());
                Some(Onset { origin, ..Onset::new(IncidentKind::Dependency, host, cause) })
            }
            Reason::HostAway(host) | Reason::NoCopyLeft(host) | Reason::LeftBehind(host) => {
                Some(Onset::of_lost_host(snapshot, host))
            }
            reason if reason.state() < State::Recovering && !self.instance.is_recovering() => None,
            _ if let Some((host, failure)) = failures.next() => {
                Some(Onset::of_fault(host, &failure.fault, false))
            }
            _ if let Some(host) = &self.instance.failed_from => {
                Some(Onset::of_lost_host(snapshot, host))
            }
            reason => Some(Onset::new(IncidentKind::Blocked, host, reason)),
        }
    }

    pub fn phase(&self, snapshot: Snapshot<'_>) -> PhaseName {
        let has_failed_to_start = |grant: &Grant| {
            let fault =
                snapshot.seen(&grant.host, grant.epoch).and_then(|seen| seen.fault.as_ref());
            !grant.up
                && fault
                    .is_some_and(|fault| matches!(fault.action, Action::Start | Action::Promote))
        };
        match (&self.reason, self.reason.state()) {
            (Reason::Fencing(_) | Reason::AwaitsLease(..) | Reason::Deposing(_), _) => {
                PhaseName::Fencing
            }
            (Reason::Placing | Reason::GivingUp(..) | Reason::Probing(_), _) => PhaseName::Placing,
            (Reason::AwaitsPositions | Reason::AwaitsScore, _) => PhaseName::Placing,
            (Reason::AwaitsDependencies(_) | Reason::AwaitsHost(_), _) => PhaseName::Waiting,
            (_, State::Stopping)
                if !self.instance.grant.as_ref().is_some_and(has_failed_to_start) =>
            {
                PhaseName::Stopping
            }
            (_, State::Up | State::Starting | State::Stopping | State::Recovering) => {
                PhaseName::Starting
            }
            _ => PhaseName::Waiting,
        }
    }
}

/// What the grant's host, or its silence, tells of a fault.
fn onset_under(snapshot: Snapshot<'_>, grant: &Grant) -> Option<Onset> {
    let host = &grant.host;
    let session = snapshot.detector.sessions.get(host);
    let of_host = |kind, what: &str| Onset::new(kind, Some(host), format!("{host} {what}"));
    if let Some(session) =
        session.filter(|session| session.boot.iter().any(|boot| *boot != grant.boot))
    {
        let since = session.earlier_boot_heard.map(|heard| after(snapshot, heard));
        return Some(Onset { since, ..of_host(IncidentKind::HostRebooted, "rebooted") });
    } else if snapshot.detector.lost.contains(host) {
        return Some(Onset::of_lost_host(snapshot, host));
    } else if matches!(snapshot.host_state(host), HostState::Fencing | HostState::Fenced) {
        return Some(of_host(IncidentKind::HostFenced, "was fenced"));
    }
    let seen = snapshot.seen(host, grant.epoch)?;
    if seen.ending == Some(Ending::LeaseLapsed) {
        return Some(of_host(
            IncidentKind::LeaseLapsed,
            "was out of touch until its lease ran out",
        ));
    }
    let onset = Onset::of_fault(host, seen.fault.as_ref()?, grant.up || seen.restarts > 0);
    let since = seen.failing_since.filter(|_| onset.kind == IncidentKind::ResourceFailed);
    Some(Onset {
        since: session.zip(since).and_then(|(session, since)| session.our_time_of(since)),
        ..onset
    })
}
