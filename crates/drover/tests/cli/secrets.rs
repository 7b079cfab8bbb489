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
    let (h1, h2) = (site.found(""), site.join(2, "agent"));
    let secret =
        |value: &str| format!("---\nkind: Secret\nname: db\ndata: {{password: {value}}}\n");
    let service = site.service("db", "placement: {hosts: [h2]}");
    let service = service.replace("process: {", "process: {env: {KEY: {secret: db/password}}, ");
    site.write("specs.yaml", &(secret(SECRET) + &service));
    let received = || fs::read_to_string(format!("/proc/{}/environ", site.pid("db@h2").unwrap()));

    let mut shown = h2.feed(2, "apply -f -", &secret(&format!("[{SECRET}]")));
    shown += &h2.feed(2, "apply -f - --json", &secret(&format!("{SECRET}, no name: {SECRET}")));
    let changing = ["validate -f specs.yaml", "plan -f specs.yaml", "apply -f specs.yaml"];
    let looking = ["export", "status", "ps", "why db", "events", "logs db", "job ls"];
    for line in changing.iter().chain(&looking) {
        shown += &(h2.ok(&format!("{line} --json")) + &h2.ok(line));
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
