//! Ganeti's clusters: htools' text dumps, and the allocator protocol. Sizes are in MiB.

mod allocate;
mod desk;
mod ledger;
mod protocol;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Error, Source};
use serde_json::{Value as Json, json};

pub use self::desk::{Options, answer};
use crate::{Draft, Imported, add_to, plain_name};

#[derive(Default)]
struct Cluster {
    groups: Vec<Group>,
    nodes: Vec<Node>,
    instances: Vec<Instance>,
    tags: Vec<String>,
}

struct Group {
    line: usize,
    name: String,
    uuid: String,
    /// 0 is preferred, 1 the last resort and 2 unallocable.
    reluctance: usize,
    networks: Vec<String>,
    policy: Policy,
}

/// Memory, CPUs, the size of a disk, disks, network cards and spindles.
type Shape = [i64; 6];

#[derive(Clone)]
struct Policy {
    standard: Option<Shape>,
    /// An instance must lie within one of these.
    bounds: Vec<[Shape; 2]>,
    templates: Option<Vec<String>>,
    cpu_ratio: f64,
    spindle_ratio: f64,
}

#[derive(Default)]
struct Node {
    line: usize,
    name: String,
    group: usize,
    is_offline: bool,
    /// In all, the node's own, and free.
    memory: [i64; 3],
    /// In all, and free.
    disk: [i64; 2],
    spindles: [i64; 2],
    /// In all, and the node's own.
    cpus: [i64; 2],
    is_exclusive: bool,
    tags: Vec<String>,
}

#[derive(Clone, Default)]
struct Instance {
    line: usize,
    name: String,
    memory: i64,
    disk: i64,
    cpus: i64,
    /// Each disk's size.
    disks: Vec<i64>,
    spindle_use: i64,
    /// Of exclusive storage.
    spindles: Option<i64>,
    is_running: bool,
    is_offline: bool,
    /// Its secondary keeps memory for it.
    is_covered: bool,
    /// The primary, and then any secondary.
    nodes: Vec<usize>,
    template: String,
    tags: Vec<String>,
    networks: Vec<Option<String>>,
    only_on: Option<Vec<String>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            standard: None,
            bounds: Vec::new(),
            templates: None,
            cpu_ratio: 4.0,
            spindle_ratio: 32.0,
        }
    }
}

impl Instance {
    fn is_mirrored(&self) -> bool {
        self.template == "drbd"
    }

    fn uses_disk(&self) -> bool {
        self.is_mirrored() || self.template == "plain"
    }

    fn is_shared(&self) -> bool {
        ["blockdev", "sharedfile", "gluster", "rbd", "ext", "diskless"].contains(&&*self.template)
    }

    fn memory_in_use(&self) -> i64 {
        if self.is_running { self.memory } else { 0 }
    }
}

impl Cluster {
    fn read(draft: &mut Draft, source: &Source) -> Result<Self, Error> {
        match draft.open(source)? {
            text if text.trim_start().starts_with('{') => {
                protocol::cluster(&protocol::parse(&text, draft)?, draft)
            }
            text => text::read(&text, draft),
        }
    }

    /// The values of the cluster's tags `htools:KIND:VALUE`.
    fn settings<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.tags.iter().filter_map(move |tag| {
            tag.strip_prefix("htools:")?.strip_prefix(kind)?.strip_prefix(':')
        })
    }

    /// Those of the tags that such a setting gives a meaning.
    fn marked<'a>(&'a self, kind: &'a str, tags: &'a [String]) -> impl Iterator<Item = &'a String> {
        tags.iter().filter(move |tag| self.settings(kind).any(|setting| tag.starts_with(setting)))
    }

    fn may_migrate(&self, from: usize, to: usize) -> bool {
        let theirs = &self.nodes[to].tags;
        let is_allowed = |tag: &str| {
            self.settings("allowmigration")
                .filter_map(|setting| setting.split_once("::"))
                .any(|(one, other)| one == tag && theirs.iter().any(|text| text == other))
        };
        self.marked("migration", &self.nodes[from].tags)
            .all(|tag| theirs.contains(tag) || is_allowed(tag))
    }
}

fn mebibytes(amount: i64) -> Json {
    json!(format!("{}MiB", amount.max(0)))
}

