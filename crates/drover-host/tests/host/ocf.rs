use drover_host::{Drivers, Site};
use drover_model::Action::{self, *};
use drover_model::{Around, Clones, HostName, Notice, Outcome, Part, Peers, Severity, Task};
use serde_json::{Value, json};

use crate::sandbox::*;

fn agent(host: &Sandbox, body: &str) -> Value {
    let note = "echo $1 $OCF_RESKEY_CRM_meta_interval >>calls";
    host.script("resource.d/test/Agent", &format!("{note}\n{body}"));
    json!({"ocf": {"agent": "test:Agent", "params": {"password": {"secret": "db/password"}}}})
}

const SWITCH: &str =
    "case $1 in start) touch on;; stop) rm -f on;; monitor) test -e on || exit 7;; esac";

#[test]
fn an_agent_is_called_as_the_standard_says() {
    let Some(host) = anywhere() else { return };
    let db = agent(&host, &format!("test -d $HA_RSCTMP || exit 1; env\n{SWITCH}"));
    host.down(Probe, &db);
    host.up(Start, &db);
    host.down(Stop, &db);
    assert_eq!(host.read("calls"), "monitor 0\nstart 0\nmonitor 5000\nstop 0\nmonitor 0\n");
    let log = host.log(&db);
    let timeout = log.lines().find(|line| line.contains("CRM_meta_timeout="));
    assert!(timeout.is_some_and(|line| line.ends_with("000")), "{timeout:?}");
    for line in
        ["RESOURCE_INSTANCE=shop_my__db_2_main", "RA_VERSION_MINOR=1", "RESKEY_password=***"]
    {
        assert_has(&host.log(&db), &format!("OCF_{line}\n"));
    }
}

#[test]
fn exit_codes_have_their_meanings() {
    let Some(host) = anywhere() else { return };
    let db = agent(&host, "echo ocf-exit-reason:bad $OCF_RESKEY_password >&2; exit $(cat code)");
    host.write("code", "5");
    host.down(Probe, &db);
    let failing = [
        (Severity::Soft, &[1, 9, 42][..]),
        (Severity::Hard, &[2, 3, 4, 5]),
        (Severity::Fatal, &[6]),
    ];
    for (severity, codes) in failing {
        for code in codes {
            host.write("code", &code.to_string());
            let failure = host.failed(Check, &db);
            assert_eq!((failure.exit_code, failure.severity), (Some(*code), severity));
            assert_eq!(
                failure.summary,
                format!("test:Agent monitor exited with code {code}: bad ***")
            );
        }
    }
    host.write("code", "7");
    host.down(Check, &db);
    for code in ["0", "8", "190", "191"] {
        host.write("code", code);
        host.up(Check, &db);
    }
}

#[test]
fn the_stop_of_an_adopted_copy_needs_the_host_validated_too() {
    let Some(host) = anywhere() else { return };
    let validate = "test $1$OCF_CHECK_LEVEL = validate-all10 -a -e broken && exit 5";
    let db = agent(&host, &format!("{validate}\n{SWITCH}"));
    host.write("on", "");
    host.up(Probe, &db);
    host.write("broken", "");
    assert_has(&host.failed(Stop, &db).summary, "may still be running");
}

#[test]
fn what_could_never_start_can_be_stopped() {
    let Some(host) = anywhere() else { return };
    let missing = json!({"ocf": {"agent": "test:Missing"}});
    host.down(Probe, &missing);
    for (db, severity) in [
        (missing, Severity::Hard),
        (agent(&host, "exit 6"), Severity::Fatal),
        (json!({"ocf": {"agent": "..:sh"}}), Severity::Fatal),
    ] {
        assert_eq!(host.failed(Start, &db).severity, severity);
        host.down(Stop, &db);
    }
}

#[test]
fn a_stop_fails_only_while_something_is_held() {
    let Some(host) = anywhere() else { return };
    let mut db = agent(&host, &format!("test $1 = stop && test -e stuck && exit 0\n{SWITCH}"));
    host.up(Start, &db);
    host.write("stuck", "");
    assert_has(&host.failed(Stop, &db).summary, "still running");

    agent(&host, "test $1 = stop && exec sleep 600; exit 7");
    db["timeout"] = json!({"stop": "200ms"});
    host.down(Stop, &db);
}

#[test]
fn an_agent_that_denies_its_daemon_is_not_believed() {
    let Some(host) = anywhere() else { return };
    host.hide_cgroups();
    let db = agent(&host, "test $1 = start && { setsid sleep 600 & echo $! >pid; }; exit 0");
    host.up(Start, &db);
    agent(&host, "test $1 = stop || exit 7");
    for action in [Check, Probe] {
        assert_has(&host.failed(action, &db).summary, "remains");
    }
    host.down(Stop, &db);
    assert!(!is_running(host.pid("pid")));
}

