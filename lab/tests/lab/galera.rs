//! MariaDB Galera under the stock agent, where every copy is a primary.

use drover_lab::{Cluster, Host, Lab, stays, wait_until};

use crate::QUIET;

const EXAMPLE: &str = include_str!("../../../examples/galera.yaml");

fn ask(host: &Host, sql: &str) -> Option<String> {
    let outcome = host.try_run(&format!("mariadb --batch --skip-column-names -e \"{sql}\""));
    outcome.succeeded().then(|| outcome.output())
}

/// Waits until these hosts are one cluster, and each has these rows.
#[track_caller]
fn wait_for_cluster(hosts: &[&Host], rows: &str) {
    let size = "select variable_value from information_schema.global_status \
                where variable_name = 'wsrep_cluster_size'";
    for host in hosts {
        wait_until(&format!("{} is one of {}", host.name, hosts.len()), || {
            ask(host, size) == Some(hosts.len().to_string())
                && ask(host, "select group_concat(id order by id) from lab.t").as_deref()
                    == Some(rows)
        });
    }
}

fn wait_until_up(lab: &Lab) {
    Cluster::wait_on(&lab.hosts[0], "all copies are up", |status| {
        let copies = &status.service_in("galera", "up")?.instances;
        (copies.iter().filter(|copy| copy.state == "up").count() == 3).then_some(())
    });
}

lab_test!(every_copy_takes_writes_and_the_newest_founds_the_cluster_again, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let all @ [h1, h2, h3] = ["h1", "h2", "h3"].map(|name| &**lab.host(name));
    // The package does this on a real host.
    all.iter().for_each(|host| _ = host.run("mariadb-install-db --user=mysql --skip-test-db"));
    cluster.apply(EXAMPLE);
    ask(h1, "create database lab; create table lab.t (id int primary key)").unwrap();
    let insert =
        |host: &Host, row: u8| ask(host, &format!("insert into lab.t values ({row})")).unwrap();
    all.iter().zip(1..).for_each(|(host, row)| _ = insert(host, row));
    wait_for_cluster(&all, "1,2,3");

    h2.run("pkill -KILL -x mysqld_safe || true; pkill -KILL -x mariadbd");
    wait_for_cluster(&all, "1,2,3");
    wait_until_up(lab);

    // The agent would pick the last of equals, so that one is left behind.
    h3.run("sync; drover host maintenance enter h3 --yes");
    wait_for_cluster(&[h1, h2], "1,2,3");
    insert(h1, 4);
    wait_for_cluster(&[h1, h2], "1,2,3,4");
    all.iter().for_each(|host| host.freeze());
    all.iter().for_each(|host| host.power_off());
    all.iter().for_each(|host| host.power_on());
    Cluster::wait_on(h1, "the cluster is back", |status| status.host_is(h2, "up").then_some(()));
    stays("none founds a cluster without knowing the third", QUIET * 4, || {
        all.iter().all(|host| ask(host, "select 1").is_none())
    });
    h1.run("drover host maintenance exit h3");
    wait_for_cluster(&all, "1,2,3,4");
    wait_until_up(lab);

    h1.run("drover stop galera");
    all.iter().for_each(|host| _ = host.run("! pgrep -x mariadbd"));
    h1.run("drover start galera");
    wait_for_cluster(&all, "1,2,3,4");
});
