//! The life cycle on real daemons. The simulator's scenarios have each rule by itself.

use serde_json::json;

use crate::harness::*;

fn service<'a>(status: &'a serde_json::Value, name: &str) -> &'a serde_json::Value {
    status["services"].as_array().unwrap().iter().find(|value| value["name"] == name).unwrap()
}

#[test]
fn a_service_that_is_not_orchestrated_waits_for_a_command_or_a_hand() {
    let site = Site::new();
    let host = site.found("");
    let flag = site.path("up");
    let script = format!(
        "{{start: [touch, {flag:?}], stop: [rm, -f, {flag:?}], check: [test, -e, {flag:?}]}}"
    );
    let spec = format!(
        "{{kind: Service, name: db, orchestrate: no, resources: [{{name: main, script: {script}}}]}}"
    );
    tells(&host.apply(&spec), &["reserve capacity on h1"]);
    tells(&host.ok("why db"), &["db is stopped", "orchestrate: no", "availability: down"]);
    tells(&host.apply(&host.ok("export")), &["Nothing to change"]);

    site.write("up", "");
    host.ok("wait db --state up");
    tells(&host.ok("events db"), &["db was found on h1, and is adopted"]);
    host.ok("stop db");
    assert!(!flag.exists());
    host.ok("start db");
    assert!(flag.exists());
}

#[test]
fn references_and_overrides_give_each_instance_its_own() {
    let site = Site::new();
    let host = site.found("");
    let _other = site.join(2, "agent");
    let resource = |name: &str| {
        json!({"name": "main", "process": {"command": ["sleep", "1000"]},
            "files": [{"path": site.path(name), "content": "{namespace}/{service}#{instance}:${host}:{label.rack}"}]})
    };
    let spec = json!({"kind": "Service", "name": "shop/db", "replicas": 2, "placement": {"hosts": ["h1", "h2"]},
        "resources": [resource("on-{host}")], "overrides": [{"hosts": ["h2"], "resources": [resource("special")]}]});
    host.apply(
        &json!([spec, {"kind": "Host", "name": "h1", "labels": {"rack": "r9"}}]).to_string(),
    );
    assert_eq!(
        [site.read("on-h1"), site.read("special")],
        ["shop/db#0:${host}:r9", "shop/db#1:${host}:"]
    );
    assert_eq!(host.json("ps --namespace shop").as_array().unwrap().len(), 2);
    assert_eq!(host.json("ps --namespace default"), json!([]));
}

#[test]
fn a_secret_restarts_its_user_and_the_plan_says_so_without_its_value() {
    let site = Site::new();
    let host = site.found("");
    let secret =
        |value| format!("{{kind: Secret, name: key, data: {{used: {value}, other: x}}}}\n");
    let user = site.service("db", "rollout: {healthy_for: 0s}")
        + "  files: [{path: "
        + site.path("key").to_str().unwrap()
        + ", content: {secret: key/used}}]\n";
    host.apply(&(secret("first") + &user));
    site.journal();
    let plan = host.feed(0, "plan -f -", &secret("second"));
    tells(&plan, &["service/db: restart on h1"]);
    assert!(!plan.contains("second"));
    host.apply(&secret("second"));
    assert_eq!(site.journal(), ["stop db@h1", "start db@h1"]);
    assert_eq!(site.read("key"), "second");
    tells(&host.apply(&secret("second")), &["Nothing to change"]);
    tells(&host.apply(&(user + "  timeout: {stop: 5s}\n")), &["unchanged on h1"]);
    assert_eq!(site.journal(), [""; 0]);
}

#[test]
fn a_failure_runs_the_reboot_command_only_if_the_service_can_leave() {
    let site = Site::new();
    let host = site.found("");
    let _other = site.join(2, "agent");
    let spec = |hosts| {
        site.service("db", &format!("on_failure: reboot\nplacement: {{hosts: {hosts}}}"))
            .replace("restarts: 1", "restarts: 0")
    };
    tells(
        &host.feed(2, "apply -f -", &spec("[h2]")),
        &["does not know how to reboot", "reboot_command"],
    );
    host.apply(&format!(
        "{{kind: Cluster, reboot_command: [touch, {:?}]}}\n{}",
        site.path("rebooted"),
        spec("[h2]")
    ));

    signal(site.pid("db@h2").unwrap(), rustix::process::Signal::KILL);
    until("the failure shows", || host.ok("status").contains("check failed on h2"));
    assert_eq!(service(&host.status(), "db")["state"], "failed");
    assert!(!site.path("rebooted").exists());

    host.apply(&spec("[h2, h1]"));
    signal(site.pid("db@h2").unwrap(), rustix::process::Signal::KILL);
    until("db is on h1", || host.hosts_of("db") == ["h1"]);
    until("h2 has run its command", || site.path("rebooted").exists());
}

#[test]
fn a_host_is_frozen_and_hands_over() {
    let site = Site::new();
    let host = site.found("");
    let other = site.join(2, "agent");
    host.apply(
        &(site.service("db", "placement: {hosts: [h2, h1]}")
            + &site.service("web", "topology: span")),
    );
    host.ok("host freeze h1 --why cables --for 1h");
    let status = host.status();
    assert_eq!(
        (&status["freezes"][0]["why"], &service(&status, "web")["freeze"]),
        (&json!("cables"), &json!("mixed"))
    );
    tells(&host.exits(3, "move db"), &["h1: it is frozen"]);
    host.ok("host thaw h1");

    tells(&other.ok("host hand-over --dry-run"), &["db: move from h2", "web: stop on h2"]);
    other.ok("host hand-over");
    assert_eq!((site.pid("db@h2"), site.pid("web@h2")), (None, None));
    host.ok("wait db --state up");
    tells(&host.exits(3, "move db --to h2"), &["h2: it is shutting down"]);
    host.ok("host thaw h2");
    host.ok("giveback db");
    assert_eq!(host.hosts_of("db"), ["h2"]);

    host.ok("cluster freeze");
    assert_eq!(service(&host.status(), "db")["frozen"], true);
    host.ok("cluster thaw");
    assert_eq!(host.status()["freezes"], json!([]));
}

#[test]
fn commands_that_cannot_be_meant_are_refused() {
    let site = Site::new();
    let host = site.found("");
    host.apply(&(site.service("db", "") + &site.service("web", "after: [db]")));
    tells(
        &host.exits(2, "stop db --resource mian"),
        &["no resource `mian`", "did you mean `main`"],
    );
    tells(&host.exits(2, "freeze db --instance 7"), &["no instance db#7"]);
    tells(&host.exits(3, "reload db --resource main"), &["no way to reload"]);
    tells(&host.exits(2, "move db --to h1 --force --yes"), &["promotable"]);
    tells(&host.exits(3, "purge db --yes"), &["still needed by web"]);
    tells(&host.feed(3, "purge db web", "n\n"), &["destroy the data"]);
    tells(&host.ok("abort db"), &["Nothing to change"]);
    assert_eq!(site.journal(), ["start db@h1", "start web@h1"]);
}
