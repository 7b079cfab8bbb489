//! Founds a cluster or takes one over, and makes mons.

use std::os::unix::net::UnixStream;

use drover_host::has_systemd;
use drover_import::{items, text};
use rustix::process::{Signal, kill_process};
use serde_json::Value as Json;

use super::Worker;
use super::daemons::set_aside;
use crate::admin::{HELPER, keyring};
use crate::errors::{Result, cannot, failed, not_yet, refused};
use crate::host::{make_folder, write_private};
use crate::install::Install;
use crate::keys::{HELPER_CAPS, Keys};
use crate::state::{Daemon, Settings, record, secret};
use crate::version;

const DEFAULT_RULE: &str = "replicated_rule";

/// Stops and masks a unit that is active or enabled. `systemctl` applies a verb to that unit.
pub fn retire_unit(mut systemctl: impl FnMut(&str) -> Result) -> Result {
    if systemctl("is-active").is_err() && systemctl("is-enabled").is_err() {
        return Ok(());
    }
    // Not `mask --now`: a masked unit has lost its ExecStop, by which cephadm's ends its container.
    systemctl("stop")?;
    // The unit is masked, because `ceph-volume` would enable it again at the next boot.
    systemctl("mask")
}

/// Fails if the active mgr has tried to load what `ceph orch` needs, and could not.
pub fn module_fault(mgr_map: &Json) -> Result {
    let is_needed = |module: &&Json| ["orchestrator", "drover"].contains(&text(&module["name"]));
    let mut needed = items(&mgr_map["available_modules"]).filter(is_needed);
    let Some(broken) = needed.find(|module| module["can_run"] == false) else { return Ok(()) };
    let [name, why] = ["name", "error_string"].map(|key| text(&broken[key]));
    let help = if why.contains("PyO3") {
        "this build's Python libraries do not work in a mgr, as in Debian 13; use a container image with --image"
    } else {
        "mend that on its host, restart the mgr, and run this again"
    };
    let mgr = text(&mgr_map["active_name"]);
    Err(failed(format!("mgr.{mgr} cannot load its module `{name}`: {why}")).help(help))
}

