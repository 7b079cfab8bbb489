//! Asks the hosts which image each name resolves to, and which image each instance runs.
//!
//! Invariant: each name is resolved once, so all services get the same image even if its tag moves.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{
    Call, ContainerImage, ContainerQuery, IMAGE_PULL, IMAGE_RUNNING, Image, ImageQuery,
    ServiceQuery, WHY,
};
use drover_host::Reference;
use drover_model::{
    Container, Driver, Engine, Epoch, Error, ErrorKind, HostName, HostState, InstanceStatus,
    Reimaging, ResourceName, Service, ServiceName, Specs, Status, Why,
};
use serde::Serialize;
use tokio::task::JoinSet;

use super::choose::{Choice, container, containers};
use crate::{Session, render};

const MOST_AT_ONCE: usize = 32;
const MOST_HOSTS_TRIED: usize = 3;

pub struct Survey<'a> {
    session: &'a Session,
    specs: &'a Specs,
    status: &'a Status,
    resolved: BTreeMap<String, Image>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Current,
    Outdated,
    Stopped,
    Unknown,
}

/// One container of one instance.
#[derive(Serialize)]
pub struct Row {
    pub service: ServiceName,
    pub instance: u32,
    pub host: Option<HostName>,
    pub resource: ResourceName,
    pub state: Standing,
    /// The image name that the container is compared with.
    pub image: String,
    pub running: Option<String>,
    pub wanted: Option<String>,
    pub reason: String,
    /// False for a container that the target leaves alone.
    #[serde(skip)]
    pub is_concerned: bool,
    #[serde(skip)]
    epoch: Option<Epoch>,
    #[serde(skip)]
    engine: Option<Engine>,
}

impl<'a> Survey<'a> {
    pub fn new(session: &'a Session, specs: &'a Specs, status: &'a Status) -> Self {
        Self { session, specs, status, resolved: BTreeMap::new() }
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
        let call = Call::get(WHY, &ServiceQuery { service: service.name.clone() });
        let fits = self.session.client.call::<Why>(&call).await.map_or(Vec::new(), |why| why.hosts);
        let others = fits
            .into_iter()
            .filter(|host_fit| host_fit.refusals.is_empty())
            .map(|host_fit| host_fit.host);
        let own = self.instances(service).iter().filter_map(|instance| instance.host.clone());
        let mut seen = BTreeSet::new();
        own.chain(others).filter(|host| self.is_up(host) && seen.insert(host.clone())).collect()
    }

