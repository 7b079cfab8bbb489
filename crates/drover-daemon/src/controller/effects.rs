//! Carries out the core's effects. Each returns at once: what takes time goes to the work runtime,
//! and comes back as an input.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drover_core::{Effect, Input, Memory, Readings, Roster, Ticket};
use drover_host::Drivers;
use drover_model::{
    Action, Answer, Epoch, Error, HostId, HostName, Outcome, ProbeAnswer, Receipt, ResourceName,
    Serial, Task,
};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use crate::inbox::Core;
use crate::links::{Frame, Uplinks, frame};
use crate::local::LocalHost;
use crate::maintenance::{LastScan, tasks};
use crate::spawner::{Purpose, Spawner, power};
use crate::state_dir::{ROSTER, StateDir, files};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
const BETWEEN_SWEEPS: Duration = Duration::from_millis(500);
const EXAMINE_EVERY: Duration = Duration::from_secs(5);

pub struct Effects {
    pub local: Arc<LocalHost>,
    pub disks: Arc<LastScan>,
    pub work: Handle,
    pub uplinks: Uplinks,
    /// The links that other hosts have opened to this host.
    pub downlinks: HashMap<HostName, Vec<(HostId, mpsc::Sender<Frame>)>>,
    pub guard: mpsc::Sender<Frame>,
    pub memory: watch::Sender<Option<(Ticket, Memory)>>,
    pub roster: watch::Sender<Option<Roster>>,
    pub waiting: HashMap<Ticket, oneshot::Sender<Result<Receipt, Error>>>,
    pub spawner: Spawner,
    /// The latest task of each resource, which goes on to watch its process.
    pub tasks: BTreeMap<(Epoch, ResourceName), tokio::task::AbortHandle>,
    /// Dropping an entry kills the program that was invoked under that serial.
    pub calls: BTreeMap<Serial, Arc<()>>,
    /// Aborting a probe kills its fence agent.
    pub probes: tokio::task::JoinSet<()>,
}

