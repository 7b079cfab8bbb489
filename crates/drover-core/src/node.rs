//! One daemon's whole mind: always an agent, and on a control host a controller too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use drover_model::{
    Action, Amounts, Answer, Boot, Epoch, Error, ErrorKind, Failure, FenceKind, HostName,
    InstanceId, Invocation, Outcome, Peer, PowerTask, ProbeAnswer, Program, Receipt, Role,
    ServiceName, Status, Submission, Task,
};

use crate::agent::Agent;
use crate::control::Control;
use crate::guard::{Cover, ToGuard};
use crate::placement::{Found, Search};
use crate::{
    Down, Inspector, Key, Memory, Moment, Record, Revision, Roster, Transaction, Turn, Up,
};

#[derive(Clone, Debug)]
pub struct Identity {
    pub peer: Peer,
    pub role: Role,
    pub boot: Boot,
    pub facts: Amounts,
    /// Whether this host may write a new cluster into an empty store.
    pub founder: bool,
    /// Whether it was booted with `drover.freeze`.
    pub frozen: bool,
    /// Whether the store can be shared by several control hosts.
    pub shared_store: bool,
    /// The incarnation of its store, and why that began.
    pub incarnation: (Epoch, String),
}

/// What a host measures of itself, from time to time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings {
    /// How much of its `memory`, and of its `swap` if it has any, is free, in percent.
    pub free: BTreeMap<String, f64>,
    /// Those of the roster's programs that it lacks.
    pub lacks: BTreeSet<Program>,
}

/// Matches a reply to the request that it answers.
pub type Ticket = u64;

#[derive(Debug)]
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
        attempt: Option<Epoch>,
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
    Answered(Epoch, Answer),
    Remembered(Result<Ticket, String>),
    Examined(Readings),
    GuardConnected,
    Guard(Cover),
    Submit {
        ticket: Ticket,
        submission: Submission,
    },
    StopLocal(ServiceName),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CommitFailure {
    Conflict,
    /// The write may have landed, or may land later.
    Unknown,
    TooManyWrites,
    TooManyBytes,
    /// The store answers and takes no write, as when it is full. No election mends that.
    Unwritable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum StoreTrouble {
    Unreachable(String),
    Unwritable(String),
}

#[derive(Debug)]
pub enum Effect {
    /// To every control host in the roster, and to this host if it is one.
    ToControls(Up),
    ToAgent(HostName, Down),
    ToGuard(ToGuard),
    /// Keep links to these control hosts, now and after a reboot.
    Roster(Roster),
    Commit(Transaction),
    /// It supersedes any earlier task of its epoch.
    Perform(Box<Task>),
    /// Fail it instead once `launch_by` has passed: others count on its being over by some time.
    Switch {
        attempt: Option<Epoch>,
        launch_by: Moment,
        task: PowerTask,
    },
    /// Ask the task's one device how it stands.
    Probe {
        ticket: Ticket,
        task: PowerTask,
    },
    /// Kill the probes that are under way. They need no answer.
    EndProbes,
    /// Run this program, unless `launch_by` has passed, and never beyond the daemon's own end.
    Invoke {
        serial: Epoch,
        launch_by: Moment,
        invocation: Box<Invocation>,
    },
    /// Kill that program. It is answered all the same.
    Revoke(Epoch),
    /// Run this command, which reboots or crashes the host.
    Reset(Vec<String>),
    /// Run it on another thread.
    Place {
        ticket: Ticket,
        search: Box<Search>,
    },
    /// Keep this for a daemon that restarts within this boot.
    Remember {
        ticket: Ticket,
        memory: Memory,
    },
    Reply {
        ticket: Ticket,
        result: Result<Receipt, Error>,
    },
}

pub struct Node {
    agent: Agent,
    control: Option<Control>,
}

impl Node {
    pub fn new(me: Identity, roster: Roster, memory: Option<Memory>, now: Moment) -> Self {
        let control = (me.role.votes() && roster.incarnation <= me.incarnation.0)
            .then(|| Control::new(me.clone(), roster.settings.clone(), now));
        Self { agent: Agent::new(me, roster, memory, now), control }
    }

    /// Takes one input. Call `advance` after one or several.
    pub fn take(&mut self, turn: &mut Turn<Effect>, input: Input) {
        match (self.agent.take(turn, input), &mut self.control) {
            (Some(input), Some(control)) => control.take(turn, input),
            (Some(Input::Submit { ticket, .. }), None) => {
                let result = Err(ErrorKind::Unavailable.because("this is not a control host"));
                turn.emit(Effect::Reply { ticket, result });
            }
            _ => {}
        }
    }

    /// Does whatever the inputs and the time call for.
    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        // A store that the cluster has left behind must decide nothing more.
        let incarnation = self.agent.roster().incarnation;
        self.control.take_if(|control| control.incarnation() < incarnation);
        if let Some(control) = &mut self.control {
            control.advance(turn);
            // Control hosts must find each other even when no leader sends orders.
            if let Some(roster) = control.roster() {
                self.agent.follow(turn, roster);
            }
        }
        self.agent.advance(turn);
    }

    /// False for a host that the cluster is known not to have.
    pub fn admits(&self, is_it: impl Fn(&Peer) -> bool, name: Option<&HostName>) -> bool {
        self.control.as_ref().is_none_or(|control| control.admits(is_it, name))
    }

    pub fn roster(&self) -> &Roster {
        self.agent.roster()
    }

    /// The cluster as this host sees it, if it is a control host that has read the store.
    pub fn inspect(&self, now: Moment) -> Option<Inspector<'_>> {
        self.control.as_ref()?.inspect(now)
    }

    /// The instances that this host has orders for, or has yet to stop.
    pub fn ordered(&self) -> Vec<InstanceId> {
        self.agent.ordered()
    }

    /// Why this host's store takes no write, if it has said so.
    pub fn store_refusal(&self) -> Option<Error> {
        self.control.as_ref()?.store_refusal()
    }

    /// Hides the secrets that this host knows: on a control host all, and else those of its orders.
    pub fn mask(&self, now: Moment) -> drover_model::Mask {
        let stored =
            self.inspect(now).into_iter().flat_map(|cluster| cluster.specs().secret_texts());
        stored.chain(self.agent.secret_texts()).collect()
    }

    /// The instances that still run here, and for each whether it survives its stop.
    pub fn left_running(&self) -> Vec<(InstanceId, bool)> {
        self.agent.left_running()
    }

    /// For a host that a control host has turned away.
    pub fn dismissal(&self) -> Option<String> {
        let text = "this host was removed from its cluster, and runs nothing; stop its daemon, or use `drover host rejoin`";
        self.agent.is_dismissed().then(|| text.into())
    }

    /// What runs on this host, by its agent's word alone.
    pub fn local_status(&self) -> Status {
        let mut status = self.agent.status();
        status.warnings.extend(self.dismissal());
        status.warnings.extend(self.control.as_ref().and_then(Control::store_warning));
        status
    }
}
