//! Starts programs from small processes, as a fork costs in proportion to the parent's memory.

pub mod power;

pub use power::{POWER_PROGRAM, Purpose, serve_power};
