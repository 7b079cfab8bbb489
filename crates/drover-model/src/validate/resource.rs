//! Checks of one resource, and those that several drivers share.

mod among;
mod common;

use std::net::Ipv6Addr;
use std::path::{Component, Path};

pub(crate) use self::among::check_container;
pub(super) use self::among::{check_among, locate};
use super::{At, Report, is_word};
use crate::wording::is_printable;
use crate::{Check, Resource, check_surroundings};

pub(super) fn check(resource: &Resource, at: At, report: &mut Report) {
    let key = resource.driver.key();
    let within = at.then(&key);
    resource.driver.kind().check(within, report);
    if let Some(surroundings) = resource.driver.surroundings() {
        check_surroundings(surroundings, within, report);
    }
    check_tests(&resource.check, at.then(&"check"), report);
    common::check(resource, at, report);
}

pub(crate) fn check_command(command: &[String], at: At, report: &mut Report) {
    if command.first().is_none_or(|program| program.trim().is_empty()) {
        let help = "list the program and its arguments, like [sleep, 1000]";
        report.add(at, "the command is empty", help);
    }
}

pub(crate) fn check_variables<'a>(
    names: impl Iterator<Item = &'a String>,
    at: At,
    report: &mut Report,
) {
    for name in names {
        if !is_word(name, "_") || name.starts_with(|c: char| c.is_ascii_digit()) {
            let help = "use letters, digits and `_`, not starting with a digit";
            report.is_not(at.then(name), name, "a variable name", help);
        }
    }
}

pub(crate) fn check_user(user: Option<&str>, at: At, report: &mut Report) {
    if let Some(user) = user.filter(|user| !is_argument(user)) {
        report.is_not(at, user, "a user", "name an account on the hosts");
    }
}

/// Checks a path that Drover writes to, mounts on or removes.
pub(crate) fn check_path(path: &Path, what: &str, at: At, report: &mut Report) {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if !path.is_absolute() || climbs || path.file_name().is_none() {
        let help = "write an absolute path other than `/`, without `..`";
        report.is_not(at, &path.to_string_lossy(), what, help);
    }
}

/// Refuses a key that only Drover may write, which the API would otherwise accept.
pub(crate) fn refuse_own_key(at: At, report: &mut Report) {
    report.add(at, format!("only Drover writes `{}`", at.key()), "remove it");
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
        let help = "write one like http://127.0.0.1:8080/health";
        report.is_not(at.then(&"http"), url, "an http:// or https:// URL", help);
    }
    let key = if check.ca.is_some() { "ca" } else { "verify" };
    if (check.ca.is_some() || check.verify.is_some()) && !check.is_https() {
        report.add(at.then(&key), format!("`{key}` is for an https:// URL"), "remove it");
    } else if check.ca.is_some() && check.verify == Some(false) {
        report.add(at.then(&key), "`ca` does nothing beside `verify: false`", "remove one");
    } else if check.ca.as_ref().is_some_and(|path| !path.is_absolute()) {
        report.add(at.then(&key), "this path is not absolute", "begin it with `/`");
    }
}

/// Whether a program given `text` would take it for a value, not an option.
pub(crate) fn is_argument(text: &str) -> bool {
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
    let authority = text
        .strip_prefix("http://")
        .or(text.strip_prefix("https://"))
        .and_then(|rest| rest.split(['/', '?']).next());
    authority.is_some_and(|authority| is_host(authority) || is_host_and_port(authority))
        && text.bytes().all(|byte| byte.is_ascii_graphic())
}
