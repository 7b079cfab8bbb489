//! The queue, and `lock`.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::secrets::{SECRET, files_with_the_secret};

pub fn jobs(host: &Host) -> Vec<Value> {
    serde_json::from_value(host.json("job ls")).unwrap()
}

pub fn id(job: &Value) -> String {
    job["id"].as_str().unwrap().to_owned()
}

fn state(host: &Host, id: &str) -> Value {
    host.json(&format!("job show {id}"))["state"].clone()
}

/// Holds the locks until the file `NAME.go` exists. Gives its job too.
fn hold(site: &Site, name: &str, locks: &str) -> (Running, String) {
    let body = format!("echo $DROVER_JOB $$ $DROVER_LOCKS >{name}.held; await {name}.go");
    site.script(name, &body);
    let holder = site.host("h1").spawn(&format!("lock {locks} -- sh {name}"));
    until(&format!("{name} holds its locks"), || {
        site.read(&format!("{name}.held")).ends_with('\n')
    });
    (holder, site.read(&format!("{name}.held")).split(' ').next().unwrap().to_owned())
}

/// The spec of `Site::service`, with something changed that takes a restart.
pub fn changed(spec: &str, version: u32) -> String {
    spec.replace("process: {", &format!("process: {{env: {{VERSION: '{version}'}}, "))
}

#[test]
fn jobs_queue_behind_a_lock_and_go_by_priority() {
    let site = Site::new();
    let h1 = site.found("");
    let note = site.script("note.sh", "echo $DROVER_WHY >>order");
    h1.apply(&site.service("db", ""));
    h1.apply(&format!(
        "{{kind: Hook, name: note, phase: pre, on: [service.restart], command: {note}}}"
    ));
    let (mut holder, held) = hold(&site, "a", "service/db");
    let [low, plain, raised, dropped] =
        ["low --priority low", "plain --key k", "raised", "dropped"]
            .map(|text| h1.detach(&format!("restart db --why {text}")));
    assert_eq!(h1.detach("restart db --why plain --key k"), plain);
    tells(&h1.exits(3, "stop db --key k"), &["belongs to job", &plain]);
    let sequel = h1.detach(&format!("restart db --why sequel --priority 99 --after {low}"));
    let doomed = h1.detach(&format!("restart db --why doomed --after {dropped}"));
    tells(&h1.ok(&format!("job priority {raised} high")), &["has priority 10"]);
    tells(&h1.ok(&format!("job cancel {dropped}")), &["is cancelled"]);
    tells(&h1.exits(1, &format!("job wait {dropped}")), &["cancelled it", "nothing was changed"]);
    tells(&h1.exits(1, &format!("job wait {doomed}")), &[&format!("job {dropped}"), "cancelled"]);

    let waiters = [&raised, &plain, &low].map(|text| format!("{text} (service.restart)"));
    tells(
        &h1.ok("job locks"),
        &[
            "service/db",
            "exclusive",
            &format!("{held} (lock)"),
            &waiters[0],
            &waiters[1],
            &waiters[2],
        ],
    );
    tells(
        &h1.ok(&format!("job show {raised}")),
        &["is queued", "raised", "10", "holds service/db"],
    );
    tells(&h1.ok("job ls --state queued"), &[&format!("comes after job {low}")]);
    tells(&h1.ok("stop db --dry-run"), &["mark db as stopped", "It would have to wait"]);
    tells(&h1.exits(1, &format!("job wait {low} --timeout 100ms")), &["the job goes on"]);
    let mut one = h1.spawn(&format!("job watch {sequel}"));
    let all = h1.spawn("job watch");
    one.until_it_prints("is queued");
    all.until_it_prints("is queued");
    assert_eq!(site.read("order"), "");

    site.write("a.go", "");
    holder.exits(0);
    tells(&one.exits(0), &["is queued", "[1/", "restarting db", "is done"]);
    all.until_it_prints(&format!("job {held} (lock service/db, by "));
    h1.ok(&format!("job retry {dropped}"));
    assert_eq!(site.take("order"), ["raised", "plain", "low", "sequel", "dropped"]);
    tells(&h1.exits(3, &format!("job retry {low}")), &["is done"]);
    tells(&h1.ok("job locks"), &["No lock is held"]);
}

#[test]
fn a_child_uses_its_parents_locks_and_inherits_its_reason() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    site.script("backup.sh", "echo $DROVER_JOB >parent; drover stop db && drover start db");
    h1.ok("lock service/db --why backup --priority 3 -- sh backup.sh");
    let parent = h1.json(&format!("job show {}", site.read("parent")));
    let children = parent["children"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(children.map(|value| json!([
            value["operation"],
            value["why"],
            value["priority"]
        ]))),
        json!([["service.stop", "backup", 3], ["service.start", "backup", 3]])
    );
    assert_eq!(site.journal(), ["start db@h1", "stop db@h1", "start db@h1"]);
}

