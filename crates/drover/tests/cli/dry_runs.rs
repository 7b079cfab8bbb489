//! A dry run of every operation.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use drover_model::{Relocation, ServiceName, hooked_operations};
use serde_json::{Value, json};

use crate::harness::*;
use crate::jobs::{changed, id, jobs};

pub fn post(host: &Host, operation: &str, dry_run: bool) -> Value {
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

/// Without their epochs, which each call of a hook raises.
fn steps(job: &Value) -> Vec<Value> {
    let mut steps = job["steps"].as_array().unwrap().clone();
    for step in &mut steps {
        step.as_object_mut().unwrap().remove("through");
        step.pointer_mut("/task/rekey/round").map(Value::take);
    }
    steps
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
procedure            {"procedure": {"title": "t", "lock": "t", "duties": [{"title": "t", "hosts": ["h1"], "command": ["true"], "timeout": "30s"}]}}
service.rename       rename box crate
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
service.reseed       reseed pair --host h2 --yes
spec.delete          delete web crate pair --yes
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
volume.snapshot      volume snapshot kept one
volume.snapshot      volume snapshot kept one --remove --yes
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
observe.inventory    {"planner": {"inventory": {"source": "cloud", "hosts": [{"name": "v9"}], "sizes": [], "machines": []}}}
reservation.release  reservation release s1 --yes
queue.pause          job pause
queue.resume         job resume
queue.drain          job drain
queue.resume         job resume
host.fence           host fence h2 --confirm --yes"#;

/// The same, for those that need etcd or end with a host less.
const FLEET_OPERATIONS: &str = "
host.label              host label add h2 ssd
host.maintenance.enter  host maintenance enter h2
host.maintenance.exit   host maintenance exit h2
host.set-addr           host set-addr h2 ADDRESS
host.drain              host drain h2
host.fence-test         host fence h2 --test --yes
host.undrain            host undrain h2
keys.rotate             cluster rotate certificates
upgrade.self            upgrade self --yes
store.move              cluster move-store
host.promote            host promote h2
host.demote             host demote h2
host.promote            host promote h3
host.replace            host replace h3 h2 --yes
host.remove             host rm h2 --yes";

const IDLE_VOLUME: &str = "- {kind: Pool, name: group, lvm: vg0}
- {kind: Volume, name: kept, pool: group, size: 1GiB}
- {kind: Service, name: kept, orchestrate: no, placement: {hosts: [h1]}, resources: [{name: data, volume: {name: kept, mount: /srv/kept}}]}";

fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.lines().filter_map(|row| row.split_once(' '))
}

#[test]
fn a_dry_run_of_any_operation_changes_nothing_and_foretells_its_steps() {
    let lacks =
        |name: &&str| rows(OPERATIONS).chain(rows(FLEET_OPERATIONS)).all(|entry| entry.0 != *name);
    assert_eq!(Vec::from_iter(hooked_operations().iter().copied().filter(lacks)), [""; 0]);
    let site = rehearse(OPERATIONS);
    assert_eq!(site.take("ran"), ["command", "command", "command", "reboot", "reboot"]);
}

#[test]
fn so_does_one_of_a_change_to_the_fleet() {
    if has_etcd() {
        assert_eq!(rehearse(FLEET_OPERATIONS).take("ran"), ["off"]);
    }
}

fn rehearse(table: &str) -> Site {
    let hooked = hooked_operations();
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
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
- {{kind: Service, name: slow, orchestrate: no, placement: {{hosts: [h1]}}, resources: [{{name: main, script: {{start: {stuck}, stop: ['true'], check: ['false']}}, timeout: {{start: 1h}}}}]}}
- {{kind: Hook, name: after, phase: post, on: ['*'], command: {note}}}
- {{kind: Hook, name: before, phase: pre, on: ['*'], command: {note}}}"
    ));
    crate::disks::shelve(&site, &[json!({"wwn": "0x1"})]);
    h1.apply(&format!("{{kind: Host, name: h1, disks: [{:?}]}}", site.path("d0")));
    let instance = "db".parse::<ServiceName>().unwrap().instance(0);
    let moved = Relocation { instance, from: "h1".parse().unwrap(), to: "h2".parse().unwrap() };
    let world = || {
        let instances: Vec<Value> = serde_json::from_value(h1.json("ps")).unwrap();
        let epochs: Vec<_> =
            instances.iter().map(|value| json!([value["host"], value["epoch"]])).collect();
        let queue = &h1.json("job locks")["queue"];
        let freezes = &h1.status()["freezes"];
        json!([
            h1.ok("export"),
            epochs,
            queue,
            freezes,
            site.read("journal"),
            site.read("ran"),
            h1.ok("attribute ls"),
            h1.ok("host ls"),
            site.read("h1/host.json"),
            site.read("h2/tls/host.key"),
            site.read("lights")
        ])
    };

    for (name, line) in rows(table) {
        let line = line.trim().replace("MOVE", &json!(moved).to_string());
        let line = line
            .replace("ADDRESS", &site.address(12))
            .replace("SITE/", site.path("").to_str().unwrap());
        eprintln!("{name}: {line}");
        // A host can be silent for a moment after the row before, as after a promotion.
        until("all hosts are heard", || !h1.ok("host ls").contains("silent"));
        match name {
            "service.abort" => {
                h1.detach("start slow");
                site.until_exists("starting");
            }
            "service.reseed" => _ = h1.apply(&crate::copies::pair(&site)),
            "volume.snapshot" => {
                crate::disks::install(&site, "lvm", "true");
                h1.apply(IDLE_VOLUME);
            }
            "host.fence" => h2.power_off(),
            "host.fence-test" => {
                let device = "case $(sed -n s/^action=//p) in
off) echo off >>ran; touch rebooting; until test -e off || ! test -e serve.sh; do sleep 0.02; done;;
 on) rm off;; status) ! test -e off || exit 2;; esac";
                crate::disks::install(&site, "fence_test", device);
                h1.apply("{kind: Host, name: h2, fence: [{agent: fence_test}]}");
            }
            "store.move" => _ = site.join(3, "agent"),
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
        let command = if line.starts_with('{') {
            post(&h1, &line, false)["job"].as_str().map(|text| format!("job wait {text}"))
        } else {
            Some(line)
        };
        let mut real = h1.spawn(&command.unwrap());
        if name.ends_with("reboot") || name == "host.fence-test" {
            site.until_exists("rebooting");
            std::fs::remove_file(site.path("rebooting")).unwrap();
            h2.power_off();
            if name == "host.fence-test" {
                site.write("off", "");
                until("it is switched on", || !site.path("off").exists());
            }
            h2.boot(&name.replace('.', "-"));
        }
        real.exits(0);
        let job = h1.json(&format!("job wait {}", id(&jobs(&h1)[earlier])));
        let job = h1.json(&format!("job show {}", id(&job)));
        assert_eq!(job["operation"], name);
        assert_ne!(job["steps"], json!([]), "{name}");
        assert_eq!(steps(&foretold), steps(&job), "{name}");
        let mut told = site.take("hooks");
        told.retain(|text| text.contains(&format!(" {name} ")));
        let phases = ["pre", "post"].iter().filter(|_| hooked.contains(name));
        assert_eq!(told, Vec::from_iter(phases.map(|phase| format!("{phase} {name} false"))));
    }
    site
}
