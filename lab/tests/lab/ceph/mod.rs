//! Real Ceph clusters.

use drover_lab::Ceph;

lab_test!(scratch, 3, |lab| {
    let _ceph = Ceph::bare(lab, &[("a", 4096), ("b", 4096), ("db", 3072), ("spare", 5120)]);
    lab.hosts[0].run(&format!("echo '{}' >/tmp/options.conf; touch $LAB/ready", Ceph::OPTIONS));
    while !std::path::Path::new("/var/tmp/drover-lab/end").exists() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
});
