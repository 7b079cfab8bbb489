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

pub trait OrFail<T> {
    /// Turns an error into "cannot `what`: error".
    fn or_cannot(self, what: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    fn or_cannot(self, what: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::new(format!("cannot {what}: {error}")))
    }
}

pub fn reveal<'a>(value: &'a Value, secrets: &'a Secrets) -> Result<&'a str, Failure> {
    value.reveal(secrets).map_err(|secret| Failure::new(format!("the secret {secret} is missing")))
}
