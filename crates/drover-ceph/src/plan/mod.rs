//! Compares the specs with the daemons that there are, and says what to do next.

mod drives;
mod schedule;

use drover_import::cephadm::Kind;
use drover_model::{Spec, SpecId, State};

use crate::errors::Result;
use crate::render::{self, Rendering, ceph, shared};
use crate::state::{CephState, Daemon};
use crate::task::{Layout, Task};
use schedule::Schedule;

pub use drives::layouts;
pub use schedule::schedule;

/// The order in which services are deployed: each needs those before it.
const ORDER: [&str; 9] = ["mon", "mgr", "crash", "osd", "mds", "rgw", "nfs", "iscsi", "ingress"];

#[derive(Default)]
pub struct Plan {
    /// The schedule of each service, by service name.
    pub schedules: Vec<(String, Schedule)>,
    pub osds: Vec<Layout>,
    /// The tasks of one group follow each other, and no group needs another.
    pub groups: Vec<Vec<Task>>,
    pub notes: Vec<String>,
}

/// How a daemon's stored specs differ from what they should be.
#[derive(PartialEq)]
pub enum Drift {
    None,
    Harmless,
    Restart,
}

pub fn drift(state: &CephState, wanted: &Rendering) -> Drift {
    let Some(service) = state.specs.services.get(&wanted.service.name) else {
        return Drift::Restart;
    };
    let has_files = state.specs.configs.get(&wanted.config.name) == Some(&wanted.config);
    match () {
        _ if service.resources != wanted.service.resources => Drift::Restart,
        _ if !has_files && !wanted.reloads => Drift::Restart,
        _ if has_files && is_stored(state, &Spec::Service(wanted.service.clone())) => Drift::None,
        _ => Drift::Harmless,
    }
}

fn is_stored(state: &CephState, spec: &Spec) -> bool {
    let mut stored = state.specs.get(&spec.id());
    if let Some(Spec::Service(service)) = &mut stored {
        service.status = None;
    }
    stored.as_ref() == Some(spec)
}

/// The specs that can be stored, and those that can be deleted, without restarting a daemon.
pub fn refreshment(state: &CephState) -> Result<(Vec<Spec>, Vec<SpecId>)> {
    let mut put = shared::shared(state)?;
    let ids: Vec<_> = put.iter().map(Spec::id).collect();
    let services = state.specs.services.keys().filter(|service| shared::is_shared(service));
    let stale = services.cloned().map(SpecId::Service).filter(|id| !ids.contains(id)).collect();
    put.retain(|spec| !is_stored(state, spec));
    let stays = |daemon: &&Daemon| {
        let is_removed = state.services.get(&daemon.service).is_some_and(|stored| stored.removed);
        state.hosts.contains_key(&daemon.host) && (daemon.is_ceph() || !is_removed)
    };
    for daemon in state.daemons.values().filter(stays) {
        let wanted = render::daemon(state, daemon)?;
        if drift(state, &wanted) == Drift::Harmless {
            put.extend(wanted.specs());
        }
    }
    Ok((put, stale))
}

