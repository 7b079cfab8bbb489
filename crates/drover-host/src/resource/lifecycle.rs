//! The steps of each action that are the same for every driver.
//!
//! Invariant: a stop ends `Down` only when no process of the resource is left and its driver has
//! confirmed that nothing else is.

use std::time::Duration;

use drover_model::{Action, Failure, Outcome, Part, ResourceRole, Task};

use super::context::{START_TRIED, cancelled};
use super::family::{Family, describe};
use super::turn::Turn;
use super::{Context, Site, State, commands, files, health};
use crate::clock::Deadline;
use crate::driver::{self, Driver, Presence};
use crate::failure::OrFail;
use crate::os::worker::SLACK;
use crate::replica;

/// Time after a stop's timeout in which to kill what is left and confirm that it is gone.
const OVERTIME: Duration = Duration::from_secs(5);

pub fn last_moment(task: &Task, deadline: Deadline) -> Deadline {
    if task.action.is_stop() { deadline.extended(OVERTIME) } else { deadline }
}

pub fn perform(site: &Site, task: &Task, deadline: Deadline) -> Result<Outcome, Failure> {
    let state = State::of(site, task);
    let family = Family::of(site, task);
    let turn = take_turn(&state, task, deadline)?;
    let context =
        Context { site, task, state: &state, family: &family, deadline, turn: turn.as_ref() };
    let driver = driver::of(&task.resource.driver);
    let outcome = match task.action {
        Action::Promote | Action::Leave | Action::Follow | Action::Seed
            if let Some(replica) = replica::of(&task.resource) =>
        {
            commands::around(context, || replica::act(replica, context))
        }
        Action::Start | Action::MigrateFrom => start(driver, context).map(|()| Outcome::Up),
        Action::Stop => stop(driver, context).inspect(|_| files::remove(context)),
        Action::Check => check(driver, context),
        Action::Probe => probe(driver, context),
        Action::Demote => demote(driver, context),
        Action::Reload => reload(driver, context).map(|()| Outcome::Up),
        Action::Provision | Action::Unprovision => provide(driver, context).map(|()| Outcome::Up),
        Action::Promote
        | Action::Notify
        | Action::Run
        | Action::Follow
        | Action::Leave
        | Action::Seed
        | Action::MigrateTo => {
            commands::around(context, || driver.act(context)).map(|()| Outcome::Up)
        }
    };
    if context.is_cancelled() {
        return Err(cancelled());
    }
    family.prune(&task.resource.limits);
    outcome
}

fn take_turn(state: &State, task: &Task, deadline: Deadline) -> Result<Option<Turn>, Failure> {
    let expiry = last_moment(task, deadline).extended(SLACK);
    let joined =
        state.lasting_folder("queue").and_then(|queue| Turn::join(queue, task.action, expiry));
    let turn = match joined {
        // Supervision must go on with a full disk. Nothing starts then, so nothing is overtaken.
        Err(error)
            if task.action != Action::Start && error.kind() == std::io::ErrorKind::StorageFull =>
        {
            return Ok(None);
        }
        joined => joined.or_cannot(format_args!("write to {}", state.folder().display()))?,
    };
    // An earlier stop with the same timeout needs some of its overtime too.
    let patience = if task.around.replaces_stop {
        Deadline::after(Duration::ZERO)
    } else if task.action.is_stop() {
        deadline.extended(OVERTIME / 2)
    } else {
        deadline
    };
    match turn.wait(patience).or_cannot("wait for earlier actions")? {
        true => Ok(Some(turn)),
        false if turn.is_revoked() => Err(cancelled()),
        false => Err(Failure {
            // An action that is still within its own time says nothing against the resource.
            inconclusive: !turn.is_behind_a_hung_action(),
            ..Failure::new(format!("{} behind an earlier action", deadline.timed_out()))
        }),
    }
}

fn start(driver: &dyn Driver, context: Context) -> Result<(), Failure> {
    let is_migrant = context.task.action == Action::MigrateFrom;
    // Commands that prepare a start could harm a copy that is only being adopted.
    let runs_already =
        commands::attend_start(context) && matches!(driver.probe(context), Ok(Presence::Running));
    context.state.mark(START_TRIED).or_cannot("record the start")?;
    commands::boot(context, runs_already)?;
    files::write(context)?;
    let bring_up = || {
        let started = if is_migrant { driver.act(context) } else { driver.start(context) };
        // Note what it left behind while the trail is fresh, unless a cgroup does that for us.
        if !context.family.has_leader_in_cgroup() {
            let _ = context.family.members();
        }
        started.and_then(|()| await_health(driver, context))
    };
    if runs_already && !is_migrant { bring_up() } else { commands::around(context, bring_up) }
}

fn await_health(driver: &dyn Driver, context: Context) -> Result<(), Failure> {
    let mut pace = context.deadline.pace();
    let mut complaint: Option<Failure> = None;
    loop {
        let this_try =
            context.until(context.deadline.at_most(context.task.resource.check.timeout.0));
        let tested = match driver.check(context) {
            Ok(Presence::Running) => health::test(this_try),
            Ok(Presence::Absent(why)) => {
                return Err(
                    why.unwrap_or_else(|| Failure::new("it is not running after its start"))
                );
            }
            Err(failure) if !context.deadline.has_passed() => return Err(failure),
            Err(failure) => Err(failure),
        };
        let Err(failure) = tested else { return Ok(()) };
        // A try that the deadline cut short says less than the one before it.
        let failure = complaint.take().filter(|_| context.deadline.has_passed()).unwrap_or(failure);
        if context.is_cancelled() || !pace.again() {
            let summary = format!("start {}: {}", context.deadline.timed_out(), failure.summary);
            return Err(Failure { summary, ..failure });
        }
        complaint = Some(failure);
    }
}

