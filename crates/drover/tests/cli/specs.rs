//! `validate`, `plan`, `apply`, `export` and `delete`.

use serde_json::json;

use crate::harness::*;

fn idle(name: &str, keys: &str) -> String {
    format!("---\nkind: Service\nname: {name}\n{keys}\n")
}

#[test]
fn validate_needs_no_cluster_and_reports_every_error() {
    let site = Site::new();
    let host = site.host("none");
    site.write("good/a.yaml", "\u{feff}kind: Service\r\nname: a\r\n---\r\n");
    site.write("good/deeper/b.json", r#"{"kind": "Service", "name": "b"}"#);
    site.write("good/.hidden.yaml", "nonsense");
    site.write("good/notes.txt", "nonsense");
    assert_eq!(host.json("validate -f good")["specs"], json!(["service/a", "service/b"]));

    site.write("bad.yaml", &(idle("c", "topolgy: flex") + &idle("d", "needs: {memory: 4GB2}")));
    let errors = host.exits(2, "validate -f good -f bad.yaml");
    tells(&errors, &["bad.yaml:4", "did you mean `topology`?", "bad.yaml:8"]);
    tells(&host.feed(2, "validate -f good -f -", &idle("a", "")), &["stdin:"]);
    tells(&host.exits(2, "validate -f absent.yaml"), &["cannot read absent.yaml"]);
    tells(&host.exits(2, "validate -f -"), &["there is no spec"]);
    assert!(!host.dir.exists());
}

#[test]
fn apply_is_all_or_nothing_and_repeating_it_changes_nothing() {
    let site = Site::new();
    let h1 = site.found("");
    site.write("specs/db.yaml", &site.service("db", ""));
    site.write("specs/h1.json", r#"{"kind": "Host", "name": "h1", "capacity": {"gpu": 1}}"#);
    tells(&h1.ok("plan -f specs"), &["+ service/db: start on h1"]);
    h1.ok("apply -f specs --dry-run");

    site.write("dangling.yaml", &idle("web", "after: [dbb]"));
    let errors = h1.exits(2, "apply -f specs -f dangling.yaml");
    tells(&errors, &["dangling.yaml:4", "did you mean `db`?", "nothing was changed"]);
    h1.feed(2, "apply -f specs -f -", &idle("web", "colour: red"));
    let refusal = h1.feed(3, "apply -f specs -f -", &idle("big", "needs: {gpu: 2}"));
    tells(&refusal, &["big cannot be placed", "gpu"]);
    assert!(!h1.ok("export").contains("db") && !h1.ok("export").contains("gpu"));
    assert_eq!(site.journal(), [""; 0]);

    h1.feed(0, "apply -f specs -f -", &idle("shop/cart", "needs: {gpu: 1}"));
    assert_eq!(h1.ok("apply -f specs"), "Nothing to change.\n");
    tells(&h1.ok("export"), &["name: db", "status:", "h1", "cart"]);
    for export in ["export", "export --json"] {
        assert_eq!(h1.apply(&h1.ok(export)), "Nothing to change.\n");
    }
    assert_eq!(site.journal(), ["start db@h1"]);

    let changed =
        site.service("db", "rollout: {healthy_for: 0s}").replace("name: main", "name: renamed");
    tells(&h1.apply(&changed), &["~ service/db", "restart on h1"]);
    assert_eq!(site.journal(), ["stop db@h1", "start db@h1"]);
}

#[test]
fn delete_asks_first_keeps_data_and_refuses_what_others_need() {
    let site = Site::new();
    let h1 = site.found("");
    site.write("web.yaml", &site.service("web", "after: [db]"));
    h1.feed(0, "apply -f web.yaml -f -", &site.service("db", ""));
    site.journal();

    let refusal = h1.feed(3, "delete db", "y\n");
    assert!(refusal.contains("web") && !refusal.contains("[y/N]"), "{refusal}");
    tells(&h1.exits(2, "delete web"), &["Delete service/web?", "--yes"]);
    h1.feed(3, "delete web", "n\n");
    tells(&h1.ok("delete web --dry-run"), &["- service/web: stop on h1"]);
    tells(&h1.exits(2, "delete wbe --yes"), &["did you mean"]);
    assert_eq!(site.journal(), [""; 0]);

    h1.feed(0, "delete db -f web.yaml", "y\n");
    assert_eq!(site.journal(), ["stop web@h1", "stop db@h1"]);
    assert_eq!(h1.json("ps"), json!([]));
    tells(&site.read("h1/log/db@0/main.log"), &["serving on h1"]);
}

#[test]
fn thousands_of_specs_are_stored_whole() {
    let site = Site::new();
    let h1 = site.found("");
    // Long specs fill several chunks, and having no replicas keeps them cheap to run.
    let keys =
        format!("topology: flex\nreplicas: 0\nplacement: {{labels: {{a: {}}}}}", "x".repeat(200));
    let specs: String =
        (0..3000).map(|n| idle(&format!("s{n}"), if n % 10 == 0 { "" } else { &keys })).collect();
    h1.feed(3, "apply -f -", &(specs.clone() + &idle("big", "needs: {gpu: 1}")));
    assert_eq!(h1.json("status")["services"], json!([]));

    h1.apply(&specs);
    h1.ok("wait s2990");
    h1.restart_daemon();
    assert_eq!(h1.json("status")["services"].as_array().unwrap().len(), 3000);
    assert_eq!(h1.apply(&specs), "Nothing to change.\n");
}

#[test]
fn the_latest_of_many_applies_survives_a_restart() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&(idle("kept", "") + &idle("deleted", "")));
    h1.ok("delete deleted --yes");
    // Enough superseded entries for the chunks to be rewritten more than once.
    for round in 1..=30 {
        let needs = format!("needs: {{memory: {round}MiB}}");
        let specs: String = (0..10).map(|n| idle(&format!("s{n}"), &needs)).collect();
        h1.feed(0, "apply -f - --detach", &specs);
    }
    until("all of them run", || h1.ok("status").contains("11 of 11 services up"));
    let before = h1.ok("export");
    tells(&before, &["name: kept", "name: s9", "30MiB"]);
    assert!(!before.contains("deleted"));
    h1.restart_daemon();
    assert_eq!(h1.ok("export"), before);
}
