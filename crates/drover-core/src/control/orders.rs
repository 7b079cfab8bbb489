//! Tells each agent what the store asks of it, and tells it again until its heartbeats agree.
//!
//! Invariant: orders follow from stored records alone, so an agent never hears of a grant that the
//! store does not hold, and orders of a higher revision are always the truer ones.

use std::collections::BTreeMap;

use drover_model::{HostName, InstanceId, Resource};

use super::survey;
use super::world::World;
use crate::record::{Grant, Probe};
use crate::{Down, Effect, Moment, Order, Orders, Turn, Want};

#[derive(Default)]
pub struct Dispatcher {
    sent: BTreeMap<HostName, (Orders, Moment)>,
}

impl Dispatcher {
    pub fn update(&mut self, turn: &mut Turn<Effect>, world: World<'_>, host: &HostName) {
        let Some(orders) = orders_for(world, host) else { return };
        let same = |(sent, _): &(Orders, Moment)| {
            sent.orders == orders.orders && sent.roster == orders.roster
        };
        if !self.sent.get(host).is_some_and(same) {
            turn.emit(Effect::ToAgent(host.clone(), Down::Orders(Box::new(orders.clone()))));
            self.sent.insert(host.clone(), (orders, world.now));
        }
    }

    /// Call at each heartbeat from the host's daemon.
    pub fn repeat(&mut self, turn: &mut Turn<Effect>, world: World<'_>, host: &HostName) {
        let (Some((orders, at)), Some(contact)) =
            (self.sent.get_mut(host), world.hearing.contacts.get(host))
        else {
            return;
        };
        if contact.orders < orders.revision && world.now.since(*at) >= orders.roster.beat() / 2 {
            *at = world.now;
            turn.emit(Effect::ToAgent(host.clone(), Down::Orders(Box::new(orders.clone()))));
        }
    }
}

fn orders_for(world: World<'_>, host: &HostName) -> Option<Orders> {
    let view = world.view;
    view.host(host)?;
    let secrets =
        |resources: &[Resource]| view.specs.reveal(resources.iter().flat_map(Resource::secrets));
    let granted = |(id, grant): (&InstanceId, &Grant)| {
        // Until the search for other copies is over, a restart here could make a second one.
        let surveying = view.specs.services.get(&id.service).is_some_and(survey::is_needed)
            && view.intent(&id.service).probe != Probe::Done;
        Order {
            instance: id.clone(),
            epoch: grant.epoch,
            want: if grant.stop.is_some() { Want::Stop } else { Want::Run(grant.boot.clone()) },
            frozen: surveying || !view.may_act(&id.service),
            lease: grant.terms.lease.clone(),
            resources: grant.terms.resources.clone(),
            secrets: secrets(&grant.terms.resources),
        }
    };
    let probes = view.probing.iter().filter_map(|service| {
        let spec =
            view.specs.services.get(service).filter(|spec| survey::covers(world, spec, host))?;
        let Probe::Running(epoch) = view.intent(service).probe else { return None };
        let resources: Vec<_> =
            spec.resources.iter().filter(|resource| resource.exists_outside()).cloned().collect();
        let (instance, secrets) = (service.instance(0), secrets(&resources));
        Some(Order {
            instance,
            epoch,
            want: Want::Probe,
            frozen: true,
            lease: None,
            resources,
            secrets,
        })
    });
    let orders = view.grants_on(host).map(granted).chain(probes).collect();
    Some(Orders { term: view.term, revision: view.revision, roster: view.roster.clone()?, orders })
}
