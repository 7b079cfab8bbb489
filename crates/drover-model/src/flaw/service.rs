//! Checks of one Service spec, down to but not into its resources.

use std::collections::BTreeSet;

use super::{Report, TOP, placement, resource};
use crate::{Driver, Replicas, Service, StopFailure, Takeover, Topology};

const MAX_REPLICAS: u32 = 100_000;

pub(super) fn check(service: &Service, report: &mut Report) {
    check_topology(service, report);
    check_counts(service, report);
    placement::check_service(service, report);
    let after: Vec<_> = service.after.iter().map(ToString::to_string).collect();
    report.no_repeats(TOP.then(&"after"), after.iter().map(String::as_str));
    check_resources(service, report);
}

fn check_topology(service: &Service, report: &mut Report) {
    let mut only_for = |topology: &str, at, what: &str| {
        let help = format!("set `topology: {topology}`, or remove the key");
        report.add(at, format!("`{what}` is only for a {topology} service"), help);
    };
    let placement = TOP.then(&"placement");
    if service.topology != Topology::Flex {
        if service.replicas.is_some() {
            only_for("flex", TOP.then(&"replicas"), "replicas");
        }
        if service.placement.per_host.is_some() {
            only_for("flex", placement.then(&"per_host"), "per_host");
        }
    }
    if service.topology != Topology::Failover {
        if service.takeover != Takeover::default() {
            only_for("failover", TOP.then(&"takeover"), "takeover");
        }
        if service.stop_failure == StopFailure::Fence {
            only_for("failover", TOP.then(&"stop_failure"), "stop_failure: fence");
        }
    }
}

fn check_counts(service: &Service, report: &mut Report) {
    let at = TOP.then(&"replicas");
    let (min, target, max) = match service.replicas {
        Some(Replicas::Range { min, target, max }) => (min, target, max),
        _ => (service.target(), service.target(), service.target()),
    };
    if min > target || target > max {
        let message = format!("min {min}, target {target} and max {max} are out of order");
        report.add(at, message, "keep min <= target <= max");
    }
    if max > MAX_REPLICAS {
        let help = format!("the limit is {MAX_REPLICAS}");
        report.add(at, format!("{max} replicas are too many"), help);
    }
    if service.placement.per_host == Some(0) {
        let (message, help) = ("`per_host` must be at least 1", "to run none, set `replicas: 0`");
        report.add(TOP.then(&"placement").then(&"per_host"), message, help);
    }
}

fn check_resources(service: &Service, report: &mut Report) {
    let list = TOP.then(&"resources");
    let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    for (index, resource) in service.resources.iter().enumerate() {
        let at = list.then(&index);
        if !names.insert(&resource.name) {
            let message = format!("two resources are named `{}`", resource.name);
            report.add(at.then(&"name"), message, "rename one");
        }
        if let Driver::Ip(ip) = &resource.driver
            && !addresses.insert(ip.address.addr())
        {
            let message = format!("two resources hold the address {}", ip.address.addr());
            report.add(at.then(&"ip").then(&"address"), message, "remove one");
        }
        resource::check(resource, at, report);
    }
}
