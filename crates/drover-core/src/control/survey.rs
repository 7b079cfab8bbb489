//! The search for copies of an exclusive service that run outside Drover's control.
//!
//! It precedes the first grant, and follows a thaw or a change of resources. It covers the hosts
//! that the placement allows: elsewhere, the same mount point or data folder may be another's.

use drover_model::{HostName, HostState, Resource, Service};

use super::world::World;
use crate::Phase;
use crate::record::Probe;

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
    spec.is_exclusive() && spec.resources.iter().any(Resource::exists_outside)
}

/// Whether the host is asked. One that holds the grant already checks its copy.
pub fn covers(world: World<'_>, spec: &Service, host: &HostName) -> bool {
    world.room(spec).allows(host)
        && world.view.grants_of(&spec.name).all(|(_, grant)| grant.host != *host)
}

impl Survey {
    pub fn of(world: World<'_>, spec: &Service) -> Self {
        let hosts = world.view.hosts().map(|(host, _)| host);
        let asked = hosts
            .filter(|host| covers(world, spec, host) && world.state(host) != HostState::Fenced)
            .cloned();
        let round = match world.view.intent(&spec.name).probe {
            Probe::Running(round) if is_needed(spec) => round,
            Probe::Running(_) => return Self::Finished,
            Probe::Due if is_needed(spec) => return Self::Due(asked.collect()),
            Probe::Due | Probe::Done => return Self::Clear,
        };
        // With a copy serving, waiting for a lost host would only keep restarts from it.
        let serving =
            world.view.grants_of(&spec.name).any(|(_, grant)| grant.up && grant.stop.is_none());
        let (mut pending, mut found) = (Vec::new(), Vec::new());
        for host in asked {
            match world.seen(&host, round).map(|seen| seen.phase) {
                Some(Phase::Found) => found.push(host),
                Some(Phase::Absent) => {}
                _ if serving && world.hearing.lost.contains(&host) => {}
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
