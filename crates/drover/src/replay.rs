//! `replay`: repeats the decisions in the recordings of a report.

use std::path::Path;

use drover_core::recording::{Decision, Replay, Stretch};
use drover_model::{Error, ErrorKind, ServiceName, printable, word};
use drover_sim::{Scenario, Step, scenario_of};
use serde_json::json;

use crate::out::{BAD, FAINT, Failure, GOOD, Out};
use crate::report::RECORDING_FILE;
use crate::{args, files, render};

/// Each recording in the file, with where it is.
fn recordings(path: &Path) -> Result<Vec<(String, String)>, Error> {
    let source = files::source(path)?;
    if source.bytes.starts_with(b"{") {
        return Ok(vec![(source.name, String::from_utf8_lossy(&source.bytes).into_owned())]);
    }
    let read = || {
        let mut found = Vec::new();
        for entry in tar::Archive::new(&source.bytes[..]).entries()? {
            let entry = entry?;
            let inside = entry.path()?.into_owned();
            if inside.ends_with(RECORDING_FILE) {
                found.push((
                    format!("{} in {}", inside.display(), source.name),
                    std::io::read_to_string(entry)?,
                ));
            }
        }
        std::io::Result::Ok(found)
    };
    read().ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        ErrorKind::BadInput
            .because(format!("there is no recording in {}", source.name))
            .help("give the whole file that `drover report` has made, and do not compress it")
    })
}

/// The scenario of the last stretch that has a fault, or else of the last that has a command.
fn last_incident(stretches: &[(usize, &Stretch)]) -> Option<(usize, Scenario)> {
    let mut of_commands = None;
    for (number, stretch) in stretches.iter().rev() {
        match scenario_of(stretch) {
            Some(scenario) if !scenario.script.iter().all(Step::is_command) => {
                return Some((*number, scenario));
            }
            other => of_commands = of_commands.or(other.map(|scenario| (*number, scenario))),
        }
    }
    of_commands
}

pub fn run(out: Out, asked: args::Replay) -> Result<(), Failure> {
    let mut stretches = Vec::new();
    for (name, text) in recordings(&asked.file)? {
        let named = |error: Error| Error { message: format!("{name}: {error}"), ..error };
        stretches.extend(Stretch::read_all(&text).map_err(named)?);
    }
    stretches.sort_by_key(Stretch::began);
    let count = stretches.len();
    let chosen = (1..)
        .zip(&stretches)
        .filter(|(number, _)| asked.stretch.is_none_or(|asked| asked == *number));
    let chosen: Vec<(usize, _)> = chosen.collect();
    if let Some(number) = asked.stretch.filter(|_| chosen.is_empty()) {
        return Err(ErrorKind::BadInput
            .because(format!("there is no stretch {number}, as the file has {count}"))
            .into());
    }
    if let Some(path) = &asked.scenario {
        let (number, scenario) = last_incident(&chosen).ok_or_else(|| {
            ErrorKind::BadInput
                .because("no fault and no command was recorded, so there is no scenario")
        })?;
        files::write_new(path, &scenario.to_yaml())?;
        out.note(format_args!("Wrote stretch {number} to {}.", path.display()));
    }
    if let Some((_, other)) =
        chosen.iter().find(|(_, stretch)| stretch.version != env!("CARGO_PKG_VERSION"))
    {
        out.note(render::warning(&format!(
            "Drover {} has made this, and another version may decide otherwise",
            other.version
        )));
    }
    let replays: Vec<_> =
        chosen.iter().map(|(number, stretch)| (*number, stretch.replay())).collect();
    let decisions = || replays.iter().flat_map(|(_, replay)| &replay.decisions);
    let mut concerned =
        decisions().flat_map(|decision| &decision.events).flat_map(|event| &event.services);
    if let Some(only) = asked.service.as_ref().filter(|only| concerned.all(|name| name != *only)) {
        out.note(render::warning(&format!("no recorded decision is about a service named {only}")));
    }
    let is_same = replays.iter().all(|(_, replay)| replay.differs_at.is_none());
    let answer = json!({"same": is_same, "stretches": Vec::from_iter(replays.iter().map(|(_, replay)| replay))});
    out.show(&answer, || {
        let decisions = decisions().count();
        let all: String = replays
            .iter()
            .map(|(number, replay)| text(*number, replay, asked.service.as_ref()))
            .collect();
        if is_same {
            all + &format!("{GOOD}All {decisions} decisions came out as they did then.{GOOD:#}\n")
        } else {
            all
        }
    });
    if !is_same {
        std::process::exit(ErrorKind::Failed as i32);
    }
    Ok(())
}

fn text(number: usize, replay: &Replay, only: Option<&ServiceName>) -> String {
    let is_shown = |services: &[ServiceName]| {
        only.is_none_or(|only| services.is_empty() || services.contains(only))
    };
    let decision = |Decision { time, after, because, events, failed, .. }: &Decision| {
        let events = events.iter().filter(|event| is_shown(&event.services));
        let fate = if *failed { " (but the write failed)" } else { "" };
        let events: String =
            events.map(|event| format!("  {}{fate}\n", printable(&event.text))).collect();
        let because =
            because.iter().filter(|standing| is_shown(std::slice::from_ref(&standing.service)));
        let because = because.map(|standing| {
            format!("; {} was {}: {}", standing.service, word(&standing.state), standing.reason)
        });
        let why = printable(&(after.clone() + &because.collect::<String>()));
        (!events.is_empty())
            .then(|| format!("{FAINT}{}  {why}{FAINT:#}\n{events}", render::time(*time)))
    };
    let differs = replay.differs_at.map(|time| {
        format!(
            "{BAD}At {} a decision comes out otherwise than it did.{BAD:#}\n",
            render::time(time)
        )
    });
    let decisions: String = replay.decisions.iter().filter_map(decision).chain(differs).collect();
    format!("Stretch {number}, on {}:\n{decisions}\n", replay.host)
}
