//! Specs in git: docs/git.md to the letter, and what guards variables and owners.

use std::process::Command;

use crate::harness::*;
use crate::manual::{examples, shows, write_files};
use crate::secrets::SECRET;

const GUIDE: &str = include_str!("../../../../docs/git.md");

#[test]
fn the_guide_serves_two_clusters_from_one_folder() {
    let sites = [Site::new(), Site::new()];
    let [staging, production] = sites.each_ref().map(|site| site.found(""));
    let laptop = Site::new();
    let shell = |line: &str, input: &str| {
        let mut command = Command::new("sh");
        let line = line.replace("drover ", concat!("'", env!("CARGO_BIN_EXE_drover"), "' "));
        command.args(["-c", &line]).current_dir(laptop.path(""));
        command.env("XDG_CONFIG_HOME", laptop.path("config")).env("DROVER_DIR", "none");
        Running::new(command, input).exits(0)
    };
    let contexts = [
        ("staging", &staging, "admin"),
        ("production", &production, "admin"),
        ("review", &production, "viewer"),
    ];
    for (name, host, role) in contexts {
        let issued = host.json(&format!("access grant {name} {role}"));
        let [token, pin, server] = [&issued["token"], &issued["pin"], &issued["servers"][0]]
            .map(|value| value.as_str().unwrap());
        shell(&format!("drover context add {name} --servers {server} --pin {pin}"), token);
    }
    write_files(GUIDE, &laptop);
    for (line, shown) in examples(GUIDE) {
        shows(&shell(line, ""), shown);
    }
    tells(&staging.ok("export storefront"), &["db.staging.example.com"]);
    tells(&production.ok("export web"), &["db.example.com", "hotfix"]);
    assert_eq!(staging.hosts_of("report"), ["h1"]);
    assert_eq!(production.status()["services"].as_array().unwrap().len(), 1);
}

#[test]
fn a_variable_is_set_or_an_error_and_its_value_stays_text() {
    let site = Site::new();
    let h1 = site.found("");
    site.write("c.yaml", "kind: Config\nname: c\ndata:\n  a: x ${var.text} $${var.b} ${HOME}\n");
    tells(&h1.exits(2, "apply -f c.yaml --var txet=1"), &["c.yaml:4", "`text` is not set", "txet"]);
    tells(&h1.exits(2, "apply -f c.yaml --var text=1 --var txet=2"), &["no spec uses", "txet"]);
    site.write("blank.yaml", "other: 1\ntext:\n");
    let blank = h1.exits(2, "apply -f c.yaml --var-file blank.yaml");
    tells(&blank, &["blank.yaml:2", "`text` has no value"]);
    h1.exits(2, "export config/c");

    site.write("values.yaml", "text: \"1\\n---\\nkind: Service\\nname: evil\"\n");
    h1.ok("apply -f c.yaml --var-file values.yaml");
    assert_eq!(h1.status()["services"], serde_json::json!([]));
    let exported = h1.ok("export config/c");
    tells(&exported, &["name: evil", "$${var.b} ${HOME}"]);
    h1.feed(0, "plan -f - --exit-code", &exported);
}

#[test]
fn a_prune_asks_keeps_data_and_spares_what_is_not_its_owners() {
    let site = Site::new();
    let h1 = site.found("");
    let wipe = site.script("wipe", "touch wiped");
    let db = site.service("db", "") + &format!("  commands: {{unprovision: {wipe}}}\n");
    let kept = site.service("kept", "");
    h1.feed(0, "apply -f - --owner shop", &format!("{kept}{db}"));
    h1.feed(0, "apply -f - --owner bank", &site.service("vault", ""));
    h1.apply(&site.service("loose", ""));

    let refusal = h1.feed(3, "apply -f - --owner shop", &site.service("vault", ""));
    tells(&refusal, &["service/vault (bank)", "--take-over"]);
    site.write("kept.yaml", &kept);
    tells(&h1.exits(2, "apply -f kept.yaml --owner shop --prune"), &["service/db", "--yes"]);
    assert!(site.pid("db@h1").is_some());

    site.journal();
    h1.ok("apply -f kept.yaml --owner shop --prune --yes");
    assert_eq!(site.journal(), ["stop db@h1"]);
    assert!(!site.path("wiped").exists());
    h1.restart_daemon();
    h1.ok("plan -f kept.yaml --owner shop --prune --exit-code");

    site.write("empty/none.yaml", "# Nothing.\n");
    h1.exits(2, "apply -f empty --owner shop --prune --yes");
    assert!(site.pid("kept@h1").is_some());
}

#[test]
fn no_plan_or_list_tells_of_a_secrets_value() {
    let site = Site::new();
    let h1 = site.found("");
    let secret = |value: &str| format!("{{kind: Secret, name: db, data: {{password: {value}}}}}");
    h1.apply(&secret(SECRET));
    let plan = h1.feed(1, "plan -f - --exit-code", &secret("another-value"));
    let list = h1.ok("secret ls");
    tells(&plan, &["secret/db"]);
    tells(&list, &["db", "password"]);
    assert!(![SECRET, "another-value"].iter().any(|value| (plan.clone() + &list).contains(value)));

    let token = crate::api::grant(&h1, "ci viewer");
    let web = crate::api::Web::of(&h1);
    let [right, wrong] = [SECRET, "guess"].map(|value| {
        let specs =
            serde_json::json!([{"kind": "Secret", "name": "db", "data": {"password": value}}]);
        web.submit(&token, &format!(r#"{{"apply": {{"specs": {specs}}}}}"#))
    });
    assert_eq!((right.0, &right.1), (200, &wrong.1));
}

#[test]
fn a_plan_lists_a_secret_that_is_pruned_after_its_service() {
    let site = Site::new();
    let h1 = site.found("");
    let db = site.service("db", "").replace("process: {", "process: {env: {A: {secret: s/a}}, ");
    let kept = "{kind: Config, name: kept, data: {a: b}}";
    let all = format!("{kept}\n---\n{{kind: Secret, name: s, data: {{a: b}}}}\n{db}");
    h1.feed(0, "apply -f - --owner shop", &all);
    tells(&h1.feed(0, "plan -f - --owner shop --prune", kept), &["- service/db", "- secret/s"]);
    h1.feed(0, "apply -f - --owner shop --prune --yes", kept);
    assert!(
        !h1.ok("secret ls").contains("db")
            && h1.feed(0, "plan -f - --owner shop --prune --exit-code", kept).contains("Nothing")
    );
}
