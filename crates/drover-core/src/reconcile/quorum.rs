//! Chooses which replicas must hold a write, and proves that a lost primary can acknowledge none.
//!
//! Invariant: a quorum is stored before its primary hears of it, and is dropped only when a later
//! one holds all that it did. So every acknowledged write is held as some stored quorum demands.

use std::collections::BTreeSet;

use drover_model::{HostName, HostState, Part, Quorum, Resource, Serial, Service};

use super::context::ServiceContext;
use crate::commit::TxnBuilder;
use crate::protocol::{Departure, Elections, Grant, Phase};

/// The copies that have left the latest primary, each with its grant.
pub fn departures<'a>(
    context: &ServiceContext<'a>,
) -> impl Iterator<Item = (&'a Grant, &'a Departure)> + use<'a> {
    let snapshot = context.snapshot;
    let latest = context.service_state.elections.latest;
    snapshot.state.grants_of(context.name).filter_map(move |(_, grant)| {
        let left = snapshot.seen(&grant.host, grant.epoch)?.copy.as_ref()?.left.as_ref()?;
        (left.from == latest).then_some((grant, left))
    })
}

/// The hosts to which the service's copies are assigned.
pub fn members<'a>(context: &ServiceContext<'a>) -> impl Iterator<Item = &'a HostName> + use<'a> {
    let spec = context.spec;
    let instances = context.snapshot.state.instances_of(context.name);
    let wanted =
        instances.filter(move |(id, _)| spec.is_some_and(|spec| !spec.is_surplus(id.number)));
    wanted.filter_map(|(_, instance)| instance.assigned_host.as_ref())
}

/// The voters for a primary. An election must hear from most voters, so a member that is
/// away, or that could not be promoted, becomes one only if too few others are there.
fn voters(
    context: &ServiceContext<'_>,
    spec: &Service,
    primary: &HostName,
    earlier: &BTreeSet<HostName>,
    is_there: impl Fn(&HostName) -> bool,
) -> BTreeSet<HostName> {
    // A voter that is away stays one, as it is the only way to hear of the writes that it took.
    let is_fit = |host: &HostName| earlier.contains(host) || is_there(host);
    let placement = &spec.placement;
    let may_succeed = |host: &HostName| {
        !placement.never_primary.contains(host) && !placement.dr_hosts.contains(host)
    };
    let those = |is_chosen: &dyn Fn(&HostName) -> bool| -> BTreeSet<_> {
        members(context).filter(|host| *host != primary && is_chosen(host)).cloned().collect()
    };
    let choices = [those(&|host| is_fit(host) && may_succeed(host)), those(&is_fit)];
    let with_enough = |counts: &dyn Fn(&&HostName) -> bool| {
        choices.iter().find(|voters| voters.iter().filter(counts).count() >= spec.acks() as usize)
    };
    let enough = with_enough(&|host| is_there(host)).or_else(|| with_enough(&|_| true));
    enough.cloned().unwrap_or_else(|| those(&|_| true))
}

fn push(elections: &mut Elections, quorum: Quorum) {
    elections.quorums.retain(|earlier| {
        (&earlier.primary, &earlier.voters, earlier.acks)
            != (&quorum.primary, &quorum.voters, quorum.acks)
    });
    elections.quorums.push(quorum);
}

/// Stores the quorum with which a newly elected primary begins.
pub fn begin(
    context: &ServiceContext<'_>,
    spec: &Service,
    primary: &Grant,
    elections: &mut Elections,
    serial: Serial,
) {
    let has_left = |host: &HostName| {
        departures(context)
            .any(|(grant, left)| grant.host == *host && left.report.position.is_some())
    };
    let voters = voters(context, spec, &primary.host, &BTreeSet::new(), has_left);
    let Grant { host, epoch, .. } = primary.clone();
    push(elections, Quorum { serial, primary: host, epoch, voters, acks: spec.acks() });
}

/// Records that a primary which Drover did not promote may have committed alone.
pub fn assume_none(primary: &Grant, elections: &mut Elections) {
    let Grant { host, epoch, .. } = primary.clone();
    let (serial, voters) = Default::default();
    push(elections, Quorum { serial, primary: host, epoch, voters, acks: 0 });
}

/// Keeps the quorum of a serving primary in step with the spec and the `current` replicas.
pub fn maintain(
    context: &ServiceContext<'_>,
    primary: &Grant,
    current: &BTreeSet<HostName>,
    elections: &mut Elections,
    txn: &mut TxnBuilder<'_>,
) {
    let snapshot = context.snapshot;
    let Some(spec) = context.spec else { return };
    if elections.latest != primary.epoch {
        // The grant was rebuilt after a restore, so the stored elections are of an earlier time.
        *elections =
            Elections { latest: primary.epoch, term: elections.term, ..Elections::default() };
        assume_none(primary, elections);
    }
    let report = snapshot.copy_report(primary);
    if let Some((report, position)) = report.and_then(|report| Some((report, report.position?))) {
        elections.term = elections.term.max(position.term);
        elections.elected_at.get_or_insert(position);
        elections.data_id = report.data_id.clone();
    }
    let Some(last) = elections.quorums.last().cloned() else { return };
    let is_there = |host: &HostName| {
        let replica = snapshot.state.grant_at(context.name, Part::Main, host);
        current.contains(host) || replica.is_some_and(|(_, grant)| snapshot.serves(grant))
    };
    let voters = voters(context, spec, &primary.host, &last.voters, is_there);
    let acks = spec.acks();
    if (&voters, acks) != (&last.voters, last.acks) {
        push(elections, Quorum { serial: txn.next_serial(), voters, acks, ..last });
    } else if report.is_some_and(|report| report.settled == Some(last.serial)) {
        elections.quorums = vec![last];
    }
}

/// Whether the primary could acknowledge nothing once these hosts had left it. That says nothing of
/// its other resources, such as an address, so it must have none.
fn is_disabled_by(
    context: &ServiceContext<'_>,
    primary: &Grant,
    hosts: impl Fn(&HostName) -> bool,
) -> bool {
    let quorums = &context.service_state.elections.quorums;
    let mut own = quorums.iter().filter(|quorum| quorum.epoch == primary.epoch).peekable();
    own.peek().is_some()
        && own.all(|quorum| quorum.needs_one_of(&hosts))
        && primary.resolved.resources.iter().all(Resource::reports_position)
}

/// Whether enough replicas are within reach to leave this primary, should it be lost.
pub fn can_depose(context: &ServiceContext<'_>, primary: &Grant) -> bool {
    let snapshot = context.snapshot;
    is_disabled_by(context, primary, |host| {
        let replica = snapshot.state.grant_at(context.name, Part::Main, host);
        let seen = replica.and_then(|(_, grant)| snapshot.seen(host, grant.epoch));
        snapshot.host_state(host) == HostState::Up
            && seen.is_some_and(|seen| seen.phase == Phase::Up)
    })
}

/// The replicas that have left a deposed primary, once they are enough to prove it harmless.
pub fn replicas_gone(context: &ServiceContext<'_>, primary: &Grant) -> Option<Vec<HostName>> {
    let elections = &context.service_state.elections;
    if !elections.deposed || elections.latest != primary.epoch {
        return None;
    }
    let hosts: Vec<_> = departures(context).map(|(grant, _)| grant.host.clone()).collect();
    is_disabled_by(context, primary, |host| hosts.contains(host)).then_some(hosts)
}
