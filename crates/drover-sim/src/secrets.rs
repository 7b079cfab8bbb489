//! Makes up the secrets that specs refer to, as neither an export nor a repository has them.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{SecretName, SecretRef, Spec, SpecId};
use serde_json::{Value as Json, json};

fn references_in(value: &Json) -> Vec<SecretRef> {
    match value {
        Json::Object(fields) if let Some(Json::String(text)) = fields.get("secret") => {
            text.parse().into_iter().collect()
        }
        Json::Object(fields) => fields.values().flat_map(references_in).collect(),
        Json::Array(items) => items.iter().flat_map(references_in).collect(),
        _ => Vec::new(),
    }
}

pub fn add_missing(specs: &mut Vec<Spec>) {
    let mut missing = BTreeMap::<SecretName, BTreeMap<String, &str>>::new();
    for reference in specs.iter().flat_map(|spec| references_in(&json!(spec))) {
        let (name, key) = reference.split();
        missing.entry(name).or_default().insert(key.to_owned(), "made-up");
    }
    let generated = specs.iter().filter_map(|spec| match spec {
        Spec::Service(service) => service.generated_secret(),
        _ => None,
    });
    for (name, keys) in generated {
        missing.entry(name).and_modify(|data| {
            data.extend(keys.iter().map(|key| ((*key).to_owned(), "made-up")));
        });
    }
    let given: BTreeSet<_> = specs.iter().map(Spec::id).collect();
    missing.retain(|name, _| !given.contains(&SpecId::Secret(name.clone())));
    specs.extend(missing.into_iter().filter_map(|(name, data)| {
        serde_json::from_value(json!({"kind": "Secret", "name": name, "data": data})).ok()
    }));
}
