//! Plans a rolling reboot, or a command that runs on one host after another.

use std::collections::BTreeSet;

use drover_model::{
    Claim, Cordon, Error, ErrorKind, HostName, HostOp, HostState, LockLevel, Step, listed, word,
};

use super::disruption::service_obstacle;
use super::hosts::await_return;
use super::plan::{Plan, find_host, refused};
use crate::commit::size_of;
use crate::snapshot::Snapshot;

const MOST_AT_ONCE: u32 = 100;
const LONGEST_COMMAND: usize = 16 << 10;

/// Validates the host operation, and fills in the default reboot command.
fn checked(snapshot: Snapshot<'_>, hosts: &[HostName], host_op: &HostOp) -> Result<HostOp, Error> {
    let mut host_op = host_op.clone();
    let bad = |why: String| Err(ErrorKind::BadInput.because(why));
    hosts.iter().try_for_each(|host| find_host(snapshot, host))?;
    if host_op.command.is_empty() && host_op.reboot {
        host_op.command = snapshot.state.specs.cluster.reboot_command.clone();
    }
    let levels =
        snapshot.state.allocations.spec_index.levels.iter().map(|level| level.name.as_str());
    match &host_op.by {
        _ if host_op.command.is_empty() && host_op.reboot => {
            Err(refused("Drover does not know how to reboot a host")
                .help("give the Cluster spec a `reboot_command`, or add `-- COMMAND`"))
        }
        _ if host_op.command.is_empty() || size_of(&host_op.command) > LONGEST_COMMAND => {
            bad(format!("give a command of at most {} KiB", LONGEST_COMMAND >> 10))
        }
        _ if host_op.reboot && host_op.in_place => {
            bad("services cannot stay in place through a reboot".into())
        }
        _ if !(1..=MOST_AT_ONCE).contains(&host_op.batch) => {
            bad(format!("a batch has 1 to {MOST_AT_ONCE} hosts"))
        }
        _ if host_op.deadline.0.is_zero() => bad("the deadline must be above zero".into()),
        Some(level) if levels.clone().all(|other| other != level) => {
            Err(Error::not_found("level", level, levels).or_see("drover export"))
        }
        _ => Ok(host_op),
    }
}

pub fn plan_rolling_op(
    snapshot: Snapshot<'_>,
    named: &[HostName],
    host_op: &HostOp,
) -> Result<Plan, Error> {
    let host_op = checked(snapshot, named, host_op)?;
    let all = snapshot.state.hosts().map(|(host, _)| host).filter(|_| named.is_empty());
    let mut hosts: Vec<_> =
        named.iter().chain(all).collect::<BTreeSet<_>>().into_iter().cloned().collect();
    hosts.sort_by_cached_key(|host| host_op.by.as_ref().map(|level| snapshot.domain(host, level)));
    if let Some((host, why)) =
        hosts.iter().find_map(|host| Some((host, obstacle(snapshot, host, &host_op, true)?)))
    {
        return Err(refused(format!("{host} cannot go down: {why}"))
            .help("nothing was changed; leave that host out, or accept the outage with --force"));
    }
    Ok(Plan {
        subject: listed(&hosts),
        steps: vec![Step::RollingHostOp { hosts, host_op }],
        ..Plan::default()
    })
}

pub fn plan_host_op(
    snapshot: Snapshot<'_>,
    hosts: &[HostName],
    host_op: &HostOp,
    held: &[Claim],
) -> Result<Plan, Error> {
    let host_op = checked(snapshot, hosts, host_op)?;
    let state = snapshot.state;
    let is_held =
        |host: &&HostName| held.iter().any(|claim| claim.lock == LockLevel::Host.lock(host));
    let host = hosts
        .iter()
        .find(is_held)
        .or(hosts.first())
        .ok_or(ErrorKind::BadInput.because("name a host"))?
        .clone();
    let boot = state.members[&host].boot.clone().filter(|_| host_op.reboot);
    if host_op.reboot && boot.is_none() {
        return Err(refused(format!("{host} has yet to settle after a cold start")));
    }
    let mut steps = vec![Step::Run { host: host.clone(), host_op: host_op.clone(), boot }];
    if !host_op.in_place {
        steps.splice(
            ..0,
            [
                Step::Gate { host: host.clone(), host_op },
                Step::HandOver { host: host.clone(), boot: None },
            ],
        );
        steps.push(Step::Readmit { host: host.clone() });
        steps.extend(await_return(snapshot, &host));
    }
    Ok(Plan { subject: host.to_string(), steps, ..Plan::default() })
}

/// Why the host must not go down now, or with `for_good` why it never could.
pub fn obstacle(
    snapshot: Snapshot<'_>,
    host: &HostName,
    host_op: &HostOp,
    for_good: bool,
) -> Option<String> {
    let state = snapshot.state;
    if !for_good && snapshot.host_state(host) != HostState::Up {
        return Some(format!("it is {}, and stays pending", word(&snapshot.host_state(host))));
    } else if host_op.in_place {
        return None;
    }
    let controls = state.roster.iter().flat_map(|roster| &roster.controls).map(|peer| &peer.name);
    if controls.clone().any(|other| other == host) {
        let is_away = |host| state.is_leaving(host) && state.cordon(host) != Some(Cordon::Drained);
        let mut others = controls.clone().filter(|other| *other != host && !for_good);
        let is_leased = || {
            state
                .instances
                .values()
                .filter_map(|instance| instance.grant.as_ref())
                .any(|grant| grant.resolved.lease.is_some())
        };
        if let Some(other) = others.find(|other| {
            is_away(other) || !(snapshot.holds_store(other) || snapshot.can_spare(host))
        }) {
            return Some(format!("the control host {other} is away"));
        } else if host_op.reboot && !host_op.force && controls.count() < 3 && is_leased() {
            return Some(
                "leased services would stop without it, unless you run `drover lease suspend`"
                    .into(),
            );
        }
    }
    service_obstacle(snapshot, host, for_good).filter(|_| !host_op.force)
}
