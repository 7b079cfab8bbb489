//! Simulated resources, which keep the promises of the real drivers: actions on a resource run one
//! at a time, continue when their daemon dies, and are ended by a stop.

use std::time::Duration;

use drover_core::{Input, guard};
use drover_model::{
    Action, Driver, EndpointsByService, Epoch, Failure, HostName, InstanceId, Lifetime, Operation,
    Outcome, Part, ResourceName, ResourceRole, ServiceName, Task, Value, score_attribute,
};

use crate::machine::{self, Machine};
use crate::oracle::{Excuse, life, overlap, replicas, revisions};
use crate::simulation::{Id, Simulation};
use crate::{Conduct, Fault, databases, faults, findings, network, operator};

#[derive(Clone)]
pub struct Running {
    pub epoch: Epoch,
    /// The resource's exit is noticed at once, as a process's is.
    pub watched: bool,
    /// The resource still runs, but is reported as gone.
    pub hidden: bool,
    /// What the resource's files held when it last read them.
    pub files: Vec<Value>,
    /// The epoch of the primary that it replicates from.
    pub follows: Option<Epoch>,
    /// The host that it would copy from, whatever comes up there.
    pub upstream: Option<HostName>,
    /// It reports its position, and `databases` has its data.
    pub is_database: bool,
    /// What its templates were last rendered from.
    pub endpoints: EndpointsByService,
}

/// An action under way.
#[derive(Clone)]
pub struct Pending {
    serial: u64,
    key: (InstanceId, ResourceName),
    action: Action,
    ends: Duration,
    will_work: bool,
}

/// A primary and its replica share one resource, so their actions queue under the same key.
fn replica_key(task: &Task) -> (InstanceId, ResourceName) {
    (task.instance.with(Part::Main, task.instance.number), task.resource.name.clone())
}

/// The keys that end together: ending a replica ends its promotion first.
fn with_promotion((id, name): (InstanceId, ResourceName)) -> [(InstanceId, ResourceName); 2] {
    let part = if id.part == Part::Main { Part::Primary } else { id.part };
    [(id.with(part, id.number), name.clone()), (id, name)]
}

fn primary_told(task: &Task) -> Option<Epoch> {
    task.around.peers.as_ref()?.epoch
}

fn files_of(task: &Task) -> Vec<Value> {
    task.resource.files.iter().map(|file| file.content.clone()).collect()
}

impl Machine {
    /// Whether an action that will work is under way, other than a check or a probe.
    pub fn is_making_progress(&self) -> bool {
        self.pending.iter().any(|pending| {
            pending.will_work && !matches!(pending.action, Action::Check | Action::Probe)
        })
    }

    pub fn is_starting_or_stopping(&self) -> bool {
        self.pending.iter().any(|pending| !matches!(pending.action, Action::Check | Action::Probe))
    }
}

