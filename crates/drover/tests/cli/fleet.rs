//! Hosts' labels, addresses and roles, their leaving, and Drover's own keys and program.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

fn is_shut_out(host: &Host) -> bool {
    host.status()["stale"] == true
}

#[test]
fn a_label_keeps_new_work_off_a_host() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    h1.apply(&site.service("old", "placement: {hosts: [h2, h1]}"));
    h1.ok("host label add h2 _no_schedule tier=db");
    h1.apply(&site.service("new", "placement: {hosts: [h2, h1]}"));
    assert_eq!([h1.hosts_of("old"), h1.hosts_of("new")], [["h2"], ["h1"]]);
    h1.ok("host label rm h2 _no_schedule");
    h1.ok("move new --to h2");
    tells(&h1.ok("host ls --label tier=db"), &["h2"]);
    tells(&h1.exits(2, "host label add h7 ssd"), &["h7"]);
}

#[test]
fn maintenance_stops_in_place_what_cannot_move_and_outlasts_a_reboot() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(
        &(site.service("db", "placement: {hosts: [h2, h1]}")
            + &site.service("local", "placement: {hosts: [h2]}")),
    );
    site.journal();
    tells(&h1.exits(3, "host ok-to-stop h1"), &["quorum"]);
    tells(&h1.exits(3, "host maintenance enter h2"), &["local", "--force"]);
    assert_eq!(site.journal(), [""; 0]);

    h1.ok("host maintenance enter h2 --force --yes");
    assert_eq!((h1.hosts_of("db"), site.pid("local@h2")), (vec!["h1".into()], None));
    h2.power_off();
    h2.boot("second");
    h2.until_up("h2");
    tells(&(h1.ok("status") + &h1.ok("host ls")), &["up (maintenance)"; 2]);
    tells(&h1.exits(3, "move db --to h2"), &["in maintenance"]);
    tells(&h1.exits(3, "host undrain h2"), &["host maintenance exit h2"]);
    assert_eq!(site.pid("local@h2"), None);
    h1.ok("host maintenance exit h2");
    h1.ok("wait local --state up");
}

#[test]
fn a_drain_can_be_cancelled_and_a_removed_host_is_refused() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let slow = site.script("slow.sh", "touch stopping; await go");
    h1.apply(&format!(
        "{}  commands: {{before: {{stop: {slow}}}}}",
        site.service("db", "placement: {hosts: [h2, h1]}")
    ));
    tells(&h1.exits(3, "host rm h2 --yes"), &["still runs db", "host drain h2"]);
    tells(&h1.exits(3, "host rm h2 --offline --yes"), &["still sends heartbeats"]);

    let drain = h1.detach("host drain h2");
    site.until_exists("stopping");
    tells(&h1.ok(&format!("job show {drain}")), &["1 left on h2: db"]);
    h1.ok(&format!("job cancel {drain}"));
    site.write("go", "");
    h1.exits(1, &format!("job wait {drain}"));
    assert!(!h1.ok("status").contains("drained"));

    h1.ok("wait db --state up");
    h1.ok("host drain h2");
    tells(&h2.exits(3, "host rm h2 --yes"), &["on another host"]);
    h1.ok("host rm h2 --yes");
    assert_eq!(h1.hosts_of("db"), ["h1"]);
    assert!(is_shut_out(&h2));

    // Nor does it pass for a later host of its name.
    let next = site.host("next");
    next.ok(&format!("join {} {}", h1.ok("token"), site.identity(3).replace("h3", "h2")));
    next.start_daemon();
    next.until_up("h2");
    assert!(is_shut_out(&h2));
}

#[test]
fn a_host_that_was_wrongly_removed_as_offline_stops_its_services_when_it_hears() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("db", "placement: {hosts: [h2, h1]}"));
    tells(&h1.ok("host ok-to-stop h2"), &["h2 may go down."]);
    h1.apply("{kind: Cluster, fail_after: 2s}");
    let pids = ["daemon", "guard"].map(|text| h2.pid(text).unwrap());
    pids.iter().for_each(|pid| signal(*pid, Signal::STOP));
    until("h2 is lost", || h1.ok("host ls --state lost").contains("h2"));
    h1.ok("host rm h2 --offline --yes");
    pids.iter().for_each(|pid| signal(*pid, Signal::CONT));
    until("it has stopped there", || site.pid("db@h2").is_none());
    until("it says why", || h2.ok("status").contains("this host was removed"));
    h2.feed(0, "host rejoin -", &h1.ok("token"));
    h2.until_up("h2");
    h1.ok("move db --to h2");
}

