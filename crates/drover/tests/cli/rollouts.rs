//! Rollouts, revisions, and commands that go from host to host.

use serde_json::{Value, json};

use crate::harness::*;

/// Each instance notes its start in `starts`, and is healthy once `VERSION.ok` exists.
fn web(site: &Site, version: &str, keys: &str) -> String {
    let start = site.script(
        "start.sh",
        "echo $V >>starts; [ $V != bad ] && await $V.ok && touch up$DROVER_INSTANCE",
    );
    let keys = match keys.split_once("rollout: {") {
        Some((before, after)) => format!("{before}rollout: {{healthy_for: 0s, {after}"),
        None => format!("{keys}\nrollout: {{healthy_for: 0s}}"),
    };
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
    host.json("history web")
        .as_array()
        .unwrap()
        .iter()
        .map(|value| value["sound"].clone())
        .collect()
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
    until("the canary has gone back", || h1.hosts_of("web").len() == 2);
    tells(&h1.ok("status"), &["halted"]);
    let again = h1.feed(1, "apply -f -", &web(&site, "bad", "replicas: 2"));
    tells(&again, &["the rollout of web is halted", "drover rollback"]);

    h1.restart_daemon();
    until("both are heard of again", || h1.hosts_of("web").len() == 2);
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
    let h1 = fleet(&site, 1);
    let bad = web(&site, "bad", "");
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
fn a_version_that_dies_late_fails_the_apply_and_its_only_instance_goes_back() {
    let site = Site::new();
    let h1 = site.found("");
    let spec = |name: &str, body: &str| {
        let command = site.script(name, &format!("echo {name} >>starts; {body}"));
        format!(
            "{{kind: Service, name: web, resources: [{{name: main, process: {{command: {command}}}}}]}}"
        )
    };
    h1.apply(&spec("good", "await never"));
    tells(&h1.feed(1, "apply -f -", &spec("bad", "sleep 1; exit 1")), &["halts", "unhealthy"]);
    until("the old version runs again", || site.read("starts").ends_with("bad\ngood\n"));
    h1.ok("wait web --state up");
    tells(&h1.ok("status"), &["the rollout of web is halted"]);
}

#[test]
fn a_bad_secret_is_rolled_back_alone_and_never_shown() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    site.write("first-value.ok", "");
    let secret =
        |v, other| format!("{{kind: Secret, name: key, data: {{v: {v}, other: {other}}}}}\n");
    let spec =
        |priority| web(&site, "{secret: key/v}", &format!("replicas: 2\npriority: {priority}"));
    h1.apply(&(secret("first-value", "v1") + &spec(1)));
    h1.apply(&spec(2));
    h1.feed(1, "apply -f -", &secret("bad", "v2"));
    until("the canary has gone back", || h1.hosts_of("web").len() == 2);
    h1.restart_daemon();
    tells(&h1.ok("diff web"), &["\n-", "secret key/v", "\n+", "secret key/v"]);
    let looks = ["history web", "diff web", "export", "rollback web --dry-run", "rollback web"];
    for line in looks {
        assert!(!h1.ok(&format!("{line} --json")).contains("first-value"), "{line}");
    }
    assert_eq!(site.take("starts"), ["first-value", "first-value", "bad", "first-value"]);
    assert_eq!(soundness(&h1), json!([true, true, false, true]));
    tells(&h1.apply(&(secret("first-value", "v2") + &spec(2))), &["Nothing to change"]);
}

