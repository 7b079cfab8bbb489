//! Every test that needs hosts. All but those in `harness` run the `drover` program.

/// Declares a test on that many hosts, which are made from namespaces unless `Machines` follows.
/// It is ignored unless asked for, as it needs root.
macro_rules! lab_test {
    ($name:ident, $hosts:expr, $kind:ident, $body:expr) => {
        #[test]
        #[ignore = "needs root and the packages of lab/install"]
        fn $name() {
            drover_lab::test($hosts, drover_lab::HostKind::$kind, $body);
        }
    };
    ($name:ident, $hosts:expr, $body:expr) => {
        lab_test!($name, $hosts, Namespaces, $body);
    };
}

mod adoption;
mod campaign;
mod ceph;
mod clouds;
mod control_plane;
mod copies;
mod discovery;
mod drivers;
mod endurance;
mod fencing;
mod fixtures;
mod galera;
mod harness;
mod health;
mod incidents;
mod machines;
mod maintenance;
mod manual;
mod migration;
mod network;
mod openstack;
mod postgres;
mod proving;
mod recipes;
mod recovery;
mod redis;
mod replication;
mod rollout;
mod services;
mod ssh;
mod what_if;

/// How long to watch for something that must not happen: longer than any of Drover's own waits
/// before a takeover, of which the longest is a lease and three watchdog timeouts.
const QUIET: std::time::Duration = drover_lab::FAIL_AFTER.saturating_mul(12);