#[test]
fn a_paused_queue_keeps_a_secret_through_a_restart_and_then_drains() {
    let site = Site::new();
    let h1 = site.found("");
    let dump = site.script("dump.sh", "{ env; cat; } >>told");
    h1.apply(&format!(
        "- {{kind: Hook, name: a, phase: pre, on: ['*'], command: {dump}}}
- {{kind: Hook, name: b, phase: post, on: ['*'], command: {dump}}}"
    ));
    let user =
        site.service("db", "").replace("process: {", "process: {env: {KEY: {secret: s/k}}, ");
    site.write("specs.yaml", &format!("{{kind: Secret, name: s, data: {{k: {SECRET}}}}}\n{user}"));
    h1.ok("job pause");
    let job = h1.detach("apply -f specs.yaml");
    h1.restart_daemon();
    tells(&h1.ok(&format!("job show {job}")), &["is queued", "the queue is paused"]);
    let shown = || {
        let lines =
            ["job ls", &format!("job show {job}"), "job locks", "events", "status", "export"];
        lines.map(|line| h1.ok(line) + &h1.ok(&format!("{line} --json"))).concat()
    };
    assert!(!shown().contains(SECRET));
    assert_eq!(files_with_the_secret(&h1.dir), Vec::<PathBuf>::new());

    h1.ok("job resume");
    tells(&h1.ok(&format!("job wait {job}")), &["is done"]);
    let environment =
        std::fs::read_to_string(format!("/proc/{}/environ", site.pid("db@h1").unwrap()));
    assert!(environment.unwrap().contains(SECRET));
    tells(&site.read("told"), &["secret/s"]);
    assert!(!(shown() + &site.read("told") + &site.read("h1/daemon.log")).contains(SECRET));

    let (_holder, held) = hold(&site, "a", "mine");
    let mut drain = h1.spawn("job drain");
    drain.until_it_prints(&format!("waiting for job {held}"));
    tells(&h1.exits(3, "stop db"), &["draining", "drover job resume"]);
    site.write("a.go", "");
    tells(&drain.exits(0), &["The queue is empty"]);
    h1.ok("job resume");
    h1.ok("stop db");
}

#[test]
fn a_lock_excludes_others_unless_shared() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    site.script("seven.sh", "touch ran; exit 7");
    let (mut holder, held) = hold(&site, "a", "mine host/h1");
    tells(
        &h1.exits(3, "lock mine --timeout 100ms -- sh seven.sh"),
        &["not free", &format!("job {held}"), "was not run"],
    );
    let mut next = h1.spawn("lock mine --shared -- sh seven.sh");
    next.until_it_prints("holds name/mine");
    let (_some, _) = hold(&site, "b", "host/h1 host/h2 --at-least 1");
    assert!(site.read("b.held").ends_with(" host/h2\n") && !site.read("b.held").contains("h1"));
    assert!(!site.path("ran").exists());
    site.write("a.go", "");
    holder.exits(0);
    next.exits(7);

    let _readers = ["c", "d"].map(|name| hold(&site, name, "mine --shared"));
    h1.exits(3, "lock mine --timeout 100ms -- true");
    tells(&h1.exits(2, "lock other -- /absent"), &["cannot run /absent"]);
    h1.ok("lock other -- true");
    tells(&h2.exits(3, "lock other -- true"), &["h2 is an agent"]);
}

#[test]
fn a_lock_and_its_command_end_together() {
    let site = Site::new();
    let h1 = site.found("");
    let command = |name| site.read(name).split(' ').nth(1).unwrap().parse().unwrap();
    let (killed, job) = hold(&site, "a", "mine --ttl 3s");
    killed.signal(Signal::KILL);
    let (mut cancelled, next) = hold(&site, "b", "mine --ttl 3s");
    assert!(!is_alive(command("a.held")));
    assert_eq!(state(&h1, &job), "failed");

    h1.ok(&format!("job cancel {next}"));
    assert!(!is_alive(command("b.held")));
    tells(&cancelled.exits(1), &["the lock is lost", "cancelled it"]);
}

#[test]
fn a_pause_holds_back_recovery() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    h1.ok("pause --why surgery");
    tells(&h1.ok("status"), &["surgery"]);
    signal(site.pid("db@h1").unwrap(), Signal::KILL);
    until("the crash shows", || h1.hosts_of("db").is_empty());
    assert_eq!(site.journal(), ["start db@h1"]);
    h1.ok("resume");
    h1.ok("wait db --state up");
    assert_eq!(site.journal(), ["start db@h1"]);
}
