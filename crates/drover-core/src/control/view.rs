//! The store's contents at one revision, indexed. Every control host keeps one.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use drover_model::{
    Aside, Epoch, Event, Freeze, HookName, HostName, InstanceId, Job, JobId, Lock, NO_SCHEDULE,
    Part, Program, Scope, ServiceName, SpecId, Specs,
};
use rustc_hash::FxHashMap;

use super::commit::Journal;
use super::history::History;
use super::jobs::Docket;
use crate::placement::{Bookings, Books, Fleet, Refusal};
use crate::record::*;
use crate::{Call, Roster};

/// The most programs that hosts are asked to look for.
const MOST_PROGRAMS: usize = 1000;

#[derive(Default)]
pub struct View {
    pub revision: Revision,
    pub leader: Option<HostName>,
    pub term: Revision,
    pub head: Head,
    pub head_revision: Revision,
    pub specs: Arc<Specs>,
    pub members: BTreeMap<HostName, Member>,
    pub fences: BTreeMap<HostName, Fence>,
    pub slates: BTreeMap<HostName, Slate>,
    pub freezes: BTreeMap<Scope, Freeze>,
    pub invitations: BTreeMap<String, Invitation>,
    pub intents: BTreeMap<ServiceName, Intent>,
    pub instances: BTreeMap<InstanceId, Instance>,
    pub jobs: Docket,
    pub calls: BTreeMap<String, Call>,
    pub told: BTreeMap<HookName, Told>,
    pub history: History,
    pub journal: Journal,
    pub events: BTreeMap<u64, Event>,
    /// Every chunk in the store, with the contents of those that are not yet part of `specs`.
    pub chunks: BTreeMap<u64, Option<Chunk>>,
    /// How many puts and removals it took to build `specs`.
    pub chunk_entries: usize,
    folded: Range<u64>,
    /// The bookings in the chunks that the head names as promised.
    pub promised: Bookings,

    pub books: Books,
    /// The last revision at which an instance was given room.
    pub rebooked: Revision,
    /// The instances that run where they are no longer booked.
    pub moving: BTreeSet<InstanceId>,
    pub roster: Option<Roster>,
    /// The roster has been as it is at least since this revision.
    pub roster_revision: Revision,

    /// The hosts that may run anything, for all that this incarnation knows.
    pub unaccounted: BTreeSet<HostName>,
    pub probing: BTreeSet<ServiceName>,
    /// Services that are stopped or disabled, or that come after one that is.
    pub unwanted: BTreeSet<ServiceName>,
    /// Instances by the host of their booking and of their grant.
    by_host: FxHashMap<HostName, BTreeSet<InstanceId>>,
    /// Granted instances by the services that they come after.
    by_dependency: FxHashMap<ServiceName, BTreeSet<InstanceId>>,
}

/// What a change may affect, so that work stays in proportion to it.
#[derive(Default)]
pub struct Touched {
    pub services: BTreeSet<ServiceName>,
    /// Hosts whose orders may differ.
    pub hosts: BTreeSet<HostName>,
    pub all_hosts: bool,
    pub all_services: bool,
    pub jobs: BTreeSet<JobId>,
    /// Locks that have been given back.
    pub locks: BTreeSet<Lock>,
    /// Something changed that a waiting service may be waiting for.
    pub surroundings: bool,
}

impl Touched {
    pub fn everything(&mut self) {
        (self.all_hosts, self.all_services) = (true, true);
    }
}

static NO_INTENT: LazyLock<Intent> = LazyLock::new(Intent::default);

