//! Whether the probes of two resources would find the same thing on one host.

use crate::{Driver, Resource};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    Distinct,
    /// They ask the same, but an agent or a script may answer by the service's name.
    Alike,
    Same,
}

impl Resource {
    pub fn likeness(&self, other: &Self) -> Likeness {
        use Driver::*;
        let is_findable = |resource: &Self| resource.exists_outside() && !resource.standby;
        if !is_findable(self) || !is_findable(other) {
            return Likeness::Distinct;
        }
        match (&self.driver, &other.driver) {
            (Systemd(own), Systemd(theirs))
                if own.unit.trim_end_matches(".service")
                    == theirs.unit.trim_end_matches(".service") =>
            {
                Likeness::Same
            }
            (Filesystem(own), Filesystem(theirs)) if own.mount == theirs.mount => Likeness::Same,
            (Ocf(own), Ocf(theirs)) if own.agent == theirs.agent && own.params == theirs.params => {
                if own.instance.is_some() && own.instance == theirs.instance {
                    Likeness::Same
                } else {
                    Likeness::Alike
                }
            }
            (Script(own), Script(theirs))
                if (&own.check, &own.lsb, &own.env, &own.dir)
                    == (&theirs.check, &theirs.lsb, &theirs.env, &theirs.dir) =>
            {
                Likeness::Alike
            }
            (Postgres(own), Postgres(theirs)) if own.data == theirs.data => Likeness::Same,
            // Validation already keeps an address or a volume to one service.
            _ => Likeness::Distinct,
        }
    }
}
