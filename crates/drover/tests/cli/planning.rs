//! `reservation` and `observe`.

use serde_json::{Value, json};

use crate::dry_runs::post;
use crate::harness::*;

const HYPERVISORS: &str = "
- {kind: Host, name: v1, agentless: true, capacity: {cpu: 4}}
- {kind: Host, name: v2, agentless: true, capacity: {cpu: 4}}
- {kind: Size, name: big, needs: {cpu: 3}}";
const STACK: &str = "
- {kind: Service, name: a, size: big, groups: [pair], placement: {hosts: [v1, v2]}}
- {kind: Service, name: b, size: big, groups: [pair]}
- {kind: Group, name: pair, rule: apart, level: host}";

fn hosts(machines: &Value) -> Vec<String> {
    let text = |value: &Value| {
        format!("{}@{}", value["name"].as_str().unwrap(), value["host"].as_str().unwrap())
    };
    machines.as_array().unwrap().iter().map(text).collect()
}

fn reserved(site: &Site) -> Host<'_> {
    let h1 = site.found("");
    h1.apply(HYPERVISORS);
    site.write("stack.yaml", STACK);
    assert_eq!(
        hosts(&h1.json("reservation create s1 -f stack.yaml --dry-run")["machines"]),
        ["a@v1", "b@v2"]
    );
    assert_eq!(h1.json("reservation ls"), json!([]));
    assert_eq!(
        hosts(&h1.json("reservation create s1 -f stack.yaml")["machines"]),
        ["a@v1", "b@v2"]
    );
    h1
}

#[test]
fn a_reservation_is_kept_repeated_replanned_and_released() {
    let site = Site::new();
    let h1 = reserved(&site);
    h1.restart_daemon();
    let again = h1.json("reservation create s1 -f stack.yaml");
    assert_eq!(
        (&again["job"], hosts(&again["machines"])),
        (&json!(null), vec!["a@v1".into(), "b@v2".into()])
    );
    let other = "{kind: Service, name: c, size: big}";
    tells(&h1.feed(3, "reservation create s1 -f -", other), &["used for another request"]);
    tells(
        &h1.feed(3, "reservation create s2 -f -", other),
        &["v1: needs 3 cpu, has 1 free (2 short)"],
    );
    tells(
        &h1.feed(2, "reservation create s2 -f -", "{kind: Service, name: c, size: bigg}"),
        &["stdin:1", "did you mean `big`?"],
    );
    assert_eq!(h1.status()["services"], json!([]));
    tells(&h1.exits(3, "stop a"), &["another system runs"]);
    tells(
        &h1.feed(3, "apply -f -", "{kind: Size, name: big, needs: {cpu: 5}}"),
        &["a could not stay on v1"],
    );
    let export = h1.ok("export");

    // The other member makes way, as it is not yet confirmed.
    for _retry in 0..2 {
        assert_eq!(
            hosts(&h1.json("reservation replan s1 a --exclude v1")["machines"]),
            ["a@v2", "b@v1"]
        );
    }
    tells(&h1.ok("why a"), &["not yet confirmed", "v1", "a replan excluded it"]);
    h1.ok("reservation confirm s1 a");
    tells(
        &h1.exits(3, "reservation replan s1 b --exclude v1"),
        &["b cannot be placed", "group/pair"],
    );
    assert_eq!(hosts(&h1.json("reservation show s1")), ["a@v2", "b@v1"]);

    tells(&h1.feed(0, "plan -f -", &export), &["Nothing to change."]);

    h1.ok("reservation release s1 --yes");
    assert_eq!((h1.json("reservation ls"), h1.json("group ls")), (json!([]), json!([])));
    h1.feed(0, "reservation create s2 -f -", other);
}

#[test]
fn reports_correct_the_books() {
    let site = Site::new();
    let h1 = reserved(&site);
    let room = || h1.json("capacity --needs cpu=1")[1]["hosts"].clone();
    h1.apply("{kind: Group, name: listed, rule: apart, level: host, members: [a, b], weight: 1}");
    assert_eq!(room(), json!({"v1": 1, "v2": 1}));
    h1.ok("observe host v1 --capacity cpu=8");
    h1.ok("observe machine stray --on v1 --needs cpu=2");
    assert_eq!(room(), json!({"v1": 3, "v2": 1}));

    // It started elsewhere than planned, against its group and past the host's capacity.
    h1.ok("observe machine a --on v2");
    assert_eq!(room(), json!({"v1": 6}));
    assert_eq!(h1.json("group show pair")["broken"][0], "a is on v2, and b is on v2");
    h1.ok("observe deleted b");
    assert_eq!(room(), json!({"v1": 6, "v2": 1}));
    assert_eq!(h1.json("group show listed")["members"], json!(["a"]));

    // A group outlasts its reservation while another machine is in it.
    h1.feed(0, "reservation create s2 -f -", "{kind: Service, name: c, groups: [pair]}");
    h1.ok("reservation release s1 --yes");
    assert_eq!(h1.json("group show pair")["services"], json!({"c": ["v1"]}));
    h1.ok("observe machine a --on v2 --size big");

    h1.ok("observe host v1 --state down");
    assert_eq!(room(), json!({"v2": 1}));
    tells(&h1.exits(2, "observe machine a --on v3"), &["there is no agentless host `v3`"]);
    tells(&h1.exits(3, "delete host/v2 --yes"), &["still needed by service/a"]);
}

#[test]
fn an_inventory_removes_only_what_it_gave_and_a_claim_takes_only_a_planned_machine() {
    let site = Site::new();
    let h1 = reserved(&site);
    h1.apply("{kind: Service, name: own}");
    h1.ok("observe machine stray --on v1");
    let report = |hosts: Value, machines: Value| {
        let inventory =
            json!({"source": "cloud", "hosts": hosts, "sizes": [], "machines": machines});
        post(&h1, &json!({"planner": {"inventory": inventory}}).to_string(), false);
        self::hosts(&h1.json("reservation ls"))
    };
    let machine = |id, host, claim| json!({"id": id, "host": host, "needs": {"cpu": "1"}, "planned_as": claim});
    let v3 = json!([{"name": "v3", "capacity": {"cpu": "9"}}]);
    let claims =
        json!([machine("x", "v3", "a"), machine("y", "v3", "a"), machine("z", "v1", "own")]);
    assert_eq!(
        report(v3.clone(), claims),
        ["a@v3", "b@v2", "cloud/y@v3", "cloud/z@v1", "stray@v1"]
    );
    assert_eq!(h1.json("reservation show s1")[0]["id"], "x");

    // A host that is gone stays, and is down, while a plan still names it.
    h1.feed(0, "reservation create s2 -f -", "{kind: Service, name: c, placement: {hosts: [v3]}}");
    assert_eq!(report(json!([]), json!([])), ["b@v2", "c@v3", "stray@v1"]);
    tells(&h1.ok("export host/v3"), &["down: true"]);
    h1.ok("reservation release s2 --yes");
    report(json!([]), json!([]));
    assert!(!h1.ok("export").contains("v3") && h1.ok("export").contains("name: own"));
}
