//! The plan of a submission, and the checks that all kinds of plan share.

use std::collections::BTreeMap;

use drover_model::{
    Amounts, Change, Error, ErrorKind, HostName, InstanceId, Part, Service, ServiceName, Step,
};
use jiff::Timestamp;

use super::apply::Revised;
use super::moves;
use crate::protocol::{Key, Record};
use crate::schedule::{Assignments, Found, Search};
use crate::snapshot::Snapshot;

#[derive(Clone, Default)]
pub struct Plan {
    pub subject: String,
    pub commands: Option<ServiceName>,
    pub steps: Vec<Step>,
    pub changes: Vec<Change>,
    /// Records to write along with the job.
    pub writes: Vec<(Key, Option<Record>)>,
    pub revised: Option<Revised>,
    /// The search that the solver must run before the plan is complete.
    pub question: Option<Search>,
}

/// What `plan` needs to know beyond the snapshot.
#[derive(Clone, Copy)]
pub struct PlanContext {
    pub wall: Timestamp,
    pub shared_store: bool,
}

pub fn refused(why: impl ToString) -> Error {
    ErrorKind::Refused.because(why)
}

/// A refusal that says that no part of the change was made.
pub fn refused_whole(why: impl ToString, remedy: &str) -> Error {
    refused(why).help(format!("nothing was changed; {remedy}"))
}

pub fn find_service<'a>(snapshot: Snapshot<'a>, name: &ServiceName) -> Result<&'a Service, Error> {
    let services = &snapshot.state.specs.services;
    match services.get(name) {
        Some(spec) if spec.machine.is_none() => Ok(spec),
        Some(_) => Err(refused(format!("{name} is a machine that another system runs"))
            .help("`drover reservation` and `drover observe` update its record")),
        None => {
            Err(Error::unknown("service", name.as_str(), services.keys().map(ServiceName::as_str)))
        }
    }
}

pub fn find_host(snapshot: Snapshot<'_>, name: &HostName) -> Result<(), Error> {
    if snapshot.state.specs.hosts.get(name).is_some_and(|spec| spec.agentless) {
        return Err(refused(format!(
            "{name} is agentless, so Drover only records what runs there"
        ))
        .help("see `drover observe host`"));
    }
    let known = snapshot.state.hosts().map(|(host, _)| host.as_str());
    snapshot.state.host(name).map(drop).ok_or_else(|| Error::unknown("host", name.as_str(), known))
}

pub fn find_instance(snapshot: Snapshot<'_>, id: &InstanceId) -> Result<(), Error> {
    if id.part == Part::Main && snapshot.state.instances.contains_key(id) {
        Ok(())
    } else {
        Err(ErrorKind::BadInput
            .because(format!("there is no instance {id}"))
            .help("`drover ps` lists what there is"))
    }
}

impl Plan {
    /// Completes the plan with the search's answer. `Ok(false)` means that it no longer holds.
    pub fn complete(
        &mut self,
        snapshot: Snapshot<'_>,
        found: Found,
        is_retry: bool,
    ) -> Result<bool, Error> {
        match self.revised.take() {
            Some(revised) => revised.complete(snapshot, self, found, is_retry),
            None => {
                moves::check(snapshot, &found.assignments)?;
                self.steps = moves::steps_for(snapshot, found.assignments)?;
                Ok(true)
            }
        }
    }

    /// The hosts to which the plan assigns instances.
    pub fn assignments(&self) -> Assignments {
        let mut assignments =
            self.revised.as_ref().map(|revised| revised.assignments.clone()).unwrap_or_default();
        for step in &self.steps {
            if let Step::Assign { instance, host, with } = step {
                let moves =
                    [(instance.clone(), host.clone())].into_iter().chain(with.iter().cloned());
                assignments.extend(moves.map(|(id, host)| (id, Some(host))));
            }
        }
        assignments
    }

    /// The capacity that the plan needs on each host beyond what is allocated now.
    pub fn extra_capacity(&self, snapshot: Snapshot<'_>) -> BTreeMap<HostName, Amounts> {
        let mut after = self
            .revised
            .as_ref()
            .map_or_else(|| snapshot.allocations(), |revised| revised.allocations(snapshot));
        self.assignments().iter().for_each(|(id, host)| after.record(id, host.as_ref()));
        after.beyond(&snapshot.allocations())
    }

    pub fn does_nothing(&self) -> bool {
        self.steps.is_empty() && self.writes.is_empty() && self.changes.is_empty()
    }
}

pub const LONGEST_REASON: usize = 1000;
