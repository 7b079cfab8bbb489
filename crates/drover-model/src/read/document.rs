//! Splits a file at its `---` and `...` lines, which YAML allows nowhere inside a document.
//! Each part gets a parser of its own, so a broken one hides nothing that follows.

use std::ops::Range;

use super::tree::{Budget, Position, Sink};
use super::{json, kind, yaml};

pub struct Document<'text> {
    /// The document's text, starting at its marker if it has one.
    text: &'text str,
    pub lines: Range<u32>,
    /// Judged from the text alone, since the document may not parse.
    pub may_hold_secret: bool,
}

pub fn split(mut rest: &str) -> impl Iterator<Item = Document<'_>> {
    let mut next_line = 1;
    std::iter::from_fn(move || {
        let mut lines = rest.split_inclusive('\n');
        let first_line = next_line;
        let mut length = lines.next()?.len();
        next_line += 1;
        for line in lines.take_while(|line| after_marker(line).is_none()) {
            length += line.len();
            next_line += 1;
        }
        let text;
        (text, rest) = rest.split_at(length);
        Some(Document {
            text,
            lines: first_line..next_line,
            may_hold_secret: may_hold_secret(text),
        })
    })
}

fn after_marker(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("---").or_else(|| text.strip_prefix("..."))?;
    (rest.is_empty() || rest.starts_with([' ', '\t', '\n'])).then_some(rest)
}

impl<'text> Document<'text> {
    /// Passes each spec to `sink`. A document is one spec or a list of them.
    pub fn parse(&self, budget: &mut Budget, sink: &mut Sink<'_, 'text>) {
        let start = Position { line: self.lines.start, column: 1 };
        let body = self.body();
        if body.is_empty() {
            return;
        }
        // YAML is nearly a superset of JSON, but lacks values in a row and surrogate escapes.
        if json::resembles(body) && (json::is_valid(body) || !yaml::seems_valid(self.text)) {
            let at = start.after(&self.text[..self.text.len() - body.len()]);
            json::parse(body, at, budget, sink);
        } else if let Err(problem) = yaml::parse(self.text, start, budget, sink) {
            sink(Err(problem));
        }
    }

    /// What follows the marker, comments and directives at the start.
    fn body(&self) -> &'text str {
        let mut rest = after_marker(self.text).unwrap_or(self.text);
        loop {
            rest = rest.trim_ascii_start();
            if !["#", "%YAML ", "%TAG "].iter().any(|start| rest.starts_with(start)) {
                return rest;
            }
            rest = rest.split_once('\n').map_or("", |(_, rest)| rest);
        }
    }
}

/// Errs on the safe side: true unless the text names a kind, and only kinds that are public.
fn may_hold_secret(text: &str) -> bool {
    let is_public = |value: &str| {
        let word = value.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        kind::meant(word).is_some_and(|kind| !kind.is_secret())
    };
    let mut kinds = values_of("kind", text).peekable();
    kinds.peek().is_none() || !kinds.all(is_public) || values_of("data", text).next().is_some()
}

/// The text after each place where `key` seems to be a key.
fn values_of<'a>(key: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    const FILLER: [char; 5] = [' ', '\t', '\n', '"', '\''];
    text.match_indices(key).filter_map(move |(start, _)| {
        let is_whole_word = !text[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let value = text[start + key.len()..].trim_start_matches(FILLER).strip_prefix(':')?;
        is_whole_word.then(|| value.trim_start_matches(FILLER))
    })
}
