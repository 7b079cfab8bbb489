//! `reservation` and `observe`: the allocations that Drover records for another system.

use drover_api::{Call, MACHINES, MachineQuery};
use drover_daemon::OrCannot;
use drover_model::{Bookkeeping, Error, MachineStatus, Operation, ReservationKey, listed};

use crate::args::{ObserveCommand, ReservationCommand};
use crate::out::{Failure, cell, table};
use crate::{Session, change, files, openstack};

pub async fn reservation(session: &Session, command: ReservationCommand) -> Result<(), Failure> {
    let (entry, how) = match command {
        ReservationCommand::Ls => return Ok(machines(session, None).await?),
        ReservationCommand::Show { key } => return Ok(machines(session, Some(key)).await?),
        ReservationCommand::Create { key, files, how } => {
            let mut loaded = files::load(&files.files, &files.vars)?;
            let entry = Bookkeeping::Reserve { key, specs: std::mem::take(&mut loaded.specs) };
            let done = change::change(session, Operation::Planner(entry), how).await;
            return done.map_err(|failure| files::locate(&loaded, failure));
        }
        ReservationCommand::Replan { key, member, exclude, how } => {
            (Bookkeeping::Replan { key, member, exclude }, how)
        }
        ReservationCommand::Confirm { key, members, how } => {
            (Bookkeeping::Confirm { key, members }, how)
        }
        ReservationCommand::Release { key, how } => (Bookkeeping::Release { key }, how),
    };
    change::change(session, Operation::Planner(entry), how).await
}

pub async fn observe(session: &Session, command: ObserveCommand) -> Result<(), Failure> {
    let (entry, how) = match command {
        ObserveCommand::Host { name, capacity, state, how } => {
            let capacity = capacity.into_iter().collect();
            let down = state.map(|state| state == "down");
            (Bookkeeping::Host { name, capacity, down }, how)
        }
        ObserveCommand::Machine { name, on, size, needs, how } => {
            (Bookkeeping::Machine { name, host: on, size, needs: needs.into_iter().collect() }, how)
        }
        ObserveCommand::Deleted { name, how } => (Bookkeeping::Deleted { name }, how),
        ObserveCommand::Openstack { name, login, how } => {
            let reading = tokio::task::spawn_blocking(move || openstack::read(&login));
            let cloud = reading.await.or_cannot("read the cloud")??;
            (Bookkeeping::Inventory(cloud.inventory(name)), how)
        }
    };
    change::change(session, Operation::Planner(entry), how).await
}

async fn machines(session: &Session, reservation: Option<ReservationKey>) -> Result<(), Error> {
    let machines: Vec<MachineStatus> =
        session.fetch(&Call::get(MACHINES, &MachineQuery { reservation })).await?;
    session.out.show(&machines, || text(&machines));
    Ok(())
}

pub fn text(machines: &[MachineStatus]) -> String {
    let row = |status: &MachineStatus| {
        [
            cell(status.reservation.as_ref().map_or("-", AsRef::as_ref)),
            cell(&status.name),
            cell(listed(&status.host)),
            cell(if status.confirmed { "confirmed" } else { "planned" }),
            cell(listed(&status.excluded)),
            cell(listed(&status.id)),
        ]
    };
    table(["RESERVATION", "MACHINE", "HOST", "STATE", "EXCLUDED", "ID"], machines.iter().map(row))
}
