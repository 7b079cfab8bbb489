//! Fence devices and levels, which become each host's `fence`.

use std::collections::BTreeMap;

use drover_model::FenceKind;
use serde_json::{Value as Json, json};

use super::Cib;
use super::xml::{Element, Pairs, Role, grandchildren, id, role, score};
use crate::span;

/// These agents speak to one host's own controller, and take no plug.
const SINGLE: [&str; 10] =
    ["ipmi", "ilo", "drac", "redfish", "imm", "amt", "rsa", "rsb", "kdump", "heuristics"];

impl<'a> Cib<'a> {
    /// The device once for each of the node's outlets, or not at all if it does not fence that node.
    fn outlets(&mut self, device: Element<'a>, uname: &str, is_named: bool) -> Vec<Json> {
        let agent = self.attribute(device, "type");
        let mut pairs = self.values(device, "instance_attributes");
        if !agent.starts_with("fence_") || agent == "fence_legacy" {
            self.note(
                device,
                format!("{} is left out, as `{agent}` is no standard fence agent", id(device)),
            );
            return Vec::new();
        } else if ["fence_sbd", "fence_watchdog", "fence_scsi", "fence_mpath", "fence_kdump"]
            .contains(&agent)
        {
            self.note(
                device,
                format!(
                    "{} is left out, as `{agent}` cuts no power; give the hosts a `watchdog`",
                    id(device)
                ),
            );
            return Vec::new();
        } else if self.settings(device, "meta_attributes").get("target-role").map(role)
            == Some(Role::Stopped)
        {
            self.note(device, format!("{} is stopped, and is left out", id(device)));
            return Vec::new();
        }
        let own = Pairs(
            pairs
                .0
                .extract_if(.., |name, _| {
                    name.starts_with("pcmk_") || name == "action" || name.contains('-')
                })
                .collect(),
        );
        self.note_others(&own, "pcmk_host_list pcmk_host_map pcmk_host_check pcmk_host_argument pcmk_off_timeout pcmk_reboot_timeout", "fencing parameter");
        let mut map = own
            .get("pcmk_host_map")
            .into_iter()
            .flat_map(|text| text.split([';', ' ', '\t']))
            .filter_map(|text| text.split_once([':', '=']));
        let plugs = map.find(|entry| entry.0.eq_ignore_ascii_case(uname)).map(|entry| entry.1);
        let is_listed = own.get("pcmk_host_list").map(|text| {
            text.split([' ', ',', ';', '\t']).any(|part| part.eq_ignore_ascii_case(uname))
        });
        let is_open = is_listed.is_none() && own.get("pcmk_host_map").is_none();
        let is_single = SINGLE.iter().any(|text| agent.contains(text))
            || ["port", "plug"].iter().any(|text| pairs.get(text).is_some());
        if is_open && is_single && !is_named {
            self.note(
                device,
                format!("{} is left out, as it does not say which node it fences", id(device)),
            );
            return Vec::new();
        } else if !(is_named || is_open || plugs.is_some() || is_listed == Some(true)) {
            return Vec::new();
        }
        let key = own.get("pcmk_host_argument").unwrap_or(if is_single { "none" } else { "plug" });
        let timeout = own
            .get("pcmk_off_timeout")
            .or(own.get("pcmk_reboot_timeout"))
            .or(self.options.get("stonith-timeout"))
            .and_then(span);
        let method =
            json!({"agent": agent, "params": self.parameters(device, &pairs), "timeout": timeout});
        let each = plugs.unwrap_or(uname).split(',').map(|plug| {
            let mut method = method.clone();
            if key != "none" {
                method["params"][key] = json!(plug);
            }
            method
        });
        each.collect()
    }

    pub(super) fn fencing_of(&mut self, index: usize, configuration: Element<'a>) -> Json {
        let node = &self.nodes[index];
        let mut levels = BTreeMap::new();
        let uname = node.uname();
        for level in grandchildren(configuration, "fencing-topology") {
            let fits_pattern = level
                .attribute("target-pattern")
                .and_then(|text| regex_lite::Regex::new(text).ok())
                .is_some_and(|regex| regex.is_match(uname));
            let has_value = level
                .attribute("target-attribute")
                .is_some_and(|text| node.value(text) == level.attribute("target-value"));
            if level.attribute("target") == Some(uname) || fits_pattern || has_value {
                let names = level.attribute("devices").unwrap_or_default().split(',');
                let devices = names.filter_map(|name| {
                    self.devices.iter().find(|node| id(**node) == name.trim()).copied()
                });
                levels
                    .insert(level.attribute("index").map_or(0, score), devices.collect::<Vec<_>>());
            }
        }
        let has_levels = !levels.is_empty();
        let levels: Vec<_> = if has_levels {
            levels.into_values().collect()
        } else {
            self.devices.iter().map(|node| vec![*node]).collect()
        };
        let each = levels.into_iter().filter_map(|devices| {
            let outlets: Vec<_> =
                devices.iter().map(|node| self.outlets(*node, uname, has_levels)).collect();
            // Part of a level proves nothing.
            let mut all =
                outlets.iter().all(|outlet| !outlet.is_empty()).then(|| outlets.concat())?;
            let is_inert = |device: &Json| {
                FenceKind::of(device["agent"].as_str().unwrap_or_default()) == FenceKind::Inert
            };
            if all.iter().all(is_inert) {
                let text = format!("{} is left out, as it switches nothing", id(*devices.first()?));
                self.note(devices[0], text);
                return None;
            }
            if all.len() > 1 { Some(json!({"all": all})) } else { all.pop() }
        });
        each.collect()
    }
}
