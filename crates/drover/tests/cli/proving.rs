//! `prove`, on the examples and on a cluster, and the drills that rest on it.

use std::collections::BTreeMap;

use drover_model::{Source, Spec, load, to_yaml};
use serde_json::{Value, json};

use crate::api::{Web, grant};
use crate::harness::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/prove");
const QUICKLY: &str = "--only required --time-limit 10m";

/// Each example, with the service, the kind of fault and the cause that it hides.
const MISTAKES: [(&str, &str, &str, &str); 12] = [
    ("bmc-alone", "db", "host", "no_proof"),
    ("local-pool", "db", "host", "no_host"),
    ("no-room", "db", "rack", "no_host"),
    ("no-witness", "db", "host", "no_quorum"),
    ("one-switch", "db", "crash+switch", "no_proof"),
    ("pinned-dependency", "shop", "host", "dependency_down"),
    ("pool-rack", "db", "rack", "storage_lost"),
    ("slow-failover", "db", "host", "too_slow"),
    ("stuck-stop", "db", "stop", "stop_failed"),
    ("unfenced-host", "db", "host", "no_proof"),
    ("witness-rack", "db", "rack", "no_quorum"),
    ("zone-power", "db", "zone", "no_proof"),
];

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{EXAMPLES}/{name}.yaml")).unwrap()
}

/// The specs of all the texts, where a later one replaces an earlier one of its name.
fn overlaid(texts: [String; 2]) -> String {
    let read = |text: String| load(&[Source { name: "specs".into(), bytes: text.into() }]).unwrap();
    let specs = texts.into_iter().flat_map(|text| read(text).specs);
    let specs: BTreeMap<_, Spec> = specs.map(|spec| (spec.id(), spec)).collect();
    to_yaml(&Vec::from_iter(specs.into_values()))
}

#[test]
fn each_examples_mistake_is_found_and_its_mend_passes() {
    let site = Site::new();
    let host = site.host("none");
    assert_eq!(std::fs::read_dir(format!("{EXAMPLES}/sound")).unwrap().count(), MISTAKES.len());
    for (name, service, fault, cause) in MISTAKES {
        site.write("cluster.yaml", &example(name));
        let line = format!("prove -f cluster.yaml {QUICKLY} --mends {name}.yaml");
        let verdict = host.json_exits(3, &line);
        let finding = &verdict["findings"][0];
        assert_eq!(
            json!([finding["service"], finding["fault"], finding["cause_code"]]),
            json!([service, fault, cause]),
            "{name}: {verdict}"
        );
        assert!(finding["story"].as_array().unwrap().len() > 1, "{name}: {finding}");

        site.write("mended.yaml", &overlaid([example(name), site.read(&format!("{name}.yaml"))]));
        site.write("twin.yaml", &example(&format!("sound/{name}")));
        for file in ["mended.yaml", "twin.yaml"] {
            assert_eq!(host.json(&format!("prove -f {file} {QUICKLY}"))["sound"], true, "{name}");
        }
    }
}

/// Three hosts with these keys, in which `N` is the host's number, and then the other specs.
fn cluster(keys: [&str; 3], others: &str) -> String {
    let host = |(number, keys): (u8, &str)| {
        format!("- {{kind: Host, name: h{number}, {}}}\n", keys.replace('N', &number.to_string()))
    };
    (1..).zip(keys).map(host).collect::<String>() + others
}

