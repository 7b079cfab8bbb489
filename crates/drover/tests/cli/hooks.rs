//! Hooks around jobs, and after events.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;

fn hook(site: &Site, name: &str, keys: &str, body: &str) -> String {
    let command = site.script(&format!("{name}.sh"), body);
    format!("---\n{{kind: Hook, name: {name}, {keys}, command: {command}}}\n")
}

#[test]
fn a_refusal_names_each_failed_pre_hook_and_changes_nothing() {
    let site = Site::new();
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    h1.apply(&site.service("web", "topology: span"));
    let hooks = [
        ("d", "phase: post", "echo d >>order"),
        (
            "c",
            "phase: pre, timeout: 1s",
            "echo c >>order; echo $$ >hung; echo thinking; await never",
        ),
        ("b", "phase: pre", "echo b >>order"),
        ("a", "phase: pre, run_on: hosts", "echo a >>order; echo busy $DROVER_HOST >&2; exit 9"),
    ];
    h1.apply(
        &hooks
            .map(|(name, keys, body)| hook(&site, name, &format!("on: ['*'], {keys}"), body))
            .concat(),
    );
    site.journal();
    let before = h1.ok("export");
    let output = h1.exits(3, "stop web");
    let refusal = output.split_once("error: a pre-hook refused it").unwrap().1;
    for host in ["h1", "h2"] {
        tells(refusal, &[&format!("a on {host}:"), "code 9", &format!("busy {host}")]);
    }
    tells(refusal, &["c on h1:", "thinking", "nothing was changed"]);
    assert!(!refusal.contains("b on"), "{refusal}");
    assert_eq!(site.take("order"), ["a", "a", "b", "c"]);
    assert!(!is_alive(site.read("hung").trim().parse().unwrap()));
    assert_eq!((h1.ok("export"), site.journal()), (before, vec![]));

    h1.ok("delete hook/a hook/c --yes");
    h1.ok("stop web");
    assert_eq!(site.take("order"), ["b", "d"]);
}

#[test]
fn a_hook_guards_a_service_from_the_stop_of_its_dependency() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(
        &(site.service("db", "")
            + &site.service("app", "after: [db]")
            + &site.service("untold", "orchestrate: no")),
    );
    h1.apply(&hook(&site, "guard", "phase: pre, on: ['service.*'], services: [app]", "false"));
    tells(&h1.exits(3, "stop db"), &["a pre-hook refused it"]);
    tells(&h1.exits(3, "restart untold"), &["not running", "drover start untold"]);
}

#[test]
fn hooks_are_told_the_facts_and_a_post_hook_only_warns() {
    let site = Site::new();
    let h1 = site.found("");
    let dump = "tr '\\0' '\\n' </proc/$$/environ >$DROVER_PHASE.env; cat >$DROVER_PHASE.json";
    h1.apply(
        &(site.service("web", "topology: flex")
            + &hook(&site, "a", "phase: pre, on: [service.scale]", dump)
            + &hook(
                &site,
                "b",
                "phase: post, on: [service.scale]",
                &format!("{dump}; echo oops; false"),
            )
            + &hook(&site, "c", "phase: pre, on: [service.scale], services: [other]", "false")),
    );
    tells(&h1.ok("scale web 0 --why quiet"), &["is done", "warning: b on h1", "oops"]);
    let facts =
        |phase| serde_json::from_str::<Value>(&site.read(&format!("{phase}.json"))).unwrap();
    let pre = facts("pre");
    let post = facts("post");
    let hosts = |key: &str| &post[key]["service/web"]["hosts"];
    assert_eq!([hosts("before"), hosts("after")], [&json!(["h1"]), &json!([])]);
    assert_eq!(pre["before"], post["before"]);
    assert_eq!(pre["proposed"]["service/web"]["spec"], post["after"]["service/web"]["spec"]);

    let variables = site.take("post.env");
    for fact in
        "PHASE=post OPERATION=service.scale OBJECT=web LEADER=h1 WHY=quiet DRY_RUN=false".split(' ')
    {
        assert!(variables.contains(&format!("DROVER_{fact}")), "{fact}: {variables:?}");
    }
    assert!(variables.iter().any(|variable| variable.starts_with("DROVER_CLUSTER=")));
    let is_clean = |text: &String| {
        ["DROVER_", "PATH=", "LANG=", "HOME=", "USER="].iter().any(|start| text.starts_with(start))
    };
    assert!(variables.iter().all(is_clean), "{variables:?}");
}

