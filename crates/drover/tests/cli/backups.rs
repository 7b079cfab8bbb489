//! `backup`, on demand and on a schedule, and `restore`.

use std::fs;

use crate::harness::*;
use crate::secrets::{SECRET, files_with_the_secret};

#[test]
fn a_bad_backup_is_refused_before_anything_changes() {
    let site = Site::new();
    let h1 = site.found("");
    let fresh = site.host("fresh");
    h1.ok("backup good");
    h1.ok("backup good");
    site.write("notes", "mine");
    for file in ["notes", "typo/good", "h1"] {
        h1.exits(2, &format!("backup {file}"));
    }
    assert_eq!(site.read("notes"), "mine");
    let good = site.read("good");
    let flipped = good
        .char_indices()
        .map(|(at, character)| if at == 999 { '#' } else { character })
        .collect();
    let daemon = (h1.pid("daemon"), site.read("h1/host.json"));
    for (text, why) in [
        (String::new(), "not a Drover backup"),
        (good[..good.len() / 2].to_owned(), "cut short"),
        (good[..40].to_owned(), "damaged"),
        (flipped, "damaged"),
        (good.replace(r#""format":1"#, r#""format":9"#), "newer Drover"),
    ] {
        site.write("bad", &text);
        tells(&h1.exits(2, "restore bad --yes"), &[why, "nothing was changed"]);
    }
    assert_eq!((h1.pid("daemon"), site.read("h1/host.json")), daemon);
    tells(&fresh.exits(2, "restore good --name h9 --yes"), &["no key that opens it", "--key"]);
    assert!(!fresh.dir.exists());
    site.write("mailed", &format!("\u{feff}{}", good.replace('\n', "\r\n")));
    h1.ok("restore mailed --dry-run");
}

fn restores(from: &str, to: &str) {
    let site = Site::new();
    let h1 = site.found(&format!("--store {from}"));
    let h2 = site.join(2, "agent");
    let db = site
        .service("db", "placement: {hosts: [h1, h2]}")
        .replace("process: {", "process: {env: {KEY: {secret: db/password}}, ");
    h1.apply(&format!("kind: Secret\nname: db\ndata: {{password: {SECRET}}}\n{db}"));
    h1.ok("backup saved");
    assert!(files_with_the_secret(&site.path("saved")).is_empty());
    let export = h1.ok("export");
    h1.ok("move db --to h2");
    h1.apply(&site.service("later", "placement: {hosts: [h2]}"));
    site.write("key", &site.read("h1/tls/secrets.key"));
    h1.power_off();
    fs::remove_dir_all(&h1.dir).unwrap();
    site.journal();

    h1.ok(&format!("restore saved --key key --store {to} {} --yes", site.identity(1)));
    h1.boot("second");
    h2.until_up("h1");
    until("the later service stops", || site.pid("later@h2").is_none());
    h2.ok("wait db --state up");
    assert_eq!(
        (h2.hosts_of("db"), site.journal()),
        (vec!["h2".into()], vec!["stop later@h2".into()])
    );
    h1.ok("move db --to h1");
    assert_eq!(h1.ok("export"), export);
    let environment = fs::read_to_string(format!("/proc/{}/environ", site.pid("db@h1").unwrap()));
    assert!(environment.unwrap().contains(SECRET));
}

#[test]
fn a_restore_adopts_what_has_moved_since_the_backup() {
    restores("embedded", "embedded");
}

#[test]
fn a_backup_fits_another_kind_of_store() {
    if has_etcd() {
        restores("embedded", "etcd");
        restores("etcd", "embedded");
    }
}

#[test]
fn scheduled_backups_are_pruned_and_a_failure_is_told_of() {
    let site = Site::new();
    let h1 = site.found("");
    let schedule = |folder| {
        h1.apply(&format!(
            "{{kind: Cluster, backup: {{folder: {:?}, every: 1s, keep: 2}}}}",
            site.path(folder)
        ))
    };
    site.write("saved/notes", "mine");
    schedule("saved");
    let files = || {
        Vec::from_iter(
            fs::read_dir(site.path("saved")).unwrap().flatten().map(|entry| entry.path()),
        )
    };
    let backups = || {
        Vec::from_iter(
            files()
                .into_iter()
                .filter(|path| path.extension().is_some_and(|text| text == "backup")),
        )
    };
    until("there is a backup", || !backups().is_empty());
    let first = backups().into_iter().min().unwrap();
    until("it is pruned", || !first.exists() && backups().len() == 2);

    schedule("saved/notes");
    until("the failure shows", || h1.ok("status").contains("the scheduled backup on h1 failed"));
    assert_eq!(site.read("saved/notes"), "mine");
    h1.ok(&format!("restore {} --dry-run", backups()[0].display()));
}

#[test]
fn a_change_that_follows_a_restore_lasts() {
    let site = Site::new();
    let h1 = site.found("");
    h1.ok("backup saved");
    for round in 0..3 {
        h1.ok("restore saved --yes");
        h1.apply(&format!("{{kind: Config, name: round{round}, data: {{a: b}}}}"));
        let events = h1.ok("events");
        tells(&events, &["restored the backup", &format!("changed config/round{round}")]);
        assert!(!h1.dir.join("pending").exists());
    }
}

#[test]
fn the_old_control_hosts_take_no_change_after_a_restore() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let h1 = site.found("--store etcd");
    let h2 = site.join(2, "control");
    let _h3 = site.join(3, "control");
    h1.ok("backup saved");
    site.write("late.yaml", "{kind: Config, name: late, data: {a: b}}");
    h1.ok("restore saved --yes");
    until("h2 has become an agent", || {
        let answer = h2.command("apply -f late.yaml").output().unwrap();
        // One that reaches the new leader as it starts is admitted by the roles in the backup.
        let is_lost = answer.status.success() && !h1.ok("export").contains("name: late");
        assert!(!is_lost, "the old store has acknowledged a change");
        String::from_utf8_lossy(&answer.stderr).contains("is an agent")
    });
    h1.ok("apply -f late.yaml");
    tells(&h1.ok("export"), &["name: late"]);
}
