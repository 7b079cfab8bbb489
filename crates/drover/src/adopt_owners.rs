//! Keeps `apply --adopt` from adopting a running resource that another service owns.

use std::collections::BTreeMap;

use drover_api::{Call, PROBE, Probed, Probing, Sought};
use drover_model::{Driver, Error, ErrorKind, HostName, Likeness, Resource, ServiceName};

use crate::Session;

/// No service has this name. A probe that finds a resource under it therefore ignores names.
const STRANGER: &str = "drover-probe/stranger";

/// By service, the resources that run on one host.
pub type Owned = BTreeMap<ServiceName, Vec<Resource>>;

/// Refuses resources that another service owns. `found` holds what the new services' probes found
/// on the host.
pub async fn ensure_unowned(
    session: &Session,
    host: &HostName,
    owned: &Owned,
    found: &[Sought],
) -> Result<(), Error> {
    for (index, copy) in found.iter().enumerate() {
        for resource in &copy.resources {
            // OCF resources without parameters can be told apart only by their names.
            let is_bare = matches!(&resource.driver, Driver::Ocf(ocf) if ocf.params.is_empty());
            let earlier = found[..index].iter().map(|new| (&new.service, &new.resources, is_bare));
            let others = owned.iter().map(|(name, resources)| (name, resources, false));
            let rivals = others.chain(earlier).flat_map(|(name, resources, goes_by_name)| {
                resources.iter().filter_map(move |other| match resource.likeness(other) {
                    Likeness::Distinct => None,
                    Likeness::Alike if goes_by_name => None,
                    likeness => Some((name, likeness)),
                })
            });
            let closest = rivals.max_by_key(|(_, likeness)| *likeness == Likeness::Same);
            let Some((owner, likeness)) = closest else { continue };
            if likeness == Likeness::Same || stranger_finds(session, host, copy, resource).await? {
                let service = &copy.service;
                let resource = &resource.name;
                let why = format!(
                    "{service} cannot be adopted, as what its resource {resource} finds on {host} belongs to {owner}"
                );
                let help = format!(
                    "nothing was changed; keep only one of the two, or point {resource} at its own copy"
                );
                return Err(ErrorKind::Refused.because(why).help(help));
            }
        }
    }
    Ok(())
}

async fn stranger_finds(
    session: &Session,
    host: &HostName,
    copy: &Sought,
    resource: &Resource,
) -> Result<bool, Error> {
    let mut resource = resource.clone();
    if let Driver::Ocf(ocf) = &mut resource.driver {
        ocf.instance = None;
    }
    let service = STRANGER.parse().expect("the name is well-formed");
    let sought = Sought { service, resources: vec![resource], secrets: copy.secrets.clone() };
    let probing = Probing { services: vec![sought], host: host.clone() };
    let answers: Vec<Probed> = session.client.call(&Call::post(PROBE, &probing)).await?;
    Ok(answers.iter().any(|answer| !answer.running.is_empty()))
}
