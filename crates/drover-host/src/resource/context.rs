//! What a driver works with during one action, and the only way for it to start a child.

use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;

use drover_model::{Action, Failure, Task};

use super::family::{Family, MARKER};
use super::turn::Turn;
use super::{Log, Site, State};
use crate::clock::Deadline;
use crate::failure::{OrFail, fatal, inconclusive};
use crate::os::cgroup::Cgroup;
use crate::os::child::{Finished, Run};
use crate::os::launch::{Setup, clean_command};
use crate::os::limits;
use crate::os::output::Capture;

/// Marks that a start has been tried here since the last stop.
pub const START_TRIED: &str = "start-tried";

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub site: &'a Site,
    pub task: &'a Task,
    pub state: &'a State,
    pub family: &'a Family,
    pub deadline: Deadline,
    /// Absent beside the actions, and when the run folder takes no more files.
    pub(super) turn: Option<&'a Turn>,
}

impl Context<'_> {
    pub fn until(self, deadline: Deadline) -> Self {
        Self { deadline, ..self }
    }

    pub fn log(&self) -> Log {
        Log::at(self.site.log_path(&self.task.instance, &self.task.resource.name))
    }

    /// This host's address. A host that was given none is a cluster of its own.
    pub fn address(&self) -> IpAddr {
        self.site.address.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    pub fn start_was_tried(&self) -> bool {
        self.state.has(START_TRIED)
    }

    /// Whether a stop has called this action off.
    pub fn is_cancelled(&self) -> bool {
        self.turn.is_some_and(Turn::is_revoked)
    }

    /// A command with the environment that every child of a resource gets.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = clean_command(program);
        command.envs(self.variables()).env(MARKER, &self.family.marker);
        command.envs(self.site.state_dir.iter().map(|dir| ("DROVER_DIR", dir)));
        command
    }

    /// What a resource's programs are told about their instance.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let address = self.site.address.map(|address| ("DROVER_ADDRESS", address.to_string()));
        let always = [
            ("DROVER_SERVICE", self.task.instance.service.to_string()),
            ("DROVER_INSTANCE", self.task.instance.number.to_string()),
            ("DROVER_EPOCH", self.task.epoch.to_string()),
            ("DROVER_HOST", self.site.host.to_string()),
        ];
        let peers = self.task.around.peers.as_ref();
        let of_primary = [
            ("DROVER_PRIMARY", peers.and_then(|peers| Some(peers.primary.as_ref()?.to_string()))),
            ("DROVER_PRIMARY_ADDRESS", peers.and_then(|peers| Some(peers.address?.to_string()))),
            ("DROVER_PRIMARY_EPOCH", peers.and_then(|peers| Some(peers.epoch?.to_string()))),
            ("DROVER_TERM", self.task.replication().map(|order| order.term.to_string())),
        ];
        let of_primary = of_primary.into_iter().filter_map(|(name, value)| Some((name, value?)));
        always.into_iter().chain(address).chain(of_primary)
    }

    /// A `command`, from a program and its arguments.
    pub fn command_line(&self, words: &[impl AsRef<OsStr>]) -> Result<Command, Failure> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| fatal("the command is empty"))?;
        let mut command = self.command(program);
        command.args(arguments);
        Ok(command)
    }

    /// Runs a program, with its output captured in memory.
    pub fn run(&self, words: &[impl AsRef<OsStr>]) -> Result<Finished, Failure> {
        let command = self.command_line(words)?;
        let name = command.get_program().display().to_string();
        self.finish(Run { name, command, setup: self.setup()?, capture: Capture::in_memory()? })
    }

    /// Runs a program that must exit 0.
    pub fn run_ok(&self, words: &[impl AsRef<OsStr>]) -> Result<Finished, Failure> {
        self.run(words)?.success(&self.task.secrets)
    }

    /// Runs a child that is part of this action: the action is not over until it is.
    pub fn finish(&self, run: Run) -> Result<Finished, Failure> {
        self.finish_unless(run, || false)
    }

    /// The same, but the child is killed as soon as `must_end` says so.
    pub fn finish_unless(
        &self,
        mut run: Run,
        must_end: impl Fn() -> bool,
    ) -> Result<Finished, Failure> {
        run.setup.ledgers.extend(self.ticket()?);
        Ok(run.until(self.deadline, || self.is_cancelled() || must_end()))
    }

    /// Puts a child in the resource's cgroup, and keeps it from running after a stop.
    pub fn setup(&self) -> Result<Setup, Failure> {
        Ok(Setup {
            // Some agents promote by starting their daemon anew.
            limits: if self.task.action == Action::Promote { self.limits()? } else { Vec::new() },
            cgroup: self.family.cgroup.as_ref().and_then(Cgroup::entrance),
            permit: self.ticket()?,
            // A full disk may refuse a start, but must not fail a check or a stop.
            must_be_recorded: matches!(self.task.action, Action::Start | Action::MigrateFrom),
            ..Setup::default()
        })
    }

    /// The same, for the child that is the resource or leaves it running.
    pub fn leader_setup(&self) -> Result<Setup, Failure> {
        self.leading(self.limited_setup()?)
    }

    /// A `setup` that puts the child under the resource's limits.
    pub fn limited_setup(&self) -> Result<Setup, Failure> {
        Ok(Setup { limits: self.limits()?, ..self.setup()? })
    }

    fn limits(&self) -> Result<Vec<std::fs::File>, Failure> {
        limits::impose(&self.family.marker, &self.task.resource.limits)
    }

    /// Makes a child the one that the resource is known by.
    pub fn leading(&self, setup: Setup) -> Result<Setup, Failure> {
        if self.is_cancelled() {
            return Err(cancelled());
        }
        let ledger = self.family.expect_leader().or_cannot("record the process")?;
        Ok(Setup { ledgers: vec![ledger], ..setup })
    }

    fn ticket(&self) -> Result<Option<std::fs::File>, Failure> {
        let ticket: io::Result<_> = self.turn.map(Turn::ticket).transpose();
        ticket.or_cannot("record the process")
    }
}

pub fn cancelled() -> Failure {
    inconclusive("a stop ended this action")
}
