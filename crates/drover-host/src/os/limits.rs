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
    for_each(limits, |controller, amount| impose_one(path, controller, amount))
}

/// For limits that another program sets: fails unless the kernel could enforce them.
pub fn ensure_possible(limits: &Limits) -> Result<(), Failure> {
    for_each(limits, |controller, _| find("", controller)).map(drop)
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

fn for_each<T>(
    limits: &Limits,
    work: impl Fn(&str, Amount) -> io::Result<T>,
) -> Result<Vec<T>, Failure> {
    let attempt = |(controller, amount)| {
        work(controller, amount)
            .map_err(|error| hard(format!("cannot limit its {controller}: {error}")))
    };
    given(limits).map(attempt).collect()
}

/// The cgroup at `path` that has the controller, and whether that is one of version 2.
fn find(path: &str, controller: &str) -> io::Result<(Cgroup, bool)> {
    let unified =
        Cgroup::own(path).filter(|cgroup| cgroup.offers(controller)).map(|cgroup| (cgroup, true));
    let found = unified.or_else(|| Some((Cgroup::legacy(controller, path)?, false)));
    found.ok_or_else(|| io::Error::other("this host offers no such cgroup controller"))
}

fn impose_one(path: &str, controller: &str, amount: Amount) -> io::Result<File> {
    let (cgroup, is_unified) = find(path, controller)?;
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
