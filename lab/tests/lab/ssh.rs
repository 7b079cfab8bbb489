//! Bare hosts, each with a real sshd, are added from the first.

use drover_lab::{Cluster, Host, Lab, Outcome, Status, run, wait_until};

const GUIDE: &str = include_str!("../../../docs/hosts.md");
const ADD: &str = "drover host add --accept-new-host-keys";

/// Gives the first host, which alone has the program and the operator's key.
fn furnish(lab: &Lab) -> &Host {
    run(r#"install --strip "$DROVER" $LAB/bare/drover
        cp $LAB/bare/installed $LAB/bin/drover
        ssh-keygen -q -t ed25519 -N '' -f $LAB/bare/operator"#);
    for host in &lab.hosts {
        host.run("$LAB/bare/furnish");
    }
    let first = &lab.hosts[0];
    first.run("cp $LAB/bare/drover /usr/local/bin; cp $LAB/bare/operator /root/.ssh/id_ed25519");
    first
}

fn found(lab: &Lab) -> &Host {
    let first = furnish(lab);
    first.run("drover init --name h1 --address 192.0.2.101 --store etcd --fail-after 1s");
    first.start_daemon();
    Cluster::wait_on(first, "h1 is up", |status| status.host_is(first, "up").then_some(()));
    first
}

/// As `Cluster::form`, but each host gets a program of its own over SSH.
pub fn form(lab: &Lab) -> Cluster<'_> {
    let first = found(lab);
    first.run(&format!("{ADD} root@h2 root@h3 --role control"));
    for host in &lab.hosts[3..] {
        first.run(&format!("{ADD} admin@{}", host.name));
    }
    Cluster::of(lab)
}

/// All that an installation could leave behind.
fn traces(host: &Host) -> String {
    host.run(
        "find /usr/local/bin /etc/systemd/system /var/lib /run -path '*drover*' -ls
        pgrep -lx 'drover|etcd' || true",
    )
}

pub fn members(first: &Host) -> Vec<String> {
    let hosts = Status::on(first).unwrap().hosts.into_iter();
    hosts.map(|host| format!("{} {}", host.name, host.state)).collect()
}

/// Whether the text has each part, in this order, however it is spaced.
fn has_all<'a>(text: &str, parts: impl IntoIterator<Item = &'a str>) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let text = squeezed(text);
    let after = |rest: usize, part| {
        let part = squeezed(part);
        Some(rest + text[rest..].find(&part)? + part.len())
    };
    parts.into_iter().try_fold(0, after).is_some()
}

#[track_caller]
pub fn assert_tells(outcome: Outcome, code: i32, parts: &[&str]) {
    let tells = has_all(&format!("{}{}", outcome.stdout, outcome.stderr), parts.iter().copied());
    assert!(outcome.code == Some(code) && tells, "expected {code} and {parts:?} of {outcome}");
}

lab_test!(the_guide_makes_a_cluster_of_five, 5, |lab| {
    let first = furnish(lab);
    for host in lab.others(first) {
        host.run("mount --bind /dev/null /usr/bin/etcd");
    }
    let blocks = GUIDE.split("```console").skip(1).map(|part| part.split("```").next().unwrap());
    for example in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
        let (line, shown) = example.split_once('\n').unwrap_or((example, ""));
        assert_tells(first.try_run(line), 0, &Vec::from_iter(shown.lines()));
        if line.contains("drover daemon") {
            Cluster::wait_on(first, "h1 is up", |status| status.host_is(first, "up").then_some(()));
        }
    }
    for host in lab.others(first) {
        host.run("cmp $LAB/bare/drover /usr/local/bin/drover");
        assert_eq!(host.run("ls -A /usr/local/bin"), "drover");
    }
    // The new control hosts really vote.
    first.power_off();
    wait_until("the others go on", || lab.host("h5").try_run("drover host freeze h5").succeeded());
});

