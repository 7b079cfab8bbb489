//! One spec as it was written, in YAML or JSON, and the limits on its size.

use std::borrow::Cow;
use std::rc::Rc;

/// A place in a file. Both numbers count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// The position that follows `text`, if that starts here.
    pub fn after(self, text: &str) -> Self {
        text.chars().fold(self, |Self { line, column }, c| match c {
            '\n' => Self { line: line + 1, column: 1 },
            _ => Self { line, column: column + 1 },
        })
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub at: Position,
    pub message: String,
    pub help: String,
}

impl Problem {
    pub fn new(at: Position, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { at, message: message.into(), help: help.into() }
    }
}

/// Receives a parser's results, one spec at a time, and says whether it wants more.
pub type Sink<'a, 'text> = dyn FnMut(Result<Node<'text>, Problem>) -> bool + 'a;

#[derive(Clone)]
pub struct Node<'text> {
    pub at: Position,
    pub content: Content<'text>,
}

/// A scalar has no type yet: the key that it stands under decides. Aliases share collections.
#[derive(Clone)]
pub enum Content<'text> {
    Empty,
    Plain(Cow<'text, str>),
    Quoted(Cow<'text, str>),
    List(Rc<[Node<'text>]>),
    /// In order, repeated keys included.
    Map(Rc<[Entry<'text>]>),
}

#[derive(Clone)]
pub struct Entry<'text> {
    pub key: Cow<'text, str>,
    pub at: Position,
    pub value: Node<'text>,
}

impl<'text> Node<'text> {
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) | Content::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> Option<&[Entry<'text>]> {
        match &self.content {
            Content::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        match &self.content {
            Content::Plain(text) => matches!(&**text, "~" | "null" | "Null" | "NULL"),
            content => matches!(content, Content::Empty),
        }
    }
}

const MAX_DEPTH: usize = 32;
/// The limit on values in one spec, which is more than a stored spec can hold. Each value costs
/// hundreds of bytes while its spec is read.
pub const MAX_VALUES: usize = 250_000;
const MAX_SPEC_BYTES: usize = 16 << 20;
const MAX_ALIAS_BYTES: usize = 64 << 20;
/// Past this many, the reader stops looking.
pub const MAX_PROBLEMS: usize = 10_000;

/// A count of keys and values, and their text plus 8 bytes for each.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub values: usize,
    pub bytes: usize,
}

/// Bounds the memory and work that one file can ask for.
#[derive(Default)]
pub struct Budget {
    /// The weight of the current spec so far.
    pub spec: Weight,
    alias_bytes: usize,
}

impl Budget {
    pub fn value(&mut self, at: Position, depth: usize, text: &str) -> Result<(), Problem> {
        self.spend(at, depth, Weight { values: 1, bytes: text.len() + 8 })
    }

    pub fn alias(&mut self, at: Position, depth: usize, weight: Weight) -> Result<(), Problem> {
        self.spend(at, depth, weight)?;
        self.alias_bytes = self.alias_bytes.saturating_add(weight.bytes);
        if self.alias_bytes > MAX_ALIAS_BYTES {
            let limit = MAX_ALIAS_BYTES >> 20;
            let message = format!("aliases add more than {limit} MiB to this file");
            return Err(Problem::new(at, message, "use fewer aliases, or split the file"));
        }
        Ok(())
    }

    /// What the current spec has gained since it weighed `before`.
    pub fn since(&self, before: Weight) -> Weight {
        Weight { values: self.spec.values - before.values, bytes: self.spec.bytes - before.bytes }
    }

    fn spend(&mut self, at: Position, depth: usize, weight: Weight) -> Result<(), Problem> {
        self.spec.values += weight.values;
        self.spec.bytes += weight.bytes;
        let excess = if depth > MAX_DEPTH {
            return Err(too_deep(at));
        } else if self.spec.bytes > MAX_SPEC_BYTES {
            format!("is over {} MiB", MAX_SPEC_BYTES >> 20)
        } else if self.spec.values > MAX_VALUES {
            format!("has over {MAX_VALUES} keys and values")
        } else {
            return Ok(());
        };
        let message = format!("this spec, with its aliases expanded, {excess}");
        Err(Problem::new(at, message, "make it smaller, and nest fewer aliases"))
    }
}

pub fn too_deep(at: Position) -> Problem {
    let message = format!("values are nested more than {MAX_DEPTH} deep");
    Problem::new(at, message, "no spec needs that; look for a bracket that is not closed")
}
