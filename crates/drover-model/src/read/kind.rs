//! Turns one tree into a spec of the kind that it names.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value as Json;

use super::conform::{Findings, Walk};
use super::outline::Trail;
use super::shape::Shape;
use super::tree::{Entry, Node, Problem};
use crate::Spec;
use crate::wording::{did_you_mean, listed, quoted, suggest};

pub struct Kind {
    pub name: String,
    pub shape: Shape,
}

impl Kind {
    /// Whether the kind belongs to another tool. Such kinds have no name.
    pub fn is_foreign(&self) -> bool {
        self.name.is_empty()
    }

    pub fn is_secret(&self) -> bool {
        self.name == "Secret"
    }
}

pub static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<Spec>().to_value();
    let kind = |schema: &Json| {
        let name = schema["properties"]["kind"]["const"].as_str()?.to_owned();
        Some(Kind { name, shape: Shape::of(schema) })
    };
    schema["oneOf"].as_array().into_iter().flatten().filter_map(kind).collect()
});

fn names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name.as_str())
}

/// The kind that `word` names, or nearly names.
pub fn meant(word: &str) -> Option<&'static Kind> {
    let named = |name: &str| KINDS.iter().find(|kind| kind.name == name);
    named(word).or_else(|| named(suggest(word, names())?))
}

/// Reads one spec. If there are problems, the spec is approximate and serves only to find more.
pub fn read(tree: &Node) -> (Option<Spec>, Findings) {
    let mut findings = Findings::new(tree.at);
    let spec = match identify(tree) {
        _ if tree.is_null() => None,
        Ok(kind) => deserialize(tree, kind, &mut findings),
        Err(problem) => {
            findings.problems.push(problem);
            None
        }
    };
    (spec, findings)
}

/// Finds the tree's kind. A near miss passes, so that the rest is checked; the walk reports it.
fn identify(tree: &Node) -> Result<&'static Kind, Problem> {
    let kinds = || format!("the kinds are {}", listed(names(), "and"));
    let Some(entries) = tree.entries() else {
        let help = "a spec starts like `kind: Service`, with a space after the colon";
        return Err(Problem::new(tree.at, "expected a spec, which is a mapping", help));
    };
    let is_close = |entry: &&Entry| suggest(&entry.key, ["kind"]).is_some();
    let entry =
        entries.iter().find(|entry| entry.key == "kind").or_else(|| entries.iter().find(is_close));
    let Some((at, text)) = entry.and_then(|entry| Some((entry.value.at, entry.value.text()?)))
    else {
        return Err(Problem::new(tree.at, "this spec names no `kind`", kinds()));
    };
    // A stray line runs on into the value above it, and may be part of a secret.
    let word = text.split_whitespace().next().unwrap_or_default();
    meant(word).ok_or_else(|| Problem::new(at, format!("unknown kind {}", quoted(word)), kinds()))
}

/// The help for a misspelt kind that `identify` accepted.
pub fn misspelt(kind: &Kind) -> String {
    format!("{} The kinds are {}", did_you_mean(&kind.name), listed(names(), "and"))
}

fn deserialize(tree: &Node, kind: &Kind, findings: &mut Findings) -> Option<Spec> {
    let mut json = Walk { kind, findings }.value(tree, &kind.shape, &Trail::TOP);
    findings.outline.finish();
    fold_namespace(&mut json, findings);
    let spec = serde_json::from_value(json);
    // The schema is meant to be as strict as serde. Where it is not, still refuse the spec.
    if let Err(error) = &spec
        && findings.problems.is_empty()
    {
        let message =
            if kind.is_secret() { "not a valid Secret".into() } else { error.to_string() };
        findings.problems.push(Problem::new(tree.at, message, kind.shape.advice()));
    }
    spec.ok()
}

fn fold_namespace(json: &mut Json, findings: &mut Findings) -> Option<()> {
    let namespace = json.as_object_mut()?.remove("namespace")?;
    let namespace = namespace.as_str()?;
    let name = json.get_mut("name")?;
    match name.as_str()?.split_once('/') {
        None => *name = format!("{namespace}/{}", name.as_str()?).into(),
        Some((written, _)) if written == namespace || findings.made_up(&["namespace"]) => {}
        Some(_) => findings.problems.push(Problem::new(
            findings.outline.find(&["namespace"]),
            "`name` already has another namespace",
            "write the namespace in one place",
        )),
    }
    Some(())
}