#[test]
fn the_orphan_of_a_killed_daemon_is_awaited_by_a_probe_and_ended_by_a_stop() {
    let Some(host) = anywhere() else { return };
    let mut db = json!({"ocf": {"agent": "test:Agent"}, "check": {"timeout": "200ms"}});
    let mut daemon = host.in_another_process(|| {
        agent(&host, &format!("test $1 = start && echo $$ >pid && sleep 600\n{SWITCH}"));
        assert_ne!(host.perform(Start, &db), Outcome::Up);
    });
    let orphan = host.pid("pid");
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    assert_has(&host.failed(Probe, &db).summary, "timed out");
    assert!(is_running(orphan));
    host.down(Stop, &db);
    assert!(!is_running(orphan));
    db["check"] = json!({});
    host.down(Probe, &db);
    assert_eq!(host.read("calls"), "start 0\nstop 0\nmonitor 0\nmonitor 0\n");
}

#[test]
fn the_real_dummy_agent_works() {
    let Some(host) = isolated(&["/usr/lib/ocf/resource.d/heartbeat/Dummy"]) else { return };
    let dummy = json!({"ocf": {"agent": "heartbeat:Dummy"}});
    host.down(Probe, &dummy);
    for action in [Start, Start, Check, Probe] {
        host.up(action, &dummy);
    }
    shell("rm /run/resource-agents/Dummy-shop_my__db_2_main.state");
    host.down(Check, &dummy);
    host.down(Stop, &dummy);
}

const PGSQL: [&str; 2] =
    ["/usr/lib/ocf/resource.d/heartbeat/pgsql", "/usr/lib/postgresql/*/bin/initdb"];

/// Makes a database in the sandbox's private `/run`. Returns it, and its `pg_ctl` command.
fn postgres() -> (Value, String) {
    let bin = shell("ls -d /usr/lib/postgresql/*/bin | tail -1");
    shell(&format!("install -d -o postgres /run/pg /run/postgresql; ln -s {bin}/pg_ctl /run"));
    shell(&format!("cd /; runuser -u postgres -- {bin}/initdb --no-sync /run/pg"));
    let params =
        json!({"pgctl": "/run/pg_ctl", "pgdata": "/run/pg", "socketdir": "/run/postgresql"});
    let db = json!({"ocf": {"agent": "heartbeat:pgsql", "params": params}});
    (db, format!("cd /; runuser -u postgres -- {bin}/pg_ctl -D /run/pg -l /dev/null"))
}

fn postmaster() -> u32 {
    shell("head -1 /run/pg/postmaster.pid").parse().unwrap()
}

#[test]
fn postgres_is_stopped_even_when_its_agent_lies() {
    let Some(host) = isolated(&PGSQL) else { return };
    host.hide_cgroups();
    let (db, _) = postgres();
    host.down(Probe, &db);
    host.up(Start, &db);
    host.up(Check, &db);
    host.down(Stop, &db);

    host.up(Start, &db);
    let pid = postmaster();
    shell("mv /run/pg_ctl /run/moved");
    assert_has(&host.failed(Check, &db).summary, "remains");
    host.down(Stop, &db);
    assert!(!is_running(pid));
}

#[test]
fn an_adopted_postgres_is_not_called_stopped_on_a_lie() {
    let Some(host) = isolated(&PGSQL) else { return };
    let (db, pg_ctl) = postgres();
    shell(&format!("{pg_ctl} start"));
    let pid = postmaster();
    host.up(Probe, &db);
    shell("mv /run/pg_ctl /run/moved");
    assert_has(&host.failed(Stop, &db).summary, "may still be running");
    shell("mv /run/moved /run/pg_ctl");
    host.down(Stop, &db);
    eventually(|| !is_running(pid));
}

/// Keeps its role in a file, as the exit code of its monitor. It skips an action that has a file.
const REPLICA: &str = "test -e skip-$1 && exit 0
case $1 in start|demote) echo 0 >role;; promote) echo 8 >role;; stop) echo 7 >role;;
monitor) exit $(cat role);; esac";

fn promotable(mut resource: Value) -> Value {
    resource["role"] = "promotable".into();
    resource
}

fn hosts(names: &[&str]) -> Vec<HostName> {
    names.iter().map(|name| name.parse().unwrap()).collect()
}

fn perform_with(host: &Sandbox, action: Action, db: &Value, change: impl Fn(&mut Task)) -> Outcome {
    let mut task = task(action, db);
    change(&mut task);
    block_on(host.drivers().perform(&task))
}

fn as_primary(host: &Sandbox, action: Action, db: &Value) -> Outcome {
    perform_with(host, action, db, |task| task.instance.part = Part::Primary)
}

