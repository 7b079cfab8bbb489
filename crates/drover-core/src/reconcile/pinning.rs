//! Which revision of its service an instance starts with.
//!
//! Invariant: an instance that a rollout has not reached starts with the revision that it ran,
//! wherever that revision can run. Its pin carries the revision from one grant to the next.

use std::collections::BTreeSet;

use drover_model::{HostName, InstanceId, Part, Placement, Resource, Service, Specs, Value};

use super::context::Situation;
use crate::protocol::{Grant, Instance, Pin, Terms};
use crate::state::Version;

impl<'a> Situation<'a> {
    pub(crate) fn revision(&self) -> u32 {
        self.world.view.history.current(self.name)
    }

    pub(super) fn pin_to(&self, revision: u32) -> Pin {
        Pin { revision, under: self.revision() }
    }

    /// The earlier revision that the instance is to start with. A later change of the spec voids a pin.
    pub(crate) fn pinned(&self, instance: &Instance) -> Option<u32> {
        let pin = instance.pin.filter(|pin| pin.under == self.revision())?;
        (pin.revision != pin.under).then_some(pin.revision)
    }

    /// Whether the grant has all that the current revision gives it.
    pub(crate) fn is_current(&self, id: &InstanceId, grant: &Grant) -> bool {
        let world = self.world;
        self.spec.is_none_or(|spec| {
            grant.terms.is_like(&world.terms(
                &world.view.specs,
                spec,
                &grant.actor(id),
                &grant.host,
            ))
        })
    }

    /// The earlier revision that an outdated grant runs: of several alike, the latest sound one.
    pub(super) fn revision_of(&self, id: &InstanceId, grant: &Grant) -> Option<Version<'a>> {
        let alike = self.world.view.history.earlier(self.name).filter(|version| {
            self.earlier_terms(version.number, &grant.actor(id), &grant.host)
                .is_some_and(|terms| grant.terms.is_like(&terms))
        });
        alike.max_by_key(|version| (version.sound, version.number))
    }

    fn earlier(&self, number: u32) -> Option<Version<'a>> {
        self.world.view.history.earlier(self.name).find(|version| version.number == number)
    }

    /// The terms with the resources of an earlier revision, if that can still run on the host.
    pub(super) fn earlier_terms(
        &self,
        number: u32,
        actor: &InstanceId,
        host: &HostName,
    ) -> Option<Terms> {
        let (world, specs) = (self.world, &*self.world.view.specs);
        let spec = self.spec?;
        let version =
            self.earlier(number).filter(|old| can_stand_in(specs, old.service, spec, host))?;
        let inputs = world.inputs_of(version)?;
        let resources = world.resources(specs, version.service, actor, host);
        let values = resources.iter().flat_map(Resource::values);
        let inputs = values.filter_map(|value| inputs.version(value)).collect();
        Some(Terms { resources, inputs, ..world.terms(specs, spec, actor, host) })
    }

    /// Gives a new grant an earlier revision, if that is its due. Says which.
    pub(super) fn hold_back(&self, id: &InstanceId, grant: &mut Grant) -> Option<u32> {
        let view = self.world.view;
        let instance = view.instances.get(id);
        let has_run =
            instance.and_then(|its| its.pin).is_some_and(|pin| pin.under == self.revision());
        let number = match id.part {
            Part::Standby | Part::Errand => None,
            _ if has_run => instance.and_then(|its| self.pinned(its)),
            // A halted rollout reaches no further instance, not even a new one.
            _ => self.fallback().filter(|_| self.intent.halted.is_some()),
        };
        let number = match view.grant_at(self.name, Part::Main, &grant.host) {
            Some((replica, held)) if id.part == Part::Primary => {
                self.fitting(number, replica, held)
            }
            _ => number,
        }?;
        let actor = grant.actor(id);
        grant.terms = self.earlier_terms(number, &actor, &grant.host)?;
        let spec = self.earlier(number).map(|version| version.service);
        let as_it_was = Situation { spec, ..Situation::of(self.world, self.name) };
        grant.brief.provision = as_it_was.to_provision(&actor, &grant.host);
        Some(number)
    }

    /// The earlier revision for a primary, which must agree with the replica that it promotes.
    fn fitting(&self, wanted: Option<u32>, id: &InstanceId, replica: &Grant) -> Option<u32> {
        let fits = |number: &u32| {
            self.earlier_terms(*number, id, &replica.host)
                .is_some_and(|terms| !replica.terms.restarts_for(&terms))
        };
        let is_outdated = self.spec.is_some_and(|spec| self.world.is_outdated(spec, id, replica));
        let own = || self.revision_of(id, replica).map(|version| version.number);
        wanted.filter(fits).or_else(|| is_outdated.then(own).flatten())
    }
}

/// Whether the resources of `old` may run on the host while `new` says how the service is run.
fn can_stand_in(specs: &Specs, old: &Service, new: &Service, host: &HostName) -> bool {
    let standby = |service: &Service| -> BTreeSet<_> {
        let all = service.every_resource().map(|(.., resource)| resource);
        all.filter(|resource| resource.standby).map(|resource| resource.name.clone()).collect()
    };
    let Placement { hosts, dr_hosts, labels, .. } = &old.placement;
    let has_label = |(key, value)| {
        specs.hosts.get(host).is_some_and(|spec| spec.labels.get::<String>(key) == Some(value))
    };
    let was_allowed = dr_hosts.contains(host)
        || ((hosts.is_empty() || hosts.contains(host)) && labels.iter().all(has_label));
    let exists = |value: &Value| match value {
        Value::Text(_) => true,
        Value::Secret { secret } => !specs.reveal([secret]).is_empty(),
        Value::Config { config } => specs.config(config).is_some(),
    };
    (old.topology, old.is_exclusive()) == (new.topology, new.is_exclusive())
        && standby(old) == standby(new)
        && was_allowed
        && old.every_resource().all(|(.., resource)| resource.values().all(exists))
        && old.inputs().all(|id| specs.get(&id).is_some())
}