#[test]
fn a_host_that_is_lost_is_warned_of_and_one_that_is_off_is_skipped() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let keys = "phase: pre, on: [host.freeze, host.thaw], run_on: hosts";
    h1.apply(&hook(&site, "a", keys, "echo $DROVER_HOST >>ran"));
    h1.ok("host freeze h2");
    h2.power_off();
    h1.apply("{kind: Cluster, fail_after: 2s}");
    tells(&h1.ok("host thaw h2"), &["warning: a on h2"]);
    h1.ok("host fence h2 --confirm --yes");
    tells(&h1.ok("host freeze h2"), &["a on h2: skipped, as the host is off"]);
    assert_eq!(site.take("ran"), ["h2"]);
}

#[test]
fn room_is_reserved_while_a_pre_hook_runs() {
    let site = Site::new();
    let h1 = site.found("");
    let keys = "phase: pre, on: [spec.apply], services: [a]";
    h1.apply("{kind: Host, name: h1, capacity: {slots: 1}}");
    h1.apply(&hook(&site, "slow", keys, "touch asked; await go; false"));
    let [a, b] = ["a", "b"].map(|name| site.service(name, "needs: {slots: 1}"));
    let mut first = Running::new(h1.command("apply -f -"), &a);
    site.until_exists("asked");
    let refusal = h1.feed(3, "apply -f -", &b);
    tells(&refusal, &["needs 1 slots"]);
    site.write("go", "");
    first.exits(3);
    h1.apply(&b);
    assert_eq!(site.journal(), ["start b@h1"]);
}

#[test]
fn a_change_of_the_configuration_is_told_even_if_its_job_fails() {
    let site = Site::new();
    let h1 = site.found("");
    h1.apply(&hook(&site, "a", "phase: event, on: [config.changed]", "echo $DROVER_TEXT >>told"));
    let broken = "{kind: Service, name: f, resources: [{name: r, process: {command: [/absent]}}]}";
    tells(&h1.feed(1, "apply -f -", broken), &["the specs are stored", "drover why f"]);
    until("the hook is told", || site.read("told").contains("changed service/f"));
}

#[test]
fn a_webhook_gets_the_event_as_json() {
    if !has_program("curl") {
        return;
    }
    let site = Site::new();
    let h1 = site.found("");
    let server = TcpListener::bind((site.address(1), 0)).unwrap();
    let url = format!("http://{}/hidden-token", server.local_addr().unwrap());
    h1.apply(&format!(
        "- {{kind: Secret, name: chat, data: {{url: {url:?}}}}}
- {{kind: Hook, name: chat, phase: event, on: [job.submitted], url: {{secret: chat/url}}}}"
    ));
    let why = r#"say"hi"\n\\C:\"#;
    h1.ok(&format!("pause --why {why}"));
    server.set_nonblocking(true).unwrap();
    until("the event is posted", || {
        let Ok((stream, _)) = server.accept() else { return false };
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|text| !text.is_empty()).collect();
        tells(&head.join("\n"), &["POST /hidden-token ", "application/json"]);
        let event: Value =
            serde_json::Deserializer::from_reader(reader).into_iter().next().unwrap().unwrap();
        (&stream).write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        event["event"] == "job.submitted" && event["text"].as_str().unwrap().ends_with(why)
    });
    assert!(
        !["export", "events", "job ls"].map(|text| h1.ok(text)).concat().contains("hidden-token")
    );
}
