//! A cluster that was started by hand, as Ceph's manual describes.

use drover_lab::{Ceph, run};

use super::{DISKS, RADOS, count, items, make_pool};
use crate::ssh::assert_tells;

const FSID: &str = "5b1f0c7e-3a52-4c0b-9d55-0d6f3f1a7c11";

lab_test!(a_cluster_that_was_started_by_hand_is_adopted_whole, 3, |lab| {
    let ceph = Ceph::bare(lab, &DISKS[..1]);
    let mons = (1..=3).map(|number| {
        format!(" --addv m{number} [v2:192.0.2.10{number}:3300,v1:192.0.2.10{number}:6789]")
    });
    run(&format!(
        "cd $LAB; monmaptool --create --fsid {FSID} {} monmap
        echo '{}fsid = {FSID}
mon_host = h1 h2 h3
auth_allow_insecure_global_id_reclaim = false' >ceph.conf
        ceph-authtool -C keys -g -n mon. --cap mon 'allow *'
        ceph-authtool keys -g -n client.admin --cap mon 'allow *' --cap osd 'allow *' --cap mgr 'allow *' --cap mds 'allow *'",
        mons.collect::<String>(),
        Ceph::OPTIONS
    ));
    for host in &lab.hosts {
        host.run(&format!(
            "mkdir -p /run/ceph /var/log/ceph /var/lib/ceph/{{mon,osd,bootstrap-osd}}
            cp $LAB/ceph.conf /etc/ceph; cp $LAB/keys /etc/ceph/ceph.client.admin.keyring
            ceph-mon --mkfs -i m{0} --monmap $LAB/monmap --keyring $LAB/keys; ceph-mon -i m{0} &>/dev/null",
            &host.name[1..]
        ));
    }
    for host in &lab.hosts {
        host.run(
            "ceph auth get client.bootstrap-osd -o /var/lib/ceph/bootstrap-osd/ceph.keyring
            CEPH_VOLUME_ALLOW_LOOP_DEVICES=true ceph-volume raw prepare --bluestore --no-tmpfs \
                --data $(realpath /dev/disk/by-id/$HOSTNAME-a)
            ceph-osd -i $(ls /var/lib/ceph/osd | cut -d- -f2) &>/dev/null",
        );
    }
    for (host, kind, caps) in [
        ("h1", "mgr", "mon 'profile mgr'"),
        ("h2", "mgr", "mon 'allow *'"),
        ("h3", "mds", "mon 'profile mds'"),
    ] {
        lab.host(host).run(&format!(
            "mkdir -p /var/lib/ceph/{kind}/ceph-{host}
            ceph auth get-or-create {kind}.{host} {caps} osd 'allow *' mds 'allow *' -o /var/lib/ceph/{kind}/ceph-{host}/keyring
            ceph-{kind} -i {host} &>/dev/null"
        ));
    }
    make_pool(&ceph);
    ceph.until("status", |value| {
        value["mgrmap"]["num_standbys"] == 1 && value["fsmap"]["up:standby"] == 1
    });
    ceph.wait_until_healthy();
    run(&format!(
        "cd $LAB; for it in {{1..20}}; do head -c 1M /dev/urandom >object-$it; {RADOS} put object-$it object-$it; done"
    ));
    let uuids = || {
        items(&ceph.ask("osd dump")["osds"]).map(|value| value["uuid"].clone()).collect::<Vec<_>>()
    };
    let before = uuids();

    assert_tells(
        ceph.admin.try_run("drover ceph bootstrap"),
        1,
        &["is another cluster's", "adopt"],
    );
    ceph.job("ceph adopt");
    ceph.wait_until_healthy();

    let daemons = ceph.ask("orch ps");
    assert_eq!(count(&daemons), 9);
    assert!(items(&daemons).all(|value| value["status_desc"] == "running"), "{daemons}");
    assert_eq!(
        ceph.admin.run("pgrep -c '^ceph-'"),
        ceph.admin.run("pgrep -cf '^/usr/bin/ceph-.*--foreground'")
    );
    assert_eq!(ceph.ask("config get osd osd_op_num_shards"), 1);
    // Now they come back by themselves.
    lab.host("h3").power_off();
    ceph.until("osd stat", |value| value["num_up_osds"] == 2);
    lab.host("h3").power_on();
    ceph.wait_until_healthy();
    assert_eq!(uuids(), before);
    run(&format!("cd $LAB; for it in object-*; do {RADOS} get $it - | cmp - $it; done"));
});
