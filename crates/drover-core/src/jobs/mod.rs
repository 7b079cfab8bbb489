//! The job processor. Every change takes one path: locks, checks, pre-hooks, steps, post-hooks.
//!
//! - `admission` turns a submission into a job, and has the `planner` plan it once it has its locks.
//! - `queue` gives out the `locks`. The index of stored jobs is in `crate::state::jobs`.
//! - `runner` takes running jobs through their `steps`, and ends them, with an `undo` if cancelled.
//! - A `rollout` goes by `batches`, and `rolling` goes host by host. Both wait at the `gates`.
//! - `calls` has hosts run programs, for `hooks`, `event_hooks`, `gates`, `unfencing` and other steps.
//!
//! Invariant: what a job holds is in its record, and is dropped by the write that ends it.

mod admission;
mod batches;
mod calls;
mod catch_up;
mod direct_writes;
mod evacuation;
mod event_hooks;
mod gates;
mod giveback;
mod hand_over;
mod hooks;
mod host_steps;
mod locks;
mod new_job;
mod own_jobs;
mod planner;
mod procedure;
mod queue;
mod replay;
mod rolling;
mod rollout;
mod runner;
mod stall;
mod steering;
mod steps;
mod timing;
mod undo;
mod unfencing;
mod waiting;
mod yielding;

pub use admission::{Admission, AdmissionContext, lane_of};
pub use calls::Calls;
pub use direct_writes::DirectWriter;
pub use event_hooks::EventDispatcher;
pub use own_jobs::OwnJobs;
pub use queue::Queue;
pub use runner::Runner;
pub use unfencing::Unfencer;
