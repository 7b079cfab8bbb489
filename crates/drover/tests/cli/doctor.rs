//! Probes of fence devices, `doctor` and `report`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::api::{Web, grant};
use crate::disks::install;
use crate::harness::*;
use crate::secrets::SECRET;

/// `fence_test` notes its calls, and answers with the exit code that the file `answer` holds.
fn install_agent(site: &Site) {
    site.write("answer", "0");
    let body = "export $(cat); [ $action = metadata ] && exit; echo $plug $action >>calls; echo login $password >&2; exit $(cat answer)";
    install(site, "fence_test", body);
}

fn fenced(host: &str, keys: &str) -> String {
    format!(
        "---\n{{kind: Host, name: {host}, fence: [{{agent: fence_test, params: {{plug: {host}, password: {{secret: bmc/password}}}}, {keys}}}]}}\n"
    )
}

fn secret() -> String {
    format!("---\n{{kind: Secret, name: bmc, data: {{password: {SECRET}}}}}\n")
}

fn checks(host: &Host) -> Vec<String> {
    let findings = host.json_exits(3, "doctor")["findings"].clone();
    let check = |value: &serde_json::Value| value["check"].as_str().unwrap().to_owned();
    findings.as_array().unwrap().iter().map(check).collect()
}

#[test]
fn a_fence_device_that_fails_its_probe_is_told_of_until_it_answers() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    install_agent(&site);
    let specs = [secret(), fenced("h1", "verify: false"), fenced("h2", ""), fenced("unjoined", "")];
    h1.apply(&(specs.concat() + &site.service("db", "placement: {hosts: [h2, h1]}")));
    until("both are probed", || site.read("calls").lines().count() == 2);
    let readiness = || h2.status()["services"][0]["failover"].clone();
    until("it is ready", || readiness()["ready"] == true);

    site.write("answer", "1");
    h1.apply("{kind: Cluster, fence_probe: 1s}");
    let failure =
        "a fence device of h2 failed its probe: fence_test status exited with code 1: login ***";
    until("it is an obstacle", || readiness()["obstacles"] == json!([failure]));
    tells(&h2.ok("status"), &[&format!("warning: {failure}")]);
    tells(&h2.exits(3, "doctor"), &[failure, "remedy: check the device"]);
    let forecast = h2.json("what-if --lose host=h2");
    assert_eq!(forecast["services"][0]["state"], "blocked", "{forecast}");

    site.write("answer", "2");
    until("the wiring is doubted", || h2.ok("status").contains("off, though the host is up"));
    tells(&h1.exits(3, "host fence h2 --yes"), &["fence_test has said \"off\" while it ran"]);
    site.write("answer", "0");
    until("it is mended", || !h2.ok("status").contains("probe"));
    assert_eq!(readiness()["ready"], true);

    site.write("answer", "1");
    until("it fails again", || readiness()["ready"] == false);
    h1.apply("{kind: Cluster, fence_probe: 0s}");
    until("probing has ended", || readiness()["ready"] == true);
    let calls = BTreeSet::from_iter(site.take("calls"));
    assert_eq!(Vec::from_iter(calls), ["h1 monitor", "h2 status"]);
}

#[test]
fn a_probe_gives_way_to_fencing() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    // One session at a time, as with many power strips.
    let body = "export $(cat)
case $action in
off) while kill -0 $(cat probe); do sleep 0.02; done; touch off;;
status) test -e off && exit 2; echo $$ >probe; exec sleep 600;;
esac";
    install(&site, "fence_test", body);
    h1.apply(&(secret() + &fenced("h2", "timeout: 10m")));
    until("a probe hangs", || site.read("probe").ends_with('\n'));
    h1.detach("host fence h2 --yes");
    site.until_exists("off");
}

#[test]
fn a_fence_agent_and_its_children_die_with_the_daemon() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    install(
        &site,
        "fence_test",
        "grep -qx action=off || exit; test -e pids && exit 1; sleep 600 & sleep 1; echo $$ $! >pids; wait",
    );
    h1.apply(
        &("{kind: Cluster, fence_probe: 0s}\n".to_owned()
            + &secret()
            + &fenced("h2", "timeout: 10m")),
    );
    h1.detach("host fence h2 --yes");
    until("the agent hangs", || site.read("pids").ends_with('\n'));
    let pids: Vec<u32> =
        site.read("pids").split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert!(pids.iter().all(|pid| is_alive(*pid)));
    signal(h1.pid("daemon").unwrap(), rustix::process::Signal::KILL);
    until("both are gone", || !pids.iter().any(|pid| is_alive(*pid)));
}

