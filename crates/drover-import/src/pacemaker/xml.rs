//! Finds things in a CIB, and reads its kinds of value.

use std::collections::BTreeMap;

use drover_model::Error;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use roxmltree::{Document, Node, ParsingOptions};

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
    configuration: Element<'a>,
    pub today: Date,
    /// Where each line begins.
    starts: Vec<usize>,
    by_id: BTreeMap<&'a str, Element<'a>>,
}

impl<'a> Xml<'a> {
    pub fn of(document: &'a Document<'a>, text: &str, today: Date) -> Option<Self> {
        let configuration = document.descendants().find(|node| tag(*node) == "configuration");
        let configuration = configuration.filter(Node::has_children)?;
        let is_reference =
            |node: &Element| ["obj_ref", "resource_ref", "node"].contains(&tag(*node));
        let defined = configuration.descendants().filter(|node| !is_reference(node));
        let mut xml = Self {
            configuration,
            today,
            starts: text.match_indices('\n').map(|entry| entry.0).collect(),
            by_id: defined.filter_map(|node| Some((node.attribute("id")?, node))).collect(),
        };
        let executed = xml.header("execution-date").and_then(|text| text.parse().ok());
        if let Some(time) = executed.and_then(|seconds| Timestamp::from_second(seconds).ok()) {
            xml.today = TimeZone::UTC.to_datetime(time).date();
        }
        Some(xml)
    }

    /// An attribute of the <cib> itself.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.configuration.parent()?.attribute(name)
    }

    pub fn section(&self, name: &'a str) -> Option<Element<'a>> {
        children(self.configuration, name).next()
    }

    /// The elements in that section of the configuration.
    pub fn entries(&self, name: &'a str) -> impl Iterator<Item = Element<'a>> + use<'a> {
        grandchildren(self.configuration, name)
    }

    /// The elements in the status section.
    pub fn status(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.configuration.parent().into_iter().flat_map(|cib| grandchildren(cib, "status"))
    }

    pub fn template(&self, element: Element<'a>) -> Option<Element<'a>> {
        self.find(element.attribute("template")?)
    }

    /// A primitive's own, or its template's.
    pub fn attribute(&self, element: Element<'a>, name: &str) -> &'a str {
        element
            .attribute(name)
            .or_else(|| self.template(element)?.attribute(name))
            .unwrap_or_default()
    }

    /// A primitive's class, provider and type.
    pub fn agent(&self, primitive: Element<'a>) -> [&'a str; 3] {
        ["class", "provider", "type"].map(|name| self.attribute(primitive, name))
    }

    /// Its template's operations, and then its own.
    pub fn operations(&self, primitive: Element<'a>) -> Vec<Element<'a>> {
        let owners = self.template(primitive).into_iter().chain([primitive]);
        let lists = owners.flat_map(|owner| children(owner, "operations"));
        lists.flat_map(|list| children(self.resolve(list), "op")).collect()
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
        let mut all: Vec<_> = [parent]
            .into_iter()
            .chain(self.template(parent))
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
fn grandchildren<'a>(parent: Element<'a>, name: &'a str) -> impl Iterator<Item = Element<'a>> {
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
