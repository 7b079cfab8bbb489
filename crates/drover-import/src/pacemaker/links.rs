//! Turns the ties between resources into rules between services.

use std::collections::BTreeMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::Cib;
use super::constraints::{Bond, End, Tie};
use super::units::{Down, Shape};
use super::xml::{INFINITY, Role, id, role};
use crate::Rank;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    After {
        is_local: bool,
        outlives: bool,
    },
    Requires,
    Avoids,
    Prefers,
    Dislikes,
    /// A rule that binds both ways. Without a level, it is one about hosts.
    Group {
        score: i64,
        level: Option<&'a str>,
    },
}

/// A rule of the service `from` about the service `to`. Both are homes.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub from: usize,
    pub to: usize,
    pub kind: Kind<'a>,
    pub tie: Tie<'a>,
}

impl Link<'_> {
    fn is_after(&self) -> bool {
        matches!(self.kind, Kind::After { .. })
    }

    /// Whether `from` waits for `to` to start.
    pub fn waits(&self) -> bool {
        self.is_after() || self.kind == Kind::Requires
    }
}

/// Numbers the units so that two have the same number if these links lead from each to the other.
/// Otherwise a link leads to a lower number.
pub fn components<'l, 'a: 'l>(
    units: usize,
    links: impl Iterator<Item = &'l Link<'a>>,
) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    (0..units).for_each(|_| _ = graph.add_node(()));
    links.for_each(|link| {
        _ = graph.add_edge(NodeIndex::new(link.from), NodeIndex::new(link.to), ())
    });
    let mut numbers = vec![0; units];
    for (number, component) in kosaraju_scc(&graph).into_iter().enumerate() {
        component.into_iter().for_each(|node| numbers[node.index()] = number);
    }
    numbers
}

impl<'a> Cib<'a> {
    fn homes(&self, tie: &Tie) -> [usize; 2] {
        [tie.dependent, tie.provider].map(|end| self.units[end.unit].home)
    }

    fn has_role(&self, end: End) -> bool {
        self.is_on_primary(end) || self.is_replica(end)
    }

    fn is_cloned(&self, end: End) -> bool {
        self.units[end.unit].shape != Shape::Single && !self.is_on_primary(end)
    }

    pub(super) fn interleaves(&self, tie: &Tie) -> bool {
        let dependent = &self.units[tie.dependent.unit];
        self.is_cloned(tie.provider)
            && dependent.shape != Shape::Single
            && dependent.meta.is("interleave", false)
    }

    /// Whether each copy of the dependent waits only for the copy on its own node.
    pub(super) fn is_interleaved(&self, tie: &Tie) -> bool {
        matches!(tie.bond, Bond::Order { choice: None, .. })
            && self.interleaves(tie)
            && self.least_copies(tie.provider.unit) == 0
            && tie.at.attribute("require-all").is_none_or(crate::is_true)
    }

    /// Whether the tie becomes an `avoids`.
    pub(super) fn is_expressible_ban(&self, tie: &Tie) -> bool {
        let [from, to] = self.homes(tie);
        tie.bond == Bond::Colocation { score: -INFINITY, level: None }
            && from != to
            && !self.has_role(tie.dependent)
            && self.is_written(to)
    }

