//! Decides which hosts an adoption probes for its new services, and what their answers mean.
//!
//! Invariant: a host that is asked and does not answer for every service refuses the adoption.

use std::collections::BTreeMap;

use drover_model::{
    Driver, Error, FoundService, HostName, HostState, HostStatus, Probed, Probing, Resource, Role,
    Service, ServiceName, Sought, Spec, Specs, Status, Topology, listed,
};

use super::adoption_owners::{Contest, Owned, contests};
use crate::ops::refused_whole;
use crate::schedule::{Allocations, placement};

pub struct AdoptionSurvey {
    /// The specs as they would be after the apply.
    specs: Specs,
    status: Status,
    /// The new services in the order given, each with the hosts that its placement allows.
    new_services: Vec<(ServiceName, Vec<HostName>)>,
}

/// What one host was found to run.
pub struct HostVerdict {
    pub copies: Vec<Probed>,
    /// The copies count only if none of these further probes finds anything.
    pub contests: Vec<Contest>,
}

impl AdoptionSurvey {
    /// The allocations and the status must be the leader's, and of the same moment.
    pub fn new(
        allocations: &Allocations,
        status: Status,
        mut given: Vec<Spec>,
    ) -> Result<Self, Error> {
        allocations.host_names().respell_specs(&mut given)?;
        let stored = allocations.specs();
        let mut specs = stored.clone();
        given.iter().for_each(|spec| specs.insert(spec.clone()));
        let mut validation_errors: Vec<_> =
            given.iter().flat_map(Spec::validation_errors).collect();
        validation_errors.extend(specs.validation_errors());
        if !validation_errors.is_empty() {
            return Err(Error::invalid(validation_errors));
        }
        let mut allowed = placement::allowed_under(allocations, specs.clone());
        let mut new_services = Vec::new();
        for spec in &given {
            if let Spec::Service(service @ Service { name, machine: None, .. }) = spec
                && !stored.services.contains_key(name)
                && let Some(hosts) = allowed.remove(name)
            {
                ensure_findable(service)?;
                new_services.push((name.clone(), hosts));
            }
        }
        Ok(Self { specs, status, new_services })
    }

    /// The hosts that could be running something.
    pub fn hosts(&self) -> Vec<HostStatus> {
        self.status.hosts.iter().filter(|host| host.state != HostState::Fenced).cloned().collect()
    }

    /// What to look for on the host, if anything.
    pub fn probing(&self, host: &HostStatus) -> Option<Probing> {
        let address = host.addresses.first().copied();
        let mut services = Vec::new();
        for (name, allowed) in &self.new_services {
            let Some(service) = self.specs.services.get(name) else { continue };
            // A second copy of an exclusive service is as bad on any other host.
            if allowed.contains(&host.name)
                || (service.is_exclusive() && host.role != Role::Witness)
            {
                let mut resources =
                    self.specs.render(service, &name.instance(0), &host.name, address);
                resources.retain(|resource| resource.exists_outside() && !resource.standby);
                let secrets = self.specs.reveal(resources.iter().flat_map(Resource::secrets));
                services.push(Sought { service: name.clone(), resources, secrets });
            }
        }
        services.sort_by(|one, other| one.service.cmp(&other.service));
        (!services.is_empty()).then(|| Probing { host: host.name.clone(), services })
    }

