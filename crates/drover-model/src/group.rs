//! Rules about where services stand to each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GroupName, MemberName, ReservationKey, SpecId, is_default};

/// A rule over the instances of its members, at any depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: GroupName,
    pub rule: GroupRule,
    /// `host`, or any key of the hosts' `location`.
    pub level: String,
    /// Services by name, and groups as `group/NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: Vec<MemberName>,
    /// Makes the rule soft: this is what breaking it costs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    /// The reservation that it came with, and goes with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<ReservationKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GroupRule {
    /// Its instances share one domain.
    Together,
    /// No two members share a domain. Each instance of a service is a member of its own.
    Apart,
    /// A domain that holds one of its instances holds no other.
    Exclusive,
}

impl Group {
    pub fn subgroups(&self) -> impl Iterator<Item = (usize, GroupName)> {
        let ids = self.members.iter().map(MemberName::id).enumerate();
        ids.filter_map(
            |(index, id)| if let SpecId::Group(name) = id { Some((index, name)) } else { None },
        )
    }
}