#[test]
fn haproxy_with_a_syntax_error_halts_the_rollout_and_serves_on() {
    if !has("haproxy", std::process::Command::new("haproxy").arg("-v").output().is_ok()) {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    let path = site.path("haproxy.cfg");
    let address = format!("{}:{}", site.address(9), site.port);
    let config = |mode: &str| {
        let text = format!("global\n maxconn 10\nlisten web\n mode {mode}\n bind {address}\n");
        json!({"kind": "Config", "name": "proxy", "data": {"cfg": text}}).to_string()
    };
    let service = json!({"kind": "Service", "name": "proxy", "rollout": {"healthy_for": "0s"}, "resources": [{
        "name": "haproxy",
        "process": {"command": ["haproxy", "-W", "-db", "-f", path], "reload_signal": "USR2"},
        "files": [{"path": path, "content": {"config": "proxy/cfg"}, "validate": ["haproxy", "-c", "-f", "{file}"]}],
        "check": {"tcp": address},
    }]});
    h1.apply(&format!("{}\n---\n{service}", config("http")));
    tells(&h1.feed(1, "apply -f -", &config("nonsense")), &["halts", "haproxy.cfg is rejected"]);
    tells(&site.read("haproxy.cfg"), &["mode http"]);
    tells(&h1.ok("status"), &["the rollout of proxy is halted"]);
    assert_eq!(h1.json("history proxy")[1]["sound"], false);
    h1.apply(&config("tcp"));
    tells(&site.read("haproxy.cfg"), &["mode tcp"]);
    let events = h1.json("events");
    let kinds = events.as_array().unwrap().iter().map(|event| &event["kind"]);
    assert_eq!(kinds.filter(|kind| *kind == "service.up").count(), 1);
}

#[test]
fn a_mended_stop_is_used_for_what_runs() {
    let site = Site::new();
    let h1 = site.found("");
    let mark = site.path("running");
    let spec = |stop: Value| {
        let script = json!({"start": ["touch", mark], "stop": stop, "check": ["test", "-e", mark]});
        json!({"kind": "Service", "name": "app", "resources": [{"name": "main", "script": script, "timeout": {"stop": "10m"}}]})
            .to_string()
    };
    for (bad, flags) in
        [(json!(["no-such-rm", mark]), ""), (json!(["sleep", "600"]), "--timeout 1s")]
    {
        h1.apply(&spec(bad));
        h1.ok("start app");
        h1.exits(1, &format!("stop app {flags}"));
        h1.apply(&spec(json!(["rm", mark])));
        h1.ok("wait app --state stopped");
        assert!(!mark.exists());
    }
}

#[test]
fn the_apply_that_mends_the_stop_of_a_move_succeeds() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    let mark = format!("{}-$DROVER_HOST", site.path("running").display());
    let line = |command: &str| json!(["sh", "-c", format!("{command} {mark}")]);
    let spec = |stop: &str| {
        let script = json!({"start": line("touch"), "stop": line(stop), "check": line("test -e")});
        let resources = json!([{"name": "main", "script": script}]);
        json!({"kind": "Service", "name": "app", "placement": {"hosts": ["h1", "h2"]}, "resources": resources}).to_string()
    };
    h1.apply(&spec("false"));
    h1.exits(1, "move app --to h2");
    assert_eq!(h1.status()["services"][0]["reason_code"], "stop_failed");
    site.write("config.yaml", "{kind: Config, name: other, data: {key: value}}");
    assert_eq!(h1.json("plan -f config.yaml")["changes"].as_array().unwrap().len(), 1);

    h1.apply(&spec("rm -f"));
    assert_eq!(h1.status()["services"][0]["state"], "up");
    assert_ne!(site.path("running-h1").exists(), site.path("running-h2").exists());
}

#[test]
fn a_spec_that_drops_every_resource_asks_first() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("api", ""));
    site.write("bare.yaml", "{kind: Service, name: api, rollout: {healthy_for: 0s}}");
    tells(&h1.ok("plan -f bare.yaml"), &["drop every resource (main)", "stop on h1"]);
    tells(&h1.feed(3, "apply -f bare.yaml", "n\n"), &["drop every resource of api?"]);
    tells(&h1.exits(2, "apply -f bare.yaml"), &["--yes"]);
    assert!(site.pid("api@h1").is_some());
    h1.feed(0, "apply -f bare.yaml", "y\n");
    assert!(site.pid("api@h1").is_none());
    h1.ok("apply -f bare.yaml");
}

#[test]
fn a_preview_tells_what_a_freeze_holds_back_and_what_it_does_not() {
    let site = Site::new();
    let h1 = fleet(&site, 2);
    let effects = |line: &str| h1.json(line)["changes"][0]["effects"].clone();
    let keys = "replicas: 2\nplacement: {hosts: [h1, h2]}";
    h1.apply(&web(&site, "v1", keys));
    site.write("v2.yaml", &web(&site, "v2", keys));
    h1.ok("host freeze h2");
    assert_eq!(effects("plan -f v2.yaml"), json!(["restart on h1", "restart on h2, once thawed"]));
    h1.ok("host thaw h2");

    h1.ok("freeze web");
    assert_eq!(effects("scale web 1 --dry-run"), json!(["unchanged on h1", "stop on h2"]));
    h1.ok("scale web 1");
    assert_eq!(h1.hosts_of("web"), ["h1"]);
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
