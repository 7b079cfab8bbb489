//! Carries out a script's steps, and keeps the faults that last.

use drover_core::protocol::{Key, Record};
use drover_core::{Down, Effect, Input, Up};
use drover_model::{Action, Part, ResourceName, ServiceName, listed};
use jiff::SignedDuration;

use crate::oracle::{Excuse, fencing, life, liveness, overlap};
use crate::simulation::{Id, Simulation};
use crate::{Cue, Fault, Step, Target, databases, drivers, machine, operator, store};

#[derive(Clone)]
pub struct Active {
    serial: u64,
    pub fault: Fault,
    /// `None` stands for every host.
    pub host: Option<Id>,
    pub peer: Option<Id>,
    pub service: Option<ServiceName>,
    pub resource: Option<ResourceName>,
}

impl Active {
    pub fn covers(&self, host: Id) -> bool {
        self.host.is_none_or(|only| only == host)
    }
}

impl Fault {
    pub(crate) fn is_pause(&self) -> bool {
        matches!(self, Self::PauseHost | Self::PauseMachine | Self::PauseDaemon | Self::PauseGuard)
    }
}

/// The hosts that a cue's effect came from and was aimed at.
pub type Cast = (Id, Id);

pub fn find<T>(sim: &Simulation, host: Id, pick: impl Fn(&Fault) -> Option<T>) -> Option<T> {
    sim.active.iter().filter(|active| active.covers(host)).find_map(|active| pick(&active.fault))
}

pub fn has(sim: &Simulation, host: Id, fault: &Fault) -> bool {
    sim.active.iter().any(|active| active.covers(host) && active.fault == *fault)
}

/// Whether the whole host is paused, or the process that `pause` would pause.
pub fn is_paused(sim: &Simulation, host: Id, pause: Fault) -> bool {
    let pauses = |fault: &Fault| {
        matches!(fault, Fault::PauseHost | Fault::PauseMachine)
            || (fault.is_pause() && *fault == pause)
    };
    sim.active.iter().any(|active| active.host == Some(host) && pauses(&active.fault))
}

pub fn take_cued(sim: &mut Simulation, host: Id, effect: &Effect) -> Option<(Step, Cast)> {
    sim.armed.first()?;
    let (cue, addressee) = match effect {
        Effect::ToControls(Up::Beat(_)) => (Cue::Beat, None),
        Effect::ToControls(Up::Report(_)) => (Cue::Report, None),
        Effect::ToControls(Up::Votes(_)) => (Cue::Votes, None),
        Effect::ToAgent(agent, Down::Ack(_)) => (Cue::Ack, Some(agent)),
        Effect::ToAgent(agent, _) => (Cue::Orders, Some(agent)),
        Effect::ToGuard(_) => (Cue::Guard, None),
        Effect::Commit(_) => (Cue::Commit, None),
        Effect::Perform(task)
            if matches!(task.action, Action::Start | Action::Promote | Action::Provision) =>
        {
            (Cue::Start, None)
        }
        Effect::Perform(task) if task.action.is_stop() || task.action == Action::Unprovision => {
            (Cue::Stop, None)
        }
        Effect::Perform(task) if task.action == Action::MigrateTo => {
            (Cue::Stop, task.around.partner.as_ref())
        }
        Effect::Perform(_) => (Cue::Check, None),
        Effect::Reset(_) => (Cue::Stop, None),
        Effect::Invoke { .. } | Effect::Revoke(_) => (Cue::Invoke, None),
        Effect::Switch { task, .. } => (Cue::Switch, Some(&task.host)),
        Effect::Probe { .. } | Effect::EndProbes | Effect::CheckHost(_) => return None,
        Effect::Place { .. } => (Cue::Place, None),
        Effect::Remember { .. } | Effect::Roster(_) => (Cue::Remember, None),
        Effect::Reply { .. } => (Cue::Reply, None),
    };
    let index = sim.armed.iter().position(|step| step.when == Some(cue))?;
    if sim.armed[index].skip > 0 {
        sim.armed[index].skip -= 1;
        return None;
    }
    Some((sim.armed.remove(index), (host, addressee.map_or(host, |name| sim.ids[name]))))
}

pub fn stored_leader(sim: &Simulation) -> Option<Id> {
    if let Record::Leader(name) = sim.store.get(&Key::Leader)? {
        sim.ids.get(name).copied()
    } else {
        None
    }
}