#[test]
fn a_host_changes_its_address_and_keeps_its_services() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("db", "placement: {hosts: [h2]}"));
    site.journal();
    tells(&h1.exits(3, &format!("host set-addr h2 {}", site.address(1))), &["h1 has that address"]);
    tells(&h1.exits(1, "host set-addr h2 192.0.2.1"), &["cannot listen on 192.0.2.1"]);
    h1.ok(&format!("host set-addr h2 {}", site.address(12)));
    h1.ok(&format!("host set-addr h1 {} --local", site.address(11)));
    until("both are known by their new addresses", || {
        let status = h2.status();
        status["stale"] == false
            && [11, 12].iter().all(|byte| status.to_string().contains(&site.address(*byte)))
    });
    tells(&h1.ok("logs db"), &["serving on h2"]);
    assert_eq!(site.journal(), [""; 0]);
}

#[test]
fn one_control_host_becomes_three_and_hands_on_its_role() {
    if !has_etcd() {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let h3 = site.join(3, "agent");
    h1.apply(
        &(site.service("db", "placement: {hosts: [h1]}")
            + &site.service("web", "placement: {hosts: [h2]}")),
    );
    let (export, _) = (h1.ok("export"), site.journal());
    tells(&h1.exits(3, "host promote h2"), &["cluster move-store"]);
    tells(&h1.exits(3, "host demote h1"), &["no quorum"]);
    h1.ok("cluster move-store");
    tells(&h1.exits(3, "host promote h2 --witness"), &["runs no services"]);
    h1.ok("host promote h2");
    h1.ok("host promote h3 --witness");
    h1.ok(&format!("host set-addr h3 {}", site.address(13)));
    h2.ok("host demote h1");
    assert!(!site.path("h1/tls/ca.key").exists() && !site.path("h1/tls/secrets.key").exists());
    assert_eq!((h1.ok("export"), site.journal()), (export, Vec::new()));
    h1.power_off();
    h3.ok("restart web");
}

#[test]
fn keys_rotate_and_a_host_that_was_away_rejoins() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("db", "placement: {hosts: [h2]}"));
    let (export, _) = (h1.ok("export"), site.journal());
    site.write("early.key", &site.read("h1/tls/secrets.key"));
    h1.ok("backup early");
    for (keys, file) in [("certificates", "h2/tls/host.key"), ("secrets", "h1/tls/secrets.key")] {
        let old = site.read(file);
        h1.ok(&format!("cluster rotate {keys}"));
        assert_ne!(site.read(file), old);
    }
    h1.ok("restore early --dry-run");
    // The store no longer needs the old key.
    site.write("h1/tls/secrets.key", site.read("h1/tls/secrets.key").lines().next().unwrap());
    h1.restart_daemon();
    assert_eq!(h1.ok("export"), export);

    let files = ["ca.pem", "host.pem", "host.key"].map(|text| format!("h2/tls/{text}"));
    let old = files.each_ref().map(|text| site.read(text));
    h1.ok("cluster rotate ca");
    h2.ok("attribute set h2 heard yes");
    h1.ok("freeze db");
    tells(&h1.ok("restore early --dry-run --key early.key"), &["another CA", "host rejoin"]);
    // As if it had missed the rotation.
    h2.stop_daemon();
    files.iter().zip(&old).for_each(|(file, text)| site.write(file, text));
    h2.start_daemon();
    until("it answers", || !h2.status().is_null());
    assert!(is_shut_out(&h2));
    h2.feed(0, "host rejoin -", &h1.ok("token"));
    h2.until_up("h2");
    h2.ok("attribute unset h2 heard");
    h1.ok("thaw db");
    assert_eq!(site.journal(), [""; 0]);
}

#[test]
fn drover_upgrades_itself_and_goes_back() {
    let site = Site::new();
    let installed = site.path("drover");
    let next = site.path("next");
    fs::copy(site.program.replace(installed.clone()), &installed).unwrap();
    let old = fs::read(&installed).unwrap();
    fs::copy(&installed, &next)
        .and_then(|_| fs::write(&next, [&old[..], b"next"].concat()))
        .unwrap();
    // Another test's child may still hold the copies open for writing.
    let runs =
        |path: &std::path::PathBuf| std::process::Command::new(path).arg("format").output().is_ok();
    until("the copies run", || runs(&installed) && runs(&next));
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    h1.apply(&site.service("all", "topology: span"));
    site.journal();

    tells(&h1.exits(2, "upgrade self --back --yes"), &["no earlier build"]);
    tells(&h1.exits(2, "upgrade self /bin/true --yes"), &["not a Drover", "nothing was changed"]);
    for (words, size) in [("next", old.len() + 4), ("--back", old.len())] {
        h1.ok(&format!("upgrade self {words} --yes"));
        for pid in [&h1, &h2].iter().flat_map(|host| ["daemon", "guard"].map(|text| host.pid(text)))
        {
            assert_eq!(
                fs::metadata(format!("/proc/{}/exe", pid.unwrap())).unwrap().len(),
                size as u64
            );
        }
    }
    assert_eq!(site.journal(), [""; 0]);
}
