//! Lists the tags on offer for the services' images.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drover_api::{ImageQuery, ImageVersion, ImageVersions, Tags};
use drover_host::Reference;
use drover_model::{
    Container, Error, HostName, HostState, Role, Service, ServiceName, Specs, Status,
};

use super::choose::{containers, named_or_all, origin};
use super::survey::{Survey, ask_any};
use crate::http::images::list_tags;
use crate::http::request::RequestContext;

struct Repository<'a> {
    name: &'a str,
    users: Vec<(&'a Service, &'a Container)>,
}

/// Lists the tags of this image's repository, or else of those that the services use.
pub async fn list(
    request: &RequestContext,
    specs: &Specs,
    status: &Status,
    services: &[ServiceName],
    image: Option<&str>,
) -> Result<ImageVersions, Error> {
    let survey = Survey::new(request, specs, status);
    let repositories = repositories(&named_or_all(specs, services)?, image);
    let mut listing = ImageVersions::default();
    for repository in &repositories {
        let (hosts, engine) = match repository.users.first() {
            Some((service, container)) => (survey.hosts(service).await, container.engine),
            None => (workers(status), None),
        };
        let name = repository.name;
        let ask = |host| list_tags(request, ImageQuery { host, engine, image: name.into() });
        let tags = match ask_any(&hosts, &format!("list {name}"), ask).await {
            Err(error) if repositories.len() > 1 => {
                Tags { unlisted: Some(error.message), ..Tags::default() }
            }
            answer => answer?,
        };
        if let Some(why) = &tags.unlisted {
            listing.warnings.push(format!("the registry's tags of {name} are missing: {why}"));
        }
        listing.versions.extend(versions(repository, &tags));
    }
    Ok(listing)
}

fn repositories<'a>(services: &[&'a Service], only: Option<&'a str>) -> Vec<Repository<'a>> {
    let unused =
        |image: &'a str| Repository { name: Reference::of(image).repository, users: Vec::new() };
    let mut by_origin: BTreeMap<_, _> =
        only.map(|image| (origin(image), unused(image))).into_iter().collect();
    for &service in services {
        for container in containers(service) {
            let image = container.image.as_str();
            if only.is_none_or(|only| origin(only) == origin(image)) {
                let repository = by_origin.entry(origin(image)).or_insert_with(|| unused(image));
                repository.users.push((service, container));
            }
        }
    }
    by_origin.into_values().collect()
}

/// The hosts that are up and may have a container engine.
fn workers(status: &Status) -> Vec<HostName> {
    let up = status.hosts.iter().filter(|host| host.state == HostState::Up);
    up.filter(|host| host.role != Role::Witness).map(|host| host.name.clone()).collect()
}

fn versions(repository: &Repository<'_>, Tags { local, registry, .. }: &Tags) -> Vec<ImageVersion> {
    let mut tags: Vec<_> = local.union(registry).collect();
    tags.sort_by_cached_key(|tag| Reverse(newness(tag)));
    let version = |tag: &String| {
        let users = repository.users.iter().filter(|(_, container)| {
            let reference = Reference::of(&container.image);
            reference.tag.or(reference.digest).unwrap_or("latest") == tag
        });
        ImageVersion {
            repository: repository.name.to_owned(),
            tag: tag.clone(),
            registry: registry.contains(tag),
            local: local.contains(tag),
            services: users.map(|(service, _)| service.name.clone()).collect(),
        }
    };
    tags.into_iter().map(version).collect()
}

/// Numbers count by value, `2.0-rc1` is older than `2.0`, and words like `latest` are oldest.
fn newness(tag: &str) -> impl Ord + use<> {
    let tag = tag.strip_prefix('v').unwrap_or(tag);
    let suffix = tag.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let natural = |text: &str| -> Vec<_> {
        let runs =
            text.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
        runs.map(|run| (String::from_utf8_lossy(run).parse::<u128>().ok(), run.to_vec())).collect()
    };
    (natural(&tag[..tag.len() - suffix.len()]), suffix.is_empty(), natural(suffix))
}
