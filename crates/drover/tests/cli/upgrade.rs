//! What a released program left behind, stored or running, carries on under this one.

use serde_json::Value;

use crate::harness::*;

/// Whether `new` says all that `old` does.
pub fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() >= old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

#[test]
#[ignore = "needs DROVER_RELEASED, the path of a released program; .ci/upgrade builds one"]
fn a_released_cluster_carries_on() {
    let site = Site::new();
    let own = site.program.replace(std::env::var_os("DROVER_RELEASED").unwrap().into());
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let db = site.service("db", "placement: {hosts: [h2, h1]}");
    let specs = [
        "---\nkind: Secret\nname: db\ndata: {password: horse}\n".to_owned(),
        db.replace("process: {", "process: {env: {KEY: {secret: db/password}}, "),
        site.service("web", "topology: flex\nreplicas: 2\nafter: [db]"),
        site.service("all", "topology: span"),
        site.service("held", "placement: {hosts: [h1]}"),
        site.service("idle", "placement: {hosts: [h2]}"),
    ];
    h1.apply(&specs.concat());
    h1.ok("freeze held");
    h1.ok("stop idle");
    let export = h1.ok("export");
    let looks = ["ps", "events", "job ls"];
    let before = looks.map(|line| h1.json(line));
    site.journal();

    site.program.replace(own);
    h2.restart_daemon();
    h1.restart_daemon();
    h1.until_up("h2");
    for (line, before) in looks.iter().zip(&before) {
        until(&format!("`{line}` says all that it did: {before}"), || {
            covers(&h1.json(line), before)
        });
    }
    assert_eq!(h1.ok("export"), export);
    h1.apply(&specs.concat());
    tells(&h1.ok("status"), &["held", "frozen"]);
    h1.ok("thaw held");
    assert!(!h1.ok("status").contains("frozen"));
    h1.ok("start idle");
    assert_eq!(site.journal(), ["start idle@h2"]);

    h1.ok("move db --to h1");
    let environment = format!("/proc/{}/environ", site.pid("db@h1").unwrap());
    assert!(std::fs::read_to_string(environment).unwrap().contains("KEY=horse\0"));
    assert_eq!(site.pid("db@h2"), None);
}
