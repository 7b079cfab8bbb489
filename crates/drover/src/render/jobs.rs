//! Jobs and locks as text for a person.

use drover_model::{
    Claim, Contention, Job, JobId, JobOptions, JobState, LockUse, Note, QueueState, Span, Step,
    StepWork, listed, printable, word,
};
use jiff::Timestamp;

use super::{changes, time};
use crate::out::{BAD, BUSY, FAINT, GOOD, cell, styled, table};

pub fn step(steps: &[Step], index: usize) -> String {
    format!(
        "{FAINT}[{}/{}]{FAINT:#} {}",
        index + 1,
        steps.len(),
        printable(&steps[index].to_string())
    )
}

fn lines(text: &str) -> String {
    text.lines()
        .map(|line| printable(&line.replace('\t', "    ")))
        .collect::<Vec<_>>()
        .join("\n        ")
}

pub fn note(note: &Note) -> String {
    let mark = if note.warning { format!("{BUSY}warning:{BUSY:#} ") } else { String::new() };
    format!("      {mark}{}", lines(&note.text))
}

pub fn job_state(job: &Job) -> String {
    match job.ending {
        Some(JobState::Cancelled) => "being cancelled".into(),
        _ if job.paused => "paused".into(),
        _ => word(&job.state),
    }
}

pub fn blockers(job: &Job) -> impl Iterator<Item = String> {
    job.work.blocked.values().map(|blocker| {
        let age = Timestamp::now().duration_since(blocker.since).as_secs().max(0);
        format!("held up for {}: {}", Span::seconds(age as u64), blocker.why)
    })
}

/// What the job is doing, or why it ended.
fn detail(job: &Job) -> String {
    let doing = job.step().map(|step| format!("{}/{} {step}", job.done + 1, job.steps.len()));
    let text = blockers(job).next().or(job.error.clone()).or(job.waits.clone()).or(doing);
    text.unwrap_or_default().replace('\n', "; ")
}

pub fn job_line(job: &Job) -> String {
    let steady = Job { work: StepWork::default(), ..job.clone() };
    let line = format!("{} is {}: {}", job.title(), job_state(job), detail(&steady));
    printable(line.trim_end_matches([':', ' '])) + "\n"
}

pub fn jobs(jobs: &[Job]) -> String {
    let row = |job: &Job| {
        let style = match job.state {
            JobState::Queued | JobState::Running => BUSY,
            JobState::Done => GOOD,
            JobState::Failed | JobState::Cancelled => BAD,
        };
        let priority = Some(job.options.priority).filter(|priority| *priority != 0);
        let operation = format!("{}{}", job.operation, if job.dry_run { " (dry run)" } else { "" });
        let detail: String = detail(job).chars().take(200).collect();
        [
            cell(job.id),
            cell(listed(job.options.parent)),
            cell(time(job.submitted)),
            cell(&job.who),
            cell(operation),
            cell(&job.subject),
            cell(listed(priority)),
            styled(job_state(job), style),
            cell(detail),
        ]
    };
    table(
        ["ID", "PARENT", "SUBMITTED", "BY", "OPERATION", "SUBJECT", "PRIORITY", "STATE", "DETAIL"],
        jobs.iter().map(row),
    )
}

pub fn job(job: &Job, children: &[Job]) -> String {
    let JobOptions { why, priority, after, parent, .. } = &job.options;
    let mode =
        |claim: &Claim| format!("{}{}", claim.lock, if claim.exclusive { "" } else { " (shared)" });
    let facts = [
        (
            "operation",
            format!(
                "{} {}{}",
                job.operation,
                job.subject,
                if job.dry_run { " (dry run)" } else { "" }
            ),
        ),
        ("asked", format!("by {} at {}", job.who, time(job.submitted))),
        ("why", why.clone()),
        ("priority", priority.to_string()),
        ("parent", listed(parent)),
        ("after", listed(after.iter().map(|prerequisite| prerequisite.job))),
        ("due", job.options.at.map(time).unwrap_or_default()),
        ("waits", job.waits.clone().unwrap_or_default()),
        ("locks", listed(job.locks.iter().map(mode))),
        ("room on", listed(job.reserved.keys())),
        ("gates", blockers(job).collect::<Vec<_>>().join("\n")),
        ("error", job.error.clone().unwrap_or_default()),
    ];
    let mut text = format!("Job {} is {}.\n", job.id, job_state(job));
    text.extend(
        facts
            .iter()
            .filter(|entry| !entry.1.is_empty())
            .map(|(name, text)| format!("  {FAINT}{name:9}{FAINT:#}  {}\n", lines(text))),
    );
    text += &changes(&job.changes);
    for index in 0..job.steps.len() {
        let (style, state) = match index.cmp(&job.done) {
            std::cmp::Ordering::Less => (GOOD, "done".into()),
            std::cmp::Ordering::Equal if job.step().is_some() || job.error.is_some() => {
                (BUSY, word(&job.state))
            }
            _ => (FAINT, if job.state.has_ended() { "not run" } else { "to come" }.into()),
        };
        text += &format!("{}  {style}({state}){style:#}\n", step(&job.steps, index));
        text.extend(
            job.log.iter().filter(|note| note.step == index).map(|other| note(other) + "\n"),
        );
    }
    if children.is_empty() { text } else { format!("{text}\n{}", jobs(children)) }
}

pub fn locks(Contention { queue, locks }: &Contention, jobs: &[Job]) -> String {
    let name = |id: &JobId| match jobs.binary_search_by_key(id, |job| job.id) {
        Ok(at) => format!("{id} ({})", jobs[at].operation),
        Err(_) => id.to_string(),
    };
    let row = |lock_use: &LockUse| {
        let mode = if lock_use.holders.is_empty() {
            "free"
        } else if lock_use.exclusive {
            "exclusive"
        } else {
            "shared"
        };
        [
            cell(&lock_use.lock),
            cell(mode),
            cell(listed(lock_use.holders.iter().map(name))),
            cell(listed(lock_use.waiters.iter().map(name))),
        ]
    };
    let text = if locks.is_empty() {
        "No lock is held.\n".into()
    } else {
        table(["LOCK", "MODE", "HELD BY", "WAITING"], locks.iter().map(row))
    };
    if *queue == QueueState::Open { text } else { format!("{text}The queue is {}.\n", word(queue)) }
}
