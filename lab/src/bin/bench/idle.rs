//! What a plain agent's daemon and guard use together while they run one trivial service.

use std::thread::sleep;
use std::time::Duration;

use drover_lab::{Cluster, Host, Meter};

const SETTLING: Duration = Duration::from_secs(5);
const SECONDS: u32 = 60;

pub struct Cost {
    /// The highest sum of their proportional set sizes.
    pub mebibytes: f64,
    pub percent_of_core: f64,
}

pub fn measure(cluster: &Cluster, agent: &Host) -> Cost {
    cluster.apply(&format!(
        "kind: Service
name: idle
placement: {{hosts: [{}]}}
resources: [{{name: main, process: {{command: [sleep, infinity]}}}}]",
        agent.name
    ));
    sleep(SETTLING);
    let mut meters = ["daemon", "guard"].map(|process| agent.meter(process));
    let mut cost = Cost { mebibytes: 0.0, percent_of_core: 0.0 };
    for _ in 0..SECONDS {
        sleep(Duration::from_secs(1));
        cost.percent_of_core = meters.iter_mut().map(Meter::percent_of_core).sum();
        cost.mebibytes = cost.mebibytes.max(meters.iter().map(Meter::pss).sum());
    }
    cost
}
