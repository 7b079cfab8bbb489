//! How any change is filed as a job, and the commands about jobs and locks.

use clap::{Args, Subcommand};
use drover_model::{
    Error, ErrorKind, HostName, HostOp, JobId, JobOptions, JobState, Lock, Operation, Prerequisite,
    Span, Submission,
};

use super::times::{self, At};
use super::word;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Job options")]
pub struct How {
    /// Show what would happen, run only the checks and pre-hooks, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return once the job is stored
    #[arg(long)]
    pub detach: bool,
    /// Stop waiting after this long; the job goes on
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,
    /// Ask no question
    #[arg(short, long)]
    pub yes: bool,
    /// The reason, which is recorded and shown
    #[arg(long, value_name = "TEXT")]
    pub why: Option<String>,
    /// Tell hooks and ok_to_stop commands that you accept the risk. Ceph's gate then lets the job pass
    #[arg(long)]
    pub accept_risk: bool,
    /// Among queued jobs the higher starts first: a number, low (-10), normal (0) or high (10)
    #[arg(long, value_parser = priority, allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Start once that job is done; or JOB:failed, JOB:cancelled, JOB:any. May be repeated
    #[arg(long, value_name = "JOB[:END]", value_parser = prerequisite)]
    pub after: Vec<Prerequisite>,
    /// Start no earlier than this, and return at once: 2h, 02:30, "2027-03-01 02:30", or window for the next maintenance window
    #[arg(long, value_name = "TIME", value_parser = times::at)]
    pub at: Option<At>,
    /// Fail if the job still waits for its locks this long after it was due
    #[arg(long, value_name = "TIME")]
    pub lock_timeout: Option<Span>,
    /// Running a command again with the same key gives the same job
    #[arg(long = "key", id = "job_key", value_name = "TEXT")]
    pub key: Option<String>,
    /// Only if that spec still has the version that `export SPEC` showed. May be repeated
    #[arg(long, value_name = "SPEC=VERSION", value_parser = version)]
    pub if_version: Vec<(String, String)>,
}

fn version(text: &str) -> Result<(String, String), String> {
    let (spec, version) = text.split_once('=').ok_or("write it like service/db=VERSION")?;
    spec.parse::<drover_model::SpecId>().map(|id| (id.to_string(), version.into()))
}

impl How {
    pub fn submission(&self, operation: Operation) -> Submission {
        Submission {
            dry_run: self.dry_run,
            options: self.options(),
            ..Submission::new(self.job_key(), String::new(), operation)
        }
    }

    pub fn job_key(&self) -> String {
        self.key.clone().unwrap_or_else(drover_daemon::random_id)
    }

    pub fn options(&self) -> JobOptions {
        JobOptions {
            why: self.why.clone().unwrap_or_default(),
            priority: self.priority.unwrap_or(0),
            after: self.after.clone(),
            // Hooks and `drover lock` set it.
            parent: std::env::var("DROVER_JOB").ok().and_then(|text| job(&text).ok()),
            versions: self.if_version.iter().cloned().collect(),
            accept_risk: self.accept_risk,
            at: if let Some(At::Time(time)) = self.at { Some(time) } else { None },
            in_window: self.at == Some(At::Window),
            lock_timeout: self.lock_timeout,
        }
    }

    /// Whether the command waits for its job. With `--at` it does so only if given a `--timeout`.
    pub fn follows(&self) -> bool {
        !self.detach && (self.at.is_none() || self.timeout.is_some())
    }

    /// For a command that is not one job, and so would act at once.
    pub fn refuse_at(&self) -> Result<(), Error> {
        let error = ErrorKind::BadInput.because("this command cannot wait for a time");
        self.at
            .map_or(Ok(()), |_| Err(error.help("nothing was changed; run it then, without --at")))
    }

    /// Whether a risky change needs the user's word.
    pub fn asks_first(&self) -> bool {
        !self.yes && !self.dry_run
    }

    /// The dry run that comes before such a question.
    pub fn preview(&self) -> Self {
        Self { dry_run: true, key: None, ..self.clone() }
    }
}

#[derive(Args)]
pub struct OnJob {
    /// The job's number
    #[arg(value_parser = job)]
    pub id: JobId,
}

#[derive(Args)]
pub struct JobOrQueue {
    /// The job's number [default: the whole queue]
    #[arg(value_parser = job)]
    pub id: Option<JobId>,
    #[command(flatten)]
    pub how: How,
}

