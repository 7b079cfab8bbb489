//! Checks of a resource against its service and the resources before it.

use crate::flaw::{At, Report, TOP};
use crate::{Driver, Mirror, Resource, ResourceName, ResourceRole, Service, Takeover, Topology};

pub(in crate::flaw) fn check_among(service: &Service, report: &mut Report) {
    for (within, index, resource) in service.every_resource() {
        locate(within, index, |at| check(service, resource, at, report));
    }
}

/// Calls `visit` with the place of a resource that `Service::every_resource` gave.
pub(in crate::flaw) fn locate(within: Option<usize>, index: usize, visit: impl FnOnce(At)) {
    match within {
        Some(within) => visit(TOP.then(&"overrides").then(&within).then(&"resources").then(&index)),
        None => visit(TOP.then(&"resources").then(&index)),
    }
}

fn check(service: &Service, resource: &Resource, at: At, report: &mut Report) {
    if let Some(name) = &resource.inside {
        check_container(service, resource, name, at.then(&"inside"), report);
    }
    match &resource.driver {
        Driver::Container(container) => {
            if let Some(name) = &container.network_of {
                let at = at.then(&"container");
                check_container(service, resource, name, at.then(&"network_of"), report);
            }
        }
        Driver::Sync(mirror) => check_mirror(service, resource, mirror, at.then(&"sync"), report),
        _ => {}
    }
}

fn check_container(
    service: &Service,
    user: &Resource,
    name: &ResourceName,
    at: At,
    report: &mut Report,
) {
    let mut earlier = service.resources.iter().take_while(|it| it.name != user.name);
    let found = earlier.find(|it| it.name == *name && matches!(it.driver, Driver::Container(_)));
    let Some(container) = found else {
        let message = format!("no container resource `{name}` comes before this one");
        return report.add(at, message, "list the container first");
    };
    if (container.disabled && !user.disabled)
        || container.standby != user.standby
        || (container.role == ResourceRole::Primary && user.role != ResourceRole::Primary)
    {
        let message = format!("`{name}` does not run wherever this resource does");
        report.add(at, message, "give both the same `disabled`, `standby` and `role`");
    }
}

fn check_mirror(
    service: &Service,
    resource: &Resource,
    mirror: &Mirror,
    at: At,
    report: &mut Report,
) {
    if !has_one_source(service, resource, mirror) {
        let help = "use a failover service without `takeover: lease` or `standby`; \
                    with several replicas, put {instance} in the path";
        report.add(at, "two hosts could copy this folder over each other", help);
    }
    // The primary's peers are replicas, which have their mounts.
    let mut passing = service.resources.iter().filter(|it| {
        !it.standby
            && !it.disabled
            && (it.role, resource.role) != (ResourceRole::Replica, ResourceRole::Primary)
    });
    let holds_it = |mount| mirror.path.as_ref().is_some_and(|path| path.starts_with(mount));
    let holder = passing.find(|it| match &it.driver {
        Driver::Volume(volume) => holds_it(&volume.mount),
        Driver::Filesystem(filesystem) => holds_it(&filesystem.mount),
        _ => false,
    });
    if let Some(Resource { name, .. }) = holder {
        let message =
            format!("the other hosts do not have `{name}` mounted, so their copy would be lost");
        let help = format!("give `{name}` `standby: true`, or copy a folder volume with `volume`");
        report.add(at.then(&"path"), message, help);
    }
}

fn has_one_source(service: &Service, resource: &Resource, mirror: &Mirror) -> bool {
    let is_numbered =
        mirror.path.as_ref().is_none_or(|path| path.to_string_lossy().contains("{instance}"));
    let is_single = match service.topology {
        Topology::Failover => service.target() <= 1 || is_numbered,
        Topology::Promotable => resource.role == ResourceRole::Primary && mirror.volume.is_none(),
        Topology::Flex | Topology::Span => false,
    };
    is_single && service.takeover == Takeover::Fence && !resource.standby
}
