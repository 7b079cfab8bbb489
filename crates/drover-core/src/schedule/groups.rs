//! How the groups and the soft rules stand.

use std::collections::BTreeSet;

use drover_model::{GroupName, GroupRule, HostName, SpecId};
use serde::Serialize;

use super::allocations::Books;
use super::constraints::Tie;
use super::feasibility::Lifted;
use super::placement;
use super::placement::Assignments;

#[derive(Debug, PartialEq, Serialize)]
pub struct GroupStatus {
    pub name: GroupName,
    pub rule: GroupRule,
    pub level: String,
    /// Absent for a hard rule.
    pub weight: Option<u32>,
    /// Those that it lists, and the services that name it.
    pub members: Vec<String>,
    /// Every service beneath it, with its hosts.
    pub services: Assignments,
    pub hosts: BTreeSet<HostName>,
    /// How its rule is broken now, if it is.
    pub broken: Vec<String>,
}

pub fn status(books: &Books) -> Vec<GroupStatus> {
    let fleet = &books.fleet;
    let status = |tie: &Tie| {
        let group = fleet.specs.groups.get(tie.group.as_ref()?)?;
        let listed = group.members.iter().map(|member| member.id());
        let joined =
            tie.services().map(|it| fleet.spec(it)).filter(|it| it.groups.contains(&group.name));
        let members: BTreeSet<_> =
            listed.chain(joined.map(|it| SpecId::Service(it.name.clone()))).collect();
        let name = |id: SpecId| {
            if let SpecId::Service(name) = id { name.to_string() } else { id.to_string() }
        };
        let services: Assignments =
            tie.services().map(|it| placement::assignment(books, it)).collect();
        Some(GroupStatus {
            name: group.name.clone(),
            rule: group.rule,
            level: group.level.clone(),
            weight: group.weight,
            members: members.into_iter().map(name).collect(),
            hosts: services.values().flatten().cloned().collect(),
            services,
            broken: breaches_of(books, tie).take(100).collect(),
        })
    };
    fleet.ties.iter().filter_map(status).collect()
}

/// One line for each soft rule that is broken.
pub fn broken_soft_rules(books: &Books) -> impl Iterator<Item = String> {
    let soft = books.fleet.ties.iter().filter(|tie| !tie.is_hard());
    soft.filter_map(|tie| Some(format!("{}: {}", tie.title, breaches_of(books, tie).next()?)))
}

fn breaches_of(books: &Books, tie: &Tie) -> impl Iterator<Item = String> {
    let bound = tie.services().filter(|service| Some(*service) != tie.leader());
    bound.flat_map(|service| books.instances(service)).filter_map(|(slot, host)| {
        let fact =
            books.room(slot.service).without(Lifted::Instance(slot.number)).breach(tie, host)?;
        Some(format!(
            "{} is on {}, and {fact}",
            books.fleet.profiles[slot.service].name,
            books.fleet.host_name(host)
        ))
    })
}
