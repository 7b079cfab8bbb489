//! The faults that a person can name, and all that fails along with each.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use drover_model::{
    Action, Cordon, Error, ErrorKind, FaultKind, FenceDevice, FenceMethod, HostChange, HostName,
    HostNames, Labels, Operation, ServiceName, Span, Spec, Specs, Value, listed, printable,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::embody;
use crate::simulation::Simulation;
use crate::{Conduct, Fault, Step, Target};

/// One host, or all that has one value for a key of `location`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain {
    pub level: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub enum Supposition {
    /// Its hosts lose power with their BMCs, and so do the fence devices and pools that are in it.
    Lose(Domain),
    /// The same, but the BMCs still answer.
    Crash(Domain),
    /// Without a peer, the host is cut off from all others.
    Cut(HostName, Option<HostName>),
    /// The leader's daemon hangs.
    Leader,
    Store,
    /// The fence device of this `device_name` is dead.
    Device(String),
    /// The service dies where it runs, and cannot be started there again.
    Fail(ServiceName),
    /// The same, and it cannot be stopped either.
    Stuck(ServiceName),
    Drain(HostName),
    Rollout(ServiceName),
    /// Somebody has the host fenced.
    Fence(HostName),
    Apply(Vec<Spec>),
    /// One of the simulator's own faults, on a host. Random histories have these.
    Other(Box<Fault>, HostName),
}

/// A name that the outlets of one device share: its address, or else its agent and where it is.
pub fn device_name(host: &HostName, device: &FenceDevice) -> String {
    match device.address() {
        Some(Value::Text(address)) => address.to_string(),
        Some(_) => format!("{}@{host}", device.name()),
        None if device.is_bmc() => format!("{}@{host}", device.name()),
        None => [device.name()]
            .into_iter()
            .chain(device.location.values().map(String::as_str))
            .collect::<Vec<_>>()
            .join("@"),
    }
}

fn devices(specs: &Specs) -> impl Iterator<Item = (&HostName, &FenceDevice)> {
    let hosts = specs.hosts.values();
    hosts.flat_map(|host| {
        host.fence.iter().flat_map(FenceMethod::devices).map(|device| (&host.name, device))
    })
}

impl Domain {
    pub fn of_host(host: &HostName) -> Self {
        Self { level: "host".into(), name: host.to_string() }
    }

    pub fn is_host(&self) -> bool {
        self.level == "host"
    }

    pub fn has_host(&self, specs: &Specs, host: &HostName) -> bool {
        if self.is_host() {
            host.as_str() == self.name
        } else {
            specs
                .hosts
                .get(host)
                .is_some_and(|spec| spec.location.get(&self.level) == Some(&self.name))
        }
    }

    /// Whether a device or a pool is in the domain, itself or by way of the host that it names.
    pub fn has(&self, specs: &Specs, location: &Labels) -> bool {
        let host = location.get("host").and_then(|name| name.parse().ok());
        location.get(&self.level) == Some(&self.name)
            || host.is_some_and(|host| self.has_host(specs, &host))
    }

    /// Every domain of a `location`, be that a host's, a fence device's or a pool's.
    pub fn all(specs: &Specs) -> std::collections::BTreeSet<Self> {
        let of_hosts =
            specs.hosts.values().filter(|host| !host.agentless).map(|host| &host.location);
        let of_pools = specs.pools.values().map(|pool| &pool.location);
        let locations =
            of_hosts.chain(of_pools).chain(devices(specs).map(|(_, device)| &device.location));
        locations
            .flatten()
            .map(|(level, name)| Self { level: level.clone(), name: name.clone() })
            .collect()
    }

    /// The domain with its host's name as the cluster spells it, if there is such a domain.
    fn checked(&self, sim: &Simulation) -> Result<Self, Error> {
        let specs = &sim.oracle.specs;
        let Self { level, name } = self;
        let mut known = Self::all(specs);
        known.extend(sim.ids.keys().map(Self::of_host));
        match HostNames::from_iter(sim.ids.keys()).candidates(name)[..] {
            [host] if self.is_host() => Ok(Self::of_host(host)),
            _ if known.contains(self) => Ok(self.clone()),
            _ if self.is_host()
                && specs
                    .hosts
                    .values()
                    .any(|host| host.agentless && host.name.as_str() == name) =>
            {
                Err(ErrorKind::BadInput
                    .because(format!("{name} is agentless, so nothing would be done for it"))
                    .help("`drover check` says whether its machines would find room"))
            }
            _ => {
                let names = known
                    .iter()
                    .filter(|other| other.level == *level)
                    .map(|other| other.name.as_str());
                Err(Error::not_found(level, name, names)
                    .or_help("name one to lose, as in host=h1 or rack=r1"))
            }
        }
    }
}

