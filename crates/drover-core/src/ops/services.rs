//! Plans the commands that give a service a target. Each is a job, which lasts until the target is
//! reached, has failed, or is aborted.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{
    Action, Ask, Authorship, Change, ChangeKind, DrbdCopy, Driver, Error, ErrorKind, Failure,
    Fault, HostName, InstanceId, Job, Operation, Orchestrate, Part, Reimaging, Replicas, Resource,
    ResourceRole, Service, ServiceName, Setting, Spec, SpecId, Specs, State, Step, Topology,
    listed, printable,
};

use super::apply::Revised;
use super::disruption::ensure_rollable;
use super::edit::Edit;
use super::plan::{Plan, find_host, find_instance, find_service, refused};
use super::upgrade::ensure_applicable;
use super::volumes::ensure_no_snapshots;
use crate::commit::budget;
use crate::protocol::{Grant, Reason};
use crate::reconcile::service_status;
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, holds};

/// The most services in one job, which must fit in one record.
const MOST_SERVICES: usize = 200;

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub snapshot: Snapshot<'a>,
    pub spec: &'a Service,
}

impl<'a> Target<'a> {
    pub fn of(snapshot: Snapshot<'a>, service: &ServiceName) -> Result<Self, Error> {
        Ok(Self { snapshot, spec: find_service(snapshot, service)? })
    }

    fn name(self) -> ServiceName {
        self.spec.name.clone()
    }

    pub fn plan(self, steps: impl IntoIterator<Item = Step>) -> Plan {
        let subject = self.name().to_string();
        let steps = steps.into_iter().collect();
        Plan { subject, commands: Some(self.name()), steps, ..Plan::default() }
    }

    /// Plans a job that does not command the service, so a freeze stays in force while it runs.
    pub(super) fn quietly(self, steps: impl IntoIterator<Item = Step>) -> Plan {
        Plan { commands: None, ..self.plan(steps) }
    }

    fn set(self, to: Setting) -> Step {
        Step::Set { service: self.name(), to }
    }

    pub(super) fn request(self, instance: Option<u32>, ask: Ask) -> Step {
        Step::Ask { service: self.name(), instance, ask, through: self.snapshot.state.head.epoch }
    }

    pub fn only_set(self, to: Setting) -> Plan {
        self.quietly([self.set(to)])
    }

    /// Whether an agent has given up on some resource, or was told to leave one down.
    fn has_dropped_resources(self) -> bool {
        let grants = self
            .snapshot
            .state
            .every_part_of(&self.spec.name)
            .filter_map(|(_, instance)| instance.grant.as_ref());
        let mut seen = grants.filter_map(|grant| self.snapshot.seen(&grant.host, grant.epoch));
        seen.any(|seen| {
            seen.exhausted || seen.is_kept || !seen.degraded.is_empty() || !seen.held.is_empty()
        })
    }

    pub fn clear(self) -> Plan {
        let retry = self.has_dropped_resources().then(|| self.request(None, Ask::Retry));
        self.quietly(retry.into_iter().chain([self.set(Setting::Cleared)]))
    }

    /// A step that clears the host failures of a service that is not up, so that it is tried again.
    fn retry(self) -> Option<Step> {
        let has_failed = || service_status(self.snapshot, &self.spec.name).state != State::Up;
        (!self.snapshot.state.service_state(&self.spec.name).host_failures.is_empty()
            && has_failed())
        .then(|| self.set(Setting::Cleared))
    }

    fn bring_up(self, to: Setting) -> Result<Vec<Step>, Error> {
        if self.spec.disabled {
            return Err(refused(format!("{} is disabled", self.name())).help(self.remedy()));
        }
        let resume = self.has_dropped_resources().then(|| self.request(None, Ask::Resume));
        let steps = [self.set(to), Step::AwaitUp { services: vec![self.name()] }];
        Ok(resume.into_iter().chain(self.retry()).chain(steps).collect())
    }

    /// The first thing to do for a service that is stopped, directly or through a dependency.
    fn remedy(self) -> String {
        let state = self.snapshot.state;
        let mut spec = self.spec;
        while let Some(parent) = spec
            .supports()
            .filter(|service| state.unwanted.contains(*service))
            .find_map(|service| state.specs.own_service(service))
        {
            spec = parent;
        }
        match &spec.name {
            name if spec.disabled => format!("remove `disabled: true` from the spec of {name}"),
            name if state.service_state(name).is_unprovisioned() => {
                format!("run `drover provision {name}`")
            }
            name => format!("run `drover start {name}`"),
        }
    }

