//! Rolls services out side by side, halts one that fails, and has it rolled back.

use drover_model::{
    Driver, Epoch, HostState, InstanceId, Operation, RollState, Service, ServiceName, word,
};

use super::filing::may_submit_for;
use super::runner::Work;
use super::waiting::Progress;
use crate::commit::Draft;
use crate::protocol::{Grant, Intent, Key, Record};
use crate::reconcile::{Situation, trial};
use crate::state::{OWN, holds};

#[derive(Clone, Copy)]
pub struct Aim<'a> {
    /// Grants up to this epoch restart even if they are current.
    pub through: Epoch,
    pub back: &'a [ServiceName],
    pub current: &'a [Epoch],
}

/// Queues a rollout for what no job sees to, as after a thaw or the return of a host.
pub fn ask_for_rollout(situation: &Situation<'_>, draft: &mut Draft<'_>) {
    let (world, view, name) = (situation.world, situation.world.view, situation.name);
    let topic = format!("rollout/{name}");
    let is_due = |(id, grant): (&InstanceId, &Grant)| {
        world.state(&grant.host) == HostState::Up
            && view.may_act_on(id, Some(&grant.host))
            && situation.lag(id, grant).is_some()
    };
    if situation.intent.halted.is_none()
        && situation.wanted
        && may_submit_for(view, name, &topic)
        && view.grants_of(name).any(is_due)
    {
        draft.submit(view, &topic, None, Operation::Roll { services: vec![name.clone()] });
    }
}

