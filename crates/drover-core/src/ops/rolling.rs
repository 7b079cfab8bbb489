//! Plans a rolling reboot, or a command that runs on one host after another.

use std::collections::BTreeSet;

use drover_model::{
    Aside, Claim, Error, ErrorKind, HostName, HostState, LockLevel, Step, Visit, listed, word,
};

use super::disruption::service_obstacle;
use super::hosts::await_return;
use super::plan::{Plan, find_host, refused};
use crate::commit::size_of;
use crate::snapshot::World;

const MOST_AT_ONCE: u32 = 100;
const LONGEST_COMMAND: usize = 16 << 10;

/// With its command filled in.
fn checked(world: World<'_>, hosts: &[HostName], visit: &Visit) -> Result<Visit, Error> {
    let (mut visit, bad) = (visit.clone(), |why: String| Err(ErrorKind::BadInput.because(why)));
    hosts.iter().try_for_each(|host| find_host(world, host))?;
    if visit.command.is_empty() && visit.reboot {
        visit.command = world.view.specs.cluster.reboot_command.clone();
    }
    let levels = world.view.books.fleet.levels.iter().map(|it| it.name.as_str());
    match &visit.by {
        _ if visit.command.is_empty() && visit.reboot => {
            Err(refused("Drover does not know how to reboot a host")
                .help("give the Cluster spec a `reboot_command`, or add `-- COMMAND`"))
        }
        _ if visit.command.is_empty() || size_of(&visit.command) > LONGEST_COMMAND => {
            bad(format!("give a command of at most {} KiB", LONGEST_COMMAND >> 10))
        }
        _ if visit.reboot && visit.in_place => {
            bad("services cannot stay in place through a reboot".into())
        }
        _ if !(1..=MOST_AT_ONCE).contains(&visit.batch) => {
            bad(format!("a batch has 1 to {MOST_AT_ONCE} hosts"))
        }
        _ if visit.deadline.0.is_zero() => bad("the deadline must be above zero".into()),
        Some(level) if levels.clone().all(|it| it != level) => {
            Err(Error::unknown("level", level, levels).or_see("drover export"))
        }
        _ => Ok(visit),
    }
}

pub fn plan_tour(world: World<'_>, named: &[HostName], visit: &Visit) -> Result<Plan, Error> {
    let visit = checked(world, named, visit)?;
    let all = world.view.hosts().map(|(host, _)| host).filter(|_| named.is_empty());
    let mut hosts: Vec<_> =
        named.iter().chain(all).collect::<BTreeSet<_>>().into_iter().cloned().collect();
    hosts.sort_by_cached_key(|host| visit.by.as_ref().map(|level| world.domain(host, level)));
    if let Some((host, why)) =
        hosts.iter().find_map(|host| Some((host, obstacle(world, host, &visit, true)?)))
    {
        return Err(refused(format!("{host} cannot go down: {why}"))
            .help("nothing was changed; leave that host out, or accept the outage with --force"));
    }
    Ok(Plan {
        subject: listed(&hosts),
        steps: vec![Step::Tour { hosts, visit }],
        ..Plan::default()
    })
}

pub fn plan_visit(
    world: World<'_>,
    hosts: &[HostName],
    visit: &Visit,
    held: &[Claim],
) -> Result<Plan, Error> {
    let (visit, view) = (checked(world, hosts, visit)?, world.view);
    let is_held = |host: &&HostName| held.iter().any(|it| it.lock == LockLevel::Host.lock(host));
    let host = hosts
        .iter()
        .find(is_held)
        .or(hosts.first())
        .ok_or(ErrorKind::BadInput.because("name a host"))?
        .clone();
    let boot = view.members[&host].boot.clone().filter(|_| visit.reboot);
    if visit.reboot && boot.is_none() {
        return Err(refused(format!("{host} has yet to settle after a cold start")));
    }
    let mut steps = vec![Step::Run { host: host.clone(), visit: visit.clone(), boot }];
    if !visit.in_place {
        steps.splice(
            ..0,
            [
                Step::Gate { host: host.clone(), visit },
                Step::HandOver { host: host.clone(), boot: None },
            ],
        );
        steps.push(Step::Readmit { host: host.clone() });
        steps.extend(await_return(world, &host));
    }
    Ok(Plan { subject: host.to_string(), steps, ..Plan::default() })
}

/// Why the host must not go down now, or with `for_good` why it never could.
pub fn obstacle(
    world: World<'_>,
    host: &HostName,
    visit: &Visit,
    for_good: bool,
) -> Option<String> {
    let view = world.view;
    if !for_good && world.state(host) != HostState::Up {
        return Some(format!("it is {}, and stays pending", word(&world.state(host))));
    } else if visit.in_place {
        return None;
    }
    let controls = view.roster.iter().flat_map(|it| &it.controls).map(|it| &it.name);
    if controls.clone().any(|it| it == host) {
        let is_away = |it| view.is_leaving(it) && view.aside(it) != Some(Aside::Drained);
        let mut others = controls.clone().filter(|it| *it != host && !for_good);
        let is_leased = || {
            view.instances
                .values()
                .filter_map(|its| its.grant.as_ref())
                .any(|it| it.terms.lease.is_some())
        };
        if let Some(other) =
            others.find(|it| is_away(it) || !(world.holds_store(it) || world.can_spare(host)))
        {
            return Some(format!("the control host {other} is away"));
        } else if visit.reboot && !visit.force && controls.count() < 3 && is_leased() {
            return Some(
                "leased services would stop without it, unless you run `drover lease suspend`"
                    .into(),
            );
        }
    }
    service_obstacle(world, host, for_good).filter(|_| !visit.force)
}
