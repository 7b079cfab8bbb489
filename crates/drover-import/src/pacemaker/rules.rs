//! Pacemaker's rules: decided once where that is possible, and otherwise written as a `where`.

use std::cmp::Ordering;

use drover_model::HostRule;

use super::dates;
use super::nodes::ClusterNode;
use super::xml::{Element, Xml, tag};
use crate::plain_name;

/// The most parts of one rule that are read. References could make a small file hold any number.
const MOST_PARTS: u32 = 1000;
const DEEPEST: usize = 16;

/// In this order, `and` is the least of its parts and `or` the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Never,
    /// It depends on the time, or on something that the file does not tell.
    Sometimes,
    Always,
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Always } else { Self::Never }
    }
}

/// What a rule is asked about.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a, 'n> {
    pub node: Option<&'n ClusterNode<'a>>,
    pub primitive: Option<Element<'a>>,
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

fn is_any(rule: Element) -> bool {
    rule.attribute("boolean-op").or(rule.attribute("boolean_op")) == Some("or")
}

/// The attributes of nodes that a rule reads, other than Pacemaker's own.
pub fn attributes_in<'a>(rule: Element<'a>) -> impl Iterator<Item = &'a str> {
    let named = rule.descendants().filter_map(|node| node.attribute("attribute"));
    named.filter(|name| !name.starts_with('#'))
}

impl<'a> Xml<'a> {
    pub fn decide(&self, rule: Element<'a>, subject: Subject<'a, '_>) -> Verdict {
        self.decide_part(rule, subject, 0, &mut { MOST_PARTS }).unwrap_or(Verdict::Sometimes)
    }

    fn decide_part(
        &self,
        part: Element<'a>,
        subject: Subject<'a, '_>,
        depth: usize,
        budget: &mut u32,
    ) -> Option<Verdict> {
        *budget = budget.checked_sub(1).filter(|_| depth <= DEEPEST)?;
        let part = self.resolve(part);
        Some(match tag(part) {
            "rule" => {
                let inner = part.children().filter(|node| node.is_element());
                let inner = inner.map(|node| self.decide_part(node, subject, depth + 1, budget));
                let verdicts = inner.collect::<Option<Vec<_>>>()?.into_iter();
                if is_any(part) { verdicts.max() } else { verdicts.min() }
                    .unwrap_or(Verdict::Always)
            }
            "expression" => self.test(part, subject).map_or(Verdict::Sometimes, Verdict::from),
            "date_expression" => dates::decide(part, self.today),
            "rsc_expression" if let Some(primitive) = subject.primitive => {
                let mut keys = ["class", "provider", "type"].into_iter().zip(self.agent(primitive));
                keys.all(|(key, own)| part.attribute(key).is_none_or(|given| given == own)).into()
            }
            _ => Verdict::Sometimes,
        })
    }

    fn test(&self, expression: Element<'a>, subject: Subject<'a, '_>) -> Option<bool> {
        let operation = expression.attribute("operation")?;
        let given = expression.attribute("value").unwrap_or_default();
        let of_primitive = |kind| self.pairs(self.sets(subject.primitive?, kind)).get(given);
        let given = match expression.attribute("value-source").unwrap_or("literal") {
            "param" => of_primitive("instance_attributes")?,
            "meta" => of_primitive("meta_attributes")?,
            _ => given,
        };
        let name = expression.attribute("attribute").filter(|name| !name.contains('%'))?;
        let Some(own) = subject.node?.value(name) else {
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

    /// The rule in the words of `placement.where`, if it can be said in them.
    pub fn translate(&self, rule: Element<'a>, depth: usize) -> Option<String> {
        let parts = rule.children().filter(|node| node.is_element()).map(|part| match tag(part) {
            "rule" if depth < DEEPEST => Some(format!("({})", self.translate(part, depth + 1)?)),
            "expression" => translate_test(part),
            _ => None,
        });
        let parts = parts.collect::<Option<Vec<_>>>()?;
        let text = parts.join(if is_any(rule) { " or " } else { " and " });
        text.parse::<HostRule>().is_ok().then_some(text)
    }
}

fn translate_test(expression: Element) -> Option<String> {
    let quoted = |text: &str| match text {
        "and" | "or" | "not" => Some(format!("'{text}'")),
        _ if plain_name(text) == text => Some(text.to_owned()),
        _ => (!text.contains('\'')).then(|| format!("'{text}'")),
    };
    let value = expression.attribute("value").unwrap_or_default();
    let (name, value) = match expression.attribute("attribute")? {
        "#uname" => ("host".into(), quoted(&plain_name(value))?),
        name if name.starts_with('#') || name.contains('%') || name == "host" => return None,
        name => (quoted(name)?, quoted(value)?),
    };
    expression.attribute("value-source").is_none_or(|source| source == "literal").then_some(())?;
    let is_numeric = !matches!(expression.attribute("type"), Some("string" | "version"));
    let operator = match expression.attribute("operation")? {
        "defined" => return Some(name),
        "not_defined" => return Some(format!("not {name}")),
        "eq" => "==",
        "ne" => "!=",
        "lt" if is_numeric => "<",
        "lte" if is_numeric => "<=",
        "gt" if is_numeric => ">",
        "gte" if is_numeric => ">=",
        _ => return None,
    };
    Some(format!("{name} {operator} {value}"))
}
