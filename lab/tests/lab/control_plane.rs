//! Trouble in Drover itself, or in etcd, never disturbs a healthy service.

use drover_lab::{Cluster, Database, Host, Lab, Postgres, Side, Status, stays, wait_until};

use crate::QUIET;

/// Runs `trouble`, and checks that the same server goes on serving and nobody is fenced.
fn postgres_outlives(lab: &Lab, side: Side, trouble: impl FnOnce(&Cluster, &Host)) {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let database = Database::start(lab, &cluster, Postgres::service());
    let holder = cluster.put("db", side);
    let server = Postgres::identity();

    trouble(&cluster, holder);
    assert_eq!(cluster.settle("db").1.name, holder.name);
    stays("the server is the same", QUIET / 2, || Postgres::identity() == server);
    database.assert_sound(&[holder]);
    lab.assert_all_spared();
}

fn kill_and_await_successor(host: &Host, process: &str) {
    let pid = host.pid_of(process).expect("it should be running");
    host.run(&format!("kill -KILL {pid}"));
    wait_until(&format!("{} has a new {process}", host.name), || {
        host.pid_of(process).is_some_and(|new| new != pid)
    });
}

fn etcd_pid(host: &Host) -> Option<u32> {
    host.try_run("pgrep --exact etcd").stdout.trim().parse().ok()
}

/// Returns the pids, in the order of the hosts.
pub fn signal_all_of_etcd(lab: &Lab, signal: &str) -> Vec<u32> {
    let pids: Vec<_> = lab.hosts.iter().map(|host| etcd_pid(host).expect("it runs")).collect();
    for (host, pid) in lab.hosts.iter().zip(&pids) {
        host.run(&format!("kill -{signal} {pid}"));
    }
    pids
}

lab_test!(killing_each_daemon_disturbs_nothing, 3, |lab| {
    postgres_outlives(lab, Side::Follower, |cluster, _| {
        // The leader goes last, so that the others are followers when they are killed.
        let (leader, _) = cluster.settle("db");
        for host in lab.others(leader).into_iter().chain([leader]) {
            kill_and_await_successor(host, "daemon");
            cluster.settle("db");
        }
    });
});

lab_test!(killing_the_daemon_that_leads_and_serves_disturbs_nothing, 3, |lab| {
    postgres_outlives(lab, Side::Leader, |_, holder| kill_and_await_successor(holder, "daemon"));
});

lab_test!(killing_the_guard_disturbs_nothing, 3, |lab| {
    postgres_outlives(lab, Side::Follower, |cluster, holder| {
        kill_and_await_successor(holder, "guard");
        cluster.settle("db");
        // Only a guard that really works brings the daemon back.
        kill_and_await_successor(holder, "daemon");
    });
});

lab_test!(a_daemon_stopped_on_purpose_stays_stopped, 3, |lab| {
    postgres_outlives(lab, Side::Follower, |_, holder| {
        holder.run(&format!("kill -TERM {}", holder.pid_of("daemon").expect("it runs")));
        wait_until("the daemon exits", || holder.pid_of("daemon").is_none());
        stays("it is not restarted", QUIET / 2, || holder.pid_of("daemon").is_none());
        holder.start_daemon();
    });
});

lab_test!(pausing_all_of_etcd_only_stops_changes, 3, |lab| {
    postgres_outlives(lab, Side::Follower, |_, _| {
        let server = Postgres::identity();
        let pids = signal_all_of_etcd(lab, "STOP");
        for host in &lab.hosts {
            wait_until(&format!("{} says that its status is stale", host.name), || {
                Status::on(host).is_some_and(|status| status.stale && !status.cluster.quorum)
            });
            let refusal = host.try_run("drover stop db --yes");
            assert_eq!(refusal.code, Some(4), "{refusal}");
        }
        stays("the server is the same", QUIET, || Postgres::identity() == server);
        for (host, pid) in lab.hosts.iter().zip(pids) {
            host.run(&format!("kill -CONT {pid}"));
        }
    });
});

lab_test!(killing_all_of_etcd_disturbs_nothing, 3, |lab| {
    postgres_outlives(lab, Side::Follower, |cluster, _| {
        for (host, old) in lab.hosts.iter().zip(signal_all_of_etcd(lab, "KILL")) {
            wait_until("etcd is restarted", || etcd_pid(host).is_some_and(|new| new != old));
        }
        // A status could still date from before, but a change needs the store.
        wait_until("the store takes a change", || {
            let (leader, _) = cluster.settle("db");
            Cluster::try_apply(leader, "", "kind: Secret\nname: new\ndata: {a: b}").succeeded()
        });
    });
});

lab_test!(the_service_returns_once_after_a_blackout, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let database = Database::start(lab, &cluster, Postgres::service());
    let (_, old) = cluster.settle("db");
    let starts = || {
        let count = "grep -c 'starting PostgreSQL' /var/log/postgresql/db.log";
        let on = |host: &Host| host.try_run(count).stdout.trim().parse().unwrap_or(0);
        lab.hosts.iter().map(|host| on(host)).sum::<u32>()
    };
    assert_eq!(starts(), 1);

    // Frozen first, so that no host lives to see another die.
    lab.hosts.iter().for_each(|host| host.freeze());
    lab.hosts.iter().for_each(|host| host.power_off());
    lab.hosts.iter().for_each(|host| host.power_on());
    let (_, new) = cluster.settle("db");
    stays("it has started once more", QUIET, || starts() == 2);
    database.assert_sound(&[old, new]);
});
