//! `drover ceph` and cephadm's specs, as far as they go without Ceph.

use serde_json::json;

use crate::harness::*;

#[test]
fn cephadm_specs_are_checked_and_planned_before_there_is_a_cluster() {
    let site = Site::new();
    let host = site.found("");
    site.write("ceph.yaml", "service_type: host\nhostname: far\naddr: 192.0.2.9\nlabels: [mon]\n---\nservice_type: mon\nplacement: {label: mon}\n");
    assert_eq!(host.json("validate -f ceph.yaml")["specs"], json!(["host/far", "mon"]));
    tells(
        &host.ok("plan -f ceph.yaml"),
        &["add the host far", "add mon.far on far", "nothing was changed"],
    );
    tells(
        &host.feed(3, "plan -f -", "\nservice_type: mon\nplacement: {label: none}"),
        &["stdin:2", "lose their quorum"],
    );
    tells(
        &host.feed(2, "plan -f -", "service_type: mon\nplacment: {}"),
        &["stdin:2", "did you mean `placement`?"],
    );
    tells(&host.feed(2, "apply -f ceph.yaml -f -", "kind: Service\nname: a"), &["are mixed"]);
    for line in ["apply -f ceph.yaml", "ceph ps", "ceph osd rm 1 --yes"] {
        tells(&host.exits(3, line), &["no Ceph cluster yet", "drover ceph bootstrap"]);
    }

    tells(&host.exits(2, "ceph bootstrap --fsid 12"), &["UUID"]);
    tells(&host.ok("ceph bootstrap --dry-run"), &["deploy mon.h1 on h1", "backend of `ceph orch`"]);
    tells(&host.exits(1, "ceph bootstrap --image /nowhere"), &["is not installed in /nowhere"]);
    assert_eq!(host.json("ceph status")["fsid"], json!(null));
    assert!(!host.ok("export").contains("ceph"));
}
