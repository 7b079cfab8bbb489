//! Lists the recorded incidents, one by one or in groups.

use drover_api::{IncidentQuery, Page, Within};
use drover_core::Inspector;
use drover_model::{Error, Incident, IncidentGroup, listed, word};
use jiff::Timestamp;

use super::reply::Reply;
use super::request::RequestContext;

/// Newest first. One that is open is counted until now.
fn chosen(
    request: &RequestContext,
) -> Result<impl Fn(&Inspector<'_>) -> Vec<Incident> + use<>, Error> {
    let (IncidentQuery { service, since, open }, within): (_, Within) =
        (request.query()?, request.query()?);
    let now = Timestamp::now();
    let is_chosen = move |incident: &&Incident| {
        let has_lasted_until = |since: Timestamp| {
            since.duration_since(incident.began).as_secs_f64() <= incident.seconds
        };
        within.has_service(&incident.service)
            && service.as_ref().is_none_or(|service| incident.service == *service)
            && (!incident.over || (!open && since.is_none_or(has_lasted_until)))
    };
    Ok(move |cluster: &Inspector<'_>| {
        let mut all = Vec::from_iter(cluster.incidents().all().rev().filter(&is_chosen).cloned());
        all.iter_mut().for_each(|incident| incident.count_until(now));
        all
    })
}

fn words(incident: &Incident) -> String {
    let Incident { service, host, origin, kind, .. } = incident;
    format!("{service} @{} {origin} {}", listed(host), word(kind))
}

pub async fn list(request: RequestContext) -> Reply {
    let page: Page = request.query()?;
    let chosen = chosen(&request)?;
    request.inspect(move |cluster| Ok(page.of(cluster.is_stale(), chosen(cluster), words))).await
}

pub async fn groups(request: RequestContext) -> Reply {
    let page: Page = request.query()?;
    let chosen = chosen(&request)?;
    let words = |group: &IncidentGroup| Vec::from_iter(group.incidents.iter().map(words)).join(" ");
    let query = move |cluster: &Inspector<'_>| {
        Ok(page.of(cluster.is_stale(), IncidentGroup::all(chosen(cluster)), words))
    };
    request.inspect(query).await
}
