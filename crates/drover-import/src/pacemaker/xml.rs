//! Finds things in a CIB, and reads its kinds of value.

use std::collections::BTreeMap;

use drover_model::Error;
use roxmltree::{Document, Node, ParsingOptions};

use super::Cib;
use crate::{Draft, is_true};

pub type Element<'a> = Node<'a, 'a>;
pub const INFINITY: i64 = 1_000_000;
const DEEPEST: usize = 64;

pub fn parse<'a>(text: &'a str, draft: &Draft) -> Result<Document<'a>, Error> {
    // The parser recurses, so the depth is bounded first.
    let mut depth = 0usize;
    for tag in text.split('<').skip(1).filter(|part| !part.starts_with(['!', '?'])) {
        let closes =
            usize::from(tag.starts_with('/')) * 2 + usize::from(tag.trim_end().ends_with("/>"));
        depth = (depth + 1).saturating_sub(closes);
        if depth > DEEPEST {
            return Err(draft.fault(
                1,
                format!("elements nest over {DEEPEST} deep"),
                "this is no CIB",
            ));
        }
    }
    Document::parse_with_options(text, ParsingOptions { allow_dtd: false, nodes_limit: 5_000_000 })
        .map_err(|error| match error {
            roxmltree::Error::DtdDetected => {
                draft.fault(1, "it has a DOCTYPE", "a CIB has none, and entities are not expanded")
            }
            roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => draft
                .fault(
                    text.lines().count().max(1),
                    "the XML ends too soon",
                    "the file is cut short; save it again",
                ),
            _ => draft.fault(
                error.pos().row as usize,
                format!("this is no XML: {error}"),
                "`cibadmin --query` prints a CIB",
            ),
        })
}

pub struct Xml<'a> {
    root: Element<'a>,
    /// Where each line begins.
    starts: Vec<usize>,
    by_id: BTreeMap<&'a str, Element<'a>>,
}

impl<'a> Xml<'a> {
    pub fn of(document: &'a Document<'a>, text: &str) -> Self {
        let mut xml = Self {
            root: document.root(),
            starts: text.match_indices('\n').map(|entry| entry.0).collect(),
            by_id: BTreeMap::new(),
        };
        let configured = xml
            .first("configuration")
            .into_iter()
            .flat_map(|node| node.descendants())
            .filter(|node| tag(*node) != "obj_ref");
        let is_reference = |node: &Element| ["resource_ref", "node"].contains(&tag(*node));
        xml.by_id = configured
            .filter(|node| !is_reference(node))
            .filter_map(|node| Some((node.attribute("id")?, node)))
            .collect();
        xml
    }

    pub fn first(&self, name: &str) -> Option<Element<'a>> {
        self.root.descendants().find(|node| tag(*node) == name)
    }

    pub fn line(&self, element: Element) -> usize {
        self.starts.partition_point(|start| *start < element.range().start) + 1
    }

    pub fn find(&self, id: &str) -> Option<Element<'a>> {
        self.by_id.get(id).copied()
    }

    pub fn resolve(&self, element: Element<'a>) -> Element<'a> {
        element.attribute("id-ref").and_then(|text| self.find(text)).unwrap_or(element)
    }

    /// Its sets of that kind, the one that wins first. They may be its template's.
    pub fn sets(&self, parent: Element<'a>, kind: &'a str) -> Vec<Element<'a>> {
        let template = parent.attribute("template").and_then(|text| self.find(text));
        let mut all: Vec<_> = [parent]
            .into_iter()
            .chain(template)
            .flat_map(|node| children(node, kind))
            .map(|node| self.resolve(node))
            .collect();
        all.sort_by_key(|node| {
            (id(*node) != "cib-bootstrap-options", -node.attribute("score").map_or(0, score))
        });
        all
    }

    pub fn pairs(&self, sets: impl IntoIterator<Item = Element<'a>>) -> Pairs<'a> {
        let mut all = Pairs::default();
        for pair in sets
            .into_iter()
            .flat_map(|node| node.descendants())
            .filter(|node| tag(*node) == "nvpair")
        {
            let target = self.resolve(pair);
            if let Some((name, value)) =
                pair.attribute("name").or(target.attribute("name")).zip(target.attribute("value"))
            {
                all.0.entry(name.into()).or_insert((value, pair));
            }
        }
        all
    }
}

