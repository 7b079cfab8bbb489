//! The revisions of services: what a change of specs leaves behind, and the way back to it.
//!
//! Invariant: an earlier value of a secret leaves this module only for the orders of an instance
//! that was granted it, or for a rollback.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::*;

use super::plan::{Plan, find_service, refused};
use super::revise::{Edit, Revised};
use super::situation::Situation;
use super::world::World;
use crate::record::{Grant, Past};

const KEPT_REVISIONS: usize = 10;
/// A config or a secret outlasts the revisions that use it.
const KEPT_INPUTS: usize = 2 * KEPT_REVISIONS;

/// The specs that have been replaced, oldest first.
#[derive(Default)]
pub struct History(BTreeMap<SpecId, Vec<Past>>);

/// One revision of a service.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub number: u32,
    pub service: &'a Service,
    pub sound: bool,
    /// The change that replaced it.
    change: u64,
}

impl History {
    /// The latest sound entry is always kept, as instances may still run it or go back to it.
    pub fn add(&mut self, past: Past) {
        let kept = if let Spec::Service(_) = past.spec { KEPT_REVISIONS } else { KEPT_INPUTS };
        let all = self.0.entry(past.spec.id()).or_default();
        all.push(past);
        if all.len() > kept {
            let is_needed = all.iter().rposition(|past| past.sound) == Some(0);
            all.remove(usize::from(is_needed));
        }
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
        let mut texts = self.of(&SpecId::Config(name)).iter().filter_map(|past| {
            if let Spec::Config(config) = &past.spec { config.data.get(key) } else { None }
        });
        texts.find(|text| digest(text.as_bytes()) == version)
    }

    /// What a secret has been, oldest first.
    pub fn secrets(&self, name: &SecretName) -> Vec<&Secret> {
        let pasts = self.of(&SpecId::Secret(name.clone())).iter();
        pasts
            .filter_map(|past| if let Spec::Secret(old) = &past.spec { Some(old) } else { None })
            .collect()
    }

    /// The number of the service's current revision.
    pub fn current(&self, name: &ServiceName) -> u32 {
        self.next_number(&name.into())
    }

    /// The revisions before the current one, oldest first.
    pub fn earlier(
        &self,
        name: &ServiceName,
    ) -> impl DoubleEndedIterator<Item = Version<'_>> + use<'_> {
        self.of(&name.into()).iter().filter_map(|past| {
            let Spec::Service(service) = &past.spec else { return None };
            Some(Version { number: past.number, service, sound: past.sound, change: past.change })
        })
    }

    fn of(&self, id: &SpecId) -> &[Past] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }

    fn next_number(&self, id: &SpecId) -> u32 {
        self.of(id).last().map_or(1, |past| past.number + 1)
    }
}

fn values_of(service: &Service) -> impl Iterator<Item = &Value> {
    service.every_resource().flat_map(|(.., resource)| resource.values())
}