    pub fn judge(
        &self,
        probing: Probing,
        answer: Result<Vec<Probed>, Error>,
    ) -> Result<HostVerdict, Error> {
        let host = &probing.host;
        let unheard = |why: String| {
            refused_whole(
                format!("cannot tell what runs on {host}: {why}"),
                "bring it back, or fence it",
            )
        };
        let answers = answer.map_err(|error| unheard(error.message))?.into_iter();
        let mut answers: BTreeMap<_, _> =
            answers.map(|found| (found.service.clone(), found)).collect();
        let allowed: BTreeMap<_, _> =
            self.new_services.iter().map(|(name, hosts)| (name, hosts.contains(host))).collect();
        let mut copies = Vec::new();
        let mut claimed = Vec::new();
        for mut sought in probing.services {
            let name = &sought.service;
            let found = answers
                .remove(name)
                .ok_or_else(|| unheard(format!("it says nothing of {name}")))?;
            if allowed.get(name) != Some(&true) {
                // A partial match on that host, such as a mount point, may well belong to another
                // service.
                if !found.running.is_empty() && found.running.len() == sought.resources.len() {
                    let why = format!("{name} runs on {host}, which its placement does not allow");
                    return Err(refused_whole(why, "allow that host, or stop that copy"));
                }
            } else if let Some(doubt) = &found.doubt {
                let why = format!("cannot tell whether {name} runs on {host}; {doubt}");
                let remedy = "mend that resource there, or keep the service off that host";
                return Err(refused_whole(why, remedy));
            } else if !found.running.is_empty() {
                sought.resources.retain(|resource| found.running.contains(&resource.name));
                claimed.push(sought);
                copies.push(found);
            }
        }
        let owned = if claimed.is_empty() { Owned::new() } else { self.owned_on(host) };
        Ok(HostVerdict { copies, contests: contests(host, &owned, &claimed)? })
    }

    /// Says where each new service runs, given the copies on every host.
    pub fn conclude(
        &self,
        copies: &BTreeMap<HostName, Vec<Probed>>,
    ) -> Result<Vec<FoundService>, Error> {
        let mut by_service = BTreeMap::<_, Vec<_>>::new();
        for (host, found_here) in copies {
            for found in found_here {
                by_service.entry(&found.service).or_default().push((host, found));
            }
        }
        let services =
            self.new_services.iter().filter_map(|(name, _)| self.specs.services.get(name));
        services
            .map(|service| locate(service, by_service.remove(&service.name).unwrap_or_default()))
            .collect()
    }

    fn owned_on(&self, host: &HostName) -> Owned {
        let Self { specs, status, .. } = self;
        let member = status.hosts.iter().find(|member| member.name == *host);
        let address = member.and_then(|member| member.addresses.first().copied());
        let mut owned = Owned::new();
        for service in &status.services {
            let Some(spec) = specs.services.get(&service.name) else { continue };
            let here =
                service.instances.iter().filter(|instance| instance.host.as_ref() == Some(host));
            for instance in here.filter(|instance| instance.epoch.is_some()) {
                let resources =
                    specs.render(spec, &spec.name.instance(instance.number), host, address);
                owned.entry(service.name.clone()).or_default().extend(resources);
            }
        }
        owned
    }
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
        Some(resource) => Err(refused_whole(
            format!(
                "{} cannot be adopted, as no probe can find a running copy of its resource {}",
                service.name, resource.name
            ),
            "stop that resource, and apply this service without --adopt",
        )),
    }
}

/// Refuses copies that the service's spec does not allow.
fn locate(service: &Service, mut copies: Vec<(&HostName, &Probed)>) -> Result<FoundService, Error> {
    copies.sort_by_key(|(_, probed)| !probed.promoted);
    let name = &service.name;
    let promoted = copies.iter().filter(|(_, probed)| probed.promoted).count();
    let hosts: Vec<_> = copies.into_iter().map(|(host, _)| host.clone()).collect();
    if service.disabled && !hosts.is_empty() {
        let why =
            format!("{name} runs on {}, but is disabled, so Drover would stop it", listed(&hosts));
        return Err(refused_whole(why, "remove `disabled`, or stop it by hand"));
    } else if promoted > 1 {
        let why = format!("{name} is promoted more than once: on {}", listed(&hosts[..promoted]));
        return Err(refused_whole(why, "demote all but one by hand"));
    } else if service.topology != Topology::Span && hosts.len() > service.target() as usize {
        let times =
            if hosts.len() == 2 { "twice".into() } else { format!("{} times", hosts.len()) };
        let remedy = format!("its spec allows {}, so stop the others by hand", service.target());
        return Err(refused_whole(format!("{name} runs {times}: on {}", listed(&hosts)), &remedy));
    }
    Ok(FoundService { service: name.clone(), hosts, promoted: promoted == 1 })
}
