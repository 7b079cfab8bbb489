//! What root may do on a host that is only an agent.

use crate::harness::*;
use crate::secrets::SECRET;

/// A service on these hosts, whose OCF agent runs `monitor` as its check and as its probe.
pub fn ocf_service(site: &Site, name: &str, hosts: &str, monitor: &str) -> String {
    let path = format!("ocf/resource.d/test/{name}");
    let mark = format!("{}/{name}.$DROVER_HOST", site.path("").display());
    let agent = format!(
        "#!/bin/sh
case $1 in
start) touch {mark};;
stop) rm -f {mark};;
monitor) [ -e {mark} ] || exit 7; {monitor};;
esac\n"
    );
    site.write(&path, &agent);
    let runnable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(site.path(&path), runnable).unwrap();
    let topology = if hosts.contains(',') { "span" } else { "failover" };
    format!(
        "---\n{{kind: Service, name: {name}, topology: {topology}, placement: {{hosts: [{hosts}]}},
  resources: [{{name: pg, ocf: {{agent: 'test:{name}'}}}}]}}\n"
    )
}

#[test]
fn an_agent_looks_and_acts_only_for_itself() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let talker = site.script("talk", "echo the key is $KEY; exec sleep 600");
    let specs = format!(
        "{{kind: Secret, name: db, data: {{password: {SECRET}}}}}\n---
{{kind: Service, name: db, placement: {{hosts: [h1]}}, resources: [{{name: main,
  process: {{command: {talker}, env: {{KEY: {{secret: db/password}}}}}}}}]}}\n{}",
        site.service("web", "placement: {hosts: [h2, h1]}")
    );
    site.write("specs.yaml", &specs);
    h1.apply(&specs);
    let waiting = h1.json("host run h1 --in-place --yes --detach -- sleep 600");
    let waiting = waiting["job"]["id"].as_str().unwrap();

    let looks = ["status", "ps", "why db", "events", "export", "job ls", "logs db", "host ls"];
    let shown: String = looks.map(|line| h2.ok(line)).concat();
    assert!(shown.contains("the key is ***") && !shown.contains(SECRET), "{shown}");
    for line in [
        "apply -f specs.yaml",
        "plan -f specs.yaml",
        "stop db --yes",
        "stop web --yes",
        "delete web --yes",
        "cluster freeze",
        "host freeze h1",
        "host hand-over h1",
        "host label add h2 tier=db",
        "host promote h2 --yes",
        "host fence h2 --confirm --yes",
        "host run --yes -- true",
        "attribute set h1 data LATEST",
        "backup cluster.backup",
        "access ls",
        &format!("job cancel {waiting} --yes"),
    ] {
        tells(&h2.exits(3, line), &["h2 is an agent"]);
    }
    for line in ["token", "ui", "access grant me admin", "host add h3"] {
        h2.exits(3, line);
    }
    tells(&h1.ok("audit"), &["agent:h2", "denied", "spec.apply"]);
    h1.ok(&format!("job cancel {waiting} --yes"));

    for line in [
        "attribute set h2 rack r1",
        "host freeze h2",
        "host thaw h2",
        "lock host/h2 -- true",
        "host hand-over",
    ] {
        h2.ok(line);
    }
    until("web has moved", || h2.hosts_of("web") == ["h1"]);
    tells(&h1.ok("job ls"), &["root@h2", "host.hand-over"]);
}

/// As a user with curl and the agent's certificate would ask a control host.
#[test]
fn a_control_host_knows_an_agent_by_its_certificate() {
    if !has_program("curl") {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("db", "placement: {hosts: [h1]}"));
    let ask = |path: &str, body: &str| {
        let mut curl = std::process::Command::new("curl");
        curl.current_dir(h2.dir.join("tls"));
        curl.args(
            "-sS -o /dev/null -w %{http_code} --cacert ca.pem --cert host.pem --key host.key"
                .split(' '),
        );
        curl.args(["-d", body].iter().filter(|_| !body.is_empty()));
        curl.arg(format!("https://{}:{}{path}", site.address(1), site.port));
        Running::new(curl, "").exits(0)
    };
    let document = h1.json("schema api");
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            let is_open =
                ["/v1/jobs", "/v1/apply", "/v1/what-if", "/v1/prove"].contains(&path.as_str());
            if (route["x-role"] == "admin" || method == "post") && !is_open {
                let target = path.replace("/tags", "/tags?host=h1&image=a");
                assert_eq!(ask(&target, if method == "post" { "{}" } else { "" }), "403", "{path}");
            }
        }
    }
    assert_eq!(ask("/v1/status", ""), "200");
    assert_eq!(ask("/v1/local/stop", r#"{"service": "db"}"#), "403");
    assert_eq!(ask("/v1/apply", r#"{"key": "k", "text": "{kind: Service, name: x}"}"#), "403");
    let freeze = r#"{"key": "k", "who": "ana@h1", "operation": {"freeze_scope": {"scope": {"host": "h2"}}}}"#;
    assert_eq!(ask("/v1/jobs", freeze), "200");
    tells(&h1.ok("job ls"), &["ana@h2"]);
}

#[test]
fn an_agent_writes_the_attributes_of_its_own_services_on_any_host() {
    let site = Site::new();
    let specs =
        ocf_service(&site, "db", "h2", "true") + &ocf_service(&site, "shop-db", "h1", "true");
    let found = ocf_service(&site, "old", "h2", "crm_attribute -N h1 -n old_0_pg-data -v SYNC");
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&specs);
    for (attribute, code) in [
        ("h1 db_0_pg-data-status", 0),
        ("h1 master-db_0_pg", 0),
        ("h1 crm_config.db_0_pg_REPL_INFO", 0),
        ("h1 master-shop-db_0_pg", 3),
        ("h2 crm_config.shop-db_0_pg_REPL_INFO", 3),
        ("h1 disk-retired-db_0_pg", 3),
        ("h1 unrelated", 3),
    ] {
        h2.exits(code, &format!("attribute set {attribute} 1"));
    }

    // The probe of an adoption runs before the cluster knows of the service.
    site.write("old.h2", "");
    tells(&h1.feed(0, "apply --adopt --dry-run -f -", &found), &["old runs on h2"]);
    tells(&h1.ok("attribute ls h1"), &["old_0_pg-data", "SYNC"]);
    h2.exits(3, "attribute unset h1 old_0_pg-data");
}

#[test]
fn nothing_is_adopted_from_a_stale_answer() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let specs = ocf_service(&site, "db", "h1", "true");
    let h1 = site.host("h1");
    h1.ok(&format!("init {} --fail-after 3s --store etcd", site.identity(1)));
    h1.start_daemon();
    h1.until_up("h1");
    site.join(2, "control").power_off();
    until("the status is stale", || h1.status()["stale"] == true);
    let refusal = h1.feed(4, "apply --adopt -f -", &specs);
    assert!(
        refusal.contains("too little to decide from") && !refusal.contains("runs"),
        "{refusal}"
    );
}
