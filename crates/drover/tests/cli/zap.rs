//! `disk zap` on loop devices. Each host lists the test's own, and mounts in a namespace of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, symlink};
use std::process::{Command, Stdio};

use crate::disks::{ids, install};
use crate::harness::*;

#[track_caller]
fn shell(line: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", line]);
    Running::new(command, "").exits(0).trim().to_owned()
}

/// It detaches itself once it is no longer used.
struct Loop {
    path: String,
    open: File,
}

impl Loop {
    fn over(site: &Site, image: &str) -> Self {
        let image = site.path(image);
        let path = shell(&format!("truncate -s 16M {image:?}; losetup -fP --show {image:?}"));
        let open = File::open(&path).unwrap();
        shell(&format!("losetup -d {path}"));
        Self { path, open }
    }

    fn with_ext4(site: &Site, image: &str) -> Self {
        let disk = Self::over(site, image);
        shell(&format!("mkfs.ext4 -q -L {image} {}", disk.path));
        disk
    }

    fn write(&self, at: u64, bytes: &[u8]) {
        let device = File::options().write(true).open(&self.path).unwrap();
        device.write_all_at(bytes, at).and_then(|()| device.sync_all()).unwrap();
    }

    fn content(&self) -> Vec<u8> {
        let mut bytes = vec![0; 16 << 20];
        self.open.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    fn signatures(&self) -> String {
        shell(&format!("wipefs --noheadings --output TYPE {}", self.path))
    }

    fn zap(&self) -> String {
        format!("disk zap h1 {} --yes", self.path)
    }

    #[track_caller]
    fn is_refused(&self, host: &Host, why: &str) {
        tells(&host.exits(3, &self.zap()), &[why, "nothing was written"]);
    }
}

fn site() -> Option<Site> {
    let probe =
        "test -w /dev/loop-control && unshare --mount which losetup mkfs.ext4 nsenter partx";
    let is_able =
        Command::new("sh").args(["-c", probe]).output().is_ok_and(|output| output.status.success());
    has("root, loop devices and mkfs.ext4", is_able).then(Site::new)
}

fn host_with<'a>(site: &'a Site, disks: &[&str]) -> Host<'a> {
    let host = site.host("h1");
    let program = site.program.borrow().clone();
    host.ok(&format!("init {} --fail-after 30s", site.identity(1)));
    install(site, "apart", &format!("exec unshare --mount {program:?} \"$@\""));
    site.program.replace(site.path("bin/apart"));
    host.start_daemon();
    site.program.replace(program);
    host.until_up("h1");
    host.apply(&format!("{{kind: Host, name: h1, disks: {disks:?}}}"));
    host
}

fn on_host(host: &Host, line: &str) {
    shell(&format!("nsenter --mount --target {} {line}", host.pid("daemon").unwrap()));
}

#[test]
fn a_free_disk_is_wiped_and_stays_retired_until_it_is_released() {
    let Some(site) = site() else { return };
    let [disk, unlisted] = ["old", "unlisted"].map(|name| Loop::with_ext4(&site, name));
    let h1 = host_with(&site, &[&disk.path]);
    let before = disk.content();
    let [id] = &ids(&h1, "")[..] else { panic!("only the listed disk is shown") };
    tells(&h1.exits(2, &unlisted.zap()), &["that Drover may touch"]);
    tells(&h1.ok("disk ls"), &["16.0MiB", "no: it holds ext4"]);

    let zap = format!("disk zap h1 {id}");
    tells(&h1.ok(&format!("{zap} --dry-run")), &["retire and wipe", &disk.path]);
    tells(&h1.feed(3, &zap, "n\n"), &["Wipe", &disk.path, "It holds ext4 (old)", "you said no"]);
    assert!(disk.content() == before);
    h1.feed(0, &zap, "y\n");
    assert_eq!([disk.signatures(), unlisted.signatures()], ["", "ext4"]);
    assert!(disk.content()[..1 << 20].iter().all(|byte| *byte == 0));

    h1.restart_daemon();
    assert_eq!(ids(&h1, "--available"), [""; 0]);
    tells(&h1.ok("disk ls"), &["retired until"]);
    h1.ok(&format!("disk release h1 {id}"));
    assert_eq!(ids(&h1, "--available"), [id.as_str()]);
}

#[test]
fn a_disk_with_partitions_is_refused_while_one_is_mounted_and_then_loses_them_all() {
    let Some(site) = site() else { return };
    let disk = Loop::over(&site, "parted");
    // One Linux partition of 8 MiB, from the second MiB on.
    disk.write(446, &[0, 0, 0, 0, 0x83, 0, 0, 0, 0, 16, 0, 0, 0, 64, 0, 0]);
    disk.write(510, &[0x55, 0xaa]);
    let part = format!("{}p1", disk.path);
    shell(&format!("partx --add {}", disk.path));
    if !has("device nodes for partitions", fs::exists(&part).unwrap()) {
        return;
    }
    shell(&format!("mkfs.ext4 -q {part}"));
    let h1 = host_with(&site, &[&disk.path]);
    let point = site.path("point");
    on_host(&h1, &format!("mount --mkdir {part} {point:?}"));
    disk.is_refused(&h1, &format!("{part} is mounted on {}", point.display()));
    on_host(&h1, &format!("umount {point:?}"));
    h1.ok(&disk.zap());
    assert!(!fs::exists(&part).unwrap());
    // The kernel caches a disk apart from its partitions.
    let ext4_magic = &fs::read(site.path("parted")).unwrap()[(2 << 20) + 0x438..][..2];
    assert_eq!((&*disk.signatures(), ext4_magic), ("", &[0, 0][..]));
}