pub fn drive(sim: &mut Simulation, host: Id, mut task: Task, by_guard: bool) {
    task.instance.service = sim.oracle.known_as(&task.instance.service).clone();
    let key = replica_key(&task);
    let serial = sim.next_serial();
    let conduct = conduct(sim, host, &task);
    if !sim.is_rehearsal() {
        revisions::run_version(sim, host, &task);
    }
    let limit = task.timeout();
    let takes = match conduct {
        Some(Conduct::Hang) => limit,
        Some(Conduct::Late) => sim.up_to(limit),
        // The measured times are those of starts that have worked.
        Some(Conduct::Fail) if sim.is_rehearsal() && task.action == Action::Start => {
            sim.millis(100)
        }
        _ if let Some(time) =
            sim.times.as_ref().and_then(|times| times.of(&sim.oracle.specs, &task)) =>
        {
            time
        }
        _ => {
            sim.millis(if matches!(task.action, Action::Check | Action::Probe) { 10 } else { 100 })
        }
    };
    if task.action == Action::Leave {
        sim.machines[host].pending.retain(|other| other.key != key || other.action.is_stop());
    } else if task.action.is_stop() {
        let overtaken = |other: &mut Pending| {
            other.key == key && (task.around.replaces_stop || !other.action.is_stop())
        };
        if sim.machines[host]
            .pending
            .extract_if(.., overtaken)
            .filter(|other| other.action == Action::Start)
            .count()
            > 0
        {
            sim.reach("a stop overtakes a start");
        }
        overlap::excuse(sim, host, Excuse::Lease(task.instance.service.clone()), task.epoch);
    }
    let machine = &mut sim.machines[host];
    let turn = machine
        .pending
        .iter()
        .filter(|other| other.key == key)
        .map(|other| other.ends)
        .fold(sim.now, Duration::max);
    machine.pending.push(Pending {
        serial,
        key: key.clone(),
        action: task.action,
        ends: turn + takes,
        will_work: conduct.is_none(),
    });
    if !by_guard {
        machine.tasks.insert((task.epoch, key.1), serial);
    }
    // A start takes effect at its beginning or at its end, since each is worse in some race.
    let may_hold = conduct.is_none() || sim.scenario.heal;
    if sim.is_rehearsal() {
        stop_serving(sim, host, &task);
    } else if task.action == Action::Start && turn == sim.now && may_hold && sim.chance(50) {
        bring_up(sim, host, &task);
    }
    let life = if by_guard {
        sim.machines[host].guard.as_ref().map(|guard| guard.life)
    } else {
        machine::daemon_life(sim, host)
    };
    sim.on_host(host, turn + takes - sim.now, move |world| {
        let revoked =
            world.machines[host].pending.extract_if(.., |pending| pending.serial == serial).count()
                == 0;
        let outcome = if revoked {
            Outcome::Failed(Failure::new("a stop overtook it"))
        } else {
            let outcome = finish(world, host, &task, conduct);
            findings::with_findings(world, host, &task, outcome)
        };
        let epoch = task.epoch;
        let action = task.action;
        let machine = &world.machines[host];
        if by_guard && machine.guard.as_ref().map(|guard| guard.life) == life {
            machine::tell_guard(world, host, guard::Input::Performed(epoch));
        } else if !by_guard && machine::daemon_life(world, host) != life {
            world.reach("an action outlives its daemon");
        } else if machine.tasks.get(&(epoch, task.resource.name)) == Some(&serial) {
            machine::tell_daemon(
                world,
                host,
                Duration::ZERO,
                Input::Performed { epoch, action, outcome },
            );
        }
    });
}

/// In a rehearsal, a resource serves nobody from the beginning of its stop.
fn stop_serving(sim: &mut Simulation, host: Id, task: &Task) {
    let key = (task.instance.clone(), task.resource.name.clone());
    if let Some(running) =
        sim.machines[host].running.get_mut(&key).filter(|_| task.action.is_stop())
    {
        running.hidden = true;
        overlap::observe(sim, host, &task.instance);
    }
}

fn conduct(sim: &Simulation, host: Id, task: &Task) -> Option<Conduct> {
    if !sim.is_rehearsal() && revisions::is_broken(task) {
        return Some(Conduct::Fail);
    }
    let here = sim.active.iter().filter(|active| active.covers(host));
    here.filter(|active| {
        active.service.as_ref().is_none_or(|service| *service == task.instance.service)
    })
    .find_map(|active| match active.fault {
        Fault::Driver { action, conduct }
            if action == task.action
                && active.resource.iter().all(|name| *name == task.resource.name) =>
        {
            Some(conduct)
        }
        _ => None,
    })
}

