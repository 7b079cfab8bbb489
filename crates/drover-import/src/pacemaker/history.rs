//! What the status section says of each primitive: where it is active, and what has failed.

use std::collections::BTreeMap;

use super::Cib;
use super::units::{Down, Shape};
use super::xml::{Element, INFINITY, Role, add, children, id, role, score, tag};
use crate::span;

/// The exit codes of OCF agents.
const SUCCESS: i64 = 0;
const BAD_ARGUMENT: i64 = 2;
const NOT_INSTALLED: i64 = 5;
const NOT_CONFIGURED: i64 = 6;
const NOT_RUNNING: i64 = 7;
const PROMOTED: i64 = 8;
const FAILED_PROMOTED: i64 = 9;

/// One recorded operation.
struct Outcome<'a> {
    element: Element<'a>,
    action: &'a str,
    code: i64,
    is_probe: bool,
    has_failed: bool,
}

impl<'a> Outcome<'a> {
    /// In the order in which they ran. One that is pending comes last, and counts as a success.
    fn all_in(history: Element<'a>) -> Vec<Self> {
        let number = |op: Element, key: &str| op.attribute(key)?.parse::<i64>().ok();
        let mut ops: Vec<_> = children(history, "lrm_rsc_op").collect();
        ops.retain(|op| number(*op, "op-status") != Some(1));
        ops.sort_by_key(|op| number(*op, "call-id").filter(|call| *call >= 0).unwrap_or(i64::MAX));
        let outcome = |op: Element<'a>| {
            let action = op.attribute("operation")?;
            let status = number(op, "op-status").unwrap_or(0);
            let code = match number(op, "rc-code")? {
                _ if status == -1 && action == "start" => SUCCESS,
                _ if status == -1 => return None,
                190 => SUCCESS,
                191 => PROMOTED,
                code => code,
            };
            let is_probe = action == "monitor" && number(op, "interval").unwrap_or(0) == 0;
            let key = op.attribute("transition-key").unwrap_or_default();
            let is_expected = match key.split(':').nth(2).and_then(|text| text.parse::<i64>().ok())
            {
                _ if is_probe => [SUCCESS, NOT_RUNNING, PROMOTED].contains(&code),
                Some(expected) => code == expected,
                None => [SUCCESS, PROMOTED].contains(&code),
            };
            let has_failed = !is_expected || ![-1, 0, 4].contains(&status);
            Some(Self { element: op, action, code, is_probe, has_failed })
        };
        ops.into_iter().filter_map(outcome).collect()
    }

    fn role_after(&self, before: Role) -> Role {
        match (self.action, self.code) {
            ("notify" | "cancel" | "reload" | "reload-agent", _) => before,
            ("stop" | "migrate_to", SUCCESS) if !self.has_failed => Role::Stopped,
            (_, NOT_RUNNING) => Role::Stopped,
            (_, BAD_ARGUMENT | NOT_INSTALLED) if self.is_probe => Role::Stopped,
            ("promote", _) | (_, PROMOTED | FAILED_PROMOTED) => Role::Promoted,
            ("start" | "demote", _) => Role::Started,
            _ => before.max(Role::Started),
        }
    }
}

fn without_number(id: &str) -> &str {
    id.rsplit_once(':').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(id, |(id, _)| id)
}

impl<'a> Cib<'a> {
    pub(super) fn read_history(&mut self) {
        let mut histories = BTreeMap::<_, Vec<_>>::new();
        for state in self.xml.status().filter(|state| tag(*state) == "node_state") {
            let node = self.nodes.iter().position(|node| node.state == Some(state));
            for history in state.descendants().filter(|inner| tag(*inner) == "lrm_resource") {
                histories
                    .entry(without_number(id(history)))
                    .or_default()
                    .push((state, node, history));
            }
        }
        for member in 0..self.members.len() {
            let own = histories.get(id(self.members[member].element));
            for (state, node, history) in own.into_iter().flatten().copied() {
                let outcomes = Outcome::all_in(history);
                let role =
                    outcomes.iter().fold(Role::Stopped, |role, outcome| outcome.role_after(role));
                if let Some(node) = node {
                    self.members[member]
                        .copies
                        .extend((role != Role::Stopped).then_some((node, role)));
                    self.read_failures(member, node, &outcomes);
                    self.read_lock(member, node, history);
                } else if role != Role::Stopped
                    && self.units[self.members[member].unit].shape == Shape::Single
                {
                    let node = state.attribute("uname").unwrap_or(id(state));
                    let down =
                        Down::withheld(history, format!("it runs on {node}, which is no host"));
                    self.members[member].reach.take_down(down);
                }
            }
            self.count_failures(member);
            self.weigh_state(member);
        }
    }

