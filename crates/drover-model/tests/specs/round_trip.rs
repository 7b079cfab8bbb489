//! What `to_yaml` writes, `load` reads back equal.

use drover_model::{Spec, to_yaml};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::json;

use crate::{read, seeded};

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        "on|null|~|1\\.0|0755|1e3|true|<<|---|\\.\\.\\.|-|",
        "[-:#&*!|>'\"%@,?\\[\\]{}\\\\ \t\r\na1\u{85}\u{a0}\u{2028}\u{feff}]{0,6}",
        "[^\\x00]{0,30}",
        "[a-z/=.-]{0,90}",
    ]
}

fn name() -> impl Strategy<Value = String> {
    "null|on|1\\.0|0x1f|007|default|[a-z0-9][a-z0-9._-]{0,8}"
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_export_loads_as_the_same_specs(
        (name, namespace) in (name(), name()),
        arguments in vec(text(), 0..5),
        env in btree_map("null|on|[A-Z_]{1,5}", text(), 0..4),
        data in btree_map(name(), text(), 0..4),
        labels in btree_map(name(), "[ -~]{0,8}", 0..3),
        (amount, millis) in (0..1_000_000u32, 100..3_600_000u32),
    ) {
        let command = [vec!["run".to_owned()], arguments].concat();
        let device = json!({"agent": name, "params": {"key": {"secret": format!("{name}/k")}}});
        let specs: Vec<Spec> = serde_json::from_value(json!([
            {"kind": "Cluster", "fail_after": format!("{millis}ms")},
            {"kind": "Secret", "name": format!("{namespace}/{name}"), "data": data},
            {"kind": "Host", "name": name, "labels": labels,
             "capacity": {"cpu": format!("{amount}.5"), "memory": format!("{amount}KiB")},
             "fence": [device, {"all": [device, device]}, {"watchdog": {"device": "/dev/w"}}]},
            {"kind": "Service", "name": name, "topology": "flex", "replicas": 0, "status": {},
             "resources": [
                {"name": name, "process": {"command": command, "env": env},
                 "check": {"exec": command}},
                {"name": "Address", "ip": {"address": "2001:db8::1/64"}},
             ]},
        ]))?;
        let yaml = to_yaml(&specs);
        prop_assert_eq!(read(&*yaml).map(|loaded| loaded.specs), Ok(specs), "{}", yaml);
    }
}
