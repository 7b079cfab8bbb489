//! Answers the requests that Ganeti makes of its allocator.

use drover_model::{Error, Source};
use serde_json::{Value as Json, json};

use super::allocate::Wish;
use super::ledger::Ledger;
use super::protocol::{HELP, cluster, instance, number, parse, texts};
use super::{Cluster, Instance};
use crate::{Draft, items, text};

#[derive(Clone, Copy)]
pub struct Options {
    /// A new instance must leave each node's instances somewhere to go.
    pub keeps_redundancy: bool,
    pub is_lenient: bool,
}

struct Desk<'a> {
    ledger: Ledger<'a>,
    options: Options,
}

/// The outer error is the request's, and the inner one a refusal.
type Answer = Result<Result<Json, String>, String>;

/// With `dump`, the cluster is that one and not the request's.
pub fn answer(request: &Source, dump: Option<&Source>, options: Options) -> Result<Json, Error> {
    let mut draft = Draft::default();
    let dump = dump.map(|source| Cluster::read(&mut draft, source)).transpose()?;
    let json = parse(&draft.open(request)?, &draft)?;
    let cluster = dump.map_or_else(|| cluster(&json, &draft), Ok)?;
    let mut desk =
        Desk { ledger: Ledger { is_lenient: options.is_lenient, ..Ledger::of(&cluster) }, options };
    Ok(match desk.serve(&json["request"]).map_err(|why| draft.fault(1, why, HELP))? {
        Ok(result) => json!({"success": true, "info": "Request successful", "result": result}),
        Err(why) => {
            json!({"success": false, "info": format!("Request failed: {why}"), "result": []})
        }
    })
}

