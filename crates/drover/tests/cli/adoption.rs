//! `apply --adopt`, with an agent whose copies are files.

use serde_json::{Value, json};

use crate::api::{Web, grant};
use crate::harness::*;

const AGENT: &str = r#"#!/bin/sh
cd "$OCF_RESKEY_site"; copy=$DROVER_HOST.$OCF_RESOURCE_INSTANCE
set_to() { grep -qsx "$1" "$copy" || { echo "$1" >"$copy"; echo "$1 $DROVER_HOST" >>journal; }; }
case $1 in
start) [ -e "$copy" ] || set_to replica ;;
promote) set_to primary ;;
demote) set_to replica ;;
stop) rm -f "$copy"; echo "stop $DROVER_HOST" >>journal ;;
monitor)
    case $(cat "$copy") in primary) exit 8 ;; replica) ;; broken) exit 1 ;; *) exit 7 ;; esac
    crm_master -l reboot -v 100 || true ;;
esac
"#;

/// Three hosts, these copies, and a spec in `db.yaml`.
fn with_copies<'a>(site: &'a Site, keys: &str, role: &str, copies: &[(&str, &str)]) -> Host<'a> {
    site.write("ocf/resource.d/test/copy", AGENT);
    let runnable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(site.path("ocf/resource.d/test/copy"), runnable).unwrap();
    copies.iter().for_each(|(host, state)| site.write(&format!("{host}.copy"), state));
    let agent =
        format!("{{agent: 'test:copy', instance: copy, params: {{site: {:?}}}}}", site.path(""));
    let resource = format!("{{name: main, {role} ocf: {agent}, check: {{interval: 200ms}}}}");
    site.write("db.yaml", &format!("kind: Service\nname: db\n{keys}\nresources: [{resource}]"));
    let h1 = site.found("");
    [2, 3].into_iter().for_each(|number| _ = site.join(number, "agent"));
    h1
}

#[test]
fn a_service_that_runs_twice_or_may_is_refused() {
    let site = Site::new();
    let h1 = with_copies(&site, "", "", &[("h2", "replica"), ("h3", "replica")]);
    tells(&h1.exits(3, "apply --adopt -f db.yaml"), &["db runs twice: on h2, h3"]);
    site.write("h2.copy", "broken");
    tells(&h1.exits(3, "apply --adopt -f db.yaml"), &["cannot tell whether db runs on h2"]);
    site.write("web.yaml", &site.service("web", ""));
    tells(&h1.exits(3, "apply --adopt -f web.yaml"), &["no probe can find", "main"]);
    site.write("h2.copy", "");
    for (key, why) in
        [("placement: {hosts: [h1]}", "does not allow"), ("disabled: true", "would stop it")]
    {
        site.write("other.yaml", &format!("{}\n{key}", site.read("db.yaml")));
        tells(&h1.exits(3, "apply --adopt -f other.yaml"), &["db runs on h3", why]);
    }
    assert_eq!(h1.status()["services"], json!([]));

    tells(&h1.ok("apply --adopt --dry-run -f db.yaml"), &["adopt on h3"]);
    h1.ok("apply --adopt -f db.yaml");
    assert_eq!(h1.hosts_of("db"), ["h3"]);
    assert_eq!(site.journal(), [""; 0]);
}

#[test]
fn replicas_stay_where_they_are() {
    let site = Site::new();
    let keys = "topology: flex\nreplicas: 2\nplacement: {hosts: [h1, h2, h3]}";
    let h1 = with_copies(&site, keys, "", &[("h2", "replica"), ("h3", "replica")]);
    h1.ok("apply --adopt -f db.yaml");
    assert_eq!(h1.hosts_of("db"), ["h2", "h3"]);
    assert_eq!(site.journal(), [""; 0]);
}

#[test]
fn a_primary_stays_one() {
    let site = Site::new();
    let keys = "topology: promotable\nreplicas: 3";
    let role = "role: promotable,";
    let h1 =
        with_copies(&site, keys, role, &[("h1", "replica"), ("h2", "primary"), ("h3", "primary")]);
    tells(&h1.exits(3, "apply --adopt -f db.yaml"), &["promoted more than once: on h2, h3"]);
    std::fs::remove_file(site.path("h2.copy")).unwrap();
    h1.ok("apply --adopt -f db.yaml");
    assert_eq!(site.journal(), ["replica h2"]);
    h1.ok("move db --to h1");
    assert_eq!(site.journal(), ["replica h3", "primary h1"]);
}

#[test]
fn a_service_runs_on_when_one_that_it_outlives_stops() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&(site.service("db", "") + &site.service("web", "after: [db]\noutlives: [db]")));
    let web = site.pid("web@h1").unwrap();
    h1.ok("stop db");
    assert_eq!((site.pid("db@h1"), site.pid("web@h1")), (None, Some(web)));
    h1.ok("stop web");
    tells(&h1.exits(1, "start web"), &["db", "stopped"]);
    assert_eq!(site.pid("web@h1"), None);
}

