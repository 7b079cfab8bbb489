//! Short ways to say what went wrong.

use std::fmt::Display;

use drover_model::{Failure, Secrets, Severity, Value};

/// Something that cannot work on this host.
pub fn hard(summary: impl Into<String>) -> Failure {
    Failure { severity: Severity::Hard, ..Failure::new(summary) }
}

/// Something that cannot work on any host.
pub fn fatal(summary: impl Into<String>) -> Failure {
    Failure { severity: Severity::Fatal, ..Failure::new(summary) }
}

/// Something that kept Drover from acting on a resource, or from looking at it.
pub fn inconclusive(summary: impl Into<String>) -> Failure {
    Failure { inconclusive: true, ..Failure::new(summary) }
}

/// Whether a shell or a container engine says by this code that it could not run its command.
pub fn means_not_run(exit_code: Option<i32>) -> bool {
    matches!(exit_code, Some(126 | 127))
}

pub trait OrFail<T> {
    /// Turns the error of one of Drover's own steps into an inconclusive "cannot `what`: error".
    fn or_cannot(self, what: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    fn or_cannot(self, what: impl Display) -> Result<T, Failure> {
        self.map_err(|error| inconclusive(format!("cannot {what}: {error}")))
    }
}

pub fn reveal<'a>(value: &'a Value, secrets: &'a Secrets) -> Result<&'a str, Failure> {
    value.reveal(secrets).map_err(|secret| inconclusive(format!("the secret {secret} is missing")))
}
