//! `what-if`, and the warnings that show a failover would not work.

use serde_json::json;

use crate::harness::*;

const FLEET: &str = "
- {kind: Host, name: a, location: {rack: r1}, capacity: {slots: 1}, fence: [{agent: fence_x}]}
- {kind: Host, name: b, location: {rack: r1}, capacity: {slots: 1}, fence: [{agent: fence_x}]}
- {kind: Host, name: c, location: {rack: r2}, capacity: {slots: 2}}
- {kind: Service, name: db, needs: {slots: 1}, status: {hosts: [a]},
   resources: [{name: main, process: {command: [serve]}}]}
- {kind: Service, name: web, needs: {slots: 1}, status: {hosts: [c]},
   resources: [{name: main, process: {command: [serve]}}]}
";

#[test]
fn what_if_on_files_says_where_services_end_up_and_what_stays_down() {
    let site = Site::new();
    let host = site.host("none");
    site.write("fleet.yaml", FLEET);
    site.write("big.yaml", "{kind: Service, name: big, needs: {slots: 2}}");
    let ends = |supposing: &str| {
        let services = host.json(&format!("what-if -f fleet.yaml {supposing}"))["services"].clone();
        json!([services[0]["hosts"], services[1]["hosts"]])
    };
    assert_eq!(ends("--lose host=a"), json!([["b"], ["c"]]));
    assert_eq!(ends("--lose rack=r1"), json!([["c"], ["c"]]));
    assert_eq!(ends("--cut a"), json!([["b"], ["c"]]));
    assert_eq!(ends("--cut a,b"), json!([["a"], ["c"]]));
    assert_eq!(ends("--fail web"), json!([["a"], ["b"]]));
    assert_eq!(ends("--lose host=c"), json!([["a"], []]));
    tells(&host.ok("what-if -f fleet.yaml --lose c"), &["stays down", "has no fence agent"]);
    tells(&host.ok("what-if -f fleet.yaml --apply big.yaml"), &["big"]);
    tells(&host.exits(2, "what-if -f fleet.yaml --lose rack=r11"), &["did you mean `r1`?"]);
    host.exits(2, "what-if -f fleet.yaml");
}

#[test]
fn what_if_counts_a_service_that_only_lacks_a_copy_as_running() {
    let site = Site::new();
    let mirrored = "
- {kind: Pool, name: pair, drbd: vg0}
- {kind: Volume, name: data, pool: pair, size: 1GiB, port: 7789}
- {kind: Service, name: a, placement: {hosts: [a, b]},
   resources: [{name: data, volume: {name: data, mount: /srv}}]}";
    site.write("fleet.yaml", &(FLEET.to_owned() + mirrored));
    let service = &site.host("none").json("what-if -f fleet.yaml --lose a")["services"][0];
    assert_eq!(json!([service["state"], service["hosts"]]), json!(["degraded", ["b"]]));
    assert!(service["downtime_seconds"].as_f64() > Some(0.0), "{service}");
}

#[test]
fn what_if_on_a_cluster_changes_nothing_and_fencing_mistakes_are_told() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let fence = "---\n{kind: Host, name: h2, fence: [{agent: fence_misspelt}]}\n";
    let specs = site.service("db", "placement: {hosts: [h2, h1]}") + "\n" + fence;
    h1.apply("{kind: Cluster, fence_probe: 1s}");
    tells(&h1.apply(&specs), &["fence_misspelt is not installed"]);
    let jobs = h1.json("job ls");
    let pid = site.pid("db@h2");
    let forecast = || h1.json("what-if --lose host=h2")["services"][0].clone();
    until("the rehearsal knows that too", || forecast()["state"] == "blocked");
    crate::disks::install(&site, "fence_misspelt", "exit 0");
    until("the agent is found", || forecast()["hosts"] == json!(["h1"]));
    assert_eq!((h1.json("job ls"), site.pid("db@h2")), (jobs, pid));
    assert_eq!(site.journal(), ["start db@h2"]);

    tells(&h1.feed(0, "plan -f -", "{kind: Host, name: h2}"), &["it loses its fencing"]);
    tells(&h1.feed(0, "plan -f -", "{kind: Host, name: hh2}"), &["no host of this name"]);
    h1.ok("lease suspend");
    tells(&h1.ok("status"), &["leases are suspended"]);
    h1.ok("lease resume");
    assert!(!h1.ok("status").contains("suspended"));
}
