//! Finds the users of a disk that `lsblk` does not show.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{major, minor};

use crate::driver::filesystem::device::{Device, number};

/// Two probes of one device at once would each take the other for a user.
static PROBING: Mutex<()> = Mutex::new(());

pub struct Users {
    /// A process that has each device open for writing. A hypervisor does so without a claim.
    writers: BTreeMap<PathBuf, String>,
    /// What lies behind each device. Devices that agree are paths to the same storage.
    media: BTreeMap<PathBuf, String>,
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn attribute(device: &Path, name: &str) -> Option<String> {
    let file = Path::new("/sys/block").join(device.file_name()?).join(name);
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A loop device's file. The inode tells it from an earlier one of that name.
pub fn backing_file(device: &Path) -> Option<String> {
    let path = attribute(device, "loop/backing_file")?;
    Some(format!("{path} {}", fs::metadata(&path).map_or(0, |file| file.ino())))
}

/// Whether it is one of these devices, or a partition of one, under whatever name.
pub fn is_among(device: &Path, devices: &[PathBuf]) -> bool {
    let place = |path: &Path| {
        let number = number(path)?;
        fs::canonicalize(format!("/sys/dev/block/{}:{}", major(number), minor(number))).ok()
    };
    place(device).is_some_and(|ours| {
        devices.iter().filter_map(|path| place(path)).any(|theirs| ours.starts_with(theirs))
    })
}

fn is_claimed(path: &Path) -> bool {
    let _alone = PROBING.lock().unwrap_or_else(PoisonError::into_inner);
    Device::block(path.into()).is_some_and(|device| device.is_claimed().unwrap_or(true))
}

impl Users {
    pub fn find() -> Self {
        let mut writers = BTreeMap::new();
        for process in entries("/proc") {
            let Ok(pid) = process.file_name().to_string_lossy().parse::<u32>() else { continue };
            // The link's own mode tells how the file was opened.
            let writes = |entry: &fs::DirEntry| {
                entry.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
            };
            for descriptor in entries(process.path().join("fd")) {
                if let Ok(file) = fs::read_link(descriptor.path())
                    && file.starts_with("/dev")
                    && writes(&descriptor)
                {
                    writers.insert(file, format!("process {pid}"));
                }
            }
        }
        let mut media = BTreeMap::new();
        for device in entries("/sys/block").map(|entry| Path::new("/dev").join(entry.file_name())) {
            let file = attribute(&device, "loop/backing_file");
            writers.extend(file.map(|file| (file.into(), device.display().to_string())));
            let wwid =
                ["wwid", "device/wwid"].into_iter().find_map(|text| attribute(&device, text));
            media.extend(wwid.or_else(|| backing_file(&device)).map(|medium| (device, medium)));
        }
        Self { writers, media }
    }

    pub fn of(&self, disk: &Path, partitions: &[PathBuf]) -> Option<String> {
        let mut ours = partitions.iter().map(PathBuf::as_path).chain([disk]);
        if let Some((device, writer)) = ours.find_map(|path| self.writers.get_key_value(path)) {
            return Some(format!("{writer} has {} open", device.display()));
        } else if is_claimed(disk) {
            return Some("it is held by a mount or a program that cannot be seen from here".into());
        }
        let medium = self.media.get(disk)?;
        let mut twins = self.media.iter().filter(|(path, text)| *text == medium && *path != disk);
        let (twin, _) =
            twins.find(|(path, _)| self.writers.contains_key(*path) || is_claimed(path))?;
        Some(format!("it is another path to {}, which is in use", twin.display()))
    }
}
