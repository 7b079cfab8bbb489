//! Names and ids. A value of one of these types is known to be well formed, so it is safe in a
//! path, a store key or an environment variable.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::wording::quoted;

/// Defines a validated string that reads and writes as plain text. Short names are stored inline,
/// since in the maps of a large fleet a pointer would cost a cache miss for each comparison.
macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $what:literal, $parts:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(SmolStr);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                check_name(&text, $what, $parts).map(|()| Self(without_default(text, $parts).into()))
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

name!(HostName, "host name", 1..=1);
name!(
    /// Generated when a host joins, and named in its certificate.
    HostId, "host id", 1..=1
);
name!(
    /// The kernel's `boot_id`: different after every boot.
    Boot, "boot id", 1..=1
);
name!(
    /// `name`, or `namespace/name`.
    ServiceName, "service name", 1..=2
);
name!(GroupName, "group name", 1..=1);
name!(SizeName, "size name", 1..=1);
name!(Owner, "owner", 1..=1);
name!(
    /// The id that another system has for a machine.
    MachineId, "machine id", 1..=1
);
name!(HookName, "hook name", 1..=1);
name!(CheckName, "check name", 1..=1);
name!(
    /// Chosen by the system that asks for a reservation, so that it can ask again.
    ReservationKey, "reservation key", 1..=1
);
name!(
    /// A service's name, or `group/NAME`.
    MemberName, "service or group/NAME", 1..=2
);
name!(PoolName, "pool name", 1..=1);
name!(VolumeName, "volume name", 1..=2);
name!(SnapshotName, "snapshot name", 1..=1);
name!(ConfigName, "config name", 1..=2);
name!(
    /// One value of a config: the config's name, a slash and a key.
    ConfigRef, "config reference (CONFIG/KEY)", 2..=3
);
name!(Namespace, "namespace", 1..=1);
name!(ResourceName, "resource name", 1..=1);
name!(
    /// `name`, or `namespace/name`.
    SecretName, "secret name", 1..=2
);
name!(
    /// One value of a secret: the secret's name, a slash and a key.
    SecretRef, "secret reference (SECRET/KEY)", 2..=3
);

const LONGEST_PART: usize = 100;
pub(crate) const NAME_RULE: &str =
    "use up to 100 letters, digits, `-`, `_` and `.`, starting with a letter or digit";

fn check_name(text: &str, what: &str, parts: RangeInclusive<usize>) -> Result<(), String> {
    if parts.contains(&text.split('/').count()) && text.split('/').all(is_name_part) {
        return Ok(());
    }
    Err(format!("{} is not a {what}: {NAME_RULE}", quoted(text)))
}

pub(crate) fn is_name_part(part: &str) -> bool {
    part.len() <= LONGEST_PART
        && part.starts_with(|first: char| first.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

/// Gives each name one spelling: `default/db` is `db`. Only a name with all its parts has a
/// namespace, so the reference `default/key` stays as it is.
fn without_default(text: String, parts: RangeInclusive<usize>) -> String {
    match text.strip_prefix("default/") {
        Some(rest) if text.split('/').count() == *parts.end() => rest.to_owned(),
        _ => text,
    }
}

impl MemberName {
    pub fn id(&self) -> crate::SpecId {
        match self.0.strip_prefix("group/") {
            Some(name) => crate::SpecId::Group(GroupName(name.into())),
            None => crate::SpecId::Service(ServiceName(self.0.clone())),
        }
    }
}

impl SecretRef {
    /// The secret, and the key within it.
    pub fn split(&self) -> (SecretName, &str) {
        let (name, key) = self.0.rsplit_once('/').unwrap_or_default();
        (SecretName(name.into()), key)
    }
}

impl ConfigRef {
    pub fn split(&self) -> (ConfigName, &str) {
        let (name, key) = self.0.rsplit_once('/').unwrap_or_default();
        (ConfigName(name.into()), key)
    }
}

impl ServiceName {
    /// The service's namespace, and its name within that namespace.
    pub fn split(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or(("default", &self.0))
    }

    /// The range of ids that covers every part of every instance of the service.
    pub fn every_instance(&self) -> RangeInclusive<InstanceId> {
        self.instance(0)..=self.instance(0).with(Part::Provisioning, u32::MAX)
    }

    pub fn instance(&self, number: u32) -> InstanceId {
        InstanceId { service: self.clone(), part: Part::Main, number }
    }
}

/// Which share of a service's resources an instance runs. Each has grants of its own.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The instance proper, and the only part that takes room.
    #[default]
    Main,
    /// The promotion of one replica, and the resources that follow it.
    Primary,
    /// The standby resources on one host.
    Standby,
    /// Provisioning or unprovisioning on a host, without a start.
    #[serde(rename = "errand")]
    Provisioning,
}

/// One copy of a service. The number stays with the instance wherever it runs.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct InstanceId {
    pub service: ServiceName,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub part: Part,
    pub number: u32,
}

impl InstanceId {
    pub fn with(&self, part: Part, number: u32) -> Self {
        Self { service: self.service.clone(), part, number }
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}#{}", self.service, self.number)?;
        match self.part {
            Part::Main => Ok(()),
            part => write!(out, ".{}", crate::word(&part)),
        }
    }
}

impl FromStr for InstanceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{} is not an instance", quoted(text));
        let (service, rest) = text.split_once('#').ok_or_else(wrong)?;
        let (number, part) = rest.split_once('.').unwrap_or((rest, "main"));
        Ok(Self {
            service: service.parse()?,
            part: serde_json::from_value(part.into()).map_err(|_| wrong())?,
            number: number.parse().map_err(|_| wrong())?,
        })
    }
}
