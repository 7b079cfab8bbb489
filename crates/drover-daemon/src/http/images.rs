//! Asks a host's container engine about images.

use std::time::Duration;

use drover_api::{Call, ContainerImage, ContainerQuery, IMAGE_PULL, Image, ImageQuery, Tags};
use drover_host::{Images, Pulled};
use drover_model::{Error, ErrorKind, Failure};

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::local::LOOKING;

const INSPECTING: Duration = Duration::from_secs(10);
const SEARCHING: Duration = Duration::from_secs(30);
const PULLING: Duration = Duration::from_secs(600);

pub async fn pull(request: RequestContext, body: Body) -> Reply {
    let query: ImageQuery = parse(body)?;
    let call = Call::post(IMAGE_PULL, &query);
    if let Some(answer) = request.elsewhere(&query.host, &call, PULLING + LOOKING).await {
        return Ok(answer?.into());
    }
    let pulled = Images::new(query.engine, PULLING).pull(query.image).await;
    let Pulled { id, digest, is_local } = pulled.map_err(failed)?;
    reply(&Image { id, digest, local: is_local })
}

pub async fn running(request: RequestContext) -> Reply {
    let ContainerQuery { host, engine, service, number, resource, image } = request.query()?;
    if let Some(answer) = request.elsewhere(&host, &request.as_call(), INSPECTING + LOOKING).await {
        return Ok(answer?.into());
    }
    let site = request.api.local.drivers.site();
    let instance = service.instance(number);
    let found = Images::new(engine, INSPECTING).running(site, &instance, &resource, image).await;
    let (running, named) = found.map_err(failed)?;
    reply(&ContainerImage { running, named })
}

pub async fn tags(request: RequestContext) -> Reply {
    let ImageQuery { host, engine, image } = request.query()?;
    request.ensure_no_plain_agent().await?;
    if let Some(answer) = request.elsewhere(&host, &request.as_call(), SEARCHING + LOOKING).await {
        return Ok(answer?.into());
    }
    let images = Images::new(engine, SEARCHING);
    let local = images.local_tags(image.clone()).await.map_err(failed)?;
    reply(&match images.registry_tags(image).await {
        Ok(registry) => Tags { local, registry, unlisted: None },
        Err(why) => Tags { local, unlisted: Some(failed(why).message), ..Tags::default() },
    })
}

fn failed(failure: Failure) -> Error {
    ErrorKind::Failed.because(failure.with_last_line())
}