fn resolve(
    sim: &Simulation,
    target: &Target,
    service: Option<&ServiceName>,
    cast: Option<Cast>,
) -> Vec<Id> {
    let holds = |host: &Id, part| {
        sim.machines[*host]
            .running
            .keys()
            .any(|(id, _)| id.part == part && service.is_none_or(|service| id.service == *service))
    };
    let one = match target {
        Target::Controls => {
            return sim.hosts().filter(|&host| sim.machines[host].member.role.votes()).collect();
        }
        Target::Leader => stored_leader(sim),
        Target::Holder => [Part::Primary, Part::Main]
            .into_iter()
            .find_map(|part| sim.hosts().find(|host| holds(host, part))),
        Target::Actor => cast.map(|(actor, _)| actor),
        Target::Addressee => cast.map(|(_, addressee)| addressee),
        Target::Named(name) => sim.ids.get(name).copied(),
    };
    one.into_iter().collect()
}

pub fn strike(sim: &mut Simulation, step: &Step, cast: Option<Cast>) {
    let [hosts, peers] = [&step.host, &step.peer].map(|target| {
        target.as_ref().map(|target| resolve(sim, target, step.service.as_ref(), cast))
    });
    if [&hosts, &peers].into_iter().flatten().any(Vec::is_empty) {
        return;
    }
    *sim.report.faults.entry(step.fault.kind()).or_default() += 1;
    sim.oracle.begin(sim.now);
    liveness::notice_hold(sim);
    life::notice_stale(sim);
    // A rehearsal says in its own words what it supposes.
    if !sim.is_rehearsal() {
        sim.note("fault", describe(sim, step, hosts.as_deref(), peers.as_deref()));
    }
    if let Fault::Command(operation) = &step.fault {
        return operator::command(sim, operation.clone());
    } else if let Fault::Submit { operation, dry_run, options } = &step.fault {
        return drop(operator::file(sim, operation.clone(), *dry_run, options.clone()));
    } else if let Fault::Steer(steering) = step.fault {
        return operator::steer(sim, steering);
    } else if step.fault == Fault::Backup {
        return sim.store.back_up();
    } else if step.fault == Fault::Rebalance {
        return operator::rebalance(sim);
    }
    let serial = sim.next_serial();
    for host in hosts.unwrap_or_else(|| sim.hosts().collect()) {
        if strike_host(sim, step, host) {
            for peer in
                peers.as_ref().map_or(vec![None], |peers| peers.iter().copied().map(Some).collect())
            {
                sim.active.push(Active {
                    serial,
                    fault: step.fault.clone(),
                    host: Some(host),
                    peer,
                    service: step.service.clone(),
                    resource: step.resource.clone(),
                });
            }
        }
    }
    surroundings_changed(sim);
    if let Some(lasting) = step.lasting {
        sim.after(lasting.0, move |world| lift(world, |active| active.serial == serial));
    }
}

/// Applies a fault's immediate effect to the host, and returns whether the fault stays active.
fn strike_host(sim: &mut Simulation, step: &Step, host: Id) -> bool {
    let powered = sim.machines[host].powered;
    let service = step.service.as_ref();
    // A guard that cannot run cannot end a lease.
    if step.fault.is_pause() || step.fault == Fault::KillGuard {
        overlap::excuse(sim, host, Excuse::Guard, sim.oracle.epoch);
    }
    match (&step.fault, service) {
        (Fault::PowerOff | Fault::Destroy, _) => machine::power_off(sim, host),
        (Fault::StopDaemon, _) => machine::end_daemon(sim, host, true),
        (Fault::PauseDaemon, _) => return sim.machines[host].daemon.is_some(),
        (Fault::PauseGuard, _) => return sim.machines[host].guard.is_some(),
        (fault, _) if fault.is_pause() => return powered,
        (Fault::PowerOn, _) => machine::power_on(sim, host),
        (Fault::KillDaemon, _) => machine::end_daemon(sim, host, false),
        (Fault::KillGuard, _) => machine::end_guard(sim, host),
        (Fault::StepClock { days }, _) => {
            sim.machines[host].clock_step = SignedDuration::from_hours(i64::from(*days) * 24)
        }
        (Fault::Restore, _) => store::restore(sim, host),
        (Fault::CompactWatch, _) => store::compact_watch(sim, host),
        (Fault::CrashService, _) => {
            drivers::crash_service(sim, host, service, step.resource.as_ref(), false)
        }
        (Fault::LoseData, _) => databases::lose_data(sim, host),
        (Fault::StopByHand, _) => drivers::crash_service(sim, host, service, None, true),
        (Fault::StartByHand, Some(service)) if powered => {
            sim.oracle.stopped_in_doubt.insert(service.clone());
            drivers::start_by_hand(sim, host, service)
        }
        (Fault::StopLocal, Some(service)) => {
            sim.oracle.stopped_in_doubt.insert(service.clone());
            machine::tell_daemon(
                sim,
                host,
                std::time::Duration::ZERO,
                Input::StopLocal(service.clone()),
            );
        }
        (Fault::StartByHand | Fault::StopLocal, _) => {}
        (Fault::HandOverAlone, _) => {
            machine::tell_daemon(sim, host, std::time::Duration::ZERO, Input::StopAll)
        }
        (Fault::MemoryShort, _) => {
            sim.after(std::time::Duration::ZERO, move |world| machine::examine(world, host))
        }
        _ => return true,
    }
    matches!(step.fault, Fault::PowerOff | Fault::Destroy | Fault::StopDaemon | Fault::MemoryShort)
}

