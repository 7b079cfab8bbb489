//! Checks of Pool and Volume specs, and of the claims on them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::resource::{check_path, locate};
use super::{At, Report, TOP, ValidationError, is_word, mirror};
use crate::wording::{did_you_mean, quoted, suggest};
use crate::{
    Amount, Driver, Pool, Replicas, Resource, ResourceName, Service, ServiceName, SpecId, Specs,
    Takeover, Topology, Volume, VolumeFormat, VolumeName,
};

pub(super) fn check_pool(pool: &Pool, report: &mut Report) {
    let Pool { folder, images, devices, lvm, drbd, .. } = pool;
    let kinds =
        [folder.is_some(), images.is_some(), !devices.is_empty(), lvm.is_some(), drbd.is_some()];
    if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
        let help = "give one of `folder`, `loop`, `devices`, `lvm` and `drbd`";
        report.add(TOP, "a pool has exactly one kind of storage", help);
    }
    for (key, path) in [("folder", folder), ("loop", images)] {
        path.iter().for_each(|path| check_path(path, "a pool's folder", TOP.then(&key), report));
        if path.as_ref().is_some_and(|path| path.to_string_lossy().contains('{')) {
            report.add(
                TOP.then(&key),
                "references such as `{host}` are not filled in here",
                "a pool has the same path on every host",
            );
        }
    }
    check_devices(devices, report);
    let is_no_group = |name: &&str| !is_word(name, "+_.-") || name.starts_with(['-', '.']);
    for (key, group) in [("lvm", lvm), ("drbd", drbd)] {
        if let Some(group) = group.as_deref().filter(is_no_group) {
            report.is_not(TOP.then(&key), group, "a volume group", "write one like vg0");
        }
    }
    mirror::check_pool(pool, report);
    let location = TOP.then(&"location");
    super::host::check_location(&pool.location, location, report);
    if !pool.shared && !pool.location.is_empty() {
        let help = "remove `location`, or add `shared: true`";
        report.add(location, "a pool that is not shared is wherever its hosts are", help);
    }
}

pub(super) fn check_volume(volume: &Volume, report: &mut Report) {
    check_devices(&volume.devices, report);
    // What mkfs accepts, rounded up.
    let least = Amount::whole(match volume.format.unwrap_or_default() {
        VolumeFormat::Ext4 => 4 << 20,
        VolumeFormat::Btrfs => 128 << 20,
        VolumeFormat::Xfs => 300 << 20,
    });
    if volume.size.is_some_and(|size| size < least) {
        let help = format!("the least for its type is {least}");
        report.add(TOP.then(&"size"), "`size` is too small for a file system", help);
    }
}

fn check_devices(devices: &[PathBuf], report: &mut Report) {
    let list = TOP.then(&"devices");
    for (index, device) in devices.iter().enumerate() {
        check_path(device, "a device", list.then(&index), report);
    }
    report.no_repeats(list, devices.iter().filter_map(|device| device.to_str()));
}

pub(super) fn check_claims(specs: &Specs) -> Vec<ValidationError> {
    let mut report = Report { spec: SpecId::Cluster, validation_errors: Vec::new() };
    let mut claims = Claims { specs, devices: BTreeMap::new(), owners: BTreeMap::new() };
    for volume in specs.volumes.values() {
        report.spec = SpecId::Volume(volume.name.clone());
        match specs.pools.get(&volume.pool) {
            Some(pool) => check_fit(volume, pool, &mut claims.devices, &mut report),
            None => {
                let known = specs.pools.keys().map(AsRef::as_ref);
                unknown("pool", volume.pool.as_str(), known, TOP.then(&"pool"), &mut report);
            }
        }
    }
    mirror::check_volumes(specs, &mut report);
    for service in specs.services.values() {
        report.spec = SpecId::Service(service.name.clone());
        for (within, index, resource) in service.every_resource() {
            let key = resource.driver.key();
            locate(within, index, |at| claims.check(service, resource, at.then(&key), &mut report));
        }
    }
    report.validation_errors
}

/// The devices and volumes that are claimed so far, with their owners.
struct Claims<'a> {
    specs: &'a Specs,
    devices: BTreeMap<&'a Path, &'a Volume>,
    owners: BTreeMap<&'a VolumeName, (&'a ServiceName, &'a ResourceName)>,
}

impl<'a> Claims<'a> {
    fn check(&mut self, service: &'a Service, resource: &'a Resource, at: At, report: &mut Report) {
        match &resource.driver {
            Driver::Volume(mount) => {
                self.claim(service, resource, &mount.name, at.then(&"name"), report)
            }
            Driver::Filesystem(mount) => {
                if let Some((device, volume)) = self.devices.get_key_value(Path::new(&mount.device))
                {
                    taken(device, volume, at.then(&"device"), report);
                }
            }
            Driver::Sync(mirror) => {
                let Some(name) = &mirror.volume else { return };
                let pool = self
                    .specs
                    .volumes
                    .get(name)
                    .and_then(|volume| self.specs.pools.get(&volume.pool));
                if !service.volumes().any(|own| own == name) {
                    let message = format!("this service has no volume `{name}`");
                    report.add(
                        at.then(&"volume"),
                        message,
                        "name the Volume of one of its resources",
                    );
                } else if pool.is_some_and(|pool| pool.shared || pool.folder.is_none()) {
                    let message =
                        "only a volume of a `folder` pool that is not shared can be copied";
                    report.add(
                        at.then(&"volume"),
                        message,
                        "mount it with `standby: true`, and copy its `path`",
                    );
                }
            }
            _ => {}
        }
    }

