//! Files as people save them, and the manual's examples.

use drover_model::{Spec, to_yaml};

use crate::{check, read};

#[track_caller]
fn specs(bytes: impl Into<Vec<u8>>) -> Vec<Spec> {
    read(bytes).expect("it should load").specs
}

const TWO_HOSTS: &str = "kind: Host\nname: a\nlabels: {n: 1.0}\n---\nkind: Host\nname: b\n";
const A: &str = r#"{"kind": "Host", "name": "a", "labels": {"n": 1.0}}"#;
const B: &str = r#"{"kind": "Host", "name": "b", "labels": null}"#;

#[test]
fn every_way_to_save_a_file_gives_the_same_specs() {
    let marked = format!("\u{feff}{TWO_HOSTS}");
    let encodings = [u16::to_le_bytes, u16::to_be_bytes];
    let utf16 = encodings.map(|bytes| marked.encode_utf16().flat_map(bytes).collect::<Vec<u8>>());
    let texts = [
        TWO_HOSTS.replace('\n', "\r\n"),
        TWO_HOSTS.replace('\n', "\r"),
        TWO_HOSTS.replace("---", "..."),
        TWO_HOSTS.replace("---\n", "---\n\u{feff}"),
        TWO_HOSTS.replace("---", "...\n%YAML 1.2\n--- # nothing\n---\n\n# here\n--- ~\n---"),
        format!("%YAML 1.1\n---\n{TWO_HOSTS}labels:\nfence: ~\n...\n"),
        format!("[{A},{B}]"),
        format!("[{A},{B},] # not quite JSON"),
        format!("[\n\t{},\n\t{B}\n]", A.replace(", ", ",\n\t\t")),
        format!("{A}{B}"),
        format!("{A}\n[]\n[{B}]\n"),
        format!("# comment\n{A}\n--- {B}"),
        "- &a {kind: Host, name: a, labels: {n: 1.0}}\n- {<<: *a, name: b, labels: }".to_owned(),
        marked.clone(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(utf16) {
        assert_eq!(specs(&*bytes), specs(TWO_HOSTS), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_file_may_hold_nothing() {
    for text in ["", "\n", "---", "# soon", "\u{feff}", "[]", "---\n...\n"] {
        assert_eq!(specs(text), []);
    }
}

#[test]
fn spellings_mean_the_same() {
    let service = |rest: &str| specs(format!("{{kind: Service, {rest}}}"));
    let resource = |rest: &str| service(&format!("name: a, resources: [{{name: r, {rest}}}]"));
    for (one, other) in [
        ("name: a, topology: flex, replicas: 3.0", "name: a, topology: flex, replicas: '3'"),
        ("name: a, namespace: ns", "name: ns/a"),
        ("name: ns/a, namespace: ns", "name: ns/a"),
        ("name: a, namespace: default, after: [default/b]", "name: a, after: [b]"),
        ("name: a, needs: {<<: [{x: 1}, {x: 2, y: 2}], y: 3}", "name: a, needs: {x: 1, y: 3}"),
    ] {
        assert_eq!(service(one), service(other));
    }
    for (one, other) in [
        ("ocf: {agent: 'ocf:heartbeat:x'}", "ocf: {agent: 'heartbeat:x'}"),
        (
            "process: {command: [0755, 1e3, on, null, ~], env: {A: true, B: {secret: default/s/k}}}",
            "process: {command: ['0755', '1e3', 'on', 'null', '~'], env: {A: 'true', B: {secret: s/k}}}",
        ),
    ] {
        assert_eq!(resource(one), resource(other));
    }
    assert_eq!(
        specs(r#"{"kind": "Secret", "name": "s", "data": {"k": "\ud83d\udc11\/", "n": 1.50}}"#),
        specs("{kind: Secret, name: s, namespace: default, data: {k: 🐑/, n: '1.50'}}"),
    );
}

#[test]
fn the_manuals_examples_load_and_export_tidily() {
    let page = include_str!("../../../../docs/specs.md");
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let examples = blocks.collect::<Vec<_>>().join("---\n");
    assert_eq!(check(&*examples), "");
    insta::assert_snapshot!("export", to_yaml(&specs(examples)));
}

#[test]
fn a_comment_may_stand_anywhere() {
    let plain = "kind: Service\nname: a\nafter:\n- b\n- c\nchildren: [d,\n  e]\n";
    let commented = plain.replace('\n', " # beside\n# between\n");
    assert_eq!(specs(commented), specs(plain));
}
