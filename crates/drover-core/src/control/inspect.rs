//! Answers questions about the cluster, from the same decisions that the leader acts on.

use std::collections::BTreeSet;

use drover_model::*;

use super::jobs::Queue;
use super::plan::find_service;
use super::situation::Situation;
use super::status::service_status;
use super::world::{World, describe};
use crate::Revision;
use crate::placement::Books;
use crate::record::{Chunk, Head, Key, Member, Record};

const EVENTS_IN_WHY: usize = 20;
const WAITS_SHOWN: usize = 1000;

pub struct Inspector<'a> {
    pub(super) world: World<'a>,
    pub(super) leader: Option<&'a HostName>,
    /// Absent unless this host leads.
    pub(super) queue: Option<&'a Queue>,
    pub(super) warning: Option<String>,
}

impl<'a> Inspector<'a> {
    /// The host that leads, if one does and is heard doing so.
    pub fn leader(&self) -> Option<&'a Peer> {
        self.member(self.leader?).map(|(peer, _)| peer)
    }

    pub fn member(&self, host: &HostName) -> Option<(&'a Peer, Role)> {
        self.world.view.members.get(host).map(|member| (&member.peer, member.role))
    }

    /// The role whose keys a member may have.
    pub fn entitlement(&self, host: &HostName) -> Option<Role> {
        self.world.view.members.get(host).map(|it| it.nominated.unwrap_or(it.role))
    }

    pub fn dismissal(&self) -> crate::Down {
        crate::Down::Dismissed(self.world.view.revision)
    }

    /// The members that this host does not hear, and the revision as of which it has the roster.
    pub fn unheard(&self) -> (Vec<Peer>, Revision) {
        let World { view, hearing, now, .. } = self.world;
        let silent = view.hosts().filter(|(host, _)| !hearing.hears(host, now));
        (silent.map(|(_, it)| it.peer.clone()).collect(), view.revision)
    }

    pub fn specs(&self) -> &'a Specs {
        &self.world.view.specs
    }

    pub fn books(&self) -> Books {
        self.world.books()
    }

    /// Equal stamps mean equal books.
    pub fn stamp(&self) -> (Revision, Vec<(HostName, HostState)>) {
        (
            self.world.view.revision,
            self.world.absent_hosts().map(|(host, state)| (host.clone(), state)).collect(),
        )
    }

    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &'a Job> + use<'a> {
        self.world.view.jobs.all()
    }

    /// One job, perhaps with its descendants, or all. The first that are queued say what they wait for.
    pub fn listed_jobs(&self, id: Option<JobId>, family: bool) -> Vec<Job> {
        let view = self.world.view;
        let mut jobs: Vec<Job> = match id {
            Some(id) => view.jobs.get(id).into_iter().cloned().collect(),
            None => self.jobs().cloned().collect(),
        };
        for index in 0.. {
            let Some(parent) = jobs.get(index).filter(|_| family && id.is_some()) else { break };
            jobs.extend(view.jobs.children(parent.id).cloned());
        }
        for job in jobs.iter_mut().filter(|it| it.state == JobState::Queued).take(WAITS_SHOWN) {
            let hindrance = self.queue.and_then(|it| it.judge(view, job).err());
            // The write that starts it may be on its way, with its locks.
            job.waits = hindrance.filter(|it| !it.is_by(job.id)).map(|it| it.describe(view));
        }
        jobs
    }

    pub fn contention(&self) -> Contention {
        self.queue.unwrap_or(&Queue::default()).contention(self.world.view)
    }

    pub fn revisions(&self, service: &ServiceName) -> Result<Vec<ServiceRevision>, Error> {
        self.world.revisions(service)
    }

    /// The events after the one numbered `after`, oldest first.
    pub fn events(
        &self,
        after: u64,
        service: Option<&ServiceName>,
    ) -> impl DoubleEndedIterator<Item = &'a Event> {
        let events =
            self.world.view.events.range(after.saturating_add(1)..).map(|(_, event)| event);
        events.filter(move |event| service.is_none_or(|service| event.services.contains(service)))
    }

    /// Every spec but the secrets, each service with where it runs.
    pub fn export(&self) -> Vec<Spec> {
        let shown = self.specs().iter().filter_map(|spec| match spec {
            Spec::Secret(_) => None,
            Spec::Service(service) if service.machine.is_none() => {
                let view = self.world.view;
                let mut hosts: Vec<_> =
                    view.grants_of(&service.name).map(|(_, grant)| grant.host.clone()).collect();
                hosts.sort_by_key(|host| {
                    view.primary_of(&service.name).is_none_or(|it| it.host != *host)
                });
                Some(Spec::Service(Service {
                    status: Some(Whereabouts { hosts, ..Whereabouts::default() }),
                    ..service
                }))
            }
            other => Some(other),
        });
        shown.collect()
    }

    /// The cluster as it stands, without its history, its jobs or the values of its secrets.
    pub fn snapshot(&self) -> Vec<(Key, Record)> {
        let view = self.world.view;
        let mut put: Vec<_> = view.specs.iter().collect();
        for spec in &mut put {
            if let Spec::Secret(secret) = spec {
                secret.data.values_mut().for_each(|value| value.0.clear());
            }
        }
        let head = Head { chunks: 0..1, promised: 0..0, journal: None, ..view.head.clone() };
        let mut records = vec![
            (Key::Head, Record::Head(head)),
            (Key::Chunk(0), Record::Chunk(Chunk { put, ..Chunk::default() })),
        ];
        records.extend(view.leader.clone().map(|it| (Key::Leader, Record::Leader(it))));
        records.extend(copies(view.hosts(), Key::Member, Record::Member));
        records.extend(copies(&view.fences, Key::Fence, Record::Fence));
        records.extend(copies(&view.freezes, Key::Freeze, Record::Freeze));
        records.extend(copies(&view.slates, Key::Attributes, Record::Attributes));
        records.extend(copies(&view.intents, Key::Service, Record::Service));
        records.extend(copies(&view.instances, Key::Instance, Record::Instance));
        records
    }

    pub fn status(&self) -> Status {
        let services = self.service_names().into_iter().map(|it| service_status(self.world, &it));
        Status { services: services.collect(), ..self.outline() }
    }

    /// The services that Drover runs, or has yet to stop.
    pub fn service_names(&self) -> BTreeSet<ServiceName> {
        let (view, own) = (self.world.view, self.specs().own_services().map(|it| &it.name));
        own.chain(view.instances.keys().map(|id| &id.service)).cloned().collect()
    }

    /// The status without the services.
    pub(super) fn outline(&self) -> Status {
        let (world, view) = (self.world, self.world.view);
        let host = |(name, member): (&HostName, &Member)| HostStatus {
            name: name.clone(),
            state: world.state(name),
            role: member.role,
            addresses: member.peer.addresses.clone(),
            fence: world.fence_methods(name).iter().map(describe).collect(),
            aside: member.aside,
        };
        Status {
            cluster: ClusterStatus { leader: self.leader.cloned(), quorum: !self.is_stale() },
            stale: self.is_stale(),
            hosts: view.hosts().map(host).collect(),
            services: Vec::new(),
            warnings: self.warnings(),
            freezes: self.freezes(),
        }
    }

    fn freezes(&self) -> Vec<Frozen> {
        let view = self.world.view;
        let older = view.intents.iter().filter_map(|(name, intent)| {
            Some((
                Scope::Service(name.clone()),
                Freeze { who: intent.frozen.clone()?, ..Freeze::default() },
            ))
        });
        view.freezes
            .clone()
            .into_iter()
            .chain(older)
            .map(|(scope, freeze)| Frozen { scope, freeze })
            .collect()
    }

    /// Whether fencing is on hold because most hosts vanished at once.
    pub fn holds_fencing(&self) -> bool {
        !self.world.hearing.held.is_empty()
    }

    pub fn is_stale(&self) -> bool {
        self.leader.is_none()
    }

    pub fn service(&self, name: &ServiceName) -> Result<ServiceStatus, Error> {
        if self.world.view.every_part_of(name).next().is_none() {
            find_service(self.world, name)?;
        }
        Ok(service_status(self.world, name))
    }

    pub fn why(&self, name: &ServiceName) -> Result<Why, Error> {
        let (world, view) = (self.world, self.world.view);
        let service = match view.specs.services.get(name).and_then(|spec| spec.machine.as_ref()) {
            Some(machine) => machine_status(name, machine),
            None => self.service(name)?,
        };
        let mut hosts = world.books().fits(name).unwrap_or_default();
        let situation = Situation::of(world, name);
        for fit in hosts.iter_mut().filter(|_| situation.is_promotable()) {
            let replica =
                situation.spec.filter(|_| view.grant_at(name, Part::Main, &fit.host).is_some());
            fit.unfit = replica.and_then(|spec| situation.unfitness(spec, &fit.host));
        }
        let granted = view.every_part_of(name).filter_map(|(_, its)| its.grant.as_ref());
        let recent = granted.filter_map(|grant| {
            let fault = world.seen(&grant.host, grant.epoch)?.fault.clone()?;
            Some(HostFault { host: grant.host.clone(), fault })
        });
        let mut failures = service.summary.failures.clone();
        failures.extend(recent.filter(|it| !service.summary.failures.contains(it)));
        let runs = view.every_part_of(name).flat_map(|(_, instance)| &instance.failed_runs);
        failures.extend(runs.map(|(resource, (host, failure))| HostFault {
            host: host.clone(),
            fault: Fault {
                resource: resource.clone(),
                action: Action::Check,
                failure: failure.clone(),
            },
        }));
        let mut events: Vec<_> =
            self.events(0, Some(name)).rev().take(EVENTS_IN_WHY).cloned().collect();
        events.reverse();
        Ok(Why { service, stale: self.is_stale(), hosts, failures, events })
    }
}

fn copies<'a, K: Clone + 'a, V: Clone + 'a>(
    stored: impl IntoIterator<Item = (&'a K, &'a V)>,
    key: fn(K) -> Key,
    record: fn(V) -> Record,
) -> impl Iterator<Item = (Key, Record)> {
    stored.into_iter().map(move |(name, it)| (key(name.clone()), record(it.clone())))
}

fn machine_status(name: &ServiceName, machine: &Machine) -> ServiceStatus {
    let (state, reason) = match machine.confirmed {
        true => (State::Up, format!("another system runs it on {}", listed(&machine.host))),
        false => (
            State::Starting,
            format!("it has room on {}, and is not yet confirmed", listed(&machine.host)),
        ),
    };
    ServiceStatus {
        name: name.clone(),
        state,
        reason,
        topology: None,
        frozen: false,
        instances: Vec::new(),
        failover: None,
        summary: Summary::default(),
    }
}
