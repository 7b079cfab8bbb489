//! Moves the passwords in a service's environments into a Secret, as any viewer may read a Service.

use serde_json::{Map, Value as Json, json};

use crate::{Draft, is_secret, plain_name, text};

pub fn hide(service: &mut Json, draft: &mut Draft) {
    let secret = format!("{}-env", text(&service["name"]));
    let mut data = Map::new();
    hide_in(service, &secret, &mut data);
    if !data.is_empty() {
        draft.add_once(json!({"kind": "Secret", "name": secret, "data": data}));
    }
}

fn hide_in(part: &mut Json, secret: &str, data: &mut Map<String, Json>) {
    let variables = part.get_mut("env").and_then(Json::as_object_mut).into_iter().flatten();
    for (name, value) in variables.filter(|(name, value)| is_secret(name, text(value))) {
        // One variable may have several values, in different resources or on different hosts.
        let mut key = plain_name(name);
        if data.get(&key).is_some_and(|other| other != value) {
            key = format!("{key:.50}.{}", data.len());
        }
        let reference = json!({"secret": format!("{secret}/{key}")});
        data.insert(key, std::mem::replace(value, reference));
    }
    match part {
        Json::Array(items) => items.iter_mut().for_each(|item| hide_in(item, secret, data)),
        Json::Object(keys) => keys.values_mut().for_each(|value| hide_in(value, secret, data)),
        _ => {}
    }
}
