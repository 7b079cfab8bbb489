//! `apply --adopt`: has the daemon find where the files' new services run, and adopt them there.

use std::time::Instant;

use drover_api::{ADOPT, Adopted, Adoption, Call};
use drover_model::{Error, FoundService, Spec, listed};
use serde_json::json;

use crate::args::{Files, How};
use crate::out::Failure;
use crate::{Session, change, files};

pub async fn adopt(session: &Session, given: &Files, how: How) -> Result<(), Failure> {
    let mut loaded = files::load(&given.files, &given.vars)?;
    let specs = std::mem::take(&mut loaded.specs);
    adopt_specs(session, specs, &how).await.map_err(|failure| files::locate(&loaded, failure))
}

async fn adopt_specs(session: &Session, specs: Vec<Spec>, how: &How) -> Result<(), Failure> {
    if how.asks_first()
        && let Some(question) = change::question_of_apply(session, &specs).await?
    {
        let preview = async { Ok(submit(session, specs.clone(), &how.preview()).await?.receipt) };
        change::confirm(session, &question, how, preview).await?;
    }
    let began = Instant::now();
    let Adopted { found, receipt } =
        change::answered(how.timeout, submit(session, specs, how)).await?;
    for FoundService { service, hosts, .. } in found {
        session.out.note(if hosts.is_empty() {
            format!("{service} runs nowhere.")
        } else {
            format!("{service} runs on {}.", listed(hosts))
        });
    }
    change::see_through(session, receipt, how, began, json!({})).await
}

async fn submit(session: &Session, specs: Vec<Spec>, how: &How) -> Result<Adopted, Error> {
    let adoption =
        Adoption { specs, key: how.job_key(), dry_run: how.dry_run, options: how.options() };
    session.client.call(&Call::post(ADOPT, &adoption)).await
}
