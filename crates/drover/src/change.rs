//! Commands that change something: each submits a job and follows it.

use std::io::Write;
use std::time::Instant;

use drover_api::{Call, JOBS, LOCAL_STATUS, LOCAL_STOP, SPECS, ServiceQuery};

use drover_model::{
    Bookkeeping, Change, DiskTask, Error, ErrorKind, Operation, Ownership, Receipt, ServiceName,
    SnapshotAction, Span, Spec, Specs, State, Status, listed, printable, word,
};
use serde_json::json;

use crate::args::How;
use crate::follow::{self, verdict};
use crate::look::{POLL, within};
use crate::out::Failure;
use crate::{Session, planner, render};

fn question(operation: &Operation) -> Option<String> {
    match operation {
        Operation::Delete { specs } => {
            Some(format!("Delete {}? Services stop; their data stays.", listed(specs)))
        }
        Operation::Fence { host, confirm: false } => {
            Some(format!("Cut the power of {host}, with all that runs on it?"))
        }
        Operation::Fence { host, confirm: true } => Some(format!(
            "Is {host} really off? If it is not, its services will run twice and can destroy their data."
        )),
        Operation::Unprovision { services } | Operation::Purge { services } => {
            Some(format!("Stop {} and destroy the data for good?", listed(services)))
        }
        Operation::Reseed { service, host } => {
            Some(format!("Replace the data of {service} on {host} with a copy of the primary's?"))
        }
        Operation::Scale { service, replicas, purge: true } => Some(format!(
            "Destroy the data of the instances of {service} from number {replicas} up?"
        )),
        Operation::Move { service, to: Some(host), force: true, .. } => {
            Some(format!("Promote {service} on {host}? Whatever that copy lacks is lost."))
        }
        Operation::RollingHostOp { hosts, host_op } if !host_op.in_place => {
            let hosts = if hosts.is_empty() { "every host".into() } else { listed(hosts) };
            Some(format!(
                "Take the services off {hosts} in turn, and {}?",
                if host_op.reboot { "reboot" } else { "run the command" }
            ))
        }
        Operation::Host { host, change } => crate::fleet::question(host, change),
        Operation::Disk { host, task: DiskTask::Zap(disk) } => {
            Some(crate::disks::zap_question(host, disk))
        }
        Operation::Snapshot { id, action: SnapshotAction::Remove } => {
            Some(format!("Destroy {id} for good?"))
        }
        Operation::Rebalance { .. } => {
            Some("Make these moves? Each stops an instance for a moment.".to_owned())
        }
        Operation::Planner(Bookkeeping::Release { key }) => {
            Some(format!("Free all the room that {key} holds?"))
        }
        _ => None,
    }
}

pub fn ask(question: &str) -> Result<(), Error> {
    let _ = write!(std::io::stderr(), "{question} [y/N] ");
    match std::io::stdin().lines().next() {
        Some(Ok(answer)) if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) => Ok(()),
        Some(Ok(_)) => Err(ErrorKind::Refused.because("you said no; nothing was changed")),
        _ => {
            let _ = writeln!(std::io::stderr());
            Err(ErrorKind::BadInput
                .because("there was no answer; nothing was changed")
                .help("add --yes to go ahead without being asked"))
        }
    }
}

pub async fn submit(session: &Session, operation: Operation, how: &How) -> Result<Receipt, Error> {
    session.client.call(&Call::post(JOBS, &how.submission(operation))).await
}

fn question_of_pruning(Ownership { owner, prune, .. }: &Ownership) -> Option<String> {
    let list: String = prune.iter().map(|id| format!("  {id}\n")).collect();
    (!prune.is_empty()).then(|| format!("{owner} no longer gives these specs:\n{list}Delete them? Services stop; their data stays."))
}

/// The question to confirm if the specs would remove every resource from a stored service.
pub async fn question_of_apply(session: &Session, specs: &[Spec]) -> Result<Option<String>, Error> {
    let services = specs.iter().filter_map(|spec| match spec {
        Spec::Service(service) if service.resources.is_empty() => Some(service),
        _ => None,
    });
    let bare: Vec<_> = services.collect();
    if bare.is_empty() {
        return Ok(None);
    }
    let stored: Specs =
        session.fetch::<Vec<Spec>>(&Call::get(SPECS, &())).await?.into_iter().collect();
    let emptied = bare
        .iter()
        .filter(|new| stored.services.get(&new.name).is_some_and(|old| new.empties(old)));
    let names = listed(emptied.map(|service| &service.name));
    Ok((!names.is_empty()).then(|| {
        format!("A spec replaces the stored one whole. Stop and drop every resource of {names}?")
    }))
}

pub async fn change(session: &Session, operation: Operation, how: How) -> Result<(), Failure> {
    change_with(session, operation, how, json!({})).await
}

/// `answer` holds the JSON fields that the command has beyond those of every change.
pub async fn change_with(
    session: &Session,
    operation: Operation,
    how: How,
    answer: serde_json::Value,
) -> Result<(), Failure> {
    let question = match &operation {
        _ if !how.asks_first() => None,
        Operation::Apply { specs, ownership } => {
            let pruning = ownership.as_ref().and_then(question_of_pruning);
            pruning
                .into_iter()
                .chain(question_of_apply(session, specs).await?)
                .reduce(|one, other| one + "\n" + &other)
        }
        other => question(other),
    };
    if let Some(question) = question {
        confirm(session, &question, &how, submit(session, operation.clone(), &how.preview()))
            .await?;
    }
    let began = Instant::now();
    let receipt = answered(how.timeout, submit(session, operation, &how)).await?;
    see_through(session, receipt, &how, began, answer).await
}

