//! How well a host suits a service by what changes at run time: its checks and its attributes.
//!
//! A sick host is no barrier by itself, or a fault that all hosts share would stop every failover.
//! A search is instead repeated with the sickest hosts ruled out.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_model::{Attributes, HostName, HostRule, ServiceName, listed, printable};

use super::allocations::Allocations;
use super::feasibility::Refusal;

/// Why a service would rather not be on a host. Less is better, and the default is no reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Drawback {
    /// The host does not meet the service's `where`, or its `primary_where`.
    pub breaks_rule: bool,
    pub sickness: usize,
}

impl Allocations {
    pub(crate) fn note_attributes(&mut self, host: &HostName, attributes: Option<&Attributes>) {
        let Some(host) = self.spec_index.host(host) else { return };
        match attributes {
            Some(attributes) => self.attributes.insert(host, Arc::new(attributes.clone())),
            None => self.attributes.remove(&host),
        };
    }

    pub(crate) fn sickness(&self, host: u32) -> usize {
        self.conditions.get(&host).map_or(0, |conditions| conditions.failed_checks.sickness())
    }

    pub(crate) fn drawback(&self, service: usize, host: u32) -> Drawback {
        Drawback {
            breaks_rule: self.broken_rule(service, host).is_some()
                || self.broken_primary_rule(service, host).is_some(),
            sickness: self.sickness(host),
        }
    }

    pub(crate) fn describe_drawback(
        &self,
        service: &ServiceName,
        host: &HostName,
    ) -> Option<Refusal> {
        let (service, host) = self.spec_index.service(service).zip(self.spec_index.host(host))?;
        self.refusal_by_rule(service, host)
            .or_else(|| self.refusal_as_primary(service, host))
            .or_else(|| self.complaint(host))
    }

    /// Rules out the hosts that fail more checks than this.
    pub(crate) fn tolerate(&mut self, sickness: usize) {
        self.tolerance = Some(sickness);
    }

    /// The tolerances that would rule out more hosts than the present one, the strictest first.
    pub(super) fn stricter_tolerances(&self) -> BTreeSet<usize> {
        let levels = self.conditions.keys().map(|host| self.sickness(*host)).chain([0]);
        let mut levels: BTreeSet<_> =
            levels.filter(|level| self.tolerance.is_none_or(|most| *level <= most)).collect();
        levels.pop_last();
        levels
    }

    /// Names the checks that make the host sick, if it is.
    pub(super) fn complaint(&self, host: u32) -> Option<Refusal> {
        let failed = listed(self.conditions.get(&host)?.failed_checks.serious());
        (!failed.is_empty()).then_some(Refusal::Sick(failed))
    }

    pub(super) fn refusal_as_sick(&self, host: u32) -> Option<Refusal> {
        self.tolerance.filter(|most| self.sickness(host) > *most)?;
        self.complaint(host)
    }

    pub(super) fn refusal_by_rule(&self, service: usize, host: u32) -> Option<Refusal> {
        Some(self.unmet(self.broken_rule(service, host)?, host))
    }

    pub(crate) fn refusal_as_primary(&self, service: usize, host: u32) -> Option<Refusal> {
        Some(self.unmet(self.broken_primary_rule(service, host)?, host))
    }

    fn unmet(&self, rule: &HostRule, host: u32) -> Refusal {
        let values = BTreeSet::from_iter(rule.names()).into_iter().map(|name| {
            printable(&format!("{name} is {}", self.value(host, name).unwrap_or("not set")))
        });
        Refusal::Unmet { rule: rule.clone(), values: listed(values) }
    }

    /// Whether the service may not even stay on the host, as it is strict about its `where`.
    pub(super) fn must_leave(&self, service: usize, host: u32) -> bool {
        self.broken_rule(service, host).is_some() && self.spec_index.spec(service).strict
    }

    fn broken_rule(&self, service: usize, host: u32) -> Option<&HostRule> {
        let rule = self.spec_index.services[service].rule.as_ref()?;
        (!rule.holds(&|name| self.value(host, name))).then_some(rule)
    }

    fn broken_primary_rule(&self, service: usize, host: u32) -> Option<&HostRule> {
        let rule = self.spec_index.services[service].primary_rule.as_ref()?;
        (!rule.holds(&|name| self.value(host, name))).then_some(rule)
    }

    /// What a name in a rule stands for. A spec comes first, so that no agent can overrule it.
    fn value(&self, host: u32, name: &str) -> Option<&str> {
        let host_name = self.spec_index.host_name(host);
        if name == "host" {
            return Some(host_name.as_str());
        }
        let spec = self.specs().hosts.get(host_name);
        let declared = spec.into_iter().flat_map(|spec| [&spec.labels, &spec.location]);
        let kept = self.attributes.get(&host).into_iter();
        let kept = kept.flat_map(|attributes| [&attributes.reboot, &attributes.forever]);
        declared.chain(kept).find_map(|values| values.get(name)).map(String::as_str)
    }
}
