//! Walks a tree along its shape, and gives the JSON that serde expects.
//!
//! The walk does not stop at a mistake. It notes it and carries on with what was probably meant, or
//! with a placeholder, so that later checks have a whole spec to look at.
//!
//! Invariant: a message about a Secret quotes nothing of the file.

mod mapping;

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::kind::{self, Kind};
use super::outline::{Outline, Step, Trail};
use super::shape::Shape;
use super::tree::{Content, MAX_PROBLEMS, Node, Position, Problem};
use crate::schema::Format;
use crate::wording::{did_you_mean, quoted, suggest};

pub struct Findings {
    pub problems: Vec<Problem>,
    pub outline: Outline,
    placeholders: BTreeSet<Vec<String>>,
}

impl Findings {
    pub fn new(start: Position) -> Self {
        Self { problems: Vec::new(), outline: Outline::new(start), placeholders: BTreeSet::new() }
    }

    /// Whether the value at `path` is a placeholder, is part of one, or holds one.
    pub fn made_up(&self, path: &[impl AsRef<str>]) -> bool {
        if self.placeholders.is_empty() {
            return false;
        }
        let path: Vec<String> = path.iter().map(|step| step.as_ref().to_owned()).collect();
        (0..path.len()).any(|depth| self.placeholders.contains(&path[..depth]))
            || self
                .placeholders
                .range(path.clone()..)
                .next()
                .is_some_and(|found| found.starts_with(&path))
    }
}

pub struct Walk<'a> {
    pub kind: &'a Kind,
    pub findings: &'a mut Findings,
}

impl Walk<'_> {
    pub fn value(&mut self, node: &Node, shape: &Shape, trail: &Trail) -> Json {
        let value = match (shape, &node.content) {
            (Shape::Either(options), _) => {
                mapping::likeliest(options, node).map(|shape| self.value(node, shape, trail))
            }
            (Shape::List(shape), Content::List(items)) => Some(self.list(items, shape, trail)),
            (Shape::Map(shape), Content::Map(entries)) => Some(self.map(entries, shape, trail)),
            (Shape::Record(_), Content::Map(entries)) => {
                Some(self.record(node.at, entries, shape, trail))
            }
            (_, Content::Plain(text) | Content::Quoted(text)) => {
                self.scalar(node.at, text, shape, trail)
            }
            _ => None,
        };
        value.unwrap_or_else(|| {
            self.mismatch(node, shape, trail);
            self.placeholder(shape, trail)
        })
    }

    fn list(&mut self, items: &[Node], shape: &Shape, trail: &Trail) -> Json {
        let mut json = Vec::new();
        for (index, item) in items.iter().enumerate() {
            if self.has_given_up() {
                break;
            }
            let trail = trail.then(Step::Index(index));
            self.findings.outline.mark(&trail, item.at);
            json.push(self.value(item, shape, &trail));
        }
        json.into()
    }

    fn has_given_up(&self) -> bool {
        self.findings.problems.len() >= MAX_PROBLEMS
    }

    /// `None` if the text is not of that shape, and nothing more exact was reported.
    fn scalar(&mut self, at: Position, text: &str, shape: &Shape, trail: &Trail) -> Option<Json> {
        match shape {
            Shape::Text(None) => Some(text.into()),
            Shape::Text(Some(format)) => Some(match (format.check)(text) {
                Ok(()) => text.into(),
                Err(error) => {
                    self.malformed(at, format, &error);
                    self.placeholder(shape, trail)
                }
            }),
            Shape::Word(words) if words.iter().any(|word| word == text) => Some(text.into()),
            Shape::Word(_) if trail.keys() == ["kind"] => {
                let message = format!("unknown kind{}", self.cite(text));
                self.report(at, message, kind::misspelt(self.kind));
                Some(self.kind.name.as_str().into())
            }
            Shape::Word(words) => {
                let meant = suggest(text, words.iter().map(String::as_str))?;
                let message = format!("unknown value{}", self.cite(text));
                self.report(at, message, did_you_mean(meant));
                Some(meant.into())
            }
            Shape::Count(max) => {
                let count: u64 = text.strip_suffix(".0").unwrap_or(text).parse().ok()?;
                (count <= *max).then(|| count.into())
            }
            Shape::Flag => match &*text.to_ascii_lowercase() {
                // Other tools read YAML 1.1, and accept 1 and 0 as booleans.
                "yes" | "on" | "1" if self.kind.is_foreign() => Some(true.into()),
                "no" | "off" | "0" if self.kind.is_foreign() => Some(false.into()),
                word => word.parse::<bool>().ok().map(Json::from),
            },
            _ => None,
        }
    }

    fn malformed(&mut self, at: Position, format: &Format, error: &str) {
        let (message, help) = error.rsplit_once(": ").unwrap_or((error, ""));
        if self.kind.is_secret() {
            self.report(at, format!("this is not {}", format.what), help);
        } else {
            self.report(at, message, help);
        }
    }

    fn mismatch(&mut self, node: &Node, shape: &Shape, trail: &Trail) {
        let found = match (&node.content, shape) {
            (Content::Empty, _) => "nothing".to_owned(),
            (Content::List(_), _) => "a list".to_owned(),
            (Content::Map(_), Shape::Either(_)) => "a mapping with none of those keys".to_owned(),
            (Content::Map(_), _) => "a mapping".to_owned(),
            _ if self.kind.is_secret() => "text".to_owned(),
            (Content::Plain(text) | Content::Quoted(text), _) => quoted(text),
        };
        let is_command = matches!(trail.keys().last(), Some(&("command" | "exec")));
        let help = match shape {
            Shape::List(_) if is_command => {
                "no shell reads it: write [program, argument], or [sh, -c, \"a shell line\"]".into()
            }
            _ => shape.advice(),
        };
        self.report(node.at, format!("expected {}, but found {found}", shape.describe()), help);
    }

    fn report(&mut self, at: Position, message: impl Into<String>, help: impl Into<String>) {
        self.findings.problems.push(Problem::new(at, message, help));
    }

    fn placeholder(&mut self, shape: &Shape, trail: &Trail) -> Json {
        self.findings.placeholders.insert(trail.path());
        shape.placeholder()
    }

    /// A space and the text in quotes, or nothing within a Secret.
    fn cite(&self, text: &str) -> String {
        if self.kind.is_secret() { String::new() } else { format!(" {}", quoted(text)) }
    }
}
