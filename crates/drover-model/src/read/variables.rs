//! Fills `${var.NAME}` in, so that one set of files can serve several clusters.
//!
//! Invariant: this works on the parsed tree, so no value can add a key or a spec to its file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::file::File;
use super::tree::{Budget, Content, Entry, Node, Position, Problem, Weight};
use super::{Diagnostic, Source, decode, document};
use crate::validate::is_word;
use crate::wording::{did_you_mean, quoted, suggest};

pub(super) const OPENING: &str = "${var.";
const NAME_RULE: &str = "a variable's name has letters, digits, `_` and `-`";

#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, Node<'static>>,
    /// The names that were assigned one by one, each with whether a spec has used it.
    assigned: BTreeMap<String, AtomicBool>,
}

/// Makes text read back as it is, although it looks like a variable.
pub fn escape_variables(text: &str) -> String {
    text.replace(OPENING, "$${var.")
}

impl Variables {
    /// Takes `NAME=TEXT`. A later value replaces an earlier one.
    pub fn assign(&mut self, assignment: &str) -> Result<(), String> {
        let (name, text) = assignment.split_once('=').ok_or("write it like replicas=3")?;
        if !is_name(name) {
            return Err(NAME_RULE.into());
        }
        let content = Content::Quoted(text.to_owned().into());
        self.values.insert(name.to_owned(), Node { at: Position::START, content });
        self.assigned.insert(name.to_owned(), false.into());
        Ok(())
    }

    /// A name that was assigned and that no spec has used. It is probably misspelt.
    pub fn unused(&self) -> Option<&str> {
        let unused = self.assigned.iter().find(|(_, is_used)| !is_used.load(Ordering::Relaxed));
        unused.map(|(name, _)| name.as_str())
    }

    fn get(&self, name: &str) -> Option<&Node<'static>> {
        self.assigned.get(name).inspect(|is_used| is_used.store(true, Ordering::Relaxed));
        self.values.get(name)
    }

    /// Takes a mapping of names to values. Errors show no line of it, as it may hold secrets.
    pub fn read(&mut self, source: &Source) -> Result<(), Diagnostic> {
        let file = File::new(&source.name);
        let text = decode::decode(&source.bytes).map_err(|problem| file.diagnose(&problem))?;
        let mut budget = Budget::default();
        let mut outcome = Ok(());
        for document in document::split(&text) {
            document.parse(&mut budget, &mut |tree| {
                outcome = tree.and_then(|tree| self.take(&tree));
                outcome.is_ok()
            });
            outcome.as_ref().map_err(|problem| file.diagnose(problem))?;
        }
        Ok(())
    }

    fn take(&mut self, tree: &Node) -> Result<(), Problem> {
        let no_mapping = || {
            let help = "write a line like `replicas: 3` for each";
            Problem::new(tree.at, "expected a mapping of variables", help)
        };
        let mut own = BTreeMap::new();
        let entries = tree.entries().or(tree.is_null().then_some(&[])).ok_or_else(no_mapping)?;
        for Entry { key, at, value } in entries {
            if !is_name(key) {
                return Err(Problem::new(*at, "this cannot name a variable", NAME_RULE));
            }
            // It would be taken for null, and its key would silently get its default.
            if matches!(value.content, Content::Empty) {
                let help = "write one after the colon, or `\"\"` for an empty text";
                return Err(Problem::new(*at, format!("{} has no value", quoted(key)), help));
            }
            let value = copy(value, *at, 0, &mut Budget::default())?;
            if own.insert(key.to_string(), value).is_some() {
                return Err(Problem::new(*at, format!("{} is set twice", quoted(key)), "keep one"));
            }
        }
        self.values.extend(own);
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && is_word(text, "_-")
}

/// Whether filling in could change the tree.
pub(super) fn has_variables(node: &Node) -> bool {
    match &node.content {
        Content::Empty => false,
        Content::Plain(text) | Content::Quoted(text) => text.contains(OPENING),
        Content::List(items) => items.iter().any(has_variables),
        Content::Map(entries) => {
            entries.iter().any(|entry| entry.key.contains(OPENING) || has_variables(&entry.value))
        }
    }
}

