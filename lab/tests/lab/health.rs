//! Hosts that fail their own checks.

use drover_lab::{Cluster, Lab, Link, SharedDisk, Stamps, run, stays, wait_until};

use crate::QUIET;

pub fn leave_a_host_without_its_gateway(lab: &Lab) {
    let cluster = Cluster::form(lab);
    let interval = lab.fail_after() / 2;
    let gateway = Link::First.lab_address();
    let settings = format!("kind: Cluster\nfail_after: {:?}", lab.fail_after());
    // Nobody has the first address, and one answer is enough.
    let check = format!("{{name: gateway, ping: [192.0.2.99, {gateway}], interval: {interval:?}}}");
    cluster.apply(&format!("{settings}\nchecks: [{check}]\n---\n{}", Stamps::service()));
    let (_, old) = cluster.settle("stamp");
    let sick = || old.run("drover host ls").matches("(sick)").count();
    assert_eq!(sick(), 0);

    lab.hosts.iter().for_each(|host| lab.ignore_pings(host));
    wait_until("all hosts are sick", || sick() == 3);
    stays("the service stays", interval * 8, || Stamps::copies().len() == 1);
    lab.heal();
    wait_until("all hosts are well", || sick() == 0);
    assert_eq!(Stamps::copies().len(), 1);

    lab.ignore_pings(old);
    let new = cluster.wait_for_takeover("stamp", old);
    assert_eq!(Stamps::copy_after(1).host, new.name);
    let problem =
        format!("{} fails its check gateway: no answer from 192.0.2.99, {gateway}", old.name);
    let findings = new.try_run("drover doctor --json").stdout;
    assert!(findings.contains(&problem), "{findings}");
    assert_eq!(Stamps::copies().len(), 2);
    lab.assert_all_spared();
}

lab_test!(a_host_that_loses_its_gateway_gives_up_its_service, 3, leave_a_host_without_its_gateway);

lab_test!(a_service_leaves_a_missing_disk_and_stays_for_an_advisory_check, 3, |lab| {
    let cluster = Cluster::form(lab);
    let disk = SharedDisk::new("san", 8);
    cluster.apply(&format!(
        "kind: Host\nname: h1\nchecks: [{{name: san, path: {}, interval: 500ms}}]\n---
kind: Host\nname: h2\nchecks:
  - {{name: gateway, ping: ['2001:db8::254'], interval: 500ms}}
  - {{name: backup, command: [sh, -c, 'echo too old on $DROVER_HOST; exit 1'], advisory: true, remedy: take one}}\n---
{}placement: {{hosts: [h1, h2, h3]}}",
        disk.path,
        Stamps::service()
    ));
    stays("the service stays on h1", QUIET / 3, || {
        Stamps::copies().iter().all(|copy| copy.host == "h1")
    });

    run(&format!("rm {}{}", drover_lab::FOLDER, disk.path));
    assert_eq!(cluster.wait_for_takeover("stamp", lab.host("h1")).name, "h2");
    let findings = lab.host("h3").try_run("drover doctor --json").stdout;
    for text in ["h1 fails its check san: cannot read", "too old on h2", "take one"] {
        assert!(findings.contains(text), "{findings}");
    }
    assert!(!findings.contains("gateway"), "{findings}");
});
