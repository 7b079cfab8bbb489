//! What it costs the leader to record its inputs.
//!
//! A machine's speed drifts by more than that cost. So a cluster that records and one that does not
//! do the same work at the same time.

use std::sync::Barrier;
use std::thread;

use drover_model::Span;

use crate::site::Site;
use crate::trial::Trial;

const HOSTS: usize = 200;
const ROUNDS: u8 = 12;

/// The leader's CPU time with the recording, in percent more than without it.
pub fn measure(fail_after: Span) -> f64 {
    let excesses: Vec<_> = (0..ROUNDS).map(|round| excess(round % 2, fail_after)).collect();
    let count = f64::from(ROUNDS);
    let mean = excesses.iter().sum::<f64>() / count;
    let squares: f64 = excesses.iter().map(|excess| (excess - mean).powi(2)).sum();
    let error = (squares / (count - 1.0) / count).sqrt();
    println!("percent more CPU: {excesses:.1?}, with a standard error of {error:.1} in the mean");
    mean
}

/// `recording` is the number of the site that records.
fn excess(recording: u8, fail_after: Span) -> f64 {
    let together = &Barrier::new(2);
    let cpu = |number, environment| {
        Trial::at(Site { number, environment }, HOSTS, fail_after, |trial| {
            together.wait();
            let cpu = trial.cpu_of_a_busy_time();
            together.wait();
            cpu
        })
    };
    thread::scope(|scope| {
        let without = scope.spawn(|| cpu(1 - recording, "DROVER_RECORDING=off"));
        let with = cpu(recording, "");
        (with / without.join().expect("the other trial should pass") - 1.0) * 100.0
    })
}