#[test]
fn doctor_finds_each_weakness_until_none_is_left() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let h1 = site.found("--store etcd");
    install_agent(&site);
    tells(&h1.exits(3, "doctor"), &["quorum: there is one control host", "remedy:"]);
    let h2 = site.join(2, "control");
    h1.apply(&format!(
        "{{kind: Host, name: h1, capacity: {{slots: 1}}}}\n{}",
        site.service("db", "needs: {slots: 1}")
    ));
    h1.ok("pause");
    assert_eq!(checks(&h2), ["quorum", "fencing", "room", "freezes"]);
    tells(
        &h2.exits(3, "doctor"),
        &["2 control hosts", "from h1, h2", "if h1 is lost, no host can take db"],
    );

    h1.ok("resume");
    let h3 = site.join(3, "witness");
    let hosts =
        (fenced("h1", "") + &fenced("h2", "")).replace("fence:", "capacity: {slots: 1}, fence:");
    h1.apply(&(secret() + &hosts));
    until("nothing would hurt", || h3.command("doctor").output().unwrap().status.success());
    assert_eq!(h3.json("doctor"), json!({"sound": true, "findings": []}));

    fs::remove_file(site.path("bin/fence_test")).unwrap();
    h3.power_off();
    let told = ["h3", "h1 lacks fence_test", "h2 lacks fence_test"];
    tells(&h1.exits(3, "doctor"), &told);
    site.host("none").exits(4, "doctor");
}

#[test]
fn a_viewer_and_an_agent_get_the_findings_in_one_call() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&format!(
        "{{kind: Host, name: h1, capacity: {{slots: 1}}}}\n{}",
        site.service("db", "needs: {slots: 1}")
    ));
    assert_eq!(checks(&h2)[..3], ["quorum", "fencing", "room"]);
    let diagnosis = Web::of(&h1).get(&grant(&h1, "ana viewer"), "/v1/doctor");
    assert_eq!(diagnosis, h2.json_exits(3, "doctor"));
    assert_eq!(diagnosis["sound"], false);

    h1.stop_daemon();
    tells(&h2.exits(3, "doctor"), &["quorum: there is no quorum"]);
}

#[test]
fn a_report_has_the_evidence_of_each_host_and_no_secret() {
    if !has_etcd() || !has_program("tar") {
        return;
    }
    let site = Site::new();
    let h1 = site.found("--store etcd");
    let h2 = site.join(2, "agent");
    let h3 = site.join(3, "agent");
    install_agent(&site);
    install(&site, "journalctl", "echo from the journal");
    site.write("answer", "1");
    let blurts = site.script("blurts.sh", "echo blurted $KEY >&2; exit 1");
    let specs = format!(
        "---\n{{kind: Config, name: app, data: {{app.conf: 'login {SECRET}'}}}}
---\n{{kind: Host, name: h1, fence: [{{agent: fence_other, params: {{passwd: {SECRET}}}}}]}}
---\n{{kind: Service, name: leaky, placement: {{hosts: [h2]}}, resources: [{{name: main, restarts: 0,
  script: {{start: {blurts}, stop: ['true'], check: ['false'], env: {{KEY: {{secret: bmc/password}}, DB_PASSWORD: {SECRET}}}}}}}]}}\n"
    );
    h1.apply("{kind: Hook, name: note, phase: pre, on: [spec.apply], command: ['true']}");
    h1.feed(1, "apply -f -", &(secret() + &fenced("h2", "") + &specs));
    until("a probe has failed", || h1.ok("status").contains("failed its probe"));
    let token = h1.ok("token");
    h3.power_off();

    tells(&h1.ok("report r.tar"), &["Wrote r.tar", "warning: the evidence of h3 is missing"]);
    tells(&h1.exits(2, "report r.tar"), &["File exists"]);
    assert_eq!(fs::metadata(site.path("r.tar")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(
        Command::new("tar")
            .args(["-xf", "r.tar"])
            .current_dir(site.path(""))
            .status()
            .unwrap()
            .success()
    );
    for (file, part) in [
        ("status.json", "leaky"),
        ("doctor.json", "failed its probe"),
        ("events.json", "job.submitted"),
        ("jobs.json", "spec.apply"),
        ("specs.json", "bmc/password"),
        ("missing.txt", "cannot reach h3"),
        ("hosts/h1/condition.json", "tls/host.pem"),
        ("hosts/h1/etcd.log", "etcd"),
        ("hosts/h2/daemon.log", "h2 runs as agent"),
        ("hosts/h2/journal.log", "from the journal"),
        ("hosts/h2/status.json", "h2"),
    ] {
        tells(&site.read(&format!("drover-report/{file}")), &[part]);
    }
    assert!(site.path("drover-report/hosts/h2/guard.log").exists());

    let archive = String::from_utf8_lossy(&fs::read(site.path("r.tar")).unwrap()).into_owned();
    tells(&archive, &["blurted ***"]);
    let files = [&h1, &h2].into_iter().flat_map(|host| fs::read_dir(host.dir.join("tls")).unwrap());
    let keys =
        files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "key");
    let keys: Vec<_> = keys.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert!(keys.len() >= 5);
    let lines = keys.iter().flat_map(|key| key.lines()).filter(|line| line.len() > 16);
    for hidden in lines.chain([SECRET, token.trim()]) {
        let leak = archive.lines().find(|line| line.contains(hidden));
        assert_eq!(leak, None);
    }
}
