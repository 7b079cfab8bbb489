//! Tells which cases differ only in the names of hosts and services.
//!
//! Two hosts are alike if their specs and records are, they are in the same domains, no rule names
//! either, and they run services that are alike. Two services are alike if each has one instance,
//! the same needs, rules and times, and no tie to another. Anything else is like only itself.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::protocol::{Key, Record};
use drover_model::{Driver, FenceMethod, HostName, Service, ServiceName, SpecId, Specs, Topology};
use serde_json::{Value as Json, json};

use super::cases::Case;
use crate::faults::stored_leader;
use crate::rehearsal::{Rehearsal, Supposition, device_name};

type Class = usize;

pub struct Symmetry {
    hosts: BTreeMap<HostName, Class>,
    services: BTreeMap<ServiceName, (Class, HostName)>,
    /// The services on each host, by class and name.
    tenants: BTreeMap<HostName, Vec<(Class, ServiceName)>>,
    /// For each device that only one host has, that host and the device's place in its spec.
    own_devices: BTreeMap<String, (HostName, usize)>,
}

/// What the cases that are alike have in common.
pub type Signature = String;

fn class_of(classes: &mut BTreeMap<String, Class>, description: &Json) -> Class {
    let next = classes.len();
    *classes.entry(description.to_string()).or_insert(next)
}

/// The services that another spec names.
fn named_services(specs: &Specs) -> BTreeSet<ServiceName> {
    let of_services = specs.services.values().flat_map(|spec| {
        let rules = spec.placement.one_way().into_iter().flat_map(|(_, names)| names);
        let templates = spec.resources.iter().flat_map(|resource| resource.endpoints_used());
        spec.parents().chain(rules).chain(&spec.children).chain(templates).cloned()
    });
    let members = specs.groups.values().flat_map(|group| &group.members);
    let of_groups = members.filter_map(|member| member.id().service().cloned());
    of_services.chain(of_groups).collect()
}

/// The spec without what tells it from another that the simulator would treat in the same way.
fn outline(spec: &Service) -> Option<Json> {
    let is_plain = |driver: &Driver| {
        matches!(
            driver,
            Driver::Process(_)
                | Driver::Script(_)
                | Driver::Container(_)
                | Driver::Systemd(_)
                | Driver::Ip(_)
        )
    };
    let is_lone = matches!(spec.topology, Topology::Failover | Topology::Flex)
        && spec.target() == 1
        && spec.overrides.is_empty()
        && spec.resources.iter().all(|resource| is_plain(&resource.driver));
    let mut outline = json!(spec);
    let fields = outline.as_object_mut().filter(|_| is_lone)?;
    fields.retain(|key, _| {
        !["name", "description", "survive", "max_downtime"].contains(&key.as_str())
    });
    let resources = spec.resources.iter().map(|resource| {
        let check = (resource.check.interval, resource.check.timeout, resource.check.failures);
        let flags = [resource.optional, resource.unmonitored, resource.disabled, resource.standby];
        let driver = format!("{:?}", std::mem::discriminant(&resource.driver));
        json!([
            driver,
            check,
            flags,
            resource.restarts,
            resource.timeout,
            resource.provisions().is_some()
        ])
    });
    fields.insert("resources".into(), resources.collect());
    Some(outline)
}

impl Symmetry {
    pub fn of(base: &Rehearsal) -> Self {
        let specs = base.specs();
        let sim = base.sim();
        let times = sim.times.clone().unwrap_or_default();
        let mut classes = BTreeMap::new();
        let (hosts, services, tenants, own_devices) = Default::default();
        let mut symmetry = Self { hosts, services, tenants, own_devices };

        let named = named_services(specs);
        for spec in specs.own_services() {
            let name = &spec.name;
            let failures = match sim.store.get(&Key::Service(name.clone())) {
                Some(Record::Service(state)) => {
                    json!([state.host_failures.keys().collect::<Vec<_>>(), state.is_stopped()])
                }
                _ => json!([[], false]),
            };
            let outline = outline(spec).filter(|_| !named.contains(name) && specs.hooks.is_empty());
            let description = outline.map(|outline| {
                json!([outline, failures, times.starts.get(name), times.stops.get(name)])
            });
            let class =
                class_of(&mut classes, &description.unwrap_or_else(|| json!(SpecId::from(name))));
            for host in base.runs_on(name) {
                symmetry.tenants.entry(host.clone()).or_default().push((class, name.clone()));
            }
            symmetry.services.extend(
                base.homes(name).first().map(|host| (name.clone(), (class, (*host).clone()))),
            );
        }
        symmetry.tenants.values_mut().for_each(|tenants| tenants.sort());

        let mut users = BTreeMap::<_, Vec<_>>::new();
        for host in specs.hosts.values() {
            for (index, device) in host.fence.iter().flat_map(FenceMethod::devices).enumerate() {
                users
                    .entry(device_name(&host.name, device))
                    .or_default()
                    .push((host.name.clone(), index));
            }
        }
        symmetry.own_devices = users
            .into_iter()
            .filter_map(|(name, mut users)| Some((name, users.pop().filter(|_| users.is_empty())?)))
            .collect();

        let mut named: BTreeSet<_> = specs
            .services
            .values()
            .flat_map(|spec| Vec::from_iter(spec.clone().hosts_mut().map(|host| host.clone())))
            .collect();
        named.extend(stored_leader(sim).map(|leader| sim.machines[leader].name().clone()));
        named.extend(specs.shared_outlets().into_values().flatten().cloned());
        let locations = specs
            .fence_devices()
            .map(|device| &device.location)
            .chain(specs.pools.values().map(|pool| &pool.location));
        named.extend(locations.filter_map(|location| location.get("host")?.parse().ok()));
        let has_rules_on_names = specs.services.values().map(|spec| &spec.placement).any(|rules| {
            rules.pattern.is_some() || rules.rule.is_some() || rules.primary_rule.is_some()
        });
        let has_freeze = sim.store.records.keys().any(|key| matches!(key, Key::Freeze(_)));
        if has_freeze {
            symmetry.services.clear();
        }
        for machine in &sim.machines {
            let name = machine.name();
            let is_unique = has_rules_on_names
                || has_freeze
                || named.contains(name)
                || machine.member.is_unusual();
            let member = &machine.member;
            let tenants = symmetry.tenants.get(name).into_iter().flatten();
            let tenants =
                tenants.map(|(class, service)| (class, base.homes(service).contains(&name)));
            let description = match specs.hosts.get(name) {
                _ if is_unique => json!(SpecId::from(name)),
                spec => json!([
                    spec.map(|spec| symmetry.outline_of_host(spec)),
                    (
                        member.role,
                        &member.facts,
                        member.cordon,
                        machine.powered,
                        times.fences.get(name)
                    ),
                    tenants.collect::<Vec<_>>(),
                ]),
            };
            let class = class_of(&mut classes, &description);
            symmetry.hosts.insert(name.clone(), class);
        }
        symmetry
    }

