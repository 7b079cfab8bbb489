//! Parses one YAML document into trees, with aliases and `<<` merges resolved.

use std::collections::{BTreeMap, BTreeSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::tree::{Budget, Content, Entry, Node, Position, Problem, Sink, too_deep};

const QUOTE_IT: &str = "if this is meant as text, put it in quotes";

/// The parser holds all the tokens between two brackets at once, at many times their size.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;

pub fn is_valid(text: &str) -> bool {
    text.len() <= MAX_DOCUMENT_BYTES && Parser::new_from_str(text).all(|event| event.is_ok())
}

/// Hands over the document's value, or each of its items if it is a list.
pub fn parse<'text>(
    text: &'text str,
    start: Position,
    budget: &mut Budget,
    sink: &mut Sink<'_, 'text>,
) -> Result<(), Problem> {
    if text.len() > MAX_DOCUMENT_BYTES {
        let message = format!("this YAML document is over {} MiB", MAX_DOCUMENT_BYTES >> 20);
        return Err(Problem::new(start, message, "put `---` between its specs, or write JSON"));
    }
    let (parser, anchors) = (Parser::new_from_str(text), BTreeMap::new());
    let mut builder = Builder { parser, text, start, budget, anchors, deepest: 0 };
    // A spec that a syntax error cuts short is held back: its missing keys would be false errors.
    let (mut last, mut is_list) = (None, false);
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (Event::SequenceStart(..), _) if !is_list => is_list = true,
            (Event::SequenceEnd, _) => {}
            first => {
                last.take().into_iter().for_each(|node| sink(Ok(node)));
                builder.budget.spec = 0;
                last = Some(builder.node(first, 0)?);
            }
        }
    }
    last.into_iter().for_each(|node| sink(Ok(node)));
    Ok(())
}

struct Builder<'a, 'text> {
    parser: Parser<'text, StrInput<'text>>,
    text: &'text str,
    start: Position,
    budget: &'a mut Budget,
    anchors: BTreeMap<usize, Anchored<'text>>,
    /// The greatest depth reached within the node being built.
    deepest: usize,
}

struct Anchored<'text> {
    node: Node<'text>,
    weight: usize,
    height: usize,
}

