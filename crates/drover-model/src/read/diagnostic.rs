//! An error in a file, as a person or a program sees it.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::wording::printable;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Diagnostic {
    pub file: String,
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    pub message: String,
    pub help: String,
    /// Absent where the line may hold a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
}

/// The part of a line around an error, safe to print.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Excerpt {
    pub text: String,
    /// How many characters of `text` come before the error.
    pub offset: usize,
}

impl Excerpt {
    pub(super) fn new(line: &str, column: usize) -> Self {
        const BEFORE: usize = 70;
        const WIDTH: usize = 110;
        let skipped = column.saturating_sub(1 + BEFORE);
        let mut chars = line.chars().skip(skipped);
        let before: String = chars.by_ref().take(column.saturating_sub(1 + skipped)).collect();
        let after: String = chars.by_ref().take(WIDTH - before.chars().count()).collect();
        let dots = |is_clipped| if is_clipped { "..." } else { "" };
        let before = format!("{}{}", dots(skipped > 0), printable(&before));
        let text = format!("{before}{}{}", printable(&after), dots(chars.next().is_some()));
        Self { text, offset: before.chars().count() }
    }
}

/// Several lines, without a line break at the end.
impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, message, help, excerpt } = self;
        write!(out, "{}:{line}:{column}: {message}", printable(file))?;
        if let Some(Excerpt { text, offset }) = excerpt {
            let width = line.to_string().len();
            write!(out, "\n  {line} | {text}\n  {:width$} | {:offset$}^", "", "")?;
        }
        if help.is_empty() { Ok(()) } else { write!(out, "\n  help: {help}") }
    }
}