fn finish(sim: &mut Simulation, host: Id, task: &Task, conduct: Option<Conduct>) -> Outcome {
    let key = (task.instance.clone(), task.resource.name.clone());
    let is_here = sim.machines[host].running.get(&key).is_some_and(|running| !running.hidden);
    score(sim, host, task, conduct);
    let_go(sim, host, task);
    match (task.action, conduct) {
        (Action::MigrateTo, _) => migrate(sim, host, task, conduct),
        _ if !sim.is_rehearsal() && revisions::is_rejected(task) => Outcome::Failed(Failure {
            severity: drover_model::Severity::Fatal,
            ..Failure::new("its file is rejected")
        }),
        (_, Some(Conduct::Hang)) => Outcome::Failed(Failure::new("it timed out")),
        (_, Some(Conduct::Fail)) => {
            Outcome::Failed(Failure { exit_code: Some(1), ..Failure::new("it exited with code 1") })
        }
        (Action::Start, Some(Conduct::Lie)) => Outcome::Up,
        (Action::Promote, _) if !sim.machines[host].running.contains_key(&replica_key(task)) => {
            Outcome::Failed(Failure::new("no replica runs here"))
        }
        (Action::MigrateFrom | Action::Reload, _) if !is_here => {
            Outcome::Failed(Failure::new("it is not here"))
        }
        (Action::Reload, _) => {
            sim.machines[host].running.entry(key).and_modify(|running| {
                running.files = files_of(task);
                running.endpoints = task.around.endpoints.clone();
            });
            Outcome::Up
        }
        (Action::Provision | Action::Unprovision, _) => {
            life::provision(sim, host, task);
            Outcome::Up
        }
        (Action::Notify | Action::Run, _) => Outcome::Up,
        (Action::Follow | Action::Leave, _) if !is_here => Outcome::Down(None),
        (Action::Seed, _) if !is_here => Outcome::Failed(Failure::new("it is not running")),
        (Action::Follow, _) if !task.resource.reports_position() => follow(sim, host, task),
        (Action::Follow | Action::Leave | Action::Seed, _) => databases::act(sim, host, task),
        // As `postgres` does, such a primary is demoted by stopping it.
        (Action::Demote, None | Some(Conduct::Late)) if task.resource.reports_position() => {
            let end = databases::last_position(sim, host, &task.instance.service);
            take_down(sim, host, replica_key(task));
            end.map_or(Outcome::Down(None), Outcome::DemotedAt)
        }
        (Action::Start | Action::Promote | Action::MigrateFrom, _) => {
            bring_up(sim, host, task);
            Outcome::Up
        }
        (Action::Stop | Action::Demote, Some(Conduct::Lie)) => {
            for key in with_promotion(key) {
                sim.machines[host].running.entry(key).and_modify(|running| running.hidden = true);
            }
            Outcome::Down(None)
        }
        (Action::Stop | Action::Demote, _) => {
            take_down(sim, host, key);
            Outcome::Down(None)
        }
        (Action::Check | Action::Probe, _) if is_here => Outcome::Up,
        (Action::Check | Action::Probe, _) => Outcome::Down(None),
    }
}

/// Points a replica at its primary, which fails unless that primary really runs.
fn follow(sim: &mut Simulation, host: Id, task: &Task) -> Outcome {
    let mut copies = sim.machines.iter().flat_map(|machine| machine.running.values());
    let Some(primary) = primary_told(task).filter(|epoch| copies.any(|copy| copy.epoch == *epoch))
    else {
        sim.reach("a replica cannot reach its primary");
        return Outcome::Failed(Failure::new("the primary does not answer"));
    };
    let replica = sim.machines[host].running.get_mut(&replica_key(task));
    if replica
        .and_then(|replica| replica.follows.replace(primary))
        .is_some_and(|old| old != primary)
    {
        sim.reach("a replica is brought to a new primary");
    }
    let upstream = task.around.peers.as_ref().and_then(|peers| peers.primary.clone());
    let replica = sim.machines[host].running.entry(replica_key(task));
    replica.and_modify(|replica| replica.upstream = upstream);
    replicas::note_following(sim, host, primary);
    Outcome::Up
}

/// Has a database's copy take writes from the primary on this host and of this epoch, or from none.
pub fn point_at(sim: &mut Simulation, host: Id, task: &Task, primary: Option<(Id, Epoch)>) {
    let upstream = primary.map(|(primary, _)| sim.machines[primary].name().clone());
    sim.machines[host].running.entry(replica_key(task)).and_modify(|copy| {
        copy.upstream = upstream;
        copy.follows = primary.map(|(_, epoch)| epoch);
    });
}

/// Makes a replica stop copying from a primary of whose demotion it is told.
fn let_go(sim: &mut Simulation, host: Id, task: &Task) {
    let replica = sim.machines[host].running.get_mut(&replica_key(task));
    if let Some((replica, notice)) = replica.zip(task.around.notice.as_ref()) {
        replica.upstream.take_if(|upstream| notice.is_of_a_former_primary(upstream));
    }
}

/// Scores a replica. The simulated agent knows nothing of its data, and finds every replica fit.
fn score(sim: &mut Simulation, host: Id, task: &Task, conduct: Option<Conduct>) {
    let is_unscored = task.around.peers.as_ref().is_some_and(|peers| peers.unscored);
    let is_replica =
        task.instance.part == Part::Main && task.resource.role == ResourceRole::Promotable;
    if is_replica
        && is_unscored
        && conduct.is_none()
        && matches!(task.action, Action::Start | Action::Check)
    {
        let name =
            score_attribute(sim.oracle.specs.name_on_hosts(&task.instance.service), &task.resource);
        let value = Some("5".into());
        let host = sim.machines[host].name().clone();
        operator::command(
            sim,
            Operation::Attribute { host, lifetime: Lifetime::Reboot, name, value },
        );
    }
}