#[test]
fn promotion_and_demotion_need_the_word_of_the_monitor() {
    let Some(host) = anywhere() else { return };
    let db = promotable(agent(&host, REPLICA));
    host.up(Start, &db);
    host.write("skip-promote", "");
    assert_has(&host.failed(Promote, &db).summary, "still a replica");
    std::fs::remove_file(host.path("skip-promote")).unwrap();
    host.up(Promote, &db);
    host.down(Demote, &db);
    host.up(Check, &db);

    host.up(Promote, &db);
    host.write("skip-demote", "");
    host.down(Demote, &db);
    assert_eq!(host.read("role"), "7\n", "what cannot be demoted must be stopped");
}

#[test]
fn following_needs_the_notice_to_work_and_the_replica_to_run() {
    let Some(host) = anywhere() else { return };
    let db = promotable(agent(&host, &format!("test $1 = notify && exit $(cat code)\n{REPLICA}")));
    for (code, role, works) in
        [("0", "0", true), ("3", "0", true), ("1", "0", false), ("0", "7", false)]
    {
        host.write("code", code);
        host.write("role", role);
        assert_eq!(host.perform(Follow, &db) == Outcome::Up, works, "{code} {role}");
    }
}

#[test]
fn the_primary_part_asks_only_about_promotion() {
    let Some(host) = anywhere() else { return };
    let daemon = "test $1 = start && { setsid sleep 600 & echo $! >pid; }";
    let db = promotable(agent(&host, &format!("{daemon}\n{REPLICA}")));
    host.up(Start, &db);
    for action in [Probe, Check] {
        let outcome = as_primary(&host, action, &db);
        assert!(matches!(outcome, Outcome::Down(_)), "{outcome:?}");
    }
    assert!(!host.read("calls").contains("monitor 0"), "a probe would reset the score");
    for action in [Promote, Probe, Check] {
        assert_eq!(as_primary(&host, action, &db), Outcome::Up);
    }
    host.up(Check, &db);
    assert_eq!(as_primary(&host, Demote, &db), Outcome::Down(None));
    assert!(is_running(host.pid("pid")));

    // An agent that says it has stopped, while its daemon runs on, has demoted nothing.
    host.up(Promote, &db);
    host.write("skip-demote", "");
    host.write("role", "7");
    assert!(matches!(as_primary(&host, Probe, &db), Outcome::Failed(_)));
    assert_eq!(as_primary(&host, Demote, &db), Outcome::Down(None));
    assert!(!is_running(host.pid("pid")));
}

#[test]
fn a_primary_that_nobody_promoted_fails_and_can_be_stopped() {
    let Some(host) = isolated(&["/usr/lib/ocf/resource.d/heartbeat/Stateful"]) else { return };
    let db = promotable(json!({"ocf": {"agent": "heartbeat:Stateful"}}));
    let go_rogue = || shell("echo master >/run/resource-agents/Stateful-shop_my__db_main.state");
    for action in [Start, Promote, Notify, Check] {
        host.up(action, &db);
    }
    host.down(Demote, &db);
    go_rogue();
    assert_has(&host.failed(Check, &db).summary, "Drover has not promoted it");
    host.down(Stop, &db);
    host.down(Probe, &db);
    go_rogue();
    assert_has(&host.failed(Start, &db).summary, "running as promoted");
}

#[test]
fn a_check_names_the_role_in_the_words_that_sg_persist_knows() {
    let Some(host) = anywhere() else { return };
    let db = promotable(agent(&host, &format!("echo $OCF_RESKEY_CRM_meta_role >told\n{REPLICA}")));
    host.up(Start, &db);
    host.up(Check, &db);
    assert_eq!(host.read("told"), "Slave\n");
    host.up(Promote, &db);
    for part in [Part::Main, Part::Primary] {
        perform_with(&host, Check, &db, |task| task.instance.part = part);
        assert_eq!(host.read("told"), "Master\n");
    }
}

#[test]
fn a_replica_without_a_score_is_probed_for_one() {
    let Some(host) = anywhere() else { return };
    let db = promotable(agent(&host, "exit 0"));
    for unscored in [true, false] {
        let peers = Peers { unscored, ..Peers::default() };
        perform_with(&host, Check, &db, |task| task.around.peers = Some(peers.clone()));
    }
    assert_eq!(host.read("calls"), "monitor 0\nmonitor 5000\n");
}

