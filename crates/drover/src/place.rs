//! The placement questions. The daemon answers those about the cluster, and those about files are
//! worked out in this process.

use std::sync::atomic::{AtomicBool, Ordering};

use drover_api::{
    CAPACITY, CHECK, Call, CapacityQuery, CheckQuery, GROUPS, PLACE, PlaceQuery, REBALANCE,
    RebalanceQuery,
};
use drover_core::schedule::{
    Allocations, Capacity, GroupStatus, Placement, Rebalance, Survival, groups, placement,
    rebalance, survival,
};
use drover_model::{
    Amounts, Error, ErrorKind, HostName, Operation, Relocation, ServiceName, SizeName, Status,
    listed, printable, word,
};
use drover_place::Limit;
use serde::Serialize;

use crate::args::{Asking, GroupCommand, How, Question};
use crate::out::{BAD, BUSY, Failure, GOOD, cell, styled, table};
use crate::{Session, change, files, render};

/// The most moves that one job may make.
const MOST_ON_A_CLUSTER: usize = 1000;

static TIME_IS_UP: AtomicBool = AtomicBool::new(false);

fn limit() -> Limit<'static> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    Limit { work: u64::MAX, stop: Some(&TIME_IS_UP), threads }
}

/// Skips freeing a fleet's worth of specs one by one, which is slow, as the process is about to end.
fn leave_to_exit<T>(value: T) {
    std::mem::forget(value);
}

/// Builds the allocations of the files, and starts the clock of the time limit.
fn allocations(
    session: &Session,
    Asking { files, time_limit, vars }: &Asking,
) -> Result<Allocations, Failure> {
    let time_limit = time_limit.0;
    std::thread::spawn(move || {
        std::thread::sleep(time_limit);
        TIME_IS_UP.store(true, Ordering::Relaxed);
    });
    let mut loaded = files::load(files, vars)?;
    files::warn_of_strays(session.out, &loaded.specs, "gone");
    let allocations = placement::of_files(loaded.specs.drain(..).collect());
    let allocations = allocations.map_err(|error| files::locate(&loaded, error.into()));
    leave_to_exit(loaded);
    allocations
}

/// Builds the allocations, first placing any service in the files that has no `status`. Also
/// returns the services that could not be placed.
fn settled_allocations(
    session: &Session,
    asking: &Asking,
) -> Result<(Allocations, Vec<ServiceName>), Failure> {
    let mut allocations = allocations(session, asking)?;
    let unplaced = placement::fill(&mut allocations, limit())?;
    Ok((allocations, unplaced))
}

/// Warns of the other obstacles to failover in `status`, as `check` tests only capacity and
/// replicas.
async fn warn_of_other_obstacles(session: &Session, survival: &Survival) -> Result<(), Failure> {
    let status: Status = session.client.call(&Call::get(drover_api::STATUS, &())).await?;
    let unready = status.services.iter().filter_map(|service| {
        let obstacle = service.failover.as_ref()?.obstacles.first()?;
        (!survival.strands(&service.name)).then(|| format!("{} ({obstacle})", service.name))
    });
    let unready = listed(unready);
    if !unready.is_empty() {
        let text = format!("these have room, but would not fail over: {unready}");
        session.out.note(render::warning(&text));
    }
    Ok(())
}

pub fn answer(
    session: &Session,
    is_yes: bool,
    value: &impl Serialize,
    text: impl FnOnce() -> String,
) -> ! {
    session.out.show(value, text);
    std::process::exit(if is_yes { 0 } else { ErrorKind::Refused as i32 })
}

pub async fn ask(session: &Session, question: Question) -> Result<(), Failure> {
    match question {
        Question::Place { asking, partial } => {
            let placement = place(session, &asking, partial).await?;
            answer(session, placement.placed, &placement, || placement_text(&placement))
        }
        Question::Check { asking, lose } => {
            let survival = check(session, &asking, &lose).await?;
            answer(session, survival.survivable, &survival, || survival_text(&lose, &survival))
        }
        Question::Capacity { asking, sizes, needs, survive } => {
            let needs = needs.into_iter().collect();
            let answers = capacity(session, &asking, &sizes, needs, survive).await?;
            answer(session, true, &answers, || capacity_text(&answers))
        }
        Question::Rebalance { asking, max_moves, how } => {
            rebalance(session, &asking, max_moves, how).await
        }
        Question::Group(GroupCommand::Ls(asking)) => {
            let groups = group_statuses(session, &asking).await?;
            answer(session, true, &groups, || groups_text(&groups))
        }
        Question::Group(GroupCommand::Show { name, asking }) => {
            let groups = group_statuses(session, &asking).await?;
            let name = name.trim_start_matches("group/");
            let group =
                groups.iter().find(|group| group.name.as_str() == name).ok_or_else(|| {
                    Error::unknown(
                        "group",
                        name,
                        groups.iter().map(|group_status| group_status.name.as_str()),
                    )
                    .or_see("drover group ls")
                })?;
            answer(session, true, group, || group_text(group))
        }
    }
}

