//! The failures of docs/failures.md that belong to no other file, and the names on that page.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::disks::{install, shelve};
use crate::harness::*;

/// The functions that follow a test attribute, the lab's tests, and the scenarios.
fn tests_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| tests_in(&entry.unwrap().path()))
            .collect();
    } else if path.parent().is_some_and(|path| path.ends_with("scenarios")) {
        return vec![path.file_stem().unwrap().to_string_lossy().into_owned()];
    } else if path.extension().is_none_or(|text| text != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let plain = text.split("test]").skip(1).filter_map(|part| Some(part.split_once("fn ")?.1));
    let all = plain.chain(text.split("lab_test!(").skip(1));
    all.filter_map(|text| Some(text.split_once(['(', ','])?.0.trim().to_owned())).collect()
}

#[test]
fn each_test_that_the_manual_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let tests = ["crates", "lab/tests"].map(|text| tests_in(&root.join(text))).concat();
    let (_, rows) = include_str!("../../../../docs/failures.md").split_once("|---|\n").unwrap();
    for row in rows.lines().take_while(|line| line.starts_with('|')) {
        for name in row.rsplit('|').nth(1).unwrap().split(',') {
            let name = name.trim_matches([' ', '`']);
            assert!(tests.iter().any(|test| test == name), "there is no test `{name}`");
        }
    }
}

#[test]
fn status_says_who_froze_a_host_why_and_until_when() {
    let site = Site::new();
    let h1 = site.found("");
    h1.ok("host freeze h1 --why cables --for 1h");
    tells(&h1.ok("status"), &["host h1 is frozen by ", "@h1 until 2", ": cables"]);
    tells(&h1.ok("host ls"), &["h1", "up (frozen)"]);
}

#[test]
fn a_standby_that_is_down_is_told_of_beforehand() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let _h3 = site.join(3, "agent");
    let sync = site.script(
        "sync.sh",
        "[ ! -e broken-$DROVER_HOST ] && echo $$ >pid-$DROVER_HOST && exec sleep 600",
    );
    h1.apply(&format!(
        "{{kind: Service, name: db, takeover: lease, placement: {{hosts: [h2, h3]}},
  resources: [{{name: sync, standby: true, process: {{command: {sync}}}}},
    {{name: main, process: {{command: [sleep, '600']}}}}]}}"
    ));
    let failover = || h1.status()["services"][0]["failover"].clone();
    until("it is ready", || failover()["ready"] == true);
    site.write("broken-h3", "");
    until("it runs there", || site.path("pid-h3").exists());
    let killed = std::process::Command::new("kill").arg(site.read("pid-h3").trim()).status();
    assert!(killed.unwrap().success());
    let obstacles = json!(["its standby resources are up on no other host"]);
    until("it is an obstacle", || failover()["obstacles"] == obstacles);
}

#[test]
fn a_spare_host_that_is_lost_is_not_said_to_be_missing() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    let obstacles = || h1.status()["services"][0]["failover"]["obstacles"].to_string();
    until("it is alone", || obstacles().contains("there is no other host that runs services"));
    let h2 = site.join(2, "agent");
    until("it has a spare", || !obstacles().contains("no host could take it"));
    h2.power_off();
    h1.apply("{kind: Cluster, fail_after: 2s}");
    until("the spare is lost", || obstacles().contains("no host that runs services would be left"));
}

#[test]
fn why_gives_every_reason_of_every_host() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let _h3 = site.join(3, "agent");
    h1.apply(
        "- {kind: Host, name: h1, labels: {tier: db}, capacity: {slots: 2}}
- {kind: Host, name: h2, capacity: {slots: 1}}
- {kind: Host, name: h3, labels: {tier: db}, capacity: {slots: 2}}
- {kind: Service, name: db, needs: {slots: 2}, placement: {hosts: [h1, h2], labels: {tier: db}}}",
    );
    h1.ok("host freeze h3");
    let reasons = ["h2", "label tier=db", "1 short", "h3", "not in placement.hosts", "frozen"];
    tells(&h1.ok("why db"), &reasons);

    h1.ok("host label add h2 _no_schedule");
    h1.ok("host freeze h2");
    h1.ok("host drain h2");
    let h2 = || h1.json("why db")["hosts"][1].take();
    tells(
        &h2()["refusals"].to_string(),
        &["tier=db", "drained", "frozen", "_no_schedule", "short"],
    );
    for remedy in h2()["remedies"].as_array().unwrap() {
        let command = remedy.as_str().unwrap().strip_prefix("run `drover ");
        command.into_iter().for_each(|text| _ = h1.ok(text.trim_end_matches('`')));
    }
    assert_eq!(h2()["remedies"], json!(["add or free 1 slots on h2"]));
}

