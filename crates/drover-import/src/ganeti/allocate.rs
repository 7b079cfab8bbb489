//! Chooses nodes: the least loaded that can take an instance, or with exclusive storage the fullest.

use std::collections::BTreeMap;

use super::Instance;
use super::ledger::{Ledger, Verdict};

/// A try goes through every instance of the group, so this bounds the time of a refusal.
const WORK: usize = 50_000_000;

#[derive(Default)]
pub struct Wish<'a> {
    pub groups: Vec<usize>,
    /// These take nothing.
    pub shunned: &'a [usize],
    /// It stays, or becomes, the primary.
    pub primary: Option<usize>,
    /// The node from which it must be able to migrate.
    pub source: Option<usize>,
    pub is_new: bool,
    pub keeps_redundancy: bool,
    pub is_forced: bool,
}

impl Ledger<'_> {
    fn ranked(&self, instance: &Instance, group: usize, wish: &Wish) -> Vec<usize> {
        let cluster = self.cluster;
        let is_open = |node: &usize| {
            let facts = &cluster.nodes[*node];
            facts.group == group
                && !wish.shunned.contains(node)
                && instance.only_on.as_ref().is_none_or(|only_on| only_on.contains(&facts.name))
        };
        let cost = |node: &usize| {
            let facts = &cluster.nodes[*node];
            let load = &self.loads[*node];
            let used = |free: i64, total: i64| 1.0 - free as f64 / total.max(1) as f64;
            let cpu = load.cpus as f64
                / (facts.cpus[0] as f64 * cluster.groups[group].policy.cpu_ratio).max(1.0);
            let disk = if instance.uses_disk() { used(load.disk, facts.disk[0]) } else { 0.0 };
            let sum =
                ((used(load.free - load.reserve(), facts.memory[0]) + disk + cpu) * 1e6) as i64;
            let unmet = cluster
                .marked("desiredlocation", &instance.tags)
                .filter(|tag| !facts.tags.contains(tag))
                .count();
            (unmet, if facts.is_exclusive { -sum } else { sum })
        };
        let mut all: Vec<_> = (0..cluster.nodes.len()).filter(is_open).collect();
        all.sort_by_cached_key(cost);
        all
    }

    /// Puts the instance on new nodes, or leaves it where it was and says why.
    pub fn place(&mut self, index: usize, wish: &Wish) -> Result<Vec<usize>, String> {
        let before = self.put(index, Vec::new());
        self.vacated = before.clone();
        let guest = self.instances[index].clone();
        let cluster = self.cluster;
        let mut reasons = BTreeMap::<&str, usize>::new();
        let mut tries = WORK / (self.instances.len() + cluster.nodes.len());
        let mut passes =
            |verdict: Verdict| verdict.map_err(|why| *reasons.entry(why).or_default() += 1).is_ok();
        let mut choices = Vec::new();
        for group in &wish.groups {
            let has_networks = guest
                .networks
                .iter()
                .flatten()
                .all(|text| cluster.groups[*group].networks.contains(text));
            if passes(if has_networks { Ok(()) } else { Err("a group lacks its network") }) {
                let ranked = self.ranked(&guest, *group, wish);
                let fullness = ranked.first().map(|node_index| {
                    -self.loads[*node_index].free * 1000
                        / cluster.nodes[*node_index].memory[0].max(1)
                });
                choices.push(((cluster.groups[*group].reluctance, fullness), *group, ranked));
            }
        }
        choices.sort();
        // As hail has it, one weak group holds up all, and exclusive storage is exempt.
        let keeps_redundancy = wish.keeps_redundancy
            && !cluster.nodes.iter().all(|node| node.is_exclusive || node.is_offline);
        if keeps_redundancy && !(0..cluster.groups.len()).all(|group| self.is_redundant(group)) {
            passes(Err("a group could not survive the loss of a node even now"));
            choices.clear();
        }
        for (_, group, ranked) in choices {
            for primary in wish.primary.map_or(ranked.clone(), |node_index| vec![node_index]) {
                let may_migrate =
                    wish.source.is_none_or(|source| cluster.may_migrate(source, primary));
                let policy = || {
                    cluster.groups[group].policy.admits(&guest, cluster.nodes[primary].is_exclusive)
                };
                let verdict = match () {
                    _ if wish.primary.is_some() && !wish.is_new => Ok(()),
                    _ if !may_migrate => Err("it cannot migrate there"),
                    _ => self
                        .takes_primary(primary, &guest, wish.is_forced)
                        .and_then(|()| if wish.is_new { policy() } else { Ok(()) }),
                };
                // On the way there, the old primary is the secondary of the new one.
                let passing = wish
                    .source
                    .filter(|_| guest.is_mirrored() && wish.primary.is_none() && !wish.is_forced);
                if !passes(verdict.and_then(|()| {
                    passing.map_or(Ok(()), |old| self.takes_secondary(old, primary, &guest, false))
                })) {
                    continue;
                }
                let mut seconds: Vec<_> = ranked
                    .iter()
                    .filter(|node| guest.is_mirrored() && **node != primary)
                    .map(|node_index| Some(*node_index))
                    .collect();
                seconds.sort_by_cached_key(|second| {
                    second.map(|node_index| self.overlap(primary, node_index))
                });
                seconds.extend((!guest.is_mirrored()).then_some(None));
                for second in seconds {
                    if tries == 0
                        || !passes(second.map_or(Ok(()), |node| {
                            self.takes_secondary(node, primary, &guest, wish.is_forced)
                        }))
                    {
                        continue;
                    }
                    let nodes: Vec<_> = [primary].into_iter().chain(second).collect();
                    self.put(index, nodes.clone());
                    if !keeps_redundancy || self.is_redundant(group) {
                        return Ok(nodes);
                    }
                    self.put(index, Vec::new());
                    tries -= 1;
                    passes(Err(if tries == 0 {
                        "the search ended at its limit"
                    } else {
                        "the loss of a node could then not be survived"
                    }));
                }
            }
        }
        self.put(index, before);
        let each: Vec<_> = reasons.iter().map(|(why, times)| format!("{why} ({times})")).collect();
        Err(if each.is_empty() { "no node is eligible".into() } else { each.join(", ") })
    }
}
