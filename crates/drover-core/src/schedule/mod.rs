//! Everything between specs and the solver: who may go where, why not, and what would fit.
//!
//! `Fleet` is the specs as numbers, and `Books` adds who has room where. `Room` judges one service
//! against the books. It gives the refusals that `why` prints, and it rechecks each answer of the
//! solver. Apply, failover and the questions about files all search on a copy of the books, so
//! none of them holds up the controller.

mod allocations;
mod constraints;
mod feasibility;
mod groups;
mod infeasible;
mod pages;
mod placement;
mod problem;
mod rebalance;
mod recovery;
mod rules;
mod search;
mod spec_index;
mod survival;

pub use allocations::Books;
pub(crate) use allocations::{Bookings, Wants};
pub(crate) use feasibility::{Lifted, Live, Refusal, Room};
pub use groups::GroupStatus;
pub use placement::{Assignments, Placement};
pub use rebalance::Rebalance;
pub(crate) use search::Aim;
pub use search::{Found, Search};
pub(crate) use spec_index::{Fleet, unknown_hosts};
pub use survival::{Capacity, Loss, Survival};
