//! The check of a change finds what the check of all specs does.

use drover_model::{Spec, Specs};

const SOUND: &str = "
{kind: Service, name: db, resources: [{name: ip, ip: {address: 10.0.0.5/24}}]}
---
{kind: Service, name: app, after: [db]}
---
{kind: Service, name: many, topology: flex, replicas: 100000}
---
{kind: Service, name: more, topology: flex, replicas: 100000}
";

#[test]
fn a_changed_service_breaks_the_same_rules_as_in_a_check_of_all() {
    let read = |text: &str| super::read(text).unwrap().specs;
    let before: Specs = read(SOUND).into_iter().collect();
    assert_eq!(before.validation_errors(), []);
    let instances_before =
        before.services.values().map(|service| u64::from(service.target())).sum();
    for change in [
        "{kind: Service, name: db, after: [app]}",
        "{kind: Service, name: new, after: [absent]}",
        "{kind: Service, name: new, groups: [absent]}",
        "{kind: Service, name: new, rollout: {by: absent}}",
        "{kind: Service, name: app, topology: flex, replicas: 60000}",
        "{kind: Service, name: a, resources: [{name: ip, ip: {address: 10.0.0.5/24}}]}",
        "{kind: Service, name: new, resources: [{name: data, volume: {name: absent, mount: /srv}}]}",
    ] {
        let put = read(change);
        let ids: Vec<_> = put.iter().map(Spec::id).collect();
        let after: Specs = before.iter().chain(put).collect();
        let found = after.validation_errors_since(instances_before, ids.iter());
        assert!(!found.is_empty(), "{change}");
        assert_eq!(found, after.validation_errors(), "{change}");
    }
}
