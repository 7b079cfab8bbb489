//! The keys of the specs, as their schema describes them.

use drover_model::{Error, spec_schema};
use serde::Serialize;
use serde_json::Value as Json;

use crate::out::{Out, cell, table};

#[derive(Serialize)]
pub struct Key {
    pub path: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub meaning: String,
}

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn choices(schema: &Json) -> impl Iterator<Item = &Json> {
    ["oneOf", "anyOf", "allOf"].into_iter().flat_map(|text| items(&schema[text]))
}

fn kind_of(schema: &Json) -> String {
    let words = items(&schema["enum"]).chain([&schema["const"]]).filter_map(Json::as_str);
    let kinds = items(&schema["type"]).chain([&schema["type"]]).filter_map(Json::as_str);
    let mut all: Vec<_> = words.map(|text| format!("`{text}`")).collect();
    if all.is_empty() {
        all.extend(kinds.filter(|text| *text != "null").map(|kind| {
            match (kind, schema["format"].as_str()) {
                ("array", _) => format!("list of {}", kind_of(&schema["items"])),
                ("object", _) => "mapping".into(),
                ("string", Some("span")) => "duration".into(),
                ("string", format) => format.unwrap_or("text").replace('-', " "),
                (other, _) => other.into(),
            }
        }));
    }
    all.extend(choices(schema).map(kind_of).filter(|text| !text.is_empty()));
    all.dedup();
    all.join(" or ")
}

fn meaning_of(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

/// Adds the keys below `path`, through lists and choices.
fn collect(schema: &Json, path: &str, is_choice: bool, all: &mut Vec<Key>) {
    for (name, own) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        if own.is_object() && own["const"].is_null() && all.iter().all(|key| key.path != path) {
            // An alternative with a single key has its description on the alternative, not on the
            // key.
            let meaning =
                meaning_of(if is_choice && own["description"].is_null() { schema } else { own });
            let required = if items(&schema["required"]).any(|value| value == name) && !is_choice {
                ", required"
            } else {
                ""
            };
            all.push(Key { path: path.clone(), kind: kind_of(own) + required, meaning });
            // These are the same as `service.resources`.
            if !path.ends_with("overrides.resources") {
                collect(own, &path, false, all);
            }
        }
    }
    choices(schema).for_each(|value| collect(value, path, true, all));
    schema.get("items").into_iter().for_each(|value| collect(value, path, false, all));
}

pub fn all() -> Vec<Key> {
    let schema = spec_schema();
    let mut all = Vec::new();
    for kind in choices(&schema) {
        let path = kind["properties"]["kind"]["const"].as_str().unwrap_or_default().to_lowercase();
        all.push(Key { path: path.clone(), kind: "kind".into(), meaning: meaning_of(kind) });
        collect(kind, &path, false, &mut all);
    }
    all
}

pub fn paths() -> Vec<String> {
    all().into_iter().map(|key| key.path).collect()
}

pub fn explain(out: Out, asked: &str) -> Result<(), Error> {
    let all = all();
    let path = asked.to_lowercase().replace("overrides.resources.", "resources.");
    let own = all.iter().find(|key| key.path == path);
    if own.is_none() && !path.is_empty() {
        return Err(Error::not_found("key", asked, all.iter().map(|key| &*key.path))
            .or_see("drover explain"));
    }
    let below: Vec<_> = all
        .iter()
        .filter(|key| key.path.rsplit_once('.').map_or("", |entry| entry.0) == path)
        .collect();
    out.show(&serde_json::json!({"key": own, "keys": below}), || {
        let row = |key: &&Key| {
            [key.path.rsplit('.').next().unwrap_or_default(), &key.kind, &key.meaning].map(cell)
        };
        let head = own.map(|key| format!("{}: {}\n{}\n", key.path, key.kind, key.meaning));
        let keys =
            (!below.is_empty()).then(|| table(["KEY", "TYPE", "MEANING"], below.iter().map(row)));
        head.into_iter().chain(keys).collect::<Vec<_>>().join("\n")
    });
    Ok(())
}
