//! Checks of a resource against its service and the resources before it.

use crate::validate::{At, Report, TOP};
use crate::{Driver, Resource, ResourceName, ResourceRole, Service};

pub(in crate::validate) fn check_among(service: &Service, report: &mut Report) {
    for (within, index, resource) in service.every_resource() {
        locate(within, index, |at| check(service, resource, at, report));
    }
}

/// Calls `visit` with the place of a resource that `Service::every_resource` gave.
pub(in crate::validate) fn locate(within: Option<usize>, index: usize, visit: impl FnOnce(At)) {
    match within {
        Some(within) => visit(TOP.then(&"overrides").then(&within).then(&"resources").then(&index)),
        None => visit(TOP.then(&"resources").then(&index)),
    }
}

fn check(service: &Service, resource: &Resource, at: At, report: &mut Report) {
    if let Some(name) = &resource.inside {
        check_container(service, resource, name, at.then(&"inside"), report);
    }
    let key = resource.driver.key();
    resource.driver.kind().check_among(service, resource, at.then(&key), report);
}

pub(crate) fn check_container(
    service: &Service,
    user: &Resource,
    name: &ResourceName,
    at: At,
    report: &mut Report,
) {
    let mut earlier = service.resources.iter().take_while(|resource| resource.name != user.name);
    let found = earlier
        .find(|resource| resource.name == *name && matches!(resource.driver, Driver::Container(_)));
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
