//! Chooses the primary of a promotable service, and keeps its replicas informed.
//!
//! Invariant: a replica is promoted unasked only if its agent gives it a score, and it was the last
//! primary, or followed it and was fit to succeed it. A primary is demoted before its replica
//! stops.

use std::collections::BTreeSet;

use drover_model::{
    Action, Ask, HostName, HostState, InstanceId, Notice, Orchestrate, Part, Scope, Serial,
    Service, ServiceName, State,
};

use super::context::ServiceContext;
use super::decide::{self, Act, Decision, decided, stop, wait};
use super::election;
use crate::commit::TxnBuilder;
use crate::protocol::{Grant, Instance, Reason, Replication};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;

/// Why the replica on this host cannot be promoted now, whatever data it holds.
pub fn unsoundness(context: &ServiceContext<'_>, host: &HostName) -> Option<String> {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let replica = state.grant_at(context.name, Part::Main, host);
    let is_sound = replica.is_some_and(|(id, grant)| {
        snapshot.serves(grant)
            && !decide::decide_alone(context, id, &state.instances[id]).act.stops()
    });
    if replica.is_some_and(|(_, grant)| snapshot.unreached_primary(grant).is_some()) {
        Some("it does not follow the primary yet".into())
    } else if !is_sound || snapshot.host_state(host) != HostState::Up || state.is_leaving(host) {
        Some("no replica is up there".into())
    } else if let Some(no_access) = state.host(host).and_then(|member| member.no_access()) {
        Some(format!("its host {no_access}"))
    } else {
        context.service_state.host_failures.get(host).map(|mark| mark.fault.to_string())
    }
}

/// Why the replica on this host cannot be promoted now.
pub fn unfitness(context: &ServiceContext<'_>, spec: &Service, host: &HostName) -> Option<String> {
    let replication = &context.service_state.replication;
    Some(match context.snapshot.score(spec, host) {
        _ if let Some(why) = unsoundness(context, host) => why,
        _ if replication.forced.as_ref() == Some(host) => return None,
        _ if let Some(unmet) = context.snapshot.refusal_as_primary(context.name, host) => {
            unmet.to_string()
        }
        _ if has_lost_its_history(context) => {
            "it may be stale, as the cluster was restored from an earlier state".into()
        }
        _ if !(replication.current.is_empty() || replication.current.contains(host)) => {
            "it may be stale".into()
        }
        Some(0..) => return None,
        Some(_) => "its agent says that it is not fit".into(),
        None if spec.placement.never_primary.contains(host) => "it is in `never_primary`".into(),
        None if spec.positioned_resource().is_some() => "it has no data yet".into(),
        None => "its agent has given it no score".into(),
    })
}

/// Names the first of these candidates that fails the service's `primary_where`.
pub fn barred_by_rule<'a>(
    context: &ServiceContext<'_>,
    mut candidates: impl Iterator<Item = &'a HostName>,
) -> Option<Reason> {
    candidates.find_map(|host| {
        let unmet = context.snapshot.refusal_as_primary(context.name, host)?;
        Some(Reason::NoHost(format!("{host} cannot be its primary: {unmet}")))
    })
}

fn has_lost_its_history(context: &ServiceContext<'_>) -> bool {
    let replication = &context.service_state.replication;
    (replication.primary.is_some() || replication.may_have_had_primary)
        && replication.incarnation < context.snapshot.state.head.incarnation
}

/// Whether the replica holds current data. Such a replica is not replaced by an empty one, as it
/// may be the only one fit for promotion.
pub fn holds_current_copy(context: &ServiceContext<'_>, id: &InstanceId) -> bool {
    let (Some(spec), Some(instance)) = (
        context.spec.filter(|_| context.is_promotable()),
        context.snapshot.state.instances.get(id),
    ) else {
        return false;
    };
    let current = instance.assigned_host.as_ref().filter(|host| {
        context.service_state.replication.current.contains(*host)
            || election::may_need(context, host)
    });
    // A replica that can never start on its host again would only block a move by command.
    current.is_some_and(|host| instance.grant.is_some() || context.snapshot.keeps(id, spec, host))
}

/// Whether the spec and the freezes let this host's replica be promoted without a command.
pub fn may_succeed(context: &ServiceContext<'_>, spec: &Service, host: &HostName) -> bool {
    let last = context.service_state.replication.primary.as_ref();
    (context.may_fail_over() || last.is_none_or(|last| last == host))
        && (Some(host) == last || !spec.placement.dr_hosts.contains(host))
        && (context.commanded || !context.snapshot.state.has_freeze(|| Scope::Host(host.clone())))
}

