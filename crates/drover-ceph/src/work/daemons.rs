//! The life of one daemon, and of its service's options.

use std::collections::BTreeSet;
use std::fs;

use drover_import::{items, text};
use drover_model::{Ask, Operation, SpecId, State};
use serde_json::Value as Json;

use super::{Worker, again};
use crate::admin::{Ceph, keyring};
use crate::errors::{Result, cannot, failed, not_yet};
use crate::host::unmount_tmpfs;
use crate::plan::plan;
use crate::render::{self, ceph};
use crate::state::{Daemon, own, record, secret};
use crate::task::Act;

/// Renames a folder, or removes it if it is empty. Only the operator deletes the contents.
pub fn set_aside(folder: &std::path::Path) -> Result {
    unmount_tmpfs(folder)?;
    if !folder.exists() || fs::remove_dir(folder).is_ok() {
        return Ok(());
    }
    let moved = format!("{}.removed-{}", folder.display(), jiff::Timestamp::now().as_millisecond());
    fs::rename(folder, &moved).map_err(cannot(format!("move {} aside", folder.display())))
}

impl Worker<'_> {
    pub(super) fn deploy(&mut self, mut daemon: Daemon) -> Result {
        let name = daemon.name();
        let earlier = self.state.daemons.get(&name);
        daemon.created = earlier.map_or(Some(jiff::Timestamp::now()), |earlier| earlier.created);
        daemon.is_joining = daemon.is_joining && self.needs_place_to_join(&daemon)?;
        let entity = daemon.entity();
        let caps = ceph::caps(&self.state, &daemon);
        let mut specs = Vec::new();
        if !caps.is_empty() {
            let key = self.ceph()?.authorize(&entity, &caps)?;
            specs.push(secret(&name, &[("keyring", &keyring(&entity, &key, &[]))])?);
        }
        match &*daemon.kind {
            "nfs" => prepare_exports(&self.ceph()?, &daemon.service)?,
            "prometheus" => serve_metrics(&self.ceph()?)?,
            _ => {}
        }
        self.state.daemons.insert(name, daemon.clone());
        specs.extend(render::daemon(&self.state, &daemon)?.specs());
        self.drover.store(specs)
    }

    /// In stretch mode, Ceph lets no mon join without a CRUSH location.
    fn needs_place_to_join(&self, mon: &Daemon) -> Result<bool> {
        Ok(!self.state.mon_location(mon).is_empty()
            && self.state.of_kind("mon").any(|other| other.id != mon.id)
            && self.ceph()?.ask("mon dump", &[])?["stretch_mode"] == true)
    }

    pub(super) fn await_daemon(&mut self, name: &str) -> Result {
        let daemon = self.state.daemon(name)?;
        match self.state.statuses.get(name) {
            Some(status) if status.state == State::Stopped => return Ok(()),
            Some(status) if status.state == State::Failed => return Err(failed(&status.reason)),
            _ => {}
        }
        let ceph = self.ceph()?;
        let id = &*daemon.id;
        let ask = |command: &str| ceph.ask(command, &[]).map_err(not_yet);
        let has_joined = match &*daemon.kind {
            "mon" => items(&ask("quorum_status")?["quorum_names"]).any(|value| value == id),
            "osd" => {
                ask(&format!("tell {name} status")).is_ok_and(|value| value["state"] == "active")
            }
            "mgr" => {
                ask("mgr stat")?["available"] == true && ceph.mgrs()?.iter().any(|text| text == id)
            }
            _ => {
                let map = ask("fs dump")?;
                let ranks = items(&map["filesystems"])
                    .filter_map(|value| value["mdsmap"]["info"].as_object());
                let all =
                    || ranks.clone().flat_map(|map| map.values()).chain(items(&map["standbys"]));
                let is_settled =
                    |state: &str| state == "up:active" || state.starts_with("up:standby");
                all().any(|value| value["name"] == id)
                    && all().all(|value| is_settled(text(&value["state"])))
            }
        };
        if !has_joined {
            return Err(not_yet(format!("{name} has not joined yet")));
        } else if daemon.is_joining {
            // The mon restarts without `--set-crush-location`, which would undo `locate_mon`.
            self.deploy(Daemon { is_joining: false, ..daemon.clone() })?;
            return again();
        }
        locate_mon(&ceph, id, self.state.mon_location(daemon))
    }

    pub(super) fn configure(&self, service: &str) -> Result {
        let wanted = self.state.services.get(service).map(ceph::options).unwrap_or_default();
        let ceph = self.ceph()?;
        let applied = self.state.applied.get(service).cloned().unwrap_or_default();
        for option in applied.keys().filter(|key| !wanted.contains_key(*key)) {
            ceph.order(&format!("config rm {option}"), &[])?;
        }
        for (option, value) in wanted.iter().filter(|(key, text)| applied.get(*key) != Some(text)) {
            ceph.order(&format!("config set {option}"), &[value])?;
        }
        match format!("applied.{service}") {
            name if wanted.is_empty() => self.delete_record(&name),
            name => self.drover.store(vec![record(&name, &wanted)?]),
        }
    }

    pub(super) fn act(&self, name: &str, act: Act, force: bool) -> Result {
        let service = own(name)?;
        let state = self.state.state(self.state.daemon(name)?);
        let operation = match act {
            Act::Start | Act::Restart | Act::Redeploy if state == Some(State::Failed) => {
                Operation::Clear { service }
            }
            Act::Restart | Act::Redeploy if state != Some(State::Stopped) => {
                Operation::Restart { service }
            }
            Act::Start | Act::Restart | Act::Redeploy => Operation::Start { service },
            Act::Stop => Operation::Stop { service },
            Act::Reconfig if state != Some(State::Up) => return Ok(()),
            Act::Reconfig if !render::daemon(&self.state, self.state.daemon(name)?)?.reloads => {
                Operation::Restart { service }
            }
            Act::Reconfig => {
                let ask = Ask::Reload("daemon".parse().map_err(failed)?);
                return self.force(Operation::Resource { service, instance: None, ask });
            }
        };
        self.drover.submit_past_gate(operation, force)
    }

    /// Retires a daemon if a fresh plan still finds it unwanted. A removal that has already deleted
    /// the service goes on regardless.
    pub(super) fn shed(&mut self, name: &str) -> Result {
        if self.state.specs.services.contains_key(&own(name)?) {
            self.drover.survey(&mut self.state, false);
            if !plan(&self.state)?.sheds(name) {
                return Ok(());
            }
        }
        self.retire(name)
    }

    pub(super) fn retire(&self, name: &str) -> Result {
        let ceph = self.ceph()?;
        let Some(daemon) = self.state.daemons.get(name) else {
            return match name.split('.').next().unwrap_or_default() {
                "mon" | "osd" => Ok(()),
                "mgr" | "mds" => ceph.order("auth rm", &[name]),
                _ => ceph.order("auth rm", &[&format!("client.{name}")]),
            };
        };
        let is_unwanted = self
            .state
            .services
            .get(&daemon.service)
            .is_none_or(|stored| stored.removed || stored.spec.unmanaged);
        match &*daemon.kind {
            "mon"
                if items(&ceph.ask("mon dump", &[])?["mons"])
                    .any(|value| value["name"] == *daemon.id) =>
            {
                ceph.order("mon ok-to-rm", &[&daemon.id])?;
                ceph.order("mon rm", &[&daemon.id])?;
            }
            "mon" => {}
            "mds" if is_unwanted => {}
            _ if self.state.state(daemon) == Some(State::Up) => {
                ceph.ok_to_stop(&daemon.kind, &[&daemon.id])?
            }
            _ => {}
        }
        let service = SpecId::Service(own(name)?);
        match self.state.specs.get(&service) {
            Some(_) => self.delete([service])?,
            // The daemon needs its record and key until it has stopped, so they are deleted last.
            None => {
                let [record, removal] =
                    [own(name)?, own(&format!("removal.{name}"))?].map(SpecId::Config);
                self.delete([record, removal, SpecId::Secret(own(name)?)])?
            }
        }
        again()
    }

    pub(super) fn scrap(&self, daemon: &Daemon) -> Result {
        if self.state.daemons.contains_key(&daemon.name()) {
            return Ok(());
        }
        let _ = fs::remove_dir_all(daemon.folder());
        set_aside(&daemon.data)
    }

    pub(super) fn forget(&self, service: &str) -> Result {
        let stored = self.state.services.get(service).filter(|stored| self.state.is_over(stored));
        let Some(stored) = stored else { return Ok(()) };
        let secrets = stored
            .secrets
            .iter()
            .map(|key| own(&format!("spec.{service}.{key}")).map(SpecId::Secret));
        self.delete(
            secrets
                .chain([own(&format!("spec.{service}")).map(SpecId::Config)])
                .collect::<Result<Vec<_>>>()?,
        )
    }
}

