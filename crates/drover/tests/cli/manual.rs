//! Reads the examples of the manual, so that tests can run them.

use crate::harness::tells;

pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// Each command of the page's `console` blocks, with the lines that follow it.
pub fn examples(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let all = blocks(page, "console").flat_map(|block| block.split("\n$ ").skip(1));
    all.map(|example| example.split_once('\n').unwrap_or((example, "")))
}

/// Asserts that the output has these lines in this order, however they are spaced.
#[track_caller]
pub fn shows(output: &str, shown: &str) {
    let lines: Vec<_> = shown.lines().map(squeezed).collect();
    tells(&squeezed(output), &lines.iter().map(String::as_str).collect::<Vec<_>>());
}
