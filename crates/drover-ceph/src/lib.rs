//! Runs Ceph as ordinary services and jobs.
//!
//! Each daemon is a service of one instance, bound to its host. The cephadm specs and the record of
//! each daemon are Configs in the namespace `ceph`, so there is no other state. `plan` compares
//! the two and gives tasks, which become the duties of procedures. `plan`, `render` and `version`
//! do no I/O, so a preview is the real plan.

mod admin;
mod authority;
mod drover;
mod install;
mod keeper;
mod node;
mod orch;
mod plan;
mod render;
mod serve;
mod state;
mod task;
#[cfg(test)]
mod tests;
mod version;
mod work;

use drover_import::{items, text};
use drover_model::{Error, ErrorKind};

pub use self::authority::{Asker, has_orchestrator};
pub use self::drover::Drover;
pub use self::node::Internal;
pub use self::orch::{Answer, Request, apply, import, mon_hosts, portrait};
pub use self::version::parse as parse_version;

type Result<T = ()> = std::result::Result<T, Error>;

fn refused(why: impl ToString) -> Error {
    ErrorKind::Refused.because(why)
}

fn failed(why: impl ToString) -> Error {
    ErrorKind::Failed.because(why)
}

fn bad(why: impl ToString) -> Error {
    ErrorKind::BadInput.because(why)
}

/// A task that gives this is run again.
fn not_yet(why: impl ToString) -> Error {
    ErrorKind::Unavailable.because(why)
}

fn cannot<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |error| failed(format!("cannot {what}: {error}"))
}
