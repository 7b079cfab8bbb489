//! Drivers and fencing against real processes, addresses and mounts.

mod filesystem;
mod ip;
mod ocf;
mod power;
mod process;
mod sandbox;
