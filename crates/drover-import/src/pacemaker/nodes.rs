//! Nodes, and what the status section says runs on them.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::NO_SCHEDULE;
use serde_json::{Value as Json, json};

use super::xml::{Element, INFINITY, Pairs, Role, add, children, grandchildren, id, score, tag};
use super::{Cib, Shape, Unit};
use crate::{is_true, plain_name};

pub struct ClusterNode<'a> {
    pub element: Element<'a>,
    pub name: String,
    pub lasting: Pairs<'a>,
    /// Those, under the ones that last until a reboot.
    pub attributes: Pairs<'a>,
    state: Option<Element<'a>>,
}

impl<'a> ClusterNode<'a> {
    pub fn uname(&self) -> &'a str {
        self.element.attribute("uname").unwrap_or(id(self.element))
    }

    fn is_lost(&self) -> bool {
        // Newer versions write the time since which it has been so, or 0.
        let holds = |text: &str| {
            is_true(text) || text == "online" || text.parse::<u64>().is_ok_and(|number| number > 0)
        };
        let is_up = |node: Element| {
            ["in_ccm", "crmd"].iter().all(|key| node.attribute(*key).is_some_and(holds))
        };
        !self.state.is_some_and(is_up)
            || self.attributes.get("shutdown").is_some_and(|text| text != "0")
    }

    fn is_standby(&self) -> bool {
        self.attributes.is("standby", false)
    }

    /// The role of each copy, by the last action that says anything of it.
    fn copies(&self, primitive: &str) -> impl Iterator<Item = Role> {
        let is_ours = move |node: &Element| {
            tag(*node) == "lrm_resource" && without_number(id(*node)) == primitive
        };
        let number = |node: Element, key: &str| {
            node.attribute(key).and_then(|text| text.parse::<i64>().ok())
        };
        let histories = self.state.into_iter().flat_map(|node| node.descendants()).filter(is_ours);
        histories.filter_map(move |history| {
            let mut actions: Vec<_> = children(history, "lrm_rsc_op")
                .filter(|node| number(*node, "call-id") >= Some(0))
                .collect();
            actions.sort_by_key(|node| number(*node, "call-id"));
            let after = |role, node: Element| match (
                node.attribute("operation").unwrap_or_default(),
                number(node, "rc-code"),
            ) {
                ("stop" | "migrate_to", Some(0)) | (_, Some(7)) | ("monitor", Some(2 | 5 | 6)) => {
                    Role::Stopped
                }
                ("promote", Some(0)) | ("monitor", Some(8)) => Role::Promoted,
                ("start" | "demote" | "migrate_from", Some(0)) => Role::Started,
                ("monitor", Some(0)) => Role::Started.max(role),
                _ => role,
            };
            Some(actions.into_iter().fold(Role::Stopped, after))
                .filter(|role| *role != Role::Stopped)
        })
    }

    /// Those that Pacemaker keeps for one primitive, such as `fail-count-db#start_0`.
    fn values_for(&self, prefix: &str, primitive: &str) -> impl Iterator<Item = i64> {
        let is_ours = move |name: &str| {
            name.strip_prefix(prefix).and_then(|text| text.split('#').next()).map(without_number)
                == Some(primitive)
        };
        self.attributes.0.iter().filter(move |entry| is_ours(entry.0)).map(|entry| score(entry.1.0))
    }
}

fn without_number(id: &str) -> &str {
    id.rsplit_once(':').filter(|entry| entry.1.parse::<u32>().is_ok()).map_or(id, |entry| entry.0)
}

/// By convention, memory is in MiB.
pub fn amounts(all: BTreeMap<String, u64>) -> Json {
    all.into_iter()
        .map(|(name, amount)| {
            (
                name.clone(),
                if name == "memory" { json!(format!("{amount}MiB")) } else { json!(amount) },
            )
        })
        .collect()
}

impl<'a> Cib<'a> {
    pub(super) fn read_nodes(&mut self, configuration: Element<'a>) {
        for element in grandchildren(configuration, "nodes") {
            let uname = element.attribute("uname").unwrap_or(id(element));
            if element.attribute("type").is_some_and(|text| ["ping", "remote"].contains(&text)) {
                self.note(
                    element,
                    format!("{uname} is no full node, and becomes an ordinary host"),
                );
            }
            let mut states =
                self.xml.first("status").into_iter().flat_map(|node| children(node, "node_state"));
            let state = states.find(|node| {
                node.attribute("uname").map_or(id(*node) == id(element), |text| text == uname)
            });
            let passing = self
                .xml
                .pairs(state.into_iter().flat_map(|node| children(node, "transient_attributes")));
            let name = self.draft.name(self.xml.line(element), uname);
            let lasting = self.values(element, "instance_attributes");
            if self.nodes.iter().all(|cluster_node| cluster_node.name != name) {
                self.nodes.push(ClusterNode {
                    element,
                    name,
                    attributes: passing.over(&lasting),
                    lasting,
                    state,
                });
            }
        }
    }

