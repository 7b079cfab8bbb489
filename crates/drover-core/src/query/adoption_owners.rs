//! Keeps `apply --adopt` from adopting a running resource that another service owns.

use std::collections::BTreeMap;

use drover_model::{Driver, Error, HostName, Likeness, Probing, Resource, ServiceName, Sought};

use crate::ops::refused;

/// No service has this name. A probe that finds a resource under it therefore ignores names.
const STRANGER: &str = "drover-probe/stranger";

/// By service, the resources that run on one host.
pub type Owned = BTreeMap<ServiceName, Vec<Resource>>;

/// A running resource that is like one of another service. It is that very one if a probe under a
/// stranger's name finds it too.
pub struct Contest {
    pub probing: Probing,
    /// The answer to the adoption if the probe finds the resource.
    pub refusal: Error,
}

/// Refuses resources that another service owns, and returns those that it may own. `found` holds
/// what the new services' probes found on the host.
pub fn contests(host: &HostName, owned: &Owned, found: &[Sought]) -> Result<Vec<Contest>, Error> {
    let mut contests = Vec::new();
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
            let refusal = belongs_to(owner, host, copy, resource);
            if likeness == Likeness::Same {
                return Err(refusal);
            }
            contests.push(Contest { probing: as_stranger(host, copy, resource), refusal });
        }
    }
    Ok(contests)
}

fn belongs_to(owner: &ServiceName, host: &HostName, copy: &Sought, resource: &Resource) -> Error {
    let service = &copy.service;
    let resource = &resource.name;
    let why = format!(
        "{service} cannot be adopted, as what its resource {resource} finds on {host} belongs to {owner}"
    );
    refused(why).help(format!(
        "nothing was changed; keep only one of the two, or point {resource} at its own copy"
    ))
}

fn as_stranger(host: &HostName, copy: &Sought, resource: &Resource) -> Probing {
    let mut resource = resource.clone();
    if let Driver::Ocf(ocf) = &mut resource.driver {
        ocf.instance = None;
    }
    let service = STRANGER.parse().expect("the name is well-formed");
    let sought = Sought { service, resources: vec![resource], secrets: copy.secrets.clone() };
    Probing { services: vec![sought], host: host.clone() }
}
