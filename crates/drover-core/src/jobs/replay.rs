//! Tells a request that is sent again from another one that reuses its key.

use drover_model::{Job, Operation, Secret, Spec, Submission, digest};

use crate::state::ClusterState;

/// Stands for what was asked. Whoever may see the job sees this, so it leaves secrets' values out.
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

/// A status is not stored, and that of an adoption differs once the adoption is done.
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
        // Jobs that an earlier release stored can be told apart only by their operation.
        return job.operation == asked.name() || matches!(asked, Operation::Retry { .. });
    }
    job.fingerprint == fingerprint && (job.dry_run || has_same_secrets(state, job, asked))
}

/// The values are in the job's request until it has stored them, and in the specs from then on.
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
