//! Turns what Nova and Placement answer into an inventory for the planner.
//!
//! Invariant: room counts as taken if either of them says so. Nova leaves out the servers and the
//! hypervisors of a cell that is down, so hosts come from Placement, and one that Nova does not list is down.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Amount, Amounts, Host, HostName, Labels, MachineInventory, ObservedMachine, Owner, Size,
    printable,
};
use serde::Deserialize;

use crate::plain_name;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// The key of a server's metadata that names the machine of a reservation.
const PLANNED_AS: &str = "drover";
/// The bounds of a Host's `overcommit`, in thousandths.
const RATIOS: (u64, u64) = (1, 1_000_000);

#[derive(Deserialize)]
pub struct Hypervisor {
    /// Placement has the same id for it.
    pub id: String,
    service: HypervisorService,
}

#[derive(Deserialize)]
struct HypervisorService {
    host: String,
}

/// One `nova-compute`.
#[derive(Deserialize)]
pub struct ComputeService {
    host: String,
    #[serde(default)]
    zone: String,
    #[serde(default)]
    status: String,
    #[serde(default)]
    state: String,
}

#[derive(Deserialize)]
pub struct Aggregate {
    name: String,
    hosts: Vec<String>,
    metadata: Labels,
}

#[derive(Deserialize)]
pub struct Flavor {
    pub id: String,
    name: String,
    #[serde(flatten)]
    shape: Shape,
}

/// A flavour's figures, which each server has a copy of.
#[derive(Deserialize)]
struct Shape {
    vcpus: u64,
    ram: u64,
    disk: u64,
    #[serde(alias = "OS-FLV-EXT-DATA:ephemeral")]
    ephemeral: u64,
    /// A flavour without swap has an empty text here.
    swap: serde_json::Value,
    #[serde(default)]
    extra_specs: Labels,
}

#[derive(Deserialize)]
pub struct Server {
    pub id: String,
    name: String,
    metadata: Labels,
    flavor: Shape,
    #[serde(rename = "OS-EXT-SRV-ATTR:hypervisor_hostname")]
    hypervisor: Option<String>,
}

#[derive(Deserialize)]
pub struct Provider {
    pub uuid: String,
    name: String,
    /// Only a provider without a parent can be a host.
    pub parent_provider_uuid: Option<String>,
    /// By resource class.
    #[serde(default)]
    pub inventories: BTreeMap<String, Stock>,
    /// By the id of a server, or of a migration that holds room.
    #[serde(default)]
    pub allocations: BTreeMap<String, Allocation>,
}

#[derive(Deserialize)]
pub struct Stock {
    total: u64,
    reserved: u64,
    allocation_ratio: f64,
}

#[derive(Deserialize)]
pub struct Allocation {
    resources: BTreeMap<String, u64>,
}

pub struct Cloud {
    pub providers: Vec<Provider>,
    pub hypervisors: Vec<Hypervisor>,
    pub services: Vec<ComputeService>,
    pub aggregates: Vec<Aggregate>,
    pub flavors: Vec<Flavor>,
    pub servers: Vec<Server>,
}

/// So many of a resource class, under Drover's name for it.
fn amount(class: &str, count: u64) -> (String, Amount) {
    let (name, unit) = match class {
        "VCPU" => ("cpu".into(), 1),
        "MEMORY_MB" => ("memory".into(), MIB),
        "DISK_GB" => ("disk".into(), GIB),
        other => (plain_name(other).to_lowercase(), 1),
    };
    (name, Amount::whole(count.saturating_mul(unit)))
}

fn amounts<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> Amounts {
    let taken = counts.into_iter().filter(|(_, count)| *count > 0);
    taken.map(|(class, count)| amount(class, count)).collect()
}

/// Text from a cloud's users, cut to what a label or a description takes.
fn shortened(text: &str) -> String {
    printable(text).chars().take(255).collect()
}

