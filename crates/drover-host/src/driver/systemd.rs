//! A systemd unit. Its processes are systemd's, and so are its limits and its log.

use std::fs;
use std::path::Path;

use drover_model::{Action, Failure, Limits, Systemd};

use super::{Driver, Presence, unsupported};
use crate::failure::{OrFail, hard};
use crate::os::cgroup::Cgroup;
use crate::os::limits;
use crate::os::scope::ORDERING;
use crate::resource::Context;

/// Exists where systemd is the init system, as sd_booted(3) says.
const BOOTED: &str = "/run/systemd/system";
/// Lists the properties that we have set, which systemd would keep until the next boot.
const LIMITED: &str = "limited";

impl Driver for Systemd {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let status = Status::of(self, context)?;
        if status.load != "loaded" {
            return Err(hard(format!("the unit {} is {}", self.unit, status.load)));
        } else if status.active == "failed" {
            // It may have hit its start limit, and we keep a count of our own.
            systemctl(self, context, &["reset-failed"], &[])?;
        }
        limit(self, context)?;
        systemctl(self, context, &["start"], &[])?;
        outlast_hand_over(self, context);
        Ok(())
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        // A shutdown has queued a stop that waits for the hand-over, which waits for this one.
        let state = context.run(&["systemctl", "is-system-running"])?.stdout();
        let mode = if state.trim() == "stopping" { "ignore-dependencies" } else { "replace" };
        // Even an inactive unit may have a start queued, which this cancels.
        systemctl(self, context, &["stop", "--job-mode", mode], &[]).map(drop)
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        let mut pace = context.deadline.pace();
        loop {
            let status = Status::of(self, context)?;
            if status.is_down() {
                return Ok(());
            } else if !pace.again() {
                return Err(status.failure(self));
            }
            let _ = systemctl(self, context, &["kill", "--signal=KILL"], &[]);
        }
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        Ok(Presence::of(!Status::of(self, context)?.is_down()))
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        let status = Status::of(self, context)?;
        match status.active.as_str() {
            "active" | "reloading" | "refreshing" => Ok(Presence::Running),
            _ if status.is_down() => Ok(Presence::Absent(Some(status.failure(self)))),
            _ => Err(status.failure(self)),
        }
    }

    fn foreign_main(&self, context: Context) -> Option<i32> {
        let shown = systemctl(self, context, &["show", "--property=MainPID", "--value"], &[]);
        shown.ok()?.trim().parse().ok().filter(|pid| *pid > 0)
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        match context.task.action {
            Action::Reload if self.reload => systemctl(self, context, &["reload"], &[]).map(drop),
            _ => unsupported(context),
        }
    }
}

struct Status {
    load: String,
    active: String,
    result: String,
    has_job: bool,
    /// Its cgroup holds processes that a stop is meant to end.
    has_processes: bool,
}

impl Status {
    fn of(spec: &Systemd, context: Context) -> Result<Self, Failure> {
        let shown = if Path::new(BOOTED).exists() {
            systemctl(
                spec,
                context,
                &["show", "--property=LoadState,ActiveState,Result,Job,KillMode,ControlGroup"],
                &[],
            )?
        } else {
            "LoadState=on a host without systemd\nActiveState=inactive".to_owned()
        };
        let get = |key: &str| {
            let value = shown.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            value.unwrap_or_default().to_owned()
        };
        let has_job = !matches!(get("Job").as_str(), "" | "0");
        // In the other modes a unit leaves processes on purpose, as sshd does its sessions.
        let ends_all = matches!(get("KillMode").as_str(), "control-group" | "mixed");
        let has_processes = ends_all && is_populated(get("ControlGroup").trim_start_matches('/'))?;
        Ok(Self {
            load: get("LoadState"),
            active: get("ActiveState"),
            result: get("Result"),
            has_job,
            has_processes,
        })
    }

    fn has_ended(&self) -> bool {
        matches!(self.active.as_str(), "inactive" | "failed")
    }

    /// systemd gives up on processes that outlast its signals, and calls the unit failed.
    fn is_down(&self) -> bool {
        self.has_ended() && !self.has_job && !self.has_processes
    }

    fn failure(&self, spec: &Systemd) -> Failure {
        let Self { active, result, .. } = self;
        let result =
            if matches!(result.as_str(), "" | "success") { "" } else { &format!(" ({result})") };
        let left =
            if self.has_ended() && self.has_processes { ", but still has processes" } else { "" };
        Failure::new(format!("the unit {} is {active}{result}{left}", spec.unit))
    }
}

/// Orders the unit for the rest of this boot. The unit runs well without that, so a failure is
/// passed over, and the next start tries again.
fn outlast_hand_over(spec: &Systemd, context: Context) {
    let Ok(name) = systemctl(spec, context, &["show", "--value", "--property=Id"], &[]) else {
        return;
    };
    let folder = Path::new(BOOTED).join(format!("{}.d", name.trim()));
    let file = folder.join("50-drover.conf");
    if file.exists() {
        return;
    }
    let written = fs::create_dir_all(&folder).and_then(|()| fs::write(&file, ORDERING));
    let reload = ["systemctl", "--no-ask-password", "daemon-reload"];
    if written.is_err() || context.run_ok(&reload).is_err() {
        let _ = fs::remove_file(&file);
    }
}

fn is_populated(cgroup: &str) -> Result<bool, Failure> {
    let Some(cgroup) = Cgroup::at(cgroup).filter(|_| !cgroup.is_empty()) else { return Ok(false) };
    Ok(!cgroup.pids().or_cannot("list the unit's processes")?.is_empty())
}

/// Sets the resource's limits, and lifts any that an earlier start set.
fn limit(spec: &Systemd, context: Context) -> Result<(), Failure> {
    // systemd would run the unit without them.
    limits::ensure_possible(&context.task.resource.limits)?;
    let Limits { cpu, memory } = context.task.resource.limits;
    let state = context.state.lasting().or_cannot("record its limits")?;
    let earlier = state.read(LIMITED).unwrap_or_default();
    let wanted = [
        ("CPUQuota=", cpu.map(|cpu| format!("{}%", cpu.0.div_ceil(10)))),
        ("MemoryMax=", memory.map(|memory| memory.count().to_string())),
    ];
    let settings =
        wanted.into_iter().filter(|(key, value)| value.is_some() || earlier.contains(key));
    let settings: Vec<_> =
        settings.map(|(key, value)| key.to_owned() + &value.unwrap_or_default()).collect();
    if !settings.is_empty() {
        state.write(LIMITED, &settings.join(" ")).or_cannot("record its limits")?;
        systemctl(spec, context, &["set-property", "--runtime"], &settings)?;
    }
    Ok(())
}

fn systemctl(
    spec: &Systemd,
    context: Context,
    verb: &[&str],
    rest: &[String],
) -> Result<String, Failure> {
    let mut words = [&["systemctl", "--no-ask-password"], verb, &["--", &spec.unit]].concat();
    words.extend(rest.iter().map(String::as_str));
    Ok(context.run_ok(&words)?.stdout())
}
