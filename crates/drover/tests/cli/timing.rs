//! When jobs and automatic moves may begin.

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

const NEVER: &str = "maintenance_windows: [{cron: '0 0 29 2 *', duration: 1m}]";
const ALWAYS: &str = "maintenance_windows: [{cron: '* * * * *', duration: 1h}]";

#[test]
fn a_job_waits_for_its_time_and_holds_up_no_other() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    let job = |line: &str| h1.json(line)["job"]["id"].as_str().unwrap().to_owned();
    let tomorrow = job("stop db --yes --at 1d");
    h1.ok("restart db --yes");
    h1.restart_daemon();
    assert_eq!(h1.json(&format!("job show {tomorrow}"))["state"], "queued");

    let soon = Timestamp::now() + SignedDuration::from_secs(3);
    h1.ok(&format!("job wait {}", job(&format!("stop db --yes --at {soon}"))));
    assert!(Timestamp::now() >= soon && site.pid("db@h1").is_none());
    tells(&h1.exits(2, "start db --at 2001-01-01"), &["in the past"]);
    tells(&h1.exits(3, "start db --at window"), &["window"]);
}

#[test]
fn a_job_gives_up_on_its_locks() {
    let site = Site::new();
    let h1 = site.found("");
    let start = site.script("start", "touch begun; await go");
    let spec = format!(
        "{{kind: Service, name: db, resources: [{{name: r, task: {{command: {start}}}}}]}}"
    );
    site.write("db.yaml", &spec);
    let first = h1.detach("apply -f db.yaml");
    site.until_exists("begun");
    tells(&h1.exits(1, "restart db --yes --lock-timeout 1s"), &["lock"]);
    site.write("go", "");
    h1.ok(&format!("job wait {first}"));
}

#[test]
fn a_giveback_and_a_job_wait_for_the_window() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    h1.apply(&format!("kind: Cluster\nfail_after: 30s\n{NEVER}"));
    h1.ok("host freeze h1");
    h1.apply(&site.service("db", "placement: {hosts: [h1, h2], giveback_after: 1s}"));
    h1.apply(&site.service("web", "placement: {hosts: [h2]}"));
    h1.ok("host thaw h1");
    let job = h1.json("stop web --yes --at window")["job"]["id"].as_str().unwrap().to_owned();
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!([h1.hosts_of("db"), h1.hosts_of("web")], [["h2"], ["h2"]]);

    h1.apply(&format!("kind: Cluster\nfail_after: 30s\n{ALWAYS}"));
    until("it is back", || h1.hosts_of("db") == ["h1"]);
    h1.ok(&format!("job wait {job}"));
    assert_eq!(site.pid("web@h2"), None);
}
