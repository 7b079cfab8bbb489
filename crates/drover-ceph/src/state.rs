//! What is stored about a Ceph cluster, and the hosts that it may use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use drover_import::cephadm::{Kind, ServiceSpec};
use drover_model as model;
use drover_model::{
    Config, Cordon, Disk, Error, Host, HostName, HostState, NO_SCHEDULE, Role, Scope, Secret,
    SecretText, ServiceStatus, Spec, Specs, State, is_default,
};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::errors::{Result, bad, cannot, not_yet, refused};
use crate::host;
use crate::install::Install;
use crate::version::CEPH_TYPES;

pub const NAMESPACE: &str = "ceph";
/// The key of a Config that holds one of the records below.
pub const RECORD: &str = "record.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Empty before a bootstrap.
    pub fsid: String,
    pub install: Install,
    /// The network on which mons listen, unless their spec names one.
    pub public_network: Option<ipnet::IpNet>,
    /// The addresses of mons that are yet to be adopted.
    pub seeds: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssh: Ssh,
}

/// How `ceph orch host add` and host specs log in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Ssh {
    /// Log in to new hosts as this user, who may sudo without a password [default: root]
    #[arg(long, value_name = "USER")]
    pub ssh_user: Option<String>,
    /// The OpenSSH config for that, which every control host must have
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    /// The spec, with its secrets replaced by a placeholder.
    pub spec: ServiceSpec,
    /// The keys of all secrets that the spec has had. `secret_changes` counts changes to them.
    pub secrets: BTreeSet<String>,
    pub secret_changes: u32,
    pub created: Timestamp,
    /// The service was removed. Its record is deleted once its daemons are gone.
    pub removed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Daemon {
    pub kind: String,
    pub id: String,
    pub service: String,
    pub host: HostName,
    pub install: Install,
    pub data: PathBuf,
    /// The address to listen on. Without one, the daemon listens on all.
    pub address: Option<IpAddr>,
    /// A mon's addresses, with their ports.
    pub vector: Option<String>,
    /// The daemon's number within its service on its host. `rank` is its number across all hosts.
    pub slot: u16,
    pub rank: u32,
    pub osd: Option<Osd>,
    /// When it was first deployed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
    /// It is a new mon that has yet to join. This is stored only in stretch mode, where a mon needs
    /// a CRUSH location to join.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_joining: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Osd {
    pub uuid: String,
    pub lvm: bool,
    pub volumes: Vec<Part>,
}

/// A disk of an OSD, or its slot on one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// `block`, `block.db` or `block.wal`
    pub role: String,
    pub disk: String,
    /// Where the disk was last seen.
    pub path: PathBuf,
    /// Absent for the whole disk.
    pub size: Option<u64>,
    pub partition: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub replace: bool,
    pub force: bool,
    pub zap: bool,
    pub since: Timestamp,
    /// The CRUSH weight to restore if the removal is stopped.
    pub weight: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upgrade {
    pub target: Install,
    pub daemons: BTreeSet<String>,
    pub total: usize,
    /// Why the upgrade last paused by itself.
    pub alarm: Option<String>,
    /// The health checks that do not pause the upgrade. `worse_since` is when others appeared.
    pub tolerated: BTreeSet<String>,
    pub worse_since: Option<Timestamp>,
    /// Each file system's `max_mds` and `allow_standby_replay` from before the upgrade.
    pub narrowed: BTreeMap<String, (u64, bool)>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub spec: Host,
    pub state: HostState,
    pub cordon: Option<Cordon>,
    pub address: Option<IpAddr>,
    /// `interfaces` and `disks` are filled in only where a spec needs them.
    pub interfaces: Vec<IpAddr>,
    pub disks: Vec<Disk>,
}

#[derive(Clone, Default)]
pub struct CephState {
    pub settings: Settings,
    pub is_paused: bool,
    pub is_frozen: bool,
    pub upgrade: Option<Upgrade>,
    pub services: BTreeMap<String, Stored>,
    /// The options that each service has set in Ceph.
    pub applied: BTreeMap<String, BTreeMap<String, String>>,
    pub daemons: BTreeMap<String, Daemon>,
    pub removals: BTreeMap<String, Removal>,
    pub hosts: BTreeMap<HostName, Member>,
    pub controls: Vec<HostName>,
    /// Drover's specs. `statuses` holds the status of each daemon's service.
    pub specs: Specs,
    pub statuses: BTreeMap<String, ServiceStatus>,
}

/// Qualifies a name with the `ceph` namespace.
pub fn own<T: std::str::FromStr<Err = String>>(name: &str) -> Result<T> {
    format!("{NAMESPACE}/{name}").parse().map_err(bad)
}

pub fn record(name: &str, value: &impl Serialize) -> Result<Spec> {
    let data = [(RECORD.to_owned(), json!(value).to_string().into())].into();
    Ok(Spec::Config(Config { name: own(name)?, data }))
}

