//! The messages between hosts. Any message may be lost, late, repeated or out of order: heartbeats
//! carry enough for the other side to notice and recover.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use drover_model::{
    Amounts, Answer, Boot, Cluster, CopyReport, Epoch, Failure, Fault, HostName, Incarnation,
    Invocation, Peer, Position, Program, ResourceName, Serial, ServiceName, Span, Watchdog,
    is_default,
};
use serde::{Deserialize, Serialize};

use super::order::{Order, OrderChanges, Orders};
use super::record::Revision;
use super::time::Moment;

/// From any host to every control host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Up {
    Beat(Beat),
    Report(Report),
    Votes(Votes),
}

/// From a control host to one agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Down {
    /// As of this revision the host is no member, and so has no orders.
    Dismissed(Revision),
    Ack(Ack),
    /// A host's whole orders, in the form that every format of daemon reads.
    Orders(Box<Orders>),
    OrderChanges(Box<OrderChanges>),
    /// A report was missed: send a whole one.
    Resync,
    /// The roster as of a revision, for an agent that may not know the leader at all.
    Roster(Revision, Box<Roster>),
    /// To the leader: a message from a host that the leader cannot hear directly.
    Relayed(HostName, Box<Up>),
    /// From the leader: pass this on to a host that it cannot reach.
    Forward(HostName, Box<Down>),
}

impl Down {
    /// The orders that the message carries, whether they are whole or only those that changed.
    pub fn orders(&self) -> Option<&Orders> {
        match self {
            Self::Orders(orders) => Some(orders),
            Self::OrderChanges(changes) => Some(&changes.changed),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beat {
    pub boot: Boot,
    pub sent: Moment,
    /// Asks for an acknowledgement.
    pub lease: bool,
    /// Absent when the guard beats for a daemon that is away.
    pub daemon: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub reported: Stamp,
    pub orders: Revision,
    /// A change of orders has come that does not follow from those held, so all must be sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missed_orders: bool,
    /// The revision of the sender's roster. Absent on a control host, which reads the store.
    pub roster: Option<Revision>,
}

/// Orders the reports of one boot: by when their daemon started, then by count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub started: Moment,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub boot: Boot,
    pub stamp: Stamp,
    /// Present in a whole report. Any other lists what changed since the one before it.
    pub facts: Option<Amounts>,
    pub instances: Vec<(Epoch, Option<Observation>)>,
    #[serde(default, skip_serializing_if = "drover_model::is_default")]
    #[serde(rename = "vitals")]
    pub conditions: HostConditions,
    /// The answer to each of the host's calls that has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answers: BTreeMap<Serial, Answer>,
    /// The newest format that the host reads. This and `addresses` are set only in a whole report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<RecoveryReport>,
}

/// What a host holds from earlier incarnations, whose orders it will never take again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveryReport {
    pub incarnation: Incarnation,
    pub orders: Vec<Order>,
}

/// What makes a host a poor place for new work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostConditions {
    /// The kinds of free memory that the host is short of: `memory` or `swap`.
    pub short_of: BTreeSet<String>,
    pub lacks: BTreeSet<Program>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_checks: drover_model::FailedChecks,
    /// The host's kernel command line has `drover.freeze`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub booted_frozen: bool,
    /// When the host last noticed that it is shutting down, by its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shutting_down: Option<Moment>,
}

/// What an agent sees of one order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub service: ServiceName,
    pub phase: Phase,
    pub ending: Option<Ending>,
    pub fault: Option<Box<Fault>>,
    pub restarts: u32,
    /// The lease that the guard enforces.
    pub guarded: Option<Lease>,
    /// The serial of the last request that the agent has served.
    #[serde(default, skip_serializing_if = "is_default")]
    pub served: Serial,
    /// A vital resource is out of restarts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exhausted: bool,
    /// The optional resources that have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "ailing")]
    pub degraded: Vec<ResourceName>,
    /// The resources that a command stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: BTreeSet<ResourceName>,
    /// The instance's `migrate_to` action succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrated: bool,
    /// For a replica, the epoch of the primary that it follows, or zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<Epoch>,
    /// The check that could not run, while the state of its resource is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<Box<Fault>>,
    /// How the last scheduled run of each resource ended, once one has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs: BTreeMap<ResourceName, Result<(), Failure>>,
    /// Once it has stopped, the hosts that lack the last copy of one of its `sync` resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncopied: BTreeMap<HostName, Fault>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<Box<CopyStanding>>,
    /// When the first of the latest failed checks began, by its host's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Moment>,
    /// Its start has failed, and is left as it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_kept: bool,
}

