//! Plans giving one replica a fresh copy of the primary's data.

use drover_model::{Ask, Error, HostName, Part, Step};

use super::plan::{Plan, find_host, refused};
use super::services::Target;

pub fn reseed(target: Target<'_>, host: &HostName) -> Result<Plan, Error> {
    let Target { snapshot, spec } = target;
    let state = snapshot.state;
    let service = &spec.name;
    find_host(snapshot, host)?;
    target.ensure_wanted()?;
    let Some(resource) = spec.positioned_resource().filter(|resource| resource.can_be_seeded())
    else {
        return Err(refused(format!("{service} has no way to seed a copy"))
            .help("that needs a `postgres` resource, or one with `commands.seed`"));
    };
    let Some(primary) = state.primary_of(service).filter(|grant| snapshot.serves(grant)) else {
        return Err(refused(format!("{service} has no primary to copy from"))
            .help(format!("nothing was changed; see `drover why {service}`")));
    };
    if primary.host == *host {
        return Err(refused(format!("{host} has the primary of {service}"))
            .help(format!("nothing was changed; run `drover move {service}` first")));
    }
    let is_heard = snapshot.detector.hears(host, snapshot.now);
    let Some((id, grant)) = state.grant_at(service, Part::Main, host).filter(|_| is_heard) else {
        return Err(refused(format!("no copy of {service} runs on {host}")).help(format!(
            "if it cannot start there, move its data away and run `drover clear {service}`"
        )));
    };
    let others = state.grants_of(service).map(|(_, other)| other);
    let others = others.filter(|other| ![host, &primary.host].contains(&&other.host));
    if snapshot.serves(grant)
        && others.filter(|other| snapshot.serves(other)).count() < spec.acks() as usize
    {
        return Err(refused(format!("commits of {service} would wait until {host} is done"))
            .help("nothing was changed; add a replica first, or lower `synchronous`"));
    }
    let ask = target.request(Some(id.number), Ask::Reseed(resource.name.clone()));
    Ok(target.quietly([ask, Step::AwaitReturn { services: vec![service.clone()] }]))
}
