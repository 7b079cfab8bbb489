//! The partitions by which OSDs share a disk, and the wiping of Ceph's labels.
//!
//! Invariant: a device is wiped only while we hold the kernel's exclusive claim on it, and
//! each write follows a look that found the same disk at its path.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use drover_host::confirm_disk;
use drover_import::{items, text};
use rustix::fs::{FileType, FlockOperation, Mode, OFlags};
use serde_json::Value as Json;

use crate::errors::{Result, cannot, failed};
use crate::host::{partition, read};
use crate::install::Install;
use crate::state::Part;

const GIB: u64 = 1 << 30;
/// The offsets at which Ceph 19 keeps copies of a label.
const LABELS: [u64; 5] = [0, GIB, 10 * GIB, 100 * GIB, 1000 * GIB];
/// The name of the partitions that Drover makes.
const SLOT: &str = "drover-ceph";

/// Runs one of the host's own programs, outside any Ceph image or prefix.
pub fn local(words: &[&str]) -> Result<String> {
    Install::default().tool(words)
}

pub fn shown(path: &Path) -> String {
    path.display().to_string()
}

/// A disk by its id, and where it was found a moment ago.
pub struct Drive {
    pub id: String,
    pub path: PathBuf,
}

impl Drive {
    pub fn of(part: &Part) -> Self {
        Self { id: part.disk.clone(), path: part.path.clone() }
    }

    pub fn confirm(&self) -> Result {
        confirm_disk(&self.path, &self.id)
    }

    /// The path of a partition, or of the whole disk.
    pub fn device(&self, number: Option<u32>) -> PathBuf {
        partition(&self.path, number)
    }

    /// Runs a program that writes to the disk, which becomes its next argument.
    fn write_with(&self, before: &[&str], after: &[&str]) -> Result {
        self.confirm()?;
        local(&[before, &[&shown(&self.path)], after].concat()).map(drop)
    }

    fn partitions(&self) -> Vec<Json> {
        let table: Json = local(&["sfdisk", "--json", &shown(&self.path)])
            .ok()
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default();
        items(&table["partitiontable"]["partitions"]).cloned().collect()
    }

    /// The numbers of our partitions.
    pub fn slots(&self) -> Vec<u32> {
        let number = |partition: Json| {
            let mut runs =
                text(&partition["node"]).rsplit(|character: char| !character.is_ascii_digit());
            runs.next()?.parse().ok()
        };
        let ours = self.partitions().into_iter().filter(|partition| partition["name"] == SLOT);
        ours.filter_map(number).collect()
    }

    pub fn add_slot(&self, size: u64) -> Result<u32> {
        let before = self.slots();
        // The other partitions are in use, so the kernel is told only of the new one.
        let how = if self.partitions().is_empty() { "--label=gpt" } else { "--append" };
        let script =
            r#"echo "$1" | sfdisk --no-reread --no-tell-kernel --wipe-partitions=always "$2" "$3""#;
        let entry = format!("size={}KiB, name={SLOT}", size >> 10);
        self.write_with(&["sh", "-c", script, "sh", &entry, how], &[])?;
        let number = self.slots().into_iter().find(|slot| !before.contains(slot));
        let full = || failed(format!("{} has no room for another slot", self.path.display()));
        let number = number.ok_or_else(full)?;
        let node = self.device(Some(number));
        let numbers =
            format!("/sys/class/block/{}/dev", node.file_name().unwrap_or_default().display());
        // udev may add it at the same time, so only the outcome counts.
        let added = local(&["partx", "--add", "--nr", &number.to_string(), &shown(&self.path)]);
        settle();
        let numbers = read(&numbers).or_else(|missing| added.and(Err(missing)))?;
        // Without udev or devtmpfs, nothing else creates the device node.
        if let Some((major, minor)) = numbers.trim().split_once(':').filter(|_| !node.exists()) {
            let number =
                rustix::fs::makedev(major.parse().map_err(failed)?, minor.parse().map_err(failed)?);
            let _ = rustix::fs::mknodat(
                rustix::fs::CWD,
                &node,
                FileType::BlockDevice,
                Mode::from(0o600),
                number,
            );
        }
        Ok(number)
    }

    /// Wipes Ceph's labels from a partition, or from the whole disk.
    pub fn wipe(&self, number: Option<u32>) -> Result {
        let device = self.device(number);
        let mut file = claim(&device)?;
        self.confirm()?;
        let mut wipe = || {
            let size = std::io::Seek::seek(&mut file, std::io::SeekFrom::End(0))?;
            let zeros = vec![0; 1 << 20];
            LABELS
                .iter()
                .filter(|label| *label + (1 << 20) <= size)
                .try_for_each(|label| file.write_all_at(&zeros, *label))?;
            file.sync_all()
        };
        wipe().map_err(cannot(format!("wipe {}", device.display())))
    }

    pub fn drop_slot(&self, number: u32) -> Result {
        let node = self.device(Some(number));
        let slot = number.to_string();
        if node.exists() {
            self.wipe(Some(number))?;
            settle();
            self.write_with(&["partx", "--delete", "--nr", &slot], &[])?;
            let _ = fs::remove_file(node);
        }
        self.write_with(&["sfdisk", "--no-reread", "--no-tell-kernel", "--delete"], &[&slot])?;
        settle();
        if self.partitions().is_empty() {
            self.write_with(&["wipefs", "--all"], &[])
        } else {
            Ok(())
        }
    }
}

/// udev opens a device after each write, and until it is done the device is busy.
fn settle() {
    if Path::new("/run/udev/control").exists() {
        let _ = local(&["udevadm", "settle"]);
    }
}

/// Opens a device that nothing else uses, and keeps others from it.
pub fn claim(device: &Path) -> Result<File> {
    let open = || {
        let flags = OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(device, flags, Mode::empty())?);
        // A running OSD holds this lock.
        rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        rustix::io::Result::Ok(file)
    };
    settle();
    open().map_err(cannot(format!("claim {}", device.display())))
}
