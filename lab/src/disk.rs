//! A disk that every host sees: a loop device over a sparse file.

use std::fs::File;

use crate::run;
use crate::sandbox::FOLDER;

/// The kernel detaches the device once this is dropped and no host has it mounted.
pub struct SharedDisk {
    /// Its path on the hosts.
    pub path: String,
    device: String,
    _held_open: File,
}

impl SharedDisk {
    pub fn new(id: &str, mebibytes: u32) -> Self {
        let image = format!("{FOLDER}/{id}.img");
        let device = run(&format!("truncate -s {mebibytes}M {image}; losetup -fP --show {image}"));
        let held_open = File::open(&device).expect("the new loop device should open");
        // Detaching an open device takes effect at its last close, even if the test is killed.
        run(&format!("losetup --detach {device}"));
        let path = format!("/dev/disk/by-id/{id}");
        run(&format!("cp -a {device} {FOLDER}{device}; ln -s {device} {FOLDER}{path}"));
        Self { path, device, _held_open: held_open }
    }

    /// Whether the kernel has it mounted anywhere, even where no process can see the mount.
    pub fn is_mounted(&self) -> bool {
        std::path::Path::new(&self.device.replace("/dev/", "/proc/fs/ext4/")).exists()
    }
}
