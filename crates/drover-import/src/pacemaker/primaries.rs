//! Makes one service of a promotable resource and all that must be beside its primary.

use std::collections::BTreeSet;

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Reversed, Walker};

use super::Cib;
use super::constraints::{Bond, End, Tie};
use super::units::{Down, Shape};
use super::xml::INFINITY;

impl<'a> Cib<'a> {
    pub(super) fn join_primaries(&mut self, ties: &[Tie<'a>]) {
        let neighbours = self.neighbours(ties);
        for home in 0..self.units.len() {
            let is_root =
                self.units[home].shape == Shape::Promotable && self.units[home].home == home;
            let mut open = Vec::from_iter(is_root.then_some(home));
            while let Some(unit) = open.pop() {
                for &other in &neighbours[unit] {
                    if self.can_join(other, home) {
                        self.units[other].home = home;
                        self.units[other].parts.clear();
                        self.units[home].parts.push(other);
                        self.set_unmanaged_aside(other);
                        open.push(other);
                    }
                }
            }
        }
        let mut orders = vec![Vec::new(); self.units.len()];
        for tie in ties.iter().filter(|tie| matches!(tie.bond, Bond::Order { .. })) {
            let [then, first] = [tie.dependent, tie.provider].map(|end| end.unit);
            if then != first && self.units[then].home == self.units[first].home {
                orders[self.units[then].home].push(*tie);
            }
        }
        orders.iter().enumerate().for_each(|(home, orders)| self.order_parts(home, orders));
    }

    /// An unmanaged part that does not run must not make its whole service unmanaged.
    fn set_unmanaged_aside(&mut self, unit: usize) {
        let first = &mut self.members[self.units[unit].members.start];
        if first.is_unmanaged && first.copies.is_empty() {
            first
                .reach
                .take_down(Down::for_now(first.element, "it is unmanaged, and does not run"));
        }
    }

    /// For each unit, those that go to the node that it, or its primary, is on.
    fn neighbours(&self, ties: &[Tie<'a>]) -> Vec<Vec<usize>> {
        // A clone that must be beside a primary has one copy at most.
        let narrowed = ties.iter().filter(|tie| tie.is_beside() && self.is_primary(tie.provider));
        let narrowed: BTreeSet<_> = narrowed.map(|tie| tie.dependent.unit).collect();
        let is_on_one_node = |end: End| match self.units[end.unit].shape {
            Shape::Single => self.is_written(end.unit),
            Shape::Clone => narrowed.contains(&end.unit),
            Shape::Promotable => self.is_primary(end),
        };
        let mut neighbours = vec![Vec::new(); self.units.len()];
        for tie @ &Tie { dependent, provider, bond, .. } in ties {
            let is_single = self.units[dependent.unit].shape == Shape::Single;
            let would_rather = match bond {
                Bond::Colocation { level: None, score: 1..INFINITY } => self.is_primary(provider),
                Bond::Colocation { level: None, .. } => tie.is_ban() && self.is_replica(provider),
                _ => false,
            };
            // A mere wish may not narrow the choice of a primary, nor wait for one that cannot come.
            let can_follow = || {
                self.runs(provider.unit)
                    && self.units[provider.unit].primary.is_up()
                    && self.nodes_of(provider.unit).is_subset(&self.nodes_of(dependent.unit))
            };
            if tie.is_beside() && is_on_one_node(dependent) && is_on_one_node(provider) {
                neighbours[provider.unit].push(dependent.unit);
                if self.members[self.members_at(dependent).start].reach.is_up() {
                    neighbours[dependent.unit].push(provider.unit);
                }
            } else if would_rather && is_single && is_on_one_node(dependent) && can_follow() {
                neighbours[provider.unit].push(dependent.unit);
            }
        }
        neighbours
    }

    /// Two promotable resources become one only if their copies are on the same nodes anyway.
    fn can_join(&self, unit: usize, home: usize) -> bool {
        let footprint = |unit| {
            let nodes = self.nodes_of(unit);
            (
                self.copies_on(unit, nodes.len()),
                nodes,
                self.runs(unit) && self.units[unit].primary.is_up(),
            )
        };
        let is_alike = || footprint(unit) == footprint(home) && footprint(home).2;
        unit != home
            && self.units[unit].parts == [unit]
            && (self.units[unit].shape != Shape::Promotable || is_alike())
    }

    /// Sorts the parts of a service. The promotion comes before all that is not ordered before it.
    fn order_parts(&mut self, home: usize, orders: &[Tie<'a>]) {
        let mut parts = self.units[home].parts.clone();
        if parts.len() < 2 {
            return;
        }
        parts.sort_unstable();
        let place = |unit: usize| NodeIndex::new(parts.partition_point(|part| *part < unit));
        let mut graph = DiGraph::<usize, ()>::new();
        parts.iter().for_each(|part| _ = graph.add_node(*part));
        let is_promotable = |unit: usize| self.units[unit].shape == Shape::Promotable;
        let is_for_replicas = |end: End| is_promotable(end.unit) && !self.is_primary(end);
        let mut impossible = Vec::new();
        for tie @ &Tie { dependent, provider, .. } in orders {
            if is_for_replicas(dependent) && !is_for_replicas(provider) {
                impossible.push((
                    *tie,
                    "its replicas would have to wait for what runs only on its primary",
                ));
            } else if is_for_replicas(dependent) || !is_for_replicas(provider) {
                graph.add_edge(place(provider.unit), place(dependent.unit), ());
            }
        }
        let mut leading = BTreeSet::new();
        let mut search = Dfs::empty(Reversed(&graph));
        search
            .stack
            .extend(parts.iter().filter(|part| is_promotable(**part)).map(|part| place(*part)));
        leading.extend(search.iter(Reversed(&graph)));
        match toposort(&graph, None) {
            Ok(mut sorted) => {
                sorted.sort_by_key(|node| !leading.contains(node));
                self.units[home].parts = sorted.into_iter().map(|node| graph[node]).collect();
            }
            Err(_) => {
                impossible.extend(orders.iter().map(|tie| (*tie, "its orders form a circle")))
            }
        }
        for (tie, why) in impossible {
            self.take_down(self.members_at(tie.dependent), &Down::withheld(tie.at, why));
        }
    }

    /// Whether the end is on the primary's node alone.
    pub(super) fn is_on_primary(&self, end: End) -> bool {
        let unit = &self.units[end.unit];
        self.is_primary(end) || (unit.home != end.unit && unit.shape != Shape::Promotable)
    }
}
