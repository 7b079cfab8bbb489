//! `drover ceph`, and cephadm's specs in `drover apply`.

use drover_ceph::{Answer, Drover};
use drover_daemon::OrCannot;
use drover_model::{Error, HostName, Operation, listed, printable};
use serde_json::{Value as Json, json};

use crate::args::{CephCommand, How};
use crate::change::{self, ask};
use crate::out::{Failure, cell, table_of};
use crate::{Session, disks, follow, render};

fn text_of(column: &str, value: &Json) -> String {
    match value {
        Json::Null | Json::Bool(false) => String::new(),
        Json::Bool(true) => "yes".into(),
        Json::String(text) => text.clone(),
        Json::Array(all) => {
            all.iter().map(|value| text_of(column, value)).collect::<Vec<_>>().join(",")
        }
        other => {
            other.as_u64().filter(|_| column == "memory").map_or(other.to_string(), disks::size)
        }
    }
}

pub async fn with_ceph<T: Send + 'static>(
    session: &Session,
    host: Option<HostName>,
    work: impl FnOnce(&Drover) -> T + Send + 'static,
) -> Result<T, Error> {
    let drover =
        Drover { client: session.client.clone(), runtime: tokio::runtime::Handle::current(), host };
    tokio::task::spawn_blocking(move || work(&drover)).await.or_cannot("work it out")
}

pub async fn ceph(
    session: &Session,
    host: Option<HostName>,
    command: CephCommand,
    how: How,
) -> Result<(), Failure> {
    match command {
        CephCommand::Internal(internal) => std::process::exit(
            with_ceph(session, host, |drover| internal.run(drover)).await?.into(),
        ),
        CephCommand::Request(request) => {
            let answer = with_ceph(session, host, |drover| request.answer(drover)).await??;
            carry_out(session, answer, how).await
        }
    }
}

pub async fn carry_out(session: &Session, answer: Answer, how: How) -> Result<(), Failure> {
    how.refuse_at()?;
    let Answer { mut text, data, columns, question, first, then } = answer;
    if first.is_empty() && then.is_empty() && !how.dry_run {
        let row =
            |row: &Json| columns.iter().map(|column| cell(text_of(column, &row[column]))).collect();
        let headings = columns.iter().map(|column| column.to_uppercase()).collect::<Vec<_>>();
        session.out.show(&data, || match data.as_array().filter(|_| !columns.is_empty()) {
            Some(rows) => table_of(&headings, rows.iter().map(row)),
            None => lines(&text),
        });
        return Ok(());
    }
    if let Some(question) = question.filter(|_| !how.yes && !how.dry_run) {
        ask(&printable(&question))?;
    }
    if !how.dry_run && !session.out.json {
        session.out.show(&(), || lines(&std::mem::take(&mut text)));
    }
    let mut jobs = Vec::new();
    let mut steps = Vec::new();
    let waited = first.len();
    for (index, operation) in first.into_iter().chain(then).enumerate() {
        // A dry run skips storing records, which only serve the steps that follow.
        if how.dry_run && !matches!(operation, Operation::Procedure(_)) {
            continue;
        }
        let key = how.key.as_ref().map(|key| format!("{key}.{index}"));
        let receipt = change::submit(session, operation, &How { key, ..how.clone() }).await?;
        steps.extend(receipt.steps);
        match receipt.job {
            Some(id) if index < waited => _ = follow::follow(session, id, how.timeout).await?,
            job => jobs.extend(job),
        }
    }
    for id in jobs.iter().filter(|_| !how.detach) {
        follow::follow(session, *id, how.timeout).await?;
    }
    session.out.show(&json!({"jobs": jobs, "steps": steps, "data": data}), || match how.dry_run {
        true => {
            let planned: String =
                (0..steps.len()).map(|index| render::step(&steps, index) + "\n").collect();
            let plan = if planned.is_empty() { lines(&text) } else { planned };
            plan + "This is a plan; nothing was changed.\n"
        }
        false if how.detach && !jobs.is_empty() => {
            format!("`drover job wait` follows: {}.\n", listed(&jobs))
        }
        false => "Done.\n".into(),
    });
    Ok(())
}

fn lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}
