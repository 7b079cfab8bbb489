//! Identifies a request by its content, so that its key cannot be used for anything else.

use std::collections::BTreeMap;

use drover_model::{Operation, Secret, SecretText, Spec, Submission, digest, share_needs};

use serde::{Deserialize, Serialize};

/// A submission with its fingerprint. That takes long for a large apply, so the caller makes this
/// before the submission reaches the controller's loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprinted {
    pub(crate) submission: Submission,
    pub(crate) fingerprint: String,
}

impl From<Submission> for Fingerprinted {
    fn from(mut submission: Submission) -> Self {
        if let Operation::Apply { specs, .. } = &mut submission.operation {
            share_needs(specs);
        }
        Self { fingerprint: fingerprint(&submission), submission }
    }
}

impl Fingerprinted {
    pub fn submission(&self) -> &Submission {
        &self.submission
    }

    /// Adds a Secret of random values for each spec that has one generated, unless the request
    /// gives it. The leader keeps it only if the cluster has none either.
    pub fn with_generated_secrets(mut self, random: impl Fn() -> String) -> Self {
        let Operation::Apply { specs, .. } = &mut self.submission.operation else { return self };
        let wanted = specs.iter().filter_map(|spec| match spec {
            Spec::Service(service) => service.generated_secret(),
            Spec::Pool(pool) => pool.generated_secret(),
            _ => None,
        });
        let mut wanted: BTreeMap<_, _> = wanted.collect();
        for spec in specs.iter() {
            if let Spec::Secret(given) = spec {
                wanted.remove(&given.name);
            }
        }
        let generate = |(name, keys): (_, &[&str])| {
            let data = keys.iter().map(|key| (key.to_string(), SecretText(random().into())));
            let versions = BTreeMap::new();
            Spec::Secret(Secret { name, data: data.collect(), versions, is_fallback: true })
        };
        let generated: Vec<_> = wanted.into_iter().map(generate).collect();
        specs.extend(generated);
        self
    }
}

/// A digest of the request. Anyone who can see the job sees it, so secret values are left out.
fn fingerprint(submission: &Submission) -> String {
    let content = match &submission.operation {
        // What is pruned is left out, as a repeat of the command finds nothing left to prune.
        Operation::Apply { specs, ownership } => {
            let owner = ownership.iter().map(|ownership| ownership.owner.to_string());
            let versions: Vec<_> = specs.iter().map(version_as_stored).chain(owner).collect();
            serde_json::to_vec(&(versions, &submission.options))
        }
        operation => serde_json::to_vec(&(operation, &submission.options)),
    };
    format!("{:016x}", digest(&content.unwrap_or_default()))
}

/// The spec's version without its status, which is not stored and changes after an adoption.
fn version_as_stored(spec: &Spec) -> String {
    match spec {
        Spec::Service(service) if service.status.is_some() => {
            let mut service = service.clone();
            service.status = None;
            Spec::Service(service).version()
        }
        Spec::Secret(secret) => format!("{} {}", secret.name, spec.version()),
        _ => spec.version(),
    }
}