/// The replica that would be promoted without a command.
pub fn successor<'a>(
    context: &'a ServiceContext<'_>,
    spec: &Service,
    except: Option<&HostName>,
) -> Option<&'a HostName> {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let last = context.service_state.replication.primary.as_ref();
    let replicas = state.grants_of(context.name).map(|(_, grant)| grant);
    let open = replicas.filter(|Grant { host, .. }| {
        Some(host) != except
            && may_succeed(context, spec, host)
            && unfitness(context, spec, host).is_none()
    });
    let rank = |host: &HostName| spec.placement.hosts.iter().position(|other| other == host);
    let best = open.min_by_key(|Grant { host, epoch, .. }| {
        // A copy that has restarted since the last primary may have lost what it held in memory.
        let follows = snapshot.seen(host, *epoch).and_then(|seen| seen.follows);
        let has_restarted =
            follows.is_some_and(|epoch| epoch != context.service_state.replication.epoch);
        let score = std::cmp::Reverse(snapshot.score(spec, host));
        (
            has_restarted,
            score,
            snapshot.drawback(context.name, host),
            Some(host) != last,
            rank(host),
        )
    });
    best.map(|grant| &grant.host)
}

/// A replica that is fit for promotion, and that the spec prefers to the primary.
pub fn better_primary<'a>(context: &'a ServiceContext<'_>) -> Option<&'a HostName> {
    let (spec, primary) = context.spec.zip(context.snapshot.state.primary_of(context.name))?;
    let mut better = spec.placement.hosts.iter().take_while(|host| **host != primary.host);
    let drawback = |host| context.snapshot.drawback(context.name, host);
    better.find(|host| {
        drawback(host) <= drawback(&primary.host) && unfitness(context, spec, host).is_none()
    })
}

/// The best replica that could be promoted unasked, and whose host has less of a drawback than the primary's.
pub fn healthier_primary<'a>(context: &'a ServiceContext<'_>) -> Option<&'a HostName> {
    let (spec, primary) = context.spec.zip(context.snapshot.state.primary_of(context.name))?;
    let drawback = |host| context.snapshot.drawback(context.name, host);
    let replicas = context.snapshot.state.grants_of(context.name).map(|(_, grant)| &grant.host);
    let fit = replicas.filter(|host| {
        drawback(host) < drawback(&primary.host)
            && !drawback(host).breaks_rule
            && may_succeed(context, spec, host)
            && unfitness(context, spec, host).is_none()
    });
    fit.min_by_key(|host| {
        (drawback(host), spec.placement.hosts.iter().position(|other| other == *host))
    })
}

pub fn promote(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    spec: &Service,
) -> Decision {
    let state = context.snapshot.state;
    let replication = &context.service_state.replication;
    let replicas: Vec<_> = state
        .instances_of(context.name)
        .map(|(id, instance)| (instance, decide::decide_alone(context, id, instance).reason))
        .collect();
    let is_coming = |reason: &Reason| {
        matches!(reason.state(), State::Starting | State::Stopping | State::Recovering)
    };
    let coming = || replicas.iter().filter(|(_, reason)| is_coming(reason));
    let asked =
        instance.assigned_host.as_ref().filter(|host| unfitness(context, spec, host).is_none());
    let chosen = asked.or_else(|| successor(context, spec, None));
    let is_current =
        |host: &&HostName| replication.current.is_empty() || replication.current.contains(*host);
    let in_line = |(instance, reason): &(&Instance, Reason)| {
        let host =
            instance.grant.as_ref().map(|grant| &grant.host).or(instance.assigned_host.as_ref());
        let is_promising =
            |host| context.may_fail_over() || replication.primary.iter().all(|last| last == host);
        let is_open = |host| {
            is_promising(host)
                && !context.service_state.host_failures.contains_key(host)
                && !spec.placement.dr_hosts.contains(host)
                && context.snapshot.refusal_as_primary(context.name, host).is_none()
        };
        (is_coming(reason) || reason.serves()) && host.filter(is_current).is_some_and(is_open)
    };
    let hosts = state.grants_of(context.name).map(|(_, grant)| &grant.host);
    let candidates = hosts.filter(is_current).filter(|host| unsoundness(context, host).is_none());
    match chosen {
        _ if !context.wanted => wait(decide::stopped(context, spec)),
        _ if !state.may_act_on(id, None) => wait(Reason::Frozen),
        // A plain start would not help here, so the operator is told what does.
        None if has_lost_its_history(context)
            && replicas.iter().any(|(_, reason)| reason.serves()) =>
        {
            wait(Reason::UnknownReplication)
        }
        _ if spec.orchestrate == Orchestrate::No && !(context.commanded || instance.resume) => {
            wait(Reason::Untold)
        }
        _ if spec.positioned_resource().is_some() => election::elect(context, instance, spec),
        None if !replicas.iter().any(|(_, reason)| reason.serves())
            && coming().all(|(_, reason)| matches!(reason, Reason::AwaitsDependencies(_)))
            && let Some((_, reason)) = coming().next() =>
        {
            wait(reason.clone())
        }
        // With no replication state to go by, wait until every replica has started.
        _ if replication.current.is_empty()
            && (coming().next().is_some() || replicas.len() < spec.target() as usize) =>
        {
            wait(Reason::AwaitsScore)
        }
        Some(host) => {
            decided(Act::Grant(host.clone()), Reason::Provisioning(Action::Promote, host.clone()))
        }
        None if replicas.iter().any(in_line) => wait(Reason::AwaitsScore),
        None if let Some(reason) = barred_by_rule(context, candidates) => wait(reason),
        None if replication.current.is_empty()
            && !replicas.iter().any(|(_, reason)| reason.serves())
            && let Some((_, reason)) = replicas.first() =>
        {
            wait(reason.clone())
        }
        None => wait(
            match context
                .service_state
                .host_failures
                .iter()
                .filter(|(host, _)| is_current(host))
                .max_by_key(|(_, failure)| failure.epoch)
            {
                Some((host, mark)) => Reason::FailedEverywhere(format!(
                    "on {host}, {}; no other replica is fit for promotion",
                    mark.fault
                )),
                None => Reason::NoSuccessor(replication.current.iter().cloned().collect()),
            },
        ),
    }
}

