//! Measures how fast Drover takes a service over, and what an idle agent costs.
//!
//! Prints each figure beside its target, and exits 1 if any misses. It needs root, and a release
//! build of `drover` on an otherwise quiet machine.

mod idle;
mod takeover;

use std::process::ExitCode;

use drover_lab::{Cluster, Side};

fn main() -> ExitCode {
    drover_lab::program(4, |lab| {
        let cluster = Cluster::form(lab);
        cluster.fence_with_power_strip();
        let cost = idle::measure(&cluster, lab.host("h4"));
        takeover::start_service(&cluster);
        let [follower, leader] =
            [Side::Follower, Side::Leader].map(|side| takeover::median(&cluster, side));

        let figures = [
            ("takeover from a follower", follower, 1.3, "x fail_after"),
            ("takeover from the leader", leader, 1.6, "x fail_after"),
            ("idle agent's memory", cost.mebibytes, 25.0, "MiB"),
            ("idle agent's CPU", cost.percent_of_core, 0.5, "% of a core"),
        ];
        for (name, value, limit, unit) in figures {
            let verdict = if value <= limit { "met" } else { "MISSED" };
            println!("{name:<25} {value:>6.2} {unit:<13} target {limit}: {verdict}");
        }
        figures.iter().all(|(_, value, limit, _)| value <= limit)
    })
}
