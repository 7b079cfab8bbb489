//! Volumes that the kernel's DRBD mirrors between two machines.

use std::fs;
use std::time::Duration;

use drover_lab::{Cluster, FOLDER, Host, Lab, Status, stays, wait_until};

use super::volumes::{free_mebibytes, make_volume_group};

const PORT: u16 = 7789;

fn specs(mebibytes: u32) -> String {
    format!(
        "{{kind: Cluster, after_fence: stay_off}}
---
{{kind: Pool, name: mirror, drbd: vg0}}
---
{{kind: Volume, name: data, pool: mirror, size: {mebibytes}MiB, port: {PORT}}}
---
kind: Service
name: rows
placement: {{hosts: [h2, h3]}}
rollout: {{healthy_for: 0s}}
resources:
  - {{name: data, volume: {{name: data, mount: /srv/data}}, timeout: {{start: 1m}}}}
  - name: writer
    process:
      command: [bash, -ec, 'echo $$ >/run/writer; while sleep 1; do
        row=$EPOCHREALTIME; echo $row >>/srv/data/rows; sync -f /srv/data; echo $row >>{FOLDER}/acknowledged; done']"
    )
}

fn acknowledged() -> Vec<String> {
    let text = fs::read_to_string(format!("{FOLDER}/acknowledged")).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

#[track_caller]
fn wait_for_writes() {
    let before = acknowledged().len();
    wait_until("three more rows are written", || acknowledged().len() >= before + 3);
}

fn lost_rows(holder: &Host) -> Vec<String> {
    let mut rows = acknowledged();
    let stored = holder.run("cat /srv/data/rows");
    rows.retain(|row| !stored.contains(row));
    rows
}

/// Waits until the service is in that state, for a reason that holds those words.
#[track_caller]
fn wait_for_state(lab: &Lab, state: &str, words: &str) {
    Cluster::wait_on(&lab.hosts[0], &format!("it is {state}: {words}"), |status| {
        status.service_in("rows", state)?.reason.as_ref()?.contains(words).then_some(())
    });
}

fn start(lab: &Lab) -> (Cluster<'_>, &Host, &Host) {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let [first, second] = ["h2", "h3"].map(|name| &**lab.host(name));
    [first, second].into_iter().for_each(make_volume_group);
    cluster.apply(&specs(64));
    assert_eq!(cluster.settle("rows").1.name, first.name);
    wait_for_writes();
    (cluster, first, second)
}

lab_test!(a_volume_grows_fails_over_and_refills_a_lost_copy, 3, Machines, |lab| {
    let (cluster, first, second) = start(lab);
    let writer = first.run("cat /run/writer");
    first.run(
        "drover volume snapshot data early
        mount /dev/vg0/data+0.drbd.snap-early /mnt; test -s /mnt/rows; umount /mnt
        drover volume snapshot data early --remove --yes",
    );
    cluster.apply(&specs(128));
    assert!(free_mebibytes(first, "/srv/data") > 64);
    second.run("lvcreate --yes --name filler --extents 100%FREE vg0");
    assert!(!Cluster::try_apply(first, "", &specs(256)).succeeded());
    second.run("lvremove --yes vg0/filler; drover reload rows --resource data");
    assert!(free_mebibytes(first, "/srv/data") > 128);
    assert_eq!(first.run("cat /run/writer"), writer);

    first.power_off();
    wait_for_state(lab, "degraded", "the copy of data on h2 is outdated");
    wait_for_writes();
    assert_eq!(lost_rows(second), [""; 0]);
    first.power_on();
    cluster.settle("rows");

    first.run("drbdadm detach drover-7789");
    wait_for_state(lab, "degraded", "the copy of data on h2 is outdated");
    wait_for_writes();

    // As after a change of disks, the copy is gone when its host is back in service.
    first.run("drover host drain h2 --yes");
    wait_until("its copy is down", || first.try_run("lvremove --yes vg0/data+0.drbd").succeeded());
    first.run("drover host undrain h2");
    wait_until("the copy is filled", || {
        first
            .try_run("grep ds:UpToDate/UpToDate /proc/drbd && drover move rows --to h2")
            .succeeded()
    });
    assert_eq!(lost_rows(first), [""; 0]);

    first.run("drover purge rows --yes");
    for host in [first, second] {
        assert_eq!(
            host.run("lvs --noheadings vg0; find /etc/drbd.d /sys/block/ -name 'dr[ob]*789*'"),
            ""
        );
    }
});

lab_test!(an_outdated_copy_is_promoted_only_by_force, 3, Machines, |lab| {
    let (cluster, first, second) = start(lab);
    lab.close_port(first, &[second], PORT);
    lab.close_port(second, &[first], PORT);
    wait_for_state(lab, "degraded", "the copy of data on h3 is outdated");
    wait_for_writes();
    // DRBD itself cannot know that this copy lags.
    wait_until("it is alone", || {
        second.try_run("grep ds:UpToDate/DUnknown /proc/drbd").succeeded()
    });

    first.power_off();
    wait_for_state(lab, "blocked", "waiting for h2");
    assert!(!second.try_run("drover move rows --to h3").succeeded());
    assert!(!second.try_run("drbdadm primary drover-7789").succeeded());
    stays("it waits", Duration::from_secs(10), || {
        Status::on(second).is_some_and(|status| status.service_in("rows", "blocked").is_some())
    });

    second.run("drover move rows --to h3 --force --yes");
    let given_up = lost_rows(second);
    assert!(given_up.len() >= 3, "{given_up:?}");
    wait_for_writes();
    lab.heal();
    first.power_on();
    cluster.settle("rows");
    first.run("drover move rows --to h2");
    assert_eq!(lost_rows(first), given_up);
});
