//! `apply --adopt`: finds where the files' new services already run, and assigns them those hosts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use drover_api::{Call, PROBE, Probed, Probing, SNAPSHOT, Sought};
use drover_model::{
    Driver, Error, ErrorKind, Finding, HostName, HostState, Operation, Orchestrate, Resource, Role,
    Service, ServiceName, Spec, Specs, Status, Topology, Whereabouts, listed,
};

use crate::adopt_owners::{self, Owned};
use crate::args::How;
use crate::out::Failure;
use crate::{Session, change, fan_out, files};
use drover_core::schedule::placement;

/// By host, what was found of one service.
type Copies = Vec<(HostName, Probed)>;

fn refusal(why: String, remedy: &str) -> Error {
    ErrorKind::Refused.because(why).help(format!("nothing was changed; {remedy}"))
}

pub async fn adopt(session: &Session, paths: &[PathBuf], how: How) -> Result<(), Failure> {
    let mut loaded = files::load(paths)?;
    let mut specs = std::mem::take(&mut loaded.specs);
    let allocations =
        drover_core::allocations_in(session.current(&Call::get(SNAPSHOT, &())).await?);
    allocations.host_names().respell_specs(&mut specs)?;
    let mut after = allocations.specs().clone();
    specs.iter().for_each(|spec| after.insert(spec.clone()));
    let validation_errors = after.validation_errors();
    if !validation_errors.is_empty() {
        return Err(files::locate(&loaded, Error::invalid(validation_errors).into()));
    }
    let mut allowed = placement::allowed_under(&allocations, after.clone());
    allowed.retain(|name, _| {
        !allocations.specs().services.contains_key(name) && after.own_service(name).is_some()
    });
    allowed.keys().try_for_each(|name| ensure_findable(&after.services[name]))?;
    let mut copies = find_copies(session, &after, &allowed).await?;
    let mut idle = Vec::new();
    for spec in &mut specs {
        let Spec::Service(service) = spec else { continue };
        service.status = whereabouts(service, copies.remove(&service.name).unwrap_or_default())?;
        match &service.status {
            Some(it) => {
                session.out.note(format!("{} runs on {}.", service.name, listed(&it.hosts)))
            }
            None if allowed.contains_key(&service.name) => {
                session.out.note(format!("{} runs nowhere.", service.name))
            }
            None => {}
        }
        // Unless it is `ha` or exclusive, an adopted service stays idle until it is started.
        let is_whole = service
            .status
            .as_ref()
            .is_some_and(|whereabouts| whereabouts.hosts.len() >= service.target() as usize);
        if is_whole
            && service.orchestrate != Orchestrate::Ha
            && !service.is_exclusive()
            && !how.dry_run
        {
            idle.push(service.name.clone());
        }
    }
    change::change(session, Operation::Apply { specs }, how.clone())
        .await
        .map_err(|failure| files::locate(&loaded, failure))?;
    for service in idle {
        change::submit(session, Operation::Start { service }, &How { key: None, ..how.clone() })
            .await?;
    }
    Ok(())
}

