//! Compares what should run with what does, and writes the next step for each instance.
//!
//! - `decide` gives an act and its reason for one instance, and `change` turns that into writes.
//! - `loss` says when a grant may leave a lost host, and `fence` gets the proof for that.
//! - `orders` tells each agent what the store asks of it.
//!
//! Recovery happens here, and never waits for a job.

mod availability;
mod change;
mod context;
mod decide;
mod device_probes;
pub mod fence;
pub mod freeze;
mod health;
pub mod incarnation;
mod lag;
mod loss;
pub mod members;
mod orders;
mod ownership;
mod pinning;
mod preference;
mod primary;
mod probe;
mod provision;
mod reconciler;
mod scheduler;
mod standby;
mod start;
mod status;
pub mod trial;

pub use context::Situation;
pub use device_probes::Prober;
pub use fence::Fencer;
pub use freeze::Thawer;
pub use health::Health;
pub use lag::Lag;
pub use orders::Dispatcher;
pub use provision::Errand;
pub use reconciler::{PlannedWork, Reconciler};
pub use status::service_status;
