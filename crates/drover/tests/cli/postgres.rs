//! The `postgres` driver on loopback hosts. `DROVER_TEST_POSTGRES` names the folder of another version's programs.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

fn programs() -> Option<PathBuf> {
    let packaged = (15..=18).rev().map(|version| format!("/usr/lib/postgresql/{version}/bin"));
    let mut folders = std::env::var("DROVER_TEST_POSTGRES").into_iter().chain(packaged);
    let found = folders.find(|folder| Path::new(folder).join("postgres").exists());
    has("PostgreSQL's server", found.is_some());
    found.map(PathBuf::from)
}

/// Under root the servers run as `postgres`, which must reach their folders.
fn site() -> Site {
    let site = Site::new();
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    site
}

fn spec(site: &Site, replicas: u8, keys: &str) -> String {
    let data = site.path("db/{host}");
    format!(
        "{{kind: Service, name: db, topology: promotable, replicas: {replicas}, resources: [{{name: postgres, role: promotable,
        postgres: {{data: {data:?}, port: 5543, access: ['host all postgres 127.0.0.0/8 trust'], {keys}}}}}]}}"
    )
}

fn sql(bin: &Path, address: &str, statement: &str) -> String {
    let mut psql = Command::new(bin.join("psql"));
    psql.args(["-XAtq", "-h", address, "-p", "5543", "-U", "postgres", "-c", statement]);
    String::from_utf8(psql.output().unwrap().stdout).unwrap().trim().to_owned()
}

/// Waits until all three copies are ready, and returns the primary's host and address.
fn primary(host: &Host) -> (String, String) {
    let mut found = None;
    until("three copies are ready", || {
        let listed = host.json("endpoints db");
        let all = listed["endpoints"].as_array().unwrap();
        found = all.iter().find(|copy| copy["role"] == "primary").cloned();
        found.is_some() && all.iter().filter(|copy| copy["ready"] == true).count() == 3
    });
    let field = |name: &str| found.as_ref().unwrap()[name].as_str().unwrap().to_owned();
    (field("host"), field("address"))
}

#[test]
fn three_copies_keep_their_rows_through_a_failover_and_a_switchover() {
    let Some(bin) = programs() else { return };
    let site = site();
    let host = site.host("state");
    site.write("db.yaml", &spec(&site, 3, &format!("bin: {bin:?}")));
    let run = host.spawn("run db.yaml --hosts 3");
    run.until_it_prints("db is up");
    let (first, address) = primary(&host);
    sql(&bin, &address, "create table notes as select 'kept' as note");

    host.ok(&format!("host fence {first} --yes"));
    until("another copy is the primary", || primary(&host).0 != first);
    assert_eq!(sql(&bin, &primary(&host).1, "select note from notes"), "kept");
    host.ok(&format!("move db --to {first} --yes"));
    assert_eq!(primary(&host), (first, address.clone()));
    let streaming = "select note, count(*) from notes, pg_stat_replication group by note";
    assert_eq!(sql(&bin, &address, streaming), "kept|2");
    tells(&host.ok("status"), &["TIMELINE", "LAG", "primary"]);

    let moved = site.read("db.yaml").replace("5543", "5544");
    tells(&host.feed(3, "apply -f -", &moved), &["on port 5543", "drover stop db"]);
    let misspelt = site.read("db.yaml").replace("{host}", "{hostname}");
    tells(&host.feed(2, "apply -f -", &misspelt), &["nothing would fill in {hostname}"]);
    let library =
        spec(&site, 3, &format!("bin: {bin:?}, settings: {{shared_preload_libraries: absent}}"));
    tells(&host.feed(1, "apply --yes -f -", &library), &["could not access file \"absent\""]);
}

#[test]
fn a_primary_that_commits_alone_is_replaced_after_its_fence() {
    let Some(bin) = programs() else { return };
    let site = site();
    let host = site.host("state");
    // Another test may have `run`'s addresses at the same time.
    let spec = spec(&site, 3, &format!("bin: {bin:?}, synchronous: 0")).replace("5543", "5545");
    site.write("db.yaml", &spec);
    let run = host.spawn("run db.yaml --hosts 3");
    run.until_it_prints("db is up");
    let (first, _) = primary(&host);
    host.ok(&format!("host fence {first} --yes"));
    until("another copy is the primary", || primary(&host).0 != first);
}

#[test]
fn what_keeps_a_copy_from_starting_is_named_and_its_folder_is_left_alone() {
    let Some(bin) = programs() else { return };
    let site = site();
    let h1 = site.found("");
    let refuses = |keys: &str, cause: &str| {
        tells(&h1.feed(1, "apply -f -", &spec(&site, 1, keys)), &[cause]);
        h1.ok("delete db --yes");
    };
    let bin = format!("bin: {bin:?}");
    refuses("bin: /nowhere", "is not in /nowhere");
    let taken = TcpListener::bind((site.address(1), 5543)).unwrap();
    refuses(&bin, "free the port, or change `port`");
    drop(taken);
    assert!(!site.path("db/h1").exists());

    site.write("db/h1/letter", "dear all");
    refuses(&bin, "holds files, but no database");
    site.write("db/h1/PG_VERSION", "14\n");
    refuses(&bin, "holds data of PostgreSQL 14");
    site.write("db/h1/PG_VERSION", "16\n");
    refuses("version: 17", "holds data of PostgreSQL 16, and the spec asks for 17");
    assert_eq!(fs::read_dir(site.path("db/h1")).unwrap().count(), 2);
    assert_eq!(site.read("db/h1/letter"), "dear all");
}

#[test]
fn a_folder_of_another_database_is_replaced_only_on_request() {
    let Some(bin) = programs() else { return };
    let site = site();
    let h1 = site.found("");
    site.join(2, "agent");
    let on = |hosts: &str, replicas| {
        let placement = format!("placement: {{hosts: [{hosts}]}}, topology:");
        spec(&site, replicas, &format!("bin: {bin:?}, synchronous: 0"))
            .replace("topology:", &placement)
    };
    h1.apply(&on("h2", 1));
    sql(&bin, &site.address(2), "create table stranger ()");
    h1.ok("delete db --yes");
    h1.apply(&on("h1", 1));
    let control = || fs::read(site.path("db/h2/global/pg_control")).unwrap()[..8].to_vec();
    let identity = control();

    h1.feed(0, "apply --yes --detach -f -", &on("h1, h2", 2));
    until("the status names the cause", || h1.ok("status").contains("holds another database"));
    assert_eq!(control(), identity);
    h1.ok("reseed db --host h2 --yes");
    h1.ok("wait db --state up");
    assert_ne!(control(), identity);
    let kept = fs::read_dir(site.path("db/h2.drover")).unwrap().flatten();
    let kept = kept.filter_map(|entry| fs::read(entry.path().join("global/pg_control")).ok());
    assert_eq!(Vec::from_iter(kept.map(|bytes| bytes[..8].to_vec())), [identity]);
}