/// Asks the question after a dry run, so that nobody confirms a change that would then be refused.
pub async fn confirm(
    session: &Session,
    question: &str,
    how: &How,
    dry_run: impl Future<Output = Result<Receipt, Error>>,
) -> Result<(), Failure> {
    if how.after.is_empty()
        && let Some(job) = dry_run.await?.job
    {
        follow::follow(session, job, how.timeout).await?;
    }
    Ok(ask(question)?)
}

/// Waits for the answer to a call that submits a job.
pub async fn answered<T>(
    timeout: Option<Span>,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    within(timeout, call).await.ok_or_else(|| {
        ErrorKind::Unavailable
            .because("the cluster did not answer in time")
            .help("the change may yet be stored; see `drover job ls`")
    })?
}

/// Follows the receipt's job and prints its outcome. The timeout counts from `began`.
pub async fn see_through(
    session: &Session,
    receipt: Receipt,
    how: &How,
    began: Instant,
    mut answer: serde_json::Value,
) -> Result<(), Failure> {
    let Receipt { job, mut changes, mut steps, machines, waits, unmet, forbidden } = receipt;
    let tell = |changes: &[Change]| {
        if !(session.out.json || how.dry_run) {
            session.out.show(&(), || render::changes(changes));
        }
    };
    tell(&changes);
    let left = how.timeout.map(|timeout| Span(timeout.0.saturating_sub(began.elapsed())));
    let job = match job {
        Some(id) if !how.follows() && !how.dry_run => Some(verdict(
            follow::until(session, id, left, |family| family.first().cloned()).await?,
        )?),
        Some(id) => Some(follow::follow(session, id, left).await?),
        None => None,
    };
    if !(unmet.is_empty() || how.dry_run || !how.follows()) {
        let help = "the specs are stored; mend them, go back with `drover rollback`, or go on with `drover clear`";
        return Err(ErrorKind::Failed.because(unmet.join("\n")).help(help).into());
    }
    // A job that had to wait was planned after its receipt, so the plan comes from the job.
    if let Some(job) = &job {
        steps = job.steps.clone();
        if changes.is_empty() {
            changes = job.changes.clone();
            tell(&changes);
        }
    }
    (answer["job"], answer["changes"], answer["steps"]) =
        (json!(job), json!(changes), json!(steps));
    let mut members = String::new();
    if !machines.is_empty() {
        answer["machines"] = json!(machines);
        members = planner::text(&machines);
    }
    if let Some(job) = job.filter(|_| !how.dry_run) {
        let waits = job.waits.iter().map(|why| format!(": {}", printable(why))).collect::<String>();
        session
            .out
            .show(&answer, || format!("{members}Job {} is {}{waits}.\n", job.id, word(&job.state)));
        return Ok(());
    }
    let planned = (0..steps.len()).map(|index| render::step(&steps, index) + "\n");
    let mut text = render::changes(&changes) + &planned.collect::<String>();
    let is_moot = steps.is_empty() && forbidden.is_some() && !changes.iter().any(Change::is_stored);
    let ending = if text.is_empty() || is_moot {
        "Nothing to change.\n"
    } else {
        "This is a plan; nothing was changed.\n"
    };
    if let Some(why) = waits {
        text += &format!("It would have to wait: {}.\n", printable(&why));
        answer["waits"] = json!(why);
    }
    if let Some(why) = forbidden.filter(|_| !is_moot) {
        text += &format!("This token could not apply it: {}.\n", printable(&why));
        answer["forbidden"] = json!(why);
    }
    session.out.show(&answer, || text + &members + ending);
    Ok(())
}

pub async fn stop_locally(session: &Session, service: ServiceName, how: How) -> Result<(), Error> {
    how.refuse_at()?;
    let look = Call::get(LOCAL_STATUS, &());
    let mut call = if how.dry_run {
        look.clone()
    } else {
        Call::post(LOCAL_STOP, &ServiceQuery { service: service.clone() })
    };
    let stopped = within(how.timeout, async {
        loop {
            let status: Status =
                session.client.call(&std::mem::replace(&mut call, look.clone())).await?;
            match status.services.into_iter().find(|here| here.name == service) {
                None if how.dry_run => {
                    return Err(
                        ErrorKind::Refused.because(format!("{service} does not run on this host"))
                    );
                }
                Some(here) if how.dry_run || how.detach => return Ok(here.state),
                Some(here) if here.state == State::Blocked => {
                    return Err(ErrorKind::Failed
                        .because(format!("{service} has not stopped: {}", here.reason)));
                }
                Some(here) if here.state != State::Stopped => tokio::time::sleep(POLL).await,
                _ => return Ok(State::Stopped),
            }
        }
    });
    let state = stopped
        .await
        .ok_or(ErrorKind::Failed.because(format!("{service} is still stopping")))??;
    session.out.show(&json!({"service": service, "state": state}), || if how.dry_run {format!("{service} would be stopped on this host.\n")} else {format!("{service} is {} on this host. Once the cluster learns of it, it stays stopped until started.\n", word(&state))});
    Ok(())
}
