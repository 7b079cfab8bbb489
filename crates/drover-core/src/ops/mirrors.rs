//! Keeps the record of which copies of a mirrored volume are current.
//!
//! Invariant: a copy is dropped only by the host that holds the service, or by its own. It is added
//! only on a status that was read under the stored version, so no late report undoes a later drop.

use std::collections::BTreeSet;

use drover_model::{
    CopiesReport, CurrentCopies, Error, EventKind, HostName, HostState, Part, Service, ServiceName,
    Setting, Step, VolumeName,
};

use super::plan::{Plan, find_host, find_service, refused};
use super::services::Target;
use crate::commit::TxnBuilder;
use crate::protocol::{Key, MirrorRecord, Record, ServiceState};
use crate::snapshot::Snapshot;

/// Whether the report is yet to be stored. It is refused if its host cannot know what it says.
pub fn is_due(snapshot: Snapshot<'_>, report: &CopiesReport, key: &str) -> Result<bool, Error> {
    let CopiesReport { service, volume, host, current, seen } = report;
    let state = snapshot.state;
    let spec = find_service(snapshot, service)?;
    let record = state.service_state(service).mirrors.get(volume);
    if record.is_some_and(|record| record.written_by == key) {
        return Ok(false);
    }
    let stored = snapshot.current_copies(service, volume);
    let before = stored.map(|stored| stored.hosts.clone()).unwrap_or_default();
    let is_fresh = *seen == Some(stored.map(|stored| stored.version).unwrap_or_default());
    let holder = state.grants_of(service).next().map(|(_, grant)| &grant.host);
    // While nobody holds the service, a current copy may say that the other has caught up with it.
    let may_vouch = holder.is_none()
        && state.grant_at(service, Part::Standby, host).is_some()
        && (stored.is_none() || before.contains(host))
        && spec.mirror_hosts().all(|host| current.contains(host));
    let withdraws = is_fresh
        && before.contains(host)
        && current.iter().eq(before.iter().filter(|other| *other != host));
    let is_known = |named: &HostName| named == host || spec.mirror_hosts().any(|own| own == named);
    if !state.specs.mirrored_volumes(spec).any(|own| own == volume) {
        Err(refused(format!("{service} has no mirrored volume {volume}")))
    } else if current.is_empty() || !current.iter().all(is_known) {
        Err(refused(format!("those are not the hosts of {volume}")))
    } else if holder != Some(host) && !may_vouch && !withdraws {
        Err(refused(format!("{host} does not hold {service}")))
    } else if !is_fresh && !current.is_subset(&before) {
        Err(refused(format!("the copies of {volume} are not known to be as {host} says")))
    } else {
        Ok(true)
    }
}

pub fn store(snapshot: Snapshot<'_>, report: &CopiesReport, key: &str, txn: &mut TxnBuilder<'_>) {
    let CopiesReport { service, volume, current, .. } = report;
    let Some(spec) = snapshot.state.specs.services.get(service) else { return };
    let mut service_state = snapshot.state.service_state(service).clone();
    let record = record(current.clone(), false, key, txn);
    replace(spec, volume, record, &mut service_state, txn);
    txn.put(Key::Service(service.clone()), Record::Service(service_state));
}

fn record(
    hosts: BTreeSet<HostName>,
    forced: bool,
    key: &str,
    txn: &mut TxnBuilder<'_>,
) -> MirrorRecord {
    let current = CurrentCopies { hosts, version: txn.next_serial(), forced };
    MirrorRecord { current, incarnation: txn.head.incarnation, written_by: key.to_owned() }
}

/// Replaces the volume's record, with an event for each copy whose standing changes.
fn replace(
    spec: &Service,
    volume: &VolumeName,
    record: MirrorRecord,
    service_state: &mut ServiceState,
    txn: &mut TxnBuilder<'_>,
) {
    let before = service_state.mirrors.get(volume).map(|before| &before.current.hosts);
    for host in spec.mirror_hosts() {
        let is_current = record.current.hosts.contains(host);
        if before.is_none_or(|before| before.contains(host)) == is_current {
            continue;
        }
        let (kind, standing) = if is_current {
            (EventKind::ServiceCopyCurrent, "current")
        } else {
            (EventKind::ServiceCopyOutdated, "outdated")
        };
        let text = format!("the copy of {volume} on {host} is {standing}");
        txn.event(kind, Some(host), vec![spec.name.clone()], text);
    }
    service_state.mirrors.insert(volume.clone(), record);
}

/// Plans a start on a copy that may be outdated.
pub fn force(target: Target<'_>, host: &HostName) -> Result<Plan, Error> {
    let Target { snapshot, spec } = target;
    let service = spec.name.clone();
    find_host(snapshot, host)?;
    target.ensure_wanted()?;
    if !spec.mirror_hosts().any(|own| own == host) {
        return Err(refused(format!("{host} has no copy of the data of {service}")));
    } else if snapshot.host_state(host) != HostState::Up {
        return Err(refused(format!("{host} is not up")).help("nothing was changed"));
    }
    ensure_unheld(snapshot, &service)?;
    let instance = service.instance(0);
    Ok(target.plan([
        Step::TrustCopy { service: service.clone(), host: host.clone() },
        Step::Set { service, to: Setting::Cleared },
        Step::Assign { instance: instance.clone(), host: host.clone(), with: Vec::new() },
        Step::AwaitArrival { instance, host: host.clone() },
    ]))
}

fn ensure_unheld(snapshot: Snapshot<'_>, service: &ServiceName) -> Result<(), Error> {
    match snapshot.state.grants_of(service).next() {
        Some((_, grant)) => Err(refused(format!("{service} may still run on {}", grant.host))
            .help("nothing was changed; --force is for a service that waits for a current copy")),
        None => Ok(()),
    }
}

/// Records the host's copies as the only current ones.
pub fn trust(
    snapshot: Snapshot<'_>,
    service: &ServiceName,
    host: &HostName,
    txn: &mut TxnBuilder<'_>,
) -> Result<(), Error> {
    let spec = find_service(snapshot, service)?;
    ensure_unheld(snapshot, service)?;
    let mut service_state = snapshot.state.service_state(service).clone();
    for volume in snapshot.state.specs.mirrored_volumes(spec) {
        let record = record([host.clone()].into(), true, "", txn);
        replace(spec, volume, record, &mut service_state, txn);
    }
    txn.put(Key::Service(service.clone()), Record::Service(service_state));
    Ok(())
}
