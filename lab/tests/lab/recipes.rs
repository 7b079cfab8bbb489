//! The examples that replicate Redis and MariaDB through `commands`.

use drover_lab::{Cluster, Host, Lab, Link, wait_until};

struct Recipe {
    example: &'static str,
    service: &'static str,
    /// The shell line that stores `$n` on the primary, and returns once a replica has it.
    write: &'static str,
    /// The shell line that prints what is stored, in order.
    read: &'static str,
    /// The shell line that stores what no replica will get.
    diverge: &'static str,
    program: &'static str,
}

const REDIS: Recipe = Recipe {
    example: include_str!("../../../examples/redis.yaml"),
    service: "cache",
    write: r#"[[ $(printf 'sadd ledger %s\nwait 1 9000\n' $n | REDISCLI_AUTH=change-me redis-cli -h $HOSTNAME | tail -1) -ge 1 ]]"#,
    read: "REDISCLI_AUTH=change-me redis-cli -h $HOSTNAME sort_ro ledger",
    diverge: "REDISCLI_AUTH=change-me redis-cli -h $HOSTNAME <<<$'sadd ledger 999\nsave'",
    program: "redis-server",
};

const MARIADB: Recipe = Recipe {
    example: include_str!("../../../examples/mariadb.yaml"),
    service: "sql",
    write: r#"mariadb --socket /srv/sql/socket -e "create database if not exists shop; create table if not exists shop.ledger (n int); insert into shop.ledger values ($n)""#,
    read: "mariadb --socket /srv/sql/socket -BNe 'select n from shop.ledger order by n'",
    diverge: "mariadb --socket /srv/sql/socket -e 'set global rpl_semi_sync_master_enabled = off; insert into shop.ledger values (999)'",
    program: "mariadbd",
};

fn heals_through_five_failovers(lab: &Lab, recipe: &Recipe) {
    let Recipe { service, program, .. } = recipe;
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    cluster.apply(recipe.example);
    let mut written = Vec::new();
    let mut write = |primary: &Host| {
        written.push(written.len().to_string());
        primary.run(&format!("n={}; {}", written.len() - 1, recipe.write));
        written.join("\n")
    };
    for round in 0..7 {
        let (old, _) = cluster.settle_copies(service);
        let witness = lab.others(old)[0];
        write(old);
        match round {
            0 | 3 => old.power_off(),
            1 => old.freeze(),
            2 => _ = witness.run(&format!("drover host fence {} --yes", old.name)),
            4 => {
                lab.cut(&[old], &lab.others(old), &Link::BOTH);
                old.run(recipe.diverge);
                old.power_off();
                lab.heal();
            }
            5 => _ = old.run(&format!("drover move {service} --to {} --yes", witness.name)),
            _ => _ = old.run(&format!("kill -KILL $(pgrep -x {program})")),
        }
        Cluster::wait_on(witness, "the primary is gone", |status| {
            status.primary_of(service).is_none_or(|name| name != old.name).then_some(())
        });
        let (new, _) = cluster.settle_copies(service);
        let expected = write(new);
        for host in &lab.hosts {
            wait_until(&format!("{} has just the acknowledged writes", host.name), || {
                host.try_run(recipe.read).stdout.trim() == expected
            });
        }
        if round == 4 {
            old.run(&format!("ls /srv/{service}/aside-*"));
        }
    }
}

lab_test!(redis_heals_through_five_failovers, 3, |lab| heals_through_five_failovers(lab, &REDIS));
lab_test!(mariadb_heals_through_five_failovers, 3, |lab| heals_through_five_failovers(
    lab, &MARIADB
));
