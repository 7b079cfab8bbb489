//! The placement questions about a live cluster, which its daemons answer.

use serde_json::{Value, json};

use crate::api::{Web, grant};
use crate::harness::*;

const FLEET: &str = "
- {kind: Host, name: h1, capacity: {slots: 4}}
- {kind: Host, name: h2, capacity: {slots: 4}}
- {kind: Size, name: small, needs: {slots: 1}}
- {kind: Size, name: large, needs: {slots: 3}}
- {kind: Service, name: a, needs: {slots: 1}, placement: {hosts: [h1, h2]}}
- {kind: Service, name: b, needs: {slots: 1}, placement: {hosts: [h2]}}
- {kind: Group, name: pair, rule: apart, level: host, members: [a, b]}
";

#[test]
fn a_route_gives_what_its_command_prints_on_an_agent() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(FLEET);
    let token = grant(&h1, "ana viewer");
    let web = Web::of(&h1);
    for (line, target) in [
        ("place", "place"),
        ("place --partial --time-limit 1m", "place?partial=true&time_limit=1m"),
        ("capacity", "capacity"),
        ("capacity large small --survive host", "capacity?sizes=large,small&survive=host"),
        ("capacity --needs slots=0.5", "capacity?needs=slots=0.5"),
        ("group ls", "groups"),
    ] {
        let printed = json!({"stale": false, "value": h2.json(line)});
        assert_eq!(web.get(&token, &format!("/v1/{target}")), printed, "{line}");
    }
    for (code, line, target) in [(3, "check", "check"), (0, "rebalance --dry-run", "rebalance")] {
        let mut printed = h2.json_exits(code, line);
        assert_eq!(printed.get("stale"), None);
        printed["stale"] = json!(false);
        assert_eq!(web.get(&token, &format!("/v1/{target}")), printed, "{line}");
    }
    assert_eq!(h2.json("place")["assignments"], json!({"a": ["h1"], "b": ["h2"]}));
    assert_eq!(h2.json("capacity --needs slots=0.5")[0]["fits"], 12);
    tells(&h2.exits(2, "capacity smal"), &["did you mean `small`?"]);
    assert_eq!(web.send(&token, "GET /v1/capacity?needs=slots", "", "").0, 400);
}

#[test]
fn a_viewer_may_suppose_an_apply_and_nothing_is_stored() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(FLEET);
    let export = h1.ok("export");
    let new = json!({"kind": "Service", "name": "c", "placement": {"hosts": ["h2"]}});
    let body = json!({"apply": [new]}).to_string();
    let (status, text) =
        Web::of(&h1).send(&grant(&h1, "ana viewer"), "POST /v1/what-if", "", &body);
    assert_eq!(status, 200, "{text}");
    let forecast: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(forecast["services"][2]["hosts"], json!(["h2"]));
    let huge = "{kind: Service, name: huge, needs: {slots: 9}}";
    tells(&h2.feed(0, "what-if --apply -", huge), &["Refused:", "huge"]);
    let many = "{kind: Service, name: many, topology: flex, replicas: 2000}";
    tells(&h2.feed(2, "what-if --apply -", many), &["2000 instances", "drover export"]);
    assert_eq!(h1.ok("export"), export);
}

#[test]
fn an_answer_without_a_quorum_is_marked_as_stale() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let h1 = site.host("h1");
    h1.ok(&format!("init {} --fail-after 3s --store etcd", site.identity(1)));
    h1.start_daemon();
    h1.until_up("h1");
    site.join(2, "control").power_off();
    until("the status is stale", || h1.status()["stale"] == true);
    for line in ["place", "check", "group ls", "rebalance --dry-run"] {
        tells(&h1.ok(line), &["there is no quorum"]);
    }
}
