//! What each node holds, and Ganeti's rules on whether it can take more.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cluster, Instance, Policy};

#[derive(Clone, Default)]
pub struct Load {
    pub free: i64,
    pub in_use: i64,
    pub disk: i64,
    pub cpus: i64,
    pub spindle_use: i64,
    pub free_spindles: i64,
    /// By primary node, the memory that its failure would bring here.
    pub peers: BTreeMap<usize, i64>,
    pub primaries: Vec<usize>,
}

impl Load {
    pub fn reserve(&self) -> i64 {
        self.peers.values().copied().max().unwrap_or(0)
    }
}

pub struct Ledger<'a> {
    pub cluster: &'a Cluster,
    pub instances: Vec<Instance>,
    pub loads: Vec<Load>,
    /// Only memory and disk space count.
    pub is_lenient: bool,
    /// The nodes that the instance in hand has left.
    pub vacated: Vec<usize>,
}

pub type Verdict = Result<(), &'static str>;

fn unless(fails: bool, why: &'static str) -> Verdict {
    if fails { Err(why) } else { Ok(()) }
}

impl Policy {
    pub fn admits(&self, instance: &Instance, is_exclusive: bool) -> Verdict {
        let spindles =
            if is_exclusive { instance.spindles.unwrap_or(0) } else { instance.spindle_use };
        let counts = [
            (0, instance.memory),
            (1, instance.cpus),
            (3, instance.disks.len() as i64),
            (5, spindles),
        ];
        let figures = || counts.into_iter().chain(instance.disks.iter().map(|disk| (2, *disk)));
        let fits = self.bounds.iter().any(|[least, most]| {
            figures().all(|(index, figure)| (least[index]..=most[index]).contains(&figure))
        });
        unless(!self.bounds.is_empty() && !fits, "its size is outside the group's policy")?;
        unless(
            self.templates.as_ref().is_some_and(|all| !all.contains(&instance.template)),
            "the group's policy forbids its disk template",
        )
    }
}

