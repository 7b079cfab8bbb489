//! Plans `move` and `rebalance`. Both change only bookings, so neither leaves a rule behind.

use std::collections::BTreeSet;

use drover_model::{
    Error, ErrorKind, HostName, InstanceId, Relocation, Service, Step, Topology, listed,
};

use super::plan::{find_host, find_service, refused};
use super::world::World;
use crate::placement::{Aim, Bookings, Lifted, Search};

/// The bookings of one step go into one transaction, and a job into one record.
const MOST_IN_A_STEP: usize = 100;
const MOST_IN_A_JOB: usize = 1000;

/// `None` when the instance is already where it is asked to be.
pub fn ask_move(
    world: World<'_>,
    spec: &Service,
    from: Option<&HostName>,
    to: Option<&HostName>,
) -> Result<Option<Search>, Error> {
    let name = &spec.name;
    from.into_iter().chain(to).try_for_each(|host| find_host(world, host))?;
    if spec.topology == Topology::Span {
        return Err(refused(format!(
            "{name} runs on every eligible host, so it has nowhere to move"
        )));
    }
    let mut books = world.books();
    let fleet = books.fleet.clone();
    let booked = fleet.service(name).into_iter().flat_map(|service| books.instances(service));
    let booked: Vec<_> =
        booked.filter(|(_, host)| from.is_none_or(|from| from == fleet.host_name(*host))).collect();
    let hosts: BTreeSet<_> = booked.iter().map(|(_, host)| fleet.host_name(*host)).collect();
    let (slot, current) = match booked.last() {
        None => {
            return Err(refused(format!("{name} has no instance there to move"))
                .help("`drover ps` shows where it runs"));
        }
        Some(_) if hosts.len() > 1 => {
            let why = format!("{name} has instances on {}", listed(hosts));
            return Err(ErrorKind::BadInput
                .because(why)
                .help("say which one to move with `--from HOST`"));
        }
        Some((_, current)) if Some(fleet.host_name(*current)) == to => return Ok(None),
        Some(last) => *last,
    };
    books.standing_mut(slot.service).leaving = Some((current, to.and_then(|to| fleet.host(to))));
    let has_family = fleet.profiles[slot.service].family.is_some();
    let lifted =
        if has_family { Lifted::Yielding(slot.number) } else { Lifted::Instance(slot.number) };
    let room = books.room(slot.service).without(lifted);
    if room.vacancies().next().is_none() {
        return Err(refused(format!("{name} cannot move: {}", room.explain()))
            .help(format!("it stays on {}, untouched", fleet.host_name(current))));
    }
    Ok(Some(Search { books, wants: [(slot, None)].into(), aim: Aim::Move }))
}

/// Books these instances at once, and waits for those that are to run.
pub fn steps_for(world: World<'_>, bookings: Bookings) -> Result<Vec<Step>, Error> {
    let moves: Vec<(InstanceId, HostName)> =
        bookings.into_iter().filter_map(|(id, host)| Some((id, host?))).collect();
    let Some(((instance, host), with)) = moves.split_first() else { return Ok(Vec::new()) };
    if moves.len() > MOST_IN_A_STEP {
        return Err(refused(format!(
            "{} instances would have to move at once, and the limit is {MOST_IN_A_STEP}",
            moves.len()
        ))
        .help("change their `placement` with `drover apply` instead"));
    }
    let book = Step::Book { instance: instance.clone(), host: host.clone(), with: with.to_vec() };
    let running = moves.into_iter().filter(|(id, _)| !world.view.unwanted.contains(&id.service));
    Ok([book]
        .into_iter()
        .chain(running.map(|(instance, host)| Step::AwaitArrival { instance, host }))
        .collect())
}

/// The steps of a rebalance that was worked out elsewhere, if each of them still holds in its turn.
pub fn rebalance(world: World<'_>, plan: &[Vec<Relocation>]) -> Result<Vec<Step>, Error> {
    if plan.iter().flatten().count() > MOST_IN_A_JOB {
        return Err(
            refused(format!("one job makes at most {MOST_IN_A_JOB} moves")).help("use --max-moves")
        );
    }
    let outdated = |why: String| {
        refused(format!("the plan no longer holds: {why}"))
            .help("nothing was moved; run `drover rebalance` again")
    };
    let (mut books, mut steps) = (world.books(), Vec::new());
    for together in plan {
        for Relocation { instance, from, .. } in together {
            let movable = find_service(world, &instance.service)?.topology != Topology::Span
                && world.view.intent(&instance.service).frozen.is_none();
            let host = books.fleet.slot(instance).and_then(|slot| books.host_of(slot));
            if !movable || host.map(|host| books.fleet.host_name(host)) != Some(from) {
                return Err(outdated(format!("{instance} cannot move from {from}")));
            }
        }
        let bookings: Bookings =
            together.iter().map(|it| (it.instance.clone(), Some(it.to.clone()))).collect();
        books.take(&bookings).map_err(outdated)?;
        steps.extend(steps_for(world, bookings)?);
    }
    Ok(steps)
}
