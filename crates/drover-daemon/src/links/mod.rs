//! Carries heartbeats, reports and orders between hosts, as frames over mutual TLS.

pub mod frame;
mod keepalive;
pub mod sockets;
mod uplinks;

pub use frame::{Frame, read};
pub use sockets::{BREATHER, accept};
pub use uplinks::Uplinks;