/// A migration that reports a failure may have worked all the same.
fn migrate(sim: &mut Simulation, host: Id, task: &Task, conduct: Option<Conduct>) -> Outcome {
    let key = replica_key(task);
    let is_sound = matches!(conduct, None | Some(Conduct::Late));
    let target = task.around.partner.as_ref().and_then(|partner| network::host_named(sim, partner));
    let target = target.filter(|target| {
        sim.machines[*target].powered
            && !faults::is_paused(sim, *target, Fault::PauseHost)
            && !network::is_cut(sim, host, *target)
    });
    let goes = (is_sound || sim.chance(50))
        && sim.machines[host].running.get(&key).is_some_and(|running| !running.hidden);
    let Some((target, running)) = target
        .filter(|_| goes)
        .and_then(|target| Some((target, take_down(sim, host, key.clone())?)))
    else {
        return Outcome::Failed(Failure::new("the migration broke off"));
    };
    sim.machines[target].running.insert(key, running);
    overlap::audit_arrival(sim, host, target, task);
    overlap::observe(sim, target, &task.instance);
    sim.reach(if is_sound {
        "an instance migrates live"
    } else {
        "a migration that failed has worked"
    });
    if is_sound { Outcome::Up } else { Outcome::Failed(Failure::new("its outcome is unknown")) }
}

fn bring_up(sim: &mut Simulation, host: Id, task: &Task) {
    let key = (task.instance.clone(), task.resource.name.clone());
    let watched = matches!(task.resource.driver, Driver::Process(_) | Driver::Postgres(_));
    let before = sim.machines[host].running.remove(&key);
    let files = before
        .as_ref()
        .filter(|running| !running.hidden && running.epoch.0 > 0)
        .map_or_else(|| files_of(task), |running| running.files.clone());
    let is_database = task.resource.reports_position();
    let follows =
        before.as_ref().map_or(primary_told(task).filter(|_| !is_database), |copy| copy.follows);
    follows.into_iter().for_each(|primary| replicas::note_following(sim, host, primary));
    let upstream = before.as_ref().and_then(|copy| copy.upstream.clone());
    let endpoints = before.as_ref().map_or(&task.around.endpoints, |copy| &copy.endpoints).clone();
    sim.machines[host].running.insert(
        key,
        Running {
            epoch: task.epoch,
            watched,
            hidden: false,
            files,
            follows,
            upstream,
            is_database,
            endpoints,
        },
    );
    if before.is_none() {
        if is_database && task.action == Action::Promote {
            databases::promote(sim, host, task);
        }
        replicas::audit_restart(sim, host, task);
        overlap::audit_start(sim, host, task);
    }
    overlap::observe(sim, host, &task.instance);
}

pub fn take_down(
    sim: &mut Simulation,
    host: Id,
    key: (InstanceId, ResourceName),
) -> Option<Running> {
    let [promotion, own] = with_promotion(key).map(|key| {
        let running = sim.machines[host].running.remove(&key);
        overlap::observe(sim, host, &key.0);
        running
    });
    own.or(promotion)
}

/// Ends the service's last resource here, or all of them.
pub fn crash_service(
    sim: &mut Simulation,
    host: Id,
    service: Option<&ServiceName>,
    resource: Option<&ResourceName>,
    all: bool,
) {
    let keys = sim.machines[host].running.keys().filter(|(id, name)| {
        service.is_none_or(|service| id.service == *service)
            && resource.is_none_or(|resource| name == resource)
    });
    let keys = keys.rev().filter(|(id, _)| all || resource.is_some() || id.part == Part::Main);
    for key in keys
        .take(if all || resource.is_some() { usize::MAX } else { 1 })
        .cloned()
        .collect::<Vec<_>>()
    {
        if let Some(Running { epoch, watched: true, .. }) = take_down(sim, host, key) {
            machine::tell_daemon(sim, host, Duration::ZERO, Input::Exited(epoch));
        }
    }
}

/// Starts, under no grant, whatever of the service can exist outside Drover.
pub fn start_by_hand(sim: &mut Simulation, host: Id, service: &ServiceName) {
    let instance = service.instance(0);
    let resources = sim.oracle.resources_of(service);
    for resource in resources
        .iter()
        .filter(|resource| resource.exists_outside() && resource.belongs_to(Part::Main))
    {
        let running = Running {
            epoch: Epoch::default(),
            watched: false,
            hidden: false,
            files: Vec::new(),
            follows: None,
            upstream: None,
            is_database: false,
            endpoints: EndpointsByService::new(),
        };
        sim.machines[host]
            .running
            .entry((instance.clone(), resource.name.clone()))
            .or_insert(running);
    }
    overlap::observe(sim, host, &instance);
}
