//! Asks the hosts which image each name resolves to, and which image each instance runs.
//!
//! Invariant: each name is resolved once, so all services get the same image even if its tag moves.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{ContainerImage, ContainerQuery, Image, ImageComparison, ImageQuery, ImageState};
use drover_host::Reference;
use drover_model::{
    Container, Driver, Engine, Epoch, Error, ErrorKind, HostName, HostState, InstanceStatus,
    Reimaging, Service, Specs, Status, Why,
};

use super::choose::{Choice, container, containers};
use crate::http::fan_out::fan_out;
use crate::http::images::{pull_image, running_image};
use crate::http::request::RequestContext;

const MOST_HOSTS_TRIED: usize = 3;

pub struct Survey<'a> {
    request: &'a RequestContext,
    specs: &'a Specs,
    status: &'a Status,
    resolved: BTreeMap<String, Image>,
    pub warnings: Vec<String>,
}

/// One container of one instance.
pub struct Row {
    pub comparison: ImageComparison,
    /// False for a container that the target leaves alone.
    pub is_concerned: bool,
    epoch: Option<Epoch>,
    engine: Option<Engine>,
}

/// The answer of the first host that has one, or else the first failure.
pub async fn ask_any<T, F: Future<Output = Result<T, Error>>>(
    hosts: &[HostName],
    what: &str,
    ask: impl Fn(HostName) -> F,
) -> Result<T, Error> {
    let mut first = None;
    for host in hosts.iter().take(MOST_HOSTS_TRIED) {
        match ask(host.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => {
                let error = error.kind.because(format!("cannot {what} on {host}: {error}"));
                let help =
                    "nothing was changed; check the name, and that the host's engine can pull it";
                first.get_or_insert(error.help(help));
            }
        }
    }
    Err(first.unwrap_or_else(|| {
        ErrorKind::Refused
            .because(format!("cannot {what}: no host that may run it is up"))
            .help("`drover status` shows the hosts")
    }))
}

impl<'a> Survey<'a> {
    pub fn new(request: &'a RequestContext, specs: &'a Specs, status: &'a Status) -> Self {
        Self { request, specs, status, resolved: BTreeMap::new(), warnings: Vec::new() }
    }