impl World<'_> {
    fn is_sound(self, name: &ServiceName) -> bool {
        let situation = Situation::of(self, name);
        let grants = || self.view.grants_of(name);
        let has_failed = !situation.intent.marks.is_empty() && !grants().any(|(_, grant)| grant.up);
        // A revision that is pending on some host is none the worse for that.
        let has_run = |(id, grant): (&InstanceId, &Grant)| {
            situation.lag(id, grant).is_none() && (grant.up || situation.trial().is_none())
        };
        let is_untried = grants().next().is_some() && !grants().any(has_run);
        situation.intent.halted.is_none() && !has_failed && !is_untried
    }

    /// What going to these specs replaces. The number of replicas is no part of a revision, nor is
    /// a key of a config or a secret that the service does not use.
    pub fn superseded<'a>(
        self,
        after: &Specs,
        changed: impl Iterator<Item = &'a SpecId> + Clone,
        by: &Authorship,
    ) -> Vec<Past> {
        let before = &*self.view.specs;
        let is_replaced_input = |id: &&SpecId| match id {
            SpecId::Config(name) => {
                before.configs.contains_key(name) && after.configs.contains_key(name)
            }
            SpecId::Secret(name) => {
                before.secrets.contains_key(name) && after.secrets.contains_key(name)
            }
            _ => false,
        };
        let inputs: BTreeSet<_> = changed.clone().filter(is_replaced_input).collect();
        let mut candidates: Vec<_> = if inputs.is_empty() {
            changed.filter_map(|id| before.own_service(id.service()?)).collect()
        } else {
            before.own_services().collect()
        };
        let is_changed = |value: &Value| {
            value.origin().is_some_and(|id| inputs.contains(&id))
                && before.version(value) != after.version(value)
        };
        candidates.retain(|old| {
            after.services.get(&old.name).is_some_and(|new| {
                values_of(old).any(is_changed)
                    || (*old != new && Service { replicas: new.replicas, ..(*old).clone() } != *new)
            })
        });

        let past = |spec: Spec, sound| Past {
            number: self.view.history.next_number(&spec.id()),
            spec,
            change: self.view.head.chunks.end,
            sound,
            replaced: by.clone(),
        };
        let mut pasts = Vec::new();
        let mut doubted = BTreeSet::new();
        for old in candidates {
            let sound = self.is_sound(&old.name) && by.operation != "service.rollback";
            if !sound {
                doubted.extend(old.inputs());
            }
            pasts.push(past(Spec::Service(old.clone()), sound));
        }
        // The old value of a secret that no service has used, such as a BMC's password, is dropped.
        let kept = inputs.iter().filter(|id| matches!(id, SpecId::Config(_)) || self.is_used(id));
        pasts.extend(kept.filter_map(|id| Some(past(before.get(id)?, !doubted.contains(*id)))));
        pasts
    }

    fn is_used(self, input: &SpecId) -> bool {
        self.view.specs.own_services().any(|current| {
            let earlier = self.view.history.earlier(&current.name).map(|old| old.service);
            earlier.chain([current]).any(|service| service.inputs().any(|id| id == *input))
        })
    }

    /// The revision's configs and secrets as they then were, unless one is no longer kept.
    pub fn inputs_of(self, version: Version<'_>) -> Option<Specs> {
        let as_it_was = |id: SpecId| {
            let pasts = self.view.history.of(&id);
            let Some(at) = pasts.iter().position(|past| past.change >= version.change) else {
                return self.view.specs.get(&id);
            };
            let previous = pasts[..at].last().map_or(0, |past| past.number);
            let follows_gap = previous + 1 != pasts[at].number;
            (!follows_gap || pasts[at].change == version.change).then(|| pasts[at].spec.clone())
        };
        let ids: BTreeSet<_> = values_of(version.service).filter_map(Value::origin).collect();
        ids.into_iter().map(as_it_was).collect()
    }

    /// The values that the grant's secrets had when it got them, where they have changed since.
    pub fn earlier_secrets(self, grant: &Grant) -> Secrets {
        let values = grant.terms.resources.iter().flat_map(Resource::values);
        let earlier = values.filter(|_| grant.errand.is_none()).filter_map(|value| {
            let reference = value.secret()?;
            let (name, key) = reference.split();
            let granted = grant.terms.inputs.get(&value.source()?).copied().unwrap_or(0);
            if self.view.specs.secrets.get(&name)?.version_of(key) == granted {
                return None;
            }
            let mut olds = self.view.history.secrets(&name).into_iter();
            let old =
                olds.rfind(|old| old.data.contains_key(key) && old.version_of(key) == granted)?;
            Some((reference.clone(), old.data[key].clone()))
        });
        earlier.collect()
    }

    /// Each revision that is still known whole, with its configs and secrets. Oldest first.
    fn versions(self, name: &ServiceName) -> Result<Vec<(ServiceRevision, Specs)>, Error> {
        let history = &self.view.history;
        let current = Version {
            number: history.current(name),
            service: find_service(self, name)?,
            sound: self.is_sound(name),
            change: u64::MAX,
        };
        let versions = history.earlier(name).chain([current]).filter_map(|version| {
            let Version { number, service, sound, .. } = version;
            let inputs = self.inputs_of(version)?;
            let replaced = history.of(&name.into()).iter().find(|past| past.number + 1 == number);
            let secrets = values_of(service).filter_map(Value::secret).map(|reference| {
                let (name, key) = reference.split();
                (reference.to_string(), inputs.secrets[&name].version_of(key))
            });
            let revision = ServiceRevision {
                number,
                made: replaced.map(|past| past.replaced.clone()),
                sound,
                service: service.clone(),
                configs: inputs.configs.values().cloned().collect(),
                secrets: secrets.collect(),
            };
            Some((revision, inputs))
        });
        Ok(versions.collect())
    }

    /// Oldest first. The last is the current one.
    pub fn revisions(self, name: &ServiceName) -> Result<Vec<ServiceRevision>, Error> {
        Ok(self.versions(name)?.into_iter().map(|(revision, _)| revision).collect())
    }
}

