//! Real Ceph clusters.

mod adoption;
mod orch;
mod releases;
mod services;
mod stretch;
mod upkeep;

use drover_lab::{Ceph, Lab, run};
use serde_json::Value as Json;

const EXAMPLE: &str = include_str!("../../../../examples/ceph.yaml");
/// The example takes the first two.
const DISKS: [(&str, u32); 4] = [("a", 4096), ("b", 4096), ("db", 3072), ("spare", 5120)];
/// Clients run outside the hosts, so that they outlive any.
const RADOS: &str = "rados --conf $LAB/client.conf --keyring $LAB/client.keyring --pool data";
const S3: &str = "s3cmd --config /dev/null --no-ssl --host 192.0.2.80 --host-bucket 192.0.2.80 \
                  --access_key lab --secret_key secret --quiet";
/// Three mons, two mgrs, and one OSD on each host.
const CORE: &str = "{service_type: mon, placement: {hosts: [h1, h2, h3]}}
---
{service_type: mgr, placement: {hosts: [h1, h2]}}
---
{service_type: osd, service_id: one, placement: {hosts: [h1, h2, h3]}, data_devices: {size: 4G, limit: 1}}";

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn count(json: &Json) -> usize {
    items(json).count()
}

fn make_pool(ceph: &Ceph) {
    ceph.admin.run(
        "ceph osd pool create data 16; ceph osd pool application enable data lab
        cp /etc/ceph/ceph.conf $LAB/client.conf
        cp /etc/ceph/ceph.client.admin.keyring $LAB/client.keyring",
    );
}

/// A cluster from those specs, with the pool `data` and the bucket `data`.
fn with_s3<'a>(lab: &'a Lab, specs: &str) -> Ceph<'a> {
    let ceph = Ceph::bare(lab, &DISKS);
    ceph.bootstrap();
    // At each start the mgr of sid writes a crash report for most of Ceph's own modules, which `crash` posts.
    if specs.contains("service_type: crash")
        && ceph.admin.run("ceph --version").contains("version 20.")
    {
        ceph.admin.run("ceph health mute RECENT_MGR_MODULE_CRASH --sticky");
    }
    ceph.apply(specs);
    make_pool(&ceph);
    ceph.admin.run(
        "radosgw-admin user create --uid lab --display-name lab --access-key lab --secret secret",
    );
    run(&format!("{S3} mb s3://data"));
    ceph.wait_until_healthy();
    ceph
}

lab_test!(one_spec_file_makes_a_healthy_cluster, 3, |lab| {
    let ceph = with_s3(lab, EXAMPLE);
    let status = ceph.ask("status");
    assert_eq!(count(&status["quorum"]), 3);
    assert_eq!(status["mgrmap"]["num_standbys"], 1);
    assert_eq!(status["osdmap"]["num_up_osds"], 6);
    assert_eq!(count(&ceph.ask("fs dump")["standbys"]), 1);
    let served =
        run("curl -s http://192.0.2.80:1967/metrics | grep -c '^haproxy_server_status.*\"UP\"} 1'");
    assert_eq!(served, "2");

    run(&format!(
        "cd $LAB; head -c 5M /dev/urandom >object
        {RADOS} put object object; {RADOS} get object from-rados; cmp object from-rados
        {S3} put object s3://data; {S3} get s3://data/object from-s3; cmp object from-s3"
    ));

    // Each daemon has a key of its own, and only a labelled host has the admin's.
    let keys = ceph.ask("auth ls");
    let gateways = items(&keys["auth_dump"])
        .filter(|value| value["entity"].as_str().unwrap().starts_with("client.rgw.s3."));
    assert_eq!(gateways.map(|value| &value["caps"]["mon"]).collect::<Vec<_>>(), ["allow rw"; 2]);
    assert_eq!(lab.host("h2").run("ls -A /etc/ceph"), "");
    assert_eq!(ceph.admin.run("grep -o v2: /etc/ceph/ceph.conf | wc -l"), "3");
    assert_eq!(ceph.ask("orch status")["backend"], "drover");
    let again = ceph.admin.run(&format!("drover plan -f - <<'END'\n{EXAMPLE}\nEND"));
    assert!(!again.contains("add") && !again.contains("remove"), "{again}");
    lab.assert_all_spared();
});