    pub fn start(self) -> Result<Plan, Error> {
        let state = self.snapshot.state;
        let service = self.name();
        if state.service_state(&service).is_unprovisioned() {
            return Err(refused(format!("{service} is unprovisioned")).help(self.remedy()));
        } else if let Some(after) =
            self.spec.supports().find(|after| state.unwanted.contains(*after))
        {
            return Err(refused(format!("{service} comes after {after}, which is stopped"))
                .help(self.remedy() + " first"));
        }
        Ok(self.plan(self.bring_up(Setting::Started)?))
    }

    pub fn stop(self, to: Setting) -> Result<Plan, Error> {
        let state = self.snapshot.state;
        let service = &self.spec.name;
        let mut running = state.with_dependents(vec![service]);
        running.retain(|other| other != service && state.grants_of(other).next().is_some());
        // A frozen dependent would keep the service up, after its other dependents had stopped.
        if let Some(frozen) = running.iter().find(|service| is_kept_running(state, service)) {
            return Err(
                refused(Reason::FrozenDependent(frozen.clone())).help("nothing was changed")
            );
        }
        let services = running.into_iter().take(100).chain([self.name()]).collect();
        Ok(self.plan([self.set(to), Step::AwaitStopped { services }]))
    }

    pub fn ensure_wanted(self) -> Result<(), Error> {
        if self.snapshot.state.unwanted.contains(&self.spec.name) {
            Err(refused(format!("{} is stopped, and stays so", self.name())).help(self.remedy()))
        } else {
            Ok(())
        }
    }

    pub fn restart(self, instance: Option<u32>) -> Result<Plan, Error> {
        self.ensure_wanted()?;
        instance.iter().try_for_each(|number| {
            find_instance(self.snapshot, &self.spec.name.instance(*number))
        })?;
        if self.spec.orchestrate == Orchestrate::No
            && self.snapshot.state.grants_of(&self.spec.name).next().is_none()
        {
            return Err(refused(format!("{} is not running", self.name())).help(self.remedy()));
        }
        ensure_rollable(self.spec)?;
        let restart = Step::Restart {
            service: self.name(),
            through: self.snapshot.state.head.epoch,
            instance,
        };
        let primary = self.snapshot.state.primary_of(&self.spec.name);
        let primary = primary.filter(|grant| instance.is_none_or(|number| number == grant.replica));
        let changes = primary.filter(|_| self.spec.target() > 1).map(|grant| Change {
            effects: vec![format!(
                "the primary switches over from {} before it restarts",
                grant.host
            )],
            ..Change::new(SpecId::Service(self.name()), ChangeKind::Keep)
        });
        Ok(Plan {
            changes: Vec::from_iter(changes),
            ..self.plan(self.retry().into_iter().chain([restart]))
        })
    }

