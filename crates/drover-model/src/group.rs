//! Rules about where services stand to each other.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GroupName, MemberName, ServiceName, SpecId, Specs};

/// A rule over the instances of its members, at any depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: GroupName,
    pub rule: GroupRule,
    /// `host`, or any key of the hosts' `location`.
    pub level: String,
    /// Services by name, and groups as `group/NAME`.
    pub members: Vec<MemberName>,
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

impl Specs {
    /// The services beneath a group, at any depth.
    pub fn beneath(&self, group: &GroupName) -> BTreeSet<ServiceName> {
        let (mut open, mut visited, mut services) =
            (vec![group.clone()], BTreeSet::new(), BTreeSet::new());
        while let Some(name) = open.pop() {
            let members = self
                .groups
                .get(&name)
                .filter(|_| visited.insert(name))
                .map_or(&[][..], |group| &group.members);
            for member in members {
                match member.id() {
                    SpecId::Group(inner) => open.push(inner),
                    SpecId::Service(service) => _ = services.insert(service),
                    _ => {}
                }
            }
        }
        services
    }
}