impl View {
    pub fn intent(&self, service: &ServiceName) -> &Intent {
        self.intents.get(service).unwrap_or(&NO_INTENT)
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
    ) -> impl Iterator<Item = (&InstanceId, &Instance)> + use<'_> {
        let any = service.instance(0);
        self.instances.range(any.with(part, 0)..=any.with(part, u32::MAX))
    }

    /// The instances proper.
    pub fn instances_of(
        &self,
        service: &ServiceName,
    ) -> impl Iterator<Item = (&InstanceId, &Instance)> + use<'_> {
        self.part_of(service, Part::Main)
    }

    pub fn primary_of(&self, service: &ServiceName) -> Option<&Grant> {
        self.part_of(service, Part::Primary).find_map(|(_, its)| its.grant.as_ref())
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

    pub fn grants_of(
        &self,
        service: &ServiceName,
    ) -> impl Iterator<Item = (&InstanceId, &Grant)> + use<'_> {
        self.instances_of(service).filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)))
    }

    /// The instances booked on the host or granted to it.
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
        self.members.iter().filter(|(_, member)| member.present)
    }

    pub fn host(&self, name: &HostName) -> Option<&Member> {
        self.members.get(name).filter(|member| member.present)
    }

    /// Whether a fence of the host is wanted or under way.
    pub fn may_be_switched_off(&self, host: &HostName) -> bool {
        self.fences
            .get(host)
            .is_some_and(|fence| fence.proof.is_none() || !fence.attempts.is_empty())
    }

    /// Where its instances run or have room, with repeats.
    pub fn hosts_of(&self, service: &ServiceName) -> impl Iterator<Item = &HostName> + use<'_> {
        self.instances_of(service)
            .flat_map(|(_, its)| its.booking.iter().chain(its.grant.as_ref().map(|it| &it.host)))
    }

    pub fn calls_under<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Call)> {
        self.calls.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// Whether the cluster is frozen, or the whole service.
    pub fn is_frozen(&self, service: &ServiceName) -> bool {
        self.intent(service).frozen.is_some()
            || self.has_freeze(|| Scope::Cluster)
            || self.has_freeze(|| Scope::Service(service.clone()))
    }

    pub fn has_freeze(&self, scope: impl FnOnce() -> Scope) -> bool {
        !self.freezes.is_empty() && self.freezes.contains_key(&scope())
    }

    /// Whether any instance of the service is frozen.
    pub fn is_partly_frozen(&self, service: &ServiceName) -> bool {
        let [first, last] = [0, u32::MAX].map(|number| Scope::Instance(service.instance(number)));
        self.is_frozen(service) || self.freezes.range(first..=last).next().is_some()
    }

    pub fn is_commanded(&self, service: &ServiceName) -> bool {
        self.jobs.running().any(|job| job.commanded().any(|it| it == service))
    }

    /// False for a frozen service, except while a job commands it.
    pub fn may_act(&self, service: &ServiceName) -> bool {
        !self.is_frozen(service) || self.overrides_freezes(service)
    }

    fn overrides_freezes(&self, service: &ServiceName) -> bool {
        !self.specs.services.contains_key(service) || self.is_commanded(service)
    }

    /// The same for one instance, and on a host if one is given.
    pub fn may_act_on(&self, id: &InstanceId, host: Option<&HostName>) -> bool {
        let frozen = self.is_frozen(&id.service)
            || self.has_freeze(|| Scope::Instance(id.clone()))
            || host.is_some_and(|host| self.has_freeze(|| Scope::Host(host.clone())));
        !frozen
            || self.overrides_freezes(&id.service)
            || host.is_some_and(|host| self.is_leaving(host))
    }

    pub fn is_leaving(&self, host: &HostName) -> bool {
        self.members.get(host).is_some_and(|it| it.leaving.is_some() || it.aside.is_some())
    }

    /// Why a host that is leaving gives up what it runs.
    pub fn departure(&self, host: &HostName) -> &'static str {
        match self.aside(host) {
            Some(Aside::Drained) => "its host is drained",
            Some(Aside::Maintenance) => "its host is in maintenance",
            None => "its host is shutting down",
        }
    }

    pub fn aside(&self, host: &HostName) -> Option<Aside> {
        self.members.get(host)?.aside
    }

    pub fn is_control(&self, host: &HostName) -> bool {
        self.host(host).is_some_and(|member| member.role.votes())
    }

    /// How the search for copies stands. A thaw, or a new instance, outdates the last one.
    pub fn probe(&self, service: &ServiceName) -> Probe {
        let Intent { probe, probed, .. } = self.intent(service);
        let instances = self.specs.services.get(service).map_or(0, |spec| spec.target());
        let outdated = Epoch(probed.start) < self.head.thawed
            || u64::from(instances) > (probed.end - probed.start).max(1);
        if *probe == Probe::Done && outdated { Probe::Due } else { *probe }
    }

    /// Those with a spec, and those of which something is left.
    pub fn services(&self) -> impl Iterator<Item = &ServiceName> {
        let placed = self.instances.keys().map(|id| &id.service);
        self.specs.services.keys().chain(self.intents.keys()).chain(placed)
    }

    pub fn touch_host(&self, host: &HostName, touched: &mut Touched) {
        touched.services.extend(self.instances_on(host).map(|(id, _)| id.service.clone()));
        touched.hosts.insert(host.clone());
        touched.surroundings = true;
    }

    fn touch_service(&self, service: &ServiceName, touched: &mut Touched) {
        let grants = self.every_part_of(service).filter_map(|(_, its)| its.grant.as_ref());
        touched.hosts.extend(grants.map(|grant| grant.host.clone()));
        touched.services.insert(service.clone());
        touched.surroundings = true;
    }

    /// Takes in what the store has written. After an error the view is of no use.
    pub fn apply(
        &mut self,
        revision: Revision,
        records: Vec<(Key, Option<Record>, Revision)>,
        touched: &mut Touched,
    ) -> Result<(), String> {
        let mut records = self.journal.overlay(&self.head, revision, records)?;
        // A job is read with the pieces that hold its steps.
        records.sort_by_key(|(key, ..)| !matches!(key, Key::Request(_)));
        let (mut roster_due, mut wanted_due, mut fleet_due) = (false, false, false);
        let mut noted = Vec::new();
        for (key, record, written) in records {
            // `None` both for a deletion and for a record that does not belong under its key.
            macro_rules! record {
                ($variant:ident) => {
                    record.and_then(|record| {
                        if let Record::$variant(inner) = record { Some(inner) } else { None }
                    })
                };
            }
            match key {
                Key::Leader => (self.leader, self.term) = (record!(Leader), written),
                Key::Head => {
                    let before =
                        std::mem::replace(&mut self.head, record!(Head).unwrap_or_default());
                    self.head_revision = written;
                    if before.promised != self.head.promised {
                        self.promised.clear();
                    }
                    touched.surroundings |= before.queue != self.head.queue;
                    roster_due |= before.incarnation != self.head.incarnation;
                    if (before.leases_suspended, before.thawed)
                        != (self.head.leases_suspended, self.head.thawed)
                    {
                        touched.everything();
                    }
                }
                Key::Chunk(number) => drop(set(&mut self.chunks, number, record!(Chunk).map(Some))),
                Key::Invitation(digest) => {
                    _ = set(&mut self.invitations, digest, record!(Invitation))
                }
                Key::Event(number) => drop(set(&mut self.events, number, record!(Event))),
                Key::Instance(id) => {
                    let instance = record!(Instance);
                    if self.rebooks(&id, instance.as_ref()) {
                        self.rebooked = self.rebooked.max(written);
                    }
                    self.set_instance(id, instance, touched)
                }
                Key::Member(host) => {
                    self.touch_host(&host, touched);
                    let member = record!(Member);
                    let both = [member.as_ref().filter(|it| it.present), self.host(&host)];
                    fleet_due |=
                        differs(both, |it| (it.role, &it.facts, it.leaving.is_some(), it.aside));
                    roster_due |= differs(both, |it| (it.role, &it.peer, it.accounted));
                    member.iter().for_each(|member| self.books.note_vitals(&host, &member.vitals));
                    set(&mut self.members, host, member);
                }
                Key::Attributes(host) => {
                    self.touch_host(&host, touched);
                    set(&mut self.slates, host, record!(Attributes));
                }
                Key::Freeze(scope) => {
                    match scope.service() {
                        Some(service) => self.touch_service(service, touched),
                        None => touched.everything(),
                    }
                    noted.extend(scope.service().cloned());
                    fleet_due |= scope.service().is_none();
                    set(&mut self.freezes, scope, record!(Freeze));
                }
                Key::Fence(host) => {
                    self.touch_host(&host, touched);
                    set(&mut self.fences, host, record!(Fence));
                }
                Key::Service(service) => {
                    let before = set(&mut self.intents, service.clone(), record!(Service))
                        .unwrap_or_default();
                    wanted_due |= before.stopped != self.intent(&service).stopped;
                    if before.marks != self.intent(&service).marks {
                        self.touch_with_followers(&service, touched);
                    }
                    touched.all_hosts |= before.probe != self.intent(&service).probe;
                    self.touch_service(&service, touched);
                    noted.push(service.clone());
                    match self.intent(&service).probe {
                        Probe::Running(_) | Probe::Watching(_) => self.probing.insert(service),
                        Probe::Due | Probe::Done => self.probing.remove(&service),
                    };
                }
                Key::Job(id) => self.set_job(id, record!(Job), written, touched),
                Key::Request(number) => self.jobs.set_piece(number, record!(Request)),
                Key::Journal(_) => {}
                Key::Told(hook) => _ = set(&mut self.told, hook, record!(Told)),
                Key::Call(key) => {
                    let call = record!(Call);
                    touched
                        .hosts
                        .extend(call.iter().chain(self.calls.get(&key)).map(|it| it.host.clone()));
                    set(&mut self.calls, key, call);
                }
            }
        }
        self.revision = revision;
        let specs_changed = self.fold_chunks(touched)?;
        if specs_changed || wanted_due {
            let unwanted = self.unwanted_under(&self.specs);
            for service in unwanted.symmetric_difference(&self.unwanted) {
                self.touch_with_followers(service, touched);
                noted.push(service.clone());
            }
            self.unwanted = unwanted;
        }
        if specs_changed || fleet_due {
            let joined = self.hosts().map(|(host, it)| (host.clone(), (it.role, it.facts.clone())));
            self.books = self
                .books_of(Fleet::new(self.specs.clone(), Some(Arc::new(joined.collect()))).into());
        }
        for service in noted {
            let (frozen, stopped) =
                (self.is_partly_frozen(&service), self.unwanted.contains(&service));
            self.books.note(
                &service,
                self.intents.get(&service).unwrap_or(&NO_INTENT),
                frozen,
                stopped,
            );
        }
        if roster_due {
            let behind = self.hosts().filter(|(_, it)| it.accounted < self.head.incarnation);
            let behind: BTreeSet<_> = behind.map(|(host, _)| host.clone()).collect();
            if behind != self.unaccounted {
                self.unaccounted = behind;
                touched.everything();
            }
        }
        if specs_changed || roster_due {
            let voters = self.hosts().filter(|(_, member)| member.role.votes());
            let controls: Vec<_> = voters.map(|(_, member)| member.peer.clone()).collect();
            let programs = match &self.roster {
                Some(roster) if !specs_changed => roster.programs.clone(),
                _ => Self::programs(&self.specs),
            };
            let roster = (!controls.is_empty()).then(|| Roster {
                controls,
                settings: self.specs.cluster.clone(),
                programs,
                incarnation: self.head.incarnation,
            });
            touched.all_hosts |= roster != self.roster;
            if roster != self.roster {
                (self.roster, self.roster_revision) = (roster, revision);
            }
        }
        Ok(())
    }

    /// Whether storing this would give the instance room that it does not have.
    pub fn rebooks(&self, id: &InstanceId, instance: Option<&Instance>) -> bool {
        let booking = instance.and_then(|its| its.booking.as_ref());
        id.part == Part::Main
            && booking.is_some()
            && booking != self.instances.get(id).and_then(|its| its.booking.as_ref())
    }

    fn programs(specs: &Specs) -> Arc<BTreeSet<Program>> {
        let all: BTreeSet<_> =
            specs.own_services().flat_map(|it| Program::needed_by(&it.resources)).collect();
        Arc::new(all.into_iter().take(MOST_PROGRAMS).collect())
    }

    /// What is stored, as it would stand under the fleet's specs.
    pub fn books_of(&self, fleet: Arc<Fleet>) -> Books {
        let (specs, mut books) = (fleet.specs.clone(), Books::new(fleet));
        self.instances.iter().for_each(|(id, its)| books.record(id, its.booking.as_ref()));
        self.hosts().for_each(|(host, member)| books.note_vitals(host, &member.vitals));
        let unwanted = self.unwanted_under(&specs);
        let everything = specs.services.keys().filter(|_| self.has_freeze(|| Scope::Cluster));
        let frozen = self.freezes.keys().filter_map(Scope::service).chain(everything);
        for service in self.intents.keys().chain(&unwanted).chain(frozen) {
            books.note(
                service,
                self.intent(service),
                self.is_partly_frozen(service),
                unwanted.contains(service),
            );
        }
        for (host, member) in self.hosts() {
            let is_closed =
                specs.hosts.get(host).is_some_and(|it| it.labels.contains_key(NO_SCHEDULE));
            let barriers = [
                (member.aside.map(Refusal::Aside))
                    .or(member.leaving.as_ref().map(|_| Refusal::Leaving)),
                self.has_freeze(|| Scope::Host(host.clone())).then_some(Refusal::Frozen),
                is_closed.then_some(Refusal::Closed),
            ];
            barriers.into_iter().flatten().for_each(|it| books.note_barrier(host, Some(it)));
        }
        books
    }

    fn touch_with_followers(&self, service: &ServiceName, touched: &mut Touched) {
        let fleet = &self.books.fleet;
        let followers =
            fleet.service(service).into_iter().flat_map(|it| &fleet.profiles[it].followers);
        touched
            .services
            .extend(followers.map(|it| &fleet.profiles[*it].name).chain([service]).cloned());
    }

    fn set_job(&mut self, id: JobId, job: Option<Job>, written: Revision, touched: &mut Touched) {
        let before = self.jobs.set(id, job, written);
        let job = self.jobs.get(id);
        for service in job.into_iter().chain(&before).flat_map(Job::commanded) {
            self.touch_service(service, touched);
        }
        if let Some(before) =
            before.filter(|it| job.is_none_or(|job| job.locks != it.locks || job.state != it.state))
        {
            touched.surroundings |= !before.state.has_ended();
            touched.locks.extend(before.locks.into_iter().map(|it| it.lock));
        }
        touched.jobs.insert(id);
    }

    fn set_instance(&mut self, id: InstanceId, instance: Option<Instance>, touched: &mut Touched) {
        let before = set(&mut self.instances, id.clone(), instance.clone());
        let booking = instance.as_ref().and_then(|its| its.booking.as_ref());
        self.books.record(&id, booking);
        match instance.as_ref().and_then(|its| its.grant.as_ref()) {
            Some(grant) if Some(&grant.host) != booking => self.moving.insert(id.clone()),
            _ => self.moving.remove(&id),
        };
        for (instance, listed) in [(before, false), (instance, true)] {
            let Some(Instance { booking, grant, .. }) = instance else { continue };
            if let Some(grant) = grant {
                grant
                    .terms
                    .after
                    .into_iter()
                    .for_each(|after| list(&mut self.by_dependency, after, &id, listed));
                list(&mut self.by_host, grant.host.clone(), &id, listed);
                touched.hosts.insert(grant.host);
            }
            booking.into_iter().for_each(|host| list(&mut self.by_host, host, &id, listed));
        }
        self.touch_with_followers(&id.service, touched);
        // The orders of a promotable service tell each replica of the others.
        if self
            .specs
            .services
            .get(&id.service)
            .is_some_and(|it| it.topology == drover_model::Topology::Promotable)
        {
            self.touch_service(&id.service, touched);
        }
        touched.surroundings = true;
    }

    /// Brings `specs` up to the head's pointer.
    fn fold_chunks(&mut self, touched: &mut Touched) -> Result<bool, String> {
        let wanted = self.head.chunks.clone();
        if wanted == self.folded {
            return Ok(false);
        }
        // The books are made anew after this, and would keep the specs from changing in place.
        self.books = Books::default();
        let mut everything = wanted.start != self.folded.start;
        if everything {
            (self.specs, self.chunk_entries, self.history) = Default::default();
        }
        for number in wanted.start.max(self.folded.end)..wanted.end {
            let chunk = self.chunks.get_mut(&number).and_then(Option::take);
            let chunk =
                chunk.ok_or_else(|| format!("the record {} is missing", Key::Chunk(number)))?;
            for id in chunk.put.iter().map(|spec| spec.id()).chain(chunk.remove.iter().cloned()) {
                self.chunk_entries += 1;
                match id {
                    SpecId::Cluster
                    | SpecId::Group(_)
                    | SpecId::Size(_)
                    | SpecId::Pool(_)
                    | SpecId::Volume(_)
                    | SpecId::Secret(_)
                    | SpecId::Config(_) => everything = true,
                    SpecId::Hook(_) => {}
                    // Its labels decide whom the others copy to, and which probes it gets.
                    SpecId::Host(host) => {
                        touched.all_hosts = true;
                        self.touch_host(&host, touched)
                    }
                    SpecId::Service(service) => {
                        touched.all_hosts |= self.probing.contains(&service);
                        self.touch_service(&service, touched)
                    }
                }
            }
            self.promised
                .extend(chunk.book.into_iter().filter(|_| self.head.promised.contains(&number)));
            let specs = Arc::make_mut(&mut self.specs);
            chunk.remove.iter().for_each(|id| specs.remove(id));
            chunk.remove.iter().for_each(|id| self.history.forget(id));
            chunk.past.into_iter().for_each(|past| self.history.add(past));
            // A copy has none of the spare room that parsing leaves in each list.
            chunk.put.iter().for_each(|spec| specs.insert(spec.clone()));
        }
        self.folded = wanted;
        if everything {
            touched.everything();
        }
        Ok(true)
    }

    pub fn unwanted_under(&self, specs: &Specs) -> BTreeSet<ServiceName> {
        let stopped =
            self.intents.iter().filter(|(_, intent)| intent.stopped).map(|(name, _)| name);
        let disabled = specs.services.values().filter(|it| it.disabled).map(|it| &it.name);
        Self::with_dependents(specs, stopped.chain(disabled).collect())
    }

    /// These services, and all that come after them, directly or not.
    pub fn with_dependents<'a>(
        specs: &'a Specs,
        mut open: Vec<&'a ServiceName>,
    ) -> BTreeSet<ServiceName> {
        let mut dependents = BTreeMap::<&ServiceName, Vec<&ServiceName>>::new();
        for service in specs.services.values() {
            service
                .supports()
                .for_each(|after| dependents.entry(after).or_default().push(&service.name));
        }
        let mut unwanted = BTreeSet::new();
        while let Some(service) = open.pop() {
            if unwanted.insert(service.clone()) {
                open.extend(dependents.remove(service).unwrap_or_default());
            }
        }
        unwanted
    }
}

fn differs<'a, T, P: PartialEq>([one, other]: [Option<&'a T>; 2], part: fn(&'a T) -> P) -> bool {
    one.map(part) != other.map(part)
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

fn list<K: Eq + Hash>(
    index: &mut FxHashMap<K, BTreeSet<InstanceId>>,
    key: K,
    id: &InstanceId,
    listed: bool,
) {
    let mut ids = index.remove(&key).unwrap_or_default();
    if listed {
        ids.insert(id.clone())
    } else {
        ids.remove(id)
    };
    index.extend((!ids.is_empty()).then_some((key, ids)));
}
