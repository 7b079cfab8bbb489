//! Works out what a submission would do, or why it is refused. A dry run prints this same plan.

use std::collections::BTreeMap;

use drover_model::*;
use jiff::Timestamp;

use super::jobs::LONGEST_REASON;
use super::revise::{Edit, Revised};
use super::targets::{self, Target};
use super::view::View;
use super::world::World;
use super::{fleet, history, jobs, moving, planner};
use crate::placement::{Bookings, Found, Search};
use crate::record::{Invitation, Key, Member, Record};

#[derive(Default)]
pub struct Plan {
    pub subject: String,
    pub commands: Option<ServiceName>,
    pub steps: Vec<Step>,
    pub changes: Vec<Change>,
    /// Records to write along with the job.
    pub writes: Vec<(Key, Option<Record>)>,
    pub revised: Option<Revised>,
    /// What the solver must answer before the plan is whole.
    pub question: Option<Search>,
}

/// What `plan` needs to know beyond the world.
#[derive(Clone, Copy)]
pub struct Context {
    pub wall: Timestamp,
    pub shared_store: bool,
}

pub fn refused(why: impl ToString) -> Error {
    ErrorKind::Refused.because(why)
}

pub fn find_service<'a>(world: World<'a>, name: &ServiceName) -> Result<&'a Service, Error> {
    let services = &world.view.specs.services;
    match services.get(name) {
        Some(spec) if spec.machine.is_none() => Ok(spec),
        Some(_) => Err(refused(format!("{name} is a machine that another system runs"))
            .help("`drover reservation` and `drover observe` keep its books")),
        None => {
            Err(Error::unknown("service", name.as_str(), services.keys().map(ServiceName::as_str)))
        }
    }
}

impl View {
    pub fn host_names(&self) -> HostNames<'_> {
        self.members.keys().chain(self.specs.hosts.keys()).collect()
    }
}

pub fn find_host(world: World<'_>, name: &HostName) -> Result<(), Error> {
    if world.view.specs.hosts.get(name).is_some_and(|spec| spec.agentless) {
        return Err(refused(format!("{name} is agentless, so Drover only keeps its books"))
            .help("see `drover observe host`"));
    }
    let known = world.view.hosts().map(|(host, _)| host.as_str());
    world.view.host(name).map(drop).ok_or_else(|| Error::unknown("host", name.as_str(), known))
}

