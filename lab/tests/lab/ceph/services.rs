//! Each further type of service that this lab can run.

use std::collections::BTreeSet;

use drover_lab::{Ceph, run, wait_until};
use serde_json::Value as Json;

use super::{CORE, DISKS, EXAMPLE, items};

const SPECS: &str = "{service_type: prometheus, placement: {hosts: [h3]}}
---
{service_type: node-exporter, placement: {hosts: [h1, h2]}}
---
{service_type: alertmanager, placement: {count: 2}, spec: {user_data: {default_webhook_urls: ['http://h1:9/x']}}}
---
{service_type: ceph-exporter, placement: {host_pattern: '*'}}
---
{service_type: nfs, service_id: files, placement: {hosts: [h2]}, spec: {port: 12049}}
---
service_type: ingress
service_id: nfs.files
placement: {hosts: [h3]}
spec: {backend_service: nfs.files, virtual_ip: 192.0.2.81/24, frontend_port: 2049, monitor_port: 1968, monitor_password: hunter2}
---
{service_type: rbd-mirror, placement: {hosts: [h3]}, config: {rbd_mirror_concurrent_image_syncs: 3}}
---
{service_type: cephfs-mirror, placement: {hosts: [h3]}}
---
service_type: container
service_id: web
placement: {hosts: [h2]}
spec:
  image: localhost/box
  entrypoint: httpd
  files: {www/index.html: hello}
  volume_mounts: {www: /www}
extra_entrypoint_args: [-f -p 8080 -h /www]";

/// Waits until Prometheus scrapes each target, and prints its errors meanwhile.
/// The target `192.0.2.101:9283` is given as `101:9283`.
fn wait_until_scraped(ends: &[&str]) {
    let mut errors = BTreeSet::new();
    wait_until(&format!("{ends:?} are scraped"), || {
        let answer = run("curl -s http://h3:9095/api/v1/targets || true");
        let answer: Json = serde_json::from_str(&answer).unwrap_or_default();
        let (up, down): (Vec<_>, Vec<_>) =
            items(&answer["data"]["activeTargets"]).partition(|target| target["health"] == "up");
        for target in down {
            let error = format!("{}: {}", target["scrapeUrl"], target["lastError"]);
            if errors.insert(error.clone()) {
                println!("{error}");
            }
        }
        let mut urls = ends.iter().map(|end| format!("http://192.0.2.{end}/metrics"));
        urls.all(|url| up.iter().any(|target| target["scrapeUrl"] == url))
    });
}

lab_test!(monitoring_and_gateways_run_from_their_generated_configs, 3, |lab| {
    let ceph = Ceph::bare(lab, &DISKS[..1]);
    let [h1, h2, h3] = ["h1", "h2", "h3"].map(|text| lab.host(text));
    h2.run("make-image");
    ceph.bootstrap();
    ceph.apply(&format!("{CORE}\n---\n{SPECS}"));

    wait_until_scraped(&["101:9283", "101:9100", "102:9100", "81:1968"]);
    // In Debian sid a standby mgr serves no metrics, so the second one is made active.
    if h1.run("ceph --version").contains("version 20.") {
        h1.run("ceph mgr fail h1");
    }
    wait_until_scraped(&["102:9283"]);
    wait_until("Ceph's figures are stored", || {
        run("curl -s 'http://h3:9095/api/v1/query?query=sum(ceph_osd_up)'").contains("\"3\"]")
    });
    wait_until("so are the counters of each OSD", || {
        run("curl -s 'http://h3:9095/api/v1/query?query=count(ceph_osd_op_w)'").contains("\"3\"]")
    });
    ceph.apply("service_type: node-exporter");
    wait_until_scraped(&["103:9100"]);
    h3.run("promtool check config /run/drover-ceph/prometheus.h3/prometheus.yml");
    h3.run("PASSWORD=x haproxy -c -f /run/drover-ceph/haproxy.nfs.files.h3/haproxy.cfg");
    let manager = ceph.ask("orch ps --daemon-type alertmanager")[0]["hostname"].clone();
    lab.host(manager.as_str().unwrap())
        .run("amtool check-config /run/drover-ceph/alertmanager.*/alertmanager.yml");
    run(
        "curl -sf -u admin:hunter2 http://192.0.2.81:1968/stats; ! curl -sf http://192.0.2.81:1968/stats",
    );
    assert!(
        !h1.run("drover ceph ls --export; drover export; ceph orch ls --export")
            .contains("hunter2")
    );

    // A NULL call to version 4 of NFS, and the reply that accepts it.
    let words =
        "80000028 00000001 00000000 00000002 000186a3 00000004".replace(' ', "") + &"0".repeat(40);
    let reply = run(&format!(
        "exec 3<>/dev/tcp/192.0.2.81/2049; perl -e 'print pack \"H*\", \"{words}\"' >&3; head -c 28 <&3 | od -An -v -tx1 | tr -d ' \n'"
    ));
    assert_eq!(reply, "800000180000000100000001".to_owned() + &"0".repeat(32));
    assert_eq!(run("curl -s http://h2:8080"), "hello");
    ceph.until("service dump", |value| {
        ["rbd-mirror", "cephfs-mirror"].iter().all(|kind| value["services"][kind].is_object())
    });
    assert_eq!(ceph.ask("config get client.rbd-mirror.h3 rbd_mirror_concurrent_image_syncs"), 3);

    h1.run(
        "radosgw-admin realm create --rgw-realm earth --default
        radosgw-admin zonegroup create --rgw-realm earth --rgw-zonegroup west --master --default
        radosgw-admin zone create --rgw-realm earth --rgw-zonegroup west --rgw-zone one --master --default
        radosgw-admin period update --rgw-realm earth --commit",
    );
    for name in ["first", "second"] {
        let pem = run(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=DNS:h2 -keyout - -out $LAB/tls.crt 2>/dev/null; cat $LAB/tls.crt"
        ));
        ceph.apply(&format!(
            "service_type: rgw\nservice_id: tls\nplacement: {{hosts: [h2]}}\nnetworks: [192.0.2.0/24]\n\
             spec: {{rgw_realm: earth, rgw_zone: one, ssl: true, rgw_frontend_ssl_certificate: {pem:?}}}"
        ));
        assert!(run("curl -sf --cacert $LAB/tls.crt https://h2").contains("ListAllMyBuckets"));
    }
    // A gateway serves before it has told the mgr of itself.
    wait_until("the gateway names its zone", || {
        ceph.ask("service dump").to_string().contains(r#""zone_name":"one""#)
    });
    lab.assert_all_spared();
});

lab_test!(a_cluster_runs_from_a_container_image, 3, |lab| {
    let ceph = Ceph::bare(lab, &DISKS[..1]);
    lab.hosts.iter().for_each(|host| _ = host.run("make-ceph-image"));
    ceph.admin.run(&format!("echo '{}' >/tmp/options.conf", Ceph::OPTIONS));
    ceph.job("ceph bootstrap --image localhost/ceph --config /tmp/options.conf");
    let gateway =
        EXAMPLE.split("---\n").find(|part| part.starts_with("service_type: rgw")).unwrap();
    ceph.apply(&format!("{CORE}\n---\n{gateway}"));
    ceph.wait_until_healthy();
    assert_eq!(ceph.ask("orch ls rgw")[0]["status"]["running"], 2);
    for host in &lab.hosts {
        assert_eq!(
            host.run("podman ps --quiet | wc -l"),
            host.run("pgrep -cx 'ceph-(mon|mgr|osd)|radosgw'")
        );
    }
    ceph.job("ceph daemon restart osd.0");
    ceph.wait_until_healthy();
});
