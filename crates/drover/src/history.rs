//! Lists a service's revisions, and shows how two differ.

use drover_api::{Call, HISTORY, ServiceQuery};
use drover_model::{Authorship, Error, ErrorKind, ServiceName, ServiceRevision, Spec, to_yaml};
use serde_json::json;
use similar::TextDiff;

use crate::out::{BAD, GOOD, cell, styled, table};
use crate::{Session, render};

fn yaml(revision: &ServiceRevision) -> String {
    let configs = revision.configs.iter().cloned().map(Spec::Config);
    let specs: Vec<_> =
        [Spec::Service(revision.service.clone())].into_iter().chain(configs).collect();
    let secrets =
        revision.secrets.iter().map(|(key, number)| format!("# secret {key}: value {number}\n"));
    to_yaml(&specs) + &secrets.collect::<String>()
}

async fn revisions(session: &Session, service: ServiceName) -> Result<Vec<ServiceRevision>, Error> {
    session.fetch(&Call::get(HISTORY, &ServiceQuery { service })).await
}

pub async fn history(session: &Session, service: ServiceName) -> Result<(), Error> {
    let revisions = revisions(session, service).await?;
    let row = |revision: &ServiceRevision| {
        let made = |show: fn(&Authorship) -> String| {
            cell(revision.made.as_ref().map(show).unwrap_or_default())
        };
        let state = match (
            revisions.last().is_some_and(|last| last.number == revision.number),
            revision.sound,
        ) {
            (true, true) => styled("current", GOOD),
            (true, false) => styled("current, not rolled out", BAD),
            (false, true) => cell("sound"),
            (false, false) => styled("unsound", BAD),
        };
        let irreversible =
            cell(if revision.service.rollout.irreversible { "irreversible" } else { "" });
        [
            cell(revision.number),
            state,
            made(|authorship| render::time(authorship.time)),
            made(|authorship| authorship.who.clone()),
            made(|authorship| authorship.operation.to_string()),
            made(|authorship| authorship.why.clone()),
            irreversible,
        ]
    };
    session.out.show(&revisions, || {
        table(
            ["REVISION", "STATE", "MADE", "BY", "OPERATION", "WHY", "NOTE"],
            revisions.iter().map(row),
        )
    });
    Ok(())
}

pub async fn diff(
    session: &Session,
    service: ServiceName,
    from: Option<u32>,
    to: Option<u32>,
) -> Result<(), Error> {
    let revisions = revisions(session, service.clone()).await?;
    let find = |number: Option<u32>, back: usize| {
        let found = match number {
            Some(number) => revisions.iter().find(|revision| revision.number == number),
            None => revisions.iter().rev().nth(back),
        };
        let which = number.map_or("earlier revision".into(), |number| format!("revision {number}"));
        found.ok_or(
            ErrorKind::BadInput
                .because(format!("{service} has no {which}"))
                .or_see(&format!("drover history {service}")),
        )
    };
    let from = find(from, 1)?;
    let to = find(to, 0)?;
    let [old, new] = [from, to].map(yaml);
    let [old_name, new_name] =
        [from, to].map(|revision| format!("{service}, revision {}", revision.number));
    let diff =
        TextDiff::from_lines(&old, &new).unified_diff().header(&old_name, &new_name).to_string();
    session.out.show(&json!({"from": from, "to": to, "diff": diff}), || {
        diff.lines().map(render::diff_line).collect()
    });
    Ok(())
}