impl<'a> Work<'a, '_> {
    /// Services roll side by side, each after those that it comes after.
    pub(super) fn roll_out(&mut self, services: &'a [ServiceName], aim: Aim<'_>) -> Progress {
        let (world, mut is_over) = (self.world, true);
        for name in services {
            if self.is_settled(name.as_str()) {
                continue;
            }
            let parents =
                world.view.specs.services.get(name).into_iter().flat_map(Service::parents);
            let mut parents = parents.filter(|it| services.contains(it));
            let is_free = holds(&self.job.locks, name) || self.job.wants.claims.is_empty();
            let progress = match parents.clone().find(|it| self.is_settled(&format!("halted {it}")))
            {
                _ if self.draft.is_half_full() || self.draft.services.contains(name) => {
                    Progress::Waiting
                }
                _ if !is_free => Progress::Done,
                Some(parent) => Progress::Failed(format!("{name} comes after {parent}")),
                None if parents.any(|it| !self.is_settled(it.as_str())) => Progress::Waiting,
                None => self.roll(&Situation::of(world, name), aim),
            };
            match progress {
                Progress::Overtaken(why) if aim.through > Epoch(0) => {
                    return Progress::Overtaken(why);
                }
                Progress::Failed(why) if self.halt(name, &why, true) => {
                    self.give_up(name, why, aim)
                }
                Progress::Done | Progress::Overtaken(_)
                    if self.withdraw(&format!("gate {name}")) => {}
                _ => {
                    is_over = false;
                    continue;
                }
            }
            self.settle(name);
            self.unblock(name.as_str());
            self.job.to_mut().work.rolls.remove(name);
        }
        match &self.job.error {
            _ if !is_over => Progress::Waiting,
            Some(why) => Progress::Failed(why.clone()),
            None => Progress::Done,
        }
    }

    fn give_up(&mut self, service: &ServiceName, why: String, aim: Aim<'_>) {
        self.settle(format!("halted {service}"));
        self.note(true, format!("the rollout of {service} halts: {why}"));
        if aim.back.contains(service) {
            self.note(false, format!("job {} rolls {service} back", self.draft.head.job + 1));
            // The rollback of another service may have restored a shared input already, and this
            // one must then go no further back.
            let sound = self.world.view.history.earlier(service).rfind(|old| old.sound);
            let to = sound.map(|old| old.number);
            self.submit(Operation::Rollback { service: service.clone(), to });
        }
        self.job.to_mut().error.get_or_insert(why);
    }

    /// Adds to a failure how its rollbacks went.
    pub(super) fn tell_of_children(&mut self) {
        let children = self.world.view.jobs.children(self.job.id);
        for child in children
            .filter(|it| it.key.starts_with(OWN) && it.operation == "service.rollback")
            .take(10)
        {
            let outcome = match &child.error {
                None => format!("; {} was rolled back", child.subject),
                Some(why) => {
                    format!("; the rollback of {} is {}: {why}", child.subject, word(&child.state))
                }
            };
            let job = self.job.to_mut();
            *job.error.get_or_insert_default() += &outcome;
            // The specs that it stored are gone.
            job.request = None;
        }
    }

    /// Leaves the service's outdated instances as they are until a command. Gives whether it has.
    /// With `doubts`, a revision on trial counts as halted even if it has reached every instance.
    pub(super) fn halt(&mut self, name: &ServiceName, why: &str, doubts: bool) -> bool {
        let (view, situation) = (self.world.view, Situation::of(self.world, name));
        if self.draft.services.contains(name) {
            return false;
        }
        for (id, its) in view.every_part_of(name) {
            if self.draft.is_full() {
                return false;
            } else if its
                .grant
                .as_ref()
                .is_some_and(|it| it.stop.is_none() && (it.restart || it.reload))
            {
                self.draft.amend(id, |its| {
                    its.grant.iter_mut().for_each(|it| (it.restart, it.reload) = (false, false))
                });
            }
        }
        let is_unfinished = (doubts && situation.trial().is_some())
            || view.grants_of(name).any(|(id, grant)| situation.lag(id, grant).is_some());
        if situation.intent.halted.is_none() && is_unfinished {
            let mut intent = situation.intent.clone();
            trial::halt(name, why, &mut intent, self.draft);
            self.draft.put(Key::Service(name.clone()), Record::Service(intent));
        }
        true
    }

    fn roll(&mut self, situation: &Situation<'a>, aim: Aim<'_>) -> Progress {
        let (view, name) = (self.world.view, situation.name);
        let Some(spec) = situation.spec.filter(|_| situation.wanted) else {
            return Progress::Overtaken(format!("{name} is stopped"));
        };
        let revision = Some(situation.revision());
        let rolling = self.job.work.rolls.get(name).and_then(|roll| roll.revision);
        if rolling.is_some() && rolling != revision {
            // The rollback of a service that shares its config or secret has taken over.
            return Progress::Done;
        }
        if let Some(why) = &situation.intent.halted {
            if self.job.work.rolls.contains_key(name) {
                return Progress::Failed(why.clone());
            }
            self.draft.put(
                Key::Service(name.clone()),
                Record::Service(Intent { halted: None, ..situation.intent.clone() }),
            );
        }
        self.relabel(situation, spec, aim.current);
        if self.draft.services.contains(name) {
            return Progress::Waiting;
        }
        let before = self.job.work.rolls.get(name).cloned();
        let mut roll = before.clone().unwrap_or(RollState {
            began: view.head.epoch,
            revision,
            ..RollState::default()
        });
        let progress = self.advance_roll(situation, spec, aim, &mut roll);
        if before.as_ref() != Some(&roll) {
            self.job.to_mut().work.rolls.insert(name.clone(), roll);
        }
        progress
    }

    /// Gives the instances that run the new images already their new names.
    fn relabel(&mut self, situation: &Situation<'_>, spec: &Service, current: &[Epoch]) {
        let world = self.world;
        for (id, grant) in
            world.view.grants_of(situation.name).filter(|(_, it)| current.contains(&it.epoch))
        {
            let mut resources = grant.terms.resources.clone();
            for (old, new) in
                resources.iter_mut().zip(world.resources(&world.view.specs, spec, id, &grant.host))
            {
                if let (Driver::Container(old), Driver::Container(new)) =
                    (&mut old.driver, new.driver)
                {
                    old.image = new.image;
                }
            }
            if resources != grant.terms.resources && !self.draft.is_half_full() {
                self.note(
                    false,
                    format!("{id} on {} is skipped, as it runs that image already", grant.host),
                );
                self.draft.amend(id, |its| {
                    its.grant.iter_mut().for_each(|it| it.terms.resources = resources.clone())
                });
            }
        }
    }
}
