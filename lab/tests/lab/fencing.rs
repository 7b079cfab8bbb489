//! What counts as proof that a host is off, and what happens without it.

use drover_lab::Side::Follower;
use drover_lab::{
    Cluster, Conduct, Host, Link, OverlapCheck, PowerStrip, Stamps, stays, wait_until,
};

use crate::QUIET;
use crate::fixtures::{ADDRESS, start_stamp};

/// Waits until `stamp` is blocked, with the command that would unblock it as its reason.
fn wait_until_blocked(observer: &Host, lost: &Host) {
    let advice = format!("drover host fence {} --confirm", lost.name);
    Cluster::wait_on(observer, &format!("stamp is blocked until `{advice}`"), |status| {
        status.service_in("stamp", "blocked")?.reason.as_ref()?.contains(&advice).then_some(())
    });
}

lab_test!(a_failing_agent_blocks_until_confirmed, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);
    let observer = lab.others(old)[0];
    let copies = Stamps::copies();

    lab.power.set_conduct(&old.name, Conduct::Failing);
    old.power_off();
    wait_until_blocked(observer, old);
    stays("nothing starts", QUIET, || {
        ADDRESS.holders(lab).is_empty() && Stamps::copies() == copies
    });
    assert!(!lab.power.off_requests(old).is_empty(), "the agent was never tried");

    observer.run(&format!("drover host fence {} --confirm --yes", old.name));
    let new = cluster.wait_for_takeover("stamp", old);
    overlap.assert_none(&[old, new]);
    lab.assert_spared(lab.others(old));
});

lab_test!(a_lying_agent_is_caught_by_the_overlap_check, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);
    overlap.assert_none(&[old]);

    lab.power.set_conduct(&old.name, Conduct::Lying);
    lab.isolate(old, &Link::BOTH);
    let new = cluster.wait_for_takeover("stamp", old);
    let mut both = [old.name.clone(), new.name.clone()];
    both.sort();
    assert_eq!(overlap.overlaps(), [(ADDRESS, both)]);
});

lab_test!(a_failed_method_falls_through_to_the_next, 3, |lab| {
    let cluster = Cluster::form(lab);
    let plugs = |host: &Host| [format!("{}-broken", host.name), host.name.clone()];
    cluster.fence_with(|host| plugs(host).map(|plug| PowerStrip::method(&plug)).join(", "));
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);

    lab.power.set_conduct(&plugs(old)[0], Conduct::Failing);
    old.freeze();
    let new = cluster.wait_for_takeover("stamp", old);
    let mut tried = lab.power.off_requests(old);
    tried.dedup();
    assert_eq!(tried, plugs(old));
    overlap.assert_none(&[old, new]);
    lab.assert_spared(lab.others(old));
});

lab_test!(all_needs_both_outlets_off, 3, |lab| {
    let cluster = Cluster::form(lab);
    let plugs = |host: &Host| ["a", "b"].map(|supply| format!("{}-{supply}", host.name));
    cluster.fence_with(|host| {
        format!("{{all: [{}]}}", plugs(host).map(|plug| PowerStrip::method(&plug)).join(", "))
    });
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);

    lab.power.set_conduct(&plugs(old)[1], Conduct::Failing);
    old.freeze();
    wait_until_blocked(lab.others(old)[0], old);
    assert_eq!(ADDRESS.holders(lab), [&old.name]);

    // Once the outlet is repaired, Drover needs no prompting.
    lab.power.set_conduct(&plugs(old)[1], Conduct::Honest);
    let new = cluster.wait_for_takeover("stamp", old);
    overlap.assert_none(&[old, new]);
    lab.assert_spared(lab.others(old));
});

lab_test!(stay_off_leaves_the_fenced_host_off, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.apply("kind: Cluster\nafter_fence: stay_off");
    cluster.fence_with_power_strip();
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);

    old.freeze();
    let new = cluster.wait_for_takeover("stamp", old);
    Cluster::wait_on(new, "it is fenced", |status| status.host_is(old, "fenced").then_some(()));
    stays("it is off", QUIET * 2, || !old.is_on());

    old.power_on();
    assert_eq!(cluster.settle("stamp").1.name, new.name);
    overlap.assert_none(&[old, new]);
});

