//! One spec as it was written, in YAML or JSON, and the limits on its size.

use std::borrow::Cow;
use std::rc::Rc;

/// Both count from 1, and columns count characters.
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

/// Receives a parser's results, one spec at a time.
pub type Sink<'a, 'text> = dyn FnMut(Result<Node<'text>, Problem>) + 'a;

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

pub const MAX_DEPTH: usize = 32;
const MAX_SPEC_WEIGHT: usize = 16 << 20;
const MAX_ALIAS_WEIGHT: usize = 64 << 20;

/// Bounds the memory and work that one file can ask for. A value weighs its text plus 8 bytes.
#[derive(Default)]
pub struct Budget {
    /// The weight of the current spec so far.
    pub spec: usize,
    aliases: usize,
}

impl Budget {
    pub fn value(&mut self, at: Position, depth: usize, text: &str) -> Result<(), Problem> {
        self.spend(at, depth, text.len() + 8)
    }

    pub fn alias(&mut self, at: Position, depth: usize, weight: usize) -> Result<(), Problem> {
        self.spend(at, depth, weight)?;
        self.aliases = self.aliases.saturating_add(weight);
        if self.aliases > MAX_ALIAS_WEIGHT {
            let limit = MAX_ALIAS_WEIGHT >> 20;
            let message = format!("aliases add more than {limit} MiB to this file");
            return Err(Problem::new(at, message, "use fewer aliases, or split the file"));
        }
        Ok(())
    }

    fn spend(&mut self, at: Position, depth: usize, weight: usize) -> Result<(), Problem> {
        self.spec += weight;
        if depth > MAX_DEPTH {
            Err(too_deep(at))
        } else if self.spec > MAX_SPEC_WEIGHT {
            let limit = MAX_SPEC_WEIGHT >> 20;
            let message = format!("this spec, with its aliases expanded, is over {limit} MiB");
            Err(Problem::new(at, message, "make it smaller, and nest fewer aliases"))
        } else {
            Ok(())
        }
    }
}

pub fn too_deep(at: Position) -> Problem {
    let message = format!("values are nested more than {MAX_DEPTH} deep");
    Problem::new(at, message, "no spec needs that; look for a bracket that is not closed")
}