    fn instances(&self, service: &Service) -> &'a [InstanceStatus] {
        let found = self.status.services.iter().find(|other| other.name == service.name);
        found.map_or(&[], |service| &service.instances)
    }

    fn is_up(&self, host: &HostName) -> bool {
        self.status.hosts.iter().any(|other| other.name == *host && other.state == HostState::Up)
    }

    /// The hosts that are up and run the service, and then those that may.
    pub async fn hosts(&self, service: &Service) -> Vec<HostName> {
        let name = service.name.clone();
        let why = self.request.read_as_leader(move |cluster| cluster.why(&name)).await;
        let fits = why.ok().and_then(Result::ok).map_or(Vec::new(), |why: Why| why.hosts);
        let others = fits
            .into_iter()
            .filter(|host_fit| host_fit.refusals.is_empty())
            .map(|host_fit| host_fit.host);
        let own = self.instances(service).iter().filter_map(|instance| instance.host.clone());
        let mut seen = BTreeSet::new();
        own.chain(others).filter(|host| self.is_up(host) && seen.insert(host.clone())).collect()
    }

    async fn resolve(
        &mut self,
        service: &Service,
        engine: Option<Engine>,
        image: &str,
    ) -> Result<Image, Error> {
        if let Some(known) = self.resolved.get(image) {
            return Ok(known.clone());
        }
        let request = self.request;
        let pull = |host| pull_image(request, ImageQuery { host, engine, image: image.into() });
        let hosts = self.hosts(service).await;
        let found = ask_any(&hosts, &format!("get {image}"), pull).await?;
        self.resolved.insert(image.to_owned(), found.clone());
        Ok(found)
    }

    /// A row for each of the service's containers, with the image name that it should run.
    fn rows(&self, Choice { service, targets }: &Choice<'_>) -> Vec<Row> {
        let mut aimed = (*service).clone();
        let overrides = aimed.overrides.iter_mut().flat_map(|entry| &mut entry.resources);
        for resource in aimed.resources.iter_mut().chain(overrides) {
            if let Driver::Container(container) = &mut resource.driver
                && let Some(new) = targets.get(&container.image)
            {
                container.image = new.clone();
            }
        }
        let mut rows = Vec::new();
        for InstanceStatus { number, host, epoch, .. } in self.instances(service) {
            let render = |host: &HostName| {
                let known = self.status.hosts.iter().find(|other| other.name == *host);
                let address = known.and_then(|host| host.addresses.first().copied());
                self.specs.render(&aimed, &service.name.instance(*number), host, address)
            };
            for resource in host.as_ref().map_or_else(|| aimed.resources.to_vec(), render) {
                let Some(Container { image, engine, .. }) = container(&resource) else { continue };
                let comparison = ImageComparison {
                    service: service.name.clone(),
                    instance: *number,
                    host: host.clone(),
                    resource: resource.name.clone(),
                    state: ImageState::Stopped,
                    image: image.clone(),
                    running: None,
                    wanted: None,
                    reason: String::new(),
                };
                let is_concerned = targets.is_empty() || targets.values().any(|new| new == image);
                rows.push(Row { comparison, is_concerned, epoch: *epoch, engine: *engine });
            }
        }
        rows
    }

    /// Fills in the image that the container runs, and the one that its name stands for there.
    async fn inspect(&self, Row { comparison, epoch, engine, .. }: &mut Row) {
        let Some(host) = comparison.host.clone().filter(|_| epoch.is_some()) else { return };
        if !self.is_up(&host) {
            comparison.state = ImageState::Unknown;
            comparison.reason = format!("{host} is not up");
            return;
        }
        let query = ContainerQuery {
            host,
            engine: *engine,
            service: comparison.service.clone(),
            number: comparison.instance,
            resource: comparison.resource.clone(),
            image: comparison.image.clone(),
        };
        match running_image(self.request, query).await {
            Ok(ContainerImage { running, named }) => {
                comparison.running = running;
                comparison.wanted = named;
            }
            Err(error) => {
                comparison.state = ImageState::Unknown;
                comparison.reason = error.message;
            }
        }
    }

    pub async fn compare(&mut self, choice: &Choice<'_>) -> Result<Vec<Row>, Error> {
        let mut rows = self.rows(choice);
        let calls = rows.iter_mut().map(|row| self.inspect(row)).collect();
        fan_out(calls).await;
        let mut failed = BTreeMap::new();
        for Row { comparison, is_concerned, engine, .. } in &mut rows {
            if comparison.running.is_none() {
                continue;
            }
            if *is_concerned && !failed.contains_key(&comparison.image) {
                match self.resolve(choice.service, *engine, &comparison.image).await {
                    Ok(image) => comparison.wanted = Some(image.id),
                    Err(error) if !choice.targets.is_empty() => return Err(error),
                    Err(error) => drop(failed.insert(comparison.image.clone(), error.message)),
                }
            }
            comparison.state = match failed.get(&comparison.image) {
                Some(why) => {
                    comparison.wanted = None;
                    comparison.reason = why.clone();
                    ImageState::Unknown
                }
                None if comparison.running == comparison.wanted => ImageState::Current,
                None => ImageState::Outdated,
            };
        }
        Ok(rows)
    }

    /// Pins the service's new images to digests, and returns its part of the upgrade job.
    pub async fn pin(&mut self, choice: &Choice<'_>) -> Result<Reimaging, Error> {
        let service = choice.service;
        let mut images = BTreeMap::new();
        let containers: Vec<_> = containers(service).collect();
        for Container { image: old, engine, .. } in containers {
            let Some(new) = choice.targets.get(old) else { continue };
            let Image { digest, local, .. } = self.resolve(service, *engine, new).await?;
            let digest = digest.ok_or_else(|| {
                ErrorKind::Refused
                    .because(format!("cannot pin {new}: the engine knows no digest for it"))
                    .help(
                        "nothing was changed; push it to a registry, or set it with `drover apply`",
                    )
            })?;
            let name = if Reference::of(new).digest.is_some() {
                new.clone()
            } else {
                format!("{new}@{digest}")
            };
            if local {
                self.ensure_present(service, *engine, &name).await?;
            }
            images.insert(old.clone(), name);
        }
        let rows = self.compare(choice).await?;
        for Row { comparison, .. } in &rows {
            if let ImageComparison { state: ImageState::Unknown, instance, reason, .. } = comparison
            {
                let name = &service.name;
                self.warnings
                    .push(format!("instance {instance} of {name} counts as outdated: {reason}"));
            }
        }
        // The job renames all of an instance's images, so the containers beside it count too.
        let instances =
            rows.chunk_by(|one, next| one.comparison.instance == next.comparison.instance);
        let current = instances
            .filter(|rows| rows.iter().all(|row| row.comparison.state == ImageState::Current));
        let current = current.filter_map(|rows| rows.first()?.epoch).collect();
        Ok(Reimaging { service: service.name.clone(), images, current })
    }

    /// Checks that the service's hosts have a local image. No host can fetch one, so a host that
    /// lacks it would stop an instance for nothing.
    async fn ensure_present(
        &self,
        service: &Service,
        engine: Option<Engine>,
        image: &str,
    ) -> Result<(), Error> {
        let hosts = self.instances(service).iter().filter_map(|instance| instance.host.clone());
        let hosts: BTreeSet<_> = hosts.filter(|host| self.is_up(host)).collect();
        for host in hosts {
            let query = ImageQuery { host: host.clone(), engine, image: image.into() };
            pull_image(self.request, query).await.map_err(|error| {
                ErrorKind::Refused
                    .because(format!(
                        "{image} is in no registry, and {host} cannot find it: {error}"
                    ))
                    .help("nothing was changed; load it on each host, or push it to a registry")
            })?;
        }
        Ok(())
    }
}
