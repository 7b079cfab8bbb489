use drover_model::Action::{Start, Stop};
use drover_model::Severity;
use serde_json::json;

use crate::cgroups;
use crate::sandbox::*;

#[test]
fn a_process_that_takes_too_much_memory_is_killed() {
    let Some(host) = isolated(&[]) else { return };
    cgroups::with_controllers();
    let glutton = host.line("dd if=/dev/zero of=/dev/null bs=64M count=1; echo $? >>trail");
    for (memory, code) in [("128MiB", "0"), ("16MiB", "137")] {
        let resource = json!({"task": {"command": glutton}, "limits": {"memory": memory}});
        host.up(Start, &resource);
        host.down(Stop, &resource);
        assert_eq!(host.trail(), code);
    }
}

#[test]
fn a_busy_process_is_throttled_and_its_cgroups_go_with_it() {
    let Some(host) = isolated(&[]) else { return };
    cgroups::with_controllers();
    let busy = json!({"process": {"command": host.line("while :; do :; done")}, "limits": {"cpu": "0.02"}});
    host.up(Start, &busy);
    eventually(|| {
        succeeds(
            "grep -q '^nr_throttled [1-9]' $(find /sys/fs/cgroup -path '*/_main/cpu.stat') /dev/null",
        )
    });
    host.down(Stop, &busy);
    assert_eq!(shell("find /sys/fs/cgroup -name 'drover.*'"), "");
}

#[test]
fn a_limit_that_cannot_be_enforced_fails_the_start() {
    let Some(host) = isolated(&[]) else { return };
    host.hide_cgroups();
    let resource = json!({"process": {"command": host.step("ran")}, "limits": {"memory": "1GiB"}});
    let failure = host.failed(Start, &resource);
    assert_has(&failure.summary, "cannot limit its memory");
    assert_eq!((failure.severity, &*host.trail()), (Severity::Hard, ""));
    host.down(Stop, &resource);
}

/// Plain files stand in for the kernel's, as a machine's controllers may all be bound to version 1.
#[test]
fn version_2_controllers_are_handed_down_and_set() {
    let Some(host) = isolated(&[]) else { return };
    host.hide_cgroups();
    let leaf = format!("/sys/fs/cgroup/drover.{}/shop+my_db@2/_main", host.group());
    shell(&format!(
        "mkdir -p {leaf}; touch {leaf}/cgroup.procs; echo cpu memory >/sys/fs/cgroup/cgroup.controllers"
    ));
    host.up(
        Start,
        &json!({"task": {"command": ["true"]}, "limits": {"cpu": "1.5", "memory": "1GiB"}}),
    );
    let read = |name: &str| shell(&format!("cat {leaf}/{name}"));
    assert_eq!([read("cpu.max"), read("memory.max")], ["150000 100000", "1073741824"]);
    for parent in ["..", "../..", "../../.."] {
        assert_eq!(read(&format!("{parent}/cgroup.subtree_control")), "+memory");
    }
}
