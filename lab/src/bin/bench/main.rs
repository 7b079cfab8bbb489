//! Measures how fast Drover takes a service over, what an idle agent costs, and what jobs cost.
//!
//! Prints each figure beside its target, and exits 1 if any misses. It needs root, and a release
//! build of `drover` on an otherwise quiet machine. `bench jobs [COUNT]` measures the jobs alone.

mod idle;
mod jobs;
mod takeover;

use std::env;
use std::process::ExitCode;

use drover_lab::{Cluster, Side, report_figures};

const JOBS: usize = 10_000;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let count = match &arguments[..] {
        [] => Some(JOBS),
        [part] if part == "jobs" => Some(JOBS),
        [part, count] if part == "jobs" => count.parse().ok().filter(|count| *count >= 10),
        _ => None,
    };
    let Some(count) = count else {
        eprintln!("usage: bench [jobs [COUNT]], with a COUNT of at least 10");
        return ExitCode::from(2);
    };
    drover_lab::program(4, |lab| {
        let cluster = Cluster::form(lab);
        let agent = lab.host("h4");
        cluster.fence_with_power_strip();
        let cost = arguments.is_empty().then(|| idle::measure(&cluster, agent));
        takeover::start_service(&cluster);
        let mut is_met = true;
        if let Some(cost) = cost {
            let [follower, leader] =
                [Side::Follower, Side::Leader].map(|side| takeover::median(&cluster, side));
            is_met &= report_figures(&[
                ("takeover from a follower", follower, 1.15, "x fail_after"),
                ("takeover from the leader", leader, 1.3, "x fail_after"),
                ("idle agent's PSS", cost.mebibytes, 25.0, "MiB"),
                ("idle agent's CPU", cost.percent_of_core, 0.5, "% of a core"),
            ]);
        }
        let ratios = jobs::measure(&cluster, agent, count);
        is_met &= report_figures(&[
            ("ten times the jobs", ratios.wall, 12.0, "x the time"),
            ("ten times the jobs", ratios.cpu, 12.0, "x the CPU"),
            ("busy takeover, follower", ratios.follower, 1.2, "x idle"),
            ("busy takeover, leader", ratios.leader, 1.2, "x idle"),
        ]);
        is_met
    })
}
