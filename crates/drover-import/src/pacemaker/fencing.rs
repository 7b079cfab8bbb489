//! Fence devices and levels, which become each host's `fence`.

use std::collections::BTreeMap;

use drover_model::{FenceKind, Span};
use serde_json::{Value as Json, json};

use super::Cib;
use super::xml::{Element, Pairs, Role, id, role, score};
use crate::draft::refusal;
use crate::{Rank, span};

/// These agents speak to one host's own controller, and take no plug.
const SINGLE: [&str; 10] =
    ["ipmi", "ilo", "drac", "redfish", "imm", "amt", "rsa", "rsb", "kdump", "heuristics"];
/// These have such a name, but switch the blades of a chassis.
const CHASSIS: [&str; 2] = ["fence_ilo_moonshot", "fence_drac5"];

impl<'a> Cib<'a> {
    /// The device once for each of the node's outlets, or not at all if it does not fence that node.
    fn outlets(&mut self, device: Element<'a>, uname: &str, is_named: bool) -> Vec<Json> {
        let agent = match self.xml.attribute(device, "type") {
            "external/sbd" => "fence_sbd",
            agent => agent,
        };
        let mut pairs = self.values(device, "instance_attributes");
        if !agent.starts_with("fence_") || agent == "fence_legacy" {
            self.rank(
                Rank::Serious,
                device,
                format!("{} is left out, as `{agent}` is no standard fence agent", id(device)),
            );
            return Vec::new();
        } else if agent == "fence_kdump" {
            self.rank(
                Rank::Serious,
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
            self.rank(Rank::Serious, device, format!("{} is stopped, and is left out", id(device)));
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
        let is_single = (SINGLE.iter().any(|text| agent.contains(text))
            && !CHASSIS.contains(&agent))
            || ["port", "plug"].iter().any(|text| pairs.get(text).is_some());
        if is_open && is_single && !is_named {
            self.rank(
                Rank::Serious,
                device,
                format!("{} is left out, as it does not say which node it fences", id(device)),
            );
            return Vec::new();
        } else if !(is_named || is_open || plugs.is_some() || is_listed == Some(true)) {
            return Vec::new();
        }
        // A controller of one host takes what the map gives as its address, unless it has one.
        let has_address = ["ip", "ipaddr"].iter().any(|name| pairs.get(name).is_some());
        let has_plug = ["port", "plug"].iter().any(|name| pairs.get(name).is_some());
        let usual_key = match plugs {
            _ if !is_single => "plug",
            Some(_) if !has_address && !has_plug => "ip",
            _ => "none",
        };
        let key = own.get("pcmk_host_argument").unwrap_or(usual_key);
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
        let outlets: Vec<_> = each.collect();
        let fitted = outlets.into_iter().map(|outlet| self.fit_to_storage(device, uname, outlet));
        fitted.collect::<Option<_>>().unwrap_or_default()
    }

    /// The watchdog by which the node resets itself, if Pacemaker counts on one.
    fn watchdog(&mut self, has_sbd_disk: bool) -> Option<Json> {
        let names = ["fencing-watchdog-timeout", "stonith-watchdog-timeout"];
        let (wait, at) = *names.iter().find_map(|name| self.options.0.get(*name))?;
        // Pacemaker waits for twice the device's timeout, which a negative value leaves to sbd.
        let timeout = if wait.trim().starts_with('-') {
            None
        } else {
            let wait: Span = span(wait)?.parse().ok()?;
            Some(format!("{}s", (wait.0.as_secs() / 2).clamp(1, 600)))
        };
        if has_sbd_disk {
            self.note(at, "the watchdog stays with sbd, so only its poison pill is a proof");
            return None;
        }
        self.note(at, "the watchdog is taken to be /dev/watchdog, which sbd must have let go of");
        Some(json!({"watchdog": {"device": "/dev/watchdog", "timeout": timeout}}))
    }

    pub(super) fn fencing_of(&mut self, index: usize) -> Json {
        let node = &self.nodes[index];
        let mut levels = BTreeMap::new();
        let mut watchdog_level = None;
        let uname = node.uname();
        for level in self.xml.entries("fencing-topology") {
            let fits_pattern = level
                .attribute("target-pattern")
                .and_then(|text| regex_lite::Regex::new(text).ok())
                .is_some_and(|regex| regex.is_match(uname));
            let has_value = level
                .attribute("target-attribute")
                .is_some_and(|text| node.value(text) == level.attribute("target-value"));
            if level.attribute("target") == Some(uname) || fits_pattern || has_value {
                let names = level.attribute("devices").unwrap_or_default().split(',');
                let index = level.attribute("index").map_or(0, score);
                // Pacemaker makes a device of this name by itself.
                if names.clone().eq(["watchdog"]) {
                    watchdog_level = Some(index);
                }
                let devices = names.filter_map(|name| {
                    self.devices.iter().find(|node| id(**node) == name.trim()).copied()
                });
                levels.insert(index, devices.collect::<Vec<_>>());
            }
        }
        let has_levels = !levels.is_empty();
        if !has_levels {
            levels = (0..).zip(self.devices.iter().map(|node| vec![*node])).collect();
            let has_list = self.devices.iter().any(|device| self.is_watchdog(*device));
            watchdog_level = (!has_list).then_some(i64::MAX);
        }
        let mut methods = BTreeMap::new();
        for (index, devices) in levels {
            match devices[..] {
                // This device only says which nodes have a watchdog. It is the last resort.
                [device] if self.is_watchdog(device) => {
                    if !self.outlets(device, uname, has_levels).is_empty() {
                        watchdog_level = Some(if has_levels { index } else { i64::MAX });
                    }
                }
                _ => methods
                    .extend(self.method(&devices, uname, has_levels).map(|method| (index, method))),
            }
        }
        if let Some(index) = watchdog_level {
            let is_sbd = |device: &Json| device["agent"] == "fence_sbd";
            let has_sbd_disk = methods.values().any(|method| {
                is_sbd(method) || method["all"].as_array().is_some_and(|all| all.iter().any(is_sbd))
            });
            methods.extend(self.watchdog(has_sbd_disk).map(|method| (index, method)));
        }
        methods.into_values().collect()
    }

    fn is_watchdog(&self, device: Element<'a>) -> bool {
        self.xml.attribute(device, "type") == "fence_watchdog"
    }

    /// The method that one level amounts to.
    fn method(&mut self, devices: &[Element<'a>], uname: &str, is_named: bool) -> Option<Json> {
        let outlets: Vec<_> =
            devices.iter().map(|node| self.outlets(*node, uname, is_named)).collect();
        // Part of a level proves nothing.
        let mut all = outlets.iter().all(|outlet| !outlet.is_empty()).then(|| outlets.concat())?;
        let is_inert = |device: &Json| {
            FenceKind::of(device["agent"].as_str().unwrap_or_default()) == FenceKind::Inert
        };
        if all.iter().all(is_inert) {
            let text = format!("{} is left out, as it switches nothing", id(*devices.first()?));
            self.rank(Rank::Serious, devices[0], text);
            return None;
        }
        let method = if all.len() > 1 { json!({"all": all}) } else { all.pop()? };
        if let Some(why) = refusal(json!({"kind": "Host", "name": "any", "fence": [method]})) {
            self.rank(Rank::Serious, devices[0], format!("{} is left out: {why}", id(devices[0])));
            return None;
        }
        Some(method)
    }
}
