//! Writes a Service spec for each unit that is not part of another's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::Cib;
use super::hosts::amounts;
use super::links::{Kind, Link, components};
use super::units::{Cause, Down, Member, Shape};
use super::xml::{INFINITY, add, id, score};
use crate::{Rank, add_to, entries, items, plain_name, text};

impl<'a> Cib<'a> {
    pub(super) fn write_services(&mut self, links: &[Link<'a>]) {
        let mut own = vec![Vec::new(); self.units.len()];
        links.iter().for_each(|link| own[link.from].push(*link));
        let wishes = self.wishes(links, &own);
        let homes: Vec<_> =
            (0..self.units.len()).filter(|unit| self.units[*unit].home == *unit).collect();
        let priorities: BTreeSet<_> = homes.iter().map(|home| self.priority(*home)).collect();
        let lowest = priorities.first().map_or(0, |lowest| *lowest.min(&0));
        for home in homes {
            let description = self.explain(home);
            if !self.is_written(home) {
                continue;
            }
            let priority = self.priority(home);
            let mut service = json!({
                "kind": "Service",
                "name": self.units[home].name,
                "description": description,
                "disabled": !self.runs(home),
                "priority": priority - lowest,
                "evictable": Some(&priority) < priorities.last(),
            });
            self.write_nodes(home, &wishes[home], &mut service);
            self.write_rules(home, &own[home], &mut service);
            let copies = self.write_topology(home, &own[home], &mut service);
            self.write_resources(home, &mut service);
            self.write_needs(home, &mut service);
            service["status"] = self.status_of(home, copies);
            self.draft.documents.push(service);
        }
    }

    fn priority(&self, home: usize) -> i64 {
        let given = self.members_in(home).filter_map(|member| member.meta.get("priority"));
        given.map(score).max().unwrap_or(0)
    }

    /// By service and node, how well it and those that depend on it like that node.
    fn wishes(&self, links: &[Link<'a>], own: &[Vec<Link<'a>>]) -> Vec<Vec<i64>> {
        let wish = |home: usize, node: usize| {
            let parts = self.units[home].parts.iter().map(|part| &self.units[*part]);
            let scores =
                parts.map(|unit| add(unit.scores[0][node].max(0), unit.scores[1][node].max(0)));
            scores.fold(0, add)
        };
        let of_home = |home: usize| {
            let nodes = self.nodes_of(home);
            (0..self.nodes.len())
                .map(|node| if nodes.contains(&node) { wish(home, node) } else { -INFINITY })
                .collect()
        };
        let mut wishes: Vec<Vec<i64>> = (0..self.units.len()).map(of_home).collect();
        let numbers =
            components(self.units.len(), links.iter().filter(|link| link.kind == Kind::Requires));
        let mut dependents_first: Vec<_> =
            (0..self.units.len()).filter(|unit| self.runs(*unit)).collect();
        dependents_first.sort_by_key(|unit| Reverse(numbers[*unit]));
        for &Link { from, to, kind, .. } in dependents_first.iter().flat_map(|unit| &own[*unit]) {
            let open = wishes[from].iter().filter(|wish| **wish >= 0).count();
            for node in (0..self.nodes.len()).filter(|_| !self.is_everywhere(to)) {
                let passed_on = match (kind, wishes[from][node]) {
                    (Kind::Requires, wish) => wish,
                    // The only node of one that avoids it is best left free.
                    (Kind::Avoids, 0..) if open == 1 => -1,
                    _ => 0,
                };
                wishes[to][node] = add(wishes[to][node], passed_on);
            }
        }
        wishes
    }

    /// Notes all of the service that Drover holds back, and gives the reasons for the spec.
    fn explain(&mut self, home: usize) -> Option<String> {
        let unit = &self.units[home];
        let mut reasons = Vec::<(String, Down)>::new();
        let is_device =
            |member: &&Member<'a>| self.xml.attribute(member.element, "class") == "stonith";
        let members = self.members_in(home).filter(|member| !is_device(member));
        let mut members = members.collect::<Vec<_>>().into_iter();
        if self.runs(home) {
            let down =
                members.filter_map(|member| Some((id(member.element), member.reach.down.clone()?)));
            reasons.extend(down.map(|(name, down)| (format!("{name} is disabled"), down)));
            let primary = unit.primary.down.clone().filter(|_| unit.shape == Shape::Promotable);
            reasons.extend(primary.map(|down| (format!("{} is never promoted", unit.name), down)));
        } else if let Some(down) =
            members.find(|member| member.unit == home).and_then(|member| member.reach.down.clone())
        {
            let fate = if self.is_written(home) { "is disabled" } else { "is left out" };
            reasons.push((format!("{} {fate}", unit.name), down));
        }
        if self.is_unmanaged(home) {
            // One note on the option stands for all of its services.
            let is_general = self.options.is("maintenance-mode", false);
            let cause = if is_general { Cause::Configured } else { Cause::State(unit.element) };
            let down = Down { why: "Pacemaker does not manage it".into(), cause };
            reasons.push((format!("{} is not started, restarted or failed over", unit.name), down));
        }
        let mut sentences = Vec::new();
        for (what, Down { why, cause }) in reasons {
            let sentence = format!("{what}: {why}");
            if let Cause::State(at) | Cause::Withheld(at) = cause {
                self.rank(Rank::Serious, at, &sentence);
            }
            sentences.push(sentence + ".");
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    fn write_nodes(&mut self, home: usize, wishes: &[i64], service: &mut Json) {
        let unit = &self.units[home];
        let running = unit
            .parts
            .iter()
            .filter(|part| self.units[**part].shape == Shape::Promotable && self.runs(**part));
        let mut nodes = Vec::from_iter(
            running.fold(self.nodes_of(home), |nodes, part| &nodes & &self.nodes_of(*part)),
        );
        nodes.sort_by_key(|node| Reverse(wishes[*node]));
        let is_ranked =
            nodes.first().map(|node| wishes[*node]) != nodes.last().map(|node| wishes[*node]);
        if is_ranked || (1..self.nodes.len()).contains(&nodes.len()) {
            service["placement"]["hosts"] = json!(self.names_of(&nodes));
        }
        if unit.shape == Shape::Promotable && self.runs(home) {
            let never = nodes
                .iter()
                .filter(|node| !(unit.primary.is_up() && unit.primary.nodes.contains(node)));
            service["placement"]["never_primary"] = json!(self.names_of(never));
        }
        let stickiness = unit
            .meta
            .get("resource-stickiness")
            .or(self.options.get("default-resource-stickiness"));
        let stickiness = stickiness.map_or(0, score).saturating_mul(unit.members.len() as i64);
        let scores = || nodes.iter().map(|node| unit.scores[0][*node]);
        if unit.shape == Shape::Single
            && scores().max().unwrap_or(0) - scores().min().unwrap_or(0) > stickiness
        {
            let text = "a service does not move back to a better host by itself; `drover giveback` does that";
            self.note(unit.element, text);
        }
    }

    fn write_rules(&mut self, home: usize, links: &[Link<'a>], service: &mut Json) {
        let parts =
            self.units[home].parts.iter().filter(|part| **part == home || self.runs(**part));
        let tickets = parts.flat_map(|part| self.units[*part].tickets.clone());
        // By parent: whether its copy on the same host will do, and whether this outlives it.
        let mut parents = BTreeMap::<String, (bool, bool)>::new();
        let mut come_after = |name: String, is_local: bool, outlives: bool| {
            let both = parents.entry(name).or_insert((true, true));
            *both = (both.0 && is_local, both.1 && outlives);
        };
        tickets.for_each(|(name, outlives)| come_after(name, false, outlives));
        let mut lists = BTreeMap::<_, BTreeSet<_>>::new();
        let required: BTreeSet<_> =
            links.iter().filter(|link| link.kind == Kind::Requires).map(|link| link.to).collect();
        for link in links {
            let name = self.units[link.to].name.clone();
            let key = match link.kind {
                Kind::After { is_local, outlives } => {
                    let is_beside = required.contains(&link.to)
                        && self.units[link.to].shape == Shape::Promotable
                        && !self.is_on_primary(link.tie.provider);
                    come_after(name, is_local || is_beside, outlives);
                    continue;
                }
                Kind::Group { score, level } => {
                    self.write_group(link, score, level);
                    continue;
                }
                Kind::Requires => "requires",
                Kind::Avoids => "avoids",
                Kind::Prefers => "prefers",
                Kind::Dislikes => "dislikes",
            };
            lists.entry(key).or_default().insert(name);
        }
        let [rule, primary_rule] = self.rules_of(home).unwrap_or_default();
        let is_bound = rule.is_some()
            || primary_rule.is_some()
            || parents.values().any(|(_, outlives)| !outlives)
            || ["requires", "avoids"].iter().any(|key| lists.contains_key(key));
        service["strict"] = json!(is_bound && !self.is_unmanaged(home));
        service["placement"]["where"] = json!(rule);
        service["placement"]["primary_where"] = json!(primary_rule);
        lists.into_iter().for_each(|(key, names)| service["placement"][key] = json!(names));
        let after = parents.iter().map(|(name, (is_local, _))| {
            format!("{name}{}", if *is_local { "@localhost" } else { "" })
        });
        service["after"] = after.collect();
        service["outlives"] = parents
            .iter()
            .filter(|(_, (_, outlives))| *outlives)
            .map(|(name, _)| &**name)
            .collect();
    }

    fn write_group(&mut self, link: &Link<'a>, score: i64, level: Option<&str>) {
        let members = [link.from, link.to].map(|home| &self.units[home].name);
        let (rule, word) = if score > 0 { ("together", "with") } else { ("apart", "from") };
        self.draft.add_once(json!({
            "kind": "Group",
            "name": plain_name(&format!("{:.28}-{word}-{:.28}", members[0], members[1])),
            "rule": rule,
            "level": level.map_or("host".into(), plain_name),
            "members": members,
            "weight": (score.abs() < INFINITY).then_some(score.abs()),
        }));
    }

    /// Gives the most copies that there may be.
    fn write_topology(&mut self, home: usize, links: &[Link<'a>], service: &mut Json) -> usize {
        let nodes = self.nodes_of(home).len();
        let room = |link: &Link| match link.kind {
            Kind::Group { score: INFINITY, level: None } => Some(1),
            Kind::Requires => Some(self.copies_on(link.to, self.nodes_of(link.to).len())),
            Kind::Avoids => Some(self.nodes_left_by(home, link.to)),
            _ => None,
        };
        let open =
            links.iter().filter(|link| self.runs(link.to)).filter_map(room).fold(nodes, usize::min);
        let copies = self.copies_on(home, open).max(1);
        let unit = &self.units[home];
        let per_node = self.per_node(home).max(1);
        let least = self.least_copies(home).clamp(1, copies);
        let has_rules = links.iter().any(|link| !matches!(link.kind, Kind::After { .. }));
        let is_exclusive = match unit.shape {
            Shape::Single => true,
            // The one copy must not be replaced without proof.
            Shape::Clone if unit.meta.number(&["clone-max"]) == Some(1) => true,
            // A span service gives up no host for another's sake.
            Shape::Clone
                if self.is_everywhere(home)
                    && per_node == 1
                    && least == 1
                    && !has_rules
                    && !self.uses_utilization() =>
            {
                service["topology"] = json!("span");
                false
            }
            Shape::Clone => {
                service["topology"] = json!("flex");
                service["replicas"] = json!({"min": least, "target": copies, "max": copies});
                service["placement"]["per_host"] = json!((per_node > 1).then_some(per_node));
                false
            }
            Shape::Promotable => {
                service["topology"] = json!("promotable");
                service["replicas"] = json!(copies);
                true
            }
        };
        let blocks = |member: &Member<'a>| {
            let mut operations = self.xml.operations(member.element).into_iter();
            operations.any(|op| {
                op.attribute("name") == Some("stop") && op.attribute("on-fail") == Some("block")
            })
        };
        if self.is_unmanaged(home) {
            service["orchestrate"] = json!("no");
        } else if is_exclusive && self.has_fencing() && !self.members_in(home).any(blocks) {
            service["stop_failure"] = json!("fence");
        }
        if unit.shape == Shape::Promotable && unit.meta.is("globally-unique", false) {
            let text = format!(
                "{} gets one copy a host, whose agent is not told that it is unique",
                unit.name
            );
            self.note(unit.element, text);
        }
        copies
    }

    fn write_resources(&mut self, home: usize, service: &mut Json) {
        let runs = self.runs(home);
        let may_migrate = service["topology"].is_null();
        let mut resources = Vec::new();
        let mut overrides = BTreeMap::<usize, Json>::new();
        let mut unmigrated = Vec::new();
        for member in self.members_in(home).filter(|member| !member.resource.is_null()) {
            let mut resource = member.resource.clone();
            if member.unit != home && self.units[member.unit].shape != Shape::Promotable {
                resource["role"] = json!("primary");
            }
            resource["disabled"] = json!(runs && !member.runs());
            if member.is_unmanaged {
                resource["restarts"] = json!(0);
                resource["unmonitored"] = json!(true);
            }
            if resource["ocf"]["migrate"] == true && !(may_migrate && resources.is_empty()) {
                resource["ocf"]["migrate"] = Json::Null;
                unmigrated.push(member.element);
            }
            for (node, parameters) in &member.overrides {
                let mut own = resource.clone();
                own["ocf"]["params"] = parameters.clone();
                add_to(overrides.entry(*node).or_default(), own);
            }
            resources.push(resource);
        }
        let all = resources.iter().chain(overrides.values().flat_map(items));
        let mut values = all.flat_map(|resource| entries(&resource["ocf"]["params"]));
        service["references"] =
            json!(values.any(|(_, value)| text(value).contains('{')).then_some("none"));
        let on_node = |(node, resources): (&usize, &Json)| json!({"hosts": [self.nodes[*node].name], "resources": resources});
        service["overrides"] = overrides.iter().map(on_node).collect();
        service["resources"] = json!(resources);
        for primitive in unmigrated {
            let why = "only the first resource of a failover service migrates live";
            self.note(primitive, format!("{} is stopped and started, as {why}", id(primitive)));
        }
    }

    fn write_needs(&self, home: usize, service: &mut Json) {
        if !self.uses_utilization() {
            return;
        }
        let mut needs = BTreeMap::<_, u64>::new();
        // Room that Pacemaker would give to something is not for others to take.
        let takes_room = |member: &&Member| member.runs() || member.reach.is_withheld();
        for member in self.members_in(home).filter(takes_room) {
            for (name, amount) in self.utilization(member.element) {
                *needs.entry(name).or_default() += amount;
            }
        }
        service["needs"] = amounts(needs);
        if self.options.get("placement-strategy") == Some("balanced")
            && service["placement"]["hosts"].is_null()
            && self.units[home].shape == Shape::Single
        {
            service["placement"]["policy"] = json!("least_loaded");
        }
    }
}