impl Effects {
    pub fn perform(&mut self, effect: Effect) {
        let core = self.local.core.clone();
        let me = &self.local.host.peer;
        match effect {
            Effect::ToControls(message) => {
                self.uplinks.send(&message);
                if self.local.host.role.votes() {
                    core.input(Input::Up { from: me.name.clone(), link: None, message });
                }
            }
            Effect::ToAgent(host, message) if host == me.name => {
                core.input(Input::Down { from: host, message })
            }
            Effect::ToAgent(host, message) => {
                let links = self.downlinks.entry(host).or_default();
                let frame = frame::encode(&message);
                links.retain(|(_, link)| link.try_send(frame.clone()).is_ok() || !link.is_closed());
            }
            Effect::ToGuard(message) => drop(self.guard.try_send(frame::encode(&message))),
            Effect::Roster(roster) => {
                self.uplinks.follow(Some(&roster));
                if self.local.host.role.votes()
                    && roster.incarnation > self.local.host.incarnation.0
                {
                    self.work.spawn(tasks::stand_down(self.local.clone(), roster.clone()));
                }
                let _within = self.work.enter();
                self.local.records.iter().for_each(|records| records.use_roster(me, &roster));
                self.roster.send_replace(Some(roster));
            }
            Effect::Commit(transaction) => {
                if let Some(records) = self.local.records.clone() {
                    self.work.spawn(async move {
                        core.input(Input::Committed(records.commit(transaction).await))
                    });
                }
            }
            Effect::Perform(task) => {
                let key = (task.epoch, task.resource.name.clone());
                self.tasks.remove(&key).inspect(|earlier| earlier.abort());
                self.tasks.retain(|_, task| !task.is_finished());
                let acting = act(self.spawner.clone(), self.local.drivers.clone(), *task, core);
                self.tasks.insert(key, self.work.spawn(acting).abort_handle());
            }
            Effect::Switch { attempt, launch_by, task } => drop(self.work.spawn(async move {
                let result = power::run(Purpose::Switch { launch_by }, &task).await;
                core.input(Input::Switched { host: task.host, attempt, result });
            })),
            Effect::Probe { ticket, task } => {
                while self.probes.try_join_next().is_some() {}
                let probe = async move {
                    let answer = power::run(Purpose::Probe, &task).await;
                    core.input(Input::Probed {
                        ticket,
                        answer: answer.unwrap_or_else(ProbeAnswer::Failed),
                    });
                };
                self.probes.spawn_on(probe, &self.work);
            }
            Effect::EndProbes => self.probes.abort_all(),
            Effect::Invoke { serial, launch_by, invocation } => {
                self.calls.retain(|_, call| Arc::weak_count(call) > 0);
                let wanted = Arc::downgrade(self.calls.entry(serial).or_default());
                let dir = self.local.state_dir.dir.clone();
                let local = self.local.clone();
                let disks = self.disks.clone();
                self.work.spawn(async move {
                    let answer = match invocation.host_task.clone() {
                        _ if drover_host::uptime() >= launch_by.0 => Answer::Missed,
                        Some(task) => tasks::perform(&local, &disks, task).await,
                        None => drover_host::invoke(*invocation, dir, wanted).await,
                    };
                    core.input(Input::Answered(serial, answer));
                });
            }
            Effect::Revoke(serial) => _ = self.calls.remove(&serial),
            Effect::CheckHost(check) => {
                let host = me.name.clone();
                let dir = self.local.state_dir.dir.clone();
                self.work.spawn(async move {
                    let result = drover_host::check_host(&check, &host, dir).await;
                    core.input(Input::HostChecked(check, result));
                });
            }
            Effect::Reset(command) => drop(self.work.spawn(reset(command))),
            Effect::Place { ticket, search } => {
                self.work.spawn_blocking(move || {
                    // One core stays free for heartbeats.
                    let threads =
                        std::thread::available_parallelism().map_or(1, |all| all.get().max(2) - 1);
                    core.input(Input::Placed { ticket, answer: search.run(threads) })
                });
            }
            Effect::Remember { ticket, memory } => {
                drop(self.memory.send_replace(Some((ticket, memory))))
            }
            Effect::Reply { ticket, result } => {
                _ = self.waiting.remove(&ticket).map(|caller| drop(caller.send(result)))
            }
        }
    }
}

async fn reset(command: Vec<String>) {
    let Some((program, arguments)) = command.split_first() else { return };
    tracing::warn!("running {program}, as a service's `on_failure` asks");
    match tokio::process::Command::new(program).args(arguments).status().await {
        Ok(status) if status.success() => {}
        Ok(status) => tracing::error!("{program} ended with {status}"),
        Err(error) => tracing::error!("cannot run {program}: {error}"),
    }
}

/// Performs a driver task. systemd may take the host down before or without a hand-over, so the
/// agent is told of a shutdown before it is told of the failure that the shutdown causes.
async fn perform_unless_shutting_down(spawner: &Spawner, task: &Task, core: &Core) -> Outcome {
    if matches!(task.action, Action::Start | Action::Promote) && is_shutting_down().await {
        core.input(Input::ShuttingDown);
        return Outcome::Failed(drover_model::Failure::new("the host is shutting down"));
    }
    let outcome = spawner.perform(task).await;
    let has_failed = matches!(task.action, Action::Start | Action::Promote | Action::Check)
        && matches!(outcome, Outcome::Down(_) | Outcome::Failed(_));
    if has_failed && is_shutting_down().await {
        core.input(Input::ShuttingDown);
    }
    outcome
}

