//! A host's disks, what keeps each from being used, and what may be done to one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Attributes, Driver, Error, ErrorKind, Filesystem, HostName, PoolName, Resource, SpecId,
    Specs, is_default, word,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// The kernel's name for it, which may change at a reboot.
    pub path: PathBuf,
    /// Its other paths, such as those in `/dev/disk/by-id`.
    pub links: BTreeSet<PathBuf>,
    /// From its WWN or its serial number, if it has either.
    pub id: Option<String>,
    pub size: u64,
    pub model: String,
    pub vendor: String,
    pub rotational: bool,
    pub health: DiskHealth,
    /// Its own, and those of its partitions.
    pub signatures: BTreeSet<Signature>,
    /// Why it must not be written.
    pub in_use: Vec<String>,
    /// Why nothing new may take it, although it may be zapped.
    pub withheld: Vec<String>,
    /// It was zapped and has not been released. The first of `withheld` says so.
    #[serde(default)]
    pub retired: bool,
    pub lights: Vec<Light>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiskHealth {
    Good,
    Failing,
    #[default]
    Unknown,
}

/// The mark of a file system, a partition table or the like.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    #[serde(rename = "type")]
    pub kind: String,
    pub uuid: Option<String>,
    pub label: Option<String>,
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.label.as_ref().or(self.uuid.as_ref()) {
            Some(name) => write!(out, "{} ({name})", self.kind),
            None => out.write_str(&self.kind),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Light {
    Ident,
    Fault,
}

impl Disk {
    pub fn is_available(&self) -> bool {
        self.in_use.is_empty() && self.withheld.is_empty()
    }

    pub fn has_path(&self, path: &Path) -> bool {
        self.path == path || self.links.contains(path)
    }

    pub fn identity(&self) -> Result<DiskIdentity, Error> {
        let Self { path, id, size, signatures, .. } = self.clone();
        let id = id.ok_or_else(|| {
            let why = format!("{} has neither a WWN nor a serial number", path.display());
            ErrorKind::Refused.because(why).help("give a virtual disk a serial number")
        })?;
        Ok(DiskIdentity { id, path, size, signatures })
    }

    pub fn ensure_unused(&self) -> Result<(), Error> {
        let why = format!("{} cannot be zapped: {}", self.path.display(), self.in_use.join("; "));
        let refusal = ErrorKind::Refused.because(why).help("nothing was written; end that first");
        if self.in_use.is_empty() { Ok(()) } else { Err(refusal) }
    }
}

/// Chooses disks. Every key that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFilter {
    /// Any of these.
    #[serde(skip_serializing_if = "is_default")]
    pub paths: Vec<PathBuf>,
    /// Any of these.
    #[serde(skip_serializing_if = "is_default")]
    pub ids: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub min_size: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_size: Option<Amount>,
    /// A part of the model's name, in any case.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// A part of the vendor's name, in any case.
    #[serde(skip_serializing_if = "is_default")]
    pub vendor: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rotational: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<DiskHealth>,
    #[serde(skip_serializing_if = "is_default")]
    pub available: Option<bool>,
}

impl DiskFilter {
    pub fn matches(&self, disk: &Disk) -> bool {
        let has = |text: &str, part: &Option<String>| {
            part.iter().all(|part| text.to_lowercase().contains(&part.to_lowercase()))
        };
        (self.paths.is_empty() || self.paths.iter().any(|path| disk.has_path(path)))
            && (self.ids.is_empty() || disk.id.iter().any(|id| self.ids.contains(id)))
            && self.min_size.is_none_or(|least| disk.size >= least.count())
            && self.max_size.is_none_or(|most| disk.size <= most.count())
            && has(&disk.model, &self.model)
            && has(&disk.vendor, &self.vendor)
            && self.rotational.is_none_or(|rotational| rotational == disk.rotational)
            && self.health.is_none_or(|disk_health| disk_health == disk.health)
            && self.available.is_none_or(|available| available == disk.is_available())
    }
}

/// What the cluster knows of one host's disks, and the host cannot see for itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiskRules {
    /// The only ones that may be touched, if the Host spec lists any.
    pub listed: Option<Vec<PathBuf>>,
    /// By path, or tag such as `UUID=...`: the spec whose data is there.
    pub used: BTreeMap<String, SpecId>,
    /// By path: the pool that may yet put a volume there.
    pub pooled: BTreeMap<PathBuf, PoolName>,
    /// By id: the host on which it was zapped.
    pub retired: BTreeMap<String, HostName>,
    pub lights: Vec<(String, Light)>,
}

/// A flag on a disk, stored in a permanent attribute of its host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskMark {
    Retired,
    Lit(Light),
}

impl DiskMark {
    pub fn attribute(self, id: &str) -> String {
        match self {
            Self::Retired => format!("disk-retired-{id}"),
            Self::Lit(light) => format!("disk-{}-{id}", word(&light)),
        }
    }

    /// Every disk flag in the attributes, each with its disk's id.
    pub fn all_in(attributes: &Attributes) -> impl Iterator<Item = (Self, &str)> {
        attributes.forever.keys().filter_map(|name| Self::parse(name))
    }

    /// Parses an attribute's name into a disk flag and the disk's id.
    pub fn parse(attribute: &str) -> Option<(Self, &str)> {
        match attribute.strip_prefix("disk-")?.split_once('-')? {
            ("retired", id) => Some((Self::Retired, id)),
            ("ident", id) => Some((Self::Lit(Light::Ident), id)),
            ("fault", id) => Some((Self::Lit(Light::Fault), id)),
            _ => None,
        }
    }
}

