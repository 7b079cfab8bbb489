//! The steps of Ceph's procedures, as data.

use std::fmt;

use drover_import::cephadm::Method;
use drover_model::{HostName, Operation, Procedure, ProcedureStep, Span, listed, word};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::errors::Result;
use crate::install::Install;
use crate::keys;
use crate::state::{CephState, Daemon, Part, own};

pub const MIB: u64 = 1 << 20;
/// Whatever writes the records of daemons holds this lock.
pub const LOCK: &str = "ceph";
/// The variable in which a task gets the one keyring that it needs.
pub const KEYRING: &str = "CEPH_TASK_KEYRING";
pub const SCRAP: &str = "clear away the folder of";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Act {
    Start,
    Stop,
    Restart,
    Redeploy,
    Reconfig,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Plans, and submits what it finds, until nothing is left.
    Converge,
    Preflight(HostName, Install),
    MakeKeys,
    /// Sets Ceph's initial options, and creates the keys that Drover's own programs use.
    Settle,
    Backend,
    MakeMon(Daemon),
    MakeOsd(Layout),
    /// Stores the daemon's service, which starts or restarts the daemon.
    Deploy(Daemon),
    Await(String),
    /// Stores the spec changes that restart no daemon.
    Refresh,
    Configure(String),
    Act {
        daemon: String,
        act: Act,
        force: bool,
    },
    Retire(String),
    /// Retires a daemon that a plan has found unwanted, if it still is.
    Shed(String),
    Scrap(Daemon),
    Forget(String),
    /// Checks that the host has the release that the cluster runs, and pulls the image for that.
    Match(HostName),
    Gate(Daemon),
    Release(Daemon),
    Adopted,
    Drain(String),
    Undrain(String),
    AwaitEmpty(String),
    /// Submits the last steps of an OSD's removal.
    Finish(String),
    Purge(Daemon),
    /// Frees the disks of `osd`, or else removes what former OSDs left on the disk `zap`.
    Scrub {
        host: HostName,
        osd: Option<Box<Daemon>>,
        zap: Option<String>,
    },
    Verify(HostName, Install),
    /// Verifies, and prints a [`Comparison`] of the host's daemons with that install.
    Compare(HostName, Install),
    Begin,
    Advance,
    Tick(String),
    Widen,
}

impl fmt::Display for Task {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Converge => write!(out, "bring Ceph's daemons in line with their specs"),
            Self::Preflight(host, _) => {
                write!(out, "check that {host} has Ceph, and no other cluster")
            }
            Self::MakeKeys => write!(out, "make the cluster's first keys"),
            Self::Settle => write!(out, "set the cluster's options and keys"),
            Self::Backend => write!(out, "make Drover the backend of `ceph orch`"),
            Self::MakeMon(make_mon) => {
                write!(out, "make the store of {} on {}", make_mon.name(), make_mon.host)
            }
            Self::MakeOsd(make_osd) => {
                write!(out, "make an OSD of {} on {}: {make_osd}", make_osd.service, make_osd.host)
            }
            Self::Deploy(deploy) => {
                write!(out, "deploy {} on {} from {}", deploy.name(), deploy.host, deploy.install)
            }
            Self::Await(name) => write!(out, "wait for {name} to join"),
            Self::Refresh => write!(out, "refresh config files, keyrings and addresses"),
            Self::Configure(name) => write!(out, "set the options of {name}"),
            Self::Act { daemon, act, .. } => write!(out, "{} {daemon}", word(act)),
            Self::Retire(name) | Self::Shed(name) => write!(out, "remove {name}"),
            Self::Scrap(scrap) => write!(out, "{SCRAP} {}", scrap.name()),
            Self::Forget(name) => write!(out, "forget {name}"),
            Self::Match(host) => write!(out, "check that {host} has the cluster's release of Ceph"),
            Self::Gate(gate) => write!(out, "wait until {} may stop", gate.name()),
            Self::Release(release) => {
                write!(out, "stop the {} that runs on {}", release.name(), release.host)
            }
            Self::Adopted => write!(out, "record the adoption"),
            Self::Drain(name) => write!(out, "drain {name}"),
            Self::Undrain(name) => write!(out, "let {name} hold data again"),
            Self::AwaitEmpty(name) => write!(out, "wait until {name} is safe to destroy"),
            Self::Finish(name) => write!(out, "take {name} out of the cluster"),
            Self::Purge(purge) => write!(out, "destroy {} in Ceph", purge.name()),
            Self::Scrub { osd: Some(it), .. } => write!(out, "free the disks of {}", it.name()),
            Self::Scrub { host, zap, .. } => write!(out, "wipe {} on {host}", listed(zap)),
            Self::Verify(host, install) => write!(out, "check the version of {install} on {host}"),
            Self::Compare(host, install) => {
                write!(out, "compare the daemons on {host} with {install}")
            }
            Self::Begin => write!(out, "record the cluster's health"),
            Self::Advance => write!(out, "upgrade each daemon, in Ceph's order"),
            Self::Tick(name) => write!(out, "record the upgrade of {name}"),
            Self::Widen => write!(out, "give each file system its ranks back"),
        }
    }
}

