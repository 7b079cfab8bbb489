//! Writes where a service runs now, for the commands that read files alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::units::{Member, Shape};
use super::xml::{Role, add, id, score};
use super::{Cib, Nodes};

impl Cib<'_> {
    pub(super) fn is_unmanaged(&self, home: usize) -> bool {
        self.members_in(home).any(|member| member.runs() && member.is_unmanaged)
    }

    /// A node in standby is about to lose its copies, and so has none.
    pub(super) fn status_of(&self, home: usize, most: usize) -> Json {
        let is_unmanaged = self.is_unmanaged(home);
        let running = || self.members_of(home).iter().filter(|member| member.runs());
        let Some(first) = running().next().filter(|_| self.has_status() || is_unmanaged) else {
            return Json::Null;
        };
        let stays = |node: &usize| {
            !self.nodes[*node].is_lost && (is_unmanaged || !self.nodes[*node].is_standby)
        };
        let failed =
            running().filter(|member| !member.is_unmanaged).flat_map(|member| &member.failed_on);
        let failed: Nodes = failed.copied().filter(stays).collect();
        let allowed = self.nodes_of(home);
        let mut copies = first.copies.clone();
        copies.retain(|(node, _)| stays(node) && !failed.contains(node));
        copies.sort_by_key(|(node, role)| (!allowed.contains(node), Reverse(*role)));
        if self.per_node(home) == 1 {
            let mut seen = Nodes::new();
            copies.retain(|(node, _)| seen.insert(*node));
        }
        copies.truncate(most.max(1));
        let score_on = |node: usize| {
            let is_promoted = copies.contains(&(node, Role::Promoted));
            let score = if is_unmanaged {
                is_promoted.then_some(0)
            } else {
                self.promotion_score(home, node)
            };
            Some((&self.nodes[node].name, score?))
        };
        let scores = (self.units[home].shape == Shape::Promotable).then(|| {
            (0..self.nodes.len()).filter(stays).filter_map(score_on).collect::<BTreeMap<_, _>>()
        });
        if copies.is_empty() && failed.is_empty() && scores.is_none() && !is_unmanaged {
            return Json::Null;
        }
        let hosts = self.names_of(copies.iter().map(|(node, _)| node));
        json!({"hosts": hosts, "failed_on": self.names_of(&failed), "scores": scores})
    }

    /// How fit for promotion the unit's agents have found their copy on the node.
    pub(super) fn agent_score(&self, unit: usize, node: usize) -> Option<i64> {
        let given = |member: &Member| {
            self.nodes[node].values_for("master-", id(member.element)).map(score).max()
        };
        self.members_of(unit).iter().filter_map(given).reduce(add)
    }

    /// The score with which the service could be promoted on the node, if it could.
    fn promotion_score(&self, home: usize, node: usize) -> Option<i64> {
        let has_failed = |member: &Member| member.runs() && member.failed_on.contains(&node);
        let mut total = 0;
        for &part in &self.units[home].parts {
            let members = self.members_of(part);
            if members.iter().any(has_failed) {
                return None;
            } else if self.units[part].shape == Shape::Promotable && self.runs(part) {
                let own = self.agent_score(part, node).unwrap_or(-1);
                let own = add(own, self.units[part].scores[1][node]);
                total = add(total, Some(own).filter(|own| *own >= 0)?);
            }
        }
        Some(total)
    }
}
