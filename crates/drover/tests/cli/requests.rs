//! What a request says is what is done: its key, its versions, its reason, and a deletion by file.

use crate::harness::*;

#[test]
fn a_key_stands_for_one_request() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&(site.service("a", "") + &site.service("b", "")));
    let job = h1.json("stop a --key k")["job"]["id"].clone();
    assert_eq!(h1.json("stop a --key k")["job"]["id"], job);
    tells(&h1.exits(3, "stop b --key k"), &["belongs to job", "something else"]);
    assert_eq!(h1.hosts_of("b"), ["h1"]);

    site.write("s.yaml", "{kind: Secret, name: s, data: {password: first}}");
    let job = h1.json("apply -f s.yaml --key l")["job"]["id"].clone();
    assert_eq!(h1.json("apply -f s.yaml --key l")["job"]["id"], job);
    site.write("s.yaml", "{kind: Secret, name: s, data: {password: second}}");
    tells(&h1.exits(3, "apply -f s.yaml --key l"), &["something else"]);
}

#[test]
fn a_retry_keeps_its_version_check() {
    let site = Site::new();
    let h1 = site.found("");
    let veto = site.script("veto", "test ! -e closed");
    h1.apply(&format!(
        "{{kind: Hook, name: veto, phase: pre, 'on': [spec.apply], command: {veto}}}"
    ));
    site.write("closed", "");
    site.write("mine.yaml", "{kind: Config, name: c, data: {a: mine}}");
    let job = h1.detach("apply -f mine.yaml --if-version config/c=");
    h1.exits(3, &format!("job wait {job}"));
    std::fs::remove_file(site.path("closed")).unwrap();
    h1.apply("{kind: Config, name: c, data: {a: theirs}}");
    tells(&h1.exits(3, &format!("job retry {job}")), &["config/c has changed since it was read"]);
    tells(&h1.ok("export config/c"), &["theirs"]);
}

#[test]
fn a_reason_is_no_switch() {
    let site = Site::new();
    let h1 = site.found("");
    let gate = site.script("gate", r#"test "$DROVER_ACCEPT_RISK" = true"#);
    h1.apply(&site.service("db", ""));
    h1.apply(&format!(
        "{{kind: Hook, name: gate, phase: pre, 'on': [service.stop], command: {gate}}}"
    ));
    h1.exits(3, "stop db --why force");
    h1.ok("stop db --accept-risk");
}

#[test]
fn a_file_is_deleted_with_the_configs_and_secrets_that_its_services_use() {
    let site = Site::new();
    let h1 = site.found("");
    let env = "process: {env: {A: {config: c/a}, B: {secret: s/b}}, ";
    let user = |name| site.service(name, "").replace("process: {", env);
    let inputs =
        "{kind: Config, name: c, data: {a: x}}\n---\n{kind: Secret, name: s, data: {b: z}}\n";
    site.write("app.yaml", &format!("{inputs}{}", user("app")));
    h1.ok("apply -f app.yaml");
    h1.apply(&user("other"));
    tells(&h1.exits(3, "delete -f app.yaml --yes"), &["still needed by service/other"]);
    assert_eq!(h1.hosts_of("app"), ["h1"]);
    h1.ok("delete other --yes");
    h1.ok("delete -f app.yaml --yes");
    assert_eq!(site.pid("app@h1"), None);
    h1.exits(2, "export config/c");
    h1.exits(2, "delete secret/s --yes");
}
