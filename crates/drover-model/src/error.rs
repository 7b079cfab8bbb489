//! The error type, which says what went wrong and what to do next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wording::{did_you_mean, suggest};
use crate::{Impasse, ValidationError};

/// The one shape of every error that the API or the command line gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    pub kind: ErrorKind,
    /// Which error of its kind this is, where a program may need to know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    pub message: String,
    /// What to do next.
    pub help: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "flaws")]
    pub validation_errors: Vec<ValidationError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Box<Impasse>>,
}

/// The values are the command line's exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Failed = 1,
    BadInput = 2,
    Refused = 3,
    Unavailable = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// There is no such service, host or other thing.
    NotFound,
    /// The query or the top level of the body has a key that the route does not take.
    UnknownKey,
    /// The specs have errors, which `flaws` lists.
    InvalidSpecs,
    /// A spec has changed since the version that the request names.
    VersionChanged,
    /// The key was used before, for another request.
    KeyReused,
    /// The change would make a record too large for the store.
    TooLarge,
    /// The store answers, and takes no write.
    StoreUnwritable,
    /// No leader was reached, and nothing was changed.
    NoQuorum,
    /// The leader was lost, and the change may or may not have been stored.
    OutcomeUnknown,
    /// A placement broke a hard rule, which is a fault in Drover.
    SolverFault,
    /// A newer Drover has given a code that this one does not know.
    #[serde(other)]
    Other,
}

impl ErrorKind {
    pub fn because(self, message: impl ToString) -> Error {
        Error {
            kind: self,
            code: None,
            message: message.to_string(),
            help: String::new(),
            validation_errors: Vec::new(),
            placement: None,
        }
    }
}

impl Error {
    /// Says that there is no such thing, with a similar name as its help if there is one.
    pub fn not_found<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        ErrorKind::BadInput
            .because(format!("there is no {what} `{name}`"))
            .code(ErrorCode::NotFound)
            .help(suggest(name, known).map(did_you_mean).unwrap_or_default())
    }

    /// The same, for something that `drover status` lists.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::not_found(what, name, known).or_see("drover status")
    }

    /// Sets the help to a command that lists the valid names, unless there is help already.
    pub fn or_see(self, command: &str) -> Self {
        self.or_help(format!("`{command}` lists what there is"))
    }

    pub fn or_help(self, help: impl Into<String>) -> Self {
        if self.help.is_empty() { self.help(help) } else { self }
    }

    pub fn invalid(validation_errors: Vec<ValidationError>) -> Self {
        Self {
            validation_errors,
            ..ErrorKind::BadInput.because("the specs have errors").code(ErrorCode::InvalidSpecs)
        }
    }

    pub fn code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: help.into(), ..self }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
