//! The controller, the agent and the guard as state machines.
//!
//! Inputs and the time go in; effects come out. Nothing here touches a socket, a file, a process
//! or a clock, so the same code can run on real hosts and on made-up ones.

mod agent;
mod control;
pub mod guard;
mod message;
mod node;
pub mod placement;
pub mod record;
mod terms;
mod time;

pub use agent::Memory;
pub use control::{Inspector, Outlook};
pub use message::*;
pub use node::*;
pub use record::{Key, Record, Revision, Transaction};
pub use time::{Moment, Turn};