    /// The answer of the first host that has one, or else the first failure.
    pub async fn ask_any<T: serde::de::DeserializeOwned>(
        &self,
        hosts: &[HostName],
        what: &str,
        call: impl Fn(HostName) -> Call,
    ) -> Result<T, Error> {
        let mut first = None;
        for host in hosts.iter().take(MOST_HOSTS_TRIED) {
            match self.session.client.call(&call(host.clone())).await {
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    let error = error.kind.because(format!("cannot {what} on {host}: {error}"));
                    first.get_or_insert(error.help("nothing was changed; check the name, and that the host's engine can pull it"));
                }
            }
        }
        Err(first.unwrap_or_else(|| {
            ErrorKind::Refused
                .because(format!("cannot {what}: no host that may run it is up"))
                .help("`drover status` shows the hosts")
        }))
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
        let pull = |host| Call::post(IMAGE_PULL, &ImageQuery { host, engine, image: image.into() });
        let hosts = self.hosts(service).await;
        let found: Image = self.ask_any(&hosts, &format!("get {image}"), pull).await?;
        self.resolved.insert(image.to_owned(), found.clone());
        Ok(found)
    }

    /// A row for each of the service's containers: the image that it runs, and the one that its
    /// image name resolves to on its host.
    async fn inspect(&self, Choice { service, targets }: &Choice<'_>) -> Vec<Row> {
        let mut aimed = (*service).clone();
        let overrides = aimed.overrides.iter_mut().flat_map(|entry| &mut entry.resources);
        for resource in aimed.resources.iter_mut().chain(overrides) {
            if let Driver::Container(it) = &mut resource.driver {
                it.image = targets.get(&it.image).unwrap_or(&it.image).clone();
            }
        }
        let mut rows = Vec::new();
        for InstanceStatus { number, host, epoch, .. } in self.instances(service) {
            let render = |host: &HostName| {
                let known = self.status.hosts.iter().find(|other| other.name == *host);
                let address = known.and_then(|host| host.addresses.first().copied());
                self.specs.render(&aimed, &service.name.instance(*number), host, address)
            };
            for resource in host.as_ref().map_or_else(|| aimed.resources.clone(), render) {
                let Some(Container { image, engine, .. }) = container(&resource) else { continue };
                rows.push(Row {
                    service: service.name.clone(),
                    instance: *number,
                    host: host.clone(),
                    resource: resource.name.clone(),
                    state: Standing::Stopped,
                    image: image.clone(),
                    running: None,
                    wanted: None,
                    reason: String::new(),
                    is_concerned: targets.is_empty()
                        || targets.values().any(|value| value == image),
                    epoch: *epoch,
                    engine: *engine,
                });
            }
        }
        for rows in rows.chunks_mut(MOST_AT_ONCE) {
            let mut calls = JoinSet::new();
            for (index, row) in rows.iter_mut().enumerate().filter(|entry| entry.1.epoch.is_some())
            {
                let Some(host) = row.host.clone() else { continue };
                if !self.is_up(&host) {
                    row.state = Standing::Unknown;
                    row.reason = format!("{host} is not up");
                    continue;
                }
                let query = ContainerQuery {
                    host,
                    engine: row.engine,
                    service: row.service.clone(),
                    number: row.instance,
                    resource: row.resource.clone(),
                    image: row.image.clone(),
                };
                let client = self.session.client.clone();
                let call = Call::get(IMAGE_RUNNING, &query);
                calls.spawn(async move { (index, client.call(&call).await) });
            }
            for (index, answer) in calls.join_all().await {
                let row = &mut rows[index];
                match answer {
                    Ok(ContainerImage { running, named }) => {
                        row.running = running;
                        row.wanted = named;
                    }
                    Err(error) => {
                        row.state = Standing::Unknown;
                        row.reason = error.message;
                    }
                }
            }
        }
        rows
    }

    pub async fn compare(&mut self, choice: &Choice<'_>) -> Result<Vec<Row>, Error> {
        let mut rows = self.inspect(choice).await;
        let mut failed = BTreeMap::new();
        for row in rows.iter_mut().filter(|row| row.running.is_some()) {
            if row.is_concerned && !failed.contains_key(&row.image) {
                match self.resolve(choice.service, row.engine, &row.image).await {
                    Ok(image) => row.wanted = Some(image.id),
                    Err(error) if !choice.targets.is_empty() => return Err(error),
                    Err(error) => drop(failed.insert(row.image.clone(), error.message)),
                }
            }
            row.state = match failed.get(&row.image) {
                Some(why) => {
                    row.wanted = None;
                    row.reason = why.clone();
                    Standing::Unknown
                }
                None if row.running == row.wanted => Standing::Current,
                None => Standing::Outdated,
            };
        }
        Ok(rows)
    }

    /// Pins the service's new images to digests, and returns its part of the upgrade job.
    pub async fn pin(&mut self, choice: &Choice<'_>) -> Result<Reimaging, Error> {
        let service = choice.service;
        let mut images = BTreeMap::new();
        for Container { image: old, engine, .. } in containers(service) {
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
        for Row { service, instance, reason, .. } in
            rows.iter().filter(|row| row.state == Standing::Unknown)
        {
            self.session.out.note(render::warning(&format!(
                "instance {instance} of {service} counts as outdated: {reason}"
            )));
        }
        // The job renames all of an instance's images, so the containers beside it count too.
        let instances = rows.chunk_by(|one, next| one.instance == next.instance);
        let current =
            instances.filter(|rows| rows.iter().all(|row| row.state == Standing::Current));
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
        for host in hosts.filter(|host| self.is_up(host)).collect::<BTreeSet<_>>() {
            let query = ImageQuery { host: host.clone(), engine, image: image.into() };
            self.session.client.call::<Image>(&Call::post(IMAGE_PULL, &query)).await.map_err(
                |error| {
                    ErrorKind::Refused
                        .because(format!(
                            "{image} is in no registry, and {host} cannot find it: {error}"
                        ))
                        .help("nothing was changed; load it on each host, or push it to a registry")
                },
            )?;
        }
        Ok(())
    }
}