pub fn import(source: &Source) -> Result<Imported, Error> {
    let mut draft = Draft::default();
    let cluster = Cluster::read(&mut draft, source)?;
    let names: Vec<_> =
        cluster.nodes.iter().map(|node| draft.name(node.line, &node.name)).collect();
    let ledger = ledger::Ledger::of(&cluster);
    let mut plain = vec![0; names.len()];
    cluster
        .instances
        .iter()
        .filter(|instance| instance.template == "plain")
        .for_each(|instance| plain[instance.nodes[0]] += instance.disk);
    for (index, node) in cluster.nodes.iter().enumerate() {
        let group = &cluster.groups[node.group];
        let load = &ledger.loads[index];
        let mut host = json!({
            "kind": "Host", "name": names[index], "agentless": true, "down": node.is_offline,
            "labels": {"group": plain_name(&group.name)}, "location": {"group": plain_name(&group.name)},
            "capacity": {"cpu": node.cpus[0], "memory": mebibytes(node.memory[0]), "disk": mebibytes(node.disk[0])},
            // Ganeti wants one MiB left over. What mirrors take of a disk does not move with their instances.
            "reserved": {
                "memory": mebibytes((node.memory[0] - load.free - load.in_use + 1).min(node.memory[0])),
                "disk": mebibytes((node.disk[0] - node.disk[1] - plain[index] + 1).min(node.disk[0])),
            },
            "overcommit": {"cpu": group.policy.cpu_ratio.clamp(0.001, 1000.0)},
        });
        for tag in &node.tags {
            let (key, value) = tag.split_once(':').unwrap_or((tag, ""));
            match cluster.marked("nlocation", std::slice::from_ref(tag)).next() {
                Some(_) if host["location"][plain_name(key)].is_null() && key != "host" => {
                    host["location"][plain_name(key)] = json!(plain_name(value))
                }
                _ if host["labels"][plain_name(key)].is_null() => {
                    host["labels"][plain_name(key)] = json!(value)
                }
                _ => host["labels"][plain_name(tag)] = json!(""),
            }
        }
        if group.reluctance == 2 {
            draft.note(
                group.line,
                format!("the group {} takes new machines, although it is unallocable", group.name),
            );
        }
        if node.is_exclusive {
            draft.note(node.line, "its spindles are left out; `drover iallocator` counts them");
        }
        draft.documents.push(host);
    }
    for group in &cluster.groups {
        if let Some([memory, cpu, disk, disks, ..]) = group.policy.standard {
            let needs = json!({"memory": mebibytes(memory), "cpu": cpu, "disk": mebibytes(disk.saturating_mul(disks))});
            draft.add_once(json!({"kind": "Size", "name": plain_name(&format!("{}.standard", group.name)), "needs": needs, "labels": {"group": plain_name(&group.name)}}));
        }
        if !group.policy.bounds.is_empty() {
            draft.note(group.line, format!("the bounds on instances in {}, and its spindle ratio, are left out; `drover iallocator` keeps to them", group.name));
        }
    }
    let mut apart = BTreeMap::<_, (usize, Json)>::new();
    let mut taken = BTreeSet::new();
    for guest in &cluster.instances {
        let mut name = draft.name(guest.line, &guest.name);
        let primary = guest.nodes[0];
        if !taken.insert(name.clone()) {
            name = format!("{name:.50}.{}", taken.len());
            draft.note(
                guest.line,
                format!(
                    "another instance has the name of `{}`, which becomes `{name}`",
                    guest.name
                ),
            );
            taken.insert(name.clone());
        }
        let group = cluster.nodes[primary].group;
        let mut service = json!({
            "kind": "Service", "name": name, "machine": {"host": names[primary], "confirmed": true},
            "needs": {
                "cpu": (!guest.is_offline).then_some(guest.cpus),
                "memory": guest.is_running.then(|| mebibytes(guest.memory)),
                "disk": (guest.template == "plain").then(|| mebibytes(guest.disk)),
            },
            "placement": {"labels": {"group": plain_name(&cluster.groups[group].name)}},
        });
        let is_bound = guest.is_shared()
            && cluster.marked("migration", &cluster.nodes[primary].tags).next().is_some();
        if guest.nodes.len() > 1 || is_bound {
            let near: BTreeSet<_> = if is_bound {
                (0..names.len())
                    .filter(|node_index| cluster.nodes[*node_index].group == group)
                    .collect()
            } else {
                guest.nodes.iter().copied().collect()
            };
            let others = near.into_iter().filter(|node_index| {
                *node_index != primary && cluster.may_migrate(primary, *node_index)
            });
            let hosts: Vec<_> =
                [primary].into_iter().chain(others).map(|node_index| &names[node_index]).collect();
            service["placement"] = json!({"hosts": hosts});
        }
        if !guest.is_running {
            draft.note(
                guest.line,
                format!("{name} is down, and as in Ganeti holds none of its {} MiB", guest.memory),
            );
        }
        for tag in cluster.marked("desiredlocation", &guest.tags) {
            draft.note(guest.line, format!("the wish of {name} for {tag} is left out"));
        }
        cluster.marked("iextags", &guest.tags).for_each(|tag| {
            add_to(&mut apart.entry(tag).or_insert((guest.line, Json::Null)).1, &name)
        });
        draft.documents.push(service);
    }
    for (tag, (line, members)) in apart {
        draft.note(
            line,
            format!("the tag {tag} becomes a soft rule, as Ganeti breaks it too when a node fails"),
        );
        draft.documents.push(json!({"kind": "Group", "name": plain_name(tag), "rule": "apart", "level": "host", "weight": 1000, "members": members}));
    }
    if cluster.instances.iter().any(|instance| instance.nodes.len() > 1 && instance.is_covered) {
        // This is what keeps memory free on the secondaries.
        draft.documents.insert(0, json!({"kind": "Cluster", "placement": {"survive": "host"}}));
    }
    draft.finish()
}
