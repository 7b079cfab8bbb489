//! Keeps the member records in step with what is heard, and tells of hosts that come and go.

use drover_model::{Freeze, HostName, HostState, Scope, Span, listed};

use super::{freeze, incarnation};
use crate::commit::Draft;
use crate::protocol::{Key, Record};
use crate::snapshot::World;

pub fn reconcile(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) {
    let (Some(before), Some(contact)) =
        (world.view.members.get(host), world.hearing.contacts.get(host))
    else {
        return;
    };
    let mut member = before.clone();
    incarnation::account_for(world, host, &mut member, draft);
    if world.state(host) == HostState::Up {
        // A control host gets its vote only once its share of the store works.
        let ready = !member.role.votes() || world.holds_store(host);
        if !member.present && ready {
            draft.host_event("host.joined", host, format!("{host} has joined"));
            (member.present, member.accounted) = (true, world.view.head.incarnation);
        } else if std::mem::take(&mut member.lost) {
            draft.host_event("host.up", host, format!("{host} is back"));
        }
        (member.facts, member.vitals) = (contact.facts.clone(), contact.vitals.clone());
        member.format = contact.format;
        if !contact.addresses.is_empty() {
            member.peer.addresses = contact.addresses.clone();
        }
        member.leaving.take_if(|boot| contact.boot.as_ref() != Some(boot));
        let shutdown = member.vitals.shutting_down;
        if shutdown.is_some() && shutdown != before.vitals.shutting_down && member.leaving.is_none()
        {
            member.leaving = contact.boot.clone();
            draft.host_event("host.leaving", host, format!("{host} is shutting down"));
        }
        if !world.hearing.rejoining {
            member.boot = contact.boot.clone();
        }
        if member.vitals.booted_frozen && member.frozen_boot != contact.boot {
            member.frozen_boot = contact.boot.clone();
            let freeze = Freeze {
                who: "drover.freeze".into(),
                why: "it is on the kernel command line".into(),
                until: None,
            };
            draft.event("host.frozen", Some(host), Vec::new(), format!("{host} is {freeze}"));
            freeze::freeze(&Scope::Host(host.clone()), freeze, draft);
        }
        if member.vitals.short_of != before.vitals.short_of {
            let (kind, text) = match listed(&member.vitals.short_of) {
                lacking if lacking.is_empty() => {
                    ("host.relieved", "takes new work again".to_owned())
                }
                lacking => {
                    ("host.strained", format!("is short of free {lacking}, and takes nothing new"))
                }
            };
            draft.event(kind, Some(host), Vec::new(), format!("{host} {text}"));
        }
    } else if !member.lost && world.hearing.lost.contains(host) {
        member.lost = true;
        if world.state(host) != HostState::Fenced {
            let silence = Span(world.view.specs.cluster.fail_after());
            draft.host_event(
                "host.lost",
                host,
                format!(
                    "{host} is lost: a majority of control hosts have not heard it for {silence}"
                ),
            );
        }
    }
    forget_boot(world, host, draft);
    if member != *before {
        draft.put(Key::Member(host.clone()), Record::Member(member));
    }
}

pub fn forget_boot(world: World<'_>, host: &HostName, draft: &mut Draft<'_>) {
    if world
        .view
        .slates
        .get(host)
        .is_some_and(|it| !it.attributes.reboot.is_empty() && !world.lasts(host, it))
    {
        draft.put(Key::Attributes(host.clone()), Record::Attributes(world.slate(host)));
    }
}
