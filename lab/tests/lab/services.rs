//! Copies that were running before Drover knew of them, and hosts that are only agents.

use drover_lab::{Cluster, Stamps, stays, wait_until};

use crate::QUIET;
use crate::fixtures::start_stamp;

lab_test!(a_running_copy_is_adopted, 3, |lab| {
    let cluster = Cluster::form(lab);
    Stamps::by_hand(lab.host("h3"), "start").output();
    let copy = Stamps::copy_after(0);

    // Left to itself, it would start on h1.
    cluster.apply(&format!("{}placement: {{hosts: [h1, h2, h3]}}", Stamps::service()));
    assert_eq!(cluster.settle("stamp").1.name, "h3");
    stays("it is the only copy", QUIET / 2, || Stamps::copies() == [copy.clone()]);

    lab.host("h1").run("drover move stamp --to h2 --yes");
    assert_eq!(Stamps::copy_after(1).host, "h2");
    assert_eq!(Stamps::by_hand(lab.host("h3"), "monitor").code, Some(7));
});

lab_test!(two_running_copies_block_the_service, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let observer = lab.host("h1");
    let holders = [lab.host("h2"), lab.host("h3")];
    for host in holders {
        Stamps::by_hand(host, "start").output();
    }
    let pids = || holders.map(|host| host.run("kill -0 $(</run/stamp.pid); cat /run/stamp.pid"));
    let before = pids();

    Cluster::try_apply(observer, "--detach", &Stamps::service()).output();
    observer.run("drover wait stamp --state blocked --timeout 60s");
    stays("both are left alone", QUIET / 2, || pids() == before);
    assert!(Stamps::copies().iter().all(|copy| copy.host != observer.name));
    lab.assert_all_spared();
});

lab_test!(a_plain_agent_takes_over, 4, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let old = lab.host("h2");
    let agent = lab.host("h4");
    let overlap = start_stamp(lab, &cluster, "placement: {hosts: [h2, h4]}");
    assert_eq!(cluster.settle("stamp").1.name, old.name);

    old.power_off();
    assert_eq!(cluster.wait_for_takeover("stamp", old).name, agent.name);
    overlap.assert_none(&[old, agent]);
    lab.assert_spared(lab.others(old));

    let story = agent.run("drover why stamp");
    assert!(story.contains("h2") && story.contains("h4"), "{story}");
    let events: Vec<serde_json::Value> =
        serde_json::from_str(&agent.run("drover events --json")).unwrap();
    let mut texts = events.iter().filter_map(|event| event["text"].as_str());
    assert!(texts.any(|text| text.contains("h2") && text.contains("fenc")), "{events:#?}");
});

lab_test!(a_plain_agent_looks_and_changes_nothing, 4, |lab| {
    let cluster = Cluster::form(lab);
    let agent = lab.host("h4");
    assert_eq!(agent.try_run("pgrep --exact etcd").code, Some(1));
    let service = "kind: Service
name: greeter
placement: {hosts: [h1, h4]}
resources:
  - {name: main, process: {command: [sh, -c, 'echo hello from $DROVER_HOST; exec sleep 1000']}}";
    assert_eq!(Cluster::try_apply(agent, "", service).code, Some(3));
    cluster.apply(service);
    wait_until("it shows the log of another host", || {
        agent.run("drover logs greeter").contains("hello from h1")
    });

    lab.host("h1").run("drover move greeter --to h4 --yes");
    agent.run("drover wait greeter --state up --timeout 30s");
    assert_eq!(cluster.settle("greeter").1.name, agent.name);
    wait_until("another host shows its log", || {
        lab.host("h2").run("drover logs greeter").contains("hello from h4")
    });
});

lab_test!(a_service_leaves_a_host_whose_run_folder_is_full, 3, |lab| {
    let cluster = Cluster::form(lab);
    let overlap = start_stamp(lab, &cluster, "placement: {hosts: [h2, h3]}");
    let full = lab.host("h2");
    let next = lab.host("h3");
    full.run("mount -o remount,size=4m /run; ! cat /dev/zero >/run/ballast");

    full.run("drover move stamp --to h3 --timeout 60s");
    assert_eq!(cluster.settle("stamp").1.name, next.name);
    overlap.assert_none(&[full, next]);
});
