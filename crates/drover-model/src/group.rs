//! The Group spec: rules that place services together or apart.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GroupName, MemberName, ReservationKey, SpecId, Specs, is_default};

/// A rule over the instances of its members, at any depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// Unique among the specs of its kind.
    pub name: GroupName,
    /// Whether its members share a domain, share none, or keep others out of theirs.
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

impl Specs {
    /// Lists the groups, inner ones first, each with its members: those that it lists, and the
    /// services that name it. A group that is part of a cycle, or holds a missing one, is left out.
    pub fn groups_inside_out(&self) -> Vec<(&Group, BTreeSet<SpecId>)> {
        let mut joined = BTreeMap::<&GroupName, Vec<SpecId>>::new();
        for service in self.services.values() {
            for group in &service.groups {
                joined.entry(group).or_default().push(SpecId::Service(service.name.clone()));
            }
        }
        let mut holders = BTreeMap::<_, Vec<&Group>>::new();
        let mut waiting = BTreeMap::new();
        let mut ready = Vec::new();
        for group in self.groups.values() {
            match group
                .subgroups()
                .map(|(_, inner)| holders.entry(inner).or_default().push(group))
                .count()
            {
                0 => ready.push(group),
                count => _ = waiting.insert(&group.name, count),
            }
        }
        let mut ordered = Vec::new();
        while let Some(group) = ready.pop() {
            let members = group.members.iter().map(MemberName::id);
            ordered.push((
                group,
                members.chain(joined.remove(&group.name).unwrap_or_default()).collect(),
            ));
            for holder in holders.remove(&group.name).unwrap_or_default() {
                let count = waiting.entry(&holder.name).or_insert(1);
                *count -= 1;
                ready.extend((*count == 0).then_some(holder));
            }
        }
        ordered
    }
}
