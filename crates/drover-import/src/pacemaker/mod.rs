//! Pacemaker's CIB. Each top-level resource becomes a service, and each primitive a resource.

mod constraints;
mod fencing;
mod nodes;
mod resources;
mod rules;
mod xml;

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, Source};
use serde_json::{Value as Json, json};

use self::nodes::ClusterNode;
use self::xml::*;
use crate::{Draft, Imported, add_to, is_true};

/// The options that are acted on, that only describe the cluster, or that tune what Drover lacks.
const KNOWN_OPTIONS: &str = "cluster-name symmetric-cluster placement-strategy stonith-enabled stonith-action \
    stonith-timeout maintenance-mode no-quorum-policy stop-all-resources default-resource-stickiness \
    default-action-timeout dc-version cluster-infrastructure last-lrm-refresh have-watchdog expected-quorum-votes \
    pe-input-series-max pe-error-series-max pe-warn-series-max cluster-recheck-interval dc-deadtime";

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Single,
    Clone,
    Promotable,
}

/// A top-level resource.
struct Unit<'a> {
    element: Element<'a>,
    name: String,
    shape: Shape,
    meta: Pairs<'a>,
    members: Vec<Member<'a>>,
    /// By node, for running there and for being promoted there. Opt-in clusters need an entry.
    scores: [BTreeMap<String, i64>; 2],
    service: Json,
    /// The promotable unit on whose primary it runs, as part of that service.
    follows: Option<usize>,
    /// It starts before that unit is promoted.
    leads: bool,
}

impl Unit<'_> {
    fn priority(&self) -> i64 {
        self.members.iter().filter_map(|it| it.meta.get("priority")).map(score).max().unwrap_or(0)
    }
}

struct Member<'a> {
    element: Element<'a>,
    meta: Pairs<'a>,
    /// Null if it cannot be run.
    resource: Json,
}

struct Cib<'a> {
    draft: Draft,
    xml: Xml<'a>,
    options: Pairs<'a>,
    nodes: Vec<ClusterNode<'a>>,
    units: Vec<Unit<'a>>,
    devices: Vec<Element<'a>>,
}

pub fn import(source: &Source) -> Result<Imported, Error> {
    let mut draft = Draft::default();
    let text = draft.open(source)?;
    let document = parse(&text, &draft)?;
    let xml = Xml::of(&document, &text);
    let configuration = xml.first("configuration").filter(|it| it.has_children());
    let foreign = || {
        draft.fault(
            1,
            "this is no CIB, as it has no <configuration>",
            "`cibadmin --query` prints one",
        )
    };
    let configuration = configuration.ok_or_else(foreign)?;
    let mut cib = Cib {
        draft,
        xml,
        options: Pairs::default(),
        nodes: Vec::new(),
        units: Vec::new(),
        devices: Vec::new(),
    };
    cib.read_options(configuration);
    cib.read_nodes(configuration);
    grandchildren(configuration, "resources").for_each(|it| cib.read_unit(it));
    cib.read_constraints(configuration);
    cib.write_hosts(configuration);
    (0..cib.units.len()).for_each(|it| cib.write_service(it));
    cib.draft.finish()
}

impl<'a> Cib<'a> {
    fn note(&mut self, element: Element<'a>, text: impl Into<String>) {
        self.draft.note(self.xml.line(element), text);
    }

    /// Notes each of these that is not among the known.
    fn note_others(&mut self, pairs: &Pairs<'a>, known: &str, what: &str) {
        for (name, (_, element)) in
            pairs.0.iter().filter(|it| known.split(' ').all(|known| known != it.0))
        {
            self.note(*element, format!("the {what} `{name}` is left out"));
        }
    }

    fn read_options(&mut self, configuration: Element<'a>) {
        let Some(section) = children(configuration, "crm_config").next() else { return };
        let options = self.settings(section, "cluster_property_set");
        self.note_others(&options, KNOWN_OPTIONS, "option");
        if let Some((_, at)) = options.0.get("stonith-enabled").filter(|it| !is_true(it.0)) {
            self.note(
                *at,
                "Drover moves no service off a lost host without proof; give each host a `fence`",
            );
        }
        if let Some((_, at)) = options.0.get("maintenance-mode").filter(|it| is_true(it.0)) {
            self.note(*at, "maintenance mode is left out: Drover manages what it adopts");
        }
        if let Some((policy, at)) =
            options.0.get("no-quorum-policy").filter(|it| !it.0.eq_ignore_ascii_case("freeze"))
        {
            self.note(*at, format!("`no-quorum-policy={policy}` is left out: without a quorum, Drover starts and stops nothing"));
        }
        for other in ["alerts", "acls"].iter().flat_map(|it| grandchildren(configuration, it)) {
            self.note(other, format!("<{}> is left out; hooks and tokens do that", tag(other)));
        }
        let after_fence =
            options.get("stonith-action").filter(|it| it.ends_with("off")).map(|_| "stay_off");
        if options.get("cluster-name").or(after_fence).is_some() {
            let name = options.get("cluster-name").map(crate::plain_name);
            self.draft
                .documents
                .push(json!({"kind": "Cluster", "name": name, "after_fence": after_fence}));
        }
        self.options = options;
    }

