//! `place`.

use serde_json::json;

use crate::harness::*;

const FLEET: &str = include_str!("../../../../examples/placement.yaml");

#[test]
fn place_keeps_the_rules_and_what_runs() {
    let site = Site::new();
    site.write("fleet.yaml", FLEET);
    let assignments = json!({"cache": ["b1"], "db": ["a1"], "web": ["b1"]});
    let answer = site.host("none").json("place -f fleet.yaml");
    assert_eq!(answer, json!({"placed": true, "assignments": assignments}));
}

#[test]
fn place_names_a_minimal_conflict() {
    let site = Site::new();
    let host = site.host("none");
    site.write("fleet.yaml", FLEET);
    site.write(
        "near.yaml",
        "{kind: Group, name: near, rule: together, level: rack, members: [db, web]}",
    );
    let answer = host.json_exits(3, "place -f fleet.yaml -f near.yaml");
    assert_eq!((&answer["placed"], &answer["proved"]), (&json!(false), &json!(true)));
    assert_eq!(
        answer["conflict"],
        json!(["group/near", "group/tiers", "service/db", "service/web"])
    );
}

#[test]
fn wrong_groups_get_their_line_and_a_suggestion() {
    let site = Site::new();
    let host = site.host("none");
    site.write("fleet.yaml", FLEET);
    for (keys, error) in [
        ("level: rak\nmembers: [db]", ["stdin:4", "did you mean `rack`?"]),
        ("level: rack\nmembers: [dbb]", ["stdin:5", "did you mean `db`?"]),
        ("level: rack\nmembers: [group/tier]", ["stdin:5", "did you mean `tiers`?"]),
        ("level: rack\nmembers: [group/g]", ["stdin:5", "forms a cycle: g -> g"]),
    ] {
        let group = format!("kind: Group\nname: g\nrule: apart\n{keys}\n");
        tells(&host.feed(2, "place -f fleet.yaml -f -", &group), &error);
    }
}

#[test]
fn a_cluster_packs_what_best_fit_would_not_and_refuses_groups() {
    let site = Site::new();
    let (h1, _h2) = (site.found(""), site.join(2, "agent"));
    let hosts =
        ["h1", "h2"].map(|name| json!({"kind": "Host", "name": name, "capacity": {"slots": 10}}));
    let service = |(number, slots)| json!({"kind": "Service", "name": format!("s{number}"), "needs": {"slots": slots}});
    let specs: Vec<_> =
        hosts.into_iter().chain([5, 4, 4, 3, 2, 2].into_iter().enumerate().map(service)).collect();
    h1.apply(&json!(specs).to_string());
    assert_eq!(h1.hosts_of("s0"), h1.hosts_of("s3"));
    assert_ne!(h1.hosts_of("s0"), h1.hosts_of("s1"));

    let group = "{kind: Group, name: g, rule: apart, level: host, members: [s0, s1]}";
    tells(&h1.feed(3, "apply -f -", group), &["does not enforce groups"]);
}
