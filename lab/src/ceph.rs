//! Debian's Ceph on the lab's hosts, each of which may touch only its own loop devices.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value as Json;

use crate::wait::wait_within;
use crate::{Cluster, Host, Lab, Outcome, PowerStrip, SharedDisk};

const DEADLINE: Duration = Duration::from_secs(600);

pub struct Ceph<'lab> {
    /// It has the admin keyring.
    pub admin: &'lab Host,
    _disks: Vec<SharedDisk>,
}

impl<'lab> Ceph<'lab> {
    /// Options that fit a dozen daemons onto two cores.
    pub const OPTIONS: &'static str = "[global]
osd_pool_default_pg_num = 4
osd_pool_default_pg_autoscale_mode = off
osd_memory_target = 939524096
osd_op_num_shards = 1
osd_heartbeat_interval = 2
osd_heartbeat_grace = 10
mon_data_avail_warn = 1
mon_data_avail_crit = 1
ms_async_op_threads = 1
rgw_thread_pool_size = 16
";

    /// A Drover cluster whose hosts each have the disks `/dev/disk/by-id/HOST-NAME` of so many MiB.
    pub fn bare(lab: &'lab Lab, disks: &[(&str, u32)]) -> Self {
        let cluster = Cluster::form(lab);
        let mut all = Vec::new();
        let mut specs = vec!["kind: Cluster\nfail_after: 8s".to_owned()];
        for Host { name, .. } in lab.hosts.iter().map(|host| &**host) {
            let own: Vec<_> = disks
                .iter()
                .map(|(id, size)| SharedDisk::new(&format!("{name}-{id}"), *size))
                .collect();
            let fence = PowerStrip::method(name);
            let paths = own.iter().map(|shared_disk| &shared_disk.path).collect::<Vec<_>>();
            specs.push(format!("kind: Host\nname: {name}\nfence: [{fence}]\ndisks: {paths:?}"));
            all.extend(own);
        }
        cluster.apply(&specs.join("\n---\n"));
        Self { admin: &lab.hosts[0], _disks: all }
    }

    /// A Drover cluster on whole machines, which get their disks later.
    pub fn on_machines(lab: &'lab Lab) -> Self {
        Cluster::form(lab);
        Self { admin: &lab.hosts[0], _disks: Vec::new() }
    }

    pub fn bootstrap(&self) {
        self.admin.run(&format!("echo '{}' >/tmp/options.conf", Self::OPTIONS));
        self.job("ceph bootstrap --config /tmp/options.conf");
    }

    /// Applies cephadm's specs.
    #[track_caller]
    pub fn apply(&self, specs: &str) {
        self.job(&format!("apply -f - <<'END'\n{specs}\nEND"));
    }

    /// Runs a command of Drover's, and waits for its jobs for as long as Ceph may take.
    #[track_caller]
    pub fn job(&self, command: &str) {
        let (first, rest) = command.split_once('\n').unwrap_or((command, ""));
        let answer =
            parse(&self.admin.run(&format!("drover {first} --json --detach --yes\n{rest}")));
        answer["jobs"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Json::as_str)
            .for_each(|text| self.finish(text));
    }

    #[track_caller]
    pub fn finish(&self, job: &str) {
        let wait = || self.admin.try_run(&format!("drover job wait {job} --timeout 30s"));
        let is_over = |outcome: &Outcome| !outcome.stderr.contains("has not ended in time");
        wait_within(DEADLINE, &format!("job {job} ends"), || Some(wait()).filter(is_over)).output();
    }

    /// What `ceph` prints for that, in JSON.
    #[track_caller]
    pub fn ask(&self, command: &str) -> Json {
        parse(&self.admin.run(&format!("ceph --format=json {command}")))
    }

    /// Ceph 20 says so in words, whatever format is asked for.
    pub fn has_no_upgrade(&self) -> bool {
        let said = self.admin.try_run("timeout 20 ceph orch upgrade status").stdout;
        parse(&said)["in_progress"] == false || said.contains("no upgrades in progress")
    }

    #[track_caller]
    pub fn wait_for_upgrade(&self) {
        wait_within(DEADLINE, "the end of the upgrade", || {
            sleep(Duration::from_secs(2));
            self.has_no_upgrade().then_some(())
        })
    }

    /// Asks until the answer is right. `ceph` costs too much to run without a rest.
    #[track_caller]
    pub fn until(&self, command: &str, is_right: impl Fn(&Json) -> bool) -> Json {
        let mut told = Instant::now();
        wait_within(DEADLINE, &format!("the right answer to `ceph {command}`"), || {
            let now =
                self.admin.try_run(&format!("timeout 20 ceph --format=json {command}")).stdout;
            let found = Some(parse(&now)).filter(|value| !value.is_null() && is_right(value));
            if found.is_none() {
                sleep(Duration::from_secs(2));
                if told.elapsed() > DEADLINE / 10 {
                    told = Instant::now();
                    println!("ceph {command}: {:.900}", now.trim());
                }
            }
            found
        })
    }

    #[track_caller]
    pub fn wait_until_healthy(&self) {
        self.until("status", |other| {
            let states = other["pgmap"]["pgs_by_state"].as_array().into_iter().flatten();
            other["health"]["status"] == "HEALTH_OK"
                && states.map(|value| &value["state_name"]).all(|value| value == "active+clean")
        });
    }
}

fn parse(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_default()
}
