//! Planned and unplanned work on a cluster that is being written to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use drover_lab::{Ceph, Cluster, Host, Lab, run};
use serde_json::Value as Json;

use super::{DISKS, EXAMPLE, RADOS, S3, count, items, with_s3};
use crate::ssh::assert_tells;

const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Calls `tick` twice a second or so, for as long as `work` takes.
pub fn meanwhile(mut tick: impl FnMut() + Send, work: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                tick();
                thread::sleep(Duration::from_millis(500));
            }
        });
        let _raise = Raise(&is_over);
        work();
    });
}

/// Only the objects whose write was acknowledged get a line in `STORE.sums`.
pub fn write(store: &str, put: &str) {
    run(&format!(
        "cd $LAB; name={store}-$(date +%s%N); head -c 64K /dev/urandom >$name
        ! timeout 100 {put} 2>/dev/null || sha256sum $name >>{store}.sums; rm $name"
    ));
}

fn acknowledged() -> [usize; 2] {
    ["rados", "s3"].map(|text| {
        run(&format!("touch $LAB/{text}.sums; wc -l <$LAB/{text}.sums")).parse().unwrap()
    })
}

/// Checks that writes get through after it, and that no placement group is inactive for long.
fn planned(ceph: &Ceph, what: &str, work: impl FnOnce()) {
    let mut active = BTreeMap::new();
    let mut longest = Duration::ZERO;
    let mut looks = 0;
    let look = || {
        let text = run(
            "timeout 20 ceph --conf $LAB/client.conf --keyring $LAB/client.keyring --format=json pg dump pgs_brief 2>/dev/null || true",
        );
        let dump: Json = serde_json::from_str(&text).unwrap_or_default();
        for group in items(&dump["pg_stats"]) {
            let since = active.entry(group["pgid"].to_string()).or_insert(Instant::now());
            let state = group["state"].to_string();
            longest = longest.max(since.elapsed());
            if state.contains("active") && !state.contains("stale") {
                *since = Instant::now();
            }
            looks += 1;
        }
    };
    meanwhile(look, || {
        work();
        ceph.wait_until_healthy();
    });
    println!("{what}: no placement group went unseen as active for over {longest:.1?}");
    assert!(looks > 0 && longest < LONGEST_OUTAGE, "{what}: {longest:?}");
    assert_writes_go_on();
}

fn assert_writes_go_on() {
    let before = acknowledged();
    drover_lab::wait_until("both clients write again", || {
        acknowledged().iter().zip(before).all(|(now, then)| *now > then)
    });
}

fn osds_on(ceph: &Ceph, host: &str) -> Vec<Json> {
    items(&ceph.ask("osd metadata")).filter(|value| value["hostname"] == host).cloned().collect()
}

fn replace_an_osd(ceph: &Ceph, host: &Host) {
    let [old, neighbour] = &osds_on(ceph, &host.name)[..] else { panic!("two OSDs expected") };
    let id = &old["id"];
    let path = old["bluestore_bdev_partition_path"].as_str().unwrap();
    let entry = |id: &Json| {
        items(&ceph.ask("osd dump")["osds"]).find(|value| value["osd"] == *id).unwrap().clone()
    };
    let before = entry(id);
    let beside = entry(&neighbour["id"]);
    assert_eq!(old["bluefs_db_devices"], neighbour["bluefs_db_devices"]);

    ceph.job(&format!("ceph osd rm {id} --replace --zap"));
    assert!(entry(id)["state"].to_string().contains("destroyed"));
    // This stands for a new disk in the slot. Nobody asks for the OSD.
    ceph.admin.run(&format!("drover disk release {} {path}", host.name));
    ceph.until("osd dump", |other| {
        items(&other["osds"])
            .any(|value| value["osd"] == *id && value["up"] == 1 && value["in"] == 1)
    });

    // Until each primary has reported, Ceph's status shows the groups as clean without the new OSD.
    ceph.until(&format!("pg ls-by-osd {id}"), |reported| {
        let held = &ceph.ask(&format!("osd df osd.{id}"))["nodes"][0]["pgs"];
        *held != 0 && *held == count(&reported["pg_stats"])
    });

    assert_ne!(entry(id)["uuid"], before["uuid"]);
    let new = ceph.ask(&format!("osd metadata {id}"));
    assert_eq!(new["bluefs_db_partition_path"], old["bluefs_db_partition_path"]);
    assert_eq!(entry(&neighbour["id"])["up_from"], beside["up_from"], "its neighbour restarted");
}

