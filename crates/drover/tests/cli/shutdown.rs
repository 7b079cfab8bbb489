//! A host that shuts down while the cluster has no quorum.

use crate::harness::*;

#[test]
fn without_a_quorum_a_hand_over_stops_the_local_services_in_order() {
    let site = Site::new();
    let h1 = site.found("");
    let h2 = site.join(2, "agent");
    let here = "placement: {hosts: [h2]}";
    let specs = [("db", ""), ("app", "after: [db]"), ("web", "after: [app]")];
    h1.apply(&specs.map(|(name, after)| site.service(name, &format!("{here}\n{after}"))).concat());
    site.journal();
    h1.power_off();

    h2.exits(4, "host hand-over --dry-run --timeout 1s");
    h2.exits(4, "host hand-over h1 --timeout 1s");
    assert_eq!(site.journal(), [""; 0]);
    tells(
        &h2.ok("host hand-over --timeout 5s"),
        &["Nothing runs on h2", "stops its services itself"],
    );
    assert_eq!(site.journal(), ["stop web@h2", "stop app@h2", "stop db@h2"]);

    h1.start_daemon();
    until("the leader knows", || h1.status()["warnings"].to_string().contains("handed their"));
    assert_eq!(site.pid("db@h2"), None);
    h2.power_off();
    h2.boot("second");
    until("all runs again", || site.pid("web@h2").is_some());
}
