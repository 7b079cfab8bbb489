//! Starts and stops the server, and runs PostgreSQL's programs as its account.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use drover_model::{Failure, Postgres};
use rustix::process::Signal;

use super::folders::{Folders, PASSWORDS, REWINDING, STANDBY};
use super::{EMPTY, config, primary, programs};
use crate::driver::{Presence, process};
use crate::failure::{OrFail, fatal, hard};
use crate::os::launch::Setup;
use crate::resource::{Context, Launch, cancelled};

/// Holds the folder of the programs, which is looked for anew at each launch.
const BIN: &str = "bin";
/// Marks that the server runs with a higher limit than its settings ask for.
pub const KEEPS_HIGHER_LIMITS: &str = "keeps-higher-limits";
/// A standby refuses to run with less of these than its data records. Each has its name in
/// `pg_controldata` beside it.
const LIMITS: [(&str, &str); 5] = [
    ("max_connections", "max_connections setting"),
    ("max_locks_per_transaction", "max_locks_per_xact setting"),
    ("max_prepared_transactions", "max_prepared_xacts setting"),
    ("max_wal_senders", "max_wal_senders setting"),
    ("max_worker_processes", "max_worker_processes setting"),
];

pub struct Server<'a> {
    pub spec: &'a Postgres,
    pub context: Context<'a>,
    pub folders: Folders<'a>,
}

impl<'a> Server<'a> {
    pub fn of(spec: &'a Postgres, context: Context<'a>) -> Result<Self, Failure> {
        let folders = Folders::of(spec, context);
        folders.account()?;
        Ok(Self { spec, context, folders })
    }

    pub fn draft(&self) -> Self {
        Self { folders: self.folders.draft(), ..*self }
    }

    /// Whether a server that Drover has started or adopted runs.
    pub fn is_running(&self) -> Result<bool, Failure> {
        Ok(matches!(process::presence(self.context, "postgres")?, Presence::Running))
    }

    pub fn ensure_port_is_free(&self) -> Result<(), Failure> {
        let address = SocketAddr::new(self.context.address(), self.spec.port());
        TcpListener::bind(address).map(drop).map_err(|error| {
            hard(format!("cannot listen on {address}: {error}; free the port, or change `port`"))
        })
    }

    /// Finds the programs for the data as it is now, and returns whether there is any.
    pub fn find_programs(&self) -> Result<bool, Failure> {
        let version = self.folders.version()?;
        let bin = programs::find(self.spec, self.context, version)?;
        self.context.state.write(BIN, &bin.to_string_lossy()).or_cannot("record the start")?;
        Ok(version.is_some())
    }

    /// One of PostgreSQL's programs, with its messages in English.
    pub fn command(&self, program: &str) -> Command {
        let bin = PathBuf::from(self.context.state.read(BIN).unwrap_or_default());
        let mut command = self.context.command(bin.join(program));
        command.env("LC_MESSAGES", "C").env("PGPASSFILE", self.folders.own.join(PASSWORDS));
        command
    }

    pub fn prepared(&self, mut command: Command, setup: Setup) -> Result<Launch, Failure> {
        let account = self.folders.account()?;
        if let Some(account) = &account {
            command.env("USER", &account.name).env("HOME", &account.home);
        }
        let program = std::path::Path::new(command.get_program()).file_name().unwrap_or_default();
        Ok(Launch {
            name: program.display().to_string(),
            command,
            setup: Setup { account, ..setup },
        })
    }

    /// Runs a program that must exit 0, and returns what it printed.
    pub fn run(&self, command: Command) -> Result<String, Failure> {
        let finished = self.prepared(command, self.context.setup()?)?.run(self.context)?;
        match finished.success(&self.context.task.secrets) {
            Ok(finished) => Ok(finished.stdout()),
            Err(mut failure) => {
                // These programs give the cause first, and then tell of their cleaning up.
                let marks = ["error: ", "ERROR: ", "FATAL: ", "PANIC: "];
                let is_cause = |line: &&str| marks.iter().any(|mark| line.contains(mark));
                if let Some(cause) = failure.stderr.lines().find(is_cause) {
                    failure.stderr = cause.to_owned();
                }
                Err(Failure { summary: failure.with_last_line(), stderr: String::new(), ..failure })
            }
        }
    }

