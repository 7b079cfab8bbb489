//! Makes the devices that fence through shared storage work without corosync.

use serde_json::{Value as Json, json};

use super::Cib;
use super::xml::{Element, id};
use crate::{Rank, text};

impl<'a> Cib<'a> {
    /// The outlet as Drover needs it, or `None` if the CIB lacks something for that.
    pub(super) fn fit_to_storage(
        &mut self,
        device: Element<'a>,
        uname: &str,
        mut outlet: Json,
    ) -> Option<Json> {
        let params = &outlet["params"];
        let fitted = match text(&outlet["agent"]) {
            "fence_sbd" => sbd(params),
            "fence_scsi" => scsi(params, uname),
            "fence_mpath" => mpath(params, uname),
            _ => return Some(outlet),
        };
        let name = id(device);
        match fitted {
            Ok(params) => outlet["params"] = params,
            Err(why) => {
                self.rank(Rank::Serious, device, format!("{name} is left out, as {why}"));
                return None;
            }
        }
        let advice = if outlet["agent"] == "fence_sbd" {
            "needs sbd to run on each host without Pacemaker; see docs/fencing.md"
        } else {
            "frees no address, so a service with one also needs a watchdog or a power switch"
        };
        self.note(device, format!("{name} {advice}"));
        Some(outlet)
    }
}

/// `external/sbd` has another name and another separator for its disks.
fn sbd(params: &Json) -> Result<Json, &'static str> {
    let disks = params["devices"].as_str().or(params["sbd_device"].as_str());
    let disks =
        disks.ok_or("it names no disk; give `fence_sbd` those of SBD_DEVICE as `devices`")?;
    let disks: Vec<_> =
        disks.split([';', ',']).map(str::trim).filter(|disk| !disk.is_empty()).collect();
    let mut params = without(params, &["sbd_device", "crashdump", "timeout_bypass"]);
    params["devices"] = json!(disks.join(","));
    Ok(params)
}

/// Without a `key` the agent asks corosync for one. A new key replaces the one that a host has.
fn scsi(params: &Json, uname: &str) -> Result<Json, &'static str> {
    if params["devices"].is_null() {
        return Err(
            "it names no disk; give `fence_scsi` those of the shared volume groups as `devices`",
        );
    }
    let mut params = without(params, &["plug", "port", "nodename", "key_value"]);
    if params["key"].is_null() {
        // The highest bit keeps the key from beginning with a zero, which sg_persist would not print.
        params["key"] = json!(format!("{:x}", drover_model::digest(uname.as_bytes()) | 1 << 63));
    }
    Ok(params)
}

/// The key must be the one in the host's multipath.conf, so none can be made up.
fn mpath(params: &Json, uname: &str) -> Result<Json, &'static str> {
    let mut keys = ["key", "plug", "port"].into_iter().filter_map(|name| params[name].as_str());
    let key = keys.find(|key| *key != uname).ok_or("it has no reservation key for some node")?;
    let mut params = without(params, &["plug", "port"]);
    params["key"] = json!(key);
    Ok(params)
}

fn without(params: &Json, names: &[&str]) -> Json {
    let all = params.as_object().into_iter().flatten();
    let kept = all.filter(|(name, _)| !names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
