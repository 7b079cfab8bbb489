//! Says whether the cluster can do without a host, or a service without one of its instances.

use drover_model::{Aside, Error, HostName, Part, Service, Topology};

use super::plan::refused;
use crate::reconcile::Situation;
use crate::reconcile::availability;
use crate::reconcile::primary;
use crate::schedule::Lifted;
use crate::snapshot::World;

pub fn ensure_rollable(spec: &Service) -> Result<(), Error> {
    match spec.floor(spec.target() as usize) {
        floor if floor >= spec.target().max(2) as usize => Err(refused(format!("{} keeps all of its {floor} instances up, so none could ever stop for a restart", spec.name))
            .help("nothing was changed; lower `replicas.min`, or allow an exception with `rollout.max_unavailable`")),
        _ => Ok(()),
    }
}

/// Why the cluster cannot do without the host. A drained one stays up, and keeps its vote.
pub fn indispensable(world: World<'_>, host: &HostName, aside: Option<Aside>) -> Option<String> {
    let (view, goes_down) = (world.view, aside != Some(Aside::Drained));
    let controls = view.roster.iter().flat_map(|it| &it.controls).map(|it| &it.name);
    let stays = |it: &&HostName| {
        *it != host
            && world.holds_store(it)
            && view.aside(it) != Some(Aside::Maintenance)
            && view.members[*it].leaving.is_none()
    };
    match goes_down
        && view.is_control(host)
        && controls.clone().filter(stays).count() <= controls.count() / 2
    {
        true => Some("the store would lose its quorum".into()),
        false if world.hearing.lost.contains(host) => None,
        false => service_obstacle(world, host, false),
    }
}

pub fn refusal_to_spare(host: &HostName, aside: Option<Aside>, why: &str) -> Error {
    match aside {
        None => refused(format!("{host} cannot go down: {why}")),
        Some(_) => refused(format!("{host} cannot be spared: {why}"))
            .help("nothing was changed; --force accepts the outage"),
    }
}

pub fn service_obstacle(world: World<'_>, host: &HostName, for_good: bool) -> Option<String> {
    let view = world.view;
    let serving = || view.grants_on(host).filter(|(id, it)| id.part == Part::Main && it.serves());
    serving().find_map(|(id, _)| {
        let (name, situation) = (&id.service, Situation::of(world, &id.service));
        let spec = situation.spec.filter(|it| situation.wanted && !it.redundant)?;
        let here = serving().filter(|(other, _)| other.service == *name).count();
        let elsewhere = || {
            view.grants_of(name).any(|(_, it)| {
                it.host != *host && (for_good || world.serves(it) && !view.is_leaving(&it.host))
            })
        };
        let needs_host =
            !spec.resources.is_empty() && (spec.topology == Topology::Failover || !elsewhere());
        let has_host = || {
            availability::has_other_host(&situation, id, host)
                || (for_good && world.absent_hosts().next().is_some())
        };
        let is_primary = view.primary_of(name).is_some_and(|it| it.host == *host);
        let (spare, shortage) = availability::spare(&situation, spec);
        if view.is_partly_frozen(name) {
            Some(format!("{name} is frozen, and would stay down"))
        } else if needs_host && !has_host() {
            let room = world.room(spec).without(Lifted::Instance(id.number));
            Some(format!("{name} has no other host to run on: {}", room.explain()))
        } else if for_good {
            ensure_rollable(spec).err().map(|it| it.message)
        } else if is_primary && primary::successor(&situation, spec, Some(host)).is_none() {
            Some(format!("no other replica of {name} is fit for promotion"))
        } else {
            (spare < here && elsewhere()).then_some(shortage)
        }
    })
}
