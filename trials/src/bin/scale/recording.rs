//! What it costs the leader to record its inputs.

use drover_model::Span;

use crate::trial::Trial;

const HOSTS: usize = 200;
const ROUNDS: usize = 6;

/// The leader's CPU time with the recording, in percent more than without it.
pub fn measure(fail_after: Span) -> f64 {
    let cpu = |environment| Trial::under(environment, HOSTS, fail_after, Trial::cpu_of_a_busy_time);
    let (on, off): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (cpu(""), cpu("DROVER_RECORDING=off"))).unzip();
    println!("seconds of the leader's CPU: {on:.2?} with the recording, and {off:.2?} without");
    (on.iter().sum::<f64>() / off.iter().sum::<f64>() - 1.0) * 100.0
}