impl Task {
    /// The procedure step that runs this task. A task that talks to Ceph runs on one of `admins`.
    pub fn procedure_step(&self, state: &CephState, admins: &[HostName]) -> Result<ProcedureStep> {
        let on = |host: &HostName| vec![host.clone()];
        let (hosts, keyring) = match self {
            Self::Converge
            | Self::Refresh
            | Self::Forget(_)
            | Self::Adopted
            | Self::Tick(_)
            | Self::Finish(_)
            | Self::Act { .. } => (state.controls.clone(), None),
            Self::MakeMon(make_mon) => (on(&make_mon.host), Some("cluster/founding")),
            Self::MakeOsd(Layout { host, .. }) | Self::Scrub { host, .. } => {
                (on(host), Some("bootstrap-osd/keyring"))
            }
            Self::Verify(host, _) | Self::Compare(host, _) | Self::Match(host) => {
                (on(host), Some("cluster/helper"))
            }
            Self::Preflight(host, _)
            | Self::Scrap(Daemon { host, .. })
            | Self::Release(Daemon { host, .. }) => (on(host), None),
            _ => (admins.to_vec(), Some("cluster/admin")),
        };
        let deadline = match self {
            Self::AwaitEmpty(_) | Self::Advance | Self::Converge | Self::Finish(_) => None,
            Self::Scrap(_) => Some(Span::seconds(5)),
            _ => Some(Span::seconds(600)),
        };
        let mut secrets: Vec<_> =
            keyring.map(|text| (KEYRING, text.to_owned())).into_iter().collect();
        if matches!(self, Self::MakeKeys | Self::Settle) {
            secrets.extend(keys::VARIABLES.map(|(key, name)| (name, format!("cluster/{key}"))));
        }
        Ok(ProcedureStep {
            title: self.to_string(),
            hosts,
            command: ["drover", "ceph", "task", &json!(self).to_string()].map(Into::into).into(),
            secrets: secrets
                .into_iter()
                .map(|(name, text)| Ok((name.into(), own(&text)?)))
                .collect::<Result<_>>()?,
            timeout: Span::seconds(
                if matches!(
                    self,
                    Self::Verify(..) | Self::Compare(..) | Self::Preflight(..) | Self::Match(_)
                ) {
                    900
                } else {
                    300
                },
            ),
            deadline,
            optional: matches!(self, Self::Scrap(_)),
        })
    }

    /// The tasks that create and start a daemon.
    pub fn launch(daemon: &Daemon, is_new: bool) -> Vec<Self> {
        let make = (is_new && daemon.kind == "mon").then(|| Self::MakeMon(daemon.clone()));
        let is_joining = daemon.is_joining || make.is_some();
        make.into_iter()
            .chain([Self::Deploy(Daemon { is_joining, ..daemon.clone() })])
            .chain(Self::joining(daemon))
            .collect()
    }

    pub fn joining(daemon: &Daemon) -> Option<Self> {
        daemon.is_gated().then(|| Self::Await(daemon.name()))
    }

    pub fn retirement(state: &CephState, daemon: &Daemon) -> Vec<Self> {
        Self::Retire(daemon.name()).then_scrap(state, daemon)
    }

    pub fn then_scrap(self, state: &CephState, daemon: &Daemon) -> Vec<Self> {
        let scrap = state.hosts.contains_key(&daemon.host).then(|| Self::Scrap(daemon.clone()));
        [self].into_iter().chain(scrap).collect()
    }
}

pub fn procedure(title: &str, lock: &str, steps: Vec<ProcedureStep>) -> Operation {
    Operation::Procedure(Procedure { title: format!("ceph {title}"), lock: lock.into(), steps })
}

impl CephState {
    pub fn steps(&self, tasks: &[Task]) -> Result<Vec<ProcedureStep>> {
        let admins = self.admin_hosts();
        tasks.iter().map(|task| task.procedure_step(self, &admins)).collect()
    }

    pub fn job(&self, title: &str, tasks: &[Task]) -> Result<Operation> {
        Ok(procedure(title, LOCK, self.steps(tasks)?))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub service: String,
    pub host: HostName,
    /// Tells apart the OSDs that share a disk.
    pub number: usize,
    /// The OSD's devices, with the data device first.
    pub parts: Vec<Part>,
    pub class: Option<String>,
    pub encrypted: bool,
    pub method: Option<Method>,
}

impl fmt::Display for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.parts.iter().map(|part| {
            let size = part.size.map(|size| format!("{} MiB of ", size / MIB)).unwrap_or_default();
            format!(
                "{} on {size}{}",
                part.role.strip_prefix("block.").unwrap_or("data"),
                part.path.display()
            )
        });
        out.write_str(&listed(each))
    }
}

/// How the daemons of one host differ from an image or a prefix there.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub host: HostName,
    pub version: String,
    pub image_id: Option<String>,
    /// One character for each of the host's Ceph daemons, in the order of their names: `1` if it
    /// runs just that. Their names could overflow a job's note.
    pub current: String,
}