impl Worker<'_> {
    pub(super) fn preflight(&self, install: &Install) -> Result {
        version::ensure_supported(install.version()?.0)?;
        ["ceph-mon", "ceph-mgr"]
            .iter()
            .try_for_each(|text| install.tool(&[text, "--version"]).map(drop))?;
        let taken = ["/etc/ceph/ceph.conf", "/etc/ceph/ceph.client.admin.keyring"];
        match taken.iter().find(|text| std::path::Path::new(text).exists()) {
            Some(path) => Err(refused(format!("{path} is another cluster's"))
                .help("take that over with `drover ceph adopt`, or move the file away")),
            None => Ok(()),
        }
    }

    pub(super) fn make_keys(&self) -> Result {
        let mut keys = Keys::given()?;
        if !keys.admin.is_empty() {
            return Ok(());
        }
        let new_key = || self.state.settings.install.tool(&["ceph-authtool", "--gen-print-key"]);
        keys.set_founders(new_key()?.trim(), new_key()?.trim());
        // The first mon needs the helper's keyring before it could hand one out.
        keys.helper = keyring(HELPER, new_key()?.trim(), &HELPER_CAPS);
        keys.founding += &keys.helper;
        self.drover.store(vec![keys.as_spec()?])
    }

    pub(super) fn make_mon(&mut self, daemon: &Daemon) -> Result {
        if self.state.daemons.contains_key(&daemon.name()) {
            return Ok(());
        }
        let vector = daemon.vector.clone().unwrap_or_default();
        if self.state.mon_host().is_empty() {
            self.state.settings.seeds.push(vector.clone());
        }
        // The store of a former mon would make this one think that it had been removed.
        set_aside(&daemon.data)?;
        make_folder(&daemon.data)?;
        let ceph = self.ceph()?;
        let data = daemon.data.display().to_string();
        let config = ceph.file("config");
        let keyring = ceph.file("keyring");
        let words =
            ["ceph-mon", "--mkfs", "--id", &daemon.id, "--conf", &config, "--keyring", &keyring];
        let more = ["--mon-data", &data, "--public-addrv", &vector, "--default-log-to-file=false"];
        daemon.install.tool(&[&words[..], &more].concat()).map(drop)
    }

    pub(super) fn settle(&self) -> Result {
        let ceph = self.ceph()?;
        let mut keys = Keys::given()?;
        keys.helper = keyring(HELPER, &ceph.authorize(HELPER, &HELPER_CAPS)?, &HELPER_CAPS);
        write_private(ceph.file("options"), &keys.options)?;
        let left =
            ceph.tool("ceph", &["config", "assimilate-conf", "-i", &ceph.file("options")])?;
        self.apply_founding_options(&left)?;
        if items(&ceph.ask("mgr dump", &[])?["modules"]).any(|value| value == "cephadm") {
            ceph.order("mgr module disable cephadm", &[])?;
        }
        let entity = "client.bootstrap-osd";
        let found = ceph.ask("auth get", &[entity]).or_else(|_| {
            ceph.ask("auth get-or-create", &[entity, "mon", "allow profile bootstrap-osd"])
        })?;
        let bootstrap = keyring(entity, text(&found[0]["key"]), &[]);
        self.drover
            .store(vec![keys.as_spec()?, secret("bootstrap-osd", &[("keyring", &bootstrap)])?])
    }

    /// The first mon reads some options only as it makes its first map, which is before it can be
    /// given any. So they are put into the map, unless the cluster is already in use. `left` is
    /// what `assimilate-conf` prints, which has such options as it does not store them.
    fn apply_founding_options(&self, left: &str) -> Result {
        let ceph = self.ceph()?;
        let map = ceph.ask("osd dump", &[])?;
        if items(&map["osds"]).chain(items(&map["pools"])).next().is_some() {
            return Ok(());
        }
        for (name, value) in left.lines().filter_map(|line| line.split_once('=')) {
            let value = value.trim();
            match name.trim() {
                "mon_osd_full_ratio" => ceph.order("osd set-full-ratio", &[value])?,
                "mon_osd_backfillfull_ratio" => {
                    ceph.order("osd set-backfillfull-ratio", &[value])?
                }
                "mon_osd_nearfull_ratio" => ceph.order("osd set-nearfull-ratio", &[value])?,
                "mon_osd_initial_require_min_compat_client" => {
                    ceph.order("osd set-require-min-compat-client", &[value])?
                }
                "osd_crush_chooseleaf_type" => {
                    let crush = ceph.ask("osd crush dump", &[])?;
                    let level = items(&crush["types"])
                        .find(|level| level["type_id"].as_u64() == value.parse().ok());
                    let level =
                        level.ok_or_else(|| refused(format!("CRUSH has no level {value}")))?;
                    ceph.order("osd crush rule rm", &[DEFAULT_RULE])?;
                    ceph.order(
                        "osd crush rule create-replicated",
                        &[DEFAULT_RULE, "default", text(&level["name"])],
                    )?
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn backend(&self) -> Result {
        let ceph = self.ceph()?;
        // A mgr restarts for a new module, and then answers nothing for a while.
        if ceph
            .ask("orch status", &[])
            .is_ok_and(|value| value["backend"] == "drover" && value["available"] == true)
        {
            return Ok(());
        }
        module_fault(&ceph.ask("mgr dump", &[]).map_err(not_yet)?)?;
        ceph.order("mgr module enable drover", &[]).map_err(not_yet)?;
        // `ceph orch set backend` accepts only Ceph's own backends.
        ceph.tool(
            "ceph",
            &["config", "set", "mgr", "mgr/orchestrator/orchestrator", "drover", "--force"],
        )?;
        Err(not_yet("the mgr is loading the module"))
    }

    pub(super) fn match_release(&self) -> Result {
        let install = &self.state.settings.install;
        let has = install.version()?.0;
        version::ensure_same_release(install, has, &self.ceph()?.ask("versions", &[])?)
    }

    /// Ends a daemon that something else has started.
    pub(super) fn release(&self, daemon: &Daemon) -> Result {
        if self.state.daemons.contains_key(&daemon.name()) {
            return Ok(());
        }
        let fsid = &self.state.settings.fsid;
        let name = daemon.name();
        let units = [
            format!("ceph-{}@{}.service", daemon.kind, daemon.id),
            format!("ceph-{fsid}@{name}.service"),
        ];
        for unit in units.iter().filter(|_| has_systemd()) {
            retire_unit(|verb| Install::default().tool(&["systemctl", verb, unit]).map(drop))?;
        }
        let sockets = [daemon.socket(), format!("/run/ceph/{fsid}/ceph-{name}.asok")];
        if let Some(stream) = sockets.iter().find_map(|socket| UnixStream::connect(socket).ok()) {
            let holder = rustix::net::sockopt::socket_peercred(&stream)
                .map_err(cannot(format!("find {name}")))?;
            kill_process(holder.pid, Signal::TERM).map_err(cannot(format!("stop {name}")))?;
            return Err(not_yet(format!("{name} is stopping")));
        }
        Ok(())
    }

    pub(super) fn adopted(&self) -> Result {
        let settings = Settings { seeds: Vec::new(), ..self.state.settings.clone() };
        self.drover.store(vec![record("cluster", &settings)?])
    }
}