/// What is known of a resource that reports its position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyStanding {
    pub latest: Option<CopyReport>,
    pub left: Option<Departure>,
    /// Where a primary ended, if it was demoted in good order.
    pub demoted_at: Option<Position>,
    /// When a check last found that the copy had stopped following, by its host's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_primary_at: Option<Moment>,
}

/// A copy's promise that it takes nothing more from the primary of an epoch, or from an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub from: Epoch,
    /// Where it stood then, and so stands until it follows a later primary.
    pub report: CopyReport,
    /// It has not restarted since it last followed a primary.
    pub was_following: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Starting,
    Up,
    Restarting,
    /// A vital resource is down or failing its checks, and the agent is not restarting it.
    Failing,
    Stopping,
    /// A resource has failed to stop.
    Stuck,
    /// The agent cannot record its orders, so it may neither start nor report a stop.
    Unrecorded,
    /// Nothing is left, and the agent will never act on this epoch again.
    Stopped,
    /// A probe found some of the service here, or could not tell.
    Found,
    /// A probe found all of it running.
    Running,
    Absent,
}

/// Why an agent closed an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Ordered,
    Rebooted,
    Failed,
    LeaseLapsed,
    /// Someone ran `stop --local`.
    Operator,
    /// The provisioning run has finished.
    Done,
}

/// One control host's opinion, sent to the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Votes {
    /// The term in which the sender leads.
    pub leads: Option<Revision>,
    /// The term whose leader the sender misses.
    pub misses_leader: Option<Revision>,
    /// The hosts that the sender has not heard for `fail_after`.
    pub missing: BTreeSet<HostName>,
    /// Revoked leases, by their last epoch, whose last acknowledgement by the sender has expired.
    pub expired: BTreeMap<HostName, Epoch>,
    /// Whether the sender's member of the store is healthy.
    pub store: bool,
    /// Whether the sender takes `Down::Relayed` and `Down::Forward`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub relays: bool,
}

/// Renews, from the moment that its heartbeat was sent, the leases of epochs above `revoked`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ack {
    pub boot: Boot,
    pub sent: Moment,
    pub revoked: Epoch,
}

/// Asks one daemon process to run a program once. A restarted daemon ignores the call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub serial: Serial,
    pub host: HostName,
    /// The daemon's boot, and when in that boot the daemon started.
    pub daemon: (Boot, Moment),
    /// The latest time to launch the program, by that host's clock.
    pub launch_by: Moment,
    /// The program must not start, and must be killed if it has started.
    pub withdrawn: bool,
    pub invocation: Invocation,
}

impl Call {
    /// Whether a restore has brought the call back. Its host may have run it and forgotten it since.
    pub fn is_older_than(&self, incarnation: Incarnation) -> bool {
        self.serial.0 < incarnation.first_epoch().0
    }
}

/// What a host needs to reach the control hosts and to use the cluster's timeouts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub controls: Vec<Peer>,
    pub settings: Cluster,
    /// What the services need installed, for each host to look for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub programs: Arc<BTreeSet<Program>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub incarnation: Incarnation,
    /// The original names of the renamed services, under which hosts keep their logs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub original_names: Arc<BTreeMap<ServiceName, ServiceName>>,
}

impl Roster {
    pub fn name_on_hosts(&self, service: &ServiceName) -> ServiceName {
        self.original_names.get(service).unwrap_or(service).clone()
    }

    pub fn majority(&self) -> usize {
        self.controls.len() / 2 + 1
    }

    /// The time between heartbeats.
    pub fn beat(&self) -> std::time::Duration {
        self.settings.fail_after() / 5
    }
}

/// The instance runs only while a majority of control hosts acknowledge its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// New with each change, so that an old report cannot confirm a new lease.
    pub serial: Serial,
    pub length: Span,
    pub watchdog: Option<Box<Watchdog>>,
}
