//! The checks of hosts, and `placement.where`.

use crate::harness::*;

#[test]
fn a_failed_check_is_shown_outlasts_the_daemon_and_steers_new_work() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let file = site.path("san");
    h1.apply(&format!(
        "{{kind: Host, name: h1, checks: [{{name: san, path: {file:?}, interval: 200ms, remedy: call storage}}]}}"
    ));
    let is_sick = || h1.ok("host ls").contains("up (sick)");
    until("h1 is sick", is_sick);
    tells(&h1.exits(3, "doctor"), &["h1 fails its check san: cannot read", "call storage"]);
    h1.restart_daemon();
    ["h1", "h2"].into_iter().for_each(|name| h1.until_up(name));
    h1.apply(&site.service("web", "placement: {hosts: [h1, h2]}"));
    assert_eq!(h1.hosts_of("web"), ["h2"]);
    tells(&h1.ok("why web"), &["it fails its check san"]);
    tells(&h1.exits(3, "move web --to h1 --yes"), &["h1: it fails its check san"]);
    // With no other host, a sick one still serves.
    h1.apply(&site.service("pinned", "placement: {hosts: [h1]}"));

    site.write("san", "");
    until("h1 is well", || !is_sick());
    assert_eq!(h1.ok("events").matches("its check san").count(), 2);
}

#[test]
fn a_rule_reads_attributes_and_a_mistake_in_it_has_its_line() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let spec = site.service("web", "placement: {where: pingd >= 1000}");
    tells(
        &h1.feed(3, "apply -f -", &spec),
        &["does not meet `pingd >= 1000`, as pingd is not set"],
    );
    h1.ok("attribute set h2 pingd 1000");
    h1.apply(&spec);
    assert_eq!(h1.hosts_of("web"), ["h2"]);

    let misspelt = spec.replace(">=", "=");
    tells(&h1.feed(2, "apply -f -", &misspelt), &[":4:", "`=` is no operator", "write one like"]);
    let named = "kind: Cluster\nchecks: [{name: gateway, ping: [router]}]";
    tells(&h1.feed(2, "apply -f -", named), &[":2:", "`router` is not an address"]);
}
