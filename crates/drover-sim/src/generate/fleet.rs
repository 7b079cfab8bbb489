//! Draws maintenance, drains, restores, and control hosts that go on alone.

use drover_model::{Cordon, HostChange, HostName, Operation, Span};

use super::Dice;
use crate::{Fault, Step, Target};

impl Dice {
    fn before(&mut self, time: Span) -> Span {
        Span::millis(self.below(time.0.as_millis() as u32 + 1).into())
    }

    pub(super) fn set_aside(&mut self, until: Span) -> Step {
        let cordon = self.pick(&[Cordon::Maintenance, Cordon::Drained]);
        let force = self.chance(30);
        let change = match self.below(4) {
            0 => HostChange::Uncordon(cordon),
            _ => HostChange::Cordon { cordon, force },
        };
        Step::new(self.before(until), Fault::Command(Operation::Host { host: self.host(), change }))
    }

    /// Adds a restore. Commands are removed, as a restore loses acknowledged changes on purpose.
    pub(super) fn restore_store(&mut self, script: &mut Vec<Step>, controls: usize, until: Span) {
        use Fault::*;
        script.retain(|step| {
            !matches!(step.fault, Command(_) | Submit { .. } | Steer(_) | Rebalance | StopLocal)
        });
        let at = self.before(until);
        let survivor = self.below(controls as u32) as usize;
        let on = |host: &HostName, fault| Step {
            host: Some(Target::Named(host.clone())),
            ..Step::new(at, fault)
        };
        script.extend(self.chance(70).then(|| Step::new(self.before(at), Backup)));
        for (_, host) in
            self.hosts.clone().into_iter().enumerate().filter(|entry| entry.0 != survivor)
        {
            if self.chance(30) {
                script.push(on(&host, self.pick(&[Destroy, Mute, Cut])));
                let fence = Operation::Fence {
                    confirm: script.last().is_some_and(|step| step.fault == Destroy),
                    host,
                };
                script.push(Step::new(Span(at.0 + Span::seconds(8).0), Command(fence)));
            }
        }
        script.push(on(&self.hosts[survivor], Restore));
    }
}
