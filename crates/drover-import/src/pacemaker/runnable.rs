//! Works out what can never run or be promoted, and on which nodes the rest can.
//!
//! Each primitive and each primary is a vertex whose nodes only shrink, so the work ends.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::constraints::{Bond, End, Tie};
use super::links::Link;
use super::units::{Cause, Down, Reach, Shape};
use super::xml::{Element, id};
use super::{Cib, Nodes};

/// How often the rules that count nodes are checked again. Each round sees one more link of a chain
/// of them, and the cluster keeps down whatever is left.
const ROUNDS: usize = 16;

/// One vertex needs another.
#[derive(Clone, Copy)]
struct Edge<'a> {
    to: usize,
    is_beside: bool,
    /// What to blame, if only Drover has this need.
    at: Option<Element<'a>>,
}

/// By vertex, what needs it. The members come first, and then each unit's primary.
type Needs<'a> = Vec<Vec<Edge<'a>>>;

impl<'a> Cib<'a> {
    /// Takes down all that cannot run, and gives the rules between the services.
    pub(super) fn settle(&mut self, ties: &[Tie<'a>]) -> Vec<Link<'a>> {
        ties.iter().for_each(|tie| self.refuse_inexpressible(tie));
        let needs = self.needs(ties);
        for _ in 0..ROUNDS {
            self.spread(&needs);
            let before = self.count_up();
            self.check_choices(ties);
            ties.iter().for_each(|tie| self.check_room(tie));
            ties.iter().filter(|tie| tie.is_ban()).for_each(|tie| self.check_ban(tie));
            (0..self.units.len()).for_each(|unit| self.check_service(unit));
            self.links(ties);
            if self.count_up() == before {
                break;
            }
        }
        self.spread(&needs);
        ties.iter().for_each(|tie| self.note_changes(tie));
        self.links(ties)
    }

    fn primary_vertex(&self, unit: usize) -> usize {
        self.members.len() + unit
    }

    fn reach(&mut self, vertex: usize) -> &mut Reach<'a> {
        match vertex.checked_sub(self.members.len()) {
            Some(unit) => &mut self.units[unit].primary,
            None => &mut self.members[vertex].reach,
        }
    }

    fn describe(&self, vertex: usize) -> String {
        match vertex.checked_sub(self.members.len()) {
            Some(unit) => format!("the primary of {}", self.units[unit].name),
            None => id(self.members[vertex].element).to_owned(),
        }
    }

    fn count_up(&self) -> usize {
        let members = self.members.iter().map(|member| &member.reach);
        members
            .chain(self.units.iter().map(|unit| &unit.primary))
            .filter(|reach| reach.is_up())
            .count()
    }

    pub(super) fn is_up_at(&self, end: End) -> bool {
        self.members[self.members_at(end)].iter().all(|member| member.reach.is_up())
            && (!self.is_primary(end) || self.units[end.unit].primary.is_up())
    }

    /// Whether there is anything of the end to avoid.
    pub(super) fn is_partly_up_at(&self, end: End) -> bool {
        self.is_up_at(End { member: Some(self.members_at(end).start), ..end })
    }

    /// Takes down the primitives of the end, or only its primary if that is meant.
    pub(super) fn take_down_at(&mut self, end: End, down: Down<'a>) {
        if self.is_primary(end) {
            self.units[end.unit].primary.take_down(down);
        } else {
            self.take_down(self.members_at(end), &down);
        }
    }

    /// The vertices that stand for an end. In a chain its first is needed by all, and its last needs all.
    fn vertices(&self, end: End, is_provider: bool) -> Range<usize> {
        let members = self.members_at(end);
        match self.units[end.unit].is_chain {
            _ if self.is_primary(end) => {
                self.primary_vertex(end.unit)..self.primary_vertex(end.unit) + 1
            }
            true if is_provider => members.end - 1..members.end,
            true => members.start..members.start + 1,
            false => members,
        }
    }

    fn needs(&self, ties: &[Tie<'a>]) -> Needs<'a> {
        let mut needs: Needs = vec![Vec::new(); self.primary_vertex(self.units.len())];
        let mut add = |from: usize, to: usize, is_beside, at| {
            // Pacemaker leaves what is unmanaged where it is.
            if !self
                .members
                .get(to)
                .is_some_and(|member| member.is_unmanaged && !member.copies.is_empty())
            {
                needs[from].push(Edge { to, is_beside, at });
            }
        };
        for (index, unit) in self.units.iter().enumerate() {
            let first = unit.members.start;
            let own = Some(unit.element);
            unit.members
                .clone()
                .skip(1)
                .filter(|_| unit.is_chain)
                .for_each(|member| add(member - 1, member, true, None));
            if let Some(promotable) =
                unit.members.clone().find(|member| self.members[*member].is_promotable())
            {
                add(promotable, self.primary_vertex(index), true, None);
                add(promotable, first, false, own);
            }
            if unit.home == index {
                continue;
            }
            let home_primary = self.primary_vertex(unit.home);
            let needed = if unit.shape == Shape::Promotable {
                add(self.primary_vertex(index), home_primary, true, own);
                add(home_primary, self.primary_vertex(index), true, None);
                self.units[unit.home].members.start
            } else {
                home_primary
            };
            unit.members.clone().for_each(|member| add(needed, member, true, own));
        }
        for tie @ &Tie { dependent, provider, bond, .. } in ties.iter().filter(|tie| tie.is_need())
        {
            let is_active = !self.members[self.members_at(dependent).start].copies.is_empty();
            let is_whole = self.members_at(provider).len()
                == self.units[provider.unit].members.len()
                && !self.is_on_primary(provider)
                && self.is_written(provider.unit);
            let is_left_to_rules = match bond {
                Bond::Order { choice: Some(_), .. } => true,
                Bond::Order { is_symmetric: false, .. } => {
                    is_active && is_whole && self.members_at(provider).len() == 1
                }
                _ => false,
            };
            for from in self.vertices(provider, true).filter(|_| !is_left_to_rules) {
                let is_beside = tie.is_beside() || self.is_interleaved(tie);
                self.vertices(dependent, false).for_each(|to| add(from, to, is_beside, None));
            }
        }
        // What Pacemaker itself needs comes first, so that it gives the reason.
        needs.iter_mut().for_each(|edges| edges.sort_by_key(|edge| edge.at.is_some()));
        needs
    }

    /// Passes on each loss to all that need it.
    fn spread(&mut self, needs: &Needs<'a>) {
        let mut open: BTreeSet<_> = (0..needs.len()).collect();
        while let Some(from) = open.pop_first() {
            let provider = self.reach(from).clone();
            for &Edge { to, is_beside, at } in &needs[from] {
                let name = self.describe(from);
                let dependent = self.reach(to);
                let common: Nodes = &dependent.nodes & &provider.nodes;
                let has_changed = match &provider.down {
                    Some(down) => {
                        let why = format!("it needs {name}, which does not run");
                        dependent
                            .take_down(Down { why, cause: at.map_or(down.cause, Cause::Withheld) })
                    }
                    None if !is_beside || !dependent.is_up() || common == dependent.nodes => false,
                    None if common.is_empty() => dependent.take_down(Down {
                        why: format!("no node may run both it and {name}"),
                        cause: at.map_or(Cause::Configured, Cause::Withheld),
                    }),
                    None => {
                        dependent.nodes = common;
                        true
                    }
                };
                open.extend(has_changed.then_some(to));
            }
        }
    }

    /// Takes down what needs any one of several resources, if none of them runs.
    fn check_choices(&mut self, ties: &[Tie<'a>]) {
        let choice =
            |tie: &Tie| if let Bond::Order { choice, .. } = tie.bond { choice } else { None };
        let mut has_one = BTreeMap::<_, bool>::new();
        ties.iter().for_each(|tie| {
            *has_one.entry(choice(tie)).or_default() |= self.is_up_at(tie.provider)
        });
        for tie in ties.iter().filter(|tie| choice(tie).is_some() && !has_one[&choice(tie)]) {
            let why = format!("it needs one of the resources in `{}`, and none runs", id(tie.at));
            self.take_down_at(tie.dependent, Down::as_configured(why));
        }
    }

    /// Takes down a dependent whose provider has too few copies for it, or leaves it no node.
    fn check_room(&mut self, tie: &Tie<'a>) {
        let name = self.name_at(tie.provider);
        if !(self.is_partly_up_at(tie.provider) && self.runs(tie.dependent.unit))
            || self.nodes.is_empty()
        {
            return;
        }
        let copies = self.copies_on(tie.provider.unit, self.nodes_of(tie.provider.unit).len());
        if matches!(tie.bond, Bond::Order { .. }) && copies < self.least_copies(tie.provider.unit) {
            let down = Down::as_configured(format!("{name} has fewer copies than its `clone-min`"));
            self.take_down_at(tie.dependent, down);
        } else if self.is_expressible_ban(tie)
            && self.nodes_left_by(tie.dependent.unit, tie.provider.unit) == 0
        {
            let why = format!("it avoids {name}, which leaves it no node");
            let at = (self.is_on_primary(tie.provider) || self.is_replica(tie.provider))
                .then_some(tie.at);
            self.take_down_at(
                tie.dependent,
                Down { why, cause: at.map_or(Cause::Configured, Cause::Withheld) },
            );
        }
    }

    /// What avoids a resource that is withheld must not take the nodes that this leaves free.
    fn check_ban(&mut self, tie: &Tie<'a>) {
        let Tie { at, dependent, provider, .. } = *tie;
        let members = &self.members[self.members_at(provider)];
        if members.iter().any(|member| member.reach.is_withheld())
            || (self.is_primary(provider) && self.units[provider.unit].primary.is_withheld())
        {
            let why =
                format!("it avoids {}, which only Pacemaker would run", self.name_at(provider));
            self.take_down_at(dependent, Down::withheld(at, why));
        }
    }

    pub(super) fn least_copies(&self, unit: usize) -> usize {
        let unit = &self.units[unit];
        unit.meta.number(&["clone-min"]).filter(|_| unit.shape != Shape::Single).unwrap_or(0)
    }

    /// How many of its nodes a unit has at most, when it avoids the service of another.
    pub(super) fn nodes_left_by(&self, unit: usize, avoided: usize) -> usize {
        let home = self.units[avoided].home;
        let [own, theirs] = [unit, home].map(|unit| self.nodes_of(unit));
        let taken = self.copies_on(home, theirs.len()).div_ceil(self.per_node(home).max(1));
        own.len().saturating_sub(taken.saturating_sub(theirs.difference(&own).count()))
    }

    /// Takes down the parts of a service that cannot share a node with the rest.
    fn check_service(&mut self, home: usize) {
        let unit = &self.units[home];
        let (element, members) = (unit.element, unit.members.clone());
        if unit.home != home || self.nodes.is_empty() || !self.runs(home) {
            return;
        } else if let Err(why) = self.rules_of(home) {
            return self.take_down(members, &Down::withheld(element, why));
        } else if self.nodes_of(home).is_empty() {
            return self.take_down(
                members,
                &Down::withheld(element, "its members have no node in common"),
            );
        } else if self.copies_on(home, self.nodes.len()) == 0 {
            return self.take_down(members, &Down::as_configured("it is set to have no copies"));
        }
        let mut common = &self.nodes_of(home) & &unit.primary.nodes;
        if common.is_empty() {
            self.units[home].primary.take_down(Down::as_configured("no node may promote it"));
            return;
        }
        for part in unit.parts.clone().into_iter().filter(|part| *part != home) {
            for index in self.units[part].members.clone() {
                let member = &mut self.members[index];
                if member.reach.nodes.is_disjoint(&common) {
                    let why = "no node may run both it and the rest of the primary";
                    member.reach.take_down(Down::withheld(member.element, why));
                } else if member.runs() {
                    common = &common & &member.reach.nodes;
                }
            }
        }
        self.units[home].primary.nodes = common;
    }
}
