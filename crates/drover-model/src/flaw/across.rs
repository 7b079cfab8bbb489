//! Checks that need all of a cluster's specs. Host names are not checked here, because a host can
//! exist without a spec.

use std::collections::{BTreeMap, HashMap};

use super::{At, Flaw, TOP, cycles};
use crate::wording::{did_you_mean, quoted, suggest};
use crate::{
    Driver, FenceMethod, Filesystem, Group, GroupName, Host, SecretName, Service, ServiceName,
    SpecId, Specs, Value,
};

/// A suggestion reads every name, so only the first flaws get one.
const SUGGESTIONS: usize = 20;

impl Specs {
    /// What is wrong between these specs. Each spec's own flaws are left to `Spec::flaws`.
    pub fn flaws(&self) -> Vec<Flaw> {
        let mut audit = Audit { specs: self, flaws: Vec::new() };
        audit.racks();
        self.hosts.values().for_each(|host| audit.fence_secrets(host));
        self.services.values().for_each(|service| audit.references(service));
        self.groups.values().for_each(|group| audit.members(group));
        audit.claims();
        audit.flaws.extend(cycles(self.services.values(), self.groups.values()));
        audit.flaws
    }
}

struct Audit<'a> {
    specs: &'a Specs,
    flaws: Vec<Flaw>,
}

