//! Planned work on hosts and on Drover itself, on clusters that were formed over SSH.

use drover_lab::{
    Cluster, Conduct, Database, Host, Lab, Postgres, Side, Status, run, stays, wait_until,
};

use crate::QUIET;
use crate::rollout::{OLD, Site};
use crate::ssh::{assert_tells, form, members};

fn runs(host: &Host, program: &str) -> bool {
    host.try_run(&format!("pgrep --exact {program}")).succeeded()
}

lab_test!(hosts_leave_and_return_without_failing_a_request, 9, |lab| {
    let site = Site::on(lab, form(lab));
    let h1 = lab.host("h1");
    let [h7, h8, h9] = ["h7", "h8", "h9"].map(|text| lab.host(text));

    assert_tells(h1.try_run("drover host rm h9 --yes"), 3, &["h9 still runs web"]);
    h1.run("drover host drain h9");
    assert!(!runs(h9, "nginx"));
    h1.run("drover host rm h9 --yes");
    assert_eq!(members(h1).len(), 8);
    wait_until("its certificate is refused", || {
        !Status::on(h9).is_some_and(|status| status.is_current())
    });
    assert_eq!(h9.try_run("drover stop web --yes").code, Some(4));

    h1.run("drover host maintenance enter h8");
    for command in ["ok-to-stop", "drain", "maintenance enter"] {
        assert_tells(h1.try_run(&format!("drover host {command} h7")), 3, &["h7 cannot", "web"]);
    }
    h8.power_off();
    Cluster::wait_on(h1, "h8 is missed", |status| (!status.host_is(h8, "up")).then_some(()));
    h8.power_on();
    Cluster::wait_on(h1, "h8 is back", |status| status.host_is(h8, "up").then_some(()));
    stays("it runs nothing", QUIET / 2, || !runs(h8, "nginx"));
    h1.run("drover host maintenance exit h8");
    wait_until("another host can be spared", || {
        h1.try_run("drover host ok-to-stop h7").succeeded()
    });
    assert!(runs(h7, "nginx") && runs(h8, "nginx"));

    site.load.assert_served_only(&[OLD]);
    assert!(lab.hosts.iter().all(|host| lab.power.off_requests(host).is_empty()));
});

fn database(lab: &Lab) -> (Cluster<'_>, Database) {
    let cluster = form(lab);
    cluster.fence_with_power_strip();
    let database = Database::start(lab, &cluster, Postgres::service());
    (cluster, database)
}

lab_test!(neither_the_last_copy_nor_the_quorum_is_given_up, 3, |lab| {
    let (cluster, database) = database(lab);
    let old = cluster.put("db", Side::Leader);
    old.run(&format!("drover host maintenance enter {}", old.name));
    let new = cluster.wait_for_takeover("db", old);
    let spare = lab.others(old).into_iter().find(|host| host.name != new.name).unwrap();
    let ok_to_stop = |host: &Host| old.try_run(&format!("drover host ok-to-stop {}", host.name));
    assert_tells(ok_to_stop(spare), 3, &["would lose its quorum"]);

    old.run(&format!("drover host maintenance exit {0}; drover host drain {0}", old.name));
    old.run(&format!("drover host drain {}", spare.name));
    assert_tells(ok_to_stop(spare), 0, &[]);
    assert_tells(ok_to_stop(new), 3, &["cannot go down", "db"]);
    database.assert_sound(&[old, new]);
    lab.assert_all_spared();
});

lab_test!(a_fence_test_tells_good_wiring_from_bad, 4, |lab| {
    let h1 = lab.host("h1");
    let h4 = lab.host("h4");
    form(lab).fence_with_power_strip();
    let test = || h1.try_run("drover host fence h4 --test --yes");
    assert_tells(test(), 3, &["not drained"]);
    h1.run("drover host drain h4");
    assert_tells(test(), 0, &[]);
    assert_eq!(h4.boots(), 2);
    lab.power.set_conduct("h4", Conduct::Lying);
    assert_tells(test(), 1, &["h4"]);
    assert_eq!(h4.boots(), 2);
});

// `DROVER_NEXT` may name a second build. By default it is the same with another section.
lab_test!(an_upgrade_and_new_keys_change_no_pid, 5, |lab| {
    let (cluster, database) = database(lab);
    let h1 = lab.host("h1");
    cluster.apply(
        "- {kind: Secret, name: word, data: {is: horse}}
- {kind: Service, name: all, topology: span, resources: [{name: main, process: {command: [sleep, '8888'], env: {A: {secret: word/is}}}}]}
- {kind: Service, name: leased, takeover: lease, resources: [{name: main, process: {command: [sleep, '9999']}}]}",
    );
    let on_each = |line: &str| Vec::from_iter(lab.hosts.iter().map(|host| host.run(line)));
    let pids = || (Postgres::identity(), on_each("pgrep -fx 'sleep (8888|9999)'"));
    let before = pids();
    let (_, holder) = cluster.settle("db");

    run(
        r#"objcopy --add-section .note.next=$LAB/bare/operator.pub "${DROVER_NEXT:-$DROVER}" $LAB/bare/next"#,
    );
    for (words, build) in
        [("$LAB/bare/next", "next"), ("--back", "drover"), ("$LAB/bare/next", "next")]
    {
        h1.run(&format!("drover upgrade self {words} --yes"));
        on_each(&format!(
            "for it in daemon guard; do cmp $LAB/bare/{build} /proc/$(</var/lib/drover/$it.pid)/exe; done"
        ));
        assert_eq!(pids(), before);
    }

    let keys = || on_each("cd /var/lib/drover/tls; sha256sum ca.pem host.key | cut -c-64");
    let old = keys().join("\n");
    h1.run("drover cluster rotate ca --yes; drover cluster rotate secrets --yes");
    assert!(keys().join("\n").lines().all(|line| !old.contains(line)));
    assert_eq!(on_each("grep -c BEGIN /var/lib/drover/tls/ca.pem"), ["1"; 5]);
    stays("every pid is the same", QUIET / 2, || pids() == before);
    lab.assert_all_spared();

    holder.power_off();
    database.assert_sound(&[holder, cluster.wait_for_takeover("db", holder)]);
});
