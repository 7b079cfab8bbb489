//! Storage that Drover creates for a service, and the pools that it comes from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Driver, InstanceId, Labels, PoolName, Resource, Service, ServiceName, Specs,
    VolumeName, digest, is_default,
};

/// Where volumes are made. Give one of `folder`, `loop`, `devices`, `lvm` and `drbd`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// Unique among the specs of its kind.
    pub name: PoolName,
    /// Each volume is a folder in this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
    /// Each volume is a file in this folder, with a file system in it.
    #[serde(default, rename = "loop", skip_serializing_if = "Option::is_none")]
    pub images: Option<PathBuf>,
    /// Each volume takes the whole of one of these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<PathBuf>,
    /// Each volume is a logical volume in this volume group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lvm: Option<String>,
    /// Each volume is a logical volume in this volume group on two hosts, which DRBD keeps the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drbd: Option<String>,
    /// For `drbd`: each host replicates from its address on this network. The default is its first address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::address")]
    pub network: Option<ipnet::IpNet>,
    /// For `drbd`: the most that a resync copies in a second. It keeps a third of that while the service is busy. The default is 100MiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resync_rate: Option<Amount>,
    /// Every host sees the same storage. Otherwise each host has its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
    /// For a `shared` pool: the domains that it fails with, such as `{rack: r1}`. Only `prove` and `what-if` read this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Labels,
}

/// Each instance of the service that claims it gets one of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = crate::schema::add_namespace)]
pub struct Volume {
    /// `NAME`, or `NAMESPACE/NAME`.
    pub name: VolumeName,
    /// The Pool that it is made from.
    pub pool: PoolName,
    /// For a `loop`, `lvm` or `drbd` pool. A larger one makes the volume grow, and it never shrinks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Amount>,
    /// The default is ext4.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub format: Option<VolumeFormat>,
    /// Which of its pool's devices it takes, in the order of the instances. The default is all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<PathBuf>,
    /// For a `drbd` pool: the TCP port on which its two copies reach each other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VolumeFormat {
    #[default]
    Ext4,
    Xfs,
    Btrfs,
}

impl VolumeFormat {
    pub fn name(self) -> String {
        crate::word(&self)
    }
}

/// One instance's volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backing {
    /// Written into the volume when it is made, so that nothing else is ever taken for it.
    pub uuid: String,
    pub medium: Medium,
    pub format: VolumeFormat,
    pub shared: bool,
    /// In an order, for a volume on a device: the only disks that the host lets Drover touch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disks: Option<Vec<PathBuf>>,
}

impl Backing {
    /// The backing without its size and its port, which can change while the data stays.
    pub fn place(&self) -> Self {
        let mut place = self.clone();
        place.take_size();
        if let Medium::Mirrored { port, .. } = &mut place.medium {
            *port = 0;
        }
        place
    }

    pub(crate) fn take_size(&mut self) -> Option<u64> {
        match &mut self.medium {
            Medium::Image { bytes, .. }
            | Medium::Logical { bytes, .. }
            | Medium::Mirrored { bytes, .. } => Some(std::mem::take(bytes)),
            Medium::Folder(_) | Medium::Device(_) => None,
        }
    }

    pub fn size(&self) -> Option<u64> {
        self.clone().take_size()
    }

    pub fn is_mirrored(&self) -> bool {
        matches!(self.medium, Medium::Mirrored { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    Folder(PathBuf),
    Image { path: PathBuf, bytes: u64 },
    Device(PathBuf),
    Logical { group: String, name: String, bytes: u64 },
    Mirrored { group: String, name: String, bytes: u64, port: u16 },
}

/// A Volume, and the service that uses it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeClaim {
    pub volume: VolumeName,
    pub pool: PoolName,
    pub size: Option<Amount>,
    pub service: Option<ServiceName>,
}

impl Volume {
    pub(crate) fn devices_in<'a>(&'a self, pool: &'a Pool) -> &'a [PathBuf] {
        if self.devices.is_empty() { &pool.devices } else { &self.devices }
    }

    /// The names and the UUID are how data is found again, so their forms must never change.
    pub fn backing(&self, pool: &Pool, number: u32) -> Option<Backing> {
        // Names cannot hold `+`, and LVM allows it.
        let name = format!("{}+{number}", self.name.as_str().replace('/', "+"));
        let bytes = self.size.map(Amount::count);
        let medium = match (&pool.folder, &pool.images, &pool.lvm) {
            (Some(folder), ..) => Medium::Folder(folder.join(&name)),
            (_, Some(folder), _) => {
                Medium::Image { path: folder.join(format!("{name}.img")), bytes: bytes? }
            }
            (.., Some(group)) => {
                Medium::Logical { group: group.clone(), name: name.clone(), bytes: bytes? }
            }
            // The name differs, so that a plain volume that was left behind is not taken for a copy.
            _ if let Some(group) = pool.drbd.clone() => Medium::Mirrored {
                group,
                name: format!("{name}.drbd"),
                bytes: bytes?,
                port: self.port?,
            },
            _ => Medium::Device(self.devices_in(pool).get(number as usize)?.clone()),
        };
        let [high, low] =
            ["drover", "volume"].map(|text| digest(format!("{name} {text}").as_bytes()));
        let mut uuid = format!("{high:016x}{low:016x}");
        [20, 16, 12, 8].into_iter().for_each(|at| uuid.insert(at, '-'));
        Some(Backing {
            uuid,
            medium,
            format: self.format.unwrap_or_default(),
            shared: pool.shared,
            disks: None,
        })
    }
}

impl Service {
    /// The volumes that the service's resources and overrides name.
    pub fn volumes(&self) -> impl Iterator<Item = &VolumeName> {
        self.every_resource().filter_map(|(.., resource)| match &resource.driver {
            Driver::Volume(volume) => Some(&volume.name),
            _ => None,
        })
    }
}

impl Specs {
    /// Fills in the instance's backing storage, if the resource names a volume.
    pub(crate) fn attach_volume(&self, resource: &mut Resource, instance: &InstanceId) {
        let backing = |name: &VolumeName| {
            let volume = self.volumes.get(name)?;
            volume.backing(self.pools.get(&volume.pool)?, instance.number)
        };
        match &mut resource.driver {
            Driver::Volume(mount) => mount.backing = backing(&mount.name),
            Driver::Sync(mirror) if mirror.volume.is_some() => {
                mirror.path = match mirror.volume.as_ref().and_then(backing) {
                    Some(Backing { medium: Medium::Folder(folder), .. }) => Some(folder),
                    _ => None,
                }
            }
            _ => {}
        }
    }

    /// Every Volume, by name.
    pub fn volume_claims(&self) -> Vec<VolumeClaim> {
        let services = self.services.values();
        let claims =
            services.flat_map(|service| service.volumes().map(|volume| (volume, &service.name)));
        let claims: BTreeMap<_, _> = claims.collect();
        let claim = |volume: &Volume| VolumeClaim {
            volume: volume.name.clone(),
            pool: volume.pool.clone(),
            size: volume.size,
            service: claims.get(&volume.name).map(|service| (*service).clone()),
        };
        self.volumes.values().map(claim).collect()
    }
}
