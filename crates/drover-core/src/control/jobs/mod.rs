//! The job processor. Every change takes one path: locks, checks, pre-hooks, steps, post-hooks.
//!
//! - `admission` turns a submission into a job, and plans it once it has its locks.
//! - `queue` gives out the `locks`, and `docket` indexes the stored jobs.
//! - `runner` takes running jobs through their `steps`, and ends them, with an `undo` if cancelled.
//! - A `rollout` goes by `batches`, and a `visit` host by host. Both wait at the `gates`.
//! - `calls` has hosts run programs, for `hooks`, the `herald` of events, and gates.
//!
//! Invariant: what a job holds is in its record, and is dropped by the write that ends it.

mod admission;
mod batches;
mod calls;
mod docket;
mod filing;
mod fleet;
mod gates;
mod herald;
mod hooks;
mod leaving;
mod locks;
mod pending;
mod procedure;
mod queue;
mod replay;
mod rollout;
mod runner;
mod stall;
mod steering;
mod steps;
mod undo;
mod visit;
mod waiting;
mod yielding;

pub use admission::{Admission, Desk};
pub use calls::Calls;
pub use docket::Docket;
pub use filing::{LONGEST_REASON, latest_own, may_submit_for};
pub use gates::{ensure_rollable, indispensable, refusal_to_spare};
pub use herald::Herald;
pub use pending::{may_be_passed, plan_catch_up};
pub use procedure::plan_procedure;
pub use queue::Queue;
pub use rollout::ask_for_rollout;
pub use runner::Runner;
pub use steering::steered;
pub use undo::is_aborted_with;
pub use visit::{plan_tour, plan_visit};
