//! Gives a service another name, in its own spec and in those that name it.
//!
//! Its hosts go on knowing it by its first name. So its processes, containers, logs, data paths and
//! passwords stay as they are, and nothing has to stop.

use crate::{Service, ServiceName, Spec, Specs};

impl Service {
    /// The name in its paths, its containers and its `DROVER_SERVICE`.
    pub fn name_on_hosts(&self) -> &ServiceName {
        self.original_name.as_ref().unwrap_or(&self.name)
    }

    pub fn renamed(&self, to: &ServiceName) -> Self {
        let original_name = Some(self.name_on_hosts().clone()).filter(|original| original != to);
        Self { name: to.clone(), original_name, ..self.clone() }
    }

    /// The other services that it names.
    fn named_services(&self) -> impl Iterator<Item = &ServiceName> {
        let rules = &self.placement;
        let lists = [
            &self.outlives,
            &self.children,
            &rules.requires,
            &rules.avoids,
            &rules.prefers,
            &rules.dislikes,
        ];
        self.parents().chain(lists.into_iter().flatten())
    }

    fn named_services_mut(&mut self) -> impl Iterator<Item = &mut ServiceName> {
        let rules = &mut *self.placement;
        let lists = [
            &mut self.outlives,
            &mut self.children,
            &mut rules.requires,
            &mut rules.avoids,
            &mut rules.prefers,
            &mut rules.dislikes,
        ];
        self.after.iter_mut().map(|after| &mut after.service).chain(lists.into_iter().flatten())
    }
}

impl Specs {
    /// The service that hosts know by this name.
    pub fn current_name<'a>(&'a self, on_hosts: &'a ServiceName) -> &'a ServiceName {
        self.renamed.get(on_hosts).unwrap_or(on_hosts)
    }

    pub fn name_on_hosts<'a>(&'a self, name: &'a ServiceName) -> &'a ServiceName {
        self.services.get(name).map_or(name, Service::name_on_hosts)
    }

    /// The other specs that name the service, as they are with its new name.
    pub fn following_rename(&self, from: &ServiceName, to: &ServiceName) -> Vec<Spec> {
        let follow = |name: &mut ServiceName| {
            if name == from {
                *name = to.clone();
            }
        };
        let services = self
            .services
            .values()
            .filter(|service| service.named_services().any(|name| name == from));
        let mut specs = Vec::from_iter(services.cloned().map(|mut service| {
            service.named_services_mut().for_each(follow);
            Spec::Service(service)
        }));
        for mut hook in self.hooks.values().filter(|hook| hook.services.contains(from)).cloned() {
            hook.services.iter_mut().for_each(follow);
            specs.push(Spec::Hook(hook));
        }
        let Some((from, to)) =
            from.as_str().parse().ok().zip(to.as_str().parse::<crate::MemberName>().ok())
        else {
            return specs;
        };
        for mut group in self.groups.values().filter(|group| group.members.contains(&from)).cloned()
        {
            group
                .members
                .iter_mut()
                .filter(|member| **member == from)
                .for_each(|member| *member = to.clone());
            specs.push(Spec::Group(group));
        }
        specs
    }
}
