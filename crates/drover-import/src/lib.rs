//! Reads other tools' files. No I/O happens here, and nothing in a file is ever run.
//!
//! Invariant: whatever an importer leaves out, or gives another meaning, gets a note with its line.

pub mod cephadm;
pub mod ganeti;
pub mod opensvc;
pub mod pacemaker;
pub mod patroni;
pub mod valet;

use std::fmt;

use drover_model::{Error, ErrorKind, Source, Spec, load};
use serde::Serialize;
use serde_json::{Value as Json, json};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub file: String,
    pub line: usize,
    pub text: String,
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.file, self.line, self.text)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub specs: Vec<Spec>,
    pub notes: Vec<Note>,
}

/// Specs as JSON, while they are being made.
#[derive(Default)]
struct Draft {
    file: String,
    documents: Vec<Json>,
    /// Each file, with the number of documents that came before it.
    opened: Vec<(usize, String)>,
    notes: Vec<Note>,
}

impl Draft {
    /// Turns to that file, and gives its text.
    fn open(&mut self, source: &Source) -> Result<String, Error> {
        self.file = source.name.clone();
        self.opened.push((self.documents.len(), source.name.clone()));
        source.text().map_err(|(line, why, help)| self.fault(line, why, &help))
    }

    fn note(&mut self, line: usize, text: impl Into<String>) {
        self.notes.push(Note { file: self.file.clone(), line, text: text.into() });
    }

    fn fault(&self, line: usize, why: impl fmt::Display, help: &str) -> Error {
        ErrorKind::BadInput.because(format!("{}:{line}: {why}", self.file)).help(help)
    }

    /// As a name of Drover's.
    fn name(&mut self, line: usize, text: &str) -> String {
        let name = plain_name(text);
        if name != text {
            self.note(line, format!("`{text}` cannot be a name, and becomes `{name}`"));
        }
        name
    }

    /// A second spec of the same kind and name is taken to be the first.
    fn add_once(&mut self, document: Json) {
        if !self
            .documents
            .iter()
            .any(|value| value["kind"] == document["kind"] && value["name"] == document["name"])
        {
            self.documents.push(document);
        }
    }

    /// The specs pass through the reader of `apply`, so that none is printed which that would refuse.
    fn finish(mut self) -> Result<Imported, Error> {
        self.documents.iter_mut().for_each(drop_nulls);
        let lines: Vec<_> = self.documents.iter().map(Json::to_string).collect();
        let loaded = load(&[Source { name: self.file.clone(), bytes: lines.join("\n").into() }])
            .map_err(|all| {
                let each = all.iter().take(5).map(|diagnostic| {
                    let document = self.documents.get(diagnostic.line - 1).unwrap_or(&Json::Null);
                    format!(
                        "{} {}: {}",
                        text(&document["kind"]),
                        text(&document["name"]),
                        diagnostic.message
                    )
                });
                let why = format!(
                    "{} gives specs that Drover cannot take:\n{}",
                    self.opened
                        .iter()
                        .rfind(|entry| all.first().is_some_and(|first| entry.0 < first.line))
                        .map_or(&self.file, |entry| &entry.1),
                    each.collect::<Vec<_>>().join("\n")
                );
                ErrorKind::BadInput
                    .because(why)
                    .help(all.first().map(|diagnostic| diagnostic.help.clone()).unwrap_or_default())
            })?;
        self.notes.sort();
        self.notes.dedup();
        Ok(Imported { specs: loaded.specs, notes: self.notes })
    }
}

fn plain_name(text: &str) -> String {
    let each = text.chars().map(|character| {
        if character.is_ascii_alphanumeric() || "-_.".contains(character) { character } else { '-' }
    });
    let name: String =
        each.skip_while(|character| !character.is_ascii_alphanumeric()).take(63).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

fn drop_nulls(json: &mut Json) {
    match json {
        Json::Object(keys) => {
            keys.retain(|_, value| !value.is_null());
            keys.values_mut().for_each(drop_nulls)
        }
        Json::Array(all) => all.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Adds to a list, which it makes if need be, unless that has it.
fn add_to(list: &mut Json, item: impl Serialize) {
    match (list.as_array_mut(), json!(item)) {
        (Some(all), item) if all.contains(&item) => {}
        (Some(all), item) => all.push(item),
        (None, item) => *list = json!([item]),
    }
}

/// Empty unless it is a list.
pub fn items(json: &Json) -> impl Iterator<Item = &Json> + Clone {
    json.as_array().into_iter().flatten()
}

fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> + Clone {
    json.as_object().into_iter().flatten()
}

/// Empty unless it is a string.
pub fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

fn is_true(word: &str) -> bool {
    ["true", "yes", "on", "y", "t", "1"].contains(&&*word.trim().to_lowercase())
}

/// A duration, as Drover writes it. A bare number is seconds, and zero is none.
fn span(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let mut rest = text.trim_start_matches("pt");
    let mut total = 0.0;
    while !rest.is_empty() {
        let (number, after) = rest
            .split_at(rest.find(|character: char| character.is_alphabetic()).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(
            after.find(|character: char| !character.is_alphabetic()).unwrap_or(after.len()),
        );
        let milliseconds = match unit {
            "ms" | "msec" => 1.0,
            "" | "s" | "sec" => 1e3,
            "m" | "min" => 6e4,
            "h" | "hr" => 36e5,
            _ => return None,
        };
        rest = after;
        total += number.trim().parse::<f64>().ok()? * milliseconds;
    }
    (total >= 1.0).then(|| format!("{}ms", total as u64))
}