    /// Whether the member's failures on the node are over by now, or will be without any help.
    fn have_expired(&self, member: usize, node: usize) -> bool {
        let member = &self.members[member];
        let timeout = member.meta.get("failure-timeout").and_then(span);
        let Some(timeout) = timeout.as_deref().and_then(super::resources::milliseconds) else {
            return false;
        };
        let times = self.nodes[node].values_for("last-failure-", id(member.element));
        let Some(last) = times.filter_map(|text| text.parse::<u64>().ok()).max() else {
            return false;
        };
        let now = self.xml.header("execution-date").and_then(|text| text.parse::<u64>().ok());
        now.is_none_or(|now| last.saturating_add(timeout / 1000) < now)
    }

    fn read_failures(&mut self, index: usize, node: usize, outcomes: &[Outcome<'a>]) {
        let primitive = self.members[index].element;
        let have_expired = self.have_expired(index, node);
        for (number, outcome) in
            outcomes.iter().enumerate().filter(|(_, outcome)| outcome.has_failed)
        {
            let Outcome { element, action, code, is_probe, .. } = *outcome;
            if (have_expired && action != "stop") || action == "notify" {
                continue;
            }
            let operations =
                self.operations_of(primitive).into_iter().map(|(_, settings)| settings);
            let mut named =
                operations.filter(|settings| settings.get("name") == Some(action) && !is_probe);
            let on_fail = named.find_map(|settings| settings.get("on-fail"));
            let usual = if action == "stop" { "fence" } else { "restart" };
            let on_fail = match on_fail
                .or(self.operation_defaults(primitive).get("on-fail"))
                .unwrap_or(usual)
            {
                "fence" if !self.has_fencing() && action == "stop" => "block",
                "fence" if !self.options.is("stonith-enabled", true) => "stop",
                on_fail => on_fail,
            };
            let is_mended = outcomes[number..]
                .iter()
                .any(|later| !later.has_failed && later.action != "monitor");
            let until_cleanup = format!(
                "its `{action}` failed on {}, which keeps it down until a cleanup",
                self.nodes[node].name
            );
            let member = &mut self.members[index];
            match on_fail {
                "ignore" => continue,
                "block" if !is_mended => member.is_unmanaged = true,
                "fence" => self.nodes[node].is_lost = true,
                "standby" => self.nodes[node].is_standby = true,
                _ => {}
            }
            if code == NOT_CONFIGURED || on_fail == "stop" {
                member.reach.take_down(Down::for_now(element, until_cleanup));
            } else if action == "stop"
                || on_fail == "migrate"
                || (BAD_ARGUMENT..=NOT_INSTALLED).contains(&code)
            {
                member.failed_on.insert(node);
            }
        }
    }

    /// Under `shutdown-lock`, a resource waits for the node that was shut down with it.
    fn read_lock(&mut self, member: usize, node: usize, history: Element<'a>) {
        let is_locked = history.attribute("shutdown-lock").is_some_and(|time| time != "0");
        if is_locked && self.options.is("shutdown-lock", false) {
            let why = format!("it is locked to {}, which was shut down", self.nodes[node].name);
            self.members[member].reach.take_down(Down::for_now(history, why));
        }
    }

    fn count_failures(&mut self, index: usize) {
        let member = &self.members[index];
        let limit =
            member.meta.number(&["migration-threshold"]).map_or(INFINITY, |limit| limit as i64);
        let is_over = |node: &usize| {
            let counts = self.nodes[*node].values_for("fail-count-", id(member.element));
            limit > 0 && counts.map(score).fold(0, add) >= limit && !self.have_expired(index, *node)
        };
        let failed: Vec<_> = (0..self.nodes.len()).filter(is_over).collect();
        self.members[index].failed_on.extend(failed);
    }

    /// Takes the member down if its state or the cluster's keeps it so.
    fn weigh_state(&mut self, index: usize) {
        let no_quorum_policy = self.no_quorum_policy();
        let member = &mut self.members[index];
        let unit = &self.units[member.unit];
        let is_active = !member.copies.is_empty();
        let is_single = unit.shape == Shape::Single;
        let is_kept = member.copies.iter().any(|(node, _)| self.nodes[*node].is_in_maintenance());
        member.is_unmanaged |= is_single && is_kept;
        let is_twice = is_single
            && member.copies.iter().filter(|(node, _)| !self.nodes[*node].is_lost).count() > 1;
        let for_now = |why: &str| Down::for_now(member.element, why);
        let down = if is_twice
            && matches!(member.meta.get("multiple-active"), Some("block" | "stop_only"))
        {
            for_now("it is active on several nodes, and its `multiple-active` forbids a restart")
        } else if member.is_unmanaged && is_active {
            return;
        } else if member.meta.get("target-role").map(role) == Some(Role::Stopped) {
            Down::as_configured("its `target-role` is Stopped")
        } else if self.options.is("stop-all-resources", false) {
            Down::as_configured("`stop-all-resources` is set")
        } else if no_quorum_policy.is_some_and(|policy| policy != "freeze" || !is_active) {
            for_now("the CIB is from a node without a quorum; save it on one that has it")
        } else if member.is_unmanaged && index != unit.members.start && !member.resource.is_null() {
            for_now("it is unmanaged, and does not run")
        } else {
            return;
        };
        member.reach.take_down(down);
    }
}
