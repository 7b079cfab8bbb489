//! Hosts made from namespaces or whole machines, the faults that strike them, and checks made from outside.
//!
//! A test hands its body to [`test`], which runs it in a sandbox that shares no network, mount or
//! process with the machine. The tests need root and the packages that `lab/install` installs:
//!
//! ```sh
//! cargo build --release
//! cargo test -p drover-lab --test lab -- --ignored --exact postgres::power_cut_on_leader
//! cargo run -p drover-lab --bin campaign -- --for 20m --seed 1
//! ```
//!
//! `DROVER` names the program under test; the default is `target/release/drover`.
//!
//! The lab links none of Drover's crates, so it sees only what a user sees. Whatever goes wrong
//! in it panics. Only the power cut of a whole machine loses the page cache.

mod alerts;
mod api;
mod bmc;
pub mod campaign;
mod ceph;
mod cgroup;
mod cloud;
mod cluster;
mod copies;
mod database;
mod disk;
mod figure;
mod host;
mod lab;
mod ledger;
mod load;
mod machine;
mod namespaces;
mod network;
mod outages;
mod overlap;
mod patroni;
mod postgres;
mod power;
mod replicas;
mod report;
mod sandbox;
mod shell;
mod stamp;
mod status;
mod wait;
mod watchdog;
mod writers;

pub use self::postgres::Postgres;
pub use alerts::Alerts;
pub use api::Api;
pub use bmc::Bmc;
pub use ceph::Ceph;
pub use cloud::{Cloud, CloudEvent};
pub use cluster::{Cluster, FAIL_AFTER, Side};
pub use copies::Copies;
pub use database::Database;
pub use disk::SharedDisk;
pub use figure::{Meter, median, report_figures};
pub use host::{Host, HostKind};
pub use lab::{Lab, program, test};
pub use ledger::Ledger;
pub use load::{Answers, Load};
pub use machine::{PACKAGE, SHARED_DISK};
pub use network::Link;
pub use outages::Outages;
pub use overlap::{Claim, OverlapCheck};
pub use patroni::Patroni;
pub use power::{Conduct, PowerStrip};
pub use replicas::Replicas;
pub use sandbox::FOLDER;
pub use shell::{Outcome, run};
pub use stamp::{Stamp, Stamps};
pub use status::Status;
pub use wait::{stays, wait_for, wait_until, wait_within};
pub use watchdog::Watchdog;
pub use writers::{Commit, Writers};
