//! The nodes, with their attributes and their states.

use std::collections::{BTreeMap, BTreeSet};

use super::xml::{Element, Pairs, add, children, id, score, tag};
use super::{Cib, Nodes};
use crate::is_true;

pub struct ClusterNode<'a> {
    pub element: Element<'a>,
    pub name: String,
    pub lasting: Pairs<'a>,
    /// Those, under the ones that last until a reboot.
    pub attributes: Pairs<'a>,
    pub state: Option<Element<'a>>,
    /// It is off, or about to be.
    pub is_lost: bool,
    /// It is to give up its resources.
    pub is_standby: bool,
}

impl<'a> ClusterNode<'a> {
    pub fn uname(&self) -> &'a str {
        self.element.attribute("uname").unwrap_or(id(self.element))
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.attributes.is("maintenance", false)
    }

    pub fn value(&self, name: &str) -> Option<&'a str> {
        match name {
            "#uname" => Some(self.uname()),
            "#id" => Some(id(self.element)),
            "#kind" => Some("cluster"),
            "#site-name" => self.attributes.get("site-name"),
            _ => self.attributes.get(name),
        }
    }

    /// Those that Pacemaker keeps for one primitive, such as `fail-count-db:1#start_0`.
    pub fn values_for(&self, prefix: &str, primitive: &str) -> impl Iterator<Item = &'a str> {
        let name = format!("{prefix}{primitive}");
        let ranges =
            [format!("{name}#")..format!("{name}$"), format!("{name}:")..format!("{name};")];
        let longer = ranges.into_iter().flat_map(|range| self.attributes.0.range(range));
        self.attributes.get(&name).into_iter().chain(longer.map(|(_, (value, _))| *value))
    }
}

/// Whether the node is a full member that is not on its way out.
fn is_up(state: Element, attributes: &Pairs, is_fenceable: bool) -> bool {
    // Newer versions write the time since which it has been so, or 0.
    let holds = |text: &str| {
        is_true(text) || text == "online" || text.parse::<u64>().is_ok_and(|number| number > 0)
    };
    ["in_ccm", "crmd"].iter().all(|key| state.attribute(*key).is_some_and(holds))
        && state.attribute("join").is_none_or(|text| text == "member")
        && !(is_fenceable && state.attribute("expected") == Some("down"))
        && !["shutdown", "terminate"].iter().any(|key| attributes.get(key).is_some_and(holds))
}

impl<'a> Cib<'a> {
    pub(super) fn read_nodes(&mut self) {
        let states = self.xml.status().filter(|state| tag(*state) == "node_state");
        let states: BTreeMap<_, _> =
            states.map(|state| (state.attribute("uname").unwrap_or(id(state)), state)).collect();
        let is_fenceable = self.options.is("stonith-enabled", true);
        let mut names = BTreeSet::new();
        for element in self.xml.entries("nodes") {
            let uname = element.attribute("uname").unwrap_or(id(element));
            if element.attribute("type") == Some("remote") {
                self.remote_nodes.insert(uname);
                self.note(element, format!("the remote node {uname} is left out"));
                continue;
            }
            let state = states.get(uname).or(states.get(id(element))).copied();
            let passing =
                state.into_iter().flat_map(|state| children(state, "transient_attributes"));
            let lasting = self.values(element, "instance_attributes");
            let attributes = self.xml.pairs(passing).over(&lasting);
            let name = self.draft.name(self.xml.line(element), uname);
            let is_lost = !states.is_empty()
                && !state.is_some_and(|state| is_up(state, &attributes, is_fenceable));
            let is_standby = attributes.is("standby", false)
                || element.attribute("type") == Some("ping")
                || self.is_unhealthy(&attributes);
            if names.insert(name.clone()) {
                let node =
                    ClusterNode { element, name, lasting, attributes, state, is_lost, is_standby };
                self.nodes.push(node);
            }
        }
    }

    /// Whether the node's `#health` attributes add up to a ban.
    fn is_unhealthy(&self, attributes: &Pairs<'a>) -> bool {
        let option = |name, usual| score(self.options.get(name).unwrap_or(usual));
        let (base, red, yellow, green) = match self.options.get("node-health-strategy") {
            Some("migrate-on-red") => (0, score("-INFINITY"), 0, 0),
            Some("only-green") => (0, score("-INFINITY"), score("-INFINITY"), 0),
            Some("progressive") => (
                option("node-health-base", "0"),
                option("node-health-red", "-INFINITY"),
                option("node-health-yellow", "0"),
                option("node-health-green", "0"),
            ),
            _ => return false,
        };
        let health = attributes.0.iter().filter(|(name, _)| name.starts_with("#health"));
        let scores = health.map(|(_, (value, _))| match &*value.to_lowercase() {
            "red" => red,
            "yellow" => yellow,
            "green" => green,
            other => score(other),
        });
        scores.fold(base, add) < 0
    }

    pub(super) fn has_status(&self) -> bool {
        self.nodes.iter().any(|node| node.state.is_some())
    }

    pub(super) fn all_nodes(&self) -> Nodes {
        (0..self.nodes.len()).collect()
    }

    pub(super) fn names_of<'n>(&self, nodes: impl IntoIterator<Item = &'n usize>) -> Vec<&str> {
        nodes.into_iter().map(|node| &*self.nodes[*node].name).collect()
    }
}
