//! A mounted file system.
//!
//! Invariant: it is stopped only when the kernel has let go of the device. A lazy unmount would
//! hide a file system that is still being written, so there is none.
//!
//! Mounts that are not this resource's are never touched, even where they keep it from stopping.

pub mod device;
pub mod mounts;
mod users;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use device::Device;
use drover_model::{Failure, Filesystem, Severity};
use mounts::Mount;
use rustix::process::Signal;

use super::{Driver, Presence};
use crate::clock::Deadline;
use crate::failure::{OrFail, fatal, hard};
use crate::resource::Context;

/// Types that are checked before mounting. The others repair themselves as they are mounted.
const WANT_FSCK: [&str; 7] = ["ext2", "ext3", "ext4", "exfat", "f2fs", "jfs", "vfat"];
/// The kernel lets go of a device a little after its last mount goes.
const TIME_TO_RELEASE: Duration = Duration::from_secs(2);
/// Identifies the mount, so that it is recognised even after its device has vanished.
const MOUNTED: &str = "mounted";

impl Driver for Filesystem {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let survey = Survey::take(self, context)?;
        if survey.ours.is_some() {
            return Ok(());
        }
        let point = &survey.point;
        let device = Device::find(self, context)?;
        let device = device.ok_or_else(|| hard(format!("there is no device {}", self.device)))?;
        if let Some(other) = survey.mounts.iter().find(|mount| mount.point.starts_with(point)) {
            return Err(hard(format!("it would hide {other}")));
        }
        ensure_unused(&device, &survey.mounts, context)?;
        fsck(self, &device, context)?;

        fs::create_dir_all(point).or_cannot(format_args!("make {}", point.display()))?;
        let options =
            if self.options.is_empty() { "defaults".into() } else { self.options.join(",") };
        let flags = ["mount", "-t", &self.kind, "-o", &options, "--source"].map(OsStr::new);
        let places = [device.source.as_os_str(), "--target".as_ref(), point.as_os_str()];
        context.run_ok(&[&flags[..], &places].concat()).map(drop)
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        // The other half of the time is for writing out what the users leave.
        unmount(self, context, Deadline::after(context.deadline.left() / 2))
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        unmount(self, context, Deadline::after(Duration::ZERO))?;
        let Some(device) = Device::find(self, context)? else { return Ok(()) };
        let mounts = Mount::all()?;
        // Unless we had it mounted, a claim on it may be that of another host on this kernel.
        if context.state.has(MOUNTED) {
            ensure_unused(&device, &mounts, context)
        } else {
            ensure_not_mounted(&device, &mounts)
        }
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        let survey = Survey::take(self, context)?;
        if survey.ours.is_some() {
            return Ok(Presence::Running);
        }
        if let Some(device) = Device::find(self, context)? {
            ensure_not_mounted(&device, &survey.mounts)?;
        }
        Ok(Presence::Absent(None))
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        let survey = Survey::take(self, context)?;
        let point = survey.point.display();
        let Some(ours) = &survey.ours else {
            let why = format!("{} is not mounted on {point}", self.device);
            return Ok(Presence::Absent(Some(Failure::new(why))));
        };
        if let Some(cover) = survey.mounts_on(ours).find(|mount| mount.point == ours.point) {
            return Err(Failure::new(format!("it is hidden by {cover}")));
        } else if ours.has_option("shutdown") {
            return Err(Failure::new(format!("{point} has shut down after an error")));
        } else if (ours.has_option("ro") || ours.has_option("emergency_ro")) && !is_read_only(self)
        {
            return Err(Failure::new(format!("{point} has turned read-only")));
        }
        // Children do the touching, since they can be killed if it hangs.
        context.run_ok(&["stat".as_ref(), "-f".as_ref(), ours.point.as_os_str()])?;
        if !self.is_bound() && device::number(&ours.source).is_some() {
            // The file system answers from memory, so ask the device itself as well.
            let input = format!("if={}", ours.source.display());
            context.run_ok(&[
                "dd",
                &input,
                "of=/dev/null",
                "iflag=direct",
                "bs=4096",
                "count=1",
            ])?;
        }
        Ok(Presence::Running)
    }
}

/// The `device` that the resource has mounted, for as long as that mount lasts.
pub fn mounted_device(context: Context) -> Result<Option<String>, Failure> {
    let Some(recorded) = context.state.read(MOUNTED) else { return Ok(None) };
    let device = |mount: &Mount| recorded.strip_suffix(&identity("", mount)).map(str::to_owned);
    Ok(Mount::all()?.iter().find_map(device))
}

fn identity(device: &str, mount: &Mount) -> String {
    format!("{device} {} {}", mount.id, mount.device)
}

/// The mount table, and this resource's place in it.
struct Survey {
    mounts: Vec<Mount>,
    point: PathBuf,
    ours: Option<Mount>,
}

