//! Asks a host's container engine about images.

use std::time::Duration;

use drover_api::{
    Call, ContainerImage, ContainerQuery, IMAGE_PULL, IMAGE_RUNNING, IMAGE_TAGS, Image, ImageQuery,
    Tags,
};
use drover_host::{Images, Pulled};
use drover_model::{Error, ErrorKind, Failure};

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::local::LOOKING;

const INSPECTING: Duration = Duration::from_secs(10);
const SEARCHING: Duration = Duration::from_secs(30);
const PULLING: Duration = Duration::from_secs(600);

pub async fn pull(request: RequestContext, body: Body) -> Reply {
    reply(&pull_image(&request, parse(body)?).await?)
}

pub async fn running(request: RequestContext) -> Reply {
    reply(&running_image(&request, request.query()?).await?)
}

pub async fn tags(request: RequestContext) -> Reply {
    let query = request.query()?;
    request.ensure_no_plain_agent().await?;
    reply(&list_tags(&request, query).await?)
}

pub async fn pull_image(request: &RequestContext, query: ImageQuery) -> Result<Image, Error> {
    let call = Call::post(IMAGE_PULL, &query);
    let ImageQuery { host, engine, image } = query;
    let pull_here = async {
        let pulled = Images::new(engine, PULLING).pull(image).await;
        let Pulled { id, digest, is_local } = pulled.map_err(failed)?;
        Ok(Image { id, digest, local: is_local })
    };
    request.ask_host(&host, &call, PULLING + LOOKING, pull_here).await
}

pub async fn running_image(
    request: &RequestContext,
    query: ContainerQuery,
) -> Result<ContainerImage, Error> {
    let call = Call::get(IMAGE_RUNNING, &query);
    let ContainerQuery { host, engine, service, number, resource, image } = query;
    let inspect_here = async {
        let site = request.api.local.drivers.site();
        let instance = request.api.local.instance_on_host(&service, number).await?;
        let found =
            Images::new(engine, INSPECTING).running(site, &instance, &resource, image).await;
        let (running, named) = found.map_err(failed)?;
        Ok(ContainerImage { running, named })
    };
    request.ask_host(&host, &call, INSPECTING + LOOKING, inspect_here).await
}

pub async fn list_tags(request: &RequestContext, query: ImageQuery) -> Result<Tags, Error> {
    let call = Call::get(IMAGE_TAGS, &query);
    let ImageQuery { host, engine, image } = query;
    let list_here = async {
        let images = Images::new(engine, SEARCHING);
        let local = images.local_tags(image.clone()).await.map_err(failed)?;
        Ok(match images.registry_tags(image).await {
            Ok(registry) => Tags { local, registry, unlisted: None },
            Err(why) => Tags { local, unlisted: Some(failed(why).message), ..Tags::default() },
        })
    };
    request.ask_host(&host, &call, SEARCHING + LOOKING, list_here).await
}

fn failed(failure: Failure) -> Error {
    ErrorKind::Failed.because(failure.with_last_line())
}