#[test]
fn other_clusters_are_judged_as_the_manual_says_and_mended() {
    let site = Site::new();
    let host = site.host("none");
    let db = |keys: &str| {
        format!(
            "- {{kind: Service, name: db, {keys}, resources: [{{name: main, process: {{command: [serve]}}}}]}}"
        )
    };
    let postgres = |keys: &str, options: &str| {
        format!(
            "- {{kind: Service, name: db, topology: promotable, replicas: 3, {keys},
   resources: [{{name: main, role: promotable, postgres: {{data: /srv/db, {options}}}}}]}}"
        )
    };
    let mirrored = |keys: &str| {
        format!(
            "- {{kind: Pool, name: pair, drbd: vg0}}
- {{kind: Volume, name: data, pool: pair, size: 1GiB, port: 7789}}
- {{kind: Service, name: db, {keys}, placement: {{hosts: [h1, h2]}},
   resources: [{{name: data, volume: {{name: data, mount: /srv}}}}]}}"
        )
    };
    let pdu = "fence: [{agent: fence_apc, params: {ip: pdu}}]";
    let pdu_voting = &format!("{pdu}, status: {{role: control}}");
    let fed = "fence: [{agent: fence_apc, params: {ip: a}, location: {feed: a}},
                       {agent: fence_apc, params: {ip: b}, location: {feed: b}}]";
    let scsi = "fence: [{agent: fence_scsi, params: {devices: /dev/sdz, key: aN}}], status: {role: control}";
    let sbd = |keys: &str| {
        format!("fence: [{{agent: fence_sbd, params: {{devices: /dev/sdz}}, {keys}}}]")
    };
    let [rack_a, rack_b] = ["a", "b"].map(|rack| format!("{pdu}, location: {{rack: {rack}}}"));
    let [disk_a, disk_b] = ["a", "b"]
        .map(|rack| format!("{}, location: {{rack: {rack}}}", sbd("location: {rack: a}")));
    let one_plug =
        "fence: [{agent: fence_apc, params: {ip: pdu, plug: 1}}], status: {role: control}";
    let one_bmc = "fence: [{agent: fence_ipmilan, params: {ip: bmc}}, {agent: fence_apc}],
                   status: {role: control}";
    let slow_watchdog = "fence: [{watchdog: {device: /dev/watchdog, timeout: 60s}}]";
    let delayed = "fence: [{agent: fence_apc, params: {ip: pdu, delay: 30}}]";
    let long_fail_after = "\n- {kind: Cluster, fail_after: 60s}";
    let no_spare = "topology: flex, replicas: {min: 2, target: 2, max: 3}, survive: [rollout]";
    let cases = [
        (cluster([pdu; 3], &postgres("survive: [host]", "synchronous: 0")), None),
        (
            cluster([pdu; 3], &(postgres("survive: [host]", "synchronous: 0") + long_fail_after)),
            None,
        ),
        (cluster([pdu_voting; 3], &mirrored("survive: [link]")), None),
        (cluster([fed; 3], &db("survive: [crash+feed], placement: {hosts: [h1, h2]}")), None),
        (
            cluster([scsi, scsi, "status: {role: witness}"], &db("survive: [host]")),
            Some("give h3 the disks"),
        ),
        (
            cluster([&sbd("timeout: 5s"); 3], &db("survive: [host]")),
            Some("drop the short `timeout`"),
        ),
        (
            cluster([&disk_a, &disk_a, &disk_b], &db("survive: [rack]")),
            Some("move the fence device"),
        ),
        (
            cluster([&rack_a, &rack_a, &rack_b], &mirrored("survive: [rack]")),
            Some("mirror db to h3"),
        ),
        (cluster([pdu; 3], &postgres("placement: {never_primary: [h3]}", "")), None),
        (cluster([pdu, "labels: {}", pdu], &db("placement: {hosts: [h1, h2, h3]}")), Some("of h2")),
        (cluster([one_plug; 3], &db("survive: [host]")), Some("an outlet or a BMC of its own")),
        (cluster([one_bmc; 3], &db("survive: [host]")), Some("an outlet or a BMC of its own")),
        (cluster([slow_watchdog; 3], &db("max_downtime: 45s")), Some("`timeout: 5s`")),
        (cluster([delayed; 3], &db("max_downtime: 20s")), Some("drop the `delay`")),
        (cluster([pdu; 3], &db(no_spare)), Some("more `replicas`")),
    ];
    for (specs, mend) in cases {
        site.write("cluster.yaml", &specs);
        let said = host
            .exits(if mend.is_some() { 3 } else { 0 }, &format!("prove -f cluster.yaml {QUICKLY}"));
        tells(&said, &[mend.unwrap_or("Each service survives")]);
    }
}

