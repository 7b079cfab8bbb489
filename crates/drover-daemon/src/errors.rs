//! Turns the errors of libraries into Drover's own.

use drover_model::{Error, ErrorKind};

/// Turns any error into ours, saying what was being tried.
pub trait OrCannot<T> {
    fn or_cannot(self, what: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: std::fmt::Display> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, what: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|error| ErrorKind::Failed.because(format!("cannot {what}: {error}")))
    }
}

pub fn no_store() -> Error {
    ErrorKind::Unavailable
        .because("this host cannot reach the cluster's store")
        .help("`drover status` shows what it knows")
}
