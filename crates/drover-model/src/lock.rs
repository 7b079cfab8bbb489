//! The locks that jobs take. They sort in the one order in which they may be waited for.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::unit::as_text;
use crate::wording::quoted;
use crate::{is_default, word};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum LockLevel {
    /// A named lock, which means whatever the jobs that take it agree on.
    Name,
    Cluster,
    Spec,
    Service,
    Host,
    Volume,
    Network,
}

/// `cluster`, `LEVEL/NAME`, or `LEVEL/*` for all of a level. A bare word is `name/WORD`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Lock {
    pub level: LockLevel,
    /// Empty for the whole level.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub lock: Lock,
    pub exclusive: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LockSet {
    pub claims: Vec<Claim>,
    /// It takes whichever of these hosts are free: no fewer than the first, no more than the second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Option<(usize, usize)>,
}

impl LockLevel {
    pub fn lock(self, name: impl ToString) -> Lock {
        Lock { level: self, name: name.to_string() }
    }
}

impl Lock {
    pub fn covers(&self, other: &Self) -> bool {
        self.level == other.level && (self.name.is_empty() || self.name == other.name)
    }
}

impl fmt::Display for Lock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.level, self.name.as_str()) {
            (LockLevel::Cluster, _) => out.write_str("cluster"),
            (level, "") => write!(out, "{}/*", word(&level)),
            (level, name) => write!(out, "{}/{name}", word(&level)),
        }
    }
}

impl FromStr for Lock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (level, name) = text.split_once('/').unwrap_or(("name", text));
        let is_usable = (1..=300).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
        match serde_json::from_value::<LockLevel>(level.into()) {
            _ if text == "cluster" => Ok(LockLevel::Cluster.lock("")),
            Ok(LockLevel::Service) if name != "*" => {
                Ok(LockLevel::Service.lock(name.parse::<crate::ServiceName>()?))
            }
            Ok(level) if level != LockLevel::Cluster && (is_usable || name == "*") => {
                Ok(level.lock(name.trim_matches('*')))
            }
            _ => Err(format!(
                "{} is not a lock: write a word, `cluster`, or service/NAME, host/NAME, volume/NAME or network/NAME",
                quoted(text)
            )),
        }
    }
}

as_text!(Lock);
