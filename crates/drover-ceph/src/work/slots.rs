//! The partitions by which OSDs share a disk, and the wiping of Ceph's labels.
//!
//! Invariant: a device is wiped only while we hold the kernel's exclusive claim on it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use drover_import::{items, text};
use rustix::fs::{FileType, FlockOperation, Mode, OFlags};
use serde_json::Value as Json;

use crate::errors::{Result, cannot, failed};
use crate::host::{partition, read};
use crate::install::Install;

const GIB: u64 = 1 << 30;
/// The offsets at which Ceph 19 keeps copies of a label.
const LABELS: [u64; 5] = [0, GIB, 10 * GIB, 100 * GIB, 1000 * GIB];
/// The name of the partitions that Drover makes.
const SLOT: &str = "drover-ceph";

/// Runs one of the host's own programs, outside any Ceph image or prefix.
fn local(words: &[&str]) -> Result<String> {
    Install::default().tool(words)
}

pub fn shown(path: &Path) -> String {
    path.display().to_string()
}

fn partitions(disk: &Path) -> Vec<Json> {
    let table: Json = local(&["sfdisk", "--json", &shown(disk)])
        .ok()
        .and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default();
    items(&table["partitiontable"]["partitions"]).cloned().collect()
}

/// The numbers of our partitions.
pub fn slots(disk: &Path) -> Vec<u32> {
    let ours = partitions(disk).into_iter().filter(|value| value["name"] == SLOT);
    ours.filter_map(|value| {
        text(&value["node"])
            .rsplit(|character: char| !character.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    })
    .collect()
}

pub fn add_slot(disk: &Path, size: u64) -> Result<u32> {
    let before = slots(disk);
    let device = shown(disk);
    // The other partitions are in use, so the kernel is told only of the new one.
    let how = if partitions(disk).is_empty() { "--label=gpt" } else { "--append" };
    let script =
        r#"echo "$1" | sfdisk --no-reread --no-tell-kernel --wipe-partitions=always "$2" "$3""#;
    local(&[
        "sh",
        "-c",
        script,
        "sh",
        &format!("size={}KiB, name={SLOT}", size >> 10),
        how,
        &device,
    ])?;
    let number = slots(disk).into_iter().find(|slot| !before.contains(slot));
    let number = number.ok_or_else(|| failed(format!("{device} has no room for another slot")))?;
    let node = partition(disk, Some(number));
    let numbers =
        format!("/sys/class/block/{}/dev", node.file_name().unwrap_or_default().display());
    if !Path::new(&numbers).exists() {
        local(&["partx", "--add", "--nr", &number.to_string(), &device])?;
    }
    // Without udev or devtmpfs, nothing else creates the device node.
    if let Some((major, minor)) = read(&numbers)?.trim().split_once(':').filter(|_| !node.exists())
    {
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

pub fn wipe(device: &Path) -> Result {
    let flags = OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
    let wipe = || {
        let mut file = File::from(rustix::fs::open(device, flags, Mode::empty())?);
        // A running OSD holds this lock.
        rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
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

pub fn drop_slot(disk: &Path, number: u32) -> Result {
    let device = shown(disk);
    let node = partition(disk, Some(number));
    if node.exists() {
        wipe(&node)?;
        local(&["partx", "--delete", "--nr", &number.to_string(), &device])?;
        let _ = fs::remove_file(node);
    }
    local(&[
        "sfdisk",
        "--no-reread",
        "--no-tell-kernel",
        "--delete",
        &device,
        &number.to_string(),
    ])?;
    if partitions(disk).is_empty() {
        local(&["wipefs", "--all", &device]).map(drop)
    } else {
        Ok(())
    }
}
