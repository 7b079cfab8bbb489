//! Lays new OSDs out on the disks that a drive group matches.
//!
//! Invariant: a disk is used only if it is available, or is shared by OSDs of the same service.

use drover_import::cephadm::{DriveGroup, Selection, ServiceSpec, bytes};
use drover_model::{Disk, DiskHealth};

use crate::state::{CephState, Part};
use crate::task::{Layout, MIB};

/// Space kept free for a partition table, or for LVM's metadata and rounding.
const OVERHEAD: u64 = 8 * MIB;

/// The slots that OSDs have or are about to get, each with its service.
struct Ledger<'a>(Vec<(&'a str, Part)>);

impl Ledger<'_> {
    fn on<'a>(&'a self, disk: &'a Disk) -> impl Iterator<Item = &'a (&'a str, Part)> {
        self.0.iter().filter(|(_, part)| disk.id.as_ref() == Some(&part.disk))
    }

    fn is_open(&self, disk: &Disk, service: &str, role: &str) -> bool {
        match self.on(disk).next() {
            None => disk.is_available(),
            Some((owner, part)) => (*owner, &*part.role) == (service, role),
        }
    }

    /// The next free one of the disk's `slots` slots. Without `size`, it matches the existing ones.
    fn slot(&self, disk: &Disk, role: &str, slots: u64, size: Option<u64>) -> Option<Part> {
        let sizes: Vec<_> = self.on(disk).map(|(_, part)| part.size).collect::<Option<_>>()?;
        let room = disk.size.saturating_sub(OVERHEAD);
        let size = size.or(sizes.first().copied()).unwrap_or(room / slots) / (4 * MIB) * 4 * MIB;
        let fits =
            size > 0 && sizes.iter().sum::<u64>() + size <= room && (sizes.len() as u64) < slots;
        let is_wanted = disk.health != DiskHealth::Failing && !disk.retired;
        let role = role.into();
        let path = disk.path.clone();
        (fits && is_wanted).then_some(Part {
            role,
            disk: disk.id.clone()?,
            path,
            size: Some(size),
            partition: None,
        })
    }
}

/// Lays out the group's new OSDs. `planned` holds the new OSDs of other services.
pub fn layouts(
    state: &CephState,
    spec: &ServiceSpec,
    group: &DriveGroup,
    planned: &[Layout],
    notes: &mut Vec<String>,
) -> Vec<Layout> {
    let service = spec.name();
    let logic = group.filter_logic.as_ref();
    let mut all = Vec::new();
    let made =
        state.of_kind("osd").flat_map(|osd| osd.parts().map(|part| (&*osd.service, part.clone())));
    let planned =
        planned.iter().flat_map(|osd| osd.parts.iter().map(|part| (&*osd.service, part.clone())));
    let mut ledger = Ledger(made.chain(planned).collect());
    let per_device = u64::from(group.osds_per_device.unwrap_or(1));
    let fraction = group.fraction().filter(|share| *share < 1.0);
    for slot in state.slots(spec).iter().filter(|slot| state.hosts[&slot.host].is_ready()) {
        let host = &slot.host;
        let mut taken = Vec::<&Disk>::new();
        let mut choose = |selection: &Selection, role: &str| {
            let mut disks: Vec<_> = state.hosts[host].disks.iter().collect();
            disks.retain(|disk| {
                selection.matches(disk, logic)
                    && ledger.is_open(disk, &service, role)
                    && !taken.contains(disk)
            });
            // A limit counts the disks that the service has already.
            disks.sort_by_key(|disk| ledger.on(disk).next().is_none());
            disks.truncate(selection.limit.map_or(usize::MAX, |limit| limit as usize));
            taken.extend(&disks);
            disks
        };
        // `all` means every disk that no other selection takes.
        let first = (!group.data_devices.all).then(|| choose(&group.data_devices, "block"));
        let fast = [
            ("block.db", &group.db_devices, group.db_slots, &group.block_db_size),
            ("block.wal", &group.wal_devices, group.wal_slots, &group.block_wal_size),
        ];
        let fast: Vec<_> = fast
            .into_iter()
            .filter_map(|(role, selection, slots, size)| {
                Some((
                    role,
                    choose(selection.as_ref()?, role),
                    slots,
                    size.as_deref().and_then(bytes),
                ))
            })
            .collect();
        let data = first.unwrap_or_else(|| choose(&group.data_devices, "block"));
        let osds = data.len() as u64 * per_device;
        for disk in data.iter().flat_map(|disk| std::iter::repeat_n(*disk, per_device as usize)) {
            let size = fraction.map(|fraction| (disk.size as f64 * fraction) as u64 / per_device);
            let Some(mut block) = ledger.slot(disk, "block", per_device, size) else { continue };
            block.size.take_if(|_| per_device == 1 && fraction.is_none());
            let others = fast.iter().map(|(role, disks, slots, size)| {
                let count = slots.map_or(osds.div_ceil(disks.len().max(1) as u64), u64::from);
                let each = disks.iter().filter_map(|disk| {
                    Some((ledger.on(disk).count(), ledger.slot(disk, role, count, *size)?))
                });
                each.min_by_key(|entry| entry.0).map(|entry| entry.1).ok_or(role)
            });
            match [Ok(block)].into_iter().chain(others).collect::<Result<Vec<_>, _>>() {
                Err(role) => notes.push(format!(
                    "{} on {host} gets no OSD: {service} finds no disk there with room for its {role}",
                    disk.path.display()
                )),
                Ok(parts) => {
                    ledger.0.extend(parts.iter().map(|part| (&*service, part.clone())));
                    let named = group.data_devices.paths.iter().find(|device_path| disk.has_path(device_path.path()));
                    let class = named.and_then(|device_path| device_path.class()).or(group.crush_device_class.as_ref()).cloned();
                    let number = ledger.on(disk).count();
                    let DriveGroup { encrypted, method, .. } = *group;
                    all.push(Layout { service: service.clone(), host: host.clone(), number, parts, class, encrypted, method });
                }
            }
        }
        if osds == 0 {
            notes.push(format!("{service} finds no available disk on {host}"));
        }
    }
    notes.extend(
        state.slots(spec).is_empty().then(|| format!("no host fits the placement of {service}")),
    );
    notes.dedup();
    all
}
