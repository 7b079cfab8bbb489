use std::fs::File;
use std::process::Child;

use drover_model::Action::{Check, Probe, Start, Stop};
use drover_model::Severity;
use serde_json::{Value, json};

use crate::sandbox::*;

const NEEDS: [&str; 4] = ["/dev/loop-control", "losetup", "mkfs.ext4", "debugfs"];
const MOUNT: &str = "/run/my db";

/// A loop device that detaches itself once it is no longer used.
struct Disk {
    device: String,
    _open: File,
}

impl Disk {
    fn new(host: &Sandbox) -> Self {
        let image = host.path("image").display().to_string();
        let device = shell(&format!(
            "truncate -s 16M {image}; mkfs.ext4 -q {image}; losetup -f --show {image}"
        ));
        let open = File::open(&device).unwrap();
        shell(&format!("losetup -d {device}"));
        Self { device, _open: open }
    }

    fn resource(&self) -> Value {
        let filesystem =
            json!({"device": self.device, "mount": MOUNT, "type": "ext4", "options": ["noatime"]});
        json!({"filesystem": filesystem, "timeout": {"stop": "3s"}})
    }
}

fn is_mounted() -> bool {
    succeeds(&format!("mountpoint -q '{MOUNT}'"))
}

/// Runs `setup` and then sleeps, perhaps in a mount namespace of its own.
fn sleeper(host: &Sandbox, name: &str, prefix: &str, setup: &str) -> Child {
    let ready = host.path(name).display().to_string();
    host.script(
        &format!("bin/{name}"),
        &format!("set -e; {setup}; echo $$ >{ready}; exec sleep 600"),
    );
    let child = sh(&format!("exec {prefix} {name}")).spawn().unwrap();
    host.pid(name);
    child
}

