//! Elects the primary of a service whose copies report their positions.
//!
//! Invariant: unless a command forces it, a copy is promoted only if it provably holds every
//! acknowledged write. Only copies that have left the last primary count, as theirs are final.

use std::collections::BTreeSet;

use drover_model::{
    Action, HostName, HostState, Part, Position, Quorum, ReplicationOrder, Service, State,
};

use super::context::ServiceContext;
use super::decide::{self, Act, Decision, decided, wait};
use super::{primary, quorum};
use crate::commit::TxnBuilder;
use crate::protocol::{Elections, Grant, Instance, Reason};

/// A copy that has left the last primary.
struct Ballot<'a> {
    host: &'a HostName,
    position: Option<Position>,
    data_id: Option<&'a String>,
    was_following: bool,
}

/// The ballots of all copies but those that hold some other database.
fn ballots<'a>(context: &ServiceContext<'a>) -> Vec<Ballot<'a>> {
    let known = context.service_state.elections.data_id.as_ref();
    let all = quorum::departures(context).map(|(grant, left)| Ballot {
        host: &grant.host,
        position: left.report.position,
        data_id: left.report.data_id.as_ref(),
        was_following: left.was_following,
    });
    all.filter(|ballot| ballot.data_id.zip(known).is_none_or(|(own, known)| own == known)).collect()
}

/// Whether the service was found running, and its primary is yet to be granted where it runs.
fn is_adopting(context: &ServiceContext<'_>) -> bool {
    let state = context.service_state;
    state.replication.primary.is_some()
        && state.replication.epoch == Default::default()
        && (state.replication.forced == state.replication.primary
            || context.snapshot.state.primary_of(context.name).is_some())
}

/// Decides about a primary that has no grant, and that nothing else keeps from being promoted.
pub fn elect(context: &ServiceContext<'_>, instance: &Instance, spec: &Service) -> Decision {
    let promote = |host: &HostName| {
        decided(Act::Grant(host.clone()), Reason::Provisioning(Action::Promote, host.clone()))
    };
    let replication = &context.service_state.replication;
    let ballots = ballots(context);
    let is_sound = |host: &HostName| primary::unsoundness(context, host).is_none();
    // An empty copy begins a new database, so it must not go before one that has data.
    let are_all_empty = ballots.iter().all(|ballot| ballot.position.is_none());
    let can_be_forced = |host| {
        let own = ballots.iter().find(|ballot| ballot.host == host);
        own.is_some_and(|own| own.position.is_some() || are_all_empty)
    };
    if let Some(host) = &replication.forced
        && is_sound(host)
        && (can_be_forced(host) || is_adopting(context))
    {
        return promote(host);
    }
    let absent = absent(context);
    let is_coming = |(host, reason): &(Option<&HostName>, Reason)| {
        host.is_none_or(|host| !context.snapshot.detector.lost.contains(host))
            && (reason.serves()
                || matches!(reason.state(), State::Starting | State::Stopping | State::Recovering))
    };
    let coming: Vec<_> = absent.iter().filter(|copy| is_coming(copy)).collect();
    let is_first =
        replication.primary.is_none() || context.service_state.elections.quorums.is_empty();
    if is_first
        && let Some(reason) = obstacle_to_first(context, &ballots, &absent, !coming.is_empty())
    {
        return wait(reason);
    }

    let best = ballots.iter().map(|ballot| ballot.position).max().flatten();
    let is_complete = |ballot: &&Ballot<'_>| match ballot.position {
        position if is_first => position == best,
        Some(position) => holds_all(context, &ballots, position),
        None => false,
    };
    let asked = instance.assigned_host.as_ref();
    let is_eligible = |ballot: &&Ballot<'_>| {
        is_sound(ballot.host)
            && !spec.placement.never_primary.contains(ballot.host)
            && (asked == Some(ballot.host) || primary::may_succeed(context, spec, ballot.host))
    };
    let rank = |host| spec.placement.hosts.iter().position(|other| other == host);
    let candidates = || ballots.iter().filter(is_complete).filter(is_eligible);
    let meets_rule = |ballot: &&Ballot<'_>| {
        context.snapshot.refusal_as_primary(context.name, ballot.host).is_none()
    };
    let winner = candidates().filter(meets_rule).min_by_key(|ballot| {
        let position = std::cmp::Reverse(ballot.position);
        (asked != Some(ballot.host), position, !ballot.was_following, rank(ballot.host))
    });
    let is_up = |host: &HostName| context.snapshot.host_state(host) == HostState::Up;
    let is_worth_waiting_for = |(host, reason): &&(Option<&HostName>, Reason)| {
        host.is_some_and(is_up)
            && reason.state() != State::Stopping
            && (*host == asked || !is_urgent(context, &ballots))
    };
    match winner {
        Some(winner) if !coming.iter().any(is_worth_waiting_for) => promote(winner.host),
        _ if !coming.is_empty() => wait(reason_to_wait(&ballots, coming[0])),
        _ => wait(
            primary::barred_by_rule(context, candidates().map(|ballot| ballot.host))
                .unwrap_or_else(|| deadlock(context, &ballots)),
        ),
    }
}

