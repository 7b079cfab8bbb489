//! Fencing by devices that only a whole machine has.

use std::fs;

use drover_lab::{Cluster, FOLDER, Host, Lab, Link, SHARED_DISK, Stamps, wait_for, wait_until};

use super::through_a_reboot;

const SBD_UNIT: &str = include_str!("../../../../examples/sbd/drover-sbd.service");
const TARGET: &str = "iqn.2003-01.example.lab:disk";

#[track_caller]
fn assert_event(host: &Host, text: &str) {
    let events = host.run("drover events");
    assert!(events.contains(text), "no `{text}` in:\n{events}");
}

/// The fault leaves the service writing, so only a reset of its host can prevent an overlap. The
/// host is cut off too, or its next boot could report the stop before the proof is due.
fn fail_over_by_reset<'lab>(lab: &'lab Lab, proof: &str, fault: impl FnOnce(&Host)) -> &'lab Host {
    let cluster = Cluster::of(lab);
    cluster.apply(&Stamps::service());
    let (_, old) = cluster.settle("stamp");
    through_a_reboot(old, || {
        fault(old);
        lab.isolate(old, &Link::BOTH);
        assert_ne!(Stamps::copy_after(1).host, old.name);
    });
    lab.heal();
    let (leader, new) = cluster.settle("stamp");
    // A line of the old copy after the first of the new one would be a third entry.
    let writers = Vec::from_iter(Stamps::copies().into_iter().map(|copy| copy.host));
    assert_eq!(writers, [&*old.name, &*new.name]);
    assert_event(leader, proof);
    old
}

lab_test!(the_watchdog_resets_a_host_whose_daemon_and_guard_hang, 3, Machines, |lab| {
    Cluster::form(lab).fence_with(|_| "{watchdog: {device: /dev/watchdog, timeout: 10s}}".into());
    fail_over_by_reset(lab, "the watchdog has had time to reset the host", |host| {
        host.run("kill -STOP $(cat /var/lib/drover/guard.pid) $(cat /var/lib/drover/daemon.pid)");
    });
});

lab_test!(a_poison_pill_resets_a_host_that_is_cut_off, 3, Machines, |lab| {
    lab.hosts[0].run(&format!("sbd -d {SHARED_DISK} -1 15 -4 30 create"));
    for host in &lab.hosts {
        host.run(&format!(
            "echo SBD_DEVICE={SHARED_DISK} >>/etc/default/sbd
            cat >/etc/systemd/system/drover-sbd.service <<'END'\n{SBD_UNIT}END
            systemctl enable --now drover-sbd"
        ));
    }
    Cluster::form(lab)
        .fence_with(|_| format!("{{agent: fence_sbd, params: {{devices: {SHARED_DISK}}}}}"));
    let old = fail_over_by_reset(lab, "fence_sbd left a poison pill", |_| {});
    // The new boot watches its slot again, and has taken the pill away.
    old.run(&format!(
        "systemctl is-active drover-sbd; sbd -d {SHARED_DISK} list | grep $HOSTNAME.clear"
    ));
});

/// Serves a disk from `server` on the second network, and has every host log in at each boot.
/// Returns the disk's path.
fn share_a_disk_by_iscsi(lab: &Lab, server: &Host) -> String {
    let portal = server.address(Link::Second);
    // The kernel refuses every registration while the folder `pr` is missing.
    server.run(&format!(
        "mkdir -p /etc/rtslib-fb-target/pr
        targetcli <<END
/backstores/fileio create disk /var/tmp/disk 16M write_back=false
/iscsi create {TARGET}
/iscsi/{TARGET}/tpg1/luns create /backstores/fileio/disk
/iscsi/{TARGET}/tpg1 set attribute authentication=0 generate_node_acls=1 cache_dynamic_acls=1 demo_mode_write_protect=0
END"
    ));
    let disk = format!("/dev/disk/by-path/ip-{portal}:3260-iscsi-{TARGET}-lun-0");
    for host in &lab.hosts {
        host.run(&format!(
            "echo InitiatorName=iqn.2003-01.example.lab:$HOSTNAME >/etc/iscsi/initiatorname.iscsi
            systemctl enable --now iscsid
            iscsiadm -m node -T {TARGET} -p {portal} -o new
            iscsiadm -m node -T {TARGET} -o update -n node.startup -v automatic
            systemctl enable open-iscsi
            systemctl restart open-iscsi
            udevadm wait --timeout 120 {disk}"
        ));
    }
    disk
}

