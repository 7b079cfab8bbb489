//! Results go to stdout, as text or JSON; progress and errors go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use drover_model::{Diagnostic, Error, ErrorKind, Job, printable};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const FAINT: Style = Style::new().dimmed();

/// An error, with whatever else is known about it.
#[derive(Serialize)]
pub struct Failure {
    pub error: Box<Error>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diagnostics: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<Job>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error: error.into(), diagnostics: Vec::new(), job: None }
    }
}

impl From<Vec<Diagnostic>> for Failure {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            diagnostics,
            ..ErrorKind::BadInput
                .because("the specs have errors")
                .help("nothing was changed")
                .into()
        }
    }
}

#[derive(Clone, Copy)]
pub struct Out {
    pub json: bool,
}

impl Out {
    /// Prints the value, or else its text, which must end each of its lines.
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) {
        // JSON bypasses the colour filter, which would also drop a DEL from its strings.
        let written = if self.json {
            writeln!(io::stdout(), "{}", serde_json::to_string(value).unwrap_or_default())
        } else {
            anstream::stdout().write_all(text().as_bytes())
        };
        match written {
            Ok(()) => {}
            // As in `drover events | head`: the reader has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
            Err(error) => {
                self.note(format_args!("{BAD}error:{BAD:#} cannot write the output: {error}"));
                std::process::exit(ErrorKind::Failed as i32)
            }
        }
    }

    pub fn note(self, text: impl Display) {
        let _ = writeln!(anstream::stderr(), "{text}");
    }

    pub fn fail(self, failure: Failure) -> ExitCode {
        let Error { kind, message, help, validation_errors, .. } = &*failure.error;
        failure.diagnostics.iter().for_each(|diagnostic| self.note(format_args!("{diagnostic}\n")));
        validation_errors
            .iter()
            .for_each(|validation_error| self.note(format_args!("{validation_error}\n")));
        self.note(format_args!(
            "{BAD}error:{BAD:#} {}",
            message.lines().map(printable).collect::<Vec<_>>().join("\n  ")
        ));
        if !help.is_empty() {
            self.note(format_args!("  help: {}", printable(help)));
        }
        self.show(&failure, String::new);
        ExitCode::from(*kind as u8)
    }
}

/// Text from anywhere, made safe for a terminal, with the style to show it in.
pub struct Cell(String, Style);

pub fn cell(text: impl Display) -> Cell {
    styled(text, Style::new())
}

pub fn styled(text: impl Display, style: Style) -> Cell {
    Cell(printable(&text.to_string()), style)
}

/// Columns that line up on a terminal. A column that is empty in every row is left out.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> String {
    table_of(&headings, rows.into_iter().map(Vec::from))
}

/// Each row has a cell for each heading.
pub fn table_of(headings: &[impl Display], rows: impl Iterator<Item = Vec<Cell>>) -> String {
    let first = headings.iter().map(|heading| styled(heading, FAINT)).collect();
    let rows: Vec<_> = [first].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].0.width()).max().unwrap_or(0);
    let used = (0..headings.len())
        .filter(|&column| rows.len() == 1 || rows[1..].iter().any(|row| !row[column].0.is_empty()));
    let columns: Vec<_> = used.map(|column| (column, width(column))).collect();
    let line = |row: &Vec<Cell>| {
        let cells = columns.iter().map(|&(column, width)| match &row[column] {
            Cell(text, _) if text.is_empty() => " ".repeat(width + 2),
            Cell(text, style) => {
                format!("{style}{text}{style:#}{}", " ".repeat(width + 2 - text.width()))
            }
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_keep_the_columns_in_line() {
        let rows = ["日本語", "e\u{301}", "abc"].map(|text| [cell(text), cell("|")]);
        let text = table(["A", "B"], rows);
        let lines: Vec<_> = text.lines().skip(1).collect();
        assert_eq!(lines, ["日本語  |", "e\u{301}       |", "abc     |"]);
    }
}
