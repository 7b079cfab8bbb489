//! Parses JSON into trees. `serde_json` does the reading; its raw values are slices of the text,
//! which gives us positions, and numbers as they were written.

use std::borrow::Cow;

use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::tree::{Budget, Content, Entry, Node, Position, Problem, Sink, Weight};

/// Whether `text` opens as JSON does, with brackets and then a quoted key or their end.
pub fn resembles(text: &str) -> bool {
    text.starts_with(['{', '['])
        && text.trim_start_matches(['{', '[', ' ', '\t', '\n']).starts_with(['"', '}', ']'])
}

/// The values in a text, one after another. A broken one comes with the text from its start on.
fn values(mut rest: &str) -> impl Iterator<Item = Result<&str, (&str, serde_json::Error)>> {
    std::iter::from_fn(move || {
        let text = rest;
        let mut stream = Deserializer::from_str(rest).into_iter::<&RawValue>();
        let value = stream.next()?;
        rest = match &value {
            Ok(_) => text[stream.byte_offset()..].trim_ascii_start(),
            Err(error) => resume(text, error),
        };
        Some(value.map(RawValue::get).map_err(|error| (text, error)))
    })
}

pub fn is_valid(text: &str) -> bool {
    values(text).all(|value| value.is_ok())
}

/// Hands over each value, or each item of a value that is an array.
pub fn parse<'text>(
    text: &'text str,
    start: Position,
    budget: &mut Budget,
    sink: &mut Sink<'_, 'text>,
) {
    let mut builder = Builder { rest: text, at: start, budget };
    values(text).all(|value| match value {
        Ok(raw) if raw.starts_with('[') => parts(raw).all(|spec| sink(builder.spec(spec))),
        Ok(raw) => sink(builder.spec(raw)),
        Err((text, error)) => sink(Err(syntax(builder.advance_to(text), text, &error))),
    });
}

/// The text before the character at which `error` arose.
fn before<'a>(text: &'a str, error: &serde_json::Error) -> &'a str {
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = lines.map(str::len).sum::<usize>() + error.column();
    &text[..text.floor_char_boundary(offset.saturating_sub(1))]
}

/// After an error, finds the next object of a sequence by its brace in the first column. The
/// objects of an array may start there too, so parsing does not resume after a broken array.
fn resume<'a>(text: &'a str, error: &serde_json::Error) -> &'a str {
    let tail = &text[text.floor_char_boundary(before(text, error).len().saturating_sub(1))..];
    tail.find("\n{").filter(|_| !text.starts_with('[')).map_or("", |end| &tail[end + 1..])
}

fn syntax(start: Position, text: &str, error: &serde_json::Error) -> Problem {
    let message = error.to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    let help = "check the quotes, commas and brackets here and just before";
    Problem::new(start.after(before(text, error)), format!("not valid JSON: {message}"), help)
}

struct Builder<'a, 'text> {
    rest: &'text str,
    /// Where `rest` starts.
    at: Position,
    budget: &'a mut Budget,
}

impl<'text> Builder<'_, 'text> {
    /// Moves on to `part`, a slice of the text that is still ahead.
    fn advance_to(&mut self, part: &str) -> Position {
        let distance = part.as_ptr().addr().saturating_sub(self.rest.as_ptr().addr());
        if let Some((passed, rest)) = self.rest.split_at_checked(distance) {
            self.at = self.at.after(passed);
            self.rest = rest;
        }
        self.at
    }

    fn spec(&mut self, raw: &'text str) -> Result<Node<'text>, Problem> {
        self.budget.spec = Weight::default();
        self.node(raw, 0)
    }

    fn node(&mut self, raw: &'text str, depth: usize) -> Result<Node<'text>, Problem> {
        let at = self.advance_to(raw);
        let wrong = |error| syntax(at, raw, &error);
        self.budget.value(at, depth, if raw.starts_with(['{', '[']) { "" } else { raw })?;
        let content = match raw.as_bytes().first() {
            Some(b'{') => {
                let mut parts = parts(raw);
                let pairs = std::iter::from_fn(|| parts.next().zip(parts.next()));
                let entries = pairs.map(|(key, value)| self.entry(key, value, depth + 1));
                Content::Map(entries.collect::<Result<_, _>>()?)
            }
            Some(b'[') => {
                let items = parts(raw).map(|item| self.node(item, depth + 1));
                Content::List(items.collect::<Result<_, _>>()?)
            }
            Some(b'"') => Content::Quoted(string(raw).map_err(wrong)?),
            Some(b'n') => Content::Empty,
            _ => Content::Plain(raw.into()),
        };
        Ok(Node { at, content })
    }

    fn entry(
        &mut self,
        raw: &'text str,
        value: &'text str,
        depth: usize,
    ) -> Result<Entry<'text>, Problem> {
        let at = self.advance_to(raw);
        self.budget.value(at, depth, raw)?;
        let key = string(raw).map_err(|error| syntax(at, raw, &error))?;
        Ok(Entry { key, at, value: self.node(value, depth)? })
    }
}

fn string(raw: &str) -> serde_json::Result<Cow<'_, str>> {
    if raw.contains('\\') {
        serde_json::from_str(raw).map(Cow::Owned)
    } else {
        Ok(raw.trim_matches('"').into())
    }
}

/// The items of a valid array, or the keys and values of a valid object in turn. They come one at a
/// time, so that the budget ends a long one before it takes much memory.
fn parts(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        // A bracket, a comma or a colon comes first.
        let tail = rest.trim_ascii_start().get(1..)?;
        let mut stream = Deserializer::from_str(tail).into_iter::<&RawValue>();
        let part = stream.next()?.ok()?;
        rest = &tail[stream.byte_offset()..];
        Some(part.get())
    })
}
