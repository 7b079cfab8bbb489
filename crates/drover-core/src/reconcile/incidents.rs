//! Records an incident when a fault keeps a service from being whole, and ends it when that is over.
//!
//! Invariant: a service has at most one open incident, and one that is over changes only its
//! service's name.
//!
//! Phases pass quickly, and a write for each would slow the recovery. So they gather in memory, and
//! are stored when the service goes down, serves again, must wait or is whole.

use std::collections::BTreeMap;

use drover_model::{
    HostName, HostState, Incident, IncidentKind, IncidentOutcome, InstanceId, Part, PhaseName,
    ResourceName, ServiceName, State, Trouble, listed,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::context::ServiceContext;
use super::decide::{Act, Decision};
use super::health::Health;
use super::onset::{Impaired, Onset};
use crate::commit::TxnBuilder;
use crate::protocol::{Grant, Instance, Moment, Reason};
use crate::snapshot::Snapshot;

/// What the decisions about one service's instances say of it as a whole.
#[derive(Default)]
pub struct Survey<'a> {
    impaired: Vec<Impaired<'a>>,
    serving: usize,
}

impl<'a> Survey<'a> {
    pub fn add(
        &mut self,
        context: &ServiceContext<'_>,
        health: &Health<'_>,
        (id, instance): (&'a InstanceId, &'a Instance),
        decision: &Decision,
    ) {
        if id.part > Part::Primary || decision.act == Act::Remove || !context.wanted {
            return;
        }
        let has_restarted =
            instance.grant.as_ref().is_some_and(|grant| has_restarted(context.snapshot, grant));
        if !has_restarted && health.runs(instance) {
            self.serving += usize::from(id.part == Part::Main);
            return;
        }
        let reason = health.explain(id, instance, decision.reason.clone());
        let is_meant = matches!(reason, Reason::Cordon { .. } | Reason::Held(_))
            || reason.state() == State::Stopped
            || context.spec_for(id, instance).is_none();
        if reason.state() == State::Unknown {
            self.serving += usize::from(id.part == Part::Main);
        } else if !is_meant {
            let is_trouble =
                has_restarted || health.trouble(id, instance, &reason) == Some(Trouble::Degraded);
            self.impaired.push(Impaired { id, instance, reason, is_trouble });
        }
    }

    /// The primary if that is impaired, since clients feel it most, and else the first instance.
    fn worst_first(&self) -> impl Iterator<Item = &Impaired<'a>> {
        let of_part = |part| self.impaired.iter().filter(move |impaired| impaired.id.part == part);
        of_part(Part::Primary).chain(of_part(Part::Main))
    }

    fn is_down(&self) -> bool {
        self.serving == 0 || self.impaired.iter().any(|impaired| impaired.id.part == Part::Primary)
    }
}

