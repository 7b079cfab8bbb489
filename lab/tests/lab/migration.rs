//! A QEMU machine, under libvirt and the stock `VirtualDomain` agent, moves without a restart.

use drover_lab::{Cluster, Host, Lab, wait_until};

const EXAMPLE: &str = include_str!("../../../examples/machine.yaml");
const LIBVIRT: &str = "qemu+tcp://localhost/session";
const LIBVIRT_PORT: u16 = 16509;

fn start_guest(lab: &Lab) -> Cluster<'_> {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    for host in &lab.hosts {
        host.run("$LAB/guest/prepare");
    }
    for host in &lab.hosts {
        let ask = format!("virsh -c {LIBVIRT} capabilities");
        wait_until("libvirtd answers", || host.try_run(&ask).succeeded());
    }
    // The lab has no ssh, and the guest would not hear a request to shut down.
    let specs = EXAMPLE.replace("qemu:///system", LIBVIRT);
    let specs = specs.replace("migration_transport: ssh", "force_stop: 'true'");
    cluster.apply(&format!("{specs}    timeout: {{migrate: 20s}}"));
    cluster
}

/// What the guest has printed on that host, once that is a few lines.
fn output_on(host: &Host) -> String {
    let read = || host.try_run("cat /var/log/guest/serial").stdout;
    wait_until("the guest counts", || read().lines().count() > 5);
    read()
}

/// The guest has counted from zero, and neither skipped nor repeated a number.
#[track_caller]
fn assert_unbroken(output: &str) {
    let digit = |number: usize, letter: u8| number * 16 + usize::from(letter - b'a');
    let (whole_lines, _) = output.rsplit_once('\n').unwrap();
    let numbers: Vec<_> = whole_lines.lines().map(|line| line.bytes().fold(0, digit)).collect();
    assert_eq!(numbers, Vec::from_iter(0..numbers.len()));
}

fn runs_qemu(host: &Host) -> bool {
    host.try_run("pgrep -f '^/usr/bin/qemu-system.*guest=guest'").succeeded()
}

lab_test!(a_moved_machine_keeps_its_memory, 3, |lab| {
    let cluster = start_guest(lab);
    let (_, first) = cluster.settle("guest");
    let mut here = first;
    let mut output = String::new();
    for next in lab.others(first) {
        output_on(here);
        here.run(&format!("drover move guest --to {}", next.name));
        assert!(!runs_qemu(here) && runs_qemu(next));
        output += &output_on(here);
        here = next;
    }
    assert_eq!(cluster.settle("guest").1.name, here.name);
    assert_unbroken(&(output + &output_on(here)));

    here.run("drover stop guest");
    for host in &lab.hosts {
        assert!(!runs_qemu(host));
        host.run(&format!("virsh -c {LIBVIRT} list"));
    }
    lab.assert_all_spared();
});

lab_test!(a_failed_migration_ends_in_a_restart, 3, |lab| {
    let cluster = start_guest(lab);
    let (_, old) = cluster.settle("guest");
    let new = lab.others(old)[0];
    output_on(old);
    lab.close_port(new, &[old], LIBVIRT_PORT);
    old.run(&format!("drover move guest --to {}", new.name));
    assert_eq!(cluster.settle("guest").1.name, new.name);
    assert!(!runs_qemu(old));
    assert_unbroken(&output_on(new));
});
