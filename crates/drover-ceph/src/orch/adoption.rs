//! Plans the adoption of a cluster.
//!
//! Invariant: a daemon is stopped only once its host is known to have its own release of Ceph.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use drover_import::cephadm::{ServiceSpec, vector_address};
use drover_import::{items, text};
use drover_model::{Error, HostName, Operation, listed};
use serde_json::Value as Json;

use super::founding::{read_file, spec_named};
use super::request::Adoption;
use super::{Answer, Orchestrator};
use crate::admin::Ceph;
use crate::drover::random_hex;
use crate::errors::{Result, bad, refused};
use crate::host::{partition, read};
use crate::install::Install;
use crate::keys::{ADMIN, Keys};
use crate::state::{Daemon, Osd, Part, Settings, record, short};
use crate::task::Task;
use crate::version::{CEPH_TYPES, ensure_same_release};

/// The image that cephadm runs the daemons of that config's cluster from, if it has any here.
fn image_of_cephadm(config: &str) -> Result<Option<Install>> {
    let mut options = config.lines().filter_map(|line| line.split_once('='));
    let Some((_, fsid)) = options.find(|(key, _)| key.trim() == "fsid") else { return Ok(None) };
    let folders = fs::read_dir(Path::new("/var/lib/ceph").join(fsid.trim())).into_iter().flatten();
    let is_cephs =
        |name: &str| name.split_once('.').is_some_and(|(kind, _)| CEPH_TYPES.contains(&kind));
    let image = folders
        .flatten()
        .filter(|folder| folder.file_name().to_str().is_some_and(is_cephs))
        .find_map(|folder| read(folder.path().join("unit.image")).ok());
    image.map(|image| image.trim().parse().map_err(bad)).transpose()
}