async fn is_shutting_down() -> bool {
    if !drover_host::has_systemd() {
        return false;
    }
    // A program with a `PATH` of its own is started without a fork only if it is named in full.
    let Some(systemctl) = drover_host::find_program("systemctl") else { return false };
    let mut command = tokio::process::Command::from(drover_host::clean_command(systemctl));
    let asking = command.arg("is-system-running").kill_on_drop(true).output();
    let answer = tokio::time::timeout(Duration::from_secs(1), asking).await;
    matches!(answer, Ok(Ok(output)) if output.stdout.trim_ascii() == b"stopping")
}

async fn act(spawner: Spawner, drivers: Drivers, task: Task, core: Core) {
    let epoch = task.epoch;
    let action = task.action;
    let outcome = perform_unless_shutting_down(&spawner, &task, &core).await;
    let running =
        matches!(outcome, Outcome::Up | Outcome::Reported { .. }) && action != Action::Probe;
    let failure = match &outcome {
        Outcome::Failed(failure) => Some(failure.summary.clone()),
        _ => None,
    };
    core.input(Input::Performed { epoch, action, outcome });
    failure.inspect(|why| {
        tracing::warn!("{action} of {} in {} failed: {why}", task.resource.name, task.instance)
    });
    if running {
        drivers.exited(&task).await;
        core.input(Input::Exited(epoch));
    }
}

/// Reports the host's free memory and missing programs to the agent: at intervals, and at once when
/// the roster's list of programs changes.
pub async fn examine(mut roster: watch::Receiver<Option<Roster>>, first: Roster, core: Core) {
    loop {
        let programs = roster.borrow_and_update().as_ref().unwrap_or(&first).programs.clone();
        let read = move || Readings {
            free: drover_host::free_memory(),
            lacks: programs
                .iter()
                .filter(|program| !drover_host::has_program(program))
                .cloned()
                .collect(),
        };
        if let Ok(readings) = tokio::task::spawn_blocking(read).await {
            core.input(Input::Examined(readings));
        }
        if let Ok(Err(_)) = tokio::time::timeout(EXAMINE_EVERY, roster.changed()).await {
            return;
        }
    }
}

/// Runs the drivers' sweep soon after each change to what the agent holds, and at intervals.
pub async fn keep_sweeping<T>(drivers: Drivers, core: Core, mut changes: watch::Receiver<T>) {
    while let Ok(ordered) = core.query(|node, _| node.ordered()).await {
        let drivers = drivers.clone();
        _ = tokio::task::spawn_blocking(move || drivers.sweep(&ordered)).await;
        _ = tokio::time::timeout(SWEEP_EVERY, changes.changed()).await;
        tokio::time::sleep(BETWEEN_SWEEPS).await;
        changes.mark_unchanged();
    }
}

/// Writes each latest value in turn, skipping those that a slow disk lets pile up.
fn keep_written<T: Clone + Send + Sync + 'static>(
    work: &Handle,
    write: impl Fn(T) + Send + Sync + 'static,
) -> watch::Sender<Option<T>> {
    let (sender, mut latest) = watch::channel(None::<T>);
    let write = Arc::new(write);
    work.spawn(async move {
        while latest.changed().await.is_ok() {
            let value = latest.borrow_and_update().clone();
            let write = write.clone();
            let _ = tokio::task::spawn_blocking(move || value.map(&*write)).await;
        }
    });
    sender
}

pub fn memory_writer(
    work: &Handle,
    path: PathBuf,
    core: Core,
) -> watch::Sender<Option<(Ticket, Memory)>> {
    keep_written(work, move |(ticket, memory)| {
        let written = files::keep_in_reserve(&path, &files::memory_to_json(&memory));
        core.input(Input::Remembered(
            written.map(|()| ticket).map_err(|error| format!("{}: {error}", path.display())),
        ));
    })
}

pub fn roster_writer(work: &Handle, state_dir: StateDir) -> watch::Sender<Option<Roster>> {
    keep_written(work, move |roster| {
        drop(state_dir.save(ROSTER, &roster).inspect_err(|error| tracing::error!("{error}")))
    })
}