    pub fn ask(self, instance: Option<u32>, ask: &Ask) -> Result<Plan, Error> {
        let state = self.snapshot.state;
        let service = self.name();
        let name = ask.resource().ok_or(ErrorKind::BadInput.because("name a resource"))?;
        let known = self.spec.resources.iter().map(|resource| resource.name.as_str());
        let resource = self.spec.resources.iter().find(|resource| resource.name == *name);
        let resource = resource.ok_or_else(|| {
            Error::not_found("resource", name.as_str(), known).or_see("drover export")
        })?;
        instance
            .iter()
            .try_for_each(|number| find_instance(self.snapshot, &service.instance(*number)))?;
        let takes_down = matches!(ask, Ask::Stop(_) | Ask::Restart(_)) && !resource.optional;
        let mut grants = state
            .every_part_of(&service)
            .filter_map(|(id, instance)| Some((id, instance.grant.as_ref()?)));
        let is_primary =
            |number| state.primary_of(&service).is_some_and(|grant| grant.replica == number);
        if takes_down
            && self.spec.topology == Topology::Promotable
            && resource.belongs_to(Part::Main)
            && instance.is_none_or(is_primary)
        {
            return Err(refused(format!("that would stop {name} under the primary")).help(
                format!("name another replica with --instance, or run `drover restart {service}`"),
            ));
        } else if !grants.any(|(id, grant)| is_asked(state, id, grant, instance, ask)) {
            let help = "it must be part of a service that runs, and not disabled; a standby resource stops only where the service does not run";
            return Err(refused(format!("{name} of {service} is nowhere within reach")).help(help));
        } else if matches!(ask, Ask::Run(_))
            && !matches!(&resource.driver, Driver::Task(task) if task.is_scheduled())
        {
            return Err(refused(format!("{name} is not a task with a schedule"))
                .help(format!("`drover restart {service} --resource {name}` starts it again")));
        } else if matches!(ask, Ask::Reseed(_)) {
            return Err(refused("one copy is reseeded at a time").help("use `drover reseed`"));
        } else if matches!(ask, Ask::Reload(_))
            && !resource.reloads()
            && resource.driver.volume().is_none()
        {
            return Err(refused(format!("{name} has no way to reload"))
                .help("give it `commands.reload`, or restart it"));
        }
        // A mirrored volume can grow only once its copies have.
        let pool = resource.driver.volume().and_then(|volume| state.specs.mirror_pool(volume));
        let copies = pool.and(DrbdCopy::name_for(name)).filter(|_| matches!(ask, Ask::Reload(_)));
        let first = copies.map(|copies| self.request(None, Ask::Reload(copies)));
        Ok(self.quietly(first.into_iter().chain([self.request(instance, ask.clone())])))
    }

    pub fn scale(self, count: u32, purge: bool, by: Authorship) -> Result<Plan, Error> {
        let name = &self.spec.name;
        let replicas = match self.spec.replicas {
            None if matches!(self.spec.topology, Topology::Span | Topology::Failover) => {
                return Err(refused(format!(
                    "{name} is not a flex service, and its spec has no `replicas`"
                ))
                .help("give its spec `replicas` first"));
            }
            Some(Replicas::Range { min, max, .. }) if !(min..=max).contains(&count) => {
                return Err(refused(format!("{name} keeps between {min} and {max} replicas"))
                    .help("change `replicas` in its spec"));
            }
            Some(Replicas::Range { min, max, .. }) => Replicas::Range { min, target: count, max },
            _ => Replicas::Exactly(count),
        };
        if purge {
            ensure_no_snapshots(self.snapshot, self.spec, count)?;
        }
        let spec = Spec::Service(Service { replicas: Some(replicas), ..self.spec.clone() });
        let edit = Edit { commands: Some(self.name()), ..Edit::new(vec![spec], Vec::new()) };
        let purge = purge.then(|| Step::AwaitProvisioning {
            service: self.name(),
            action: Action::Unprovision,
            from: count,
        });
        let then = self.shed(count).into_iter().chain(purge).collect();
        let plan = Revised::plan(self.snapshot, Edit { then, ..edit }, by)?;
        Ok(Plan { subject: name.to_string(), ..plan })
    }

    fn with_images(self, images: &BTreeMap<String, String>) -> Spec {
        let mut spec = self.spec.clone();
        let overrides = spec.overrides.iter_mut().flat_map(|entry| &mut entry.resources);
        for resource in spec.resources.iter_mut().chain(overrides) {
            if let Driver::Container(container) = &mut resource.driver
                && let Some(image) = images.get(&container.image)
            {
                container.image = image.clone();
            }
        }
        Spec::Service(spec)
    }

    pub fn reimage(self, asked: &Reimaging, by: Authorship) -> Result<Plan, Error> {
        let spec = self.with_images(&asked.images);
        // An earlier try may have stored the images, and halted.
        if spec == Spec::Service(self.spec.clone()) {
            return Ok(self.quietly(roll(self.snapshot, &[self.name()])?));
        }
        let edit = Edit { current: asked.current.clone(), ..Edit::new(vec![spec], Vec::new()) };
        Ok(Plan { subject: self.name().to_string(), ..Revised::plan(self.snapshot, edit, by)? })
    }

