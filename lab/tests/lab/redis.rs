//! Redis with a copy on each host, under the stock `redis` agent.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use drover_lab::{Cluster, Host, Lab, Link, wait_until};

const FAILOVERS: usize = 20;
const PATIENCE: Duration = Duration::from_millis(500);

/// Nothing is saved, so a copy that restarts is empty, and promoting it would lose every write.
const CONFIG: &str = "protected-mode no
dir /tmp
save \"\"
repl-diskless-sync-delay 0";

const SPEC: &str = "kind: Service
name: cache
topology: promotable
replicas: 3
resources:
  - name: redis
    role: promotable
    ocf: {agent: 'heartbeat:redis', params: {config: /srv/redis.conf}}
    check: {interval: 1s}
    restarts: 10";

/// Redis starts as a primary. This keeps a restarted copy one, and its replicas attached, for longer
/// than they take to dial it again.
const SLOW_CLIENT: &str = r#"#!/bin/sh
[ "$4" = no-such-master ] && sleep 3
exec /usr/bin/redis-cli "$@""#;

/// Writes numbers to whichever host takes them, and sends on those that both replicas acknowledged.
fn start_client(lab: &Lab) -> Receiver<u64> {
    let servers: Vec<SocketAddr> =
        lab.hosts.iter().map(|host| (host.address(Link::First), 6379).into()).collect();
    let (sender, acknowledged) = channel();
    thread::spawn(move || {
        let mut numbers = 1..;
        for server in servers.iter().cycle() {
            let _ = TcpStream::connect_timeout(server, PATIENCE).and_then(|stream| {
                stream.set_read_timeout(Some(PATIENCE))?;
                let mut replies = BufReader::new(&stream).lines();
                let mut ask = |command: String| -> io::Result<String> {
                    (&stream).write_all(command.as_bytes())?;
                    replies.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
                };
                for number in &mut numbers {
                    if ask(format!("SADD ledger {number}\r\n"))? != ":1" {
                        break;
                    }
                    if ask("WAIT 2 200\r\n".into())? == ":2" {
                        sender.send(number).map_err(io::Error::other)?;
                    }
                    thread::sleep(Duration::from_millis(5));
                }
                Ok(())
            });
            thread::sleep(Duration::from_millis(20));
        }
    });
    acknowledged
}

/// Waits until Drover calls all three copies up under a primary that is not `old`.
#[track_caller]
fn settle<'lab>(lab: &'lab Lab, asked: &Host, old: Option<&Host>) -> &'lab Host {
    let primary = Cluster::wait_on(asked, "all three copies are up", |status| {
        let instances = &status.service_in("cache", "up")?.instances;
        let primary =
            status.primary_of("cache").filter(|name| old.is_none_or(|old| old.name != *name))?;
        let is_whole = lab.hosts.iter().all(|host| status.host_is(host, "up"));
        (is_whole && instances.iter().all(|copy| copy.state == "up")).then(|| primary.to_owned())
    });
    lab.host(&primary)
}

/// Asserts that the primary has every write that was acknowledged, once some more have been.
#[track_caller]
fn assert_nothing_lost(primary: &Host, client: &Receiver<u64>, acknowledged: &mut BTreeSet<u64>) {
    acknowledged.extend(client.try_iter());
    let before = acknowledged.len();
    wait_until("both replicas acknowledge new writes", || {
        acknowledged.extend(client.try_iter());
        acknowledged.len() >= before + 20
    });
    let stored = primary.run("redis-cli smembers ledger");
    let stored: BTreeSet<u64> = stored.lines().filter_map(|line| line.parse().ok()).collect();
    assert_eq!(acknowledged.difference(&stored).count(), 0, "{} has lost writes", primary.name);
}

lab_test!(twenty_failovers_lose_no_acknowledged_write, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    for host in &lab.hosts {
        host.run(&format!("echo '{CONFIG}' >/srv/redis.conf"));
    }
    cluster.apply(SPEC);
    let client = start_client(lab);
    let mut acknowledged = BTreeSet::new();
    let mut primary = settle(lab, &lab.hosts[0], None);
    for round in 0..=FAILOVERS {
        // What Drover calls up must follow the primary by now, so this is not waited for.
        for replica in lab.others(primary) {
            let info = replica.run("redis-cli info replication");
            let follows = info.lines().any(|line| line == format!("master_host:{}", primary.name));
            assert!(
                follows,
                "round {round}: {} does not follow {}:\n{info}",
                replica.name, primary.name
            );
        }
        assert_nothing_lost(primary, &client, &mut acknowledged);
        if round == FAILOVERS {
            break;
        }

        let witness = lab.others(primary)[0];
        match round % 3 {
            0 => primary.power_off(),
            1 => _ = primary.run("kill -KILL $(</run/redis/redis-server.pid)"),
            _ => _ = witness.run(&format!("drover host fence {} --yes", primary.name)),
        }
        primary = settle(lab, witness, Some(primary));
    }
    println!("{} acknowledged writes outlasted {FAILOVERS} failovers", acknowledged.len());
});

lab_test!(slow_replicas_do_not_copy_a_primary_that_came_back_empty, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    for host in &lab.hosts {
        host.run(&format!("echo '{CONFIG}' >/srv/redis.conf"));
        host.run(&format!("echo '{SLOW_CLIENT}' >/srv/slow-cli && chmod +x /srv/slow-cli"));
    }
    cluster.apply(&SPEC.replace("params: {", "params: {client_bin: /srv/slow-cli, "));
    let client = start_client(lab);
    let mut acknowledged = BTreeSet::new();
    let primary = settle(lab, &lab.hosts[0], None);
    assert_nothing_lost(primary, &client, &mut acknowledged);

    primary.run("kill -KILL $(</run/redis/redis-server.pid)");
    let successor = settle(lab, lab.others(primary)[0], Some(primary));
    assert_nothing_lost(successor, &client, &mut acknowledged);
});
