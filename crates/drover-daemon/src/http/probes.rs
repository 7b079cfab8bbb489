//! Looks on one host for services that Drover does not know yet, for `apply --adopt`.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use drover_api::{Call, PROBE};
use drover_host::Drivers;
use drover_model::{
    Action, Driver, Epoch, Error, HostName, InstanceId, Outcome, Part, Probed, Probing,
    ResourceRole, Sought, Task,
};

use super::reply::{Body, Reply, parse, reply};
use super::request::RequestContext;
use crate::local::LOOKING;

/// A host, and the names of the OCF resources that it is looking for.
type Search = (HostName, Vec<String>);

/// The searches that are under way. An OCF agent that finds a primary writes its replicas'
/// attributes.
#[derive(Default)]
pub struct Searches(Mutex<Vec<Weak<Search>>>);

impl Searches {
    /// Registers a search, which lasts for as long as the result is held.
    fn begin(&self, probing: &Probing) -> Arc<Search> {
        let names = probing.services.iter().flat_map(|Sought { service, resources, .. }| {
            let ocf = resources.iter().filter(|resource| matches!(resource.driver, Driver::Ocf(_)));
            ocf.map(|resource| resource.agent_name(service, 0))
        });
        let search = Arc::new((probing.host.clone(), names.collect()));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|search| search.strong_count() > 0);
        all.push(Arc::downgrade(&search));
        search
    }

    pub fn on(&self, host: &HostName) -> Vec<String> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let searches = all.iter().filter_map(Weak::upgrade).filter(|search| search.0 == *host);
        searches.flat_map(|search| search.1.clone()).collect()
    }
}

pub async fn probe(request: RequestContext, body: Body) -> Reply {
    let probing: Probing = parse(body)?;
    let local = &request.api.local;
    // The leader must know of the search, as it authorises that host's writes meanwhile.
    if probing.host != local.host.peer.name {
        let call = Call::post(PROBE, &probing);
        if let Some(answer) = local.ask_leader(&call, request.hops, time_for(&probing)).await {
            return Ok(answer?.into());
        }
    }
    reply(&search(&request, &probing).await?)
}

/// Has the host look for the services, and registers the search here meanwhile.
pub async fn search(request: &RequestContext, probing: &Probing) -> Result<Vec<Probed>, Error> {
    let _search = request.api.adoptions.begin(probing);
    let look_here = async {
        let mut found = Vec::new();
        for sought in &probing.services {
            found.push(look_for(&request.api.local.drivers, sought.clone()).await);
        }
        Ok(found)
    };
    request.ask_host(&probing.host, &Call::post(PROBE, probing), time_for(probing), look_here).await
}

fn time_for(probing: &Probing) -> Duration {
    let resources = probing.services.iter().flat_map(|sought| &sought.resources);
    resources.fold(LOOKING, |sum, resource| sum.saturating_add(resource.check.timeout.0 * 2))
}

async fn look_for(drivers: &Drivers, Sought { service, resources, secrets }: Sought) -> Probed {
    let mut found = Probed { service, running: Vec::new(), promoted: false, doubt: None };
    for resource in resources {
        let task = |part| Task {
            action: Action::Probe,
            instance: InstanceId { part, ..found.service.instance(0) },
            epoch: Epoch::default(),
            resource: resource.clone(),
            secrets: secrets.clone(),
            around: Default::default(),
        };
        let is_promoted = resource.role == ResourceRole::Promotable
            && drivers.perform(&task(Part::Primary)).await == Outcome::Up;
        let outcome =
            if is_promoted { Outcome::Up } else { drivers.perform(&task(Part::Main)).await };
        found.promoted |= is_promoted;
        match outcome {
            Outcome::Up | Outcome::Ran(_) | Outcome::Reported { .. } => {
                found.running.push(resource.name)
            }
            Outcome::Down(_) | Outcome::Uncopied(_) | Outcome::DemotedAt(_) => {}
            Outcome::Failed(why) => {
                found.doubt = Some(format!("{}: {}", resource.name, why.with_last_line()))
            }
        }
    }
    found
}
