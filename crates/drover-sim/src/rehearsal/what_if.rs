//! Says where each service would end up after some faults or a change.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, HostName, InstanceRole, ServiceName, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outcome::CANNOT_COMMIT;
use super::{Rehearsal, Subject, Supposition};
use crate::Entry;
use crate::oracle::liveness;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub services: Vec<Outlook>,
    pub timeline: Vec<Entry>,
    /// Why the specs to apply would be refused, if they would.
    pub refusals: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
    pub name: ServiceName,
    /// Where it would end up.
    pub hosts: Vec<HostName>,
    /// For a promotable service, the one among those that would be its primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary: Option<HostName>,
    pub state: State,
    pub reason: String,
    /// Absent if it would stay down.
    pub downtime_seconds: Option<f64>,
}

pub fn what_if(subject: &Subject, suppositions: &[Supposition]) -> Result<Forecast, Error> {
    let mut rehearsal = Rehearsal::new(subject, &[]);
    rehearsal.suppose(suppositions)?;
    rehearsal.settle();
    let timeline = rehearsal.timeline();
    let refusals = rehearsal.refusals().to_vec();
    let specs = rehearsal.specs().clone();
    let down: BTreeSet<_> = rehearsal.down().cloned().collect();
    let stalled = rehearsal.running().filter(|name| rehearsal.cannot_commit(name));
    let stalled: BTreeSet<_> = stalled.cloned().collect();
    let report = liveness::conclude(rehearsal.sim);
    let stale = report.status.as_ref().is_none_or(|status| status.stale);
    let shown: BTreeMap<_, _> = report
        .status
        .iter()
        .flat_map(|status| &status.services)
        .map(|service| (&service.name, service))
        .collect();
    let outlook = |name: &ServiceName| {
        let real = report.hosts.get(name).cloned().unwrap_or_default();
        let (hosts, state, reason) = match shown.get(name).filter(|_| !stale) {
            Some(shown) => {
                let up = shown.instances.iter().filter_map(|instance| {
                    let host = instance.host.clone()?;
                    // It may run whole, and only lack a copy of its data or a daemon to check it.
                    let is_whole = matches!(instance.state, State::Degraded | State::Unknown)
                        && real.contains(&host);
                    (instance.state == State::Up || is_whole).then_some(host)
                });
                let up: Vec<_> = up.collect();
                (
                    if shown.state == State::Blocked { real } else { up },
                    shown.state,
                    shown.reason.clone(),
                )
            }
            None => (
                real.clone(),
                if real.is_empty() { State::Blocked } else { State::Up },
                "the cluster would have no quorum".to_owned(),
            ),
        };
        let downtime =
            report.downtime.get(name).copied().unwrap_or_default().as_millis() as f64 / 1000.0;
        let mut instances = shown.get(name).into_iter().flat_map(|shown| &shown.instances);
        let primary = instances.find(|instance| instance.role == Some(InstanceRole::Primary));
        let is_stalled = stalled.contains(name);
        let reason = if is_stalled { format!("{CANNOT_COMMIT}: {reason}") } else { reason };
        Outlook {
            name: name.clone(),
            primary: primary
                .and_then(|primary| primary.host.clone())
                .filter(|host| hosts.contains(host)),
            downtime_seconds: (!hosts.is_empty() && !down.contains(name) && !is_stalled)
                .then_some(downtime),
            hosts,
            state,
            reason,
        }
    };
    let names: BTreeSet<_> =
        specs.own_services().map(|service| &service.name).chain(shown.keys().copied()).collect();
    Ok(Forecast { services: names.into_iter().map(outlook).collect(), timeline, refusals })
}
