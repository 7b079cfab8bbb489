//! Checks of the keys that a resource of any driver may have.

use std::collections::BTreeSet;

use super::{check_command, check_path, check_user};
use crate::validate::{At, Report};
use crate::{
    Amount, Commands, Driver, File, Limits, Resource, ResourceRole, TEMPLATE_HELP, Timeouts, Value,
    try_template,
};

/// The kernel gives out no less than a millisecond in each tenth of a second.
const LEAST_CPU: Amount = Amount(10);
/// Docker refuses less, and a smaller number has most likely lost its unit.
const LEAST_MEMORY: Amount = Amount::whole(6 << 20);

pub(super) fn check(resource: &Resource, at: At, report: &mut Report) {
    let Timeouts { start, stop, provision, migrate } = resource.timeout;
    let spans = [
        ("start", Some(start)),
        ("stop", Some(stop)),
        ("provision", provision),
        ("migrate", migrate),
    ];
    for (key, span) in spans {
        span.into_iter().for_each(|span| report.above_zero(at.then(&"timeout"), key, span));
    }
    check_commands(&resource.commands, at.then(&"commands"), report);
    check_replication(resource, at.then(&"commands"), report);
    check_files(&resource.files, at.then(&"files"), report);
    check_templates(resource, at.then(&"files"), report);
    check_limits(resource, at.then(&"limits"), report);
    let has_programs = resource.driver.surroundings().is_some() || resource.check.exec.is_some();
    if resource.inside.is_some() && !has_programs {
        let help = "it is for a `process`, a `script`, a `task` or a `check.exec`";
        report.add(at.then(&"inside"), "nothing of this resource can run `inside`", help);
    }
    if resource.shared && matches!(resource.driver, Driver::Volume(_)) {
        let help = "set `shared` in the Pool spec";
        report.add(at.then(&"shared"), "a volume is shared if its pool is", help);
    }
}

fn check_commands(commands: &Commands, at: At, report: &mut Report) {
    let Commands { provision, unprovision, boot, reload, before, after, .. } = commands;
    let plain = [
        ("provision", provision),
        ("unprovision", unprovision),
        ("boot", boot),
        ("reload", reload),
    ];
    for (key, command) in plain.into_iter().chain(commands.of_replication()) {
        command.iter().for_each(|command| check_command(command, at.then(&key), report));
    }
    for (when, triggers) in [("before", before), ("after", after)] {
        for (key, command) in triggers.listed() {
            check_command(command, at.then(&when).then(&key), report);
        }
    }
}

fn check_replication(resource: &Resource, at: At, report: &mut Report) {
    let all = resource.commands.of_replication();
    let Some((given, _)) = all.iter().find(|(_, command)| command.is_some()) else { return };
    if !matches!(resource.driver, Driver::Process(_) | Driver::Script(_) | Driver::Container(_)) {
        let message = format!("`{given}` is for a `process`, a `script` or a `container`");
        return report.add(at.then(given), message, "remove it");
    } else if resource.role != ResourceRole::Promotable {
        let message = format!("`{given}` is for a promotable resource");
        return report.add(at.then(given), message, "add `role: promotable`, or remove it");
    }
    let missing =
        all.iter().filter(|(key, command)| command.is_none() && !["rejoin", "seed"].contains(key));
    for (key, _) in missing {
        let help = "replication needs `status`, `promote`, `demote`, `follow` and `leave`";
        report.add(at, format!("the command `{key}` is missing"), help);
    }
}

fn check_templates(resource: &Resource, list: At, report: &mut Report) {
    for (index, file) in resource.files.iter().enumerate() {
        let at = list.then(&index);
        if !file.endpoints.is_empty() && !resource.reloads() {
            let help = "give it `commands.reload`, or a `reload_signal`";
            report.add(at.then(&"endpoints"), "the resource cannot take in a new file", help);
        }
        if let Value::Text(template) = &file.content
            && file.is_template()
            && let Err(why) = try_template(template, &file.endpoints)
        {
            report.add(at.then(&"content"), format!("the template fails at {why}"), TEMPLATE_HELP);
        }
    }
}

fn check_files(files: &[File], list: At, report: &mut Report) {
    let mut paths = BTreeSet::new();
    for (index, file) in files.iter().enumerate() {
        let at = list.then(&index);
        check_path(&file.path, "a file's path", at.then(&"path"), report);
        if !paths.insert(&file.path) {
            report.add(at.then(&"path"), "two files have this path", "remove one");
        }
        if let (Some(mode), None) = (&file.mode, file.permissions()) {
            report.is_not(at.then(&"mode"), mode, "a mode", "write three octal digits, like 640");
        }
        check_user(file.owner.as_deref(), at.then(&"owner"), report);
        if let Some(command) = &file.validate {
            check_command(command, at.then(&"validate"), report);
            if !command.is_empty() && !command.iter().any(|word| word.contains(File::DRAFT)) {
                let help = "write \"{file}\" for its path, like [nginx, -t, -c, \"{file}\"]";
                report.add(at.then(&"validate"), "the command does not name the new file", help);
            }
        }
    }
}

fn check_limits(resource: &Resource, at: At, report: &mut Report) {
    let Limits { cpu, memory } = resource.limits;
    for (key, limit, least) in [("cpu", cpu, LEAST_CPU), ("memory", memory, LEAST_MEMORY)] {
        if limit.is_some_and(|limit| limit < least) {
            report.add(
                at.then(&key),
                format!("`{key}` is too low"),
                format!("the least is {least}"),
            );
        }
    }
    if resource.limits == Limits::default() {
        return;
    }
    if !resource.driver.kind().has_processes() {
        report.add(at, "this resource has no processes to limit", "remove `limits`");
    } else if resource.inside.is_some() && resource.driver.surroundings().is_some() {
        report.add(at, "its programs run in a container", "give the container the `limits`");
    }
}
