//! The rules that judge a host by the specs alone, whatever else runs on it.
//!
//! Services with equal `Rules` share one list of hosts. A rule can read nothing else of its
//! service, so that list is right for each of them.

use std::collections::BTreeSet;

use derive_more::Display;
use drover_model::{HostName, Labels, Service, Specs, matcher};

use super::feasibility::Refusal;
use super::spec_index::HostInfo;

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub hosts: &'a [HostName],
    pub dr_hosts: &'a [HostName],
    pattern: Option<&'a str>,
    /// The labels that the service requires, and those that its size requires.
    labels: [Option<&'a Labels>; 2],
    is_machine: bool,
}

/// An owned copy of `Rules`, by which services find the list of hosts that they share.
pub type RulesKey = ([Vec<HostName>; 2], Option<String>, [Option<Labels>; 2], bool);

#[derive(Clone, Debug, PartialEq, Display)]
pub enum FilterReason {
    #[display("not in placement.hosts")]
    NotListed,
    #[display("its name does not match {_0}")]
    Pattern(String),
    #[display("lacks the label {_0}={_1}")]
    Label(String, String),
}

impl FilterReason {
    pub fn remedy(&self, host: &HostName) -> String {
        match self {
            Self::NotListed => format!("add {host} to placement.hosts"),
            Self::Pattern(_) => "widen placement.pattern".into(),
            Self::Label(key, value) => format!("run `drover host label add {host} {key}={value}`"),
        }
    }
}

impl<'a> Rules<'a> {
    pub fn of(spec: &'a Service, specs: &'a Specs) -> Self {
        let placement = &spec.placement;
        let size = spec.size.as_ref().and_then(|size_name| specs.sizes.get(size_name));
        Self {
            hosts: &placement.hosts,
            dr_hosts: &placement.dr_hosts,
            pattern: placement.pattern.as_deref(),
            labels: [Some(&placement.labels), size.map(|size| &size.labels)],
            is_machine: spec.machine.is_some(),
        }
    }

    pub fn key(self) -> RulesKey {
        let Self { hosts, dr_hosts, pattern, labels, is_machine } = self;
        let hosts = [hosts.to_vec(), dr_hosts.to_vec()];
        (hosts, pattern.map(str::to_owned), labels.map(Option::<&Labels>::cloned), is_machine)
    }

    pub fn with_key(([hosts, dr_hosts], pattern, labels, is_machine): &'a RulesKey) -> Self {
        let labels = labels.each_ref().map(Option::as_ref);
        Self { hosts, dr_hosts, pattern: pattern.as_deref(), labels, is_machine: *is_machine }
    }

    /// Returns a function that lists why these rules refuse a host.
    pub fn refusals(self, specs: &'a Specs) -> impl Fn(&HostInfo) -> Vec<Refusal> {
        let listed = BTreeSet::from_iter(self.hosts);
        let matches = matcher(self.pattern);
        move |host_info| {
            let host = &host_info.name;
            let mut filter_reasons = Vec::new();
            if !(listed.is_empty() || listed.contains(host)) {
                filter_reasons.push(FilterReason::NotListed);
            }
            if let Some(pattern) = self.pattern.filter(|_| !matches(host)) {
                filter_reasons.push(FilterReason::Pattern(pattern.into()));
            }
            for (key, value) in self.labels.into_iter().flatten().flatten() {
                if specs.hosts.get(host).and_then(|host| host.labels.get(key)) != Some(value) {
                    filter_reasons.push(FilterReason::Label(key.clone(), value.clone()));
                }
            }
            if self.dr_hosts.contains(host) {
                filter_reasons.clear();
            }
            let kind = match self.is_machine {
                true => (!host_info.agentless).then_some(Refusal::HasAgent),
                false if host_info.runs_services => None,
                false => {
                    Some(if host_info.agentless { Refusal::NoAgent } else { Refusal::Witness })
                }
            };
            kind.into_iter().chain(filter_reasons.into_iter().map(Refusal::FilterReason)).collect()
        }
    }
}
