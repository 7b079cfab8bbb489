//! What this host serves, as far as it can vouch for that without asking the cluster.
//!
//! A primary that needs a fence cannot be replaced while it runs. One that can be deposed can, but
//! only once a majority of control hosts have missed its host for `fail_after`.

use drover_model::{InstanceRole, Part, ServiceName};

use super::Agent;
use super::runner::Runner;
use crate::protocol::{Ack, Moment};

/// How a service is ready on this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Serving {
    /// Absent unless the service is promotable.
    pub role: Option<InstanceRole>,
}

/// Whether the control hosts have heard this host for as long as it has had a deposable primary.
#[derive(Clone, Default)]
pub struct Contact {
    /// When it began to ask for acknowledgements.
    asking_since: Option<Moment>,
    /// After a gap, the orders that depose it get until then to arrive.
    doubted_until: Moment,
}

fn is_deposable(runner: &Runner) -> bool {
    let order = &runner.persisted.order;
    order.instance.part == Part::Primary && order.replication().is_some()
}

impl Agent {
    /// Notes a gap in the acknowledgements, and returns whether heartbeats should ask for them.
    pub(super) fn watch_contact(&mut self, now: Moment) -> bool {
        if !self.runners.values().any(is_deposable) {
            self.contact = Contact::default();
            return false;
        }
        self.contact.asking_since.get_or_insert(now);
        if !self.is_heard(now) {
            self.contact.doubted_until = now + self.roster.beat() * 2;
        }
        true
    }

    fn is_heard(&self, now: Moment) -> bool {
        let is_recent = |moment: Moment| now.since(moment) < self.roster.settings.fail_after();
        let is_fresh = |ack: &&Ack| ack.boot == self.me.boot && is_recent(ack.sent);
        let acks = self.roster.controls.iter().filter_map(|peer| self.acks.get(&peer.name));
        // A restarted daemon has yet to learn whether its orders still hold.
        let is_new_grant = self.contact.asking_since.is_some_and(|since| {
            since > self.stamp.started && since >= self.catching_up && is_recent(since)
        });
        is_new_grant || acks.filter(is_fresh).count() >= self.roster.majority()
    }

    pub fn serving(&self, service: &ServiceName, now: Moment) -> Option<Serving> {
        let part = |part| {
            self.all_runners().filter(move |runner| {
                let id = &runner.persisted.order.instance;
                let original = runner.persisted.order.directives.original_name.as_ref();
                (id.service == *service || original == Some(service))
                    && id.part == part
                    && !runner.is_over()
            })
        };
        if let Some(primary) = part(Part::Primary).next() {
            let is_vouched_for =
                !is_deposable(primary) || (self.is_heard(now) && now >= self.contact.doubted_until);
            let role = Some(InstanceRole::Primary);
            return (primary.serves() && is_vouched_for).then_some(Serving { role });
        }
        let runner = part(Part::Main).find(|runner| runner.serves())?;
        Some(Serving { role: runner.persisted.order.peers.as_ref().map(|_| InstanceRole::Replica) })
    }
}
