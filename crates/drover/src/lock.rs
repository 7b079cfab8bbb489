//! Runs a command under cluster-wide locks.
//!
//! Invariant: the command is dead before the cluster could give its locks to another.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use drover_daemon::OrCannot;
use drover_model::{
    Claim, Error, ErrorKind, HostName, Job, JobId, Lock, LockLevel, Operation, Receipt, Span,
    Steering, Step,
};
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::args::{How, Locking};
use crate::follow::{self, Trail, verdict};
use crate::out::Failure;
use crate::{Session, change};

type Signals = [tokio::signal::unix::Signal; 2];

async fn interrupted([first, second]: &mut Signals) {
    tokio::select! { _ = first.recv() => {}, _ = second.recv() => {} }
}

/// Whether `held` covers `asked`. A host's lock is held under its own name, but may be asked for
/// under another.
fn grants(held: &Lock, asked: &Lock) -> bool {
    held.covers(asked)
        || ([held.level, asked.level] == [LockLevel::Host; 2]
            && held.name.parse().is_ok_and(|host: HostName| host.answers_to(&asked.name)))
}

pub async fn lock(session: &Session, locking: Locking) -> Result<(), Failure> {
    let Locking { locks, shared, at_least, ttl, command, how } = locking;
    let claims =
        locks.iter().map(|lock| Claim { lock: lock.clone(), exclusive: !shared }).collect();
    let operation = Operation::Lock { claims, least: at_least, ttl };
    if how.dry_run {
        return change::change(session, operation, how).await;
    } else if how.detach || how.key.is_some() {
        return Err(ErrorKind::BadInput
            .because("a lock lasts as long as its command, so it takes no --detach or --key")
            .into());
    }
    let handle = |kind| signal(kind).or_cannot("handle signals");
    let mut signals = [handle(SignalKind::interrupt())?, handle(SignalKind::terminate())?];
    let Receipt { job, changes, .. } = change::submit(session, operation, &how).await?;
    let id = job.ok_or(ErrorKind::Failed.because("no job was made"))?;
    changes
        .iter()
        .for_each(|change| session.out.note(format!("warning: {}", change.effects.join("; "))));
    let ended = async {
        let job = tokio::select! {
            job = acquire(session, id, how.timeout) => job?,
            () = interrupted(&mut signals) => return Err(ErrorKind::Failed.because("interrupted; the command was not run").into()),
        };
        let held =
            locks.iter().filter(|lock| job.locks.iter().any(|claim| grants(&claim.lock, lock)));
        let held = held.map(Lock::to_string).collect::<Vec<_>>().join(" ");
        let mut program = Command::new(&command[0]);
        program
            .args(&command[1..])
            .env("DROVER_JOB", id.to_string())
            .env("DROVER_LOCKS", held)
            .env("DROVER_DIR", &session.client.dir)
            .envs(session.context.iter().map(|text| ("DROVER_CONTEXT", text)));
        Ok::<_, Failure>(run_held(session, id, ttl, program, &mut signals).await?)
    };
    let ended = ended.await;
    // If the release does not arrive, the locks expire by themselves.
    let _ = timeout_at(Instant::now() + ttl.0, tell(session, id, Steering::Release)).await;
    let status = ended?;
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

async fn tell(session: &Session, job: JobId, steering: Steering) -> Result<Receipt, Error> {
    change::submit(session, Operation::Steer { job, steering }, &How::default()).await
}

async fn acquire(session: &Session, id: JobId, timeout: Option<Span>) -> Result<Job, Failure> {
    let mut trail = Trail::default();
    let began = Instant::now();
    let settled = |family: &[Job]| {
        let job = family.first()?;
        let is_held = matches!(job.step(), Some(Step::Hold { .. }));
        if !is_held {
            trail.news(family).into_iter().for_each(|line| session.out.note(line));
        }
        let is_late = job.waits.is_some() && timeout.is_some_and(|span| began.elapsed() >= span.0);
        (is_held || is_late || job.state.has_ended()).then(|| job.clone())
    };
    let job = verdict(follow::until(session, id, None, settled).await?)?;
    match &job.waits {
        Some(why) => Err(ErrorKind::Refused
            .because(format!("the lock is not free: {why}"))
            .help("the command was not run")
            .into()),
        None => Ok(job),
    }
}

async fn run_held(
    session: &Session,
    id: JobId,
    ttl: Span,
    mut program: Command,
    signals: &mut Signals,
) -> Result<ExitStatus, Error> {
    // This is safe, as the cluster counts the TTL from later, when it stores the renewal.
    let mut renewed = Instant::now();
    tell(session, id, Steering::Renew(1)).await?;
    if renewed.elapsed() > ttl.0 / 2 {
        return Err(ErrorKind::Unavailable
            .because("the cluster is too slow for this --ttl; the command was not run"));
    }
    set_child_subreaper(Some(getpid())).or_cannot("adopt orphans")?;
    drover_host::tie(&mut program);
    let name = program.get_program().display().to_string();
    let spawned = tokio::process::Command::from(program).spawn();
    let mut child = spawned
        .map_err(|error| ErrorKind::BadInput.because(format!("cannot run {name}: {error}")))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    let terminate = || pid.into_iter().for_each(|pid| _ = kill_process(pid, Signal::TERM));
    let lost = {
        let keep = async {
            for number in 2.. {
                sleep(ttl.0 / 10).await;
                let sent = Instant::now();
                match timeout_at(
                    renewed + ttl.0 * 7 / 10,
                    tell(session, id, Steering::Renew(number)),
                )
                .await
                {
                    Ok(Ok(_)) => renewed = sent,
                    Ok(Err(error))
                        if error.kind == ErrorKind::Unavailable
                            && renewed.elapsed() < ttl.0 * 6 / 10 => {}
                    Ok(Err(error)) => return error.message,
                    Err(_) => break,
                }
            }
            "the cluster does not answer".to_owned()
        };
        tokio::pin!(keep);
        loop {
            tokio::select! {
                status = child.wait() => return status.or_cannot("wait for the command"),
                () = interrupted(signals) => terminate(),
                why = &mut keep => break why,
            }
        }
    };
    terminate();
    tokio::select! { _ = child.wait() => {}, () = sleep_until(renewed + ttl.0 * 9 / 10) => {} }
    drover_host::kill_descendants();
    Err(ErrorKind::Failed.because(format!("the lock is lost, and {name} was ended: {lost}")))
}
