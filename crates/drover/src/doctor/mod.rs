//! `drover doctor`: gathers what the cluster and each host say, and prints what would hurt.

mod findings;

use drover_api::{CONDITION, Call, HostQuery, STATUS};
use drover_model::{Span, Status, printable};
use findings::{Examination, Finding};
use serde_json::json;

use crate::args::Asking;
use crate::out::{BAD, Failure};
use crate::{Session, fan_out, place};
use drover_core::schedule::survival;

pub async fn doctor(session: &Session) -> Result<(), Failure> {
    let findings = diagnose(session, session.client.call(&Call::get(STATUS, &())).await?).await;
    let line = |Finding { check, problem, remedy }: &Finding| {
        let problem = printable(problem);
        let remedy = printable(remedy);
        format!("{BAD}{check}:{BAD:#} {problem}\n  remedy: {remedy}\n")
    };
    let is_sound = findings.is_empty();
    place::answer(session, is_sound, &json!({"sound": is_sound, "findings": findings}), || {
        if is_sound {
            "Nothing was found that would hurt in a failure.\n".to_owned()
        } else {
            findings.iter().map(line).collect()
        }
    })
}

pub async fn diagnose(session: &Session, status: Status) -> Vec<Finding> {
    let hosts: Vec<_> = status.hosts.iter().map(|host| host.name.clone()).collect();
    let conditions =
        fan_out::fan_out(session, &hosts, |host| Call::get(CONDITION, &HostQuery { host })).await;
    let room = async {
        let allocations = place::allocations(
            session,
            &Asking { files: Vec::new(), time_limit: Span::seconds(10) },
        )
        .await;
        survival::check(&allocations.map_err(|failure| *failure.error)?, "host", place::limit())
    };
    let survival = if status.stale { None } else { Some(room.await) };
    Examination { status, conditions, survival }.findings()
}
