//! Keeps image upgrades from overtaking each other.
//!
//! An upgrade names the images that it replaces. One that was worked out before another had
//! replaced them would change nothing, and seem to succeed.

use drover_model::{Driver, Error, Job, OperationKind, Reimaging, Service};

use super::plan::refused;

/// Refuses a new upgrade while one of these jobs is an upgrade that has not ended.
pub fn ensure_no_upgrade<'a>(mut jobs: impl Iterator<Item = &'a Job>) -> Result<(), Error> {
    match jobs.find(|job| {
        job.operation == OperationKind::Upgrade && !job.dry_run && !job.state.has_ended()
    }) {
        Some(job) => Err(refused(format!("{} has not ended", job.title()))
            .help("wait for it, or end it with `drover upgrade stop`")),
        None => Ok(()),
    }
}

/// Refuses to upgrade a service that has neither an old image nor, as on a retry, a new one.
pub fn ensure_applicable(service: &Service, asked: &Reimaging) -> Result<(), Error> {
    let is_named =
        |image: &String| asked.images.iter().any(|(old, new)| old == image || new == image);
    let has_image = service.every_resource().any(|(.., resource)| {
        matches!(&resource.driver, Driver::Container(container) if is_named(&container.image))
    });
    if has_image || asked.images.is_empty() {
        return Ok(());
    }
    Err(refused(format!("{} has none of the images that this upgrade replaces", service.name))
        .help("nothing was changed; if its spec has changed meanwhile, start the upgrade anew"))
}
