//! Logs and folders stay bounded, and lose no line.

use std::fs;

use crate::harness::*;

fn talker(site: &Site, driver: &str, body: &str) -> String {
    let driver = driver.replace("COMMAND", &site.script("talk", body));
    format!(
        "{{kind: Service, name: talker, resources: [{{name: main, {driver}, check: {{interval: 1h}}}}]}}"
    )
}

/// The log's files, oldest first.
fn files(site: &Site) -> Vec<String> {
    let older = (1..100).rev().map(|number| format!(".{number}"));
    let texts = older
        .chain([String::new()])
        .map(|end| site.read(&format!("h1/log/talker@0/main.log{end}")));
    texts
        .map(|text| text.trim_start_matches('\0').to_owned())
        .filter(|text| !text.is_empty())
        .collect()
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[test]
fn no_line_is_lost_to_rotations_or_to_a_restart_of_the_daemon() {
    let site = Site::new();
    let h1 = site.found("");
    let process = "process: {command: COMMAND, log: {size: 64KiB, keep: 50}}";
    let body = "await go; for i in $(seq 0 49); do seq $((i * 1000 + 1)) $((i * 1000 + 1000)); sleep 0.02; done
await away; seq 50001 90000; touch printed; exec sleep 600";
    h1.apply(&talker(&site, process, body));
    site.write("go", "");
    until("it has been rotated", || files(&site).len() > 2);
    h1.stop_daemon();
    site.write("away", "");
    site.until_exists("printed");
    h1.start_daemon();
    until("all is within the limit", || files(&site).iter().all(|text| text.len() <= 64 << 10));
    until("all is there", || files(&site).concat() == numbers(90_000));
    assert_eq!(h1.ok("logs talker --lines 90000").lines().count(), 90_000);
}

#[test]
fn a_log_that_is_deleted_or_renamed_comes_back_and_stays_bounded() {
    for is_renamed in [false, true] {
        let site = Site::new();
        let h1 = site.found("");
        let process = "process: {command: COMMAND, log: {size: 64KiB, keep: 50}}";
        let body =
            "echo $$ >talker.pid; await go; seq 100000; await more; echo last; exec sleep 600";
        h1.apply(&talker(&site, process, body));
        let folder = h1.dir.join("log/talker@0");
        if is_renamed {
            fs::rename(folder.join("main.log"), site.path("archive")).unwrap();
        } else {
            fs::remove_dir_all(folder).unwrap();
        }
        site.write("go", "");
        until("it is back, whole", || files(&site).concat() == numbers(100_000));
        site.write("more", "");
        until("it goes on", || h1.ok("logs talker").contains("last"));
        let output = fs::metadata(format!("/proc/{}/fd/1", site.pid("talker").unwrap())).unwrap();
        assert!(std::os::unix::fs::MetadataExt::blocks(&output) * 512 <= 128 << 10);
    }
}

#[test]
fn what_the_daemon_of_a_script_prints_is_all_logged_between_checks() {
    let site = Site::new();
    let h1 = site.found("");
    let script = "script: {start: COMMAND, stop: ['true']}";
    h1.apply(&talker(&site, script, "(await go; seq 100000; exec sleep 600) &"));
    site.write("go", "");
    until("all is logged", || files(&site).concat() == numbers(100_000));
}

#[test]
fn a_reason_begins_no_line_in_the_daemons_log() {
    let site = Site::new();
    let h1 = site.found("");
    let mut freeze = h1.command("cluster freeze --why");
    freeze.arg("ticket 7\nforged\rforged");
    Running::new(freeze, "").exits(0);
    until("it is logged", || site.read("h1/daemon.log").contains(r"ticket 7\nforged\rforged"));

    fs::remove_file(h1.dir.join("daemon.log")).unwrap();
    h1.ok("cluster thaw");
    until("the log is back", || site.read("h1/daemon.log").contains("thaw"));
}

#[test]
fn the_folders_of_deleted_services_are_bounded() {
    let site = Site::new();
    let h1 = site.found("");
    let spec = |number| {
        format!(
            "---\n{{kind: Service, name: s{number}, resources: [{{name: r, script: {{start: [echo], stop: ['true']}}}}]}}\n"
        )
    };
    site.write("specs.yaml", &(0..110).map(spec).collect::<String>());
    h1.ok("apply -f specs.yaml");
    h1.ok("delete -f specs.yaml --yes");
    for folder in ["run/only/resources", "log"] {
        until("100 are left", || fs::read_dir(h1.dir.join(folder)).unwrap().count() == 100);
    }
}

#[test]
fn too_many_instances_in_all_are_refused() {
    let site = Site::new();
    let h1 = site.found("");
    let spec =
        |name| format!("---\n{{kind: Service, name: {name}, topology: flex, replicas: 90000}}\n");
    site.write(
        "specs.yaml",
        &("{kind: Host, name: h1}\n".to_owned() + &["a", "b", "c"].map(spec).concat()),
    );
    for line in ["place -f specs.yaml", "apply -f specs.yaml"] {
        tells(&h1.exits(2, line), &["270000 instances in all", "the limit is 250000"]);
    }
}
