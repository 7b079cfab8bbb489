//! The guard on a host that is short of memory or of descriptors.

use std::fs;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::harness::*;

fn of_process(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap().trim().to_owned()
}

fn status(pid: u32, key: &str) -> String {
    let status = of_process(pid, "status");
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.split_whitespace().next().unwrap().to_owned()
}

fn is_capable(bit: u32) -> bool {
    u64::from_str_radix(&status(std::process::id(), "CapEff:"), 16).unwrap() >> bit & 1 == 1
}

#[test]
fn the_guard_is_shielded_and_what_it_starts_is_not() {
    const CAP_IPC_LOCK: u32 = 14;
    const CAP_SYS_RESOURCE: u32 = 24;
    let site = Site::new();
    let h1 = site.found("");
    until("there is a guard", || h1.pid("guard").is_some());
    let guard = h1.pid("guard").unwrap();
    // The next guard begins as a preferred victim, which shows its work even without the privilege.
    let first = h1.pid("daemon").unwrap();
    fs::write(format!("/proc/{first}/oom_score_adj"), "900").unwrap();
    signal(guard, Signal::KILL);
    until("there is a new guard", || h1.pid("guard").is_some_and(|pid| pid != guard));
    let guard = h1.pid("guard").unwrap();
    let lowest = if is_capable(CAP_SYS_RESOURCE) { "-1000" } else { "0" };
    if has("a score that may be lowered", of_process(std::process::id(), "oom_score_adj") == "0") {
        until("it is shielded", || of_process(guard, "oom_score_adj") == lowest);
    }
    if has("CAP_IPC_LOCK", is_capable(CAP_IPC_LOCK)) {
        assert_ne!(status(guard, "VmLck:"), "0");
    }

    h1.apply(&site.service("db", ""));
    signal(first, Signal::KILL);
    until("it has started a daemon", || h1.pid("daemon").is_some_and(|pid| pid != first));
    let second = h1.pid("daemon").unwrap();
    assert_eq!([of_process(second, "oom_score_adj"), status(second, "VmLck:")], ["900", "0"]);
}

#[test]
fn the_guard_listens_again_after_a_failed_accept() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&site.service("db", ""));
    let guard = h1.pid("guard").unwrap();
    let daemon = h1.pid("daemon").unwrap();
    let connect = || UnixStream::connect(h1.dir.join("guard.sock"));
    let limit = |to| prlimit(Pid::from_raw(guard as i32), Resource::Nofile, to).unwrap();

    let usual = limit(Rlimit { current: Some(3), ..rustix::process::getrlimit(Resource::Nofile) });
    let waiting = connect().unwrap();
    signal(daemon, Signal::KILL);
    until("an accept has failed", || site.read("h1/guard.log").contains("cannot accept"));
    limit(usual);
    drop(waiting);

    h1.until_up("h1");
    assert!(connect().is_ok() && h1.pid("guard") == Some(guard));
}
