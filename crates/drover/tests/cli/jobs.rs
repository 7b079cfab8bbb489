//! Dry runs, the queue, and `lock`.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use drover_model::{HOOKED_OPERATIONS, Relocation, ServiceName};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::secrets::{SECRET, files_with_the_secret};

fn post(host: &Host, operation: &str, dry_run: bool) -> Value {
    let operation: Value = serde_json::from_str(operation).unwrap();
    let key = drover_daemon::random_id();
    let body = json!({"key": key, "dry_run": dry_run, "operation": operation}).to_string();
    let mut socket = UnixStream::connect(host.dir.join(drover_api::SOCKET)).unwrap();
    let head = "POST /v1/jobs HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length";
    write!(socket, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert_eq!(answer.split(' ').nth(1), Some("200"), "{body}\n{answer}");
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn jobs(host: &Host) -> Vec<Value> {
    serde_json::from_value(host.json("job ls")).unwrap()
}

fn id(job: &Value) -> String {
    job["id"].as_str().unwrap().to_owned()
}

/// Without their epochs, which each call of a hook raises.
fn steps(job: &Value) -> Vec<Value> {
    let mut steps = job["steps"].as_array().unwrap().clone();
    steps.iter_mut().for_each(|step| drop(step.as_object_mut().unwrap().remove("through")));
    steps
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

/// Each operation, with a command or a body for the API. Each row builds on those before it.
const OPERATIONS: &str = r#"
spec.apply           apply -f new.yaml
service.scale        scale web 2
service.restart      restart web
service.resource     restart db --resource main
service.rollout      {"roll": {"services": ["web"]}}
spec.apply           apply -f changed.yaml
service.rollback     rollback web
service.upgrade      {"reimage": {"service": "box", "images": {"example.test/box:1": "example.test/box:2"}}}
upgrade              {"upgrade": {"services": [{"service": "box", "images": {"example.test/box:2": "example.test/box:3"}}]}}
service.stop         stop db
service.start        start db
service.move         move db --to h2
service.giveback     giveback db
rebalance            {"rebalance": {"steps": [[MOVE]]}}
service.freeze       freeze db
service.thaw         thaw db
service.clear        clear db
service.shutdown     shutdown new
service.unprovision  unprovision new --yes
service.provision    provision new
service.abort        abort slow
service.purge        purge new --yes
spec.delete          delete web box --yes
cluster.freeze       pause
cluster.thaw         resume
host.freeze          host freeze h2
host.thaw            host thaw h2
host.hand-over       host hand-over h2
host.thaw            host thaw h2
host.end-hold        host end-hold
disk.light           disk light ident on h1 wwn-0x1
disk.zap             disk zap h1 wwn-0x1 --yes
disk.release         disk release h1 wwn-0x1
lease.suspend        lease suspend
lease.resume         lease resume
lock                 lock mine -- sh ran.sh
rolling.run          host run h2 --yes -- sh SITE/ran.sh
host.run             {"visit": {"hosts": ["h2"], "visit": {"command": ["sh", "SITE/ran.sh"]}}}
rolling.reboot       host reboot h2 --yes
host.reboot          {"visit": {"hosts": ["h2"], "visit": {"reboot": true}}}
reservation.create   reservation create s1 -f stack.yaml
reservation.replan   reservation replan s1 vm --exclude v1
reservation.confirm  reservation confirm s1
observe.host         observe host v1 --capacity cpu=8
observe.machine      observe machine stray --on v1 --needs cpu=1
observe.deleted      observe deleted stray
reservation.release  reservation release s1 --yes
queue.pause          job pause
queue.resume         job resume
queue.drain          job drain
queue.resume         job resume
host.fence           host fence h2 --confirm --yes"#;

#[test]
fn a_dry_run_of_any_operation_changes_nothing_and_foretells_its_steps() {
    let rows: Vec<_> = OPERATIONS.lines().filter_map(|row| row.split_once(' ')).collect();
    let hooked: BTreeSet<_> = HOOKED_OPERATIONS.split(' ').collect();
    let missing: Vec<_> = hooked.iter().filter(|it| rows.iter().all(|row| row.0 != **it)).collect();
    assert!(missing.is_empty(), "the table lacks {missing:?}");

    let site = Site::new();
    let (h1, h2) = (site.found(""), site.join(2, "agent"));
    let note =
        site.script("note.sh", "echo $DROVER_PHASE $DROVER_OPERATION $DROVER_DRY_RUN >>hooks");
    let reboot = site.script("reboot.sh", "echo reboot >>ran; touch rebooting");
    let stuck = site.script("stuck.sh", "touch starting; await never");
    site.script("ran.sh", "echo command >>ran");
    let web = site.service("web", "topology: flex");
    site.write("new.yaml", &site.service("new", ""));
    site.write("changed.yaml", &changed(&site.service("web", "topology: flex\nreplicas: 2"), 2));
    site.write(
        "stack.yaml",
        "{kind: Service, name: vm, needs: {cpu: 1}, placement: {hosts: [v1, v2]}}",
    );
    h1.apply(&(site.service("db", "placement: {hosts: [h1, h2]}") + &web));
    h1.apply(&format!(
        "- {{kind: Cluster, fail_after: 30s, reboot_command: {reboot}}}
- {{kind: Host, name: v1, agentless: true, capacity: {{cpu: 4}}}}
- {{kind: Host, name: v2, agentless: true, capacity: {{cpu: 4}}}}
- {{kind: Service, name: box, topology: flex, replicas: 0, resources: [{{name: main, container: {{image: 'example.test/box:1'}}}}]}}
- {{kind: Service, name: slow, orchestrate: no, placement: {{hosts: [h1]}}, resources: [{{name: main, script: {{start: {stuck}, stop: ['true'], check: ['false']}}}}]}}
- {{kind: Hook, name: after, phase: post, on: ['*'], command: {note}}}
- {{kind: Hook, name: before, phase: pre, on: ['*'], command: {note}}}"
    ));
    crate::disks::shelve(&site, &[json!({"wwn": "0x1"})]);
    h1.apply(&format!("{{kind: Host, name: h1, disks: [{:?}]}}", site.path("d0")));
    let instance = "db".parse::<ServiceName>().unwrap().instance(0);
    let moved = Relocation { instance, from: "h1".parse().unwrap(), to: "h2".parse().unwrap() };
    let world = || {
        let instances: Vec<Value> = serde_json::from_value(h1.json("ps")).unwrap();
        let epochs: Vec<_> = instances.iter().map(|it| json!([it["host"], it["epoch"]])).collect();
        let (queue, freezes) = (&h1.json("job locks")["queue"], &h1.status()["freezes"]);
        json!([
            h1.ok("export"),
            epochs,
            queue,
            freezes,
            site.read("journal"),
            site.read("ran"),
            h1.ok("attribute ls"),
            site.read("lights")
        ])
    };

    for (name, line) in rows {
        let line = line.trim().replace("MOVE", &json!(moved).to_string());
        let line = line.replace("SITE/", site.path("").to_str().unwrap());
        eprintln!("{name}: {line}");
        match name {
            "service.abort" => {
                h1.detach("start slow");
                site.until_exists("starting");
            }
            "host.fence" => h2.power_off(),
            _ => {}
        }
        site.take("hooks");
        let before = world();
        let foretold = if line.starts_with('{') {
            let receipt = post(&h1, &line, true);
            h1.json(&format!("job wait {}", receipt["job"].as_str().unwrap()))
        } else {
            let (command, rest) = line.split_at(line.find(" -- ").unwrap_or(line.len()));
            h1.json(&format!("{command} --dry-run{rest}"))
        };
        assert_eq!(world(), before, "{name}");
        let told = Vec::from_iter(hooked.contains(name).then(|| format!("pre {name} true")));
        assert_eq!(site.take("hooks"), told);

        let earlier = jobs(&h1).len();
        let command = match line.starts_with('{') {
            true => post(&h1, &line, false)["job"].as_str().map(|it| format!("job wait {it}")),
            false => Some(line),
        };
        let mut real = h1.spawn(&command.unwrap());
        if name.ends_with("reboot") {
            site.until_exists("rebooting");
            std::fs::remove_file(site.path("rebooting")).unwrap();
            h2.power_off();
            h2.boot(&name.replace('.', "-"));
        }
        real.exits(0);
        let job = h1.json(&format!("job wait {}", id(&jobs(&h1)[earlier])));
        let job = h1.json(&format!("job show {}", id(&job)));
        assert_eq!(job["operation"], name);
        assert_ne!(job["steps"], json!([]), "{name}");
        assert_eq!(steps(&foretold), steps(&job), "{name}");
        let mut told = site.take("hooks");
        told.retain(|it| it.contains(&format!(" {name} ")));
        let phases = ["pre", "post"].iter().filter(|_| hooked.contains(name));
        assert_eq!(told, Vec::from_iter(phases.map(|phase| format!("{phase} {name} false"))));
    }
    assert_eq!(site.take("ran"), ["command", "command", "command", "reboot", "reboot"]);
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
            .map(|it| h1.detach(&format!("restart db --why {it}")));
    assert_eq!(h1.detach("restart db --key k"), plain);
    let sequel = h1.detach(&format!("restart db --why sequel --priority 99 --after {low}"));
    let doomed = h1.detach(&format!("restart db --why doomed --after {dropped}"));
    tells(&h1.ok(&format!("job priority {raised} high")), &["has priority 10"]);
    tells(&h1.ok(&format!("job cancel {dropped}")), &["is cancelled"]);
    tells(&h1.exits(1, &format!("job wait {dropped}")), &["cancelled it", "nothing was changed"]);
    tells(&h1.exits(1, &format!("job wait {doomed}")), &[&format!("job {dropped}"), "cancelled"]);

    let waiters = [&raised, &plain, &low].map(|it| format!("{it} (service.restart)"));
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
    let (mut one, all) = (h1.spawn(&format!("job watch {sequel}")), h1.spawn("job watch"));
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
        Value::from_iter(children.map(|it| json!([it["operation"], it["why"], it["priority"]]))),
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
    let (h1, h2) = (site.found(""), site.join(2, "agent"));
    site.script("seven.sh", "touch ran; exit 7");
    let (mut holder, held) = hold(&site, "a", "mine host/h1");
    tells(
        &h2.exits(3, "lock mine --timeout 100ms -- sh seven.sh"),
        &["not free", &format!("job {held}"), "was not run"],
    );
    let mut next = h2.spawn("lock mine --shared -- sh seven.sh");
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