async fn place(session: &Session, asking: &Asking, partial: bool) -> Result<Placement, Failure> {
    if asking.files.is_empty() {
        let query = PlaceQuery { partial, time_limit: Some(asking.time_limit) };
        return Ok(session.fetch(&Call::get(PLACE, &query)).await?);
    }
    let mut allocations = allocations(session, asking)?;
    let search = if partial { placement::place_partly } else { placement::place };
    let placement = search(&mut allocations, limit())?;
    leave_to_exit(allocations);
    Ok(placement)
}

async fn check(session: &Session, asking: &Asking, level: &str) -> Result<Survival, Failure> {
    if asking.files.is_empty() {
        let query = CheckQuery { lose: Some(level.into()), time_limit: Some(asking.time_limit) };
        let survival: Survival = session.fetch_flat(&Call::get(CHECK, &query)).await?;
        warn_of_other_obstacles(session, &survival).await?;
        return Ok(survival);
    }
    let (allocations, unplaced) = settled_allocations(session, asking)?;
    let found = survival::check(&allocations, level, limit())?;
    leave_to_exit(allocations);
    Ok(Survival { survivable: found.survivable && unplaced.is_empty(), unplaced, ..found })
}

async fn capacity(
    session: &Session,
    asking: &Asking,
    sizes: &[SizeName],
    needs: Amounts,
    survive: Option<String>,
) -> Result<Vec<Capacity>, Failure> {
    if asking.files.is_empty() {
        let query = CapacityQuery::new(sizes, &needs, survive, asking.time_limit);
        return Ok(session.fetch(&Call::get(CAPACITY, &query)).await?);
    }
    let (allocations, _) = settled_allocations(session, asking)?;
    Ok(drover_core::capacities(&allocations, sizes, needs, survive.as_deref(), limit())?)
}

async fn group_statuses(session: &Session, asking: &Asking) -> Result<Vec<GroupStatus>, Failure> {
    if asking.files.is_empty() {
        return Ok(session.fetch(&Call::get(GROUPS, &())).await?);
    }
    Ok(groups::status(&settled_allocations(session, asking)?.0))
}

pub fn why_in_files(
    session: &Session,
    asking: &Asking,
    service: &ServiceName,
) -> Result<(), Failure> {
    let (allocations, _) = settled_allocations(session, asking)?;
    let on = placement::assignments(&allocations).remove(service).unwrap_or_default();
    let hosts = placement::fits(allocations, service)?;
    let value = serde_json::json!({"service": service, "on": on, "hosts": hosts});
    answer(session, true, &value, || render::fits(&hosts, &on.iter().collect()))
}

async fn rebalance(
    session: &Session,
    asking: &Asking,
    max_moves: Option<usize>,
    how: How,
) -> Result<(), Failure> {
    let is_live = asking.files.is_empty();
    let most = max_moves.unwrap_or(usize::MAX);
    let plan: Rebalance = if is_live {
        let max_moves = Some(most.min(MOST_ON_A_CLUSTER));
        let query = RebalanceQuery { max_moves, time_limit: Some(asking.time_limit) };
        session.fetch_flat(&Call::get(REBALANCE, &query)).await?
    } else {
        rebalance::plan(&mut allocations(session, asking)?, most, limit())?
    };
    if !is_live || how.dry_run || plan.moves.is_empty() {
        let idle =
            if plan.moves.is_empty() { "" } else { "This is a plan; nothing was changed.\n" };
        answer(session, true, &plan, || rebalance_text(&plan) + idle)
    }
    session.out.note(rebalance_text(&plan).trim_end());
    change::change_with(
        session,
        Operation::Rebalance { steps: plan.steps() },
        how,
        serde_json::json!(plan),
    )
    .await
}

fn lines(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().map(|line| printable(&line) + "\n").collect()
}

fn assignments_text<'a>(
    assignments: impl IntoIterator<Item = (&'a ServiceName, &'a Vec<HostName>)>,
) -> String {
    let row = |(service, hosts)| [cell(service), cell(listed(hosts))];
    table(["SERVICE", "HOSTS"], assignments.into_iter().map(row))
}

