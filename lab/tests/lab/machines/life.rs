//! Installation, reboots, shutdowns and upgrades.

use std::fs;

use drover_lab::{Cluster, FOLDER, Host, Lab, PACKAGE, run, wait_until};

use super::{on_all, through_a_reboot};

lab_test!(host_add_uses_the_package_that_is_there, 2, Machines, |lab| {
    let [first, second] = ["h1", "h2"].map(|name| lab.host(name));
    first.run("drover init --name h1 --address 192.0.2.101 --fail-after 10s");
    first.start_daemon();
    first.run(&format!("install -m 600 {FOLDER}/key ~/.ssh/id_ed25519"));
    first.run("drover host add root@192.0.2.102 --accept-new-host-keys --yes");
    assert_eq!(second.run("readlink /proc/$(</var/lib/drover/daemon.pid)/exe"), "/usr/bin/drover");
    assert_eq!(second.run("find /usr/local/bin /etc/systemd/system -type f -name '*drover*'"), "");
    second.run("systemctl is-enabled drover; systemctl is-enabled drover-hand-over");
});

lab_test!(the_ansible_role_forms_a_cluster_and_then_changes_nothing, 3, Machines, |lab| {
    on_all(lab, |host| drop(host.run("dpkg --purge drover")));
    let play = format!(
        "cd {}/../packaging/ansible
        export HOME={FOLDER} ANSIBLE_HOST_KEY_CHECKING=no ANSIBLE_PIPELINING=yes ANSIBLE_TIMEOUT=60
        export ANSIBLE_SSH_COMMON_ARGS='-o UserKnownHostsFile=/dev/null'
        /opt/drover-lab/ansible/bin/ansible-playbook -i inventory.yaml playbook.yaml --user root --private-key {FOLDER}/key \\
            -e drover_package={PACKAGE} -e drover_fail_after=10s -e ansible_become=no -e ansible_python_interpreter=/usr/bin/python3",
        env!("CARGO_MANIFEST_DIR")
    );
    run(&play);
    assert_eq!(lab.hosts[2].run("drover host ls | grep -c 'up  *control'"), "3");
    let again = run(&play);
    assert_eq!(again.matches("changed=0").count(), 3, "{again}");
});

/// A unit, a container and a process. Each that must stop earlier takes longer over it.
fn three_tiers() -> String {
    format!(
        "kind: Service
name: back
resources: [{{name: it, systemd: {{unit: back.service}}, timeout: {{start: 2m}}}}]
---
kind: Service
name: middle
after: [back]
resources:
  - name: it
    timeout: {{start: 2m, stop: 1m}}
    container:
      image: localhost/box
      network: none
      mounts: [{{source: {FOLDER}, target: /lab}}]
      command: [/lab/bin/announce, middle, '{{host}}', '2']
---
kind: Service
name: front
after: [middle]
resources: [{{name: it, process: {{command: [{FOLDER}/bin/announce, front, '{{host}}', '4']}}}}]
---
{{kind: Group, name: all, rule: together, level: host, members: [back, middle, front]}}"
    )
}

const TIERS: [&str; 3] = ["back", "middle", "front"];

fn announced() -> String {
    fs::read_to_string(format!("{FOLDER}/announced")).unwrap_or_default()
}

fn stops() -> usize {
    announced().matches("stop ").count()
}

/// Checks that all starts and stops so far were in order, and that no copy ended without its stop.
#[track_caller]
fn tiers_running() -> usize {
    let log = announced();
    let mut running: usize = 0;
    for line in log.lines() {
        let (verb, tier) = if line.starts_with("start") {
            running += 1;
            ("start", running - 1)
        } else {
            running = running.checked_sub(1).expect("only what has started can stop");
            ("stop", running)
        };
        let is_due =
            TIERS.get(tier).is_some_and(|tier| line.starts_with(&format!("{verb} {tier} ")));
        assert!(is_due, "`{line}` is out of order in:\n{log}");
    }
    running
}

/// Waits until all is up again without a fence, and returns the holder.
#[track_caller]
fn settle(lab: &Lab) -> &Host {
    let (_, holder) = Cluster::of(lab).settle("front");
    wait_until("all have started", || tiers_running() == TIERS.len());
    assert!(lab.hosts.iter().all(|host| lab.power.off_requests(host).is_empty()));
    holder
}

fn shut_down(host: &Host) {
    host.try_run("systemctl poweroff --no-block");
    wait_until("it has switched itself off", || !host.is_on());
}

fn start_three_tiers(lab: &Lab) {
    let unit = format!("[Service]\nKillMode=mixed\nExecStart={FOLDER}/bin/announce back %H 0");
    on_all(lab, |host| {
        host.run(&format!(
            "echo '{unit}' >/etc/systemd/system/back.service; {FOLDER}/bin/make-image"
        ));
    });
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    cluster.apply(&three_tiers());
}

fn reboot(host: &Host) {
    through_a_reboot(host, || drop(host.try_run("systemctl reboot --no-block")));
}

lab_test!(an_upgrade_stops_nothing_and_shutdowns_stop_all_in_order, 3, Machines, |lab| {
    start_three_tiers(lab);
    let holder = settle(lab);
    let daemon = holder.pid_of("daemon");
    holder.run(&format!("dpkg --install --path-exclude='/usr/share/*' {PACKAGE}"));
    assert_ne!(holder.pid_of("daemon"), daemon);
    assert_eq!((&settle(lab).name, stops()), (&holder.name, 0));

    reboot(holder);
    assert_ne!(settle(lab).name, holder.name);

    on_all(lab, shut_down);
    on_all(lab, Host::power_on);
    settle(lab);
});

lab_test!(each_host_reboots_and_then_they_shut_down_one_by_one, 3, Machines, |lab| {
    start_three_tiers(lab);
    for host in &lab.hosts {
        let held = settle(lab).name == host.name;
        let before = stops();
        reboot(host);
        assert_ne!(settle(lab).name, host.name);
        assert_eq!(stops() - before, if held { 3 } else { 0 });
    }

    // The services flee twice, and their last host stops what has reached it without a quorum.
    let first = settle(lab);
    shut_down(first);
    let second = Cluster::of(lab).wait_for_takeover("front", first);
    shut_down(second);
    lab.hosts.iter().filter(|host| host.is_on()).for_each(|host| shut_down(host));
    assert_eq!(tiers_running(), 0);
    on_all(lab, Host::power_on);
    settle(lab);
});
