//! The real binary against real daemons on loopback addresses. Only `images` and `zap` need root.

mod harness;

mod adoption;
mod api;
mod attributes;
mod backups;
mod ceph;
mod checkups;
mod conventions;
mod daemons;
mod disks;
mod doctor;
mod dry_runs;
mod fleet;
mod guide;
mod hazards;
mod hooks;
mod images;
mod importing;
mod jobs;
mod joining;
mod life;
mod placing;
mod planning;
mod recovery;
mod rehearsal;
mod rollouts;
mod rooms;
mod run;
mod secrets;
mod services;
mod specs;
mod terminal;
mod upgrade;
mod zap;
