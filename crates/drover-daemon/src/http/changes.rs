//! The routes that submit jobs.

use std::collections::BTreeMap;
use std::convert::identity;

use axum::http::StatusCode;
use drover_api::tls::digest;
use drover_api::{Application, Titled};
use drover_core::Inspector;
use drover_model::{
    Access, Error, ErrorCode, ErrorKind, Operation, Receipt, Source, Steering, Step, Submission,
    listed, load,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::gate::forbidden;
use super::reply::{Body, Refusal, Reply, parse, reply};
use super::request::RequestContext;
use super::routes;
use crate::errors::{OrCannot, no_store};

/// A misspelt key, such as `dryrun`, gets a suggestion.
pub fn parse_with_hints<T: DeserializeOwned + JsonSchema>(body: Body) -> Result<T, Error> {
    let bytes = body.as_ref().ok().cloned().unwrap_or_default();
    parse(body).map_err(|error| {
        let given: BTreeMap<String, IgnoredAny> =
            serde_json::from_slice(&bytes).unwrap_or_default();
        let known = routes::keys_of(T::json_schema);
        let unknown = |key| {
            Error::not_found("key", key, known.iter().map(String::as_str))
                .code(ErrorCode::UnknownKey)
        };
        let misspelt = given.keys().find(|key| !known.contains(key));
        misspelt.map_or(error, |key| unknown(key.as_str()).or_see("drover schema api"))
    })
}

pub async fn submit(request: RequestContext, body: Body) -> Reply {
    let read = tokio::task::spawn_blocking(|| parse_with_hints(body));
    titled(request.file(read.await.or_cannot("read the request")??).await?, identity)
}

pub async fn apply(request: RequestContext, body: Body) -> Reply {
    let read = || {
        let Application { text, key, dry_run, options } = parse_with_hints(body)?;
        let sources = [Source { name: "text".into(), bytes: text.into() }];
        let mut loaded = load(&sources).map_err(|all| {
            let each = all.iter().map(|diagnostic| {
                format!("line {}: {}; {}", diagnostic.line, diagnostic.message, diagnostic.help)
            });
            ErrorKind::BadInput
                .because(each.collect::<Vec<_>>().join("\n"))
                .help("nothing was changed")
        })?;
        let operation = Operation::apply(std::mem::take(&mut loaded.specs));
        let submission = Submission::new(key, String::new(), operation);
        Ok::<_, Refusal>((Submission { dry_run, options, ..submission }, loaded))
    };
    let (submission, loaded) =
        tokio::task::spawn_blocking(read).await.or_cannot("read the request")??;
    let with_lines = |mut refusal: Refusal| {
        for flaw in &mut refusal.0.validation_errors {
            if let Some(place) = loaded.locate(flaw) {
                flaw.message = format!("line {}: {}", place.line, flaw.message);
            }
        }
        refusal
    };
    titled(request.file(submission).await.map_err(with_lines)?, identity)
}

impl RequestContext {
    /// Scopes a key to the caller's token, so that no token can reach another's job through it.
    pub(super) fn scoped_key(&self, key: &str) -> String {
        match &self.bearer {
            Some(bearer) => digest(format!("{} {key}", bearer.who).as_bytes()),
            None => key.to_owned(),
        }
    }

    /// Submits the job in the caller's name, if the caller may ask for it.
    pub(super) async fn file(&self, mut submission: Submission) -> Result<Receipt, Refusal> {
        if !(1..=200).contains(&submission.key.len()) {
            return Err(ErrorKind::BadInput
                .because("a submission's key has 1 to 200 bytes")
                .into());
        }
        submission.who = self.who(submission.who);
        let what =
            format!("{} {}", submission.operation.kind(), listed(submission.operation.objects()));
        // Resource agents and scripts send these operations all the time.
        let is_routine = submission.operation.is_host_report()
            || matches!(
                submission.operation,
                Operation::Steer { steering: Steering::Renew(_), .. }
            );
        if let Some(agent) = &self.agent {
            let is_quiet = submission.dry_run || is_routine;
            let answer = self.file_for_agent(agent, submission).await;
            let is_denied =
                answer.as_ref().is_err_and(|refusal| refusal.1 == StatusCode::FORBIDDEN);
            self.tell(if is_quiet && !is_denied { String::new() } else { what });
            return answer;
        }
        if let Some(bearer) = &self.bearer {
            submission.key = self.scoped_key(&submission.key);
            let rights = bearer.holder.rights.clone();
            let judge = move |cluster: &Inspector<'_>| {
                let job = |id| cluster.jobs().rfind(|job| job.id == id);
                // A child job may use its parent's locks, so naming a parent takes operator rights.
                let as_child = submission
                    .options
                    .parent
                    .map_or(Ok(()), |_| rights.need(Access::Operator, None));
                let verdict = as_child
                    .and_then(|()| rights.permit(&submission.operation, cluster.specs(), &job));
                (submission, verdict)
            };
            let verdict;
            (submission, verdict) = self.api.local.inspected(judge).await?.ok_or_else(no_store)?;
            let rights = &bearer.holder.rights;
            match verdict {
                Ok(()) => {}
                Err(error) if submission.dry_run && rights.may_preview(&submission.operation) => {
                    self.tell(String::new());
                    let mut receipt = self.clone().preview(submission).await?;
                    receipt.changes.retain(|change| {
                        rights.need(Access::Viewer, change.spec.namespace()).is_ok()
                    });
                    return Ok(Receipt { forbidden: Some(error.message), ..receipt });
                }
                Err(error) => {
                    self.tell(what);
                    return Err(forbidden(error));
                }
            }
        }
        let is_quiet = submission.dry_run || (is_routine && self.bearer.is_none());
        let steered = if let Operation::Steer { job, steering } = submission.operation {
            format!("{job} {steering:?}")
        } else {
            String::new()
        };
        let receipt = self.api.local.submit(submission, self.hops).await;
        let job = receipt
            .iter()
            .flat_map(|receipt| receipt.job)
            .map(|id| format!(" (job {id})"))
            .collect::<String>();
        self.tell(if is_quiet { String::new() } else { format!("{what}{steered}{job}") });
        Ok(receipt?)
    }
}

/// Replies with an answer that holds the receipt, and with the receipt's steps in words.
pub fn titled<T: Serialize>(receipt: Receipt, answer: impl FnOnce(Receipt) -> T) -> Reply {
    let titles = receipt.steps.iter().map(Step::to_string).collect();
    reply(&Titled { titles, value: answer(receipt) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_like_no_other_points_to_the_schema() {
        let parsed = parse_with_hints::<Application>(Ok(r#"{"zzzzzzzz": 1}"#.into()));
        assert_eq!(parsed.err().unwrap().help, "`drover schema api` lists what there is");
    }
}
