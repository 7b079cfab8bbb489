//! The revisions of services: what a change of specs leaves behind, and the way back to it.

use std::collections::BTreeMap;

use drover_model::*;

use super::plan::{Plan, find_service, refused};
use super::revise::{Edit, Revised};
use super::situation::Situation;
use super::world::World;
use crate::record::Past;

const KEPT_REVISIONS: usize = 10;
/// A config outlasts the revisions that use it.
const KEPT_CONFIGS: usize = 2 * KEPT_REVISIONS;

/// The specs that have been replaced, oldest first.
#[derive(Default)]
pub struct History(BTreeMap<SpecId, Vec<Past>>);

impl History {
    pub fn add(&mut self, past: Past) {
        let kept = if let Spec::Config(_) = past.spec { KEPT_CONFIGS } else { KEPT_REVISIONS };
        let all = self.0.entry(past.spec.id()).or_default();
        all.push(past);
        all.drain(..all.len().saturating_sub(kept));
    }

    pub fn forget(&mut self, id: &SpecId) {
        self.0.remove(id);
    }

    pub fn all(&self) -> impl Iterator<Item = &Past> {
        self.0.values().flatten()
    }

    /// The text that a config's value had when it had this digest.
    pub fn config(&self, reference: &ConfigRef, version: u64) -> Option<&String> {
        let (name, key) = reference.split();
        let mut texts = self.of(&SpecId::Config(name)).iter().filter_map(|it| {
            if let Spec::Config(config) = &it.spec { config.data.get(key) } else { None }
        });
        texts.find(|text| digest(text.as_bytes()) == version)
    }

    fn of(&self, id: &SpecId) -> &[Past] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }

    fn next_number(&self, id: &SpecId) -> u32 {
        self.of(id).last().map_or(1, |it| it.number + 1)
    }
}

impl World<'_> {
    fn is_sound(self, name: &ServiceName) -> bool {
        let situation = Situation::of(self, name);
        let grants = || self.view.grants_of(name);
        let has_failed = !situation.intent.marks.is_empty() && !grants().any(|(_, it)| it.up);
        // One that is pending on some host is none the worse for that.
        let is_untried =
            grants().next().is_some() && grants().all(|(id, it)| situation.lag(id, it).is_some());
        situation.intent.halted.is_none() && !has_failed && !is_untried
    }

    /// What going to these specs replaces. The number of replicas is no part of a revision.
    pub fn superseded<'a>(
        self,
        after: &Specs,
        changed: impl Iterator<Item = &'a SpecId> + Clone,
        by: &Authorship,
    ) -> Vec<Past> {
        let (before, history) = (&*self.view.specs, &self.view.history);
        let configs = changed
            .clone()
            .filter_map(|id| if let SpecId::Config(name) = id { Some(name) } else { None });
        let configs: BTreeMap<_, _> = configs
            .filter(|it| after.configs.contains_key(*it))
            .filter_map(|it| before.configs.get_key_value(it))
            .collect();
        let named = changed
            .filter_map(SpecId::service)
            .filter(|_| configs.is_empty())
            .filter_map(|it| before.own_service(it));
        let services =
            named.chain(before.own_services().take_while(|_| !configs.is_empty())).filter(|old| {
                after.services.get(&old.name).is_some_and(|new| {
                    old.configs().any(|it| configs.contains_key(&it))
                        || (*old != new
                            && Service { replicas: new.replicas, ..(*old).clone() } != *new)
                })
            });
        let services = services.map(|it| {
            (
                Spec::Service(it.clone()),
                self.is_sound(&it.name) && by.operation != "service.rollback",
            )
        });
        let all = configs.values().map(|it| (Spec::Config((*it).clone()), true)).chain(services);
        let change = self.view.head.chunks.end;
        all.map(|(spec, sound)| Past {
            number: history.next_number(&spec.id()),
            spec,
            change,
            sound,
            replaced: by.clone(),
        })
        .collect()
    }

    /// Oldest first. The last is the current one.
    pub fn revisions(self, name: &ServiceName) -> Result<Vec<ServiceRevision>, Error> {
        let (current, id, history) =
            (find_service(self, name)?, SpecId::Service(name.clone()), &self.view.history);
        let config_at = |name: ConfigName, change: u64| {
            let id = SpecId::Config(name);
            let pasts = history.of(&id);
            match pasts.iter().position(|it| it.change >= change) {
                // The text of that time may have been dropped.
                Some(0) if pasts[0].number > 1 && pasts[0].change > change => None,
                Some(at) => Some(pasts[at].spec.clone()),
                None => self.view.specs.get(&id),
            }
        };
        let pasts = history.of(&id).iter().filter_map(|it| match &it.spec {
            Spec::Service(spec) => Some((spec, it.number, it.change, it.sound)),
            _ => None,
        });
        let all = pasts.chain([(current, history.next_number(&id), u64::MAX, self.is_sound(name))]);
        let revisions = all.filter_map(|(service, number, change, sound)| {
            let configs: Specs =
                service.configs().map(|it| config_at(it, change)).collect::<Option<_>>()?;
            let made = history
                .of(&id)
                .iter()
                .find(|it| it.number + 1 == number)
                .map(|it| it.replaced.clone());
            Some(ServiceRevision {
                number,
                made,
                sound,
                service: service.clone(),
                configs: configs.configs.into_values().collect(),
            })
        });
        Ok(revisions.collect())
    }
}

pub fn rollback(
    world: World<'_>,
    name: &ServiceName,
    to: Option<u32>,
    by: Authorship,
) -> Result<Plan, Error> {
    let (revisions, current) = (world.revisions(name)?, find_service(world, name)?);
    let restored = |it: &ServiceRevision| {
        let is_alike = it.service.topology == current.topology;
        let service = Service {
            replicas: if is_alike { current.replicas } else { it.service.replicas },
            ..it.service.clone()
        };
        it.configs
            .iter()
            .cloned()
            .map(Spec::Config)
            .chain([Spec::Service(service)])
            .collect::<Vec<_>>()
    };
    let differs = |it: &ServiceRevision| {
        restored(it).iter().any(|spec| world.view.specs.get(&spec.id()).as_ref() != Some(spec))
    };
    let see = format!("`drover history {name}` lists its revisions");
    let target = match to {
        Some(number) => revisions.iter().find(|it| it.number == number).ok_or(
            ErrorKind::BadInput.because(format!("{name} has no revision {number}")).help(&see),
        )?,
        None => revisions.iter().rfind(|it| it.sound && differs(it)).ok_or(
            refused(format!("{name} has no earlier revision that was sound"))
                .help(see + "; choose one with --to"),
        )?,
    };
    let mut since = revisions.iter().skip_while(|it| it.number < target.number);
    let first = since.next();
    let converts = |(before, it): &(&ServiceRevision, &ServiceRevision)| {
        it.service.rollout.irreversible
            && (before.service != it.service || before.configs != it.configs)
    };
    if let Some((_, it)) = first.into_iter().chain(since.clone()).zip(since).find(converts) {
        return Err(refused(format!("revision {} of {name} is marked irreversible", it.number))
            .help("nothing was changed; once the data is as it was, apply the older spec"));
    }
    let plan = Revised::plan(world, Edit::new(restored(target), Vec::new()), by)?;
    Ok(Plan { subject: name.to_string(), ..plan })
}
