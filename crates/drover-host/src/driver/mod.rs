//! One driver for each kind of resource.
//!
//! A driver says how to start, stop and see its kind. Taking turns, deadlines, health tests and
//! killing what is left are done for it. It may block, and must start children only through its
//! `Context`.

pub mod container;
mod drbd;
pub mod filesystem;
mod ip;
pub mod ocf;
pub mod postgres;
mod process;
mod schedule;
mod script;
mod sync;
mod systemd;
mod task;
pub mod volume;

use std::collections::BTreeMap;

use drover_model::{Action, Failure, HostName};

use crate::failure::fatal;
use crate::resource::Context;

pub enum Presence {
    Running,
    /// With the reason, if that is known.
    Absent(Option<Failure>),
}

impl Presence {
    fn of(is_running: bool) -> Self {
        if is_running { Self::Running } else { Self::Absent(None) }
    }

    /// An error unless it is running.
    fn required(self) -> Result<(), Failure> {
        match self {
            Self::Running => Ok(()),
            Self::Absent(why) => Err(why.unwrap_or_else(|| Failure::new("it is not running"))),
        }
    }
}

pub trait Driver {
    /// Starts it unless it runs. A `check` follows.
    fn start(&self, context: Context) -> Result<(), Failure>;

    /// Stops it gracefully. Whatever comes of that, its remaining processes are then ended.
    fn stop(&self, context: Context) -> Result<(), Failure>;

    /// Has the last word on a stop, once no process is left: an error says what is still held.
    fn confirm_stopped(&self, context: Context) -> Result<(), Failure>;

    /// Whether it is here at all.
    fn probe(&self, context: Context) -> Result<Presence, Failure>;

    /// Whether it is here. An error says that it is not sound.
    fn check(&self, context: Context) -> Result<Presence, Failure>;

    /// How its last scheduled run ended, if one has since its start.
    fn last_run(&self, _: Context) -> Option<Result<(), Failure>> {
        None
    }

    /// The pid of its main process, if an engine or systemd has started that and not Drover.
    fn foreign_main(&self, _: Context) -> Option<i32> {
        None
    }

    /// After a stop, the hosts that its last copy did not reach.
    fn uncopied(&self, _: Context) -> BTreeMap<HostName, Failure> {
        BTreeMap::new()
    }

    /// Any other action: promoting, demoting, following, notifying, reloading, provisioning or migrating.
    fn act(&self, context: Context) -> Result<(), Failure> {
        unsupported(context)
    }

    /// Whether `check` sees for itself that the resource is absent, rather than being told so. If
    /// not, it is believed only when no process is left.
    fn knows_when_absent(&self) -> bool {
        true
    }
}

/// The answer to an action that a driver knows nothing of.
fn unsupported(context: Context) -> Result<(), Failure> {
    match context.task.action {
        Action::Notify | Action::Follow => Ok(()),
        action => {
            Err(fatal(format!("the {} driver has no {action}", context.task.resource.driver.key())))
        }
    }
}

pub fn of(spec: &drover_model::Driver) -> &dyn Driver {
    match spec {
        drover_model::Driver::Process(process) => process,
        drover_model::Driver::Ocf(ocf) => ocf,
        drover_model::Driver::Ip(ip) => ip,
        drover_model::Driver::Filesystem(filesystem) => filesystem,
        drover_model::Driver::Container(container) => &**container,
        drover_model::Driver::Systemd(systemd) => systemd,
        drover_model::Driver::Script(script) => &**script,
        drover_model::Driver::Task(chore) => &**chore,
        drover_model::Driver::Sync(mirror) => &**mirror,
        drover_model::Driver::Volume(volume) => &**volume,
        drover_model::Driver::Postgres(postgres) => &**postgres,
        drover_model::Driver::Drbd(copy) => &**copy,
    }
}