pub fn secret(name: &str, data: &[(&str, &str)]) -> Result<Spec> {
    let data = data
        .iter()
        .map(|(key, text)| (key.to_string(), SecretText(text.to_string().into())))
        .collect();
    Ok(Spec::Secret(Secret {
        name: own(name)?,
        data,
        versions: BTreeMap::new(),
        is_fallback: false,
    }))
}

/// The program of a daemon's service that is the daemon itself.
pub fn program_of(usage: &model::Usage) -> Option<&model::Running> {
    usage.running.iter().find(|(name, _)| name.as_str() == "daemon").map(|(_, running)| running)
}

pub fn container_of(usage: &model::Usage) -> Option<&model::ContainerIds> {
    program_of(usage)?.container.as_ref()
}

/// The host name without its domain, which is how Ceph knows a host.
pub fn short(host: &str) -> &str {
    host.split_once('.').map_or(host, |entry| entry.0)
}

pub fn mon_vector(address: IpAddr) -> String {
    let [v2, v1] = [3300, 6789].map(|port| std::net::SocketAddr::new(address, port));
    format!("[v2:{v2},v1:{v1}]")
}

impl Stored {
    pub fn new(spec: ServiceSpec) -> Self {
        let secrets = BTreeSet::new();
        let created = Timestamp::now();
        Self { spec, secrets, secret_changes: 0, created, removed: false }
    }

    pub fn as_spec(&self) -> Result<Spec> {
        record(&format!("spec.{}", self.spec.name()), self)
    }
}

impl Daemon {
    pub fn new(kind: &str, id: &str, service: &str, host: &HostName, install: &Install) -> Self {
        let kind = kind.into();
        let id = id.into();
        let service = service.into();
        let host = host.clone();
        let install = install.clone();
        Self {
            kind,
            id,
            service,
            host,
            install,
            data: PathBuf::new(),
            address: None,
            vector: None,
            slot: 0,
            rank: 0,
            osd: None,
            created: None,
            is_joining: false,
        }
    }

    /// Whether there are so few daemons of this kind that Ceph would never let one stop.
    pub fn is_alone(&self, peers: usize) -> bool {
        matches!((&*self.kind, peers), ("mon", ..=2) | ("mgr" | "mds", ..=1))
    }

    /// Whether Ceph's `ok-to-stop` is asked before this daemon stops.
    pub fn is_gated(&self) -> bool {
        matches!(&*self.kind, "mon" | "mgr" | "osd" | "mds")
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.kind, self.id)
    }

    /// The position of the daemon's type in the upgrade order.
    pub fn turn(&self) -> Option<usize> {
        CEPH_TYPES.iter().position(|ceph_type| *ceph_type == self.kind)
    }

    pub fn is_ceph(&self) -> bool {
        self.turn().is_some()
    }

    /// The daemon's entity name in Ceph.
    pub fn entity(&self) -> String {
        if self.is_gated() { self.name() } else { format!("client.{}", self.name()) }
    }

    /// The folder that holds the daemon's config and keys while it runs.
    pub fn folder(&self) -> String {
        format!("{}/{}", host::RUN, self.name())
    }

    pub fn socket(&self) -> String {
        format!("/run/ceph/ceph-{}.asok", self.entity())
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.osd.iter().flat_map(|osd| &osd.volumes)
    }
}

impl Member {
    pub fn new(spec: Host, state: HostState, address: Option<IpAddr>) -> Self {
        Self { spec, state, cordon: None, address, interfaces: Vec::new(), disks: Vec::new() }
    }

    /// Whether daemons may stay on this host.
    pub fn is_open(&self) -> bool {
        !self.spec.labels.contains_key(NO_SCHEDULE) && self.cordon != Some(Cordon::Drained)
    }

    pub fn is_ready(&self) -> bool {
        self.state == HostState::Up && self.cordon.is_none()
    }
}

impl CephState {
    pub fn of(specs: Specs, status: model::Status) -> Result<Self> {
        fn read<T: DeserializeOwned>(config: &Config) -> Result<T> {
            let text = config.data.get(RECORD).map_or("", |text| text.as_str());
            serde_json::from_str(text).map_err(cannot(format!("read config/{}", config.name)))
        }
        // A stale status may list one host only, and the daemons of all others would look unwanted.
        if status.stale {
            return Err(not_yet("Drover has no quorum"));
        }
        let mut ceph_state = Self::default();
        let is_ours =
            |name: &str| Some(name.strip_prefix(NAMESPACE)?.strip_prefix('/')?.to_owned());
        for config in specs.configs.values().filter(|config| config.data.contains_key(RECORD)) {
            let Some(name) = is_ours(config.name.as_str()) else { continue };
            match name.split_once('.').unwrap_or((&name, "")) {
                ("cluster", "") => ceph_state.settings = read(config)?,
                ("paused", "") => ceph_state.is_paused = read(config)?,
                ("upgrade", "") => ceph_state.upgrade = Some(read(config)?),
                ("spec", rest) => _ = ceph_state.services.insert(rest.into(), read(config)?),
                ("applied", rest) => _ = ceph_state.applied.insert(rest.into(), read(config)?),
                ("removal", rest) => _ = ceph_state.removals.insert(rest.into(), read(config)?),
                _ => _ = ceph_state.daemons.insert(name, read(config)?),
            }
        }
        // That exporter gave a host's facts to anyone who asked.
        for stored in ceph_state.services.values_mut() {
            stored.removed |= matches!(stored.spec.kind, Kind::CephadmExporter(_));
        }
        for host in status.hosts {
            if host.role.votes() {
                ceph_state.controls.push(host.name.clone());
            }
            if host.role != Role::Witness {
                let spec = specs.hosts.get(&host.name).cloned();
                let spec = spec.unwrap_or(Host::named(host.name.clone()));
                let member = Member::new(spec, host.state, host.addresses.first().copied());
                ceph_state.hosts.insert(host.name, Member { cordon: host.cordon, ..member });
            }
        }
        ceph_state.is_frozen = status.freezes.iter().any(|frozen| frozen.scope == Scope::Cluster);
        let statuses = status.services.into_iter();
        ceph_state.statuses = statuses
            .filter_map(|service| Some((is_ours(service.name.as_str())?, service)))
            .collect();
        Ok(Self { specs, ..ceph_state })
    }

