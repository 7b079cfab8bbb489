//! The kinds of resource, and what the rest of Drover must know about each.

mod container;
mod cron;
mod program;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::container::*;
pub use self::cron::Cron;
pub use self::program::*;
use crate::{HostName, Resource, Span, Value, VolumeMount, VolumeName, is_default, rewrite_path};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    /// A program that stays in the foreground.
    Process(Process),
    /// An OCF resource agent.
    Ocf(Ocf),
    /// A floating address.
    Ip(Ip),
    /// A mount.
    Filesystem(Filesystem),
    /// A container, under podman or docker.
    Container(Box<Container>),
    /// A systemd unit.
    Systemd(Systemd),
    /// Commands that start, stop and check something.
    Script(Box<Script>),
    /// A program that runs to its end.
    Task(Box<Chore>),
    /// A folder that is copied to the service's other hosts.
    Sync(Box<Mirror>),
    /// A Volume, mounted.
    Volume(Box<VolumeMount>),
}

/// What the programs of a `process`, a `script` or a `task` run with.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub env: &'a BTreeMap<String, Value>,
    pub user: Option<&'a str>,
    pub dir: Option<&'a Path>,
}

impl Driver {
    /// Its key in a spec.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Process(_) => "process",
            Self::Ocf(_) => "ocf",
            Self::Ip(_) => "ip",
            Self::Filesystem(_) => "filesystem",
            Self::Container(_) => "container",
            Self::Systemd(_) => "systemd",
            Self::Script(_) => "script",
            Self::Task(_) => "task",
            Self::Sync(_) => "sync",
            Self::Volume(_) => "volume",
        }
    }

    pub fn surroundings(&self) -> Option<Surroundings<'_>> {
        let (env, user, dir) = match self {
            Self::Process(it) => (&it.env, &it.user, &it.dir),
            Self::Script(it) => (&it.env, &it.user, &it.dir),
            Self::Task(it) => (&it.env, &it.user, &it.dir),
            _ => return None,
        };
        Some(Surroundings { env, user: user.as_deref(), dir: dir.as_deref() })
    }

    /// Its keys in a spec, and the values under them that may name a Secret or a Config.
    pub fn values(&self) -> Option<([&'static str; 2], &BTreeMap<String, Value>)> {
        let (key, values) = match self {
            Self::Ocf(ocf) => ("params", &ocf.params),
            Self::Container(container) => ("env", &container.env),
            _ => ("env", self.surroundings()?.env),
        };
        Some(([self.key(), key], values))
    }

    pub fn values_mut(&mut self) -> Option<&mut BTreeMap<String, Value>> {
        Some(match self {
            Self::Process(process) => &mut process.env,
            Self::Ocf(ocf) => &mut ocf.params,
            Self::Container(container) => &mut container.env,
            Self::Script(script) => &mut script.env,
            Self::Task(chore) => &mut chore.env,
            _ => return None,
        })
    }

    /// Visits each text, other than its `values`, that may hold a reference such as `{host}`.
    pub(crate) fn rewrite(&mut self, change: &impl Fn(&mut String)) {
        let path = |path: &mut PathBuf| rewrite_path(path, change);
        match self {
            Self::Process(process) => {
                process.command.iter_mut().chain(&mut process.user).for_each(change);
                process.dir.iter_mut().for_each(path);
            }
            Self::Filesystem(filesystem) => {
                change(&mut filesystem.device);
                path(&mut filesystem.mount);
            }
            Self::Container(container) => {
                let Container { image, command, ports, args, user, network, mounts, dir, .. } =
                    &mut **container;
                let lists = [command, ports, args].into_iter().flatten();
                lists.chain([image]).chain(user).chain(network).for_each(change);
                let mounts = mounts.iter_mut().flat_map(|it| [&mut it.source, &mut it.target]);
                mounts.chain(dir).for_each(path);
            }
            Self::Systemd(systemd) => change(&mut systemd.unit),
            Self::Script(script) => {
                let Script { start, stop, check, lsb, user, dir, .. } = &mut **script;
                let commands = [start, stop, check].into_iter().flatten().flatten();
                commands.chain(lsb).chain(user).for_each(change);
                dir.iter_mut().for_each(path);
            }
            Self::Task(chore) => {
                chore.command.iter_mut().chain(&mut chore.user).for_each(change);
                chore.dir.iter_mut().for_each(path);
            }
            Self::Sync(mirror) => {
                mirror.rsh.iter_mut().chain(&mut mirror.options).for_each(change);
                mirror.path.iter_mut().for_each(path);
            }
            Self::Volume(volume) => {
                volume.owner.iter_mut().for_each(change);
                path(&mut volume.mount);
            }
            Self::Ocf(_) | Self::Ip(_) => {}
        }
    }

    /// Whether it can be running on a host without Drover having started it there.
    pub fn exists_outside(&self) -> bool {
        match self {
            Self::Process(_) | Self::Container(_) | Self::Task(_) | Self::Sync(_) => false,
            Self::Script(script) => script.check.is_some() || script.lsb.is_some(),
            Self::Ocf(_) | Self::Ip(_) | Self::Filesystem(_) => true,
            Self::Systemd(_) | Self::Volume(_) => true,
        }
    }

    /// Whether it can take in changed files without a restart.
    pub fn reloads(&self) -> bool {
        match self {
            Self::Process(process) => process.reload_signal.is_some(),
            Self::Ocf(ocf) => !ocf.reloadable.is_empty(),
            Self::Container(container) => container.reload_signal.is_some(),
            Self::Systemd(systemd) => systemd.reload,
            // Each run reads them anew.
            Self::Task(chore) => chore.is_scheduled(),
            Self::Sync(_) => true,
            Self::Ip(_) | Self::Filesystem(_) | Self::Script(_) | Self::Volume(_) => false,
        }
    }

    pub fn backing(&self) -> Option<&crate::Backing> {
        if let Self::Volume(volume) = self { volume.backing.as_ref() } else { None }
    }

    /// Where the data lies that it creates when it is provisioned, if it creates any.
    /// For a volume that is known only once `Specs::tailor` has attached it.
    pub fn storage(&self) -> Option<Storage> {
        let Self::Volume(_) = self else { return None };
        let is_shared = self.backing().is_some_and(|backing| backing.shared);
        Some(if is_shared { Storage::Shared } else { Storage::Local })
    }

    /// Whether it copies the data of that other resource to the service's other hosts.
    pub fn replicates(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Sync(sync), Self::Volume(volume)) if sync.volume.as_ref() == Some(&volume.name))
    }

    /// Tells one that replicates where those hosts are, just before it goes into an order.
    pub fn address_peers(&mut self, peers: impl Fn() -> Vec<(HostName, IpAddr)>) {
        if let Self::Sync(mirror) = self {
            mirror.peers = peers();
        }
    }

    /// The program that its start runs, if the spec says.
    fn program(&self) -> Option<&str> {
        match self {
            Self::Process(process) => process.command.first().map(String::as_str),
            Self::Task(chore) => chore.command.first().map(String::as_str),
            Self::Script(script) => {
                script.start.iter().flatten().chain(&script.lsb).next().map(String::as_str)
            }
            Self::Container(container) => container.engine.map(Engine::program),
            Self::Systemd(_) => Some("systemctl"),
            Self::Sync(_) => Some("rsync"),
            Self::Ocf(_) | Self::Ip(_) | Self::Filesystem(_) | Self::Volume(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Local,
    Shared,
}

/// Something that must be installed on a host for a resource to start there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Ocf(String),
    Command(String),
}

impl Program {
    /// What these resources need. A command may be one that they mount, write or install first.
    pub fn needed_by(resources: &[Resource]) -> impl Iterator<Item = Self> {
        let (mut may_appear, mut may_be_installed) = (false, false);
        resources.iter().filter(|resource| !resource.disabled).filter_map(move |resource| {
            let Resource { driver, commands, files, inside, .. } = resource;
            may_be_installed |= commands.provision.is_some();
            may_appear |= !files.is_empty() || commands.before.start.is_some();
            let has_own_path = driver.surroundings().is_some_and(|it| it.env.contains_key("PATH"));
            let is_known_now = |program: &&str| match program.starts_with('/') {
                true => !may_appear,
                false => !program.contains('/') && !has_own_path,
            };
            let program = match driver {
                Driver::Ocf(ocf) => Some(Self::Ocf(ocf.agent.clone())),
                _ => (driver.program().filter(is_known_now))
                    .filter(|program| inside.is_none() && !program.contains('{'))
                    .map(|program| Self::Command(program.to_owned())),
            };
            may_appear |= !matches!(driver, Driver::Process(_) | Driver::Ip(_));
            program.filter(|_| !may_be_installed)
        })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ocf(agent) => write!(out, "the agent {agent}"),
            Self::Command(program) => write!(out, "the program {program}"),
        }
    }
}

