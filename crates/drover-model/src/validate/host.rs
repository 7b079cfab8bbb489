//! Checks of one Host spec.

use super::within::check_labels;
use super::{At, Report, TOP, is_word};
use crate::name::is_name_part;
use crate::{Attributes, FenceDevice, FenceKind, FenceMethod, Host, Labels, Span, Value, Watchdog};

fn check_attributes(attributes: &Attributes, report: &mut Report) {
    let at = TOP.then(&"initial_attributes");
    let mut bytes = 0;
    for (lifetime, values) in [("reboot", &attributes.reboot), ("forever", &attributes.forever)] {
        for (name, value) in values {
            bytes += name.len() + value.len();
            if !Attributes::is_usable(name, value) {
                let message = "that is no usable attribute";
                report.add(at.then(&lifetime).then(name), message, Attributes::LIMITS);
            }
        }
    }
    if bytes > Attributes::MOST_INITIAL_BYTES {
        let message = format!("these take over {} KiB", Attributes::MOST_INITIAL_BYTES >> 10);
        report.add(at, message, "set the rest with `drover attribute set`");
    }
}

pub(super) fn check(host: &Host, report: &mut Report) {
    check_attributes(&host.initial_attributes, report);
    check_labels(&host.labels, TOP.then(&"labels"), report);
    super::placement::check_host(host, report);
    super::host_checks::check(&host.checks, report);
    if host.agentless && !host.checks.is_empty() {
        report.add(TOP.then(&"checks"), "an agentless host runs no checks", "remove `checks`");
    }
    let location = TOP.then(&"location");
    check_location(&host.location, location, report);
    if host.location.contains_key("host") {
        let help = "remove it: each host is its own domain at that level";
        report.add(location.then(&"host"), "the level `host` is built in", help);
    }

    let disks = TOP.then(&"disks");
    for (index, disk) in host.disks.iter().flatten().enumerate() {
        super::resource::check_path(disk, "a disk", disks.then(&index), report);
    }

    let fence = TOP.then(&"fence");
    let mut has_watchdog = false;
    for (index, method) in host.fence.iter().enumerate() {
        let at = fence.then(&index);
        if method.devices().iter().any(FenceDevice::only_cuts_the_network) {
            let message =
                "with `network-fencing`, the agent says \"off\" of a machine that runs on";
            report.add(at, message, "remove that option");
        } else if method.kind() == Some(FenceKind::Inert) {
            let agents = crate::listed(method.devices().iter().map(FenceDevice::name));
            let help =
                "use an agent that cuts the power, or list this one under `all` with such an agent";
            report.add(at, format!("{agents} switches nothing, so it proves nothing"), help);
        }
        match method {
            FenceMethod::Device(device) => check_device(device, at, report),
            FenceMethod::All { all } => {
                let at = at.then(&"all");
                if all.is_empty() {
                    report.add(at, "`all` is empty", "list every outlet that powers the host");
                }
                for (index, device) in all.iter().enumerate() {
                    check_device(device, at.then(&index), report);
                }
            }
            FenceMethod::Watchdog { watchdog } => {
                if std::mem::replace(&mut has_watchdog, true) {
                    report.add(at, "a host has at most one watchdog", "remove one");
                }
                check_watchdog(watchdog, at.then(&"watchdog"), report);
            }
        }
    }
}

pub(super) fn check_location(location: &Labels, at: At, report: &mut Report) {
    check_labels(location, at, report);
    for (level, _) in location.iter().filter(|(_, domain)| domain.is_empty()) {
        report.add(at.then(level), "a domain needs a name", "name it, or remove the key");
    }
}

fn check_device(device: &FenceDevice, at: At, report: &mut Report) {
    check_location(&device.location, at.then(&"location"), report);
    if !is_name_part(&device.agent) && !device.agent.starts_with('/') {
        let help = "write a program's name, such as fence_ipmilan, or its absolute path";
        report.is_not(at.then(&"agent"), &device.agent, "a fence agent", help);
    }
    report.above_zero(at, "timeout", Span(device.timeout()));
    let params = at.then(&"params");
    // An agent reads its options as lines of NAME=VALUE, so a line break would add an option.
    for (name, value) in &device.params {
        let at = params.then(name);
        if name.eq_ignore_ascii_case("action") {
            report.add(at, "`action` cannot be set", "remove it: Drover chooses the action");
        } else if !is_word(name, "-_") || name.starts_with('-') {
            let help = "use letters, digits, `-` and `_`, with no dashes in front";
            report.is_not(at, name, "a fence option", help);
        }
        if matches!(value, Value::Text(text) if text.contains(['\n', '\r'])) {
            report.add(at, "a fence option cannot hold a line break", "write it on one line");
        }
    }
}

fn check_watchdog(watchdog: &Watchdog, at: At, report: &mut Report) {
    if !watchdog.device.is_absolute() {
        let device = watchdog.device.to_string_lossy();
        let help = "write one like /dev/watchdog";
        report.is_not(at.then(&"device"), &device, "an absolute path", help);
    }
    let timeout = watchdog.timeout;
    if timeout.0.subsec_nanos() != 0 || !(1..=600).contains(&timeout.0.as_secs()) {
        let message = format!("a watchdog's timeout cannot be {timeout}");
        report.add(at.then(&"timeout"), message, "choose whole seconds from 1s to 10m");
    }
}
