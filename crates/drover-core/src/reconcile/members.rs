//! Updates member records from heartbeats, and emits events for hosts that come and go.

use drover_model::{EventKind, FailedChecks, Freeze, HostName, HostState, Scope, Span, listed};

use super::{freeze, incarnation};
use crate::commit::TxnBuilder;
use crate::protocol::{Key, Presence, Record};
use crate::snapshot::Snapshot;

pub fn reconcile(snapshot: Snapshot<'_>, host: &HostName, txn: &mut TxnBuilder<'_>) {
    let (Some(before), Some(session)) =
        (snapshot.state.members.get(host), snapshot.detector.sessions.get(host))
    else {
        return;
    };
    let mut member = before.clone();
    incarnation::take_recovery_report(snapshot, host, &mut member, txn);
    if snapshot.host_state(host) == HostState::Up {
        // A control host gets its vote only once its share of the store works.
        let ready = !member.role.votes() || snapshot.holds_store(host);
        if !member.has_joined() && ready {
            txn.host_event(EventKind::HostJoined, host, format!("{host} has joined"));
            member.presence = Presence::Up;
            member.accounted = snapshot.state.head.incarnation;
        } else if member.is_lost() {
            member.presence = Presence::Up;
            txn.host_event(EventKind::HostUp, host, format!("{host} is back"));
        }
        member.facts = session.facts.clone();
        member.conditions = session.conditions.clone();
        member.format = session.format;
        if !session.addresses.is_empty() {
            member.peer.addresses = session.addresses.clone();
        }
        member.leaving.take_if(|boot| session.boot.as_ref() != Some(boot));
        let shutdown = member.conditions.shutting_down;
        if shutdown.is_some()
            && shutdown != before.conditions.shutting_down
            && member.leaving.is_none()
        {
            member.leaving = session.boot.clone();
            txn.host_event(EventKind::HostLeaving, host, format!("{host} is shutting down"));
        }
        if !snapshot.detector.rejoining {
            member.boot = session.boot.clone();
        }
        if member.conditions.booted_frozen && member.frozen_boot != session.boot {
            member.frozen_boot = session.boot.clone();
            let freeze = Freeze {
                who: "drover.freeze".into(),
                why: "it is on the kernel command line".into(),
                until: None,
            };
            txn.event(EventKind::HostFrozen, Some(host), Vec::new(), format!("{host} is {freeze}"));
            freeze::freeze(&Scope::Host(host.clone()), freeze, txn);
        }
        if member.conditions.short_of != before.conditions.short_of {
            let (kind, text) = match listed(&member.conditions.short_of) {
                lacking if lacking.is_empty() => {
                    (EventKind::HostRelieved, "takes new work again".to_owned())
                }
                lacking => (
                    EventKind::HostStrained,
                    format!("is short of free {lacking}, and takes nothing new"),
                ),
            };
            txn.event(kind, Some(host), Vec::new(), format!("{host} {text}"));
        }
        tell_of_checks(
            host,
            &before.conditions.failed_checks,
            &member.conditions.failed_checks,
            txn,
        );
    } else if member.presence == Presence::Up && snapshot.detector.lost.contains(host) {
        member.presence = Presence::Lost;
        if snapshot.host_state(host) != HostState::Fenced {
            let silence = Span(snapshot.state.specs.cluster.fail_after());
            txn.host_event(
                EventKind::HostLost,
                host,
                format!(
                    "{host} is lost: a majority of control hosts have not heard it for {silence}"
                ),
            );
        }
    }
    forget_boot(snapshot, host, txn);
    if member != *before {
        txn.put(Key::Member(host.clone()), Record::Member(member));
    }
}

fn tell_of_checks(
    host: &HostName,
    before: &FailedChecks,
    now: &FailedChecks,
    txn: &mut TxnBuilder<'_>,
) {
    let failed = now.0.iter().filter(|(name, _)| !before.0.contains_key(*name));
    let failed = listed(failed.map(|(name, failed)| format!("{name} ({})", failed.why)));
    if !failed.is_empty() {
        txn.event(
            EventKind::HostCheckFailed,
            Some(host),
            Vec::new(),
            format!("{host} fails its check {failed}"),
        );
    }
    let passed = listed(before.0.keys().filter(|name| !now.0.contains_key(*name)));
    if !passed.is_empty() {
        txn.event(
            EventKind::HostCheckPassed,
            Some(host),
            Vec::new(),
            format!("{host} no longer fails its check {passed}"),
        );
    }
}

pub fn forget_boot(snapshot: Snapshot<'_>, host: &HostName, txn: &mut TxnBuilder<'_>) {
    if snapshot.state.attributes.get(host).is_some_and(|attributes| {
        !attributes.attributes.reboot.is_empty() && !snapshot.lasts(host, attributes)
    }) {
        txn.put(Key::Attributes(host.clone()), Record::Attributes(snapshot.host_attributes(host)));
    }
}
