//! Checks of one Service spec, down to but not into its resources.

use std::collections::BTreeSet;

use super::within::check_labels;
use super::{At, Report, TOP, placement, resource};
use crate::window::check_windows;
use crate::{
    Driver, OnFailure, Replicas, Resource, ResourceRole, Service, StopFailure, Takeover, Topology,
};

const MAX_REPLICAS: u32 = 100_000;
/// Each replica is probed and provisioned separately, and one record keeps track of them all.
const MAX_FAILOVER_REPLICAS: u32 = 1000;
/// A notice to all replicas must fit in one write.
const MAX_PROMOTABLE_REPLICAS: u32 = 16;
const MOST_FAULT_KINDS: usize = 32;

pub(super) fn check(service: &Service, report: &mut Report) {
    check_topology(service, report);
    check_counts(service, report);
    check_rollout(service, report);
    if service.endpoint.is_some_and(|endpoint| endpoint.port == Some(0)) {
        let help = "choose one from 1 to 65535";
        report.add(TOP.then(&"endpoint").then(&"port"), "0 is not a port", help);
    }
    placement::check_service(service, report);
    if let Some(original) = service.original_name.as_ref().filter(|original| {
        **original == service.name || original.split().0 != service.name.split().0
    }) {
        let message = format!("{original} cannot have been the name of {}", service.name);
        report.add(TOP.then(&"original_name"), message, "`drover rename` writes this key");
    }
    check_windows(&service.maintenance_windows, report);
    if service.survive.as_ref().is_some_and(|all| all.len() > MOST_FAULT_KINDS) {
        let message = format!("there are over {MOST_FAULT_KINDS} kinds of fault");
        report.add(TOP.then(&"survive"), message, "a pair includes each of its two");
    }
    let after: Vec<_> = service.after.iter().map(ToString::to_string).collect();
    report.no_repeats(TOP.then(&"after"), after.iter().map(String::as_str));
    for (index, name) in service
        .outlives
        .iter()
        .enumerate()
        .filter(|(_, name)| service.parents().all(|service| service != *name))
    {
        report.add(
            TOP.then(&"outlives").then(&index),
            format!("`{name}` is not in `after`"),
            "add it there too",
        );
    }
    report.no_repeats(TOP.then(&"children"), service.children.iter().map(AsRef::as_ref));
    check_resources(service, &service.resources, TOP, report);
    check_overrides(service, report);
    resource::check_among(service, report);
}

fn check_rollout(Service { rollout, ok_to_stop, .. }: &Service, report: &mut Report) {
    let at = TOP.then(&"rollout");
    for (key, count) in [("batch", rollout.batch), ("max_unavailable", rollout.max_unavailable)] {
        if count == Some(0) {
            report.add(
                at.then(&key),
                format!("`{key}` must be at least 1"),
                "with 0 no instance could ever stop",
            );
        }
    }
    report.above_zero(at, "deadline", rollout.deadline());
    ok_to_stop
        .iter()
        .for_each(|command| resource::check_command(command, TOP.then(&"ok_to_stop"), report));
}

fn check_topology(service: &Service, report: &mut Report) {
    use Topology::{Failover, Flex, Promotable};
    let placement = TOP.then(&"placement");
    let keys: [(bool, At, &str, &[Topology]); 7] = [
        (
            service.replicas.is_some(),
            TOP.then(&"replicas"),
            "replicas",
            &[Flex, Failover, Promotable],
        ),
        (
            service.placement.per_host.is_some(),
            placement.then(&"per_host"),
            "per_host",
            &[Flex, Failover],
        ),
        (
            !service.placement.dr_hosts.is_empty(),
            placement.then(&"dr_hosts"),
            "dr_hosts",
            &[Failover, Flex, Promotable],
        ),
        (
            service.placement.primary_rule.is_some(),
            placement.then(&"primary_where"),
            "primary_where",
            &[Promotable],
        ),
        (
            service.takeover != Takeover::default(),
            TOP.then(&"takeover"),
            "takeover",
            &[Failover, Promotable],
        ),
        (
            service.stop_failure == StopFailure::Fence,
            TOP.then(&"stop_failure"),
            "stop_failure: fence",
            &[Failover, Promotable],
        ),
        (
            service.on_failure != OnFailure::default(),
            TOP.then(&"on_failure"),
            "on_failure",
            &[Failover, Flex, Promotable],
        ),
    ];
    for (_, at, what, topologies) in
        keys.into_iter().filter(|entry| entry.0 && !entry.3.contains(&service.topology))
    {
        let help = format!("set `topology: {}`, or remove the key", crate::word(&topologies[0]));
        report.add(
            at,
            format!("`{what}` is not for a {} service", crate::word(&service.topology)),
            help,
        );
    }
    let promotes = service
        .resources
        .iter()
        .any(|resource| resource.role == ResourceRole::Promotable && !resource.disabled);
    if service.topology == Promotable && !promotes {
        report.add(
            TOP.then(&"topology"),
            "nothing of this service can be promoted",
            "give a `postgres` or `ocf` resource, or one with `commands.status`, `role: promotable`",
        );
    }
    // Its next copies could be put on other hosts than those with its data.
    if service.positioned_resource().is_some() && service.target() == 0 {
        let help = "to run none for a while, use `drover stop`";
        report.add(TOP.then(&"replicas"), "a replicated database needs at least one copy", help);
    }
    for (index, host) in service
        .placement
        .dr_hosts
        .iter()
        .enumerate()
        .filter(|(_, host)| service.placement.hosts.contains(host))
    {
        report.add(
            placement.then(&"dr_hosts").then(&index),
            format!("`{host}` is in `hosts` too"),
            "remove it from one",
        );
    }
    report.no_repeats(
        placement.then(&"dr_hosts"),
        service.placement.dr_hosts.iter().map(AsRef::as_ref),
    );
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
    let provisions = service.resources.iter().any(|resource| resource.provisions().is_some());
    let limit = match service.topology {
        Topology::Promotable => MAX_PROMOTABLE_REPLICAS,
        topology if topology == Topology::Failover || provisions => MAX_FAILOVER_REPLICAS,
        _ => MAX_REPLICAS,
    };
    if service.start_batch == Some(0) {
        report.add(
            TOP.then(&"start_batch"),
            "`start_batch` must be at least 1",
            "to start none, set `disabled: true`",
        );
    }
    if max > limit {
        let help = format!("the limit is {limit}");
        report.add(at, format!("{max} replicas are too many"), help);
    }
    if service.placement.per_host == Some(0) {
        let message = "`per_host` must be at least 1";
        let help = "to run none, set `replicas: 0`";
        report.add(TOP.then(&"placement").then(&"per_host"), message, help);
    }
}

