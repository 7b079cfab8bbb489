//! The real binary against real daemons on loopback addresses. A test that needs root says so.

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
mod durability;
mod fleet;
mod guide;
mod hooks;
mod images;
mod importing;
mod jobs;
mod joining;
mod life;
mod limits;
mod placing;
mod planning;
mod recovery;
mod rehearsal;
mod releases;
mod rollouts;
mod run;
mod secrets;
mod services;
mod specs;
mod terminal;
mod upgrade;
mod zap;
