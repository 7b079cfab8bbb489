//! The search for copies of an exclusive service that run outside Drover's control.
//!
//! It precedes the first grant, follows a thaw or a change of resources, and goes on for as long as
//! a service waits for a command. It covers the hosts
//! that the placement allows: elsewhere, the same mount point or data folder may be another's.

use drover_model::{Epoch, HostName, HostState, Orchestrate, Service};

use super::context::Situation;
use crate::commit::Draft;
use crate::protocol::{Intent, Phase, Probe};
use crate::snapshot::World;

#[derive(Clone, Debug, PartialEq)]
pub enum Survey {
    /// Nothing to look for.
    Clear,
    Due(Vec<HostName>),
    /// These hosts have yet to answer.
    Pending(Vec<HostName>),
    /// These hosts hold a copy without a grant.
    Found(Vec<HostName>),
    /// Nothing was found, which is yet to be stored.
    Finished,
}

pub fn is_needed(spec: &Service) -> bool {
    spec.is_exclusive() && spec.every_resource().any(|(.., it)| it.exists_outside() && !it.standby)
}

/// Whether the host is asked. One that holds the grant already checks its copy.
pub fn covers(world: World<'_>, spec: &Service, host: &HostName) -> bool {
    world.room(spec).allows(host)
        && world.view.grants_of(&spec.name).all(|(_, grant)| grant.host != *host)
}

/// Whether its search has found a copy on the host, or has yet to hear from there.
pub fn may_find(world: World<'_>, spec: &Service, host: &HostName) -> bool {
    Survey::all(world, spec).iter().any(|survey| match survey {
        Survey::Due(hosts) | Survey::Found(hosts) => hosts.contains(host),
        Survey::Pending(_) => covers(world, spec, host),
        Survey::Clear | Survey::Finished => false,
    })
}

impl Survey {
    /// One for each instance, or none when there is nothing to look for.
    pub fn all(world: World<'_>, spec: &Service) -> Vec<Self> {
        let (view, rounds) = (world.view, world.view.intent(&spec.name).probed.clone());
        let hosts = view.hosts().map(|(host, _)| host);
        let asked = hosts
            .filter(|host| covers(world, spec, host) && world.state(host) != HostState::Fenced)
            // A host that was set aside may be off for weeks. It is probed when it is recalled.
            .filter(|host| view.aside(host).is_none() || !world.hearing.lost.contains(*host))
            .cloned();
        let instances = spec.target().max(1) as usize;
        match view.probe(&spec.name) {
            Probe::Running(_) | Probe::Watching(_) if !is_needed(spec) => vec![Self::Finished],
            Probe::Due if is_needed(spec) => vec![Self::Due(asked.collect()); instances],
            Probe::Due | Probe::Done => Vec::new(),
            Probe::Watching(round) => match Self::of(world, asked, round, |_| true) {
                found @ Self::Found(_) => vec![found],
                _ => Vec::new(),
            },
            Probe::Running(first) => {
                let survey = |number: u32| {
                    let grant = view
                        .instances
                        .get(&spec.name.instance(number))
                        .and_then(|its| its.grant.as_ref());
                    // With a copy serving, waiting for a lost host would only keep restarts from it.
                    let is_excused = |host: &HostName| {
                        grant.is_some_and(|it| it.serves()) && world.hearing.lost.contains(host)
                    };
                    match first.0 + u64::from(number) {
                        round if number == 0 || rounds.contains(&round) => {
                            Self::of(world, asked.clone(), Epoch(round), is_excused)
                        }
                        _ => Self::Finished,
                    }
                };
                (0..instances as u32).map(survey).collect()
            }
        }
    }

    fn of(
        world: World<'_>,
        asked: impl Iterator<Item = HostName>,
        round: Epoch,
        is_excused: impl Fn(&HostName) -> bool,
    ) -> Self {
        let (mut pending, mut found) = (Vec::new(), Vec::new());
        for host in asked {
            match world.seen(&host, round).map(|seen| seen.phase) {
                Some(Phase::Found | Phase::Running) => found.push(host),
                Some(Phase::Absent) => {}
                _ if is_excused(&host) => {}
                _ => pending.push(host),
            }
        }
        match (pending.is_empty(), found.is_empty()) {
            (false, _) => Self::Pending(pending),
            (true, false) => Self::Found(found),
            (true, true) => Self::Finished,
        }
    }
}

pub fn follow_probe(situation: &Situation<'_>, intent: &mut Intent, draft: &mut Draft<'_>) {
    match &situation.surveys[..] {
        all @ [Survey::Due(_), ..] if situation.world.view.may_act(situation.name) => {
            let first = draft.next_epoch();
            draft.head.epoch.0 += all.len() as u64 - 1;
            (intent.probe, intent.probed) =
                (Probe::Running(first), first.0..draft.head.epoch.0 + 1);
        }
        all @ [_, ..] if all.iter().all(|it| *it == Survey::Finished) => intent.probe = Probe::Done,
        _ => {}
    }
    if situation.surveys.is_empty() || intent.probe == Probe::Done {
        intent.adopted.clear();
    }
}

/// Looks out for a start by hand while a service that is not orchestrated waits for a command.
pub fn watch(situation: &Situation<'_>, idle: bool, intent: &mut Intent, draft: &mut Draft<'_>) {
    let (view, name) = (situation.world.view, situation.name);
    let is_watched = |spec: &Service| {
        spec.orchestrate != Orchestrate::Ha && spec.target() == 1 && is_needed(spec)
    };
    let is_watched =
        situation.spec.is_some_and(is_watched) && view.grants_of(name).next().is_none();
    match intent.probe {
        Probe::Done if is_watched && idle && view.probe(name) == Probe::Done => {
            intent.probe = Probe::Watching(draft.next_epoch())
        }
        Probe::Watching(_) if !is_watched || Epoch(intent.probed.start) < view.head.thawed => {
            intent.probe = Probe::Done
        }
        _ => {}
    }
}
