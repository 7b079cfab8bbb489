//! Starts programs from small processes, as a fork costs in proportion to the parent's memory.

mod client;
pub mod power;
mod protocol;
pub mod prover;
mod server;

pub use client::Spawner;
pub use power::{POWER_PROGRAM, Purpose, serve_power};
pub use protocol::SPAWNER_PROGRAM;
pub use prover::{PROVER_PROGRAM, serve_prover};
pub use server::serve_spawner;
