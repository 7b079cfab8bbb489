//! Nodes, and what the status section says runs on them.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::NO_SCHEDULE;
use serde_json::{Value as Json, json};

use super::xml::*;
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
            is_true(text) || text == "online" || text.parse::<u64>().is_ok_and(|it| it > 0)
        };
        let is_up = |it: Element| {
            ["in_ccm", "crmd"].iter().all(|key| it.attribute(*key).is_some_and(holds))
        };
        !self.state.is_some_and(is_up)
            || self.attributes.get("shutdown").is_some_and(|it| it != "0")
    }

    fn is_standby(&self) -> bool {
        self.attributes.is("standby", false)
    }

    /// The role of each copy, by the last action that says anything of it.
    fn copies(&self, primitive: &str) -> impl Iterator<Item = Role> {
        let is_ours =
            move |it: &Element| tag(*it) == "lrm_resource" && without_number(id(*it)) == primitive;
        let number =
            |it: Element, key: &str| it.attribute(key).and_then(|it| it.parse::<i64>().ok());
        let histories = self.state.into_iter().flat_map(|it| it.descendants()).filter(is_ours);
        histories.filter_map(move |history| {
            let mut actions: Vec<_> = children(history, "lrm_rsc_op")
                .filter(|it| number(*it, "call-id") >= Some(0))
                .collect();
            actions.sort_by_key(|it| number(*it, "call-id"));
            let after = |role, it: Element| match (
                it.attribute("operation").unwrap_or_default(),
                number(it, "rc-code"),
            ) {
                ("stop" | "migrate_to", Some(0)) | (_, Some(7)) | ("monitor", Some(2 | 5 | 6)) => {
                    Role::Stopped
                }
                ("promote", Some(0)) | ("monitor", Some(8)) => Role::Promoted,
                ("start" | "demote" | "migrate_from", Some(0)) => Role::Started,
                ("monitor", Some(0)) => Role::Started.max(role),
                _ => role,
            };
            Some(actions.into_iter().fold(Role::Stopped, after)).filter(|it| *it != Role::Stopped)
        })
    }

    /// Those that Pacemaker keeps for one primitive, such as `fail-count-db#start_0`.
    fn values_for(&self, prefix: &str, primitive: &str) -> impl Iterator<Item = i64> {
        let is_ours = move |name: &str| {
            name.strip_prefix(prefix).and_then(|it| it.split('#').next()).map(without_number)
                == Some(primitive)
        };
        self.attributes.0.iter().filter(move |it| is_ours(it.0)).map(|it| score(it.1.0))
    }
}

fn without_number(id: &str) -> &str {
    id.rsplit_once(':').filter(|it| it.1.parse::<u32>().is_ok()).map_or(id, |it| it.0)
}

/// By convention, memory is in MiB.
pub fn amounts(all: BTreeMap<String, u64>) -> Json {
    all.into_iter()
        .map(|(name, it)| {
            (name.clone(), if name == "memory" { json!(format!("{it}MiB")) } else { json!(it) })
        })
        .collect()
}

impl<'a> Cib<'a> {
    pub(super) fn read_nodes(&mut self, configuration: Element<'a>) {
        for element in grandchildren(configuration, "nodes") {
            let uname = element.attribute("uname").unwrap_or(id(element));
            if element.attribute("type").is_some_and(|it| ["ping", "remote"].contains(&it)) {
                self.note(
                    element,
                    format!("{uname} is no full node, and becomes an ordinary host"),
                );
            }
            let mut states =
                self.xml.first("status").into_iter().flat_map(|it| children(it, "node_state"));
            let state = states
                .find(|it| it.attribute("uname").map_or(id(*it) == id(element), |it| it == uname));
            let passing = self
                .xml
                .pairs(state.into_iter().flat_map(|it| children(it, "transient_attributes")));
            let name = self.draft.name(self.xml.line(element), uname);
            let lasting = self.values(element, "instance_attributes");
            if self.nodes.iter().all(|it| it.name != name) {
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
        pairs.map(|(name, it)| (plain_name(&name), it.0.trim().parse().unwrap_or(0))).collect()
    }

    pub(super) fn write_hosts(&mut self, configuration: Element<'a>) {
        let has_status = self.nodes.iter().any(|it| it.state.is_some());
        let needed: BTreeSet<_> = self
            .units
            .iter()
            .flat_map(|it| &it.members)
            .flat_map(|it| self.utilization(it.element).into_keys())
            .collect();
        let levels: BTreeSet<_> = self
            .draft
            .documents
            .iter()
            .filter_map(|it| it["level"].as_str().map(str::to_owned))
            .collect();
        for index in 0..self.nodes.len() {
            let fence = self.fencing_of(index, configuration);
            let node = &self.nodes[index];
            let mut host = json!({"kind": "Host", "name": node.name, "fence": fence, "status": {"lost": has_status && node.is_lost()}});
            let mut notes = Vec::new();
            let at = node.element;
            for (name, (value, pair)) in node.lasting.0.iter().filter(|it| it.0 != "standby") {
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
                needed.iter().for_each(|it| _ = capacity.entry(it.clone()).or_default());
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
        let Some(first) =
            unit.members.first().filter(|_| self.nodes.iter().any(|it| it.state.is_some()))
        else {
            return Json::Null;
        };
        let up = || self.nodes.iter().filter(|it| !it.is_lost() && !it.is_standby());
        let mut copies: Vec<_> = up()
            .flat_map(|node| node.copies(id(first.element)).map(move |it| (it, &node.name)))
            .collect();
        copies.sort_by_key(|(role, host)| {
            (!allowed.contains(host.as_str()), std::cmp::Reverse(*role))
        });
        copies.truncate(most.max(1));
        let has_failed = |node: &&ClusterNode| {
            unit.members.iter().any(|it| {
                let limit = it
                    .meta
                    .number(&["migration-threshold"])
                    .filter(|it| *it > 0)
                    .map_or(INFINITY, |it| it as i64);
                node.values_for("fail-count-", id(it.element)).fold(0, add) >= limit
            })
        };
        let failed: Vec<_> = up().filter(has_failed).map(|it| &it.name).collect();
        copies.retain(|it| !failed.contains(&it.1));
        let score_on = |node: &ClusterNode| {
            let own = unit
                .members
                .iter()
                .filter_map(|it| node.values_for("master-", id(it.element)).max())
                .reduce(add);
            let given = unit.scores[1].get(&node.name).copied();
            Some((node.name.clone(), add(own.unwrap_or(-1), given.unwrap_or(0))))
                .filter(|it| it.1 >= 0)
        };
        let scores = (unit.shape == Shape::Promotable)
            .then(|| up().filter_map(score_on).collect::<BTreeMap<_, _>>());
        if copies.is_empty() && failed.is_empty() && scores.is_none() {
            return Json::Null;
        }
        json!({"hosts": copies.iter().map(|it| it.1).collect::<Vec<_>>(), "failed_on": failed, "scores": scores})
    }
}
