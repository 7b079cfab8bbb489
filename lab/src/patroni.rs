//! Patroni on the lab's three hosts, with an etcd of its own, at the shortest timings that it allows.

use std::fs;

use crate::{Copies, FOLDER, Host, Lab, Link, Writers, wait_for};

const PROGRAMS: &str = "/opt/drover-lab/patroni/bin";

pub struct Patroni<'lab> {
    lab: &'lab Lab,
}

impl<'lab> Patroni<'lab> {
    /// Returns once there are three streaming copies.
    #[track_caller]
    pub fn start(lab: &'lab Lab) -> Self {
        let patroni = Self { lab };
        for host in &lab.hosts {
            fs::write(Self::file(host), Self::config(host)).expect("the lab's folder is writable");
            host.run("install -d -o postgres /srv/db");
            patroni.boot(host);
        }
        patroni.settle();
        patroni
    }

    pub fn file(host: &Host) -> String {
        format!("{FOLDER}/patroni-{}.yml", host.name)
    }

    fn config(host: &Host) -> String {
        let (name, address) = (&host.name, host.address(Link::First));
        let (port, access, data) = (Writers::PORT, Writers::ACCESS, Copies::DATA);
        format!(
            "scope: db
name: {name}
restapi: {{listen: '{address}:8008', connect_address: '{address}:8008'}}
etcd3: {{hosts: ['{address}:2479']}}
bootstrap:
  initdb: [data-checksums]
  dcs:
    ttl: 20
    loop_wait: 1
    retry_timeout: 3
    synchronous_mode: quorum
    synchronous_mode_strict: true
    postgresql: {{use_pg_rewind: true}}
postgresql:
  listen: {address}:{port}
  connect_address: {address}:{port}
  data_dir: {data}
  bin_dir: {}
  pgpass: /srv/db/pgpass
  parameters: {{unix_socket_directories: /tmp}}
  pg_hba: [{access}, host replication replicator samenet scram-sha-256]
  authentication:
    superuser: {{username: postgres, password: one}}
    replication: {{username: replicator, password: two}}
",
            crate::postgres::PROGRAMS
        )
    }

    /// Starts etcd and Patroni, as a host does when it boots.
    pub fn boot(&self, host: &Host) {
        let peer = |host: &Host| format!("http://{}:2480", host.address(Link::First));
        let peers = self.lab.hosts.iter().map(|host| format!("{}={}", host.name, peer(host)));
        let (peers, own, name) = (Vec::from_iter(peers).join(","), peer(host), &host.name);
        let clients = format!("http://{}:2479", host.address(Link::First));
        host.run(&format!(
            "cd /srv
            setsid --fork etcd --name {name} --data-dir /srv/etcd --initial-cluster {peers} \
                --listen-peer-urls {own} --initial-advertise-peer-urls {own} \
                --listen-client-urls {clients} --advertise-client-urls {clients} >>/var/log/etcd.log 2>&1
            setsid --fork setpriv --reuid postgres --regid postgres --init-groups --reset-env \
                sh -c 'echo $$ >/srv/db/patroni.pid; exec {PROGRAMS}/patroni {}' >>/var/log/patroni.log 2>&1",
            Self::file(host)
        ));
    }

    /// Waits until both replicas stream and count for the quorum. Returns the primary.
    #[track_caller]
    pub fn settle(&self) -> &'lab Host {
        let sql =
            "select 1 from pg_stat_replication where state = 'streaming' and sync_state = 'quorum'";
        let leads = |host: &&Host| Writers::query(host, sql).is_ok_and(|rows| rows.len() == 2);
        wait_for("Patroni has three copies", || {
            self.lab.hosts.iter().map(AsRef::as_ref).find(leads)
        })
    }

    /// Runs `patronictl`, and says whether it succeeded.
    pub fn control(host: &Host, arguments: &str) -> bool {
        let outcome =
            host.try_run(&format!("{PROGRAMS}/patronictl -c {} {arguments}", Self::file(host)));
        outcome.succeeded() && !outcome.stdout.contains("failed")
    }
}
