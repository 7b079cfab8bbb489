//! A job as it is stored: who asked for what, what it holds, and how far it has come.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amounts, Change, Claim, Error, HookPhase, HostName, Lock, LockSet, Operation, OperationKind,
    QueueState, RollState, ServiceName, Span, SpecId, Step, Time, is_default,
};

const KEPT_NOTES: usize = 100;
const LONGEST_NOTE: usize = 1500;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct JobId(pub u64);

/// Why a job was asked for, and its place among the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Filing")]
pub struct JobOptions {
    pub why: String,
    /// The higher starts first.
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<Prerequisite>,
    /// It may use this job's locks, and ends before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<JobId>,
    /// By spec, such as `service/db`, the version that it must still have. An empty one means none.
    #[serde(skip_serializing_if = "is_default")]
    pub versions: BTreeMap<String, String>,
    /// Hooks and `ok_to_stop` commands are told so, and Ceph's gate then lets the job pass.
    #[serde(skip_serializing_if = "is_default")]
    pub accept_risk: bool,
    /// It starts no earlier than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub at: Option<Timestamp>,
    /// It starts only while a maintenance window is open.
    #[serde(skip_serializing_if = "is_default")]
    pub in_window: bool,
    /// It fails if it still waits for its locks this long after it was due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_timeout: Option<Span>,
}

impl JobOptions {
    /// Whether the job is to wait for a time.
    pub fn is_deferred(&self) -> bool {
        self.at.is_some() || self.in_window
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prerequisite {
    pub job: JobId,
    /// The states in which it may end.
    pub ends: Vec<JobState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Job {
    pub id: JobId,
    pub key: String,
    /// Stands for what was asked, so that the key cannot be used for anything else.
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprint: String,
    /// Such as `service.stop`.
    #[schemars(with = "String")]
    pub operation: OperationKind,
    pub subject: String,
    pub who: String,
    #[serde(flatten)]
    #[serde(rename = "filing")]
    pub options: JobOptions,
    #[schemars(with = "Time")]
    pub submitted: Timestamp,
    pub state: JobState,
    /// Until the stage is `working`, those after the pre-hooks are a forecast.
    pub steps: Vec<Step>,
    /// The records in which the store keeps the steps, if they are too many for the job's own.
    #[serde(skip_serializing_if = "Range::is_empty")]
    pub step_pieces: Range<u64>,
    /// How many of the steps are done.
    pub done: usize,
    pub error: Option<String>,
    /// The service that obeys this job even while it is frozen.
    pub commands: Option<ServiceName>,
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Stage,
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// The host of this part of a rolling operation was out of reach, and gets another turn.
    #[serde(skip_serializing_if = "is_default")]
    pub put_off: bool,
    /// The state that it takes once nothing of it is at work any more.
    #[serde(skip_serializing_if = "is_default")]
    pub ending: Option<JobState>,
    /// Why its checks or its pre-hooks refused it.
    #[serde(skip_serializing_if = "is_default")]
    pub refusal: Option<Box<Error>>,
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Request>,
    /// The first of the specs that it concerns.
    #[serde(skip_serializing_if = "is_default")]
    pub objects: Vec<SpecId>,
    /// The first of its changes, if it was not planned at once.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
    /// What its hooks are told of the objects.
    #[serde(skip_serializing_if = "is_default")]
    pub before: serde_json::Value,
    #[serde(skip_serializing_if = "is_default")]
    pub proposed: serde_json::Value,
    /// The locks that it names. Others are worked out from these when it starts.
    #[serde(skip_serializing_if = "is_default")]
    pub wants: LockSet,
    #[serde(skip_serializing_if = "is_default")]
    pub locks: Vec<Claim>,
    /// The room that its checks found, kept from other jobs while its pre-hooks run.
    #[serde(skip_serializing_if = "is_default")]
    pub reserved: BTreeMap<HostName, Amounts>,
    #[serde(skip_serializing_if = "is_default")]
    pub work: StepWork,
    #[serde(skip_serializing_if = "is_default")]
    pub log: Vec<Note>,
    /// Not stored: what a queued job waits for, when it is looked at.
    #[serde(skip_serializing_if = "is_default")]
    pub waits: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Queued,
    Running,
    Done,
    Failed,
    Cancelled,
}

/// A job changes nothing before it is `Working`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Checking,
    /// Its pre-hooks run, and then it is checked again.
    #[serde(rename = "vetting")]
    PreHooks,
    #[default]
    Working,
}

/// What a job was asked, for planning it later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Plain(Box<Operation>),
    /// It may be large or hold secrets, so it lies in the encrypted records of these numbers.
    Sealed(Range<u64>),
}

/// How far the current step has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StepWork {
    /// The hosts, services or instances that it has dealt with.
    pub settled: BTreeSet<String>,
    /// By what is held up.
    pub blocked: BTreeMap<String, Blocker>,
    pub rolls: BTreeMap<ServiceName, RollState>,
    pub child: Option<JobId>,
    pub renewals: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    pub why: String,
    #[schemars(with = "Time")]
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    /// Counts from 1. Only the latest notes are kept.
    pub number: u64,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    /// An index into the steps.
    pub step: usize,
    pub warning: bool,
    pub text: String,
}

/// The answer to `job locks`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Contention {
    pub queue: QueueState,
    pub locks: Vec<LockUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LockUse {
    pub lock: Lock,
    pub exclusive: bool,
    pub holders: Vec<JobId>,
    /// The next comes first.
    pub waiters: Vec<JobId>,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl Job {
    /// The step that is running, if any.
    pub fn step(&self) -> Option<&Step> {
        let is_pre_hook = |step: &Step| matches!(step, Step::Hook { phase: HookPhase::Pre, .. });
        let step = self
            .steps
            .get(self.done)
            .filter(|_| self.state == JobState::Running && self.ending.is_none());
        step.filter(|step| self.stage == Stage::Working || is_pre_hook(step))
    }

    /// Whether the job is queued for a time or a maintenance window.
    pub fn waits_for_its_time(&self) -> bool {
        self.state == JobState::Queued && self.options.is_deferred()
    }

    /// Whether the job has its locks, and needs a plan to go on.
    pub fn awaits_plan(&self) -> bool {
        (self.state, self.ending) == (JobState::Running, None)
            && self.stage != Stage::Working
            && self.step().is_none()
    }

    /// The services that the job controls now: its own, and the dependency or dependent that its
    /// current step waits for.
    pub fn commanded(&self) -> impl Iterator<Item = &ServiceName> {
        let step = self.step().filter(|step| !matches!(step, Step::Hook { .. }));
        let own = step.and(self.commands.as_ref());
        let current = match own.and(step) {
            Some(Step::AwaitUp { services } | Step::AwaitStopped { services })
                if services.len() == 1 =>
            {
                services.first()
            }
            Some(Step::AwaitProvisioning { service, .. }) => Some(service),
            _ => None,
        };
        own.into_iter().chain(current)
    }

    pub fn note(&mut self, time: Timestamp, warning: bool, mut text: String) {
        text.truncate(text.floor_char_boundary(LONGEST_NOTE));
        let number = self.log.last().map_or(1, |last| last.number + 1);
        self.log.push(Note { number, time, step: self.done, warning, text });
        self.log.drain(..self.log.len().saturating_sub(KEPT_NOTES));
    }

    /// Describes the job for messages, such as "job 7 (service.stop db, by root@h1)".
    pub fn title(&self) -> String {
        let what = format!("{} {}", self.operation, self.subject);
        format!("job {} ({}, by {})", self.id, what.trim_end(), self.who)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl TryFrom<String> for JobId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> String {
        id.to_string()
    }
}