impl Desk<'_> {
    fn names(&self, nodes: &[usize]) -> Json {
        nodes.iter().map(|node| &*self.ledger.cluster.nodes[*node].name).collect()
    }

    fn find(&self, name: &Json) -> Result<usize, String> {
        self.ledger
            .instances
            .iter()
            .position(|instance| *name == *instance.name)
            .ok_or_else(|| format!("there is no instance {name}"))
    }

    fn allocable(&self) -> impl Iterator<Item = usize> {
        (0..self.ledger.cluster.groups.len())
            .filter(|group| self.ledger.cluster.groups[*group].reluctance < 2)
    }

    fn serve(&mut self, request: &Json) -> Answer {
        let cluster = self.ledger.cluster;
        match text(&request["type"]) {
            "allocate" => self.allocate(request),
            "multi-allocate" => {
                let mut placed = Vec::new();
                let mut failed = Vec::new();
                for entry in items(&request["instances"]) {
                    match self.allocate(entry)? {
                        Ok(nodes) => placed.push(json!([entry["name"], nodes])),
                        Err(_) => failed.push(&entry["name"]),
                    }
                }
                Ok(Ok(json!([placed, failed])))
            }
            "allocate-secondary" => {
                let index = self.find(&request["name"])?;
                let nodes = self.ledger.put(index, Vec::new());
                if nodes.len() > 1 {
                    return Ok(Err("it has a secondary already".into()));
                }
                self.ledger.instances[index].template = "drbd".into();
                let wish = Wish {
                    groups: vec![cluster.nodes[nodes[0]].group],
                    primary: Some(nodes[0]),
                    is_new: true,
                    keeps_redundancy: self.options.keeps_redundancy,
                    ..Wish::default()
                };
                Ok(self
                    .ledger
                    .place(index, &wish)
                    .map(|chosen| json!(cluster.nodes[chosen[1]].name)))
            }
            "relocate" => {
                let index = self.find(&request["name"])?;
                let from = texts(&request["relocate_from"]);
                let mut shunned: Vec<_> = (0..cluster.nodes.len())
                    .filter(|node_index| from.contains(&cluster.nodes[*node_index].name))
                    .collect();
                let guest = &self.ledger.instances[index];
                shunned.extend(&guest.nodes);
                let mode = if guest.is_mirrored() { "secondary-only" } else { "primary-only" };
                let groups = vec![cluster.nodes[guest.nodes[0]].group];
                if number(request, "required_nodes", "the request")? != 1 {
                    return Ok(Err("only one node can be relocated".into()));
                }
                Ok(self
                    .evacuate(index, mode, groups, &shunned)
                    .map(|(nodes, _)| self.names(&nodes[nodes.len() - 1..])))
            }
            kind @ ("node-evacuate" | "change-group") => {
                self.move_all(request, kind == "change-group")
            }
            _ => Err(format!("{} is no type of request", request["type"])),
        }
    }

    fn allocate(&mut self, request: &Json) -> Answer {
        let guest =
            instance(request["name"].as_str().ok_or("the request needs a `name`")?, request)?;
        let is_named = |group: &usize| {
            request["group_name"]
                .as_str()
                .is_none_or(|text| text == self.ledger.cluster.groups[*group].name)
        };
        let groups = self.allocable().filter(is_named).collect();
        if number(request, "required_nodes", "the request")? != 1 + i64::from(guest.is_mirrored()) {
            return Ok(Err(format!("that is the wrong number of nodes for {}", guest.template)));
        }
        self.ledger.instances.push(guest);
        let wish = Wish {
            groups,
            is_new: true,
            keeps_redundancy: self.options.keeps_redundancy,
            ..Wish::default()
        };
        Ok(self
            .ledger
            .place(self.ledger.instances.len() - 1, &wish)
            .map(|chosen| self.names(&chosen)))
    }

    fn move_all(&mut self, request: &Json, changes_group: bool) -> Answer {
        let cluster = self.ledger.cluster;
        let mode = if changes_group { "all" } else { text(&request["evac_mode"]) };
        let ranks = match mode {
            "primary-only" => 0..1,
            "secondary-only" => 1..2,
            "all" => 0..2,
            _ => return Err(format!("{} is no `evac_mode`", request["evac_mode"])),
        };
        let all = items(&request["instances"])
            .map(|value| self.find(value))
            .collect::<Result<Vec<_>, _>>()?;
        let nodes = |instance: &usize| {
            self.ledger.instances[*instance]
                .nodes
                .iter()
                .copied()
                .skip(ranks.start)
                .take(ranks.len())
        };
        let shunned: Vec<_> = all.iter().flat_map(nodes).collect();
        let group_of =
            |desk: &Self, index: usize| cluster.nodes[desk.ledger.instances[index].nodes[0]].group;
        let (left, wanted): (Vec<_>, _) = (
            all.iter().map(|instance| group_of(self, *instance)).collect(),
            texts(&request["target_groups"]),
        );
        let targets: Vec<_> = self
            .allocable()
            .filter(|group| {
                !left.contains(group)
                    && (wanted.is_empty() || wanted.contains(&cluster.groups[*group].uuid))
            })
            .collect();
        let mut moved = Vec::new();
        let mut failed = Vec::new();
        let mut jobs = Vec::new();
        for index in all {
            let name = self.ledger.instances[index].name.clone();
            let group = if changes_group {
                self.group_for(index, targets.clone())
            } else {
                Ok(group_of(self, index))
            };
            match group.and_then(|group| self.evacuate(index, mode, vec![group], &shunned)) {
                Ok((nodes, job)) => {
                    moved.push(json!([
                        name,
                        cluster.groups[cluster.nodes[nodes[0]].group].name,
                        self.names(&nodes)
                    ]));
                    jobs.push(job);
                }
                Err(why) => failed.push(json!([name, why])),
            }
        }
        Ok(Ok(json!([moved, failed, jobs])))
    }

    /// The one of these groups that would take a new instance like it.
    fn group_for(&mut self, index: usize, groups: Vec<usize>) -> Result<usize, String> {
        let ledger = &mut self.ledger;
        let keeps_redundancy = self.options.keeps_redundancy;
        let wish = Wish { groups, is_new: true, keeps_redundancy, ..Wish::default() };
        let twin = ledger.instances.len();
        ledger.instances.push(Instance { nodes: Vec::new(), ..ledger.instances[index].clone() });
        let found = ledger.place(twin, &wish);
        ledger.put(twin, Vec::new());
        ledger.instances.pop();
        found.map(|nodes| ledger.cluster.nodes[nodes[0]].group)
    }

    /// Gives its new nodes, and the opcodes that take it there.
    fn evacuate(
        &mut self,
        index: usize,
        mode: &str,
        groups: Vec<usize>,
        shunned: &[usize],
    ) -> Result<(Vec<usize>, Vec<Json>), String> {
        let cluster = self.ledger.cluster;
        let guest = self.ledger.instances[index].clone();
        let migrate = |to: Option<usize>| {
            let mut opcode = json!({
                "OP_ID": "OP_INSTANCE_MIGRATE", "instance_name": guest.name, "allow_runtime_changes": false, "ignore_ipolicy": false,
                "cleanup": false, "allow_failover": true, "ignore_hvversions": true, "target_node": to.map(|node_index| &cluster.nodes[node_index].name),
            });
            crate::draft::drop_nulls(&mut opcode);
            opcode
        };
        let mirror = |to: usize| {
            json!({
                "OP_ID": "OP_INSTANCE_REPLACE_DISKS", "instance_name": guest.name, "early_release": false, "ignore_ipolicy": false,
                "mode": "replace_new_secondary", "disks": [], "remote_node": cluster.nodes[to].name,
            })
        };
        let is_forced = cluster.nodes[guest.nodes[0]].is_offline;
        let wish =
            Wish { groups, shunned, source: Some(guest.nodes[0]), is_forced, ..Wish::default() };
        match (&guest.nodes[..], mode) {
            ([_], "primary-only" | "all") if guest.is_shared() => self
                .ledger
                .place(index, &wish)
                .map(|chosen| (chosen.clone(), vec![migrate(Some(chosen[0]))])),
            ([_], _) => {
                Err(format!("an instance on {} storage cannot be moved so", guest.template))
            }
            ([primary, secondary], "secondary-only") => {
                let wish = Wish {
                    primary: Some(*primary),
                    is_forced: is_forced || cluster.nodes[*secondary].is_offline,
                    ..wish
                };
                self.ledger
                    .place(index, &wish)
                    .map(|chosen| (chosen.clone(), vec![mirror(chosen[1])]))
            }
            ([primary, secondary], "primary-only") => {
                let before = self.ledger.put(index, Vec::new());
                self.ledger.vacated = before.clone();
                let may_migrate = if cluster.may_migrate(*primary, *secondary) {
                    Ok(())
                } else {
                    Err("it cannot migrate there")
                };
                let verdict = may_migrate
                    .and(self.ledger.takes_primary(*secondary, &guest, is_forced))
                    .and_then(|()| {
                        if is_forced {
                            Ok(())
                        } else {
                            self.ledger.takes_secondary(*primary, *secondary, &guest, false)
                        }
                    });
                self.ledger
                    .put(index, if verdict.is_ok() { vec![*secondary, *primary] } else { before });
                verdict
                    .map(|()| (vec![*secondary, *primary], vec![migrate(None)]))
                    .map_err(|why| format!("its secondary cannot take it: {why}"))
            }
            ([_, secondary], _) if is_forced && cluster.nodes[*secondary].is_offline => {
                Err("both of its nodes are offline".into())
            }
            _ => {
                let nodes = self.ledger.place(index, &wish)?;
                // A dead primary cannot be copied from.
                let first = is_forced.then(|| migrate(None));
                Ok((
                    nodes.clone(),
                    first
                        .into_iter()
                        .chain([mirror(nodes[0]), migrate(None), mirror(nodes[1])])
                        .collect(),
                ))
            }
        }
    }
}
