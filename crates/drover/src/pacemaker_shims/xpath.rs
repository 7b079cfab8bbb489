//! XML elements, and the little of XPath that agents use: absolute paths whose steps test
//! attributes.

use std::fmt;

#[derive(Clone)]
pub struct Element {
    tag: &'static str,
    attributes: Vec<(&'static str, String)>,
    children: Vec<Element>,
}

impl Element {
    pub fn new<const N: usize>(tag: &'static str, attributes: [(&'static str, &str); N]) -> Self {
        let attributes = attributes.map(|(name, value)| (name, value.to_owned())).into();
        Self { tag, attributes, children: Vec::new() }
    }

    pub fn holding(self, children: impl IntoIterator<Item = Self>) -> Self {
        Self { children: children.into_iter().collect(), ..self }
    }

    /// Writes each tag on its own line, because agents search the XML line by line.
    fn write(&self, out: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        write!(out, "{:indent$}<{}", "", self.tag)?;
        for (name, value) in &self.attributes {
            let value = value.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
            write!(out, " {name}=\"{value}\"")?;
        }
        if self.children.is_empty() {
            return writeln!(out, "/>");
        }
        writeln!(out, ">")?;
        self.children.iter().try_for_each(|child| child.write(out, indent + 2))?;
        writeln!(out, "{:indent$}</{}>", "", self.tag)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, 0)
    }
}

pub struct XPath {
    pub steps: Vec<Step>,
}

pub struct Step {
    /// Whether the step follows `//`.
    at_any_depth: bool,
    pub tag: String,
    pub tests: Vec<Test>,
}

/// `@attribute='text'`, or `starts-with(@attribute,'text')`.
pub struct Test {
    pub attribute: String,
    is_prefix: bool,
    text: String,
}

impl XPath {
    /// Parses the supported subset of XPath, and returns `None` for anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let mut rest = Rest(text);
        let mut steps = Vec::new();
        while !rest.0.trim().is_empty() {
            let at_any_depth = rest.skips("//");
            if !at_any_depth {
                rest.expect("/")?;
            }
            let tag = rest.name()?;
            let mut tests = Vec::new();
            while rest.skips("[") {
                tests.push(rest.test()?);
                while rest.skips("and") {
                    tests.push(rest.test()?);
                }
                rest.expect("]")?;
            }
            steps.push(Step { at_any_depth, tag, tests });
        }
        (!steps.is_empty()).then_some(Self { steps })
    }

    /// No element may lie within another of the same tag, or it could be listed twice.
    pub fn find<'a>(&self, root: &'a Element) -> Vec<&'a Element> {
        let mut found = Vec::new();
        search(&self.steps, root, &mut found);
        found
    }
}

fn search<'a>(steps: &[Step], element: &'a Element, found: &mut Vec<&'a Element>) {
    let Some((step, later)) = steps.split_first() else { return };
    if step.tag == element.tag && step.tests.iter().all(|test| test.passes(element)) {
        if later.is_empty() {
            found.push(element);
        }
        element.children.iter().for_each(|child| search(later, child, found));
    } else if step.at_any_depth {
        element.children.iter().for_each(|child| search(steps, child, found));
    }
}

impl Test {
    fn passes(&self, element: &Element) -> bool {
        element.attributes.iter().any(|(name, value)| {
            *name == self.attribute
                && if self.is_prefix { value.starts_with(&self.text) } else { *value == self.text }
        })
    }
}

/// What is left to parse.
struct Rest<'a>(&'a str);

impl Rest<'_> {
    fn skips(&mut self, token: &str) -> bool {
        self.expect(token).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }

    fn name(&mut self) -> Option<String> {
        let is_part = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        let (name, rest) = self.0.split_at(self.0.len() - self.0.trim_start_matches(is_part).len());
        self.0 = rest;
        (!name.is_empty()).then(|| name.to_owned())
    }

    fn test(&mut self) -> Option<Test> {
        let is_prefix = self.skips("starts-with(");
        self.expect("@")?;
        let attribute = self.name()?;
        self.expect(if is_prefix { "," } else { "=" })?;
        let quote = ["'", "\""].into_iter().find(|quote| self.skips(quote))?;
        let (text, rest) = self.0.split_once(quote)?;
        self.0 = rest;
        if is_prefix {
            self.expect(")")?;
        }
        Some(Test { attribute, is_prefix, text: text.to_owned() })
    }
}
