//! The top-level resources and the primitives in them, and what is known to keep each down.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value as Json, json};

use super::rules::Subject;
use super::xml::{Element, Pairs, Role, children, id, role, tag};
use super::{Cib, Nodes};

/// Those that are acted on, or that ask for what Drover does anyway.
const KNOWN_META: &str = "target-role is-managed maintenance priority resource-stickiness migration-threshold allow-migrate \
    clone-max clone-node-max clone-min promotable promoted-max master-max promoted-node-max master-node-max \
    globally-unique interleave notify ordered collocated description";
/// The most copies that a promotable service may have, and any other.
const MOST_REPLICAS: usize = 16;
const MOST_COPIES: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Single,
    Clone,
    Promotable,
}

/// Why something does not run.
#[derive(Clone)]
pub struct Down<'a> {
    pub why: String,
    pub cause: Cause<'a>,
}

/// Each but the first gets a note, at its element.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// Pacemaker's configuration keeps it down.
    Configured,
    /// Pacemaker keeps it down for now, and Drover would until its spec is edited.
    State(Element<'a>),
    /// Pacemaker would run it, in a way that Drover cannot follow.
    Withheld(Element<'a>),
}

impl<'a> Down<'a> {
    pub fn as_configured(why: impl Into<String>) -> Self {
        Self { why: why.into(), cause: Cause::Configured }
    }

    pub fn for_now(at: Element<'a>, why: impl Into<String>) -> Self {
        Self { why: why.into(), cause: Cause::State(at) }
    }

    pub fn withheld(at: Element<'a>, why: impl Into<String>) -> Self {
        Self { why: why.into(), cause: Cause::Withheld(at) }
    }
}

/// Where a primitive can run, or a unit be promoted.
#[derive(Clone, Default)]
pub struct Reach<'a> {
    pub nodes: Nodes,
    pub down: Option<Down<'a>>,
}

impl<'a> Reach<'a> {
    /// The first reason stands. Returns whether this is it.
    pub fn take_down(&mut self, down: Down<'a>) -> bool {
        let was_up = self.is_up();
        self.down.get_or_insert(down);
        was_up
    }

    pub fn is_up(&self) -> bool {
        self.down.is_none()
    }

    pub fn is_withheld(&self) -> bool {
        matches!(self.down, Some(Down { cause: Cause::Withheld(_), .. }))
    }
}

/// A top-level resource.
pub struct Unit<'a> {
    pub element: Element<'a>,
    pub name: String,
    pub shape: Shape,
    pub meta: Pairs<'a>,
    pub members: Range<usize>,
    /// Whether each member needs the one before it.
    pub is_chain: bool,
    /// The unit whose service it is part of, which is another only if it goes with a primary.
    pub home: usize,
    /// For a home, the units of its service in the order of their starts.
    pub parts: Vec<usize>,
    pub primary: Reach<'a>,
    /// By node, for running there and for being promoted there.
    pub scores: [Vec<i64>; 2],
    /// The parts of its `where` and of its `primary_where`, and the attributes that those read.
    pub conditions: Vec<String>,
    pub primary_conditions: Vec<String>,
    pub ruled_attributes: BTreeSet<&'a str>,
    /// The services that stand for its tickets, each with whether it runs on without that.
    pub tickets: Vec<(String, bool)>,
}

pub struct Member<'a> {
    pub element: Element<'a>,
    pub unit: usize,
    pub meta: Pairs<'a>,
    /// Null for a fence device, and for what cannot be run.
    pub resource: Json,
    /// The nodes on which the resource differs.
    pub overrides: Vec<(usize, Json)>,
    pub reach: Reach<'a>,
    /// The nodes on which it is active, each with its role there.
    pub copies: Vec<(usize, Role)>,
    pub failed_on: Nodes,
    pub is_unmanaged: bool,
}

impl Member<'_> {
    /// Whether it becomes a resource that is not disabled.
    pub fn runs(&self) -> bool {
        self.reach.is_up() && !self.resource.is_null()
    }

    pub fn is_promotable(&self) -> bool {
        self.resource["role"] == "promotable"
    }

    /// Whether its `target-role` keeps it from being promoted.
    fn is_held(&self) -> bool {
        self.meta.get("target-role").map(role) == Some(Role::Unpromoted)
    }

    fn promote_each_copy(&mut self) {
        self.resource["role"] = Json::Null;
        self.resource["ocf"]["promote"] = json!(true);
    }
}

impl<'a> Cib<'a> {
    pub(super) fn members_of(&self, unit: usize) -> &[Member<'a>] {
        &self.members[self.units[unit].members.clone()]
    }

