//! Looks on one host for services that Drover does not know yet, for `apply --adopt`.

use drover_api::{Call, PROBE, Probed, Probing, Sought};
use drover_host::Drivers;
use drover_model::{Action, Epoch, InstanceId, Outcome, Part, ResourceRole, Task};

use super::relay::LOOKING;
use super::{Asked, Body, Reply, parse, reply};

pub async fn probe(asked: Asked, body: Body) -> Reply {
    let probing: Probing = parse(body)?;
    let resources = probing.services.iter().flat_map(|it| &it.resources);
    let limit = resources.fold(LOOKING, |sum, it| sum.saturating_add(it.check.timeout.0 * 2));
    if let Some(answer) = asked.elsewhere(&probing.host, &Call::post(PROBE, &probing), limit).await
    {
        return Ok(answer?.into());
    }
    let mut found = Vec::new();
    for sought in probing.services {
        found.push(look_for(&asked.app.drivers, sought).await);
    }
    reply(&found)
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
            Outcome::Up | Outcome::Ran(_) => found.running.push(resource.name),
            Outcome::Down(_) | Outcome::Uncopied(_) => {}
            Outcome::Failed(why) => {
                found.doubt = Some(format!("{}: {}", resource.name, why.with_last_line()))
            }
        }
    }
    found
}
