//! Plans the way back to an earlier revision of a service.

use drover_model::{
    Authorship, Error, ErrorKind, SecretRef, Service, ServiceName, ServiceRevision, Spec, Specs,
    Value,
};

use super::apply::Revised;
use super::edit::Edit;
use super::plan::{Plan, refused};
use super::revisions;
use crate::snapshot::Snapshot;
use crate::state::values_of;

/// The specs to store so that the service is `old` again, with these inputs. Only the config and
/// secret keys that the service uses are restored.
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
    snapshot: Snapshot<'_>,
    name: &ServiceName,
    to: Option<u32>,
    by: Authorship,
) -> Result<Plan, Error> {
    let stored = &*snapshot.state.specs;
    let (revisions, inputs): (Vec<_>, Vec<_>) =
        revisions::versions(snapshot, name)?.into_iter().unzip();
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
    // A secret rotated after the trouble began is not its cause, and its old value may be revoked.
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
    let plan = Revised::plan(snapshot, Edit::new(put, Vec::new()), by)?;
    Ok(Plan { subject: name.to_string(), ..plan })
}
