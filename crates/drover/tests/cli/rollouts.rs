//! Rollouts, revisions, and commands that go from host to host.

use serde_json::{Value, json};

use crate::harness::*;

/// Each instance notes its start in `starts`, and is healthy once `VERSION.ok` exists.
fn web(site: &Site, version: &str, keys: &str) -> String {
    let start = site.script(
        "start.sh",
        "echo $V >>starts; [ $V != bad ] && await $V.ok && touch up$DROVER_INSTANCE",
    );
    let stop = site.script("stop.sh", "rm -f up$DROVER_INSTANCE");
    let check = site.script("check.sh", "test -e up$DROVER_INSTANCE");
    format!(
        "---\nkind: Service\nname: web\ntopology: flex\n{keys}\nresources:
- {{name: main, script: {{env: {{V: {version}}}, start: {start}, stop: {stop}, check: {check}}}}}\n"
    )
}

fn fleet(site: &Site, hosts: u8) -> Host<'_> {
    let h1 = site.found("");
    (2..=hosts).for_each(|number| drop(site.join(number, "agent")));
    ["v1.ok", "v2.ok", "v3.ok"].iter().for_each(|name| site.write(name, ""));
    h1
}

fn soundness(host: &Host) -> Value {
    host.json("history web").as_array().unwrap().iter().map(|it| it["sound"].clone()).collect()
}

#[test]
fn a_canary_goes_alone_and_then_whole_batches() {
    let site = Site::new();
    let h1 = fleet(&site, 4);
    let keys = "replicas: 4\nrollout: {canary: 1, batch: 2}";
    h1.apply(&web(&site, "v1", keys));
    site.take("starts");
    let mut apply = Running::new(h1.command("apply -f -"), &web(&site, "slow", keys));
    until("the canary starts", || !site.read("starts").is_empty());
    assert_eq!((h1.hosts_of("web").len(), site.take("starts").len()), (3, 1));
    site.write("slow.ok", "");
    let output = apply.exits(0);
    tells(&output, &["1 done, 3 to go", "3 done, 1 to go", "4 done, 0 to go"]);
    assert_eq!(site.take("starts"), ["slow"; 3]);
}

#[test]
fn a_closed_gate_shows_its_reason_and_age() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    let gate = site.script("gate.sh", "test -e synced || { echo still syncing; exit 1; }");
    let keys = format!("replicas: 2\nok_to_stop: {gate}");
    h1.apply(&web(&site, "v1", &keys));
    site.write("v2.yaml", &web(&site, "v2", &keys));
    let job = h1.detach("apply -f v2.yaml");
    until("the gate is closed", || h1.ok("job ls").contains("still syncing"));
    let shown = format!("job show {job}");
    for (line, age) in [("job ls", "for "), (&shown, "for "), ("status", "since ")] {
        let output = h1.ok(line);
        tells(&output, &["held up ", age, "ok_to_stop refuses web", "still syncing"]);
    }
    assert_eq!(site.take("starts"), ["v1", "v1"]);
    site.write("synced", "");
    h1.ok(&format!("job wait {job}"));
    assert_eq!(site.take("starts"), ["v2", "v2"]);
}

#[test]
fn a_bad_version_halts_at_the_canary_until_it_is_rolled_back() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    h1.apply(&web(&site, "v1", "replicas: 2"));
    site.take("starts");
    let output = h1.feed(1, "apply -f - --why faster", &web(&site, "bad", "replicas: 2"));
    tells(&output, &["the rollout of web halts", "unhealthy"]);
    assert_eq!(h1.hosts_of("web").len(), 1);
    tells(&h1.ok("status"), &["halted"]);
    let again = h1.feed(1, "apply -f -", &web(&site, "bad", "replicas: 2"));
    tells(&again, &["the rollout of web is halted", "drover rollback"]);

    h1.restart_daemon();
    tells(&h1.ok("history web"), &["1", "sound", "2", "current, not rolled out", "faster"]);
    tells(&h1.ok("diff web"), &["revision 1", "revision 2", "\n-", "v1", "\n+", "bad"]);
    h1.ok("rollback web");
    assert_eq!(h1.hosts_of("web").len(), 2);
    assert_eq!(site.take("starts"), ["bad", "v1"]);
    assert_eq!(soundness(&h1), json!([true, false, true]));

    h1.apply(&web(&site, "v2", "replicas: 2\nrollout: {irreversible: true}"));
    tells(&h1.exits(3, "rollback web --to 1"), &["revision 4 of web is marked irreversible"]);
}

#[test]
fn a_spec_that_starts_nowhere_fails_each_apply_that_gives_it() {
    let site = Site::new();
    let (h1, bad) = (fleet(&site, 1), web(&site, "bad", ""));
    h1.feed(1, "apply -f -", &bad);
    let other = "---\n{kind: Service, name: other}";
    for specs in [bad.clone(), bad + other] {
        tells(&h1.feed(1, "apply -f -", &specs), &["web has failed"]);
    }
    tells(&h1.apply(other), &["Nothing to change"]);
    assert_eq!(site.take("starts"), ["bad"]);
    h1.apply(&web(&site, "v1", ""));
}

#[test]
fn a_config_rolls_and_by_policy_rolls_back() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    let config = |value| format!("{{kind: Config, name: site, data: {{v: {value}}}}}\n");
    let keys = "replicas: 2\nrollout: {on_failure: rollback}";
    h1.apply(&(config("v1") + &web(&site, "{config: site/v}", keys)));
    tells(&h1.apply(&config("v2")), &["1 done, 1 to go", "2 done, 0 to go"]);
    let output = h1.feed(1, "apply -f -", &config("bad"));
    tells(&output, &["halts", "error:", "web was rolled back"]);
    assert_eq!(site.take("starts"), ["v1", "v1", "v2", "v2", "bad", "v2"]);
    assert_eq!(h1.hosts_of("web").len(), 2);
    assert_eq!(soundness(&h1), json!([true, true, false, true]));
    tells(&h1.ok("diff web 1"), &["\n-", "v1", "\n+", "v2"]);
}

#[test]
fn a_command_visits_each_host_after_its_services_have_left_or_in_place() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    h1.apply(&site.service("db", "placement: {hosts: [h2, h1]}"));
    site.script("visit.sh", "echo visit $DROVER_HOST >>journal; echo patched; test ! -e broken");
    let run = |flags| format!("host run {flags} -- sh {}", site.path("visit.sh").display());
    site.journal();
    tells(&h1.ok(&run("--in-place")), &["on h2", "patched", "on h1", "patched"]);
    assert_eq!(site.journal(), ["visit h2", "visit h1"]);
    h1.feed(0, &run(""), "y\n");
    // The command does not wait for the start elsewhere, but the next host does.
    let journal = site.journal().join(", ");
    tells(&journal, &["stop db@h2", "visit h2", "stop db@h1", "visit h1"]);
    tells(&journal, &["start db@h1", "stop db@h1", "start db@h2"]);

    site.write("broken", "");
    let output = h1.exits(1, &run("--yes"));
    tells(&output, &["error:", "on h2", "drover host thaw h2"]);
    until("db is on h1", || h1.hosts_of("db") == ["h1"]);
    assert!(!site.journal().contains(&"visit h1".into()));
}
