//! Checks that need all of a cluster's specs. Host names are not checked here, because a host can
//! exist without a spec.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{At, TOP, ValidationError, cycles};
use crate::wording::{did_you_mean, quoted, suggest};
use crate::{
    Driver, FenceDevice, FenceMethod, File, Filesystem, Group, Host, Part, Service, SharedMap,
    SpecId, Specs, TEMPLATE_HELP, Topology, Value, try_template,
};

/// A suggestion reads every name, so only this many validation errors get one.
const SUGGESTIONS: usize = 20;
/// Claims are checked for this many instances. A service with more is invalid on its own.
const MOST_CLAIMANTS: u32 = 1000;
/// Each service counts once for every group that it is beneath.
const MOST_MEMBERSHIPS: usize = 5_000_000;
/// Planning takes memory for each instance, whether or not a host has capacity for it.
const MOST_INSTANCES: u64 = 250_000;
/// Each instance that uses a template has the endpoints in its record.
const MOST_IN_A_TEMPLATE: u32 = 2000;

impl Specs {
    /// Finds the errors between these specs. `Spec::validation_errors` checks each spec on its own.
    pub fn validation_errors(&self) -> Vec<ValidationError> {
        let mut audit = Audit::of(self);
        if let Some(level) = &self.cluster.placement.survive {
            audit.level(&SpecId::Cluster, TOP.then(&"placement").then(&"survive"), level);
        }
        for secret in self.cluster.oidc.iter().flat_map(|oidc| &oidc.client_secret) {
            audit.value(&SpecId::Cluster, TOP.then(&"oidc").then(&"client_secret"), secret);
        }
        audit.racks();
        audit.reservation_keys();
        self.hosts.values().for_each(|host| audit.fence_secrets(host));
        self.services.values().for_each(|service| audit.references(service));
        self.groups.values().for_each(|group| audit.members(group));
        for hook in self.hooks.values() {
            hook.url.iter().for_each(|url| {
                audit.value(&SpecId::Hook(hook.name.clone()), TOP.then(&"url"), url)
            });
        }
        audit.nesting();
        audit.total();
        audit.claims();
        audit.validation_errors.extend(super::volume::check_claims(self));
        audit.validation_errors.extend(cycles(self.services.values(), self.groups.values()));
        audit.validation_errors
    }

    /// Like `validation_errors`, for specs that were sound until the `changed` ones were put or
    /// removed. If only services were put, it skips the checks that they cannot fail.
    /// `most_instances` must be at least the number of instances before the change.
    pub fn validation_errors_since<'a>(
        &self,
        most_instances: u64,
        changed: impl Iterator<Item = &'a SpecId>,
    ) -> Vec<ValidationError> {
        let services = changed.map(|id| self.services.get(id.service()?));
        let Some(services) = services.collect::<Option<Vec<_>>>() else {
            return self.validation_errors();
        };
        let any = |test: &dyn Fn(&Service) -> bool| services.iter().any(|service| test(service));
        let mut audit = Audit::of(self);
        services.iter().for_each(|service| audit.references(service));
        if any(&|service| !service.groups.is_empty()) {
            audit.nesting();
        }
        let most = |service: &&Service| match service.topology {
            Topology::Span => self.hosts.len().max(service.placement.hosts.len()) as u64,
            _ => service.target().into(),
        };
        if most_instances.saturating_add(services.iter().map(most).sum()) > MOST_INSTANCES {
            audit.total();
        }
        if any(&claims_anything) {
            audit.claims();
            audit.validation_errors.extend(super::volume::check_claims(self));
        }
        if any(&|service| service.parents().chain(&service.placement.requires).next().is_some()) {
            audit.validation_errors.extend(cycles(self.services.values(), self.groups.values()));
        }
        audit.validation_errors
    }
}

