//! `place`, `check`, `capacity`, `rebalance` and `group`, on files and on a cluster.

use serde_json::{Value, json};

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
fn a_cluster_packs_what_best_fit_would_not_and_refuses_what_cannot_be() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let hosts =
        ["h1", "h2"].map(|name| json!({"kind": "Host", "name": name, "capacity": {"slots": 10}}));
    let service = |(number, slots)| json!({"kind": "Service", "name": format!("s{number}"), "needs": {"slots": slots}});
    let specs: Vec<_> =
        hosts.into_iter().chain([5, 4, 4, 3, 2, 2].into_iter().enumerate().map(service)).collect();
    h1.apply(&json!(specs).to_string());
    assert_eq!(h1.hosts_of("s0"), h1.hosts_of("s3"));
    assert_ne!(h1.hosts_of("s0"), h1.hosts_of("s1"));

    let group = "{kind: Group, name: g, rule: apart, level: host, members: [s0, s1, s2]}";
    tells(
        &h1.feed(3, "apply -f -", group),
        &["group/g (apart by host)", "provide 3 hosts, where they may use 2"],
    );
    assert_eq!(h1.json("group ls"), json!([]));
}

/// The answer for some specs, which follow three hosts of two racks.
fn ask(code: i32, line: &str, specs: &str) -> Value {
    let site = Site::new();
    let hosts = "
- {kind: Host, name: a1, location: {rack: a}, capacity: {cpu: 8, memory: 8}}
- {kind: Host, name: a2, location: {rack: a}, capacity: {cpu: 4, memory: 16}, labels: {gpu: yes}}
- {kind: Host, name: b1, location: {rack: b}, capacity: {cpu: 4, memory: 4}}\n";
    site.write("specs.yaml", &format!("{hosts}{specs}"));
    site.host("none").json_exits(code, &format!("{line} -f specs.yaml"))
}

