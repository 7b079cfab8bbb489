use std::fs;

use drover_model::Action::{Check, Demote, Probe, Reload, Start, Stop};
use serde_json::{Value, json};

use crate::sandbox::*;

fn file(host: &Sandbox, name: &str, content: impl Into<Value>) -> Value {
    json!({"path": host.path(name), "content": content.into()})
}

#[test]
fn they_are_written_for_a_start_and_a_reload_and_removed_by_a_stop() {
    let Some(host) = anywhere() else { return };
    let program = "trap 'cat etc/app/conf >>trail' HUP; cat etc/app/conf >>trail; while :; do sleep 0.05; done";
    let mut web = json!({
        "process": {"command": host.line(program), "reload_signal": "HUP"},
        "files": [file(&host, "etc/app/conf", "one\n"), file(&host, "key", json!({"secret": "db/password"}))],
    });
    host.write("key", "not ours");
    host.down(Stop, &web);
    assert_eq!(host.read("key"), "not ours");

    host.up(Start, &web);
    eventually(|| host.read("trail") == "one\n");
    assert_eq!(host.read("key"), SECRET);
    let folder = host.folder.display();
    assert_eq!(shell(&format!("cd {folder}; stat -c %a etc etc/app/conf key")), "755\n644\n600");

    web["files"] = json!([file(&host, "etc/app/conf", "two\n")]);
    host.up(Reload, &web);
    eventually(|| host.read("trail") == "one\ntwo\n");
    assert!(!host.path("key").exists());

    host.down(Demote, &web);
    assert_eq!(host.read("etc/app/conf"), "two\n");
    assert_has(&host.failed(Probe, &web).summary, "its files remain");
    host.down(Stop, &web);
    assert_eq!(fs::read_dir(host.path("etc/app")).unwrap().count(), 0);
}

#[test]
fn no_file_is_replaced_unless_all_are_valid() {
    let Some(host) = anywhere() else { return };
    let with = |first: &str, second: &str| {
        let mut checked = file(&host, "etc/b.conf", second);
        checked["validate"] = json!(["grep", "good", "{file}"]);
        json!({"script": {"start": ["true"]}, "commands": {"reload": ["true"]}, "files": [file(&host, "etc/a", first), checked]})
    };
    let count = || fs::read_dir(host.path("etc")).unwrap().count();
    assert_has(&host.failed(Start, &with("0", "bad")).summary, "b.conf is rejected");
    assert_eq!(count(), 0);
    host.up(Start, &with("1", "good"));
    assert_eq!(host.failed(Reload, &with("2", "bad")).severity, drover_model::Severity::Fatal);
    assert_eq!(
        (host.read("etc/a"), host.read("etc/b.conf"), count()),
        ("1".into(), "good".into(), 2)
    );
    host.up(Reload, &with("3", "good too"));
    assert_eq!(host.read("etc/a") + &host.read("etc/b.conf"), "3good too");
}

#[test]
fn a_reload_fails_unless_the_program_takes_it() {
    let Some(host) = anywhere() else { return };
    let mut web = json!({"process": {"command": ["sleep", "600"]}});
    host.up(Start, &web);
    assert_has(&host.failed(Reload, &web).summary, "has no reload");
    host.up(Check, &web);
    host.down(Stop, &web);
    web["process"]["reload_signal"] = "HUP".into();
    host.failed(Reload, &web);
}

#[test]
fn only_links_that_their_user_cannot_have_made_are_followed() {
    let Some(host) = isolated(&["setpriv"]) else { return };
    let folder = host.folder.display();
    let as_user =
        |line: &str| shell(&format!("cd {folder}; setpriv --reuid nobody sh -c '{line}'"));
    shell(&format!(
        "cd {folder}; mkdir home private; chown nobody home; ln -s home link; echo kept >private/conf"
    ));
    let with = |name: &str| {
        let mut file = file(&host, name, "new");
        file["mode"] = "640".into();
        json!({"script": {"start": ["true"], "user": "nobody"}, "files": [file]})
    };

    as_user("ln -s ../private/conf home/conf; ln -s ../private home/sub");
    assert_has(&host.failed(Start, &with("home/sub/conf")).summary, "another user controls");
    host.up(Start, &with("link/conf"));
    assert_eq!(shell(&format!("stat -c '%F %U %a' {folder}/home/conf")), "regular file nobody 640");

    host.up(Start, &with("home/own/conf"));
    as_user("mv home/own home/aside; ln -s ../private home/own");
    host.down(Stop, &with("home/own/conf"));
    assert_eq!(host.read("private/conf"), "kept\n");
}
