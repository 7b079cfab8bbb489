//! The store's contents at one revision, indexed. Every control host keeps one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use drover_model::{
    Cordon, Epoch, Event, Freeze, HookName, HostName, HostNames, InstanceId, Owner, Part, Scope,
    ServiceName, SharedMap, SpecId, Specs,
};
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::incidents::IncidentLog;
use super::jobs::JobIndex;
use super::journal::Journal;
use super::records::Records;
use crate::protocol::{
    Call, Chunk, Fence, Grant, Head, HookCursor, HostAttributes, Instance, Invitation, Member,
    Probe, Revision, Roster, ServiceState,
};
use crate::schedule::{Allocations, Assignments, SharedHashMap};

/// A clone shares all that is large, so a reader can take one and keep it on another thread.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "Records", try_from = "Records")]
pub struct ClusterState {
    pub revision: Revision,
    pub leader: Option<HostName>,
    pub term: Revision,
    pub head: Head,
    pub head_revision: Revision,
    pub specs: Arc<Specs>,
    pub owners: SharedMap<SpecId, Owner>,
    pub members: SharedMap<HostName, Member>,
    pub fences: BTreeMap<HostName, Fence>,
    pub attributes: SharedMap<HostName, HostAttributes>,
    pub freezes: BTreeMap<Scope, Freeze>,
    pub invitations: BTreeMap<String, Invitation>,
    pub service_states: SharedMap<ServiceName, ServiceState>,
    pub instances: SharedMap<InstanceId, Instance>,
    pub jobs: Arc<JobIndex>,
    pub calls: BTreeMap<String, Call>,
    pub told: BTreeMap<HookName, HookCursor>,
    pub history: History,
    pub journal: Arc<Journal>,
    pub events: SharedMap<u64, Event>,
    pub incidents: IncidentLog,
    /// Every chunk in the store, with the contents of those that are not yet part of `specs`.
    pub chunks: SharedMap<u64, Option<Chunk>>,
    /// How many puts and removals it took to build `specs`.
    pub chunk_entries: usize,
    pub(super) folded: Range<u64>,
    /// The host assignments in the chunks that the head names as promised. `allocations` counts
    /// them, whether or not the instances' records have them yet.
    pub promised: Arc<Assignments>,

    pub allocations: Allocations,
    /// The last revision at which an instance was assigned to a new host.
    pub reassigned: Revision,
    /// The instances that run on a host to which they are no longer assigned.
    pub moving: BTreeSet<InstanceId>,
    /// The instances that run on a host where `allocations` no longer counts them.
    pub uncounted: BTreeSet<InstanceId>,
    pub roster: Option<Roster>,
    /// The roster has been as it is at least since this revision.
    pub roster_revision: Revision,

    /// The hosts that have not reported what they run in this incarnation, and so may run anything.
    pub unaccounted: BTreeSet<HostName>,
    pub probing: BTreeSet<ServiceName>,
    /// Services that are stopped or disabled, or that come after one that is.
    pub unwanted: BTreeSet<ServiceName>,
    /// Services that a command has stopped.
    pub(super) stopped: OrdSet<ServiceName>,
    /// Services whose rollout is halted.
    pub halted: OrdSet<ServiceName>,
    /// The hosts for which `Member::is_unusual` holds.
    pub(super) unusual: OrdSet<HostName>,
    /// Services that still have instances, and no spec that Drover runs.
    pub leftovers: OrdSet<ServiceName>,
    /// Instances by their assigned host and by the host of their grant.
    pub(super) by_host: SharedHashMap<HostName, OrdSet<InstanceId>>,
    /// Granted instances by the services that they come after.
    pub(super) by_dependency: SharedHashMap<ServiceName, OrdSet<InstanceId>>,
}

pub static NO_SERVICE_STATE: LazyLock<ServiceState> = LazyLock::new(ServiceState::default);

impl ClusterState {
    pub fn service_state(&self, service: &ServiceName) -> &ServiceState {
        self.service_states.get(service).unwrap_or(&NO_SERVICE_STATE)
    }

