//! Control hosts are lost for good, on clusters that were formed over SSH.

use drover_lab::{Cluster, Host, Lab, Link, Stamps, Status, run, stays, wait_until};

use crate::QUIET;
use crate::fixtures::start_stamp;
use crate::ssh::{assert_tells, form, members};

fn await_warning(host: &Host, about: &str) {
    Cluster::wait_on(host, about, |status| {
        status.warnings.iter().any(|warning| warning.contains(about)).then_some(())
    });
}

fn assert_takes_changes(host: &Host) {
    wait_until("a change is made", || host.try_run("drover pause; drover resume").succeeded());
}

lab_test!(a_lost_control_host_is_replaced, 5, |lab| {
    let cluster = form(lab);
    let h5 = lab.host("h5");
    let overlap = start_stamp(lab, &cluster, "placement: {hosts: [h5]}");
    let (lost, _) = cluster.settle("stamp");
    lost.power_off();
    Cluster::wait_on(h5, "it is lost", |status| status.host_is(lost, "lost").then_some(()));
    let replace = format!("drover host replace {} h4 --yes", lost.name);
    let control = lab.others(lost)[1];
    assert_tells(control.try_run(&replace), 3, &["does not answer", "--offline"]);
    control.run(&format!("{replace} --offline"));
    assert_eq!(members(h5).len(), 4);

    // The new one really votes, and the old one no longer counts.
    lab.others(lost)[0].power_off();
    assert_takes_changes(control);
    assert_eq!(Stamps::copies().len(), 1);
    overlap.assert_none(&[h5]);
});

lab_test!(a_backup_restores_a_cluster_without_control_hosts, 6, |lab| {
    let cluster = form(lab);
    let [h1, h4, h5, h6] = ["h1", "h4", "h5", "h6"].map(|text| lab.host(text));
    let overlap = start_stamp(lab, &cluster, "placement: {hosts: [h4, h5]}");
    cluster.apply("{kind: Service, name: orphan, placement: {hosts: [h2, h4]}, resources: [{name: main, process: {command: [sleep, '8888']}}]}");
    h1.run("drover backup $LAB/bare/backup; cp /var/lib/drover/tls/secrets.key $LAB/bare");
    // The backup does not know where it runs now.
    h1.run("drover move stamp --to h5 --yes");
    let copies = [Stamps::copy_after(0), Stamps::copy_after(1)];
    lab.hosts[..3].iter().for_each(|host| host.freeze());
    lab.hosts[..3].iter().for_each(|host| host.power_off());

    run("head -c -9 $LAB/bare/backup >$LAB/bare/short");
    let restore = |file| {
        h6.try_run(&format!("drover restore $LAB/bare/{file} --key $LAB/bare/secrets.key --yes"))
    };
    assert_tells(restore("short"), 2, &["cut short"]);
    assert_tells(restore("backup"), 0, &[]);
    await_warning(h4, "h1, h2, h3");
    Cluster::wait_on(h4, "stamp is adopted", |status| {
        (status.host_of("stamp") == Some("h5")).then_some(())
    });
    stays("orphan waits for proof", QUIET / 2, || {
        !h4.try_run("pgrep -fx 'sleep 8888'").succeeded()
    });

    h6.run("for it in h1 h2 h3; do drover host rm $it --offline --yes; done");
    h6.run("drover wait orphan --state up --timeout 1m");
    h6.run("drover host promote h4 --yes; drover host promote h5 --yes");
    h6.power_off();
    assert_takes_changes(h4);
    assert_eq!(Stamps::copies(), copies);
    overlap.assert_none(&[h4, h5]);
});

fn two_hosts_and_a_witness(lab: &Lab) -> Cluster<'_> {
    let cluster = form(lab);
    lab.host("h1").run("drover host promote h3 --witness --yes");
    cluster.fence_with_power_strip();
    cluster
}

lab_test!(one_host_goes_on_alone, 3, |lab| {
    let cluster = two_hosts_and_a_witness(lab);
    let [h1, h2, h3] = ["h1", "h2", "h3"].map(|text| lab.host(text));
    let overlap = start_stamp(lab, &cluster, "placement: {hosts: [h2, h1]}");
    assert_tells(h1.try_run("drover cluster go-alone --yes"), 3, &["has a quorum"]);

    // The operator is wrong: h2 is only cut off, and still serves.
    h3.power_off();
    lab.isolate(h2, &Link::BOTH);
    wait_until("the quorum is lost", || {
        Status::on(h1).is_some_and(|status| !status.cluster.quorum)
    });
    h1.run("drover cluster go-alone --yes");
    await_warning(h1, "restored from an earlier state");
    assert_tells(h1.try_run("drover events"), 0, &["had the cluster go on alone"]);
    stays("nothing starts", QUIET / 2, || Stamps::copies().len() == 1);

    h1.run("drover host fence h2 --yes");
    assert_eq!(Stamps::copy_after(1).host, "h1");
    lab.heal();
    [h2, h3].iter().for_each(|host| host.power_on());
    cluster.settle("stamp");
    h1.run("drover host promote h2 --yes; drover host promote h3 --witness --yes");
    h1.power_off();
    assert_eq!(Stamps::copy_after(2).host, "h2");
    assert_eq!(Stamps::copies().len(), 3);
    overlap.assert_none(&[h1, h2]);
});
