//! The faults that a service must survive, which `drover prove` holds it to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::unit::as_text;
use crate::validate::is_word;
use crate::wording::quoted;
use crate::{Service, Specs};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    /// A host loses power, and so does its BMC.
    Host,
    /// A host dies, and its BMC still answers.
    Crash,
    /// All that shares one value of this key of `location` loses power.
    Domain(String),
    Link,
    Leader,
    Store,
    Fence,
    /// A service dies where it runs, and will not stop.
    Stop,
    Rollout,
    Drain,
}

impl FaultKind {
    const NAMED: [(&str, Self); 9] = [
        ("host", Self::Host),
        ("crash", Self::Crash),
        ("link", Self::Link),
        ("leader", Self::Leader),
        ("store", Self::Store),
        ("fence", Self::Fence),
        ("stop", Self::Stop),
        ("rollout", Self::Rollout),
        ("drain", Self::Drain),
    ];

    /// The kind of this name. Any other name is taken for a key of `location`.
    pub fn named(name: &str) -> Self {
        let known = Self::NAMED.into_iter().find(|(known, _)| *known == name);
        known.map_or_else(|| Self::Domain(name.to_owned()), |(_, kind)| kind)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::NAMED.into_iter().map(|(name, _)| name)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Domain(level) => level,
            _ => {
                Self::NAMED.into_iter().find(|(_, kind)| kind == self).map_or("", |(name, _)| name)
            }
        }
    }

    /// Whether it is work that somebody asks for, and no failure.
    pub fn is_planned(&self) -> bool {
        matches!(self, Self::Rollout | Self::Drain)
    }

    /// Whether surviving each fault of this kind means surviving those of the other.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host | Self::Domain(_), Self::Host | Self::Crash) => true,
            _ => self == other,
        }
    }
}

/// One kind of fault, or two that happen at once, as in `host+fence`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FaultKinds(Vec<FaultKind>);

impl FaultKinds {
    pub fn kinds(&self) -> &[FaultKind] {
        &self.0
    }
}

impl FromIterator<FaultKind> for FaultKinds {
    fn from_iter<All: IntoIterator<Item = FaultKind>>(all: All) -> Self {
        let mut kinds = Vec::from_iter(all);
        kinds.sort();
        Self(kinds)
    }
}

impl FromStr for FaultKinds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names: Vec<_> = text.split('+').map(str::trim).take(3).collect();
        let kinds: Self = names.iter().copied().map(FaultKind::named).collect();
        if names.len() > 2 || !names.iter().all(|name| is_word(name, "-_./")) {
            Err(format!(
                "{} is not a kind of fault: write one like host or rack, or two like host+fence",
                quoted(text)
            ))
        } else if matches!(kinds.kinds(), [one, other] if one.is_planned() && other.is_planned()) {
            Err(format!("{} has no fault in it: write one like host+drain", quoted(text)))
        } else {
            Ok(kinds)
        }
    }
}

impl fmt::Display for FaultKinds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(FaultKind::name)).join("+"))
    }
}

as_text!(FaultKinds);

impl Specs {
    /// What the service must survive, by its own word or else by default.
    pub fn must_survive(&self, service: &Service) -> Vec<FaultKinds> {
        let level = self.cluster.placement.survive.as_deref().unwrap_or("host");
        match &service.survive {
            Some(given) => given.to_vec(),
            None if service.redundant => Vec::new(),
            None => vec![FaultKinds::from_iter([FaultKind::named(level)])],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_has_one_spelling_and_needs_a_fault() {
        let read = |text: &str| text.parse::<FaultKinds>().map(|kinds| kinds.to_string()).ok();
        assert_eq!(read("fence + rack").as_deref(), Some("rack+fence"));
        for bad in ["", "host+", "host+host+host", "drain+rollout", "a rack"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
