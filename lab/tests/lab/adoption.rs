//! What runs without Drover is taken over as it is.

use drover_lab::{Cluster, Database, Postgres, stays};

use crate::QUIET;

const CIB: &str = include_str!("../../../examples/import/cib.xml");
const BY_HAND: &str = "export OCF_ROOT=/usr/lib/ocf
agent() {
    name=$1; shift
    env OCF_RESOURCE_INSTANCE=$name $(printf 'OCF_RESKEY_%s ' \"$@\") \\
        $OCF_ROOT/resource.d/heartbeat/$name start </dev/null >>/var/log/by-hand.log 2>&1
}
agent Filesystem device=/dev/disk/by-id/wwn-0x5000c500a1b2c3d4 directory=/srv/db fstype=ext4
agent pgsql pgctl=/usr/lib/postgresql/15/bin/pg_ctl pgdata=/srv/db/data \\
    socketdir=/run/postgresql logfile=/var/log/postgresql/db.log
agent IPaddr2 ip=192.0.2.50 cidr_netmask=24";

lab_test!(postgres_is_adopted_from_a_cib_and_then_fails_over, 3, |lab| {
    let cluster = Cluster::form(lab);
    let h1 = lab.host("h1");
    let old = lab.host("h2");
    let database = Database::start_by(lab, || _ = old.run(BY_HAND));
    database.wait_for_commits();
    let server = Postgres::identity();

    h1.run(&format!("drover import pacemaker - --strict >/tmp/db.yaml <<'EOF'\n{CIB}EOF"));
    h1.run("drover apply --adopt -f /tmp/db.yaml");
    cluster.fence_with_power_strip();
    assert_eq!(cluster.settle("db").1.name, old.name, "it moved to the host that it prefers");
    stays("the server is untouched", QUIET / 2, || Postgres::identity() == server);

    old.power_off();
    let new = cluster.wait_for_takeover("db", old);
    database.assert_sound(&[old, new]);
    lab.assert_spared(lab.others(old));
});
