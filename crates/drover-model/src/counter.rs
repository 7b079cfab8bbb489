//! The numbers that the leader draws from the cluster's one counter.
//!
//! Each kind has its own type, so that none is taken for another. A later number is a higher one,
//! whatever its kind.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    )*};
}

numbers! {
    /// Numbers one grant. It comes from one cluster-wide counter, so a later grant has a higher epoch.
    Epoch,
    /// Numbers something that is done once: a request to an instance, a call, a fence attempt or a
    /// change of lease.
    Serial,
    /// Numbers one search for running copies of a service.
    ProbeRound,
    /// Numbers the life of a cluster between two restores. It is zero until the first.
    Incarnation,
}

impl ProbeRound {
    /// The epoch under which hosts are told to look for the instance of this number.
    pub fn epoch_of(self, number: u32) -> Epoch {
        Epoch(self.0 + u64::from(number))
    }
}

impl Incarnation {
    /// Every epoch of an earlier incarnation is below this one.
    pub fn first_epoch(self) -> Epoch {
        Epoch(self.0)
    }
}
