//! The walk through a mapping: keys that are repeated, unknown, misplaced or missing.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use super::Walk;
use crate::read::kind::KINDS;
use crate::read::outline::{Step, Trail};
use crate::read::shape::{Field, Need, Shape, keys};
use crate::read::tree::{Content, Entry, MAX_PROBLEMS, Node, Position};
use crate::wording::{did_you_mean, listed, suggest};

/// Keys are limited in length, because each error below a key keeps a copy of it.
const MAX_KEY_BYTES: usize = 1024;

/// The option that `node` is written as: by its form, and then by its keys.
pub fn likeliest<'a>(options: &'a [Shape], node: &Node) -> Option<&'a Shape> {
    let fit = |option: &Shape| match (option, &node.content) {
        (Shape::Record(fields), Content::Map(entries)) => {
            let known = || fields.iter().map(|field| &*field.key);
            let score = |entry: &Entry| {
                if known().any(|key| key == entry.key) {
                    2
                } else {
                    usize::from(suggest(&entry.key, known()).is_some())
                }
            };
            entries.iter().map(score).sum()
        }
        (Shape::List(_), Content::List(_)) | (Shape::Map(_), Content::Map(_)) => 1,
        (Shape::List(_) | Shape::Map(_) | Shape::Record(_), _) => 0,
        _ => usize::from(node.text().is_some()),
    };
    let scored = options.iter().rev().map(|option| (fit(option), option));
    scored.filter(|(fit, _)| *fit > 0).max_by_key(|(fit, _)| *fit).map(|(_, option)| option)
}

