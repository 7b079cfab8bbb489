//! Containers, with the addresses that are put into them.

use serde_json::{Value as Json, json};

use super::ini::Section;
use super::resources::{name_of, then};
use super::{Maker, group_of};
use crate::{add_to, entries, items, text};

impl<'a> Maker<'a, '_> {
    pub(super) fn container(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        if self.view.take(section, "detach").is_some_and(|view| !crate::is_true(&view)) {
            return Some(json!({"task": self.one_off(section, kind)?}));
        }
        let mut resource = json!({"container": self.keys(section, kind)?});
        let is_its = |ip: &&'a Section| {
            group_of(ip) == "ip"
                && self.view.peek(ip, "netns container_rid").as_ref() == Some(&section.name)
        };
        if let Some(ip) = self.view.sections.iter().find(is_its) {
            self.plug(ip, &mut resource);
        }
        Some(resource)
    }

    fn keys(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let view = self.view;
        let words = |names: &str| {
            view.take(section, names).and_then(|view| shlex::split(&view)).unwrap_or_default()
        };
        let mut resource = json!({
            "image": view.take(section, "image run_image")?, "engine": (kind == "podman").then_some(kind), "env": self.environment(section),
            "user": view.take(section, "user"), "command": words("command run_command"),
        });
        // Each start makes a new container, under a name of Drover's.
        view.honour(
            section,
            if view.peek(section, "rm").is_some_and(|text| crate::is_true(&text)) {
                "rm"
            } else {
                ""
            },
        );
        let mut args = Vec::<String>::new();
        for word in words("run_args") {
            match args.last_mut().filter(|_| !word.starts_with('-')) {
                Some(option) => *option += &format!("={word}"),
                None => args.push(word),
            }
        }
        args.extend(
            ["privileged", "interactive", "tty"]
                .iter()
                .filter(|text| self.is(section, text))
                .map(|text| format!("--{text}")),
        );
        for (theirs, ours) in [
            ("hostname", "hostname"),
            ("entrypoint", "entrypoint"),
            ("userns", "userns"),
            ("pidns", "pid"),
            ("ipcns", "ipc"),
            ("utsns", "uts"),
        ] {
            let value = view.peek(section, theirs).filter(|text| !text.contains('#'));
            args.extend(
                value
                    .inspect(|_| view.honour(section, theirs))
                    .map(|value| format!("--{ours}={value}")),
            );
        }
        args.extend(words("devices").iter().map(|word| format!("--device={word}")));
        match view.take(section, "netns") {
            Some(other) if other.contains('#') => resource["network_of"] = json!(name_of(&other)),
            // OpenSVC gives a container no network unless it is told to.
            other => {
                resource["network"] =
                    json!(other.or(
                        (!args.iter().any(|arg| arg.starts_with("--net"))).then(|| "none".into())
                    ))
            }
        }
        for mount in words("volume_mounts") {
            let mut parts = mount.splitn(3, ':');
            let source = parts.next()?;
            let target = parts.next()?;
            let options = parts.next().unwrap_or("rw");
            let source = match source.split_once('/').unwrap_or((source, "")) {
                ("", _) => source.to_owned(),
                (volume, below) => {
                    format!("{}/{below}", self.volume_folder(volume)).trim_end_matches('/').into()
                }
            };
            if ["rw", "ro"].contains(&options) && target.starts_with('/') {
                add_to(
                    &mut resource["mounts"],
                    json!({"source": source, "target": target, "read_only": options == "ro"}),
                )
            } else {
                args.push(format!("--volume={source}:{target}:{options}"))
            }
        }
        resource["args"] = json!(args);
        Some(resource)
    }

    /// The keys of a task that runs a container to its end.
    pub(super) fn one_off(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let resource = self.keys(section, kind)?;
        let mut words: Vec<String> =
            [if kind == "docker" { "docker" } else { "podman" }, "run", "--rm"]
                .map(Into::into)
                .into();
        if resource["network_of"].is_string() {
            self.view.keyword(section, "netns").inspect(|keyword| keyword.is_honoured.set(false));
        }
        words.extend(
            ["network", "user"]
                .iter()
                .filter_map(|key| Some(format!("--{key}={}", resource[key].as_str()?))),
        );
        words.extend(entries(&resource["env"]).map(|entry| format!("--env={}", entry.0)));
        let mode = |value: &Json| if value["read_only"] == true { "ro" } else { "rw" };
        words.extend(items(&resource["mounts"]).map(|value| {
            format!(
                "--volume={}:{}:{}",
                text(&value["source"]),
                text(&value["target"]),
                mode(value)
            )
        }));
        words.extend(
            items(&resource["args"])
                .chain([&resource["image"]])
                .chain(items(&resource["command"]))
                .map(|value| text(value).into()),
        );
        Some(json!({"command": words, "env": resource["env"]}))
    }

    /// The engine's own networks stand for OpenSVC's.
    fn plug(&mut self, ip: &'a Section, resource: &mut Json) {
        let view = self.view;
        if view.peek(ip, "type").as_deref() == Some("cni") {
            resource["container"]["network"] =
                json!(view.take(ip, "network").filter(|view| view != "default"));
        } else {
            let address = view.peek(ip, "ipname name");
            let mask = view.peek(ip, "netmask");
            let mode = view.peek(ip, "mode").unwrap_or("macvlan".into());
            let subnet = address.as_ref().zip(mask).and_then(|(address, mask)| {
                ipnet::IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?)
                    .ok()
                    .or(format!("{address}/{mask}").parse().ok())
            });
            let (driver, layer) = mode.split_once('-').unwrap_or((&mode, ""));
            let Some((subnet, parent)) =
                subnet.zip(view.peek(ip, "ipdev dev")).filter(|_| driver.ends_with("vlan"))
            else {
                return;
            };
            let name = format!("{}-{}", view.name, name_of(&ip.name));
            let mut words: Vec<String> =
                ["podman", "network", "create", "--ignore"].map(Into::into).into();
            words.extend([
                format!("--driver={driver}"),
                format!("--opt=parent={parent}"),
                format!("--subnet={}", subnet.trunc()),
            ]);
            words.extend((!layer.is_empty()).then(|| format!("--opt=mode={layer}")));
            words.extend(
                view.take(ip, "gateway")
                    .map(|view| format!("--gateway={view}"))
                    .into_iter()
                    .chain([name.clone()]),
            );
            then(&mut resource["commands"]["before"]["start"], words);
            add_to(&mut resource["container"]["args"], format!("--ip={}", subnet.addr()));
            (resource["container"]["network"], resource["container"]["engine"]) =
                (json!(name), json!("podman"));
            view.honour(ip, "ipname name netmask mode ipdev dev");
        }
        view.honour(ip, "type netns container_rid shared");
    }
}
