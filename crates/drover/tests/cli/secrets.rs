//! A secret goes to the process that needs it, and nowhere else.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

pub const SECRET: &str = "correct-horse-battery";

pub fn files_with_the_secret(path: &Path) -> Vec<PathBuf> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flatten().flat_map(|entry| files_with_the_secret(&entry.path())).collect();
    }
    let bytes = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).contains(SECRET).then(|| path.to_owned()).into_iter().collect()
}

#[test]
fn a_secret_reaches_its_process_and_no_output_or_store() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let secret =
        |value: &str| format!("---\nkind: Secret\nname: db\ndata: {{password: {value}}}\n");
    let service = site.service("db", "placement: {hosts: [h2]}\nrollout: {healthy_for: 0s}");
    let service = service.replace("process: {", "process: {env: {KEY: {secret: db/password}}, ");
    site.write("specs.yaml", &(secret(SECRET) + &service));
    let received = || fs::read_to_string(format!("/proc/{}/environ", site.pid("db@h2").unwrap()));

    let mut shown = h1.feed(2, "apply -f -", &secret(&format!("[{SECRET}]")));
    shown += &h1.feed(2, "apply -f - --json", &secret(&format!("{SECRET}, no name: {SECRET}")));
    let changing = ["validate -f specs.yaml", "plan -f specs.yaml", "apply -f specs.yaml"];
    let looking = ["export", "status", "ps", "why db", "events", "logs db", "job ls"];
    let asked = changing.map(|line| (&h1, line)).into_iter().chain(looking.map(|line| (&h2, line)));
    for (host, line) in asked {
        shown += &(host.ok(&format!("{line} --json")) + &host.ok(line));
    }
    assert!(received().unwrap().contains(&format!("KEY={SECRET}\0")));

    shown += &h1.exits(3, "delete secret/db --yes");
    shown += &h1.apply(&secret(&format!("{SECRET}-2")));
    shown += &h1.ok("restart db");
    assert!(received().unwrap().contains(&format!("KEY={SECRET}-2\0")));

    shown.extend(site.processes());
    assert!(!shown.contains(SECRET), "{shown}");
    assert_eq!(files_with_the_secret(&h1.dir), Vec::<PathBuf>::new());
    // The host that runs it keeps this boot's orders, to restart it without the cluster.
    let kept = files_with_the_secret(&h2.dir);
    assert!(kept.iter().all(|file| file.starts_with(h2.dir.join("run"))), "{kept:?}");
}

#[test]
fn a_secret_that_a_hook_prints_or_a_reason_holds_is_masked() {
    let site = Site::new();
    let h1 = site.found("");
    // The second is cut in two by the limit on what is kept.
    let long = format!("printf {SECRET}%0585d 0 >&2");
    let hook = site.script("hook", &format!("echo uses {SECRET}; {long}; exit 1"));
    h1.apply(&format!(
        "{{kind: Secret, name: db, data: {{password: {SECRET}}}}}\n---\n{{kind: Service, name: db}}\n---
{{kind: Hook, name: ticket, on: [service.stop], phase: pre, command: {hook}}}"
    ));
    let shown = h1.exits(3, "stop db --yes") + &h1.ok("job ls --json") + &h1.ok("events");
    tells(&shown, &["uses ***", "…***000"]);
    assert!(!shown.contains("horse") && !site.read("h1/daemon.log").contains("horse"), "{shown}");

    h1.ok(&format!("cluster freeze --why try-{SECRET}"));
    until("it is logged", || site.read("h1/daemon.log").contains(SECRET));
    h1.ok("report report.tar");
    let report = site.read("report.tar");
    assert!(report.contains("try-***") && !report.contains(SECRET));
}

#[test]
fn a_file_with_a_secret_does_not_outlive_a_power_cut() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let file = |name| format!("{{path: {:?}, content: {{secret: db/password}}}}", site.path(name));
    let service = site.service("db", "topology: flex\nplacement: {hosts: [h2]}");
    h1.apply(&format!(
        "{{kind: Secret, name: db, data: {{password: {SECRET}}}}}\n{service}  files: [{}, {}]",
        file("own"),
        file("shared")
    ));
    assert_eq!(site.read("own"), SECRET);
    h2.power_off();
    site.write("next", "another host's");
    fs::rename(site.path("next"), site.path("shared")).unwrap();
    h1.stop_daemon();

    h2.boot("second");
    until("its daemon answers", || !h2.status().is_null());
    assert_eq!(files_with_the_secret(&h2.dir), Vec::<PathBuf>::new());
    assert!(!site.path("own").exists());
    assert_eq!(site.read("shared"), "another host's");
}
