//! Describes the table of routes in OpenAPI 3.1.

use drover_model::{Error, word};
use schemars::generate::SchemaSettings;
use serde_json::{Value as Json, json};

use super::reply::{Reply, reply};
use super::routes::{self, Need};

const ERRORS: [(u16, &str); 10] = [
    (400, "Bad input"),
    (401, "The token is missing, unknown, expired or revoked"),
    (403, "The token's roles do not allow it, or it comes from another origin"),
    (404, "There is no such route"),
    (409, "Refused as unsafe or impossible"),
    (413, "The body is too large"),
    (424, "A program on a host failed, such as its container engine"),
    (429, "Too many requests"),
    (500, "It was tried, and failed"),
    (503, "There is no quorum"),
];

pub fn document() -> Json {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    let error = json!({"application/json": {"schema": schemas.subschema_for::<Error>()}});
    for route in routes::all().into_iter().filter(|route| !route.summary.is_empty()) {
        let mut parameters = Vec::new();
        for query in route.queries.iter().map(|other| other(&mut schemas).to_value()) {
            for (name, schema) in query["properties"].as_object().into_iter().flatten() {
                let required = query["required"]
                    .as_array()
                    .is_some_and(|required| required.contains(&json!(name)));
                // A query string cannot express null, so the schema drops that alternative.
                let mut schema = schema.pointer("/anyOf/0").unwrap_or(schema).clone();
                if let Some(kind) = schema.pointer("/type/0").cloned() {
                    schema["type"] = kind;
                }
                parameters.push(
                    json!({"name": name, "in": "query", "required": required, "schema": schema}),
                );
            }
        }
        let each = ERRORS.iter().map(|(code, _)| {
            (code.to_string(), json!({"$ref": format!("#/components/responses/{code}")}))
        });
        let mut responses: Json = each.collect();
        responses["200"] = json!({"description": "Done", "content": {route.media: {"schema": (route.reply)(&mut schemas)}}});
        let need = match route.need {
            Need::Nothing => "none".into(),
            Need::Token => "any".into(),
            Need::Service => "viewer of the service".into(),
            Need::Cluster(role) => word(&role),
            Need::Member => continue,
        };
        let name = route.path.trim_start_matches("/v1").replace(['/', '-', '.'], "_");
        let mut operation = json!({
            "operationId": format!("{}{name}", route.method), "summary": route.summary, "x-role": need,
            "parameters": parameters, "responses": responses,
            "security": if route.need == Need::Nothing { json!([]) } else { json!([{"token": []}]) },
        });
        if let Some(body) = route.body {
            operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": body(&mut schemas)}}});
        }
        paths[route.path][route.method] = operation;
    }
    let errors: Json = ERRORS
        .iter()
        .map(|(code, text)| (code.to_string(), json!({"description": text, "content": error})))
        .collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Drover", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": errors,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

pub async fn serve() -> Reply {
    reply(&document())
}
