//! Judges a run by what the hosts really do and by what the operator was told.
//!
//! The oracle shares no code with Drover's decisions, and never asks Drover what runs where.

pub mod caches;
pub mod fencing;
pub mod health;
mod incidents;
pub mod jobs;
pub mod life;
pub mod liveness;
pub mod overlap;
pub mod paths;
pub mod placement;
pub mod replicas;
pub mod revisions;
pub mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_core::protocol::Record;
use drover_model::{
    DrbdCopy, Epoch, InstanceId, JobId, Operation, Owner, Part, ReservationKey, Resource,
    ResourceName, Serial, Service, ServiceName, SpecId, Specs,
};

pub use overlap::Excuse;

use crate::Violation;
use crate::genesis::Records;
use crate::simulation::{Id, Life, Simulation};

#[derive(Clone, Default)]
pub struct Oracle {
    /// The specs that the stored commands amount to, worked out from the commands alone.
    pub specs: Specs,
    /// Every version that the specs have had.
    history: Vec<Specs>,
    owners: BTreeMap<SpecId, Owner>,
    stopped: BTreeSet<ServiceName>,
    reserved: BTreeSet<ReservationKey>,
    /// The machines of the last inventory.
    observed: BTreeSet<drover_model::MachineId>,
    pub stopped_in_doubt: BTreeSet<ServiceName>,
    /// The key of each job that the store has held.
    jobs: BTreeMap<JobId, String>,
    /// The operation of each job, with a retry resolved to the operation that it repeats.
    asked: BTreeMap<JobId, Operation>,
    /// The last time at which jobs from before the faults ended had work to do.
    backlog: Duration,
    /// How many commands had been sent when the faults ended.
    pub commands: usize,
    /// The calls that have been run.
    invoked: BTreeSet<Serial>,
    /// The highest epoch that the store has given out.
    pub epoch: Epoch,
    /// The highest epoch under which each exclusive instance has been started.
    started: BTreeMap<InstanceId, Epoch>,
    /// What has been provisioned, and where unless it is shared.
    data: BTreeSet<(InstanceId, ResourceName, Option<Id>)>,
    /// The replicas that have missed what a primary did.
    stale: BTreeSet<(ServiceName, Id)>,
    replication: replicas::Replication,
    /// The epochs of copies that migrated although their grant had moved on.
    strays: BTreeSet<Epoch>,
    revisions: revisions::Revisions,
    /// Some job has commanded a service.
    was_commanded: bool,
    /// The last time at which a fault began or ended.
    pub calm_since: Duration,
    /// Why a boot's copies, up to an epoch, may outlive their grants.
    excuses: BTreeMap<(Id, Life, Excuse), Epoch>,
    /// What each grant has promised.
    promises: BTreeMap<Epoch, overlap::Promise>,
    lies: fencing::Lies,
    /// The boots whose path to storage was cut, and which the store was told so of.
    cut_off: BTreeSet<(Id, Life)>,
    caches: caches::Caches,
    /// Since when each host has been able to send heartbeats to a majority.
    well_since: BTreeMap<Id, Duration>,
    /// The instances whose every resource runs, by host.
    whole: BTreeSet<(InstanceId, Id)>,
    /// When a resource of each service last started or ended.
    changed: BTreeMap<ServiceName, Duration>,
    /// When the script's first step came.
    began: Option<Duration>,
    down_since: BTreeMap<ServiceName, Duration>,
    /// When recovery was complete. Nothing may move after that.
    settled: Option<Duration>,
}

impl Oracle {
    pub fn new(records: &Records) -> Self {
        let mut oracle = Self::default();
        for (key, record) in records {
            match (key, record) {
                (_, Record::Chunk(chunk)) => {
                    chunk.put.iter().cloned().for_each(|spec| oracle.specs.insert(spec))
                }
                (_, Record::Head(head)) => oracle.epoch = head.epoch,
                (drover_core::Key::Service(name), Record::Service(service_state))
                    if service_state.is_stopped() =>
                {
                    _ = oracle.stopped.insert(name.clone())
                }
                _ => {}
            }
        }
        oracle.history.push(oracle.specs.clone());
        oracle
    }

    pub fn begin(&mut self, now: Duration) {
        self.began.get_or_insert(now);
    }

    /// Each service's downtime up to now, which is then counted anew.
    pub fn take_downtime(
        &mut self,
        ended: &mut BTreeMap<ServiceName, Duration>,
        now: Duration,
    ) -> BTreeMap<ServiceName, Duration> {
        let mut all = std::mem::take(ended);
        for (service, since) in &mut self.down_since {
            *all.entry(service.clone()).or_default() += now - std::mem::replace(since, now);
        }
        all
    }

    /// The services that have run, and that serve nowhere now.
    pub fn down(&self) -> impl Iterator<Item = &ServiceName> {
        self.down_since.keys()
    }

    /// The checks know a service by the name that it had when the run began.
    pub fn known_as<'a>(&'a self, on_hosts: &'a ServiceName) -> &'a ServiceName {
        self.history[0].current_name(on_hosts)
    }

    fn forget(&mut self, id: &SpecId) {
        self.specs.remove(id);
        self.owners.remove(id);
        self.stopped.retain(|name| Some(name) != id.service());
        self.stale.retain(|(name, _)| Some(name) != id.service());
    }

    /// The service's latest spec, also if it has been deleted.
    fn spec(&self, service: &ServiceName) -> Option<&Service> {
        self.history.iter().rev().find_map(|specs| specs.services.get(service))
    }

    pub fn resources_of(&self, service: &ServiceName) -> Vec<Resource> {
        self.spec(service).map(|spec| spec.resources.to_vec()).unwrap_or_default()
    }
}

/// The names of what runs as this part of the service, each with whether it is optional.
fn resources(specs: &Specs, service: &Service, part: Part) -> Vec<(ResourceName, bool)> {
    let enabled = || service.resources.iter().filter(|resource| !resource.disabled);
    let own = enabled().filter(|resource| resource.belongs_to(part));
    let copies = enabled().filter(|_| part == Part::Standby).filter_map(|mount| {
        specs.mirror_pool(mount.driver.volume()?)?;
        Some((DrbdCopy::name_for(&mount.name)?, mount.optional))
    });
    own.map(|resource| (resource.name.clone(), resource.optional)).chain(copies).collect()
}

/// Whether the placement's own rules allow the host.
fn allows(specs: &Specs, service: &Service, member: &drover_core::protocol::Member) -> bool {
    let name = &member.peer.name;
    let placement = &service.placement;
    let has = |(key, value)| {
        specs.hosts.get(name).is_some_and(|host| host.labels.get::<String>(key) == Some(value))
    };
    member.role != drover_model::Role::Witness
        && (placement.dr_hosts.contains(name)
            || ((placement.hosts.is_empty() || placement.hosts.contains(name))
                && placement.labels.iter().all(has)))
}

const ABOUT_DATA: [&str; 3] =
    ["never twice", "no acknowledged write is lost", "a replaced primary acknowledges nothing"];

impl Simulation {
    pub fn violate(&mut self, invariant: &'static str, detail: String) {
        // The other checks know only the specs that tests make, and a rehearsal goes on to its end.
        if self.is_rehearsal() && !ABOUT_DATA.contains(&invariant) {
            return;
        }
        self.note("truth", format!("VIOLATION of \"{invariant}\": {detail}"));
        self.report.violations.push(Violation { invariant, detail });
        self.finished |= !self.is_rehearsal();
    }
}
