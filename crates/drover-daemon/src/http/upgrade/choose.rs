//! Works out, from the specs alone, which services and containers an upgrade concerns.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::UpgradeGoal;
use drover_host::Reference;
use drover_model::{
    Container, Driver, Error, ErrorKind, Resource, Service, ServiceName, Specs, listed,
};

pub struct Choice<'a> {
    pub service: &'a Service,
    /// The new image for each image in the spec, before pinning. Empty without a target.
    pub targets: BTreeMap<String, String>,
}

pub fn container(resource: &Resource) -> Option<&Container> {
    if let Driver::Container(container) = &resource.driver { Some(container) } else { None }
}

pub fn containers(service: &Service) -> impl Iterator<Item = &Container> {
    service.every_resource().filter_map(|(.., resource)| container(resource))
}

pub fn origin(image: &str) -> &str {
    Reference::of(image).origin()
}

pub fn choose<'a>(specs: &'a Specs, goal: &UpgradeGoal) -> Result<Vec<Choice<'a>>, Error> {
    let mut services = named_or_all(specs, &goal.services)?;
    match (&goal.image, &goal.version) {
        _ if !goal.services.is_empty() => {}
        (Some(image), _) => {
            services.retain(|service| {
                containers(service).any(|container| origin(&container.image) == origin(image))
            });
        }
        (_, Some(_)) => ensure_one_repository("the services have", &services)?,
        _ => {}
    }
    if services.is_empty() && (goal.image.is_some() || goal.version.is_some()) {
        let of = goal.image.iter().map(|text| format!(" of {}", Reference::of(text).repository));
        return Err(ErrorKind::BadInput
            .because(format!("no service has a container{}", of.collect::<String>()))
            .help("`drover upgrade check` lists the containers; name a service to change its repository"));
    }
    let choice = |service| Ok(Choice { service, targets: targets(service, goal)? });
    services.into_iter().map(choice).collect()
}

/// The named services in that order, or else all services that have a container.
pub fn named_or_all<'a>(
    specs: &'a Specs,
    names: &[ServiceName],
) -> Result<Vec<&'a Service>, Error> {
    let has_container = |service: &Service| containers(service).next().is_some();
    if names.is_empty() {
        return Ok(dependencies_first(specs)
            .into_iter()
            .filter(|service| has_container(service))
            .collect());
    }
    let find = |name: &ServiceName| match specs.services.get(name) {
        Some(service) if has_container(service) => Ok(service),
        Some(_) => Err(ErrorKind::BadInput
            .because(format!("{name} has no container"))
            .help("change its spec with `drover apply`")),
        None => Err(Error::unknown(
            "service",
            name.as_str(),
            specs.services.keys().map(|service| service.as_str()),
        )),
    };
    let mut seen = BTreeSet::new();
    names.iter().filter(|service| seen.insert(*service)).map(find).collect()
}

fn dependencies_first(specs: &Specs) -> Vec<&Service> {
    let mut open: Vec<_> = specs.services.values().rev().map(|service| (service, false)).collect();
    let mut seen = BTreeSet::new();
    let mut sorted = Vec::new();
    while let Some((service, is_ready)) = open.pop() {
        if is_ready {
            sorted.push(service);
        } else if seen.insert(&service.name) {
            open.push((service, true));
            let parents = service.parents().chain(&service.placement.requires);
            open.extend(parents.filter_map(|service| Some((specs.services.get(service)?, false))));
        }
    }
    sorted
}

/// Refuses images from several repositories, as a bare tag means nothing across them.
fn ensure_one_repository(who_has: &str, services: &[&Service]) -> Result<(), Error> {
    let all = services.iter().flat_map(|service| containers(service));
    let origins: BTreeSet<_> = all.map(|container| origin(&container.image)).collect();
    if origins.len() <= 1 {
        return Ok(());
    }
    Err(ErrorKind::BadInput
        .because(format!("{who_has} images of several repositories: {}", listed(origins)))
        .help("say which with --image REPOSITORY:TAG"))
}

fn targets(service: &Service, goal: &UpgradeGoal) -> Result<BTreeMap<String, String>, Error> {
    let name = &service.name;
    let images = || containers(service).map(|container| &container.image);
    if let Some(new) = &goal.image {
        let mut old: Vec<_> = images().filter(|image| origin(image) == origin(new)).collect();
        // An override of a container is not a second one.
        let all = service.every_resource().filter(|(.., resource)| container(resource).is_some());
        if all.map(|(.., resource)| &resource.name).collect::<BTreeSet<_>>().len() == 1
            && old.is_empty()
        {
            old.extend(images());
        }
        if old.is_empty() {
            return Err(ErrorKind::BadInput
                .because(format!("{name} has several containers, and none of {}", origin(new)))
                .help("change the one that you mean with `drover apply`"));
        }
        return Ok(old.into_iter().map(|old| (old.clone(), new.clone())).collect());
    }
    let Some(tag) = &goal.version else { return Ok(BTreeMap::new()) };
    ensure_one_repository(&format!("{name} has"), &[service])?;
    let retagged = |old: &String| match Reference::of(old).repository {
        varying if varying.contains('{') => Err(ErrorKind::Refused
            .because(format!("the repository of {name} varies, so it has no one digest: {varying}"))
            .help("give a whole name with --image, or change the tag with `drover apply`")),
        repository => Ok((old.clone(), format!("{repository}:{tag}"))),
    };
    images().map(retagged).collect()
}
