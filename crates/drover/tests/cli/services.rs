//! Commands on services that work.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn stop_start_and_restart_keep_the_order_and_a_stop_lasts() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&(site.service("web", "after: [db]") + &site.service("db", "")));
    assert_eq!(site.journal(), ["start db@h1", "start web@h1"]);
    let watch = h1.spawn("status --watch");
    let events = h1.spawn("events -f db");
    watch.until_it_prints("2 of 2 services up");
    events.until_it_prints("db is up on h1");

    tells(&h1.ok("stop db --dry-run"), &["mark db as stopped"]);
    assert_eq!(h1.hosts_of("db"), ["h1"]);
    h1.ok("stop db");
    assert_eq!(site.journal(), ["stop web@h1", "stop db@h1"]);
    watch.until_it_prints("0 of 2 services up");
    tells(&h1.ok("logs db"), &["serving on h1"]);

    h1.restart_daemon();
    h1.ok("wait db --state stopped");
    tells(&h1.exits(1, "wait db --timeout 1s"), &["db is stopped"]);
    tells(&h1.exits(3, "start web"), &["drover start db"]);
    h1.exits(3, "restart db");
    assert_eq!(site.journal(), [""; 0]);

    h1.ok("start db");
    h1.ok("wait web");
    assert_eq!(site.journal(), ["start db@h1", "start web@h1"]);
    events.until_it_prints("asked for service.start db");
    h1.ok("restart web");
    assert_eq!(site.journal(), ["stop web@h1", "start web@h1"]);
    tells(&h1.ok("job ls"), &["spec.apply", "service.stop", "service.start", "service.restart"]);
    assert_eq!(h1.ok("events -n 2").lines().count(), 2);
    assert!(!h1.ok("events web").contains("db is up"));
}

#[test]
fn placement_follows_moves_scales_labels_and_capacity() {
    let site = Site::new();
    let (h1, _, _) = (site.found(""), site.join(2, "agent"), site.join(3, "agent"));
    h1.apply(
        &[
            "{kind: Host, name: h2, labels: {tier: db}, capacity: {gpu: 1}}\n---\n",
            "{kind: Host, name: h3, labels: {tier: db}}\n",
            &site.service("db", "placement: {hosts: [h1, h2, h3], labels: {tier: db}}"),
            &site.service("model", "needs: {gpu: 1}"),
            &site.service("web", "topology: flex\nreplicas: 2"),
            &site.service("probe", "topology: span"),
        ]
        .concat(),
    );
    assert_eq!([h1.hosts_of("db"), h1.hosts_of("model")], [["h2"], ["h2"]]);
    assert_eq!(h1.hosts_of("probe"), ["h1", "h2", "h3"]);
    tells(&h1.ok("ps --host h2"), &["db", "model", "probe"]);
    h1.feed(3, "apply -f -", &site.service("rival", "needs: {gpu: 1}"));
    site.journal();

    let pid = site.pid("model@h2").unwrap();
    tells(&h1.exits(3, "move model"), &["gpu", "it stays on h2"]);
    tells(&h1.exits(3, "move db --to h1"), &["tier"]);
    h1.exits(3, "move probe");
    h1.exits(2, "move db --to h7");
    tells(&h1.exits(2, "move web"), &["--from"]);
    h1.ok("move db --dry-run");
    h1.ok("move db");
    assert_eq!(site.journal(), ["stop db@h2", "start db@h3"]);
    assert_eq!(site.pid("model@h2"), Some(pid));
    tells(&h1.ok("logs db --host h2"), &["h2 main | serving on h2"]);

    h1.ok("scale web 3");
    assert_eq!(h1.hosts_of("web"), ["h1", "h2", "h3"]);
    h1.exits(3, "scale web 4");
    h1.exits(3, "scale db 2");
    h1.ok("scale web 1");
    let running = ["web@h1", "web@h2", "web@h3"].iter().filter_map(|text| site.pid(text)).count();
    assert_eq!((h1.hosts_of("web").len(), running), (1, 1));

    site.join(4, "agent");
    until("the span reaches the new host", || h1.hosts_of("probe").len() == 4);
}

#[test]
fn a_frozen_service_is_restarted_only_once_thawed() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    h1.ok("freeze db");
    // A restart passes through the agent, which so has heard of the freeze.
    h1.ok("restart db");
    site.journal();
    signal(site.pid("db@h1").unwrap(), Signal::KILL);
    h1.ok("wait db --state degraded");
    tells(&h1.ok("status"), &["degraded (frozen)", "not restarted"]);
    assert_eq!(h1.status()["services"][0]["availability"], "down");
    assert_eq!(site.journal(), [""; 0]);

    h1.ok("thaw db");
    h1.ok("wait db --state up");
    assert_eq!(site.journal(), ["start db@h1"]);
}

#[test]
fn a_job_goes_on_when_nobody_waits_for_it() {
    let site = Site::new();
    let h1 = site.found("");
    let gated = |name| {
        let check = format!("check: {{exec: [test, -e, {:?}]}}", site.path("gate"));
        site.service(name, "")
            + &format!("- {{name: slow, process: {{command: [sleep, 600]}}, {check}}}\n")
    };
    site.write("a.yaml", &gated("a"));
    let job = h1.json("apply -f a.yaml --detach")["job"].clone();
    assert_eq!(job["state"], "running");
    let wait = format!("job wait {}", job["id"].as_str().unwrap());
    tells(&h1.exits(1, &format!("{wait} --timeout 200ms")), &["the job goes on"]);
    tells(&h1.feed(1, "apply -f - --timeout 3s", &gated("b")), &["has not ended in time"]);
    h1.exits(2, "job wait 999");

    let mut waiting = h1.spawn(&wait);
    waiting.until_it_prints("wait for a to be up");
    h1.restart_daemon();
    site.write("gate", "");
    tells(&waiting.exits(0), &["is done"]);
    h1.ok("wait b");
}
