//! Makes the record of a new job.

use drover_model::{
    Claim, Error, ErrorKind, EventKind, Job, JobId, JobOptions, JobState, LockLevel, Operation,
    OperationInfo, OperationKind, QueueState, Request, ServiceName, SpecId, Stage, Submission,
    listed, word,
};
use jiff::Timestamp;

use super::locks::wanted_by;
use super::timing::windows_of;
use crate::commit::{TxnBuilder, size_of};
use crate::ops::{LONGEST_REASON, ensure_no_upgrade, refused};
use crate::protocol::{Key, Record};
use crate::state::{ClusterState, OWN, latest_own};

const MOST_QUEUED: usize = 50_000;
const MOST_CHILDREN: usize = 200;
const DEEPEST: usize = 5;
pub const MOST_OBJECTS: usize = 100;
const LARGEST_PLAIN: usize = 64 << 10;

/// Builds a queued job that has no id yet.
fn job_for(state: &ClusterState, submission: &Submission, wall: Timestamp) -> Job {
    let operation = &submission.operation;
    let mut options = submission.options.clone();
    let parent = options
        .parent
        .and_then(|id| state.jobs.get(id))
        .filter(|job| job.state == JobState::Running);
    options.parent = parent.map(|job| job.id);
    if let Some(Job { options: inherited, .. }) = parent {
        options.priority =
            if options.priority == 0 { inherited.priority } else { options.priority };
        options.why = if options.why.is_empty() { inherited.why.clone() } else { options.why };
        options.accept_risk |= inherited.accept_risk;
    }
    let info = operation.info();
    let wants = wanted_by(state, &info);
    let OperationInfo { kind, mut objects, .. } = info;
    let bare = |id: &SpecId| id.to_string().split_once('/').map(|(_, name)| name.to_owned());
    let subject = match operation {
        Operation::Apply { .. } | Operation::Delete { .. } => listed(&objects),
        Operation::Lock { claims, .. } => listed(claims.iter().map(|claim| &claim.lock)),
        Operation::Procedure(procedure) => procedure.title.clone(),
        _ => listed(objects.iter().filter_map(bare)),
    };
    let is_private = matches!(
        operation,
        Operation::Apply { .. } | Operation::Invite { .. } | Operation::Join { .. }
    );
    let is_plain = !is_private && size_of(operation) <= LARGEST_PLAIN;
    objects.truncate(MOST_OBJECTS);
    Job {
        key: submission.key.clone(),
        operation: kind,
        who: submission.who.clone(),
        submitted: wall,
        stage: Stage::Checking,
        dry_run: submission.dry_run,
        request: is_plain.then(|| Request::Plain(operation.clone().into())),
        subject,
        options,
        objects,
        wants,
        ..Job::default()
    }
}

