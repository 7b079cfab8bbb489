//! What a remedy is told: the cluster with the mends so far, and what it still misses.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Host, Role, Service, ServiceName, Spec, Specs};
use serde_json::json;

use super::cases::{required_levels, with_all_needed};
use super::change::{Change, Edit};
use super::results::{CellKey, Miss};
use crate::rehearsal::{Domain, OUTSIDE_CONTROLLER, Rehearsal};
use crate::report::some_of;
use crate::{Cause, Supposition};

pub struct Situation<'a> {
    /// The specs before any mend.
    pub original: &'a Specs,
    pub rehearsal: &'a Rehearsal,
    pub misses: &'a BTreeMap<CellKey, Miss>,
}

/// A name like `stem` that is not taken.
pub fn fresh(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    (1..).map(|number| format!("{stem}{number}")).find(|name| !is_taken(name)).unwrap_or_default()
}

impl Situation<'_> {
    pub fn specs(&self) -> &Specs {
        self.rehearsal.specs()
    }

    fn misses(&self, has: impl Fn(Cause) -> bool) -> impl Iterator<Item = (&ServiceName, &Miss)> {
        self.misses
            .iter()
            .filter(move |(_, miss)| has(miss.cause))
            .map(|((service, _), miss)| (service, miss))
    }

    pub fn has(&self, has: impl Fn(Cause) -> bool) -> bool {
        self.misses(has).next().is_some()
    }

    /// The services that miss something for such a cause, and all that those need.
    pub fn services(&self, has: impl Fn(Cause) -> bool) -> Vec<&Service> {
        let found = with_all_needed(self.specs(), self.misses(has).map(|(service, _)| service));
        found.into_values().collect()
    }

    /// The domains whose loss is missed for such a cause.
    pub fn domains(&self, has: impl Fn(Cause) -> bool) -> BTreeSet<&Domain> {
        let faults = self.misses(has).flat_map(|(_, miss)| &miss.case.faults);
        faults
            .filter_map(|fault| match &fault.supposition {
                Supposition::Lose(domain) | Supposition::Crash(domain) => Some(domain),
                _ => None,
            })
            .collect()
    }

    /// The levels above `host` that some service must be able to lose, the widest first.
    pub fn levels(&self) -> Vec<String> {
        let domains = Domain::all(self.specs());
        let mut levels = Vec::from_iter(required_levels(self.specs()));
        levels.sort_by_key(|level| domains.iter().filter(|domain| domain.level == *level).count());
        levels
    }

    pub fn fresh_domain(&self, level: &str) -> String {
        let domains = Domain::all(self.specs());
        fresh(&format!("new-{level}-"), |name| domains.iter().any(|domain| domain.name == name))
    }

    /// The hosts that are up, each with its role.
    pub fn hosts(&self) -> impl Iterator<Item = (Host, Role)> {
        let machines = self
            .rehearsal
            .sim()
            .machines
            .iter()
            .filter(|machine| machine.powered && machine.name().as_str() != OUTSIDE_CONTROLLER);
        machines.map(|machine| {
            let spec = self.specs().hosts.get(machine.name()).cloned();
            (spec.unwrap_or_else(|| Host::named(machine.name().clone())), machine.member.role)
        })
    }

    pub fn workers(&self) -> impl Iterator<Item = Host> {
        self.hosts().filter(|(_, role)| *role != Role::Witness).map(|(host, _)| host)
    }

    /// The change that stores these specs, unless none differs. `summary` is given their names.
    pub fn change(
        &self,
        specs: impl IntoIterator<Item = Spec>,
        summary: impl Fn(&str) -> String,
    ) -> Option<Change> {
        let edit = |after: Spec| {
            let before = self.specs().get(&after.id());
            let original =
                self.original.get(&after.id()).or(before.clone()).unwrap_or_else(|| after.clone());
            (before.as_ref() != Some(&after)).then(|| Edit {
                before: before.unwrap_or_else(|| after.clone()),
                original,
                after,
            })
        };
        let edits: Vec<_> = specs.into_iter().filter_map(edit).collect();
        let name = |edit: &Edit| json!(edit.after)["name"].as_str().unwrap_or_default().to_owned();
        let names = some_of(&Vec::from_iter(edits.iter().map(name)));
        (!edits.is_empty()).then(|| Change {
            summary: summary(&names),
            edits,
            manual_steps: Vec::new(),
        })
    }

    pub fn edit_services(
        &self,
        has: impl Fn(Cause) -> bool,
        edit: impl Fn(&mut Service),
        summary: impl Fn(&str) -> String,
    ) -> Vec<Change> {
        let edited = self.services(has).into_iter().cloned().map(|mut spec| {
            edit(&mut spec);
            Spec::Service(spec)
        });
        self.change(edited, summary).into_iter().collect()
    }

    pub fn edit_hosts(
        &self,
        edit: impl Fn(&mut Host),
        summary: impl Fn(&str) -> String,
    ) -> Option<Change> {
        let edited = self.workers().filter_map(|before| {
            let mut after = before.clone();
            edit(&mut after);
            (after != before).then_some(Spec::Host(after))
        });
        self.change(edited, summary)
    }
}
