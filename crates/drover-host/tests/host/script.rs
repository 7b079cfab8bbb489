use drover_model::Action::{Check, Probe, Start, Stop};
use drover_model::Severity;
use serde_json::json;

use crate::sandbox::*;

#[test]
fn its_check_says_whether_it_runs_and_has_the_last_word() {
    let Some(host) = anywhere() else { return };
    let mut resource = json!({"script": {
        "start": host.line("echo $GREETING $DROVER_INSTANCE; touch on"),
        "stop": host.line("rm on"),
        "check": host.line("test -e on"),
        "env": {"GREETING": "hello"},
    }});
    host.down(Probe, &resource);
    for action in [Start, Start, Check, Probe] {
        host.up(action, &resource);
    }
    assert_eq!(host.log(&resource), "hello 2\n");
    host.down(Stop, &resource);
    host.down(Check, &resource);

    host.write("on", "");
    host.up(Probe, &resource);
    resource["script"]["stop"] = json!(["true"]);
    assert_has(&host.failed(Stop, &resource).summary, "still running");
}

#[test]
fn the_daemon_that_it_leaves_is_heard_and_ended() {
    let Some(host) = anywhere() else { return };
    host.script(
        "bin/daemon",
        "echo $$ >pid; until test -e go; do sleep 0.01; done; echo later; exec sleep 600",
    );
    let resource = json!({"script": {"start": host.line("touch on; setsid daemon &"), "check": host.line("test -e on")}});
    host.up(Start, &resource);
    let daemon = host.pid("pid");
    host.write("go", "");
    eventually(|| {
        host.up(Check, &resource);
        host.read("log/shop+my_db@2/main.log") == "later\n"
    });
    std::fs::remove_file(host.path("on")).unwrap();
    assert_has(&host.failed(Check, &resource).summary, "remains");
    host.down(Stop, &resource);
    assert!(!is_running(daemon));
}

#[test]
fn without_a_check_it_runs_until_its_stop_command_works() {
    let Some(host) = anywhere() else { return };
    let resource = json!({"script": {"start": ["true"], "stop": host.line("test -e willing")}});
    host.down(Probe, &resource);
    host.up(Start, &resource);
    assert_eq!(host.failed(Stop, &resource).exit_code, Some(1));
    host.up(Check, &resource);
    host.write("willing", "");
    host.down(Stop, &resource);
    host.down(Check, &resource);
}

#[test]
fn an_init_script_is_read_by_the_codes_of_lsb() {
    let Some(host) = anywhere() else { return };
    let resource = json!({"script": {"lsb": host.path("init")}});
    host.down(Probe, &resource);
    assert_eq!(host.failed(Start, &resource).severity, Severity::Hard);
    host.down(Stop, &resource);

    host.script(
        "init",
        "case $1 in start) echo 0 >code;; stop) echo 3 >code;; status) exit $(cat code);; esac",
    );
    for code in ["1", "2", "3"] {
        host.write("code", code);
        host.down(Probe, &resource);
    }
    host.up(Start, &resource);
    host.write("code", "4");
    host.failed(Check, &resource);
    host.down(Stop, &resource);
    assert_eq!(host.read("code"), "3\n");
}

#[test]
fn a_real_init_script_runs_its_daemon() {
    let Some(host) = isolated(&["/etc/init.d/rsync"]) else { return };
    // The script takes its settings from /etc, which an overlay keeps to this test.
    shell(
        "mkdir /run/upper /run/work; mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work etc /etc",
    );
    shell(
        "echo RSYNC_ENABLE=true >/etc/default/rsync; echo 'pid file = /run/rsyncd.pid' >/etc/rsyncd.conf",
    );
    let resource =
        json!({"script": {"lsb": "/etc/init.d/rsync"}, "check": {"tcp": "127.0.0.1:873"}});
    host.down(Probe, &resource);
    host.up(Start, &resource);
    let daemon = shell("cat /run/rsync.pid").parse().unwrap();
    host.up(Check, &resource);
    host.down(Stop, &resource);
    assert!(!is_running(daemon));
}

#[test]
fn a_check_that_only_waits_for_another_action_says_nothing_of_the_resource() {
    let Some(host) = anywhere() else { return };
    let start = host.line("touch begun; until test -e go; do sleep 0.01; done");
    let resource = json!({"script": {"start": start}, "check": {"timeout": "200ms"}});
    std::thread::scope(|scope| {
        scope.spawn(|| host.up(Start, &resource));
        eventually(|| host.path("begun").exists());
        let failure = host.failed(Check, &resource);
        host.write("go", "");
        assert_has(&failure.summary, "behind an earlier action");
        assert!(failure.inconclusive);
    });
}
