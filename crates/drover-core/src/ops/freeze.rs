//! Plans a freeze or a thaw.

use drover_model::{Error, ErrorKind, Freeze, InstanceId, Scope, Step};

use super::plan::{LONGEST_REASON, Plan, find_host, find_instance, find_service};
use crate::snapshot::Snapshot;

pub fn freeze(
    snapshot: Snapshot<'_>,
    scope: &Scope,
    freeze: Option<Freeze>,
) -> Result<Plan, Error> {
    if freeze.as_ref().is_some_and(|freeze| freeze.why.len() > LONGEST_REASON) {
        return Err(
            ErrorKind::BadInput.because(format!("a reason has at most {LONGEST_REASON} bytes"))
        );
    }
    let subject = match scope {
        Scope::Cluster => String::new(),
        Scope::Host(host) => find_host(snapshot, host).map(|()| host.to_string())?,
        Scope::Service(service) | Scope::Instance(InstanceId { service, .. }) => {
            find_service(snapshot, service).map(|_| scope.to_string())?
        }
    };
    if let Scope::Instance(id) = scope
        && !snapshot.state.freezes.contains_key(scope)
    {
        find_instance(snapshot, id)?;
    }
    Ok(Plan {
        subject,
        steps: vec![Step::Freeze { scope: scope.clone(), freeze }],
        ..Plan::default()
    })
}
