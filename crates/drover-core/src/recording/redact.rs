//! Takes the secrets out of a stretch of a recording, so that it still leads to the same decisions.
//!
//! A value of a Secret or a Config gets a stand-in, and equal values get equal ones. A secret is
//! masked wherever else it turns up, as is plain text under a key such as `password`.
//!
//! Invariant: the only text that is spared is what cannot be free text, such as a host's name or
//! address that a secret happens to equal. It is known by this: masked, it could not be read again.

use std::collections::BTreeMap;

use drover_model::{
    BLANK, FenceDevice, Mask, Operation, SecretRef, SecretText, digest, names_a_secret,
    secrets_in_command,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::Line;

/// Where a value is in the whole.
#[derive(Clone, Default)]
struct Place<'a> {
    /// The keys that lead to it, without the positions in lists.
    keys: Vec<&'a str>,
    pointer: String,
    /// The kind of the spec that it is in.
    kind: Option<&'a str>,
}

impl Place<'_> {
    fn is_data_of(&self, kind: &str) -> bool {
        self.kind == Some(kind) && self.keys.iter().rev().nth(1) == Some(&"data")
    }

    /// Whether the text here is a piece of a waiting job's request, which is JSON itself.
    fn is_piece(&self) -> bool {
        self.kind.is_none() && self.keys.last() == Some(&"request")
    }

    fn tells_of_a_secret(&self, text: &str) -> bool {
        let key = self.keys.last().copied().unwrap_or_default();
        names_a_secret(key) && !(key == "secret" && text.parse::<SecretRef>().is_ok())
    }
}

fn walk<'a>(value: &'a Json, place: &mut Place<'a>, visit: &mut impl FnMut(&Place<'a>, &'a Json)) {
    visit(place, value);
    let length = place.pointer.len();
    let outer_kind = place.kind;
    match value {
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                place.pointer += &format!("/{index}");
                walk(item, place, visit);
                place.pointer.truncate(length);
            }
        }
        Json::Object(fields) => {
            let kind = fields.get("kind").and_then(Json::as_str);
            place.kind = outer_kind.or(kind.filter(|kind| kind.starts_with(char::is_uppercase)));
            for (key, field) in fields {
                place.keys.push(key);
                place.pointer += &format!("/{}", key.replace('~', "~0").replace('/', "~1"));
                walk(field, place, visit);
                place.pointer.truncate(length);
                place.keys.pop();
            }
            place.kind = outer_kind;
        }
        _ => {}
    }
}

#[derive(Default)]
struct Secrets {
    stand_ins: BTreeMap<String, String>,
    to_mask: Vec<SecretText>,
}

impl Secrets {
    fn gather(&mut self, whole: &Json) {
        walk(whole, &mut Place::default(), &mut |place, value| {
            if place.kind.is_some() && !place.is_data_of("Config") {
                let parts = secrets_in_command(value).into_iter().flat_map(literal_parts);
                self.to_mask.extend(parts.map(|part| SecretText(part.into())));
            }
            let Some(text) = value.as_str() else { return };
            if place.is_data_of("Secret") || place.is_data_of("Config") {
                let next = format!("hidden-{}", self.stand_ins.len());
                self.stand_ins.entry(text.to_owned()).or_insert(next);
                self.to_mask.extend(place.is_data_of("Secret").then(|| SecretText(text.into())));
            } else if place.kind.is_some() && place.tells_of_a_secret(text) {
                // A grant has the same text with references such as `{host}` filled in.
                self.to_mask.extend(literal_parts(text).map(|part| SecretText(part.into())));
            } else if place.is_piece() {
                self.gather(&serde_json::from_str(text).unwrap_or_default());
            }
        });
    }

    fn hidden(&self, mask: &Mask, place: &Place<'_>, text: &str) -> String {
        let is_within = |key| place.keys.contains(&key);
        let has_data =
            place.is_data_of("Secret") || place.is_data_of("Config") || is_within("account");
        if let Some(stand_in) = self.stand_ins.get(text).filter(|_| has_data) {
            return stand_in.clone();
        } else if is_within("invocation") && (is_within("env") || is_within("input")) {
            return BLANK.to_owned();
        } else if place.is_piece() {
            // A piece of a request that was too long for one cannot be searched, and so is dropped.
            let Ok(mut request) = serde_json::from_str(text) else { return String::new() };
            self.hide::<Operation>(mask, &mut request);
            return request.to_string();
        }
        match mask.apply(text) {
            same if same == text && place.tells_of_a_secret(text) => BLANK.to_owned(),
            masked => masked,
        }
    }

