//! The routes that submit jobs.

use std::collections::BTreeMap;

use drover_api::{Application, Titled};
use drover_core::Inspector;
use drover_model::*;
use serde::de::IgnoredAny;

use super::gate::forbidden;
use super::{Asked, Body, Refusal, Reply, no_store, parse, reply};
use crate::OrCannot;
use crate::crypto::digest;

/// A misspelt `dry_run` must not make the real change. The socket has always let such keys pass.
fn ensure_known_keys(asked: &Asked, body: &Body) -> Result<(), Error> {
    let known = [
        "key",
        "who",
        "dry_run",
        "operation",
        "text",
        "why",
        "priority",
        "after",
        "parent",
        "versions",
        "accept_risk",
    ];
    let bytes = body.as_ref().ok().filter(|_| asked.bearer.is_some());
    let keys: BTreeMap<String, IgnoredAny> =
        bytes.and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default();
    match keys.keys().find(|it| !known.contains(&it.as_str())) {
        Some(key) => Err(Error::unknown("key", key, known).or_see("drover schema api")),
        None => Ok(()),
    }
}

pub async fn submit(asked: Asked, body: Body) -> Reply {
    ensure_known_keys(&asked, &body)?;
    asked
        .file(tokio::task::spawn_blocking(|| parse(body)).await.or_cannot("read the request")??)
        .await
}

pub async fn apply(asked: Asked, body: Body) -> Reply {
    ensure_known_keys(&asked, &body)?;
    let read = || {
        let Application { text, key, dry_run, filing } = parse(body)?;
        let specs = load(&[Source { name: "text".into(), bytes: text.into() }])
            .map_err(|all| {
                let each =
                    all.iter().map(|it| format!("line {}: {}; {}", it.line, it.message, it.help));
                ErrorKind::BadInput
                    .because(each.collect::<Vec<_>>().join("\n"))
                    .help("nothing was changed")
            })?
            .specs;
        Ok::<_, Refusal>(Submission {
            dry_run,
            filing,
            ..Submission::new(key, String::new(), Operation::Apply { specs })
        })
    };
    asked.file(tokio::task::spawn_blocking(read).await.or_cannot("read the request")??).await
}

impl Asked {
    async fn file(&self, mut submission: Submission) -> Reply {
        if !(1..=200).contains(&submission.key.len()) {
            return Err(ErrorKind::BadInput
                .because("a submission's key has 1 to 200 bytes")
                .into());
        }
        submission.who = self.who(submission.who);
        let what =
            format!("{} {}", submission.operation.name(), listed(submission.operation.objects()));
        // Resource agents and scripts send these all the time.
        let is_routine = matches!(
            submission.operation,
            Operation::Attribute { .. } | Operation::Steer { steering: Steering::Renew(_), .. }
        );
        if let Some(bearer) = &self.bearer {
            // No token can come by the job of another's key.
            submission.key = digest(format!("{} {}", bearer.who, submission.key).as_bytes());
            let rights = bearer.holder.rights.clone();
            let judge = move |cluster: &Inspector<'_>| {
                let job = |id| cluster.jobs().rfind(|it| it.id == id);
                // A child may use its parent's locks.
                let as_child = submission
                    .filing
                    .parent
                    .map_or(Ok(()), |_| rights.need(Access::Operator, None));
                as_child
                    .and_then(|()| rights.permit(&submission.operation, cluster.specs(), &job))
                    .map(|()| submission)
            };
            let verdict = self.app.inspected(judge).await?.ok_or_else(no_store)?;
            submission = verdict.inspect_err(|_| self.tell(what.clone())).map_err(forbidden)?;
        }
        let is_quiet = submission.dry_run || (is_routine && self.bearer.is_none());
        let steered = if let Operation::Steer { job, steering } = submission.operation {
            format!("{job} {steering:?}")
        } else {
            String::new()
        };
        let receipt = self.app.submit(submission, self.hops).await;
        let job = receipt
            .iter()
            .flat_map(|it| it.job)
            .map(|id| format!(" (job {id})"))
            .collect::<String>();
        self.tell(if is_quiet { String::new() } else { format!("{what}{steered}{job}") });
        let receipt = receipt?;
        reply(&Titled {
            titles: receipt.steps.iter().map(Step::to_string).collect(),
            value: receipt,
        })
    }
}
