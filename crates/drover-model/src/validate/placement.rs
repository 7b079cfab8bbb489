//! Checks of what one spec, of any kind, says about placement.

use super::within::{check_keys, check_labels};
use super::{At, Report, TOP};
use crate::{Amounts, Group, Host, PlacementSettings, Policy, Service, Size, Topology};

const LONGEST_PATTERN: usize = 255;

pub(super) fn check_service(service: &Service, report: &mut Report) {
    let (placement, at) = (&service.placement, TOP.then(&"placement"));
    check_keys(service.needs.keys(), TOP.then(&"needs"), report);
    check_labels(&placement.labels, at.then(&"labels"), report);
    report.no_repeats(at.then(&"hosts"), placement.hosts.iter().map(AsRef::as_ref));
    report.no_repeats(TOP.then(&"groups"), service.groups.iter().map(AsRef::as_ref));
    let is_sound = |text: &str| text.len() <= LONGEST_PATTERN && glob::Pattern::new(text).is_ok();
    if let Some(pattern) = placement.pattern.as_ref().filter(|text| !is_sound(text)) {
        let help = "write up to 255 characters, with `*`, `?` and ranges such as `[1-4]`";
        report.is_not(at.then(&"pattern"), pattern, "a pattern", help);
    }
    if let Some(period) = placement.giveback_after {
        report.above_zero(at, "giveback_after", period);
        if placement.hosts.is_empty()
            || placement.policy.is_some_and(|policy| policy != Policy::Order)
            || service.topology == Topology::Span
        {
            let help = "it needs `hosts` with the policy `order`, in a service that is not `span`";
            report.add(at.then(&"giveback_after"), "no host is better than another", help);
        }
    }
    for (key, names) in placement.one_way() {
        report.no_repeats(at.then(&key), names.iter().map(AsRef::as_ref));
        if service.topology == Topology::Span && !names.is_empty() {
            report.add(at.then(&key), format!("a span service cannot have `{key}`"), "use labels");
        } else if key != "requires" && names.contains(&service.name) {
            let help = "use `per_host` or a Group for its own instances";
            report.add(at.then(&key), format!("`{key}` names the service itself"), help);
        }
    }
    let only_books = service.topology == Topology::Failover
        && service.resources.is_empty()
        && service.after.is_empty()
        && !service.evictable;
    if service.machine.is_some() && !only_books {
        let help = "remove `topology`, `resources`, `after` and `evictable`";
        report.add(TOP, "a machine is one instance that another system runs", help);
    }
}

pub(super) fn check_host(host: &Host, report: &mut Report) {
    check_keys(host.capacity.keys(), TOP.then(&"capacity"), report);
    check_shares(&host.reserved, &host.overcommit, TOP, report);
    for (name, reserved) in &host.reserved {
        if let Some(capacity) = host.capacity.get(name).filter(|capacity| *capacity < reserved) {
            let message = format!("{reserved} is reserved of a capacity of {capacity}");
            report.add(TOP.then(&"reserved").then(name), message, "reserve less");
        }
    }
    if host.down && !host.agentless {
        let help = "Drover itself finds out whether a host with an agent is up";
        report.add(TOP.then(&"down"), "`down` is only for an agentless host", help);
    }
}

fn check_shares(reserved: &Amounts, overcommit: &Amounts, at: At, report: &mut Report) {
    check_keys(reserved.keys(), at.then(&"reserved"), report);
    let at = at.then(&"overcommit");
    check_keys(overcommit.keys(), at, report);
    for (name, ratio) in
        overcommit.iter().filter(|(_, amount)| !(1..=1_000_000).contains(&amount.0))
    {
        let help = "write a ratio from 0.001 to 1000, such as 1.5";
        report.add(at.then(name), format!("`{name}` cannot be given out {ratio} times"), help);
    }
}

pub(super) fn check_settings(settings: &PlacementSettings, report: &mut Report) {
    let at = TOP.then(&"placement");
    check_shares(&settings.reserved, &settings.overcommit, at, report);
    check_keys(settings.weights.keys(), at.then(&"weights"), report);
    for (name, percent) in settings.min_free().into_iter().filter(|(_, percent)| *percent > 100) {
        let key = format!("min_free_{name}");
        let help = "write a percentage from 0 to 100";
        report.add(at.then(&key), format!("`{key}` cannot be {percent}"), help);
    }
}

pub(super) fn check_size(size: &Size, report: &mut Report) {
    check_keys(size.needs.keys(), TOP.then(&"needs"), report);
    check_labels(&size.labels, TOP.then(&"labels"), report);
}

pub(super) fn check_group(group: &Group, report: &mut Report) {
    report.no_repeats(TOP.then(&"members"), group.members.iter().map(AsRef::as_ref));
    check_keys([&group.level].into_iter(), TOP.then(&"level"), report);
    if group.weight == Some(0) {
        let help = "write 1 or more for a soft rule, or leave it out for a hard one";
        report.add(TOP.then(&"weight"), "a weight of 0 would be no rule at all", help);
    }
}