    pub fn provision(self) -> Result<Plan, Error> {
        let mut steps = Vec::new();
        for spec in parents_first(&self.snapshot.state.specs, [&self.spec.name], |_| true)? {
            let target = Self { spec, ..self };
            let has_failed =
                !self.snapshot.state.service_state(&spec.name).host_failures.is_empty()
                    && target.retry().is_none();
            steps.extend(has_failed.then(|| target.set(Setting::Cleared)));
            steps.extend(target.bring_up(Setting::Provisioned)?);
            steps.push(Step::AwaitProvisioning {
                service: spec.name.clone(),
                action: Action::Provision,
                from: 0,
            });
        }
        Ok(self.plan(steps))
    }

    pub fn abort(self) -> Plan {
        let is_pending =
            self.snapshot.state.jobs.all().any(|job| is_aborted_with(job, &self.spec.name));
        self.quietly(is_pending.then(|| Step::Abort { service: self.name() }))
    }

    pub fn disqualify(self, host: &HostName, why: &str) -> Result<Plan, Error> {
        find_host(self.snapshot, host)?;
        let state = self.snapshot.state;
        let replica = state.grant_at(&self.spec.name, Part::Main, host);
        let Some(((id, grant), resource)) = replica.zip(
            self.spec.resources.iter().find(|resource| resource.role == ResourceRole::Promotable),
        ) else {
            return Err(refused(format!("{} has no replica on {host}", self.name())));
        };
        let failure = Failure::new(printable(why).chars().take(200).collect::<String>());
        let fault = Fault { resource: resource.name.clone(), action: Action::Notify, failure };
        Ok(self.quietly([Step::Fail { instance: id.clone(), epoch: grant.epoch, fault }]))
    }
}

/// Whether a freeze keeps some instance of the service from being stopped.
pub fn is_kept_running(state: &ClusterState, service: &ServiceName) -> bool {
    state
        .grants_of(service)
        .any(|(id, grant)| !grant.is_stopping() && !state.may_act_on(id, Some(&grant.host)))
}

/// The services and the dependencies that `follows` accepts, in start order.
pub fn parents_first<'a>(
    specs: &'a Specs,
    services: impl IntoIterator<Item = &'a ServiceName>,
    follows: impl Fn(&ServiceName) -> bool,
) -> Result<Vec<&'a Service>, Error> {
    let sorted = in_start_order(specs, services, follows);
    match sorted.len() {
        0..=MOST_SERVICES => Ok(sorted),
        count => Err(refused(format!(
            "that concerns {count} services, and the limit is {MOST_SERVICES}"
        ))
        .help("begin with some of them")),
    }
}

/// The same as `parents_first`, for any number of services.
pub fn in_start_order<'a>(
    specs: &'a Specs,
    services: impl IntoIterator<Item = &'a ServiceName>,
    follows: impl Fn(&ServiceName) -> bool,
) -> Vec<&'a Service> {
    let (mut open, mut seen, mut sorted): (Vec<_>, _, Vec<&Service>) = (
        services.into_iter().map(|service| (service, false)).collect(),
        BTreeSet::new(),
        Vec::new(),
    );
    while let Some((name, is_ready)) = open.pop() {
        let Some(spec) = specs.own_service(name) else { continue };
        if is_ready {
            sorted.push(spec);
        } else if seen.insert(name) {
            open.push((name, true));
            open.extend(
                spec.parents()
                    .chain(&spec.placement.requires)
                    .filter(|service| follows(service))
                    .map(|service| (service, false)),
            );
        }
    }
    sorted
}

/// Resumes the rollouts of specs that are already stored.
pub fn roll(snapshot: Snapshot<'_>, services: &[ServiceName]) -> Result<Vec<Step>, Error> {
    let state = snapshot.state;
    let mut steps = Vec::new();
    let mut starting = Vec::new();
    services.iter().try_for_each(|service| find_service(snapshot, service).map(drop))?;
    for spec in parents_first(&state.specs, services, |_| false)? {
        let is_idle = state.is_partly_frozen(&spec.name)
            || state.unwanted.contains(&spec.name)
            || spec.orchestrate != Orchestrate::Ha;
        steps.extend(Target { snapshot, spec }.retry());
        starting.extend((!is_idle).then(|| spec.name.clone()));
    }
    steps.push(Step::Roll { services: services.to_vec(), back: Vec::new(), current: Vec::new() });
    steps.extend((!starting.is_empty()).then_some(Step::AwaitUp { services: starting }));
    Ok(steps)
}

