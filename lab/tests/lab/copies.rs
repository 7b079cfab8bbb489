//! The `postgres` driver, under clients that commit on every host that lets them.

use std::time::Instant;

use drover_lab::{
    Cluster, Copies, FOLDER, Host, Lab, Link, Patroni, Writers, run, stays, wait_until,
};

use crate::QUIET;

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    Partition,
    Hang,
    Kill,
    Switchover,
    TwoHosts,
    AllHosts,
    ReplicaPowerCut,
    ReplicaPartition,
    ReplicaKill,
}

use Fault::*;

const FAULTS: [Fault; 10] = [
    PowerCut,
    Partition,
    Hang,
    Kill,
    Switchover,
    TwoHosts,
    AllHosts,
    ReplicaPowerCut,
    ReplicaPartition,
    ReplicaKill,
];

fn kill_server(host: &Host) {
    host.run(&format!("kill -KILL $(head -1 {}/postmaster.pid)", Copies::DATA));
}

/// While two hosts are left, commits must resume before the fault is mended.
fn outlast(lab: &Lab, copies: &Copies, faults: impl IntoIterator<Item = Fault>) {
    let mut primary = copies.settle();
    for (round, fault) in faults.into_iter().enumerate() {
        let (replica, began) = (lab.others(primary)[round / 10 % 2], Instant::now());
        match fault {
            PowerCut => primary.power_off(),
            Partition => lab.isolate(primary, &Link::BOTH),
            Hang => primary.freeze(),
            Kill => kill_server(primary),
            Switchover => _ = primary.run(&format!("drover move db --to {} --yes", replica.name)),
            TwoHosts => [primary, replica].iter().for_each(|host| host.power_off()),
            AllHosts => lab.hosts.iter().for_each(|host| host.power_off()),
            ReplicaPowerCut => replica.power_off(),
            ReplicaPartition => lab.isolate(replica, &Link::BOTH),
            ReplicaKill => kill_server(replica),
        }
        match fault {
            PowerCut | Partition | Hang | Switchover => {
                copies.writers.first_away_from(primary, began);
            }
            TwoHosts | AllHosts => {}
            Kill | ReplicaKill | ReplicaPowerCut | ReplicaPartition => {
                // Long enough for the cluster to notice.
                wait_until("100 more commits", {
                    let before = copies.writers.count();
                    move || copies.writers.count() > before + 100
                });
            }
        }
        lab.heal();
        for host in &lab.hosts {
            host.thaw();
            host.power_on();
        }
        primary = copies.settle();
        let pause = copies.writers.longest_pause(began);
        println!("{fault:?}: writes paused for {pause:.1?}, whole after {:.1?}", began.elapsed());
    }
    println!("{} acknowledged commits were all kept", copies.writers.count());
}

lab_test!(thirty_faults_with_fence_devices, 3, |lab| {
    Cluster::form(lab).fence_with_power_strip();
    outlast(lab, &Copies::start(lab, &[]), FAULTS.repeat(3));
});

lab_test!(thirty_faults_without_fence_devices, 3, |lab| {
    Cluster::form(lab);
    outlast(lab, &Copies::start(lab, &[]), FAULTS.repeat(3));
});

lab_test!(a_primary_that_is_cut_off_is_replaced_and_rewound, 3, |lab| {
    Cluster::form(lab);
    let copies = Copies::start(lab, &[]);
    let old = copies.settle();
    outlast(lab, &copies, [Partition, Switchover]);
    // It had taken a commit that no replica got, and that is kept.
    old.run(&format!("ls {}.drover/aside-*/0000*", Copies::DATA));
    assert!(!old.try_run(&format!("ls {}.drover/aside-*/PG_VERSION", Copies::DATA)).succeeded());
    lab.assert_all_spared();
    let findings = old.try_run("drover doctor --json").stdout;
    assert!(findings.contains("findings") && !findings.contains("fencing"), "{findings}");
});

lab_test!(a_replica_that_may_lack_commits_is_not_promoted, 5, |lab| {
    Cluster::form(lab);
    let placed = "replicas: 3\nplacement: {hosts: [h4, h5, h3]}";
    Cluster::of(lab).apply(&Copies::spec().replace("replicas: 3", placed));
    let copies = Copies::of(lab, "db", Writers::start(lab));
    let [primary, current, behind] = ["h4", "h5", "h3"].map(|name| &**lab.host(name));
    assert_eq!(copies.settle().name, primary.name);
    lab.close_port(primary, &[behind], Writers::PORT);
    copies.writers.next_commit();
    [primary, current].iter().for_each(|host| host.power_off());
    stays("it is a standby", QUIET, || {
        Writers::query(behind, "select pg_is_in_recovery()").unwrap() == ["t"]
    });

    lab.heal();
    current.power_on();
    copies.writers.assert_sound(lab.host(&copies.writers.next_commit().host));
});