/// Whether to promote a complete copy without hearing all others. A copy that comes later may hold
/// more, which matters if writes need no replica. After a stop, waiting spares that copy a rejoin.
fn is_urgent(context: &ServiceContext<'_>, ballots: &[Ballot<'_>]) -> bool {
    let Elections { quorums, demoted_at, .. } = &*context.service_state.elections;
    ballots.iter().any(|ballot| ballot.was_following)
        && (demoted_at.is_some() || quorums.iter().all(|quorum| quorum.acks > 0))
}

/// The wanted copies that have not left the last primary, each with its host and what it is doing.
fn absent<'a>(context: &ServiceContext<'a>) -> Vec<(Option<&'a HostName>, Reason)> {
    let has_left =
        |host: &HostName| quorum::departures(context).any(|(grant, _)| grant.host == *host);
    let copies = context
        .instances()
        .into_iter()
        .filter(|(id, instance)| id.part == Part::Main && context.spec_for(id, instance).is_some());
    let copies = copies.filter_map(|(id, instance)| {
        let host =
            instance.grant.as_ref().map(|grant| &grant.host).or(instance.assigned_host.as_ref());
        let reason = || decide::decide_alone(context, &id, instance).reason;
        (!host.is_some_and(has_left)).then(|| (host, reason()))
    });
    copies.collect()
}

fn reason_to_wait(ballots: &[Ballot<'_>], (_, reason): &(Option<&HostName>, Reason)) -> Reason {
    match reason {
        Reason::AwaitsDependencies(_) if ballots.is_empty() => reason.clone(),
        _ => Reason::AwaitsPositions,
    }
}

/// With no record of earlier primaries, any copy may hold the newest data, so all must be heard.
fn obstacle_to_first(
    context: &ServiceContext<'_>,
    ballots: &[Ballot<'_>],
    absent: &[(Option<&HostName>, Reason)],
    is_one_coming: bool,
) -> Option<Reason> {
    let mut with_data = ballots.iter().filter(|ballot| ballot.data_id.is_some());
    let first = with_data.next();
    let other = with_data.find(|other| first.is_some_and(|first| first.data_id != other.data_id));
    let worst = absent.iter().max_by_key(|(_, reason)| reason.state());
    match (first.zip(other), worst) {
        (Some((first, other)), _) => {
            Some(Reason::DifferentData(first.host.clone(), other.host.clone()))
        }
        (_, Some((_, reason))) if reason.state() >= State::Failed => Some(reason.clone()),
        (_, Some(copy)) if is_one_coming => Some(reason_to_wait(ballots, copy)),
        (_, Some(_)) => Some(Reason::NoCompleteCopy(
            absent.iter().filter_map(|(host, _)| host.cloned()).collect(),
        )),
        // A copy that failed and moved on may have left the data behind.
        (_, None) if ballots.iter().all(|ballot| ballot.position.is_none()) => {
            last_failure(context)
        }
        (_, None) => None,
    }
}

fn last_failure(context: &ServiceContext<'_>) -> Option<Reason> {
    let failures = context.service_state.host_failures.iter();
    let (host, failure) = failures.max_by_key(|(_, failure)| failure.epoch)?;
    Some(Reason::FailedEverywhere(format!("on {host}, {}", failure.fault)))
}

/// Whether a copy at this position holds every acknowledged write. It holds all that the copies at
/// or below it hold, so those must include one that each write has reached.
fn holds_all(context: &ServiceContext<'_>, ballots: &[Ballot<'_>], position: Position) -> bool {
    let Elections { quorums, elected_at, demoted_at, .. } = &*context.service_state.elections;
    let position_of = |host: &HostName| {
        let ballot = ballots.iter().find(|ballot| ballot.host == host);
        ballot.and_then(|ballot| ballot.position).filter(|theirs| *theirs <= position)
    };
    let includes = |host: &HostName| position_of(host).is_some();
    let is_covered = |quorum: &Quorum| match quorum.acks {
        // No replica need have all writes, so one that kept up with the last primary must do.
        0 => demoted_at.is_none() && context.service_state.replication.current.iter().any(includes),
        _ => includes(&quorum.primary) || quorum.needs_one_of(includes),
    };
    let last_primary = quorums.last().and_then(|quorum| position_of(&quorum.primary));
    demoted_at.is_some_and(|end| end <= position)
        || last_primary.is_some_and(|own| Some(own) >= *elected_at)
        || quorums.iter().all(is_covered)
}

/// Says which hosts could end an election that nobody has won.
fn deadlock(context: &ServiceContext<'_>, ballots: &[Ballot<'_>]) -> Reason {
    let quorums = &context.service_state.elections.quorums;
    let hosts = quorums.iter().flat_map(|quorum| quorum.voters.iter().chain([&quorum.primary]));
    let is_unheard = |host: &&HostName| ballots.iter().all(|ballot| ballot.host != *host);
    let unheard: BTreeSet<_> = hosts.filter(is_unheard).cloned().collect();
    let has_failed = |host: &HostName| context.service_state.host_failures.contains_key(host);
    match last_failure(context) {
        Some(failure) if unheard.iter().all(has_failed) => failure,
        _ if unheard.is_empty() && ballots.iter().all(|ballot| ballot.position.is_none()) => {
            Reason::NoData
        }
        _ => Reason::NoCompleteCopy(unheard.into_iter().collect()),
    }
}

