//! Against a real `systemd --user`, which lives and dies with the test's namespaces.

use drover_model::Action::{Check, Probe, Reload, Start, Stop};
use drover_model::{Outcome, Severity};
use serde_json::{Value, json};

use crate::cgroups;
use crate::sandbox::*;

/// Starts a manager that knows `web.service` with these lines, and returns a resource for that.
fn manage(host: &Sandbox, service: &str) -> Value {
    cgroups::unified();
    shell("mkdir -p /run/systemd/system /run/own/systemd/user");
    let write =
        |name, text: &str| std::fs::write(format!("/run/own/systemd/user/{name}"), text).unwrap();
    write("idle.target", "[Unit]\n");
    let folder = host.folder.display();
    write(
        "web.service",
        &format!(
            "[Unit]\nDefaultDependencies=no\n[Service]\nWorkingDirectory={folder}\n{service}\n"
        ),
    );
    let env = "env HOME=/run/own XDG_RUNTIME_DIR=/run/own";
    host.script("bin/systemctl", &format!("exec {env} /bin/systemctl --user \"$@\""));
    shell(&format!(
        "mkdir /sys/fs/cgroup/manager; echo $$ >/sys/fs/cgroup/manager/cgroup.procs
        exec {env} setsid --fork unshare --mount /lib/systemd/systemd --user --unit=idle.target >/run/own/log 2>&1"
    ));
    eventually(|| succeeds("systemctl is-active idle.target"));
    json!({"systemd": {"unit": "web.service"}})
}

fn sandbox() -> Option<Sandbox> {
    isolated(&["/lib/systemd/systemd"])
}

fn show(property: &str) -> String {
    shell(&format!("systemctl show --value --property={property} web.service"))
}

#[test]
fn a_unit_is_adopted_watched_reloaded_and_started_past_its_limit() {
    let Some(host) = sandbox() else { return };
    let mut web = manage(&host, "ExecStart=sleep 600\nExecReload=touch reloaded");
    host.down(Probe, &web);
    shell("systemctl start web.service");
    let first = show("MainPID");
    web["systemd"]["reload"] = true.into();
    for action in [Probe, Start, Check, Reload] {
        host.up(action, &web);
    }
    assert!(host.path("reloaded").exists() && show("MainPID") == first);

    // By default, systemd allows five starts in ten seconds.
    for _ in 0..7 {
        shell(&format!("kill -KILL {}", show("MainPID")));
        eventually(
            || matches!(host.perform(Check, &web), Outcome::Down(Some(why)) if why.summary.contains("failed (signal)")),
        );
        host.down(Stop, &web);
        host.up(Start, &web);
    }
    host.down(Stop, &web);
    assert_eq!(show("ActiveState"), "inactive");
}

#[test]
fn a_unit_that_was_started_stops_after_the_hand_over() {
    let Some(host) = sandbox() else { return };
    let web = manage(&host, "ExecStart=sleep 600");
    // This manager reads a folder of its own.
    shell("mkdir /run/systemd/system/web.service.d");
    shell("ln -s /run/systemd/system/web.service.d /run/own/systemd/user/");
    assert!(!show("Before").contains("drover-hand-over.service"));
    host.up(Start, &web);
    assert_has(&show("Before"), "drover-hand-over.service");
}

#[test]
fn a_unit_that_will_not_stop_is_killed() {
    let Some(host) = sandbox() else { return };
    let mut web = manage(&host, "ExecStart=sleep 600\nKillSignal=SIGCONT\nTimeoutStopSec=600");
    web["timeout"] = json!({"stop": "1s"});
    host.up(Start, &web);
    let main = show("MainPID").parse().unwrap();
    host.down(Stop, &web);
    assert!(!is_running(main));
}

#[test]
fn a_process_that_systemd_has_given_up_on_is_found_and_killed() {
    let Some(host) = sandbox() else { return };
    let service = "ExecStart=sleep 600\nKillSignal=SIGCONT\nTimeoutStopSec=100ms\nSendSIGKILL=no";
    let web = manage(&host, service);
    host.up(Start, &web);
    let main = show("MainPID").parse().unwrap();
    shell("systemctl stop web.service");
    assert_has(&host.failed(Check, &web).summary, "failed (timeout), but still has processes");
    host.down(Stop, &web);
    eventually(|| !is_running(main));
}

#[test]
fn limits_become_properties_and_are_lifted_again() {
    let Some(host) = sandbox() else { return };
    let web = manage(&host, "ExecStart=sleep 600");
    let mut limited = web.clone();
    limited["limits"] = json!({"cpu": "0.5", "memory": "64MiB"});
    host.hide_cgroups();
    assert_has(&host.failed(Start, &limited).summary, "cannot limit its cpu");
    // The manager's own cgroups may have no controllers, so this shows only what it was told.
    shell("echo cpu memory >/sys/fs/cgroup/cgroup.controllers");
    for (resource, shown) in [(&limited, ["500ms", "67108864"]), (&web, ["infinity"; 2])] {
        host.up(Start, resource);
        assert_eq!(["CPUQuotaPerSecUSec", "MemoryMax"].map(show), shown);
        host.down(Stop, resource);
    }
}

#[test]
fn a_missing_unit_or_manager_fails_the_start_but_not_the_stop() {
    let Some(host) = sandbox() else { return };
    let other = json!({"systemd": {"unit": "other.service"}});
    let is_refused = |why: &str| {
        host.down(Probe, &other);
        let failure = host.failed(Start, &other);
        assert_has(&failure.summary, why);
        assert_eq!(failure.severity, Severity::Hard);
        host.down(Stop, &other);
    };
    is_refused("without systemd");
    manage(&host, "ExecStart=sleep 600");
    is_refused("not-found");
}
