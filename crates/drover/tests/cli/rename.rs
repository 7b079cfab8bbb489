//! A rename stops nothing, and no other service comes to share what the first name holds.

use crate::harness::*;

#[test]
fn a_renamed_service_runs_on_with_its_dependents_its_logs_and_its_history() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let db = |name: &str| site.service(name, "placement: {hosts: [h2, h1]}");
    h1.apply(&format!("{}{}", db("db"), site.service("web", "after: [db]")));
    h1.ok("move db --to h2 --yes");
    let pid = site.pid("db@h2").unwrap();
    site.journal();

    tells(&h1.ok("rename db store --yes"), &["becomes store", "service/web"]);
    h2.restart_daemon();
    h1.restart_daemon();
    h1.ok("wait store");
    assert_eq!((h1.hosts_of("store"), site.pid("db@h2")), (vec!["h2".into()], Some(pid)));
    h1.exits(2, "why db");
    tells(&h1.ok("logs store"), &["serving on h2"]);
    tells(&h1.ok("export web"), &["after", "store"]);
    assert_eq!(h1.ok("exec store -- echo in"), "in\n");
    h1.feed(0, "plan -f - --exit-code", &db("store"));
    tells(&h1.feed(3, "apply -f -", &db("db")), &["db was renamed to store"]);
    tells(&h1.exits(3, "rename web db --yes"), &["db is the `original_name` of store"]);
    assert_eq!(site.journal(), [""; 0]);

    h1.ok("move store --to h1 --yes");
    tells(&site.journal().join("\n"), &["stop db@h2", "start db@h1"]);
    h1.ok("rename store db --yes");
    assert!(!h1.ok("export db").contains("original_name"));
    h1.ok("stop db --yes");
    assert_eq!(site.pid("db@h1"), None);
}

#[test]
fn a_service_that_has_just_changed_can_be_renamed_and_still_rolled_back() {
    let site = Site::new();
    let h1 = site.found("");
    for version in ["one", "two"] {
        let env = format!("process: {{env: {{VERSION: {version}}}, ");
        h1.apply(&site.service("db", "rollout: {healthy_for: 0s}").replace("process: {", &env));
    }
    let numbers = |name: &str| {
        let all = h1.json(&format!("history {name}"));
        Vec::from_iter(all.as_array().unwrap().iter().map(|revision| revision["number"].clone()))
    };
    let before = numbers("db");
    h1.ok("rename db store --yes");
    assert_eq!((before.len(), numbers("store")), (2, before));
    h1.ok("rollback store --yes");
    assert_eq!(h1.ok("exec store -- printenv VERSION"), "one\n");
}

#[test]
fn an_open_incident_goes_along_and_a_job_that_waits_is_not_orphaned() {
    let site = Site::new();
    let h1 = site.found("");
    let start = site.script("start", "test -e mended && exec sleep 600");
    let spec = format!(
        "{{kind: Service, name: db, resources: [{{name: r, process: {{command: {start}}}}}]}}"
    );
    h1.feed(1, "apply -f -", &spec);
    let job = h1.json("stop db --yes --at 1d")["job"]["id"].as_str().unwrap().to_owned();
    tells(&h1.exits(3, "rename db store --yes"), &[&format!("drover job cancel {job}")]);
    h1.ok(&format!("job cancel {job}"));

    h1.ok("rename db store --yes");
    site.write("mended", "");
    h1.ok("start store");
    until("it is over", || h1.json("incidents store")[0]["outcome"] == "recovered");
    assert_eq!(h1.json("incidents").as_array().unwrap().len(), 1);
}
