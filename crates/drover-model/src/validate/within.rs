//! Checks that need only one spec: those for every kind, and those of the small kinds.

use serde_json::Value as Json;

use super::{At, Report, TOP, ValidationError, hook, host, is_word, placement, service, volume};
use crate::name::{NAME_RULE, is_name_part};
use crate::window::check_windows;
use crate::wording::is_printable;
use crate::{Cluster, Discovery, Labels, Span, Spec};

const MAX_SPEC_BYTES: usize = 256 << 10;

impl Spec {
    /// What is wrong with this spec, whatever else the cluster holds.
    pub fn validation_errors(&self) -> Vec<ValidationError> {
        let mut report = Report { spec: self.id(), validation_errors: Vec::new() };
        check_stored_form(self, &mut report);
        // The other checks could take long over a spec that is too large.
        if report.validation_errors.iter().any(|validation_error| validation_error.path.is_empty())
        {
            return report.validation_errors;
        }
        match self {
            Self::Cluster(cluster) => check_cluster(cluster, &mut report),
            Self::Host(spec) => host::check(spec, &mut report),
            Self::Service(spec) => service::check(spec, &mut report),
            Self::Group(group) => placement::check_group(group, &mut report),
            Self::Size(size) => placement::check_size(size, &mut report),
            Self::Secret(secret) => check_data(secret.data.keys(), &mut report),
            Self::Config(config) => check_data(config.data.keys(), &mut report),
            Self::Hook(spec) => hook::check(spec, &mut report),
            Self::Pool(pool) => volume::check_pool(pool, &mut report),
            Self::Volume(spec) => volume::check_volume(spec, &mut report),
        }
        report.validation_errors
    }
}

fn check_stored_form(spec: &Spec, report: &mut Report) {
    let Ok(json) = serde_json::to_string(spec) else {
        return report.add(TOP, "a path is not valid UTF-8", "rename the file or folder");
    };
    // The status is not stored, and an export must load however many hosts it names.
    let status = match spec {
        Spec::Service(service) => service.status.as_deref(),
        _ => None,
    };
    let status = status.and_then(|status| serde_json::to_vec(status).ok());
    let size = json.len() - status.map_or(0, |json| r#","status":"#.len() + json.len());
    if size > MAX_SPEC_BYTES {
        let size = size.div_ceil(1024);
        let limit = MAX_SPEC_BYTES >> 10;
        let message = format!("this spec takes {size} KiB as JSON, and the limit is {limit} KiB");
        return report.add(TOP, message, "split it, or keep large content in a file on the hosts");
    }
    if json.contains("\\u0000") {
        find_nul(&serde_json::to_value(spec).unwrap_or_default(), TOP, report);
    }
}

/// Reports NUL characters in values. Keys are skipped, as each has a stricter check of its own.
fn find_nul(json: &Json, at: At, report: &mut Report) {
    match json {
        Json::String(text) if text.contains('\0') => {
            report.add(at, "this text holds a NUL character", "no program can be given one");
        }
        Json::Array(items) => {
            (0..).zip(items).for_each(|(index, item)| find_nul(item, at.then(&index), report));
        }
        Json::Object(keys) => {
            keys.iter().for_each(|(key, value)| find_nul(value, at.then(key), report));
        }
        _ => {}
    }
}

fn check_cluster(cluster: &Cluster, report: &mut Report) {
    if let Some(name) = cluster.name.as_deref().filter(|name| !is_name_part(name)) {
        report.is_not(TOP.then(&"name"), name, "a cluster name", NAME_RULE);
    }
    placement::check_settings(&cluster.placement, report);
    super::host_checks::check(&cluster.checks, report);
    check_windows(&cluster.maintenance_windows, report);
    cluster.oidc.iter().for_each(|oidc| oidc.check(report));
    if cluster.max_parallel == Some(0) {
        report.add(
            TOP.then(&"max_parallel"),
            "`max_parallel` must be at least 1",
            "leave it out for no limit",
        );
    }
    let Discovery { http_port, dns_port } = cluster.discovery;
    for (key, port) in [("http_port", http_port), ("dns_port", dns_port)] {
        let at = TOP.then(&"discovery");
        if port == Some(0) {
            report.add(at.then(&key), "0 is not a port", "choose one from 1 to 65535");
        } else if key == "dns_port" && port.is_some() && port == http_port {
            report.add(at.then(&key), "both would listen on one port", "choose another");
        }
    }
    if let Some(backup) = &cluster.backup {
        let at = TOP.then(&"backup");
        if !backup.folder.is_absolute() {
            report.add(
                at.then(&"folder"),
                "the folder must be an absolute path",
                "begin it with `/`",
            );
        }
        if backup.every < Span::seconds(1) {
            report.add(
                at.then(&"every"),
                "`every` must be at least 1s",
                "write a duration like 24h",
            );
        }
        if backup.keep == Some(0) {
            report.add(at.then(&"keep"), "`keep` must be at least 1", "leave it out to keep 7");
        }
    }
    let fail_after = Span(cluster.fail_after());
    if !(Span::millis(100)..=Span::seconds(3600)).contains(&fail_after) {
        let message = format!("`fail_after` cannot be {fail_after}");
        report.add(TOP.then(&"fail_after"), message, "choose from 100ms to 1h");
    }
    if let Some(lease) = cluster.lease.filter(|lease| *lease < fail_after) {
        let message = format!("the lease of {lease} is shorter than `fail_after`, {fail_after}");
        report.add(TOP.then(&"lease"), message, "lengthen it, or leave it out");
    }
}

fn check_data<'a>(keys: impl Iterator<Item = &'a String>, report: &mut Report) {
    for key in keys.filter(|key| !is_name_part(key)) {
        report.add(TOP.then(&"data").then(key), "no reference could name this key", NAME_RULE);
    }
}

/// Checks the keys of labels, locations and capacities, which appear in `KEY=VALUE` arguments.
pub(super) fn check_keys<'a>(keys: impl Iterator<Item = &'a String>, at: At, report: &mut Report) {
    for key in keys {
        if !(is_word(key, "-_./") && key.starts_with(|c: char| c.is_ascii_alphanumeric())) {
            let help = "use up to 255 letters, digits, `-`, `_`, `.` and `/`, \
                        starting with a letter or digit";
            report.is_not(at.then(key), key, "a usable name", help);
        }
    }
}

pub(super) fn check_labels(labels: &Labels, at: At, report: &mut Report) {
    // A label such as `_no_schedule` may start with an underscore.
    let is_marker = |text: &str| text.starts_with('_') && is_word(text, "-_./");
    check_keys(labels.keys().filter(|key| !is_marker(key)), at, report);
    for (key, value) in labels {
        if value.chars().count() > 255 || !value.chars().all(is_printable) {
            let help = "use up to 255 printable characters";
            report.is_not(at.then(key), value, "a usable value", help);
        }
    }
}
