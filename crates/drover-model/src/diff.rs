//! Says field by field how one version of a spec differs from another.
//!
//! Invariant: no value of a Secret is shown.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use similar::TextDiff;

use crate::Spec;

const MOST_FIELDS: usize = 100;
/// A longer value is compared line by line.
const LONGEST_VALUE: usize = 100;
const MOST_LINES_SHOWN: usize = 200;
/// The time for a comparison can grow with the square of this.
const MOST_LINES_COMPARED: usize = 5000;
const LONGEST_LINE: usize = 1000;
const HIDDEN: &str = "(hidden)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    /// Such as `resources.server.process.env.LANG`. An item with a name goes by it.
    pub path: String,
    /// Absent if the field was not set, or if there are `lines`.
    pub before: Option<String>,
    pub after: Option<String>,
    /// For a long value, the lines of a unified diff.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<String>,
}

impl Spec {
    /// The first hundred fields that differ in `after`.
    pub fn diff(&self, after: &Self) -> Vec<FieldChange> {
        let mut fields = Vec::new();
        if let (Self::Secret(old), Self::Secret(new)) = (self, after) {
            let keys: BTreeSet<_> = old.data.keys().chain(new.data.keys()).collect();
            let changed = keys.into_iter().filter(|key| old.data.get(*key) != new.data.get(*key));
            fields.extend(changed.take(MOST_FIELDS).map(|key| {
                let [before, after] =
                    [old, new].map(|secret| secret.data.get(key).map(|_| HIDDEN.to_owned()));
                FieldChange { path: format!("data.{key}"), before, after, lines: Vec::new() }
            }));
        } else {
            let [old, new] = [self, after].map(|spec| serde_json::json!(spec));
            compare("", &old, &new, &mut fields);
        }
        fields
    }
}

/// A null stands for a field that is not set.
fn compare(path: &str, old: &Json, new: &Json, fields: &mut Vec<FieldChange>) {
    if old == new || fields.len() >= MOST_FIELDS {
        return;
    }
    let below = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    let Some((olds, news)) = members(old).zip(members(new)) else {
        return fields.push(field(path, old, new));
    };
    let [by_old_key, by_new_key] = [&olds, &news].map(|members| {
        let pairs = members.iter().map(|(key, value)| (key.as_str(), *value));
        pairs.collect::<std::collections::BTreeMap<_, _>>()
    });
    let [old_order, new_order] = [&olds, &news].map(|members| {
        let keys = members.iter().map(|(key, _)| key.as_str());
        let common =
            keys.filter(|key| by_old_key.contains_key(key) && by_new_key.contains_key(key));
        common.collect::<Json>()
    });
    if old_order != new_order {
        fields.push(field(&below("(order)"), &old_order, &new_order));
    }
    let gone = olds.iter().filter(|(key, _)| !by_new_key.contains_key(key.as_str()));
    for (key, _) in gone.chain(&news) {
        let [old, new] = [&by_old_key, &by_new_key]
            .map(|members| members.get(key.as_str()).copied().unwrap_or(&Json::Null));
        compare(&below(key), old, new, fields);
    }
}

/// The parts of a value that is compared part by part, each with its key, its name or its number.
fn members(value: &Json) -> Option<Vec<(String, &Json)>> {
    match value {
        Json::Null => Some(Vec::new()),
        Json::Object(map) if !map.is_empty() => {
            Some(map.iter().map(|(key, value)| (key.clone(), value)).collect())
        }
        Json::Array(items) if items.first().is_some_and(Json::is_object) => {
            let key = |index: usize| {
                items[index]["name"].as_str().map_or_else(|| index.to_string(), str::to_owned)
            };
            Some((0..items.len()).map(|index| (key(index), &items[index])).collect())
        }
        _ => None,
    }
}

fn field(path: &str, old: &Json, new: &Json) -> FieldChange {
    let path = path.to_owned();
    let [before, after] = [old, new].map(|value| match value {
        Json::Null => None,
        Json::String(text) if !text.is_empty() && text.trim() == text => Some(text.clone()),
        other => Some(other.to_string()),
    });
    let has_lines = |value: &Json| value.as_str().is_some_and(|text| text.contains('\n'));
    let is_long = before.iter().chain(&after).any(|text| text.len() > LONGEST_VALUE);
    if !(is_long || has_lines(old) || has_lines(new)) {
        return FieldChange { path, before, after, lines: Vec::new() };
    }
    let [old, new] = [old, new].map(|value| match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Array(items) => items.iter().map(|item| item.to_string() + "\n").collect(),
        other => other.to_string(),
    });
    FieldChange { path, lines: changed_lines(&old, &new), ..FieldChange::default() }
}

fn changed_lines(old: &str, new: &str) -> Vec<String> {
    let [before, after] = [old, new].map(|text| text.lines().count());
    if before.max(after) > MOST_LINES_COMPARED {
        return vec![format!("@@ {before} lines become {after}, which are too many to compare @@")];
    }
    let diff = TextDiff::from_lines(old, new).unified_diff().context_radius(2).to_string();
    let cut = |line: &str| line[..line.floor_char_boundary(LONGEST_LINE)].to_owned();
    let mut lines: Vec<_> = diff.lines().take(MOST_LINES_SHOWN).map(cut).collect();
    let more = diff.lines().count() - lines.len();
    lines.extend((more > 0).then(|| format!("@@ and {more} more lines @@")));
    lines
}

#[cfg(test)]
mod tests {
    use crate::{Source, load};

    fn diff(before: &str, after: &str) -> Vec<String> {
        let [before, after] = [before, after].map(|text| {
            load(&[Source { name: "t".into(), bytes: text.into() }]).unwrap().specs.remove(0)
        });
        let fields = before.diff(&after).into_iter().map(|field| {
            let [before, after] = [field.before, field.after].map(Option::unwrap_or_default);
            format!("{} {before}>{after}{}", field.path, field.lines.join("|"))
        });
        fields.collect()
    }

    #[test]
    fn resources_go_by_name_and_a_new_order_is_one_change() {
        let service = |resources| format!("{{kind: Service, name: s, resources: [{resources}]}}");
        let a = "{name: a, process: {command: [x], env: {L: C}}}";
        let b = "{name: b, process: {command: [y]}}";
        let new_b = "{name: b, process: {command: [y, z], env: {L: C}}}";
        assert_eq!(
            diff(&service(format!("{a}, {b}")), &service(format!("{new_b}, {a}"))),
            [
                r#"resources.(order) ["a","b"]>["b","a"]"#,
                r#"resources.b.process.command ["y"]>["y","z"]"#,
                "resources.b.process.env.L >C"
            ]
        );
    }

    #[test]
    fn a_text_is_compared_by_line_and_a_secret_by_key() {
        let spec = |kind, data| format!("{{kind: {kind}, name: c, data: {data}}}");
        assert_eq!(
            diff(&spec("Config", r#"{f: "a\nb\n"}"#), &spec("Config", r#"{f: "a\nc\n"}"#)),
            ["data.f >@@ -1,2 +1,2 @@| a|-b|+c"]
        );
        assert_eq!(
            diff(&spec("Secret", "{a: x, b: x, c: x}"), &spec("Secret", "{a: x, b: y, d: x}")),
            ["data.b (hidden)>(hidden)", "data.c (hidden)>", "data.d >(hidden)"]
        );
    }
}