#[test]
fn a_disk_that_anything_uses_is_refused() {
    let Some(site) = site() else { return };
    let disk = Loop::with_ext4(&site, "db");
    let twin = Loop::over(&site, "db");
    let h1 = host_with(&site, &[&disk.path]);
    let point = site.path("point");
    for (device, why) in [(&disk, "is mounted on"), (&twin, "another path to")] {
        on_host(&h1, &format!("mount --mkdir {} {point:?}", device.path));
        disk.is_refused(&h1, why);
        on_host(&h1, &format!("umount {point:?}"));
    }

    let mut elsewhere = Command::new("unshare");
    let hold = format!("mount {} {point:?}; echo held; read never; umount {point:?}", disk.path);
    elsewhere.args(["--mount", "sh", "-c", &hold]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = elsewhere.spawn().unwrap();
    holder.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    disk.is_refused(&h1, "cannot be seen from here");
    holder.wait().unwrap();

    let writer = File::options().write(true).open(&disk.path).unwrap();
    disk.is_refused(&h1, &format!("has {} open", disk.path));
    drop(writer);

    h1.apply(&format!(
        "{{kind: Service, name: db, placement: {{hosts: [h1]}}, disabled: true, resources: [{{name: data, filesystem: {{device: LABEL=db, mount: {point:?}, type: ext4}}}}]}}"
    ));
    disk.is_refused(&h1, "the data of service/db");
    assert_eq!(disk.signatures(), "ext4");

    disk.write(0, &[&b"bluestore block device\n"[..], &[0; 4096]].concat());
    disk.is_refused(&h1, "the label of a Ceph cluster");
}

#[test]
fn a_disk_that_changed_after_the_preview_is_refused() {
    let Some(site) = site() else { return };
    let [disk, other] = ["seen", "other"].map(|name| Loop::with_ext4(&site, name));
    let slot = site.path("slot");
    let point = site.path("point");
    let plug = |disk: &Loop| {
        let _ = fs::remove_file(&slot);
        symlink(&disk.path, &slot).unwrap();
    };
    plug(&disk);
    let h1 = host_with(&site, &[slot.to_str().unwrap()]);
    let zap_after = |change: &dyn Fn(), why: &str| {
        let mut command = h1.command("disk zap h1");
        command.arg(&slot).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut zap = command.stderr(File::create(site.path("said")).unwrap()).spawn().unwrap();
        until("it asks", || site.read("said").contains("[y/N]"));
        change();
        writeln!(zap.stdin.as_ref().unwrap(), "y").unwrap();
        let code = zap.wait().unwrap().code();
        tells(&site.read("said"), &[why, "nothing was written"]);
        assert_eq!((code, &*disk.signatures(), &*other.signatures()), (Some(3), "ext4", "ext4"));
        assert_eq!(h1.json("attribute ls"), serde_json::json!([]), "it is not retired");
    };
    zap_after(&|| plug(&other), "it is no longer at");
    plug(&disk);
    let format = |label: &str| format!("mkfs.ext4 -qF -L {label} {}", disk.path);
    zap_after(&|| drop(shell(&format("new"))), "it now holds ext4 (new)");
    zap_after(&|| on_host(&h1, &format!("mount --mkdir {} {point:?}", disk.path)), "is mounted on");
    on_host(&h1, &format!("umount {point:?}"));

    // The host asks for a disk's health in its first look, and not in the one under its claim.
    zap_after(
        &|| install(&site, "smartctl", &format!("{} >&2", format("late"))),
        "it now holds ext4 (late)",
    );
}

#[test]
fn a_volume_takes_only_a_listed_disk_and_keeps_it_from_a_zap() {
    let Some(site) = site() else { return };
    let disk = Loop::over(&site, "blank");
    let h1 = host_with(&site, &[]);
    let specs = format!(
        "- {{kind: Pool, name: raw, devices: [{}]}}
- {{kind: Volume, name: data, pool: raw}}
- {{kind: Service, name: db, resources: [{{name: data, volume: {{name: data, mount: {:?}}}}}]}}",
        disk.path,
        site.path("point")
    );
    tells(&h1.feed(1, "apply -f -", &specs), &["is not among this host's `disks`"]);
    assert_eq!((ids(&h1, "").len(), &*disk.signatures()), (0, ""));

    h1.ok("stop db");
    h1.apply(&format!("{{kind: Host, name: h1, disks: [{}]}}", disk.path));
    tells(&h1.ok("disk ls"), &["it belongs to pool/raw"]);
    for line in ["clear db", "start db", "stop db"] {
        h1.ok(line);
    }
    disk.is_refused(&h1, "the data of volume/data");
    h1.ok("delete db volume/data --yes");
    h1.ok(&disk.zap());
}
