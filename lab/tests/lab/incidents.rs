//! The incidents agree with a client outside the hosts, and the shipped rules page for each.

use std::time::Duration;

use drover_lab::{Alerts, Cluster, Host, Lab, Outages, Postgres, Side, wait_for};
use serde::Deserialize;

use crate::fixtures::NGINX_CONFIG;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const TOLERANCE: Duration = Duration::from_millis(500).saturating_add(CHECK_INTERVAL);

#[derive(Debug, Deserialize)]
struct Incident {
    host: String,
    kind: String,
    cause: String,
    down_seconds: f64,
    over: bool,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Hang,
    LostAddress,
    /// It crashes, and cannot start on that host again.
    Breakage,
    PowerCut,
    Freeze,
    PulledCable,
}

use Fault::*;

impl Fault {
    fn strike(self, host: &Host) {
        let address = format!("{}/24", Postgres::ADDRESS);
        match self {
            Crash => drop(host.run("kill -KILL $(</run/web.pid)")),
            Hang => drop(host.run("kill -STOP $(</run/web.pid)")),
            LostAddress => drop(host.run(&format!("ip address del {address} dev eth0"))),
            Breakage => drop(host.run("touch /run/broken; kill -KILL $(</run/web.pid)")),
            PowerCut => host.power_off(),
            Freeze => host.freeze(),
            PulledCable => drop(host.run("ip link set eth0 down")),
        }
    }

    /// The incident's kind, and some words of its cause.
    fn cause(self) -> (&'static str, &'static str) {
        match self {
            Crash | Breakage => ("resource_failed", "server"),
            Hang => ("resource_failed", "check of server"),
            LostAddress => ("resource_failed", "address"),
            PowerCut | Freeze | PulledCable => ("host_lost", "was lost"),
        }
    }
}

fn spec(version: u32) -> String {
    let address = Postgres::ADDRESS;
    let check = format!("interval: {CHECK_INTERVAL:?}");
    format!(
        "{NGINX_CONFIG}
---
kind: Service
name: web
resources:
  - name: server
    process:
      command: [sh, -ec, 'test ! -e /run/broken; mkdir -p /var/lib/nginx; exec nginx -c /run/nginx.conf']
      env: {{VERSION: '{version}'}}
    files: [{{path: /run/nginx.conf, content: {{config: web/nginx.conf}}}}]
    check: {{http: 'http://127.0.0.1/', {check}, timeout: 1s}}
    timeout: {{stop: 2s}}
  - {{name: address, ip: {{address: {address}/24}}, check: {{{check}}}}}"
    )
}

fn incidents(host: &Host) -> Option<Vec<Incident>> {
    serde_json::from_str(&host.try_run("drover incidents --json").stdout).ok()
}

fn plan_steps(lab: &Lab, cluster: &Cluster, alerts: &Alerts, version: u32) {
    let (_, holder) = cluster.settle("web");
    let count = || incidents(holder).unwrap().len();
    let before = count();
    let other = &lab.others(holder)[0].name;
    for line in [
        format!("move web --to {other}"),
        "restart web".into(),
        format!("host maintenance enter {other}"),
        format!("host maintenance exit {other}"),
        "stop web".into(),
        "start web".into(),
    ] {
        alerts.during(&line, false, || holder.run(&format!("drover {line} --yes")));
    }
    alerts.during("a new version", false, || cluster.apply(&spec(version)));
    assert_eq!(count(), before, "{:#?}", incidents(holder));
}

lab_test!(each_outage_has_one_true_incident_and_pages, 3, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    cluster.apply(&spec(1));
    let alerts = Alerts::scrape(lab);
    plan_steps(lab, &cluster, &alerts, 2);

    let client = Outages::watch((Postgres::ADDRESS, 80).into());
    let faults = [Crash, PowerCut, Hang, Freeze, LostAddress, PulledCable, Breakage];
    let mut misses = Vec::new();
    for (index, fault) in faults.into_iter().cycle().take(20).enumerate() {
        let side = if index % 2 == 0 { Side::Leader } else { Side::Follower };
        let victim = cluster.put("web", side);
        let observer = lab.others(victim)[0];
        client.take();
        let (seen, incident) = alerts.during(&format!("{fault:?}"), true, || {
            fault.strike(victim);
            wait_for("its incident is over", || {
                incidents(observer).filter(|all| all.get(index).is_some_and(|own| own.over))
            });
            victim.power_on();
            cluster.settle("web");
            let seen = client.take();
            victim.run("rm -f /run/broken; drover clear web");
            let mut all = incidents(observer).unwrap();
            assert_eq!(all.len(), index + 1, "{all:#?}");
            (seen, all.remove(index))
        });
        println!("{fault:?} on the {side:?}: the client saw {seen:?}, against {incident:?}");
        let (kind, words) = fault.cause();
        let is_close = |seen: &Duration| {
            seen.abs_diff(Duration::from_secs_f64(incident.down_seconds)) <= TOLERANCE
        };
        let is_true = incident.kind == kind && incident.cause.contains(words);
        if !(is_true && incident.host == victim.name && seen.len() == 1 && is_close(&seen[0])) {
            misses.push((fault, side, seen, incident));
        }
    }
    plan_steps(lab, &cluster, &alerts, 3);
    alerts.check();
    assert!(misses.is_empty(), "{misses:#?}");
});
