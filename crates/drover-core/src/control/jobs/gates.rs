//! Whether an instance, or all that a host runs, may stop now for planned work.

use std::time::Duration;

use drover_model::*;
use serde_json::json;

use super::calls::{Collected, account};
use super::hooks::invocation;
use super::runner::Work;
use crate::control::plan::refused;
use crate::control::reason::Reason;
use crate::control::situation::Situation;
use crate::control::world::World;
use crate::placement::Lifted;
use crate::record::Grant;

const GATE_TIMEOUT: Span = Span::seconds(30);
const GATE_PAUSE: Duration = Duration::from_secs(2);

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
            situation.has_other_host(id, host)
                || (for_good && world.absent_hosts().next().is_some())
        };
        let is_primary = view.primary_of(name).is_some_and(|it| it.host == *host);
        let (spare, shortage) = situation.spare(spec);
        if view.is_partly_frozen(name) {
            Some(format!("{name} is frozen, and would stay down"))
        } else if needs_host && !has_host() {
            let room = world.room(spec).without(Lifted::Instance(id.number));
            Some(format!("{name} has no other host to run on: {}", room.explain()))
        } else if for_good {
            ensure_rollable(spec).err().map(|it| it.message)
        } else if is_primary && situation.successor(spec, Some(host)).is_none() {
            Some(format!("no other replica of {name} is fit for promotion"))
        } else {
            (spare < here && elsewhere()).then_some(shortage)
        }
    })
}

impl Work<'_, '_> {
    /// The word of the service's own command, once there is one.
    pub(super) fn ok_to_stop(
        &mut self,
        spec: &Service,
        id: &InstanceId,
        grant: &Grant,
    ) -> Option<Result<(), String>> {
        let (Some(command), topic) = (&spec.ok_to_stop, format!("gate {}", spec.name)) else {
            return Some(Ok(()));
        };
        let pause = format!("pause {}", spec.name);
        match self.collect(&topic) {
            // An answer about another grant, or one that has lain here, says nothing of now.
            Collected::Over(call, _)
                if call.invocation.env.get("DROVER_EPOCH") != Some(&grant.epoch.to_string())
                    || self.has_lasted(&topic, call.serial.0, GATE_TIMEOUT.0 + GATE_PAUSE) => {}
            Collected::Over(_, Answer::Passed(_)) => return Some(Ok(())),
            Collected::Over(_, failed @ Answer::Failed(_)) => {
                let why =
                    format!("ok_to_stop refuses {id} on {}: {}", grant.host, account(&failed));
                self.reset(&pause);
                self.hold_up(spec.name.as_str(), &why);
                return Some(Err(why));
            }
            Collected::Absent
                if !self.job.work.blocked.contains_key(spec.name.as_str())
                    || self.has_lasted(&pause, 0, GATE_PAUSE) =>
            {
                let mut facts = self.facts();
                (facts["service"], facts["instance"], facts["epoch"]) =
                    (json!(spec.name), json!(id.number), json!(grant.epoch));
                self.call(
                    &topic,
                    &grant.host,
                    invocation(self.world, command, GATE_TIMEOUT, &grant.host, facts),
                );
                self.since(&topic, self.draft.head.epoch.0);
            }
            _ => {}
        }
        None
    }

    /// The first service on the host whose `ok_to_stop` has not agreed, with its refusal if that is new.
    pub(super) fn consult_services(
        &mut self,
        host: &HostName,
    ) -> Option<(ServiceName, Option<String>)> {
        let view = self.world.view;
        for (id, grant) in
            view.grants_on(host).filter(|(id, it)| id.part == Part::Main && it.serves())
        {
            let spec = view.specs.own_service(&id.service).filter(|it| it.ok_to_stop.is_some());
            let Some(spec) = spec.filter(|_| !self.is_settled(&id.to_string())) else { continue };
            match self.ok_to_stop(spec, id, grant) {
                Some(Ok(())) => self.settle(id),
                other => return Some((spec.name.clone(), other.and_then(Result::err))),
            }
            self.unblock(spec.name.as_str());
        }
        None
    }
}

impl Situation<'_> {
    /// How many more instances may stop now, and why no more may.
    pub(super) fn spare(&self, spec: &Service) -> (usize, String) {
        let (world, view) = (self.world, self.world.view);
        let instances =
            || view.instances_of(self.name).filter(|(id, its)| self.spec_for(id, its).is_some());
        let grants = || instances().filter_map(|(_, its)| its.grant.as_ref());
        let up = grants()
            .filter(|it| world.serves(it) && !it.restart && !view.is_leaving(&it.host))
            .count();
        let count =
            instances().filter(|(_, its)| its.grant.is_some() || its.booking.is_some()).count();
        let (floor, down) = (spec.floor(count), instances().count() - up);
        match spec.rollout.max_unavailable.map(|most| (most as usize).saturating_sub(down)) {
            Some(spare) if spare < up.saturating_sub(floor) => (
                spare,
                format!("{} has {down} down, and its max_unavailable allows no more", self.name),
            ),
            _ => (
                up.saturating_sub(floor),
                format!("{} has {up} up, and its minimum is {floor}", self.name),
            ),
        }
    }

    /// An instance that is on its way up or down. A batch begins only when none is.
    pub(super) fn unsettled(&self) -> Option<String> {
        let (id, reason) = self.in_motion().next()?;
        Some(format!("{id} has not settled: {reason}"))
    }

    pub(super) fn in_motion(&self) -> impl Iterator<Item = (InstanceId, Reason)> {
        let instances = self.instances().into_iter().filter(|(id, _)| id.part == Part::Main);
        instances.filter_map(|(id, its)| {
            let reason = self.decide(&id, its).reason;
            let is_moving = matches!(
                reason,
                Reason::Placing
                    | Reason::Probing(_)
                    | Reason::AwaitsTurn
                    | Reason::Starting(_)
                    | Reason::Stopping(..)
                    | Reason::Released(..)
                    | Reason::Notifying(_)
            );
            is_moving.then_some((id, reason))
        })
    }
}