/// An OCF resource agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ocf {
    /// `provider:type`, such as `heartbeat:pgsql`.
    #[serde(deserialize_with = "without_class")]
    pub agent: String,
    /// The name that the agent is given, by which some find their state. The default is made of the service's and the resource's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<crate::ResourceName>,
    /// The agent's parameters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// The `params` whose change needs only the agent's reload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reloadable: Vec<String>,
    /// A move uses the agent's `migrate_to` and `migrate_from`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrate: bool,
}

/// Pacemaker writes `ocf:provider:type`. Both spellings must compare equal.
fn without_class<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let agent = String::deserialize(input)?;
    Ok(match agent.strip_prefix("ocf:") {
        Some(rest) if rest.matches(':').count() == 1 => rest.to_owned(),
        _ => agent,
    })
}

/// A floating IPv4 or IPv6 address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ip {
    /// The address and its prefix length, such as `192.0.2.50/24`.
    #[schemars(schema_with = "crate::schema::address")]
    pub address: ipnet::IpNet,
    /// The default is the interface that is already on that network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
}

/// A mounted file system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filesystem {
    /// A block device, `UUID=...` or `LABEL=...`.
    pub device: String,
    /// Where it is mounted.
    pub mount: PathBuf,
    /// Such as `ext4`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Mount options, such as `noatime`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<String>,
    /// Whether to check the file system before mounting it. The default is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fsck: Option<bool>,
}

impl Filesystem {
    /// Whether its `device` is a folder.
    pub fn is_bound(&self) -> bool {
        self.options.iter().flat_map(|option| option.split(',')).any(|option| option == "bind")
    }
}

/// A unit that the hosts already have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Systemd {
    /// Such as `nginx.service`.
    pub unit: String,
    /// A change to its `files` reloads the unit, rather than restarting it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reload: bool,
}

/// A folder that rsync copies to the service's other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    /// Give this, or else `volume`, from which `Specs::attach_volume` fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// A volume of the service in a `folder` pool. The other hosts need not have it mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeName>,
    /// The default, without `cron`, is 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// Five fields, in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// Time for one scheduled copy. The default is 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_timeout: Option<Span>,
    /// The remote shell and its arguments. The default is ssh.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rsh: Vec<String>,
    /// More options for rsync, such as `--exclude=cache`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<String>,
    /// Only `Driver::address_peers` writes this.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub peers: Vec<(HostName, IpAddr)>,
}
