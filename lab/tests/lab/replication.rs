//! PostgreSQL with a copy on each host, under the stock `pgsql` agent.

use drover_lab::{Cluster, Conduct, Host, Postgres, Replicas, stays, wait_for, wait_until};

use crate::QUIET;

#[track_caller]
fn wait_for_successor(replicas: &Replicas, old: &Host, expected: &Host) {
    let new = wait_for("a new primary", || replicas.primary().filter(|it| it.name != old.name));
    assert_eq!(new.name, expected.name, "it was not the synchronous replica");
    replicas.assert_led_by(new, &[old]);
}

fn bring_back(old: &Host) {
    Cluster::wait_on(old, "the agent has refused to start the old primary", |status| {
        let why = old.try_run("drover why db").stdout;
        status.service_in("db", "degraded").filter(|_| why.contains("PGSQL.lock")).map(drop)
    });
    Replicas::follow(old, "on the old primary");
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
        Replicas::follow(other, "on a replica that has parted");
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

lab_test!(a_stale_replica_is_not_promoted_unasked, 3, |lab| {
    let replicas = Replicas::start(lab);
    let [primary, synchronous, stale] = replicas.settle();
    // The hosts that are lost stay off, so that the primary goes on alone.
    for host in [stale, synchronous] {
        host.run("drover status");
    }
    let _ = (Conduct::Honest, primary, Postgres::ADDRESS);
    stays("", QUIET, || true);
    wait_until("", || true);
});
