//! Plans a change of one attribute of a host.

use std::collections::BTreeMap;

use drover_model::{Attributes, Error, ErrorKind, HostName, Lifetime, Operation, Submission};

use super::plan::find_host;
use crate::commit::{FULL_BYTES, size_of};
use crate::protocol::HostAttributes;
use crate::snapshot::Snapshot;

/// Returns the host attributes that the submission has yet to write, if any.
pub fn revised<'a>(
    snapshot: Snapshot<'_>,
    submission: &'a Submission,
) -> Result<Option<(&'a HostName, HostAttributes)>, Error> {
    let Operation::Attribute { host, lifetime, name, value } = &submission.operation else {
        return Ok(None);
    };
    find_host(snapshot, host)?;
    if !Attributes::is_usable(name, value.as_deref().unwrap_or_default()) {
        let error = ErrorKind::BadInput.because("that is no usable attribute");
        return Err(error.help(Attributes::LIMITS));
    } else if snapshot
        .state
        .attributes
        .get(host)
        .is_some_and(|host_attributes| host_attributes.written_by == submission.key)
    {
        return Ok(None);
    }
    let mut host_attributes =
        HostAttributes { written_by: submission.key.clone(), ..snapshot.host_attributes(host) };
    let values = match lifetime {
        Lifetime::Forever => &mut host_attributes.attributes.forever,
        Lifetime::Reboot if snapshot.detector.lost.contains(host) => &mut BTreeMap::new(),
        Lifetime::Reboot => &mut host_attributes.attributes.reboot,
    };
    match value {
        Some(value) => values.insert(name.clone(), value.clone()),
        None => values.remove(name),
    };
    if size_of(&host_attributes) > FULL_BYTES {
        return Err(ErrorKind::Refused
            .because(format!("the attributes of {host} would exceed {} KiB", FULL_BYTES >> 10))
            .help("remove some with `drover attribute unset`"));
    }
    Ok(Some((host, host_attributes)))
}
