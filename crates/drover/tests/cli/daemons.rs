//! Daemons that stop, die or lose the store, and the files that they start from.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_service_keeps_its_pid_when_its_daemon_or_guard_ends() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("probe", "topology: span"));
    h1.apply(&site.service("db", "placement: {hosts: [h2, h1]}"));
    let pids = || ["probe@h1", "probe@h2", "db@h2"].map(|instance| site.pid(instance).unwrap());
    let before = pids();
    site.journal();
    tells(&h1.exits(3, "daemon"), &["already runs"]);

    for (name, host) in [("h1", &h1), ("h2", &h2)] {
        for kind in ["daemon", "guard"] {
            let pid = host.pid(kind).unwrap();
            signal(pid, Signal::KILL);
            until(&format!("the {kind} is back"), || host.pid(kind).is_some_and(|new| new != pid));
            host.until_up(name);
        }
        host.restart_daemon();
    }
    h1.ok("wait db");
    assert_eq!(pids(), before);
    h1.ok("move db");
    assert_eq!(site.journal(), ["stop db@h2", "start db@h1"], "the adopted process obeys");
}

#[test]
fn an_agent_without_its_control_host_is_stale_and_can_stop_locally() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("db", "placement: {hosts: [h2]}"));
    h1.exits(3, "stop db --local");
    // So that a change gives up on an election sooner.
    h1.apply("{kind: Cluster, fail_after: 3s}");
    h1.stop_daemon();

    let status = h2.json("status");
    assert_eq!([&status["stale"], &status["cluster"]["quorum"]], [true, false]);
    for line in ["status", "ps", "why db"] {
        let output = h2.ok(line);
        assert!(output.contains("db") && output.contains("stale"), "{output}");
    }
    tells(&h2.ok("logs db"), &["serving on h2"]);
    tells(&h2.exits(4, "stop db"), &["no quorum"]);
    h2.exits(4, "wait db --timeout 300ms");
    h2.ok("stop db --local --dry-run");
    assert_eq!(site.journal(), ["start db@h2"]);
    assert_eq!(h2.json("stop db --local")["state"], "stopped");
    assert_eq!(site.journal(), ["stop db@h2"]);

    h1.start_daemon();
    h2.until_up("h2");
    until("the cluster learns of it", || h1.ok("why db").contains("stopped by command"));
    assert_eq!(site.journal(), [""; 0]);
    h1.ok("start db");
    assert_eq!(site.journal(), ["start db@h2"]);
}

#[test]
fn an_unreadable_host_file_is_named_and_left_alone() {
    let site = Site::new();
    let h1 = site.host("h1");
    tells(&h1.exits(2, "daemon"), &["holds no host", "drover init"]);
    h1.ok("init --name h1");
    let sound = site.read("h1/host.json");
    let newer = sound.replace("\"format\":1", "\"format\":99");
    let storeless = sound.replace("\"store\"", "\"stnre\"");
    for (text, why) in [
        (&sound[..20], "damaged"),
        ("", "damaged"),
        (&storeless, "damaged"),
        (&newer, "a newer Drover"),
    ] {
        site.write("h1/host.json", text);
        tells(&h1.exits(1, "daemon"), &["host.json", why]);
        h1.exits(3, "init --name h1");
        assert_eq!(site.read("h1/host.json"), text);
    }
}

#[test]
fn a_managed_etcd_grows_to_a_witness_that_runs_nothing() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let h1 = site.host("h1");
    // etcd takes its election timeout from this.
    h1.ok(&format!("init {} --store etcd --fail-after 5s", site.identity(1)));
    h1.start_daemon();
    h1.until_up("h1");
    let (_, h3) = (site.join(2, "control"), site.join(3, "witness"));
    h3.apply(&site.service("probe", "topology: span"));
    assert_eq!(h3.hosts_of("probe"), ["h1", "h2"]);
    tells(&h3.feed(3, "apply -f -", &site.service("db", "placement: {hosts: [h3]}")), &["witness"]);
}

#[test]
fn an_existing_etcd_is_used_by_its_url() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let [url, peer] = [1, 2].map(|n| format!("http://{}:{}", site.address(9), site.port + n));
    let mut etcd = Command::new("etcd");
    etcd.arg("--data-dir").arg(site.path("etcd"));
    etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
    etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    etcd.arg(format!("--initial-cluster=default={peer}"));
    let etcd = Running::new(etcd, "");
    let h1 = site.found(&format!("--store {url}"));
    let h2 = site.join(2, "control");
    h2.apply(&site.service("db", "placement: {hosts: [h1]}"));
    assert!(!site.path("h1/store.redb").exists() && !site.path("h1/etcd").exists());

    // So that the store is missed sooner.
    h2.apply("{kind: Cluster, fail_after: 3s}");
    drop(etcd);
    until("the quorum is missed", || h1.status()["stale"] == true);
    tells(&h1.ok("export"), &["name: db", "stale"]);
    assert_eq!(site.journal(), ["start db@h1"]);
}
