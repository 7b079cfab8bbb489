//! Checks of the drivers that run programs on the host.

use super::{check_command, check_path, check_user, check_variables, refuse_own_key};
use crate::flaw::{At, Report};
use crate::{Chore, Cron, LogLimits, Mirror, Process, Script, Span, Surroundings};

pub(super) fn check_surroundings(surroundings: Surroundings, at: At, report: &mut Report) {
    check_variables(surroundings.env.keys(), at.then(&"env"), report);
    check_user(surroundings.user, at.then(&"user"), report);
    if let Some(dir) = surroundings.dir.filter(|dir| !dir.is_absolute()) {
        let help = "start it with `/`";
        report.is_not(at.then(&"dir"), &dir.to_string_lossy(), "an absolute path", help);
    }
}

pub(super) fn check_log(log: &LogLimits, at: At, report: &mut Report) {
    if log.size.count() == 0 {
        let help = "write a size like 10MiB";
        report.add(at.then(&"log").then(&"size"), "`size` must be above zero", help);
    }
}

pub(super) fn check_process(process: &Process, at: At, report: &mut Report) {
    check_command(&process.command, at.then(&"command"), report);
    check_log(&process.log, at, report);
}

pub(super) fn check_script(script: &Script, at: At, report: &mut Report) {
    for (key, command) in
        [("start", &script.start), ("stop", &script.stop), ("check", &script.check)]
    {
        let Some(command) = command else { continue };
        check_command(command, at.then(&key), report);
        if script.lsb.is_some() {
            report.add(at.then(&key), format!("`lsb` takes the place of `{key}`"), "remove one");
        }
    }
    match &script.lsb {
        Some(path) if !path.starts_with('/') => {
            let help = "write one like /etc/init.d/nginx";
            report.is_not(at.then(&"lsb"), path, "an absolute path", help);
        }
        None if script.start.is_none() => {
            report.add(at, "nothing starts this script", "add `start` with a command, or `lsb`");
        }
        _ => {}
    }
}

pub(super) fn check_chore(chore: &Chore, at: At, report: &mut Report) {
    check_command(&chore.command, at.then(&"command"), report);
    check_schedule(chore.every, chore.cron.as_deref(), chore.run_timeout, at, report);
    if chore.run_timeout.is_some() && !chore.is_scheduled() {
        let help = "add `every` or `cron`, or use `timeout.start`";
        report.add(at.then(&"run_timeout"), "`run_timeout` is for a scheduled task", help);
    }
}

pub(super) fn check_mirror(mirror: &Mirror, at: At, report: &mut Report) {
    match (&mirror.path, &mirror.volume) {
        (Some(path), None) => check_path(path, "a folder to copy", at.then(&"path"), report),
        (None, Some(_)) => {}
        _ => report.add(at, "a sync copies exactly one thing", "give `path` or else `volume`"),
    }
    check_schedule(mirror.every, mirror.cron.as_deref(), mirror.run_timeout, at, report);
    if !mirror.rsh.is_empty() {
        check_command(&mirror.rsh, at.then(&"rsh"), report);
    }
    // Anything else would be one more folder to copy.
    for (index, option) in mirror.options.iter().enumerate().filter(|it| !it.1.starts_with('-')) {
        let help = "join an option to its value, like --exclude=cache";
        report.is_not(at.then(&"options").then(&index), option, "an option", help);
    }
    if !mirror.peers.is_empty() {
        refuse_own_key(at.then(&"peers"), report);
    }
}

fn check_schedule(
    every: Option<Span>,
    cron: Option<&str>,
    timeout: Option<Span>,
    at: At,
    report: &mut Report,
) {
    every.into_iter().for_each(|span| report.above_zero(at, "every", span));
    timeout.into_iter().for_each(|span| report.above_zero(at, "run_timeout", span));
    if let Some(Err(message)) = cron.map(str::parse::<Cron>) {
        let help = "write minute, hour, day, month and weekday, like \"30 2 * * mon-fri\"";
        report.add(at.then(&"cron"), message, help);
    } else if every.is_some() && cron.is_some() {
        report.add(at.then(&"cron"), "there are two schedules", "remove `every` or `cron`");
    }
}
