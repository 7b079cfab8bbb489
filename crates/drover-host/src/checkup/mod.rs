//! Tells whether this host is fit for its part in a cluster, and installs what it lacks.
//!
//! Checking changes nothing. In particular it never opens a watchdog, which would arm it.

mod findings;
mod packages;
mod summary;

use std::time::Duration;

use drover_model::{Checkup, CheckupResult, Error, ErrorKind, Failure};
use jiff::Timestamp;

use self::packages::Manager;
pub use self::summary::{has_systemd, summary};
use crate::clock::Deadline;
use crate::os::worker;

/// The longest that a checkup takes, with and without packages to install.
pub const PREPARING: Duration = Duration::from_secs(900);
pub const CHECKING: Duration = Duration::from_secs(20);

pub async fn check_up(checkup: Checkup) -> Result<CheckupResult, Error> {
    let ahead = Timestamp::now().as_second() - checkup.sent.as_second();
    let deadline = Deadline::after(if checkup.prepare.is_empty() { CHECKING } else { PREPARING });
    let work = move || Ok(carry_out(&checkup, ahead, deadline));
    worker::run(deadline, work).await.map_err(explained)?
}

fn carry_out(checkup: &Checkup, ahead: i64, deadline: Deadline) -> Result<CheckupResult, Error> {
    let findings = findings::all(&checkup.needs, ahead);
    let lacking = findings
        .iter()
        .filter(|host_finding| host_finding.preparable)
        .map(|host_finding| host_finding.topic);
    let lacking: Vec<_> = lacking.filter(|topic| checkup.prepare.contains(topic)).collect();
    if lacking.is_empty() {
        return Ok(CheckupResult { findings, packages: Vec::new() });
    }
    let manager = Manager::find()?;
    let family =
        summary::family_in(&std::fs::read_to_string("/etc/os-release").unwrap_or_default());
    let packages = manager.packages(&lacking, &family);
    if checkup.dry_run {
        return Ok(CheckupResult { findings, packages });
    }
    manager
        .install(&packages, deadline)
        .map_err(|failure| explained(failure).help(packages::advice(&family)))?;
    Ok(CheckupResult { findings: findings::all(&checkup.needs, ahead), packages })
}

pub(crate) fn explained(failure: Failure) -> Error {
    ErrorKind::Failed.because(failure.with_last_line())
}
