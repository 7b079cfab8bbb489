//! Images of Ceph 18 and 20, which `lab/ceph-images` makes.

use drover_lab::{Ceph, Lab, run};
use serde_json::Value as Json;

use super::upkeep::{meanwhile, write};
use super::{CORE, DISKS, RADOS, count, items, make_pool};
use crate::ssh::assert_tells;

fn with_images(lab: &Lab) -> Ceph<'_> {
    run("test -e /opt/drover-lab/images.version || { echo run lab/ceph-images >&2; exit 1; }
        sed -i '1a export CONTAINERS_STORAGE_CONF=/var/tmp/drover-lab/storage.conf' $LAB/bin/podman");
    let ceph = Ceph::bare(lab, &DISKS[..1]);
    ceph.admin.run(&format!("echo '{}' >/tmp/options.conf", Ceph::OPTIONS));
    ceph
}

lab_test!(a_mgr_that_cannot_load_its_modules_is_explained, 1, |lab| {
    let ceph = with_images(lab);
    let said = ceph.admin.run("drover ceph bootstrap --image localhost/ceph:v18-stock --config /tmp/options.conf --json --detach");
    let job = &serde_json::from_str::<Json>(&said).unwrap()["jobs"][0];
    let outcome =
        drover_lab::wait_within(std::time::Duration::from_secs(300), "the bootstrap ends", || {
            let outcome = ceph.admin.try_run(&format!("drover job wait {job} --timeout 30s"));
            (!outcome.stderr.contains("has not ended in time")).then_some(outcome)
        });
    assert_tells(outcome, 1, &["cannot load its module", "PyO3", "--image"]);
});

lab_test!(an_upgrade_from_18_to_20_keeps_every_object, 3, |lab| {
    let ceph = with_images(lab);
    ceph.job("ceph bootstrap --image localhost/ceph:v18 --config /tmp/options.conf");
    // This module needs another library that cannot load in Debian 13's mgr.
    ceph.admin.run("ceph mgr module disable restful");
    ceph.apply(CORE);
    make_pool(&ceph);
    ceph.wait_until_healthy();
    let check =
        |image: &str| ceph.ask(&format!("orch upgrade check --image localhost/ceph:{image}"));
    let [old, new] = ["v18", "v20"].map(check);
    assert_eq!([&old["up_to_date"], &new["needs_update"]].map(count), [8, 8], "{old} {new}");

    meanwhile(
        || write("rados", &format!("{RADOS} put $name $name")),
        || {
            ceph.job("ceph upgrade start --image localhost/ceph:v20");
            ceph.until("pg stat", |value| count(&value["pg_summary"]["num_pg_by_state"]) == 1);
        },
    );

    println!("{}", ceph.admin.run("ceph health detail; ceph orch ps; wc -l $LAB/rados.sums"));
    let versions = ceph.ask("versions")["overall"].clone();
    assert!(
        versions.as_object().unwrap().keys().all(|line| line.starts_with("ceph version 20.")),
        "{versions}"
    );
    assert_eq!(ceph.ask("osd dump")["require_osd_release"], "tentacle");
    for daemon in items(&ceph.ask("orch ps")) {
        assert!(
            daemon["container_image_id"] == new["target_id"] && daemon["container_id"].is_string(),
            "{daemon}"
        );
    }
    run(&format!(
        "mkdir $LAB/back; cd $LAB/back; test $(wc -l <../rados.sums) -gt 20
        cut -c 67- ../rados.sums | xargs -P 4 -I % {RADOS} get % %
        sha256sum --quiet --check ../rados.sums"
    ));
});
