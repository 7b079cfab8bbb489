//! The time from a power cut to the first write of the service's next copy.

use std::thread::sleep;
use std::time::SystemTime;

use drover_lab::{Cluster, FAIL_AFTER, Host, Side, Stamps};

const ROUNDS: u32 = 10;

pub fn start_service(cluster: &Cluster) {
    cluster.apply(&format!("{}placement: {{hosts: [h1, h2, h3]}}", Stamps::service()));
}

/// As a multiple of `fail_after`.
pub fn median(cluster: &Cluster, side: Side) -> f64 {
    let samples: Vec<_> = (0..ROUNDS).map(|round| measure(cluster, side, round)).collect();
    println!("power cuts on the {side:?}: {samples:.2?}");
    drover_lab::median(samples)
}

fn measure(cluster: &Cluster, side: Side, round: u32) -> f64 {
    // This also waits for Drover to switch the last round's host on again.
    cluster.put("stamp", side);
    // Let the cluster go quiet, and strike at a different point between heartbeats each time.
    sleep(FAIL_AFTER * 2 + FAIL_AFTER * round / (ROUNDS + 1));
    cut(cluster, cluster.put("stamp", side))
}

/// Cuts the power of the service's host, and gives the takeover as a multiple of `fail_after`.
pub fn cut(cluster: &Cluster, host: &Host) -> f64 {
    let copies = Stamps::copies().len();
    let cut = SystemTime::now();
    host.power_off();
    let copy = Stamps::copy_after(copies);
    assert_ne!(copy.host, host.name);
    let taken = copy.time.duration_since(cut).expect("the new copy should follow the cut");
    // So that the next round cannot take a status from before the cut for a whole cluster.
    cluster.wait_for_takeover("stamp", host);
    taken.div_duration_f64(FAIL_AFTER)
}
