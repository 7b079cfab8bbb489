//! Performs actions on resources, whatever their driver.
//!
//! Invariant: no action depends on what lives in memory between actions. Any process that is given
//! the same `Site` adopts what runs, and takes turns with the others.

mod commands;
mod context;
mod exec;
mod family;
mod files;
pub mod health;
mod leftovers;
mod lifecycle;
mod log;
mod log_keeper;
mod log_times;
mod program;
mod run_history;
mod secret_files;
mod state;
mod turn;
mod usage;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

pub use commands::run as run_command;
pub use context::{Context, cancelled};
use drover_model::{Driver, HostName, InstanceId, Outcome, ResourceName, Task};
use family::Family;
pub use family::MARKER;
pub use log::Log;
pub use log_times::LogTimes;
pub use program::{Launch, PLAIN};
pub use state::State;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::clock::{Deadline, uptime};
use crate::driver::postgres;
use crate::os::cgroup::Cgroup;
use crate::os::worker;

/// The host on which resources run.
#[derive(Clone, Debug)]
pub struct Site {
    pub host: HostName,
    /// The address at which the cluster reaches this host. No resource may manage it.
    pub address: Option<IpAddr>,
    /// Holds pid files and locks. It must be a fresh one at each boot.
    pub run_dir: PathBuf,
    pub log_dir: PathBuf,
    /// Where the daemon answers. With it, OCF agents get this program as Pacemaker's tools.
    pub state_dir: Option<PathBuf>,
    /// Unique among the Drover hosts that share a kernel: it names this one's cgroups and marks
    /// its processes.
    pub group: String,
}

#[derive(Clone, Debug)]
pub struct Drivers {
    site: Arc<Site>,
    logs: Arc<log_keeper::Logs>,
}

impl Drivers {
    pub fn new(site: Site) -> Self {
        Self { site: Arc::new(site), logs: Arc::default() }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Returns at most a second after the action's timeout, or six seconds after a stop's.
    ///
    /// Dropping the future does not end the action. A stop of the same resource does.
    pub async fn perform(&self, task: &Task) -> Outcome {
        self.carry_out(task.clone(), uptime(), self.note_action(task)).await
    }

    /// Performs an action for another process, which has called `note_action`. Its timeout and its
    /// place in the queue count from `asked`, an uptime, so a delay lets it overtake no stop.
    pub async fn perform_delegated(&self, task: Task, asked: Duration) -> Outcome {
        self.carry_out(task, asked, ()).await
    }

    /// Has this process keep the resource's log. The action is under way while the result is held.
    pub fn note_action(&self, task: &Task) -> impl Send + use<> {
        self.logs.note_action(&self.site, task)
    }

    /// The time within which performing the task returns.
    pub fn longest_time(task: &Task) -> Duration {
        let deadline = Deadline::since(Duration::ZERO, task.timeout());
        lifecycle::last_moment(task, deadline).extended(worker::SLACK).ends()
    }

    async fn carry_out(
        &self,
        task: Task,
        asked: Duration,
        under_way: impl Send + 'static,
    ) -> Outcome {
        let deadline = Deadline::since(asked, task.timeout());
        let last_moment = lifecycle::last_moment(&task, deadline);
        let site = self.site.clone();
        let work = move || {
            let _under_way = under_way;
            lifecycle::perform(&site, &task, deadline)
        };
        worker::run(last_moment, work).await.unwrap_or_else(Outcome::Failed)
    }

    /// Resolves once a `process`, a `container` or a `postgres` has no main process, so at once if
    /// it was never started. It never resolves for other drivers. It is cancel-safe.
    pub async fn exited(&self, task: &Task) {
        let has_main_process = match task.resource.driver {
            Driver::Process(_) | Driver::Container(_) => true,
            Driver::Postgres(_) => !State::of(&self.site, task).has(postgres::EMPTY),
            _ => false,
        };
        if !has_main_process {
            return future::pending().await;
        }
        while let Err(error) = watch_leader(State::of(&self.site, task)).await {
            tracing::warn!(instance = %task.instance, %error, "cannot watch the main process");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Works beside the resource's actions, without taking a turn among them.
    fn beside<T>(&self, task: &Task, limit: Duration, work: impl FnOnce(Context) -> T) -> T {
        let site = &*self.site;
        let state = &State::of(site, task);
        let family = &Family::of(site, task);
        work(Context { site, task, state, family, deadline: Deadline::after(limit), turn: None })
    }

    /// Removes this site's cgroups, if all of their processes have been killed from outside.
    pub fn forget_cgroups(&self) {
        Cgroup::own(&self.site.cgroup()).inspect(Cgroup::prune);
    }

    /// Holds a `RESOURCE.log` for each resource of the instance that has printed anything.
    pub fn log_dir(&self, instance: &InstanceId) -> PathBuf {
        self.site.log_dir.join(folder_name(instance))
    }

    /// The resource's current log. Older ones have `.1`, `.2` and so on added.
    pub fn log_path(&self, instance: &InstanceId, resource: &ResourceName) -> PathBuf {
        self.site.log_path(instance, resource)
    }
}

impl Site {
    fn cgroup(&self) -> String {
        format!("drover.{}", self.group.replace('%', "%25").replace('/', "%2f"))
    }

    fn log_path(&self, instance: &InstanceId, resource: &ResourceName) -> PathBuf {
        self.log_dir.join(folder_name(instance)).join(format!("{resource}.log"))
    }
}

/// Names cannot hold `+` or `@`, so no two instances share a folder.
fn folder_name(instance: &InstanceId) -> String {
    format!("{}@{}", instance.service.as_str().replace('/', "+"), instance.number)
}

async fn watch_leader(state: State) -> io::Result<()> {
    let open = move || state.leader()?.map_or(Ok(None), |leader| leader.pidfd());
    if let Some(pidfd) = tokio::task::spawn_blocking(open).await?? {
        // SAFETY: an `OwnedFd` keeps the same open descriptor for as long as it lives.
        #[allow(unsafe_code)]
        let pidfd = unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?;
        pidfd.readable().await?.retain_ready();
    }
    Ok(())
}
