//! Decides which hosts are alive, which one leads, and which leases have ended.
//!
//! Every control host runs this. A lost host may still be running: `reconcile::fence` gets the
//! proof.

mod detector;
mod leases;
mod mass_loss;
mod session;
mod votes;
mod watchlist;

pub use detector::{FailureDetector, Heard};
pub use votes::Standing;