    fn outline_of_host(&self, spec: &drover_model::Host) -> Json {
        let methods = spec.fence.iter().map(|method| {
            let devices = method.devices().iter().map(|device| {
                let shared = Some(device_name(&spec.name, device))
                    .filter(|name| !self.own_devices.contains_key(name));
                json!([
                    device.name(),
                    shared,
                    device.timeout(),
                    device.params.get("delay"),
                    device.verify,
                    device.location
                ])
            });
            if method.devices().is_empty() { json!(method) } else { devices.collect() }
        });
        let mut outline = json!(spec);
        outline["name"] = Json::Null;
        outline["fence"] = methods.collect();
        outline
    }

    /// The case's signature, and the services on its hosts. Two cases with one signature have
    /// services that are alike at each place of that list.
    pub fn of_case(&self, case: &Case) -> (Signature, Vec<ServiceName>) {
        let mut namer = Namer { symmetry: self, hosts: Vec::new(), services: Vec::new() };
        let mut signature = String::new();
        for earlier in &case.earlier {
            signature += &format!(
                "{} {:?} {:?}; ",
                namer.fault(&earlier.supposition),
                earlier.at,
                earlier.lasting
            );
        }
        // After a failover, the hosts are no longer as their classes say.
        for fault in &case.faults {
            signature += &if case.earlier.is_empty() {
                namer.fault(&fault.supposition)
            } else {
                format!("{case:?}")
            };
            signature += " ";
        }
        let mut listed = namer.services.clone();
        let tenants = namer.hosts.iter().filter_map(|host| self.tenants.get(host)).flatten();
        listed.extend(
            tenants
                .map(|(_, service)| service)
                .filter(|service| !namer.services.contains(service))
                .cloned(),
        );
        (signature, listed)
    }
}

/// Names each host and service of a case by its class and by when it first came up.
struct Namer<'a> {
    symmetry: &'a Symmetry,
    hosts: Vec<HostName>,
    services: Vec<ServiceName>,
}

fn number_of<T: Clone + PartialEq>(seen: &mut Vec<T>, item: &T) -> usize {
    seen.iter().position(|other| other == item).unwrap_or_else(|| {
        seen.push(item.clone());
        seen.len() - 1
    })
}

impl Namer<'_> {
    fn host(&mut self, host: &HostName) -> Option<String> {
        Some(format!("h{}.{}", self.symmetry.hosts.get(host)?, number_of(&mut self.hosts, host)))
    }

    fn service(&mut self, service: &ServiceName) -> Option<String> {
        let (class, host) = self.symmetry.services.get(service)?;
        Some(format!("s{class}.{}@{}", number_of(&mut self.services, service), self.host(host)?))
    }

    fn fault(&mut self, supposition: &Supposition) -> String {
        let subject = match supposition {
            Supposition::Lose(domain) | Supposition::Crash(domain) if domain.is_host() => {
                domain.name.parse().ok().and_then(|host| self.host(&host))
            }
            Supposition::Cut(host, None) | Supposition::Drain(host) => self.host(host),
            Supposition::Cut(one, Some(other)) => {
                let mut ends = [one, other];
                ends.sort_by_key(|host| self.symmetry.hosts.get(*host));
                ends.map(|host| self.host(host)).into_iter().collect()
            }
            Supposition::Device(name) => {
                let own = self.symmetry.own_devices.get(name);
                own.and_then(|(host, index)| Some(format!("{}/{index}", self.host(host)?)))
            }
            Supposition::Stuck(service) | Supposition::Rollout(service) => self.service(service),
            _ => None,
        };
        subject.map_or_else(
            || supposition.to_string(),
            |subject| format!("{:?}({subject})", supposition.kind()),
        )
    }
}
