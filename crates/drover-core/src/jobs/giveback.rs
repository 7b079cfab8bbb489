//! Gives a service back to better hosts, where `placement.giveback_after` asks for that.
//!
//! The period is counted in memory, so a new leader begins it anew.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{HostName, JobId, Operation, QueueState, ServiceName};

use super::filing;
use super::filing::may_submit_for;
use crate::commit::Draft;
use crate::protocol::Moment;
use crate::reconcile::Situation;
use crate::reconcile::preference;
use crate::state::latest_own;

#[derive(Default)]
pub struct Giveback(BTreeMap<ServiceName, (Prospect, Moment)>);

/// The better hosts, and the last try. A change of either begins the period anew.
type Prospect = (BTreeSet<HostName>, Option<JobId>);

impl Giveback {
    /// Gives when to look again, if the service is not where it should be.
    pub fn advance(&mut self, situation: &Situation<'_>, draft: &mut Draft<'_>) -> Option<Moment> {
        let (world, view, name) = (situation.world, situation.world.view, situation.name);
        let before = self.0.remove(name);
        let spec = situation.spec.filter(|_| situation.wanted)?;
        let period =
            spec.placement.giveback_after.filter(|_| preference::is_astray(situation, spec))?;
        let topic = format!("giveback/{name}");
        // The job would override a freeze, even one that came while it was queued.
        let is_free = view.head.queue == QueueState::Open
            && may_submit_for(view, name, &topic)
            && situation.intent.halted.is_none()
            && view
                .grants_of(name)
                .all(|(id, it)| it.serves() && view.may_act_on(id, Some(&it.host)));
        if !is_free || preference::is_optimal(situation) != Some(false) {
            return Some(Moment::NEVER);
        }
        let prospect =
            (preference::better_hosts(situation, spec), latest_own(view, &topic).map(|it| it.id));
        let since = before.filter(|it| it.0 == prospect).map_or(world.now, |it| it.1);
        self.0.insert(name.clone(), (prospect, since));
        if world.now < since + period.0 {
            return Some(since + period.0);
        }
        filing::submit(
            draft,
            view,
            &topic,
            None,
            Operation::Place { service: name.clone(), hosts: Vec::new() },
        );
        // The write may be lost.
        Some(world.now + view.specs.cluster.fail_after())
    }
}
