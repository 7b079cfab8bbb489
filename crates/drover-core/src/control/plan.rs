//! Works out what a submission would do, or why it is refused. A dry run prints this same plan.

use drover_model::{
    Change, Error, ErrorKind, HostName, HostState, Operation, Peer, Replicas, Role, Service,
    ServiceName, Setting, Spec, State, Step, Topology,
};
use jiff::Timestamp;

use super::inspect::service_status;
use super::revise::{Edit, Revised};
use super::view::View;
use super::world::World;
use super::{moving, planner};
use crate::placement::{Found, Search};
use crate::record::{Invitation, Key, Member, Record};

#[derive(Default)]
pub struct Plan {
    pub operation: &'static str,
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

pub fn find_host(world: World<'_>, name: &HostName) -> Result<(), Error> {
    if world.view.specs.hosts.get(name).is_some_and(|spec| spec.agentless) {
        return Err(refused(format!("{name} is agentless, so Drover only keeps its books"))
            .help("see `drover observe host`"));
    }
    let known = world.view.hosts().map(|(host, _)| host.as_str());
    world.view.host(name).map(drop).ok_or_else(|| Error::unknown("host", name.as_str(), known))
}

pub fn plan(world: World<'_>, context: Context, operation: &Operation) -> Result<Plan, Error> {
    let on = |operation, service: &ServiceName, steps: Vec<Step>| {
        find_service(world, service)?;
        Ok(Plan {
            operation,
            subject: service.to_string(),
            commands: Some(service.clone()),
            steps,
            ..Plan::default()
        })
    };
    let set = |service: &ServiceName, to| Step::Set { service: service.clone(), to };
    let only_set = |operation, service, to| {
        Ok(Plan { commands: None, ..on(operation, service, vec![set(service, to)])? })
    };
    match operation {
        Operation::Apply { specs } => {
            Revised::plan(world, Edit::apply(&world.view.specs, specs.clone()))
        }
        Operation::Delete { specs } => {
            Revised::plan(world, Edit::new("spec.delete", Vec::new(), specs.clone()))
        }
        Operation::Scale { service, replicas } => {
            let spec = Spec::Service(scaled(find_service(world, service)?, *replicas)?);
            let edit = Edit::new("service.scale", vec![spec], Vec::new());
            Revised::plan(world, Edit { commands: Some(service.clone()), ..edit })
        }
        Operation::Planner(entry) => Revised::plan(world, planner::edit(&world.view.specs, entry)?),
        Operation::Rebalance { steps } => Ok(Plan {
            operation: "rebalance",
            steps: moving::rebalance(world, steps)?,
            ..Plan::default()
        }),
        Operation::Start { service } => {
            on("service.start", service, start(world, find_service(world, service)?)?)
        }
        Operation::Stop { service } => {
            let dependents = View::with_dependents(&world.view.specs, vec![service]).into_iter();
            let running = dependents
                .filter(|other| other != service && world.view.grants_of(other).next().is_some());
            let services = running.take(100).chain([service.clone()]).collect();
            on(
                "service.stop",
                service,
                vec![set(service, Setting::Stopped), Step::AwaitStopped { services }],
            )
        }
        Operation::Restart { service } if world.view.unwanted.contains(service) => {
            Err(refused(format!("{service} is stopped, and stays so"))
                .help(format!("run `drover start {service}`")))
        }
        Operation::Restart { service } => {
            let restart =
                Step::Restart { service: service.clone(), through: world.view.head.epoch };
            on(
                "service.restart",
                service,
                retry(world, service).into_iter().chain([restart]).collect(),
            )
        }
        Operation::Freeze { service } => only_set("service.freeze", service, Setting::Frozen),
        Operation::Thaw { service } => only_set("service.thaw", service, Setting::Thawed),
        Operation::Clear { service } => only_set("service.clear", service, Setting::Cleared),
        Operation::Move { service, from, to } => {
            let question =
                moving::ask_move(world, find_service(world, service)?, from.as_ref(), to.as_ref())?;
            Ok(Plan { question, ..on("service.move", service, Vec::new())? })
        }
        Operation::Fence { host, confirm } => fence(world, host, *confirm),
        Operation::Attribute { .. } | Operation::Disqualify { .. } => {
            Err(refused("this needs a promotable service"))
        }
        Operation::EndHold => {
            Ok(Plan { operation: "host.end-hold", steps: vec![Step::EndHold], ..Plan::default() })
        }
        Operation::SuspendLeases { suspend } => {
            let operation = if *suspend { "lease.suspend" } else { "lease.resume" };
            Ok(Plan {
                operation,
                steps: vec![Step::SuspendLeases { suspend: *suspend }, Step::AwaitLeases],
                ..Plan::default()
            })
        }
        Operation::Invite { role, .. } if role.votes() && !context.shared_store => {
            let why = "this cluster keeps its state in an embedded store, which one control host alone can hold";
            Err(refused(why)
                .help("use `--role agent`, or make the cluster with `drover init --store etcd`"))
        }
        Operation::Invite { digest, role, expires } => {
            let invitation = Record::Invitation(Invitation { role: *role, expires: *expires });
            let writes = vec![(Key::Invitation(digest.clone()), Some(invitation))];
            Ok(Plan {
                operation: "host.token",
                subject: drover_model::word(role),
                writes,
                ..Plan::default()
            })
        }
        Operation::Join { digest, peer } => join(world, context, digest, peer),
    }
}

fn scaled(spec: &Service, count: u32) -> Result<Service, Error> {
    let name = &spec.name;
    let replicas = match spec.replicas {
        _ if spec.topology != Topology::Flex => {
            return Err(refused(format!(
                "{name} is not a flex service, so it has no replicas to set"
            )));
        }
        Some(Replicas::Range { min, max, .. }) if !(min..=max).contains(&count) => {
            return Err(refused(format!("{name} keeps between {min} and {max} replicas"))
                .help("change `replicas` in its spec"));
        }
        Some(Replicas::Range { min, max, .. }) => Replicas::Range { min, target: count, max },
        _ => Replicas::Exactly(count),
    };
    Ok(Service { replicas: Some(replicas), ..spec.clone() })
}

/// Asking for a service that has failed everywhere is asking for another try.
fn retry(world: World<'_>, service: &ServiceName) -> Option<Step> {
    let down = |state| matches!(state, State::Failed | State::Stopped);
    let failed =
        service_status(world, service).instances.iter().any(|instance| down(instance.state));
    (failed && !world.view.intent(service).marks.is_empty())
        .then(|| Step::Set { service: service.clone(), to: Setting::Cleared })
}

fn start(world: World<'_>, spec: &Service) -> Result<Vec<Step>, Error> {
    let service = &spec.name;
    if let Some(after) = spec.parents().find(|after| world.view.unwanted.contains(*after)) {
        return Err(refused(format!("{service} comes after {after}, which is stopped"))
            .help(format!("run `drover start {after}` first")));
    }
    let steps = [
        Step::Set { service: service.clone(), to: Setting::Started },
        Step::AwaitUp { services: vec![service.clone()] },
    ];
    Ok(retry(world, service).into_iter().chain(steps).collect())
}

impl Plan {
    /// Completes the plan with the search's answer. `Ok(false)` means that it no longer holds.
    pub fn complete(&mut self, world: World<'_>, found: Found) -> Result<bool, Error> {
        match self.revised.take() {
            Some(revised) => Ok(revised.complete(world, self, found)),
            None => {
                self.steps = moving::steps_for(world, found.bookings)?;
                Ok(true)
            }
        }
    }

    pub fn does_nothing(&self) -> bool {
        self.steps.is_empty() && self.writes.is_empty() && self.changes.is_empty()
    }
}

fn fence(world: World<'_>, host: &HostName, confirm: bool) -> Result<Plan, Error> {
    find_host(world, host)?;
    let (methods, by_hand) = (
        world.power_methods(host).len() as u32,
        format!("switch it off yourself, then run `drover host fence {host} --confirm`"),
    );
    let step = match world.state(host) {
        _ if confirm => Step::ConfirmOff { host: host.clone() },
        HostState::Fenced => Step::Fence { host: host.clone(), give_up_at: 0 },
        _ if methods == 0 => {
            return Err(refused(format!("{host} has no fence agent")).help(by_hand));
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
    Ok(Plan {
        operation: "host.fence",
        subject: host.to_string(),
        steps: vec![step],
        ..Plan::default()
    })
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
    let member = Member::new(peer.clone(), role);
    let writes = vec![
        (Key::Invitation(digest.to_owned()), None),
        (Key::Member(name.clone()), Some(Record::Member(member))),
    ];
    Ok(Plan { operation: "host.join", subject: name.to_string(), writes, ..Plan::default() })
}
