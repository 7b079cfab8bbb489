//! Says what a verdict rests on that neither the specs nor the cluster's events could tell.

use drover_model::{FenceKind, FenceMethod, ServiceName, Topology};

use super::cases::required_levels;
use crate::Subject;
use crate::rehearsal::{Domain, OUTSIDE_CONTROLLER, Rehearsal, device_name, needs_provisioning};
use crate::report::some_of;
use crate::times::{ASSUMED_ACTION, ASSUMED_FENCE, ASSUMED_POISON_PILL};

pub fn of(base: &Rehearsal, subject: &Subject) -> Vec<String> {
    let times = &subject.times;
    let specs = base.specs();
    let mut all = Vec::new();
    let mut add = |text: &str, subjects: Vec<String>| {
        all.extend((!subjects.is_empty()).then(|| format!("{text}: {}", some_of(&subjects))));
    };
    let services = |is_it: &dyn Fn(&ServiceName) -> bool| {
        Vec::from_iter(base.running().filter(|name| is_it(name)).map(ToString::to_string))
    };
    let is_promotable = |name: &ServiceName| specs.services[name].topology == Topology::Promotable;
    add(
        &format!("a start takes {ASSUMED_ACTION}"),
        services(&|name| !times.starts.contains_key(name)),
    );
    add(
        &format!("a promotion takes {ASSUMED_ACTION}"),
        services(&|name| is_promotable(name) && !times.promotions.contains_key(name)),
    );
    add(
        &format!("a stop takes {ASSUMED_ACTION}"),
        services(&|name| !times.stops.contains_key(name)),
    );
    add(
        "`drover provision` has run",
        services(&|name| subject.is_provisioned && needs_provisioning(&specs.services[name])),
    );

    let hosts = specs.hosts.values();
    let devices = hosts.flat_map(|host| {
        host.fence.iter().flat_map(FenceMethod::devices).map(|device| (&host.name, device))
    });
    let devices: Vec<_> = devices.collect();
    let distinct = |names: &mut dyn Iterator<Item = String>| {
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    };
    let fence = times.fences.values().max().unwrap_or(&ASSUMED_FENCE);
    let unmeasured = devices.iter().filter(|(host, _)| !times.fences.contains_key(*host));
    add(
        &format!("a fence takes {fence}"),
        distinct(&mut unmeasured.map(|(host, _)| host.to_string())),
    );
    let pills = devices
        .iter()
        .filter(|(_, device)| times.fences.is_empty() && device.kind() == FenceKind::PoisonPill);
    add(
        &format!("sbd's `msgwait` is {ASSUMED_POISON_PILL}"),
        distinct(&mut pills.map(|(host, _)| host.to_string())),
    );
    for hosts in specs.shared_outlets().values() {
        add(
            "one outlet feeds all the hosts that name it",
            hosts.iter().map(ToString::to_string).collect(),
        );
    }
    let is_of_hosts =
        |level: &String| specs.hosts.values().any(|host| host.location.contains_key(level));
    for level in required_levels(specs).into_iter().filter(is_of_hosts) {
        let hosts = specs.hosts.values().filter(|host| host.name.as_str() != OUTSIDE_CONTROLLER);
        let outside = hosts.filter(|host| !host.location.contains_key(&level));
        add(
            &format!("a host with no `{level}` in its `location` outlasts every {level}"),
            outside.map(|host| host.name.to_string()).collect(),
        );
    }
    add("every hook passes", specs.hooks.keys().map(ToString::to_string).collect());
    if Domain::all(specs).iter().any(|domain| !domain.is_host()) {
        let unplaced =
            devices.iter().filter(|(_, device)| device.location.is_empty() && !device.is_bmc());
        add(
            "a fence device without a `location` outlasts every domain",
            distinct(&mut unplaced.map(|(host, device)| device_name(host, device))),
        );
        let pools = specs.pools.values().filter(|pool| pool.shared && pool.location.is_empty());
        add(
            "a pool without a `location` outlasts every domain",
            pools.map(|pool| pool.name.to_string()).collect(),
        );
    }
    if !devices.is_empty() {
        all.push(
            "a dead fence device takes its `timeout` to fail, or 30s at most with ipmitool".into(),
        );
    }
    if base.sim().ids.keys().any(|host| host.as_str() == OUTSIDE_CONTROLLER) {
        all.push("the control hosts are elsewhere and never fail, as no Host has a `status.role` that votes".into());
    }
    all
}
