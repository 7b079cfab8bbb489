//! `upgrade ls`: the tags on offer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use drover_api::{Call, IMAGE_TAGS, ImageQuery, Tags};
use drover_host::Reference;
use drover_model::{Error, HostState, Role, ServiceName, listed};
use serde::Serialize;

use super::choose::{containers, named_or_all, origin};
use super::survey::Survey;
use crate::out::{cell, table};
use crate::{Session, render, upgrade};

#[derive(Serialize)]
struct Version<'a> {
    repository: &'a str,
    tag: String,
    registry: bool,
    local: bool,
    /// The services whose specs name this tag.
    services: BTreeSet<&'a ServiceName>,
}

pub async fn versions(
    session: &Session,
    names: &[ServiceName],
    image: Option<String>,
) -> Result<(), Error> {
    let (specs, status) = upgrade::cluster(session).await?;
    let survey = Survey::new(session, &specs, &status);
    let services = named_or_all(&specs, names)?;
    let used: Vec<_> = services
        .iter()
        .flat_map(|service| containers(service).map(move |container| (*service, container)))
        .collect();
    let images: Vec<&String> = match &image {
        Some(image) => vec![image],
        None => used.iter().map(|entry| &entry.1.image).collect(),
    };
    let repositories: BTreeMap<_, _> =
        images.iter().map(|image| (origin(image), Reference::of(image).repository)).collect();
    let mut versions = Vec::new();
    for (&key, &repository) in &repositories {
        let users = || used.iter().filter(|entry| origin(&entry.1.image) == key);
        let (hosts, engine) = match users().next() {
            Some((service, container)) => (survey.hosts(service).await, container.engine),
            None => {
                let up = status
                    .hosts
                    .iter()
                    .filter(|host| host.state == HostState::Up && host.role != Role::Witness);
                (up.map(|host| host.name.clone()).collect(), None)
            }
        };
        let call =
            |host| Call::get(IMAGE_TAGS, &ImageQuery { host, engine, image: repository.into() });
        let Tags { local, registry, unlisted } =
            match survey.ask_any(&hosts, &format!("list {repository}"), call).await {
                Err(error) if repositories.len() > 1 => {
                    Tags { unlisted: Some(error.message), ..Tags::default() }
                }
                answer => answer?,
            };
        if let Some(why) = unlisted {
            let text = format!("the registry's tags of {repository} are missing: {why}");
            session.out.note(render::warning(&text));
        }
        let mut tags: Vec<_> = local.union(&registry).collect();
        tags.sort_by_cached_key(|tag| Reverse(newness(tag)));
        versions.extend(tags.into_iter().map(|tag| {
                let has_tag = |image| matches!(Reference::of(image), Reference { tag: its, digest, .. } if its.or(digest).unwrap_or("latest") == tag);
                Version {
                    repository,
                    tag: tag.clone(),
                    registry: registry.contains(tag),
                    local: local.contains(tag),
                    services: users().filter(|entry| has_tag(&entry.1.image)).map(|entry| &entry.0.name).collect(),
                }
            }));
    }
    let row = |version: &Version| {
        let places = [version.registry.then_some("registry"), version.local.then_some("local")];
        [
            cell(version.repository),
            cell(&version.tag),
            cell(listed(places.iter().flatten())),
            cell(listed(&version.services)),
        ]
    };
    session.out.show(&versions, || {
        table(["REPOSITORY", "TAG", "WHERE", "USED BY"], versions.iter().map(row))
    });
    Ok(())
}

/// Numbers count by value, `2.0-rc1` is older than `2.0`, and words like `latest` are oldest.
fn newness(tag: &str) -> impl Ord + use<> {
    let tag = tag.strip_prefix('v').unwrap_or(tag);
    let suffix = tag.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let natural = |text: &str| -> Vec<_> {
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (String::from_utf8_lossy(run).parse::<u128>().ok(), run.to_vec())).collect()
    };
    (natural(&tag[..tag.len() - suffix.len()]), suffix.is_empty(), natural(suffix))
}
