//! Incidents are records: one for each outage, and none for what was asked for.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

fn incidents(host: &Host) -> Vec<Value> {
    host.json("incidents").as_array().unwrap().clone()
}

#[test]
fn a_crash_is_recorded_once_and_stays_as_it_was() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    h1.apply(&site.service("db", ""));
    for line in ["move db --to h1", "move db --to h2", "restart db", "stop db", "start db"] {
        h1.ok(&format!("{line} --yes"));
    }
    tells(&h1.ok("incidents"), &["no incidents"]);
    h1.exits(2, "incidents bd");

    for count in 1..=2 {
        let host = h1.hosts_of("db").remove(0);
        signal(site.pid(&format!("db@{host}")).unwrap(), Signal::KILL);
        until("it is over", || {
            incidents(&h1).get(count - 1).is_some_and(|last| last["over"] == true)
        });
        let last = incidents(&h1).pop().unwrap();
        assert!(last["kind"] == "resource_failed" && last["host"] == *host, "{last}");
        assert!(
            last["outcome"] == "recovered" && last["down_seconds"].as_f64() > Some(0.0),
            "{last}"
        );
    }
    let recorded = incidents(&h1);
    h1.apply("kind: Cluster\nfail_after: 50s");
    h1.ok("delete db --yes");
    h1.restart_daemon();
    assert_eq!((recorded.len(), incidents(&h1)), (2, recorded));
    tells(&h1.ok("incidents db"), &["incident 1", "Down for", "PHASE", "incident 2"]);

    h1.apply("kind: Cluster\nfail_after: 50s\nkeep_incidents: 1s");
    until("all but the newest have aged", || {
        h1.ok("pause");
        h1.ok("resume");
        incidents(&h1).len() == 1
    });
}

#[test]
fn a_service_that_never_starts_has_one_until_it_is_deleted() {
    let site = Site::new();
    let h1 = site.found("");
    let bad = "{kind: Service, name: bad, resources: [{name: r, process: {command: [/missing]}}]}";
    h1.feed(1, "apply -f -", bad);
    until("it is recorded", || !incidents(&h1).is_empty());
    tells(&h1.ok("incidents --open"), &["down", "bad", "/missing"]);
    h1.ok("delete bad --yes");
    until("it is over", || incidents(&h1)[0]["over"] == true);
    let [only] = &incidents(&h1)[..] else { panic!("{:?}", incidents(&h1)) };
    assert!(only["kind"] == "start_failed" && only["outcome"] == "deleted", "{only}");
}

#[test]
fn it_lasts_until_the_last_instance_is_back() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let before = site.script("before", "[ $DROVER_HOST = h1 ] || await go");
    site.write("go", "");
    h1.apply(
        &(site.service("web", "topology: flex\nreplicas: 2")
            + &format!("  commands: {{before: {{start: {before}}}}}\n")),
    );
    std::fs::remove_file(site.path("go")).unwrap();
    signal(site.pid("web@h2").unwrap(), Signal::KILL);
    until("it is recorded", || !incidents(&h1).is_empty());
    let old = site.pid("web@h1").unwrap();
    signal(old, Signal::KILL);
    until("one is back", || {
        site.pid("web@h1").is_some_and(|pid| pid != old) && h1.hosts_of("web") == ["h1"]
    });
    tells(&h1.ok("incidents"), &["degraded", "web"]);
    site.write("go", "");
    until("it is over", || incidents(&h1)[0]["over"] == true);
    let [only] = &incidents(&h1)[..] else { panic!("{:?}", incidents(&h1)) };
    assert!(only["down_seconds"].as_f64() < only["seconds"].as_f64(), "{only}");
}
