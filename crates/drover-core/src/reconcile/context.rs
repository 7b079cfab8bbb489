//! One service, as all of its instances' decisions see it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_model::{Cordon, InstanceId, Orchestrate, Part, Service, ServiceName, Topology};

use super::probe::ProbeResult;
use super::provision::{self, Provisioning};
use super::standby;
use crate::protocol::{Instance, ServiceState};
use crate::snapshot::Snapshot;

static UNPLACED: LazyLock<Instance> = LazyLock::new(Instance::default);

pub struct ServiceContext<'a> {
    pub snapshot: Snapshot<'a>,
    pub name: &'a ServiceName,
    pub spec: Option<&'a Service>,
    pub service_state: &'a ServiceState,
    pub wanted: bool,
    pub commanded: bool,
    /// One result per instance, while a probe is due or under way.
    pub probe_results: Vec<ProbeResult>,
    /// This and the next two fields cache results that need a scan of every instance.
    pub(super) clashes: OnceCell<bool>,
    pub(super) vacant_starts: OnceCell<usize>,
    pub(super) provisioning: OnceCell<Provisioning>,
}

impl<'a> ServiceContext<'a> {
    pub fn of(snapshot: Snapshot<'a>, name: &'a ServiceName) -> Self {
        let state = snapshot.state;
        let spec = snapshot.state.specs.own_service(name);
        Self {
            snapshot,
            name,
            spec,
            service_state: state.service_state(name),
            wanted: spec.is_some() && !state.unwanted.contains(name),
            commanded: state.is_commanded(name),
            probe_results: spec.map(|spec| ProbeResult::all(snapshot, spec)).unwrap_or_default(),
            clashes: OnceCell::new(),
            vacant_starts: OnceCell::new(),
            provisioning: OnceCell::new(),
        }
    }

    pub fn probe_result(&self, id: &InstanceId) -> &ProbeResult {
        let probe_result =
            self.probe_results.get(id.number as usize).filter(|_| id.part == Part::Main);
        probe_result.unwrap_or(&ProbeResult::Clear)
    }

    pub fn is_promotable(&self) -> bool {
        self.spec.is_some_and(|spec| spec.topology == Topology::Promotable)
    }

    /// Whether the service's copies report their positions.
    pub fn has_positions(&self) -> bool {
        self.spec.and_then(Service::positioned_resource).is_some()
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
        let provisioning = provision::provisioning(self)
            .number()
            .map(|number| any.with(Part::Provisioning, number));
        let due = (0..count)
            .map(|number| any.with(Part::Main, number))
            .chain(primary)
            .chain(provisioning);
        let stored = self
            .snapshot
            .state
            .every_part_of(self.name)
            .map(|(id, instance)| (id.clone(), instance));
        due.map(|id| (id, &*UNPLACED)).chain(stored).collect()
    }

    /// Returns the service's spec, or `None` if the spec no longer calls for this instance.
    pub fn spec_for(&self, id: &InstanceId, instance: &Instance) -> Option<&'a Service> {
        let is_one_on_its_host = |spec| {
            instance.assigned_host.as_ref().is_some_and(|host| {
                let first = self.snapshot.state.instances_on(host).find(|(other, record)| {
                    (&other.service, other.part) == (&id.service, id.part)
                        && record.assigned_host == instance.assigned_host
                });
                self.snapshot.state.cordon(host) != Some(Cordon::Drained)
                    && self.snapshot.feasibility(spec).allows(host)
                    && first.is_some_and(|(first, _)| first == id)
            })
        };
        self.spec.filter(|spec| match id.part {
            Part::Main if spec.topology == Topology::Span => is_one_on_its_host(spec),
            Part::Main => !spec.is_surplus(id.number),
            Part::Primary => self.is_promotable() && spec.target() > 0,
            Part::Standby => {
                is_one_on_its_host(spec)
                    && instance.assigned_host.iter().all(|host| standby::has_standby_on(self, host))
            }
            Part::Provisioning => provision::provisioning(self).number() == Some(id.number),
        })
    }
}
