//! Input past each limit in `docs/specs.md` and `docs/moving-in.md`, with little memory to spare.

use std::process::Command;

use crate::harness::*;

const MIB: usize = 1 << 20;

/// Each case is the text of `input.yaml`, and a part of the refusal.
fn refuses(line: &str, cases: &[(&str, &str)]) {
    if !has_program("prlimit") {
        return;
    }
    let site = Site::new();
    for &(input, why) in cases {
        site.write("input.yaml", input);
        let mut capped = Command::new("prlimit");
        capped.arg("--core=0").arg(format!("--data={}", 256 * MIB)).arg(&*site.program.borrow());
        capped.args(line.split_whitespace()).arg("input.yaml");
        capped.current_dir(site.path("")).env("DROVER_DIR", site.path("none"));
        let output = Running::new(capped, "").exits(2);
        tells(&output, &["input.yaml", why]);
        assert!(!output.contains("panicked"), "{output}");
    }
}

#[test]
fn a_value_past_its_limit_is_refused() {
    let service = |keys: &str| format!("{{kind: Service, name: a, {keys}}}");
    let watchdog = "{kind: Host, name: a, fence: [{watchdog: {device: /absent, timeout: 601s}}]}";
    refuses(
        "validate -f",
        &[
            (&format!("{{kind: Service, name: {}}}", "n".repeat(101)), "up to 100 letters"),
            ("{kind: Cluster, hold_for: 3651d}", "the limit is ten years"),
            ("{kind: Cluster, fail_after: 99ms}", "from 100ms to 1h"),
            ("{kind: Cluster, fail_after: 61m}", "from 100ms to 1h"),
            ("{kind: Host, name: a, overcommit: {cpu: 1001}}", "from 0.001 to 1000"),
            (watchdog, "from 1s to 10m"),
            (&service("needs: {memory: 17PiB}"), "up to 16PiB"),
            (&service("topology: promotable, replicas: 17"), "17 replicas are too many"),
            (&service("replicas: 1001"), "1001 replicas are too many"),
            (&service("topology: flex, replicas: 100001"), "100001 replicas are too many"),
        ],
    );
}

#[test]
fn a_file_or_a_spec_past_its_size_is_refused() {
    let text = |bytes: usize| "x".repeat(bytes);
    let tenfold =
        |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(10));
    let exploding = "a0: &a0 [x]\n".to_owned() + &(0..20).map(tenfold).collect::<String>();
    let config = format!("{{kind: Config, name: a, data: {{a: {}}}}}", text(MIB / 4));
    refuses(
        "validate -f",
        &[
            (&text(64 * MIB + 1), "over the limit of 64 MiB"),
            (&format!("a: {}", text(16 * MIB)), "YAML document is over 16 MiB"),
            (&format!(r#"{{"a": "{}"}}"#, text(16 * MIB)), "expanded, is over 16 MiB"),
            (&exploding, "expanded, has over 250000 keys and values"),
            (&format!("- &a [{}]\n{}", text(MIB), "- *a\n".repeat(65)), "add more than 64 MiB"),
            (&config, "the limit is 256 KiB"),
            (&"---\nkind: Nothing\n".repeat(150), "not listed: 50 more"),
        ],
    );
}

#[test]
fn a_flood_of_small_values_is_refused() {
    let flood = |piece: &str| piece.repeat(14 * MIB / piece.len());
    let too_many = "has over 250000 keys and values";
    let resources = |each: &str, count: usize| {
        format!("{{kind: Service, name: a, resources: [{}]}}", each.repeat(count))
    };
    let key = "k".repeat(4 * MIB);
    let wrong = "[],".repeat(9000);
    let claims = format!("service_type: osd\nosd_id_claims:\n  ? {key}\n  : [{wrong}]");
    refuses(
        "validate -f",
        &[
            (&claims, "this key is over 1024 bytes"),
            (&format!("[{}]", flood("a,")), "not listed: at least 9900 more"),
            (&format!("[[{}]]", flood("a,")), too_many),
            (&format!("a:\n{}", flood("- a\n")), too_many),
            (&format!(r#"{{"a": [{}1]}}"#, flood("1,")), too_many),
            (&flood("- &a\n"), "anchors hold over 250000"),
            (&resources("{},", 240_000), "not listed: at least"),
            (&resources("{name: a, script: {}},", 49_000), "the limit is 256 KiB"),
        ],
    );
}

#[test]
fn a_file_of_the_largest_size_is_refused_within_the_cap() {
    let fill = |start: &str, piece: &str| {
        start.to_owned() + &piece.repeat((64 * MIB - start.len()) / piece.len())
    };
    let lines = fill("{kind: Host}\r---", "\r");
    refuses("validate -f", &[(&lines, "`name` is missing"), (&fill("{}]\n", "{}\n"), "at least")]);
}

#[test]
fn nesting_past_its_limit_is_refused() {
    let nested = |depth: usize| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let why = "nested more than 32 deep";
    refuses(
        "validate -f",
        &[
            (&format!("a: {}", nested(32)), why),
            (&format!("a: {}", nested(100_000)), why),
            (&format!(r#"{{"a": {}}}"#, nested(100_000)), why),
            (&"- ".repeat(100_000), why),
        ],
    );

    let link = |n: usize| {
        let inner = if n == 0 { String::new() } else { format!("group/g{}", n - 1) };
        format!(
            "- {{kind: Service, name: s{n}}}
- {{kind: Group, name: g{n}, rule: together, level: host, members: [s{n}, {inner}]}}\n"
        )
    };
    refuses("place -f", &[(&(0..3200).map(link).collect::<String>(), "over 5000000 services")]);
}

#[test]
fn an_import_past_its_limit_is_refused() {
    let entity = r#"<!DOCTYPE cib [<!ENTITY a "b">]><cib>&a;</cib>"#;
    refuses(
        "import pacemaker",
        &[(entity, "has a DOCTYPE"), (&" ".repeat(64 * MIB + 1), "has over 64 MiB")],
    );
    let endless = "heat_template_version: 2015-04-30\nresources: {again: {type: input.yaml}}";
    refuses("import valet", &[(endless, "nest over 5 deep")]);
}