/// A disk as it was when somebody agreed to wipe it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiskIdentity {
    pub id: String,
    pub path: PathBuf,
    pub size: u64,
    pub signatures: BTreeSet<Signature>,
}

impl DiskIdentity {
    /// Finds this disk, under whatever path it now has. Fails if it may no longer be wiped.
    pub fn find_in<'a>(&self, disks: &'a [Disk]) -> Result<&'a Disk, Error> {
        let changed = |how: String| {
            let why = format!("the disk {} has changed since the preview: {how}", self.id);
            Err(ErrorKind::Refused
                .because(why)
                .help("nothing was written; look again with `drover disk ls --refresh`"))
        };
        let alike: Vec<_> =
            disks.iter().filter(|disk| disk.id.as_ref() == Some(&self.id)).collect();
        // Cheap enclosures give one serial number to all their disks.
        let Some(disk) = alike.iter().find(|disk| alike.len() == 1 || disk.path == self.path)
        else {
            return changed(format!("it is no longer at {}", self.path.display()));
        };
        alike.iter().try_for_each(|disk| disk.ensure_unused())?;
        // A wipe that was cut short leaves fewer signatures, and may go on.
        match disk.signatures.difference(&self.signatures).next() {
            Some(new) => changed(format!("it now holds {new}")),
            None if disk.size != self.size => changed(format!("it now has {} bytes", disk.size)),
            None => Ok(disk),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum DiskTask {
    /// Retires it, then wipes it.
    Zap(DiskIdentity),
    /// Ends its retirement.
    Release {
        id: String,
    },
    Light {
        id: String,
        light: Light,
        on: bool,
    },
}

impl DiskTask {
    pub fn id(&self) -> &str {
        let (Self::Zap(DiskIdentity { id, .. }) | Self::Release { id } | Self::Light { id, .. }) =
            self;
        id
    }
}

impl fmt::Display for DiskTask {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zap(zap) => write!(out, "retire and wipe {} ({})", zap.id, zap.path.display()),
            Self::Release { id } => write!(out, "release {id}"),
            Self::Light { id, light, on } => {
                let state = if *on { "on" } else { "off" };
                write!(out, "switch {state} the {} light of {id}", word(light))
            }
        }
    }
}

impl Specs {
    /// The rules that come from the specs alone.
    pub fn disk_rules(&self, host: &HostName) -> DiskRules {
        let listed = self.hosts.get(host).and_then(|host| host.disks.clone());
        let mut rules = DiskRules { listed, ..DiskRules::default() };
        for pool in self.pools.values() {
            rules.pooled.extend(pool.devices.iter().map(|path| (path.clone(), pool.name.clone())));
        }
        for volume in self.volumes.values() {
            let Some(pool) = self.pools.get(&volume.pool) else { continue };
            let numbers = 0..volume.devices_in(pool).len() as u32;
            let owner = SpecId::Volume(volume.name.clone());
            let backings = numbers.filter_map(|number| volume.backing(pool, number));
            rules
                .used
                .extend(backings.map(|backing| (format!("UUID={}", backing.uuid), owner.clone())));
        }
        let is_mount = |resource: &Resource| matches!(resource.driver, Driver::Filesystem(_));
        for service in self.own_services() {
            if !service.every_resource().any(|(.., resource)| is_mount(resource)) {
                continue;
            }
            let allowed = &service.placement.hosts;
            let may_run_here = allowed.is_empty() || allowed.contains(host);
            let tailored = self.render(service, &service.name.instance(0), host, None);
            for resource in service.every_resource().map(|(.., resource)| resource).chain(&tailored)
            {
                // `/dev/sdb` is another disk on each host. Any other name may be of a shared one.
                if let Driver::Filesystem(Filesystem { device, .. }) = &resource.driver
                    && (may_run_here || Path::new(device).parent() != Some("/dev".as_ref()))
                {
                    rules.used.insert(device.clone(), SpecId::Service(service.name.clone()));
                }
            }
        }
        rules
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(path: &str, id: &str, kinds: &[&str]) -> Disk {
        let signature = |kind: &&str| Signature { kind: kind.to_string(), uuid: None, label: None };
        let signatures = kinds.iter().map(signature).collect();
        Disk { path: path.into(), id: Some(id.into()), signatures, ..Disk::default() }
    }

    #[test]
    fn a_zap_follows_its_disk_and_stops_at_anything_new() {
        let seen = disk("/dev/sdb", "a", &["gpt", "xfs"]).identity().unwrap();
        let found = |disks: &[Disk]| seen.find_in(disks).ok().map(|disk| disk.path.clone());
        let renamed = [disk("/dev/sdb", "b", &[]), disk("/dev/sdc", "a", &["gpt"])];
        assert_eq!(found(&renamed), Some("/dev/sdc".into()));
        assert_eq!(found(&renamed[..1]), None);
        assert_eq!(found(&[disk("/dev/sdb", "a", &["ext4"])]), None);
        assert_eq!(found(&[Disk { size: 1, ..disk("/dev/sdb", "a", &[]) }]), None);

        let [b, c, d] = ["/dev/sdb", "/dev/sdc", "/dev/sdd"].map(|path| disk(path, "a", &[]));
        assert_eq!(found(&[c.clone(), b.clone()]), Some("/dev/sdb".into()));
        assert_eq!(found(&[c.clone(), d]), None);
        assert_eq!(found(&[b, Disk { in_use: vec!["it is mounted".into()], ..c }]), None);
    }
}
