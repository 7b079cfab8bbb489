//! What a spec may hold: its JSON Schema, reduced to a form that is quick to follow.

use serde_json::Value as Json;

use crate::schema::{FORMATS, Format};
use crate::wording::listed;

pub enum Shape {
    Text(Option<&'static Format>),
    /// One of these words.
    Word(Vec<String>),
    /// A whole number from zero to this.
    Count(u64),
    Flag,
    List(Box<Shape>),
    /// Any keys.
    Map(Box<Shape>),
    /// Known keys.
    Record(Vec<Field>),
    Either(Vec<Shape>),
}

pub struct Field {
    pub key: String,
    pub shape: Shape,
    pub need: Need,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Optional,
    Required,
    /// Exactly one of a record's choices is given, as with a resource's driver.
    Choice,
}

impl Shape {
    /// `schema` must have its subschemas inlined.
    pub fn of(schema: &Json) -> Self {
        let is = |name: &str| {
            schema["type"] == name || items(&schema["type"]).any(|value| value == name)
        };
        let options = || items(&schema["oneOf"]).chain(items(&schema["anyOf"]));
        let words = items(&schema["enum"]).chain([&schema["const"]]).filter_map(Json::as_str);
        let words: Vec<String> = words.map(str::to_owned).collect();
        if !words.is_empty() {
            Self::Word(words)
        } else if schema["properties"].is_object() {
            let choices =
                options().flat_map(fields).map(|field| Field { need: Need::Choice, ..field });
            Self::Record(fields(schema).chain(choices).collect())
        } else if options().next().is_some() {
            Self::either(options().filter(|value| value["type"] != "null").map(Self::of).collect())
        } else if is("object") {
            Self::Map(Self::of(&schema["additionalProperties"]).into())
        } else if is("array") {
            Self::List(Self::of(&schema["items"]).into())
        } else if is("integer") {
            let widest = if schema["format"] == "uint32" { u32::MAX.into() } else { u64::MAX };
            Self::Count(schema["maximum"].as_u64().unwrap_or(widest))
        } else if is("boolean") {
            Self::Flag
        } else {
            Self::Text(FORMATS.iter().find(|format| schema["format"] == format.name))
        }
    }

    /// An enum with documented variants arrives as one option for each word.
    fn either(options: Vec<Self>) -> Self {
        let mut merged = Vec::new();
        for option in options {
            match (merged.last_mut(), option) {
                (Some(Self::Word(words)), Self::Word(more)) => words.extend(more),
                (_, option) => merged.push(option),
            }
        }
        if merged.len() == 1 { merged.remove(0) } else { Self::Either(merged) }
    }

    pub fn fields(&self) -> &[Field] {
        if let Self::Record(fields) = self { fields } else { &[] }
    }

    /// Completes "expected ...".
    pub fn describe(&self) -> String {
        match self {
            Self::Text(format) => format.map_or("text", |format| format.what).to_owned(),
            Self::Word(words) => listed(words.iter().map(String::as_str), "or"),
            Self::Count(_) => "a whole number".to_owned(),
            Self::Flag => "`true` or `false`".to_owned(),
            Self::List(_) => "a list".to_owned(),
            Self::Map(_) => "a mapping".to_owned(),
            Self::Record(fields) => match keys(fields, Need::Required).next() {
                Some(_) => {
                    format!("a mapping with {}", listed(keys(fields, Need::Required), "and"))
                }
                None => "a mapping".to_owned(),
            },
            Self::Either(options) => {
                options.iter().map(Self::describe).collect::<Vec<_>>().join(", or ")
            }
        }
    }

    /// Says how to write a value of this shape.
    pub fn advice(&self) -> String {
        match self {
            Self::Text(Some(format)) => format!("write one like {}", format.example),
            Self::Text(None) => "put the value in quotes if it has brackets or `: `".to_owned(),
            Self::Count(max) => format!("write digits alone, from 0 to {max}"),
            Self::Word(_) | Self::Flag => format!("write {}", self.describe()),
            Self::List(_) => "write `[a, b]`, or start each item's line with `- `".to_owned(),
            Self::Map(_) => "write `{key: value}`, with a space after the colon".to_owned(),
            Self::Record(fields) => {
                format!(
                    "the keys here are {}",
                    listed(fields.iter().map(|field| &*field.key), "and")
                )
            }
            Self::Either(options) => options.first().map(Self::advice).unwrap_or_default(),
        }
    }

    /// A placeholder of this shape, to put in the place of a wrong value.
    pub fn placeholder(&self) -> Json {
        match self {
            Self::Text(format) => format.map_or("", |format| format.example).into(),
            Self::Word(words) => words.first().cloned().into(),
            Self::Count(_) => 0.into(),
            Self::Flag => false.into(),
            Self::List(_) => Json::Array(Vec::new()),
            Self::Map(_) => Json::Object(serde_json::Map::new()),
            Self::Record(fields) => (fields.iter().filter(|field| field.need == Need::Required))
                .chain(fields.iter().find(|field| field.need == Need::Choice))
                .map(|field| (&field.key, field.shape.placeholder()))
                .collect(),
            Self::Either(options) => options.first().map(Self::placeholder).unwrap_or_default(),
        }
    }

    /// The paths of the records within this shape that have `key`.
    pub fn homes(&self, key: &str) -> Vec<Vec<&str>> {
        match self {
            Self::List(inner) => inner.homes(key),
            Self::Either(options) => options.iter().flat_map(|shape| shape.homes(key)).collect(),
            _ => {
                let here =
                    self.fields().iter().filter(|field| field.key == key).map(|_| Vec::new());
                let below = self.fields().iter().flat_map(|field| {
                    let homes = field.shape.homes(key).into_iter();
                    homes.map(|path| [&[&*field.key], &*path].concat())
                });
                here.chain(below).collect()
            }
        }
    }
}

pub fn keys(fields: &[Field], need: Need) -> impl Iterator<Item = &str> {
    fields.iter().filter(move |field| field.need == need).map(|field| &*field.key)
}

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn fields(schema: &Json) -> impl Iterator<Item = Field> {
    let mut properties: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    // Another crate can switch `serde_json` to insertion order, and messages should not change.
    properties.sort_by_key(|(key, _)| *key);
    properties.into_iter().map(|(key, property)| {
        let is_required = items(&schema["required"]).any(|required| required == key);
        let need = if is_required { Need::Required } else { Need::Optional };
        Field { key: key.clone(), shape: Shape::of(property), need }
    })
}
