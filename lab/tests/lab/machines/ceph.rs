//! Ceph 20 with device-mapper, udev and systemd, which need `lab/image ceph-20`.

use drover_lab::{Ceph, Host};
use serde_json::Value as Json;

use super::through_a_reboot;
use crate::ssh::assert_tells;

/// Two copies on one host, with room for an emulator's pauses.
const ONE_HOST: &str = "osd_pool_default_size = 2
osd_crush_chooseleaf_type = 0
osd_heartbeat_grace = 120
osd_mclock_skip_benchmark = true
";
const FSID: &str = "5b1f0c7e-3a52-4c0b-9d55-0d6f3f1a7c11";

fn options() -> String {
    Ceph::OPTIONS.replace("osd_heartbeat_grace = 10\n", ONE_HOST)
}

fn wait_for_osds(ceph: &Ceph, count: u64) {
    ceph.until("status", |status| {
        let states = status["pgmap"]["pgs_by_state"].as_array().into_iter().flatten();
        status["osdmap"]["num_up_osds"] == count
            && states.map(|state| &state["state_name"]).eq([&Json::from("active+clean")])
    });
}

fn write_object(host: &Host) {
    host.run(
        "ceph osd pool create data 4; ceph osd pool application enable data lab
        yes 'a secret line' | head -c 4M >/root/object || true; rados -p data put object /root/object; sync",
    );
}

fn read_object(host: &Host) {
    host.run("rados -p data get object - | cmp - /root/object");
}

/// The types of the devices on a disk, from the disk upwards.
fn stack(host: &Host, disk: &str) -> String {
    host.run(&format!(
        "lsblk --noheadings --output TYPE,NAME --tree {disk} | cut -d' ' -f1 | xargs"
    ))
}

lab_test!(encrypted_osds_share_a_db_disk_through_a_reboot_and_a_swap, 1, CephMachines, |lab| {
    let ceph = Ceph::on_machines(lab);
    let host = ceph.admin;
    let [first, second, db] =
        [("a", 6144), ("b", 6144), ("db", 3072)].map(|(name, size)| host.plug_disk(name, size));
    host.run(&format!("echo '{}' >/tmp/options.conf", options()));
    ceph.job("ceph bootstrap --config /tmp/options.conf");
    ceph.apply(
        "{service_type: osd, service_id: safe, placement: {hosts: [h1]}, encrypted: true, \
         data_devices: {size: 6G}, db_devices: {size: 3G}}",
    );
    write_object(host);
    wait_for_osds(&ceph, 2);
    assert_eq!(stack(host, &first), "disk lvm crypt");
    assert_eq!(stack(host, &db), "disk part lvm crypt part lvm crypt");
    assert_eq!(ceph.ask("osd metadata 0")["bluefs_dedicated_db"], "1");
    drover_lab::run("! grep -qaF 'a secret line' $LAB/a.img");

    // A stopped OSD has `noout`, and Drover must still know after the reboot that it is to clear it.
    ceph.job("ceph daemon stop osd.1 --force");
    through_a_reboot(host, || drop(host.try_run("systemctl reboot")));
    ceph.until("osd stat", |stat| stat["num_up_osds"] == 1);
    ceph.job("ceph daemon start osd.1");
    wait_for_osds(&ceph, 2);
    ceph.until("osd dump", |map| !map["osds"].to_string().contains("noout"));
    read_object(host);

    let on_second = host.run(&format!(
        "pvs --segments --options lv_tags $(realpath {second}) | grep -oP 'osd_id=\\K\\d+'"
    ));
    assert_tells(
        host.try_run(&format!("drover ceph device zap h1 {second} --yes")),
        1,
        &["moves its data away first"],
    );
    ceph.job(&format!("ceph osd rm {on_second} --replace --force"));
    assert_eq!(stack(host, &db), "disk part lvm crypt");
    host.pull_disk("b");
    let third = host.plug_disk("c", 6144);
    wait_for_osds(&ceph, 2);
    assert_eq!(ceph.ask("osd ls"), serde_json::json!([0, 1]));
    assert_eq!(stack(host, &db), "disk part lvm crypt part lvm crypt");

    ceph.job(&format!("ceph osd rm {on_second} --zap --force"));
    assert_eq!([stack(host, &third), stack(host, &db)], ["disk", "disk part lvm crypt"]);
    assert_eq!(host.run(&format!("wipefs --no-act {third}")), "");
    read_object(host);
});

lab_test!(the_containers_that_cephadm_has_made_are_adopted, 1, CephMachines, |lab| {
    let ceph = Ceph::on_machines(lab);
    let host = ceph.admin;
    let disks = ["a", "b"].map(|name| host.plug_disk(name, 6144));
    // Debian has no mgr module for cephadm, so the program takes over daemons that systemd runs.
    host.run(&format!(
        "echo '{}fsid = {FSID}
mon_host = 192.0.2.101
auth_allow_insecure_global_id_reclaim = false' >/etc/ceph/ceph.conf
        keys=/etc/ceph/ceph.client.admin.keyring
        ceph-authtool -C $keys -g -n mon. --cap mon 'allow *'
        ceph-authtool $keys -g -n client.admin --cap mon 'allow *' --cap osd 'allow *' --cap mgr 'allow *'
        monmaptool --create --fsid {FSID} --addv h1 [v2:192.0.2.101:3300] /tmp/map
        ceph-mon --mkfs -i h1 --monmap /tmp/map --keyring $keys; chown -R ceph: /var/lib/ceph
        systemctl start ceph-mon@h1
        mkdir -p /var/lib/ceph/mgr/ceph-h1
        ceph auth get-or-create mgr.h1 mon 'profile mgr' osd 'allow *' mds 'allow *' -o /var/lib/ceph/mgr/ceph-h1/keyring
        ceph auth get client.bootstrap-osd -o /var/lib/ceph/bootstrap-osd/ceph.keyring",
        options()
    ));
    for disk in &disks {
        host.run(&format!("ceph-volume lvm prepare --data $(realpath {disk})"));
    }
    // sid's `sysctl -a` exits with 1 under this kernel, which cephadm does not bear.
    host.run(
        r#"printf '#!/bin/sh\n/usr/sbin/sysctl "$@" || [ "$1" = -a ]\n' >/usr/local/sbin/sysctl
        chmod +x /usr/local/sbin/sysctl"#,
    );
    for daemon in ["mon.h1", "mgr.h1", "osd.0", "osd.1"] {
        host.run(&format!(
            "cephadm --image localhost/ceph:v20 --no-container-init \
             adopt --style legacy --skip-pull --force-start --name {daemon}"
        ));
    }
    write_object(host);
    wait_for_osds(&ceph, 2);
    let containers = || host.run("podman ps --format '{{.Names}}'");
    assert_eq!(containers().matches(FSID).count(), 4);

    ceph.job("ceph adopt --force");

    through_a_reboot(host, || drop(host.try_run("systemctl reboot")));
    wait_for_osds(&ceph, 2);
    read_object(host);
    let daemons =
        ceph.until("orch ps", |daemons| daemons.as_array().is_some_and(|all| all.len() == 4));
    for daemon in daemons.as_array().unwrap() {
        assert_eq!(daemon["container_image_name"], "localhost/ceph:v20", "{daemon}");
    }
    let containers = containers();
    assert!(containers.lines().count() == 4 && !containers.contains(FSID), "{containers}");

    ceph.job("ceph osd rm 1 --zap --force");
    assert_eq!(stack(host, &disks[1]), "disk");
    read_object(host);
});