pub fn end_primary(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    grant: &Grant,
    spec: Option<&Service>,
) -> Option<Decision> {
    let snapshot = context.snapshot;
    let state = context.snapshot.state;
    let host = &grant.host;
    let replica =
        state.grant_at(context.name, Part::Main, host).filter(|(_, grant)| !grant.is_stopping());
    let Some((replica, _)) = replica else {
        return Some(stop(host, "its replica is stopping"));
    };
    if let Decision { act, reason: Reason::Stopping(_, why) } =
        decide::decide_alone(context, replica, &state.instances[replica])
        && act.stops()
    {
        // The primary stops last, so that it remains the one copy known to be complete.
        let mut others = state.grants_of(context.name).filter(|(_, grant)| grant.host != *host);
        let is_going = |(id, grant): (_, &Grant)| {
            snapshot.host_state(&grant.host) == HostState::Up
                && state.may_act_on(id, Some(&grant.host))
                && decide::decide_alone(context, id, &state.instances[id]).reason.state()
                    == State::Stopping
        };
        return Some(if !context.wanted && others.any(is_going) {
            wait(Reason::AwaitsReplicas)
        } else {
            stop(host, why)
        });
    }
    let spec = spec.filter(|_| state.may_act_on(id, Some(host)))?;
    let is_exhausted = snapshot.exhaustion(id, grant).is_some()
        && context.service_state.host_failures.contains_key(host);
    match instance
        .assigned_host
        .as_ref()
        .filter(|next| *next != host && unfitness(context, spec, next).is_none())
    {
        Some(next) => Some(stop(host, format!("it is switching over to {next}"))),
        None if spec.strict
            && let Some(unmet) = snapshot.refusal_as_primary(context.name, host) =>
        {
            Some(stop(host, unmet))
        }
        None if grant.is_to_restart() => Some(stop(host, "its resources have changed")),
        None if is_exhausted && successor(context, spec, Some(host)).is_some() => {
            Some(stop(host, "a resource is out of restarts"))
        }
        None => None,
    }
}

