//! Reads the cluster in a request of Ganeti's allocator protocol, version 2.

use std::collections::HashMap;

use drover_model::Error;
use serde_json::Value as Json;

use super::text::LARGEST;
use super::{Cluster, Group, Instance, Node, Policy};
use crate::{Draft, entries, items, text};

pub const HELP: &str = "Ganeti writes a request of protocol version 2";
/// What htools keep back for a KVM node itself, whatever it reports.
const KVM_MEMORY: i64 = 4096;

pub fn parse(text: &str, draft: &Draft) -> Result<Json, Error> {
    serde_json::from_str(text).map_err(|error| {
        draft.fault(error.line().max(1), format!("this is no JSON: {error}"), HELP)
    })
}

pub fn texts(json: &Json) -> Vec<String> {
    items(json).map(|value| text(value).to_owned()).collect()
}

pub fn number(json: &Json, key: &str, of: &str) -> Result<i64, String> {
    json[key]
        .as_f64()
        .filter(|value| value.abs() <= LARGEST)
        .map(|value| value as i64)
        .ok_or_else(|| format!("{of} needs a number as its `{key}`"))
}

fn policy(json: &Json) -> Policy {
    let shape = |value: &Json| {
        ["memory-size", "cpu-count", "disk-size", "disk-count", "nic-count", "spindle-use"]
            .map(|key| value[key].as_i64().unwrap_or(0))
    };
    Policy {
        standard: json.get("std").map(shape),
        bounds: items(&json["minmax"])
            .map(|value| [shape(&value["min"]), shape(&value["max"])])
            .collect(),
        templates: json.get("disk-templates").map(texts),
        cpu_ratio: json["vcpu-ratio"].as_f64().unwrap_or(4.0),
        spindle_ratio: json["spindle-ratio"].as_f64().unwrap_or(32.0),
    }
}

pub fn instance(name: &str, json: &Json) -> Result<Instance, String> {
    let of = format!("the instance `{name}`");
    let state = json["admin_state"].as_str().unwrap_or("up");
    let template = json["disk_template"].as_str().ok_or(format!("{of} needs a `disk_template`"))?;
    Ok(Instance {
        line: 1,
        name: name.into(),
        memory: number(json, "memory", &of)?,
        disk: number(json, "disk_space_total", &of)?,
        cpus: number(json, "vcpus", &of)?,
        disks: items(&json["disks"])
            .map(|value| number(value, "size", &of))
            .collect::<Result<_, _>>()?,
        spindle_use: number(json, "spindle_use", &of).unwrap_or(1),
        spindles: items(&json["disks"]).map(|value| number(value, "spindles", &of).ok()).sum(),
        is_running: state == "up",
        is_offline: state == "offline",
        is_covered: state != "offline",
        nodes: Vec::new(),
        template: template.into(),
        tags: texts(&json["tags"]),
        networks: items(&json["nics"])
            .map(|value| value["network"].as_str().map(Into::into))
            .collect(),
        only_on: json["restrict-to-nodes"].is_array().then(|| texts(&json["restrict-to-nodes"])),
    })
}

pub fn cluster(json: &Json, draft: &Draft) -> Result<Cluster, Error> {
    let read = || {
        (json.get("version").is_none_or(|value| *value == 2) && json["nodes"].is_object())
            .then_some(())
            .ok_or("this is no request of version 2")?;
        let mut cluster = Cluster { tags: texts(&json["cluster_tags"]), ..Cluster::default() };
        for (uuid, entry) in entries(&json["nodegroups"]) {
            let reluctance = ["last_resort", "unallocable"]
                .iter()
                .position(|word| entry["alloc_policy"] == *word)
                .map_or(0, |position| position + 1);
            let name = text(&entry["name"]).into();
            let networks = texts(&entry["networks"]);
            cluster.groups.push(Group {
                line: 1,
                name,
                uuid: uuid.clone(),
                reluctance,
                networks,
                policy: policy(&entry["ipolicy"]),
            });
        }
        for (name, entry) in entries(&json["nodes"]) {
            let of = format!("the node `{name}`");
            let is_live = entry["offline"] != true && entry["vm_capable"] != false;
            let figure = |key| if is_live { number(entry, key, &of) } else { Ok(0) };
            let is_exclusive = entry["ndparams"]["exclusive_storage"] == true;
            let spindles = if is_exclusive {
                figure("total_spindles")?
            } else {
                number(&entry["ndparams"], "spindle_count", &of).unwrap_or(1)
            };
            let own = if is_live && json["enabled_hypervisors"][0] == "kvm" {
                KVM_MEMORY
            } else {
                figure("reserved_memory")?
            };
            cluster.nodes.push(Node {
                line: 1,
                name: name.clone(),
                group: cluster
                    .groups
                    .iter()
                    .position(|group| entry["group"] == *group.uuid)
                    .ok_or(format!("{of} is in no known group"))?,
                is_offline: !is_live || entry["drained"] == true,
                memory: [figure("total_memory")?, own, figure("free_memory")?],
                disk: [figure("total_disk")?, figure("free_disk")?],
                spindles: [spindles, figure("free_spindles").unwrap_or(0)],
                cpus: [figure("total_cpus")?, figure("reserved_cpus").unwrap_or(0)],
                is_exclusive,
                tags: texts(&entry["tags"]),
            });
        }
        let places: HashMap<_, _> = entries(&json["nodes"])
            .enumerate()
            .map(|(index, entry)| (entry.0.as_str(), index))
            .collect();
        for (name, entry) in entries(&json["instances"]) {
            let nodes: Option<Vec<_>> =
                items(&entry["nodes"]).map(|value| places.get(text(value)).copied()).collect();
            let nodes = nodes
                .filter(|nodes| (1..=2).contains(&nodes.len()))
                .ok_or(format!("the instance `{name}` needs one or two known nodes"))?;
            cluster.instances.push(Instance { nodes, ..instance(name, entry)? });
        }
        Ok(cluster)
    };
    read().map_err(|why: String| draft.fault(1, why, HELP))
}