#[test]
fn an_agent_hears_of_its_peers_and_its_partner() {
    let Some(host) = anywhere() else { return };
    let db = agent(&host, "test $1 = monitor || env | sed -n s/^OCF_RESKEY_CRM_meta_//p >meta");
    let told = |action, db: &Value, around: Around, lines: &str| {
        perform_with(&host, action, db, |task| task.around = around.clone());
        let meta = format!("\n{}", host.read("meta"));
        lines.split(',').for_each(|line| assert_has(&meta, &format!("\n{line}\n")));
    };
    let with_peers = |primary, replicas| {
        let primary = hosts(&[primary]).pop();
        let replicas = hosts(replicas);
        let peers = Peers { count: 3, primary, replicas, ..Peers::default() };
        Around { peers: Some(peers), ..Around::default() }
    };
    let replica = promotable(db.clone());
    told(Demote, &replica, with_peers("h1", &["h2", "h3"]), "notify_slave_uname=h2 h3");
    let alone = "notify_slave_uname= ,notify_master_uname=h1,promotable=true,clone_max=3";
    told(Demote, &replica, with_peers("h1", &[]), alone);

    let notice = Some(Notice { done: true, action: Start, host: "h3".parse().unwrap() });
    let started = "name=notify,notify_type=post,notify_operation=start,notify_start_uname=h3,\
        notify_stop_uname= ,notify_master_uname=h2,notify_slave_uname=h1,notify_active_uname=h1 h2";
    told(Notify, &replica, Around { notice, ..with_peers("h2", &["h3"]) }, started);

    let clones =
        |per_host| Around { clones: Some(Clones { count: 4, per_host }), ..Around::default() };
    told(Start, &db, clones(1), "clone=2,clone_max=4,clone_node_max=1,globally_unique=false");
    told(Stop, &db, clones(2), "clone_node_max=2,globally_unique=true");

    let partner = Around { partner: hosts(&["h2"]).pop(), ..Around::default() };
    told(MigrateTo, &db, partner.clone(), "name=migrate_to,migrate_source=h1,migrate_target=h2");
    told(MigrateFrom, &db, partner, "name=migrate_from,migrate_source=h2,migrate_target=h1");
}

#[test]
fn a_migration_is_believed_only_if_the_machine_has_arrived() {
    let Some(host) = anywhere() else { return };
    let machine = agent(&host, SWITCH);
    host.failed(MigrateFrom, &machine);
    host.write("on", "");
    host.up(MigrateFrom, &machine);
}

#[test]
fn one_of_several_primaries_is_promoted_only_with_a_score() {
    let Some(host) = anywhere() else { return };
    let roles =
        "case $1 in start | demote) echo 0 >code;; promote) echo 8 >code;; stop) echo 7 >code;;
        monitor) exit $(cat code);; esac";
    let mut db = agent(&host, roles);
    db["ocf"]["promote"] = json!(true);
    host.script("bin/crm_master", "cat score");
    let changes = || host.read("calls").replace("monitor 0\n", "").replace("monitor 5000\n", "");
    host.write("code", "7");
    host.write("score", "-1");
    let mut impatient = db.clone();
    impatient["timeout"] = json!({"provision": "1s"});
    assert_has(&host.failed(Start, &impatient).summary, "timed out");
    assert_eq!(changes(), "start 0\n");

    host.write("score", "100");
    host.up(Start, &db);
    host.up(Start, &db);
    host.down(Stop, &db);
    assert_eq!(changes(), "start 0\npromote 0\ndemote 0\nstop 0\n");
    host.write("code", "0");
    assert_has(&host.failed(Check, &db).summary, "no longer promoted");
}

#[test]
fn a_reload_falls_back_to_the_older_action() {
    let Some(host) = anywhere() else { return };
    let mut db = agent(&host, "test $1 = reload-agent && exit $(cat code); exit 0");
    db["ocf"]["reloadable"] = json!(["password"]);
    for (code, works, fell_back) in [("0", true, false), ("3", true, true), ("1", false, false)] {
        host.write("code", code);
        host.write("calls", "");
        assert_eq!(host.perform(Reload, &db) == Outcome::Up, works);
        assert_eq!(host.read("calls").contains("reload 0"), fell_back);
    }
}

#[test]
fn an_agent_finds_the_stand_ins_and_still_the_systems_programs() {
    let Some(host) = anywhere() else { return };
    let look = "readlink $(command -v crm_mon) $HA_SBIN_DIR/crm_attribute $HA_SBIN_DIR/nologin";
    let db = agent(&host, &format!("{look} >found; exit 7"));
    let drivers = Drivers::new(Site {
        host: "h1".parse().unwrap(),
        address: None,
        run_dir: host.path("run"),
        log_dir: host.path("log"),
        state_dir: Some(host.folder.clone()),
        group: host.group(),
    });
    block_on(drivers.perform(&task(Probe, &db)));
    let us = std::env::current_exe().unwrap();
    assert_eq!(host.read("found"), format!("{0}\n{0}\n/usr/sbin/nologin\n", us.display()));
}
