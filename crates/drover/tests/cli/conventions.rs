//! What every command has in common: help, JSON and exit codes.

use crate::harness::*;

/// The entries of a help page's lists, each with its section's heading and all its lines.
fn entries(help: &str) -> Vec<(&str, String)> {
    let mut heading = "";
    let mut entries = Vec::<(_, String)>::new();
    for line in help.lines().filter(|line| !line.is_empty()) {
        match line.len() - line.trim_start().len() {
            0 => heading = line,
            1..=6 => entries.push((heading, line.trim().to_owned())),
            _ => entries.last_mut().into_iter().for_each(|(_, entry)| *entry += line),
        }
    }
    entries
}

#[test]
fn every_command_and_flag_has_help() {
    let site = Site::new();
    let mut commands = vec![String::new()];
    let mut seen = 0;
    while let Some(command) = commands.pop() {
        for (heading, entry) in entries(&site.host("none").ok(&format!("{command} -h"))) {
            if heading.starts_with("Example") {
                continue;
            }
            let (name, help) = entry.split_once("  ").unwrap_or((&entry, ""));
            assert!(help.trim().starts_with(|c| c != '['), "`{command} {name}` has no help");
            let is_top = command.is_empty() && heading != "Options:";
            if (is_top || heading == "Commands:") && name != "help" {
                commands.push(format!("{command} {name}"));
                seen += 1;
            }
        }
    }
    assert!(seen > 100, "only {seen} commands were found");
}

#[test]
fn every_command_prints_one_json_value_whatever_its_exit_code() {
    let site = Site::new();
    let h1 = site.found("");
    let nobody = site.host("none");
    site.write("web.yaml", &site.service("web", "topology: flex"));
    site.write("bad.yaml", "{kind: Servise, name: typo}");
    assert_eq!(site.host("other").json("init --name h9")["name"], "h9");
    let token = h1.json("token")["token"].as_str().unwrap().to_owned();
    let h2 = site.host("h2");
    assert_eq!(h2.json(&format!("join {token} {}", site.identity(2)))["role"], "agent");
    h2.start_daemon();
    h2.until_up("h2");

    let need_a_daemon = "token, plan -f web.yaml, apply -f web.yaml, export, status, ps, events, \
        logs web, why web, wait web, restart web, move web, scale web 2, freeze web, thaw web, \
        clear web, stop web --dry-run, stop web, start web --detach, job ls, job wait 1, \
        job show 1, job locks, job pause, job resume, job drain, job resume, pause, \
        resume, history web, diff web 1 1, host run h2 --in-place -- true, \
        host reboot h2 --dry-run -- true, lock a --dry-run -- true, \
        host end-hold, host fence h2 --confirm --dry-run, delete web --yes";
    for line in need_a_daemon.split(", ") {
        assert!(h1.json(line)["error"].is_null(), "{line}");
        assert_eq!(nobody.json_exits(4, line)["error"]["kind"], "unavailable", "{line}");
    }
    // With no daemon from the start, there is no restart to wait out.
    nobody.exits(4, "job wait 1 --timeout 10s");
    assert_eq!(h1.json("validate -f web.yaml")["valid"], true);

    site.write(
        "fails.yaml",
        "{kind: Service, name: f, resources: [{name: r, process: {command: [/absent]}}]}",
    );
    assert_eq!(h1.json_exits(1, "apply -f fails.yaml")["job"]["state"], "failed");
    assert_eq!(
        h1.json_exits(2, "validate -f bad.yaml")["diagnostics"].as_array().unwrap().len(),
        1
    );
    let bad = "stauts, stop, stop web, why web, logs web, ps web, wait web, wait f --state odd, \
        scale f many, run bad.yaml, delete f, job, host, job show 999, \
        job wait 999, job cancel 999, job retry 999, job priority 1 urgent, job ls --state odd, \
        history web, diff f, rollback f --to 9, lock a, lock a/b -- true, host run h9 --yes -- true";
    for line in bad.split(", ") {
        assert_eq!(h1.json_exits(2, line)["error"]["kind"], "bad_input", "{line}");
    }
    let refused = "init --name h1, daemon, run web.yaml, scale f 2, host fence h2, job cancel 1, \
        job retry 1, rollback f, host reboot";
    for line in refused.split(", ") {
        assert_eq!(h1.json_exits(3, line)["error"]["kind"], "refused", "{line}");
    }
}