lab_test!(a_copy_that_is_never_promoted_stands_in_for_a_lost_replica, 3, |lab| {
    let placed = "replicas: 3\nplacement: {hosts: [h1, h2, h3], never_primary: [h3]}";
    Cluster::form(lab).apply(&Copies::spec().replace("replicas: 3", placed));
    let copies = Copies::of(lab, "db", Writers::start(lab));
    assert_eq!(copies.settle().name, "h1");
    outlast(lab, &copies, [ReplicaPowerCut, PowerCut]);
});

// The replicas give their primary up after 10 s, which here is before the controller does.
lab_test!(an_asynchronous_replica_takes_over_after_a_long_fail_after, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let copies = Copies::start(lab, &["synchronous: 0"]);
    cluster.apply("kind: Cluster\nfail_after: 60s");
    let leader = Cluster::wait_on(&lab.hosts[0], "one leads", |now| now.cluster.leader.clone());
    let old = lab.others(lab.host(&leader))[0];
    if copies.settle().name != old.name {
        old.run(&format!("drover move db --to {} --yes", old.name));
    }
    assert_eq!(copies.settle().name, old.name);
    let began = Instant::now();
    old.power_off();
    copies.writers.first_away_from(old, began);
});

fn setting(lab: &Lab, name: &str) -> Vec<String> {
    let of = |host| Writers::query(host, &format!("show {name}")).unwrap().concat();
    lab.hosts.iter().map(|host| of(host)).collect()
}

lab_test!(settings_are_reloaded_or_rolled_and_a_copy_is_reseeded, 3, |lab| {
    Cluster::form(lab);
    let copies = Copies::start(lab, &[]);
    let (first, pids) = (copies.settle(), copies.pids());
    Copies::apply(lab, &["settings: {work_mem: 9MB}"]);
    assert_eq!(setting(lab, "work_mem"), ["9MB"; 3]);
    let bad = Cluster::try_apply(first, "", &Copies::spec_with(&["settings: {work_mem: much}"]));
    assert!(!bad.succeeded() && bad.to_string().contains("work_mem"), "{bad}");
    assert_eq!(copies.pids(), pids);

    for count in ["150", "50"] {
        Copies::apply(lab, &[&format!("settings: {{max_connections: {count}}}")]);
        let primary = copies.settle();
        assert_eq!(Writers::query(primary, "show max_connections").unwrap(), [count]);
        assert_eq!(setting(lab, "work_mem"), ["4MB"; 3]);
    }

    let primary = copies.settle();
    let replica = lab.others(primary)[0];
    let reseed =
        |host: &Host| host.try_run(&format!("drover reseed db --host {} --yes", host.name));
    assert!(!reseed(primary).succeeded());
    reseed(replica).output();
    replica.run(&format!("ls {}.drover/aside-*/PG_VERSION", Copies::DATA));
    assert_eq!(copies.settle().name, primary.name);
    let secured = "select ssl::text from pg_stat_ssl join pg_stat_replication using (pid)";
    assert_eq!(Writers::query(primary, secured).unwrap(), ["true"; 2]);
});