/// Whether a vital resource has restarted since the last decision. It may be up again already.
fn has_restarted(snapshot: Snapshot<'_>, grant: &Grant) -> bool {
    let seen =
        snapshot.seen(&grant.host, grant.epoch).filter(|seen| seen.restarts > grant.restarts);
    let fault = seen.and_then(|seen| seen.fault.as_ref()).filter(|_| grant.serves());
    let is_optional = |name: &ResourceName| {
        grant.resolved.resources.iter().any(|own| own.name == *name && own.optional)
    };
    snapshot.host_state(&grant.host) == HostState::Up
        && fault.is_some_and(|fault| !is_optional(&fault.resource))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Incidents {
    /// The incidents that are open, or whose end is not yet seen in the store.
    working: BTreeMap<ServiceName, Incident>,
    /// Since when a service without an incident has been starting or moving. If that then fails,
    /// its clients have been without it from this moment.
    unsettled_since: BTreeMap<ServiceName, Moment>,
    /// For each lost host, the beginning of its silence and what failed with it.
    origins: BTreeMap<HostName, (Option<Moment>, String)>,
}

impl Incidents {
    pub fn advance(
        &mut self,
        context: &ServiceContext<'_>,
        survey: &Survey<'_>,
        txn: &mut TxnBuilder<'_>,
    ) {
        let name = context.name;
        let stored = context.snapshot.state.incidents.latest_of(name);
        let is_stored = |incident: &Incident| {
            stored.is_some_and(|stored| {
                stored.began == incident.began && milestone(stored) == milestone(incident)
            })
        };
        let known =
            self.working.remove(name).or_else(|| stored.filter(|stored| !stored.over).cloned());
        // A rename has taken the stored one along, and it goes on under the new name.
        let is_gone = context.spec.is_none() && stored.is_none();
        let known = known.filter(|incident| !(is_gone || (incident.over && is_stored(incident))));
        let Some(mut incident) = known.or_else(|| self.open(context, survey, txn.wall)) else {
            return;
        };
        if !incident.over {
            follow(&mut incident, context, survey, txn.wall);
        }
        if !is_stored(&incident) {
            let id = stored.filter(|stored| stored.began == incident.began).map(|stored| stored.id);
            txn.put_incident(id, incident.clone());
        }
        self.working.insert(name.clone(), incident);
    }

    fn open(
        &mut self,
        context: &ServiceContext<'_>,
        survey: &Survey<'_>,
        wall: Timestamp,
    ) -> Option<Incident> {
        let snapshot = context.snapshot;
        let name = context.name;
        if survey.impaired.is_empty() {
            self.unsettled_since.remove(name);
            return None;
        }
        let unsettled_since = *self.unsettled_since.entry(name.clone()).or_insert(snapshot.now);
        let onset = survey.worst_first().find_map(|impaired| impaired.onset(context))?;
        self.unsettled_since.remove(name);
        let since = match onset.kind {
            IncidentKind::HostFenced | IncidentKind::LeaseLapsed | IncidentKind::ResourceFailed => {
                onset.since
            }
            _ => onset.since.or(Some(unsettled_since)),
        };
        let mut began = wall_time(snapshot, since.unwrap_or(snapshot.now), wall);
        // An incident is known by its beginning, and none begins before the last has ended.
        if let Some(last) = snapshot.state.incidents.latest_of(name) {
            let ended = last.began.as_millisecond() + (last.seconds * 1000.0) as i64;
            began = began.max(Timestamp::from_millisecond(ended + 1).unwrap_or(began));
        }
        let mut incident = Incident {
            id: 0,
            service: name.clone(),
            origin: self.origin(context, &onset),
            kind: onset.kind,
            began,
            seconds: 0.0,
            down_seconds: 0.0,
            down_since: None,
            over: false,
            outcome: None,
            phases: Vec::new(),
            cause: onset.cause,
            host: onset.host,
        };
        let is_start = matches!(onset.kind, IncidentKind::StartFailed | IncidentKind::Dependency);
        incident.enter(if is_start { PhaseName::Starting } else { PhaseName::Detecting }, "");
        Some(incident)
    }

    fn origin(&mut self, context: &ServiceContext<'_>, onset: &Onset) -> String {
        let snapshot = context.snapshot;
        match (onset.kind, &onset.host) {
            _ if let Some(origin) = &onset.origin => origin.clone(),
            (IncidentKind::HostLost, Some(host)) => {
                if self.origins.get(host).is_none_or(|(since, _)| *since != onset.since) {
                    self.origins.retain(|host, _| snapshot.detector.lost.contains(host));
                    self.origins.insert(host.clone(), (onset.since, widest_loss(snapshot, host)));
                }
                self.origins[host].1.clone()
            }
            (
                IncidentKind::HostRebooted | IncidentKind::HostFenced | IncidentKind::LeaseLapsed,
                Some(host),
            ) => {
                format!("host {host}")
            }
            _ => format!("service {}", context.name),
        }
    }
}

/// What the store must agree on with the incident in memory.
fn milestone(incident: &Incident) -> (bool, bool, bool) {
    (incident.over, incident.down_since.is_some(), incident.phase() == Some(PhaseName::Waiting))
}

fn wall_time(snapshot: Snapshot<'_>, moment: Moment, wall: Timestamp) -> Timestamp {
    let millis = wall.as_millisecond() - snapshot.now.since(moment).as_millis() as i64;
    Timestamp::from_millisecond(millis).unwrap_or(wall)
}

fn follow(
    incident: &mut Incident,
    context: &ServiceContext<'_>,
    survey: &Survey<'_>,
    wall: Timestamp,
) {
    let snapshot = context.snapshot;
    let is_new = incident.phases.len() == 1 && incident.seconds == 0.0;
    incident.count_until(wall);
    let Some(worst) = survey.worst_first().next() else {
        return match context.spec {
            None => incident.end(IncidentOutcome::Deleted, "it was deleted"),
            Some(_) if survey.serving == 0 => {
                incident.end(IncidentOutcome::Stopped, "it was stopped")
            }
            Some(_) => {
                let hosts = snapshot.state.grants_of(context.name).map(|(_, grant)| &grant.host);
                incident.end(IncidentOutcome::Recovered, format!("it is up on {}", listed(hosts)))
            }
        };
    };
    if !survey.is_down() {
        incident.down_since = None;
    } else if incident.down_since.is_none() {
        // It went down with its primary, or else with the last of its instances.
        let felt =
            survey.worst_first().take(if worst.id.part == Part::Primary { 1 } else { usize::MAX });
        let since = felt.filter_map(|impaired| impaired.onset(context)?.since).max();
        let otherwise = if is_new { incident.began } else { wall };
        incident.go_down(since.map_or(otherwise, |since| wall_time(snapshot, since, wall)));
    }
    incident.enter(worst.phase(snapshot), &worst.reason);
}

/// The largest domain of the host, such as its rack, whose hosts have all gone quiet. Else the host.
fn widest_loss(snapshot: Snapshot<'_>, host: &HostName) -> String {
    let specs = &snapshot.state.specs;
    let is_quiet = |host: &HostName| {
        let heard = snapshot.detector.heard(host);
        heard.is_none_or(|heard| snapshot.now.since(heard) > specs.cluster.fail_after() / 2)
    };
    let location = specs.hosts.get(host).into_iter().flat_map(|spec| &spec.location);
    let lost = location.filter_map(|(level, name)| {
        let within = specs.hosts.values().filter(|other| other.location.get(level) == Some(name));
        let mut members = within.filter(|other| snapshot.state.host(&other.name).is_some());
        let count =
            members.try_fold(0, |count, other| is_quiet(&other.name).then_some(count + 1))?;
        // Of two domains with the same hosts, the rack is the nearer cause.
        (count > 1).then_some((count, level == "rack", level, name))
    });
    lost.max().map_or_else(|| format!("host {host}"), |(.., level, name)| format!("{level} {name}"))
}
