//! A file's text, kept to show lines of it in diagnostics.

use std::ops::Range;
use std::sync::OnceLock;

use super::diagnostic::{Diagnostic, Excerpt};
use super::tree::Problem;
use crate::wording::printable;

/// Only one line in so many has its start noted, since a file may be all line breaks.
const STRIDE: usize = 32;

#[derive(Default)]
pub struct File {
    pub name: String,
    pub text: String,
    /// Lines that are never shown, in order.
    hidden: Vec<Range<u32>>,
    line_starts: OnceLock<Vec<u32>>,
}

impl File {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn hide(&mut self, lines: Range<u32>) {
        match self.hidden.last_mut() {
            Some(last) if last.end == lines.start => last.end = lines.end,
            _ => self.hidden.push(lines),
        }
    }

    pub fn diagnose(&self, problem: &Problem) -> Diagnostic {
        let line = problem.at.line as usize;
        let column = problem.at.column as usize;
        Diagnostic {
            file: self.name.clone(),
            line,
            column,
            message: printable(&problem.message),
            help: printable(&problem.help),
            excerpt: self.line(problem.at.line).map(|text| Excerpt::new(text, column)),
        }
    }

    fn line(&self, number: u32) -> Option<&str> {
        let next_hidden = self.hidden.get(self.hidden.partition_point(|range| range.end <= number));
        if next_hidden.is_some_and(|lines| lines.contains(&number)) {
            return None;
        }
        let starts = self.line_starts.get_or_init(|| {
            let later = self.text.match_indices('\n').map(|(end, _)| end as u32 + 1);
            std::iter::once(0).chain(later).step_by(STRIDE).collect()
        });
        let index = number.checked_sub(1)? as usize;
        self.text[*starts.get(index / STRIDE)? as usize..].lines().nth(index % STRIDE)
    }
}
