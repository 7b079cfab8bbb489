use drover_lab::{Claim, OverlapCheck};

const TAKE: &str = "mount --mkdir -t tmpfs held /srv/held
    ip address add 192.0.2.50/24 dev eth0
    ip address add 2001:db8::50/64 dev eth0";
const RELEASE: &str = "ip address delete 2001:db8::50/64 dev eth0
    ip address delete 192.0.2.50/24 dev eth0
    umount /srv/held";

fn claims() -> [Claim; 3] {
    let address = |text: &str| Claim::Address(text.parse().unwrap());
    [Claim::Mount("/srv/held"), address("192.0.2.50"), address("2001:db8::50")]
}

lab_test!(hand_overs_and_power_cuts_are_no_overlap, 2, |lab| {
    let [h1, h2] = ["h1", "h2"].map(|name| &**lab.host(name));
    let check = OverlapCheck::start(lab, &claims());
    for host in [h1, h2].repeat(50) {
        host.run(&format!("{TAKE}\n{RELEASE}"));
    }
    h1.run(TAKE);
    check.assert_none(&[h1]);
    h1.power_off();
    h2.run(TAKE);
    h1.power_on();
    check.assert_none(&[h1, h2]);
});

lab_test!(an_overlap_with_a_frozen_host_is_remembered, 2, |lab| {
    let [h1, h2] = ["h1", "h2"].map(|name| &**lab.host(name));
    let check = OverlapCheck::start(lab, &claims());
    h1.run(TAKE);
    h1.freeze();
    h2.run(&format!("{TAKE}\nsleep 1\n{RELEASE}"));
    assert_eq!(check.overlaps(), claims().map(|claim| (claim, ["h1", "h2"].map(String::from))));
});