#[test]
fn a_verdict_says_what_it_covered_and_assumed() {
    let site = Site::new();
    let host = site.host("none");
    site.write("sound.yaml", &example("sound/bmc-alone"));
    let said = host.ok("prove -f sound.yaml --random 1s --time-limit 10m");
    tells(&said, &["single faults", "pairs", "Sampled", "Assumed that a start takes 1s: db"]);
    assert!(!said.contains("only"), "{said}");

    let hasty = host.json_exits(3, "prove -f sound.yaml --time-limit 0s --random 0s");
    assert_eq!(
        json!([hasty["sound"], hasty["complete"], hasty["findings"]]),
        json!([false, false, []])
    );

    let with_secret =
        example("sound/bmc-alone").replace("plug:", "password: {secret: pdu/key}, plug:");
    site.write("export.yaml", &with_secret);
    host.ok(&format!("prove -f export.yaml {QUICKLY}"));

    site.write("rackless.yaml", &example("sound/no-room").replacen("{rack:", "{racks:", 1));
    let verdict = host.json(&format!("prove -f rackless.yaml {QUICKLY}"));
    tells(&verdict["assumptions"].to_string(), &["outlasts every rack: h1\""]);

    site.write("typo.yaml", &example("witness-rack").replace("[rack]", "[rakc]"));
    tells(&host.exits(2, "prove -f typo.yaml"), &["did you mean `rack`?"]);
    tells(&host.exits(2, "prove -f sound.yaml --mends sound.yaml"), &["exists"]);
}

fn findings(verdict: &Value) -> Vec<&Value> {
    verdict["findings"].as_array().unwrap().iter().map(|finding| &finding["service"]).collect()
}

#[test]
fn a_plan_tells_what_would_no_longer_survive_and_a_drill_refuses_it() {
    let site = Site::new();
    let host = site.host("state");
    let db = |hosts: &str| site.service("db", &format!("placement: {{hosts: [{hosts}]}}"));
    site.write("db.yaml", &db("h1, h2"));
    let run = host.spawn("run db.yaml --hosts 2");
    run.until_it_prints("db is up on h1");
    let verdict = host.json(&format!("prove {QUICKLY}"));
    assert!(!verdict["assumptions"].to_string().contains("a start takes"), "{verdict}");

    site.write("pinned.yaml", &db("h1"));
    for command in ["plan", "apply --dry-run"] {
        let said = host.ok(&format!("{command} -f pinned.yaml"));
        tells(&said, &["db would no longer survive if h1 loses power"]);
    }
    site.write("wider.yaml", &db("h2, h1"));
    assert!(!host.ok("plan -f wider.yaml").contains("survive"));
    tells(&host.exits(3, "drill h1 --yes"), &["maintenance window"]);

    host.apply(&db("h1"));
    assert_eq!(findings(&host.json_exits(3, &format!("prove {QUICKLY}"))), ["db"]);
    // What is lost already is no news.
    site.write("same.yaml", &site.service("db", "priority: 5\nplacement: {hosts: [h1]}"));
    assert!(!host.ok("plan -f same.yaml").contains("survive"));

    let cluster = host
        .ok("export")
        .split("---\n")
        .find(|spec| spec.contains("kind: Cluster"))
        .unwrap()
        .to_owned();
    host.apply(&format!("{cluster}maintenance_windows: [{{cron: '* * * * *', duration: 1h}}]"));
    tells(&host.exits(3, "drill h1 --yes"), &["expects db not to survive", "nothing was switched"]);
    assert_eq!(site.journal(), ["start db@h1"]);
}

#[test]
fn the_leader_proves_in_the_background_and_has_a_metric() {
    let site = Site::new();
    let h1 = site.found("");
    let token = grant(&h1, "p viewer");
    h1.apply(&site.service("db", "survive: [host]"));
    until("the metric names it", || {
        let metrics = Web::of(&h1).send(&token, "GET /metrics", "", "").1;
        metrics.contains("drover_service_would_not_survive{service=\"db\"} 1")
            && metrics.contains("drover_prove_sound 0")
    });
}
