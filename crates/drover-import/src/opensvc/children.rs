//! A service's `children` stop before it. In Drover it is each child that says so, with `after`.

use std::collections::HashMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::ini::View;
use super::path;
use crate::{Draft, add_to, items, text};

pub struct Child {
    name: String,
    parent: String,
    file: String,
    line: usize,
}

impl Child {
    pub fn all_in(view: View, file: &str) -> Vec<Self> {
        let Some(top) = view.section("DEFAULT") else { return Vec::new() };
        let line = view.keyword(top, "children").map_or(top.line, |keyword| keyword.line);
        let child = |word: &str| {
            let name = path(view, word.split('@').next().unwrap_or(word));
            Self { name, parent: path(view, view.name), file: file.into(), line }
        };
        view.take(top, "children").unwrap_or_default().split_whitespace().map(child).collect()
    }
}

pub fn order(children: Vec<Child>, draft: &mut Draft) {
    let services = draft.documents.iter().enumerate().filter(|(_, spec)| spec["kind"] == "Service");
    let places: HashMap<_, _> =
        services.map(|(place, spec)| (text(&spec["name"]).to_owned(), place)).collect();
    let place_of = |name: &str| places.get(name.split('@').next()?).copied();
    let pair = |child: &Child| place_of(&child.name).zip(place_of(&child.parent));
    let afters = draft.documents.iter().enumerate().flat_map(|(place, spec)| {
        items(&spec["after"]).filter_map(move |parent| Some((place, place_of(text(parent))?)))
    });
    let edges = afters.chain(children.iter().filter_map(pair));
    let graph = DiGraph::<(), ()>::from_edges(
        edges.map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))),
    );
    let circles = kosaraju_scc(&graph).into_iter().enumerate();
    let circles: HashMap<_, _> = circles
        .flat_map(|(number, nodes)| nodes.into_iter().map(move |node| (node.index(), number)))
        .collect();
    for child in &children {
        let Child { name, parent, file, line } = child;
        draft.file = file.clone();
        match pair(child) {
            None => draft.note(*line, format!("{name} is not among the files; give it `after: [{parent}]`, so that it stops first")),
            Some((own, other)) if circles[&own] == circles[&other] => {
                draft.note(*line, format!("{name} does not stop before {parent}, as each would wait for the other"));
            }
            Some((own, other)) => {
                let after = &mut draft.documents[own]["after"];
                if items(after).all(|entry| place_of(text(entry)) != Some(other)) {
                    add_to(after, parent);
                }
            }
        }
    }
}
