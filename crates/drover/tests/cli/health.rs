//! `status`, `check`, `doctor` and the events give one judgement of health.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::disks::install;
use crate::harness::*;

fn shown(host: &Host) -> Value {
    host.status()["services"][0].clone()
}

fn findings(host: &Host, check: &str) -> Vec<String> {
    let all = host.json_exits(3, "doctor")["findings"].clone();
    let chosen = all.as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    chosen.map(|finding| finding["problem"].as_str().unwrap().to_owned()).collect()
}

fn has_event(host: &Host, kind: &str) -> bool {
    host.json("events").as_array().unwrap().iter().any(|event| event["kind"] == kind)
}

#[test]
fn a_check_that_cannot_run_is_unknown_and_one_that_fails_is_down() {
    let site = Site::new();
    let host = site.found("");
    install(&site, "probe", "exit 0");
    let check = json!({"exec": [site.path("bin/probe")], "interval": "50ms", "failures": 1});
    let resource = json!({"name": "main", "process": {"command": ["sleep", "1000"]}, "restarts": 0, "check": check});
    host.apply(&json!({"kind": "Service", "name": "db", "resources": [resource]}).to_string());

    // A shell that has started would fail on a script that is gone, and so fail the check.
    fs::set_permissions(site.path("bin/probe"), Permissions::from_mode(0o644)).unwrap();
    until("it is unknown", || shown(&host)["state"] == "unknown");
    assert_eq!([&shown(&host)["availability"], &shown(&host)["trouble"]], ["unknown"; 2]);
    tells(&findings(&host, "services")[0], &["db is unknown", "cannot run"]);
    install(&site, "probe", "exit 0");
    until("it is up", || shown(&host)["state"] == "up");
    assert!(!has_event(&host, "service.failing") && !has_event(&host, "service.restarting"));

    install(&site, "probe", "exit 1");
    until("it has failed", || has_event(&host, "service.failed"));
    let db = shown(&host);
    assert_eq!([&db["state"], &db["availability"], &db["trouble"]], ["failed", "down", "down"]);
}

#[test]
fn a_failed_run_degrades_until_one_works() {
    let site = Site::new();
    let host = site.found("");
    let spec = |every: &str| {
        let task = json!({"command": ["test", "-e", site.path("mended")], "every": every});
        let resource = json!({"name": "dump", "task": task, "check": {"interval": "50ms"}});
        json!({"kind": "Service", "name": "backup", "resources": [resource]}).to_string()
    };
    host.apply(&spec("50ms"));
    until("a run has failed", || has_event(&host, "service.run_failed"));
    // The new spec restarts it, and no run follows.
    host.apply(&spec("24h"));
    let backup = shown(&host);
    assert_eq!([&backup["state"], &backup["trouble"]], ["degraded"; 2]);
    tells(&findings(&host, "services")[0], &["the last run of dump failed on h1"]);

    site.write("mended", "");
    host.apply(&spec("50ms"));
    until("a run has worked", || shown(&host)["state"] == "up");
    assert!(!has_event(&host, "service.restarting"));
}

#[test]
fn a_copy_on_each_host_survives_a_loss_and_a_maintenance() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    h1.apply(&site.service("web", "topology: flex\nreplicas: 2"));
    // Its one obstacle is that h1 is the only control host.
    until("the room is checked", || shown(&h1)["failover"]["current"] == true);
    assert_eq!(shown(&h1)["failover"]["causes"], json!(["quorum"]));
    tells(&h1.ok("check --lose host"), &["There is room", "web (without h1"]);
    assert_eq!(findings(&h1, "room"), [""; 0]);

    h1.ok("host maintenance enter h2 --yes");
    let web = shown(&h1);
    assert_eq!((&web["state"], &web["trouble"]), (&json!("degraded"), &Value::Null));
    assert!(!has_event(&h1, "service.blocked"));
    assert_eq!(h1.json_exits(3, "check --lose host")["failures"][0]["stranded"], json!(["web"]));
    assert_eq!(findings(&h1, "room"), ["if h1 is lost, no host can take web"]);
}