    /// The members of all parts of a service, in the order of their starts.
    pub(super) fn members_in(&self, home: usize) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.units[home].parts.iter().flat_map(|part| self.members_of(*part))
    }

    /// Whether the unit has a resource to write.
    pub(super) fn is_written(&self, unit: usize) -> bool {
        self.members_of(unit).iter().any(|member| !member.resource.is_null())
    }

    pub(super) fn runs(&self, unit: usize) -> bool {
        self.members_of(unit).iter().any(Member::runs)
    }

    /// The nodes that can take all of the unit that runs, or all of it if none does.
    pub(super) fn nodes_of(&self, unit: usize) -> Nodes {
        let runs = self.runs(unit);
        let members = self.members_of(unit).iter().filter(|member| member.runs() || !runs);
        members.fold(self.all_nodes(), |nodes, member| &nodes & &member.reach.nodes)
    }

    /// Whether each copy of a clone has a name of its own, so that several can share a node.
    pub(super) fn is_unique(&self, meta: &Pairs<'a>, shape: Shape) -> bool {
        // From Pacemaker 3 on, several copies on a node make a clone unique.
        let feature_set = self.xml.header("crm_feature_set").unwrap_or_default().split('.');
        let is_recent = feature_set.map(|part| part.parse().unwrap_or(0)).ge([3, 20]);
        let shares_node = meta.number(&["clone-node-max"]) > Some(1);
        shape == Shape::Clone && meta.is("globally-unique", is_recent && shares_node)
    }

    pub(super) fn per_node(&self, unit: usize) -> usize {
        let Unit { meta, shape, .. } = &self.units[unit];
        let most = meta.number(&["clone-node-max"]).unwrap_or(1).min(MOST_COPIES);
        if self.is_unique(meta, *shape) { most } else { most.min(1) }
    }

    /// How many copies the unit has when so many nodes are open to it.
    pub(super) fn copies_on(&self, unit: usize, nodes: usize) -> usize {
        let wanted = self.units[unit].meta.number(&["clone-max"]).unwrap_or(self.nodes.len());
        match self.units[unit].shape {
            Shape::Single => nodes.min(1),
            Shape::Clone => wanted.min(nodes * self.per_node(unit)).min(MOST_COPIES),
            Shape::Promotable => wanted.min(nodes * self.per_node(unit)).min(MOST_REPLICAS),
        }
    }

    pub(super) fn take_down(&mut self, members: Range<usize>, down: &Down<'a>) {
        self.members[members]
            .iter_mut()
            .for_each(|member| _ = member.reach.take_down(down.clone()));
    }

    pub(super) fn read_units(&mut self) {
        let mut names = BTreeSet::new();
        for element in self.xml.entries("resources").filter(|node| tag(*node) != "template") {
            let mut name = self.draft.name(self.xml.line(element), id(element));
            if !names.insert(name.clone()) {
                name = format!("{name:.50}-{}", self.units.len());
            }
            self.read_unit(element, name);
        }
        for tagged in self.xml.entries("tags") {
            let each = children(tagged, "obj_ref").filter_map(|object| self.named.get(id(object)));
            let mut meant: Vec<_> = each.flatten().copied().collect();
            let mut seen = BTreeSet::new();
            meant.retain(|end| seen.insert(*end));
            self.named.insert(id(tagged), meant);
        }
    }

    fn read_unit(&mut self, element: Element<'a>, name: String) {
        let unit = self.units.len();
        let own = self.settings(element, "meta_attributes");
        let mut shape = match tag(element) {
            "master" | "master_slave" => Shape::Promotable,
            "clone" if own.is("promotable", false) => Shape::Promotable,
            "clone" => Shape::Clone,
            _ => Shape::Single,
        };
        let is_known = shape != Shape::Single || ["primitive", "group"].contains(&tag(element));
        let primitives = element.descendants().filter(|node| tag(*node) == "primitive");
        let primitives: Vec<_> = if is_known { primitives.collect() } else { vec![element] };
        let start = self.members.len();
        for primitive in primitives {
            // A constraint on a part of a clone is one on the whole.
            let end = (unit, Some(self.members.len()).filter(|_| shape == Shape::Single));
            for name in [Some(id(primitive)), primitive.attribute("template")].into_iter().flatten()
            {
                self.named.entry(name).or_default().push(end);
            }
            self.read_member(primitive, unit, shape);
        }
        let members = start..self.members.len();
        if members.is_empty() {
            return;
        }
        let holders = ["group", "clone", "master", "master_slave"];
        let mut is_chain = true;
        for inner in element.descendants() {
            if holders.contains(&tag(inner)) || (!is_known && tag(inner) == "primitive") {
                self.named.insert(id(inner), vec![(unit, None)]);
            }
            if tag(inner) == "group" {
                let settings = self.settings(inner, "meta_attributes");
                let binds = ["ordered", "collocated"].map(|name| settings.is(name, true));
                is_chain = binds.contains(&true);
                if binds.contains(&false) {
                    self.note(
                        inner,
                        format!("the members of {} run on one host, and in order", id(inner)),
                    );
                }
            }
        }
        if shape == Shape::Promotable && !self.mark_promotable(members.clone()) {
            self.note(element, format!("{name} has no OCF agent to promote, and is only cloned"));
            shape = Shape::Clone;
        }
        let meta = own.over(&self.members[start].meta);
        if shape == Shape::Promotable && self.are_all_primaries(&meta, members.clone()) {
            shape = Shape::Clone;
            for member in
                self.members[members.clone()].iter_mut().filter(|member| member.is_promotable())
            {
                member.promote_each_copy();
            }
        }
        self.units.push(Unit {
            element,
            name,
            shape,
            meta,
            members,
            is_chain,
            home: unit,
            parts: vec![unit],
            primary: Reach { nodes: self.all_nodes(), down: None },
            scores: [(); 2].map(|()| vec![0; self.nodes.len()]),
            conditions: Vec::new(),
            primary_conditions: Vec::new(),
            ruled_attributes: BTreeSet::new(),
            tickets: Vec::new(),
        });
        self.limit_primaries(unit);
    }

    /// Whether a promotable clone promotes all of its copies, and needs no notifications.
    fn are_all_primaries(&self, meta: &Pairs<'a>, members: Range<usize>) -> bool {
        let copies = meta.number(&["clone-max"]).unwrap_or(self.nodes.len());
        copies > 1
            && meta.number(&["promoted-max", "master-max"]) >= Some(copies)
            && !["notify", "globally-unique"].iter().any(|name| meta.is(name, false))
            && !self.members[members].iter().any(Member::is_held)
    }

    /// Whether the unit is such a clone.
    pub(super) fn promotes_each_copy(&self, unit: usize) -> bool {
        self.members_of(unit).iter().any(|member| member.resource["ocf"]["promote"] == true)
    }

    /// Takes down such a clone, as a constraint would leave one of its copies unpromoted.
    pub(super) fn refuse_replicas(&mut self, unit: usize, at: Element<'a>) {
        let why =
            format!("`{}` may keep a copy from being promoted, and Drover promotes all", id(at));
        self.take_down(self.units[unit].members.clone(), &Down::withheld(at, why));
    }

    fn limit_primaries(&mut self, index: usize) {
        let is_held = self.members_of(index).iter().any(Member::is_held);
        let unit = &mut self.units[index];
        let most = unit.meta.number(&["promoted-max", "master-max"]).unwrap_or(1);
        if unit.shape != Shape::Promotable || most == 0 || is_held {
            unit.primary.take_down(Down::as_configured("it is set to have no primary"));
        } else if most > 1 && unit.meta.number(&["clone-max"]) != Some(1) {
            let why = format!(
                "it has {most} primaries, and Drover promotes one copy, or all without notifications"
            );
            let (members, down) = (unit.members.clone(), Down::withheld(unit.element, why));
            self.take_down(members, &down);
        }
    }

    fn read_member(&mut self, primitive: Element<'a>, unit: usize, shape: Shape) {
        let subject = Subject { node: None, primitive: Some(primitive) };
        let levels = primitive.ancestors().take_while(|node| tag(*node) != "resources");
        let mut meta = Pairs::default();
        let mut reach = Reach { nodes: self.all_nodes(), down: None };
        for level in levels.chain(self.xml.section("rsc_defaults")) {
            let settings = self.xml.applying(level, "meta_attributes", subject);
            for set in settings.doubtful {
                let pairs = self.xml.pairs([set]);
                let decides = |name: &&str| pairs.get(name).is_some() && meta.get(name).is_none();
                match ["target-role", "is-managed", "maintenance"].into_iter().find(decides) {
                    Some(name) => {
                        _ = reach.take_down(Down::withheld(
                            set,
                            format!("its `{name}` changes by a rule"),
                        ))
                    }
                    None => self.note_doubtful(set),
                }
            }
            meta = meta.over(&self.xml.respelled(settings.pairs));
        }
        self.remote_nodes.extend(meta.get("remote-node"));
        if let Some((container, at)) = meta.0.get("container") {
            reach.take_down(Down::withheld(*at, format!("it lives inside {container}")));
        }
        let mut member = Member {
            element: primitive,
            unit,
            is_unmanaged: self.options.is("maintenance-mode", false)
                || meta.is("maintenance", false)
                || !meta.is("is-managed", self.options.is("is-managed-default", true)),
            meta,
            resource: Json::Null,
            overrides: Vec::new(),
            reach,
            copies: Vec::new(),
            failed_on: Nodes::new(),
        };
        if self.xml.attribute(primitive, "class") == "stonith" {
            self.devices.push(primitive);
        } else {
            self.note_others(&member.meta, KNOWN_META, "meta attribute");
            if let Err(down) = self.make_resource(&mut member, shape) {
                member.reach.take_down(down);
            }
        }
        self.members.push(member);
    }

    /// In a group, only some agents may know of roles. Returns whether any can be promoted.
    fn mark_promotable(&mut self, members: Range<usize>) -> bool {
        let has_roles = |member: &Member<'a>| {
            let mut operations = self.xml.operations(member.element).into_iter();
            operations.any(|op| op.has_attribute("role") || op.attribute("name") == Some("promote"))
        };
        let members = &mut self.members[members];
        let is_any = members.iter().any(has_roles);
        for member in members.iter_mut() {
            if member.resource["ocf"].is_object() && (!is_any || has_roles(member)) {
                member.resource["role"] = json!("promotable");
            }
        }
        members.iter().any(Member::is_promotable)
    }
}
