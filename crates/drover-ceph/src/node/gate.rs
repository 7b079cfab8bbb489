//! Asks Ceph whether the daemons that a job is about to stop on this host may stop.

use std::collections::BTreeMap;
use std::fs;

use serde::de::IgnoredAny;

use crate::errors::{Result, refused};
use crate::host::{RUN, variable};
use crate::state::{Daemon, NAMESPACE};

pub fn gate(is_alone: bool) -> Result {
    let operation = variable("DROVER_OPERATION");
    let is_host_wide = operation.starts_with("host.");
    if variable("DROVER_ACCEPT_RISK") == "true" || (is_alone && !is_host_wide) {
        return Ok(());
    }
    let objects: BTreeMap<String, IgnoredAny> =
        serde_json::from_str(&variable("DROVER_BEFORE")).unwrap_or_default();
    let services = objects.into_keys().chain([variable("DROVER_SERVICE")]);
    let ours = format!("{NAMESPACE}/");
    let named: Vec<_> =
        services.filter_map(|service| Some(service.rsplit_once(&ours)?.1.to_owned())).collect();
    let folders = fs::read_dir(RUN).into_iter().flatten().flatten();
    let local = folders.filter_map(|entry| Daemon::here(entry.file_name().to_str()?).ok());
    let alive: Vec<_> = local.filter(Daemon::is_alive).collect();
    let together =
        if is_host_wide { alive.iter().map(Daemon::name).collect() } else { named.clone() };
    for daemon in alive.iter().filter(|daemon| daemon.is_gated() && named.contains(&daemon.name()))
    {
        if (&*operation, &*daemon.kind) == ("host.drain", "osd") {
            let help = format!("run `drover ceph host drain {}` first", daemon.host);
            return Err(refused(format!("{} still holds data", daemon.name())).help(help));
        }
        let ids =
            together.iter().filter_map(|text| text.strip_prefix(&daemon.kind)?.strip_prefix('.'));
        daemon.helper()?.ok_to_stop(&daemon.kind, &ids.collect::<Vec<_>>())?;
    }
    Ok(())
}