    /// Takes down the dependent of a mandatory tie for which Drover has no rule.
    pub(super) fn refuse_inexpressible(&mut self, tie: &Tie<'a>) {
        let Tie { at, dependent, provider, bond } = *tie;
        let [from, to] = self.homes(tie);
        let is_hard = tie.is_need() || tie.is_ban();
        let [own_role, other_role] = [dependent, provider]
            .map(|end| Some(role(end.how)).filter(|_| self.promotes_each_copy(end.unit)));
        let is_against = matches!(bond, Bond::Colocation { score: ..0, .. });
        if own_role == Some(Role::Unpromoted) || (own_role == Some(Role::Promoted) && is_against) {
            return self.refuse_replicas(dependent.unit, at);
        } else if other_role == Some(Role::Unpromoted) && tie.is_need() {
            let why = format!("it needs a replica of {}, which has none", self.name_at(provider));
            return self.take_down_at(dependent, Down::as_configured(why));
        }
        let is_later = dependent.unit == provider.unit && dependent.member < provider.member;
        let why = match bond {
            Bond::Order { .. } if is_later && dependent.member.is_some() => {
                "is ordered against its group"
            }
            Bond::Order { .. } => return,
            _ if !is_hard || (tie.is_ban() && !self.is_partly_up_at(provider)) => return,
            // Such a ban is kept by going with the primary.
            _ if from == to
                && tie.is_ban()
                && (self.is_replica(provider) || self.is_replica(dependent)) =>
            {
                return;
            }
            _ if from == to
                && tie.is_ban()
                && (dependent.unit, dependent.member) != (provider.unit, provider.member) =>
            {
                "must be both with and apart from"
            }
            _ if from == to && !(self.is_replica(provider) || self.is_replica(dependent)) => return,
            Bond::Colocation { level: Some(_), .. }
                if self.is_cloned(dependent)
                    || self.has_role(dependent)
                    || self.has_role(provider) =>
            {
                "is tied by a node attribute to"
            }
            _ if tie.is_need() && self.has_role(provider) => "must follow the role of",
            _ if self.is_replica(dependent) => "has replicas that are tied to",
            _ if tie.is_ban() && self.has_role(dependent) => {
                "must, as a primary or beside one, avoid"
            }
            _ => return,
        };
        let why = format!("it {why} {}, and Drover has no such rule", self.name_at(provider));
        // A tie of the replicas only ever keeps a copy from being promoted.
        let end = if self.is_replica(dependent) {
            End { how: "promote", ..dependent }
        } else {
            dependent
        };
        self.take_down_at(end, Down::withheld(at, why));
    }

