//! `host ls`, `facts`, `check`, `prepare` and `key`, and what `host add` refuses before it logs in.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn finding<'a>(answer: &'a Value, topic: &str) -> &'a Value {
    let findings = answer["hosts"][0]["findings"].as_array().unwrap();
    findings.iter().find(|value| value["topic"] == topic).unwrap()
}

/// It comes before the machine's own in the path of the site's daemons.
fn package_manager(site: &Site, body: &str) {
    let folder = site.path("");
    site.write("bin/apt-get", &format!("#!/bin/sh\ncd {folder:?}\necho \"$*\" >>calls\n{body}\n"));
    fs::set_permissions(site.path("bin/apt-get"), Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn hosts_are_listed_through_every_filter() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply("{kind: Host, name: h1, labels: {tier: db, ssd: 'yes'}, location: {rack: r1}}");
    h1.apply("{kind: Host, name: h2, labels: {tier: web}}");
    h1.apply(&site.service("web", "placement: {hosts: [h2]}"));
    let names = |filter: &str| {
        let hosts = h2.json(&format!("host ls {filter}"));
        let names = hosts.as_array().unwrap().iter().map(|value| value["name"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    };
    for (filter, expected) in [
        ("", "h1 h2"),
        ("*2", "h2"),
        ("--label tier", "h1 h2"),
        ("--label tier=web", "h2"),
        ("--label tier --label ssd", "h1"),
        ("--role control", "h1"),
        ("--state lost", ""),
        ("--state lost --state up --role agent", "h2"),
    ] {
        assert_eq!(names(filter), expected, "{filter}");
    }
    assert_eq!(h1.json("host ls h2")[0]["instances"], 1);
    tells(&h1.ok("host ls"), &["h1", "control", "rack=r1", "ssd=yes, tier=db", "h2"]);
    for bad in ["[", "--state odd", "--role odd"] {
        h1.exits(2, &format!("host ls {bad}"));
    }
}

#[test]
fn members_answer_through_their_daemons() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let facts = h2.json("host facts --all");
    assert_eq!(
        (&facts["hosts"][0]["host"], &facts["hosts"][1]["host"]),
        (&json!("h1"), &json!("h2"))
    );
    assert!(facts["hosts"][0]["memory_bytes"].as_u64().unwrap() > 1 << 20);
    tells(&h2.ok("host facts"), &["h2:", "Linux", "GiB", "127.0.0.1"]);
    tells(&h1.exits(2, "host check h9"), &["no host `h9`"]);

    let checked = h1.json("host check h2");
    assert_eq!(finding(&checked, "ports")["text"], "it reaches the control hosts");
    assert_eq!(finding(&checked, "name")["remedy"], "set its hostname to h2");

    h2.power_off();
    tells(&h1.exits(1, "host check h2 h1"), &["h2: failed: cannot reach h2", "h1:", "clock"]);
}

#[test]
fn an_agent_that_is_cut_off_still_checks_itself() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.power_off();
    tells(&h2.exits(3, "host check"), &["fail", "it cannot reach h1", "firewall"]);
}

#[test]
fn a_host_without_a_cluster_checks_itself() {
    let site = Site::new();
    let nobody = site.host("none");
    let taken = TcpListener::bind((site.address(1), 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    let checked = nobody.json_exits(3, &format!("host check --port {port}"));
    assert_eq!(finding(&checked, "ports")["grade"], "fail");
    for finding in checked["hosts"][0]["findings"].as_array().unwrap() {
        assert_eq!(finding["grade"] == "ok", finding["remedy"] == "", "{finding}");
    }
    nobody.exits(4, "host check --all");
    assert!(!nobody.dir.exists());
}

#[test]
fn prepare_installs_what_the_specs_need() {
    let site = Site::new();
    package_manager(&site, "[ $1 = update ] || { echo 'E: no network' >&2; exit 100; }");
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply("{kind: Host, name: h2, fence: [{agent: fence_novel}]}");
    assert_eq!(finding(&h1.json_exits(3, "host check"), "fence-agents")["preparable"], true);

    let prepare = "host prepare h1 --only fence-agents";
    tells(&h1.ok(&format!("{prepare} --dry-run")), &["h1: would install fence-agents"]);
    tells(&h2.exits(1, prepare), &["h2 is an agent"]);
    assert_eq!(site.take("calls"), [""; 0]);
    tells(&h1.exits(1, prepare), &["apt-get exited with code 100: E: no network"]);
    site.take("calls");

    package_manager(&site, "[ $1 = update ] || install /dev/null bin/fence_novel");
    let prepared = h1.json(prepare);
    assert_eq!(finding(&prepared, "fence-agents")["grade"], "ok");
    assert_eq!(site.take("calls"), ["update -q", "install -qy --no-remove fence-agents"]);
    tells(&h1.ok(prepare), &["nothing to install"]);
    assert_eq!(site.take("calls"), [""; 0]);
    tells(&h2.exits(2, "host prepare --only ports"), &["only for clock, etcd"]);
}

#[test]
fn a_watchdog_that_a_spec_names_must_exist() {
    let site = Site::new();
    let h1 = site.found("");
    let device = site.path("watchdog");
    h1.apply(&format!("{{kind: Host, name: h1, fence: [{{watchdog: {{device: {device:?}}}}}]}}"));
    tells(&h1.exits(3, "host check"), &["fail", "watchdog", "does not exist", "softdog"]);
    site.write("watchdog", "");
    assert_eq!(finding(&h1.json("host check"), "watchdog")["grade"], "ok");
}

#[test]
fn add_refuses_bad_input_before_it_logs_in() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let add = format!("host add root@{}", site.address(3));
    for (code, line, said) in [
        (2, "host add -- -v".to_owned(), "no SSH destination"),
        (2, "host check root@a;b".to_owned(), "no SSH destination"),
        (2, format!("{add} --name a --name b"), "differ in number"),
        (2, format!("{add} {} --address 127.0.0.1", site.address(4)), "for a single host"),
        (2, format!("{add} --ssh-key absent"), "cannot read absent"),
        (3, format!("{add} --role control"), "embedded store"),
        (3, format!("{add} --cluster-key"), "no SSH key yet"),
    ] {
        tells(&h1.exits(code, &line), &[said]);
    }
    tells(&h2.exits(3, &add), &["only a control host"]);
    site.host("none").exits(4, &add);
}

#[test]
fn the_clusters_key_is_made_once_and_kept_secret() {
    if !has_program("ssh-keygen") {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.exits(3, "host key rotate --yes");
    let key = h1.json("host key show")["public_key"].clone();
    assert!(key.as_str().unwrap().starts_with("ssh-ed25519 "));
    tells(&h1.feed(3, "host key rotate", "n\n"), &["you said no"]);
    assert_eq!(h2.json("host key show")["public_key"], key);
    tells(&h2.exits(3, "host key rotate --yes"), &["only on a control host"]);

    let new = h1.json("host key rotate --yes")["public_key"].clone();
    assert!(new != key && h2.json("host key show")["public_key"] == new);
    let store = fs::read(h1.dir.join("store.redb")).unwrap();
    let seen = h1.ok("export") + &h1.ok("events --json") + &h1.ok("job ls --json");
    assert!(!(seen + &String::from_utf8_lossy(&store)).contains("PRIVATE KEY"));
}
