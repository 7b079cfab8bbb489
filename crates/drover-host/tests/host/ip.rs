use drover_model::Action::{Check, Probe, Start, Stop};
use drover_model::Severity;
use serde_json::{Value, json};

use crate::sandbox::*;

/// Gives the sandbox an `eth0`, with a neighbour at its other end.
fn wire() {
    shell(
        "ip netns add peer
        ip link add eth0 address 02:00:00:00:00:01 up type veth peer name eth0 netns peer
        ip -n peer link set eth0 up
        ip address add 192.0.2.1/24 dev eth0
        ip address add 2001:db8::1/64 dev eth0 nodad
        ip -n peer address add 192.0.2.2/24 dev eth0
        ip -n peer address add 2001:db8::2/64 dev eth0 nodad",
    );
}

fn ip(address: &str) -> Value {
    json!({"ip": {"address": address}})
}

fn addresses() -> String {
    shell("ip -brief address show eth0")
}

#[test]
fn an_address_comes_and_goes_and_the_neighbours_hear_of_it() {
    let Some(host) = isolated(&["ip"]) else { return };
    wire();
    for (address, prefix) in [("192.0.2.50", 24), ("2001:db8::50", 64)] {
        shell(&format!(
            "ip -n peer neigh add {address} dev eth0 lladdr 02:00:00:00:00:99 nud stale"
        ));
        let floating = ip(&format!("{address}/{prefix}"));
        host.down(Probe, &floating);
        for action in [Start, Start, Check, Probe] {
            host.up(action, &floating);
        }
        assert_has(&addresses(), address);
        eventually(|| {
            shell(&format!("ip -n peer neigh show {address}")).contains("02:00:00:00:00:01")
        });
        host.down(Stop, &floating);
        host.down(Stop, &floating);
        host.down(Check, &floating);
        assert!(!addresses().contains(address));
    }
}

#[test]
fn removing_the_first_address_of_a_network_spares_the_rest() {
    let Some(host) = isolated(&["ip"]) else { return };
    wire();
    shell("for at in all eth0; do echo 0 >/proc/sys/net/ipv4/conf/$at/promote_secondaries; done");
    let mut first = ip("198.51.100.1/24");
    assert_eq!(host.failed(Start, &first).severity, Severity::Hard);
    first["ip"]["interface"] = "eth0".into();
    host.up(Start, &first);
    shell("ip address add 198.51.100.2/24 dev eth0");
    host.down(Stop, &first);
    assert_has(&addresses(), "198.51.100.2/24");
}

#[test]
fn the_hosts_own_address_is_left_alone() {
    let Some(host) = isolated(&["ip"]) else { return };
    wire();
    assert_eq!(host.failed(Start, &ip("192.0.2.1/24")).severity, Severity::Fatal);
    host.down(Stop, &ip("192.0.2.1/24"));
    assert_has(&addresses(), "192.0.2.1/24");
}

#[test]
fn a_dead_link_fails_the_check() {
    let Some(host) = isolated(&["ip"]) else { return };
    wire();
    let floating = ip("192.0.2.50/24");
    host.up(Start, &floating);
    shell("ip -n peer link set eth0 down");
    assert_has(&host.failed(Check, &floating).summary, "link of eth0 is down");
    host.up(Probe, &floating);
    host.down(Stop, &floating);
}
