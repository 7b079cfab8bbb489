//! A cluster that is stretched over two sites, with a mon at a third to break ties.

use drover_lab::Ceph;

use super::{DISKS, count, items};

const PLACES: &str = "{h1: [datacenter=east, rack=a], h2: [datacenter=west], h3: [datacenter=far], h4: [datacenter=west, rack=b]}";
/// Ceph 16 needs the sizes, and later releases ignore them.
const RULE: &str = "rule stretch {
    id 9
    type replicated
    min_size 1
    max_size 10
    step take default
    step choose firstn 0 type datacenter
    step choose firstn 2 type osd
    step emit
}";

fn mons_on(hosts: &str) -> String {
    format!("{{service_type: mon, placement: {{hosts: [{hosts}]}}, crush_locations: {PLACES}}}")
}

fn place_of(ceph: &Ceph, mon: &str) -> String {
    let map = ceph.ask("mon dump");
    items(&map["mons"]).find(|own| own["name"] == mon).unwrap()["crush_location"].to_string()
}

lab_test!(a_mon_joins_a_stretched_cluster_and_keeps_its_place, 4, |lab| {
    let ceph = Ceph::bare(lab, &DISKS[..2]);
    ceph.bootstrap();
    ceph.apply(&format!(
        "{}\n---\n{{service_type: osd, service_id: all, placement: {{hosts: [h1, h2]}}, data_devices: {{all: true}}}}",
        mons_on("h1, h2, h3")
    ));
    ceph.admin.run(&format!(
        "cd /tmp
        for site in east west; do ceph osd crush add-bucket $site datacenter root=default; done
        ceph osd crush move h1 datacenter=east; ceph osd crush move h2 datacenter=west
        ceph osd getcrushmap | crushtool --decompile - >crush.txt
        echo '{RULE}' >>crush.txt
        crushtool --compile crush.txt -o crush.bin; ceph osd setcrushmap -i crush.bin
        ceph mon set election_strategy connectivity
        ceph mon enable_stretch_mode h3 stretch datacenter"
    ));
    ceph.until("mon dump", |map| map["stretch_mode"] == true);

    ceph.apply(&mons_on("h1, h2, h3, h4"));
    let assert_placed = || {
        ceph.until("quorum_status", |status| count(&status["quorum_names"]) == 4);
        for (mon, site) in [("h1", "east"), ("h4", "west")] {
            let place = place_of(&ceph, mon);
            assert!(place.contains(site) && place.contains("rack"), "{mon} is in {place}");
        }
    };
    assert_placed();

    // These restarts bypass the orchestrator, which would set a lost location again.
    for mon in ["h1", "h4"] {
        ceph.job(&format!("restart ceph/mon.{mon}"));
        assert_placed();
    }
    lab.assert_all_spared();
});
