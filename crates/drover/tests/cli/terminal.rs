//! Completions, man pages, `explain`, logs in JSON, and text that tries to act on a terminal.

use crate::harness::*;

#[test]
fn drover_describes_itself_without_a_cluster() {
    let site = Site::new();
    let host = site.host("none");
    tells(
        &host.ok("explain service.placement"),
        &["Which hosts may run it", "per_host", "integer"],
    );
    tells(&host.exits(2, "explain service.placment"), &["did you mean `service.placement`?"]);
    tells(&host.ok("host drain --help"), &["Examples:", "drover host drain h2"]);
    assert!(host.json("schema")["oneOf"].as_array().unwrap().len() >= 10);
    host.ok("man pages");
    tells(&site.read("pages/drover-host-drain.1"), &[".SH", "drover host drain h2"]);
    tells(&host.ok("completions bash"), &["DROVER_COMPLETE"]);
}

#[test]
fn completions_know_services_and_hosts() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply("{kind: Service, name: shop/web}\n---\n{kind: Service, name: db}");
    for (typed, wanted) in [
        ("restart sh", "shop/web"),
        ("move db --to h", "h1"),
        ("host drain h", "h1"),
        ("explain service.pri", "service.priority"),
    ] {
        let mut command = h1.command(&format!("-- drover {typed}"));
        command.env("DROVER_COMPLETE", "fish");
        assert_eq!(Running::new(command, "").exits(0).trim(), wanted);
    }
}

#[test]
fn escapes_in_logs_and_reasons_stay_text() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(r#"{kind: Service, name: loud, resources: [{name: r, process: {command: [sh, -c, "printf '\e]0;title\a\e[2Jshout\\n'; exec sleep 999"]}}]}"#);
    let mut freeze = h1.command("freeze loud --why");
    freeze.arg("\u{1b}[2Jfirst\nforged line");
    Running::new(freeze, "").exits(0);
    until("it has printed", || h1.ok("logs loud").contains("shout"));
    for line in [
        "logs loud",
        "status",
        "why loud",
        "events",
        "job ls",
        "job show 2",
        "audit",
        "export",
        "export loud",
    ] {
        let mut command = h1.command(line);
        command.env("CLICOLOR_FORCE", "1");
        let shown = Running::new(command, "").exits(0);
        assert!(
            !["\u{1b}[2J", "\u{1b}]", "\u{7}", "\nforged"].iter().any(|text| shown.contains(text)),
            "{line}: {shown:?}"
        );
    }
}

#[test]
fn the_log_can_be_json() {
    let site = Site::new();
    let host = site.host("h1");
    host.ok("init --name h1");
    let mut command = host.command("machine");
    command.env("DROVER_LOG_FORMAT", "json").stdin(std::process::Stdio::piped());
    let mut machine = command.spawn().unwrap();
    host.until_up("h1");
    drop(machine.stdin.take());
    machine.wait().unwrap();
    let log = site.read("h1/daemon.log");
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .any(|value| value["level"] == "INFO"
                && value["message"].to_string().contains("h1 runs as")),
        "{log}"
    );
}