/// `held` has the job's locks, if it has any yet.
pub fn plan(
    world: World<'_>,
    context: Context,
    submission: &Submission,
    held: &[Claim],
) -> Result<Plan, Error> {
    let (on, specs) = (|service| Target::of(world, service), &*world.view.specs);
    let by = Authorship {
        operation: submission.operation.name().into(),
        who: submission.who.clone(),
        why: submission.filing.why.clone(),
        time: context.wall,
    };
    let only = |steps| Ok(Plan { steps, ..Plan::default() });
    fleet::ensure_readable(world, &submission.operation)?;
    for (id, wanted) in &submission.filing.versions {
        let mut id: SpecId = id.parse().map_err(|why| ErrorKind::BadInput.because(why))?;
        if let SpecId::Host(host) = &mut id
            && !specs.hosts.contains_key(host)
        {
            world.view.host_names().respell([host])?;
        }
        if specs.get(&id).map(|it| it.version()).unwrap_or_default() != *wanted {
            let help = format!("nothing was changed; `drover export {id}` shows it as it is now");
            return Err(refused(format!("{id} has changed since it was read")).help(help));
        }
    }
    match &submission.operation {
        _ if let Some(steps) = jobs::plan_catch_up(world) => only(steps),
        Operation::Apply { specs: put } => {
            Revised::plan(world, Edit::apply(specs, put.clone()), by)
        }
        Operation::Delete { specs } => super::deletion::plan(world, specs, by),
        Operation::Scale { service, replicas, purge } => on(service)?.scale(*replicas, *purge, by),
        Operation::Planner(entry) => Revised::plan(world, planner::edit(specs, entry)?, by),
        Operation::Rebalance { steps } => only(moving::rebalance(world, steps)?),
        Operation::Roll { services } => only(targets::roll(world, services)?),
        Operation::Rollback { service, to } => history::rollback(world, service, *to, by),
        Operation::Reimage(it) => on(&it.service)?.reimage(it, by),
        Operation::Upgrade { services } => only(targets::upgrade(world, services)?),
        Operation::Tour { hosts, visit } => jobs::plan_tour(world, hosts, visit),
        Operation::Visit { hosts, visit } => jobs::plan_visit(world, hosts, visit, held),
        Operation::Procedure(it) => only(jobs::plan_procedure(world, it)?),
        Operation::Disk { host, task } => super::disks::plan(world, host, task),
        Operation::Lock { claims, least, ttl } => {
            let steps = vec![hold(claims, *least, *ttl)?];
            let changes = claims.iter().filter_map(|it| doubt(world.view, &it.lock)).collect();
            Ok(Plan { changes, steps, ..Plan::default() })
        }
        Operation::Queue { state } => only(vec![Step::Queue { state: *state }]),
        Operation::Steer { .. } | Operation::Retry { .. } => Err(refused("what was asked is lost")),
        Operation::Start { service } => on(service)?.start(),
        Operation::Stop { service } => on(service)?.stop(Setting::Stopped),
        Operation::Shutdown { service } => on(service)?.stop(Setting::Shutdown),
        Operation::Restart { service } => on(service)?.restart(),
        Operation::Resource { service, instance, ask } => on(service)?.ask(*instance, ask),
        Operation::Provision { service } => on(service)?.provision(),
        Operation::Unprovision { services } => targets::unprovision(world, services, false),
        Operation::Purge { services } => targets::unprovision(world, services, true),
        Operation::Abort { service } => Ok(on(service)?.abort()),
        Operation::Freeze { service } => Ok(on(service)?.only_set(Setting::Frozen)),
        Operation::Thaw { service } => Ok(on(service)?.only_set(Setting::Thawed)),
        Operation::Clear { service } => Ok(on(service)?.clear()),
        Operation::FreezeScope { scope, why, lasting } => {
            let until =
                lasting.map(|it| context.wall.saturating_add(it.0).unwrap_or(Timestamp::MAX));
            freeze(
                world,
                scope,
                Some(Freeze { who: submission.who.clone(), why: why.clone(), until }),
            )
        }
        Operation::ThawScope { scope } => freeze(world, scope, None),
        Operation::Move { service, from, to, force } => {
            on(service)?.relocate(from.as_ref(), to.as_ref(), *force)
        }
        Operation::Place { service, hosts } => on(service)?.place(hosts),
        Operation::Disqualify { service, host, why } => on(service)?.disqualify(host, why),
        Operation::HandOver { host } => moving::hand_over(world, host),
        Operation::Attribute { .. } => Err(refused("an attribute is written without a job")),
        Operation::Fence { host, confirm } => fence(world, host, *confirm),
        Operation::EndHold => only(vec![Step::EndHold]),
        Operation::SuspendLeases { suspend } => {
            only(vec![Step::SuspendLeases { suspend: *suspend }, Step::AwaitLeases])
        }
        Operation::Invite { role, .. } if role.votes() && !context.shared_store => {
            let why = "this cluster keeps its state in an embedded store, which one control host alone can hold";
            Err(refused(why).help("use `--role agent`, or run `drover cluster move-store` first"))
        }
        Operation::Invite { digest, role, expires } => {
            let invitation = Record::Invitation(Invitation { role: *role, expires: *expires });
            let writes = vec![(Key::Invitation(digest.clone()), Some(invitation))];
            Ok(Plan { subject: drover_model::word(role), writes, ..Plan::default() })
        }
        Operation::Join { digest, peer } => join(world, context, digest, peer),
        Operation::Host { host, change } => fleet::change(world, context, host, change, by),
        Operation::Rotate { keys, force } => fleet::rotate(world, *keys, *force),
        Operation::Install { digest, from, force } => fleet::install(world, digest, from, *force),
        Operation::MoveStore => fleet::move_store(world, context),
    }
}