fn placement_text(placement: &Placement) -> String {
    match &placement.impasse {
        Some(impasse) if !impasse.remedies.is_empty() => {
            let verdict = if impasse.proved { "Impossible" } else { "Not placed" };
            let remedies = impasse.remedies.iter().map(|remedy| format!("  - {remedy}"));
            lines(
                [format!("{verdict}: {}.", impasse.reason), "To lift it:".into()]
                    .into_iter()
                    .chain(remedies),
            )
        }
        Some(impasse) => format!("Not placed: {}. Try a longer --time-limit.\n", impasse.reason),
        None => {
            let moved = Some(placement.moved)
                .filter(|count| *count > 0)
                .map(|count| format!("Running instances that move: {count}"));
            let lacking = placement
                .reasons
                .iter()
                .map(|(service, why)| format!("{service} lacks a host: {why}"));
            assignments_text(placement.assignments.iter().flatten())
                + &lines(moved.into_iter().chain(lacking))
        }
    }
}

fn survival_text(level: &str, survival: &Survival) -> String {
    let Survival { survivable, failures, checked, unchecked, unplaced } = survival;
    let rows = failures.iter().flat_map(|loss| {
        loss.stranded
            .iter()
            .zip(&loss.reasons)
            .map(|(service, why)| [cell(&loss.lose), styled(service, BAD), cell(why)])
    });
    let notes = [
        (*survivable, format!("There is room to lose any one {level} ({checked} checked).")),
        (
            !failures.is_empty(),
            format!("{} of {checked} losses of a {level} would strand a service.", failures.len()),
        ),
        (
            !unplaced.is_empty(),
            format!("Even with nothing lost, there is no room for {}.", listed(unplaced)),
        ),
        (
            *unchecked > 0,
            format!("The time ran out with {unchecked} unchecked. Try a longer --time-limit."),
        ),
    ];
    let table =
        if failures.is_empty() { String::new() } else { table(["LOSE", "STRANDED", "WHY"], rows) };
    table + &lines(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note))
}

fn capacity_text(answers: &[Capacity]) -> String {
    let row = |capacity: &Capacity| {
        [
            cell(capacity.size.clone() + if capacity.agentless { " (agentless)" } else { "" }),
            cell(listed(capacity.needs.iter().map(|(name, amount)| format!("{name} {amount}")))),
            cell(capacity.fits),
            cell(
                listed(capacity.fits_surviving)
                    + if capacity.finished { "" } else { " or more; the time ran out" },
            ),
            cell(listed(
                capacity.limited_by.iter().map(|(limit, hosts)| format!("{limit} ({hosts})")),
            )),
        ]
    };
    table(
        ["SIZE", "NEEDS", "FIT", "WITH ROOM TO FAIL OVER", "LIMITED BY (HOSTS)"],
        answers.iter().map(row),
    )
}

fn rebalance_text(plan: &Rebalance) -> String {
    let more = (!plan.finished)
        .then(|| "More moves would help: raise --max-moves or --time-limit.".to_owned());
    let unmended = plan.unmended.iter().take(10).map(|what| format!("Still wrong: {what}"));
    let hint = "`drover place` says whether moving several at once would mend that.".to_owned();
    let unmended = unmended.chain((plan.finished && !plan.unmended.is_empty()).then_some(hint));
    if plan.moves.is_empty() {
        return lines([more.unwrap_or("Nothing to move.".to_owned())].into_iter().chain(unmended));
    }
    let rows = plan.moves.iter().map(|stepped| {
        let Relocation { instance, from, to } = &stepped.relocation;
        [cell(stepped.step), cell(&instance.service), cell(from), cell(to), cell(&stepped.why)]
    });
    let loads = plan.loads.iter().map(|(name, [before, after])| {
        format!(
            "{name}: the hosts are {:.0}% to {:.0}% full, and would be {:.0}% to {:.0}%.",
            before.least, before.most, after.least, after.most
        )
    });
    table(["STEP", "SERVICE", "FROM", "TO", "WHY"], rows)
        + &lines(loads.chain(more).chain(unmended))
}

fn groups_text(groups: &[GroupStatus]) -> String {
    let row = |group: &GroupStatus| {
        [
            cell(&group.name),
            cell(format!("{} by {}", word(&group.rule), group.level)),
            cell(group.weight.map_or("hard".to_owned(), |weight| weight.to_string())),
            match group.weight {
                _ if group.broken.is_empty() => styled("holds", GOOD),
                weight => styled("broken", if weight.is_some() { BUSY } else { BAD }),
            },
            cell(listed(&group.members)),
            cell(listed(&group.hosts)),
        ]
    };
    table(["GROUP", "RULE", "WEIGHT", "STATE", "MEMBERS", "HOSTS"], groups.iter().map(row))
}

fn group_text(group: &GroupStatus) -> String {
    let broken = lines(group.broken.iter().map(|breach| format!("broken: {breach}")));
    format!(
        "{}\n{}{broken}",
        groups_text(std::slice::from_ref(group)),
        assignments_text(&group.services)
    )
}
