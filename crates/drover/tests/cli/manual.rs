//! Reads the examples of the manual, so that tests can run them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// Writes each `yaml` block to the file that its first line names.
pub fn write_files(page: &str, site: &Site) {
    for file in blocks(page, "yaml") {
        site.write(file.trim_start().lines().next().unwrap().trim_start_matches("# "), file);
    }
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

#[test]
fn the_page_on_daily_work() {
    let page = include_str!("../../../../docs/daily.md");
    let site = Site::new();
    let h1 = site.found("");
    write_files(page, &site);
    for (line, shown) in examples(page) {
        let line = line.strip_prefix("drover ").unwrap();
        if line.starts_with("logs") {
            until("it has printed", || h1.ok(line).contains("listening"));
        }
        shows(&h1.ok(line), shown);
    }
}

/// Each page's path and text, but for the generated one.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let all = [root.into(), root.join("docs")].map(|folder| fs::read_dir(folder).unwrap());
    let paths = all.into_iter().flatten().map(|entry| entry.unwrap().path());
    let written = paths.filter(|path| {
        path.extension().is_some_and(|end| end == "md") && !path.ends_with("reference.md")
    });
    written.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    for (path, page) in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = self::prose(&fs::read_to_string(&target).unwrap());
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{path:?}: {link}");
        }
    }
}

#[test]
fn every_command_exists_and_every_whole_spec_is_valid() {
    let site = Site::new();
    let host = site.host("none");
    for (path, page) in pages() {
        let lines = blocks(&page, "sh\n").flat_map(str::lines);
        let lines = lines.chain(examples(&page).map(|(line, _)| line));
        for line in lines.filter_map(|line| line.strip_prefix("drover ")) {
            let own = line.split(['#', '|', ';', '>', '<', '&']).next().unwrap();
            let own = own.split(" -- ").next().unwrap();
            let answer = host.command(&format!("{own} --help")).output().unwrap().stderr;
            let answer = String::from_utf8_lossy(&answer);
            let is_unknown = ["unexpected argument '-", "unrecognized subcommand"];
            assert!(!is_unknown.iter().any(|text| answer.contains(text)), "{path:?}: {answer}");
        }
        let is_whole = |block: &&str| block.starts_with("kind:") && !block.contains("${var.");
        for block in blocks(&page, "yaml\n").filter(is_whole) {
            host.feed(0, "validate -f -", block);
        }
    }
}