/// Copies a value to the place where it is used, so that errors in it point there.
fn copy(
    node: &Node,
    at: Position,
    depth: usize,
    budget: &mut Budget,
) -> Result<Node<'static>, Problem> {
    let bytes = node.text().map_or(0, str::len) + 8;
    budget.alias(at, depth, Weight { values: 1, bytes })?;
    let content = match &node.content {
        Content::Empty => Content::Empty,
        Content::Plain(text) => Content::Plain(text.to_string().into()),
        Content::Quoted(text) => Content::Quoted(text.to_string().into()),
        Content::List(items) => {
            let items = items.iter().map(|item| copy(item, at, depth + 1, budget));
            Content::List(items.collect::<Result<_, _>>()?)
        }
        Content::Map(entries) => {
            let entries = entries.iter().map(|entry| {
                budget.alias(at, depth, Weight { values: 1, bytes: entry.key.len() })?;
                let value = copy(&entry.value, at, depth + 1, budget)?;
                Ok(Entry { key: entry.key.to_string().into(), at, value })
            });
            Content::Map(entries.collect::<Result<_, _>>()?)
        }
    };
    Ok(Node { at, content })
}

/// Fills in the specs of one file. What variables add is limited like what aliases add.
pub(super) struct Filler<'a> {
    variables: &'a Variables,
    budget: Budget,
    problems: Vec<Problem>,
}

impl<'a> Filler<'a> {
    pub fn new(variables: &'a Variables) -> Self {
        Self { variables, budget: Budget::default(), problems: Vec::new() }
    }

    pub fn spec<'text>(&mut self, tree: &Node<'text>) -> Result<Node<'text>, Vec<Problem>> {
        self.budget.spec = Weight::default();
        let filled = self.node(tree, 0);
        let mut problems = std::mem::take(&mut self.problems);
        match filled {
            Ok(tree) if problems.is_empty() => return Ok(tree),
            Ok(_) => {}
            Err(too_large) => problems.push(too_large),
        }
        Err(problems)
    }

    fn node<'text>(&mut self, node: &Node<'text>, depth: usize) -> Result<Node<'text>, Problem> {
        let at = node.at;
        let name = node.text().and_then(|text| text.strip_prefix(OPENING)?.strip_suffix('}'));
        let content = match &node.content {
            _ if let Some(value) = name.and_then(|name| self.variables.get(name)) => {
                return copy(value, at, depth, &mut self.budget);
            }
            Content::Plain(text) | Content::Quoted(text) if text.contains(OPENING) => {
                Content::Quoted(self.text(text, at)?)
            }
            Content::List(items) => {
                let items = items.iter().map(|item| self.node(item, depth + 1));
                Content::List(items.collect::<Result<_, _>>()?)
            }
            Content::Map(entries) => {
                let entries = entries.iter().map(|Entry { key, at, value }| {
                    let key = self.text(key, *at)?;
                    Ok(Entry { key, at: *at, value: self.node(value, depth + 1)? })
                });
                Content::Map(entries.collect::<Result<_, _>>()?)
            }
            other => other.clone(),
        };
        Ok(Node { at, content })
    }

    fn text(&mut self, text: &str, at: Position) -> Result<Cow<'static, str>, Problem> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once(OPENING) {
            rest = after;
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, OPENING]);
                continue;
            }
            match self.look_up(after, at) {
                Ok((value, after)) => {
                    self.budget.alias(at, 0, Weight { values: 1, bytes: value.len() })?;
                    filled.extend([before, value]);
                    rest = after;
                }
                Err(problem) => {
                    self.problems.push(problem);
                    break;
                }
            }
        }
        Ok((filled + rest).into())
    }

    /// Gives the value of the variable that `text` begins with, and what follows its brace.
    fn look_up<'t>(&self, text: &'t str, at: Position) -> Result<(&'a str, &'t str), Problem> {
        let Some((name, rest)) = text.split_once('}').filter(|(name, _)| is_name(name)) else {
            let help = format!("{NAME_RULE}; write `$${{var.` to mean those very characters");
            return Err(Problem::new(at, "`${var.` is not followed by a name and `}`", help));
        };
        let Some(value) = self.variables.get(name) else {
            let help = suggest(name, self.variables.values.keys().map(String::as_str)).map_or_else(
                || "set it with `--var NAME=VALUE`, or in a file given to `--var-file`".into(),
                did_you_mean,
            );
            return Err(Problem::new(
                at,
                format!("the variable {} is not set", quoted(name)),
                help,
            ));
        };
        let text = value.text().filter(|_| !value.is_null()).ok_or_else(|| {
            let message = format!("the variable {} is not text", quoted(name));
            Problem::new(at, message, "a list, a mapping or nothing can only be a whole value")
        })?;
        Ok((text, rest))
    }
}