impl Orchestrator<'_> {
    pub(super) fn adopt(&mut self, adoption: Adoption) -> Result<Answer> {
        let config = read_file(&adoption.config)?;
        let install = match adoption.image {
            Some(given) => given,
            None => image_of_cephadm(&config)?.unwrap_or_default(),
        };
        let ceph = Ceph::new(&install, &config, ADMIN, &read_file(&adoption.keyring)?)?;
        let mons = ceph
            .ask("mon dump", &[])
            .map_err(|error| refused(format!("the cluster does not answer: {error}")))?;
        let fsid = text(&mons["fsid"]);
        let mut specs = Vec::new();
        let vector = |mon: &Json| {
            let each = items(&mon["public_addrs"]["addrvec"])
                .map(|value| format!("{}:{}", text(&value["type"]), text(&value["addr"])));
            (text(&mon["name"]).to_owned(), format!("[{}]", each.collect::<Vec<_>>().join(",")))
        };
        let vectors: BTreeMap<_, _> = items(&mons["mons"]).map(vector).collect();
        if self.state.settings.fsid.is_empty() {
            let seeds = vectors.values().cloned().collect();
            self.state.settings =
                Settings { fsid: fsid.into(), install, seeds, ..Settings::default() };
            let key = |entity| {
                Ok::<_, Error>(text(&ceph.ask("auth get", &[entity])?[0]["key"]).to_owned())
            };
            let mut keys = Keys { token: random_hex()?, options: config, ..Keys::default() };
            keys.set_founders(&key(ADMIN)?, &key("mon.")?);
            specs.extend([record("cluster", &self.state.settings)?, keys.as_spec()?]);
        } else if self.state.settings.fsid != fsid {
            return Err(refused(format!(
                "Drover runs the cluster {}, and this is {fsid}",
                self.state.settings.fsid
            )));
        }
        let install = self.state.settings.install.clone();
        ensure_same_release(&install, install.version()?.0, &ceph.ask("versions", &[])?)?;
        let mut found = Vec::new();
        for kind in ["mon", "mgr", "osd", "mds"] {
            for metadata in items(&ceph.ask(&format!("{kind} metadata"), &[])?)
                .filter(|value| value["hostname"].is_string())
            {
                let mut daemon = self.recognise(&ceph, kind, metadata)?;
                daemon.vector = vectors.get(&daemon.id).filter(|_| kind == "mon").cloned();
                daemon.address = daemon.vector.as_deref().and_then(vector_address);
                found.push(daemon);
            }
        }
        let admins: Vec<_> = found
            .iter()
            .filter(|daemon| daemon.kind == "mon")
            .map(|daemon| daemon.host.clone())
            .collect();
        let mut jobs = vec![self.procedure_steps_on("adopt", &[Task::Settle], &admins)?];
        for daemon in &found {
            if daemon.kind != "osd" && !self.state.services.contains_key(&daemon.service) {
                specs.extend(
                    self.store(ServiceSpec { unmanaged: true, ..spec_named(&daemon.service)? })?,
                );
            }
            if !self.state.daemons.contains_key(&daemon.name()) {
                let is_alone =
                    daemon.is_alone(found.iter().filter(|other| other.kind == daemon.kind).count());
                let gate = (!adoption.force && !is_alone).then(|| Task::Gate(daemon.clone()));
                let tasks: Vec<_> = [Task::Match(daemon.host.clone())]
                    .into_iter()
                    .chain(gate)
                    .chain([Task::Release(daemon.clone())])
                    .chain(Task::launch(daemon, false))
                    .collect();
                jobs.push(self.procedure_steps_on(
                    &format!("adopt {}", daemon.name()),
                    &tasks,
                    &admins,
                )?);
            }
        }
        jobs.push(self.procedure_steps_on(
            "adopt",
            &[Task::Adopted, Task::Backend, Task::Converge],
            &admins,
        )?);
        let names =
            listed(found.iter().map(|daemon| format!("{} on {}", daemon.name(), daemon.host)));
        let answer = Answer::saying(format!("Adopting {names}."))
            .asking(format!("Restart under Drover, one after another: {names}?"));
        Ok(answer.after((!specs.is_empty()).then_some(Operation::apply(specs))).after(jobs))
    }

    fn recognise(&self, ceph: &Ceph, kind: &str, metadata: &Json) -> Result<Daemon> {
        let id = metadata["name"].as_str().map_or(metadata["id"].to_string(), str::to_owned);
        let name = format!("{kind}.{id}");
        let theirs = text(&metadata["hostname"]);
        let stranger = || {
            refused(format!("{name} runs on {theirs}, which is no host of Drover's"))
                .help("add it with `drover host add`")
        };
        let host = self
            .state
            .hosts
            .keys()
            .find(|host| short(host.as_str()) == short(theirs))
            .ok_or_else(stranger)?;
        let service = match kind {
            "mds" => format!("mds.{}", id.split_once('.').map_or("adopted", |entry| entry.0)),
            _ => kind.into(),
        };
        let mut daemon = Daemon::new(kind, &id, &service, host, &self.state.settings.install);
        // cephadm keeps a daemon's data at the same path.
        daemon.data = format!("/var/lib/ceph/{}/{name}", self.state.settings.fsid).into();
        let is_bare = !metadata["container_image"].is_string();
        if kind == "mon" && is_bare {
            let said =
                ceph.ask(&format!("tell {name} config get mon_data"), &[]).unwrap_or_default();
            daemon.data = said["mon_data"]
                .as_str()
                .map_or(format!("/var/lib/ceph/mon/ceph-{id}"), Into::into)
                .into();
        } else if kind == "osd" {
            let osd = self.recognise_disks(ceph, host, metadata)?;
            if is_bare || osd.lvm {
                daemon.data = text(&metadata["osd_data"]).into();
            }
            daemon.osd = Some(osd);
        }
        Ok(daemon)
    }

    fn recognise_disks(&self, ceph: &Ceph, host: &HostName, metadata: &Json) -> Result<Osd> {
        let map = ceph.ask("osd dump", &[])?;
        let disks = self.drover.disks(host)?;
        let uuid = items(&map["osds"])
            .find(|value| value["osd"] == metadata["id"])
            .map_or("", |value| text(&value["uuid"]));
        let devices =
            [("block", "bluestore_bdev"), ("block.db", "bluefs_db"), ("block.wal", "bluefs_wal")];
        let devices =
            devices.map(|(role, key)| (role, text(&metadata[format!("{key}_partition_path")])));
        let part = |(role, device): &(&str, &str)| {
            let numbers = || [None].into_iter().chain((1..=128).map(Some));
            let mut places =
                disks.iter().flat_map(|disk| numbers().map(move |number| (disk, number)));
            let (disk, partition) = places
                .find(|(disk, number)| partition(&disk.path, *number) == Path::new(device))?;
            Some(Part {
                role: role.to_string(),
                disk: disk.id.clone()?,
                path: disk.path.clone(),
                size: None,
                partition,
            })
        };
        let lvm = ["/dev/dm-", "/dev/mapper/"].iter().any(|text| devices[0].1.starts_with(text));
        Ok(Osd {
            uuid: uuid.into(),
            lvm,
            volumes: devices.iter().filter(|_| !lvm).filter_map(part).collect(),
        })
    }
}