fn hold(claims: &[Claim], least: Option<usize>, ttl: Span) -> Result<Step, Error> {
    let hosts = claims.iter().filter(|it| it.lock.level == LockLevel::Host).count();
    let why = match least {
        _ if !(1..=100).contains(&claims.len()) => "name 1 to 100 locks".into(),
        _ if !(Span::seconds(1)..=Span::seconds(3600)).contains(&ttl) => {
            "a lock's ttl is 1s to 1h".into()
        }
        Some(least) if !(1..=hosts).contains(&least) => {
            format!("{least} hosts are asked for, and {hosts} are named")
        }
        _ => return Ok(Step::Hold { ttl }),
    };
    Err(ErrorKind::BadInput.because(why))
}

/// A lock may come before what it names, so a name that may be misspelt is only told of.
fn doubt(view: &View, Lock { level, name }: &Lock) -> Option<Change> {
    let known = view.specs.services.keys().map(ServiceName::as_str);
    let (spec, error) = match level {
        LockLevel::Host => (SpecId::Host(name.parse().ok()?), view.host_names().find(name).err()?),
        LockLevel::Service => {
            let unknown = name.parse().ok().filter(|it| !view.specs.services.contains_key(it))?;
            (SpecId::Service(unknown), Error::unknown("service", name, known))
        }
        _ => return None,
    };
    let effects = [error.message, error.help].into_iter().filter(|it| !it.is_empty()).collect();
    Some(Change { spec, action: ChangeKind::Keep, keys: Vec::new(), effects })
}

fn freeze(world: World<'_>, scope: &Scope, freeze: Option<Freeze>) -> Result<Plan, Error> {
    if freeze.as_ref().is_some_and(|it| it.why.len() > LONGEST_REASON) {
        return Err(
            ErrorKind::BadInput.because(format!("a reason has at most {LONGEST_REASON} bytes"))
        );
    }
    let subject = match scope {
        Scope::Cluster => String::new(),
        Scope::Host(host) => find_host(world, host).map(|()| host.to_string())?,
        Scope::Service(service) | Scope::Instance(InstanceId { service, .. }) => {
            find_service(world, service).map(|_| scope.to_string())?
        }
    };
    if let Scope::Instance(id) = scope
        && !world.view.freezes.contains_key(scope)
    {
        find_instance(world, id)?;
    }
    Ok(Plan {
        subject,
        steps: vec![Step::Freeze { scope: scope.clone(), freeze }],
        ..Plan::default()
    })
}

pub fn find_instance(world: World<'_>, id: &InstanceId) -> Result<(), Error> {
    match id.part == Part::Main && world.view.instances.contains_key(id) {
        true => Ok(()),
        false => Err(ErrorKind::BadInput
            .because(format!("there is no instance {id}"))
            .help("`drover ps` lists what there is")),
    }
}

impl Plan {
    /// Completes the plan with the search's answer. `Ok(false)` means that it no longer holds.
    pub fn complete(
        &mut self,
        world: World<'_>,
        found: Found,
        is_retry: bool,
    ) -> Result<bool, Error> {
        match self.revised.take() {
            Some(revised) => revised.complete(world, self, found, is_retry),
            None => {
                moving::check(world, &found.bookings)?;
                self.steps = moving::steps_for(world, found.bookings)?;
                Ok(true)
            }
        }
    }

    /// Where it puts instances.
    pub fn bookings(&self) -> Bookings {
        let mut bookings = self.revised.as_ref().map(|it| it.bookings.clone()).unwrap_or_default();
        for step in &self.steps {
            if let Step::Book { instance, host, with } = step {
                let moves =
                    [(instance.clone(), host.clone())].into_iter().chain(with.iter().cloned());
                bookings.extend(moves.map(|(id, host)| (id, Some(host))));
            }
        }
        bookings
    }

