//! Changes that are wider than a transaction, or than the record of a job.

use std::process::{Command, Stdio};

use crate::harness::*;

fn many(count: usize, spec: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| format!("---\n{}\n", spec(number))).collect()
}

/// A group whose grants take that many KiB each, and whose programs do nothing.
fn heavy_group(count: usize, kib: usize) -> String {
    let script = format!("{{start: ['true'], env: {{CERT: {}}}}}", "x".repeat(kib << 10));
    let services = many(count, |number| {
        format!(
            "{{kind: Service, name: g{number}, groups: [pod], placement: {{hosts: [h1, h2]}}, resources: [{{name: main, script: {script}}}]}}"
        )
    });
    services + "---\n{kind: Group, name: pod, rule: together, level: host}"
}

#[test]
fn a_group_whose_grants_exceed_a_transaction_moves() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    h1.apply(&heavy_group(20, 60));
    assert_eq!(h1.hosts_of("g0"), ["h1"]);
    h1.ok("move g0 --to h2");
    assert_eq!([h1.hosts_of("g0"), h1.hosts_of("g19")], [["h2"], ["h2"]]);
    h1.restart_daemon();
    h1.ok("wait g7 --state up");
    assert_eq!(h1.hosts_of("g7"), ["h2"]);
}

#[test]
fn more_copies_are_adopted_than_a_transaction_has_writes() {
    let site = Site::new();
    let h1 = site.found("");
    let script = |number| format!("{{start: ['false'], check: [test, '{number}']}}");
    let spec = |number| {
        format!(
            "{{kind: Service, name: s{number}, resources: [{{name: main, script: {}}}]}}",
            script(number)
        )
    };
    site.write("all.yaml", &many(125, spec));
    h1.ok("apply --adopt -f all.yaml");
    let status = h1.status();
    let services = status["services"].as_array().unwrap();
    assert_eq!(services.iter().filter(|service| service["state"] == "up").count(), 125);
}

#[test]
fn an_apply_waits_for_all_its_services_however_many() {
    let site = Site::new();
    let h1 = site.found("");
    // These names make the list of steps too long for the job's own record.
    let long = "n".repeat(90);
    let bare = many(1500, |number| {
        format!("{{kind: Service, name: {long}{number}, topology: flex, replicas: 0}}")
    });
    let broken = "{kind: Service, name: z, resources: [{name: main, process: {command: ['false']}, check: {exec: ['false']}, restarts: 0}]}";
    site.write("all.yaml", &format!("{bare}---\n{broken}"));
    tells(&h1.exits(1, "apply -f all.yaml"), &["z is not up"]);
    h1.restart_daemon();
    let jobs = h1.json("job ls");
    let job = jobs.as_array().unwrap().iter().find(|job| job["operation"] == "spec.apply").unwrap();
    let job = h1.json(&format!("job show {}", job["id"].as_str().unwrap()));
    assert!(job["step_pieces"].is_object());
    assert_eq!(job["steps"][1]["services"].as_array().unwrap().len(), 501);
}

#[test]
fn a_service_that_outgrows_its_record_holds_up_no_other() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&format!("{{kind: Host, name: h1, labels: {{a: {}}}}}", "x".repeat(200)));
    let script = format!("{{start: ['true'], env: {{A: '{}'}}}}", "{label.a}".repeat(5000));
    let huge =
        format!("{{kind: Service, name: huge, resources: [{{name: main, script: {script}}}]}}");
    site.write("huge.yaml", &huge);
    h1.detach("apply -f huge.yaml");
    until("it is told of", || h1.ok("status").contains("nothing can be done for huge"));
    h1.apply(&site.service("db", ""));
    h1.feed(0, "apply -f - --yes", "{kind: Service, name: huge}");
    assert!(!h1.ok("status").contains("nothing can be done"));
}

#[test]
fn an_etcd_with_low_limits_takes_wide_changes_and_refuses_large_records() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let [client, peer] = [2379, 2380].map(|port| format!("http://{}:{port}", site.address(9)));
    let mut etcd = Command::new("etcd");
    etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
    etcd.args(["--listen-peer-urls", &peer, "--max-txn-ops=12", "--max-request-bytes=100000"]);
    etcd.arg("--data-dir").arg(site.path("etcd")).stderr(Stdio::null());
    let _etcd = Running::new(etcd, "");
    let h1 = site.found(&format!("--store {client}"));
    let _h2 = site.join(2, "agent");
    h1.apply(&heavy_group(30, 1));
    h1.ok("move g0 --to h2");
    assert_eq!(h1.hosts_of("g29"), ["h2"]);

    let large = format!("{{kind: Config, name: large, data: {{a: {}}}}}", "x".repeat(200_000));
    site.write("large.yaml", &large);
    let refusal = h1.exits(3, "apply -f large.yaml");
    tells(&refusal, &["would take", "and the store takes"]);
    h1.ok("stop g0");
}