impl<'text> Builder<'_, 'text> {
    fn position(&self, marker: &Marker) -> Position {
        let line = self.start.line + marker.line().saturating_sub(1) as u32;
        Position { line, column: marker.col() as u32 + 1 }
    }

    fn next(&mut self) -> Result<(Event<'text>, Position), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.position(&span.start))),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, self.start)),
        }
    }

    fn node(
        &mut self,
        (event, at): (Event<'text>, Position),
        depth: usize,
    ) -> Result<Node<'text>, Problem> {
        let weight_before = self.budget.spec;
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        let text = if let Event::Scalar(text, ..) = &event { text } else { "" };
        self.budget.value(at, depth, text)?;
        let (content, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = tag.as_ref().is_some_and(|tag| tag.suffix == "str");
                let content = match style {
                    ScalarStyle::Plain if !is_text && text.is_empty() => Content::Empty,
                    ScalarStyle::Plain if !is_text => Content::Plain(text),
                    _ => Content::Quoted(text),
                };
                (content, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            Event::Alias(anchor) => (self.alias(anchor, at, depth)?, 0, None),
            _ => return Err(Problem::new(at, "not valid YAML: expected a value", QUOTE_IT)),
        };
        if tag.is_some_and(|tag| !changes_nothing(&tag)) {
            return Err(Problem::new(at, "a YAML tag (`!...`) is not supported", QUOTE_IT));
        }
        let node = Node { at, content };
        if anchor != 0 {
            let (weight, height) = (self.budget.spec - weight_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), weight, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn alias(
        &mut self,
        anchor: usize,
        at: Position,
        depth: usize,
    ) -> Result<Content<'text>, Problem> {
        let Some(Anchored { node, weight, height }) = self.anchors.get(&anchor) else {
            let help = "an alias must come after the end of the value that it repeats";
            return Err(Problem::new(at, "this alias is inside its own anchor", help));
        };
        self.deepest = depth + height;
        self.budget.alias(at, self.deepest, *weight)?;
        Ok(node.content.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Content<'text>, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Content::List(items.into())),
                first => items.push(self.node(first, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Content<'text>, Problem> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let Node { at, content: key } = match self.next()? {
                (Event::MappingEnd, _) => break,
                first => self.node(first, depth)?,
            };
            let first = self.next()?;
            let value = self.node(first, depth)?;
            match (key, &value.content) {
                (Content::Plain(key), Content::List(maps)) if key == "<<" => {
                    merged.extend(maps.iter().cloned());
                }
                (Content::Plain(key), _) if key == "<<" => merged.push(value),
                (Content::Plain(key) | Content::Quoted(key), _) => {
                    entries.push(Entry { key, at, value });
                }
                _ => return Err(Problem::new(at, "a key must be a word", QUOTE_IT)),
            }
        }
        if !merged.is_empty() {
            entries.extend(inherited(&entries, &merged)?);
        }
        Ok(Content::Map(entries.into()))
    }

    fn explain(&self, error: &ScanError) -> Problem {
        let at = self.position(error.marker());
        // What follows a colon can be a character of the text, which may be a secret.
        let info = error.info().split(": ").next().unwrap_or_default();
        // The parser can blame a tab on the line before it.
        let nearby = (self.start.line..).zip(self.text.lines()).skip_while(|(n, _)| *n < at.line);
        let mut nearby = nearby.take(if info.contains("tab") { 2 } else { 1 });
        let tab = nearby.find_map(|(line, text)| {
            let indent = &text[..text.len() - text.trim_ascii_start().len()];
            Some(Position { line, column: indent.find('\t')? as u32 + 1 })
        });
        if info.contains("recursion limit") {
            return too_deep(at);
        } else if info.contains("unknown anchor") {
            let help = format!("an anchor (`&name`) reaches only to the next `---`; {QUOTE_IT}");
            return Problem::new(at, "this alias has no anchor", help);
        } else if let Some(at) = tab {
            return Problem::new(at, "YAML cannot be indented with tabs", "use spaces");
        }
        let help = if let Some(help) = pasted(self.text) {
            help
        } else if info.contains("escape") {
            "in double quotes a backslash starts an escape; double it, or use single quotes"
        } else if info.contains("flow") || info.contains("quoted") {
            "check that each bracket and quote, here and above, is closed"
        } else {
            "check the indentation and the `: ` after each key, and quote text with punctuation"
        };
        Problem::new(at, format!("not valid YAML: {info}"), help)
    }
}

/// Advice on what often comes along with text that is copied from elsewhere.
fn pasted(text: &str) -> Option<&'static str> {
    text.lines().find_map(|line| match line.trim_ascii_start() {
        line if line.starts_with("```") => Some("remove the ``` lines, which are Markdown"),
        line if line.starts_with("//") => Some("a comment starts with `#`, not `//`"),
        line if line.starts_with('\u{a0}') || line.contains(":\u{a0}") => {
            Some("replace the no-break spaces (U+00A0) with plain ones")
        }
        _ => None,
    })
}

fn changes_nothing(tag: &Tag) -> bool {
    tag.is_yaml_core_schema()
        && matches!(&*tag.suffix, "str" | "int" | "float" | "bool" | "null" | "seq" | "map")
}

/// What `<<` adds. A mapping's own keys win, then those of the earlier source.
fn inherited<'text>(
    own: &[Entry<'text>],
    sources: &[Node<'text>],
) -> Result<Vec<Entry<'text>>, Problem> {
    let mut taken: BTreeSet<&str> = own.iter().map(|entry| &*entry.key).collect();
    let mut added = Vec::new();
    for source in sources {
        let entries = source.entries().ok_or_else(|| {
            Problem::new(source.at, "`<<` merges only mappings", "write `<<: *anchor`")
        })?;
        added.extend(entries.iter().filter(|entry| !taken.contains(&*entry.key)).cloned());
        taken.extend(entries.iter().map(|entry| &*entry.key));
    }
    Ok(added)
}