lab_test!(a_restore_returns_the_rows_of_its_time, 3, |lab| {
    let cluster = Cluster::form(lab);
    run(&format!("install -d -o postgres {FOLDER}/backups"));
    let repository = format!("pgbackrest: {{repo1-path: {FOLDER}/backups}}");
    let copies = Copies::start(lab, &[&repository, "backup: {every: 1h}"]);
    let backups = || run(&format!("ls {FOLDER}/backups/backup/db/2*/backup.manifest || true"));
    wait_until("there is a backup", || !backups().is_empty());
    let ask = |sql: &str| Writers::query(copies.settle(), sql).unwrap().concat();
    ask("create table notes (note text); insert into notes values ('before the failover')");
    outlast(lab, &copies, [PowerCut]);
    ask("insert into notes values ('after the failover')");
    let time = ask("select to_json(now()) #>> '{}'");
    ask("update notes set note = 'a mistake'");
    let segment = ask("select pg_walfile_name(pg_switch_wal())");
    wait_until("the mistake is archived", || {
        ask("select last_archived_wal from pg_stat_archiver") >= segment
    });

    let spec = Copies::spec_with(&[&repository, &format!("restore: {{from: db, time: '{time}'}}")]);
    let spec = spec.replace("name: db", "name: past").replace("/srv/db", "/srv/past");
    cluster.apply(&spec.replace("5543", "5544"));
    let (primary, _) = cluster.settle_copies("past");
    for host in &lab.hosts {
        let psql = format!("psql -XAt -h {} -p 5544 -U postgres", host.name);
        let notes = primary.run(&format!("{psql} -c 'select note from notes order by note'"));
        assert_eq!(notes, "after the failover\nbefore the failover");
    }
    assert_eq!(ask("select distinct note from notes"), "a mistake");
});

lab_test!(patronis_cluster_is_adopted_with_no_restart, 3, |lab| {
    let cluster = Cluster::form(lab);
    let primary = Patroni::start(lab).settle();
    let copies = Copies::of(lab, "db", Writers::start(lab));
    let pids = copies.pids();
    assert!(Patroni::control(primary, "pause --wait"));
    for host in &lab.hosts {
        host.run("pid=$(</srv/db/patroni.pid); kill $pid; tail --pid $pid -s 0.1 -f /dev/null");
    }
    let files = Vec::from_iter(lab.hosts.iter().map(|host| Patroni::file(host))).join(" ");
    let spec = primary.run(&format!("drover import patroni {files}"));
    Cluster::try_apply(primary, "--adopt", &spec).output();
    assert_eq!(cluster.settle_copies("db").0.name, primary.name);
    copies.settle();
    assert_eq!(copies.pids(), pids);
    // An adopted primary may have committed alone, until it has taken Drover's own quorum.
    wait_until("a failover needs no fence", || {
        !primary.run("drover status").contains("would wait for you")
    });
    outlast(lab, &copies, [PowerCut, Switchover]);
});

lab_test!(a_pair_made_with_debians_tools_is_adopted, 3, |lab| {
    Cluster::form(lab);
    let [h1, h2] = ["h1", "h2"].map(|name| &**lab.host(name));
    let (data, port, access) = (Copies::DATA, Writers::PORT, Writers::ACCESS);
    let as_postgres = |host: &Host, lines: &str| {
        host.run("install -d -o postgres /srv/db /run/postgresql");
        host.run(&format!(
            "cd /; runuser -u postgres -- env PATH=/usr/lib/postgresql/15/bin:$PATH bash -e <<'END'
{lines}
pg_ctl -D {data} -l /srv/db/log start
END"
        ));
    };
    as_postgres(
        h1,
        &format!(
            "initdb -D {data}
printf '%s\\n' '{access}' 'host replication all samenet trust' >>{data}/pg_hba.conf
printf '%s\\n' \"listen_addresses = '*'\" 'port = {port}' >>{data}/postgresql.conf"
        ),
    );
    as_postgres(h2, &format!("pg_basebackup -h h1 -p {port} -D {data} -R -c fast"));
    let copies = Copies::of(lab, "db", Writers::start(lab));
    let pids = copies.pids();
    let spec = Copies::spec_with(&["settings: {listen_addresses: '*'}"]);
    Cluster::try_apply(h1, "--adopt", &spec).output();
    assert_eq!(copies.settle().name, h1.name);
    assert_eq!(copies.pids()[..2], pids[..2]);
    outlast(lab, &copies, [Partition]);
});

lab_test!(a_full_disk_is_named_and_the_copy_recovers_once_it_has_room, 3, |lab| {
    Cluster::form(lab);
    let small = lab.host("h3");
    small.run("mkdir /srv/db && mount -t tmpfs -o size=8m,mode=755 small /srv/db");
    Cluster::try_apply(small, "--detach", &Copies::spec()).output();
    let copies = Copies::of(lab, "db", Writers::start(lab));
    wait_until("the status names the cause", || {
        small.try_run("drover status").stdout.contains("No space left on device")
    });
    assert!(!small.try_run(&format!("ls {}/*", Copies::DATA)).succeeded());
    copies.writers.next_commit();
    small.run("mount -o remount,size=512m /srv/db && drover clear db");
    copies.settle();
});
