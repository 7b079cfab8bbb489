//! Tells a request that is sent again from another one that reuses its key.

use drover_model::{Job, Operation, Secret, Spec, Submission};

use crate::state::ClusterState;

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
    let specs = if let Operation::Apply { specs, .. } = operation { &specs[..] } else { &[] };
    specs
        .iter()
        .filter_map(|spec| if let Spec::Secret(secret) = spec { Some(secret) } else { None })
}
