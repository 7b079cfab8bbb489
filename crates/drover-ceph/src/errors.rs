//! The kinds of error that this crate gives.

use drover_model::{Error, ErrorKind};

pub type Result<T = ()> = std::result::Result<T, Error>;

pub fn refused(why: impl ToString) -> Error {
    ErrorKind::Refused.because(why)
}

pub fn failed(why: impl ToString) -> Error {
    ErrorKind::Failed.because(why)
}

pub fn bad(why: impl ToString) -> Error {
    ErrorKind::BadInput.because(why)
}

/// A temporary error: a task that returns it is run again.
pub fn not_yet(why: impl ToString) -> Error {
    ErrorKind::Unavailable.because(why)
}

pub fn cannot<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |error| failed(format!("cannot {what}: {error}"))
}
