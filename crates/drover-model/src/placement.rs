//! What specs say about where services go, apart from groups.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amounts, HostName, HostRule, Labels, ReservationKey, ServiceName, SizeName, Span, is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Placement {
    /// For a promotable service, the hosts on which it is never promoted.
    #[serde(skip_serializing_if = "is_default")]
    pub never_primary: Vec<HostName>,
    /// The allowed hosts, best first. The default is every host.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<HostName>,
    /// Further hosts, for disaster recovery. It goes there only when it is moved there by name.
    #[serde(skip_serializing_if = "is_default")]
    pub dr_hosts: Vec<HostName>,
    /// Labels that a host must have.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// A rule on a host's attributes, labels, location and name (`host`), such as `pingd > 0 and not spare`. It starts only where that holds, and moves when it no longer does.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub rule: Option<HostRule>,
    /// Like `where`, but it binds only the primary of a promotable service. The replicas run on.
    #[serde(rename = "primary_where", skip_serializing_if = "Option::is_none")]
    pub primary_rule: Option<HostRule>,
    /// What a host's name must match, such as `db-*` or `node[1-4]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// The most instances on one host. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_host: Option<u32>,
    /// The default is `order` where `hosts` is given, and otherwise the cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    /// It goes back to a better host in `hosts` once that has been fit for it so long. The default is never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub giveback_after: Option<Span>,
    /// It runs only on hosts where each of these is up.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Vec<ServiceName>,
    /// It runs on no host where one of these is up.
    #[serde(skip_serializing_if = "is_default")]
    pub avoids: Vec<ServiceName>,
    /// Like `requires`, but only if it can.
    #[serde(skip_serializing_if = "is_default")]
    pub prefers: Vec<ServiceName>,
    /// Like `avoids`, but only if it can.
    #[serde(skip_serializing_if = "is_default")]
    pub dislikes: Vec<ServiceName>,
}

/// How to choose among the hosts that can take an instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// The first in `hosts`, or else by name.
    Order,
    /// The zone and rack with the fewest of its instances, then the host with the fewest of any.
    Spread,
    /// The tightest fit.
    Pack,
    /// The host whose weighted load would be lowest.
    LeastLoaded,
}

impl Placement {
    /// The one-way rules, by their keys.
    pub fn one_way(&self) -> [(&'static str, &Vec<ServiceName>); 4] {
        [
            ("requires", &self.requires),
            ("avoids", &self.avoids),
            ("prefers", &self.prefers),
            ("dislikes", &self.dislikes),
        ]
    }

    /// Drops the one-way rules about services that are gone.
    pub fn forget(&mut self, is_gone: impl Fn(&ServiceName) -> bool) {
        for list in [&mut self.requires, &mut self.avoids, &mut self.prefers, &mut self.dislikes] {
            list.retain(|other| !is_gone(other));
        }
    }

    /// Whether the host's name and labels fit. Capacity and rules between services are not checked.
    pub fn allows(&self, host: &HostName, labels: Option<&Labels>) -> bool {
        let has = |(key, value)| labels.and_then(|labels| labels.get(key)) == Some(value);
        self.dr_hosts.contains(host)
            || ((self.hosts.is_empty() || self.hosts.contains(host))
                && self.labels.iter().all(has)
                && matcher(self.pattern.as_deref())(host))
    }
}

/// Builds a matcher for `placement.pattern`. Without a pattern, every host matches.
pub fn matcher(pattern: Option<&str>) -> impl Fn(&HostName) -> bool + use<> {
    let pattern = pattern.map(glob::Pattern::new);
    move |host| {
        pattern
            .iter()
            .all(|entry| entry.as_ref().is_ok_and(|pattern| pattern.matches(host.as_str())))
    }
}

/// Settings for all placement in a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlacementSettings {
    /// The default is `pack`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    /// How much each capacity counts in a host's load. The default is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub weights: Amounts,
    /// For the hosts that give none of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub reserved: Amounts,
    /// For the hosts that give none of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub overcommit: Amounts,
    /// A host with less of its memory free, in percent, takes nothing new. The default is 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_free_memory: Option<u32>,
    /// The same for its swap, if it has any. The default is 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_free_swap: Option<u32>,
    /// `host`, or a key of `location`: a change must leave room to lose any one of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survive: Option<String>,
}

impl PlacementSettings {
    pub fn min_free(&self) -> [(&'static str, u32); 2] {
        [("memory", self.min_free_memory.unwrap_or(2)), ("swap", self.min_free_swap.unwrap_or(10))]
    }
}

/// A named set of needs: a flavour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Size {
    /// Unique among the specs of its kind.
    pub name: SizeName,
    /// What each instance of this size takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Amounts,
    /// Labels that a host must have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
}

/// The books on something that another system runs, on a host without an agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    /// Absent for a machine that was not planned here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<ReservationKey>,
    /// Its id in the system that runs it. An inventory gives this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<crate::MachineId>,
    /// The digest of the reservation's request, by which a retry is known.
    #[serde(skip_serializing_if = "is_default")]
    pub request: String,
    /// Where it has room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    /// It exists there, so no plan moves it.
    #[serde(skip_serializing_if = "is_default")]
    pub confirmed: bool,
    /// The hosts that failed it.
    #[serde(skip_serializing_if = "is_default")]
    pub excluded: Vec<HostName>,
}