    fn link(&self, tie: &Tie<'a>) -> Option<Link<'a>> {
        let Tie { dependent, provider, bond, .. } = *tie;
        let [from, to] = self.homes(tie);
        let is_down = if self.is_primary(dependent) || self.is_replica(dependent) {
            !self.units[dependent.unit].primary.is_up()
        } else {
            !self.members[self.members_at(dependent)].iter().any(|member| member.runs())
        };
        // A disabled service keeps its rules for the day that it is enabled, but a part of one cannot.
        if from == to
            || !self.is_written(from)
            || !self.is_written(to)
            || (is_down && self.runs(from))
        {
            return None;
        }
        let kind = match bond {
            Bond::Order { choice: Some(_), .. } if !self.is_up_at(provider) && !is_down => {
                return None;
            }
            Bond::Order { is_symmetric, .. } => {
                Kind::After { is_local: self.is_interleaved(tie), outlives: !is_symmetric }
            }
            Bond::Colocation { .. }
                if tie.is_ban() && !self.is_partly_up_at(provider) && self.runs(to) =>
            {
                return None;
            }
            Bond::Colocation { level: Some(_), .. }
                if self.is_cloned(provider) && tie.is_need() =>
            {
                Kind::Requires
            }
            Bond::Colocation { level: Some(_), .. }
                if self.is_cloned(dependent) || self.has_role(dependent) =>
            {
                return None;
            }
            Bond::Colocation { level: level @ Some(_), score } => Kind::Group { score, level },
            _ if tie.is_need() => Kind::Requires,
            _ if self.is_expressible_ban(tie) => Kind::Avoids,
            _ if self.has_role(dependent)
                || self.has_role(provider)
                || self.is_everywhere(from) =>
            {
                return None;
            }
            Bond::Colocation { score: 1.., .. } => Kind::Prefers,
            Bond::Colocation { .. } => Kind::Dislikes,
        };
        Some(Link { from, to, kind, tie: *tie })
    }

    /// Whether the unit is a clone with a copy on each of its nodes.
    pub(super) fn is_everywhere(&self, unit: usize) -> bool {
        let nodes = self.nodes_of(unit).len();
        self.units[unit].shape != Shape::Single
            && self.copies_on(unit, nodes) >= nodes * self.per_node(unit)
    }

    /// The rules, none of which wait for each other. What has to wait in a circle is taken down.
    pub(super) fn links(&mut self, ties: &[Tie<'a>]) -> Vec<Link<'a>> {
        let mut links: Vec<_> = ties.iter().filter_map(|tie| self.link(tie)).collect();
        let circles = components(self.units.len(), links.iter().filter(|link| link.is_after()));
        for link in
            links.extract_if(.., |link| link.is_after() && circles[link.from] == circles[link.to])
        {
            let why = format!("it and {} would each wait for the other", self.units[link.to].name);
            self.take_down_at(link.tie.dependent, Down::withheld(link.tie.at, why));
        }
        let circles = components(self.units.len(), links.iter().filter(|link| link.waits()));
        let mut outward = BTreeMap::<_, Vec<_>>::new();
        let binds = |link: &&Link| link.waits() || link.kind == Kind::Avoids;
        for link in links.iter().filter(binds).filter(|link| circles[link.from] != circles[link.to])
        {
            outward.entry(link.from).or_default().push(*link);
        }
        let is_circular =
            |link: &mut Link| link.kind == Kind::Requires && circles[link.from] == circles[link.to];
        for link in links.extract_if(.., is_circular).collect::<Vec<_>>() {
            let Link { from, to, tie, .. } = link;
            // It starts first, but must not run while its provider cannot.
            links.extend(
                outward.get(&to).into_iter().flatten().map(|other| Link { from, ..*other }),
            );
            if self.is_unmanaged(to) && self.members_of(to)[0].copies.is_empty() {
                let why = format!(
                    "it needs {}, which is unmanaged and does not run",
                    self.units[to].name
                );
                self.take_down_at(tie.dependent, Down::for_now(tie.at, why));
            } else if self.units[to].shape == Shape::Single {
                links.push(Link { kind: Kind::Group { score: INFINITY, level: None }, ..link });
            } else if !self.is_everywhere(to) {
                let why = format!("it must be beside {}, which waits for it", self.units[to].name);
                self.take_down_at(tie.dependent, Down::withheld(tie.at, why));
            }
        }
        links
    }

    /// Says how the rule for a tie differs from it.
    pub(super) fn note_changes(&mut self, tie: &Tie<'a>) {
        let Tie { at, dependent, provider, bond } = *tie;
        let [from, to] = self.homes(tie);
        let [own, other] = [from, to].map(|home| self.units[home].name.clone());
        if !self.is_up_at(dependent) || from == to {
            return;
        }
        let is_part = self.has_role(dependent)
            || self.members_at(dependent).start != self.units[from].members.start;
        let text = match self.link(tie).map(|link| link.kind) {
            None if tie.is_need() || tie.is_ban() => return,
            None => {
                return self.rank(
                    Rank::Minor,
                    at,
                    format!("the preference `{}` is left out", id(at)),
                );
            }
            Some(Kind::Group { .. }) => {
                format!("the colocation `{}` becomes a group, which binds both ways", id(at))
            }
            Some(Kind::Avoids) if self.has_role(provider) => {
                format!("{own} avoids every copy of {other}, whatever its role")
            }
            Some(Kind::After { .. }) if matches!(bond, Bond::Order { choice: Some(_), .. }) => {
                format!(
                    "{own} waits for all that runs of the set in `{}`, and not for any one",
                    id(at)
                )
            }
            Some(Kind::After { .. } | Kind::Requires | Kind::Avoids) if is_part => {
                format!(
                    "`{}` binds all of {own}, and not only {}",
                    id(at),
                    if self.is_primary(dependent) {
                        "its primary"
                    } else {
                        self.name_at(dependent)
                    }
                )
            }
            Some(_) => return,
        };
        self.note(at, text);
    }
}