    fn claim(
        &mut self,
        service: &'a Service,
        resource: &'a Resource,
        name: &'a VolumeName,
        at: At,
        report: &mut Report,
    ) {
        let specs = self.specs;
        let claimant = (&service.name, &resource.name);
        let (owner, its_resource) = *self.owners.entry(name).or_insert(claimant);
        if (owner, its_resource) != claimant {
            let message = format!("`{its_resource}` of service `{owner}` also claims `{name}`");
            report.add(at, message, "give each a Volume of its own");
        }
        let Some(volume) = specs.volumes.get(name) else {
            return unknown(
                "volume",
                name.as_str(),
                specs.volumes.keys().map(AsRef::as_ref),
                at,
                report,
            );
        };
        if let Some(pool) = specs.pools.get(&volume.pool) {
            check_use(service, resource, volume, pool, at, report);
            if pool.drbd.is_some() {
                mirror::check_use(service, resource, name, at, report);
            }
        }
    }
}

fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
    at: At,
    report: &mut Report,
) {
    // A suggestion reads every name, so only the first errors get one.
    let meant = (report.validation_errors.len() < 20).then(|| suggest(name, known)).flatten();
    let help = meant.map_or_else(|| "add its spec".to_owned(), did_you_mean);
    report.add(at, format!("there is no {what} `{name}`"), help);
}

fn taken(device: &Path, volume: &Volume, at: At, report: &mut Report) {
    let device = quoted(&device.to_string_lossy());
    let message = format!("volume `{}` also takes the device {device}", volume.name);
    report.add(at, message, "list other devices under each Volume's `devices`");
}

fn check_fit<'a>(
    volume: &'a Volume,
    pool: &'a Pool,
    takers: &mut BTreeMap<&'a Path, &'a Volume>,
    report: &mut Report,
) {
    let name = &pool.name;
    let is_sized = pool.images.is_some() || pool.lvm.is_some() || pool.drbd.is_some();
    if is_sized && volume.size.is_none() {
        report.add(
            TOP,
            format!("a volume in pool `{name}` needs a size"),
            "add one like `size: 10GiB`",
        );
    }
    let misplaced = [
        ("size", volume.size.is_some() && !is_sized),
        ("type", volume.format.is_some() && pool.folder.is_some()),
        ("port", volume.port.is_some() && pool.drbd.is_none()),
    ];
    for (key, _) in misplaced.into_iter().filter(|(_, is_misplaced)| *is_misplaced) {
        report.add(
            TOP.then(&key),
            format!("pool `{name}` cannot give a volume a {key}"),
            "remove the key",
        );
    }
    let list = TOP.then(&"devices");
    for (index, device) in volume.devices_in(pool).iter().enumerate() {
        let at = if volume.devices.is_empty() { TOP.then(&"pool") } else { list.then(&index) };
        if !pool.devices.contains(device) {
            let message =
                format!("pool `{name}` has no device {}", quoted(&device.to_string_lossy()));
            report.add(at, message, "list it under the pool's `devices`");
        } else if let Some(other) = takers.insert(device, volume) {
            return taken(device, other, at, report);
        }
    }
}

fn check_use(
    service: &Service,
    resource: &Resource,
    volume: &Volume,
    pool: &Pool,
    at: At,
    report: &mut Report,
) {
    let name = &volume.name;
    let devices = volume.devices_in(pool).len();
    let most = match service.replicas {
        _ if resource.standby => 1,
        Some(Replicas::Range { max, .. }) => max,
        _ => service.target(),
    };
    if devices > 0 && service.topology == Topology::Span && !resource.standby {
        let message = "a span service has any number of instances, and each would need a device";
        report.add(at, message, "use a pool of another kind");
    } else if devices > 0 && devices < most as usize {
        let message = format!("{most} instances need a device each, and `{name}` has {devices}");
        report.add(at, message, "add devices, or run fewer replicas");
    }
    // These services start a copy without proof that the previous one is off.
    let may_overlap = resource.standby
        || service.takeover == Takeover::Lease
        || matches!(service.topology, Topology::Flex | Topology::Promotable);
    if may_overlap && pool.shared && pool.folder.is_none() {
        let message = format!("two hosts could mount `{name}` at once, which would destroy it");
        let help = "use a failover service without `takeover: lease` or `standby`, or a pool that is not shared";
        report.add(at, message, help);
    }
}
