//! The `sync` driver.

use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::check_schedule;
use super::{Kind, Program};
use crate::validate::resource::{check_command, check_path, refuse_own_key};
use crate::validate::{At, Report};
use crate::{
    Driver, HostName, Resource, ResourceRole, Service, Span, Takeover, Topology, VolumeName,
    is_default, rewrite_path,
};

/// A folder that rsync copies to the service's other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Mirror")]
pub struct SyncDriver {
    /// Give this, or else `volume`.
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

impl Kind for SyncDriver {
    fn check(&self, at: At, report: &mut Report) {
        match (&self.path, &self.volume) {
            (Some(path), None) => check_path(path, "a folder to copy", at.then(&"path"), report),
            (None, Some(_)) => {}
            _ => report.add(at, "a sync copies exactly one thing", "give `path` or else `volume`"),
        }
        check_schedule(self.every, self.cron.as_deref(), self.run_timeout, at, report);
        if !self.rsh.is_empty() {
            check_command(&self.rsh, at.then(&"rsh"), report);
        }
        // An argument without a leading dash would be taken for one more folder to copy.
        for (index, option) in
            self.options.iter().enumerate().filter(|entry| !entry.1.starts_with('-'))
        {
            let help = "join an option to its value, like --exclude=cache";
            report.is_not(at.then(&"options").then(&index), option, "an option", help);
        }
        if !self.peers.is_empty() {
            refuse_own_key(at.then(&"peers"), report);
        }
    }

    fn check_among(&self, service: &Service, resource: &Resource, at: At, report: &mut Report) {
        if !has_one_source(service, resource, self) {
            let help = "use a failover service without `takeover: lease` or `standby`; \
                        with several replicas, put {instance} in the path";
            report.add(at, "two hosts could copy this folder over each other", help);
        }
        // The primary's peers are replicas, which have their mounts.
        let mut passing = service.resources.iter().filter(|other| {
            !other.standby
                && !other.disabled
                && (other.role, resource.role) != (ResourceRole::Replica, ResourceRole::Primary)
        });
        let holds_it = |mount| self.path.as_ref().is_some_and(|path| path.starts_with(mount));
        let holder = passing.find(|resource| match &resource.driver {
            Driver::Volume(volume) => holds_it(&volume.mount),
            Driver::Filesystem(filesystem) => holds_it(&filesystem.mount),
            _ => false,
        });
        if let Some(Resource { name, .. }) = holder {
            let message = format!(
                "the other hosts do not have `{name}` mounted, so their copy would be lost"
            );
            let help =
                format!("give `{name}` `standby: true`, or copy a folder volume with `volume`");
            report.add(at.then(&"path"), message, help);
        }
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        self.rsh.iter_mut().chain(&mut self.options).for_each(change);
        self.path.iter_mut().for_each(|path| rewrite_path(path, change));
    }

    fn exists_outside(&self) -> bool {
        false
    }

    fn reloads(&self) -> bool {
        true
    }

    fn program(&self) -> Option<Program> {
        Some(Program::Command("rsync".into()))
    }
}

fn has_one_source(service: &Service, resource: &Resource, mirror: &SyncDriver) -> bool {
    let is_numbered =
        mirror.path.as_ref().is_none_or(|path| path.to_string_lossy().contains("{instance}"));
    let is_single = match service.topology {
        Topology::Failover => service.target() <= 1 || is_numbered,
        Topology::Promotable => resource.role == ResourceRole::Primary && mirror.volume.is_none(),
        Topology::Flex | Topology::Span => false,
    };
    is_single && service.takeover == Takeover::Fence && !resource.standby
}
