//! PostgreSQL outlives its host: no acknowledged row is lost, and it never runs twice.

use drover_lab::Side::{Follower, Leader};
use drover_lab::{Bmc, Cluster, Database, Host, Lab, Link, Postgres, Side, stays, wait_until};

use crate::QUIET;

#[derive(Clone, Copy)]
enum Fault {
    PowerCut,
    Partition,
    /// The host hears the others, but they do not hear it.
    Mute,
    /// The others hear the host, but it does not hear them.
    Deaf,
    Freeze,
}

impl Fault {
    fn strike(self, lab: &Lab, host: &Host) {
        match self {
            Self::PowerCut => host.power_off(),
            Self::Partition => lab.isolate(host, &Link::BOTH),
            Self::Mute => lab.cut(&[host], &lab.others(host), &Link::BOTH),
            Self::Deaf => lab.cut(&lab.others(host), &[host], &Link::BOTH),
            Self::Freeze => host.freeze(),
        }
    }
}

/// Returns the host that was struck.
fn fail_over<'a>(
    lab: &Lab,
    cluster: &Cluster<'a>,
    specs: &str,
    fault: Fault,
    side: Side,
) -> &'a Host {
    let database = Database::start(lab, cluster, specs);
    let old = cluster.put("db", side);
    database.wait_for_commits();

    fault.strike(lab, old);
    let new = cluster.wait_for_takeover("db", old);
    database.assert_sound(&[old, new]);
    let server = Postgres::identity();
    let is_untouched = || Postgres::identity() == server;

    // Drover or the watchdog switches the old host on. After a cut it boots still cut off, with
    // the fence devices in reach, and must neither start the service nor take revenge.
    wait_until("the old host is on again", || old.boots() == 2 && old.is_running());
    stays("the new server runs on", QUIET / 2, is_untouched);
    lab.heal();
    assert_eq!(cluster.settle("db").1.name, new.name);
    stays("the new server runs on after the old host rejoins", QUIET / 4, is_untouched);

    database.assert_sound(&[old, new]);
    lab.assert_spared(lab.others(old));
    assert_eq!(old.boots(), 2, "the old host was fenced again");
    old
}

fn fail_over_by_power_strip(lab: &Lab, fault: Fault, side: Side) {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let old = fail_over(lab, &cluster, Postgres::service(), fault, side);
    assert!(!lab.power.off_requests(old).is_empty(), "it was taken over unfenced");
}

macro_rules! failover_tests {
    ($($name:ident: $fault:ident, $side:ident;)*) => {
        $(lab_test!($name, 3, |lab| fail_over_by_power_strip(lab, Fault::$fault, $side));)*
    };
}

failover_tests! {
    power_cut_on_follower: PowerCut, Follower;
    power_cut_on_leader: PowerCut, Leader;
    partition_on_follower: Partition, Follower;
    partition_on_leader: Partition, Leader;
    freeze_on_follower: Freeze, Follower;
    freeze_on_leader: Freeze, Leader;
    one_way_cut_from_follower: Mute, Follower;
    one_way_cut_to_leader: Deaf, Leader;
}

lab_test!(the_example_fences_through_ipmi, 3, |lab| {
    for host in &lab.hosts {
        Bmc::start(host);
    }
    let old = fail_over(lab, &Cluster::form(lab), Postgres::EXAMPLE, Fault::Partition, Follower);
    assert!(!lab.power.off_requests(old).is_empty(), "its BMC was never asked");
});

lab_test!(a_watchdog_resets_the_frozen_host, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_watchdogs();
    fail_over(lab, &cluster, Postgres::service(), Fault::Freeze, Follower);
});
