//! A resource's `commands`: the user's own steps in its life cycle.

use drover_model::{Action, Failure, Triggers};

use super::{Context, Launch};
use crate::failure::OrFail;

/// Marks that the `boot` command is no longer due in this boot.
pub const BOOTED: &str = "booted";

/// Runs one to its end, with its output in the resource's log.
pub fn run(context: Context, key: &str, words: &[String]) -> Result<(), Failure> {
    Launch::command(context, words).and_then(|launch| launch.run_logged(context)).map_err(
        |failure| {
            let summary = format!("its {key} command failed: {}", failure.summary);
            context.log().note(&summary);
            Failure { summary, ..failure }
        },
    )
}

/// Whether any command is due at a start.
pub fn attend_start(context: Context) -> bool {
    let commands = &context.task.resource.commands;
    commands.boot.is_some() || commands.before.start.is_some() || commands.after.start.is_some()
}

/// Runs the `boot` command if this is the first start since the boot.
pub fn boot(context: Context, runs_already: bool) -> Result<(), Failure> {
    let state = context.state.lasting().or_cannot("record the start")?;
    let command = context.task.resource.commands.boot.as_ref();
    if let Some(command) = command.filter(|_| !runs_already && !state.has(BOOTED)) {
        run(context, "boot", command)?;
    }
    state.mark(BOOTED).or_cannot("record the start")
}

/// Does the work of this action between its triggers.
pub fn around<T>(
    context: Context,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    before(context, context.task.action)?;
    work().inspect(|_| after(context, context.task.action))
}

/// A trigger can neither prevent a stop nor use up its time.
pub fn before(context: Context, action: Action) -> Result<(), Failure> {
    let triggers = &context.task.resource.commands.before;
    if action.is_stop() {
        let half = context.deadline.at_most(context.deadline.left() / 2);
        return trigger(context.until(half), "before", triggers, action).or(Ok(()));
    }
    trigger(context, "before", triggers, action)
}

pub fn after(context: Context, action: Action) {
    let _ = trigger(context, "after", &context.task.resource.commands.after, action);
}

fn trigger(
    context: Context,
    when: &str,
    triggers: &Triggers,
    action: Action,
) -> Result<(), Failure> {
    let action = if action == Action::MigrateFrom { Action::Start } else { action };
    match triggers.listed().find(|(key, _)| *key == action.to_string()) {
        Some((key, command)) => run(context, &format!("{when}.{key}"), command),
        None => Ok(()),
    }
}
