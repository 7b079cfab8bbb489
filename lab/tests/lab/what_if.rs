//! A rehearsal in the simulator agrees with what real hosts then do.

use std::collections::BTreeMap;

use drover_lab::{Cluster, Host, Lab, Link, PowerStrip, Status, stays, wait_until};
use serde::Deserialize;

use crate::QUIET;

/// Uneven, so that the services of one host must scatter, and where to depends on their order.
const CAPACITIES: [u32; 4] = [6, 11, 8, 7];
const NEEDS: [(&str, u32); 6] = [("a", 5), ("b", 4), ("c", 3), ("d", 2), ("e", 2), ("f", 1)];

/// Each service's hosts.
type Layout = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
struct Forecast {
    services: Vec<ServiceForecast>,
}

#[derive(Deserialize)]
struct ServiceForecast {
    name: String,
    hosts: Vec<String>,
}

fn specs(lab: &Lab) -> String {
    let hosts = lab.hosts.iter().zip(CAPACITIES).map(|(host, slots)| {
        let name = &host.name;
        let fence = PowerStrip::method(&host.name);
        format!("kind: Host\nname: {name}\ncapacity: {{slots: {slots}}}\nfence: [{fence}]")
    });
    let services = NEEDS.map(|(name, slots)| {
        let script =
            format!("test ! -e /run/{name}.broken; echo $$ >/run/{name}.pid; exec sleep 1d");
        format!(
            "kind: Service\nname: {name}\nneeds: {{slots: {slots}}}
resources: [{{name: main, process: {{command: [sh, -ec, '{script}']}}}}]"
        )
    });
    hosts.chain(services).collect::<Vec<_>>().join("\n---\n")
}

/// Where the services' processes really run, whatever Drover says.
fn layout(lab: &Lab) -> Layout {
    let mut layout: Layout = NEEDS.iter().map(|(name, _)| (name.to_string(), vec![])).collect();
    let list = "cd /run; for pid in ?.pid; do if kill -0 $(<$pid); then echo ${pid%.pid}; fi; done";
    for host in &lab.hosts {
        for service in host.try_run(list).stdout.lines() {
            layout.get_mut(service).expect("it is one of ours").push(host.name.clone());
        }
    }
    layout
}

fn busiest(lab: &Lab) -> &Host {
    let layout = layout(lab);
    let load = |host: &Host| layout.values().filter(|hosts| hosts.contains(&host.name)).count();
    lab.hosts.iter().max_by_key(|host| load(host)).expect("the lab has hosts")
}

/// Asks about a fault on `victim`, causes it, and compares.
fn check(lab: &Lab, victim: &Host, question: &str, strike: impl FnOnce()) {
    let observer = lab.others(victim)[0];
    let before = layout(lab);
    let answer = observer.run(&format!("drover what-if {question} --json"));
    let Forecast { services } = serde_json::from_str(&answer).unwrap();
    let forecast: Layout =
        services.into_iter().map(|forecast| (forecast.name, forecast.hosts)).collect();
    println!("{question}: from {before:?} to {forecast:?}");
    assert_ne!(forecast, before, "the fault is said to move nothing");
    assert_eq!(layout(lab), before, "asking changed something");

    strike();
    let moved =
        |status: &Status, name: &str| status.host_of(name).is_some_and(|host| host != victim.name);
    Cluster::wait_on(observer, "the services have moved", |status| {
        let mut movers = forecast.iter().filter(|(name, hosts)| before[*name] != **hosts);
        movers.all(|(name, _)| moved(status, name)).then_some(())
    });
    wait_until("each runs once", || layout(lab).values().all(|value| value.len() == 1));
    assert_eq!(layout(lab), forecast, "{answer}");
    stays("they stay there", QUIET / 4, || layout(lab) == forecast);
}

lab_test!(names_the_hosts_that_are_then_used, 4, |lab| {
    let cluster = Cluster::form(lab);
    // `--lose` means for good, so the test says when a host returns.
    cluster.apply("kind: Cluster\nafter_fence: stay_off");
    cluster.apply(&specs(lab));
    cluster.settle("a");

    let lost = busiest(lab);
    check(lab, lost, &format!("--lose host={}", lost.name), || lost.power_off());
    lost.power_on();
    cluster.settle("a");

    let cut = busiest(lab);
    check(lab, cut, &format!("--cut {}", cut.name), || lab.isolate(cut, &Link::BOTH));
    lab.heal();
    cut.power_on();

    let (_, holder) = cluster.settle("c");
    check(lab, holder, "--fail c", || {
        holder.run("touch /run/c.broken; kill -KILL $(</run/c.pid)");
    });
});
