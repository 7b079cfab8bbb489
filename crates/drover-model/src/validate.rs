//! What can be wrong with specs whose keys and types are right.
//!
//! These checks see values, not files, so the daemon runs them on whatever reaches its API.
//! A message never holds any text of a Secret but its name.

mod across;
mod cycle;
mod hook;
mod host;
mod host_checks;
mod mirror;
mod placement;
pub(crate) mod resource;
mod service;
mod volume;
mod within;

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::cycle::cycles;
use crate::wording::{printable, quoted};
use crate::{Span, SpecId};

/// One thing that is wrong, and where in which spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Flaw")]
pub struct ValidationError {
    pub spec: SpecId,
    /// Keys and list indices, from the top of the spec.
    pub path: Vec<String>,
    pub message: String,
    pub help: String,
}

impl Display for ValidationError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A mistyped key of a Secret may have swallowed its value.
        let shown = if matches!(self.spec, SpecId::Secret(_)) { 1 } else { self.path.len() };
        write!(out, "{}", self.spec)?;
        for (depth, step) in self.path.iter().take(shown).enumerate() {
            write!(out, "{}{}", if depth == 0 { ": " } else { "." }, printable(step))?;
        }
        write!(out, ": {}", printable(&self.message))?;
        if self.help.is_empty() { Ok(()) } else { write!(out, "; {}", printable(&self.help)) }
    }
}

/// A path within a spec, which allocates nothing until a validation error is reported on it.
#[derive(Clone, Copy)]
pub(crate) struct At<'a>(Option<(&'a At<'a>, &'a dyn Display)>);

pub(crate) const TOP: At<'static> = At(None);

impl At<'_> {
    pub fn then<'a>(&'a self, step: &'a dyn Display) -> At<'a> {
        At(Some((self, step)))
    }

    /// The last step that is not an index.
    fn key(self) -> String {
        self.path().into_iter().rfind(|step| step.parse::<usize>().is_err()).unwrap_or_default()
    }

    fn path(self) -> Vec<String> {
        let Some((parent, step)) = self.0 else { return Vec::new() };
        let mut path = parent.path();
        path.push(step.to_string());
        path
    }
}

/// The validation errors found in one spec so far.
pub(crate) struct Report {
    spec: SpecId,
    validation_errors: Vec<ValidationError>,
}

impl Report {
    pub fn add(&mut self, at: At, message: impl Into<String>, help: impl Into<String>) {
        let message = message.into();
        let help = help.into();
        self.validation_errors.push(ValidationError {
            spec: self.spec.clone(),
            path: at.path(),
            message,
            help,
        });
    }

    pub fn is_not(&mut self, at: At, text: &str, what: &str, help: &str) {
        self.add(at, format!("{} is not {what}", quoted(text)), help);
    }

    pub fn above_zero(&mut self, parent: At, key: &str, span: Span) {
        if span.0.is_zero() {
            let help = "write a duration like 10s, or leave the key out";
            self.add(parent.then(&key), format!("`{key}` must be above zero"), help);
        }
    }

    fn no_repeats<'a>(&mut self, list: At, names: impl Iterator<Item = &'a str>) {
        let mut seen = BTreeSet::new();
        for (index, name) in names.enumerate().filter(|(_, name)| !seen.insert(*name)) {
            self.add(list.then(&index), format!("`{name}` is listed twice"), "remove one");
        }
    }
}

/// Whether `text` has 1 to 255 characters, each a letter, a digit or one of `marks`.
pub(crate) fn is_word(text: &str, marks: &str) -> bool {
    (1..=255).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}