fn key_of(host: &Host) -> String {
    host.name.replace('h', "a")
}

/// The lines that `sector-writer` has logged on the host.
fn writes_of(host: &Host) -> Vec<String> {
    let log = fs::read_to_string(format!("{FOLDER}/writes.{}", host.name)).unwrap_or_default();
    log.lines().map(str::to_owned).collect()
}

fn count(host: &Host, outcome: &str) -> usize {
    writes_of(host).iter().filter(|line| *line == outcome).count()
}

/// The host's entry among the sectors that `sector-writer` writes.
#[track_caller]
fn sector_of<'a>(host: &Host, sectors: &'a str) -> &'a str {
    let mut entries = sectors.split([' ', ';']);
    entries.find(|entry| entry.starts_with(&host.name)).expect("the host should have written")
}

lab_test!(a_scsi_reservation_refuses_the_writes_of_a_host_until_it_reboots, 3, Machines, |lab| {
    let [old, new, server] = ["h1", "h2", "h3"].map(|name| &**lab.host(name));
    let disk = share_a_disk_by_iscsi(lab, server);
    let cluster = Cluster::form(lab);
    cluster.fence_with(|host| {
        format!("{{agent: fence_scsi, params: {{devices: '{disk}', key: {}}}}}", key_of(host))
    });
    let has_key = |host: &Host| {
        let keys = server.run(&format!("sg_turs {disk} || true; sg_persist -n -i -k -d {disk}"));
        keys.contains(&format!("0x{}", key_of(host)))
    };
    wait_until("every host is unfenced", || {
        server.run("drover events").matches("is unfenced by").count() == 3
    });
    cluster.apply(&format!(
        "kind: Service
name: writer
placement: {{hosts: [h1, h2]}}
resources:
  - name: writer
    process: {{command: [{FOLDER}/bin/sector-writer, '{disk}', {FOLDER}/writes]}}"
    ));
    assert_eq!(cluster.settle("writer").1.name, old.name);
    wait_until("the first copy writes", || count(old, "written") > 0);

    // The host keeps its way to the disk, and its copy keeps trying.
    lab.isolate(old, &[Link::First]);
    let found = wait_for("the second copy starts", || writes_of(new).into_iter().next());
    let refused = count(old, "refused");
    wait_until("only the second copy's writes are taken", || {
        count(old, "refused") >= refused + 3 && count(new, "written") >= 3
    });
    let sectors = server.run("head -c 4096 /var/tmp/disk | tr -d '\\0'");
    assert_eq!(sector_of(old, &sectors), sector_of(old, &found));
    assert_event(server, "fence_scsi cut the host off from its storage");

    lab.heal();
    cluster.settle("writer");
    old.run("systemctl restart drover");
    cluster.settle("writer");
    let refusal = server.try_run("drover move writer --to h1 --yes");
    assert!(refusal.stderr.contains("until it reboots"), "{}", refusal.stderr);
    assert!(!has_key(old) && has_key(new));

    let written = count(old, "written");
    through_a_reboot(old, || {
        old.run("sync");
        old.power_off();
        old.power_on();
    });
    wait_until("the new boot is unfenced", || has_key(old));
    wait_until("the service can move back", || {
        server.try_run("drover move writer --to h1 --yes").succeeded()
    });
    wait_until("its writes are taken again", || count(old, "written") > written);
});