/// Whether an election could need this host's copy, so that it must not be replaced by an empty one.
pub fn may_need(context: &ServiceContext<'_>, host: &HostName) -> bool {
    let names = |quorum: &Quorum| quorum.primary == *host || quorum.voters.contains(host);
    let primary = context.snapshot.state.primary_of(context.name);
    !primary.is_some_and(|primary| context.snapshot.serves(primary))
        && context.service_state.elections.quorums.iter().any(names)
}

/// Whether the replicas that serve now could elect a primary if this one were lost.
pub fn could_replace(context: &ServiceContext<'_>, primary: &HostName) -> bool {
    let snapshot = context.snapshot;
    let serves = |host: &HostName| {
        let replica = snapshot.state.grant_at(context.name, Part::Main, host);
        host != primary && replica.is_some_and(|(_, grant)| snapshot.serves(grant))
    };
    let last = context.service_state.elections.quorums.last();
    last.is_none_or(|quorum| quorum.acks == 0 || quorum.needs_one_of(serves))
}

/// Records the election of a primary that is being granted.
pub fn record(
    context: &ServiceContext<'_>,
    spec: &Service,
    grant: &Grant,
    elections: &mut Elections,
    txn: &mut TxnBuilder<'_>,
) {
    let ballots = ballots(context);
    let own = ballots.iter().find(|ballot| *ballot.host == grant.host);
    let highest =
        ballots.iter().filter_map(|ballot| ballot.position).map(|position| position.term).max();
    let was_forced = context.service_state.replication.forced.as_ref() == Some(&grant.host);
    *elections = Elections {
        latest: grant.epoch,
        deposed: false,
        term: elections.term.max(highest.unwrap_or(1)).saturating_add(1),
        elected_at: own.and_then(|ballot| ballot.position),
        demoted_at: None,
        // A forced promotion gives up what the earlier quorums held.
        quorums: if was_forced { Vec::new() } else { std::mem::take(&mut elections.quorums) },
        data_id: own.and_then(|ballot| ballot.data_id.cloned()),
    };
    if is_adopting(context) {
        // Its term is whatever it reports.
        elections.term = 0;
        quorum::assume_none(grant, elections);
    }
    quorum::begin(context, spec, grant, elections, txn.next_serial());
}

/// What the orders tell each copy. It follows from stored records alone.
pub fn order(context: &ServiceContext<'_>) -> ReplicationOrder {
    let elections = &context.service_state.elections;
    let adopting = is_adopting(context);
    let primary = context.snapshot.state.primary_of(context.name);
    let is_vacant = (primary.is_none() && !adopting) || elections.deposed;
    let is_own = |quorum: &&Quorum| primary.is_some_and(|grant| grant.epoch == quorum.epoch);
    ReplicationOrder {
        leave: is_vacant.then_some(elections.latest),
        term: elections.term,
        elected_at: elections.elected_at,
        quorum: elections.quorums.last().filter(is_own).cloned(),
        members: quorum::members(context).cloned().collect(),
        adopting,
    }
}
