//! A scenario: hosts, specs, and what happens to them when. As a file it is a test.

use std::collections::BTreeMap;

use drover_model::{
    Action, DeviceId, HostName, JobOptions, Operation, ResourceName, Role, ServiceName, Span, Spec,
    Steering, is_default,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default, skip_serializing_if = "is_default")]
    pub about: String,
    /// Draws the delays, the clocks' rates and whatever else the script leaves open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: u64,
    pub hosts: BTreeMap<HostName, Role>,
    /// Hosts that have joined, but whose daemons first run when they are powered on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joining: Vec<HostName>,
    /// The store is on none of the hosts, so no cut parts a control host from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external_store: bool,
    /// The store takes less in one transaction than the daemons expect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store_limits: Option<StoreLimits>,
    /// Fence methods, as in a Host spec, for each host that has no spec of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fence: Vec<drover_model::FenceMethod>,
    /// What the store holds at the start.
    pub specs: Vec<Spec>,
    pub script: Vec<Step>,
    pub until: Span,
    /// At `until`, end every fault, and demand that all comes up and then stays put.
    #[serde(default, skip_serializing_if = "is_default")]
    pub heal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreLimits {
    pub writes: usize,
    pub kib: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub at: Span,
    /// From `at` on, wait for a daemon to reach such an effect, and strike there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Cue>,
    /// How many such cues to let pass first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip: u32,
    #[serde(rename = "do")]
    pub fault: Fault,
    /// The default is every host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Target>,
    /// The other end of a cut. The default is every other host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Target>,
    /// The default is every service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
    /// For a crash or a driver's conduct.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceName>,
    /// How long the fault lasts. The default is for ever.
    #[serde(default, rename = "for", skip_serializing_if = "Option::is_none")]
    pub lasting: Option<Span>,
}

impl Scenario {
    /// A cluster to which nothing happens.
    pub fn of(hosts: BTreeMap<HostName, Role>, specs: Vec<Spec>) -> Self {
        Self {
            about: String::new(),
            seed: 0,
            hosts,
            joining: Vec::new(),
            external_store: false,
            store_limits: None,
            fence: Vec::new(),
            specs,
            script: Vec::new(),
            until: Span::seconds(0),
            heal: false,
        }
    }

    /// A file with one line for each spec and step. JSON on a line is YAML.
    pub fn to_yaml(&self) -> String {
        let all = serde_json::json!(self);
        let mut text = String::new();
        for key in [
            "about",
            "seed",
            "hosts",
            "joining",
            "external_store",
            "store_limits",
            "fence",
            "specs",
            "script",
            "until",
            "heal",
        ] {
            match &all[key] {
                serde_json::Value::Null => {}
                serde_json::Value::Array(items) if !items.is_empty() => {
                    text += &format!("{key}:\n");
                    text.extend(items.iter().map(|item| format!("  - {item}\n")));
                }
                value => text += &format!("{key}: {value}\n"),
            }
        }
        text
    }
}

impl Step {
    pub fn new(at: Span, fault: Fault) -> Self {
        Self {
            at,
            when: None,
            skip: 0,
            fault,
            host: None,
            peer: None,
            service: None,
            resource: None,
            lasting: None,
        }
    }

    pub fn is_command(&self) -> bool {
        matches!(self.fault, Fault::Command(_))
    }