#[derive(Subcommand)]
pub enum JobCommand {
    /// List jobs, oldest first
    Ls {
        /// Only those in this state: queued, running, done, failed or cancelled. May be repeated
        #[arg(long, value_parser = word::<JobState>, value_delimiter = ',')]
        state: Vec<JobState>,
    },
    /// Show a job: who asked and why, its locks, its steps and its log
    Show(OnJob),
    /// Print each change of a job until it ends, or of all jobs until interrupted
    Watch {
        /// The job's number [default: all]
        #[arg(value_parser = job)]
        id: Option<JobId>,
    },
    /// Show a job's steps until it ends, and exit as it did
    Wait {
        #[command(flatten)]
        on: OnJob,
        /// Stop waiting after this long
        #[arg(long, value_name = "TIME")]
        timeout: Option<Span>,
    },
    /// End a job and its children, and take back what they have not begun
    Cancel {
        #[command(flatten)]
        on: OnJob,
        #[command(flatten)]
        how: How,
    },
    /// Ask again for what a failed or cancelled job was asked
    Retry {
        #[command(flatten)]
        on: OnJob,
        #[command(flatten)]
        how: How,
    },
    /// Change the priority of a queued job
    Priority {
        #[command(flatten)]
        on: OnJob,
        /// A number, low (-10), normal (0) or high (10)
        #[arg(value_parser = priority, allow_negative_numbers = true, value_name = "PRIORITY")]
        to: i32,
        #[arg(short, long, hide = true)]
        yes: bool,
    },
    /// Start no queued job; or let one rollout, upgrade or reboot begin nothing new
    Pause(JobOrQueue),
    /// End a pause or a drain
    Resume(JobOrQueue),
    /// Take no new jobs, and wait for those that there are
    Drain(How),
    /// Show who holds each lock, and who waits for it
    Locks,
}

#[derive(Args)]
pub struct Locking {
    /// A word of your own, `cluster`, service/NAME, host/NAME, volume/NAME or network/ADDRESS
    #[arg(required = true)]
    pub locks: Vec<Lock>,
    /// Exclude only those who want the locks alone
    #[arg(long)]
    pub shared: bool,
    /// Take whichever of the named hosts are free, but at least so many; DROVER_LOCKS names them
    #[arg(long, value_name = "N")]
    pub at_least: Option<usize>,
    /// How long the locks outlast this program if it dies
    #[arg(long, value_name = "TIME", default_value = "15s")]
    pub ttl: Span,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    pub how: How,
}

#[derive(Args)]
pub struct Touring {
    /// The hosts [default: all]
    hosts: Vec<HostName>,
    /// The most hosts at once [default: 1, or with --by 100]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// Take only hosts of one such domain at once, such as `rack`
    #[arg(long, value_name = "LEVEL")]
    by: Option<String>,
    /// Go on although a service falls below its minimum, or its ok_to_stop refuses
    #[arg(long)]
    force: bool,
    /// How long to wait for the command, for a host's return, or at a closed gate
    #[arg(long, value_name = "TIME", default_value = "30m")]
    deadline: Span,
    /// The program and its arguments; a reboot otherwise uses the cluster's `reboot_command`
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    how: How,
}

impl Touring {
    pub fn of(self, reboot: bool, in_place: bool) -> (Operation, How) {
        let Self { hosts, batch, by, force, deadline, command, how } = self;
        let batch = batch.unwrap_or(if by.is_some() { 100 } else { 1 });
        (
            Operation::RollingHostOp {
                hosts,
                host_op: HostOp { command, reboot, in_place, batch, by, force, deadline },
            },
            how,
        )
    }
}

fn job(text: &str) -> Result<JobId, String> {
    text.parse().map(JobId).map_err(|_| "a job is a number, as in `drover job ls`".into())
}

fn priority(text: &str) -> Result<i32, String> {
    match text {
        "low" => Ok(-10),
        "normal" => Ok(0),
        "high" => Ok(10),
        number => number.parse().map_err(|_| "write a whole number, low, normal or high".into()),
    }
}

fn prerequisite(text: &str) -> Result<Prerequisite, String> {
    use JobState::{Cancelled, Done, Failed};
    let (id, ends) = text.split_once(':').unwrap_or((text, "done"));
    let end = |text| {
        word(text)
            .ok()
            .filter(|job_state: &JobState| job_state.has_ended())
            .ok_or("a job ends as done, failed, cancelled or any")
    };
    let ends = if ends == "any" {
        vec![Done, Failed, Cancelled]
    } else {
        ends.split(',').map(end).collect::<Result<_, _>>()?
    };
    Ok(Prerequisite { job: job(id)?, ends })
}