impl Shape {
    fn needs(&self) -> Amounts {
        let is_pinned =
            self.extra_specs.get("hw:cpu_policy").is_some_and(|policy| policy == "dedicated");
        let swap = self.swap.as_u64().unwrap_or(0).div_ceil(1024);
        let mut counts = BTreeMap::from([
            (if is_pinned { "PCPU" } else { "VCPU" }, self.vcpus),
            ("MEMORY_MB", self.ram),
            ("DISK_GB", self.disk.saturating_add(self.ephemeral).saturating_add(swap)),
        ]);
        let asked = self.extra_specs.iter();
        counts.extend(asked.filter_map(|(key, count)| {
            Some((key.strip_prefix("resources:")?, count.parse().ok()?))
        }));
        amounts(counts)
    }
}

impl Provider {
    /// Nothing for a provider that only shares its storage, or lends addresses.
    fn host_name(&self) -> Option<HostName> {
        let runs_servers =
            self.parent_provider_uuid.is_none() && self.inventories.contains_key("MEMORY_MB");
        plain_name(&self.name).parse().ok().filter(|_| runs_servers)
    }

    fn host(&self) -> Option<Host> {
        let mut host = Host { agentless: true, down: true, ..Host::named(self.host_name()?) };
        for (class, stock) in &self.inventories {
            let (name, capacity) = amount(class, stock.total);
            let ratio =
                ((stock.allocation_ratio * 1000.0).round() as u64).clamp(RATIOS.0, RATIOS.1);
            host.reserved.insert(name.clone(), amount(class, stock.reserved).1.min(capacity));
            host.overcommit.insert(name.clone(), Amount(ratio));
            host.capacity.insert(name, capacity);
        }
        Some(host)
    }
}

impl Aggregate {
    fn describe(&self, host: &mut Host, source: &Owner) {
        host.labels.insert(format!("{source}.aggregate.{}", plain_name(&self.name)), "true".into());
        for (key, value) in self.metadata.iter().filter(|(key, _)| *key != "availability_zone") {
            match key.strip_prefix("location.").map(plain_name) {
                Some(level) if level != "host" && !value.is_empty() => {
                    host.location.insert(level, shortened(value))
                }
                _ => host.labels.insert(format!("{source}.{}", plain_name(key)), shortened(value)),
            };
        }
    }
}

impl Cloud {
    pub fn inventory(&self, source: Owner) -> MachineInventory {
        MachineInventory {
            hosts: self.hosts(&source),
            sizes: self.sizes(),
            machines: self.machines(),
            source,
        }
    }

    fn hosts(&self, source: &Owner) -> Vec<Host> {
        let service_hosts: BTreeMap<_, _> = self
            .hypervisors
            .iter()
            .map(|hypervisor| (&hypervisor.id, &hypervisor.service.host))
            .collect();
        let services: BTreeMap<_, _> =
            self.services.iter().map(|service| (&service.host, service)).collect();
        let mut aggregates = BTreeMap::<_, Vec<_>>::new();
        for aggregate in &self.aggregates {
            aggregate
                .hosts
                .iter()
                .for_each(|host| aggregates.entry(host).or_default().push(aggregate));
        }
        let described = |provider: &Provider| {
            let mut host = provider.host()?;
            let service = service_hosts.get(&provider.uuid).and_then(|name| services.get(name));
            if let Some(service) = service.filter(|service| !service.zone.is_empty()) {
                host.down = service.state != "up" || service.status != "enabled";
                host.labels.insert("zone".into(), shortened(&service.zone));
                host.location.insert("zone".into(), shortened(&service.zone));
                let own = aggregates.get(&service.host).into_iter().flatten();
                own.for_each(|aggregate| aggregate.describe(&mut host, source));
            }
            Some(host)
        };
        self.providers.iter().filter_map(described).collect()
    }

    fn sizes(&self) -> Vec<Size> {
        let mut taken = BTreeSet::new();
        let size = |flavor: &Flavor| {
            // Two names may differ only in characters that a Size's name cannot have.
            let names = [plain_name(&flavor.name), plain_name(&flavor.id)];
            let name = names.into_iter().find(|name| taken.insert(name.clone()))?;
            Some(Size {
                name: name.parse().ok()?,
                needs: flavor.shape.needs(),
                labels: Labels::new(),
            })
        };
        self.flavors.iter().filter_map(size).collect()
    }