    pub(super) fn utilization(&self, element: Element<'a>) -> BTreeMap<String, u64> {
        let pairs = self.xml.pairs(self.xml.sets(element, "utilization")).0.into_iter();
        pairs
            .map(|(name, entry)| (plain_name(&name), entry.0.trim().parse().unwrap_or(0)))
            .collect()
    }

    pub(super) fn write_hosts(&mut self, configuration: Element<'a>) {
        let has_status = self.nodes.iter().any(|cluster_node| cluster_node.state.is_some());
        let needed: BTreeSet<_> = self
            .units
            .iter()
            .flat_map(|unit| &unit.members)
            .flat_map(|member| self.utilization(member.element).into_keys())
            .collect();
        let levels: BTreeSet<_> = self
            .draft
            .documents
            .iter()
            .filter_map(|value| value["level"].as_str().map(str::to_owned))
            .collect();
        for index in 0..self.nodes.len() {
            let fence = self.fencing_of(index, configuration);
            let node = &self.nodes[index];
            let mut host = json!({"kind": "Host", "name": node.name, "fence": fence, "status": {"lost": has_status && node.is_lost()}});
            let mut notes = Vec::new();
            let at = node.element;
            for (name, (value, pair)) in node.lasting.0.iter().filter(|entry| entry.0 != "standby")
            {
                match () {
                    _ if name == "maintenance" => notes.extend(is_true(value).then(|| {
                        (*pair, format!("{} is in maintenance; `drover host freeze` it", node.name))
                    })),
                    _ if value.len() > 255 || value.contains(char::is_control) => {
                        notes.push((*pair, format!("`{name}` does not fit into a label")))
                    }
                    _ if levels.contains(name) => host["location"][name] = json!(plain_name(value)),
                    _ => host["labels"][plain_name(name)] = json!(value),
                }
            }
            if node.is_standby() {
                host["labels"][NO_SCHEDULE] = json!("");
            }
            let mut capacity = self.utilization(at);
            if self.uses_utilization() {
                needed.iter().for_each(|text| _ = capacity.entry(text.clone()).or_default());
                host["capacity"] = amounts(capacity);
            } else if !capacity.is_empty() {
                notes.push((
                    at,
                    "utilization is left out, as the default `placement-strategy` ignores it"
                        .into(),
                ));
            }
            notes.into_iter().for_each(|(at, text)| self.note(at, text));
            self.draft.documents.push(host);
        }
    }

    /// A node in standby is about to lose its copies, and so has none.
    pub(super) fn status_of(&self, unit: &Unit, allowed: &BTreeSet<&str>, most: usize) -> Json {
        let Some(first) = unit
            .members
            .first()
            .filter(|_| self.nodes.iter().any(|cluster_node| cluster_node.state.is_some()))
        else {
            return Json::Null;
        };
        let up = || {
            self.nodes
                .iter()
                .filter(|cluster_node| !cluster_node.is_lost() && !cluster_node.is_standby())
        };
        let mut copies: Vec<_> = up()
            .flat_map(|node| node.copies(id(first.element)).map(move |role| (role, &node.name)))
            .collect();
        copies.sort_by_key(|(role, host)| {
            (!allowed.contains(host.as_str()), std::cmp::Reverse(*role))
        });
        copies.truncate(most.max(1));
        let has_failed = |node: &&ClusterNode| {
            unit.members.iter().any(|member| {
                let limit = member
                    .meta
                    .number(&["migration-threshold"])
                    .filter(|member| *member > 0)
                    .map_or(INFINITY, |member| member as i64);
                node.values_for("fail-count-", id(member.element)).fold(0, add) >= limit
            })
        };
        let failed: Vec<_> =
            up().filter(has_failed).map(|cluster_node| &cluster_node.name).collect();
        copies.retain(|entry| !failed.contains(&entry.1));
        let score_on = |node: &ClusterNode| {
            let own = unit
                .members
                .iter()
                .filter_map(|member| node.values_for("master-", id(member.element)).max())
                .reduce(add);
            let given = unit.scores[1].get(&node.name).copied();
            Some((node.name.clone(), add(own.unwrap_or(-1), given.unwrap_or(0))))
                .filter(|entry| entry.1 >= 0)
        };
        let scores = (unit.shape == Shape::Promotable)
            .then(|| up().filter_map(score_on).collect::<BTreeMap<_, _>>());
        if copies.is_empty() && failed.is_empty() && scores.is_none() {
            return Json::Null;
        }
        json!({"hosts": copies.iter().map(|entry| entry.1).collect::<Vec<_>>(), "failed_on": failed, "scores": scores})
    }
}
