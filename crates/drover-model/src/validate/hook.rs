//! Checks of one Hook spec.

use super::resource::check_command;
use super::{Report, TOP};
use crate::wording::{did_you_mean, suggest};
use crate::{Hook, HookPhase, RunOn, Value};

pub(super) fn check(hook: &Hook, report: &mut Report) {
    let on = TOP.then(&"on");
    let is_event = hook.phase == HookPhase::Event;
    if hook.on.is_empty() {
        report.add(on, "this hook is for nothing", "list operations, like [service.stop]");
    }
    let known = |phase: HookPhase, pattern| phase.matching(pattern).next().is_some();
    for (index, wrong) in hook.on.iter().enumerate().filter(|(_, text)| !known(hook.phase, text)) {
        let help = match suggest(wrong, hook.phase.matching("*")) {
            _ if known(HookPhase::Event, wrong) => "that is an event, so set `phase: event`".into(),
            _ if known(HookPhase::Pre, wrong) => {
                "that is an operation, so set `phase: pre` or `post`".into()
            }
            Some(near) => did_you_mean(near),
            None => {
                format!("choose from {}", hook.phase.matching("*").collect::<Vec<_>>().join(", "))
            }
        };
        report.is_not(
            on.then(&index),
            wrong,
            if is_event { "an event" } else { "an operation" },
            &help,
        );
    }
    let is_url = |text: &str| {
        ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme))
            && !text.contains(char::is_whitespace)
    };
    match &hook.url {
        None if hook.command.is_empty() => {
            report.add(TOP, "this hook does nothing", "give it a `command` or a `url`")
        }
        None => check_command(&hook.command, TOP.then(&"command"), report),
        Some(_) if !hook.command.is_empty() => {
            report.add(TOP.then(&"url"), "a hook has a `command` or a `url`", "remove one")
        }
        Some(Value::Text(url)) if !is_url(url) => report.is_not(
            TOP.then(&"url"),
            url,
            "a URL",
            "write one like https://example.com/alerts",
        ),
        Some(_) => {}
    }
    if is_event && hook.run_on == RunOn::Hosts {
        report.add(TOP.then(&"run_on"), "an event hook runs on the leader", "remove `run_on`");
    }
    report.above_zero(TOP, "timeout", hook.timeout);
}
