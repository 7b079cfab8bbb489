//! Plans snapshots of volumes, and guards their growth.

use std::collections::BTreeMap;

use drover_model::{
    Change, Error, HostName, HostTask, Origin, Service, SnapshotAction, SnapshotId, SnapshotTask,
    SpecId, Specs, Step, Volume, VolumeFormat, VolumeName, listed,
};

use super::plan::{Plan, find_instance, refused};
use crate::snapshot::Snapshot;

const REMOVE_THEM: &str = "nothing was changed; remove each with `drover volume snapshot --remove`";

fn claimant<'a>(specs: &'a Specs, volume: &VolumeName) -> Option<&'a Service> {
    specs.services.values().find(|service| service.volumes().any(|own| own == volume))
}

pub fn plan_snapshot(
    snapshot: Snapshot<'_>,
    id: &SnapshotId,
    action: SnapshotAction,
) -> Result<Plan, Error> {
    let specs = &snapshot.state.specs;
    let known = specs.volumes.keys().map(VolumeName::as_str);
    let volume = specs.volumes.get(&id.volume);
    let volume = volume.ok_or_else(|| Error::not_found("volume", id.volume.as_str(), known))?;
    let origin = origin(specs, volume, id.instance)?;
    if let (Origin::Image(_), SnapshotAction::Take { size: Some(_) }) = (&origin, action) {
        return Err(refused("a clone of a file has no size to set").help("leave out `--size`"));
    }
    let holder = snapshot.volume_snapshots().find(|(_, other)| other == id).map(|(host, _)| host);
    let host = match (action, holder) {
        (SnapshotAction::Take { .. }, None) => host_of_data(snapshot, id)?,
        (SnapshotAction::Remove, Some(host)) => host,
        (SnapshotAction::Take { .. }, Some(host)) => {
            return Err(refused(format!("{host} has {id} already")).help("choose another name"));
        }
        (SnapshotAction::Remove, None) => {
            return Err(refused(format!("no host has {id}")).help("see `drover volume snapshots`"));
        }
    };
    let task = HostTask::Snapshot(SnapshotTask { id: id.clone(), origin, action });
    let steps = vec![Step::HostTask { host: host.clone(), task }];
    Ok(Plan { subject: format!("{} {}", id.volume, id.name), steps, ..Plan::default() })
}

/// A shared volume group has no lock, and a snapshot in use would hold its origin on that host.
fn origin(specs: &Specs, volume: &Volume, instance: u32) -> Result<Origin, Error> {
    let pool = specs.pools.get(&volume.pool).filter(|pool| !(pool.shared && pool.lvm.is_some()));
    let backing = pool.and_then(|pool| volume.backing(pool, instance));
    match backing.and_then(|backing| Origin::of(&backing.medium)) {
        None => Err(refused(format!("pool {} cannot take snapshots", volume.pool))
            .help("that takes a `drbd` or `loop` pool, or an `lvm` pool that is not shared")),
        Some(Origin::Logical { .. }) if volume.format == Some(VolumeFormat::Btrfs) => {
            Err(refused("btrfs could mistake a second device with its UUID for its own")
                .help("use `btrfs subvolume snapshot` in the volume"))
        }
        Some(origin) => Ok(origin),
    }
}

fn host_of_data<'a>(snapshot: Snapshot<'a>, id: &SnapshotId) -> Result<&'a HostName, Error> {
    let state = snapshot.state;
    let spec = claimant(&state.specs, &id.volume)
        .ok_or_else(|| refused(format!("no service claims {}", id.volume)))?;
    let instance = spec.name.instance(id.instance);
    find_instance(snapshot, &instance)?;
    let stored = state.instances.get(&instance);
    let host = stored.and_then(|stored| {
        stored.grant.as_ref().map(|grant| &grant.host).or(stored.assigned_host.as_ref())
    });
    let host = host.ok_or_else(|| refused(format!("{instance} has no host")))?;
    match state.service_state(&spec.name).outdated_on(spec, host) {
        Some(volume) => Err(refused(format!("the copy of {volume} on {host} is outdated"))),
        None => Ok(host),
    }
}

/// Refuses to destroy a service's volumes along with their snapshots, which may be its backups.
pub fn ensure_no_snapshots(snapshot: Snapshot<'_>, spec: &Service, from: u32) -> Result<(), Error> {
    let is_its_own =
        |id: &SnapshotId| id.instance >= from && spec.volumes().any(|own| *own == id.volume);
    match listed(snapshot.volume_snapshots().map(|(_, id)| id).filter(is_its_own)) {
        left if left.is_empty() => Ok(()),
        left => Err(refused(format!("that would also destroy {left}")).help(REMOVE_THEM)),
    }
}

/// Notes the sizes that will have no effect, and refuses growth that cannot work or could harm a
/// volume group.
pub fn check_sizes(
    snapshot: Snapshot<'_>,
    specs: &Specs,
    changes: &mut BTreeMap<SpecId, Change>,
) -> Result<(), Error> {
    let before = &snapshot.state.specs;
    let mut growing = BTreeMap::new();
    for (id, change) in changes {
        let SpecId::Volume(name) = id else { continue };
        let Some((old, new)) = before.volumes.get(name).zip(specs.volumes.get(name)) else {
            continue;
        };
        if new.size < old.size {
            change.effects.push("a volume that exists does not shrink".to_owned());
        }
        let Some(pool) = specs.pools.get(&new.pool).filter(|_| new.size > old.size) else {
            continue;
        };
        let snapshots = snapshot.volume_snapshots().map(|(_, id)| id);
        let snapshots = listed(snapshots.filter(|id| id.volume == *name));
        if pool.images.is_none() && !snapshots.is_empty() {
            return Err(
                refused(format!("LVM cannot extend a volume under {snapshots}")).help(REMOVE_THEM)
            );
        } else if let Some(group) = pool.lvm.as_ref().filter(|_| pool.shared) {
            *growing.entry(group).or_insert(0) += claimant(specs, name).map_or(0, Service::target);
        }
    }
    match growing.into_iter().find(|(_, instances)| *instances > 1) {
        Some((group, _)) => {
            Err(refused(format!("several hosts could change the volume group {group} at once"))
                .help("nothing was changed; grow one volume at a time, or `lvextend` each by hand and reload it"))
        }
        None => Ok(()),
    }
}
