//! One host's copy of a mirrored volume: two logical volumes under a DRBD device.
//!
//! Invariant: new data always gets new metadata, so DRBD never takes an empty copy for a current
//! one. The `volume` driver promotes the device, and this one never does.

mod config;
mod device;
mod status;

use std::path::Path;

use drover_model::{Action, DrbdCopy, Failure, Medium, Pool};

pub use self::device::Device;
pub use self::status::{DiskState, Status};
use super::volume::block::{ensure_blank, wipe};
use super::volume::cannot_grow;
use super::volume::lvm::LogicalVolume;
use super::{Driver, Presence, unsupported};
use crate::failure::{fatal, hard, reveal};
use crate::resource::Context;

/// Enough for almost 4 TiB of data.
const LEAST_METADATA: u64 = 128 << 20;
/// DRBD needs one byte for each 32 KiB. The metadata never grows, so it has room for eight times the data.
const DATA_PER_METADATA: u64 = 4096;

/// A copy, during one action.
struct LocalCopy<'a> {
    device: Device<'a>,
    data: LogicalVolume<'a>,
    metadata: LogicalVolume<'a>,
    bytes: u64,
    spec: &'a DrbdCopy,
}

impl<'a> LocalCopy<'a> {
    fn of(spec: &'a DrbdCopy, context: Context<'a>) -> Result<Self, Failure> {
        let Medium::Mirrored { group, name, bytes, port } = &spec.backing.medium else {
            return Err(fatal(format!("the volume {} is not mirrored", spec.volume)));
        };
        let volume = &spec.volume;
        let uuid = &spec.backing.uuid;
        let data = LogicalVolume { context, volume, uuid, group, name: name.clone() };
        let metadata = data.with_suffix("meta");
        let device = Device { context, volume, port: *port };
        Ok(Self { device, data, metadata, bytes: *bytes, spec })
    }

    fn configure(&self, metadata: &Path) -> Result<bool, Failure> {
        let secret = self.spec.secrets.get(Pool::SHARED_SECRET);
        let secret = secret.ok_or_else(|| fatal("it has no shared secret"))?;
        let secret = reveal(secret, &self.device.context.task.secrets)?;
        config::write(self.device, &self.data.device(), metadata, secret)
    }

    /// Makes what is missing, and activates it. A new copy is filled from its peer.
    fn prepare(&self) -> Result<(), Failure> {
        // DRBD's programs go by the version of the module that is loaded.
        if !Path::new("/proc/drbd").exists() {
            self.device.context.run_ok(&["modprobe", "drbd"])?;
        }
        if !self.data.exists()? {
            self.metadata.destroy()?;
            self.data.create(self.bytes, wipe)?;
        }
        self.data.activate()?;
        if !self.metadata.exists()? {
            self.create_metadata()?;
        }
        self.metadata.activate()
    }

    fn create_metadata(&self) -> Result<(), Failure> {
        let data = self.data.device();
        let remedy = "if the other copy is current, `lvremove` this one";
        let orphaned = hard(format!("{} has lost its metadata; {remedy}", data.display()));
        ensure_blank(&data).map_err(|why| if why.inconclusive { why } else { orphaned })?;
        self.metadata.create(LEAST_METADATA.max(self.bytes / DATA_PER_METADATA), |draft| {
            wipe(draft)?;
            self.configure(draft)?;
            self.device.admin(&["create-md", "--force"]).map(drop)
        })
    }

    /// Follows a change of peer, and connects again after DRBD has given up.
    fn stay_connected(&self, status: Status) -> Result<(), Failure> {
        let mirror = self.device.mirror()?;
        let is_outdated =
            mirror.current.is_some() && !mirror.is_current(&self.device.context.site.host);
        let words: &[&str] = if self.configure(&self.metadata.device())? {
            &["adjust"]
        } else if !status.is_standalone {
            return Ok(());
        } else if is_outdated && !status.is_primary {
            // This counts only if both copies have changed, which takes a forced promotion.
            &["connect", "--discard-my-data"]
        } else {
            &["connect"]
        };
        self.device.admin(words).map(drop)
    }
}

impl Driver for DrbdCopy {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let copy = LocalCopy::of(self, context)?;
        copy.prepare()?;
        if let Err(why) = copy.data.extend(copy.bytes) {
            context.log().note(cannot_grow(&why).summary);
        }
        copy.configure(&copy.metadata.device())?;
        copy.device.admin(&["adjust"]).map(drop)
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        let device = LocalCopy::of(self, context)?.device;
        if device.status()?.is_none() {
            return Ok(());
        }
        context.run_ok(&["drbdsetup", "down", &device.name()]).map(drop)
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        let copy = LocalCopy::of(self, context)?;
        if copy.device.status()?.is_some() {
            return Err(Failure::new(format!("{} is still up", copy.device.path().display())));
        }
        config::remove(copy.device);
        copy.data.deactivate_if_free();
        copy.metadata.deactivate_if_free();
        Ok(())
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        Ok(Presence::of(LocalCopy::of(self, context)?.device.status()?.is_some()))
    }

    /// A copy that lags, or has lost its disk, is no reason to stop what runs on the device.
    fn check(&self, context: Context) -> Result<Presence, Failure> {
        let copy = LocalCopy::of(self, context)?;
        let Some(status) = copy.device.status()? else { return Ok(Presence::Absent(None)) };
        copy.device.report_best_effort(status);
        if let Err(why) = copy.stay_connected(status) {
            context.log().note(format_args!("cannot connect: {}", why.with_last_line()));
        }
        Ok(Presence::Running)
    }

    fn act(&self, context: Context) -> Result<(), Failure> {
        let copy = LocalCopy::of(self, context)?;
        match context.task.action {
            Action::Provision => copy.prepare(),
            Action::Reload => copy.data.extend(copy.bytes).map_err(|why| cannot_grow(&why)),
            Action::Unprovision if copy.device.status()?.is_some() => {
                Err(Failure::new(format!("{} is up", copy.device.path().display())))
            }
            Action::Unprovision => copy.metadata.destroy().and_then(|()| copy.data.destroy()),
            _ => unsupported(context),
        }
    }
}