pub fn plan(state: &CephState) -> Result<Plan> {
    let mut plan = Plan::default();
    let mut ahead = state.clone();
    let names = state.services.keys().chain(state.daemons.values().map(|daemon| &daemon.service));
    let mut names: Vec<_> = names.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let rank = |name: &str| ORDER.iter().position(|text| name.split('.').next() == Some(text));
    names.sort_by_key(|name| rank(name).unwrap_or(ORDER.len()));
    for name in names {
        let stored = state.services.get(name);
        if let Some(stored) = stored
            && state.applied.get(name).cloned().unwrap_or_default() != ceph::options(stored)
        {
            plan.groups.push(vec![Task::Configure(name.clone())]);
        }
        let mut schedule = Schedule::default();
        match stored.map(|stored| (stored, &stored.spec.kind)) {
            Some((held, _)) if state.is_over(held) => {
                plan.groups.push(vec![Task::Forget(name.clone())])
            }
            Some((held, _)) if held.removed => {
                schedule.remove = state.of_service(name).cloned().collect()
            }
            Some((held, _)) if held.spec.unmanaged => {}
            Some((held, Kind::Osd(group))) => {
                let new = layouts(state, &held.spec, group, &plan.osds, &mut plan.notes);
                plan.groups.extend(new.iter().map(|layout| vec![Task::MakeOsd(layout.clone())]));
                plan.osds.extend(new);
            }
            Some((held, _)) => schedule = self::schedule(&mut ahead, &held.spec, &mut plan.notes),
            None => {}
        }
        plan.tend(state, name, &schedule)?;
        plan.schedules.push((name.clone(), schedule));
    }
    let (put, stale) = refreshment(state)?;
    if !(put.is_empty() && stale.is_empty()) {
        plan.groups.push(vec![Task::Refresh]);
    }
    Ok(plan)
}

impl Plan {
    pub fn sheds(&self, daemon: &str) -> bool {
        self.groups.iter().flatten().any(|task| matches!(task, Task::Shed(name) if name == daemon))
    }

    fn tend(
        &mut self,
        state: &CephState,
        name: &str,
        Schedule { add, remove, .. }: &Schedule,
    ) -> Result {
        // A gateway makes its pools as it starts, which it cannot without OSDs.
        let needs_osds =
            |daemon: &Daemon| matches!(&*daemon.kind, "rgw" | "nfs" | "iscsi" | "haproxy");
        if add.iter().any(needs_osds)
            && state.of_kind("osd").all(|daemon| state.state(daemon) != Some(State::Up))
        {
            self.notes.push(format!("{name} starts once there are OSDs"));
        } else {
            self.groups.extend(add.iter().map(|daemon| Task::launch(daemon, true)));
        }
        let staying = state
            .of_service(name)
            .filter(|daemon| !remove.contains(daemon) && state.is_reachable(daemon));
        let is_sound = |daemon: &Daemon| {
            matches!(state.state(daemon), None | Some(State::Up | State::Stopped))
        };
        let mut outdated = Vec::new();
        let mut broken = None;
        for daemon in staying.filter(|daemon| !state.removals.contains_key(&daemon.name())) {
            match drift(state, &render::daemon(state, daemon)?) {
                Drift::Restart => outdated.push(daemon),
                _ if !is_sound(daemon) => broken = Some(daemon.name()),
                _ => {}
            }
        }
        // A change that broke one daemon would break the next, so running daemons are left alone.
        let is_harmless = |daemon: &Daemon| state.state(daemon) != Some(State::Up);
        if let Some(broken) = &broken {
            if !(remove.is_empty() && outdated.iter().all(|daemon| is_harmless(daemon))) {
                self.notes.push(format!(
                    "the other daemons of {name} stay as they are while {broken} is not up"
                ));
            }
            outdated.retain(|daemon| is_harmless(daemon));
        }
        let (harmless, running): (Vec<_>, _) =
            outdated.into_iter().partition(|daemon| is_harmless(daemon));
        self.groups.extend(harmless.iter().map(|daemon| Task::launch(daemon, false)));
        if harmless.is_empty() {
            self.groups.extend(running.first().map(|daemon| Task::launch(daemon, false)));
        }
        if add.is_empty() && broken.is_none() {
            let is_gone = |daemon: &&Daemon| {
                state.hosts.get(&daemon.host).is_none_or(|member| {
                    matches!(
                        member.state,
                        drover_model::HostState::Up | drover_model::HostState::Fenced
                    )
                })
            };
            let shed = |daemon: &Daemon| Task::Shed(daemon.name()).then_scrap(state, daemon);
            self.groups.extend(remove.iter().filter(is_gone).map(shed));
        }
        Ok(())
    }
}
