//! Specs as JSON while they are being made, with the notes on them.

use std::collections::HashSet;
use std::fmt;

use drover_model::{Error, ErrorKind, Source, escape_variables, load};
use serde_json::Value as Json;

use crate::{Imported, Note, Rank, plain_name, text};

#[derive(Default)]
pub struct Draft {
    pub file: String,
    pub documents: Vec<Json>,
    /// Each file, with the number of documents that came before it.
    opened: Vec<(usize, String)>,
    /// The kinds and names of the first so many documents.
    known: (usize, HashSet<[String; 2]>),
    notes: Vec<Note>,
}

impl Draft {
    /// Turns to that file, and gives its text.
    pub fn open(&mut self, source: &Source) -> Result<String, Error> {
        self.file = source.name.clone();
        self.opened.push((self.documents.len(), source.name.clone()));
        source.text().map_err(|(line, why, help)| self.fault(line, why, &help))
    }

    pub fn rank(&mut self, rank: Rank, line: usize, text: impl Into<String>) {
        self.notes.push(Note { rank, file: self.file.clone(), line, text: text.into() });
    }

    /// Notes a change of meaning.
    pub fn note(&mut self, line: usize, text: impl Into<String>) {
        self.rank(Rank::Changed, line, text);
    }

    pub fn fault(&self, line: usize, why: impl fmt::Display, help: &str) -> Error {
        ErrorKind::BadInput.because(format!("{}:{line}: {why}", self.file)).help(help)
    }

    /// As a name of Drover's.
    pub fn name(&mut self, line: usize, text: &str) -> String {
        let name = plain_name(text);
        if name != text {
            self.note(line, format!("`{text}` cannot be a name, and becomes `{name}`"));
        }
        name
    }

    /// A second spec of the same kind and name is taken to be the first.
    pub fn add_once(&mut self, document: Json) {
        let identity =
            |document: &Json| ["kind", "name"].map(|key| text(&document[key]).to_owned());
        let (count, known) = &mut self.known;
        known.extend(self.documents[*count..].iter().map(identity));
        *count = self.documents.len();
        if !known.contains(&identity(&document)) {
            self.documents.push(document);
        }
    }

    /// The specs pass through the reader of `apply`, so that none is printed which that would refuse.
    pub fn finish(mut self) -> Result<Imported, Error> {
        self.documents.iter_mut().for_each(drop_nulls);
        let lines: Vec<_> = self.documents.iter().map(Json::to_string).collect();
        let source =
            Source { name: self.file.clone(), bytes: escape_variables(&lines.join("\n")).into() };
        let loaded = load(&[source]).map_err(|all| {
            let each = all.iter().take(5).map(|diagnostic| {
                let document = self.documents.get(diagnostic.line - 1).unwrap_or(&Json::Null);
                let [kind, name] = ["kind", "name"].map(|key| text(&document[key]));
                format!("{kind} {name}: {}", diagnostic.message)
            });
            let is_before =
                |(count, _): &&(usize, _)| all.first().is_some_and(|first| *count < first.line);
            let file = self.opened.iter().rfind(is_before).map_or(&self.file, |(_, file)| file);
            let each = each.collect::<Vec<_>>().join("\n");
            ErrorKind::BadInput
                .because(format!("{file} gives specs that Drover cannot take:\n{each}"))
                .help(all.first().map(|diagnostic| diagnostic.help.clone()).unwrap_or_default())
        })?;
        self.notes.sort();
        self.notes.dedup();
        Ok(Imported { specs: loaded.specs, notes: self.notes })
    }
}

/// Why `apply` would refuse this spec, if it would. One bad part then need not sink the file.
pub fn refusal(mut document: Json) -> Option<String> {
    drop_nulls(&mut document);
    let source =
        Source { name: String::new(), bytes: escape_variables(&document.to_string()).into() };
    Some(load(&[source]).err()?.into_iter().next()?.message)
}

pub fn drop_nulls(json: &mut Json) {
    match json {
        Json::Object(keys) => {
            keys.retain(|_, value| !value.is_null());
            keys.values_mut().for_each(drop_nulls)
        }
        Json::Array(all) => all.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
