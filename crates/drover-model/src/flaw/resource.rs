//! Checks of one resource: whatever its driver would misread or refuse.

mod among;
mod common;
mod container;
mod program;

use std::net::Ipv6Addr;
use std::path::{Component, Path};

pub(super) use self::among::{check_among, locate};
use super::{At, Report, is_word};
use crate::name::is_name_part;
use crate::wording::is_printable;
use crate::{Check, Driver, Filesystem, Ip, Ocf, Resource, Systemd, VolumeMount};

pub(super) fn check(resource: &Resource, at: At, report: &mut Report) {
    let key = resource.driver.key();
    let within = at.then(&key);
    match &resource.driver {
        Driver::Process(process) => program::check_process(process, within, report),
        Driver::Ocf(ocf) => check_ocf(ocf, within, report),
        Driver::Ip(ip) => check_ip(ip, within, report),
        Driver::Filesystem(mount) => check_filesystem(mount, within, report),
        Driver::Container(container) => container::check(container, within, report),
        Driver::Systemd(systemd) => check_systemd(systemd, within, report),
        Driver::Script(script) => program::check_script(script, within, report),
        Driver::Task(chore) => program::check_chore(chore, within, report),
        Driver::Sync(mirror) => program::check_mirror(mirror, within, report),
        Driver::Volume(volume) => check_volume(volume, within, report),
    }
    if let Some(surroundings) = resource.driver.surroundings() {
        program::check_surroundings(surroundings, within, report);
    }
    check_tests(&resource.check, at.then(&"check"), report);
    common::check(resource, at, report);
}

pub(super) fn check_command(command: &[String], at: At, report: &mut Report) {
    if command.first().is_none_or(|program| program.trim().is_empty()) {
        let help = "list the program and its arguments, like [sleep, 1000]";
        report.add(at, "the command is empty", help);
    }
}

fn check_variables<'a>(names: impl Iterator<Item = &'a String>, at: At, report: &mut Report) {
    for name in names {
        if !is_word(name, "_") || name.starts_with(|c: char| c.is_ascii_digit()) {
            let help = "use letters, digits and `_`, not starting with a digit";
            report.is_not(at.then(name), name, "a variable name", help);
        }
    }
}

fn check_user(user: Option<&str>, at: At, report: &mut Report) {
    if let Some(user) = user.filter(|user| !is_argument(user)) {
        report.is_not(at, user, "a user", "name an account on the hosts");
    }
}

/// For a path that Drover writes to, mounts on or removes.
pub(super) fn check_path(path: &Path, what: &str, at: At, report: &mut Report) {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if !path.is_absolute() || climbs || path.file_name().is_none() {
        let help = "write an absolute path other than `/`, without `..`";
        report.is_not(at, &path.to_string_lossy(), what, help);
    }
}

/// For a key that the API would take, although no file may hold it.
fn refuse_own_key(at: At, report: &mut Report) {
    report.add(at, format!("only Drover writes `{}`", at.key()), "remove it");
}

fn check_ocf(ocf: &Ocf, at: At, report: &mut Report) {
    // Both halves become parts of a path.
    let halves = ocf.agent.split_once(':');
    if !halves.is_some_and(|(provider, kind)| is_name_part(provider) && is_name_part(kind)) {
        let help = "write provider:type, such as heartbeat:pgsql";
        report.is_not(at.then(&"agent"), &ocf.agent, "an OCF agent", help);
    }
    check_variables(ocf.params.keys(), at.then(&"params"), report);
    let list = at.then(&"reloadable");
    check_variables(ocf.reloadable.iter(), list, report);
}

fn check_ip(ip: &Ip, at: At, report: &mut Report) {
    let address = ip.address.addr();
    if address.is_unspecified() || address.is_multicast() {
        let help = "choose a unicast address";
        report.is_not(at.then(&"address"), &address.to_string(), "a host's address", help);
    }
    let fits = |name: &str| is_argument(name) && name.len() <= 15 && !name.contains(['/', ' ']);
    if let Some(name) = ip.interface.as_deref().filter(|name| !fits(name)) {
        let help = "write one like eth0, of up to 15 characters";
        report.is_not(at.then(&"interface"), name, "an interface name", help);
    }
}

fn check_filesystem(filesystem: &Filesystem, at: At, report: &mut Report) {
    let Filesystem { device, mount, kind, options, .. } = filesystem;
    if !is_argument(device) {
        let help = "write a path under /dev, UUID=... or LABEL=...";
        report.is_not(at.then(&"device"), device, "a device", help);
    }
    check_path(mount, "a mount point", at.then(&"mount"), report);
    if !is_name_part(kind) {
        report.is_not(at.then(&"type"), kind, "a file system type", "write one like ext4 or xfs");
    }
    check_mount_options(options, at, report);
}

fn check_mount_options(options: &[String], at: At, report: &mut Report) {
    for (index, option) in options.iter().enumerate().filter(|(_, option)| !is_argument(option)) {
        let help = "write one like noatime";
        report.is_not(at.then(&"options").then(&index), option, "a mount option", help);
    }
}

fn check_volume(volume: &VolumeMount, at: At, report: &mut Report) {
    check_path(&volume.mount, "a mount point", at.then(&"mount"), report);
    check_mount_options(&volume.options, at, report);
    check_user(volume.owner.as_deref(), at.then(&"owner"), report);
    if volume.backing.is_some() {
        refuse_own_key(at.then(&"backing"), report);
    }
}

fn check_systemd(Systemd { unit, .. }: &Systemd, at: At, report: &mut Report) {
    // systemctl would take a pattern for all the units that it matches.
    if !is_word(unit, ":-_.@\\{}") || unit.starts_with('-') {
        report.is_not(at.then(&"unit"), unit, "a unit", "write one like nginx.service");
    }
}

fn check_tests(check: &Check, at: At, report: &mut Report) {
    report.above_zero(at, "interval", check.interval);
    report.above_zero(at, "timeout", check.timeout);
    if check.failures == 0 {
        let help = "with 1, the first failure is a fault";
        report.add(at.then(&"failures"), "`failures` must be at least 1", help);
    }
    if let Some(command) = &check.exec {
        check_command(command, at.then(&"exec"), report);
    }
    if let Some(target) = check.tcp.as_deref().filter(|target| !is_host_and_port(target)) {
        let help = "write one like 127.0.0.1:5432 or \"[::1]:5432\"";
        report.is_not(at.then(&"tcp"), target, "host:port", help);
    }
    if let Some(url) = check.http.as_deref().filter(|url| !is_http_url(url)) {
        let help = "write one like http://127.0.0.1:8080/health; for HTTPS, use `exec`";
        report.is_not(at.then(&"http"), url, "an http:// URL", help);
    }
}

/// Whether a program given `text` would take it for a value, not an option.
fn is_argument(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_printable)
}

fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address == "{address}" || address.parse::<Ipv6Addr>().is_ok(),
        // Braces are for a reference such as `{address}`.
        None => is_word(text, "-_.{}"),
    }
}

fn is_host_and_port(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_number = !port.starts_with('+') && port.parse().is_ok_and(|port: u16| port > 0);
        is_host(host) && (is_number || (port.contains('{') && is_word(port, "-_.{}")))
    })
}

fn is_http_url(text: &str) -> bool {
    let authority = text.strip_prefix("http://").and_then(|rest| rest.split(['/', '?']).next());
    authority.is_some_and(|authority| is_host(authority) || is_host_and_port(authority))
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}
