//! Writes specs as YAML that [`crate::load`] reads back equal, and that other YAML readers take
//! for the same text and numbers.
//!
//! Unlike `serde-saphyr`, it escapes the invisible characters that could disguise a spec on a
//! terminal, and keeps short lists and mappings on one line.

use crate::read::json;
use crate::read::tree::{Budget, Content, Node, Position};
use crate::wording::is_printable;
use crate::{Spec, escape_variables};

/// The longest list or mapping that stays on one line.
const INLINE_WIDTH: usize = 72;

/// One document for each spec, with `kind` first and defaults left out.
///
/// A Secret is written with its values, so leave out those that must not be shown.
pub fn to_yaml(specs: &[Spec]) -> String {
    let mut out = String::new();
    for (index, spec) in specs.iter().enumerate() {
        if index > 0 {
            out.push_str("---\n");
        }
        if let Err(reason) = document(spec, &mut out) {
            // Only an invalid spec fails. Written without its keys, it cannot be applied by
            // mistake.
            out += &format!("unwritable: {}\n", text(&format!("{}: {reason}", spec.id())));
        }
    }
    out
}

/// Any value as one document.
pub fn value_to_yaml(value: &impl serde::Serialize) -> Result<String, String> {
    let mut out = String::new();
    document(value, &mut out).map(|()| out)
}

fn document(spec: &impl serde::Serialize, out: &mut String) -> Result<(), String> {
    // By way of JSON text, which keeps the order of the fields.
    let json = serde_json::to_string(spec).map_err(|error| error.to_string())?;
    let json = escape_variables(&json);
    let mut result = Ok(());
    json::parse(&json, Position::START, &mut Budget::default(), &mut |tree| {
        result = tree.map(|tree| block(&tree, 0, out)).map_err(|problem| problem.message);
        result.is_ok()
    });
    result
}

/// Writes a line for each item or key. The first line is already indented.
fn block(node: &Node, indent: usize, out: &mut String) {
    let pad = |out: &mut String, width| out.extend(std::iter::repeat_n(' ', width));
    match &node.content {
        Content::List(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                block(item, indent + 2, out);
            }
        }
        Content::Map(entries) if !entries.is_empty() => {
            for (index, entry) in entries.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str(&text(&entry.key));
                if let Some(value) = inline(&entry.value) {
                    out.extend([": ", &value, "\n"]);
                } else {
                    out.push_str(":\n");
                    pad(out, indent + 2);
                    block(&entry.value, indent + 2, out);
                }
            }
        }
        _ => out.extend([&inline(node).unwrap_or_default(), "\n"]),
    }
}

/// A scalar, or a short collection of scalars.
fn inline(node: &Node) -> Option<String> {
    let (open, parts, close): (_, Option<Vec<String>>, _) = match &node.content {
        Content::List(items) => ('[', items.iter().map(scalar).collect(), ']'),
        Content::Map(entries) => {
            let pairs = entries
                .iter()
                .map(|entry| Some(format!("{}: {}", text(&entry.key), scalar(&entry.value)?)));
            ('{', pairs.collect(), '}')
        }
        _ => return scalar(node),
    };
    Some(format!("{open}{}{close}", parts?.join(", "))).filter(|line| line.len() <= INLINE_WIDTH)
}

fn scalar(node: &Node) -> Option<String> {
    match &node.content {
        Content::Empty => Some("null".to_owned()),
        Content::Plain(literal) => Some(literal.to_string()),
        Content::Quoted(string) => Some(text(string)),
        Content::List(_) | Content::Map(_) => None,
    }
}

fn text(text: &str) -> String {
    if can_be_plain(text) {
        return text.to_owned();
    }
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' | '\r' => out.extend(c.escape_default()),
            _ if is_printable(c) => out.push(c),
            _ => out += &format!("\\u{:04x}", u32::from(c)),
        }
    }
    out + "\""
}

/// Whether readers of both YAML 1.1 and 1.2 take it for text without quotes.
fn can_be_plain(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_text = if text.starts_with(|c: char| c.is_ascii_digit()) {
        // `10s` and `192.0.2.1/24` are text; `1e3`, `0x1f` and `2024-01-01` are not.
        text.contains(|c: char| c == '/' || c.is_ascii_alphabetic() && !"eE".contains(c))
            && !["0x", "0o", "0b"].iter().any(|prefix| text.starts_with(prefix))
    } else {
        text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
            && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
    };
    is_text && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=@+".contains(c))
}
