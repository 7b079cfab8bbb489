//! Reads other tools' files. No I/O happens here, and nothing in a file is ever run.
//!
//! Invariant: whatever an importer leaves out, or gives another meaning, gets a note with its line.
//! What could then start wrongly or twice is disabled, with the reason in its `description`.

pub mod cephadm;
mod draft;
pub mod ganeti;
mod notes;
pub mod openstack;
pub mod opensvc;
pub mod pacemaker;
pub mod patroni;
pub mod valet;

use drover_model::Spec;
use serde::Serialize;
use serde_json::{Value as Json, json};

use self::draft::Draft;
pub use self::notes::{Note, Rank, summary};

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub specs: Vec<Spec>,
    /// The most serious come first.
    pub notes: Vec<Note>,
}

fn plain_name(text: &str) -> String {
    let each = text.chars().map(|character| {
        if character.is_ascii_alphanumeric() || "-_.".contains(character) { character } else { '-' }
    });
    let name: String =
        each.skip_while(|character| !character.is_ascii_alphanumeric()).take(63).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

/// Whether a parameter or a variable seems to hold a password, and not the path to one.
fn is_secret(name: &str, value: &str) -> bool {
    const WORDS: [&str; 6] = ["passw", "secret", "token", "community", "_key", "apikey"];
    let name = name.to_lowercase();
    let is_path =
        ["file", "script", "path"].iter().any(|end| name.ends_with(end)) || value.starts_with('/');
    !(is_path || value.is_empty())
        && (name.ends_with("pass") || WORDS.iter().any(|word| name.contains(word)))
}

/// Adds to a list, which it makes if need be, unless that has it.
fn add_to(list: &mut Json, item: impl Serialize) {
    match (list.as_array_mut(), json!(item)) {
        (Some(all), item) if all.contains(&item) => {}
        (Some(all), item) => all.push(item),
        (None, item) => *list = json!([item]),
    }
}

/// Empty unless it is a list.
pub fn items(json: &Json) -> impl Iterator<Item = &Json> + Clone {
    json.as_array().into_iter().flatten()
}

fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> + Clone {
    json.as_object().into_iter().flatten()
}

/// Empty unless it is a string.
pub fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

fn is_true(word: &str) -> bool {
    ["true", "yes", "on", "y", "t", "1"].contains(&&*word.trim().to_lowercase())
}

/// A duration, as Drover writes it. A bare number is seconds, and zero is none.
fn span(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let mut rest = text.trim_start_matches("pt");
    let mut total = 0.0;
    while !rest.is_empty() {
        let (number, after) = rest
            .split_at(rest.find(|character: char| character.is_alphabetic()).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(
            after.find(|character: char| !character.is_alphabetic()).unwrap_or(after.len()),
        );
        let milliseconds = match unit {
            "ms" | "msec" => 1.0,
            "" | "s" | "sec" => 1e3,
            "m" | "min" => 6e4,
            "h" | "hr" => 36e5,
            _ => return None,
        };
        rest = after;
        total += number.trim().parse::<f64>().ok()? * milliseconds;
    }
    (total >= 1.0).then(|| format!("{}ms", total as u64))
}