impl<'a> Ledger<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let mut ledger = Self {
            cluster,
            instances: cluster.instances.clone(),
            loads: vec![Load::default(); cluster.nodes.len()],
            is_lenient: false,
            vacated: Vec::new(),
        };
        (0..ledger.instances.len()).for_each(|index| ledger.book(index, 1));
        for (load, node) in ledger.loads.iter_mut().zip(&cluster.nodes) {
            // Memory that is neither free nor accounted for counts as taken.
            load.free = (node.memory[0] - node.memory[1] - load.in_use).min(node.memory[2]);
            load.disk = node.disk[1];
            load.free_spindles = node.spindles[1];
            load.cpus += node.cpus[1];
        }
        ledger
    }

    /// With a `sign` of -1, takes it off its nodes.
    fn book(&mut self, index: usize, sign: i64) {
        let guest = &self.instances[index];
        for (rank, node) in guest.nodes.iter().enumerate() {
            let load = &mut self.loads[*node];
            if guest.uses_disk() {
                load.disk -= sign * guest.disk;
                load.spindle_use += sign * guest.spindle_use;
                load.free_spindles -= sign * guest.spindles.unwrap_or(0);
            }
            if rank > 0 {
                *load.peers.entry(guest.nodes[0]).or_default() +=
                    sign * guest.memory * i64::from(guest.is_covered);
                continue;
            }
            load.free -= sign * guest.memory_in_use();
            load.in_use += sign * guest.memory_in_use();
            load.cpus += sign * guest.cpus * i64::from(!guest.is_offline);
            if sign > 0 {
                load.primaries.push(index)
            } else {
                load.primaries.retain(|primary| *primary != index)
            }
        }
    }

    /// Gives the nodes that it was on.
    pub fn put(&mut self, index: usize, nodes: Vec<usize>) -> Vec<usize> {
        self.book(index, -1);
        let before = std::mem::replace(&mut self.instances[index].nodes, nodes);
        self.book(index, 1);
        before
    }

    /// One that does not may get worse. Ganeti accepts a tie only until it takes something off the node.
    fn keeps_reserve(&self, node: usize) -> bool {
        self.loads[node].free
            >= self.loads[node].reserve() + i64::from(self.vacated.contains(&node))
    }

    fn has_storage(&self, node: usize, instance: &Instance, is_strict: bool) -> Verdict {
        let load = &self.loads[node];
        let facts = &self.cluster.nodes[node];
        let most = facts.spindles[0] as f64 * self.cluster.groups[facts.group].policy.spindle_ratio;
        unless(facts.is_offline, "it is offline or drained")?;
        unless(instance.uses_disk() && load.disk <= instance.disk, "too little disk")?;
        let lacks_spindles = if facts.is_exclusive {
            instance.spindles.is_none_or(|spindles| spindles > load.free_spindles)
        } else {
            is_strict && (load.spindle_use + instance.spindle_use) as f64 > most
        };
        unless(instance.uses_disk() && lacks_spindles, "too few spindles")
    }

    /// The instance must be on no node.
    pub fn takes_primary(&self, node: usize, instance: &Instance, is_forced: bool) -> Verdict {
        let load = &self.loads[node];
        let facts = &self.cluster.nodes[node];
        let is_strict = !is_forced && !self.is_lenient;
        let left = load.free - instance.memory_in_use();
        self.has_storage(node, instance, is_strict)?;
        unless(left <= 0, "too little memory")?;
        if !is_strict {
            return Ok(());
        }
        unless(
            left <= load.reserve() && self.keeps_reserve(node),
            "its memory is kept for its secondaries",
        )?;
        let most = facts.cpus[0] as f64 * self.cluster.groups[facts.group].policy.cpu_ratio;
        unless(
            (load.cpus + instance.cpus * i64::from(!instance.is_offline)) as f64 > most,
            "too few CPUs",
        )?;
        let is_taken = |tag: &String| {
            load.primaries.iter().any(|primary| self.instances[*primary].tags.contains(tag))
        };
        unless(
            self.cluster.marked("iextags", &instance.tags).any(is_taken),
            "an instance there has the same exclusion tag",
        )
    }

    pub fn takes_secondary(
        &self,
        node: usize,
        primary: usize,
        instance: &Instance,
        is_forced: bool,
    ) -> Verdict {
        let load = &self.loads[node];
        let is_strict = !is_forced && !self.is_lenient;
        let needed = instance.memory * i64::from(instance.is_covered);
        let reserve = load.reserve().max(load.peers.get(&primary).unwrap_or(&0) + needed);
        self.has_storage(node, instance, is_strict)?;
        unless(
            is_strict
                && (needed >= load.free || (load.free <= reserve && self.keeps_reserve(node))),
            "too little memory to keep for it",
        )
    }

    /// Whether each node of the group could fail, and the others take its instances.
    pub fn is_redundant(&self, group: usize) -> bool {
        let nodes: Vec<_> = (0..self.loads.len())
            .filter(|node_index| self.cluster.nodes[*node_index].group == group)
            .collect();
        let online = nodes.iter().filter(|node| !self.cluster.nodes[**node].is_offline);
        let mut roomiest: Vec<_> =
            online.map(|online| (self.loads[*online].free, *online)).collect();
        roomiest.sort_unstable_by(|one, other| other.cmp(one));
        nodes.iter().all(|node| self.may_fail(*node, &roomiest).is_some())
    }

    fn may_fail(&self, lost: usize, roomiest: &[(i64, usize)]) -> Option<()> {
        let mut all: Vec<_> =
            self.loads[lost].primaries.iter().map(|primary| &self.instances[*primary]).collect();
        all.sort_by_key(|instance| {
            (instance.nodes.len() == 1, !instance.is_shared(), -instance.memory)
        });
        // By node, the memory and the disk that it has been given.
        let mut given = BTreeMap::<usize, [i64; 2]>::new();
        for guest in all {
            let disk = if guest.template == "plain" { guest.disk } else { 0 };
            let left = |node: usize| {
                let [memory, taken] = given.get(&node).copied().unwrap_or_default();
                let load = &self.loads[node];
                let is_open = node != lost && !self.cluster.nodes[node].is_offline;
                let may_go = !(guest.is_shared() || guest.is_mirrored())
                    || self.cluster.may_migrate(lost, node);
                let has_disk = disk == 0
                    || (load.disk - taken > disk && self.has_storage(node, guest, false).is_ok());
                Some((load.free - memory - guest.memory_in_use(), node))
                    .filter(|entry| entry.0 > 0 && is_open && may_go && has_disk)
            };
            let (_, node) = match guest.nodes.get(1) {
                Some(secondary) => left(*secondary)?,
                None => {
                    let fresh = roomiest
                        .iter()
                        .filter(|entry| !given.contains_key(&entry.1))
                        .find_map(|entry| left(entry.1));
                    given.keys().filter_map(|key| left(*key)).chain(fresh).max()?
                }
            };
            let entry = given.entry(node).or_default();
            *entry = [entry[0] + guest.memory_in_use(), entry[1] + disk];
        }
        Some(())
    }

    /// The failure domains that two nodes share.
    pub fn overlap(&self, one: usize, other: usize) -> usize {
        let [one, other] = [one, other].map(|node| {
            self.cluster
                .marked("nlocation", &self.cluster.nodes[node].tags)
                .collect::<BTreeSet<_>>()
        });
        one.intersection(&other).count()
    }
}
