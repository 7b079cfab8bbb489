//! Each file in `bad/` has a snapshot of what is said about it.

use std::fs;
use std::path::Path;

use drover_model::{Source, load, suggest};

use crate::check;

#[test]
fn bad_files() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/specs/bad");
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let said = check(fs::read(&path).unwrap());
        // Apart from the snapshot, so that accepting new output cannot bless a leak.
        assert!(!said.contains("hunter2"), "{said}");
        insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), said);
    }
}

#[test]
fn bad_bytes() {
    let long = format!("{{kind: Host, {0}name: é{1}{0}}}", " ".repeat(200), "x".repeat(200));
    let files: [&[u8]; 6] = [
        b"kind: Host\r\nname: caf\xe9\r\n",
        b"k\0i\0n\0d\0",
        b"\xff\xfek\0\n\0\x00\xd8",
        b"kind: Host\nname: \"a\\e[2J\"\n",
        b"kind: Host\nname: a # \x1b[2J\n",
        long.as_bytes(),
    ];
    insta::assert_snapshot!(files.map(check).concat());
}

#[test]
fn duplicates_and_cycles_are_found_across_files() {
    let source = |name: &str, text: &str| Source { name: name.into(), bytes: text.into() };
    let errors = load(&[
        source("one", "kind: Service\nname: a\nafter: [b]"),
        source("two", "- {kind: Service, name: b, after: [a]}\n- {kind: Service, name: default/a}"),
    ])
    .unwrap_err();
    let said: Vec<_> = errors
        .iter()
        .map(|diagnostic| (&*diagnostic.file, diagnostic.line, &*diagnostic.message))
        .collect();
    let cycle = ("two", 1, "`after` forms a cycle: b -> a -> b");
    assert_eq!(said, [cycle, ("two", 2, "service/a is defined twice")]);
    assert_eq!(errors[1].help, "the first is at one:2; keep one");
}

#[test]
fn suggestions_are_close_or_absent() {
    for (wrong, meant) in [
        ("nmae", Some("name")),
        ("failAfter", Some("fail_after")),
        ("SIGTERM", Some("TERM")),
        ("h3", Some("h1")),
        ("colour", None),
        ("", None),
    ] {
        assert_eq!(suggest(wrong, ["name", "fail_after", "TERM", "h1", "x"]), meant, "{wrong}");
    }
}