fn upgrade(lab: &Lab, ceph: &Ceph) {
    run(
        "mkdir -p $LAB/next/bin; cp /usr/bin/{ceph,ceph-*,radosgw} $LAB/next/bin; ln -s /usr/share $LAB/next",
    );
    let prefix = run("echo $LAB/next");
    ceph.admin.run(&format!("ceph orch upgrade start --image {prefix}"));
    ceph.until("orch upgrade status", |value| {
        value["services_complete"].to_string().contains("mgr")
    });

    ceph.admin.run("ceph osd set noscrub");
    let paused = ceph.until("orch upgrade status", |value| value["is_paused"] == true);
    assert!(paused["message"].to_string().contains("OSDMAP_FLAGS"), "{paused}");
    ceph.admin.run("ceph osd unset noscrub; ceph orch upgrade resume");
    ceph.until("fs get home", |value| value["mdsmap"]["max_mds"] == 1);
    ceph.wait_for_upgrade();

    let jobs: Json = serde_json::from_str(&ceph.admin.run("drover job ls --json")).unwrap();
    let subjects = items(&jobs).filter_map(|value| {
        value["subject"].as_str()?.strip_prefix("ceph upgrade ")?.split_once('.')
    });
    let mut order: Vec<_> = subjects.map(|entry| entry.0).collect();
    order.dedup();
    assert_eq!(order, ["mgr", "mon", "crash", "osd", "mds", "rgw"]);
    for host in &lab.hosts {
        let programs = host.run("for pid in $(pgrep -x 'ceph-(mon|mgr|osd|mds)|radosgw'); do readlink /proc/$pid/exe; done");
        assert!(
            programs.lines().count() >= 3 && programs.lines().all(|line| line.starts_with(&prefix)),
            "{programs}"
        );
    }
    assert_eq!(ceph.ask("fs get home")["mdsmap"]["max_mds"], 2);
}

lab_test!(every_object_outlasts_a_new_disk_maintenance_a_power_cut_and_an_upgrade, 3, |lab| {
    let specs = EXAMPLE
        .replace("size: \"4G\"", "size: 4G\n  db_devices: {size: 3G}")
        .replace("count: 1", "count: 3");
    let ceph = with_s3(lab, &(specs + "---\nservice_type: crash"));
    ceph.admin.run("ceph fs volume create home --placement 3; ceph fs set home max_mds 2");
    ceph.until("fs get home", |value| count(&value["mdsmap"]["in"]) == 2);
    ceph.wait_until_healthy();
    let work = || {
        assert_writes_go_on();
        planned(&ceph, "replacement", || replace_an_osd(&ceph, lab.host("h2")));
        planned(&ceph, "maintenance", || {
            ceph.admin.run("ceph orch host maintenance enter h3");
            assert_eq!(lab.host("h3").try_run("pgrep '^ceph-|radosgw'").code, Some(1));
            assert_eq!(ceph.ask("osd dump").to_string().matches("\"noout\"").count(), 2);
            let other = format!("drover stop ceph/osd.{}", osds_on(&ceph, "h2")[0]["id"]);
            assert_tells(ceph.admin.try_run(&other), 3, &["unsafe to stop"]);
            lab.host("h3").power_off();
            assert_writes_go_on();
            lab.host("h3").power_on();
            Cluster::wait_on(ceph.admin, "h3 is back", |status| {
                status.host_is(lab.host("h3"), "up").then_some(())
            });
            ceph.admin.run("ceph orch host maintenance exit h3");
        });

        let cluster = Cluster::of(lab);
        let address = "ceph/address.rgw.s3.0";
        let holder = cluster.settle(address).1;
        holder.power_off();
        cluster.wait_for_takeover(address, holder);
        assert_writes_go_on();
        holder.power_on();
        ceph.wait_until_healthy();

        planned(&ceph, "upgrade", || upgrade(lab, &ceph));
    };
    let to_rados = || write("rados", &format!("{RADOS} put $name $name"));
    meanwhile(to_rados, || meanwhile(|| write("s3", &format!("{S3} put $name s3://data")), work));

    println!("objects written by rados and S3: {:?}", acknowledged());
    run(&format!(
        "mkdir $LAB/back; cd $LAB/back; {S3} get --recursive s3://data/
        cut -c 67- ../rados.sums | xargs -P 4 -I % {RADOS} get % %
        sha256sum --quiet --check ../rados.sums ../s3.sums"
    ));
    let crashes = ceph.ask("crash ls");
    assert!(items(&crashes).all(|crash| crash["mgr_module"] != "drover"), "{crashes}");
});

lab_test!(options_that_only_a_first_map_reads_take_effect, 1, |lab| {
    let ceph = Ceph::bare(lab, &DISKS[..1]);
    let options = "[global]\nosd crush chooseleaf type = 0\nmon_osd_nearfull_ratio = .75";
    ceph.admin.run(&format!("echo '{options}' >/tmp/options.conf"));
    ceph.job("ceph bootstrap --config /tmp/options.conf");
    assert_eq!(ceph.ask("osd dump")["nearfull_ratio"], 0.75);
    assert_eq!(ceph.ask("osd crush rule dump")[0]["steps"][1]["type"], "osd");
});