    /// The room that it needs beyond what is booked now.
    pub fn room(&self, world: World<'_>) -> BTreeMap<HostName, Amounts> {
        let mut after = self.revised.as_ref().map_or_else(|| world.books(), |it| it.books(world));
        self.bookings().iter().for_each(|(id, host)| after.record(id, host.as_ref()));
        after.beyond(&world.books())
    }

    pub fn does_nothing(&self) -> bool {
        self.steps.is_empty() && self.writes.is_empty() && self.changes.is_empty()
    }
}

pub fn fence(world: World<'_>, host: &HostName, confirm: bool) -> Result<Plan, Error> {
    find_host(world, host)?;
    let (methods, by_hand) = (
        world.power_methods(host).len() as u32,
        format!("switch it off yourself, then run `drover host fence {host} --confirm`"),
    );
    let step = match world.state(host) {
        _ if confirm => Step::ConfirmOff { host: host.clone() },
        HostState::Fenced => Step::Fence { host: host.clone(), give_up_at: 0 },
        _ if methods == 0 => {
            return Err(refused(world.why_unfenceable(host)).help(by_hand));
        }
        _ if !world.can_spare(host) => {
            return Err(refused(format!("without {host} the store would lose its quorum"))
                .help("nothing was switched off"));
        }
        _ => Step::Fence {
            host: host.clone(),
            give_up_at: world.view.fences.get(host).map_or(0, |fence| fence.failures) + methods,
        },
    };
    Ok(Plan { subject: host.to_string(), steps: vec![step], ..Plan::default() })
}

fn join(world: World<'_>, context: Context, digest: &str, peer: &Peer) -> Result<Plan, Error> {
    let (view, name) = (world.view, &peer.name);
    let role: Role = match view.invitations.get(digest) {
        Some(invitation) if invitation.expires > context.wall => invitation.role,
        _ => {
            return Err(refused("the token has been used or has expired")
                .help("run `drover token` for a new one"));
        }
    };
    let spent = (Key::Invitation(digest.to_owned()), None);
    if view.jobs.running().any(|job| job.operation == "keys.rotate") {
        return Err(refused("the cluster is rotating its keys").help("the token is still good"));
    } else if let Some(member) = view.host(name).filter(|it| it.peer.id == peer.id) {
        // It has been away, and needs new certificates.
        return match member.role.votes() && !role.votes() {
            true => Err(refused(format!("{name} is a control host"))
                .help("run `drover token --role control`")),
            false => Ok(Plan { subject: name.to_string(), writes: vec![spent], ..Plan::default() }),
        };
    }
    let shares_address = |other: &Peer| {
        other.port == peer.port && other.addresses.iter().any(|a| peer.addresses.contains(a))
    };
    // A host whose daemon never ran holds nothing, and may be joined again.
    if let Some((other, _)) =
        view.hosts().find(|(other, member)| *other == name || shares_address(&member.peer))
    {
        let what = if other == name { "name" } else { "address" };
        return Err(refused(format!("{other} is already a member with that {what}"))
            .help("the token is still good"));
    }
    if view.specs.hosts.get(name).is_some_and(|spec| spec.agentless) {
        return Err(refused(format!("{name} is an agentless host")).help("the token is still good"));
    }
    if let Some(other) = view.host_names().candidates(name.as_str()).iter().find(|it| **it != name)
    {
        let help = match view.members.contains_key(other) {
            true => "if it is another machine, give it a name that differs".to_owned(),
            false => format!("join with `--name {other}`, as its Host spec has it"),
        };
        return Err(refused(format!("{name} and {other} would be two hosts of one name"))
            .help(help + "; the token is still good"));
    }
    let member = Member::new(peer.clone(), role);
    let writes = vec![spent, (Key::Member(name.clone()), Some(Record::Member(member)))];
    Ok(Plan { subject: name.to_string(), writes, ..Plan::default() })
}
