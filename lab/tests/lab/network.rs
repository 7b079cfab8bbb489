//! Redundant links, and floating addresses as their neighbours see them.

use drover_lab::{Claim, Cluster, Lab, Link, OverlapCheck, Side, Stamps, run, stays, wait_until};

use crate::QUIET;
use crate::fixtures::start_stamp;

lab_test!(one_dead_link_of_two_is_only_a_warning, 3, |lab| {
    let cluster = Cluster::form_on(lab, &Link::BOTH);
    cluster.fence_with_power_strip();
    let overlap = start_stamp(lab, &cluster, "");
    for link in Link::BOTH {
        let holder = cluster.put("stamp", Side::Follower);
        let observer = lab.others(holder)[0];
        let copies = Stamps::copies();
        let address = holder.address(link).to_string();
        let wait_for_warning = |expected: bool| {
            Cluster::wait_on(
                observer,
                &format!("a warning of {address} is {expected}"),
                |status| {
                    let warned = status.warnings.iter().any(|text| text.contains(&address));
                    (warned == expected && status.host_is(holder, "up")).then_some(())
                },
            );
        };

        lab.isolate(holder, &[link]);
        wait_for_warning(true);
        stays("the service runs on", QUIET, || Stamps::copies() == copies);
        lab.heal();
        wait_for_warning(false);
        lab.assert_all_spared();
        overlap.assert_none(&[holder]);
    }
});

/// The neighbour is the lab itself. It sends nothing after the move, so only the new holder's
/// announcement can correct what it has cached.
fn a_neighbour_follows(lab: &Lab, address: &str, prefix: u8) {
    let cluster = Cluster::form(lab);
    let claim = Claim::Address(address.parse().unwrap());
    let overlap = OverlapCheck::start(lab, &[claim]);
    cluster.apply(&format!(
        "kind: Service\nname: front\nresources: [{{name: ip, ip: {{address: '{address}/{prefix}'}}}}]"
    ));
    let (_, old) = cluster.settle("front");
    let new = lab.others(old)[0];
    // An entry that is stale, and that nothing uses, is never refreshed by the kernel itself.
    let switch = Link::First.switch();
    let mac = old.mac(Link::First);
    run(&format!("ip neighbour replace {address} dev {switch} lladdr {mac} nud stale"));

    old.run(&format!("drover move front --to {} --yes", new.name));
    wait_until("the neighbour knows the new holder", || {
        run(&format!("ip neighbour show to {address}")).contains(&new.mac(Link::First))
    });
    // A refusal can only come from the holder, so the address is usable and not merely there.
    let answer = run(&format!("timeout 10 bash -c ': </dev/tcp/{address}/9' 2>&1 || true"));
    assert!(answer.contains("Connection refused"), "{answer}");
    assert_eq!(claim.holders(lab), [&new.name]);
    overlap.assert_none(&[old, new]);
}

lab_test!(a_neighbour_follows_an_ipv4_address, 3, |lab| a_neighbour_follows(lab, "192.0.2.50", 24));

lab_test!(a_neighbour_follows_an_ipv6_address, 3, |lab| a_neighbour_follows(
    lab,
    "2001:db8::50",
    64
));