/// Whether the service has a resource whose address, device or volume needs a single owner.
fn claims_anything(service: &Service) -> bool {
    service.every_resource().any(|(.., resource)| {
        matches!(
            resource.driver,
            Driver::Ip(_) | Driver::Filesystem(_) | Driver::Volume(_) | Driver::Sync(_)
        )
    })
}

struct Audit<'a> {
    specs: &'a Specs,
    levels: OnceCell<BTreeSet<&'a str>>,
    validation_errors: Vec<ValidationError>,
}

impl<'s> Audit<'s> {
    fn of(specs: &'s Specs) -> Self {
        Self { specs, levels: OnceCell::new(), validation_errors: Vec::new() }
    }

    fn add(&mut self, spec: &SpecId, at: At, message: String, help: String) {
        self.validation_errors.push(ValidationError {
            spec: spec.clone(),
            path: at.path(),
            message,
            help,
        });
    }

    fn help<'a>(
        &self,
        wrong: &str,
        known: impl Iterator<Item = &'a str> + Clone,
        otherwise: &str,
    ) -> String {
        if self.validation_errors.len() >= SUGGESTIONS {
            return otherwise.to_owned();
        }
        let lacks_namespace = |name: &&str| name.rsplit('/').next() == Some(wrong);
        let meant = known.clone().find(lacks_namespace).or_else(|| suggest(wrong, known));
        meant.map_or_else(|| otherwise.to_owned(), did_you_mean)
    }

    /// Reports `name` if none of the `known` specs has it.
    fn find<K: Ord + AsRef<str>, V>(
        &mut self,
        id: &SpecId,
        at: At,
        what: &str,
        name: &K,
        known: &SharedMap<K, V>,
    ) {
        if !known.contains_key(name) {
            let otherwise = match (id, what) {
                (SpecId::Group(_), "service") => {
                    "add its spec, or write a group as `group/NAME`".into()
                }
                _ => format!("add its spec, or remove it from `{}`", at.key()),
            };
            let own = |other: &&str| id.to_string() == format!("{what}/{other}");
            let help = self.help(
                name.as_ref(),
                known.keys().map(K::as_ref).filter(|text| !own(text)),
                &otherwise,
            );
            self.add(id, at, format!("there is no {what} `{}`", name.as_ref()), help);
        }
    }

    fn members(&mut self, group: &Group) {
        let id = SpecId::Group(group.name.clone());
        let specs = self.specs;
        let list = TOP.then(&"members");
        self.level(&id, TOP.then(&"level"), &group.level);
        for (index, member) in group.members.iter().enumerate() {
            match member.id() {
                SpecId::Group(name) => {
                    self.find(&id, list.then(&index), "group", &name, &specs.groups)
                }
                SpecId::Service(name) => {
                    self.find(&id, list.then(&index), "service", &name, &specs.services)
                }
                _ => {}
            }
        }
    }

    fn nesting(&mut self) {
        let specs = self.specs;
        let mut sizes = HashMap::new();
        let mut total = 0;
        for (group, members) in specs.groups_inside_out() {
            let size: usize = members.iter().map(|member| sizes.get(member).unwrap_or(&1)).sum();
            let id = SpecId::Group(group.name.clone());
            total += size;
            if total > MOST_MEMBERSHIPS {
                let message = format!(
                    "the groups hold over {MOST_MEMBERSHIPS} services in all, counted at every depth"
                );
                return self.add(
                    &id,
                    TOP.then(&"members"),
                    message,
                    "nest fewer large groups".to_owned(),
                );
            }
            sizes.insert(id, size.min(specs.services.len()));
        }
    }

    fn total(&mut self) {
        let specs = self.specs;
        let mut spans = HashMap::new();
        let mut count = |service: &'s Service| {
            let placement = &service.placement;
            if service.topology != Topology::Span {
                return u64::from(service.target());
            } else if !placement.hosts.is_empty() {
                return placement.hosts.len() as u64;
            }
            *spans.entry((&placement.labels, &placement.pattern)).or_insert_with(|| {
                let allowed = |host: &&Host| placement.allows(&host.name, Some(&host.labels));
                specs.hosts.values().filter(allowed).count() as u64
            })
        };
        let total: u64 = specs.services.values().map(&mut count).sum();
        if total > MOST_INSTANCES
            && let Some((_, largest)) =
                specs.services.values().map(|spec| (count(spec), &spec.name)).max()
        {
            self.add(
                &SpecId::Service(largest.clone()),
                TOP.then(&"replicas"),
                format!("the services have {total} instances in all, and this one has the most"),
                format!("the limit is {MOST_INSTANCES}; ask for fewer, or use several clusters"),
            );
        }
    }

    fn level(&mut self, id: &SpecId, at: At, level: &str) {
        let levels = self.levels.get_or_init(|| {
            let keys = self.specs.hosts.values().flat_map(|host| host.location.keys());
            keys.map(String::as_str).chain(["host"]).collect()
        });
        if !levels.contains(level) {
            let otherwise = "write `host`, or a key that some Host spec has under `location`";
            let help = self.help(level, levels.iter().copied(), otherwise);
            self.add(id, at, format!("there is no level {}", quoted(level)), help);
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

    fn reservation_keys(&mut self) {
        let mut holders = HashMap::new();
        for host in self.specs.hosts.values() {
            for (index, method) in host.fence.iter().enumerate() {
                for reservation in method.devices().iter().filter_map(FenceDevice::reservation) {
                    let first = *holders.entry(reservation).or_insert(&host.name);
                    if *first != host.name {
                        self.add(
                            &SpecId::Host(host.name.clone()),
                            TOP.then(&"fence").then(&index),
                            format!("{first} has the same `key`, so a fence would cut off both"),
                            "give each host a key of its own".to_owned(),
                        );
                    }
                }
            }
        }
    }

    fn fence_secrets(&mut self, host: &Host) {
        let id = SpecId::Host(host.name.clone());
        let fence = TOP.then(&"fence");
        for (index, method) in host.fence.iter().enumerate() {
            let at = fence.then(&index);
            let all = at.then(&"all");
            for (index, device) in method.devices().iter().enumerate() {
                let at = if let FenceMethod::All { .. } = method { all.then(&index) } else { at };
                for (param, value) in &device.params {
                    let params = at.then(&"params");
                    match value {
                        Value::Config { .. } => self.add(
                            &id,
                            params.then(param),
                            "a fence option cannot come from a Config".into(),
                            "write it here, or use a Secret".into(),
                        ),
                        value => self.value(&id, params.then(param), value),
                    }
                }
            }
        }
    }

    fn references(&mut self, service: &Service) {
        let id = SpecId::Service(service.name.clone());
        let services = &self.specs.services;
        let placement = TOP.then(&"placement");
        let after = TOP.then(&"after");
        for (index, name) in service.parents().enumerate() {
            self.find(&id, after.then(&index), "service", name, services);
            if services.get(name).is_some_and(|other| other.machine.is_some()) {
                let help = "Drover cannot tell when it is up, so remove it from `after`".to_owned();
                self.add(&id, after.then(&index), format!("another system runs `{name}`"), help);
            }
        }
        for (index, name) in service.children.iter().enumerate() {
            self.find(&id, TOP.then(&"children").then(&index), "service", name, services);
        }
        if self.specs.cluster.command_for(service.on_failure).is_some_and(Vec::is_empty) {
            let policy = crate::word(&service.on_failure);
            let help = format!("give the Cluster spec a `{policy}_command`");
            self.add(
                &id,
                TOP.then(&"on_failure"),
                format!("Drover does not know how to {policy} a host"),
                help,
            );
        }
        for (key, names) in service.placement.one_way() {
            for (index, name) in names.iter().enumerate() {
                self.find(&id, placement.then(&key).then(&index), "service", name, services);
            }
        }
        for (index, name) in service.groups.iter().enumerate() {
            self.find(&id, TOP.then(&"groups").then(&index), "group", name, &self.specs.groups);
        }
        if let Some(level) = &service.rollout.by {
            self.level(&id, TOP.then(&"rollout").then(&"by"), level);
        }
        if let Some(size) = &service.size {
            self.find(&id, TOP.then(&"size"), "size", size, &self.specs.sizes);
        }
        if let Some(host) = service.machine.as_ref().and_then(|machine| machine.host.as_ref())
            && !self.specs.hosts.get(host).is_some_and(|host| host.agentless)
        {
            let help = "give it a Host spec with `agentless: true`".to_owned();
            self.add(
                &id,
                TOP.then(&"machine").then(&"host"),
                format!("there is no agentless host `{host}`"),
                help,
            );
        }
        for (within, index, resource) in service.every_resource() {
            let overrides = TOP.then(&"overrides");
            let parent = within.as_ref().map_or(TOP, |at| overrides.then(at));
            let list = parent.then(&"resources");
            let at = list.then(&index);
            if let Some((key, values)) = resource.driver.kind().values() {
                let driver = resource.driver.key();
                values.iter().for_each(|(name, value)| {
                    self.value(&id, at.then(&driver).then(&key).then(name), value)
                });
            }
            for (index, file) in resource.files.iter().enumerate() {
                self.value(&id, at.then(&"files").then(&index).then(&"content"), &file.content);
                self.template(&id, at.then(&"files").then(&index), file);
            }
        }
        if let Some((name, keys)) = service.generated_secret()
            && let Some(secret) = self.specs.secrets.get(&name)
            && let Some(key) = keys.iter().find(|key| !secret.data.contains_key(**key))
        {
            let help = "add it, or give the Secret another name so that Drover generates this one";
            self.add(&id, TOP, format!("secret `{name}` has no key `{key}`"), help.to_owned());
        }
    }

    fn template(&mut self, id: &SpecId, at: At, file: &File) {
        let services = &self.specs.services;
        let list = at.then(&"endpoints");
        for (index, name) in file.endpoints.iter().enumerate() {
            self.find(id, list.then(&index), "service", name, services);
            if services.get(name).is_some_and(|service| service.target() > MOST_IN_A_TEMPLATE) {
                let message = format!("`{name}` has over {MOST_IN_A_TEMPLATE} instances");
                self.add(id, list.then(&index), message, "find them through DNS".to_owned());
            }
        }
        if let Value::Config { config } = &file.content
            && let Some(template) = self.specs.config(config).filter(|_| file.is_template())
            && let Err(why) = try_template(template, &file.endpoints)
        {
            let message = format!("the template `{config}` fails at {why}");
            self.add(id, at.then(&"content"), message, TEMPLATE_HELP.to_owned());
        }
    }

    fn value(&mut self, id: &SpecId, at: At, value: &Value) {
        let specs = self.specs;
        match value {
            Value::Text(_) => {}
            Value::Config { config } => {
                let (name, key) = config.split();
                self.key(id, at, "config", (&name, key), &specs.configs, |config| &config.data);
            }
            Value::Secret { secret } => {
                let (name, key) = secret.split();
                let text =
                    self.key(id, at, "secret", (&name, key), &specs.secrets, |secret| &secret.data);
                if matches!(id, SpecId::Host(_))
                    && text.is_some_and(|secret_text| secret_text.0.contains(['\n', '\r']))
                {
                    let help = "a fence option is one line; a `|` block ends with a break";
                    self.add(
                        id,
                        at.then(&"secret"),
                        format!("secret `{secret}` holds a line break"),
                        help.to_owned(),
                    );
                }
            }
        }
    }

    /// Looks up one value of a Secret or a Config, and notes what is missing.
    fn key<'k, K: Ord + AsRef<str>, S, T>(
        &mut self,
        id: &SpecId,
        at: At,
        what: &str,
        (name, key): (&K, &str),
        known: &'k SharedMap<K, S>,
        data: impl Fn(&'k S) -> &'k BTreeMap<String, T>,
    ) -> Option<&'k T> {
        let (message, help) = match known.get(name).map(data) {
            Some(data) if data.contains_key(key) => return data.get(key),
            Some(data) => (
                format!("{what} `{}` has no key `{key}`", name.as_ref()),
                self.help(
                    key,
                    data.keys().map(String::as_str),
                    &format!("add the key to the {what}'s `data`"),
                ),
            ),
            None => {
                let otherwise =
                    format!("add a {}{} spec of that name", what[..1].to_uppercase(), &what[1..]);
                (
                    format!("there is no {what} `{}`", name.as_ref()),
                    self.help(name.as_ref(), known.keys().map(K::as_ref), &otherwise),
                )
            }
        };
        self.add(id, at.then(&what), message, help);
        None
    }

    /// Two owners of one address or device could hold it on two hosts at once.
    fn claims(&mut self) {
        let specs = self.specs;
        let mut owners = HashMap::new();
        let takes_any = |service: &&Service| {
            service.every_resource().any(|(.., resource)| {
                matches!(resource.driver, Driver::Ip(_) | Driver::Filesystem(_))
            })
        };
        for service in specs.services.values().filter(takes_any) {
            let count = if service.topology == Topology::Failover {
                service.target().clamp(1, MOST_CLAIMANTS)
            } else {
                1
            };
            let named = service.overrides.iter().flat_map(|entry| &entry.hosts);
            let anywhere = "any".parse().ok();
            let hosts: BTreeSet<_> = named.chain(&anywhere).collect();
            let mut told = BTreeSet::new();
            for (number, host, part) in (0..count).flat_map(|number| {
                hosts.iter().flat_map(move |host| {
                    [Part::Main, Part::Primary, Part::Standby].map(|part| (number, host, part))
                })
            }) {
                let number = if part == Part::Standby { 0 } else { number };
                for resource in
                    specs.render(service, &service.name.instance(0).with(part, number), host, None)
                {
                    let (driver, key, thing) = match &resource.driver {
                        Driver::Ip(ip) => ("ip", "address", ip.address.addr().to_string()),
                        Driver::Filesystem(mount) if takes_device(mount) => {
                            ("filesystem", "device", mount.device.clone())
                        }
                        _ => continue,
                    };
                    let (owner, its_number) =
                        *owners.entry((key, thing.clone())).or_insert((&service.name, number));
                    let (message, help) = match quoted(&thing) {
                        thing if *owner != service.name => (
                            format!("service `{owner}` also claims the {key} {thing}"),
                            format!("choose another {key}, or make the two one service"),
                        ),
                        thing if its_number != number => (
                            format!(
                                "instances {its_number} and {number} both claim the {key} {thing}"
                            ),
                            "give each its own, with `overrides` or `{instance}`".to_owned(),
                        ),
                        _ => continue,
                    };
                    let index = service
                        .resources
                        .iter()
                        .position(|other| other.name == resource.name)
                        .unwrap_or_default();
                    if told.insert(index) {
                        self.add(
                            &SpecId::Service(service.name.clone()),
                            TOP.then(&"resources").then(&index).then(&driver).then(&key),
                            message,
                            help,
                        );
                    }
                }
            }
        }
    }
}

/// Sources such as `tmpfs`, a network share or a bound folder can be mounted many times.
fn takes_device(mount: &Filesystem) -> bool {
    let is_share = mount.device.starts_with("//");

    let prefixes = ["/", "UUID=", "LABEL=", "PARTUUID=", "PARTLABEL="];
    !is_share && !mount.is_bound() && prefixes.iter().any(|prefix| mount.device.starts_with(prefix))
}
