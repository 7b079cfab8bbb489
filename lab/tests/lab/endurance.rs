//! Many hosts, and long hardship, under the default settings.

use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_lab::{Cluster, FOLDER, Host, Stamps, Status, run, wait_until};

lab_test!(a_hundred_hosts_survive_the_loss_of_ten, 100, |lab| {
    let cluster = Cluster::form_with_defaults(lab);
    cluster.fence_with_power_strip();
    let names: Vec<_> = (0..100).map(|number| format!("s{number}")).collect();
    let service = |name| {
        let resources = "[{name: main, process: {command: [sleep, infinity]}}]";
        format!("---\nkind: Service\nname: {name}\nresources: {resources}\n")
    };
    let settings = "kind: Cluster\nafter_fence: stay_off\nplacement: {policy: spread}\n";
    cluster.apply(&(settings.to_owned() + &names.iter().map(service).collect::<String>()));
    let hosts = |status: &Status| -> Option<Vec<String>> {
        names.iter().map(|name| Some(status.host_of(name)?.to_owned())).collect()
    };
    let witness = &lab.hosts[50];
    let (leader, before) = Cluster::wait_on(witness, "all is up", |status| {
        status.cluster.leader.clone().zip(hosts(status))
    });

    let is_lost =
        |host: &str| host == leader || lab.hosts[91..].iter().any(|other| other.name == host);
    let (lost, others): (Vec<&Host>, Vec<&Host>) =
        lab.hosts.iter().map(AsRef::as_ref).partition(|host: &&Host| is_lost(&host.name));
    assert_eq!(before.iter().filter(|text| is_lost(text)).count(), 10);
    lost.iter().for_each(|host| host.freeze());
    let after = Cluster::wait_on(witness, "all is up elsewhere", |status| {
        hosts(status).filter(|all| !all.iter().any(|text| is_lost(text)))
    });
    assert!(before.iter().zip(&after).all(|(old, new)| is_lost(old) || old == new));
    assert!(lost.iter().all(|host| !host.is_on()));
    lab.assert_spared(others);
});

lab_test!(ten_minutes_of_busy_cores_and_stalling_disks_move_nothing, 4, |lab| {
    // Whatever touches a state folder or a log waits for as long as its FUSE server is stopped.
    let serve = |host: &std::sync::Arc<Host>| {
        let each = ["var/lib/drover", "var/log"].map(|folder| {
            let folder = format!("{FOLDER}/{}/{folder}", host.name);
            let line =
                format!("mkdir -p {folder}; bindfs -f {folder} {folder} &>/dev/null & echo $!");
            let pid = run(&line);
            wait_until("it is mounted", || run("cat /proc/self/mounts").contains(&folder));
            pid
        });
        assert_eq!(host.run("stat -f -c %t /var/lib/drover /var/log"), "65735546\n65735546");
        each.join(" ")
    };
    let disks: Vec<_> = lab.hosts.iter().map(serve).collect();
    let cluster = Cluster::form_with_defaults(lab);
    cluster.fence_with_power_strip();
    cluster.apply(&Stamps::service());
    let (_, holder) = cluster.settle("stamp");

    run("for _ in $(seq $((2 * $(nproc)))); do while :; do :; done &>/dev/null & done");
    let began = Instant::now();
    let mut round = 0;
    while began.elapsed() < Duration::from_secs(600) {
        // Each set of disks in turn, for 1 to 8 seconds, and with a write under way.
        let stalled = disks.iter().enumerate().filter(|(at, _)| (round % 15 + 1) >> at & 1 == 1);
        let stalled = stalled.map(|(_, pids)| pids.as_str()).collect::<Vec<_>>().join(" ");
        lab.hosts[3].run("drover lock host/h4 -- true &>/dev/null &");
        run(&format!("kill -STOP {stalled}; sleep {}; kill -CONT {stalled}", round % 8 + 1));
        sleep(Duration::from_secs(1));
        lab.assert_all_spared();
        round += 1;
    }
    assert_eq!(cluster.settle("stamp").1.name, holder.name);
    assert_eq!(Stamps::copies().len(), 1);
    let events = holder.run("drover events --json --lines 5000");
    assert!(events.contains("asked for lock"), "nothing was written: {events}");
    assert!(events.contains("service.up") && !events.contains("host.lost"), "{events}");
});
