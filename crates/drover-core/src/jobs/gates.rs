//! Asks a service's own `ok_to_stop` command before planned work stops an instance.

use std::time::Duration;

use drover_model::{Answer, HostName, InstanceId, Part, Service, ServiceName, Span};
use serde_json::json;

use super::calls::{Collected, account};
use super::hooks::{self, invocation};
use super::runner::JobContext;
use crate::protocol::Grant;

const GATE_TIMEOUT: Span = Span::seconds(30);
const GATE_PAUSE: Duration = Duration::from_secs(2);

/// Runs the service's `ok_to_stop` command, and returns its verdict once there is one.
pub fn ok_to_stop(
    work: &mut JobContext<'_, '_>,
    spec: &Service,
    id: &InstanceId,
    grant: &Grant,
) -> Option<Result<(), String>> {
    let (Some(command), topic) = (&spec.ok_to_stop, format!("gate {}", spec.name)) else {
        return Some(Ok(()));
    };
    let pause = format!("pause {}", spec.name);
    match work.collect(&topic) {
        // Discard an answer that is about another grant, or is too old to trust.
        Collected::Over(call, _)
            if call.invocation.env.get("DROVER_EPOCH") != Some(&grant.epoch.to_string())
                || work.has_lasted(&topic, call.serial.0, GATE_TIMEOUT.0 + GATE_PAUSE) => {}
        Collected::Over(_, Answer::Passed(_)) => return Some(Ok(())),
        Collected::Over(_, failed @ Answer::Failed(_)) => {
            let why = format!("ok_to_stop refuses {id} on {}: {}", grant.host, account(&failed));
            work.reset(&pause);
            work.hold_up(spec.name.as_str(), &why);
            return Some(Err(why));
        }
        Collected::Absent
            if !work.job.work.blocked.contains_key(spec.name.as_str())
                || work.has_lasted(&pause, 0, GATE_PAUSE) =>
        {
            let mut facts = hooks::facts(work);
            (facts["service"], facts["instance"], facts["epoch"]) =
                (json!(spec.name), json!(id.number), json!(grant.epoch));
            work.call(
                &topic,
                &grant.host,
                invocation(work.snapshot, command, GATE_TIMEOUT, &grant.host, facts),
            );
            work.since(&topic, work.txn.head.epoch.0);
        }
        _ => {}
    }
    None
}

/// The first service on the host whose `ok_to_stop` has not agreed, with any new refusal.
pub fn consult_services(
    work: &mut JobContext<'_, '_>,
    host: &HostName,
) -> Option<(ServiceName, Option<String>)> {
    let state = work.snapshot.state;
    for (id, grant) in
        state.grants_on(host).filter(|(id, grant)| id.part == Part::Main && grant.serves())
    {
        let spec =
            state.specs.own_service(&id.service).filter(|service| service.ok_to_stop.is_some());
        let Some(spec) = spec.filter(|_| !work.is_settled(&id.to_string())) else { continue };
        match ok_to_stop(work, spec, id, grant) {
            Some(Ok(())) => work.settle(id),
            other => return Some((spec.name.clone(), other.and_then(Result::err))),
        }
        work.unblock(spec.name.as_str());
    }
    None
}
