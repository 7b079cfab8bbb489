//! Reports whether the groups and the soft rules are satisfied.

use std::collections::BTreeSet;

use drover_model::{GroupName, GroupRule, HostName, SpecId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::allocations::Allocations;
use super::constraints::Constraint;
use super::feasibility::Excluding;
use super::placement::{self, HostsByService};

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupStatus {
    pub name: GroupName,
    pub rule: GroupRule,
    pub level: String,
    /// Absent for a hard rule.
    pub weight: Option<u32>,
    /// The members that the group lists, and the services that name the group.
    pub members: Vec<String>,
    /// Every service in the group or its nested groups, with its hosts.
    pub services: HostsByService,
    pub hosts: BTreeSet<HostName>,
    /// How its rule is broken now, if it is.
    pub broken: Vec<String>,
}

pub fn status(allocations: &Allocations) -> Vec<GroupStatus> {
    let spec_index = &allocations.spec_index;
    let status = |constraint: &Constraint| {
        let group = spec_index.specs.groups.get(constraint.group.as_ref()?)?;
        let listed = group.members.iter().map(|member| member.id());
        let joined = constraint
            .services()
            .map(|service| spec_index.spec(service))
            .filter(|service| service.groups.contains(&group.name));
        let members: BTreeSet<_> =
            listed.chain(joined.map(|service| SpecId::Service(service.name.clone()))).collect();
        let name = |id: SpecId| {
            if let SpecId::Service(name) = id { name.to_string() } else { id.to_string() }
        };
        let services: HostsByService = constraint
            .services()
            .map(|service| placement::assignment(allocations, service))
            .collect();
        Some(GroupStatus {
            name: group.name.clone(),
            rule: group.rule,
            level: group.level.clone(),
            weight: group.weight,
            members: members.into_iter().map(name).collect(),
            hosts: services.values().flatten().cloned().collect(),
            services,
            broken: breaches_of(allocations, constraint).take(100).collect(),
        })
    };
    spec_index.constraints.iter().filter_map(status).collect()
}

/// One line for each soft rule that is broken.
pub fn broken_soft_rules(allocations: &Allocations) -> impl Iterator<Item = String> {
    let soft = allocations.spec_index.constraints.iter().filter(|constraint| !constraint.is_hard());
    soft.filter_map(|constraint| {
        Some(format!("{}: {}", constraint.title, breaches_of(allocations, constraint).next()?))
    })
}

fn breaches_of(allocations: &Allocations, constraint: &Constraint) -> impl Iterator<Item = String> {
    let bound = constraint.services().filter(|service| Some(*service) != constraint.leader());
    bound.flat_map(|service| allocations.instances(service)).filter_map(|(slot, host)| {
        let fact = allocations
            .feasibility(slot.service)
            .without(Excluding::Instance(slot.number))
            .breach(constraint, host)?;
        Some(format!(
            "{} is on {}, and {fact}",
            allocations.spec_index.services[slot.service].name,
            allocations.spec_index.host_name(host)
        ))
    })
}
