//! Each kind of resource but containers, and the keywords that all kinds share.

use serde_json::{Value as Json, json};

use super::ini::{Section, View};
use super::{GROUPS, Maker, group_of, path};
use crate::pacemaker::span;
use crate::{add_to, is_true, plain_name};

const LIMITS: [&str; 11] =
    ["as", "cpu", "core", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack", "vmem"];

pub fn name_of(section: &str) -> String {
    plain_name(&section.replace('#', "-"))
}

/// Only a line with a shell's own marks is given to one.
pub fn command(line: &str) -> Vec<String> {
    let words = shlex::split(line).filter(|it| !it.is_empty());
    let is_mark = |it: &String| {
        ["|", "||", "&&", ";", "&"].contains(&it.as_str())
            || it.starts_with(['>', '<'])
            || it.starts_with("2>")
    };
    let bare: String = line.split(['\'', '"']).step_by(2).collect();
    words.filter(|it| !it.iter().any(is_mark) && !bare.contains([';', '$', '`'])).unwrap_or(vec![
        "/bin/sh".into(),
        "-c".into(),
        line.into(),
    ])
}

fn quoted(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Adds a command to any that is there.
pub fn then(place: &mut Json, words: Vec<String>) {
    *place = match serde_json::from_value::<Vec<String>>(place.take()) {
        Ok(first) => json!(["/bin/sh", "-c", format!("{} && {}", quoted(&first), quoted(&words))]),
        Err(_) => json!(words),
    };
}

fn bytes(text: &str) -> Option<u64> {
    crate::cephadm::bytes(text)
}

/// What a disk makes for others to use.
pub fn device<'a>(view: &View<'a>, disk: &'a Section) -> Option<String> {
    let raw = |names: &str| {
        names
            .split(' ')
            .find_map(|it| view.keyword(disk, it))
            .filter(|it| !it.value.contains("exposed_devs"))
            .and(view.peek(disk, names))
    };
    Some(match &*raw("type")? {
        "lv" => format!("/dev/{}/{}", raw("vg")?, raw("name")?),
        "drbd" => format!("/dev/drbd/by-res/{}/0", raw("res")?),
        "md" => format!("/dev/md/{}.{}", view.name, disk.name.replace('#', ".")),
        _ => return None,
    })
}

impl<'a> Maker<'a, '_> {
    pub(super) fn all(mut self) -> Vec<Json> {
        let view = self.view;
        let mut sections: Vec<_> =
            view.sections.iter().filter(|it| GROUPS.contains(&group_of(it))).collect();
        sections.sort_by_cached_key(|it| {
            let index = it.name.split_once('#').unwrap_or_default().1;
            let sequence = view.peek(it, "start").and_then(|it| it.parse::<u32>().ok());
            let rank = GROUPS.iter().position(|group| *group == group_of(it));
            (
                rank,
                view.take(it, "subset"),
                sequence,
                index.parse::<u32>().unwrap_or(u32::MAX),
                index.to_owned(),
            )
        });
        for section in sections {
            let group = group_of(section);
            if section.name == "sync#i0" && self.is(section, "disable") {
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
                None => {
                    self.draft.note(
                        section.line,
                        format!(
                            "[{}] is left out, as it is incomplete or of a type that Drover lacks",
                            section.name
                        ),
                    );
                    section.keywords.iter().for_each(|it| it.is_honoured.set(false));
                }
            }
        }
        self.give_files_to_their_readers();
        let (mut first, rest): (Vec<_>, _) =
            self.resources.into_iter().partition(|it| it["standby"] == true);
        first.extend::<Vec<_>>(rest);
        first
    }

    pub(super) fn is(&self, section: &'a Section, names: &str) -> bool {
        self.view.take(section, names).is_some_and(|it| is_true(&it))
    }

    fn with_flags(&mut self, section: &'a Section, mut it: Json) -> Json {
        let (view, top) = (self.view, self.view.section("DEFAULT"));
        view.honour(section, "type");
        it["name"] = json!(name_of(&section.name));
        it["disabled"] = json!(self.is(section, "disable") || it["disabled"] == true);
        it["optional"] = json!(self.is(section, "optional") || it["optional"] == true);
        it["standby"] = json!(self.is(section, "standby always_on"));
        it["unmonitored"] = json!(!self.is(section, "monitor") && it["optional"] != true);
        let restarts = view.take(section, "restart").and_then(|it| it.parse().ok());
        it["restarts"] = json!(restarts.unwrap_or(if it["standby"] == true { 2u32 } else { 0 }));
        for action in ["start", "stop"] {
            let own = view
                .take(section, &format!("{action}_timeout"))
                .or(view.take(section, "timeout").filter(|_| it["task"].is_null()));
            it["timeout"][action] = json!(own.as_deref().and_then(span));
        }
        let schedule = top.and_then(|top| {
            view.peek(top, "monitor_schedule")?
                .strip_prefix('@')
                .and_then(period)
                .inspect(|_| view.honour(top, "monitor_schedule"))
        });
        it["check"]["interval"] = json!(schedule.filter(|_| it["unmonitored"] != true));
        it["check"]["timeout"] =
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
                            view.keyword(section, &key).map_or(1, |it| it.line),
                            format!("a failure of `{key}` is only logged"),
                        );
                    } else if !blocks && is_binding {
                        words = vec![
                            "/bin/sh".into(),
                            "-c".into(),
                            format!("{} || true", quoted(&words)),
                        ];
                    }
                    then(&mut it["commands"][ours][action], words);
                }
            }
        }
        let is_made = !it["commands"]["provision"].is_null();
        if !is_made && !it["commands"]["after"]["provision"].is_null() && it["volume"].is_null() {
            it["commands"]["provision"] = json!(["true"]);
        }
        // It says only how often something is provisioned.
        it["shared"] = json!(self.is(section, "shared") && !it["commands"]["provision"].is_null());
        it
    }

    fn ip(&mut self, section: &'a Section) -> Option<Json> {
        let (name, mask) =
            (self.view.take(section, "ipname name")?, self.view.take(section, "netmask"));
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
        let bits = |it: &str| {
            it.parse()
                .ok()
                .or(it.parse::<std::net::Ipv4Addr>().ok().map(|it| it.to_bits().count_ones()))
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

    fn disk(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let take = |names: &str| self.view.take(section, names);
        let script = |lines: [String; 3]| json!({"script": {"start": command(&lines[0]), "stop": command(&lines[1]), "check": command(&lines[2])}});
        let word = |text: String| shlex::try_quote(&text).map(|it| it.into_owned()).ok();
        let words = |names: &str| {
            Some(quoted(&take(names)?.split_whitespace().map(Into::into).collect::<Vec<_>>()))
        };
        let (mut it, provision) = match kind {
            "vg" | "lvm" => {
                let group = word(take("name vgname")?)?;
                let check = format!("lvs --noheadings -o lv_active {group} | grep -q active");
                (
                    script([
                        format!("vgchange -ay {group}"),
                        format!("vgchange -an {group}"),
                        check,
                    ]),
                    words("pvs").map(|it| format!("vgs {group} || vgcreate {group} {it}")),
                )
            }
            "lv" => {
                let (group, name) = (word(take("vg")?)?, word(take("name")?)?);
                let make = take("size").and_then(word).map(|it| {
                    format!("lvs {group}/{name} || lvcreate --size {it} --name {name} {group}")
                });
                (
                    script([
                        format!("lvchange -ay {group}/{name}"),
                        format!("lvchange -an {group}/{name}"),
                        format!("test -b /dev/{group}/{name}"),
                    ]),
                    make,
                )
            }
            "md" => {
                let device = word(device(&self.view, section)?)?;
                let which = take("uuid")
                    .and_then(word)
                    .map(|it| format!("--scan --uuid {it}"))
                    .or(words("devs"))?;
                let make = words("devs").zip(take("level").and_then(word)).map(|(all, level)| {
                    format!("mdadm --examine {all} || mdadm --create {device} --run --level {level} --raid-devices {} {all}", all.split(' ').count())
                });
                (
                    script([
                        format!("mdadm --assemble {device} {which}"),
                        format!("mdadm --stop {device}"),
                        format!("test -b {device}"),
                    ]),
                    make,
                )
            }
            "drbd" => {
                let name = word(take("res")?)?;
                // It is kept connected on every node, and is the primary only where the service runs.
                if self.is(section, "standby always_on") {
                    let mut up = script([
                        format!("drbdadm adjust {name}"),
                        format!("drbdadm down {name}"),
                        format!("drbdadm role {name} || false"),
                    ]);
                    (up["name"], up["standby"]) =
                        (json!(name_of(&format!("{}-up", section.name))), json!(true));
                    self.resources.push(up);
                }
                let start = format!("drbdadm adjust {name} && drbdadm primary {name}");
                let mut it = script([
                    start,
                    format!("drbdadm secondary {name}"),
                    format!("drbdadm role {name} | grep -q ^Primary"),
                ]);
                it["never_standby"] = json!(true);
                (it, None)
            }
            _ => return None,
        };
        it["commands"]["provision"] = json!(provision.as_deref().map(command));
        Some(it)
    }

    fn filesystem(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let take = |names: &str| self.view.take(section, names);
        let (mut it, folder) = match kind {
            // A flag only tells OpenSVC where the service is up.
            "flag" => return Some(json!({"script": {"start": ["true"]}})),
            "directory" => (json!({"script": {"start": ["true"]}}), take("path")?),
            "" => return None,
            _ => {
                let (mount, options) = (take("mnt")?, take("mnt_opt").unwrap_or_default());
                let options: Vec<_> = options.split(',').filter(|it| !it.is_empty()).collect();
                (
                    json!({"filesystem": {"device": take("dev")?, "mount": mount, "type": kind, "options": options}}),
                    mount,
                )
            }
        };
        if kind == "directory" || self.view.peek(section, "user group perm").is_some() {
            then(&mut it["commands"]["after"]["start"], self.install(section, "perm", [folder]));
        }
        Some(it)
    }

    fn install(
        &self,
        section: &'a Section,
        mode: &str,
        folders: impl IntoIterator<Item = String>,
    ) -> Vec<String> {
        let options = [("owner", "user"), ("group", "group"), ("mode", mode)].into_iter();
        let options = options.filter_map(|(ours, theirs)| {
            Some(format!("--{ours}={}", self.view.take(section, theirs)?))
        });
        ["install".into(), "--directory".into()].into_iter().chain(options).chain(folders).collect()
    }

    pub(super) fn volume_folder(&self, name: &str) -> String {
        format!("/srv/{}.{}.vol", plain_name(name), self.view.namespace)
    }

    fn volume(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let view = self.view;
        let name = view.take(section, "name").unwrap_or(format!(
            "{}-vol-{}",
            view.name,
            section.name.split_once('#')?.1
        ));
        let (folder, size) =
            (self.volume_folder(&name), view.take(section, "size").as_deref().and_then(bytes));
        // Each instance has one of its own, or it moves with the service.
        view.honour(
            section,
            if kind == "shm" || view.peek(section, "access").is_none_or(|it| it.ends_with('o')) {
                "access"
            } else {
                ""
            },
        );
        let mut it = match kind {
            "shm" => {
                json!({"filesystem": {"device": "tmpfs", "type": "tmpfs", "mount": folder, "options": size.map(|it| [format!("size={it}")])}})
            }
            _ => {
                let pool = plain_name(&view.take(section, "pool").unwrap_or("default".into()));
                let (pool, keys) = match size.filter(|it| *it >= 4 << 20) {
                    Some(_) => (
                        format!("{pool}-images"),
                        json!({"loop": format!("/var/lib/drover-pools/{pool}-images")}),
                    ),
                    None => {
                        (pool.clone(), json!({"folder": format!("/var/lib/drover-pools/{pool}")}))
                    }
                };
                self.draft.note(section.line, format!("[{}] starts empty, in the local pool `{pool}`; edit that to match the node's pool", section.name));
                self.draft.add_once(json!({"kind": "Pool", "name": pool, "loop": keys["loop"], "folder": keys["folder"]}));
                self.draft.add_once(json!({"kind": "Volume", "name": path(view, &name), "pool": pool, "size": size.filter(|_| keys["folder"].is_null())}));
                json!({"volume": {"name": path(view, &name), "mount": folder}})
            }
        };
        let below = |it: &str| {
            format!("{folder}/{}", it.trim_start_matches('/')).trim_end_matches('/').to_owned()
        };
        let folders = view.take(section, "directories").unwrap_or_default();
        if !folders.is_empty() || view.peek(section, "user group dirperm").is_some() {
            then(
                &mut it["commands"]["after"]["start"],
                self.install(
                    section,
                    "dirperm",
                    [""].into_iter().chain(folders.split_whitespace()).map(below),
                ),
            );
        }
        let (mode, owner) = (
            view.take(section, "perm")
                .map(|it| it[it.floor_char_boundary(it.len().saturating_sub(3))..].to_owned()),
            view.take(section, "user"),
        );
        for (key, source) in [("configs", "config"), ("secrets", "secret")] {
            for entry in view.take(section, key).unwrap_or_default().split_whitespace() {
                let parts =
                    entry.split_once(':').and_then(|(from, to)| Some((from.split_once('/')?, to)));
                let Some(((object, item), to)) = parts.filter(|it| !it.0.1.contains(['*', '?']))
                else {
                    view.keyword(section, key).inspect(|it| it.is_honoured.set(false));
                    continue;
                };
                let to = if to.ends_with('/') { format!("{to}{item}") } else { to.into() };
                let content =
                    json!({source: format!("{}/{}", path(view, object), plain_name(item))});
                add_to(
                    &mut it["later_files"],
                    json!({"path": below(&to), "content": content, "mode": mode, "owner": owner}),
                );
            }
        }
        it["signal"] = json!(
            view.peek(section, "signal")
                .filter(|it| !it.contains([' ', ',']))
                .inspect(|_| view.honour(section, "signal"))
        );
        Some(it)
    }

    /// Files are written before their resource starts, so a volume cannot have its own.
    fn give_files_to_their_readers(&mut self) {
        let mut all: Vec<Json> = Vec::new();
        let mut signalled = Vec::new();
        for mut it in std::mem::take(&mut self.resources) {
            let [files, signal, never] = ["later_files", "signal", "never_standby"]
                .map(|key| it.as_object_mut().and_then(|it| it.remove(key)).unwrap_or_default());
            it["standby"] = json!(it["standby"] == true && never.is_null());
            let holder = json!({"name": format!("{}-files", crate::text(&it["name"])), "script": {"start": ["true"]}, "files": files, "commands": {"reload": ["true"]}, "unmonitored": true});
            all.push(it);
            match signal.as_str().and_then(|it| it.split_once(':')) {
                Some((signal, reader)) => signalled.push((
                    signal.to_uppercase().replace("SIG", ""),
                    name_of(reader),
                    holder,
                )),
                None => all.extend((!files.is_null()).then_some(holder)),
            }
        }
        for (signal, reader, holder) in signalled {
            let found = all.iter_mut().find_map(|it| {
                ["container", "process"]
                    .into_iter()
                    .find(|key| it["name"] == *reader && it[key].is_object())
                    .map(|key| (it, key))
            });
            match found {
                Some((it, key)) => {
                    it[key]["reload_signal"] = json!(signal);
                    crate::items(&holder["files"]).for_each(|file| add_to(&mut it["files"], file));
                }
                None => all.push(holder),
            }
        }
        self.resources = all;
    }

    pub(super) fn environment(&self, section: &'a Section) -> Json {
        let mut all = json!({});
        for (key, source) in [
            ("environment", ""),
            ("configs_environment", "config"),
            ("secrets_environment", "secret"),
        ] {
            for entry in
                self.view.take(section, key).and_then(|it| shlex::split(&it)).unwrap_or_default()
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
                        _ = self.view.keyword(section, key).inspect(|it| it.is_honoured.set(false))
                    }
                }
            }
        }
        all
    }

    fn app(&mut self, section: &'a Section, is_simple: bool) -> Option<Json> {
        let (view, script) = (self.view, self.view.take(section, "script"));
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

    fn sync(&mut self, section: &'a Section) -> Option<Json> {
        let (view, source) = (self.view, self.view.take(section, "src")?);
        let folder = source.trim_end_matches('/');
        // Drover copies a folder to the same path, on every other host.
        let same = if source.ends_with('/') { folder } else { folder.rsplit_once('/')?.0 };
        // A copy into a file system that the other hosts have not mounted would be lost.
        let hides = |it: &Json| {
            it["standby"] != true
                && it["filesystem"]["mount"]
                    .as_str()
                    .is_some_and(|mount| std::path::Path::new(folder).starts_with(mount))
        };
        if self.resources.iter().any(hides) {
            return None;
        }
        view.take(section, "dst")
            .filter(|it| it.trim_end_matches('/') == same && !folder.contains([' ', '*']))?;
        view.honour(
            section,
            if view.peek(section, "target").is_none_or(|it| it.split(' ').any(|it| it == "nodes")) {
                "target"
            } else {
                ""
            },
        );
        let options = view.take(section, "options").and_then(|it| shlex::split(&it));
        let mut it = json!({"sync": {"path": folder, "options": options}, "optional": true});
        self.schedule(section, &mut it["sync"]);
        Some(it)
    }

    /// Gives whether it has one that Drover can keep.
    fn schedule(&mut self, section: &'a Section, keys: &mut Json) -> bool {
        let schedule = self.view.peek(section, "schedule").unwrap_or_default();
        let (times, days) =
            schedule.split_once(' ').map_or((&*schedule, "*"), |it| (it.0, it.1.trim()));
        let (window, every) = times.split_once('@').unwrap_or((times, "1d"));
        let Some(days) = weekdays(days).filter(|_| !times.contains(',')) else { return false };
        let start = window
            .split('-')
            .next()
            .and_then(|it| it.split_once(':'))
            .and_then(|it| Some((it.0.parse::<u8>().ok()?, it.1.parse::<u8>().ok()?)));
        match (start, period(every)) {
            (None, Some(every)) if window.is_empty() && !schedule.is_empty() && days == "*" => {
                keys["every"] = json!(every)
            }
            (Some((hour, minute)), Some(every)) if every == "86400000ms" => {
                self.draft.note(
                    section.line,
                    format!(
                        "[{}] runs at {hour:02}:{minute:02} in UTC, not in local time",
                        section.name
                    ),
                );
                keys["cron"] = json!(format!("{minute} {hour} * * {days}"))
            }
            _ => return false,
        }
        self.view.honour(section, "schedule");
        true
    }

    fn task(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let view = self.view;
        let mut keys = match kind {
            "" | "host" => {
                json!({"command": command(&view.take(section, "command")?), "env": self.environment(section), "user": view.take(section, "user")})
            }
            "docker" | "podman" | "oci" => self.one_off(section, kind)?,
            _ => return None,
        };
        let is_scheduled = self.schedule(section, &mut keys);
        if is_scheduled {
            keys["run_timeout"] = json!(view.take(section, "timeout").as_deref().and_then(span));
            // It runs only while the service is up, and a failed run shows.
            view.honour(section, "run_requires check");
        } else {
            self.draft.note(
                section.line,
                format!("[{}] has no schedule that Drover can keep, and is disabled", section.name),
            );
        }
        Some(json!({"task": keys, "optional": true, "disabled": !is_scheduled}))
    }
}

/// As cron writes them. Weeks and months, which may follow the days, it cannot.
fn weekdays(text: &str) -> Option<String> {
    let number = |name: &str| {
        let days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
        let name = name.to_lowercase();
        days.iter().position(|it| name.len() >= 3 && it.starts_with(&name)).map(|it| it + 1)
    };
    let each = text.split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (number(first)?, number(last)?);
        Some(
            (first..=if last < first { last + 7 } else { last })
                .map(|it| (it % 7).to_string())
                .collect::<Vec<_>>(),
        )
    });
    if text == "*" {
        Some(text.into())
    } else {
        Some(each.collect::<Option<Vec<_>>>()?.concat().join(","))
    }
}

/// In a schedule, a bare number is minutes.
fn period(text: &str) -> Option<String> {
    match text.strip_suffix('d').map(str::parse::<u32>) {
        Some(days) => span(&format!("{}h", u64::from(days.ok()?) * 24)),
        None => span(&if text.ends_with(|it: char| it.is_ascii_digit()) {
            format!("{text}m")
        } else {
            text.into()
        }),
    }
}