lab_test!(a_lease_needs_no_fence_device, 3, |lab| {
    let cluster = Cluster::form(lab);
    start_stamp(lab, &cluster, "takeover: lease");
    let old = cluster.put("stamp", Follower);

    lab.isolate(old, &Link::BOTH);
    let new = cluster.wait_for_takeover("stamp", old);
    // A lease allows a short overlap, so only the end of it is required.
    wait_until("the old host lets go", || {
        !ADDRESS.is_held_by(old) && Stamps::by_hand(old, "monitor").code == Some(7)
    });

    let overlap = OverlapCheck::start(lab, &[ADDRESS]);
    let copies = Stamps::copies();
    lab.heal();
    assert_eq!(cluster.settle("stamp").1.name, new.name);
    assert_eq!(Stamps::copies(), copies);
    overlap.assert_none(&[new]);
    lab.assert_all_spared();
});

lab_test!(a_cut_off_host_stops_before_its_watchdog_fires, 3, |lab| {
    let cluster = Cluster::form(lab);
    let watchdogs = cluster.fence_with_watchdogs();
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);
    assert!(watchdogs[&old.name].is_armed());

    lab.isolate(old, &Link::BOTH);
    let new = cluster.wait_for_takeover("stamp", old);
    assert_eq!(Stamps::by_hand(old, "monitor").code, Some(7));
    stays("it is not reset", QUIET / 2, || old.boots() == 1);

    lab.heal();
    assert_eq!(cluster.settle("stamp").1.name, new.name);
    overlap.assert_none(&[old, new]);
    lab.assert_all_spared();
});

lab_test!(suspended_leases_outlast_the_control_hosts, 3, |lab| {
    let cluster = Cluster::form(lab);
    let watchdogs = cluster.fence_with_watchdogs();
    let overlap = start_stamp(lab, &cluster, "");
    let (_, holder) = cluster.settle("stamp");
    let copy = Stamps::copy_after(0);
    let runs_on = || {
        holder.try_run(&format!("kill -0 {}", copy.pid)).succeeded()
            && Stamps::copies() == [copy.clone()]
    };
    assert!(watchdogs[&holder.name].is_armed());

    holder.run("drover lease suspend");
    // No waiting: an operator stops the daemons as soon as the command returns.
    assert!(!watchdogs.values().any(|device| device.is_armed()), "a watchdog is still armed");
    for host in &lab.hosts {
        host.run(&format!("kill -TERM {}", host.pid_of("daemon").expect("it runs")));
    }
    let no_daemon = || lab.hosts.iter().all(|host| host.pid_of("daemon").is_none());
    wait_until("the daemons exit", no_daemon);
    stays("it runs on with no daemon", QUIET, || runs_on() && no_daemon());

    lab.hosts.iter().for_each(|host| host.start_daemon());
    cluster.settle("stamp");
    assert!(!watchdogs[&holder.name].is_armed(), "the suspension ended by itself");
    holder.run("drover lease resume");
    wait_until("its watchdog is armed again", || watchdogs[&holder.name].is_armed());
    stays("it runs on under its lease", QUIET / 2, runs_on);
    overlap.assert_none(&[holder]);
    lab.assert_all_spared();
});

lab_test!(a_cut_off_host_can_still_stop_its_service_locally, 3, |lab| {
    let cluster = Cluster::form(lab);
    let overlap = start_stamp(lab, &cluster, "");
    let old = cluster.put("stamp", Follower);

    lab.isolate(old, &Link::BOTH);
    wait_until_blocked(lab.others(old)[0], old);
    assert_eq!(ADDRESS.holders(lab), [&old.name]);
    old.run("drover stop stamp --local --yes");
    wait_until("it has stopped", || {
        ADDRESS.holders(lab).is_empty() && Stamps::by_hand(old, "monitor").code == Some(7)
    });
    overlap.assert_none(&[old]);
});
