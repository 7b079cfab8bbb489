//! Drivers and fencing against real processes, addresses and mounts.

mod cgroups;
mod commands;
mod container;
mod files;
mod filesystem;
mod ip;
mod limits;
mod ocf;
mod power;
mod process;
mod sandbox;
mod script;
mod sync;
mod systemd;
mod task;
mod volume;
