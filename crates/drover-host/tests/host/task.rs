use drover_model::Action::{Check, Probe, Start, Stop};
use drover_model::{Failure, Outcome};
use serde_json::{Value, json};

use crate::sandbox::*;

fn check_until(host: &Sandbox, resource: &Value, holds: impl Fn(Outcome) -> bool) {
    eventually(|| holds(host.perform(Check, resource)));
}

fn failed_run(host: &Sandbox, resource: &Value) -> Failure {
    match host.perform(Check, resource) {
        Outcome::Ran(Err(failure)) => failure,
        other => panic!("the last run should have failed: {other:?}"),
    }
}

#[test]
fn without_a_schedule_it_runs_once_as_the_start() {
    let Some(host) = anywhere() else { return };
    let resource =
        json!({"task": {"command": host.line("echo run >>trail; echo said; test -e fit")}});
    assert_eq!(host.failed(Start, &resource).exit_code, Some(1));
    host.down(Probe, &resource);
    host.write("fit", "");
    for action in [Start, Start, Check, Probe] {
        host.up(action, &resource);
    }
    host.down(Stop, &resource);
    host.down(Check, &resource);
    assert_eq!((&*host.trail(), &*host.log(&resource)), ("run run", "said\nsaid\n"));
}

#[test]
fn runs_never_overlap_and_the_check_tells_of_the_last_one() {
    let Some(host) = anywhere() else { return };
    let run =
        "echo $$ >>pid; until test -e code; do sleep 0.01; done; echo trouble; exit $(cat code)";
    let resource = json!({"task": {"command": host.line(run), "every": "1ms"}});
    host.down(Check, &resource);
    host.up(Start, &resource);
    check_until(&host, &resource, |_| host.path("pid").exists());
    (0..5).for_each(|_| host.up(Check, &resource));
    assert!(is_running(host.pid("pid")), "there should be just one");

    shell(&format!("cd {}; echo 5 >draft; mv draft code", host.folder.display()));
    check_until(&host, &resource, |outcome| outcome != Outcome::Up);
    let failure = failed_run(&host, &resource);
    assert_eq!(failure.exit_code, Some(5));
    assert_has(&failure.stderr, "trouble");
    host.write("code", "0");
    check_until(&host, &resource, |outcome| outcome == Outcome::Ran(Ok(())));
    host.down(Stop, &resource);
}

#[test]
fn a_run_is_ended_by_its_timeout_and_by_a_stop() {
    let Some(host) = anywhere() else { return };
    let run = host.line("echo $$ >>pids; exec sleep 600");
    let mut resource = json!({"task": {"command": run, "every": "1ms"}});
    let runs = || {
        host.read("pids").lines().map(|pid| is_running(pid.parse().unwrap())).collect::<Vec<_>>()
    };
    host.up(Start, &resource);
    check_until(&host, &resource, |_| runs() == [true]);
    resource["task"]["run_timeout"] = "1ms".into();
    assert_has(&failed_run(&host, &resource).summary, "timed out after 1ms");
    eventually(|| runs() == [false, true]);
    host.down(Stop, &resource);
    assert_eq!(runs(), [false, false]);
}

#[test]
fn the_exit_code_of_a_run_outlasts_the_daemon_that_began_it() {
    let Some(host) = anywhere() else { return };
    let run = host.line("touch began; until test -e go; do sleep 0.01; done; exit 4");
    let resource = json!({"task": {"command": run, "every": "1ms"}});
    let mut earlier = host.in_another_process(|| {
        host.up(Start, &resource);
        check_until(&host, &resource, |_| host.path("began").exists());
    });
    assert!(earlier.wait().unwrap().success());
    host.write("go", "");
    check_until(&host, &resource, |outcome| outcome != Outcome::Up);
    assert_eq!(failed_run(&host, &resource).exit_code, Some(4));
    host.down(Stop, &resource);
}

#[test]
fn cron_runs_it_once_for_the_times_that_have_passed() {
    let Some(host) = anywhere() else { return };
    let resource = json!({"task": {"command": host.step("run"), "cron": "@monthly"}});
    host.up(Start, &resource);
    host.up(Check, &resource);
    assert!(!host.path("run/resources/shop+my_db@2/main/run-task-began").exists());
    // As if it had been started in 1970.
    host.write("run/resources/shop+my_db@2/main/started", "0 0");
    check_until(&host, &resource, |outcome| outcome == Outcome::Ran(Ok(())));
    (0..20).for_each(|_| assert_eq!(host.perform(Check, &resource), Outcome::Ran(Ok(()))));
    host.down(Stop, &resource);
    assert_eq!(host.trail(), "run");
}