/// The stored specs that must change for the service to be as `old` with these inputs. Of a config
/// or a secret, only the keys that it uses go back.
fn restoration(
    stored: &Specs,
    old: &Service,
    inputs: &Specs,
    restores: impl Fn(&SecretRef) -> bool,
) -> Vec<Spec> {
    let mut specs: Specs = inputs.iter().filter_map(|input| stored.get(&input.id())).collect();
    for value in values_of(old) {
        match value {
            Value::Config { config } => {
                let (name, key) = config.split();
                if let Some((kept, text)) = specs.configs.get_mut(&name).zip(inputs.config(config))
                {
                    kept.data.insert(key.to_owned(), text.clone());
                }
            }
            Value::Secret { secret } => {
                let (name, key) = secret.split();
                if let Some(kept) = specs.secrets.get_mut(&name)
                    && let Some(text) = inputs.reveal([secret]).remove(secret)
                    && (restores(secret) || !kept.data.contains_key(key))
                {
                    kept.data.insert(key.to_owned(), text);
                }
            }
            Value::Text(_) => {}
        }
    }
    let current = stored.services.get(&old.name).filter(|now| now.topology == old.topology);
    let replicas = current.map_or(old.replicas, |now| now.replicas);
    specs.insert(Spec::Service(Service { replicas, ..old.clone() }));
    specs.iter().filter(|spec| stored.get(&spec.id()).as_ref() != Some(spec)).collect()
}

pub fn rollback(
    world: World<'_>,
    name: &ServiceName,
    to: Option<u32>,
    by: Authorship,
) -> Result<Plan, Error> {
    let stored = &*world.view.specs;
    let (revisions, inputs): (Vec<_>, Vec<_>) = world.versions(name)?.into_iter().unzip();
    let whole = |at: usize| restoration(stored, &revisions[at].service, &inputs[at], |_| true);
    let see = format!("`drover history {name}` lists its revisions");
    let at = match to {
        Some(number) => revisions.iter().position(|revision| revision.number == number).ok_or(
            ErrorKind::BadInput.because(format!("{name} has no revision {number}")).help(&see),
        )?,
        None => {
            (0..revisions.len()).rfind(|at| revisions[*at].sound && !whole(*at).is_empty()).ok_or(
                refused(format!("{name} has no earlier revision that was sound"))
                    .help(see + "; choose one with --to"),
            )?
        }
    };
    let converts = |[before, after]: &[ServiceRevision; 2]| {
        after.service.rollout.irreversible
            && (&before.service, &before.configs, &before.secrets)
                != (&after.service, &after.configs, &after.secrets)
    };
    let pairs = revisions[at..].windows(2).filter_map(|pair| pair.first_chunk());
    if let Some([_, revision]) = pairs.into_iter().find(|pair| converts(pair)) {
        let number = revision.number;
        return Err(refused(format!("revision {number} of {name} is marked irreversible"))
            .help("nothing was changed; once the data is as it was, apply the older spec"));
    }
    // A secret that was rotated after the trouble began is not its cause, and may have been revoked.
    let changed_next = |secret: &SecretRef| {
        let version = |revision: &ServiceRevision| revision.secrets.get(secret.as_str()).copied();
        revisions
            .get(at + 1)
            .and_then(version)
            .is_some_and(|next| Some(next) != version(&revisions[at]))
    };
    let mut put = restoration(stored, &revisions[at].service, &inputs[at], changed_next);
    if to.is_some() || put.is_empty() {
        put = whole(at);
    }
    let plan = Revised::plan(world, Edit::new(put, Vec::new()), by)?;
    Ok(Plan { subject: name.to_string(), ..plan })
}