impl FromStr for Domain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (level, name) = text.split_once('=').unwrap_or(("host", text));
        Ok(Self { level: level.to_owned(), name: name.to_owned() })
    }
}

impl FromStr for Supposition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('=') {
            None if text == "leader" => Self::Leader,
            None if text == "store" => Self::Store,
            None => {
                return Err(format!(
                    "`{}` is not a fault: write one like host=h1, rack=r1 or store",
                    printable(text)
                ));
            }
            Some(("crash", domain)) => Self::Crash(domain.parse()?),
            Some(("link", ends)) => match ends.split_once(',') {
                Some((host, peer)) if host == peer => {
                    return Err(format!("`{}` names the same host twice", printable(text)));
                }
                Some((host, peer)) => Self::Cut(host.parse()?, Some(peer.parse()?)),
                None => Self::Cut(ends.parse()?, None),
            },
            Some(("fence", device)) => Self::Device(device.to_owned()),
            Some(("service", service)) => Self::Fail(service.parse()?),
            Some(("stop", service)) => Self::Stuck(service.parse()?),
            Some(("drain", host)) => Self::Drain(host.parse()?),
            Some(("rollout", service)) => Self::Rollout(service.parse()?),
            Some(("drill", host)) => Self::Fence(host.parse()?),
            Some(_) => Self::Lose(text.parse()?),
        })
    }
}

impl fmt::Display for Supposition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lose(Domain { level, name }) => write!(out, "{level}={name}"),
            Self::Crash(domain) if domain.is_host() => write!(out, "crash={}", domain.name),
            Self::Crash(Domain { level, name }) => write!(out, "crash={level}={name}"),
            Self::Cut(host, None) => write!(out, "link={host}"),
            Self::Cut(host, Some(peer)) => write!(out, "link={host},{peer}"),
            Self::Leader => out.write_str("leader"),
            Self::Store => out.write_str("store"),
            Self::Device(name) => write!(out, "fence={name}"),
            Self::Fail(service) => write!(out, "service={service}"),
            Self::Stuck(service) => write!(out, "stop={service}"),
            Self::Drain(host) => write!(out, "drain={host}"),
            Self::Rollout(service) => write!(out, "rollout={service}"),
            Self::Fence(host) => write!(out, "drill={host}"),
            Self::Apply(_) => out.write_str("apply"),
            Self::Other(fault, host) => write!(out, "{}={host}", fault.kind()),
        }
    }
}

impl TryFrom<String> for Supposition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Supposition> for String {
    fn from(supposition: Supposition) -> Self {
        supposition.to_string()
    }
}

impl Supposition {
    /// Those that `what-if` has flags for. `lose` has `HOST` or `LEVEL=NAME`, and `cut` has `HOST` or
    /// `HOST,PEER`.
    pub fn all(
        lose: &[String],
        cut: &[String],
        fail: &[ServiceName],
        faults: &[String],
    ) -> Result<Vec<Self>, Error> {
        let texts = (lose.iter().map(|domain| format!("crash={domain}")))
            .chain(cut.iter().map(|ends| format!("link={ends}")))
            .chain(fail.iter().map(|service| format!("service={service}")))
            .chain(faults.iter().cloned());
        texts.map(|text| text.parse().map_err(|why| ErrorKind::BadInput.because(why))).collect()
    }

    /// The kind by which a service's `survive` names it.
    pub fn kind(&self) -> Option<FaultKind> {
        Some(match self {
            Self::Lose(domain) if domain.is_host() => FaultKind::Host,
            Self::Lose(domain) => FaultKind::Domain(domain.level.clone()),
            Self::Crash(_) => FaultKind::Crash,
            Self::Cut(..) => FaultKind::Link,
            Self::Leader => FaultKind::Leader,
            Self::Store => FaultKind::Store,
            Self::Device(_) => FaultKind::Fence,
            Self::Stuck(_) => FaultKind::Stop,
            Self::Drain(_) => FaultKind::Drain,
            Self::Rollout(_) => FaultKind::Rollout,
            Self::Fail(_) | Self::Fence(_) | Self::Apply(_) | Self::Other(..) => return None,
        })
    }

    pub fn is_planned(&self) -> bool {
        matches!(self, Self::Drain(_) | Self::Rollout(_))
    }