impl<'a> Cib<'a> {
    /// Those that have no rule.
    pub(super) fn values(&mut self, parent: Element<'a>, kind: &'a str) -> Pairs<'a> {
        let (ruled, plain): (Vec<_>, _) = self
            .xml
            .sets(parent, kind)
            .into_iter()
            .partition(|node| children(*node, "rule").next().is_some());
        ruled.into_iter().for_each(|node| {
            self.note(node, format!("the <{kind}> `{}` has a rule, and is left out", id(node)))
        });
        self.xml.pairs(plain)
    }

    /// The same, for Pacemaker's own names, which older files spell with underscores.
    pub(super) fn settings(&mut self, parent: Element<'a>, kind: &'a str) -> Pairs<'a> {
        let (old, new): (Vec<_>, Vec<_>) = self
            .values(parent, kind)
            .0
            .into_iter()
            .filter(|entry| entry.1.0 != "#default")
            .partition(|entry| entry.0.contains('_'));
        let is_old = self
            .xml
            .first("cib")
            .and_then(|node| node.attribute("validate-with"))
            .is_none_or(|text| text.contains("-0.") || text.contains("-1."));
        Pairs(
            old.into_iter()
                .map(|(name, entry)| (if is_old { name.replace('_', "-") } else { name }, entry))
                .chain(new)
                .collect(),
        )
    }
}

/// By name, each value with its place.
#[derive(Clone, Default)]
pub struct Pairs<'a>(pub BTreeMap<String, (&'a str, Element<'a>)>);

impl<'a> Pairs<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|entry| entry.0)
    }

    pub fn is(&self, name: &str, usually: bool) -> bool {
        self.get(name).map_or(usually, is_true)
    }

    /// Under the first of these names that it has.
    pub fn number(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.get(name)).map(|text| score(text).max(0) as usize)
    }

    pub fn over(mut self, defaults: &Self) -> Self {
        defaults
            .0
            .iter()
            .for_each(|(name, entry)| _ = self.0.entry(name.clone()).or_insert(*entry));
        self
    }
}

pub fn tag<'a>(element: Element<'a>) -> &'a str {
    element.tag_name().name()
}

pub fn id<'a>(element: Element<'a>) -> &'a str {
    element.attribute("id").unwrap_or_default()
}

pub fn children<'a>(parent: Element<'a>, name: &'a str) -> impl Iterator<Item = Element<'a>> {
    parent.children().filter(move |node| tag(*node) == name)
}

/// The elements in its children of that name.
pub fn grandchildren<'a>(parent: Element<'a>, name: &'a str) -> impl Iterator<Item = Element<'a>> {
    children(parent, name).flat_map(|node| node.children()).filter(Node::is_element)
}

pub fn score(text: &str) -> i64 {
    match &*text.trim().to_uppercase() {
        "INFINITY" | "+INFINITY" => INFINITY,
        "-INFINITY" | "RED" => -INFINITY,
        number => {
            number.parse::<f64>().map_or(0, |number| number as i64).clamp(-INFINITY, INFINITY)
        }
    }
}

/// A ban outweighs everything.
pub fn add(one: i64, other: i64) -> i64 {
    match (one.min(other), one.max(other)) {
        (least, _) if least <= -INFINITY => -INFINITY,
        (_, INFINITY) => INFINITY,
        _ => (one + other).clamp(-INFINITY, INFINITY),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Stopped,
    Started,
    Unpromoted,
    Promoted,
}

pub fn role(text: &str) -> Role {
    match &*text.to_lowercase() {
        "stopped" => Role::Stopped,
        "slave" | "unpromoted" => Role::Unpromoted,
        "master" | "promoted" => Role::Promoted,
        _ => Role::Started,
    }
}
