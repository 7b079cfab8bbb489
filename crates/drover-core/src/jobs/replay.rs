//! Tells a request that is sent again from another one that reuses its key.

use drover_model::{Job, Operation, Secret, Spec, Submission, digest};

use crate::state::ClusterState;

/// A digest of the request. Anyone who can see the job sees it, so secret values are left out.
pub fn fingerprint(submission: &Submission) -> String {
    let content = match &submission.operation {
        Operation::Apply { specs } => {
            let versions: Vec<_> = specs.iter().map(version_as_stored).collect();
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

/// Whether the job was made for this same request, which has that fingerprint.
pub fn is_repeated(
    state: &ClusterState,
    job: &Job,
    submission: &Submission,
    fingerprint: &str,
) -> bool {
    let asked = &submission.operation;
    if job.fingerprint.is_empty() {
        // A job without a fingerprint can be matched only by its operation.
        return job.operation == asked.kind() || matches!(asked, Operation::Retry { .. });
    }
    job.fingerprint == fingerprint && (job.dry_run || has_same_secrets(state, job, asked))
}

/// Compares secret values with the job's request or, once the job has stored them, with the specs.
fn has_same_secrets(state: &ClusterState, job: &Job, asked: &Operation) -> bool {
    let mut given = secrets_of(asked).peekable();
    if given.peek().is_none() {
        return true;
    }
    match state.jobs.request(job) {
        Some(kept @ Operation::Apply { .. }) => {
            given.map(|secret| &secret.data).eq(secrets_of(&kept).map(|secret| &secret.data))
        }
        _ => given.all(|secret| {
            state.specs.secrets.get(&secret.name).is_some_and(|stored| stored.data == secret.data)
        }),
    }
}

fn secrets_of(operation: &Operation) -> impl Iterator<Item = &Secret> {
    let specs = if let Operation::Apply { specs } = operation { &specs[..] } else { &[] };
    specs
        .iter()
        .filter_map(|spec| if let Spec::Secret(secret) = spec { Some(secret) } else { None })
}
