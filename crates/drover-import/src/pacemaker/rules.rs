//! The rules of location constraints, decided once for each node.

use std::cmp::Ordering;

use super::Cib;
use super::nodes::ClusterNode;
use super::xml::{Element, id, tag};

const DEEPEST: usize = 16;

impl ClusterNode<'_> {
    pub fn value(&self, name: &str) -> Option<&str> {
        match name {
            "#uname" => Some(self.uname()),
            "#id" => Some(id(self.element)),
            "#kind" => Some("cluster"),
            "#site-name" => self.attributes.get("site-name"),
            _ => self.attributes.get(name),
        }
    }
}

fn compare(own: &str, given: &str, kind: &str) -> Option<Ordering> {
    let parts = |text: &str| {
        text.split('.').map(|part| part.parse::<u64>().unwrap_or(0)).collect::<Vec<_>>()
    };
    match (kind, own.parse::<f64>(), given.parse::<f64>()) {
        ("version", ..) => Some(parts(own).cmp(&parts(given))),
        ("number" | "integer", Ok(own), Ok(given)) => own.partial_cmp(&given),
        _ => Some(own.to_lowercase().cmp(&given.to_lowercase())),
    }
}

fn test(expression: Element, node: &ClusterNode) -> Option<bool> {
    let operation = expression.attribute("operation")?;
    let given = expression.attribute("value").unwrap_or_default();
    expression.attribute("value-source").is_none_or(|text| text == "literal").then_some(())?;
    let Some(own) = node.value(expression.attribute("attribute")?) else {
        return Some(matches!(operation, "not_defined" | "ne"));
    };
    let usual = if operation.starts_with(['l', 'g']) { "number" } else { "string" };
    let order = compare(own, given, expression.attribute("type").unwrap_or(usual))?;
    Some(match operation {
        "defined" => true,
        "not_defined" => false,
        "eq" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" => order.is_lt(),
        "lte" => order.is_le(),
        "gt" => order.is_gt(),
        "gte" => order.is_ge(),
        _ => return None,
    })
}

impl<'a> Cib<'a> {
    /// `None` if it depends on the date, or on anything else that is not the node's.
    pub(super) fn holds(
        &self,
        rule: Element<'a>,
        node: &ClusterNode,
        depth: usize,
        budget: &mut u32,
    ) -> Option<bool> {
        let rule = self.xml.resolve(rule);
        let mut verdicts = Vec::new();
        for part in rule.children().filter(|node| node.is_element()) {
            *budget = budget.checked_sub(1)?;
            verdicts.push(match tag(part) {
                "rule" if depth < DEEPEST => self.holds(part, node, depth + 1, budget)?,
                "expression" => test(part, node)?,
                _ => return None,
            });
        }
        let is_any = rule.attribute("boolean-op").or(rule.attribute("boolean_op")) == Some("or");
        Some(if is_any { verdicts.contains(&true) } else { !verdicts.contains(&false) })
    }

    /// An attribute in it that no node keeps, such as that of `ping`.
    pub(super) fn passing_attribute(&self, rule: Element<'a>) -> Option<&'a str> {
        let mut named = rule
            .descendants()
            .filter_map(|node| node.attribute("attribute").or(node.attribute("score-attribute")));
        named.find(|name| {
            !name.starts_with('#')
                && self.nodes.iter().all(|cluster_node| cluster_node.lasting.get(name).is_none())
        })
    }
}
