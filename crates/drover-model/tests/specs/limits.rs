//! Large and hostile input ends in a message, never in a crash.

use drover_model::{MAX_FILE_BYTES, Service, Specs};
use proptest::prelude::*;

use crate::{check, read, seeded};

#[test]
fn each_limit_is_named() {
    let nest = |open: &str, close: &str, n| format!("{}1{}", open.repeat(n), close.repeat(n));
    let layers = |item: fn(usize) -> String| {
        (1..40).fold("a0: &a0 x\n".to_owned(), |all, n| {
            all + &format!("a{n}: &a{n} {}\n", item(n - 1))
        })
    };
    let big = "x".repeat(1 << 20);
    for (text, expected) in [
        (" ".repeat(MAX_FILE_BYTES + 1), "over the limit of 64 MiB"),
        (format!("a: {}", big.repeat(16)), "YAML document is over 16 MiB"),
        (nest("[", "]", 100_000), "nested more than 32"),
        (nest("{\"a\":", "}", 10_000), "nested more than 32"),
        (nest("- ", "", 100_000), "nested more than 32"),
        (layers(|n| format!("[*a{n}]")), "nested more than 32"),
        (layers(|n| format!("[*a{n}, *a{n}, *a{n}]")), "expanded, has over 250000 keys"),
        (format!("- &a [{big}]\n{}", "- *a\n".repeat(65)), "aliases add more than 64 MiB"),
        (format!("{{kind: Secret, name: s, data: {{k: {big}}}}}"), "the limit is 256 KiB"),
        ("kind: Host\n---\n".repeat(130), "specs.yaml:201:1: not listed: 30 more"),
    ] {
        let said = check(text);
        assert!(said.contains(expected), "expected {expected:?} in {said}");
    }
}

#[test]
fn a_status_does_not_count_towards_the_size() {
    let hosts = vec!["h".repeat(100); 3000].join(",");
    assert_eq!(check(format!("{{kind: Service, name: a, status: {{hosts: [{hosts}]}}}}")), "");
}

#[test]
fn a_cycle_of_100_000_services_is_one_short_flaw() {
    let name = |n: u32| format!("s{}", n % 100_000).parse().unwrap();
    let blank: Service = serde_json::from_str(r#"{"name": "s"}"#).unwrap();
    let link = |n| {
        (
            name(n),
            Service {
                name: name(n),
                after: vec![drover_model::Dependency { service: name(n + 1), host: None }],
                ..blank.clone()
            },
        )
    };
    let validation_errors =
        Specs { services: (0..100_000).map(link).collect(), ..Specs::default() }
            .validation_errors();
    assert_eq!(validation_errors.len(), 1);
    assert!(validation_errors[0].message.ends_with("s7 -> ... -> s99999 (100000 services)"));
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "kind: Service\n", "kind: Secret\n", "name: a\n", "resources:", "process", "data", "\n", "\n",
    "  ", "\t", "- ", ": ", ",", "[", "]", "{", "}", "{\"", "\"", "'", "\\", "&a ", "*a", "<<: ", "!",
    "? ", "|", ">", "#", "%", "---", "...", "é", "\u{feff}", "\r", "1", "\"kind\":\"Host\"",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..seeded() })]

    #[test]
    fn no_jumble_panics_or_is_refused_without_help(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..24),
    ) {
        for error in read(pieces.concat()).err().unwrap_or_default() {
            prop_assert!(error.line > 0 && error.column > 0 && !error.help.is_empty(), "{error}");
        }
    }
}
