//! OCF agents that run on several hosts: what they are told, and what they may ask.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// Writes the agent `test:Agent`, which runs in the site's folder. Call it before any daemon starts.
fn agent(site: &Site, body: &str) {
    let name = "ocf/resource.d/test/Agent";
    site.write(
        name,
        &format!("#!/bin/bash\ncd {:?} || exit\nhere=$DROVER_HOST\n{body}\n", site.path("")),
    );
    fs::set_permissions(site.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn service(keys: &str, resource_keys: &str) -> String {
    format!(
        "{{kind: Service, name: db, {keys}, resources: [{{name: main, ocf: {{agent: 'test:Agent'}}, {resource_keys}}}]}}"
    )
}

const SWITCH: &str = "case $1 in start) touch on-$here;; stop) rm -f on-$here;; monitor) test -e on-$here || exit 7;; esac";

#[test]
fn a_question_without_an_answer_ends_the_action() {
    let site = Site::new();
    let ask = "[[ $1 != start ]] || { answer=$(eval \"$(<question)\" 2>/dev/null); touch acted; }";
    agent(&site, &format!("{ask}\n{SWITCH}"));
    let h1 = site.found("");
    for (wrapper, question) in [
        ("", "crm_simulate -Ls"),
        ("", "crm_mon --no-such-option"),
        ("setsid --wait", "cibadmin -Q --xpath //constraints"),
    ] {
        site.write("question", &format!("{wrapper} {question}"));
        let said = h1.feed(1, "apply -f -", &service("topology: failover", ""));
        tells(&said, &["test:Agent start was ended", question]);
        assert!(!site.path("acted").exists(), "the agent went on after `{question}`");
        h1.ok("delete db --yes");
    }
    site.write("question", "crm_attribute -l reboot -n absent -G");
    h1.apply(&service("topology: failover", ""));
    assert!(site.path("acted").exists());
}

#[test]
fn an_agent_can_report_its_resource_as_failed() {
    let site = Site::new();
    let fail = "rm fail 2>/dev/null && crm_resource --fail --resource $OCF_RESOURCE_INSTANCE";
    agent(&site, &format!("echo $1 >>calls; {fail}\n{SWITCH}"));
    let h1 = site.found("");
    h1.apply(&service("topology: failover", "check: {interval: 100ms}"));
    site.take("calls");
    site.write("fail", "");
    until("it has been restarted", || site.read("calls").contains("start"));
    tells(&site.read("calls"), &["stop", "start"]);
}

#[test]
fn clones_are_told_their_count_and_find_each_other() {
    let site = Site::new();
    // This is how `rabbitmq-cluster` finds the nodes to join.
    let join = r#"[[ $1 != start ]] || {
    peers=$(cibadmin -Q --xpath "//node_state[@crmd='online']//nvpair[@name='node-$OCF_RESOURCE_INSTANCE']" | sed -n 's/^.*value=.\(.*\)".*$/\1/p')
    echo $OCF_RESKEY_CRM_meta_clone_max: $(wc -w <<<$peers) >>joined
    crm_attribute -N $here -l reboot --name node-$OCF_RESOURCE_INSTANCE -v rabbit@$here
}"#;
    agent(&site, &format!("{join}\n{SWITCH}"));
    let agents = site.path("ocf/resource.d/test");
    fs::rename(agents.join("Agent"), agents.join("rabbitmq-cluster")).unwrap();
    let h1 = site.found("");
    let _others = [2, 3].map(|number| site.join(number, "agent"));
    h1.apply(&service("topology: span", "").replace("Agent", "rabbitmq-cluster"));
    assert_eq!(site.take("joined"), ["3: 0", "3: 1", "3: 2"]);
}

/// It learns of the primary at its start and from the notice of a promotion, as `redis` does.
const REPLICA: &str = r#"
case $1 in
start)
    echo $OCF_RESKEY_CRM_meta_notify_master_uname >follows-$here
    while [[ -e slow-$here ]]; do touch waiting-$here; sleep 0.02; done
    echo 0 >role-$here; crm_master --lifetime forever --update 5 ;;
promote) echo 8 >role-$here ;;
demote) [[ -e role-$here ]] || exit 7; echo 0 >role-$here ;;
notify) [[ $OCF_RESKEY_CRM_meta_notify_type-$OCF_RESKEY_CRM_meta_notify_operation != post-promote ]] || {
    echo $OCF_RESKEY_CRM_meta_notify_promote_uname >follows-$here
    crm_resource -r $OCF_RESOURCE_INSTANCE --locate >located-$here
} ;;
stop) rm -f role-$here ;;
monitor) exit $(cat role-$here || echo 7) ;;
esac"#;

#[test]
fn a_crashed_primary_is_replaced_while_it_restarts_and_then_follows_its_successor() {
    let site = Site::new();
    agent(&site, REPLICA);
    let h1 = site.found("");
    let _h2 = site.join(2, "agent");
    let keys = "topology: promotable, replicas: 2, placement: {hosts: [h1, h2]}";
    h1.apply(&service(keys, "role: promotable, check: {interval: 100ms}"));
    assert_eq!([site.read("role-h1"), site.read("follows-h2")], ["8\n", "h1\n"]);

    site.write("slow-h1", "");
    fs::remove_file(site.path("role-h1")).unwrap();
    site.until_exists("waiting-h1");
    until("h2 is the primary", || site.read("role-h2") == "8\n" && h1.hosts_of("db") == ["h2"]);
    fs::remove_file(site.path("slow-h1")).unwrap();
    until("both are up", || h1.hosts_of("db").len() == 2);
    assert_eq!(site.read("follows-h1"), "h2\n");
    tells(&site.read("located-h1"), &["running on: h1\n", "running on: h2 Master\n"]);
}
