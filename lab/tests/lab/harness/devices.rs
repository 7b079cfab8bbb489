use std::time::Duration;

use drover_lab::{Bmc, Conduct, Host, Lab, Watchdog, stays, wait_until};

const OK: Option<i32> = Some(0);
const FAILED: Option<i32> = Some(1);
const IS_OFF: Option<i32> = Some(2);

/// Calls a fence agent on the first host, as a cluster manager does.
fn call(lab: &Lab, agent: &str, params: &str, action: &str) -> Option<i32> {
    let outcome =
        lab.hosts[0].try_run(&format!("printf '%s\\n' {params} action={action} | {agent}"));
    println!("{outcome}");
    outcome.code
}

fn switch(lab: &Lab, plug: &str, action: &str) -> Option<i32> {
    call(lab, "fence_lab", &format!("plug={plug}"), action)
}

lab_test!(the_fence_agent_obeys_fails_or_lies, 2, |lab| {
    let host = lab.host("h2");
    lab.power.set_conduct("h2", Conduct::Failing);
    assert_eq!((switch(lab, "h2", "off"), switch(lab, "h2", "status")), (FAILED, FAILED));
    lab.power.set_conduct("h2", Conduct::Lying);
    assert_eq!((switch(lab, "h2", "off"), switch(lab, "h2", "status")), (OK, IS_OFF));
    assert!(host.is_on());

    lab.power.set_conduct("h2", Conduct::Honest);
    assert_eq!((switch(lab, "h2", "off"), switch(lab, "h2", "status")), (OK, IS_OFF));
    assert!(!host.is_on());
    assert_eq!((switch(lab, "h2", "on"), switch(lab, "h2", "status")), (OK, OK));
    assert_eq!(host.boots(), 2);
    assert_eq!(lab.power.off_requests(host), ["h2"; 3]);
});

lab_test!(a_host_with_two_supplies_runs_until_both_are_off, 2, |lab| {
    for (plug, action) in [("h2-a", "off"), ("h2-a", "on"), ("h2-b", "off")] {
        assert_eq!(switch(lab, plug, action), OK);
        assert!(lab.host("h2").is_on());
    }
    assert_eq!(switch(lab, "h2-a", "off"), OK);
    assert!(!lab.host("h2").is_on());
});

lab_test!(fence_ipmilan_switches_a_host_through_its_bmc, 2, |lab| {
    let host = lab.host("h2");
    let bmc = Bmc::start(host);
    let ipmi = |password: &str, action: &str| {
        let params =
            format!("ip={} lanplus=1 cipher=3 username=admin password={password}", bmc.address);
        call(lab, "fence_ipmilan", &params, action)
    };
    assert_eq!(ipmi("wrong", "off"), FAILED);
    assert_eq!(ipmi("change-me", "status"), OK);
    assert_eq!((ipmi("change-me", "off"), ipmi("change-me", "status")), (OK, IS_OFF));
    assert!(!host.is_on());
    assert_eq!(ipmi("change-me", "on"), OK);
    assert!(host.is_on());
});

/// Opens the device on a host, sets and reads back a timeout of two seconds, and goes on in Perl.
fn arm_then(host: &Host, watchdog: &Watchdog, rest: &str) {
    host.run(&format!(
        r#"perl -e 'sysopen(W, "{}", 1) or die $!;
        ioctl(W, 0xc0045706, $set = pack("i", 2)) or die $!;
        ioctl(W, 0x80045707, $got = pack("i", 0)) or die $!;
        unpack("i", $got) == 2 or die "wrong timeout";
        ioctl(W, 0x80285700, $info = pack("x40")) or die $!;
        unpack("I", $info) & 0x100 or die "no magic close";
        {rest}'"#,
        watchdog.path
    ));
}

const TWO_TIMEOUTS: Duration = Duration::from_secs(4);

lab_test!(the_watchdog_resets_a_frozen_host_once, 1, |lab| {
    let host = lab.host("h1");
    let watchdog = Watchdog::attach(host);
    let feed = r#"fork and exit; close STDOUT; close STDERR;
        while (syswrite(W, ".")) { select(undef, undef, undef, 0.2) }"#;
    arm_then(host, &watchdog, feed);
    stays("a fed watchdog is quiet", TWO_TIMEOUTS, || host.boots() == 1);
    assert!(host.try_run(&format!(": >>{}", watchdog.path)).stderr.contains("busy"));

    host.freeze();
    wait_until("the host is reset", || host.boots() == 2 && host.is_running());
    stays("the reset disarmed it", TWO_TIMEOUTS, || host.boots() == 2 && !watchdog.is_armed());
});

lab_test!(only_the_magic_close_disarms_the_watchdog, 1, |lab| {
    let host = lab.host("h1");
    let watchdog = Watchdog::attach(host);
    arm_then(host, &watchdog, r#"syswrite(W, "V")"#);
    stays("it is disarmed", TWO_TIMEOUTS, || host.boots() == 1);

    arm_then(host, &watchdog, r#"syswrite(W, "V"); syswrite(W, ".")"#);
    wait_until("the host is reset", || host.boots() == 2);
});
