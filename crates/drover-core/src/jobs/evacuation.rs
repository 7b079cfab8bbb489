//! Moves a service off a host that is sick or no longer meets its `where`, if a better one can take it.
//!
//! Hosts notice a fault that they share at different times. So a move is made only once it has been
//! called for without a break for a while. That time is counted in memory, and a new leader restarts it.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{
    EventKind, HostCheck, HostName, InstanceId, Operation, QueueState, Role, ServiceName,
};
use serde::{Deserialize, Serialize};

use super::new_job::{self, may_submit_for};
use crate::commit::TxnBuilder;
use crate::protocol::{Grant, Moment, Revision};
use crate::reconcile::{ServiceContext, decide, primary};
use crate::schedule::Drawback;
use crate::state::ClusterState;

/// The wait before leaving a host that does not meet a `where`.
const RULE_DELAY: Duration = Duration::from_secs(10);
/// How often a move that is not yet due is reconsidered, as other hosts' changes wake no service.
const LOOKS: u32 = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evacuation {
    watched: BTreeMap<ServiceName, Watch>,
    /// The sickness of the healthiest host, as of a revision.
    least_sickness: Option<(Revision, usize)>,
}

/// A service that runs on a host with a drawback.
#[derive(Clone, Serialize, Deserialize)]
struct Watch {
    /// The instance that could move, and its host. It is absent while no better host can take one.
    leaver: Option<(InstanceId, HostName)>,
    due: Moment,
    next_look: Moment,
    /// This doubles with each job that leaves the instance where it is.
    delay: Duration,
}

impl Evacuation {
    /// Submits a move when one is due. Returns when to check again, if a host has a drawback.
    pub fn advance(
        &mut self,
        context: &ServiceContext<'_>,
        txn: &mut TxnBuilder<'_>,
    ) -> Option<Moment> {
        let name = context.name;
        let now = context.snapshot.now;
        let state = context.snapshot.state;
        let before = self.watched.remove(name);
        let affected = affected(context);
        let delay = affected.iter().map(|(_, grant)| delay_on(context, &grant.host)).max()?;
        let leaver = affected.into_iter().rfind(|(id, grant)| self.can_leave(context, id, grant));
        let leaver = leaver.map(|(id, grant)| (id.clone(), grant.host.clone()));
        let mut watch = match before {
            Some(watch) if watch.leaver == leaver => watch,
            _ => Watch { leaver, due: now + delay, next_look: now, delay },
        };
        if watch.due <= now {
            let topic = format!("evacuate/{name}");
            // A job that had to queue would override a freeze that was set meanwhile.
            let is_free =
                state.head.queue == QueueState::Open && may_submit_for(state, name, &topic);
            // A sick host is a fault, which waits for no maintenance window.
            let is_timely = |host| {
                context.snapshot.drawback(name, host).sickness > 0
                    || state.specs.is_in_window(name, txn.wall)
            };
            let leaver = watch.leaver.as_ref().filter(|(_, host)| is_free && is_timely(host));
            if let Some((_, host)) = leaver.cloned() {
                let why =
                    state.allocations.describe_drawback(name, &host).map(|why| format!(": {why}"));
                let text = format!("{name} is to leave {host}{}", why.unwrap_or_default());
                txn.event(EventKind::ServiceEvacuating, Some(&host), vec![name.clone()], text);
                new_job::submit(
                    txn,
                    state,
                    &topic,
                    None,
                    Operation::Evacuate { service: name.clone(), host },
                );
                watch.delay = (watch.delay * 2).min(state.specs.cluster.retry_after()).max(delay);
            }
            watch.due = now + watch.delay;
        }
        if watch.next_look <= now {
            let pause = if watch.leaver.is_some() { delay / LOOKS } else { delay };
            watch.next_look = watch.due.min(now + pause);
        }
        let next_look = watch.next_look;
        self.watched.insert(name.clone(), watch);
        Some(next_look)
    }

    fn can_leave(&mut self, context: &ServiceContext<'_>, id: &InstanceId, grant: &Grant) -> bool {
        let snapshot = context.snapshot;
        let allocations = &snapshot.state.allocations;
        let healthiest =
            Drawback { breaks_rule: false, sickness: self.least_sickness(snapshot.state) };
        // The first test spares each service a scan of the fleet when all hosts are equally sick.
        let may_leave = snapshot.drawback(context.name, &grant.host) > healthiest
            && snapshot.serves(grant)
            && snapshot.state.may_act_on(id, Some(&grant.host))
            && context.spec.is_some_and(|spec| decide::can_move(context, id, spec));
        if !may_leave {
            return false;
        } else if context.is_promotable() {
            return primary::healthier_primary(context).is_some();
        }
        let place = allocations.spec_index.slot(id).zip(allocations.spec_index.host(&grant.host));
        place.is_some_and(|(slot, host)| {
            allocations.feasibility_of_move(slot).live(snapshot).has_healthier_than(host)
        })
    }

    fn least_sickness(&mut self, state: &ClusterState) -> usize {
        self.least_sickness.take_if(|(revision, _)| *revision != state.revision);
        let (_, least) = self.least_sickness.get_or_insert_with(|| {
            let members = state.hosts().map(|(_, member)| member);
            let workers =
                members.filter(|member| member.role != Role::Witness && !member.is_lost());
            let least = workers.map(|member| member.conditions.failed_checks.sickness()).min();
            (state.revision, least.unwrap_or(0))
        });
        *least
    }
}

/// The instances on hosts with a drawback. A replica is none of them, as it would arrive empty.
fn affected<'a>(context: &ServiceContext<'a>) -> Vec<(&'a InstanceId, &'a Grant)> {
    let snapshot = context.snapshot;
    let state = snapshot.state;
    let has_rule = context
        .spec
        .is_some_and(|spec| spec.placement.rule.is_some() || spec.placement.primary_rule.is_some());
    if !context.wanted || (state.unusual_hosts().next().is_none() && !has_rule) {
        return Vec::new();
    }
    let primary = state.primary_of(context.name).map(|grant| &grant.host);
    let is_affected = |(_, grant): &(_, &Grant)| {
        (!context.is_promotable() || primary == Some(&grant.host))
            && snapshot.drawback(context.name, &grant.host) != Drawback::default()
    };
    state.grants_of(context.name).filter(is_affected).collect()
}

/// How much later than this host another could notice the same fault, or its end.
fn delay_on(context: &ServiceContext<'_>, host: &HostName) -> Duration {
    let state = context.snapshot.state;
    let failed =
        state.host(host).into_iter().flat_map(|member| member.conditions.failed_checks.serious());
    let failed = Vec::from_iter(failed);
    let checks = state.specs.checks_of(host).filter(|check| failed.contains(&&check.name));
    let slowest = checks.map(HostCheck::interval).max();
    // Their reports need time to arrive too.
    slowest.map_or(RULE_DELAY, |interval| interval * 2 + state.specs.cluster.fail_after())
}
