//! Fencing by devices that only a whole machine has.

use drover_lab::{Cluster, Host, Lab, Link, SHARED_DISK, Stamps};

use super::through_a_reboot;

/// The fault leaves the service writing, so only a reset of its host can prevent an overlap.
fn fail_over_by_reset(lab: &Lab, fault: impl FnOnce(&Host)) {
    let cluster = Cluster::of(lab);
    cluster.apply(&Stamps::service());
    let (_, old) = cluster.settle("stamp");
    through_a_reboot(old, || {
        fault(old);
        assert_ne!(Stamps::copy_after(1).host, old.name);
    });
    lab.heal();
    let (_, new) = cluster.settle("stamp");
    let writers = Vec::from_iter(Stamps::copies().into_iter().map(|copy| copy.host));
    assert_eq!(writers, [&*old.name, &*new.name]);
}

lab_test!(the_watchdog_resets_a_host_whose_daemon_and_guard_hang, 3, Machines, |lab| {
    Cluster::form(lab).fence_with(|_| "{watchdog: {device: /dev/watchdog, timeout: 10s}}".into());
    fail_over_by_reset(lab, |host| {
        host.run("kill -STOP $(cat /var/lib/drover/guard.pid) $(cat /var/lib/drover/daemon.pid)");
    });
});

lab_test!(a_poison_pill_resets_a_host_that_is_cut_off, 3, Machines, |lab| {
    lab.hosts[0].run(&format!("sbd -d {SHARED_DISK} -1 15 -4 30 create"));
    for host in &lab.hosts {
        host.run(&format!("SBD_PACEMAKER=no SBD_SYNC_RESOURCE_STARTUP=no sbd -d {SHARED_DISK} -n $HOSTNAME watch &>/dev/null"));
    }
    Cluster::form(lab)
        .fence_with(|_| format!("{{agent: fence_sbd, params: {{devices: {SHARED_DISK}}}}}"));
    fail_over_by_reset(lab, |host| lab.isolate(host, &Link::BOTH));
});