impl Survey {
    fn take(spec: &Filesystem, context: Context) -> Result<Self, Failure> {
        let mounts = Mount::all()?;
        // Resolving links touches the mount, which may hang, so do it only if there is need.
        let is_listed = mounts.iter().any(|mount| mount.point == spec.mount);
        let resolved = if is_listed { None } else { fs::canonicalize(&spec.mount).ok() };
        let point = resolved.unwrap_or_else(|| spec.mount.clone());
        if !point.is_absolute() || point.parent().is_none() {
            return Err(fatal(format!("{:?} cannot be a mount point", spec.mount)));
        }

        let identity = |mount: &Mount| identity(&spec.device, mount);
        let there = || mounts.iter().rev().filter(|mount| mount.point == point);
        let recorded = context.state.read(MOUNTED);
        let mut ours = there().find(|mount| Some(identity(mount)) == recorded);
        if ours.is_none() && there().next().is_some() {
            let device = Device::find(spec, context)?;
            ours = there().find(|mount| match &device {
                Some(device) => device.backs(mount),
                None => mount.source.as_os_str() == spec.device.as_str(),
            });
            if let Some(mount) = ours {
                let written = context.state.write(MOUNTED, &identity(mount));
                let _ = written.or_else(|_| context.state.mark(MOUNTED));
            }
        }
        Ok(Self { ours: ours.cloned(), mounts, point })
    }

    fn mounts_on(&self, parent: &Mount) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.parent == parent.id)
    }

    /// Whether `rbind` brought this mount along from below the folder that it binds.
    fn came_along(&self, spec: &Filesystem, mount: &Mount) -> bool {
        let Ok(below) = mount.point.strip_prefix(&self.point) else { return false };
        let is_original = |other: &Mount, folder: &Path| {
            (other.device, &other.root) == (mount.device, &mount.root)
                && other.point == folder.join(below)
        };
        spec.each_option().any(|option| option == "rbind")
            && fs::canonicalize(&spec.device)
                .is_ok_and(|folder| self.mounts.iter().any(|other| is_original(other, &folder)))
    }
}

fn is_read_only(spec: &Filesystem) -> bool {
    spec.each_option().rfind(|option| ["ro", "rw"].contains(option)) == Some("ro")
        || ["erofs", "iso9660", "squashfs"].contains(&spec.kind.as_str())
}

fn ensure_not_mounted(device: &Device, mounts: &[Mount]) -> Result<(), Failure> {
    match mounts.iter().find(|mount| device.is_block() && device.backs(mount)) {
        Some(mount) => Err(hard(format!("the device is in use as {mount}"))),
        None => Ok(()),
    }
}

fn ensure_unused(device: &Device, mounts: &[Mount], context: Context) -> Result<(), Failure> {
    ensure_not_mounted(device, mounts)?;
    let mut pace = context.deadline.at_most(TIME_TO_RELEASE).pace();
    while device.is_claimed()? {
        if !pace.again() {
            let source = device.source.display();
            let why = "by another mount namespace, a lazy unmount or another device";
            return Err(Failure::new(format!("{source} is held, perhaps {why}")));
        }
    }
    Ok(())
}

fn fsck(spec: &Filesystem, device: &Device, context: Context) -> Result<(), Failure> {
    // A repair writes, which a read-only mount promises not to do.
    if spec.fsck == Some(false) || !WANT_FSCK.contains(&spec.kind.as_str()) || is_read_only(spec) {
        return Ok(());
    }
    let program = format!("fsck.{}", spec.kind);
    let finished = context.run(&[program.as_ref(), "-p".as_ref(), device.source.as_os_str()])?;
    let failure = finished.failure(&context.task.secrets);
    // The code is a set of bits. 1 and 2 say that errors were repaired, and the rest that not.
    match finished.code() {
        Some(0..=3) => Ok(()),
        Some(_) => Err(Failure { severity: Severity::Hard, ..failure }),
        None => Err(failure),
    }
}

/// Unmounts it. Its users are asked to leave, and are killed once `patience` has run out.
fn unmount(spec: &Filesystem, context: Context, patience: Deadline) -> Result<(), Failure> {
    let mut pace = context.deadline.pace();
    let mut asked = BTreeSet::new();
    let mut refusal = None;
    loop {
        let survey = match Survey::take(spec, context) {
            // Nothing was ever mounted at an impossible mount point.
            Err(failure) if failure.severity == Severity::Fatal => return Ok(()),
            survey => survey?,
        };
        let Some(top) = &survey.ours else { return Ok(()) };
        let mut ours = top;
        while let Some(other) = survey.mounts_on(ours).next() {
            if !survey.came_along(spec, other) {
                return Err(Failure::new(format!("it cannot be unmounted from under {other}")));
            }
            ours = other;
        }
        if ours.id != top.id {
            // While a copy is shared, unmounting it unmounts its original too.
            context.run_ok(&["mount".as_ref(), "--make-rslave".as_ref(), top.point.as_os_str()])?;
        }
        let words = ["umount".as_ref(), "--no-canonicalize".as_ref(), ours.point.as_os_str()];
        let Err(failure) = context.run_ok(&words) else { continue };
        // A try that the deadline cut short says less than the one before it.
        let failure = refusal.take().filter(|_| context.deadline.has_passed()).unwrap_or(failure);
        if context.is_cancelled()
            || context.deadline.has_passed()
            || !rustix::process::geteuid().is_root()
        {
            return Err(Failure {
                summary: format!("{ours} remains: {}", failure.summary),
                ..failure
            });
        }
        refusal = Some(failure);
        for user in users::of(ours).or_cannot("look for the mount's users")? {
            if patience.has_passed() {
                user.signal(Signal::KILL);
            } else if asked.insert(user) {
                user.signal(Signal::TERM);
            }
        }
        pace.again();
    }
}
