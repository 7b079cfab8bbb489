//! Refuses a change that a host running an older Drover could not read.

use drover_model::{
    Ask, Bookkeeping, Cluster, Discovery, Driver, Error, FenceMethod, Host, Operation, Resource,
    Service, Spec, Submission, is_default, listed,
};

use super::plan::refused;
use crate::protocol::Member;
use crate::snapshot::Snapshot;

pub fn ensure_readable(snapshot: Snapshot<'_>, submission: &Submission) -> Result<(), Error> {
    if !needs_format_4(submission) {
        return Ok(());
    }
    // A lost host would come back, not know its instance under the new name, and start a second.
    let is_rename = matches!(submission.operation, Operation::Rename { .. });
    let is_older = |(host, member): &(_, &Member)| {
        let heard = snapshot.detector.sessions.get(*host).filter(|session| session.has_reported());
        heard.map_or(member.format, |session| session.format) < 4
            && **host != snapshot.detector.me
            && (is_rename || !snapshot.detector.lost.contains(*host))
    };
    match listed(snapshot.state.hosts().filter(is_older).map(|(host, _)| host)) {
        older if older.is_empty() => Ok(()),
        older => Err(refused(format!(
            "these hosts run an older Drover, which could not read this change: {older}"
        ))
        .help("replace the program there and restart their daemons; no service is disturbed")),
    }
}

fn needs_format_4(Submission { operation, options, .. }: &Submission) -> bool {
    let is_new = match operation {
        Operation::Apply { ownership: Some(_), .. }
        | Operation::Planner(Bookkeeping::Inventory(_))
        | Operation::Rename { .. }
        | Operation::Snapshot { .. }
        | Operation::StartToInspect { .. }
        | Operation::RestartInstance { .. }
        | Operation::Resource { ask: Ask::Run(_), .. } => true,
        Operation::Apply { specs, .. } | Operation::Planner(Bookkeeping::Reserve { specs, .. }) => {
            specs.iter().any(is_new_spec)
        }
        _ => false,
    };
    is_new || options.is_deferred() || options.lock_timeout.is_some()
}

fn is_new_spec(spec: &Spec) -> bool {
    match spec {
        Spec::Service(service) => is_new_service(service),
        Spec::Cluster(cluster) => is_new_cluster(cluster),
        Spec::Host(host) => is_new_host(host),
        Spec::Pool(pool) => pool.drbd.is_some() || !pool.location.is_empty(),
        _ => false,
    }
}

fn is_new_host(host: &Host) -> bool {
    let mut devices = host.fence.iter().flat_map(FenceMethod::devices);
    !host.checks.is_empty()
        || !is_default(&host.initial_attributes)
        || devices.any(|device| !device.location.is_empty())
}

fn is_new_cluster(cluster: &Cluster) -> bool {
    cluster.discovery != Discovery::default()
        || !cluster.checks.is_empty()
        || !cluster.maintenance_windows.is_empty()
        || cluster.keep_incidents.is_some()
        || cluster.oidc.is_some()
}

fn is_new_service(service: &Service) -> bool {
    service.endpoint.is_some()
        || service.original_name.is_some()
        || service.description.is_some()
        || service.strict
        || service.survive.is_some()
        || service.max_downtime.is_some()
        || service.machine.as_ref().is_some_and(|machine| machine.id.is_some())
        || service.placement.rule.is_some()
        || service.placement.primary_rule.is_some()
        || !service.maintenance_windows.is_empty()
        || service.every_resource().any(|(.., resource)| is_new_resource(resource))
}

fn is_new_resource(resource: &Resource) -> bool {
    resource.reports_position()
        || resource.check.is_https()
        || matches!(&resource.driver, Driver::Ocf(ocf) if ocf.promote)
        || matches!(&resource.driver, Driver::Task(task) if task.time_zone.is_some())
        || resource.files.iter().any(|file| file.validate.is_some() || file.is_template())
}