/// Builds the job for a client's submission, or refuses it. A retry becomes the request it repeats.
pub fn file(
    state: &ClusterState,
    submission: &mut Submission,
    wall: Timestamp,
) -> Result<Job, Error> {
    let bad = |why: String| Err(ErrorKind::BadInput.because(why));
    if let Operation::Retry { job } = submission.operation {
        let job = state.jobs.find(job)?;
        if !matches!(job.state, JobState::Failed | JobState::Cancelled) {
            return Err(refused(format!("job {} is {}", job.id, word(&job.state)))
                .help("only a job that failed or was cancelled is retried"));
        }
        let request = state
            .jobs
            .request(job)
            .filter(|_| !job.dry_run && job.operation != OperationKind::Lock);
        submission.operation = request.ok_or(
            refused(format!("job {} cannot be repeated, as its request is not kept", job.id))
                .help("run its command again"),
        )?;
        let own = &mut submission.options;
        own.priority = if own.priority == 0 { job.options.priority } else { own.priority };
        // Keep the version checks only for the same operation: a job that has stored its specs is
        // retried as a rollout, and has changed their versions.
        if submission.operation.kind() == job.operation {
            let given = std::mem::replace(&mut own.versions, job.options.versions.clone());
            own.versions.extend(given);
        }
        own.accept_risk |= job.options.accept_risk;
        own.why = if own.why.is_empty() { job.options.why.clone() } else { own.why.clone() };
    }
    if matches!(submission.operation, Operation::Upgrade { .. }) {
        ensure_no_upgrade(state.jobs.all())?;
    }
    submission.operation.respell_hosts(|| state.host_names())?;
    let job = job_for(state, submission, wall);
    let JobOptions { why, after, parent, .. } = &job.options;
    if job.key.starts_with(OWN) {
        return bad(format!("keys that begin with `{OWN}` are Drover's own"));
    } else if why.len() > LONGEST_REASON || why.contains('\0') {
        return bad(format!("a reason has at most {LONGEST_REASON} bytes, and no NUL"));
    } else if job.options.in_window && windows_of(&state.specs, &job).is_empty() {
        return Err(refused("there is no maintenance window to wait for")
            .help("add `maintenance_windows` to the Cluster spec, or to the service's"));
    } else if after.len() > MOST_OBJECTS {
        return bad(format!("a job comes after at most {MOST_OBJECTS} others"));
    }
    for earlier in after {
        let earlier = state.jobs.find(earlier.job)?;
        // A job outside the parent's children might wait for the parent, which would deadlock.
        if parent.is_some() && earlier.options.parent != *parent && !earlier.state.has_ended() {
            return bad(format!(
                "a child of job {} can only come after another of its children",
                listed(parent)
            ));
        }
    }
    let is_ordinary = !job.dry_run && !job.wants.claims.is_empty();
    match parent {
        Some(parent) if state.jobs.get(*parent).is_some_and(|job| job.ending.is_some()) => {
            Err(refused(format!("its parent, job {parent}, is ending")))
        }
        Some(_) if state.jobs.ancestors(&job).count() >= DEEPEST => {
            Err(refused(format!("jobs nest at most {DEEPEST} deep"))
                .help("does a hook run the command that it is attached to?"))
        }
        Some(parent) if state.jobs.live_children(*parent).count() >= MOST_CHILDREN => Err(refused(
            format!("job {parent} has {MOST_CHILDREN} unfinished children, which is the limit"),
        )),
        None if is_ordinary && state.head.queue == QueueState::Draining => {
            Err(refused("the queue is draining, and takes no new jobs")
                .help("`drover job resume` opens it"))
        }
        _ if is_ordinary && state.jobs.queued() >= MOST_QUEUED => {
            Err(refused(format!("{MOST_QUEUED} jobs are queued, which is the limit"))
                .help("`drover job locks` shows what they wait for"))
        }
        _ => Ok(job),
    }
}

/// Stores a new job under the next number.
pub fn enter(txn: &mut TxnBuilder<'_>, mut job: Job) -> JobId {
    txn.head.job += 1;
    job.id = JobId(txn.head.job);
    let what = format!("{} {}", job.operation, job.subject);
    let mut text = format!("{} asked for {} (job {})", job.who, what.trim_end(), job.id);
    if !job.options.why.is_empty() {
        text += &format!(": {}", job.options.why);
    }
    if !job.dry_run {
        txn.event(EventKind::JobSubmitted, None, services_of(&job), text);
    }
    txn.put(Key::Job(job.id), Record::Job(job.into()));
    JobId(txn.head.job)
}

/// Queues a job of Drover's own.
pub fn submit(
    txn: &mut TxnBuilder<'_>,
    state: &ClusterState,
    topic: &str,
    parent: Option<&Job>,
    operation: Operation,
) -> JobId {
    let who = parent.map_or("Drover".into(), |job| job.who.clone());
    let mut submission = Submission::new(format!("{OWN}{topic}"), who, operation);
    submission.options.parent = parent.map(|job| job.id);
    let request = Some(Request::Plain(submission.operation.clone().into()));
    enter(txn, Job { request, ..job_for(state, &submission, txn.wall) })
}

/// Whether Drover may submit its own job for the service: the queue is not draining, no job locks
/// the service exclusively, and the last job on this topic has ended.
pub fn may_submit_for(state: &ClusterState, service: &ServiceName, topic: &str) -> bool {
    let shared = Claim { lock: LockLevel::Service.lock(service), exclusive: false };
    state.head.queue != QueueState::Draining
        && state.jobs.holders.against(&shared).next().is_none()
        && latest_own(state, topic).is_none_or(|job| job.state.has_ended())
}

pub fn services_of(job: &Job) -> Vec<ServiceName> {
    job.objects.iter().filter_map(SpecId::service).cloned().collect()
}
