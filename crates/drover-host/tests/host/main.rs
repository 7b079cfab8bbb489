//! Drivers and fencing against real processes, addresses and mounts.

mod commands;
mod files;
mod filesystem;
mod ip;
mod ocf;
mod power;
mod process;
mod sandbox;
mod script;
mod volume;
