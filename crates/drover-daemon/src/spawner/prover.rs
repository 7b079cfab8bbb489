//! Runs `prove` in a process of its own.
//!
//! Invariant: it takes only the processor time that nothing else wants, gives all of its memory
//! back, and cannot take the daemon down with it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use drover_model::Error;
use drover_sim::{Inquiry, Subject, Verdict};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::io::AsyncWriteExt;

use crate::errors::OrCannot;

/// The `argv[0]` under which this program is that process.
pub const PROVER_PROGRAM: &str = "drover-prove";
/// The simulator looks at its time limit only between cases.
const OVERTIME: Duration = Duration::from_secs(120);
const LOWEST_PRIORITY: i32 = 19;
/// Each thread has its own copies of the cluster.
const MOST_THREADS: usize = 4;

/// Dropping the future kills the process.
pub async fn run(subject: Subject, inquiry: Inquiry) -> Result<Verdict, Error> {
    let allowed = inquiry.time_limit.0.saturating_mul(2).saturating_add(inquiry.random.0);
    let ask = async {
        let question =
            tokio::task::spawn_blocking(move || serde_json::to_vec(&(subject, inquiry))).await??;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0(PROVER_PROGRAM).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(&question).await?;
        }
        let answer = child.wait_with_output().await?;
        if !answer.status.success() {
            return Err(std::io::Error::other(format!(
                "{PROVER_PROGRAM} ended with {}",
                answer.status
            )));
        }
        Ok(serde_json::from_slice::<Result<Verdict, Error>>(&answer.stdout)?)
    };
    let in_time = tokio::time::timeout(allowed.saturating_add(OVERTIME), ask).await;
    in_time
        .unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()))
        .or_cannot("run the simulator")?
}

/// The body of the `drover-prove` process.
pub fn serve_prover() -> Option<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).ok()?;
    rustix::process::setpriority_process(None, LOWEST_PRIORITY).ok()?;
    // If memory runs out, the kernel is to kill this before any service.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let (subject, inquiry): (Subject, Inquiry) =
        serde_json::from_reader(std::io::stdin().lock()).ok()?;
    let began = Instant::now();
    let threads = std::thread::available_parallelism().map_or(1, |all| all.get().min(MOST_THREADS));
    let verdict = drover_sim::prove(&subject, &inquiry, threads, &|| began.elapsed());
    println!("{}", serde_json::to_string(&verdict).ok()?);
    Some(())
}