impl Walk<'_> {
    pub(super) fn map(&mut self, entries: &[Entry], shape: &Shape, trail: &Trail) -> Json {
        let mut json = Map::new();
        let mut seen = BTreeMap::new();
        for entry in entries {
            if self.has_given_up() {
                break;
            } else if entry.key.len() > MAX_KEY_BYTES {
                let message = format!("this key is over {MAX_KEY_BYTES} bytes long");
                self.report(entry.at, message, "shorten it");
            } else if let Some(first) = seen.insert(&entry.key, entry.at) {
                self.repeated(entry, first);
            } else if !entry.value.is_null() {
                json.insert(entry.key.to_string(), self.entry(&entry.key, entry, shape, trail));
            } else if self.kind.is_secret() || entry.key.contains([':', '=', ' ']) {
                // `{tier:db}` and `password: #abc` hold no value, but were meant to.
                let help = "write `key: value`, with a space after the colon, \
                            and quote a value that starts with punctuation";
                self.report(
                    entry.at,
                    format!("the key{} has no value", self.cite(&entry.key)),
                    help,
                );
            }
        }
        json.into()
    }

    pub(super) fn record(
        &mut self,
        at: Position,
        entries: &[Entry],
        shape: &Shape,
        trail: &Trail,
    ) -> Json {
        let fields = shape.fields();
        let mut given: Vec<Option<&Entry>> = vec![None; fields.len()];
        let mut strangers = Vec::new();
        for entry in entries {
            match fields
                .iter()
                .position(|field| field.key == entry.key)
                .map(|position| &mut given[position])
            {
                Some(Some(first)) => self.repeated(entry, first.at),
                Some(slot) => *slot = Some(entry),
                None => strangers.push(entry),
            }
        }
        for entry in strangers.into_iter().take(MAX_PROBLEMS) {
            if let Some(meant) = self.unknown(entry, shape, trail) {
                given[meant].get_or_insert(entry);
            }
        }

        let mut json = Map::new();
        let mut choices = Vec::new();
        for (field, entry) in fields.iter().zip(given) {
            let value = match entry.filter(|entry| !entry.value.is_null()) {
                Some(entry) => {
                    choices.extend((field.need == Need::Choice).then_some((entry.at, field)));
                    self.entry(&field.key, entry, &field.shape, trail)
                }
                None if field.need == Need::Required => {
                    self.missing(entry.map_or(at, |entry| entry.at), field, trail)
                }
                None => continue,
            };
            json.insert(field.key.clone(), value);
        }
        if choices.len() != 1 {
            self.wrong_choices(at, choices, fields, trail, &mut json);
        }
        json.into()
    }

    fn entry(&mut self, key: &str, entry: &Entry, shape: &Shape, trail: &Trail) -> Json {
        let trail = trail.then(Step::Key(key));
        self.findings.outline.mark(&trail, entry.at);
        self.value(&entry.value, shape, &trail)
    }

    fn repeated(&mut self, entry: &Entry, first: Position) {
        let remedy = if matches!(&*entry.key, "kind" | "service_type") {
            "put `---` between specs"
        } else {
            "keep one"
        };
        let message = format!("the key{} is given twice", self.cite(&entry.key));
        self.report(entry.at, message, format!("it is also on line {}; {remedy}", first.line));
    }

    fn missing(&mut self, at: Position, field: &Field, trail: &Trail) -> Json {
        let help = format!("add `{}:` with {}", field.key, field.shape.describe());
        self.report(at, format!("`{}` is missing", field.key), help);
        self.placeholder(&field.shape, &trail.then(Step::Key(&field.key)))
    }

    /// Reports a record that has none or several of its exclusive keys, and leaves one in `json`.
    fn wrong_choices(
        &mut self,
        at: Position,
        mut given: Vec<(Position, &Field)>,
        fields: &[Field],
        trail: &Trail,
        json: &mut Map<String, Json>,
    ) {
        let Some(first) = fields.iter().find(|field| field.need == Need::Choice) else { return };
        let all = listed(keys(fields, Need::Choice), "or");
        given.sort_by_key(|(at, _)| *at);
        if let Some((second, _)) = given.get(1) {
            let both = listed(given.iter().map(|(_, field)| &*field.key), "and");
            let message = format!("a resource has exactly one driver, but this has {both}");
            self.report(*second, message, "give each a resource of its own");
            given[1..].iter().for_each(|(_, field)| drop(json.remove(&field.key)));
        } else {
            self.report(at, "this resource has no driver", format!("add exactly one of {all}"));
            let value = self.placeholder(&first.shape, &trail.then(Step::Key(&first.key)));
            json.insert(first.key.clone(), value);
        }
    }

    /// Reports an unknown key, and returns the index of the field that it misspells, if any.
    fn unknown(&mut self, entry: &Entry, shape: &Shape, trail: &Trail) -> Option<usize> {
        let known = || shape.fields().iter().map(|field| &*field.key);
        let message = format!("unknown key{}", self.cite(&entry.key));
        if let Some(help) = self.other_level(&entry.key, trail) {
            self.report(entry.at, message, help);
            return None;
        }
        // Any two letters are one edit from `ip`, and taking them for a driver breeds false errors.
        let meant = suggest(&entry.key, known()).filter(|meant| {
            meant.len() > 2 || entry.key.len() > 2 || entry.key.eq_ignore_ascii_case(meant)
        });
        let help = match (meant, self.other_kind(&entry.key, trail)) {
            (Some(meant), _) => did_you_mean(meant),
            (None, Some(kind)) => format!("a {kind} has that key, but {}", shape.advice()),
            (None, None) => shape.advice(),
        };
        self.report(entry.at, message, help);
        known().position(|key| Some(key) == meant)
    }

    fn other_level(&self, key: &str, trail: &Trail) -> Option<String> {
        let here = trail.keys();
        let distance = |home: &Vec<&str>| {
            let shared = home.iter().zip(&here).take_while(|(a, b)| a == b).count();
            (here.len() - shared, home.len() - shared)
        };
        Some(
            match self
                .kind
                .shape
                .homes(key)
                .into_iter()
                .min_by_key(|home| (distance(home), home.contains(&"overrides")))?
            {
                home if home == here => format!("`{key}` belongs in a list item of its own"),
                home if home.is_empty() => {
                    if self.kind.is_foreign() {
                        format!("`{key}` belongs at the top")
                    } else {
                        format!("`{key}` belongs at the top, beside `kind`")
                    }
                }
                home => format!("`{key}` belongs under `{}`", home.join(".")),
            },
        )
    }

    fn other_kind(&self, key: &str, trail: &Trail) -> Option<&'static str> {
        let kind =
            KINDS.iter().find(|kind| kind.shape.fields().iter().any(|field| field.key == key))?;
        (trail.keys().is_empty() && !self.kind.is_foreign()).then_some(&kind.name)
    }
}
