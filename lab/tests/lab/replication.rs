//! PostgreSQL with a copy on each host, under the stock `pgsql` agent.

use drover_lab::{Cluster, Host, Lab, Postgres, Replicas, stays, wait_for, wait_until};

use crate::QUIET;
use crate::control_plane::signal_all_of_etcd;

#[track_caller]
fn wait_for_successor(replicas: &Replicas, old: &Host, expected: &Host) {
    let new = wait_for("a new primary", || replicas.primary().filter(|host| host.name != old.name));
    assert_eq!(new.name, expected.name, "it was not the synchronous replica");
    replicas.assert_led_by(new, &[old]);
}

#[track_caller]
fn wait_for_refusal(old: &Host) {
    Cluster::wait_on(old, "the agent has refused to start the old primary", |status| {
        let db = status.service_in("db", "degraded").or(status.service_in("db", "failed"))?;
        // A start that is still under way would fail after the `clear`, and be the last try.
        let has_given_up = db.instances.iter().any(|copy| copy.state == "failed");
        (db.reason.as_ref()?.contains("may have diverged") && has_given_up).then_some(())
    });
}

#[track_caller]
fn bring_back(old: &Host) {
    wait_for_refusal(old);
    Replicas::follow(old, "on the old primary");
}

#[track_caller]
fn copy_afresh(replica: &Host) {
    Replicas::follow(replica, "on a replica that has parted");
    bring_back(replica);
}

lab_test!(the_synchronous_replica_takes_over, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [old, synchronous, other] = replicas.settle();
    old.power_off();
    wait_for_successor(&replicas, old, synchronous);
    assert!(!lab.power.off_requests(old).is_empty(), "it was taken over unfenced");

    bring_back(old);
    // By chance, the other replica may have got more of the old primary's log than the new one did.
    if other.try_run("grep -q 'forked off' /var/log/postgresql/db.log").succeeded() {
        copy_afresh(other);
    }
    assert_eq!(replicas.settle()[0].name, synchronous.name);
    replicas.assert_led_by(synchronous, &[old]);
    lab.assert_spared(lab.others(old));
});

lab_test!(a_move_switches_over, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [old, synchronous, other] = replicas.settle();
    let refused = old.try_run(&format!("drover move db --to {}", other.name));
    assert_eq!(refused.code, Some(3), "{refused}");

    old.run(&format!("drover move db --to {}", synchronous.name));
    wait_for_successor(&replicas, old, synchronous);
    bring_back(old);
    assert_eq!(replicas.settle()[0].name, synchronous.name);
    replicas.assert_led_by(synchronous, &[old]);
    lab.assert_all_spared();
});

lab_test!(a_stop_and_a_start_need_no_repair, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [primary, ..] = replicas.settle();
    primary.run("drover stop db");
    for host in &lab.hosts {
        host.run("! pgrep -x postgres");
    }
    primary.run("drover start db");
    let [new, ..] = replicas.settle();
    replicas.assert_led_by(new, &[primary]);
    lab.assert_all_spared();
});

lab_test!(a_replica_can_be_copied_afresh, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [primary, _, other] = replicas.settle();
    copy_afresh(other);
    replicas.settle();
    replicas.assert_led_by(primary, &[]);
});

lab_test!(another_replica_becomes_synchronous, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [primary, first, second] = replicas.settle();
    let wait_for_synchronous = |host: &Host| {
        wait_until("the other replica is synchronous", || {
            replicas.with_data("STREAMING|SYNC").iter().any(|other| other.name == host.name)
        });
    };
    // As the agent does when it finds its own data unfit.
    let ban = format!("crm_resource -B -r db_postgres -N {} -Q", first.name);
    first.run(&format!("DROVER_DIR=/var/lib/drover /run/drover/*/stand-ins/bin/{ban}"));
    wait_for_synchronous(second);
    first.run("! pgrep -x postgres");
    first.run("drover clear db");
    replicas.settle();

    second.power_off();
    wait_for_synchronous(first);
    replicas.assert_led_by(primary, &[]);
});

lab_test!(the_synchronous_replica_takes_over_after_a_blackout, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [old, synchronous, other] = replicas.settle();
    // All at one moment, so that none hears of another's loss.
    lab.hosts.iter().for_each(|host| host.freeze());
    lab.hosts.iter().for_each(|host| host.power_off());
    [other, old, synchronous].into_iter().for_each(Host::power_on);
    wait_for_successor(&replicas, old, synchronous);
});

lab_test!(the_database_outlasts_its_daemons_and_the_store, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [primary, ..] = replicas.settle();
    let server = Postgres::identity();
    for host in &lab.hosts {
        let daemon = host.pid_of("daemon").unwrap();
        host.run(&format!("kill {daemon}"));
        wait_until("the daemon has ended", || host.pid_of("daemon") != Some(daemon));
        host.start_daemon();
        replicas.settle();
    }
    let pids = signal_all_of_etcd(lab, "STOP");
    // Long enough for two checks in a row to time out.
    stays("the server is the same", QUIET * 5, || Postgres::identity() == server);
    for (host, pid) in lab.hosts.iter().zip(pids) {
        host.run(&format!("kill -CONT {pid}"));
    }
    assert_eq!(replicas.settle()[0].name, primary.name);
    assert_eq!(Postgres::identity(), server);
    assert!(!primary.run("drover why db").contains("timed out"));
    replicas.assert_led_by(primary, &[]);
});

/// Both replicas fall behind, all hosts lose power, and only those two return. Gives the old
/// primary, and one of them.
fn lose_the_only_current_copy<'lab>(lab: &Lab, replicas: &Replicas<'lab>) -> [&'lab Host; 2] {
    let [primary, stale, other] = replicas.settle();
    let settings = "kind: Cluster\nrestart_grace: 10s\nafter_fence: stay_off";
    Cluster::try_apply(primary, "", settings).output();
    lab.close_port(primary, &[stale, other], 5432);
    wait_until("both replicas are behind", || replicas.with_data("DISCONNECT").len() == 2);
    replicas.ledger.wait_for_commits();

    [stale, other, primary].into_iter().for_each(Host::power_off);
    lab.heal();
    [stale, other].into_iter().for_each(Host::power_on);
    Cluster::wait_on(stale, "the primary is fenced, and both replicas run", |status| {
        let runs = |host: &Host| host.try_run("pgrep -x postgres").succeeded();
        (status.host_is(primary, "fenced") && runs(stale) && runs(other)).then_some(())
    });
    stays("no replica is promoted", QUIET * 2, || {
        !Replicas::takes_writes(stale) && !Replicas::takes_writes(other)
    });
    [primary, stale]
}

lab_test!(stale_replicas_wait_for_the_last_primary, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [primary, _] = lose_the_only_current_copy(lab, &replicas);
    primary.power_on();
    wait_for_refusal(primary);
    Replicas::follow(primary, "on the last primary");
    assert_eq!(replicas.settle()[0].name, primary.name);
    replicas.assert_led_by(primary, &[]);
});

lab_test!(a_stale_replica_is_promoted_by_force, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [_, stale] = lose_the_only_current_copy(lab, &replicas);
    let refused = stale.try_run(&format!("drover move db --to {}", stale.name));
    assert_eq!(refused.code, Some(3), "{refused}");
    stale.run(&format!("drover move db --to {} --force --yes", stale.name));
    replicas.ledger.wait_for_commits();
    assert!(Replicas::takes_writes(stale));
    assert_ne!(replicas.ledger.lost_rows(), [0; 0], "the replica was not stale after all");
});