#[test]
fn a_copy_has_one_owner() {
    let site = Site::new();
    let h1 = with_copies(&site, "", "", &[("h2", "replica")]);
    let db = site.read("db.yaml");
    let twin = db.replace("name: db", "name: twin");
    site.write("twin.yaml", &twin);
    tells(&h1.exits(3, "apply --adopt -f db.yaml -f twin.yaml"), &["on h2 belongs to db"]);
    h1.ok("apply --adopt -f db.yaml");
    tells(&h1.exits(3, "apply --adopt -f twin.yaml"), &["on h2 belongs to db"]);

    // Without --adopt the service is stored, and waits until the copy is free.
    h1.ok("apply --detach -f twin.yaml");
    until("twin is blocked", || h1.ok("why twin").contains("on h2 belongs to db"));
    h1.ok("delete twin --yes");
    assert_eq!(site.journal(), [""; 0]);

    // This agent goes by the name that it is given, so another name is another copy.
    site.write("h2.other", "replica");
    site.write("other.yaml", &twin.replace("instance: copy", "instance: other"));
    h1.ok("apply --adopt -f other.yaml");
    assert_eq!([h1.hosts_of("db"), h1.hosts_of("twin")], [["h2"], ["h2"]]);
}

#[test]
fn a_script_that_ignores_the_name_finds_anothers_copy() {
    let site = Site::new();
    let h1 = site.found("");
    let spec = |name: &str| {
        let mark = site.path("mark");
        let script = format!(
            "{{start: [touch, {mark:?}], stop: [rm, {mark:?}], check: [test, -e, {mark:?}]}}"
        );
        format!("{{kind: Service, name: {name}, resources: [{{name: main, script: {script}}}]}}")
    };
    h1.apply(&spec("old"));
    tells(&h1.feed(3, "apply --adopt -f -", &spec("new")), &["on h1 belongs to old"]);
    assert_eq!(h1.hosts_of("old"), ["h1"]);
}

/// A service that starts only on a command, and whose copy on a host is the file `NAME.HOST`.
fn commanded(site: &Site, name: &str, after: &[&str]) -> Value {
    let on_copy = |verb: &str| {
        json!(["sh", "-c", format!("{verb} {}.$DROVER_HOST", site.path(name).display())])
    };
    let script = json!({"start": on_copy("touch"), "stop": on_copy("rm"), "check": on_copy("ls")});
    json!({
        "kind": "Service", "name": name, "topology": "flex", "orchestrate": "no", "after": after,
        "resources": [{"name": "main", "script": script}],
    })
}

#[test]
fn one_call_to_a_follower_adopts_and_starts_in_one_job() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let h1 = site.found("--store etcd");
    let h2 = site.join(2, "control");
    let h3 = site.join(3, "agent");
    let follower = if h1.status()["cluster"]["leader"] == "h1" { &h2 } else { &h1 };
    ["web.h2", "db.h3"].iter().for_each(|copy| site.write(copy, ""));
    let specs = json!([
        commanded(&site, "web", &["db"]),
        commanded(&site, "db", &[]),
        commanded(&site, "idle", &[])
    ]);
    tells(&h3.feed(3, "apply --adopt -f -", &specs.to_string()), &["h3 is an agent"]);

    let token = grant(follower, "ana admin");
    let web = Web::of(follower);
    let adopt = || {
        let body = json!({"key": "once", "specs": specs}).to_string();
        let (status, text) = web.send(&token, "POST /v1/adopt", "", &body);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let answer = adopt();
    let hosts = [0, 1, 2].map(|index| &answer["found"][index]["hosts"]);
    assert_eq!(json!(hosts), json!([["h2"], ["h3"], []]));
    tells(&answer["titles"].to_string(), &["start service/db", "start service/web"]);
    h1.ok(&format!("job wait {}", answer["job"].as_str().unwrap()));
    assert_eq!([h1.hosts_of("web"), h1.hosts_of("db")], [["h2"], ["h3"]]);
    assert_eq!(h1.hosts_of("idle"), [""; 0]);
    tells(&h1.ok("job ls"), &["token:ana"]);
    assert_eq!(adopt()["job"], answer["job"]);
    assert_eq!(web.send(&token, "POST /v1/adopt/find", "", "[]").0, 403);
}

#[test]
fn a_host_that_does_not_answer_refuses_the_adoption() {
    let site = Site::new();
    let h1 = with_copies(&site, "", "", &[("h2", "replica")]);
    site.host("h3").power_off();
    tells(&h1.exits(3, "apply --adopt -f db.yaml"), &["cannot tell what runs on h3"]);
    assert_eq!(h1.status()["services"], json!([]));
}
