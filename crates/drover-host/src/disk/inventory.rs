//! Describes each disk, from `lsblk`, `wipefs` and `smartctl`, and holds it against the rules.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use drover_model::{
    Disk, DiskHealth, DiskRules, Failure, Secrets, Signature, SpecId, digest, listed,
};
use serde::Deserialize;

use super::run;
use super::users::{Users, backing_file};
use crate::failure::OrFail;
use crate::os::launch::is_installed;

const LSBLK: &str = "lsblk --json --bytes --paths --output \
    NAME,TYPE,SIZE,MODEL,VENDOR,SERIAL,WWN,ROTA,RO,MOUNTPOINT --";
/// The exit codes by which `lsblk` says that none, or only some, of the devices were found.
const NOT_FOUND: [i32; 2] = [32, 64];

/// Signatures of storage that other hosts may be using now, with no sign of it on this one.
const SHARED: [(&str, &str); 8] = [
    ("ceph_bluestore", "a Ceph cluster"),
    ("LVM2_member", "an LVM volume group"),
    ("gfs2", "a GFS2 cluster"),
    ("ocfs2", "an OCFS2 cluster"),
    ("drbd", "a DRBD resource"),
    ("VMFS_volume_member", "a VMware cluster"),
    ("VMFS", "a VMware cluster"),
    ("zfs_member", "a ZFS pool"),
];

#[derive(Deserialize)]
struct Device {
    name: PathBuf,
    #[serde(rename = "type")]
    kind: String,
    size: Option<u64>,
    model: Option<String>,
    vendor: Option<String>,
    serial: Option<String>,
    wwn: Option<String>,
    rota: bool,
    ro: bool,
    mountpoint: Option<String>,
    #[serde(default)]
    children: Vec<Device>,
}

pub fn scan(rules: &DiskRules) -> Result<Vec<Disk>, Failure> {
    let mut devices = match &rules.listed {
        Some(paths) if paths.is_empty() => Vec::new(),
        paths => list(paths.as_deref().unwrap_or_default())?,
    };
    devices.retain(|device| match device.kind.as_str() {
        _ if device.size.unwrap_or(0) == 0 => false,
        "disk" => !device.name.to_string_lossy().starts_with("/dev/zram"),
        kind => kind == "loop" && rules.listed.is_some(),
    });
    let is_meant =
        |device: &Device, path: &PathBuf| leads_to(path, std::slice::from_ref(&device.name));
    devices.retain(|device| {
        rules.listed.as_ref().is_none_or(|all| all.iter().any(|path| is_meant(device, path)))
    });
    devices.sort_by(|a, b| a.name.cmp(&b.name));
    devices.dedup_by(|a, b| a.name == b.name);
    let users = &Users::find();
    let examine = |device: &Device| {
        let mut disk = device.describe(rules, health(device));
        if disk.in_use.is_empty() {
            disk.in_use.extend(users.of(&device.name, &device.partitions()));
        }
        disk
    };
    thread::scope(|scope| {
        let spawn = |device| thread::Builder::new().spawn_scoped(scope, move || examine(device));
        let threads: Vec<_> = devices.iter().map(spawn).collect();
        let join = |thread: std::io::Result<thread::ScopedJoinHandle<'_, Disk>>| {
            let ended = thread.or_cannot("start a thread")?.join();
            ended.map_err(|_| Failure::new("the look at a disk crashed"))
        };
        threads.into_iter().map(join).collect()
    })
}

/// For a disk that we hold ourselves, so that nobody else can. Gives its partitions too.
pub fn look_again(path: &Path, rules: &DiskRules) -> Result<(Disk, Vec<PathBuf>), Failure> {
    let device = list(&[path.into()])?.into_iter().find(|device| device.name == path);
    let device = device.ok_or_else(|| Failure::new(format!("{} is gone", path.display())))?;
    Ok((device.describe(rules, DiskHealth::Unknown), device.partitions()))
}

/// The id of the disk that is at that path now.
pub fn id_at(path: &Path) -> Result<Option<String>, Failure> {
    Ok(list(&[path.into()])?.iter().find(|device| device.name == path).and_then(Device::id))
}

/// With no paths, every device.
fn list(paths: &[PathBuf]) -> Result<Vec<Device>, Failure> {
    #[derive(Deserialize)]
    struct Listing {
        blockdevices: Vec<Device>,
    }
    let lsblk = run(LSBLK, paths)?;
    let is_partial = lsblk.code().is_some_and(|code| NOT_FOUND.contains(&code));
    let text = if is_partial { lsblk } else { lsblk.success(&Secrets::new())? }.stdout();
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    Ok(serde_json::from_str::<Listing>(&text).or_cannot("read what lsblk printed")?.blockdevices)
}

/// Read from the devices themselves, as udev's records miss what another host has written.
fn signatures(devices: &[PathBuf]) -> Result<BTreeSet<Signature>, Failure> {
    #[derive(Deserialize)]
    struct Listing {
        signatures: BTreeSet<Signature>,
    }
    let wipefs = run("wipefs --no-act --json --output TYPE,UUID,LABEL --", devices)?;
    match wipefs.success(&Secrets::new())?.stdout().trim() {
        "" => Ok(BTreeSet::new()),
        text => Ok(serde_json::from_str::<Listing>(text)
            .or_cannot("read what wipefs printed")?
            .signatures),
    }
}