/// Records a mon's place in the mons' map. That costs an election, so a right one is left as it is.
fn locate_mon(ceph: &Ceph, id: &str, places: &[String]) -> Result {
    if places.is_empty() {
        return Ok(());
    }
    let map = ceph.ask("mon dump", &[])?;
    let own = items(&map["mons"]).find(|mon| mon["name"] == id);
    let recorded = own.map_or(&Json::Null, |mon| &mon["crush_location"]);
    // Ceph 20 gives a list, and 16 a text like `{datacenter=east,rack=a}`.
    let pairs =
        items(recorded).map(|pair| format!("{}={}", text(&pair["key"]), text(&pair["val"])));
    let words = text(recorded).split(['[', ']', '{', '}', ',']).filter(|word| !word.is_empty());
    if pairs.chain(words.map(str::to_owned)).collect::<BTreeSet<_>>()
        == places.iter().cloned().collect()
    {
        return Ok(());
    }
    let operands: Vec<_> = [id].into_iter().chain(places.iter().map(String::as_str)).collect();
    ceph.order("mon set_location", &operands)
}

fn serve_metrics(ceph: &Ceph) -> Result {
    // From Ceph 18 on, the mgr leaves the daemons' counters to ceph-exporter unless it is told.
    ceph.tool(
        "ceph",
        &["config", "set", "mgr", "mgr/prometheus/exclude_perf_counters", "false", "--force"],
    )?;
    ceph.order("mgr module enable prometheus", &[])
}

/// Makes the pool and the object in which `ceph nfs export` keeps a service's exports.
fn prepare_exports(ceph: &Ceph, service: &str) -> Result {
    if items(&ceph.ask("osd pool ls", &[])?).all(|value| value != ".nfs") {
        // From Ceph 17 on, such a name needs the flag, and its refusal exits 0. 16 has no such flag.
        let create = "osd pool create .nfs 1";
        ceph.order_surely(create, &[]).or_else(|_| ceph.order(create, &[]))?;
    }
    ceph.order("osd pool application enable .nfs nfs", &[])?;
    let namespace = service.trim_start_matches("nfs.");
    let object = format!("conf-{service}");
    let rados =
        |verb| ceph.tool("rados", &["--pool=.nfs", "--namespace", namespace, verb, &object]);
    rados("stat").or_else(|_| rados("create")).map(drop)
}
