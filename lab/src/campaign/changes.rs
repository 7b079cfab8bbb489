//! Numbered changes to the cluster. Each is a spec of its own, so no later one can hide its loss.

use crate::{Cluster, Host, Outcome, wait_for};

/// Returns whether Drover acknowledged it.
pub fn apply(host: &Host, number: usize) -> bool {
    let spec = format!("kind: Service\nname: change-{number}\ntopology: flex\nreplicas: 0");
    Cluster::try_apply(host, "--timeout 5s", &spec).succeeded()
}

pub fn lost(host: &Host, acknowledged: &[usize]) -> Vec<usize> {
    let export = || Some(host.try_run("drover export")).filter(Outcome::succeeded);
    missing_from(&wait_for("an export", export).stdout, acknowledged)
}

fn missing_from(export: &str, numbers: &[usize]) -> Vec<usize> {
    let is_missing = |number: &usize| !export.contains(&format!("name: change-{number}\n"));
    numbers.iter().copied().filter(is_missing).collect()
}

#[test]
fn a_lost_change_is_noticed() {
    assert_eq!(missing_from("name: change-2\n---\nname: change-10\n", &[1, 2, 10]), [1]);
}