lab_test!(each_bad_host_gets_its_own_message, 6, |lab| {
    let first = found(lab);
    lab.host("h2").run("echo >/root/.ssh/authorized_keys");
    lab.host("h3").run("rm /etc/sudoers.d/admin");
    lab.host("h4").run("mount --bind /dev/null /usr/bin/sudo");
    first.run(r#"echo "h5 $(cat /run/host-key.pub)" >/root/.ssh/known_hosts"#);
    first.run("echo 'StrictHostKeyChecking no' >/root/.ssh/config");

    assert_tells(first.try_run("drover host add root@h6"), 1, &["its host key is unknown"]);
    let logins = "root@192.0.2.199 root@h2 admin@h3 admin@h4 root@h5 root@h6";
    let outcome = first.try_run(&format!("{ADD} {logins}"));
    let said = [
        "root@192.0.2.199: failed: it is unreachable",
        "root@h2: failed: it refused the login",
        "admin@h3: failed: the user is not root and cannot use sudo (sudo: a password is required)",
        "admin@h4: failed: the user is not root and cannot use sudo",
        "root@h5: failed: its host key has changed",
        "root@h6 has joined as h6",
    ];
    assert_tells(outcome, 1, &said);
    assert_eq!(members(first), ["h1 up", "h6 up"]);
    for host in &lab.hosts[1..5] {
        assert_eq!(traces(host), "");
    }

    // A host that swallows packets costs only its own time.
    lab.close_port(lab.host("h4"), &[first], 22);
    let outcome = first.try_run(&format!("{ADD} root@h4 root@h3 --timeout 8s"));
    assert!(has_all(&outcome.stderr, ["root@h3: up", "root@h4: timed out after 8s"]), "{outcome}");
    assert_eq!(members(first), ["h1 up", "h3 up", "h6 up"]);
});

lab_test!(a_failure_leaves_the_host_as_it_was, 2, |lab| {
    let first = found(lab);
    let host = lab.host("h2");
    let add = |flags: &str| first.try_run(&format!("{ADD} admin@h2 {flags}"));
    host.run("echo older >/usr/local/bin/drover; mkdir -p /run/systemd/system");
    let before = traces(host);
    let assert_fails = |flags, code, parts: &[&str]| {
        assert_tells(add(flags), code, parts);
        assert_eq!((traces(host), members(first)), (before.clone(), vec!["h1 up".into()]));
    };
    assert_fails("--dry-run", 0, &["would join as h2"]);
    assert_fails("--name h1", 1, &["another host is named h1"]);
    assert_fails("--port 22", 3, &["is unfit", "cannot listen on 192.0.2.102:22"]);
    lab.close_port(host, &[first], 7422);
    assert_fails("--role control", 3, &["is unfit", "cannot be reached at 192.0.2.102:7422"]);
    lab.heal();
    host.run("printf '#!/bin/sh\\necho 0' | install /dev/stdin /usr/local/sbin/sha256sum");
    assert_fails("", 1, &["damaged on its way"]);
    host.run("rm /usr/local/sbin/sha256sum");
    // The real systemctl finds no systemd to talk to, once the program and the units are in place.
    assert_fails("", 1, &["systemctl daemon-reload"]);
    // This one fails only after the host has joined.
    host.run("cp $LAB/bare/systemctl /usr/local/sbin; touch /run/refuse-to-start");
    assert_fails("", 1, &["Job for drover.service failed"]);

    host.run("rm /run/refuse-to-start");
    assert_tells(add("--name db --address 198.51.100.102 --dry-run"), 0, &["db", "198.51.100.102"]);
    assert_tells(add("--json"), 0, &[r#""outcome":"joined""#]);
    let unit = host.run("cat /etc/systemd/system/multi-user.target.wants/drover.service");
    assert_eq!(unit, include_str!("../../../examples/drover.service").trim());
    host.run("/usr/bin/systemctl --root=/ is-enabled drover-hand-over");
    assert_eq!(host.run("ls -A /usr/local/bin"), "drover");
});

lab_test!(an_interrupted_add_leaves_nothing_half_done, 2, |lab| {
    let first = found(lab);
    let host = lab.host("h2");
    let interrupt = || {
        first.run(&format!("setsid {ADD} admin@h2 &>/dev/null & echo $! >/run/add.pid"));
        wait_until("it starts the daemon", || host.try_run("rm /run/starting").succeeded());
        first.run("kill -KILL -- -$(</run/add.pid)");
        wait_until("the connection is gone", || {
            host.run("ss -Ht state established sport 22").is_empty()
        });
    };
    host.run("mkdir -p /run/systemd/system; cp $LAB/bare/systemctl /usr/local/sbin");
    host.run("touch /run/hold-the-start");
    interrupt();
    host.run("touch /run/refuse-to-start; rm /run/hold-the-start");
    wait_until("it has undone everything", || traces(host).is_empty());

    host.run("touch /run/hold-the-start; rm /run/refuse-to-start");
    interrupt();
    host.run("rm /run/hold-the-start");
    wait_until("it has finished", || members(first) == ["h1 up", "h2 up"]);
    wait_until("the copy is gone", || host.run("ls -A /usr/local/bin") == "drover");
});

lab_test!(adding_control_hosts_again_brings_back_the_quorum, 3, |lab| {
    let first = found(lab);
    first.run(&format!("{ADD} root@h2 root@h3 --role control"));
    // As after a power cut, when nothing starts the daemons at boot.
    for host in &lab.hosts {
        host.run("cd /var/lib/drover; kill -KILL $(cat guard.pid daemon.pid) $(pgrep -x etcd)");
    }
    wait_until("the daemon has stopped", || first.pid_of("daemon").is_none());
    first.start_daemon();
    wait_until("it answers", || Status::on(first).is_some_and(|status| !status.is_current()));
    let outcome = first.try_run(&format!("{ADD} root@h2 root@h3"));
    assert_tells(outcome, 0, &["h2 (control", "was started", "h3 (control", "was started"]);
    assert!(Status::on(first).unwrap().is_current());
});

lab_test!(a_rerun_only_repairs, 3, |lab| {
    let first = found(lab);
    let host = lab.host("h2");
    let foreign = lab.host("h3");
    let add = |words: &str| first.try_run(&format!("{ADD} {words}"));
    // Login scripts may print anything.
    host.run(r#"echo 'printf "\377\nhello"' >/home/admin/.bashrc; usermod -s /bin/bash admin"#);
    assert_tells(add("admin@h2 --name db"), 0, &["has joined as db", "calls itself h2"]);
    let daemon = host.pid_of("daemon").unwrap();
    assert_tells(add("root@h2"), 0, &["is already db"]);
    assert_tells(add("root@h2 --role control"), 1, &["a member as db, with the role agent"]);
    assert_eq!(host.pid_of("daemon"), Some(daemon));

    host.run(&format!("kill {daemon}; rm /usr/local/bin/drover"));
    wait_until("the daemon has stopped", || host.pid_of("daemon").is_none());
    assert_tells(add("root@h2"), 0, &["its daemon was started"]);
    assert_eq!(members(first), ["db up", "h1 up"]);

    foreign.run("$LAB/bare/drover init --name h3");
    let before = traces(foreign);
    assert_tells(add("root@h3"), 1, &["it is h3 of another cluster"]);
    assert_eq!(traces(foreign), before);
    foreign.run("rm /var/lib/drover/host.json");
    assert_tells(add("root@h3"), 1, &["/var/lib/drover is not empty"]);
});

lab_test!(the_clusters_key_is_rotated_on_its_hosts, 3, |lab| {
    let first = found(lab);
    let h2 = lab.host("h2");
    let h3 = lab.host("h3");
    let old = first.run("drover host key show");
    first.run("rm /root/.ssh/id_ed25519");
    h2.run(&format!("echo '{old}' >/root/.ssh/authorized_keys"));
    h3.run(&format!("echo 'no-pty {old}' >>/home/admin/.ssh/authorized_keys"));
    let keys = || [h2.run("cat /root/.ssh/*"), h3.run("cat /home/admin/.ssh/*")];
    let before = keys();
    assert_tells(first.try_run(&format!("{ADD} root@h2")), 1, &["refused the login"]);
    first.run(&format!("{ADD} root@h2 --role control --cluster-key"));

    let rotate = "drover host key rotate --accept-new-host-keys --yes root@h2 admin@h3";
    first.run(&format!("{rotate} --dry-run"));
    assert_tells(first.try_run(&format!("{rotate} root@h3")), 1, &["for root@h3", "old key stays"]);
    h3.run("chmod 500 /home/admin/.ssh");
    assert_tells(first.try_run(rotate), 1, &["for admin@h3", "old key stays"]);
    h3.run("chmod 700 /home/admin/.ssh");
    assert_eq!((keys(), first.run("drover host key show")), (before.clone(), old.clone()));

    let new = first.run(rotate);
    assert_ne!(new, old);
    assert_eq!(keys(), before.map(|before| before.replace(&old, &new)));
    // Another control host has the key too.
    wait_until("h2 logs in", || {
        h2.try_run("drover host facts admin@h3 --cluster-key --accept-new-host-keys").succeeded()
    });
    h2.run(&format!("{ADD} admin@h3 --cluster-key"));

    first.run("echo 'Host far\n Hostname h3\n User root' >/run/config");
    let facts = "drover host facts --ssh far --ssh-config /run/config --ssh-key $LAB/bare/operator";
    assert_tells(first.try_run(facts), 0, &["hostname h3", "eth0 192.0.2.103"]);
});

lab_test!(the_guide_to_two_hosts_and_a_witness_fails_over, 3, |lab| {
    let first = furnish(lab);
    let cluster = Cluster::of(lab);
    first.run("echo 'StrictHostKeyChecking accept-new' >/root/.ssh/config; ssh 192.0.2.102 true; ssh 192.0.2.103 true");
    for line in include_str!("../../../docs/clusters.md")
        .lines()
        .filter_map(|line| line.strip_prefix("h1$ "))
    {
        if line.starts_with("systemctl") {
            first.start_daemon();
            Cluster::wait_on(first, "h1 is up", |status| status.host_is(first, "up").then_some(()));
        } else if line == "drover doctor" {
            cluster.fence_with_power_strip();
            cluster.apply("{kind: Service, name: db, placement: {hosts: [h1, h2]}, resources: [{name: r, process: {command: [sleep, '9999']}}]}");
            assert!(first.try_run(line).code.is_some_and(|code| [0, 3].contains(&code)));
        } else {
            first.run(line);
        }
    }
    lab.cut(&[first], &[lab.host("h2")], &drover_lab::Link::BOTH);
    lab.cut(&[lab.host("h2")], &[first], &drover_lab::Link::BOTH);
    drover_lab::stays("nobody is fenced", crate::QUIET, || {
        lab.hosts.iter().all(|host| host.boots() == 1 && host.is_on())
    });
    lab.heal();
    first.power_off();
    assert_eq!(cluster.wait_for_takeover("db", first).name, "h2");
});
