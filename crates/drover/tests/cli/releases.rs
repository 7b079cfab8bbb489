//! The state folder and the backup of each release, as `fixtures/make` stored them.
//!
//! They do not age: the latest hundred jobs and events are kept for ever, and a host without an
//! address never presents its certificate.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;
use crate::upgrade::covers;

/// What a backup keeps, which is all but the jobs.
const LOOKS: [&str; 4] = ["export", "events", "history shop/web", "access ls"];

fn for_each_release(test: impl Fn(&Site)) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let releases = Vec::from_iter(paths.filter(|path| path.is_dir()));
    assert!(!releases.is_empty());
    for release in releases {
        eprintln!("trying {}", release.display());
        let site = Site::new();
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(release.join("set.tar.gz")).current_dir(site.path(""));
        Running::new(tar, "").exits(0);
        test(&site);
    }
}

#[track_caller]
fn answers_as_it_did(site: &Site, host: &Host, line: &str) {
    let stored = site.read(&format!("answers/{}.json", line.replace([' ', '/'], "-")));
    let then = serde_json::from_str::<Value>(&stored).unwrap();
    let now = host.json(line);
    assert!(covers(&now, &then), "`{line}` said {then:#}\nand now says {now:#}");
}

fn carries_on(site: &Site, host: &Host) {
    LOOKS.iter().for_each(|line| answers_as_it_did(site, host, line));
    tells(&host.ok("status"), &["0 of 3 services up", "room is frozen", "for the record"]);
    host.ok("start db");
    until("the service prints its secret", || host.ok("logs db").contains("key throwaway"));
    tells(&host.ok("stop db"), &["pre-hook ticket"]);
}

#[test]
fn the_state_folder_of_each_release_opens() {
    for_each_release(|site| {
        let h1 = site.host("h1");
        h1.start_daemon();
        h1.until_up("h1");
        answers_as_it_did(site, &h1, "job ls");
        carries_on(site, &h1);
    });
}

#[test]
fn the_backup_of_each_release_restores() {
    for_each_release(|site| {
        let fresh = site.host("fresh");
        fresh.ok("restore backup --key h1/tls/secrets.key --name h1 --yes");
        fresh.start_daemon();
        fresh.until_up("h1");
        carries_on(site, &fresh);
    });
}
