//! Tests on whole machines, which need the image that `lab/image` builds.

mod ceph;
mod drbd;
mod drivers;
mod fencing;
mod imports;
mod life;
mod nfs;
mod power_cuts;
mod versus;
mod volumes;

use std::thread;

use drover_lab::{Host, Lab, wait_until};

fn on_all(lab: &Lab, action: impl Fn(&Host) + Sync) {
    thread::scope(|scope| lab.hosts.iter().for_each(|host| drop(scope.spawn(|| action(host)))));
}

/// Does something that ends the host's boot, and waits for the next one.
#[track_caller]
fn through_a_reboot(host: &Host, action: impl FnOnce()) {
    let before = host.boot_id().expect("it should answer");
    action();
    wait_until("it has booted again", || host.boot_id().is_some_and(|boot| boot != before));
}

lab_test!(
    a_host_that_loses_its_gateway_gives_up_its_service,
    3,
    Machines,
    crate::health::leave_a_host_without_its_gateway
);
