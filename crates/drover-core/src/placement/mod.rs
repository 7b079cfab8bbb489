//! Everything between specs and the solver: who may go where, why not, and what would fit.
//!
//! `Fleet` is the specs as numbers, and `Books` adds who has room where. `Room` judges one service
//! against the books. It gives the refusals that `why` prints, and it rechecks each answer of the
//! solver. Apply, failover and the questions about files all search on a copy of the books, so
//! none of them holds up the controller.

mod balance;
mod books;
mod fleet;
mod groups;
mod impasse;
mod pages;
mod pose;
mod questions;
mod recovery;
mod room;
mod rules;
mod search;
mod survival;
mod ties;

pub use balance::Rebalance;
pub use books::Books;
pub(crate) use books::{Bookings, Wants};
pub(crate) use fleet::{Fleet, Slot, unknown_hosts};
pub use groups::GroupStatus;
pub use questions::{Assignments, Placement};
pub(crate) use room::{Lifted, Refusal, Room};
pub(crate) use search::Aim;
pub use search::{Found, Search};
pub use survival::{Capacity, Loss, Survival};