fn stop(driver: &dyn Driver, context: Context) -> Result<Outcome, Failure> {
    // Children are easier to recognise while their parents live.
    let _ = context.family.members();
    commands::before(context, Action::Stop)?;
    let asked = driver.stop(context);
    // A later stop has taken over, and what this one would end may belong to the start after that.
    let go_on = || if context.is_cancelled() { Err(cancelled()) } else { Ok(()) };
    go_on()?;
    context.family.terminate(context.deadline)?;
    go_on()?;

    let overtime = context.until(context.deadline.extended(OVERTIME));
    context.family.kill(overtime.deadline)?;
    driver.confirm_stopped(overtime).map_err(|held| match asked {
        Err(why) if why.summary != held.summary => {
            Failure { summary: format!("{}; {}", why.summary, held.summary), ..why }
        }
        _ => held,
    })?;
    commands::after(context.until(context.deadline.extended(OVERTIME / 2)), Action::Stop);
    // Confirming ran programs of its own.
    context.family.kill(overtime.deadline)?;
    let uncopied = driver.uncopied(context);
    context.state.forget_all();
    Ok(if uncopied.is_empty() { Outcome::Down(None) } else { Outcome::Uncopied(uncopied) })
}

fn demote(driver: &dyn Driver, context: Context) -> Result<Outcome, Failure> {
    let demote = || match replica::of(&context.task.resource) {
        Some(replica) => replica::demote(replica, context),
        None => driver.act(context).map(|()| Outcome::Down(None)),
    };
    // What cannot be demoted must not run at all.
    let stop = |_| stop(driver, context).map(|_| Outcome::Down(None));
    commands::around(context, || demote().or_else(stop))
}

fn reload(driver: &dyn Driver, context: Context) -> Result<(), Failure> {
    files::write(context)?;
    let resource = &context.task.resource;
    match &resource.commands.reload {
        // A command does not take the place of a volume's growth.
        Some(command) if resource.driver.volume().is_some() => {
            driver.act(context).and_then(|()| commands::run(context, "reload", command))
        }
        Some(command) => commands::run(context, "reload", command),
        None => driver.act(context),
    }
}

/// Provisions or unprovisions. The user's command works on what the driver has made.
fn provide(driver: &dyn Driver, context: Context) -> Result<(), Failure> {
    let resource = &context.task.resource;
    let own_part = || resource.driver.storage().map_or(Ok(()), |_| driver.act(context));
    let run = |key, command: &Option<Vec<String>>| {
        command.as_ref().map_or(Ok(()), |command| commands::run(context, key, command))
    };
    let provided = commands::around(context, || match context.task.action {
        Action::Provision => {
            own_part().and_then(|()| run("provision", &resource.commands.provision))
        }
        _ => run("unprovision", &resource.commands.unprovision).and_then(|()| own_part()),
    });
    // No stop will come to end what the commands left running.
    if context.start_was_tried() {
        provided
    } else {
        provided.and(context.family.kill(context.deadline))
    }
}

fn check(driver: &dyn Driver, context: Context) -> Result<Outcome, Failure> {
    let presence = match driver.check(context) {
        // The resource's other tests may still show that it has failed.
        Err(doubt) if doubt.inconclusive => return health::test(context).and(Err(doubt)),
        presence => presence?,
    };
    match presence {
        Presence::Running => {
            health::test(context)?;
            let run = driver.last_run(context);
            match replica::of(&context.task.resource) {
                Some(replica) => replica::check(replica, context, run),
                None => Ok(run.map_or(Outcome::Up, Outcome::Ran)),
            }
        }
        Presence::Absent(why) if driver.knows_when_absent() || asks_about_promotion(context) => {
            let _ = context.family.members();
            Ok(Outcome::Down(why))
        }
        Presence::Absent(why) => unless_something_is_left(context, why),
    }
}

fn probe(driver: &dyn Driver, context: Context) -> Result<Outcome, Failure> {
    match driver.probe(context)? {
        Presence::Running => match replica::of(&context.task.resource) {
            Some(replica) => replica::probe(replica, context),
            None => Ok(Outcome::Up),
        },
        Presence::Absent(why) if asks_about_promotion(context) => Ok(Outcome::Down(why)),
        // No stop would follow a `Down`, and they may hold secrets.
        Presence::Absent(_) if files::any_written(context) => {
            Err(Failure::new("it is not running, but its files remain"))
        }
        Presence::Absent(why) => unless_something_is_left(context, why),
    }
}

/// Then "absent" means "not promoted", and the processes and files are the replica's.
fn asks_about_promotion(context: Context) -> bool {
    let Task { instance, resource, .. } = context.task;
    instance.part == Part::Primary && resource.role == ResourceRole::Promotable
}

fn unless_something_is_left(context: Context, why: Option<Failure>) -> Result<Outcome, Failure> {
    let left = if context.start_was_tried() { context.family.members()? } else { Vec::new() };
    if left.is_empty() {
        return Ok(Outcome::Down(why));
    }
    let why = why.unwrap_or_else(|| Failure::new("it is said not to be running"));
    Err(Failure { summary: format!("{}, but {} remains", why.summary, describe(&left)), ..why })
}