fn end(mut child: Child) {
    assert_eq!(child.try_wait().unwrap(), None, "it should have been spared");
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn it_is_mounted_watched_and_unmounted() {
    let Some(host) = isolated(&NEEDS) else { return };
    let disk = Disk::new(&host);
    let data = disk.resource();
    host.down(Probe, &data);
    for action in [Start, Start, Check, Probe] {
        host.up(action, &data);
    }
    assert_has(&shell(&format!("findmnt -no OPTIONS '{MOUNT}'")), "noatime");
    shell(&format!("mount -o remount,ro '{MOUNT}'"));
    assert_has(&host.failed(Check, &data).summary, "read-only");
    host.down(Stop, &data);
    assert!(!is_mounted());
    host.down(Stop, &data);
    host.down(Check, &data);
}

#[test]
fn it_is_found_by_label_and_stopped_after_the_label_has_gone() {
    let Some(host) = isolated(&NEEDS) else { return };
    let disk = Disk::new(&host);
    let mut data = disk.resource();
    data["filesystem"]["device"] = "LABEL=db".into();
    // The real one would read every disk of the machine.
    host.script("bin/findfs", &format!("test -e gone && exit 1; echo {}", disk.device));
    host.up(Start, &data);
    host.write("gone", "");
    host.down(Stop, &data);
    assert!(!is_mounted());
    host.down(Probe, &data);
    assert_eq!(host.failed(Start, &data).severity, Severity::Hard);
}

#[test]
fn a_stop_evicts_its_users_and_no_one_else() {
    let Some(host) = isolated(&NEEDS) else { return };
    let disk = Disk::new(&host);
    let data = disk.resource();
    let same_path = format!("mkdir '{MOUNT}'; mount -t tmpfs other '{MOUNT}'; cd '{MOUNT}'");
    let neighbour = sleeper(&host, "neighbour", "unshare --mount", &same_path);
    host.up(Start, &data);
    let polite = sleeper(&host, "polite", "", &format!("cd '{MOUNT}'"));
    let stubborn = sleeper(&host, "stubborn", "", &format!("trap '' TERM; exec 3>'{MOUNT}/file'"));
    host.down(Stop, &data);
    assert!(!is_mounted());
    let signal =
        |mut user: Child| std::os::unix::process::ExitStatusExt::signal(&user.wait().unwrap());
    assert_eq!([polite, stubborn].map(signal), [Some(15), Some(9)]);
    end(neighbour);
}

#[test]
fn a_copy_in_another_namespace_blocks_both_stop_and_start() {
    let Some(host) = isolated(&NEEDS) else { return };
    let disk = Disk::new(&host);
    let data = disk.resource();
    host.up(Start, &data);
    let container = sleeper(&host, "container", "unshare --mount", &format!("cd '{MOUNT}'"));
    assert_has(&host.failed(Stop, &data).summary, "is held");
    assert_has(&host.failed(Start, &data).summary, "is held");
    end(container);
    host.down(Stop, &data);
}

#[test]
fn other_mounts_are_neither_hidden_nor_touched() {
    let Some(host) = isolated(&NEEDS) else { return };
    let disk = Disk::new(&host);
    let data = disk.resource();
    shell(&format!("mkdir '{MOUNT}' /run/elsewhere; mount -t tmpfs other '{MOUNT}'"));
    assert_has(&host.failed(Start, &data).summary, "would hide");
    host.down(Stop, &data);
    shell(&format!("umount '{MOUNT}'; mount {} /run/elsewhere", disk.device));
    for action in [Probe, Start, Stop] {
        assert_has(&host.failed(action, &data).summary, "/run/elsewhere");
    }
    shell("umount /run/elsewhere");
    host.down(Stop, &data);
}

#[test]
fn a_recursive_bind_takes_away_its_copies_and_leaves_their_originals() {
    let Some(host) = isolated(&[]) else { return };
    let tmpfs = |path: &str| shell(&format!("mkdir -p '{path}'; mount -t tmpfs other '{path}'"));
    tmpfs("/run/source");
    shell("mount --make-shared /run/source");
    tmpfs("/run/source/a");
    tmpfs("/run/source/a/b");
    shell("touch /run/source/a/b/file");
    let data = json!({"filesystem":
        {"device": "/run/source", "mount": MOUNT, "type": "none", "options": ["rbind"]}});
    host.down(Probe, &data);
    for action in [Start, Start, Check, Probe] {
        host.up(action, &data);
    }
    shell(&format!("test -e '{MOUNT}/a/b/file'"));
    host.down(Stop, &data);
    assert!(!is_mounted());
    shell("test -e /run/source/a/b/file");

    host.up(Start, &data);
    shell(&format!("mount --make-rprivate '{MOUNT}'"));
    tmpfs(&format!("{MOUNT}/foreign"));
    assert_has(&host.failed(Stop, &data).summary, "foreign");
}

#[test]
fn damage_is_repaired_or_else_stops_the_start() {
    let Some(host) = isolated(&NEEDS) else { return };
    let disk = Disk::new(&host);
    let data = disk.resource();
    let damage =
        |how| shell(&format!("printf '{how}\\nssv state 2\\n' | debugfs -w -f - {}", disk.device));
    damage("sif <2> links_count 9");
    host.up(Start, &data);
    host.down(Stop, &data);
    damage("clri <2>");
    let failure = host.failed(Start, &data);
    assert_eq!((failure.exit_code, failure.severity), (Some(4), Severity::Hard));
    host.down(Stop, &data);
}

/// While this lives, whoever writes to the mount hangs and cannot be killed.
struct Frozen;

impl Frozen {
    fn new() -> Self {
        shell(&format!("fsfreeze --freeze '{MOUNT}'"));
        Self
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        succeeds(&format!("fsfreeze --unfreeze '{MOUNT}'"));
    }
}

#[test]
fn a_check_that_cannot_be_killed_times_out_and_holds_up_the_stop() {
    let Some(host) = isolated(&[&NEEDS[..], &["fsfreeze"]].concat()) else { return };
    let disk = Disk::new(&host);
    let data = disk.resource();
    host.up(Start, &data);
    host.script("bin/scribble", &format!("echo $$ >>pid; exec touch '{MOUNT}/file'"));
    let mut web = json!({"process": {"command": ["sleep", "600"]}, "timeout": {"stop": "100ms"}});
    let other = Sandbox { folder: host.path(&host.group()), is_isolated: true };
    other.up(Start, &web);

    let frozen = Frozen::new();
    web["check"] = json!({"exec": ["scribble"], "timeout": "1s"});
    for _ in 0..2 {
        assert_has(&other.failed(Check, &web).summary, "timed out");
    }
    let only_check = host.pid("pid");
    other.failed(Stop, &web);
    drop(frozen);
    other.down(Stop, &web);
    eventually(|| is_collected(only_check));
    host.down(Stop, &data);
}
