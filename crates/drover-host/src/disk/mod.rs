//! Looks at this host's disks, wipes one, and works their lights.
//!
//! Invariant: a disk is written only while we hold the kernel's exclusive claim on it, and only
//! after a look under that claim has found it as it was previewed. A disk that the Host spec leaves
//! out is not even read.

mod inventory;
mod users;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_model::{Disk, DiskIdentity, DiskRules, Error, ErrorKind, Failure, Light, Secrets};
use rustix::fs::{Mode, OFlags};
pub use users::is_among;

use crate::checkup::explained;
use crate::clock::Deadline;
use crate::driver::volume::block::blank;
use crate::failure::OrFail;
use crate::os::child::{Finished, Run};
use crate::os::launch::{Setup, clean_command, is_installed};
use crate::os::output::Capture;
use crate::os::worker;

/// For one program. A dying disk must not hide the others.
const ONE_PROGRAM: Duration = Duration::from_secs(10);
pub const SCANNING_DISKS: Duration = Duration::from_secs(35);

pub async fn scan_disks(rules: DiskRules) -> Result<Vec<Disk>, Error> {
    let work = move || inventory::scan(&rules);
    worker::run(Deadline::after(SCANNING_DISKS), work).await.map_err(explained)
}

/// Fails unless that very disk is at the path. A name passes to another disk when one is swapped.
pub fn confirm_disk(path: &Path, id: &str) -> Result<(), Error> {
    if inventory::id_at(path).map_err(explained)?.as_deref() == Some(id) {
        return Ok(());
    }
    let why = format!("{} is no longer the disk {id}", path.display());
    Err(ErrorKind::Refused.because(why).help("look again with `drover disk ls --refresh`"))
}

/// `disk` is where `seen` was found a moment ago. After a refusal nothing has been written.
pub async fn zap_disk(
    disk: Disk,
    seen: DiskIdentity,
    rules: DiskRules,
    within: Duration,
) -> Result<(), Error> {
    let deadline = Deadline::after(within);
    let work = move || Ok(zap(&disk.path, &seen, &rules, deadline));
    worker::run(deadline, work).await.map_err(explained)?
}

fn zap(path: &Path, seen: &DiskIdentity, rules: &DiskRules, by: Deadline) -> Result<(), Error> {
    let refused = |why: String| ErrorKind::Refused.because(why).help("nothing was written");
    let flags = OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
    let claim = rustix::fs::open(path, flags, Mode::empty())
        .map_err(|error| refused(format!("cannot claim {}: {error}", path.display())))?;
    let (disk, parts) =
        inventory::look_again(path, rules).map_err(|failure| refused(failure.with_last_line()))?;
    seen.find_in(&[disk])?;
    // No write may come after the job has stopped waiting for it.
    if by.left() < ONE_PROGRAM * 2 {
        return Err(refused("the checks took too long".into()));
    }
    wipe(claim.into(), path, &parts).map_err(explained)
}

fn wipe(claim: File, path: &Path, parts: &[PathBuf]) -> Result<(), Failure> {
    // Partitions first, while the table still says where they are. `--force` passes our own claim.
    let devices = parts.iter().map(PathBuf::as_path).chain([path]);
    run("wipefs --all --force", devices)?.success(&Secrets::new())?;
    blank(&claim).or_cannot(format_args!("wipe {}", path.display()))?;
    drop(claim);
    if !parts.is_empty() {
        run("partx --delete", [path])?.success(&Secrets::new())?;
    }
    Ok(())
}

/// Leaves exactly these lights on.
pub async fn light_disk(disk: Disk, lights: Vec<Light>) -> Result<(), Error> {
    if !is_installed("ledctl") {
        return Err(ErrorKind::Refused
            .because("ledctl is not installed")
            .help("it comes with the package `ledmon`"));
    }
    let work = move || {
        let lit = lights.iter().map(|light| match light {
            Light::Ident => "locate",
            Light::Fault => "failure",
        });
        for pattern in ["normal"].into_iter().chain(lit) {
            let setting = format!("{pattern}={}", disk.path.display());
            run("ledctl --listed-only", [setting])?.success(&Secrets::new())?;
        }
        Ok(())
    };
    worker::run(Deadline::after(ONE_PROGRAM * 3), work).await.map_err(explained)
}

/// `words` is split at its spaces, and `operands` follow as they are.
fn run(
    words: &'static str,
    operands: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Result<Finished, Failure> {
    let (program, options) = words.split_once(' ').unwrap_or((words, ""));
    let mut command = clean_command(program);
    command.args(options.split_whitespace()).args(operands);
    let setup = Setup { dies_with_us: true, ..Setup::default() };
    let run = Run { name: program.to_owned(), command, setup, capture: Capture::in_memory()? };
    Ok(run.until(Deadline::after(ONE_PROGRAM), || false))
}
