//! Writes a Host spec for each node.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Attributes, NO_SCHEDULE};
use serde_json::{Value as Json, json};

use super::Cib;
use super::links::{Kind, Link};
use super::xml::Element;
use crate::draft::refusal;
use crate::{Rank, plain_name};

/// By convention, memory is in MiB.
pub fn amounts(all: BTreeMap<String, u64>) -> Json {
    let amount = |(name, amount): (String, u64)| {
        let amount = if name == "memory" { json!(format!("{amount}MiB")) } else { json!(amount) };
        (name, amount)
    };
    all.into_iter().map(amount).collect()
}

impl<'a> Cib<'a> {
    pub(super) fn utilization(&self, element: Element<'a>) -> BTreeMap<String, u64> {
        let pairs = self.xml.pairs(self.xml.sets(element, "utilization")).0.into_iter();
        let amount = |text: &str| text.trim().parse::<u32>().map_or(0, u64::from);
        pairs.map(|(name, (value, _))| (plain_name(&name), amount(value))).collect()
    }

    pub(super) fn write_hosts(&mut self, links: &[Link<'a>]) {
        let needs = self.members.iter().map(|member| self.utilization(member.element));
        let needed: BTreeSet<_> = needs.flat_map(BTreeMap::into_keys).collect();
        let levels = links.iter().filter_map(|link| match link.kind {
            Kind::Group { level, .. } => level,
            _ => None,
        });
        let levels: BTreeSet<_> = levels.collect();
        let ruled = self.units.iter().flat_map(|unit| &unit.ruled_attributes);
        let ruled: BTreeSet<_> = ruled.copied().collect();
        for index in 0..self.nodes.len() {
            let fence = self.fencing_of(index);
            let node = &self.nodes[index];
            let at = node.element;
            let mut host = json!({"kind": "Host", "name": node.name, "fence": fence, "status": {"lost": node.is_lost}});
            for level in &levels {
                // For Pacemaker, the nodes that lack the attribute have the same value.
                host["location"][plain_name(level)] =
                    json!(plain_name(node.value(level).unwrap_or("none")));
            }
            if node.is_standby || node.is_in_maintenance() {
                host["labels"][NO_SCHEDULE] = json!("");
            }
            if node.is_in_maintenance() {
                let text = format!(
                    "{} is in maintenance, so it takes nothing new; `drover host freeze` it",
                    node.name
                );
                self.rank(Rank::Serious, at, text);
            }
            self.write_attributes(index, &ruled, &levels, &mut host);
            let mut capacity = self.utilization(at);
            if self.uses_utilization() {
                needed.iter().for_each(|name| _ = capacity.entry(name.clone()).or_default());
                host["capacity"] = amounts(capacity);
            } else if !capacity.is_empty() {
                let text =
                    "utilization is left out, as the default `placement-strategy` ignores it";
                self.rank(Rank::Minor, at, text);
            }
            self.draft.documents.push(host);
        }
    }

    /// Agents go on with the lasting attributes. Of the others, only rules need a first value.
    fn write_attributes(
        &mut self,
        index: usize,
        ruled: &BTreeSet<&str>,
        levels: &BTreeSet<&str>,
        host: &mut Json,
    ) {
        let node = &self.nodes[index];
        let lasting = node
            .lasting
            .0
            .iter()
            .filter(|(name, _)| !["standby", "maintenance"].contains(&name.as_str()));
        let passing = node.attributes.0.iter().filter(|(name, (value, _))| {
            ruled.contains(name.as_str()) && node.lasting.get(name) != Some(value)
        });
        let all =
            lasting.map(|entry| ("forever", entry)).chain(passing.map(|entry| ("reboot", entry)));
        let mut room = Attributes::MOST_INITIAL_BYTES;
        let mut left_out = Vec::new();
        for (lifetime, (name, (value, at))) in all {
            match room.checked_sub(name.len() + value.len()) {
                Some(left) if Attributes::is_usable(name, value) => room = left,
                _ => {
                    left_out.push((
                        *at,
                        format!(
                            "the attribute `{name}` is left out, as it is too long or no plain text"
                        ),
                    ));
                    continue;
                }
            }
            host["initial_attributes"][lifetime][name] = json!(value);
            // A label would hide the attribute's later values from a `where`.
            let is_label = !ruled.contains(name.as_str())
                && !levels.contains(name.as_str())
                && refusal(
                    json!({"kind": "Host", "name": "any", "labels": {plain_name(name): value}}),
                )
                .is_none();
            if is_label {
                host["labels"][plain_name(name)] = json!(value);
            }
        }
        left_out.into_iter().for_each(|(at, text)| self.rank(Rank::Serious, at, text));
    }
}