    fn uses_utilization(&self) -> bool {
        self.options.get("placement-strategy").is_some_and(|it| !it.eq_ignore_ascii_case("default"))
    }

    /// The nodes on which it may run or be promoted, the best first.
    fn allowed(&self, unit: &Unit, promoted: bool) -> Vec<&ClusterNode<'a>> {
        let usual = (promoted || self.options.is("symmetric-cluster", true)).then_some(0);
        let score =
            |it: &ClusterNode| unit.scores[usize::from(promoted)].get(&it.name).copied().or(usual);
        let least = if promoted { 1 - INFINITY } else { 0 };
        let mut all: Vec<_> = self.nodes.iter().filter(|it| score(it) >= Some(least)).collect();
        all.sort_by_key(|it| {
            std::cmp::Reverse(add(
                score(it).unwrap_or(0),
                unit.scores[1].get(&it.name).map_or(0, |it| *it.max(&0)),
            ))
        });
        all
    }

    fn write_service(&mut self, index: usize) {
        let unit = &self.units[index];
        if unit.follows.is_some() {
            return;
        }
        let followers = || self.followers(index).into_iter().map(|it| &self.units[it]);
        let mut service = unit.service.clone();
        let at = unit.element;
        let mut notes = Vec::new();
        let hosts = self.allowed(unit, false);
        let is_ranked = unit.scores.iter().any(|it| it.values().any(|it| *it > 0));
        if !hosts.is_empty() && (is_ranked || hosts.len() < self.nodes.len()) {
            service["placement"]["hosts"] = hosts.iter().map(|it| &*it.name).collect();
        }
        let stickiness = unit
            .meta
            .get("resource-stickiness")
            .or(self.options.get("default-resource-stickiness"))
            .map_or(0, score);
        let spread = |it: &BTreeMap<String, i64>| {
            let each = || hosts.iter().map(|host| it.get(&host.name).copied().unwrap_or(0));
            each().max().unwrap_or(0) - each().min().unwrap_or(0)
        };
        if unit.shape == Shape::Single
            && spread(&unit.scores[0]) > stickiness.saturating_mul(unit.members.len() as i64)
        {
            notes.push(format!(
                "{} does not move back to a better host by itself; `drover giveback` does that",
                unit.name
            ));
        }
        let is_nowhere = hosts.is_empty() && !self.nodes.is_empty();
        notes.extend(
            is_nowhere.then(|| format!("no node may run {}, so it is disabled", unit.name)),
        );
        let copies = self.write_topology(unit, hosts.len(), &mut service, &mut notes);

        let in_order = followers()
            .filter(|it| it.leads)
            .chain([unit])
            .chain(followers().filter(|it| !it.leads));
        let mut resources = Vec::new();
        for part in in_order {
            for mut resource in
                part.members.iter().map(|it| it.resource.clone()).filter(|it| !it.is_null())
            {
                if part.follows.is_some() {
                    resource["role"] = json!("primary");
                }
                resources.push(resource);
            }
        }
        let may_migrate = usize::from(unit.shape == Shape::Single);
        for resource in
            resources.iter_mut().skip(may_migrate).filter(|it| it["ocf"]["migrate"] == true)
        {
            resource["ocf"]["migrate"] = Json::Null;
            notes.push(format!("{} is stopped and started, as only the first resource of a failover service migrates live", crate::text(&resource["name"])));
        }
        let is_off = |it: &Json| it["disabled"] == true;
        let has_nothing = resources.iter().filter(|it| it["role"] != "primary").all(is_off);
        if is_nowhere || copies == 0 || has_nothing || self.options.is("stop-all-resources", false)
        {
            service["disabled"] = json!(true);
            resources
                .iter_mut()
                .filter(|it| has_nothing && it["role"] != "primary")
                .for_each(|it| it["disabled"] = Json::Null);
        }
        if unit.shape == Shape::Promotable {
            let is_held = unit
                .members
                .iter()
                .any(|it| it.meta.get("target-role").map(role) == Some(Role::Unpromoted))
                || followers()
                    .any(|it| it.leads && it.members.iter().any(|it| is_off(&it.resource)));
            let mut places = vec![self.allowed(unit, true)];
            places.extend(
                followers()
                    .filter(|it| !it.members.iter().all(|it| is_off(&it.resource)))
                    .map(|it| self.allowed(it, false)),
            );
            let may_lead = |node: &&ClusterNode| {
                places.iter().all(|it| it.iter().any(|it| it.name == node.name))
            };
            let never = hosts.iter().filter(|it| {
                is_held
                    || unit.meta.number(&["promoted-max", "master-max"]) == Some(0)
                    || !may_lead(it)
            });
            never.for_each(|it| add_to(&mut service["placement"]["never_primary"], &it.name));
        }
        let is_unmanaged = |it: &Pairs| !it.is("is-managed", true) || it.is("maintenance", false);
        if unit.members.iter().any(|it| is_unmanaged(&it.meta)) {
            notes.push(format!(
                "{} is unmanaged; `drover freeze` it, or Drover manages it",
                unit.name
            ));
        }
        (service["priority"], service["resources"]) = (json!(unit.priority()), json!(resources));
        let is_outranked = |other: &Unit| other.priority() > unit.priority();
        service["evictable"] = json!(self.units.iter().any(is_outranked));
        if self.uses_utilization() {
            let mut needs = BTreeMap::<_, u64>::new();
            for member in [unit]
                .into_iter()
                .chain(followers())
                .flat_map(|it| &it.members)
                .filter(|it| !is_off(&it.resource))
            {
                for (name, amount) in self.utilization(member.element) {
                    *needs.entry(name).or_default() += amount;
                }
            }
            service["needs"] = nodes::amounts(needs);
            if self.options.get("placement-strategy") == Some("balanced")
                && service["placement"]["hosts"].is_null()
                && unit.shape == Shape::Single
            {
                service["placement"]["policy"] = json!("least_loaded");
            }
        }
        service["status"] = self.status_of(
            unit,
            &hosts.iter().map(|it| &*it.name).collect::<BTreeSet<_>>(),
            copies,
        );
        notes.into_iter().for_each(|it| self.note(at, it));
        self.draft.documents.push(service);
    }

    /// Gives the most copies that there may be.
    fn write_topology(
        &self,
        unit: &Unit,
        hosts: usize,
        service: &mut Json,
        notes: &mut Vec<String>,
    ) -> usize {
        let per_host = unit.meta.number(&["clone-node-max"]).unwrap_or(1);
        let per_host =
            if unit.meta.is("globally-unique", per_host > 1) { per_host } else { per_host.min(1) };
        let copies = unit
            .meta
            .number(&["clone-max"])
            .unwrap_or(self.nodes.len())
            .min(hosts.saturating_mul(per_host));
        let least = service["replicas"].as_u64().map(|it| it as usize);
        let has_rules = ["requires", "avoids", "prefers", "dislikes"]
            .iter()
            .any(|it| !service["placement"][it].is_null());
        let (topology, replicas) = match unit.shape {
            Shape::Single => return 1,
            Shape::Promotable => ("promotable", json!(copies.clamp(1, 16))),
            // A span service gives up no host for another's sake.
            _ if copies == hosts
                && per_host == 1
                && least.is_none()
                && !has_rules
                && !self.uses_utilization() =>
            {
                ("span", Json::Null)
            }
            _ => {
                let target = copies.max(least.unwrap_or(1));
                service["placement"]["per_host"] = json!(per_host.max(1));
                ("flex", json!({"min": least.unwrap_or(1), "target": target, "max": target}))
            }
        };
        (service["topology"], service["replicas"]) = (json!(topology), replicas);
        if unit.shape == Shape::Promotable
            && unit.meta.number(&["promoted-max", "master-max"]).is_some_and(|it| it > 1)
        {
            notes.push(format!("{} gets one primary, and not several", unit.name));
        }
        if unit.shape == Shape::Promotable && (per_host > 1 || copies > 16) {
            notes.push(format!("{} gets one copy a host, and 16 at most", unit.name));
        } else if unit.meta.is("globally-unique", false) && per_host <= 1 {
            notes.push(format!("the agents of {} are not told that they are unique", unit.name));
        }
        copies
    }
}
