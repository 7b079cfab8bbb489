//! Compares what should run with what does, and writes the next step for each instance.
//!
//! - `decide` gives an act and its reason for one instance, and `change` turns that into writes.
//! - `loss` says when a grant may leave a lost host, and `fence` gets the proof for that.
//! - `orders` says what the store asks of each host, and `dispatcher` sends that.
//!
//! Recovery happens here, and never waits for a job.

pub mod availability;
pub mod change;
pub mod context;
pub mod decide;
pub mod device_probes;
mod dispatcher;
pub mod election;
pub mod endpoints;
pub mod fence;
pub mod freeze;
pub mod health;
pub mod incarnation;
mod incidents;
pub mod lag;
mod lanes;
pub mod loss;
pub mod members;
mod onset;
pub mod orders;
pub mod ownership;
pub mod pinning;
pub mod preference;
pub mod primary;
pub mod probe;
pub mod provision;
pub mod quorum;
pub mod reconciler;
pub mod scheduler;
pub mod standby;
pub mod start;
pub mod status;
mod strict;
pub mod trial;

pub use context::ServiceContext;
pub use device_probes::Prober;
pub use dispatcher::Dispatcher;
pub use fence::Fencer;
pub use freeze::Thawer;
pub use health::Health;
pub use lag::Lag;
pub use lanes::Lane;
pub use provision::Provisioning;
pub use reconciler::{PlannedWork, Reconciler};
pub use status::service_status;
