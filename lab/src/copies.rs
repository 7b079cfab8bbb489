//! The PostgreSQL of `examples/postgres-ha.yaml`, with clients that commit all the while.

use crate::{Cluster, Host, Lab, Writers, wait_until};

const EXAMPLE: &str = include_str!("../../examples/postgres-ha.yaml");

pub struct Copies<'lab> {
    lab: &'lab Lab,
    service: &'static str,
    pub writers: Writers,
}

impl<'lab> Copies<'lab> {
    pub const DATA: &'static str = "/srv/db/data";

    /// The example on each host's own disk, and open to the writers. It ends inside `postgres`, so
    /// that more keys can follow.
    pub fn spec() -> String {
        let access = format!("access: [\"{}\", ", Writers::ACCESS);
        EXAMPLE.replace("/var/tmp/drover-db/{host}", Self::DATA).replace("access: [", &access)
    }

    /// Applies the spec with these further keys of `postgres`.
    #[track_caller]
    pub fn start(lab: &'lab Lab, keys: &[&str]) -> Self {
        Self::apply(lab, keys);
        Self::of(lab, "db", Writers::start(lab))
    }

    /// A database that was started in some other way.
    pub fn of(lab: &'lab Lab, service: &'static str, writers: Writers) -> Self {
        Self { lab, service, writers }
    }

    pub fn spec_with(keys: &[&str]) -> String {
        Self::spec() + &String::from_iter(keys.iter().map(|key| format!("      {key}\n")))
    }

    #[track_caller]
    pub fn apply(lab: &Lab, keys: &[&str]) {
        Cluster::of(lab).apply(&Self::spec_with(keys));
    }

    /// Waits until Drover and PostgreSQL agree that all copies stream, checks the commits, and
    /// returns the primary.
    #[track_caller]
    pub fn settle(&self) -> &'lab Host {
        let cluster = Cluster::of(self.lab);
        let mut primary = &*self.lab.hosts[0];
        wait_until("the primary feeds all other copies", || {
            let count;
            (primary, count) = cluster.settle_copies(self.service);
            Writers::feeds(primary, count - 1)
        });
        assert_eq!(self.writers.next_commit().host, primary.name);
        self.writers.assert_sound(primary);
        primary
    }

    /// The pid of each host's server.
    pub fn pids(&self) -> Vec<String> {
        let pid = |host: &Host| host.try_run(&format!("head -1 {}/postmaster.pid", Self::DATA));
        self.lab.hosts.iter().map(|host| pid(host).stdout).collect()
    }
}
