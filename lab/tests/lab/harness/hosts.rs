use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::time::Duration;

use drover_lab::{Host, Link, Stamps, stays, wait_until};

const A_WHILE: Duration = Duration::from_secs(1);

lab_test!(a_reboot_keeps_the_disk_and_nothing_else, 2, |lab| {
    let host = lab.host("h1");
    let other = lab.host("h2");
    let boot_id = || host.run("cat /proc/sys/kernel/random/boot_id");
    let marks = |host: &Host| host.try_run("ls -d {/var/lib,/run,/tmp,/sys/fs/cgroup}/mark").stdout;
    let first_boot = boot_id();
    host.run("mkdir {/var/lib,/run,/tmp,/sys/fs/cgroup}/mark");
    assert_eq!(host.run("uname -n"), "h1");
    assert_eq!(marks(other), "");

    host.power_off();
    host.power_on();
    assert_ne!(boot_id(), first_boot);
    assert_eq!(marks(host), "/var/lib/mark\n");
});

lab_test!(a_host_sees_no_disk_or_cgroup_of_the_machine, 1, |lab| {
    let host = lab.host("h1");
    assert_eq!(host.run("find /dev -type b -o -name 'watchdog*'"), "");
    assert_eq!(host.run("findmnt -nro TARGET -t cgroup,cgroup2"), "/sys/fs/cgroup");
    assert_eq!(host.run("grep ^0: /proc/self/cgroup"), "0::/");
});

lab_test!(orphans_are_reaped, 1, |lab| {
    let host = lab.host("h1");
    let orphan = host.run("sleep 0.2 >/dev/null 2>&1 & echo $!");
    wait_until("it is reaped", || !host.try_run(&format!("test -e /proc/{orphan}")).succeeded());
});

lab_test!(a_power_cut_closes_no_connection, 1, |lab| {
    let host = lab.host("h1");
    let address = Link::First.lab_address();
    let listener = TcpListener::bind((address, 80)).unwrap();
    host.run(&format!("exec 3<>/dev/tcp/{address}/80; setsid --fork sleep 600 >/dev/null 2>&1"));
    let (mut connection, _) = listener.accept().unwrap();

    host.power_off();
    connection.set_read_timeout(Some(A_WHILE)).unwrap();
    assert_eq!(connection.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
});

lab_test!(a_frozen_host_does_nothing_until_thawed, 1, |lab| {
    let host = lab.host("h1");
    let written = || drover_lab::run("wc -l <$LAB/stamps");
    Stamps::by_hand(host, "start").output();
    Stamps::copy_after(0);

    host.freeze();
    let before = written();
    stays("it writes nothing", A_WHILE, || written() == before);
    host.thaw();
    wait_until("it writes again", || written() != before);

    Stamps::by_hand(host, "stop").output();
    assert_eq!(Stamps::by_hand(host, "monitor").code, Some(7));
    assert_eq!(Stamps::copies().len(), 1);
});

/// Sends a datagram to a closed port, which the receiver's kernel counts.
fn reaches(from: &Host, to: &Host, link: Link) -> bool {
    let received = || to.run("grep ^Udp: /proc/net/snmp | tail -1 | cut -d' ' -f3");
    let before = received();
    from.run(&format!("echo >/dev/udp/{}/9; sleep 0.2", to.address(link)));
    received() != before
}

lab_test!(a_cut_takes_one_direction_of_one_link, 3, |lab| {
    let [h1, h2, h3] = ["h1", "h2", "h3"].map(|name| &**lab.host(name));
    assert!(reaches(h1, h2, Link::First));

    lab.cut(&[h1], &[h2], &[Link::First]);
    assert!(!reaches(h1, h2, Link::First));
    assert!(reaches(h2, h1, Link::First));
    assert!(reaches(h1, h2, Link::Second));
    assert!(reaches(h1, h3, Link::First));
});

lab_test!(a_partition_outlasts_a_reboot_until_healed, 2, |lab| {
    let [h1, h2] = ["h1", "h2"].map(|name| &**lab.host(name));
    lab.isolate(h1, &Link::BOTH);
    h1.power_off();
    h1.power_on();
    for link in Link::BOTH {
        assert!(!reaches(h1, h2, link) && !reaches(h2, h1, link));
    }
    lab.heal();
    wait_until("they reach each other", || {
        Link::BOTH.into_iter().all(|link| reaches(h1, h2, link) && reaches(h2, h1, link))
    });
});
