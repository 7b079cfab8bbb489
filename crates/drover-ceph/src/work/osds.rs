//! Takes an OSD out of the cluster.
//!
//! Invariant: an OSD is destroyed only when Ceph finds that safe, or, with `--force`, when every
//! placement group is active without it.

use std::time::Duration;

use drover_import::{items, text};
use drover_model::{HostState, Operation, State};
use serde_json::Value as Json;

use super::{Worker, again};
use crate::admin::Ceph;
use crate::errors::{Result, failed, not_yet, refused};
use crate::state::{Daemon, Removal, own, record};
use crate::task::Task;

fn entry<'a>(list: &'a Json, key: &str, osd: &Daemon) -> Option<&'a Json> {
    items(list)
        .find(|value| value[key].as_u64().is_some() && value[key].as_u64() == osd.id.parse().ok())
}

impl Worker<'_> {
    fn removal(&self, name: &str) -> Result<&Removal> {
        self.state
            .removals
            .get(name)
            .ok_or_else(|| failed(format!("the removal of {name} was stopped")))
    }

    pub(super) fn drain(&self, name: &str) -> Result {
        let ceph = self.ceph()?;
        let osd = self.state.daemon(name)?;
        let removal = self.removal(name)?;
        let tree = ceph.ask("osd tree", &[])?;
        let weight =
            entry(&tree["nodes"], "id", osd).and_then(|value| value["crush_weight"].as_f64());
        // The weight is recorded first, so that stopping the removal can restore it.
        if removal.weight.is_none() && weight.is_some() {
            self.drover.store(vec![record(
                &format!("removal.{name}"),
                &Removal { weight, ..removal.clone() },
            )?])?;
            return again();
        }
        match weight {
            None => Ok(()),
            Some(_) if removal.replace => ceph.order("osd out", &[&osd.id]),
            Some(_) => ceph.order("osd crush reweight", &[name, "0"]),
        }
    }

    pub(super) fn undrain(&self, name: &str) -> Result {
        let Some(removal) = self.state.removals.get(name) else { return Ok(()) };
        let ceph = self.ceph()?;
        if let Some(weight) = removal.weight {
            ceph.order("osd crush reweight", &[name, &weight.to_string()])?;
        }
        ceph.order("osd in", &[name])?;
        self.delete_record(&format!("removal.{name}"))
    }

    pub(super) fn await_empty(&self, name: &str) -> Result {
        let ceph = self.ceph()?;
        let osd = self.state.daemon(name)?;
        match self.removal(name)?.force {
            _ if !self.is_live(&ceph, osd)? => Ok(()),
            true => ceph.ok_to_stop("osd", &[&osd.id]),
            false => safe_to_destroy(&ceph, osd),
        }
    }

    /// Whether Ceph still has this very OSD.
    fn is_live(&self, ceph: &Ceph, osd: &Daemon) -> Result<bool> {
        let map = ceph.ask("osd dump", &[])?;
        let uuid = osd.osd.as_ref().map(|osd| &*osd.uuid);
        Ok(entry(&map["osds"], "osd", osd).is_some_and(|value| value["uuid"].as_str() == uuid))
    }

    pub(super) fn finish(&self, name: &str) -> Result {
        let Some(osd) = self.state.daemons.get(name) else { return Ok(()) };
        let scrub =
            Task::Scrub { host: osd.host.clone(), osd: Some(osd.clone().into()), zap: None };
        let mut tasks = vec![Task::Purge(osd.clone())];
        tasks.extend(
            self.state
                .hosts
                .get(&osd.host)
                .filter(|member| member.state == HostState::Up)
                .map(|_| scrub),
        );
        tasks.extend(Task::retirement(&self.state, osd));
        self.drover.submit(self.state.job(&format!("osd purge {}", osd.id), &tasks)?)
    }

    pub(super) fn purge(&self, osd: &Daemon) -> Result {
        let ceph = self.ceph()?;
        let name = osd.name();
        let removal = self.removal(&name)?;
        if !self.is_live(&ceph, osd)? {
            return Ok(());
        }
        let is_up =
            self.state.hosts.get(&osd.host).is_some_and(|member| member.state == HostState::Up);
        if is_up && self.state.state(osd) != Some(State::Stopped) {
            // The OSD may have gained data since the last check.
            self.await_empty(&name)?;
            self.force(Operation::Stop { service: own(&name)? })?;
            return again();
        }
        ceph.order("osd down", &[&osd.id])?;
        if removal.force {
            // OSDs report on their placement groups every five seconds.
            std::thread::sleep(Duration::from_secs(10));
            let status = ceph.ask("status", &[])?;
            let mut states =
                items(&status["pgmap"]["pgs_by_state"]).map(|value| text(&value["state_name"]));
            if let Some(state) = states.find(|state| {
                !state.contains("active") || state.contains("stale") || state.contains("unfound")
            }) {
                let why = format!(
                    "without {name} a placement group is {state}, so it may hold the last copy"
                );
                return Err(
                    refused(why).help(format!("start it with `drover ceph daemon start {name}`"))
                );
            }
        } else {
            safe_to_destroy(&ceph, osd)?;
        }
        ceph.order("osd unset-group noout", &[&name])?;
        ceph.order_surely(
            if removal.replace { "osd destroy-actual" } else { "osd purge-actual" },
            &[&osd.id],
        )
    }
}

fn safe_to_destroy(ceph: &Ceph, osd: &Daemon) -> Result {
    // With JSON output, `safe-to-destroy` exits 0 whatever it finds.
    ceph.tool("ceph", &["osd", "safe-to-destroy", &osd.id]).map(drop).map_err(not_yet)
}
