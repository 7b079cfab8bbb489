//! Growth and snapshots of volumes, under real LVM and on a file system that clones files.

use drover_lab::{Cluster, Host, SHARED_DISK};

/// Gives the host a volume group `vg0` of its own, on a file that it attaches at each boot.
/// Its daemon must run already, or starting that would attach the file again.
pub fn make_volume_group(host: &Host) {
    host.run(
        "truncate -s 2G /var/disk
        printf '[Unit]\\nBefore=drover.service\\n[Service]\\nType=oneshot\\nExecStart=losetup -f /var/disk\\n' \
            >/etc/systemd/system/disk.service
        mkdir /etc/systemd/system/drover.service.wants
        ln -s ../disk.service /etc/systemd/system/drover.service.wants/
        vgcreate vg0 $(losetup -f --show /var/disk)
        sync",
    );
}

pub fn free_mebibytes(host: &Host, mount: &str) -> u32 {
    host.run(&format!("df --output=avail -BM {mount} | tr -dc 0-9")).parse().unwrap()
}

fn volume(name: &str, pool: &str, keys: &str) -> String {
    format!(
        "{{kind: Volume, name: {name}, pool: {pool}, {keys}}}
---
kind: Service
name: {name}
rollout: {{healthy_for: 0s}}
resources: [{{name: data, volume: {{name: {name}, mount: /srv/{name}}}, timeout: {{start: 2m}}}}]"
    )
}

lab_test!(volumes_grow_in_use_and_keep_snapshots, 1, Machines, |lab| {
    let host = &*lab.hosts[0];
    host.run(&format!("mkfs.xfs -q {SHARED_DISK}; mount --mkdir {SHARED_DISK} /pool"));
    let cluster = Cluster::form(lab);
    make_volume_group(host);
    cluster
        .apply("- {kind: Pool, name: group, lvm: vg0}\n- {kind: Pool, name: files, loop: /pool}");

    let kinds = [
        ("logical", "group", "/dev/vg0/logical+0.snap-one"),
        ("image", "files", "/pool/image+0.img.snap-one"),
    ];
    for (name, pool, snapshot) in kinds {
        let mount = format!("/srv/{name}");
        cluster.apply(&volume(name, pool, "size: 32MiB"));
        let epoch = || host.run(&format!("drover ps {name} --json | grep '\"epoch\"'"));
        let before = epoch();
        cluster.apply(&volume(name, pool, "size: 96MiB"));
        assert!(free_mebibytes(host, &mount) > 64);
        assert_eq!(epoch(), before);

        if pool == "files" {
            let sized = host.try_run("drover volume snapshot image one --size 8MiB");
            assert!(sized.stderr.contains("has no size to set"), "{sized}");
        }
        host.run(&format!("echo old >{mount}/file; sync; drover volume snapshot {name} one"));
        host.run(&format!("echo new >{mount}/file; mount {snapshot} /mnt"));
        let grown = Cluster::try_apply(host, "", &volume(name, pool, "size: 128MiB"));
        assert_eq!(grown.stderr.contains("LVM cannot extend"), pool == "group", "{grown}");
        assert_eq!(grown.succeeded(), pool == "files", "{grown}");
        // A snapshot that is being read holds up no stop.
        host.run(&format!("drover stop {name} --yes; drover start {name}"));
        assert_eq!(host.run(&format!("cat /mnt/file {mount}/file; umount /mnt")), "old\nnew");

        let purge = format!("drover purge {name} --yes");
        assert!(host.try_run(&purge).stderr.contains("would also destroy the snapshot one"));
        assert!(host.run("drover volume snapshots").contains(name));
        host.run(&format!("drover volume snapshot {name} one --remove --yes; {purge}"));
    }
    assert_eq!(host.run("lvs --noheadings vg0; ls /pool"), "");

    cluster.apply(&volume("tree", "group", "type: btrfs, size: 256MiB"));
    cluster.apply(&volume("tree", "group", "type: btrfs, size: 512MiB"));
    assert!(free_mebibytes(host, "/srv/tree") > 256);
    let too_large =
        Cluster::try_apply(host, "", &volume("tree", "group", "type: btrfs, size: 1TiB"));
    assert!(!too_large.succeeded() && too_large.stderr.contains("it cannot grow"), "{too_large}");
    host.run("mountpoint /srv/tree; drover wait tree --state up");

    host.run("lvcreate --yes --name other+0 --size 16M vg0");
    let foreign = Cluster::try_apply(host, "", &volume("other", "group", "size: 16MiB"));
    assert!(foreign.stderr.contains("was not made for the volume other"), "{foreign}");
    assert!(!host.try_run("blkid -p /dev/vg0/other+0").succeeded());

    // Somebody else takes the name of a volume that was ours.
    host.run("drover stop tree --yes; lvrename vg0 tree+0 aside");
    let start = "drover clear tree; drover start tree";
    let missing = host.try_run(start);
    assert!(missing.stderr.contains("is not provisioned on this host"), "{missing}");
    host.run("drover stop tree --yes; lvrename vg0 other+0 tree+0");
    for command in [start, "drover stop tree --yes; drover purge tree --yes"] {
        let refused = host.try_run(command);
        assert!(refused.stderr.contains("was not made for the volume tree"), "{refused}");
    }
    host.run("lvs vg0/tree+0");
});