#[test]
fn a_replica_that_could_not_take_over_is_told_of_beforehand() {
    let site = Site::new();
    let agent = r#"role=$DROVER_HOST.role
case $1 in
start | demote) echo 0 >"$role" ;;
promote) echo 8 >"$role" ;;
stop) rm -f "$role" ;;
monitor)
    [ -e "$role" ] || exit 7
    crm_master -l reboot -v "$(cat "$DROVER_HOST.score")"
    exit "$(cat "$role")" ;;
esac"#;
    install(&site, "replica", agent);
    fs::create_dir_all(site.path("ocf/resource.d/test")).unwrap();
    fs::rename(site.path("bin/replica"), site.path("ocf/resource.d/test/replica")).unwrap();
    site.write("h2.score", "100");
    site.write("h3.score", "10");
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let _h3 = site.join(3, "agent");
    h1.apply(
        "{kind: Service, name: db, topology: promotable, replicas: 2, takeover: lease,
  placement: {hosts: [h2, h3]},
  resources: [{name: main, role: promotable, ocf: {agent: 'test:replica'}, check: {interval: 200ms}}]}",
    );
    let db = || h1.status()["services"][0].clone();
    until("it is ready", || db()["failover"]["ready"] == true);
    assert_eq!(db()["health"], "up");

    site.write("h3.score", "-1");
    let obstacles = json!(["no other replica is fit for promotion"]);
    until("it is an obstacle", || db()["failover"]["obstacles"] == obstacles);
    tells(&h1.ok("why db"), &["FIT", "h3", "not promotable"]);
}

#[test]
fn a_plan_tells_a_reload_from_a_restart_and_shows_removals() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let reload = site.script("reload.sh", "echo reload >>journal");
    let web = |replicas: u8, content: &str| {
        let keys = format!("topology: flex\nreplicas: {replicas}\nplacement: {{hosts: [h1, h2]}}");
        let file = format!("{{path: {:?}, content: {content}}}", site.path("on-{host}"));
        let service = site.service("web", &(keys + "\nrollout: {healthy_for: 0s}"));
        format!("{service}  files: [{file}]\n  commands: {{reload: {reload}}}\n")
    };
    h1.apply(&web(2, "old"));
    site.journal();
    tells(&h1.feed(0, "plan -f -", &web(1, "old")), &["unchanged on h1", "stop on h2"]);
    tells(&h1.feed(0, "plan -f -", &web(2, "new")), &["reload main on h1", "reload main on h2"]);
    h1.apply(&web(2, "new"));
    assert_eq!(site.journal(), ["reload"; 2]);
}

#[test]
fn a_rollout_lists_an_absent_host_as_pending() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let h3 = site.join(3, "agent");
    let web = site.service("web", "topology: span\nrollout: {healthy_for: 0s}");
    h1.apply(&web);
    h3.power_off();
    h1.apply("{kind: Cluster, fail_after: 2s}");
    until("h3 is lost", || h1.ok("host ls --state lost").contains("h3"));
    site.journal();
    tells(&h1.apply(&web.replace("name: main", "name: renamed")), &["web on h3 is pending"]);
    tells(&site.journal().join(", "), &["start web@h1", "start web@h2"]);
}

#[test]
fn a_spec_for_all_disks_passes_over_a_retired_one() {
    let site = Site::new();
    shelve(&site, &[json!({"wwn": "0xa", "size": 4u64 << 40})]);
    let h1 = site.found("");
    let spec =
        "{service_type: osd, service_id: all, placement: {hosts: [h1]}, data_devices: {all: true}}";
    let is_taken = || h1.feed(0, "plan -f -", spec).contains("add an OSD");
    assert!(is_taken());
    // The mark that `disk zap` leaves.
    h1.ok("attribute set h1 disk-retired-wwn-0xa yes");
    assert!(!is_taken());
    h1.ok("attribute unset h1 disk-retired-wwn-0xa");
    assert!(is_taken());
}