fn health(device: &Device) -> DiskHealth {
    let verdict = || {
        // Its exit code is not zero for a failing disk. A sleeping disk is left to sleep.
        let report = run("smartctl --json --health --nocheck=standby", [&device.name]).ok()?;
        let report: serde_json::Value = serde_json::from_str(&report.stdout()).ok()?;
        report["smart_status"]["passed"].as_bool()
    };
    match is_installed("smartctl").then(verdict).flatten() {
        Some(true) => DiskHealth::Good,
        Some(false) => DiskHealth::Failing,
        None => DiskHealth::Unknown,
    }
}

fn trimmed(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn leads_to(path: &Path, devices: &[PathBuf]) -> bool {
    path.is_absolute() && path.canonicalize().is_ok_and(|path| devices.contains(&path))
}

impl Device {
    fn partitions(&self) -> Vec<PathBuf> {
        self.children
            .iter()
            .filter(|device| device.kind == "part")
            .map(|device| device.name.clone())
            .collect()
    }

    fn id(&self) -> Option<String> {
        let id = match (trimmed(&self.wwn), trimmed(&self.serial)) {
            (Some(wwn), _) => format!("wwn-{wwn}"),
            (_, Some(serial)) => format!("serial-{serial}"),
            _ => format!("loop-{:016x}", digest(backing_file(&self.name)?.as_bytes())),
        };
        Some(id.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_"))
    }

    /// What is mounted from it or built on it, as far as this mount namespace shows.
    fn burdens(&self) -> Vec<String> {
        let name = self.name.display();
        let mount = self.mountpoint.as_deref().map(|point| match point {
            "[SWAP]" => format!("{name} is in use as swap"),
            point => format!("{name} is mounted on {point}"),
        });
        let below = self.children.iter().flat_map(|child| match child.kind.as_str() {
            "part" => child.burdens(),
            kind => vec![format!("{name} is held by the {kind} device {}", child.name.display())],
        });
        mount.into_iter().chain(below).collect()
    }

    fn describe(&self, rules: &DiskRules, health: DiskHealth) -> Disk {
        let devices = [vec![self.name.clone()], self.partitions()].concat();
        let by_udev = ["/dev/disk/by-id", "/dev/disk/by-path"].into_iter().flat_map(fs::read_dir);
        let links = by_udev.flatten().flatten().map(|entry| entry.path());
        let links = links.chain(rules.listed.iter().flatten().cloned());
        let mut disk = Disk {
            path: self.name.clone(),
            links: links
                .filter(|path| *path != self.name && leads_to(path, &devices[..1]))
                .collect(),
            id: self.id(),
            size: self.size.unwrap_or(0),
            model: trimmed(&self.model).unwrap_or_default().into(),
            vendor: trimmed(&self.vendor).unwrap_or_default().into(),
            rotational: self.rota,
            health,
            in_use: self.burdens(),
            ..Disk::default()
        };
        match signatures(&devices) {
            Ok(found) => disk.signatures = found,
            Err(why) => disk.in_use.push(format!("it cannot be read: {}", why.with_last_line())),
        }
        disk.in_use.extend(self.ro.then(|| "it is read-only".to_owned()));
        apply(rules, &devices, &mut disk);
        disk
    }
}

/// `devices` are the disk and its partitions.
fn apply(rules: &DiskRules, devices: &[PathBuf], disk: &mut Disk) {
    let signatures = || disk.signatures.iter();
    let is_meant = |name: &str| match name.split_once('=') {
        Some(("UUID", uuid)) => {
            signatures().any(|signature| signature.uuid.as_deref() == Some(uuid))
        }
        Some(("LABEL", label)) => {
            signatures().any(|signature| signature.label.as_deref() == Some(label))
        }
        Some((tag @ ("PARTUUID" | "PARTLABEL"), value)) => {
            leads_to(format!("/dev/disk/by-{}/{value}", tag.to_lowercase()).as_ref(), devices)
        }
        _ => leads_to(name.as_ref(), devices),
    };
    let owners: BTreeSet<&SpecId> =
        rules.used.iter().filter(|(name, _)| is_meant(name)).map(|(_, owner)| owner).collect();
    disk.in_use.extend(owners.iter().map(|owner| format!("it holds the data of {owner}")));
    let shared =
        SHARED.iter().filter(|(kind, _)| signatures().any(|signature| signature.kind == *kind));
    disk.in_use.extend(shared.map(|(_, owner)| format!("it has the label of {owner}")));

    let retired = disk.id.as_ref().and_then(|id| rules.retired.get_key_value(id));
    let pool = rules.pooled.iter().find(|(path, _)| leads_to(path, devices));
    let kinds: BTreeSet<_> = signatures().map(|signature| &signature.kind).collect();
    let reasons = [
        retired.map(|(id, host)| format!("it is retired until `drover disk release {host} {id}`")),
        (!kinds.is_empty()).then(|| format!("it holds {}", listed(&kinds))),
        pool.map(|(_, pool)| format!("it belongs to pool/{pool}")),
        (disk.health == DiskHealth::Failing).then(|| "it is failing".to_owned()),
        disk.id.is_none().then(|| "it has neither a WWN nor a serial number".to_owned()),
    ];
    disk.retired = retired.is_some();
    disk.withheld = reasons.into_iter().flatten().collect();
    let lights = rules.lights.iter().filter(|(id, _)| disk.id.as_ref() == Some(id));
    disk.lights = lights.map(|(_, light)| *light).collect();
}
