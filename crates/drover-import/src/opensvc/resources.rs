//! The order of the resources, the keywords that all kinds share, and addresses and apps.

use serde_json::{Value as Json, json};

use super::ini::{Section, View};
use super::schedule::period;
use super::{GROUPS, Maker, group_of, path};
use crate::cephadm::bytes;
use crate::{is_true, plain_name, span};

const LIMITS: [&str; 11] =
    ["as", "cpu", "core", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack", "vmem"];

pub fn name_of(section: &str) -> String {
    plain_name(&section.replace('#', "-"))
}

/// Whether the agent inside the service's virtual machine runs the resource.
pub fn is_encapsulated<'a>(view: View<'a>, section: &'a Section) -> bool {
    let has_tag = view
        .peek(section, "tags")
        .is_some_and(|tags| tags.split_whitespace().any(|tag| tag == "encap"));
    view.take(section, "encap").is_some_and(|word| is_true(&word)) || has_tag
}

/// Only a line with a shell's own marks is given to one.
pub fn command(line: &str) -> Vec<String> {
    let words = shlex::split(line).filter(|part| !part.is_empty());
    let is_mark = |text: &String| {
        ["|", "||", "&&", ";", "&"].contains(&text.as_str())
            || text.starts_with(['>', '<'])
            || text.starts_with("2>")
    };
    let bare: String = line.split(['\'', '"']).step_by(2).collect();
    words
        .filter(|words| !words.iter().any(is_mark) && !bare.contains([';', '$', '`']))
        .unwrap_or(vec!["/bin/sh".into(), "-c".into(), line.into()])
}

