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
            (Systemd(own), Systemd(systemd))
                if own.unit.trim_end_matches(".service")
                    == systemd.unit.trim_end_matches(".service") =>
            {
                Likeness::Same
            }
            (Filesystem(own), Filesystem(filesystem)) if own.mount == filesystem.mount => {
                Likeness::Same
            }
            (Ocf(own), Ocf(ocf)) if own.agent == ocf.agent && own.params == ocf.params => {
                if own.instance.is_some() && own.instance == ocf.instance {
                    Likeness::Same
                } else {
                    Likeness::Alike
                }
            }
            (Script(own), Script(script))
                if (&own.check, &own.lsb, &own.env, &own.dir)
                    == (&script.check, &script.lsb, &script.env, &script.dir) =>
            {
                Likeness::Alike
            }
            // Validation already keeps an address or a volume to one service.
            _ => Likeness::Distinct,
        }
    }
}
