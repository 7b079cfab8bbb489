//! The `ip` driver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::validate::resource::is_argument;
use crate::validate::{At, Report};

/// A floating IPv4 or IPv6 address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ip {
    /// The address and its prefix length, such as `192.0.2.50/24`.
    #[schemars(schema_with = "crate::schema::address")]
    pub address: ipnet::IpNet,
    /// The default is the interface that is already on that network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
}

impl Kind for Ip {
    fn check(&self, at: At, report: &mut Report) {
        let address = self.address.addr();
        if address.is_unspecified() || address.is_multicast() {
            let help = "choose a unicast address";
            report.is_not(at.then(&"address"), &address.to_string(), "a host's address", help);
        }
        let fits = |name: &str| is_argument(name) && name.len() <= 15 && !name.contains(['/', ' ']);
        if let Some(name) = self.interface.as_deref().filter(|name| !fits(name)) {
            let help = "write one like eth0, of up to 15 characters";
            report.is_not(at.then(&"interface"), name, "an interface name", help);
        }
    }

    fn exists_outside(&self) -> bool {
        true
    }

    fn has_processes(&self) -> bool {
        false
    }
}
