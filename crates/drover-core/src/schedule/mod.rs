//! Everything between specs and the solver: who may go where, why not, and what would fit.
//!
//! `SpecIndex` indexes the specs by number, and `Allocations` adds which instance is assigned
//! where. `Feasibility` checks one service against the allocations. It gives the refusals that
//! `why` prints, and it rechecks each answer of the solver. Apply, failover and queries about files
//! all search on a copy of the allocations, so none of them holds up the controller.

pub mod allocations;
pub mod constraints;
pub mod feasibility;
pub mod groups;
mod health;
pub mod infeasible;
pub mod pages;
pub mod placement;
pub mod problem;
pub mod rebalance;
pub mod recovery;
mod references;
mod reindex;
pub mod rules;
pub mod search;
pub mod spec_index;
pub mod survival;

pub use allocations::Allocations;
pub(crate) use allocations::{Assignments, Wants};
pub(crate) use feasibility::{Excluding, Feasibility, Live, Refusal};
pub use groups::GroupStatus;
pub(crate) use health::Drawback;
pub use placement::{HostsByService, Placement};
pub use rebalance::Rebalance;
pub(crate) use reindex::Reindexed;
pub(crate) use search::Aim;
pub use search::{Found, Search};
pub(crate) use spec_index::SharedHashMap;
pub(crate) use spec_index::{SpecIndex, unknown_hosts};
pub use survival::{Capacity, Loss, Survival};
pub(crate) use {reindex::Touched, spec_index::Joined};