fn check_overrides(service: &Service, report: &mut Report) {
    let list = TOP.then(&"overrides");
    for (index, entry) in service.overrides.iter().enumerate() {
        let at = list.then(&index);
        if entry.hosts.is_empty() && entry.labels.is_empty() && entry.instance.is_none() {
            report.add(
                at,
                "this override has no condition",
                "give it `hosts`, `labels` or `instance`",
            );
        }
        check_labels(&entry.labels, at.then(&"labels"), report);
        check_resources(service, &entry.resources, at, report);
        for (index, resource) in entry.resources.iter().enumerate() {
            let (message, help) =
                match service.resources.iter().find(|usual| usual.name == resource.name) {
                    None => (
                        format!("the service has no resource `{}`", resource.name),
                        "list it under `resources`, with `disabled: true` if it is for here alone",
                    ),
                    Some(usual)
                        if (usual.role, usual.standby) != (resource.role, resource.standby) =>
                    {
                        (
                            "an override cannot change `role` or `standby`".to_owned(),
                            "repeat those of the resource that it replaces",
                        )
                    }
                    Some(usual) if usual.reports_position() != resource.reports_position() => (
                        "all copies must report their positions, or none".to_owned(),
                        "repeat the driver and the `commands` of the resource that it replaces",
                    ),
                    Some(_) => continue,
                };
            report.add(at.then(&"resources").then(&index).then(&"name"), message, help);
        }
    }
}

/// Checks how the resource fits among the others of its service.
fn check_part(service: &Service, resource: &Resource, at: At, report: &mut Report) {
    let mut earlier = service.resources.iter().take_while(|other| other.name != resource.name);
    let is_first = earlier.clone().all(|resource| resource.standby || resource.disabled);
    let (key, message, help) = match resource.role {
        ResourceRole::Promotable | ResourceRole::Primary
            if service.topology != Topology::Promotable =>
        {
            (
                "role",
                "`role` is only for a promotable service",
                "set `topology: promotable`, or remove the key",
            )
        }
        ResourceRole::Promotable
            if !(matches!(resource.driver, Driver::Ocf(_)) || resource.reports_position()) =>
        {
            (
                "role",
                "only a `postgres` or `ocf` resource, or one with `commands.status`, can be promoted",
                "for one that follows the primary, write `role: primary`",
            )
        }
        ResourceRole::Promotable
            if earlier.clone().any(|other| {
                other.role == ResourceRole::Promotable
                    && (other.reports_position() || resource.reports_position())
            }) =>
        {
            (
                "role",
                "a resource that reports its position must be the only promotable one",
                "give each a service of its own",
            )
        }
        ResourceRole::Promotable if resource.optional => {
            ("optional", "a promotable resource is vital", "remove the key")
        }
        ResourceRole::Promotable | ResourceRole::Primary if resource.standby => {
            ("standby", "a standby resource has no role", "remove one of the keys")
        }
        _ if resource.standby && !is_first => (
            "standby",
            "standby resources start before the others",
            "move it to the top of `resources`",
        ),
        _ if resource.standby && resource.shared => {
            ("shared", "each host has a standby resource of its own", "remove one of the keys")
        }
        _ if resource.promotes_each_copy()
            && (!matches!(service.topology, Topology::Span | Topology::Flex)
                || service.per_host() > 1) =>
        {
            (
                "ocf",
                "`promote` is for a span or flex service with one copy on a host",
                "for a single primary, write `topology: promotable` and `role: promotable` instead",
            )
        }
        _ if resource.migrates()
            && (service.topology != Topology::Failover || resource.standby) =>
        {
            ("ocf", "only the instance of a failover service migrates live", "remove `migrate`")
        }
        _ if resource.migrates() && !is_first => (
            "ocf",
            "the resources before this one cannot be on two hosts during a migration",
            "make them `standby`, or list them after it",
        ),
        role if earlier.any(|other| {
            Some(&other.name) == resource.inside.as_ref()
                && (other.role, other.standby) != (role, resource.standby)
        }) =>
        {
            ("inside", "its container has another `role` or `standby`", "give both the same")
        }
        _ => return,
    };
    report.add(at.then(&key), message, help);
}

fn check_resources(service: &Service, resources: &[Resource], parent: At, report: &mut Report) {
    let list = parent.then(&"resources");
    let mut names = BTreeSet::new();
    let mut addresses = BTreeSet::new();
    for (index, resource) in resources.iter().enumerate() {
        let at = list.then(&index);
        check_part(service, resource, at, report);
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