async fn find_copies(
    session: &Session,
    specs: &Specs,
    allowed: &BTreeMap<ServiceName, Vec<HostName>>,
) -> Result<BTreeMap<ServiceName, Copies>, Error> {
    let status = session.current_status().await?;
    let mut asked = BTreeMap::<HostName, Vec<Sought>>::new();
    for member in status.hosts.iter().filter(|host| host.state != HostState::Fenced) {
        // A second copy of an exclusive service is as bad on any other host.
        let is_asked = |name, hosts: &[HostName]| {
            hosts.contains(&member.name)
                || (specs.services[name].is_exclusive() && member.role != Role::Witness)
        };
        for name in
            allowed.iter().filter(|(name, hosts)| is_asked(*name, hosts)).map(|entry| entry.0)
        {
            let address = member.addresses.first().copied();
            let mut resources =
                specs.render(&specs.services[name], &name.instance(0), &member.name, address);
            resources.retain(|resource| resource.exists_outside() && !resource.standby);
            let secrets = specs.reveal(resources.iter().flat_map(Resource::secrets));
            asked.entry(member.name.clone()).or_default().push(Sought {
                service: name.clone(),
                resources,
                secrets,
            });
        }
    }
    let hosts: Vec<_> = asked.keys().cloned().collect();
    let question = |host| Call::post(PROBE, &Probing { services: asked[&host].clone(), host });
    let mut copies = BTreeMap::<_, Copies>::new();
    for (host, answer) in fan_out::fan_out::<Vec<Probed>>(session, &hosts, question).await {
        let unheard = |why: Error| {
            refusal(format!("cannot tell what runs on {host}: {why}"), "bring it back, or fence it")
        };
        let mut claimed = Vec::new();
        for found in answer.map_err(unheard)? {
            if !allowed[&found.service].contains(&host) {
                // A partial match on that host, such as a mount point, may well belong to another
                // service.
                let is_whole = |sought: &Sought| {
                    sought.service == found.service && sought.resources.len() == found.running.len()
                };
                if !found.running.is_empty() && asked[&host].iter().any(is_whole) {
                    let why = format!(
                        "{} runs on {host}, which its placement does not allow",
                        found.service
                    );
                    return Err(refusal(why, "allow that host, or stop that copy"));
                }
            } else if let Some(doubt) = &found.doubt {
                let why = format!("cannot tell whether {} runs on {host}; {doubt}", found.service);
                return Err(refusal(
                    why,
                    "mend that resource there, or keep the service off that host",
                ));
            } else if !found.running.is_empty() {
                let sought = asked[&host].iter().find(|sought| sought.service == found.service);
                claimed.extend(sought.cloned().map(|mut sought| {
                    sought.resources.retain(|resource| found.running.contains(&resource.name));
                    sought
                }));
                copies.entry(found.service.clone()).or_default().push((host.clone(), found));
            }
        }
        adopt_owners::ensure_unowned(session, &host, &owned_on(specs, &status, &host), &claimed)
            .await?;
    }
    Ok(copies)
}

fn owned_on(specs: &Specs, status: &Status, host: &HostName) -> Owned {
    let member = status.hosts.iter().find(|member| member.name == *host);
    let address = member.and_then(|member| member.addresses.first().copied());
    let mut owned = Owned::new();
    for service in &status.services {
        let Some(spec) = specs.services.get(&service.name) else { continue };
        let here = service.instances.iter().filter(|instance| instance.host.as_ref() == Some(host));
        for instance in here.filter(|instance| instance.epoch.is_some()) {
            let resources = specs.render(spec, &spec.name.instance(instance.number), host, address);
            owned.entry(service.name.clone()).or_default().extend(resources);
        }
    }
    owned
}

/// Refuses a service with a resource that no probe can find, as Drover would start a second copy
/// beside the one that runs.
fn ensure_findable(service: &Service) -> Result<(), Error> {
    let is_hidden = |resource: &&Resource| {
        let is_lasting = !matches!(resource.driver, Driver::Task(_) | Driver::Sync(_));
        is_lasting && !resource.disabled && !resource.exists_outside()
    };
    match service.every_resource().map(|(.., resource)| resource).find(is_hidden) {
        None => Ok(()),
        Some(it) => Err(refusal(
            format!(
                "{} cannot be adopted, as no probe can find a running copy of its resource {}",
                service.name, it.name
            ),
            "stop that resource, and apply this service without --adopt",
        )),
    }
}

fn whereabouts(service: &Service, mut copies: Copies) -> Result<Option<Whereabouts>, Error> {
    copies.sort_by_key(|(_, probed)| !probed.promoted);
    let name = &service.name;
    let promoted = copies.iter().filter(|(_, probed)| probed.promoted).count();
    let hosts: Vec<_> = copies.into_iter().map(|(host, _)| host).collect();
    if service.disabled && !hosts.is_empty() {
        let why =
            format!("{name} runs on {}, but is disabled, so Drover would stop it", listed(&hosts));
        return Err(refusal(why, "remove `disabled`, or stop it by hand"));
    } else if promoted > 1 {
        let why = format!("{name} is promoted more than once: on {}", listed(&hosts[..promoted]));
        return Err(refusal(why, "demote all but one by hand"));
    } else if service.topology != Topology::Span && hosts.len() > service.target() as usize {
        let times =
            if hosts.len() == 2 { "twice".into() } else { format!("{} times", hosts.len()) };
        let remedy = format!("its spec allows {}, so stop the others by hand", service.target());
        return Err(refusal(format!("{name} runs {times}: on {}", listed(&hosts)), &remedy));
    }
    let found = Some(if promoted == 1 { Finding::Promoted } else { Finding::Running });
    Ok((!hosts.is_empty()).then(|| Whereabouts { hosts, found, ..Whereabouts::default() }))
}
