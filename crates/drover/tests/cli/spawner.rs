//! The small process from which a control host starts its drivers' programs.

use std::fs;

use drover_api::{Call, Client, LOCAL_RESTART};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn parent(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

/// Starts `db`, whose first failed check would restart it. Each check notes its parent.
fn start_checked_service(site: &Site, host: &Host) {
    let check = site.script("check.sh", "echo $PPID >checker.new; mv checker.new checker");
    let main = format!("process: {{command: [sh, {:?}]}}", site.path("serve.sh"));
    let check = format!("check: {{exec: {check}, interval: 100ms, timeout: 2s, failures: 1}}");
    host.apply(&format!("{{kind: Service, name: db, resources: [{{name: r, {main}, {check}}}]}}"));
}

fn is_spawner(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"drover-spawner\0")
}

/// Waits for a check from a spawner other than `earlier`, and gives that spawner. A check that
/// outlives its spawner names whichever process adopted it, and that one must get no signal.
fn next_spawner(site: &Site, earlier: u32) -> u32 {
    let latest = || site.read("checker").trim().parse().ok();
    poll(|| latest().filter(|&pid| pid != earlier && is_spawner(pid)))
        .expect("another spawner should run a check")
}

#[test]
fn only_a_control_host_has_a_spawner() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("web", "topology: span"));
    let spawner = parent(site.pid("web@h1").unwrap());
    assert!(is_spawner(spawner));
    assert_eq!(Some(parent(spawner)), h1.pid("daemon"));
    assert_eq!(Some(parent(site.pid("web@h2").unwrap())), h2.pid("daemon"));
}

#[test]
fn the_spawner_records_an_exit_and_warns_in_the_daemons_log() {
    let site = Site::new();
    let h1 = site.found("");
    let _ = fs::remove_dir_all(site.path("h1/log"));
    site.write("h1/log", "no folder");
    let command = site.script("main.sh", "await quit; rm quit; exit 7");
    h1.apply(&format!(
        "{{kind: Service, name: db, resources: [{{name: r, process: {{command: {command}}}}}]}}"
    ));
    site.write("quit", "");
    until("the code is known", || h1.ok("events").contains("exited with code 7"));
    tells(&site.read("h1/daemon.log"), &["WARN cannot write a resource's log"]);
}

#[test]
fn a_spawner_that_dies_or_hangs_is_replaced_and_restarts_nothing() {
    let site = Site::new();
    let h1 = site.found("");
    start_checked_service(&site, &h1);
    let mut spawner = next_spawner(&site, 0);
    for fault in [Signal::KILL, Signal::STOP] {
        signal(spawner, fault);
        until("the spawner has ended", || !is_alive(spawner));
        site.write("checker", "");
        spawner = next_spawner(&site, spawner);
        until("it is up", || h1.hosts_of("db") == ["h1"]);
    }
    tells(&site.read("h1/daemon.log"), &["drover-spawner failed", "it stopped answering"]);
    assert_eq!(site.journal(), ["start db@h1"]);
    h1.ok("stop db");
    assert_eq!(site.journal(), ["stop db@h1"]);
}

#[test]
fn even_a_suspended_spawner_ends_with_its_daemon() {
    let site = Site::new();
    let h1 = site.found("");
    start_checked_service(&site, &h1);
    // So that the next daemon resumes its checks sooner.
    h1.apply("{kind: Cluster, fail_after: 2s}");
    let kill = || signal(h1.pid("daemon").unwrap(), Signal::KILL);
    let execute_anew = || {
        let client = Client::local(h1.dir.clone());
        let call = Call::post(LOCAL_RESTART, &());
        drover_daemon::runtime().unwrap().block_on(client.call::<()>(&call)).unwrap();
    };
    let mut spawner = next_spawner(&site, 0);
    for end_daemon in [&kill as &dyn Fn(), &execute_anew] {
        signal(spawner, Signal::STOP);
        end_daemon();
        until("the spawner has ended", || !is_alive(spawner));
        site.write("checker", "");
        spawner = next_spawner(&site, spawner);
        h1.until_up("h1");
    }
    assert_eq!(site.journal(), ["start db@h1"]);
}

#[test]
fn a_stop_ends_a_start_that_the_spawner_is_performing() {
    let site = Site::new();
    let h1 = site.found("");
    let main = json!({"command": ["sh", site.path("serve.sh")]});
    let resource = json!({"name": "r", "process": main, "check": {"exec": ["false"]},
        "timeout": {"start": "1h"}});
    let spec = json!({"kind": "Service", "name": "db", "resources": [resource]});
    h1.feed(0, "apply -f - --detach", &spec.to_string());
    until("it is starting", || site.pid("db@h1").is_some());
    h1.ok("stop db --local");
    assert_eq!(site.journal(), ["start db@h1", "stop db@h1"]);
}