    /// For planned work, about when its first stop is half done.
    pub(super) fn time_to_get_under_way(&self, sim: &Simulation) -> Duration {
        let stop = |service| sim.times.as_ref().map(|times| times.of_stop(service));
        let first_stop = match self {
            Self::Rollout(service) => stop(service),
            Self::Drain(host) => {
                let running =
                    sim.ids.get(host).into_iter().flat_map(|&id| sim.machines[id].running.keys());
                running.filter_map(|(id, _)| stop(&id.service)).min()
            }
            _ => return Duration::ZERO,
        };
        Duration::from_millis(50) + first_stop.unwrap_or_default() / 2
    }

    /// The fence devices that die, each with the host that it switches.
    fn dead_devices<'a>(
        &'a self,
        specs: &'a Specs,
    ) -> impl Iterator<Item = (&'a HostName, &'a FenceDevice)> {
        let shared = std::cell::LazyCell::new(|| specs.shared_outlets());
        devices(specs).filter(move |(host, device)| match self {
            Self::Lose(domain) => {
                let is_lost = |host: &&HostName| domain.has_host(specs, host);
                // If another host names the same BMC, it may belong to that host and keep its power.
                let has_no_other = || shared.get(&device.id()).into_iter().flatten().all(is_lost);
                domain.has(specs, &device.location)
                    || (device.is_bmc() && is_lost(host) && has_no_other())
            }
            Self::Crash(domain) => !device.is_bmc() && domain.has(specs, &device.location),
            Self::Device(name) => device_name(host, device) == *name,
            _ => false,
        })
    }

    /// The services with a volume in a pool that is lost.
    pub(crate) fn lost_storage<'a>(
        &'a self,
        specs: &'a Specs,
    ) -> impl Iterator<Item = &'a ServiceName> {
        let domain =
            if let Self::Lose(domain) | Self::Crash(domain) = self { Some(domain) } else { None };
        let pools = specs
            .pools
            .values()
            .filter(|pool| domain.is_some_and(|domain| domain.has(specs, &pool.location)));
        let pools: Vec<_> = pools.map(|pool| &pool.name).collect();
        let services = specs.own_services().take(if pools.is_empty() { 0 } else { usize::MAX });
        let uses_one = move |service: &&drover_model::Service| {
            service
                .volumes()
                .filter_map(|name| specs.volumes.get(name))
                .any(|volume| pools.contains(&&volume.pool))
        };
        services.filter(uses_one).map(|service| &service.name)
    }

    /// What happens, in words.
    pub fn describe(&self, specs: &Specs) -> String {
        let dead: std::collections::BTreeSet<_> = self
            .dead_devices(specs)
            .map(|(host, device)| {
                if device.is_bmc() {
                    format!("the BMC of {host}")
                } else {
                    format!("the fence device {}", device_name(host, device))
                }
            })
            .collect();
        let storage = self.lost_storage(specs).map(|service| format!("the storage of {service}"));
        let along = |domain: &Domain| {
            let hosts =
                specs.hosts.keys().filter(|host| !domain.is_host() && domain.has_host(specs, host));
            let all: Vec<_> =
                hosts.map(ToString::to_string).chain(dead.iter().cloned()).chain(storage).collect();
            if all.is_empty() {
                String::new()
            } else {
                format!(", and with it {}", crate::report::some_of(&all))
            }
        };
        let subject = |domain: &Domain| {
            if domain.is_host() {
                domain.name.clone()
            } else {
                format!("{} {}", domain.level, domain.name)
            }
        };
        match self {
            Self::Lose(domain) => format!("{} loses power{}", subject(domain), along(domain)),
            Self::Crash(domain) => format!("{} dies{}", subject(domain), along(domain)),
            Self::Cut(host, None) => format!("{host} is cut off"),
            Self::Cut(host, Some(peer)) => format!("the link between {host} and {peer} is cut"),
            Self::Leader => "the leader's daemon hangs".into(),
            Self::Store => "the store stops".into(),
            Self::Device(_) => format!("{} dies", listed(&dead)),
            Self::Fail(service) => format!("{service} dies, and will not start there again"),
            Self::Stuck(service) => format!("{service} dies, and will not stop"),
            Self::Drain(host) => format!("{host} is drained"),
            Self::Rollout(service) => format!("{service} is rolled out"),
            Self::Fence(host) => format!("{host} is fenced by command"),
            Self::Apply(specs) => format!("apply {}", listed(specs.iter().map(Spec::id))),
            Self::Other(fault, host) => match &**fault {
                Fault::KillDaemon => format!("the daemon of {host} is killed"),
                Fault::KillGuard => format!("the guard of {host} is killed"),
                Fault::PauseDaemon => format!("the daemon of {host} hangs"),
                Fault::PauseHost => format!("{host} hangs"),
                Fault::Mute => format!("all that {host} sends is lost"),
                Fault::Deafen => format!("all that is sent to {host} is lost"),
                Fault::Lose { percent } => format!("{host} loses {percent}% of its messages"),
                Fault::Delay(most) => format!("the messages of {host} come up to {most} late"),
                Fault::StoreSlow(most) => format!("the writes of {host} take up to {most}"),
                other => format!("{} on {host}", other.kind()),
            },
        }
    }

    /// The simulator's steps, all at the time zero.
    pub(super) fn steps(&self, sim: &Simulation) -> Result<Vec<Step>, Error> {
        let specs = &sim.oracle.specs;
        let known = HostNames::from_iter(sim.ids.keys());
        let step = |fault| Step::new(Span::seconds(0), fault);
        let on =
            |host: &HostName, fault| Ok::<_, Error>(step(fault).on(known.find(host.as_str())?));
        let failing = |action| Fault::Driver { action, conduct: Conduct::Fail };
        let where_it_runs = |service: &ServiceName, fault| Step {
            host: Some(Target::Holder),
            service: Some(service.clone()),
            ..step(fault)
        };
        let of_devices = |fault: &Self| {
            let dead = fault.dead_devices(specs).filter(|(host, _)| sim.ids.contains_key(*host));
            Vec::from_iter(dead.map(|(host, device)| step(Fault::DeviceDies(device.id())).on(host)))
        };
        Ok(match self {
            Self::Lose(domain) | Self::Crash(domain) => {
                let domain = domain.checked(sim)?;
                let hosts = sim.ids.keys().filter(|host| domain.has_host(specs, host));
                let mut steps: Vec<_> = hosts.map(|host| step(Fault::Destroy).on(host)).collect();
                let fault =
                    if let Self::Lose(_) = self { Self::Lose(domain) } else { Self::Crash(domain) };
                steps.extend(of_devices(&fault));
                for service in fault.lost_storage(specs) {
                    let faults = [failing(Action::Start), Fault::StopByHand];
                    steps.extend(
                        faults.map(|fault| Step { service: Some(service.clone()), ..step(fault) }),
                    );
                }
                steps
            }
            Self::Cut(host, peer) => {
                let peer = peer
                    .as_ref()
                    .map(|peer| on(peer, Fault::Cut))
                    .transpose()?
                    .and_then(|step| step.host);
                vec![Step { peer, ..on(host, Fault::Cut)? }]
            }
            Self::Leader => vec![Step { host: Some(Target::Leader), ..step(Fault::PauseDaemon) }],
            Self::Store => vec![step(Fault::StoreDown)],
            Self::Device(name) if self.dead_devices(specs).next().is_none() => {
                let names: Vec<_> =
                    devices(specs).map(|(host, device)| device_name(host, device)).collect();
                let error =
                    Error::not_found("fence device", name, names.iter().map(String::as_str));
                return Err(error.or_help("name it by its address, or else by its agent"));
            }
            Self::Device(_) => of_devices(self),
            Self::Fail(service) | Self::Stuck(service) | Self::Rollout(service)
                if specs.own_service(service).is_none() =>
            {
                return Err(Error::unknown(
                    "service",
                    service.as_str(),
                    specs.services.keys().map(ServiceName::as_str),
                ));
            }
            Self::Fail(service) => [failing(Action::Start), Fault::CrashService]
                .map(|fault| where_it_runs(service, fault))
                .into(),
            Self::Stuck(service) => {
                let faults = [Action::Start, Action::Stop, Action::Demote]
                    .map(failing)
                    .into_iter()
                    .chain([Fault::CrashService]);
                faults.map(|fault| where_it_runs(service, fault)).collect()
            }
            Self::Drain(host) => {
                let host = known.find(host.as_str())?.clone();
                let change = HostChange::Cordon { cordon: Cordon::Drained, force: false };
                vec![step(Fault::Command(Operation::Host { host, change }))]
            }
            Self::Rollout(service) => {
                vec![step(Fault::Command(Operation::Restart { service: service.clone() }))]
            }
            Self::Fence(host) => {
                vec![step(Fault::Command(Operation::Fence {
                    host: known.find(host.as_str())?.clone(),
                    confirm: false,
                }))]
            }
            Self::Apply(given) => {
                let mut given = given.clone();
                known.respell_specs(&mut given)?;
                given.iter_mut().for_each(embody);
                vec![step(Fault::Command(Operation::apply(given)))]
            }
            Self::Other(fault, host) => vec![on(host, (**fault).clone())?],
        })
    }
}