    /// Runs one of PostgreSQL's programs on the data folder.
    pub fn run_on_data(
        &self,
        program: &str,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<String, Failure> {
        let mut command = self.command(program);
        command.args(arguments).arg("-D").arg(&self.folders.data);
        self.run(command)
    }

    /// Has PostgreSQL read its settings. It names the bad one first, and only sums up afterwards.
    pub fn check_settings(&self) -> Result<(), Failure> {
        let mut command = self.command("postgres");
        command.args(["-C", "port", "-D"]).arg(&self.folders.data);
        let finished = self.prepared(command, self.context.setup()?)?.run(self.context)?;
        finished.success(&self.context.task.secrets).map(drop).map_err(|failure| {
            let said = failure
                .stderr
                .lines()
                .next()
                .map(|line| line.split_once(":  ").map_or(line, |(_, text)| text));
            said.map_or(failure.clone(), |said| {
                fatal(format!("PostgreSQL rejects its settings: {said}"))
            })
        })
    }

    /// What `pg_controldata` says, by its labels.
    pub fn control_data(&self) -> Result<BTreeMap<String, String>, Failure> {
        let text = self.run_on_data("pg_controldata", &[] as &[&str])?;
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        Ok(pairs.map(|(label, value)| (label.to_owned(), value.trim().to_owned())).collect())
    }

    /// Runs the data as a standby that follows nobody, or notes that there is none.
    pub fn bring_up(&self) -> Result<(), Failure> {
        let folders = &self.folders;
        if folders.read(&folders.own.join(REWINDING))?.is_some() {
            folders.set_aside()?;
        }
        if self.find_programs()? {
            return self.launch_standby(None);
        }
        config::write_own_files(self)?;
        self.context.state.mark(EMPTY).or_cannot("record the start")
    }

    /// Brings back a server that an earlier action stopped and did not get to start again.
    pub fn ensure_up(&self) -> Result<(), Failure> {
        if self.is_running()? { self.await_ready() } else { self.bring_up() }
    }

    pub fn launch_standby(&self, upstream: Option<&str>) -> Result<(), Failure> {
        config::write(self)?;
        config::make_standby(self, upstream)?;
        self.folders.write(&self.folders.data.join(STANDBY), "")?;
        primary::remove_unused_placeholders(self)?;
        let control = self.control_data()?;
        let mut raised = Vec::new();
        for (name, label) in LIMITS {
            let number = |text: &str| text.trim().parse::<u32>().ok();
            let least = control.get(label).and_then(|text| number(text));
            let set = number(&self.run_on_data("postgres", &["-C", name])?);
            raised.extend(least.filter(|_| set < least).map(|least| format!("--{name}={least}")));
        }
        self.context.state.forget(KEEPS_HIGHER_LIMITS);
        if !raised.is_empty() {
            self.context.state.mark(KEEPS_HIGHER_LIMITS).or_cannot("record the start")?;
        }
        self.launch(&raised)
    }

    /// Starts the server as its files now say, and waits until it takes connections.
    pub fn launch(&self, options: &[String]) -> Result<(), Failure> {
        let context = self.context;
        // Children of an earlier server must not run beside a new one.
        if !context.family.is_known_to_be_empty() {
            context.family.kill(context.deadline)?;
        }
        self.folders.remove_stale_pid_file()?;
        let data = &self.folders.data;
        let mut command = self.command("postgres");
        command.env_remove("LC_MESSAGES").arg("-D").arg(data).args(options);
        // An adopted postgresql.conf may name the paths of another host.
        let paths =
            [("data_directory", ""), ("hba_file", "pg_hba.conf"), ("ident_file", "pg_ident.conf")];
        for (name, file) in paths {
            command.arg(format!("--{name}={}", data.join(file).display()));
        }
        process::spawn_main(context, self.prepared(command, context.leader_setup()?)?)?;
        context.state.forget(EMPTY);
        self.await_ready()
    }

    fn await_ready(&self) -> Result<(), Failure> {
        self.await_that("take connections", || {
            let own = process::main_process(self.context)?;
            let postmaster = self.folders.postmaster()?;
            Ok(postmaster.is_some_and(|found| found.is_ready && Some(found.process) == own))
        })
    }

    /// Waits for something of the server, and fails with the end of its log if it exits first.
    pub fn await_that(
        &self,
        what: &str,
        mut holds: impl FnMut() -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        let context = self.context;
        let mut pace = context.deadline.pace();
        loop {
            let held = holds();
            process::presence(context, "postgres")?.required().map_err(with_fatal_line)?;
            if held? {
                return Ok(());
            } else if context.is_cancelled() {
                return Err(cancelled());
            } else if !pace.again() {
                let summary = format!("postgres did not {what}: {}", context.deadline.timed_out());
                let stderr = context.log().tail(&context.task.secrets);
                return Err(Failure { stderr, ..Failure::new(summary) });
            }
        }
    }

    /// Has the server read its files again. A connection made afterwards sees them in force.
    pub fn signal_reload(&self) -> Result<(), Failure> {
        process::main_process(self.context)?.inspect(|postmaster| postmaster.signal(Signal::HUP));
        Ok(())
    }

    /// Stops the server, and fails unless nothing of it is left.
    pub fn stop(&self) -> Result<(), Failure> {
        shut_down(self.context)?;
        if self.is_running()? {
            return Err(Failure::new(format!("postgres {}", self.context.deadline.timed_out())));
        }
        if self.context.is_cancelled() {
            Err(cancelled())
        } else {
            self.context.family.kill(self.context.deadline)
        }
    }
}

/// A server logs why it exits, and then more lines of its shutdown.
fn with_fatal_line(failure: Failure) -> Failure {
    let mut lines = failure.stderr.lines().rev();
    match lines.find_map(|line| line.split_once("FATAL:  ").or(line.split_once("PANIC:  "))) {
        Some((_, cause)) => Failure { summary: format!("{}: {cause}", failure.summary), ..failure },
        None => failure,
    }
}

/// Asks for a fast shutdown, in which a primary first sends its replicas all that it has.
pub fn shut_down(context: Context) -> Result<(), Failure> {
    if context.is_cancelled() {
        return Err(cancelled());
    }
    process::main_process(context)?.inspect(|postmaster| postmaster.signal(Signal::INT));
    process::wait_for_main(context, context.deadline)
}