#[test]
fn each_key_steers_the_choice() {
    let db = "- {kind: Service, name: db, needs: {cpu: 1}, status: {hosts: [a2]}}\n";
    for (keys, more, hosts) in [
        ("needs: {cpu: 1}", "", &["a2"][..]),
        ("needs: {cpu: 1}, placement: {policy: order}", "", &["a1"]),
        ("needs: {cpu: 1}, placement: {pattern: 'b[0-9]'}", "", &["b1"]),
        (
            "needs: {cpu: 1}, topology: flex, replicas: 2, placement: {policy: spread}",
            "",
            &["a1", "b1"],
        ),
        (
            "needs: {cpu: 1, memory: 1}",
            "placement: {policy: least_loaded, weights: {memory: 0}}",
            &["a1"],
        ),
        (
            "needs: {cpu: 1, memory: 1}",
            "placement: {policy: least_loaded, weights: {cpu: 0}}",
            &["a2"],
        ),
        ("needs: {cpu: 3}", "placement: {reserved: {cpu: 2}}", &["a1"]),
        ("needs: {cpu: 7, memory: 12}", "placement: {overcommit: {cpu: 2}}", &["a2"]),
        ("placement: {hosts: [a1, a2, b1], where: not (rack == a or gpu)}", "", &["b1"]),
        ("size: gpu, placement: {hosts: [b1, a2]}", "", &["a2"]),
        ("placement: {hosts: [b1, a2], requires: [db]}", "", &["a2"]),
        ("placement: {hosts: [b1, a2], prefers: [db]}", "", &["a2"]),
        ("needs: {cpu: 4}, placement: {hosts: [b1, a2], prefers: [db]}", "", &["b1"]),
        ("placement: {hosts: [a2, b1], avoids: [db]}", "", &["b1"]),
        ("placement: {hosts: [a2], dislikes: [db]}", "", &["a2"]),
        ("placement: {hosts: [a1, b1]}, groups: [far]", "", &["b1"]),
    ] {
        let specs = format!(
            "{db}- {{kind: Service, name: new, {keys}}}\n- {{kind: Cluster, {more}}}
- {{kind: Size, name: gpu, needs: {{cpu: 1}}, labels: {{gpu: yes}}}}
- {{kind: Group, name: far, rule: apart, level: rack, members: [db], weight: 1}}"
        );
        let mut answer = ask(0, "place", &specs)["assignments"].take();
        answer["new"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        assert_eq!(answer, json!({"db": ["a2"], "new": hosts}), "{keys} {more}");
    }
}

#[test]
fn a_refusal_says_what_would_lift_it_and_a_follower_moves_nobody() {
    let answer = ask(3, "place", "- {kind: Service, name: big, needs: {cpu: 10}}");
    assert_eq!(answer["remedies"][0], "add 2 cpu to a1");
    let follower = "- {kind: Service, name: db, needs: {cpu: 1}, status: {hosts: [b1]}}
- {kind: Service, name: big, needs: {cpu: 6}, placement: {requires: [db]}}";
    let answer = ask(3, "place", follower);
    assert_eq!(answer["conflict"], json!(["service/big", "service/db"]));
    tells(&answer["remedies"].to_string(), &["db (never moved for the sake of big)"]);
    let refusals =
        json!(["needs 6 cpu, has 4 free (2 short)", "big requires db, and db is not on a2"]);
    let remedies = ["add or free 2 cpu on a2", "move the other service, or make the rule soft"];
    assert_eq!(
        ask(0, "why big", follower)["hosts"][1],
        json!({"host": "a2", "refusals": refusals, "remedies": remedies})
    );
}

#[test]
fn a_followed_service_makes_way_for_others_and_fails_over_where_it_can_be_followed() {
    let pair = "- {kind: Service, name: db, needs: {cpu: 2, memory: 4}, status: {hosts: [a1]}}
- {kind: Service, name: bk, needs: {memory: 1}, placement: {requires: [db]}, status: {hosts: [a1]}}\n";
    let answer =
        ask(0, "place", &format!("{pair}- {{kind: Service, name: big, needs: {{cpu: 8}}}}"));
    assert_eq!(answer["assignments"], json!({"big": ["a1"], "bk": ["a2"], "db": ["a2"]}));

    // Alone, db would take b1 and fill it. It still does if it says that it prefers b1.
    let ordered = pair.replace("memory: 4}", "memory: 4}, placement: {hosts: [b1, a2, a1]}");
    for (specs, code, ends) in
        [(pair, 0, json!([["a2"], ["a2"]])), (&ordered, 3, json!([[], ["b1"]]))]
    {
        ask(code, "check", specs);
        let services = &ask(0, "what-if --lose host=a1", specs)["services"];
        assert_eq!(json!([services[0]["hosts"], services[1]["hosts"]]), ends);
        assert!(services[1]["downtime_seconds"].as_f64().unwrap() > 2.0);
    }
}

#[test]
fn what_cannot_be_done_is_said() {
    let stuck = "- {kind: Service, name: x, needs: {cpu: 9}, status: {hosts: [a1]}}";
    assert_eq!(
        ask(0, "rebalance", stuck)["unmended"],
        json!(["x on a1: needs 9 cpu, has 8 free (1 short)"])
    );
    tells(
        &ask(3, "place", "- {kind: Service, name: x, needs: {cpus: 1}}")["remedies"].to_string(),
        &["write `cpu`"],
    );
    let clash = "- {kind: Service, name: x, topology: flex, replicas: 2, status: {hosts: [a1, a2]}}
- {kind: Group, name: g, rule: apart, level: rack, members: [x]}";
    assert_eq!(ask(0, "group ls", clash)[0]["broken"][0], "x is on a1, and another x is in rack a");
    let lone = "- {kind: Service, name: x, needs: {cpu: 6}}\n- {kind: Cluster, placement: {survive: host}}";
    let answer = ask(3, "place", lone);
    assert_eq!(
        (&answer["proved"], answer["reason"].to_string().contains("strand x")),
        (&json!(false), true)
    );
}

#[test]
fn deep_nesting_and_tiny_sizes_stay_cheap() {
    let chain = |services: usize| {
        let service =
            |number| format!("- {{kind: Service, name: s{number}, groups: [g{number}]}}\n");
        let group = |number| {
            format!(
                "- {{kind: Group, name: g{}, rule: together, level: rack, members: [group/g{number}]}}\n",
                number + 1
            )
        };
        let innermost = "- {kind: Group, name: g0, rule: together, level: host}\n".to_owned();
        (0..services)
            .map(service)
            .chain((0..4000).map(group))
            .chain([innermost])
            .collect::<String>()
    };
    assert_eq!(ask(0, "place", &chain(1))["placed"], true);
    tells(&ask(2, "place", &chain(4000)).to_string(), &["over 5000000 services in all"]);

    let tiny = &ask(0, "capacity --needs cpu=0.001 --survive host", "")[0];
    assert_eq!(tiny["fits"], 16_000);
    assert!((7800..=8000).contains(&tiny["fits_surviving"].as_u64().unwrap()), "{tiny}");
}

#[test]
fn a_partial_placement_goes_by_priority() {
    let specs =
        "- {kind: Service, name: batch, needs: {cpu: 8}, evictable: true, status: {hosts: [a1]}}
- {kind: Service, name: db, needs: {cpu: 6}, priority: 2}
- {kind: Service, name: web, needs: {cpu: 4}, priority: 1, topology: flex, replicas: 3}";
    let answer = ask(3, "place --partial", specs);
    assert_eq!(answer["assignments"], json!({"db": ["a1"], "web": ["a2", "b1"]}));
    assert_eq!((&answer["placed"], &answer["stopped"]), (&json!(false), &json!(["batch"])));
    let answer = ask(3, "place --partial", &specs.replace("evictable: true", "evictable: false"));
    assert_eq!(answer["stopped"], json!(["db"]));
}

#[test]
fn a_partial_placement_takes_a_together_group_whole_or_not_at_all() {
    let specs = "- {kind: Group, name: pair, rule: together, level: host, members: [app, disk]}
- {kind: Service, name: disk, placement: {hosts: [a2, a1]}}
- {kind: Service, name: cache, placement: {hosts: [a2, a1], avoids: [disk]}}
- {kind: Service, name: app, placement: {requires: [cache]}}";
    assert_eq!(ask(3, "place --partial", specs)["stopped"], json!(["app", "disk"]));
    let answer = ask(0, "place --partial", &specs.replace("avoids", "dislikes"));
    assert_eq!(answer["assignments"]["app"], answer["assignments"]["disk"]);
}

#[test]
fn the_example_fleet_is_checked_counted_and_rebalanced() {
    let site = Site::new();
    let host = site.host("none");
    site.write("fleet.yaml", include_str!("../../../../examples/fleet.yaml"));
    assert_eq!(host.json("check --lose host -f fleet.yaml")["survivable"], true);
    let failures = &host.json_exits(3, "check --lose rack -f fleet.yaml")["failures"];
    assert_eq!((failures.as_array().unwrap().len(), &failures[0]["lose"]), (1, &json!("a")));
    // The one host that is left has a copy of web.
    assert_eq!(failures[0]["stranded"], json!(["backup", "db"]));
    tells(&host.exits(2, "check --lose zone -f fleet.yaml"), &["one of host, rack"]);

    let fast = &host.json("capacity fast --survive host -f fleet.yaml")[0];
    assert_eq!((&fast["hosts"], &fast["fits_surviving"]), (&json!({"a2": 1}), &json!(0)));
    assert_eq!(host.json("capacity small -f fleet.yaml")[0]["fits"], 16);
    tells(
        &host.ok("group show racks -f fleet.yaml"),
        &["broken: web is on a1, and another web is in rack a"],
    );

    let bounded = host.json("rebalance --max-moves 1 -f fleet.yaml");
    assert_eq!(
        (bounded["moves"].as_array().unwrap().len(), &bounded["finished"]),
        (1, &json!(false))
    );
    assert_eq!(
        (&bounded["moves"][0]["service"], &bounded["moves"][0]["to"]),
        (&json!("web"), &json!("b1"))
    );
}

#[test]
fn wrong_placement_keys_get_their_line_and_a_remedy() {
    let site = Site::new();
    let host = site.host("none");
    site.write("fleet.yaml", FLEET);
    for (spec, error) in [
        ("Service, size: tiny", "there is no size `tiny`"),
        ("Service, groups: [tier]", "did you mean `tiers`?"),
        ("Service, placement: {avoids: [wbe]}", "did you mean `web`?"),
        ("Service, placement: {requires: [x]}", "forms a cycle: x -> x"),
        ("Service, placement: {pattern: 'a[1'}", "is not a pattern"),
        ("Service, needs: {cpu: 99999999999999999999}", "up to 16PiB"),
        ("Service, priority: 4294967296", "from 0 to 4294967295"),
        ("Host, capacity: {cpu: 1}, reserved: {cpu: 2}", "2 is reserved of a capacity of 1"),
        ("Host, overcommit: {cpu: 0}", "from 0.001 to 1000"),
        ("Group, rule: apart, level: host, weight: 0", "leave it out for a hard one"),
    ] {
        tells(
            &host.feed(2, "place -f fleet.yaml -f -", &format!("\n{{name: x, kind: {spec}}}")),
            &["stdin:2", error],
        );
    }
}

#[test]
fn status_says_whether_a_failover_would_work_and_apply_can_demand_it() {
    let site = Site::new();
    let h1 = site.found("--witness");
    let _h2 = site.join(2, "agent");
    let _h3 = site.join(3, "agent");
    let obstacles =
        |index: usize| h1.status()["services"][index]["failover"]["obstacles"].to_string();
    h1.apply("[{kind: Host, name: h2, capacity: {slots: 2}}, {kind: Host, name: h3, capacity: {slots: 1}}]");
    h1.apply("{kind: Service, name: a, needs: {slots: 1}, placement: {hosts: [h2, h3]}}");
    assert_eq!(
        h1.status()["services"][0]["failover"],
        json!({"ready": true, "obstacles": [], "current": true})
    );

    h1.apply("{kind: Cluster, placement: {survive: host}}");
    let second = site.service("b", "needs: {slots: 2}");
    tells(&h1.feed(3, "apply -f -", &second), &["must survive the loss of any host", "strand"]);
    h1.apply("{kind: Cluster}");
    tells(&h1.apply(&second), &["service/a: move from h2 to h3", "service/b: start on h2"]);
    tells(
        &obstacles(1),
        &["no host could take it from h2: h3: needs 2 slots", "nothing could prove h2 off"],
    );
    assert_eq!(h1.json_exits(3, "check")["failures"].as_array().unwrap().len(), 2);
}

#[test]
fn hosts_report_what_they_lack() {
    let site = Site::new();
    let h1 = site.found("--witness");
    let _h2 = site.join(2, "agent");
    let _h3 = site.join(3, "agent");
    let program = site.path("sleep");
    std::os::unix::fs::symlink("/bin/sleep", &program).unwrap();
    h1.apply(&format!("{{kind: Service, name: a, resources: [{{name: r, process: {{command: [{program:?}, 600]}}}}]}}"));
    std::fs::remove_file(&program).unwrap();
    until("the program is missed", || {
        h1.status()["services"][0]["failover"].to_string().contains("sleep is not installed")
    });
    tells(&h1.ok("why a"), &["h3", "cannot", "sleep is not installed"]);

    h1.apply("{kind: Cluster, placement: {min_free_memory: 100}}");
    until("the hosts are short", || h1.ok("status").contains("take nothing new: h1, h2, h3"));
    tells(
        &h1.feed(3, "apply -f -", "{kind: Service, name: b}"),
        &["h2: it is short of free memory"],
    );
}

#[test]
fn rebalance_fills_a_new_host_once() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply("[{kind: Host, name: h1, capacity: {slots: 4}}, {kind: Host, name: h2, capacity: {slots: 4}}]");
    h1.apply(&["a", "b"].map(|name| site.service(name, "needs: {slots: 1}")).concat());
    let _h2 = site.join(2, "agent");
    let plan = h1.json("rebalance --dry-run");
    let mover = plan["moves"][0]["service"].as_str().unwrap();
    assert_eq!(h1.hosts_of(mover), ["h1"]);
    assert_eq!(h1.json("rebalance --yes")["moves"], plan["moves"]);
    assert_eq!(h1.hosts_of(mover), ["h2"]);
    tells(&h1.ok("rebalance"), &["Nothing to move."]);
}
