//! `drover volume`, and the command by which a host reports on a mirrored volume.

use std::time::{Duration, Instant};

use drover_api::{ATTRIBUTES, Call, JOBS, SPECS};
use drover_model::{
    AttributeList, Error, ErrorKind, HostName, Operation, Receipt, SnapshotAction, SnapshotId,
    Spec, Specs, Submission,
};
use serde::Serialize;
use serde_json::json;

use crate::args::VolumeCommand;
use crate::out::{Failure, cell, table};
use crate::{Session, change, render};

/// How long a report outlasts an election. After that the copy's check takes it up.
const PATIENCE: Duration = Duration::from_secs(20);
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub async fn volume(session: &Session, command: VolumeCommand) -> Result<(), Failure> {
    match command {
        VolumeCommand::Ls => Ok(list(session).await?),
        VolumeCommand::Snapshots => Ok(list_snapshots(session).await?),
        VolumeCommand::Snapshot { volume, name, instance, size, remove, how } => {
            let action =
                if remove { SnapshotAction::Remove } else { SnapshotAction::Take { size } };
            let id = SnapshotId { volume, instance, name };
            change::change(session, Operation::Snapshot { id, action }, *how).await
        }
    }
}

async fn list(session: &Session) -> Result<(), Error> {
    let specs: Specs =
        session.fetch::<Vec<Spec>>(&Call::get(SPECS, &())).await?.into_iter().collect();
    let claims = specs.volume_claims().into_iter().map(|claim| {
        let status =
            claim.service.as_ref().and_then(|name| specs.services.get(name)?.status.clone());
        (claim, status.unwrap_or_default().hosts)
    });
    let claims: Vec<_> = claims.collect();
    let row = |(claim, hosts): &(_, _)| {
        let mut row = json!(claim);
        row["hosts"] = json!(hosts);
        row
    };
    session.out.show(&claims.iter().map(row).collect::<Vec<_>>(), || render::volumes(&claims));
    Ok(())
}

#[derive(Serialize)]
struct SnapshotRow<'a> {
    #[serde(flatten)]
    id: SnapshotId,
    host: &'a HostName,
    taken: &'a str,
}

async fn list_snapshots(session: &Session) -> Result<(), Error> {
    let list: AttributeList = session.fetch(&Call::get(ATTRIBUTES, &())).await?;
    let rows = list.hosts.iter().flat_map(|host| {
        let held = SnapshotId::all_in(&host.attributes);
        held.map(|(id, taken)| SnapshotRow { id, host: &host.name, taken })
    });
    let rows: Vec<_> = rows.collect();
    let cells = |SnapshotRow { id, host, taken }: &SnapshotRow| {
        [cell(&id.volume), cell(id.instance), cell(&id.name), cell(host), cell(taken)]
    };
    let heads = ["VOLUME", "INSTANCE", "SNAPSHOT", "HOST", "TAKEN"];
    session.out.show(&rows, || table(heads, rows.iter().map(cells)));
    Ok(())
}

/// Returns once the report, given as JSON, is durable.
pub async fn report(session: &Session, report: &str) -> Result<(), Error> {
    let report = serde_json::from_str(report).map_err(|why| ErrorKind::BadInput.because(why))?;
    let submission =
        Submission::new(drover_daemon::random_id(), String::new(), Operation::Copies(report));
    let call = Call::post(JOBS, &submission);
    let began = Instant::now();
    loop {
        match session.client.call::<Receipt>(&call).await {
            Err(error) if error.kind == ErrorKind::Unavailable && began.elapsed() < PATIENCE => {
                tokio::time::sleep(BETWEEN_TRIES).await
            }
            answer => return answer.map(drop),
        }
    }
}