    pub fn every_part_of(
        &self,
        service: &ServiceName,
    ) -> impl Iterator<Item = (&InstanceId, &Instance)> + use<'_> {
        self.instances.range(service.every_instance())
    }

    pub fn part_of(
        &self,
        service: &ServiceName,
        part: Part,
    ) -> impl DoubleEndedIterator<Item = (&InstanceId, &Instance)> + use<'_> {
        let any = service.instance(0);
        self.instances.range(any.with(part, 0)..=any.with(part, u32::MAX))
    }

    /// The service's main instances, without its primary, standby or provisioning parts.
    pub fn instances_of(
        &self,
        service: &ServiceName,
    ) -> impl DoubleEndedIterator<Item = (&InstanceId, &Instance)> + use<'_> {
        self.part_of(service, Part::Main)
    }

    pub fn primary_of(&self, service: &ServiceName) -> Option<&Grant> {
        self.part_of(service, Part::Primary).find_map(|(_, instance)| instance.grant.as_ref())
    }

    /// The service's grant of that part on the host.
    pub fn grant_at<'a>(
        &'a self,
        service: &ServiceName,
        part: Part,
        host: &HostName,
    ) -> Option<(&'a InstanceId, &'a Grant)> {
        let any = service.instance(0);
        let ids = self.by_host.get(host)?.range(any.with(part, 0)..=any.with(part, u32::MAX));
        ids.filter_map(|id| Some((id, self.instances[id].grant.as_ref()?)))
            .find(|(_, grant)| grant.host == *host)
    }

    /// The service's grants on the host, of any part.
    pub fn grants_at<'a>(
        &'a self,
        service: &ServiceName,
        host: &'a HostName,
    ) -> impl Iterator<Item = (&'a InstanceId, &'a Grant)> + use<'a> {
        let ids = self.by_host.get(host).map(|ids| ids.range(service.every_instance()));
        let granted = ids.into_iter().flatten();
        let granted = granted.filter_map(|id| Some((id, self.instances[id].grant.as_ref()?)));
        granted.filter(move |(_, grant)| grant.host == *host)
    }

    pub fn grants_of(
        &self,
        service: &ServiceName,
    ) -> impl Iterator<Item = (&InstanceId, &Grant)> + use<'_> {
        self.instances_of(service).filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)))
    }

    /// The instances assigned to the host or granted to it.
    pub fn instances_on(
        &self,
        host: &HostName,
    ) -> impl Iterator<Item = (&InstanceId, &Instance)> + use<'_> {
        self.by_host
            .get(host)
            .into_iter()
            .flatten()
            .filter_map(|id| self.instances.get_key_value(id))
    }

    pub fn grants_on<'a>(
        &'a self,
        host: &'a HostName,
    ) -> impl Iterator<Item = (&'a InstanceId, &'a Grant)> {
        let granted = self
            .instances_on(host)
            .filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)));
        granted.filter(move |(_, grant)| grant.host == *host)
    }

    /// The services that hold a grant and come after this one.
    pub fn running_dependents(&self, service: &ServiceName) -> BTreeSet<&ServiceName> {
        self.by_dependency.get(service).into_iter().flatten().map(|id| &id.service).collect()
    }

    /// The members whose daemons have been heard.
    pub fn hosts(&self) -> impl Iterator<Item = (&HostName, &Member)> + Clone {
        self.members.iter().filter(|(_, member)| member.has_joined())
    }

    /// The hosts whose records may call for a warning.
    pub fn unusual_hosts(&self) -> impl Iterator<Item = (&HostName, &Member)> {
        self.unusual.iter().filter_map(|host| self.members.get_key_value(host))
    }

    /// How many items `hosts` gives.
    pub fn host_count(&self) -> usize {
        self.allocations.spec_index.host_count()
    }

    pub fn host(&self, name: &HostName) -> Option<&Member> {
        self.members.get(name).filter(|member| member.has_joined())
    }

    /// Whether a fence of the host is wanted or under way.
    pub fn may_be_switched_off(&self, host: &HostName) -> bool {
        self.fences
            .get(host)
            .is_some_and(|fence| fence.proof.is_none() || !fence.attempts.is_empty())
    }

    /// Whether another control host should lead if one can. By running `fence_scsi` against another, a
    /// host that is cut off would let itself back in, and one that could not be unfenced would fail.
    pub fn is_unfit_to_lead(&self, host: &HostName) -> bool {
        self.may_be_switched_off(host)
            || self.members.get(host).is_some_and(|member| member.no_access().is_some())
    }

    /// The hosts where the service's instances run or are assigned, with repeats.
    pub fn hosts_of(&self, service: &ServiceName) -> impl Iterator<Item = &HostName> + use<'_> {
        self.instances_of(service).flat_map(|(_, instance)| {
            instance.assigned_host.iter().chain(instance.grant.as_ref().map(|grant| &grant.host))
        })
    }

    pub fn calls_under<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Call)> {
        self.calls.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub fn is_leaving(&self, host: &HostName) -> bool {
        self.members
            .get(host)
            .is_some_and(|member| member.leaving.is_some() || member.cordon.is_some())
    }

    /// Why a host that is leaving gives up what it runs.
    pub fn departure(&self, host: &HostName) -> &'static str {
        match self.cordon(host) {
            Some(Cordon::Drained) => "its host is drained",
            Some(Cordon::Maintenance) => "its host is in maintenance",
            None => "its host is shutting down",
        }
    }

    pub fn cordon(&self, host: &HostName) -> Option<Cordon> {
        self.members.get(host)?.cordon
    }

    pub fn is_control(&self, host: &HostName) -> bool {
        self.host(host).is_some_and(|member| member.role.votes())
    }

    /// The state of the service's probe. A thaw, or a new instance, makes the last one due again.
    pub fn probe(&self, service: &ServiceName) -> Probe {
        let ServiceState { probe, probed, .. } = self.service_state(service);
        let instances = self.specs.services.get(service).map_or(0, |spec| spec.target());
        let outdated = Epoch(probed.start) < self.head.thawed
            || u64::from(instances) > (probed.end - probed.start).max(1);
        if *probe == Probe::Done && outdated { Probe::Due } else { *probe }
    }

    /// The services that have a spec, a state record or an instance, with repeats.
    pub fn services(&self) -> impl Iterator<Item = &ServiceName> {
        let placed = self.instances.keys().map(|id| &id.service);
        self.specs.services.keys().chain(self.service_states.keys()).chain(placed)
    }

    /// Whether storing this record would assign the instance to a new host.
    pub fn reassigns(&self, id: &InstanceId, instance: Option<&Instance>) -> bool {
        let assigned_host = instance.and_then(|instance| instance.assigned_host.as_ref());
        id.part == Part::Main
            && assigned_host.is_some()
            && assigned_host
                != self.instances.get(id).and_then(|instance| instance.assigned_host.as_ref())
    }

    pub(super) fn is_leftover(&self, service: &ServiceName) -> bool {
        self.specs.own_service(service).is_none() && self.every_part_of(service).next().is_some()
    }

    /// Whether the instance runs on a host where `allocations` does not count it.
    pub(super) fn is_uncounted(&self, id: &InstanceId) -> bool {
        let index = &self.allocations.spec_index;
        let grant = self.instances.get(id).and_then(|instance| instance.grant.as_ref());
        grant.is_some_and(|grant| {
            index
                .slot(id)
                .is_some_and(|slot| self.allocations.host_of(slot) != index.host(&grant.host))
        })
    }

    pub fn host_names(&self) -> HostNames<'_> {
        self.members.keys().chain(self.specs.hosts.keys()).collect()
    }

    /// The primary that the replicas are to follow: from when it is first up until its grant ends
    /// or it is deposed.
    pub(crate) fn established_primary(&self, service: &ServiceName) -> Option<&Grant> {
        let ServiceState { replication, elections, .. } = self.service_state(service);
        self.primary_of(service)
            .filter(|grant| grant.epoch == replication.epoch && !elections.deposed)
    }
}
