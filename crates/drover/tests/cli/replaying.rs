//! `replay`, on the report of a real failover.

use crate::harness::*;

const SECRET: &str = "correct-horse-battery";
const ARGUMENT: &str = "staple-in-a-command";

#[test]
fn a_failover_replays_from_a_report_that_has_no_secret() {
    let site = Site::new();
    let host = site.host("state");
    site.write("db.yaml", &site.service("db", "placement: {hosts: [h1, h2]}"));
    let run = host.spawn("run db.yaml --hosts 2");
    run.until_it_prints("db is up on h1");
    host.apply(&format!(
        "{{kind: Secret, name: keys, data: {{password: {SECRET}}}}}\n---
kind: Service
name: app
resources:
  - name: main
    process: {{command: [sh, -c, sleep 1d, --token, {ARGUMENT}],
      env: {{KEY: {{secret: keys/password}}, PASSWORD: {SECRET}}}}}"
    ));
    host.ok("host fence h1 --yes");
    until("db has failed over", || host.hosts_of("db") == ["h2"]);
    host.ok("report report.tar");

    let elsewhere = site.host("none");
    let said = elsewhere.ok("replay report.tar --service db --scenario incident.yaml");
    tells(&said, &["h1 is off", "db is starting on h2", "came out as they did then"]);
    tells(
        &site.read("incident.yaml"),
        &[r#""name":"db""#, "made-up", r#"{"fence":{"confirm":false,"host":"h1"}}"#],
    );

    tells(&elsewhere.ok("replay report.tar --service bd"), &["about a service named bd"]);
    assert!(!said.contains("about a service named"));

    let mut archive = tar::Archive::new(std::fs::File::open(site.path("report.tar")).unwrap());
    let mut entries = archive.entries().unwrap().map(Result::unwrap);
    let recording = entries.find(|entry| entry.path().unwrap().ends_with("recording.jsonl"));
    let recording = std::io::read_to_string(recording.unwrap()).unwrap();
    assert!(recording.contains("PASSWORD") && !recording.contains(SECRET));

    assert!(!site.read("report.tar").contains(ARGUMENT));

    // A replay decides anew, so it notices when it is told something else.
    let line = recording.lines().find(|line| line.contains("switched")).unwrap();
    let forged = line.replace(r#""host":"h1","result":{"Ok""#, r#""host":"h2","result":{"Ok""#);
    let digest = |line: &str| format!("{:016x}", drover_model::digest(line.as_bytes()));
    site.write(
        "forged.jsonl",
        &recording.replace(line, &forged).replace(&digest(line), &digest(&forged)),
    );
    tells(&elsewhere.exits(1, "replay forged.jsonl"), &["comes out otherwise"]);

    site.write("cut.jsonl", &recording[..recording.len() - 100]);
    tells(&elsewhere.exits(2, "replay cut.jsonl"), &["cut.jsonl", "is damaged"]);
    tells(&elsewhere.exits(2, "replay db.yaml"), &["no recording"]);
}
