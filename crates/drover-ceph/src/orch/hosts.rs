//! Hosts and their disks, in cephadm's terms.

use std::path::Path;

use drover_api::{Call, DISKS, DiskQuery, HOST_FACTS, HostQuery, Inventory};
use drover_import::cephadm::is_id;
use drover_model::{
    Cordon, DiskTask, HostChange, HostFacts, HostName, HostState, NO_SCHEDULE, Operation, listed,
};
use serde_json::json;

use super::request::{DeviceRequest, HostRequest};
use super::{Answer, Orchestrator, storing};
use crate::errors::{Result, bad, refused};
use crate::render::ADMIN_LABEL;
use crate::state::{Daemon, Member, Removal, Settings, Ssh};
use crate::task::{self, Task, procedure};

pub fn labelling(host: &HostName, label: &str, add: bool) -> Operation {
    Operation::Host {
        host: host.clone(),
        change: HostChange::Label([(label.into(), add.then(String::new))].into()),
    }
}

pub fn checked(ssh: Ssh) -> Result<Ssh> {
    if let Some(user) = ssh.ssh_user.as_ref().filter(|user| !is_id(user)) {
        return Err(bad(format!("`{user}` is no user's name")).help("leave out the address"));
    } else if ssh.ssh_config.as_ref().is_some_and(|path| path.is_relative()) {
        return Err(bad("any control host may read the SSH config").help("give its absolute path"));
    }
    Ok(ssh)
}

