//! `plan` and `apply`: submits the specs of some files, with what their owner no longer gives.

use std::collections::BTreeSet;
use std::time::Instant;

use drover_api::{Brevity, Call, OWNERS, Owned, OwnerQuery, STATUS};
use drover_import::cephadm::Documents;
use drover_model::{
    Change, Error, ErrorKind, HostNames, Operation, Owner, Ownership, Spec, SpecId, Status,
};
use serde_json::json;

use crate::args::{Files, How, Owning};
use crate::out::Failure;
use crate::{Session, ceph, change, files, prove, render};

async fn operation(
    session: &Session,
    specs: Vec<Spec>,
    owning: Owning,
) -> Result<Operation, Error> {
    let Some(owner) = owning.owner else { return Ok(Operation::apply(specs)) };
    let prune =
        if owning.prune { no_longer_given(session, &owner, &specs).await? } else { Vec::new() };
    Ok(Operation::Apply {
        specs,
        ownership: Some(Ownership { owner, prune, take_over: owning.take_over }),
    })
}

async fn no_longer_given(
    session: &Session,
    owner: &Owner,
    specs: &[Spec],
) -> Result<Vec<SpecId>, Error> {
    let query = OwnerQuery { owner: Some(owner.clone()) };
    let owned: Vec<Owned> = session.fetch(&Call::get(OWNERS, &query)).await?;
    // A file may spell a host's name shorter or longer than the cluster does.
    let hosts = HostNames::from_iter(owned.iter().filter_map(|owned| owned.spec.host()));
    let as_stored = |spec: &Spec| match spec.id() {
        SpecId::Host(host) => SpecId::Host(hosts.find(host.as_str()).cloned().unwrap_or(host)),
        other => other,
    };
    let given: BTreeSet<_> = specs.iter().map(as_stored).collect();
    Ok(owned.iter().map(|owned| &owned.spec).filter(|id| !given.contains(id)).cloned().collect())
}

async fn apply_to_ceph(
    session: &Session,
    documents: Documents,
    no_overwrite: bool,
    how: How,
) -> Result<(), Failure> {
    let dry_run = how.dry_run;
    let answer = ceph::with_ceph(session, None, move |drover| {
        drover_ceph::apply(drover, documents, no_overwrite, dry_run)
    });
    ceph::carry_out(session, answer.await??, how).await
}

fn misplaced(flags: &str, whose: &str) -> Failure {
    ErrorKind::BadInput.because(format!("{flags} is only for {whose} specs")).into()
}

/// Shows what the apply would do and what would no longer survive. Returns whether a spec differs.
async fn preview(session: &Session, operation: Operation, how: &How) -> Result<bool, Failure> {
    let submitted = change::submit(session, operation.clone(), how);
    let receipt = change::answered(how.timeout, submitted).await?;
    let differs = receipt.changes.iter().any(Change::is_stored);
    let lost = if differs { prove::lost_by(session, operation).await } else { Vec::new() };
    let answer = json!({"differs": differs, "would_not_survive": lost});
    change::see_through(session, receipt, how, Instant::now(), answer).await?;
    lost.iter().for_each(|finding| session.out.note(render::warning(&prove::loss(finding))));
    Ok(differs)
}

pub async fn plan(
    session: &Session,
    given: Files,
    owning: Owning,
    exit_code: bool,
) -> Result<(), Failure> {
    let how = How { dry_run: true, ..How::default() };
    let (mut loaded, documents) = files::load_all(&given.files, &given.vars)?;
    if !documents.is_empty() && (exit_code || owning.owner.is_some()) {
        return Err(misplaced("--owner or --exit-code", "Drover's own"));
    } else if !documents.is_empty() {
        return apply_to_ceph(session, documents, false, how).await;
    }
    let operation = operation(session, std::mem::take(&mut loaded.specs), owning).await?;
    let differs = preview(session, operation, &how).await;
    if differs.map_err(|failure| files::locate(&loaded, failure))? && exit_code {
        std::process::exit(ErrorKind::Failed as i32);
    }
    Ok(())
}

pub async fn apply(
    session: &Session,
    given: Files,
    owning: Owning,
    no_overwrite: bool,
    how: How,
) -> Result<(), Failure> {
    let (mut loaded, documents) = files::load_all(&given.files, &given.vars)?;
    if !documents.is_empty() && owning.owner.is_some() {
        return Err(misplaced("--owner", "Drover's own"));
    } else if !documents.is_empty() {
        return apply_to_ceph(session, documents, no_overwrite, how).await;
    } else if no_overwrite {
        return Err(misplaced("--no-overwrite", "cephadm's"));
    }
    let operation = operation(session, std::mem::take(&mut loaded.specs), owning).await?;
    let locate = |failure| files::locate(&loaded, failure);
    if how.dry_run {
        return preview(session, operation, &how).await.map(drop).map_err(locate);
    }
    change::change(session, operation, how).await.map_err(locate)?;
    // Show the warnings now, when a mistake in the fencing is cheapest to fix.
    if !session.out.json
        && let Ok(status) =
            session.client.call::<Status>(&Call::get(STATUS, &Brevity { brief: true })).await
    {
        status.warnings.iter().for_each(|warning| session.out.note(render::warning(warning)));
    }
    Ok(())
}
