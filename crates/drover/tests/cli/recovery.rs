//! Services that fail.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_crash_is_restarted_in_place_and_the_next_fails_over() {
    let site = Site::new();
    let (h1, _) = (site.found(""), site.join(2, "agent"));
    h1.apply(&site.service("db", "placement: {hosts: [h1, h2]}"));
    signal(site.pid("db@h1").unwrap(), Signal::KILL);
    until("it has been restarted", || {
        let instance = &h1.json("ps db")[0];
        instance["restarts"] == 1 && instance["state"] == "up"
    });
    signal(site.pid("db@h1").unwrap(), Signal::KILL);
    until("it has failed over", || h1.hosts_of("db") == ["h2"]);
    assert_eq!(site.journal(), ["start db@h1", "start db@h1", "start db@h2"]);

    assert_eq!(h1.json("why db")["failures"][0]["host"], "h1");
    h1.exits(3, "move db --to h1");
    h1.ok("clear db");
    h1.ok("move db --to h1");
    assert_eq!(site.journal(), ["stop db@h2", "start db@h1"]);
}

#[test]
fn a_failed_start_is_undone_and_its_stderr_is_shown_as_text() {
    let site = Site::new();
    let h1 = site.found("");
    let script = site.path("broken.sh");
    let mended = site.path("mended");
    let complain = r"printf 'disk on fire \033[2J\033]0;title\007\177\n' >&2; exit 7";
    site.write("broken.sh", &format!("test -e {mended:?} && exec sleep 600\n{complain}"));
    let broken = format!(
        "- {{name: broken, process: {{command: [sh, {script:?}]}}, check: {{exec: [test, -e, {mended:?}]}}}}"
    );
    tells(&h1.feed(1, "apply -f -", &(site.service("db", "") + &broken)), &["drover why"]);
    h1.ok("wait db --state failed");
    assert_eq!(site.journal(), ["start db@h1", "stop db@h1"]);
    tells(&h1.ok("why db"), &["db is failed", "exited with code 7", "| disk on fire \\u{1b}[2J"]);
    tells(&h1.ok("logs db"), &["disk on fire \\u{1b}[2J"]);
    let lines = h1.json("logs db");
    let exact = &lines
        .as_array()
        .unwrap()
        .iter()
        .find(|line| line["resource"] == "broken")
        .unwrap()["line"];
    assert_eq!(exact, "disk on fire \x1b[2J\x1b]0;title\x07\x7f");

    let job = h1.json("job ls").as_array().unwrap().last().unwrap()["id"].clone();
    let wait = format!("job wait {}", job.as_str().unwrap());
    let mut shown = site.read("h1/daemon.log");
    for line in ["why db", "logs db", "status", "ps", "events", "job ls", &wait] {
        // As on a terminal: into a file, all escapes are dropped anyway.
        let mut command = h1.command(line);
        command.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR");
        shown += &Running::new(command, "").exits((line == wait).into());
    }
    assert!(shown.contains("\x1b[0m"), "colour should be on");
    assert!(["\x1b[2J", "\x1b]", "\x07"].iter().all(|text| !shown.contains(text)), "{shown:?}");

    site.write("mended", "");
    h1.ok("clear db");
    h1.ok("wait db --state up");
}

#[test]
fn a_lost_host_without_a_fence_agent_blocks_until_confirmed_off() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("db", "placement: {hosts: [h2, h1]}"));
    h2.power_off();
    h1.apply("{kind: Cluster, fail_after: 2s}");
    h1.ok("wait db --state blocked");
    tells(&h1.ok("status"), &["drover host fence h2 --confirm"]);
    tells(&h1.exits(3, "host fence h2 --yes"), &["no fence agent"]);
    assert_eq!(site.journal(), ["start db@h2"]);

    tells(&h1.feed(0, "host fence h2 --confirm", "yes\n"), &["Is h2 really off?"]);
    h1.ok("wait db --state up");
    assert_eq!(site.journal(), ["start db@h1"]);
}

#[test]
fn common_mistakes_in_a_program_are_named() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::new();
    let h1 = site.found("");
    for (name, text, hint) in [
        ("windows", "#!/bin/sh\r\nsleep 600\r\n", "Windows line ends"),
        ("foreign", "#!/opt/none/perl -w\n", "its interpreter /opt/none/perl is missing"),
        ("forking", "#!/bin/sh\nsleep 600 &\n", "goes into the background needs a `script`"),
    ] {
        site.write(name, text);
        let path = site.path(name);
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        let resource = format!("{{name: r, process: {{command: [{path:?}]}}, restarts: 0}}");
        site.write("s.yaml", &format!("{{kind: Service, name: {name}, resources: [{resource}]}}"));
        h1.detach("apply -f s.yaml");
        until(hint, || h1.ok(&format!("why {name}")).contains(hint));
    }
}

#[test]
fn a_check_that_passes_leaves_no_child() {
    let site = Site::new();
    let h1 = site.found("");
    let check = site.script("check", "sleep 600 & [ -e first.pid ] || echo $! >first.pid");
    h1.apply(&format!(
        "{{kind: Service, name: db, resources: [{{name: r, process: {{command: [sleep, 1h]}}, check: {{exec: {check}}}}}]}}"
    ));
    assert_ne!(site.read("first.pid"), "");
    until("the child has gone", || site.pid("first").is_none());
}
