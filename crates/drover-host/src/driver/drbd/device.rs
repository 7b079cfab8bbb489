//! One DRBD device, and what this host tells the cluster about its copies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use drover_model::{CopiesReport, Failure, HostName, Mirror, Serial, VolumeName};

use super::status::Status;
use crate::failure::{OrFail, inconclusive};
use crate::resource::Context;

/// The hidden command of this program that submits a report, given as JSON.
pub const REPORT_COMMAND: &str = "report-copies";

#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub context: Context<'a>,
    pub volume: &'a VolumeName,
    /// No two volumes have the same, so it is the device's minor number too.
    pub port: u16,
}

impl<'a> Device<'a> {
    /// The name of its DRBD resource.
    pub fn name(self) -> String {
        format!("drover-{}", self.port)
    }

    pub fn path(self) -> PathBuf {
        format!("/dev/drbd{}", self.port).into()
    }

    pub fn mirror(self) -> Result<&'a Mirror, Failure> {
        let mirror = self.context.task.around.mirror.as_ref();
        mirror
            .ok_or_else(|| inconclusive(format!("this host is to keep no copy of {}", self.volume)))
    }

    /// Runs `drbdadm` on the resource, and returns what it printed.
    pub fn admin(self, words: &[&str]) -> Result<String, Failure> {
        Ok(self.context.run_ok(&[&["drbdadm"], words, &[&self.name()]].concat())?.stdout())
    }

    pub fn status(self) -> Result<Option<Status>, Failure> {
        // A host without the module, or without DRBD's programs, has no device either.
        if !Path::new(&format!("/sys/block/drbd{}", self.port)).exists() {
            return Ok(None);
        }
        let printed = self.context.run_ok(&["drbdsetup", "events2", "--now", &self.name()]);
        let printed = printed.map_err(|failure| Failure { inconclusive: true, ..failure })?;
        let unreadable =
            || inconclusive(format!("{} is not {}", self.path().display(), self.name()));
        Status::parse(&printed.stdout()).map(Some).ok_or_else(unreadable)
    }

    /// Whether its metadata has never been in use. DRBD gives such a copy the generation 4.
    pub fn is_just_created(self) -> Result<bool, Failure> {
        Ok(self.admin(&["get-gi"])?.starts_with("0000000000000004:"))
    }

    pub fn report_of(
        self,
        current: BTreeSet<HostName>,
        seen: Option<Serial>,
    ) -> Result<String, Failure> {
        let report = CopiesReport {
            service: self.context.task.instance.service.clone(),
            volume: self.volume.clone(),
            host: self.context.site.host.clone(),
            current,
            seen,
        };
        serde_json::to_string(&report).or_cannot("write a report")
    }

    /// Brings the record in line with the status, and then lets held writes go on.
    fn report(self, status: Status) -> Result<(), Failure> {
        let mirror = self.mirror()?;
        let seen = status.copies();
        let Some(current) = mirror.correction(&self.context.site.host, seen) else { return Ok(()) };
        let report = self.report_of(current, Some(mirror.version()))?;
        self.context.run_ok(&["drover", REPORT_COMMAND, &report])?;
        if seen.is_held { self.admin(&["resume-io"]).map(drop) } else { Ok(()) }
    }

    /// The next check tries again, so a cluster that is out of reach fails nothing.
    pub fn report_best_effort(self, status: Status) {
        let context = self.context;
        let context = context.until(context.deadline.at_most(context.deadline.left() / 4));
        if let Err(why) = (Self { context, ..self }).report(status) {
            context
                .log()
                .note(format_args!("cannot report on the copies: {}", why.with_last_line()));
        }
    }
}
