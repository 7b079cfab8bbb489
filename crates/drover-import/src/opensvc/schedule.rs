//! Syncs and tasks, and the schedules on which they run.

use serde_json::{Value as Json, json};

use super::Maker;
use super::ini::Section;
use super::resources::command;
use crate::span;

impl<'a> Maker<'a, '_> {
    pub(super) fn sync(&mut self, section: &'a Section) -> Option<Json> {
        let view = self.view;
        let source = self.view.take(section, "src")?;
        let folder = source.trim_end_matches('/');
        // Drover copies a folder to the same path, on every other host.
        let same = if source.ends_with('/') { folder } else { folder.rsplit_once('/')?.0 };
        // A copy into a file system that the other hosts have not mounted would be lost.
        let hides = |value: &Json| {
            value["standby"] != true
                && value["filesystem"]["mount"]
                    .as_str()
                    .is_some_and(|mount| std::path::Path::new(folder).starts_with(mount))
        };
        if self.resources.iter().any(hides) {
            return None;
        }
        view.take(section, "dst")
            .filter(|view| view.trim_end_matches('/') == same && !folder.contains([' ', '*']))?;
        view.honour(
            section,
            if view
                .peek(section, "target")
                .is_none_or(|text| text.split(' ').any(|part| part == "nodes"))
            {
                "target"
            } else {
                ""
            },
        );
        let options = view.take(section, "options").and_then(|view| shlex::split(&view));
        let mut resource = json!({"sync": {"path": folder, "options": options}, "optional": true});
        self.schedule(section, &mut resource["sync"]);
        Some(resource)
    }

    /// Gives whether it has one that Drover can keep.
    fn schedule(&mut self, section: &'a Section, keys: &mut Json) -> bool {
        let schedule = self.view.peek(section, "schedule").unwrap_or_default();
        let (times, days) =
            schedule.split_once(' ').map_or((&*schedule, "*"), |entry| (entry.0, entry.1.trim()));
        let (window, every) = times.split_once('@').unwrap_or((times, "1d"));
        let Some(days) = weekdays(days).filter(|_| !times.contains(',')) else { return false };
        let start = window
            .split('-')
            .next()
            .and_then(|text| text.split_once(':'))
            .and_then(|entry| Some((entry.0.parse::<u8>().ok()?, entry.1.parse::<u8>().ok()?)));
        match (start, period(every)) {
            (None, Some(every)) if window.is_empty() && !schedule.is_empty() && days == "*" => {
                keys["every"] = json!(every)
            }
            (Some((hour, minute)), Some(every)) if every == "86400000ms" => {
                self.draft.note(
                    section.line,
                    format!(
                        "[{}] runs at {hour:02}:{minute:02} in UTC, not in local time",
                        section.name
                    ),
                );
                keys["cron"] = json!(format!("{minute} {hour} * * {days}"))
            }
            _ => return false,
        }
        self.view.honour(section, "schedule");
        true
    }

    pub(super) fn task(&mut self, section: &'a Section, kind: &str) -> Option<Json> {
        let view = self.view;
        let mut keys = match kind {
            "" | "host" => {
                json!({"command": command(&view.take(section, "command")?), "env": self.environment(section), "user": view.take(section, "user")})
            }
            "docker" | "podman" | "oci" => self.one_off(section, kind)?,
            _ => return None,
        };
        let is_scheduled = self.schedule(section, &mut keys);
        if is_scheduled {
            keys["run_timeout"] = json!(view.take(section, "timeout").as_deref().and_then(span));
            // It runs only while the service is up, and a failed run shows.
            view.honour(section, "run_requires check");
        } else {
            self.draft.note(
                section.line,
                format!("[{}] has no schedule that Drover can keep, and is disabled", section.name),
            );
        }
        Some(json!({"task": keys, "optional": true, "disabled": !is_scheduled}))
    }
}

/// As cron writes them. Weeks and months, which may follow the days, it cannot.
fn weekdays(text: &str) -> Option<String> {
    let number = |name: &str| {
        let days = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
        let name = name.to_lowercase();
        days.iter()
            .position(|day| name.len() >= 3 && day.starts_with(&name))
            .map(|weekday| weekday + 1)
    };
    let each = text.split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = number(first)?;
        let last = number(last)?;
        Some(
            (first..=if last < first { last + 7 } else { last })
                .map(|weekday| (weekday % 7).to_string())
                .collect::<Vec<_>>(),
        )
    });
    if text == "*" {
        Some(text.into())
    } else {
        Some(each.collect::<Option<Vec<_>>>()?.concat().join(","))
    }
}

/// In a schedule, a bare number is minutes.
pub fn period(text: &str) -> Option<String> {
    match text.strip_suffix('d').map(str::parse::<u32>) {
        Some(days) => span(&format!("{}h", u64::from(days.ok()?) * 24)),
        None => span(&if text.ends_with(|character: char| character.is_ascii_digit()) {
            format!("{text}m")
        } else {
            text.into()
        }),
    }
}
