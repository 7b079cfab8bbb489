//! Lets other tools' YAML documents share our files, limits and kinds of error.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::conform::{Findings, Walk};
use super::kind::Kind;
use super::outline::Trail;
use super::shape::Shape;
use super::tree::{Content, Entry, Node, Problem};

pub trait Dialect {
    /// The key whose value says what a document of this dialect is.
    fn marker(&self) -> &'static str;
    fn read(&mut self, document: &mut Foreign<'_>);
}

pub struct Foreign<'a> {
    /// The value of the marker.
    pub kind: &'a str,
    marker: &'a Entry<'a>,
    file: &'a str,
    entries: &'a [Entry<'a>],
    findings: Findings,
}

/// `None` if the tree is not of the dialect.
pub fn read(dialect: &mut dyn Dialect, file: &str, tree: &Node) -> Option<Vec<Problem>> {
    let entries = tree.entries()?;
    let marker = entries.iter().find(|entry| entry.key == dialect.marker())?;
    let kind = marker.value.text().unwrap_or_default();
    let findings = Findings::new(marker.at);
    let mut document = Foreign { kind, marker, file, entries, findings };
    dialect.read(&mut document);
    Some(document.findings.problems)
}

impl Foreign<'_> {
    pub fn file(&self) -> &str {
        self.file
    }

    /// The document's location, as `FILE:LINE`.
    pub fn origin(&self) -> String {
        format!("{}:{}", self.file, self.marker.at.line)
    }

    /// Gives the document as JSON, if it fits a schema whose subschemas are inlined. The keys
    /// under `hoisted` count as written at the top, and those in `ignored` as not written.
    pub fn conform(&mut self, schema: &Json, hoisted: &str, ignored: &[&str]) -> Option<Json> {
        let flat = self.entries.iter().flat_map(|entry| match entry.value.entries() {
            inner if entry.key == hoisted && (inner.is_some() || entry.value.is_null()) => {
                inner.unwrap_or_default()
            }
            _ => std::slice::from_ref(entry),
        });
        let kept = flat.filter(|entry| !ignored.contains(&&*entry.key));
        let tree = Node { at: self.marker.at, content: Content::Map(kept.cloned().collect()) };
        let kind = Kind { name: String::new(), shape: Shape::of(schema) };
        let mut walk = Walk { kind: &kind, findings: &mut self.findings };
        let json = walk.value(&tree, &kind.shape, &Trail::TOP);
        self.findings.outline.finish();
        self.findings.problems.is_empty().then_some(json)
    }

    /// The document with each scalar as text.
    pub fn plain(&self) -> Json {
        fn of_entries(entries: &[Entry]) -> Json {
            entries.iter().map(|entry| (&*entry.key, of(&entry.value))).collect()
        }
        fn of(node: &Node) -> Json {
            match &node.content {
                Content::Map(entries) => of_entries(entries),
                Content::List(items) => items.iter().map(of).collect(),
                _ => node.text().filter(|_| !node.is_null()).into(),
            }
        }
        of_entries(self.entries)
    }

    /// The line of each key under the key `section`.
    pub fn lines(&self, section: &str) -> BTreeMap<String, usize> {
        let sections = self.entries.iter().filter(|entry| entry.key == section);
        let keys = sections.filter_map(|entry| entry.value.entries()).flatten();
        keys.map(|entry| (entry.key.to_string(), entry.at.line as usize)).collect()
    }

    /// The line of the longest prefix of `path` that the document has.
    pub fn line(&self, path: &[&str]) -> usize {
        let mut entries = self.entries;
        let mut line = self.marker.at.line;
        for key in path {
            let Some(entry) = entries.iter().find(|entry| entry.key == *key) else { break };
            line = entry.at.line;
            entries = entry.value.entries().unwrap_or_default();
        }
        line as usize
    }

    /// Reports an error at the longest prefix of `path` that the document has.
    pub fn report(&mut self, path: &[&str], message: impl Into<String>, help: impl Into<String>) {
        self.findings.problems.push(Problem::new(self.findings.outline.find(path), message, help));
    }
}
