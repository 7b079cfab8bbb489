//! Checks that a boot gets work only while its path to storage is open, and that a cut lasts.

use drover_core::protocol::Grant;
use drover_model::{Epoch, FenceKind, FenceMethod, Specs};

use super::overlap;
use crate::simulation::{Id, Simulation};
use crate::{devices, paths, store};

const INVARIANT: &str = "a cut path stays cut";

/// A restore may forget a cut.
fn was_restored(sim: &Simulation) -> bool {
    store::is_before_the_restore(sim, Epoch(0))
}

/// Whether the host has needed unfencing under every version of the specs, and its path is closed.
pub fn is_shut_out(sim: &Simulation, host: Id) -> bool {
    let has_path = |specs: &Specs| {
        let spec = specs.hosts.get(sim.machines[host].name());
        let mut all = spec.into_iter().flat_map(|spec| &spec.fence).flat_map(FenceMethod::devices);
        all.any(|device| devices::true_kind(device) == FenceKind::Path)
    };
    !paths::is_open(sim, host) && sim.oracle.history.iter().all(has_path)
}

/// Call before a grant lands. `issued` is the highest epoch before that write.
pub fn audit_grant(sim: &mut Simulation, grant: &Grant, issued: Epoch) {
    let host = sim.ids[&grant.host];
    let is_new = grant.epoch > issued && !grant.is_stopping();
    let is_for_this_boot = grant.boot == sim.machines[host].boot_id();
    if is_new && is_for_this_boot && is_shut_out(sim, host) && !was_restored(sim) {
        sim.violate(INVARIANT, format!("{} gets a grant while its path is closed", grant.host));
    }
}

/// Call before the store records that the host is cut off.
pub fn note_cut(sim: &mut Simulation, host: Id) {
    if paths::is_severed(sim, host) {
        sim.oracle.cut_off.insert((host, sim.machines[host].boot));
    }
}

/// Call when a path that was closed in this boot is opened.
pub fn audit_reopening(sim: &mut Simulation, host: Id) {
    if was_restored(sim) {
        return;
    }
    overlap::withdraw_path_excuse(sim, host);
    if sim.oracle.cut_off.contains(&(host, sim.machines[host].boot)) {
        let name = sim.machines[host].name();
        sim.violate(INVARIANT, format!("{name} is let back in without a reboot"));
    } else {
        sim.reach("a path that a failed attempt closed is opened again");
    }
}