impl Audit<'_> {
    fn add(&mut self, spec: &SpecId, at: At, message: String, help: String) {
        self.flaws.push(Flaw { spec: spec.clone(), path: at.path(), message, help });
    }

    fn help<'a>(
        &self,
        wrong: &str,
        known: impl Iterator<Item = &'a str> + Clone,
        otherwise: &str,
    ) -> String {
        if self.flaws.len() >= SUGGESTIONS {
            return otherwise.to_owned();
        }
        let lacks_namespace = |name: &&str| name.rsplit('/').next() == Some(wrong);
        let meant = known.clone().find(lacks_namespace).or_else(|| suggest(wrong, known));
        meant.map_or_else(|| otherwise.to_owned(), did_you_mean)
    }

    fn members(&mut self, group: &Group) {
        let specs = self.specs;
        for (index, member) in group.members.iter().enumerate() {
            let (message, help) = match member.id() {
                SpecId::Group(name) if !specs.groups.contains_key(&name) => {
                    let known = specs.groups.keys().map(GroupName::as_str);
                    (
                        format!("there is no group `{name}`"),
                        self.help(name.as_str(), known, "add its spec"),
                    )
                }
                SpecId::Service(name) if !specs.services.contains_key(&name) => {
                    let known = specs.services.keys().map(ServiceName::as_str);
                    let otherwise = "add its spec, or write a group as `group/NAME`";
                    (
                        format!("there is no service `{name}`"),
                        self.help(name.as_str(), known, otherwise),
                    )
                }
                _ => continue,
            };
            self.add(
                &SpecId::Group(group.name.clone()),
                TOP.then(&"members").then(&index),
                message,
                help,
            );
        }
    }

    fn racks(&mut self) {
        let mut zones = HashMap::new();
        for host in self.specs.hosts.values() {
            let (Some(rack), Some(zone)) = (host.location.get("rack"), host.location.get("zone"))
            else {
                continue;
            };
            let (first_zone, first_host) = *zones.entry(rack).or_insert((zone, &host.name));
            if first_zone != zone {
                let [rack, zone, other] = [rack, zone, first_zone].map(|name| quoted(name));
                self.add(
                    &SpecId::Host(host.name.clone()),
                    TOP.then(&"location").then(&"rack"),
                    format!("rack {rack} is in zone {zone} here, but in {other} for {first_host}"),
                    "rack names are unique in the cluster, so rename one".to_owned(),
                );
            }
        }
    }

    fn fence_secrets(&mut self, host: &Host) {
        let (id, fence) = (SpecId::Host(host.name.clone()), TOP.then(&"fence"));
        for (index, method) in host.fence.iter().enumerate() {
            let at = fence.then(&index);
            let all = at.then(&"all");
            for (index, device) in method.devices().iter().enumerate() {
                let at = if let FenceMethod::All { .. } = method { all.then(&index) } else { at };
                self.secrets(&id, at.then(&"params"), &device.params);
            }
        }
    }

    fn references(&mut self, service: &Service) {
        let (id, services) = (SpecId::Service(service.name.clone()), &self.specs.services);
        for (index, name) in service.after.iter().enumerate() {
            if !services.contains_key(name) {
                let others = services.keys().filter(|other| **other != service.name);
                let otherwise = "add its spec, or remove it from `after`";
                let help = self.help(name.as_str(), others.map(ServiceName::as_str), otherwise);
                let message = format!("there is no service `{name}`");
                self.add(&id, TOP.then(&"after").then(&index), message, help);
            }
        }
        for (index, resource) in service.resources.iter().enumerate() {
            let (driver, key, values) = match &resource.driver {
                Driver::Process(process) => ("process", "env", &process.env),
                Driver::Ocf(ocf) => ("ocf", "params", &ocf.params),
                Driver::Ip(_) | Driver::Filesystem(_) => continue,
            };
            self.secrets(&id, TOP.then(&"resources").then(&index).then(&driver).then(&key), values);
        }
    }

    fn secrets(&mut self, id: &SpecId, at: At, values: &BTreeMap<String, Value>) {
        let secrets = &self.specs.secrets;
        for (param, value) in values {
            let Some(reference) = value.secret() else { continue };
            let (name, key) = reference.split();
            let (message, help) = match secrets.get(&name).map(|it| (it, it.data.get(key))) {
                None => {
                    let known = secrets.keys().map(SecretName::as_str);
                    let help = self.help(name.as_str(), known, "add a Secret spec of that name");
                    (format!("there is no secret `{name}`"), help)
                }
                Some((secret, None)) => {
                    let known = secret.data.keys().map(String::as_str);
                    let help = self.help(key, known, "add the key to the secret's `data`");
                    (format!("secret `{name}` has no key `{key}`"), help)
                }
                Some((_, Some(text)))
                    if matches!(id, SpecId::Host(_)) && text.0.contains(['\n', '\r']) =>
                {
                    let help = "a fence option is one line; a `|` block ends with a break";
                    (format!("secret `{reference}` holds a line break"), help.to_owned())
                }
                Some(_) => continue,
            };
            self.add(id, at.then(param).then(&"secret"), message, help);
        }
    }

    /// Two owners of one address or device could hold it on two hosts at once.
    fn claims(&mut self) {
        let mut owners = HashMap::new();
        for service in self.specs.services.values() {
            for (index, resource) in service.resources.iter().enumerate() {
                let (driver, key, thing) = match &resource.driver {
                    Driver::Ip(ip) => ("ip", "address", ip.address.addr().to_string()),
                    Driver::Filesystem(mount) if takes_device(mount) => {
                        ("filesystem", "device", mount.device.clone())
                    }
                    _ => continue,
                };
                let owner = *owners.entry((key, thing.clone())).or_insert(&service.name);
                if *owner != service.name {
                    self.add(
                        &SpecId::Service(service.name.clone()),
                        TOP.then(&"resources").then(&index).then(&driver).then(&key),
                        format!("service `{owner}` also claims the {key} {}", quoted(&thing)),
                        format!("choose another {key}, or make the two one service"),
                    );
                }
            }
        }
    }
}

/// Sources such as `tmpfs`, a network share or a bound folder can be mounted many times.
fn takes_device(mount: &Filesystem) -> bool {
    let is_share = mount.device.starts_with("//");
    let is_bound = mount.options.iter().any(|option| option == "bind" || option == "rbind");
    let prefixes = ["/", "UUID=", "LABEL=", "PARTUUID=", "PARTLABEL="];
    !is_share && !is_bound && prefixes.iter().any(|prefix| mount.device.starts_with(prefix))
}