impl Orchestrator<'_> {
    /// The named hosts, or all hosts that are up if none is named.
    fn hosts(&self, named: Vec<HostName>) -> Result<Vec<HostName>> {
        named.iter().try_for_each(|host| self.state.host(host).map(drop))?;
        let up = self
            .state
            .hosts
            .iter()
            .filter(|entry| entry.1.state == HostState::Up)
            .map(|entry| entry.0.clone());
        Ok(if named.is_empty() { up.collect() } else { named })
    }

    pub(super) fn host(&self, request: HostRequest) -> Result<Answer> {
        let on = |host: &HostName| {
            self.state.daemons.values().filter(|daemon| daemon.host == *host).collect::<Vec<_>>()
        };
        let change = |host: &HostName, change| Operation::Host { host: host.clone(), change };
        let done = |text: String, operation| Answer::saying(text).after([operation]);
        Ok(match request {
            HostRequest::Ls => Answer::rows(&[], self.state.hosts.iter().map(|(name, member)| {
                let status = match (member.cordon, member.state) {
                    (Some(Cordon::Maintenance), _) => "maintenance",
                    (_, HostState::Up | HostState::Restarting) => "",
                    _ => "offline",
                };
                let labels: Vec<_> = member.spec.labels.keys().collect();
                json!({"hostname": name, "addr": member.address, "labels": labels, "status": status, "location": member.spec.location})
            })),
            HostRequest::Facts { host } => {
                let question = |host| Call::get(HOST_FACTS, &HostQuery { host });
                let heard = self.drover.fan_out::<HostFacts>(self.hosts(host.into_iter().collect())?, question);
                Answer::rows(&[], heard.iter().map(|entry| json!(entry.1)))
            }
            HostRequest::Login(ssh) => {
                let settings = Settings { ssh: checked(ssh)?, ..self.state.settings.clone() };
                let user = settings.ssh.ssh_user.as_deref().unwrap_or("root");
                done(format!("New hosts are added as {user}."), storing("cluster", &settings)?)
            }
            HostRequest::Drain { host } => {
                self.state.host(&host)?;
                let osds: Vec<_> = on(&host).into_iter().filter(|daemon| daemon.kind == "osd").map(Daemon::name).collect();
                let removal = Removal { replace: false, force: false, zap: false, since: jiff::Timestamp::now(), weight: None };
                let mut answer = self.remove_osds(&osds, removal)?;
                answer.first.insert(0, labelling(&host, NO_SCHEDULE, true));
                answer.text = format!("Scheduled to remove from {host}: {}.", listed(on(&host).iter().map(|daemon| daemon.name())));
                answer.asking(format!("Move all daemons and data off {host}?")).with([self.converge()?])
            }
            HostRequest::Rm { host, offline: false, .. } if !on(&host).is_empty() => {
                let why = format!("{host} still has {}", listed(on(&host).iter().map(|daemon| daemon.name())));
                return Err(refused(why).help(format!("run `ceph orch host drain {host}` first")));
            }
            HostRequest::Rm { host, offline, force } => {
                let unlabel = self.state.host(&host)?.spec.labels.contains_key(ADMIN_LABEL);
                let unlabel = unlabel.then_some([labelling(&host, ADMIN_LABEL, false), self.state.job("refresh", &[Task::Refresh])?]);
                let drain = (!offline).then(|| change(&host, HostChange::Cordon { cordon: Cordon::Drained, force }));
                let answer = Answer::saying(format!("Removed {host}.")).after(unlabel.into_iter().flatten());
                answer.after(drain).after([change(&host, HostChange::Remove { offline, force })])
            }
            HostRequest::Label { host, label, add, force } => {
                let mut admins = self.state.hosts.iter().filter(|entry| entry.1.spec.labels.contains_key(ADMIN_LABEL));
                if label == ADMIN_LABEL && !add && !force && admins.all(|entry| *entry.0 == host) {
                    return Err(refused("no other host has the admin keyring").help("label another, or add --force"));
                }
                let text = if add { format!("Added {label} to {host}.") } else { format!("Removed {label} from {host}.") };
                done(text, labelling(&host, &label, add)).with([self.converge()?])
            }
            HostRequest::SetAddr { host, address } => {
                done(format!("{host} is at {address}."), change(&host, HostChange::Addresses(vec![address])))
            }
            HostRequest::OkToStop { host } => done(format!("{host} can be stopped."), change(&host, HostChange::OkToStop)),
            HostRequest::Maintenance { host, enter: true, force } => {
                done(format!("{host} is in maintenance."), change(&host, HostChange::Cordon { cordon: Cordon::Maintenance, force }))
            }
            HostRequest::Maintenance { host, .. } => {
                done(format!("{host} has left maintenance."), change(&host, HostChange::Uncordon(Cordon::Maintenance)))
            }
        })
    }

    fn disk_id(&self, host: &HostName, path: &Path) -> Result<String> {
        self.state.host(host)?;
        let unknown = || {
            bad(format!("{host} has no disk {} that Drover may touch", path.display()))
                .or_see("drover disk ls")
        };
        Ok(self
            .drover
            .disks(host)?
            .iter()
            .find(|disk| disk.has_path(path))
            .ok_or_else(unknown)?
            .identity()?
            .id)
    }

    pub(super) fn device(&self, request: DeviceRequest) -> Result<Answer> {
        Ok(match request {
            DeviceRequest::Ls { hosts, labels, refresh } => {
                let member = |host: &HostName| &self.state.hosts[host];
                let mut hosts = self.hosts(hosts)?;
                hosts.retain(|host| {
                    labels.iter().all(|label| member(host).spec.labels.contains_key(label))
                });
                let question = |host| Call::get(DISKS, &DiskQuery { host, refresh });
                let row = |(host, Inventory { taken, disks, .. })| {
                    let Member { spec, address, .. } = member(&host);
                    let labels: Vec<_> = spec.labels.keys().collect();
                    json!({"host": host, "address": address, "labels": labels, "taken": taken, "disks": disks})
                };
                Answer::rows(&[], self.drover.fan_out(hosts, question).into_iter().map(row))
            }
            DeviceRequest::Zap { host, path } => {
                let what = format!("{} on {host}", path.display());
                let zap = Some(self.disk_id(&host, &path)?);
                let steps =
                    self.state.steps(&[Task::Scrub { host: host.clone(), osd: None, zap }])?;
                let answer = Answer::saying(format!("Wiping {what}."))
                    .asking(format!("Wipe {what} for good?"));
                answer.after([procedure(&format!("device zap {what}"), task::LOCK, steps)])
            }
            DeviceRequest::Light { host, path, light, on } => {
                let task = DiskTask::Light { id: self.disk_id(&host, &path)?, light, on };
                Answer::saying(format!("{host}: {task}")).after([Operation::Disk { host, task }])
            }
        })
    }
}
