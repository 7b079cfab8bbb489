//! Wiring: runs the core's state machines against a real store, network and host.
//!
//! Nothing here decides anything about services. The core and the links share one thread that
//! never waits for a disk, a driver or the solver; all else happens on others.

mod clock;
mod controller;
mod discovery;
mod errors;
mod guard;
mod http;
mod identity;
mod inbox;
mod links;
mod local;
mod maintenance;
mod setup;
mod spawner;
mod state_dir;
mod store;

pub use clock::{receive_until, turn_now};
pub use controller::{run as daemon, runtime};
pub use errors::OrCannot;
pub use guard::run as guard;
pub use http::openapi::document as openapi;
pub use links::Uplinks;
pub use maintenance::{offer_build, vet};
pub use setup::{Backup, Founding, Newcomer, go_alone, init, join, readdress, rejoin};
pub use spawner::{
    POWER_PROGRAM, PROVER_PROGRAM, SPAWNER_PROGRAM, serve_power, serve_prover, serve_spawner,
};
pub use state_dir::{
    DEFAULT_DIR, HostFile, ROSTER, StateDir, StoreKind, Tls, random_id, replace as replace_file,
};

/// What the fuzzer needs to reach the readers of files and messages.
pub mod readers {
    pub use drover_store::parse_version as etcd_version;

    pub use crate::links::read as read_frame;
    pub use crate::setup::JoinToken;
    pub use crate::state_dir::Sealer;
    pub use crate::state_dir::from_json;
    pub use crate::state_dir::not_after;
    pub use crate::state_dir::to_text;
    pub use crate::store::Codec;
}
