//! One service, as all of its instances' decisions see it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_model::{Aside, InstanceId, Orchestrate, Part, Service, ServiceName, Topology};

use super::probe::Survey;
use super::provision;
use super::provision::Errand;
use super::standby;
use crate::protocol::{Instance, Intent};
use crate::snapshot::World;

static UNPLACED: LazyLock<Instance> = LazyLock::new(Instance::default);

pub struct Situation<'a> {
    pub world: World<'a>,
    pub name: &'a ServiceName,
    pub spec: Option<&'a Service>,
    pub intent: &'a Intent,
    pub wanted: bool,
    pub commanded: bool,
    /// One for each instance, while a probe is due or under way.
    pub surveys: Vec<Survey>,
    /// What takes a look at every instance is worked out once, if at all.
    pub(super) clashes: OnceCell<bool>,
    pub(super) vacant_starts: OnceCell<usize>,
    pub(super) errand: OnceCell<Errand>,
}

impl<'a> Situation<'a> {
    pub fn of(world: World<'a>, name: &'a ServiceName) -> Self {
        let (view, spec) = (world.view, world.view.specs.own_service(name));
        Self {
            world,
            name,
            spec,
            intent: view.intent(name),
            wanted: spec.is_some() && !view.unwanted.contains(name),
            commanded: view.is_commanded(name),
            surveys: spec.map(|spec| Survey::all(world, spec)).unwrap_or_default(),
            clashes: OnceCell::new(),
            vacant_starts: OnceCell::new(),
            errand: OnceCell::new(),
        }
    }

    pub fn survey(&self, id: &InstanceId) -> &Survey {
        let survey = self.surveys.get(id.number as usize).filter(|_| id.part == Part::Main);
        survey.unwrap_or(&Survey::Clear)
    }

    pub fn is_promotable(&self) -> bool {
        self.spec.is_some_and(|spec| spec.topology == Topology::Promotable)
    }

    pub fn orchestrate(&self) -> Orchestrate {
        self.spec.map(|spec| spec.orchestrate).unwrap_or_default()
    }

    pub fn may_fail_over(&self) -> bool {
        self.commanded || self.orchestrate() == Orchestrate::Ha
    }

    /// Every instance of every part that is stored or should be.
    pub fn instances(&self) -> BTreeMap<InstanceId, &'a Instance> {
        let count =
            self.spec.filter(|spec| spec.topology != Topology::Span).map_or(0, Service::target);
        let any = self.name.instance(0);
        let primary = (self.is_promotable() && count > 0).then(|| any.with(Part::Primary, 0));
        let errand = provision::errand(self).number().map(|number| any.with(Part::Errand, number));
        let due =
            (0..count).map(|number| any.with(Part::Main, number)).chain(primary).chain(errand);
        let stored = self.world.view.every_part_of(self.name).map(|(id, its)| (id.clone(), its));
        due.map(|id| (id, &*UNPLACED)).chain(stored).collect()
    }

    /// The spec, unless it has no place for this instance any more.
    pub fn spec_for(&self, id: &InstanceId, instance: &Instance) -> Option<&'a Service> {
        let is_one_on_its_host = |spec| {
            instance.booking.as_ref().is_some_and(|host| {
                let first = self.world.view.instances_on(host).find(|(other, its)| {
                    (&other.service, other.part) == (&id.service, id.part)
                        && its.booking == instance.booking
                });
                self.world.view.aside(host) != Some(Aside::Drained)
                    && self.world.room(spec).allows(host)
                    && first.is_some_and(|(first, _)| first == id)
            })
        };
        self.spec.filter(|spec| match id.part {
            Part::Main if spec.topology == Topology::Span => is_one_on_its_host(spec),
            Part::Main => !spec.is_surplus(id.number),
            Part::Primary => self.is_promotable() && spec.target() > 0,
            Part::Standby => {
                is_one_on_its_host(spec)
                    && instance.booking.iter().all(|host| standby::has_standby_on(self, host))
            }
            Part::Errand => provision::errand(self).number() == Some(id.number),
        })
    }
}