    pub fn ensure_founded(&self) -> Result {
        let help =
            "make one with `drover ceph bootstrap`, or take one over with `drover ceph adopt`";
        if self.settings.fsid.is_empty() {
            Err(refused("there is no Ceph cluster yet").help(help))
        } else {
            Ok(())
        }
    }

    pub fn daemon(&self, name: &str) -> Result<&Daemon> {
        let known = self.daemons.keys().map(String::as_str);
        let unknown = || Error::not_found("daemon", name, known).or_see("drover ceph ps");
        self.daemons.get(name).ok_or_else(unknown)
    }

    pub fn host(&self, name: &HostName) -> Result<&Member> {
        let known = self.hosts.keys().map(HostName::as_str);
        let unknown = || Error::not_found("host", name.as_str(), known).or_see("drover host ls");
        self.hosts.get(name).ok_or_else(unknown)
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Daemon> + Clone {
        self.daemons.values().filter(move |daemon| daemon.kind == kind)
    }

    pub fn of_service<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Daemon> + Clone {
        self.daemons.values().filter(move |daemon| daemon.service == name)
    }

    /// In the order of their names.
    pub fn ceph_daemons_on<'a>(&'a self, host: &'a HostName) -> impl Iterator<Item = &'a Daemon> {
        self.daemons.values().filter(move |daemon| daemon.host == *host && daemon.is_ceph())
    }

    /// Whether a removed spec has no daemon left to wait for. OSDs outlive their spec.
    pub fn is_over(&self, stored: &Stored) -> bool {
        stored.removed
            && (matches!(stored.spec.kind, Kind::Osd(_))
                || self.of_service(&stored.spec.name()).next().is_none())
    }

    pub fn kind_of(&self, daemon: &Daemon) -> Option<&Kind> {
        self.services.get(&daemon.service).map(|stored| &stored.spec.kind)
    }

    /// A mon's place in a stretched cluster, such as `datacenter=east`.
    pub fn mon_location(&self, mon: &Daemon) -> &[String] {
        let Some(Kind::Mon(spec)) = self.kind_of(mon) else { return &[] };
        let own =
            spec.crush_locations.iter().find(|(host, _)| short(host) == short(mon.host.as_str()));
        own.map_or(&[], |(_, places)| places)
    }

    pub fn ports(&self, daemon: &Daemon) -> Vec<u16> {
        let first = self.kind_of(daemon).map(Kind::ports).unwrap_or_default();
        first.into_iter().map(|port| port.saturating_add(daemon.slot)).collect()
    }

    /// The address at which others reach the daemon.
    pub fn address(&self, daemon: &Daemon) -> Option<IpAddr> {
        daemon.address.or(self.hosts.get(&daemon.host)?.address)
    }

    /// A daemon whose state is unknown counts as up, so that Ceph is asked before it is stopped.
    pub fn state(&self, daemon: &Daemon) -> Option<State> {
        let state = self.statuses.get(&daemon.name())?.state;
        Some(if state == State::Unknown { State::Up } else { state })
    }

    pub fn is_reachable(&self, daemon: &Daemon) -> bool {
        self.hosts.get(&daemon.host).is_some_and(Member::is_ready)
    }

    pub fn mon_host(&self) -> String {
        let recorded = self.of_kind("mon").filter_map(|daemon| daemon.vector.clone());
        let all: BTreeSet<_> = recorded.chain(self.settings.seeds.clone()).collect();
        all.into_iter().collect::<Vec<_>>().join(" ")
    }

    /// The smallest `ceph.conf` with which a client can connect.
    pub fn minimal_config(&self) -> String {
        format!("[global]\nfsid = {}\nmon_host = {}\n", self.settings.fsid, self.mon_host())
    }

    /// The hosts that surely have Ceph's programs.
    pub fn admin_hosts(&self) -> Vec<HostName> {
        let hosts = self
            .of_kind("mon")
            .map(|daemon| &daemon.host)
            .filter(|host| self.hosts.contains_key(host));
        hosts.take(5).cloned().collect()
    }
}
