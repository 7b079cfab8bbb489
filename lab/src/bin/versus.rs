//! Measures Drover and then Patroni on the same hosts, PostgreSQL and clients, with no fence device.
//!
//! Exits 1 if a target is missed. It needs root, and a release build of `drover` on a quiet machine.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_lab::{
    Cluster, Copies, Host, Lab, Patroni, Writers, median, report_figures, wait_until,
};

const ROUNDS: usize = 10;
const DEFAULT_FAIL_AFTER: f64 = 3.0;

trait Manager<'lab> {
    /// Waits for three streaming copies, and returns the primary.
    fn settle(&self) -> &'lab Host;
    fn boot(&self, host: &Host);
    fn switch(&self, from: &Host, to: &Host);
}

impl<'lab> Manager<'lab> for Cluster<'lab> {
    fn settle(&self) -> &'lab Host {
        self.settle_copies("db").0
    }

    // A host starts its daemon by itself.
    fn boot(&self, _: &Host) {}

    fn switch(&self, from: &Host, to: &Host) {
        from.run(&format!("drover move db --to {} --yes", to.name));
    }
}

impl<'lab> Manager<'lab> for Patroni<'lab> {
    fn settle(&self) -> &'lab Host {
        Patroni::settle(self)
    }

    fn boot(&self, host: &Host) {
        Patroni::boot(self, host);
    }

    fn switch(&self, from: &Host, to: &Host) {
        let line = format!("switchover --force --leader {} --candidate {}", from.name, to.name);
        wait_until("Patroni switches over", || Patroni::control(from, &line));
    }
}

/// The medians of failover, healing and switchover, in seconds.
fn measure<'lab>(name: &str, lab: &Lab, manager: &dyn Manager<'lab>) -> [f64; 3] {
    let writers = Writers::start(lab);
    let mut samples = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        let old = manager.settle();
        // The deaths must not keep step with either's heartbeats.
        sleep(Duration::from_millis(2000 + 137 * round as u64));
        let died = Instant::now();
        old.power_off();
        let commit = writers.first_away_from(old, died);
        let (new, failover) = (lab.host(&commit.host), commit.acknowledged - died);

        let booted = Instant::now();
        old.power_on();
        manager.boot(old);
        wait_until("three copies stream", || Writers::feeds(new, 2));
        let healing = booted.elapsed();

        let from = manager.settle();
        sleep(Duration::from_secs(2));
        let asked = Instant::now();
        manager.switch(from, lab.others(from)[round % 2]);
        writers.first_away_from(from, asked);
        let pause = writers.longest_pause(asked);

        writers.assert_sound(manager.settle());
        println!("{name}: failover {failover:.2?}, healing {healing:.2?}, switchover {pause:.2?}");
        for (all, sample) in samples.iter_mut().zip([failover, healing, pause]) {
            all.push(sample.as_secs_f64());
        }
    }
    let medians = samples.map(median);
    println!("{name}: medians {medians:.2?} s");
    medians
}

fn main() -> ExitCode {
    drover_lab::program(3, |lab| {
        let cluster = Cluster::form_with_defaults(lab);
        Copies::apply(lab, &[]);
        let ours = measure("Drover", lab, &cluster);
        for host in &lab.hosts {
            host.wipe();
        }
        let theirs = measure("Patroni", lab, &Patroni::start(lab));
        report_figures(&[
            ("failover", ours[0], DEFAULT_FAIL_AFTER + 1.0, "s"),
            ("failover", ours[0] / theirs[0], 0.25, "x Patroni's"),
            ("healing", ours[1] / theirs[1], 1.0, "x Patroni's"),
            ("switchover's pause", ours[2] / theirs[2], 0.5, "x Patroni's"),
        ])
    })
}
