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
use crate::record::{Chunk, FORMAT, Head, Key, Member, Record};

const EVENTS_IN_WHY: usize = 20;
const WAITS_SHOWN: usize = 1000;
const BROKEN_RULES_SHOWN: usize = 100;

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
        let head = Head { chunks: 0..1, promised: 0..0, ..view.head.clone() };
        [
            (Key::Head, Record::Head(head)),
            (Key::Chunk(0), Record::Chunk(Chunk { put, ..Chunk::default() })),
        ]
        .into_iter()
        .chain(view.leader.iter().map(|leader| (Key::Leader, Record::Leader(leader.clone()))))
        .chain(
            view.hosts().map(|(host, it)| (Key::Member(host.clone()), Record::Member(it.clone()))),
        )
        .chain(
            view.fences
                .iter()
                .map(|(host, it)| (Key::Fence(host.clone()), Record::Fence(it.clone()))),
        )
        .chain(
            view.freezes
                .iter()
                .map(|(scope, it)| (Key::Freeze(scope.clone()), Record::Freeze(it.clone()))),
        )
        .chain(
            view.slates
                .iter()
                .map(|(host, it)| (Key::Attributes(host.clone()), Record::Attributes(it.clone()))),
        )
        .chain(
            view.intents
                .iter()
                .map(|(name, it)| (Key::Service(name.clone()), Record::Service(it.clone()))),
        )
        .chain(
            view.instances
                .iter()
                .map(|(id, it)| (Key::Instance(id.clone()), Record::Instance(it.clone()))),
        )
        .collect()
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
        let mut events: Vec<_> =
            self.events(0, Some(name)).rev().take(EVENTS_IN_WHY).cloned().collect();
        events.reverse();
        Ok(Why { service, stale: self.is_stale(), hosts, failures, events })
    }

    fn warnings(&self) -> Vec<String> {
        let (world, view) = (self.world, self.world.view);
        let mut warnings: Vec<String> = self.warning.iter().cloned().collect();
        let mut warn = |hosts: Vec<&HostName>, text: &str| {
            warnings.extend((!hosts.is_empty()).then(|| format!("{text}: {}", listed(hosts))))
        };
        warn(
            world.hearing.held.iter().collect(),
            "most hosts vanished at once, so none is fenced until hold_for or `drover host end-hold`",
        );
        warn(
            view.specs
                .hosts
                .values()
                .filter(|it| !it.agentless && view.host(&it.name).is_none())
                .map(|it| &it.name)
                .collect(),
            "these hosts have a spec but have not joined",
        );

        warn(
            view.hosts()
                .filter(|(_, it)| !it.vitals.short_of.is_empty())
                .map(|(host, _)| host)
                .collect(),
            "these hosts are short of free memory or swap, and take nothing new",
        );

        warn(
            view.hosts().filter(|(_, it)| it.leaving.is_some()).map(|(host, _)| host).collect(),
            "these hosts have handed their services over, and take none until they reboot or `drover host thaw`",
        );
        warn(
            view.hosts().map(|(host, _)| host).filter(|host| world.hearing.awaits(host)).collect(),
            "after a cold start, these hosts have until rejoin_grace to come back",
        );
        warn(
            view.unaccounted.iter().collect(),
            "the cluster went back in time, and starts nothing exclusive until these hosts are back or `drover host fence` has dealt with them",
        );
        warn(
            view.hosts().filter(|(_, it)| it.format < FORMAT).map(|(host, _)| host).collect(),
            "these hosts run an older Drover, which holds back most changes",
        );
        let controls =
            view.roster.iter().flat_map(|roster| &roster.controls).map(|peer| &peer.name);
        let absent = controls.filter(|host| {
            !world.hearing.connected && world.hearing.votes_of(host, world.now).is_none()
        });
        warn(absent.collect(), "for a quorum, bring back control hosts from among");

        let boot =
            |host| world.hearing.contacts.get(host).and_then(|contact| contact.boot.as_ref());
        let undead = view.hosts().filter(|(host, member)| {
            member.undead.is_some() && member.undead.as_ref() == boot(*host)
        });
        warn(
            undead.map(|(host, _)| host).collect(),
            "services may have run twice, as these hosts were said to be off but never rebooted",
        );

        let grants = || view.instances.values().filter_map(|instance| instance.grant.as_ref());
        let unprovable = grants().filter(|grant| {
            grant.is_exclusive()
                && grant.lease().is_none()
                && world.power_methods(&grant.host).is_empty()
        });
        if view.hosts().filter(|(_, member)| member.role != Role::Witness).count() > 1 {
            let hosts: BTreeSet<_> = unprovable.map(|grant| &grant.host).collect();
            warn(
                hosts.into_iter().collect(),
                "without fencing, a failover from these hosts would wait for you",
            );
        }
        let controls = view.roster.as_ref().map_or(0, |roster| roster.controls.len());
        if controls == 1 && grants().any(|grant| grant.terms.lease.is_some()) {
            let lease = Span(view.specs.cluster.lease());
            warnings.push(format!("there is one control host: leased services stop if its daemon is away for over {lease}"));
        }
        if view.head.leases_suspended {
            warnings.push("leases are suspended, so no service fails over by lease or watchdog until `drover lease resume`".into());
        }
        if view.head.queue != QueueState::Open {
            warnings.push(format!(
                "the job queue is {} until `drover job resume`",
                word(&view.head.queue)
            ));
        }
        for (name, why) in
            view.intents.iter().filter_map(|(name, it)| Some((name, it.halted.as_ref()?)))
        {
            warnings.push(format!("the rollout of {name} is halted: {why}. `drover rollback {name}` goes back, and `drover clear {name}` goes on"));
        }
        for job in view.jobs.running() {
            let blocked = job.work.blocked.iter();
            warnings.extend(blocked.map(|(what, it)| {
                format!(
                    "job {} has been held up at {what} since {:.0}: {}",
                    job.id, it.since, it.why
                )
            }));
        }
        let mut broken =
            view.books.broken_soft_rules().map(|rule| format!("a soft rule is broken: {rule}"));
        warnings.extend(broken.by_ref().take(BROKEN_RULES_SHOWN));
        warnings.extend(
            broken.next().map(|_| "more soft rules are broken; `drover group ls` has them".into()),
        );
        warnings.extend(self.lit_disks());
        warnings.extend(self.dead_links());
        warnings
    }

    fn dead_links(&self) -> impl Iterator<Item = String> {
        let (world, me) = (self.world, self.member(&self.world.hearing.me).map(|(peer, _)| peer));
        let others = world.view.hosts().filter(move |(host, _)| {
            **host != world.hearing.me && world.state(host) == HostState::Up
        });
        let links = others.flat_map(move |(host, member)| {
            let ours = me.into_iter().flat_map(|me| &me.addresses);
            ours.filter_map(move |ours| Some((host, member.peer.address_facing(*ours)?, *ours)))
        });
        let dead = links.filter(move |(host, theirs, _)| {
            let contact = &world.hearing.contacts[*host];
            world.now.since(contact.links.get(theirs).copied().unwrap_or(contact.expected))
                > world.view.specs.cluster.fail_after()
        });
        dead.take(20).map(move |(host, theirs, ours)| {
            format!("the link from {host} ({theirs}) to {} ({ours}) is dead", world.hearing.me)
        })
    }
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
