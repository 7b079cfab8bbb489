//! `drover run`: the throwaway cluster.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn ctrl_c_stops_the_services_in_order_and_leaves_nothing() {
    let site = Site::new();
    // Far longer than a socket address can be.
    let host = site.host(&vec!["deep".repeat(25); 4].join("/"));
    site.write("specs.yaml", &(site.service("web", "after: [db]") + &site.service("db", "")));
    let mut run = host.spawn("run specs.yaml");
    run.until_it_prints("web is up on h1");
    tells(&host.exits(3, "run specs.yaml"), &["already runs"]);
    tells(&host.exits(3, "init --name h9"), &["already runs"]);
    assert_eq!(host.hosts_of("db"), ["h1"]);

    run.signal(Signal::INT);
    run.exits(0);
    assert_eq!(site.journal(), ["start db@h1", "start web@h1", "stop web@h1", "stop db@h1"]);
    assert_eq!(site.processes(), [""; 0]);
    assert_eq!(fs::read_dir(&host.dir).unwrap().count(), 0);
}

#[test]
fn a_killed_run_leaves_no_process_and_can_be_run_again() {
    let site = Site::new();
    let host = site.host("state");
    site.write("db.yaml", &site.service("db", ""));
    for _ in 0..2 {
        let run = host.spawn("run db.yaml --hosts 2");
        run.until_it_prints("db is up on");
        assert!(site.processes().iter().any(|line| line.contains("serve.sh")));
        run.signal(Signal::KILL);
        until("every process has ended", || site.processes().is_empty());
        host.exits(4, "status");
    }
}

#[test]
fn run_refuses_a_real_clusters_folder_and_specs_that_cannot_run() {
    let site = Site::new();
    let real = site.host("real");
    let fresh = site.host("fresh");
    site.write("web.yaml", &site.service("web", "after: [absent]"));
    real.ok("init --name h1");
    let identity = site.read("real/host.json");
    tells(&real.exits(3, "run web.yaml"), &["belongs to a real cluster"]);
    assert_eq!(site.read("real/host.json"), identity);

    tells(&fresh.exits(2, "run web.yaml"), &["web.yaml:4"]);
    assert_eq!(site.processes(), [""; 0]);
}

#[test]
fn the_readmes_first_failover() {
    let site = Site::new();
    let host = site.host("state");
    site.write("clock.yaml", include_str!("../../../../examples/clock.yaml"));
    let mut run = host.spawn("run clock.yaml --hosts 3");
    run.until_it_prints("clock is up on h1");
    let logs = host.spawn("logs -f clock");
    logs.until_it_prints("on h1, epoch");

    tells(&host.feed(3, "host fence h1", "n\n"), &["Cut the power of h1"]);
    host.ok("host fence h1 --yes");
    logs.until_it_prints("on h2, epoch");
    host.ok("wait clock --state up");
    let story = [
        "clock is up on h2",
        "h1 is being fenced",
        "h1 is off: fence_sandbox confirmed it",
        "clock is no longer on h1",
        "clock is starting on h2",
        "clock is up on h2",
    ];
    tells(&host.ok("why clock"), &story);

    host.until_up("h1");
    assert_eq!(host.hosts_of("clock"), ["h2"], "a host that returns takes nothing back");
    run.signal(Signal::INT);
    run.exits(0);
    assert_eq!(site.processes(), [""; 0]);
}

#[test]
fn a_group_fails_over_whole_and_evicts_what_allows_it() {
    let site = Site::new();
    let host = site.host("state");
    let hosts = [1, 2]
        .map(|number| format!("---\n{{kind: Host, name: h{number}, capacity: {{slots: 2}}}}\n"));
    let member = "needs: {slots: 1}\npriority: 1\ngroups: [pair]\nplacement: {hosts: [h1, h2]}";
    let services = [
        ("db", member),
        ("web", member),
        ("batch", "needs: {slots: 1}\nevictable: true\nplacement: {hosts: [h2]}"),
    ];
    let rest = "---\n[{kind: Group, name: pair, rule: together, level: host}, {kind: Cluster, after_fence: stay_off}]\n";
    site.write(
        "specs.yaml",
        &(hosts.concat() + &services.map(|(name, keys)| site.service(name, keys)).concat() + rest),
    );
    let run = host.spawn("run specs.yaml --hosts 2");
    for up in ["db is up on h1", "web is up on h1", "batch is up on h2"] {
        run.until_it_prints(up);
    }
    assert_eq!(host.status()["services"][1]["failover"]["ready"], true);
    host.ok("host fence h1 --yes");
    until("both are on h2", || ["db", "web"].iter().all(|name| host.hosts_of(name) == ["h2"]));
    host.ok("wait batch --state blocked");
    assert_eq!(site.pid("batch@h2"), None);
}
