//! What a fence agent says of itself in its `metadata`.

use std::collections::BTreeSet;

use roxmltree::Document;

#[derive(Clone, Default)]
pub struct Metadata {
    pub name: Option<String>,
    pub parameters: BTreeSet<String>,
    /// An agent for a switch port or a disk reservation marks its `on` as due when a host starts.
    pub has_automatic_action: bool,
}

impl Metadata {
    /// A plain script may print no metadata, and a wrapper may print lines of its own around it.
    pub fn parse(printed: &str) -> Result<Self, roxmltree::Error> {
        const END: &str = "</resource-agent>";
        let Some(start) = printed.find("<resource-agent") else { return Ok(Self::default()) };
        let rest = &printed[start..];
        let document = Document::parse(rest.split_inclusive(END).next().unwrap_or(rest))?;
        let values = |tag: &'static str, attribute: &'static str| {
            let elements = document.descendants().filter(move |node| node.has_tag_name(tag));
            elements.filter_map(move |element| element.attribute(attribute))
        };
        Ok(Self {
            name: document.root_element().attribute("name").map(str::to_owned),
            parameters: values("parameter", "name").map(str::to_owned).collect(),
            has_automatic_action: values("action", "automatic").any(|value| value == "1"),
        })
    }
}
