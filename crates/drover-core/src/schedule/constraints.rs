//! Turns groups and one-way rules into constraints over the indices of services.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{GroupName, GroupRule, SpecId, Specs, word};
use drover_place::{Member, Rule, RuleKind};

use super::spec_index::SpecIndex;

/// Pairs of a service and the index of a rule member that contains it.
pub type Occupancy = [(usize, usize)];

/// A group or a one-way rule, over the indices of services.
#[derive(Clone, Debug)]
pub struct Constraint {
    pub group: Option<GroupName>,
    pub title: String,
    pub rule: Rule,
    /// Each service in the rule with the index of its member, sorted.
    pub occupancy: Vec<(usize, usize)>,
}

impl Constraint {
    pub fn members_of(&self, service: usize) -> &Occupancy {
        let from = self.occupancy.partition_point(|(other, _)| *other < service);
        &self.occupancy[from..self.occupancy.partition_point(|(other, _)| *other <= service)]
    }

    pub fn services(&self) -> impl Iterator<Item = usize> {
        self.occupancy.chunk_by(|a, b| a.0 == b.0).map(|occupancy| occupancy[0].0)
    }

    /// The service that a one-way rule names.
    pub fn leader(&self) -> Option<usize> {
        self.group.is_none().then(|| self.rule.members[1].demands()[0])
    }

    pub fn is_hard(&self) -> bool {
        self.rule.weight.is_none()
    }
}

impl SpecIndex {
    /// Builds the constraints and colocation groups. Call this after `services` and `levels` are
    /// set.
    pub(super) fn add_constraints(&mut self, specs: &Specs) {
        self.constrain_groups(specs);
        self.constrain_one_way(specs);
        self.find_colocation_groups();
    }

    pub(super) fn clear_constraints(&mut self) {
        for service in std::mem::take(&mut self.constraints).iter().flat_map(Constraint::services) {
            let service_info = &mut self.services[service];
            service_info.constraints.clear();
            service_info.followers.clear();
            service_info.colocation_group = None;
        }
        self.exclusive.clear();
        self.colocation_groups = Default::default();
    }

    fn constrain_groups(&mut self, specs: &Specs) {
        let mut rules = BTreeMap::<&GroupName, Vec<Member>>::new();
        let inside_out = specs.groups_inside_out();
        for (group, members) in &inside_out {
            let members = members.iter().filter_map(|id| match id {
                SpecId::Group(inner) => {
                    let beneath: BTreeSet<_> =
                        rules.get(inner)?.iter().flat_map(Member::demands).collect();
                    Some(Member::All(beneath.into_iter().copied().collect()))
                }
                SpecId::Service(name) => self.service(name).map(Member::Each),
                _ => None,
            });
            rules.insert(&group.name, members.collect());
        }
        for (name, members) in rules {
            let group = &specs.groups[name];
            let kind = match group.rule {
                GroupRule::Together => RuleKind::Together,
                GroupRule::Apart => RuleKind::Apart,
                GroupRule::Exclusive => RuleKind::Exclusive,
            };
            let level = self.level(&group.level).unwrap_or(0);
            let rule = Rule { kind, level, members, weight: group.weight };
            let title = format!("group/{} ({} by {})", group.name, word(&group.rule), group.level);
            self.constraint(Some(group.name.clone()), title, rule);
        }
    }

    fn constrain_one_way(&mut self, specs: &Specs) {
        let kinds = [RuleKind::Requires, RuleKind::Avoids].into_iter().cycle();
        let kinds = kinds.zip([None, None, Some(1), Some(1)]);
        for spec in specs.services.values() {
            for ((key, names), (kind, weight)) in
                spec.placement.one_way().into_iter().zip(kinds.clone())
            {
                for name in names {
                    let pair = self.service(&spec.name).zip(self.service(name));
                    let Some((follower, leader)) = pair else { continue };
                    self.services[leader].followers.extend(weight.is_none().then_some(follower));
                    let members = vec![Member::Each(follower), Member::Each(leader)];
                    self.constraint(
                        None,
                        format!("{} {key} {name}", spec.name),
                        Rule { kind, level: 0, members, weight },
                    );
                }
            }
        }
    }

    fn constraint(&mut self, group: Option<GroupName>, title: String, rule: Rule) {
        let members = rule.members.iter().enumerate();
        let occupancy = members.flat_map(|(index, member)| {
            member.demands().iter().map(move |service| (*service, index))
        });
        let mut occupancy: Vec<_> = occupancy.collect();
        occupancy.sort_unstable();
        let index = self.constraints.len();
        let constraint = Constraint { group, title, rule, occupancy };
        for service in constraint.services().filter(|service| Some(*service) != constraint.leader())
        {
            self.services[service].constraints.push(index);
        }
        self.exclusive.extend((constraint.rule.kind == RuleKind::Exclusive).then_some(index));
        self.constraints.push(constraint);
    }

    fn find_colocation_groups(&mut self) {
        let binds = |constraint: &Constraint| {
            constraint.rule.kind == RuleKind::Together && constraint.is_hard()
        };
        let mut unseen: BTreeSet<_> =
            (0..self.constraints.len()).filter(|index| binds(&self.constraints[*index])).collect();
        while let Some(first) = unseen.pop_first() {
            let mut open = vec![first];
            let mut colocation_group = Vec::new();
            while let Some(constraint) = open.pop() {
                for service in self.constraints[constraint].services() {
                    let service_info = &mut self.services[service];
                    if service_info.colocation_group.replace(self.colocation_groups.len()).is_none()
                    {
                        colocation_group.push(service);
                        open.extend(
                            service_info.constraints.iter().filter(|other| unseen.remove(other)),
                        );
                    }
                }
            }
            self.colocation_groups.push(colocation_group);
        }
    }
}
