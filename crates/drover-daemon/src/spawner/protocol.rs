//! What the daemon and its spawner say to each other, in frames on the spawner's standard input.
//!
//! Both run the same build, so these messages may change freely.

use std::ffi::OsString;
use std::net::IpAddr;
use std::time::Duration;

use drover_host::Site;
use drover_model::{HostName, Outcome, Task};
use serde::{Deserialize, Serialize};

/// The `argv[0]` under which this program acts as the spawner.
pub const SPAWNER_PROGRAM: &str = "drover-spawner";

/// The daemon's first message. Its paths are sent as bytes, since they need not be UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub daemon: u32,
    host: HostName,
    address: Option<IpAddr>,
    run_dir: OsString,
    log_dir: OsString,
    state_dir: Option<OsString>,
    group: String,
}

impl Greeting {
    pub fn new(site: Site) -> Self {
        Self {
            daemon: std::process::id(),
            host: site.host,
            address: site.address,
            run_dir: site.run_dir.into(),
            log_dir: site.log_dir.into(),
            state_dir: site.state_dir.map(Into::into),
            group: site.group,
        }
    }

    pub fn into_site(self) -> Site {
        Site {
            host: self.host,
            address: self.address,
            run_dir: self.run_dir.into(),
            log_dir: self.log_dir.into(),
            state_dir: self.state_dir.map(Into::into),
            group: self.group,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub serial: u64,
    /// The uptime at which the daemon asked. It gives the action its place in its resource's queue.
    pub asked: Duration,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub serial: u64,
    pub outcome: Outcome,
}