    fn machines(&self) -> Vec<ObservedMachine> {
        let servers: BTreeMap<_, _> =
            self.servers.iter().map(|server| (&server.id, server)).collect();
        let hosts: BTreeMap<_, _> = self
            .providers
            .iter()
            .filter_map(|provider| Some((&provider.name, (provider, provider.host_name()?))))
            .collect();
        let mut rooms = BTreeMap::new();
        for (provider, host) in hosts.values() {
            for (id, allocation) in &provider.allocations {
                let counts =
                    allocation.resources.iter().map(|(class, count)| (class.as_str(), *count));
                // During an evacuation a server has room on two hosts, and Nova knows which counts.
                let is_there = servers
                    .get(id)
                    .is_some_and(|server| server.hypervisor.as_ref() == Some(&provider.name));
                if is_there || !rooms.contains_key(id) {
                    rooms.insert(id, (host, amounts(counts)));
                }
            }
        }
        // A server that was made or moved while Placement was being read may have no room yet.
        for server in &self.servers {
            if let Some((_, host)) = server.hypervisor.as_ref().and_then(|name| hosts.get(name)) {
                rooms.entry(&server.id).or_insert_with(|| (host, server.flavor.needs()));
            }
        }
        let machine = |(id, (host, needs)): (&String, (&HostName, Amounts))| {
            let server = servers.get(id);
            Some(ObservedMachine {
                id: id.parse().ok()?,
                host: host.clone(),
                needs,
                description: server.map(|server| shortened(&server.name)),
                planned_as: server.and_then(|server| server.metadata.get(PLANNED_AS)?.parse().ok()),
            })
        };
        rooms.into_iter().filter_map(machine).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, from_value, json};

    use super::*;

    fn provider(name: &str, allocations: Json) -> Json {
        let stock =
            |total, ratio| json!({"total": total, "reserved": 1, "allocation_ratio": ratio});
        json!({"uuid": format!("id-{name}"), "name": name, "allocations": allocations,
            "inventories": {"VCPU": stock(8, 4.0), "MEMORY_MB": stock(4096, 1.0), "DISK_GB": stock(10, 9999.0)}})
    }

    fn server(id: &str, host: Option<&str>) -> Json {
        json!({"id": id, "name": "a\nname", "metadata": {"drover": "not a name"}, "OS-EXT-SRV-ATTR:hypervisor_hostname": host,
            "flavor": {"vcpus": 2, "ram": 512, "disk": 1, "ephemeral": 1, "swap": 1, "extra_specs": {"hw:cpu_policy": "dedicated"}}})
    }

    #[test]
    fn room_is_taken_if_nova_or_placement_says_so_and_an_unlisted_host_is_down() {
        let room = json!({"resources": {"VCPU": 1}});
        let pool = json!({"uuid": "pool", "name": "pool", "inventories": {"DISK_GB": {"total": 9, "reserved": 0, "allocation_ratio": 1}}});
        let providers = [
            provider("a", json!({"moving": room})),
            provider("b", json!({"moving": room, "unlisted": room})),
            pool,
        ];
        let cloud = Cloud {
            providers: from_value(json!(providers)).unwrap(),
            hypervisors: from_value(json!([{"id": "id-a", "service": {"host": "a"}}])).unwrap(),
            services: from_value(
                json!([{"host": "a", "zone": "east", "status": "enabled", "state": "up"}]),
            )
            .unwrap(),
            aggregates: Vec::new(),
            flavors: Vec::new(),
            servers: from_value(json!([
                server("moving", Some("b")),
                server("new", Some("a")),
                server("shelved", None)
            ]))
            .unwrap(),
        };
        let MachineInventory { hosts, machines, .. } = cloud.inventory("cloud".parse().unwrap());
        assert_eq!(
            hosts.iter().map(|host| (host.name.as_str(), host.down)).collect::<Vec<_>>(),
            [("a", false), ("b", true)]
        );
        assert!(
            hosts
                .into_iter()
                .all(|host| drover_model::Spec::Host(host).validation_errors().is_empty())
        );
        let places: Vec<_> =
            machines.iter().map(|machine| format!("{}@{}", machine.id, machine.host)).collect();
        assert_eq!(places, ["moving@b", "new@a", "unlisted@b"]);
        assert_eq!(machines[1].needs, amounts([("PCPU", 2), ("MEMORY_MB", 512), ("DISK_GB", 3)]));
        assert_eq!(machines[1].planned_as, None);
    }
}