/// Delays a start or stop until a primary on that host is demoted and the replicas are notified.
pub fn in_concert(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    instance: &Instance,
    decision: Decision,
) -> Decision {
    let state = context.snapshot.state;
    let (host, starts) = match (&decision.act, &instance.grant) {
        (Act::Grant(host), _) => (host, true),
        (act, Some(grant)) if act.stops() => (&grant.host, false),
        _ => return decision,
    };
    // Starts wait too: a primary that has lost its replica must not get a new one beneath it.
    if id.part == Part::Main
        && state.primary_of(context.name).is_some_and(|grant| grant.host == *host)
    {
        return wait(Reason::AwaitsDemotion(host.clone()));
    }
    let Some(notice) = notice(context, id, host, starts, false) else { return decision };
    let is_behind = |serial, grant: &Grant| {
        let served = context
            .snapshot
            .seen(&grant.host, grant.epoch)
            .map(|seen| seen.served)
            .unwrap_or_default();
        let is_listening = context.snapshot.serves(grant)
            && context.snapshot.host_state(&grant.host) == HostState::Up;
        is_listening
            && grant
                .directives
                .requests
                .iter()
                .any(|(epoch, _)| served < *epoch && *epoch <= serial)
    };
    let mut replicas = state.grants_of(context.name).map(|(_, grant)| grant);
    match instance.announced.as_ref().filter(|(_, announced)| *announced == notice) {
        None if replicas.any(Grant::serves) => {
            decided(Act::Announce(notice), Reason::Notifying(starts))
        }
        Some((serial, _)) if replicas.any(|grant| is_behind(*serial, grant)) => {
            wait(Reason::Notifying(starts))
        }
        _ => decision,
    }
}

pub fn notice(
    context: &ServiceContext<'_>,
    id: &InstanceId,
    host: &HostName,
    starts: bool,
    done: bool,
) -> Option<Notice> {
    let action = match (id.part, starts) {
        (Part::Main, true) => Action::Start,
        (Part::Main, false) => Action::Stop,
        (Part::Primary, true) => Action::Promote,
        (Part::Primary, false) => Action::Demote,
        _ => return None,
    };
    // Copies that report their positions learn all that they need from their orders.
    let has_agent = context.is_promotable() && !context.has_positions();
    has_agent.then(|| Notice { done, action, host: host.clone() })
}

/// Sends a notice to the replicas that are up. That of a demotion also goes to those on their way
/// up, as they may be following the old primary already.
pub fn notify_replicas(
    state: &ClusterState,
    service: &ServiceName,
    serial: Serial,
    notice: &Notice,
    txn: &mut TxnBuilder<'_>,
) {
    let is_for_all = notice.is_of_a_former_primary(&notice.host);
    let listens = |grant: &Grant| !grant.is_stopping() && (grant.up || is_for_all);
    for (id, _) in state.grants_of(service).filter(|(_, grant)| listens(grant)) {
        txn.amend(id, |replica| {
            if let Some(grant) = &mut replica.grant {
                grant.ask(serial, Ask::Notify(notice.clone()));
            }
        });
    }
}

/// Whether the replica has lost its connection, and the primary's host is not known to have run for
/// a check's interval since. A replica may notice the primary's death before the controller does.
fn may_have_seen_it_die(snapshot: Snapshot<'_>, replica: &Grant, primary: &Grant) -> bool {
    let checked_by = || {
        let lost_at = snapshot.seen(&replica.host, replica.epoch)?.copy.as_ref()?.lost_primary_at?;
        let lost_at = snapshot.detector.sessions.get(&replica.host)?.our_time_of(lost_at)?;
        let database = primary.resolved.resources.iter().find(|each| each.reports_position())?;
        Some(lost_at + database.check.interval.0)
    };
    checked_by()
        .is_some_and(|due| !snapshot.detector.ran_after(&primary.host, Some(&primary.boot), due))
}

/// Works out which replicas are in sync with this primary, which must be up and heard.
pub fn replication_under(context: &ServiceContext<'_>, primary: &Grant) -> Replication {
    let snapshot = context.snapshot;
    let replication = &context.service_state.replication;
    let keeps_up = |grant: &&Grant| {
        let was_current =
            replication.epoch == primary.epoch && replication.current.contains(&grant.host);
        // A replica that falls silent along with its primary has missed nothing.
        let is_there = if was_current {
            grant.serves() && !snapshot.detector.lost.contains(&grant.host)
        } else {
            snapshot.serves(grant)
        };
        let follows = snapshot.seen(&grant.host, grant.epoch).and_then(|seen| seen.follows);
        is_there
            && (follows.is_none_or(|epoch| epoch == primary.epoch)
                || was_current && may_have_seen_it_die(snapshot, grant, primary))
            && context.spec.and_then(|spec| snapshot.score(spec, &grant.host)) >= Some(0)
    };
    let replicas = snapshot.state.grants_of(context.name).map(|(_, grant)| grant).filter(keeps_up);
    let current: BTreeSet<_> =
        replicas.map(|grant| &grant.host).chain([&primary.host]).cloned().collect();
    let incarnation = snapshot.state.head.incarnation;
    Replication {
        primary: Some(primary.host.clone()),
        epoch: primary.epoch,
        current,
        incarnation,
        may_have_had_primary: false,
        ..replication.clone()
    }
}
