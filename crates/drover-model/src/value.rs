//! Text that a spec gives itself, or takes from a Secret or a Config.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigName, ConfigRef, SecretName, SecretRef, SpecId, Text, is_default};

/// Values that are encrypted in the store and never shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = crate::schema::add_namespace)]
pub struct Secret {
    /// `NAME`, or `NAMESPACE/NAME`.
    pub name: SecretName,
    /// Text, by key.
    pub data: BTreeMap<String, SecretText>,
    /// A number for each value that is not the first of its key. Unlike a digest, that gives nothing away.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub versions: BTreeMap<String, u64>,
    /// Drover has made it up, to be stored only if the cluster has no Secret of this name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub is_fallback: bool,
}

impl Secret {
    /// Assigns a version to each value, given the secret's earlier revisions. A value that returns
    /// gets its old version, so that an instance that still has it is not restarted.
    pub fn succeed(&mut self, earlier: &[&Self]) {
        let version = |(key, text): (&String, &SecretText)| {
            let holders = || earlier.iter().filter(|old| old.data.contains_key(key));
            let version = match holders().rfind(|old| old.data[key] == *text) {
                Some(same) => same.version_of(key),
                None => holders().map(|old| old.version_of(key)).max()? + 1,
            };
            (version > 0).then(|| (key.clone(), version))
        };
        self.versions = self.data.iter().filter_map(version).collect();
    }

    pub fn version_of(&self, key: &str) -> u64 {
        self.versions.get(key).copied().unwrap_or(0)
    }
}

/// Text for resources to use as files or in their environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = crate::schema::add_namespace)]
pub struct Config {
    /// `NAME`, or `NAMESPACE/NAME`.
    pub name: ConfigName,
    /// Text, by key.
    pub data: BTreeMap<String, Text>,
}

/// Text, `{secret: NAME/KEY}` or `{config: NAME/KEY}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Value {
    Text(Text),
    Secret {
        /// A key of a Secret, as `NAME/KEY`.
        secret: SecretRef,
    },
    Config {
        /// A key of a Config, as `NAME/KEY`.
        config: ConfigRef,
    },
}

/// A secret's value. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretText(pub Text);

impl fmt::Debug for SecretText {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}

/// The values of the secrets that one piece of work refers to.
pub type Secrets = BTreeMap<SecretRef, SecretText>;

impl Value {
    pub fn secret(&self) -> Option<&SecretRef> {
        match self {
            Self::Text(_) | Self::Config { .. } => None,
            Self::Secret { secret } => Some(secret),
        }
    }

    /// The Secret or Config that the value comes from.
    pub fn origin(&self) -> Option<SpecId> {
        match self {
            Self::Text(_) => None,
            Self::Secret { secret } => Some(SpecId::Secret(secret.split().0)),
            Self::Config { config } => Some(SpecId::Config(config.split().0)),
        }
    }

    /// The text, or else the reference that cannot be followed. Orders hold a Config as plain text.
    pub fn reveal<'a>(&'a self, secrets: &'a Secrets) -> Result<&'a str, &'a str> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Secret { secret } => {
                secrets.get(secret).map(|text| text.0.as_str()).ok_or(secret.as_str())
            }
            Self::Config { config } => Err(config.as_str()),
        }
    }
}

/// FNV-1a, which detects accidental changes but is not cryptographic.
pub fn digest(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}
