//! Wiring: runs the core's state machines against a real store, network and host.
//!
//! Nothing here decides anything about services. The core and the links share one thread that
//! never waits for a disk, a driver or the solver; all else happens on others.

mod api;
mod backup;
mod codec;
mod crypto;
mod daemon;
mod effects;
mod enrol;
mod expiry;
mod frame;
mod guard;
mod guard_link;
mod home;
mod integrity;
mod links;
mod listen;
mod pki;
mod power;
mod reshape;
mod store;
mod tls;

pub use api::{offer_build, openapi};
pub use backup::Backup;
pub use crypto::random_id;
pub use daemon::{run as daemon, runtime};
pub use enrol::{Founding, Newcomer, init, join, rejoin};
pub use guard::run as guard;
pub use home::{DEFAULT_DIR, Home, HostFile, ROSTER, StoreKind, replace as replace_file};
pub use links::Uplinks;
pub use power::{POWER_PROGRAM, serve_power};
pub use reshape::{go_alone, readdress};
pub use tls::Tls;

/// What the fuzzer needs to reach the readers of files and messages.
pub mod readers {
    pub use drover_store::parse_version as etcd_version;

    pub use crate::codec::Codec;
    pub use crate::crypto::{Sealer, to_text};
    pub use crate::enrol::JoinToken;
    pub use crate::expiry::not_after;
    pub use crate::frame::read as read_frame;
    pub use crate::home::from_json;
}

use drover_core::{Moment, Turn};
use drover_model::{Error, ErrorKind};

pub fn turn_now<E>() -> Turn<E> {
    Turn::new(Moment(drover_host::uptime()), jiff::Timestamp::now())
}

/// The next message, or `None` when the time has come.
pub async fn receive_until<T>(
    inbox: &mut tokio::sync::mpsc::UnboundedReceiver<T>,
    wake: Moment,
) -> Option<T> {
    let wait = wake.since(Moment(drover_host::uptime())).min(std::time::Duration::from_secs(60));
    tokio::time::timeout(wait, inbox.recv()).await.ok().flatten()
}

/// Turns any error into ours, saying what was being tried.
pub trait OrCannot<T> {
    fn or_cannot(self, what: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: std::fmt::Display> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, what: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|error| ErrorKind::Failed.because(format!("cannot {what}: {error}")))
    }
}
