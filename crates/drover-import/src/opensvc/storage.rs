//! Disks, file systems and volumes.

use serde_json::{Value as Json, json};

use super::ini::{Section, View};
use super::resources::{command, name_of, quoted, then};
use super::{Maker, path};
use crate::cephadm::bytes;
use crate::{add_to, plain_name};

/// What a disk makes for others to use.
pub fn device<'a>(view: &View<'a>, disk: &'a Section) -> Option<String> {
    let raw = |names: &str| {
        names
            .split(' ')
            .find_map(|part| view.keyword(disk, part))
            .filter(|keyword| !keyword.value.contains("exposed_devs"))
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
    pub(super) fn disk(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let take = |names: &str| self.view.take(section, names);
        let script = |lines: [String; 3]| json!({"script": {"start": command(&lines[0]), "stop": command(&lines[1]), "check": command(&lines[2])}});
        let word = |text: String| shlex::try_quote(&text).map(|text| text.into_owned()).ok();
        let words = |names: &str| {
            Some(quoted(&take(names)?.split_whitespace().map(Into::into).collect::<Vec<_>>()))
        };
        let (mut resource, provision) = match kind {
            "vg" | "lvm" => {
                let group = word(take("name vgname")?)?;
                let check = format!("lvs --noheadings -o lv_active {group} | grep -q active");
                (
                    script([
                        format!("vgchange -ay {group}"),
                        format!("vgchange -an {group}"),
                        check,
                    ]),
                    words("pvs").map(|word| format!("vgs {group} || vgcreate {group} {word}")),
                )
            }
            "lv" => {
                let group = word(take("vg")?)?;
                let name = word(take("name")?)?;
                let make = take("size").and_then(word).map(|text| {
                    format!("lvs {group}/{name} || lvcreate --size {text} --name {name} {group}")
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
                    .map(|text| format!("--scan --uuid {text}"))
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
                let mut resource = script([
                    start,
                    format!("drbdadm secondary {name}"),
                    format!("drbdadm role {name} | grep -q ^Primary"),
                ]);
                resource["never_standby"] = json!(true);
                (resource, None)
            }
            _ => return None,
        };
        resource["commands"]["provision"] = json!(provision.as_deref().map(command));
        Some(resource)
    }

    pub(super) fn filesystem(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let take = |names: &str| self.view.take(section, names);
        let (mut resource, folder) = match kind {
            // A flag only tells OpenSVC where the service is up.
            "flag" => return Some(json!({"script": {"start": ["true"]}})),
            "directory" => (json!({"script": {"start": ["true"]}}), take("path")?),
            "" => return None,
            _ => {
                let mount = take("mnt")?;
                let options = take("mnt_opt").unwrap_or_default();
                let options: Vec<_> = options.split(',').filter(|part| !part.is_empty()).collect();
                (
                    json!({"filesystem": {"device": take("dev")?, "mount": mount, "type": kind, "options": options}}),
                    mount,
                )
            }
        };
        if kind == "directory" || self.view.peek(section, "user group perm").is_some() {
            then(
                &mut resource["commands"]["after"]["start"],
                self.install(section, "perm", [folder]),
            );
        }
        Some(resource)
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

    pub(super) fn volume(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let view = self.view;
        let name = view.take(section, "name").unwrap_or(format!(
            "{}-vol-{}",
            view.name,
            section.name.split_once('#')?.1
        ));
        let folder = self.volume_folder(&name);
        let size = view.take(section, "size").as_deref().and_then(bytes);
        // Each instance has one of its own, or it moves with the service.
        view.honour(
            section,
            if kind == "shm" || view.peek(section, "access").is_none_or(|text| text.ends_with('o'))
            {
                "access"
            } else {
                ""
            },
        );
        let mut resource = match kind {
            "shm" => {
                json!({"filesystem": {"device": "tmpfs", "type": "tmpfs", "mount": folder, "options": size.map(|size| [format!("size={size}")])}})
            }
            _ => {
                let pool = plain_name(&view.take(section, "pool").unwrap_or("default".into()));
                let (pool, keys) = match size.filter(|size| *size >= 4 << 20) {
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
        let below = |text: &str| {
            format!("{folder}/{}", text.trim_start_matches('/')).trim_end_matches('/').to_owned()
        };
        let folders = view.take(section, "directories").unwrap_or_default();
        if !folders.is_empty() || view.peek(section, "user group dirperm").is_some() {
            then(
                &mut resource["commands"]["after"]["start"],
                self.install(
                    section,
                    "dirperm",
                    [""].into_iter().chain(folders.split_whitespace()).map(below),
                ),
            );
        }
        let mode = view
            .take(section, "perm")
            .map(|view| view[view.floor_char_boundary(view.len().saturating_sub(3))..].to_owned());
        let owner = view.take(section, "user");
        for (key, source) in [("configs", "config"), ("secrets", "secret")] {
            for entry in view.take(section, key).unwrap_or_default().split_whitespace() {
                let parts =
                    entry.split_once(':').and_then(|(from, to)| Some((from.split_once('/')?, to)));
                let Some(((object, item), to)) =
                    parts.filter(|entry| !entry.0.1.contains(['*', '?']))
                else {
                    view.keyword(section, key).inspect(|keyword| keyword.is_honoured.set(false));
                    continue;
                };
                let to = if to.ends_with('/') { format!("{to}{item}") } else { to.into() };
                let content =
                    json!({source: format!("{}/{}", path(view, object), plain_name(item))});
                add_to(
                    &mut resource["later_files"],
                    json!({"path": below(&to), "content": content, "mode": mode, "owner": owner}),
                );
            }
        }
        resource["signal"] = json!(
            view.peek(section, "signal")
                .filter(|text| !text.contains([' ', ',']))
                .inspect(|_| view.honour(section, "signal"))
        );
        Some(resource)
    }

    /// Files are written before their resource starts, so a volume cannot have its own.
    pub(super) fn give_files_to_their_readers(&mut self) {
        let mut all: Vec<Json> = Vec::new();
        let mut signalled = Vec::new();
        for mut resource in std::mem::take(&mut self.resources) {
            let [files, signal, never] = ["later_files", "signal", "never_standby"].map(|key| {
                resource.as_object_mut().and_then(|map| map.remove(key)).unwrap_or_default()
            });
            resource["standby"] = json!(resource["standby"] == true && never.is_null());
            let holder = json!({"name": format!("{}-files", crate::text(&resource["name"])), "script": {"start": ["true"]}, "files": files, "commands": {"reload": ["true"]}, "unmonitored": true});
            all.push(resource);
            match signal.as_str().and_then(|text| text.split_once(':')) {
                Some((signal, reader)) => signalled.push((
                    signal.to_uppercase().replace("SIG", ""),
                    name_of(reader),
                    holder,
                )),
                None => all.extend((!files.is_null()).then_some(holder)),
            }
        }
        for (signal, reader, holder) in signalled {
            let found = all.iter_mut().find_map(|value| {
                ["container", "process"]
                    .into_iter()
                    .find(|key| value["name"] == *reader && value[key].is_object())
                    .map(|key| (value, key))
            });
            match found {
                Some((resource, key)) => {
                    resource[key]["reload_signal"] = json!(signal);
                    crate::items(&holder["files"])
                        .for_each(|file| add_to(&mut resource["files"], file));
                }
                None => all.push(holder),
            }
        }
        self.resources = all;
    }
}
