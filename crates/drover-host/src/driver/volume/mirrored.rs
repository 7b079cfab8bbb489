//! A volume on a DRBD device, which is the primary only while it is claimed.
//!
//! Invariant: without its peer, a copy is promoted only if the cluster's record names it.

use std::path::PathBuf;

use drover_model::{Action, Failure};

use super::block::{ensure_blank, size_of};
use super::{Store, Volume};
use crate::driver::drbd::{Device, DiskState, Status};
use crate::failure::{hard, inconclusive};

pub struct Mirrored<'a> {
    pub volume: Volume<'a>,
    pub device: Device<'a>,
    pub bytes: u64,
}

impl Mirrored<'_> {
    fn status(&self) -> Result<Status, Failure> {
        self.device.status()?.ok_or_else(|| Failure::new("its DRBD device is not up"))
    }

    /// Repeats the attempt until it works, since the peer may be about to connect or to be missed.
    fn retry<T>(&self, attempt: impl Fn(Status) -> Result<T, Failure>) -> Result<T, Failure> {
        let context = self.volume.context;
        // The rest of the time is for the last attempt, so that its failure is the one reported.
        let mut pace = context.deadline.at_most(context.deadline.left() * 3 / 4).pace();
        loop {
            match attempt(self.status()?) {
                Err(_) if !context.is_cancelled() && pace.again() => {}
                outcome => return outcome,
            }
        }
    }

    fn promote(&self, status: Status) -> Result<(), Failure> {
        if status.is_primary {
            return Ok(());
        }
        let mirror = self.device.mirror()?;
        let is_current = mirror.is_current(&self.volume.context.site.host);
        if !(status.is_connected || is_current) {
            return Err(Failure::new(format!(
                "its copy may be outdated, and the one on {} is out of reach; \
                 `drover move --force` takes this one as it is",
                mirror.peer
            )));
        }
        // Even an operator cannot vouch for a copy that is halfway through a resync.
        let is_forced = is_current
            && mirror.current.as_ref().is_some_and(|current| current.forced)
            && status.disk == DiskState::Outdated;
        self.device.admin(if is_forced { &["primary", "--force"] } else { &["primary"] }).map(drop)
    }

    /// Two new copies are declared equal, as a file system reads no block that it has not written.
    fn begin(&self, status: Status) -> Result<(), Failure> {
        let is_void = |disk| disk == DiskState::Inconsistent;
        if status.is_connected
            && is_void(status.disk)
            && is_void(status.peer_disk)
            && self.device.is_just_created()?
        {
            self.device.admin(&["new-current-uuid", "--clear-bitmap"])?;
        }
        self.promote(self.status()?)
    }
}

impl Store for Mirrored<'_> {
    fn create(&self) -> Result<(), Failure> {
        let mirror = self.device.mirror()?;
        if mirror.addresses.is_none() {
            let why = "needs an address of its own on the pool's network";
            return Err(hard(format!("each of this host and {} {why}", mirror.peer)));
        }
        self.retry(|status| self.begin(status))?;
        let path = self.device.path();
        if self.volume.is_on(&path)? {
            return Ok(());
        }
        ensure_blank(&path)?;
        self.volume.format(&path)
    }

    /// Each host destroys its own copy.
    fn destroy(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn claim(&self) -> Result<bool, Failure> {
        self.retry(|status| self.promote(status))?;
        // Without a record, a failover before the next check would have to wait for this host.
        self.device.report_best_effort(self.status()?);
        self.volume.is_on(&self.device.path())
    }

    fn source(&self) -> Result<PathBuf, Failure> {
        Ok(self.device.path())
    }

    fn ensure_checkable(&self) -> Result<(), Failure> {
        match self.device.status()? {
            Some(status) if status.is_suspended => {
                Err(inconclusive("its writes wait until the cluster knows that its peer is gone"))
            }
            _ => Ok(()),
        }
    }

    /// Each host extends its own copy, and the device can grow once both have.
    fn grow(&self) -> Result<(), Failure> {
        const BLOCK: u64 = 4096;
        let is_large_enough = || Ok(size_of(&self.device.path())? >= self.bytes / BLOCK * BLOCK);
        if is_large_enough()? {
            return Ok(());
        }
        let peer = &self.device.mirror()?.peer;
        if self.status()?.peer_disk != DiskState::UpToDate {
            return Err(Failure::new(format!("the copy on {peer} is not current")));
        }
        let attempt = |_| {
            // `drbdadm` knows this option only as one to pass on.
            self.device.admin(&["--", "--assume-clean", "resize"])?;
            let why = "a copy has not grown; see its log, and the room in its volume group";
            if is_large_enough()? { Ok(()) } else { Err(Failure::new(why)) }
        };
        if self.volume.context.task.action == Action::Reload {
            self.retry(attempt)
        } else {
            attempt(self.status()?)
        }
    }

    fn release(&self) -> Result<(), Failure> {
        if !self.device.status()?.is_some_and(|status| status.is_primary) {
            return Ok(());
        }
        // udev may have the device open for a moment.
        self.retry(|_| self.device.admin(&["secondary"]).map(drop))
    }
}