/// Plans one child job per service. All are checked first, so a known failure is refused up front.
pub fn upgrade(snapshot: Snapshot<'_>, services: &[Reimaging]) -> Result<Vec<Step>, Error> {
    if services.len() > MOST_SERVICES || budget::size_of(&services) > 64 << 10 {
        return Err(refused(format!(
            "an upgrade takes at most {MOST_SERVICES} services and 64 KiB"
        ))
        .help("begin with some of them"));
    }
    let each = |asked: &Reimaging| {
        let target = Target::of(snapshot, &asked.service)?;
        ensure_applicable(target.spec, asked)?;
        ensure_rollable(target.spec)?;
        Revised::check(snapshot, Edit::new(vec![target.with_images(&asked.images)], Vec::new()))?;
        Ok(Step::Submit { operation: Operation::Reimage(asked.clone()).into() })
    };
    services.iter().map(each).collect()
}

/// Destroys only the data of the services that are named, so their dependents must be among them.
pub fn unprovision(
    snapshot: Snapshot<'_>,
    services: &[ServiceName],
    purge: bool,
) -> Result<Plan, Error> {
    let state = snapshot.state;
    for service in services {
        ensure_no_snapshots(snapshot, find_service(snapshot, service)?, 0)?;
    }
    let dependents = state.with_dependents(services.iter().collect());
    let left = listed(dependents.iter().filter(|service| {
        !services.contains(service) && !state.service_state(service).is_unprovisioned()
    }));
    if !left.is_empty() {
        return Err(refused(format!("{} is still needed by {left}", listed(services)))
            .help("nothing was changed; name those too"));
    } else if purge {
        Revised::check(
            snapshot,
            Edit::new(Vec::new(), services.iter().cloned().map(SpecId::Service).collect()),
        )?;
    }
    let sorted = parents_first(&state.specs, services, |service| services.contains(service))?;
    let mut steps = Vec::new();
    let dependents_first = || sorted.iter().rev().map(|spec| spec.name.clone());
    for service in dependents_first() {
        steps.extend(
            (!state.service_state(&service).host_failures.is_empty())
                .then(|| Step::Set { service: service.clone(), to: Setting::Cleared }),
        );
        steps.push(Step::Set { service: service.clone(), to: Setting::Unprovisioned });
        steps.push(Step::AwaitStopped { services: vec![service.clone()] });
        steps.push(Step::AwaitProvisioning { service, action: Action::Unprovision, from: 0 });
    }
    steps.extend(purge.then(|| Step::Remove { services: dependents_first().collect() }));
    Ok(Plan {
        subject: listed(services),
        commands: dependents_first().next(),
        steps,
        ..Plan::default()
    })
}

/// Whether a command about a resource, or about all of them, is meant for this grant.
pub fn is_asked(
    state: &ClusterState,
    id: &InstanceId,
    grant: &Grant,
    instance: Option<u32>,
    ask: &Ask,
) -> bool {
    let is_named = |resource: &&Resource| {
        ask.resource().is_none_or(|name| {
            resource.name == *name
                && (id.part != Part::Primary || resource.role == ResourceRole::Primary)
        })
    };
    let bears_the_service = |resource: &Resource| {
        resource.standby
            && !resource.optional
            && matches!(ask, Ask::Stop(_) | Ask::Restart(_))
            && state.grant_at(&id.service, Part::Main, &grant.host).is_some()
    };
    !grant.is_stopping()
        && grant.provisioning.is_none()
        && instance
            .is_none_or(|number| id.part != Part::Standby && number == grant.actor(id).number)
        && grant
            .resolved
            .resources
            .iter()
            .find(is_named)
            .is_some_and(|resource| !bears_the_service(resource))
}

/// Whether `abort` of the service ends the job.
pub fn is_aborted_with(job: &Job, service: &ServiceName) -> bool {
    let is_its_own = job.operation.is_about_a_service() && holds(&job.wants.claims, service);
    !job.state.has_ended()
        && !job.dry_run
        && (is_its_own
            || job.work.rolls.contains_key(service)
            || job.commanded().any(|other| other == service))
}