pub fn quoted(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Adds a command to any that is there.
pub fn then(place: &mut Json, words: Vec<String>) {
    *place = match serde_json::from_value::<Vec<String>>(place.take()) {
        Ok(first) => json!(["/bin/sh", "-c", format!("{} && {}", quoted(&first), quoted(&words))]),
        Err(_) => json!(words),
    };
}

impl<'a> Maker<'a, '_> {
    pub(super) fn all(mut self) -> Vec<Json> {
        let view = self.view;
        let mut sections: Vec<_> =
            view.sections.iter().filter(|section| GROUPS.contains(&group_of(section))).collect();
        sections.sort_by_cached_key(|section| {
            let index = section.name.split_once('#').unwrap_or_default().1;
            let sequence = view.peek(section, "start").and_then(|text| text.parse::<u32>().ok());
            let rank = GROUPS.iter().position(|group| *group == group_of(section));
            (
                rank,
                view.take(section, "subset"),
                sequence,
                index.parse::<u32>().unwrap_or(u32::MAX),
                index.to_owned(),
            )
        });
        for section in sections {
            let group = group_of(section);
            let is_unused = section.name == "sync#i0" && self.is(section, "disable");
            if is_unused || is_encapsulated(view, section) != view.is_inside {
                continue;
            }
            let kind = view.peek(section, "type").unwrap_or_default();
            let made = match (group, &*kind) {
                ("ip", "cni" | "netns" | "docker") => continue,
                ("ip", "" | "host") => self.ip(section),
                ("volume", _) => self.volume(section, &kind),
                ("disk", _) => self.disk(section, &kind),
                ("fs", _) => self.filesystem(section, &kind),
                ("container", "" | "oci" | "docker" | "podman") => self.container(section, &kind),
                ("app", "" | "forking" | "simple") => self.app(section, kind == "simple"),
                ("sync", "" | "rsync") => self.sync(section),
                ("task", _) => self.task(section, &kind),
                _ => None,
            };
            match made {
                Some(resource) => {
                    let resource = self.with_flags(section, resource);
                    self.resources.push(resource)
                }
                None => self.leave_out(section),
            }
        }
        self.give_files_to_their_readers();
        let (mut first, rest): (Vec<_>, _) =
            self.resources.into_iter().partition(|value| value["standby"] == true);
        first.extend::<Vec<_>>(rest);
        first
    }

    fn leave_out(&mut self, section: &'a Section) {
        let why = format!("[{}] is incomplete or of a type that Drover lacks", section.name);
        let is_dispensable = ["disable", "optional"].iter().any(|key| self.is(section, key))
            || ["sync", "task"].contains(&group_of(section));
        if is_dispensable {
            self.draft.note(section.line, format!("{why}, and is left out"));
        } else {
            self.obstacles.insert((section.line, why));
        }
        section.keywords.iter().for_each(|keyword| keyword.is_honoured.set(false));
    }

    pub(super) fn is(&self, section: &'a Section, names: &str) -> bool {
        self.view.take(section, names).is_some_and(|view| is_true(&view))
    }

    fn with_flags(&mut self, section: &'a Section, mut resource: Json) -> Json {
        let view = self.view;
        let top = self.view.section("DEFAULT");
        view.honour(section, "type");
        resource["name"] = json!(name_of(&section.name));
        resource["disabled"] = json!(self.is(section, "disable") || resource["disabled"] == true);
        resource["optional"] = json!(self.is(section, "optional") || resource["optional"] == true);
        resource["standby"] = json!(self.is(section, "standby always_on"));
        resource["unmonitored"] =
            json!(!self.is(section, "monitor") && resource["optional"] != true);
        let restarts = view.take(section, "restart").and_then(|view| view.parse().ok());
        resource["restarts"] =
            json!(restarts.unwrap_or(if resource["standby"] == true { 2u32 } else { 0 }));
        for action in ["start", "stop"] {
            let own = view
                .take(section, &format!("{action}_timeout"))
                .or(view.take(section, "timeout").filter(|_| resource["task"].is_null()));
            resource["timeout"][action] = json!(own.as_deref().and_then(span));
        }
        let schedule = top.and_then(|top| {
            view.peek(top, "monitor_schedule")?
                .strip_prefix('@')
                .and_then(period)
                .inspect(|_| view.honour(top, "monitor_schedule"))
        });
        resource["check"]["interval"] = json!(schedule.filter(|_| resource["unmonitored"] != true));
        resource["check"]["timeout"] =
            json!(view.take(section, "check_timeout").as_deref().and_then(span));
        for (theirs, ours) in [("pre", "before"), ("post", "after")] {
            for action in ["start", "stop", "provision", "unprovision"] {
                for blocks in [true, false] {
                    let key = format!("{}{theirs}_{action}", if blocks { "blocking_" } else { "" });
                    let Some(mut words) = view.take(section, &key).as_deref().map(command) else {
                        continue;
                    };
                    let is_binding = ours == "before" && action != "stop";
                    if blocks && !is_binding {
                        self.draft.note(
                            view.keyword(section, &key).map_or(1, |keyword| keyword.line),
                            format!("a failure of `{key}` is only logged"),
                        );
                    } else if !blocks && is_binding {
                        words = vec![
                            "/bin/sh".into(),
                            "-c".into(),
                            format!("{} || true", quoted(&words)),
                        ];
                    }
                    then(&mut resource["commands"][ours][action], words);
                }
            }
        }
        let is_made = !resource["commands"]["provision"].is_null();
        if !is_made
            && !resource["commands"]["after"]["provision"].is_null()
            && resource["volume"].is_null()
        {
            resource["commands"]["provision"] = json!(["true"]);
        }
        // It says only how often something is provisioned.
        resource["shared"] =
            json!(self.is(section, "shared") && !resource["commands"]["provision"].is_null());
        resource
    }

    fn ip(&mut self, section: &'a Section) -> Option<Json> {
        let name = self.view.take(section, "ipname name")?;
        let mask = self.view.take(section, "netmask");
        let interface = self.view.take(section, "ipdev dev");
        self.view.honour(section, "alias");
        let Ok(address) = name.parse::<std::net::IpAddr>() else {
            let params = json!({"ip": name, "cidr_netmask": mask, "nic": interface});
            self.draft.note(
                section.line,
                format!("`{name}` is no address; write one, as no name is looked up"),
            );
            return Some(json!({"ocf": {"agent": "heartbeat:IPaddr2", "params": params}}));
        };
        let bits = |text: &str| {
            text.parse().ok().or(text
                .parse::<std::net::Ipv4Addr>()
                .ok()
                .map(|address| address.to_bits().count_ones()))
        };
        Some(match mask.as_deref().and_then(bits) {
            Some(bits) => {
                json!({"ip": {"address": format!("{address}/{bits}"), "interface": interface}})
            }
            // This agent takes the prefix length from the interface, as OpenSVC does.
            None => {
                json!({"ocf": {"agent": "heartbeat:IPaddr2", "params": {"ip": name, "nic": interface}}})
            }
        })
    }

    pub(super) fn environment(&self, section: &'a Section) -> Json {
        let mut all = json!({});
        for (key, source) in [
            ("environment", ""),
            ("configs_environment", "config"),
            ("secrets_environment", "secret"),
        ] {
            for entry in self
                .view
                .take(section, key)
                .and_then(|view| shlex::split(&view))
                .unwrap_or_default()
            {
                match entry
                    .split_once('=')
                    .map(|(name, value)| (name, value, value.split_once('/')))
                {
                    Some((name, value, _)) if source.is_empty() => all[name] = json!(value),
                    Some((name, _, Some((object, item)))) => {
                        all[name] = json!({source: format!("{}/{}", path(self.view, object), plain_name(item))})
                    }
                    _ => {
                        _ = self
                            .view
                            .keyword(section, key)
                            .inspect(|keyword| keyword.is_honoured.set(false))
                    }
                }
            }
        }
        all
    }

    fn app(&mut self, section: &'a Section, is_simple: bool) -> Option<Json> {
        let view = self.view;
        let script = self.view.take(section, "script");
        let limits = LIMITS.iter().filter_map(|name| {
            let value = view.take(section, &format!("limit_{name}"))?;
            let number = if *name == "cpu" {
                span(&value)?.trim_end_matches("ms").parse::<u64>().ok()? / 1000
            } else {
                bytes(&value).unwrap_or(0)
            };
            Some(format!("--{}={number}", name.replace("vmem", "as")))
        });
        let limits: Vec<_> = limits.collect();
        let action = |key: &str, verb: &str| {
            let value = view.take(section, key)?;
            let words = match (value.parse::<u32>().is_ok() || is_true(&value), &script) {
                (true, Some(script)) => [command(script), vec![verb.into()]].concat(),
                _ if value.parse::<u32>().is_ok()
                    || ["false", "no", "n", "f"].contains(&&*value.to_lowercase()) =>
                {
                    return None;
                }
                _ => command(&value),
            };
            Some(if limits.is_empty() {
                words
            } else {
                [vec!["prlimit".into()], limits.clone(), words].concat()
            })
        };
        let [start, stop, check] =
            [action("start", "start"), action("stop", "stop"), action("check", "status")];
        let mut keys = json!({"env": self.environment(section), "user": view.take(section, "user"), "dir": view.take(section, "cwd")});
        if let Some(start) = start.as_ref().filter(|_| is_simple) {
            keys["command"] = json!(start);
            return Some(
                json!({"process": keys, "check": {"exec": check}, "commands": {"before": {"stop": stop}}}),
            );
        }
        (keys["start"], keys["stop"], keys["check"]) =
            (json!(start.unwrap_or(vec!["true".into()])), json!(stop), json!(check));
        Some(json!({"script": keys}))
    }
}
