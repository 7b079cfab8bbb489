use drover_lab::{Host, Ledger, OverlapCheck, Postgres};

/// Calls Debian's resource agent with the parameters of the example.
fn pgsql(host: &Host, action: &str) -> Option<i32> {
    let (_, params) = Postgres::service().split_once("params:\n").unwrap();
    let params = params.lines().map_while(|line| line.strip_prefix("        ")?.split_once(": "));
    let env: String = params.map(|(key, value)| format!("OCF_RESKEY_{key}={value} ")).collect();
    let outcome = host.try_run(&format!(
        "OCF_ROOT=/usr/lib/ocf OCF_RESOURCE_INSTANCE=postgres {env} \
         /usr/lib/ocf/resource.d/heartbeat/pgsql {action}"
    ));
    println!("{outcome}");
    outcome.code
}

fn start(host: &Host, postgres: &Postgres) {
    assert_eq!(pgsql(host, "monitor"), Some(7));
    host.run(&format!("fsck.ext4 -p {0}; mount {0} /srv/db", postgres.disk.path));
    for action in ["validate-all", "start", "monitor"] {
        assert_eq!(pgsql(host, action), Some(0), "{action}");
    }
    host.run(&format!("ip address add {}/24 dev eth0", Postgres::ADDRESS));
    drover_lab::run(&format!("ip neighbour flush to {}", Postgres::ADDRESS));
}

lab_test!(the_example_fails_over_by_hand, 2, |lab| {
    let [h1, h2] = ["h1", "h2"].map(|name| &**lab.host(name));
    let postgres = Postgres::prepare(lab);
    let check = OverlapCheck::start(lab, &Postgres::CLAIMS);
    start(h1, &postgres);
    let ledger = Ledger::start();
    let first = Postgres::identity();
    assert!(postgres.disk.is_mounted());

    h1.power_off();
    assert!(!postgres.disk.is_mounted(), "a power cut must release the disk");
    start(h2, &postgres);
    ledger.wait_for_commits();
    assert_eq!(ledger.lost_rows(), [0; 0]);
    assert_ne!(Postgres::identity(), first);
    check.assert_none(&[h1, h2]);

    Postgres::query("delete from ledger where id <= 3");
    assert_ne!(ledger.lost_rows(), [0; 0], "the ledger must notice a lost row");
    assert_eq!((pgsql(h2, "stop"), pgsql(h2, "monitor")), (Some(0), Some(7)));
    h2.run("umount /srv/db");
});
