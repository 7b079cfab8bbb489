use drover_model::Action::{self, *};
use serde_json::{Value, json};

use crate::sandbox::*;

const TRIGGERS: [&str; 6] = ["start", "stop", "promote", "demote", "provision", "unprovision"];

/// A script with every command, each of which leaves its name in the trail.
fn traced(host: &Sandbox) -> Value {
    let mut resource = json!({"script": {"start": host.step("start"), "stop": host.step("stop")}});
    for key in ["boot", "reload", "provision", "unprovision"] {
        resource["commands"][key] = host.step(key);
    }
    for (when, key) in
        ["before", "after"].into_iter().flat_map(|when| TRIGGERS.map(|key| (when, key)))
    {
        resource["commands"][when][key] = host.step(&format!("{when}.{key}"));
    }
    resource
}

#[test]
fn each_runs_at_its_place_in_the_life_cycle() {
    let Some(host) = anywhere() else { return };
    let resource = traced(&host);
    let steps = |action: Action| {
        if action.is_stop() {
            drop(host.down(action, &resource))
        } else {
            host.up(action, &resource)
        }
        host.trail()
    };
    assert_eq!(steps(Provision), "before.provision provision after.provision");
    assert_eq!(steps(Start), "boot before.start start after.start");
    assert_eq!(steps(Start), "", "it runs already");
    assert_eq!(steps(Check), "");
    assert_eq!(steps(Reload), "reload");
    assert_eq!(steps(Stop), "before.stop stop after.stop");
    assert_eq!(steps(Start), "before.start start after.start");
    assert_eq!(steps(Demote), "before.demote before.stop stop after.stop after.demote");
    assert_eq!(steps(Unprovision), "before.unprovision unprovision after.unprovision");

    std::fs::remove_dir_all(host.path("run")).unwrap();
    assert_eq!(steps(Start), "boot before.start start after.start");
}

#[test]
fn only_a_failure_before_an_action_that_is_no_stop_prevents_it() {
    let Some(host) = anywhere() else { return };
    let mut resource = traced(&host);
    let failing = host.line("echo no luck with $PASSWORD >&2; exit 3");
    resource["script"]["env"] = json!({"PASSWORD": {"secret": "db/password"}});
    let with = |pointer: &str| {
        let mut resource = resource.clone();
        *resource.pointer_mut(&format!("/commands/{pointer}")).unwrap() = failing.clone();
        resource
    };
    assert_has(&host.failed(Start, &with("boot")).summary, "its boot command failed");
    let failure = host.failed(Start, &with("before/start"));
    assert_eq!((failure.exit_code, &*failure.stderr), (Some(3), "no luck with ***\n"));
    assert_eq!(host.trail(), "boot", "a boot command that failed is still due");
    host.failed(Provision, &with("before/provision"));
    host.failed(Promote, &with("before/promote"));
    assert_eq!(host.trail(), "");

    host.up(Start, &with("after/start"));
    host.down(Stop, &with("before/stop"));
    host.down(Stop, &with("after/stop"));
    assert_eq!(host.trail(), "before.start start stop after.stop before.stop stop");
    assert_has(&host.log(&resource), "no luck with ***\ndrover: its after.stop command failed");
}

#[test]
fn a_trigger_that_hangs_leaves_time_for_the_stop() {
    let Some(host) = anywhere() else { return };
    let mut resource = traced(&host);
    resource["timeout"] = json!({"stop": "4s"});
    resource["commands"]["before"]["stop"] = json!(["sleep", "600"]);
    resource["commands"]["after"]["stop"] = json!(["sleep", "600"]);
    host.down(Stop, &resource);
    assert_eq!(host.trail(), "stop");
}

#[test]
fn a_provision_leaves_nothing_running() {
    let Some(host) = anywhere() else { return };
    let provision = host.line("sleep 600 & echo $! >pid");
    host.up(
        Provision,
        &json!({"script": {"start": ["true"]}, "commands": {"provision": provision}}),
    );
    assert!(!is_running(host.pid("pid")));
}

#[test]
fn a_promotion_has_its_triggers_and_a_migration_those_of_a_start() {
    let Some(host) = anywhere() else { return };
    let agent = "test $1 = monitor && exit $(cat code); echo $1 $(cat conf) >>trail
        if test $1 = promote; then echo 8; else echo 0; fi >code";
    host.script("resource.d/test/Agent", agent);
    host.write("code", "0");
    let resource = json!({
        "ocf": {"agent": "test:Agent"},
        "role": "promotable",
        "commands": traced(&host)["commands"],
        "files": [{"path": host.path("conf"), "content": "written"}],
    });
    host.up(MigrateFrom, &resource);
    assert_eq!(host.trail(), "before.start migrate_from written after.start");
    host.up(Promote, &resource);
    assert_eq!(host.trail(), "before.promote promote written after.promote");
    host.down(Demote, &resource);
    assert_eq!(host.trail(), "before.demote demote written after.demote");
    assert!(host.path("conf").exists());
}