    pub fn on(self, host: &HostName) -> Self {
        Self { host: Some(Target::Named(host.clone())), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Leader,
    /// The primary, or else the first host that really runs the step's service, or any service.
    Holder,
    /// Every host that votes.
    Controls,
    /// The host whose effect was the cue.
    Actor,
    /// The host that the cue's effect was aimed at.
    Addressee,
    #[serde(untagged)]
    Named(HostName),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cue {
    Beat,
    Report,
    Votes,
    Ack,
    Orders,
    Guard,
    Commit,
    Start,
    Stop,
    Check,
    Invoke,
    Switch,
    Place,
    Remember,
    Reply,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The host loses power, and is switched on when the fault ends.
    PowerOff,
    PowerOn,
    /// The host loses power, and cannot be switched on while this lasts.
    Destroy,
    KillDaemon,
    /// The daemon gets SIGTERM, and is started again when the fault ends.
    StopDaemon,
    KillGuard,
    PauseHost,
    /// Like `PauseHost`, but the watchdog pauses too.
    PauseMachine,
    PauseDaemon,
    PauseGuard,
    StepClock {
        days: i32,
    },
    /// The folder in which the agent keeps its orders is full, or slow.
    DiskFull,
    DiskSlow(Span),
    MemoryShort,
    /// Each run of the host's checks times out.
    Sick,
    /// The host's kernel command line has `drover.freeze`, if it boots while this lasts.
    BootFrozen,

    Cut,
    /// A cut between two hosts that outlasts `heal`: Drover must do without that link.
    Sever,
    /// Only what the host sends is lost.
    Mute,
    /// Only what is sent to the host is lost.
    Deafen,
    Lose {
        percent: u32,
    },
    Duplicate {
        percent: u32,
    },
    /// Delays each message by a random time up to this, which also reorders messages.
    Delay(Span),

    StoreDown,
    StoreFull,
    /// Writes take up to this long to land, and those that take long are reported as timed out.
    StoreSlow(Span),
    /// Writes land, and are reported as timed out.
    StoreTimesOut,
    WatchLags(Span),
    /// The watch starts again from a snapshot.
    CompactWatch,
    /// Copies the store, as `drover backup` does.
    Backup,
    /// The host restores the backup, or without one goes on alone, in a new incarnation.
    Restore,

    /// How the host's fence devices behave, also when they are to unfence it.
    Fence(Conduct),
    /// One of the host's fence devices answers nothing.
    DeviceDies(DeviceId),
    /// The host's fence agents fail after their first step, and their `status` then says "off".
    FenceHalfDone,
    Driver {
        action: Action,
        conduct: Conduct,
    },
    /// Checks cannot be started, and so say nothing.
    ChecksCannotRun,
    /// Each scheduled run of a task fails.
    RunsFail,
    /// No `sync` reaches the host.
    CopiesFail,
    /// The service's last resource dies.
    CrashService,
    /// The host's stopped copies of replicated databases lose their data, as with a new disk.
    LoseData,
    StartByHand,
    StopByHand,

    Command(Operation),
    /// A command with a priority, a prerequisite or a parent, or as a dry run.
    Submit {
        operation: Operation,
        #[serde(default)]
        dry_run: bool,
        #[serde(default)]
        #[serde(rename = "filing")]
        options: JobOptions,
    },
    /// Steers one of the unfinished jobs.
    Steer(Steering),
    /// Every hook, gate and command on the host fails.
    ProgramsFail,
    /// Runs `drover rebalance` on the allocations as they then are.
    Rebalance,
    StopLocal,
    /// `drover host hand-over`, on a host that reaches no leader.
    HandOverAlone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conduct {
    Fail,
    /// The action times out, having done nothing.
    Hang,
    /// The action works, but only just before its timeout.
    Late,
    /// The action reports success, having done nothing.
    Lie,
}

impl Fault {
    /// A name for counting, such as `fence.late` or `command.move`.
    pub fn kind(&self) -> String {
        let mut value = serde_json::json!(self);
        let mut words = Vec::new();
        if let Self::Submit { operation, .. } = self {
            return Self::Command(operation.clone()).kind();
        }
        if let Self::DeviceDies(_) = self {
            return "device_dies".into();
        }
        while words.len() < 2 {
            value = match value {
                serde_json::Value::Object(mut fields)
                    if words.is_empty() || matches!(self, Self::Command(_) | Self::Steer(_)) =>
                {
                    let key = fields.keys().next().cloned().unwrap_or_default();
                    words.push(key.clone());
                    fields.remove(&key).unwrap_or_default()
                }
                serde_json::Value::Object(mut fields) => {
                    fields.remove("conduct").unwrap_or_default()
                }
                serde_json::Value::String(word)
                    if !word.starts_with(|c: char| c.is_ascii_digit()) =>
                {
                    words.push(word);
                    break;
                }
                _ => break,
            };
        }
        words.join(".")
    }
}
