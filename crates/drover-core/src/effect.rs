//! What goes into the state machine of a daemon, and what it asks the daemon to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use drover_model::{
    Action, Amounts, Answer, Boot, Epoch, Error, Failure, FenceKind, HostCheck, HostName,
    Incarnation, Invocation, Outcome, Peer, PowerTask, ProbeAnswer, Program, Receipt, Role, Serial,
    ServiceName, Task,
};
use dyn_clone::DynClone;
use serde::{Deserialize, Serialize};

use crate::protocol::{
    Down, Fingerprinted, Key, LeaseStatuses, Memory, Moment, Record, Revision, Roster, ToGuard,
    Transaction, Up,
};
use crate::schedule::{Found, Search};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub peer: Peer,
    pub role: Role,
    pub boot: Boot,
    pub facts: Amounts,
    /// Whether this host may write a new cluster into an empty store.
    pub founder: bool,
    /// Whether the host was booted with `drover.freeze`.
    pub frozen: bool,
    /// Whether the store can be shared by several control hosts.
    pub shared_store: bool,
    /// The incarnation of this host's store, and why that incarnation began.
    pub incarnation: (Incarnation, String),
}

/// What a host measures of itself, from time to time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    /// The percentage of `memory` that is free, and of `swap` if the host has any.
    pub free: BTreeMap<String, f64>,
    /// The programs in the roster that are not installed on the host.
    pub lacks: BTreeSet<Program>,
}

/// Matches a reply to the request that it answers.
pub type Ticket = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// `link` is the sender's address, and is absent for this host's own messages.
    Up {
        from: HostName,
        link: Option<IpAddr>,
        message: Up,
    },
    Down {
        from: HostName,
        message: Down,
    },
    /// Records as of `revision`: those that changed, or all of them.
    Stored {
        revision: Revision,
        whole: bool,
        records: Vec<(Key, Option<Record>, Revision)>,
    },
    StoreHealth(Result<(), StoreTrouble>),
    /// Whether the etcd member that this host runs, if it runs one, votes.
    StoreMember(Result<(), String>),
    Committed(Result<Revision, CommitFailure>),
    Performed {
        epoch: Epoch,
        action: Action,
        outcome: Outcome,
    },
    /// A process of this epoch has ended: check it now.
    Exited(Epoch),
    Switched {
        host: HostName,
        attempt: Option<Serial>,
        result: Result<FenceKind, Failure>,
    },
    Probed {
        ticket: Ticket,
        answer: ProbeAnswer,
    },
    /// The host's init system is taking it down.
    ShuttingDown,
    /// The host is shutting down and reaches no leader, so it is to stop all that it runs.
    StopAll,
    Placed {
        ticket: Ticket,
        answer: Result<Found, Error>,
    },
    Answered(Serial, Answer),
    Remembered(Result<Ticket, String>),
    Examined(Readings),
    HostChecked(Box<HostCheck>, Result<(), Failure>),
    GuardConnected,
    Guard(LeaseStatuses),
    Submit {
        ticket: Ticket,
        submission: Fingerprinted,
    },
    StopLocal(ServiceName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommitFailure {
    Conflict,
    /// The write may have landed, or may land later.
    Unknown,
    TooManyWrites,
    TooManyBytes,
    /// The store answers but refuses writes, as when it is full. An election would not help.
    Unwritable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StoreTrouble {
    Unreachable(String),
    Unwritable(String),
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// To every control host in the roster, and to this host if it is one.
    ToControls(Up),
    ToAgent(HostName, Down),
    ToGuard(ToGuard),
    /// Keep links to these control hosts, now and after a reboot.
    Roster(Roster),
    Commit(Transaction),
    /// Run this task, which supersedes any earlier task of the same epoch.
    Perform(Box<Task>),
    /// Run a fence agent, or fail if `launch_by` has passed: other hosts rely on the attempt ending
    /// by a known time.
    Switch {
        attempt: Option<Serial>,
        launch_by: Moment,
        task: PowerTask,
    },
    /// Ask the task's single fence device for its status.
    Probe {
        ticket: Ticket,
        task: PowerTask,
    },
    /// Kill the probes that are under way. They need no answer.
    EndProbes,
    /// Run this program, unless `launch_by` has passed, and never beyond the daemon's own end.
    Invoke {
        serial: Serial,
        launch_by: Moment,
        invocation: Box<Invocation>,
    },
    /// Kill the program with this serial. `Input::Answered` still follows.
    Revoke(Serial),
    /// Run this check once, and answer with `Input::HostChecked`.
    CheckHost(Box<HostCheck>),
    /// Run this command, which reboots or crashes the host.
    Reset(Vec<String>),
    /// Run this on another thread, and answer with `Input::Placed`.
    Place {
        ticket: Ticket,
        search: Computation,
    },
    /// Persist this for a daemon that restarts within this boot.
    Remember {
        ticket: Ticket,
        memory: Memory,
    },
    Reply {
        ticket: Ticket,
        result: Result<Receipt, Error>,
    },
}

/// A placement search, perhaps with the planning that leads to it. It reads only what it owns.
#[derive(Clone)]
pub struct Computation(Box<dyn Work>);

trait Work: FnOnce(usize) -> Result<Found, Error> + DynClone + Send {}
impl<F: FnOnce(usize) -> Result<Found, Error> + Clone + Send> Work for F {}
dyn_clone::clone_trait_object!(Work);

impl Computation {
    pub(crate) fn new(
        work: impl FnOnce(usize) -> Result<Found, Error> + Clone + Send + 'static,
    ) -> Self {
        Self(Box::new(work))
    }

    pub fn run(self, threads: usize) -> Result<Found, Error> {
        self.0(threads)
    }
}

impl From<Search> for Computation {
    fn from(search: Search) -> Self {
        Self::new(move |threads| search.run(threads))
    }
}

impl fmt::Debug for Computation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Computation")
    }
}
