//! Runs Ceph as ordinary services and jobs.
//!
//! Each daemon is a service of one instance, bound to its host. The cephadm specs and the record of
//! each daemon are Configs in the namespace `ceph`, so there is no other state. `plan` compares the
//! two and gives tasks, which become the steps of procedures. `plan`, `render` and `version` do no
//! I/O, so a preview is the real plan.

mod admin;
mod authority;
mod drover;
mod errors;
mod host;
mod install;
mod keys;
mod node;
mod orch;
mod plan;
mod reconciler;
mod render;
mod serve;
mod state;
mod task;
#[cfg(test)]
mod tests;
mod version;
mod work;

pub use authority::{Asker, has_orchestrator};
pub use drover::Drover;
pub use node::Internal;
pub use orch::{Answer, Request, apply, import, mon_hosts, summary};
pub use version::parse as parse_version;
