//! Plans a bootstrap, or the adoption of a cluster.

use std::collections::BTreeMap;
use std::path::Path;

use drover_import::cephadm::{HostEntry, ServiceSpec, vector_address};
use drover_import::{items, text};
use drover_model::{Error, HostName, Operation, listed};
use serde_json::Value as Json;

use super::hosts::{checked, labelling};
use super::request::{Adoption, Founding};
use super::{Answer, Orchestrator};
use crate::admin::Ceph;
use crate::drover::random_hex;
use crate::errors::{Result, bad, refused};
use crate::host::partition;
use crate::keys::{ADMIN, Keys};
use crate::render::ADMIN_LABEL;
use crate::state::{Daemon, Osd, Part, Settings, own, record, short};
use crate::task::{LOCK, Task, procedure};

const LARGEST_FILE: u64 = 32 << 10;

/// A random version 4 UUID, in hex without dashes.
fn new_uuid() -> Result<String> {
    random_hex().map(|text| format!("{}4{}8{}", &text[..12], &text[13..16], &text[17..]))
}

fn read_file(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| {
        std::io::Read::read_to_string(&mut std::io::Read::take(file, LARGEST_FILE + 1), &mut text)
    });
    match read.map_err(|error| bad(format!("cannot read {}: {error}", path.display())))? as u64 {
        ..=LARGEST_FILE => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
        _ => Err(bad(format!("{} has over {} KiB", path.display(), LARGEST_FILE >> 10))),
    }
}

fn spec_named(name: &str) -> Result<ServiceSpec> {
    ServiceSpec::named(name).ok_or_else(|| bad(format!("{name} cannot be a service")))
}

impl Orchestrator<'_> {
    fn procedure_steps_on(
        &self,
        title: &str,
        tasks: &[Task],
        admins: &[HostName],
    ) -> Result<Operation> {
        Ok(procedure(
            title,
            LOCK,
            tasks
                .iter()
                .map(|task| task.procedure_step(&self.state, admins))
                .collect::<Result<_>>()?,
        ))
    }

    pub(super) fn bootstrap(&mut self, founding: Founding) -> Result<Answer> {
        let host = founding
            .host
            .or(self.drover.host.clone())
            .ok_or_else(|| bad("name the first host with --host"))?;
        self.state.host(&host)?;
        let on = [host.clone()];
        let mut answer = Answer::default();
        if self.state.specs.services.contains_key(&own("keeper")?)
            || !self.state.settings.seeds.is_empty()
        {
            return Err(refused(format!(
                "the cluster {} exists already",
                self.state.settings.fsid
            ))
            .help("`drover ceph ps` shows it"));
        }
        let mut specs = Vec::new();
        // A bootstrap that failed after its first mon goes on with the same keys.
        if self.state.daemons.is_empty() {
            let hex = founding
                .fsid
                .map_or_else(new_uuid, |text| Ok(text.replace('-', "").to_lowercase()))?;
            if hex.len() != 32 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(bad("an fsid is a UUID").help("`uuidgen` makes one"));
            }
            let fsid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]).join("-");
            let mut options =
                "[global]\nauth_allow_insecure_global_id_reclaim = false\n".to_owned();
            for (key, network) in
                [("public", founding.public_network), ("cluster", founding.cluster_network)]
            {
                options.extend(
                    network.map(|network| format!("{key}_network = {}\n", network.trunc())),
                );
            }
            options.extend(founding.config.as_deref().map(read_file).transpose()?);
            answer.first.push(self.procedure_steps_on(
                "preflight",
                &[Task::Preflight(host.clone(), founding.image.clone())],
                &on,
            )?);
            self.state.settings = Settings {
                fsid,
                install: founding.image,
                public_network: founding.public_network,
                seeds: Vec::new(),
                ssh: checked(founding.ssh)?,
            };
            let keys = Keys { token: random_hex()?, options, ..Keys::default() };
            specs.extend([record("cluster", &self.state.settings)?, keys.as_spec()?]);
        }
        let mut tasks = vec![Task::MakeKeys];
        for (kind, address, next) in
            [("mon", founding.mon_ip, Task::Settle), ("mgr", None, Task::Backend)]
        {
            let mut spec = spec_named(kind)?;
            let network = address.map(|address| address.to_string()).unwrap_or_default();
            spec.placement.hosts.push(HostEntry::Long {
                hostname: host.to_string(),
                network,
                name: String::new(),
            });
            specs.extend(self.store(spec.clone())?);
            self.drover.survey(&mut self.state, false);
            let slot = spec.placement.hosts[0].slot().map_err(bad)?;
            let made = self.state.of_kind(kind).next().cloned();
            let daemon =
                made.map_or_else(|| self.state.new_daemon(&spec, &slot).map_err(refused), Ok)?;
            tasks.extend(Task::launch(&daemon, true).into_iter().chain([next]));
        }
        tasks.push(Task::Converge);
        answer.text = format!(
            "The cluster is {}. {host} gets its config and admin keyring in /etc/ceph.",
            self.state.settings.fsid
        );
        answer.data = serde_json::json!({"fsid": self.state.settings.fsid});
        Ok(answer
            .after([Operation::apply(specs), labelling(&host, ADMIN_LABEL, true)])
            .with([self.procedure_steps_on("bootstrap", &tasks, &on)?]))
    }

    pub(super) fn adopt(&mut self, adoption: Adoption) -> Result<Answer> {
        let config = read_file(&adoption.config)?;
        let ceph = Ceph::new(&adoption.image, &config, ADMIN, &read_file(&adoption.keyring)?)?;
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
            self.state.settings = Settings {
                fsid: fsid.into(),
                install: adoption.image.clone(),
                seeds,
                ..Settings::default()
            };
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
                let tasks: Vec<_> = gate
                    .into_iter()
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