#[test]
fn a_host_answers_to_its_short_and_its_full_name() {
    let site = Site::new();
    let h1 = site.found("");
    let join = |code, number: u8, name: &str| {
        let host = site.host(&format!("h{number}"));
        let token = h1.ok("token");
        let identity = site.identity(number).replace(&format!("h{number}"), name);
        let said = host.exits(code, &format!("join {token} {identity}"));
        if code == 0 {
            host.start_daemon();
            h1.until_up(name);
        }
        said
    };
    join(0, 2, "db.east.test");
    let specs = site.service("db", "placement: {hosts: [db, h1.east.test]}")
        + "---\n{kind: Host, name: h1.east.test, labels: {tier: web}}";
    h1.apply(&specs);
    assert_eq!(h1.json("ps --host db")[0]["host"], "db.east.test");
    tells(&h1.ok("export host/h1"), &["tier: web"]);
    tells(&h1.apply(&specs), &["Nothing to change"]);
    h1.ok("move db --to h1.east.test");
    assert_eq!(h1.hosts_of("db"), ["h1"]);
    tells(&h1.ok("lock host/db -- printenv DROVER_LOCKS"), &["host/db"]);
    tells(&h1.json("job ls").to_string(), &["host/db.east.test"]);

    h1.apply("{kind: Host, name: web.east.test}");
    tells(&join(3, 3, "web"), &["two hosts", "--name web.east.test"]);
    tells(&join(3, 3, "db"), &["db and db.east.test would be two hosts"]);
    tells(&join(3, 3, "h1.east.test"), &["h1.east.test and h1 would be two hosts"]);
    join(0, 3, "db.west.test");
    tells(&h1.exits(2, "host freeze db"), &["could be any of db.east.test, db.west.test"]);
    h1.ok("host freeze db.west");
    tells(&h1.status()["freezes"].to_string(), &["db.west.test"]);
}

#[test]
fn a_misspelt_name_in_a_lock_or_a_hook_is_told_of() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply("{kind: Service, name: shop}");
    tells(&h1.ok("lock service/shpo -- true"), &["no service `shpo`", "mean `shop`"]);
    tells(&h1.ok("lock host/h7 -- true"), &["no host `h7`"]);
    assert!(!h1.ok("lock service/shop host/* shpo -- true").contains("warning"));
    let hook =
        "{kind: Hook, name: h, phase: pre, on: [service.stop], command: [x], services: [shpo]}";
    tells(&h1.apply(hook), &["hook/h", "no service `shpo`", "mean `shop`"]);
}

#[test]
fn a_full_disk_refuses_a_change_at_once_on_any_host() {
    let site = Site::new();
    let mount =
        "mkdir disk; mount -t tmpfs -o size=16m tmpfs disk; cd disk; echo $$; exec sleep 600";
    let mut unshare = Command::new("unshare");
    if !has(
        "root",
        Command::new("unshare")
            .args(["--mount", "true"])
            .status()
            .is_ok_and(|exit_status| exit_status.success()),
    ) {
        return;
    }
    unshare.args(["--mount", "sh", "-ec", mount]).current_dir(site.path(""));
    let holder = Running::new(unshare, "");
    holder.until_it_prints("\n");
    let disk = format!("/proc/{}/cwd", holder.stdout().trim());
    fs::create_dir(format!("{disk}/h1")).unwrap();
    std::os::unix::fs::symlink(format!("{disk}/h1"), site.path("h1")).unwrap();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");

    fs::write(format!("{disk}/ballast"), vec![1; 16 << 20]).unwrap_err();
    let big = format!("{{kind: Config, name: big, data: {{text: {}}}}}", "x".repeat(60_000));
    let bigs: Vec<_> = (0..40).map(|number| big.replace("big", &format!("big{number}"))).collect();
    // The time runs out long before an election would.
    tells(&h1.feed(3, "apply -f - --timeout 15s", &bigs.join("\n---\n")), &["No space left"]);
    // An agent may ask only for small changes, for which the store's file may have room at first.
    let own =
        format!("host run h2 --in-place --yes --detach --timeout 15s -- true {}", "x".repeat(9000));
    until("the agent is told so too", || {
        let answer = h2.command(&own).output().unwrap();
        answer.status.code() == Some(3)
            && String::from_utf8_lossy(&answer.stderr).contains("No space left")
    });
}

#[test]
fn a_giveback_policy_needs_a_period_and_an_order_of_hosts() {
    let site = Site::new();
    for (code, keys, said) in [
        (0, "hosts: [a, b], giveback_after: 5m", ""),
        (2, "hosts: [a, b], giveback_after: 0s", "above zero"),
        (2, "giveback_after: 5m", "no host is better"),
        (2, "hosts: [a, b], policy: pack, giveback_after: 5m", "no host is better"),
    ] {
        let spec = format!("{{kind: Service, name: db, placement: {{{keys}}}}}");
        tells(&site.host("h1").feed(code, "validate -f -", &spec), &[said]);
    }
}