pub fn lift(sim: &mut Simulation, which: impl Fn(&Active) -> bool) {
    let lifted: Vec<_> = sim.active.extract_if(.., |active| which(active)).collect();
    let ended: std::collections::BTreeSet<_> =
        lifted.iter().map(|active| active.fault.kind()).collect();
    if !ended.is_empty() && !sim.is_rehearsal() {
        sim.note("fault", format!("end of {}", listed(ended).replace(['_', '.'], " ")));
    }
    for (fault, host) in lifted.into_iter().filter_map(|active| Some((active.fault, active.host?)))
    {
        match fault {
            Fault::PowerOff | Fault::Destroy => machine::power_on(sim, host),
            Fault::StopDaemon => sim.on_host(host, std::time::Duration::ZERO, move |world| {
                machine::start_daemon(world, host)
            }),
            Fault::MemoryShort => machine::examine(sim, host),
            fault if fault.is_pause() => {
                // Whatever waited for the pause to end runs first, in its original order.
                std::mem::take(&mut sim.machines[host].backlog)
                    .into_iter()
                    .for_each(|happening| machine::happen(sim, happening));
                if sim.machines[host].guard.is_none() {
                    machine::connect_guard(sim, host);
                }
            }
            _ => {}
        }
    }
    surroundings_changed(sim);
}

pub fn surroundings_changed(sim: &mut Simulation) {
    sim.oracle.calm_since = sim.now;
    fencing::review_health(sim);
    overlap::review_service(sim);
    store::refresh_watches(sim);
}

fn describe(sim: &Simulation, step: &Step, hosts: Option<&[Id]>, peers: Option<&[Id]>) -> String {
    let names = |ids: &[Id]| listed(ids.iter().map(|&id| sim.machines[id].name()));
    let mut text = match &step.fault {
        Fault::Command(drover_model::Operation::Apply { specs, .. }) => {
            format!("apply {}", listed(specs.iter().map(|spec| spec.id())))
        }
        Fault::Submit { operation, dry_run, options } => {
            let plain =
                describe(sim, &Step::new(step.at, Fault::Command(operation.clone())), None, None);
            let after =
                options.after.iter().map(|prerequisite| format!(" after job {}", prerequisite.job));
            let rest = after.chain(options.parent.map(|id| format!(" under job {id}")));
            let rest = rest.chain(
                (options.priority != 0).then(|| format!(" at priority {}", options.priority)),
            );
            plain + &rest.chain(dry_run.then(|| " as a dry run".into())).collect::<String>()
        }
        Fault::Destroy => "lasting loss of power".to_owned(),
        Fault::Driver { action, conduct } => {
            format!("{} at each {action}", drover_model::word(conduct))
        }
        Fault::Command(operation) => {
            let mut command = serde_json::json!(operation);
            let fields = command
                .as_object_mut()
                .into_iter()
                .flatten()
                .filter_map(|(_, fields)| fields.as_object_mut());
            fields.for_each(|fields| fields.retain(|_, value| !value.is_null()));
            command.to_string()
        }
        fault => serde_json::json!(fault).to_string(),
    };
    text = text
        .replace(['{', ':', ',', '_'], " ")
        .replace(['}', '"', '[', ']'], "")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    text.extend(step.resource.iter().map(|resource| format!(" of {resource}")));
    text.extend(step.service.iter().map(|service| format!(" of {service}")));
    text.extend(hosts.map(|hosts| format!(" on {}", names(hosts))));
    text.extend(peers.map(|peers| format!(" towards {}", names(peers))));
    text.extend(step.when.map(|cue| format!(", on the cue `{}`", drover_model::word(&cue))));
    text
}
