//! Parses one YAML document into trees, with aliases and `<<` merges resolved.

use std::collections::{BTreeMap, BTreeSet};

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::tree::{
    Budget, Content, Entry, MAX_VALUES, Node, Position, Problem, Sink, Weight, too_deep,
};
use super::variables::OPENING;

const QUOTE_IT: &str = "if this is meant as text, put it in quotes";

/// Documents are limited in size, because anchors keep their text until the document ends.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    // Another crate in the build can switch comment events on.
    Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false })
}

/// Whether the text parses as YAML. Only as much is read as the largest spec could take.
pub fn seems_valid(text: &str) -> bool {
    text.len() <= MAX_DOCUMENT_BYTES && parser(text).take(2 * MAX_VALUES).all(|event| event.is_ok())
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
    let parser = parser(text);
    let anchors = BTreeMap::new();
    let mut builder = Builder { parser, text, start, budget, anchors, anchored: 0, deepest: 0 };
    // A spec that a syntax error cuts short is held back: its missing keys would be false errors.
    let mut last = None;
    let mut is_list = false;
    while let Some((event, at)) = builder.next()? {
        if matches!(event, Event::SequenceStart { .. }) && !is_list {
            is_list = true;
        } else if event.is_node() {
            if last.take().is_some_and(|node| !sink(Ok(node))) {
                return Ok(());
            }
            builder.budget.spec = Weight::default();
            last = Some(builder.node((event, at), 0)?);
        }
    }
    last.into_iter().for_each(|node| _ = sink(Ok(node)));
    Ok(())
}

struct Builder<'a, 'text> {
    parser: Parser<'text, StrInput<'text>>,
    text: &'text str,
    start: Position,
    budget: &'a mut Budget,
    anchors: BTreeMap<usize, Anchored<'text>>,
    /// How many keys and values the anchored nodes hold.
    anchored: usize,
    /// The greatest depth reached within the node being built.
    deepest: usize,
}

struct Anchored<'text> {
    node: Node<'text>,
    weight: Weight,
    height: usize,
}

impl<'text> Builder<'_, 'text> {
    fn position(&self, marker: &Marker) -> Position {
        let line = self.start.line + marker.line().saturating_sub(1) as u32;
        Position { line, column: marker.col() as u32 + 1 }
    }

    fn next(&mut self) -> Result<Option<(Event<'text>, Position)>, Problem> {
        let next = self.parser.next().transpose().map_err(|error| self.explain(&error))?;
        Ok(next.map(|(event, span)| (event, self.position(&span.tag_start.unwrap_or(span.start)))))
    }

    /// `None` at the end of the list or mapping.
    fn next_node(&mut self, depth: usize) -> Result<Option<Node<'text>>, Problem> {
        let first = self.next()?.filter(|(event, _)| event.is_node());
        first.map(|first| self.node(first, depth)).transpose()
    }

    fn node(
        &mut self,
        (event, at): (Event<'text>, Position),
        depth: usize,
    ) -> Result<Node<'text>, Problem> {
        let weight_before = self.budget.spec;
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.budget.value(at, depth, event.scalar().map_or("", |(text, _)| text))?;
        let (content, anchor, tag) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = tag.as_ref().is_some_and(|tag| tag.suffix() == "str");
                let content = match style {
                    ScalarStyle::Plain { implicit: true, .. } if is_text => {
                        Content::Quoted("".into())
                    }
                    ScalarStyle::Plain { implicit: true, .. } => Content::Empty,
                    ScalarStyle::Plain { .. } if !is_text => Content::Plain(value),
                    _ => Content::Quoted(value),
                };
                (content, anchor_id, tag)
            }
            Event::SequenceStart { anchor_id, tag, .. } => (self.list(depth + 1)?, anchor_id, tag),
            Event::MappingStart { anchor_id, tag, .. } => (self.map(depth + 1)?, anchor_id, tag),
            Event::Alias { anchor_id, .. } => (self.alias(anchor_id, at, depth)?, 0, None),
            _ => return Err(Problem::new(at, "not valid YAML: expected a value", QUOTE_IT)),
        };
        if tag.is_some_and(|tag| !changes_nothing(&tag)) {
            return Err(Problem::new(at, "a YAML tag (`!...`) is not supported", QUOTE_IT));
        }
        let node = Node { at, content };
        if anchor != 0 {
            let weight = self.budget.since(weight_before);
            let height = self.deepest - depth;
            self.anchored += weight.values;
            if self.anchored > MAX_VALUES {
                let message = format!("anchors hold over {MAX_VALUES} keys and values");
                return Err(Problem::new(at, message, "use fewer, or put `---` between specs"));
            }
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
        let items = std::iter::from_fn(|| self.next_node(depth).transpose());
        items.collect::<Result<_, _>>().map(Content::List)
    }

    fn map(&mut self, depth: usize) -> Result<Content<'text>, Problem> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        while let Some(Node { at, content: key }) = self.next_node(depth)?
            && let Some(value) = self.next_node(depth)?
        {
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
        let info = error.info();
        let info = info.split(": ").next().unwrap_or_default();
        // The parser can blame a tab on the line before it.
        let nearby = (self.start.line..).zip(self.text.lines()).skip_while(|(n, _)| *n < at.line);
        let mut nearby = nearby.take(if info.contains("tab") { 2 } else { 1 });
        let tab = nearby.find_map(|(line, text)| {
            let indent = &text[..text.len() - text.trim_ascii_start().len()];
            Some(Position { line, column: indent.find('\t')? as u32 + 1 })
        });
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return too_deep(at);
        } else if matches!(error.kind(), ErrorKind::UnknownAnchor) {
            let help = format!("an anchor (`&name`) reaches only to the next `---`; {QUOTE_IT}");
            return Problem::new(at, "this alias has no anchor", help);
        } else if let ErrorKind::UnexpectedCharacter { character, .. } = error.kind()
            && character.is_control()
        {
            let help = "remove it, or write it in double quotes as an escape, like \"\\x1b\"";
            return Problem::new(at, "YAML cannot hold a raw control character", help);
        } else if let Some(at) = tab {
            return Problem::new(at, "YAML cannot be indented with tabs", "use spaces");
        }
        let help = if let Some(help) = pasted(self.text) {
            help
        } else if self
            .text
            .lines()
            .nth((at.line - self.start.line) as usize)
            .is_some_and(|line| line.contains(OPENING))
        {
            "inside `{...}` or `[...]`, put a value with a variable in quotes"
        } else if info.contains("escape") {
            "in double quotes a backslash starts an escape; double it, or use single quotes"
        } else if ["flow", "quote", "bracket"].iter().any(|word| info.contains(word)) {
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
        && matches!(tag.suffix(), "str" | "int" | "float" | "bool" | "null" | "seq" | "map")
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