    /// Hides the secrets in a value that must still be read as a `T`.
    fn hide<T: DeserializeOwned>(&self, mask: &Mask, whole: &mut Json) {
        let mut by_field = BTreeMap::<_, Vec<(String, Json)>>::new();
        walk(whole, &mut Place::default(), &mut |place, value| {
            let Some(text) = value.as_str() else { return };
            let hidden = self.hidden(mask, place, text);
            if hidden != text {
                let field = (place.kind.map(str::to_owned), place.keys.join("\0"));
                by_field.entry(field).or_default().push((place.pointer.clone(), hidden.into()));
            }
        });
        let was_readable = T::deserialize(&*whole).is_ok();
        let is_harmed = |whole: &Json| was_readable && T::deserialize(whole).is_err();
        change(whole, &mut Vec::from_iter(by_field.into_values()), &is_harmed);
    }
}

/// Makes each group of changes that does no harm. Few do, so they are looked for by halves.
fn change(
    whole: &mut Json,
    groups: &mut [Vec<(String, Json)>],
    is_harmed: &impl Fn(&Json) -> bool,
) {
    let mut swap = |whole: &mut Json| {
        for (pointer, value) in groups.iter_mut().flatten() {
            whole.pointer_mut(pointer).into_iter().for_each(|old| std::mem::swap(old, value));
        }
    };
    swap(whole);
    if is_harmed(whole) {
        swap(whole);
        if groups.len() > 1 {
            let (first, second) = groups.split_at_mut(groups.len() / 2);
            change(whole, first, is_harmed);
            change(whole, second, is_harmed);
        }
    }
}

/// The text outside of its references.
fn literal_parts(text: &str) -> impl Iterator<Item = &str> {
    let is_reference = |name: &str| {
        ["host", "address", "service", "namespace", "instance"].contains(&name)
            || name.starts_with("label.")
    };
    text.split(['{', '}']).filter(move |part| !text.contains('{') || !is_reference(part))
}

fn device_ids(whole: &Json) -> Vec<String> {
    let mut ids = Vec::new();
    walk(whole, &mut Place::default(), &mut |place, value| {
        if place.kind == Some("Host") && value.get("agent").is_some() {
            let id = FenceDevice::deserialize(value)
                .map(|device| json!(device.id()))
                .unwrap_or_default();
            ids.push(id.as_str().unwrap_or_default().to_owned());
        }
    });
    ids
}

/// Replaces digests, which are numbers, texts or keys.
fn replace_digests(value: &mut Json, new: &BTreeMap<String, Json>) {
    match value {
        Json::Array(items) => items.iter_mut().for_each(|item| replace_digests(item, new)),
        Json::Object(fields) => {
            fields.values_mut().for_each(|field| replace_digests(field, new));
            for key in Vec::from_iter(fields.keys().filter(|key| new.contains_key(*key)).cloned()) {
                let renamed = new[&key].as_str().map(str::to_owned);
                let entry = renamed.and_then(|renamed| Some((renamed, fields.remove(&key)?)));
                fields.extend(entry);
            }
        }
        Json::String(text) if let Some(digest) = new.get(text) => *value = digest.clone(),
        Json::Number(number) if let Some(digest) = new.get(&number.to_string()) => {
            *value = digest.clone()
        }
        _ => {}
    }
}

pub fn without_secrets(mut line: Json) -> Json {
    let mut secrets = Secrets::default();
    secrets.gather(&line);
    let old_ids = device_ids(&line);
    secrets.hide::<Line>(&secrets.to_mask.iter().collect(), &mut line);
    // A grant knows a Config's value by its digest, and a host's record knows a fence device so.
    let of_values = secrets.stand_ins.iter().map(|(text, stand_in)| {
        (digest(text.as_bytes()).to_string(), json!(digest(stand_in.as_bytes())))
    });
    let of_devices = old_ids.into_iter().zip(device_ids(&line).into_iter().map(Json::from));
    let digests = of_values.chain(of_devices).collect();
    replace_digests(&mut line, &digests);
    line
}
