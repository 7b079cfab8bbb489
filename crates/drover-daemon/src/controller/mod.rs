//! The loop that feeds inputs to the core, and carries out its effects.

mod effects;
mod guard_link;
mod start;
mod systemd;
mod turns;

pub use start::{run, runtime};
