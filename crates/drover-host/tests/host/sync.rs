use std::fs;

use drover_model::Action::{Check, Probe, Start, Stop};
use drover_model::Outcome;
use serde_json::{Value, json};

use crate::sandbox::*;

const FOLDER: &str = "/run/my data";

/// The peer h2 is a real sshd on 127.0.0.2 and ::1, which sees the sandbox's `peer` as the folder.
fn serve(host: &Sandbox) -> Value {
    let here = host.folder.display();
    host.write("sshd.conf", &format!(
        "ListenAddress 127.0.0.2\nListenAddress ::1\nHostKey {here}/key\nAuthorizedKeysFile {here}/key.pub\nStrictModes no\nUsePAM yes\n"
    ));
    shell(&format!(
        "cd {here}; mkdir peer '{FOLDER}' /run/sshd; ssh-keygen -q -t ed25519 -N '' -f key; cp -p key \"it's mine\"
        unshare --mount sh -ec \"mount --bind peer '{FOLDER}'; /usr/sbin/sshd -f {here}/sshd.conf\""
    ));
    eventually(|| std::net::TcpStream::connect("127.0.0.2:22").is_ok());
    let options = [
        "-F/dev/null",
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
        "-oBatchMode=yes",
    ];
    let key = format!("{here}/it's mine");
    let rsh = [&["ssh", "-i", &key], &options[..]].concat();
    json!({"sync": {"path": FOLDER, "rsh": rsh, "peers": [["h2", "127.0.0.2"]]}})
}

fn sandbox() -> Option<Sandbox> {
    isolated(&["rsync", "ssh", "/usr/sbin/sshd"])
}

/// Stops it, and gives the hosts that its last copy missed.
fn uncopied(host: &Sandbox, resource: &Value) -> Vec<String> {
    match host.perform(Stop, resource) {
        Outcome::Uncopied(missed) => missed.keys().map(ToString::to_string).collect(),
        other => panic!("a copy should have failed: {other:?}"),
    }
}

fn put(name: &str, text: &str) {
    fs::write(format!("{FOLDER}/{name}"), text).unwrap();
}

#[test]
fn it_is_copied_on_its_schedule_and_at_a_stop_but_never_unstarted() {
    let Some(host) = sandbox() else { return };
    let mut resource = serve(&host);
    resource["sync"]["every"] = "1ms".into();
    resource["sync"]["options"] = json!(["--exclude=cache"]);
    put("rows", "one");
    put("cache", "");
    host.write("peer/stale", "");
    for action in [Probe, Check, Stop] {
        host.down(action, &resource);
    }
    assert!(host.path("peer/stale").exists() && !host.path("peer/rows").exists());

    host.up(Start, &resource);
    eventually(|| {
        host.up(Check, &resource);
        host.read("peer/rows") == "one"
    });
    put("rows", "two");
    resource["sync"]["peers"] = json!([["h2", "::1"]]);
    host.down(Stop, &resource);
    assert_eq!(
        shell(&format!("cd {}; grep -r . peer; ls peer", host.folder.display())),
        "peer/rows:two\nrows"
    );

    put("rows", "stale");
    host.down(Stop, &resource);
    assert_eq!(host.read("peer/rows"), "two");
}

#[test]
fn an_empty_folder_wipes_no_peer() {
    let Some(host) = sandbox() else { return };
    let resource = serve(&host);
    host.write("peer/rows", "kept");
    host.up(Start, &resource);
    assert_eq!(uncopied(&host, &resource), ["h2"]);
    assert_eq!(host.read("peer/rows"), "kept");
    assert_has(&host.log(&resource), "is empty");
}

#[test]
fn dead_peers_hold_up_neither_the_others_nor_a_stop() {
    let Some(host) = sandbox() else { return };
    let mut resource = serve(&host);
    let _silent = std::net::TcpListener::bind("127.0.0.3:22").unwrap();
    resource["sync"]["peers"] =
        json!([["silent", "127.0.0.3"], ["off", "127.0.0.4"], ["h2", "127.0.0.2"]]);
    resource["sync"]["every"] = "1ms".into();
    resource["timeout"] = json!({"stop": "12s"});
    host.up(Start, &resource);
    for text in ["one", "two"] {
        put("rows", text);
        eventually(|| {
            host.up(Check, &resource);
            host.read("peer/rows") == text
        });
    }
    resource["optional"] = true.into();
    eventually(
        || matches!(host.perform(Check, &resource), Outcome::Ran(Err(why)) if why.summary.contains("the copy to off")),
    );

    put("rows", "last");
    assert_eq!(uncopied(&host, &resource), ["off", "silent"]);
    assert_eq!(host.read("peer/rows"), "last");
    assert_has(&host.log(&resource), "the copy to silent was cut short");
}
