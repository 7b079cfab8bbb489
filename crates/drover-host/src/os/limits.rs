//! Limits on CPU and memory, through whichever version of cgroups has each controller.

use std::fs::File;
use std::io;

use drover_model::{Amount, Failure, Limits};

use super::cgroup::Cgroup;
use crate::failure::hard;

/// In microseconds. It is the kernel's default.
const PERIOD: u64 = 100_000;

/// Sets the limits on the cgroups at `path`, and returns their entrances.
pub fn impose(path: &str, limits: &Limits) -> Result<Vec<File>, Failure> {
    let impose = |(controller, amount)| {
        impose_one(path, controller, amount)
            .map_err(|error| hard(format!("cannot limit its {controller}: {error}")))
    };
    given(limits).map(impose).collect()
}

/// Removes the version 1 cgroups that `impose` made, if they are empty.
pub fn prune(path: &str, limits: &Limits) {
    let cgroups = given(limits).filter_map(|(controller, _)| Cgroup::legacy(controller, path));
    cgroups.for_each(|cgroup| cgroup.prune());
}

fn given(limits: &Limits) -> impl Iterator<Item = (&'static str, Amount)> {
    let all = [("cpu", limits.cpu), ("memory", limits.memory)];
    all.into_iter().filter_map(|(controller, amount)| Some((controller, amount?)))
}

fn impose_one(path: &str, controller: &str, amount: Amount) -> io::Result<File> {
    let unified = Cgroup::at(path).filter(|cgroup| cgroup.offers(controller));
    let is_unified = unified.is_some();
    let cgroup = unified.or_else(|| Cgroup::legacy(controller, path));
    let cgroup =
        cgroup.ok_or_else(|| io::Error::other("this host offers no such cgroup controller"))?;
    let entrance =
        cgroup.entrance().ok_or_else(|| io::Error::other("the daemon may not make cgroups"))?;
    if is_unified {
        cgroup.enable(controller)?;
    }
    let quota = amount.0.saturating_mul(PERIOD / 1000);
    match (controller, is_unified) {
        ("cpu", true) => cgroup.set("cpu.max", format!("{quota} {PERIOD}")),
        ("cpu", false) => cgroup.set("cpu.cfs_quota_us", quota),
        (_, true) => cgroup.set("memory.max", amount.count()),
        (_, false) => cgroup.set("memory.limit_in_bytes", amount.count()),
    }?;
    Ok(entrance)
}
