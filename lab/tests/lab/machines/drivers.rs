//! The drivers that need systemd as the first process, cgroup v2, LVM or dockerd.

use drover_lab::{Cluster, FOLDER, SHARED_DISK, wait_until};

const SCOPE: &str = "/drover.slice/drover-services.scope";

lab_test!(services_run_in_a_delegated_scope_under_their_limits, 1, Machines, |lab| {
    let host = &*lab.hosts[0];
    host.run("drover init --name h1 --fail-after 10s");
    // systemd returns only once the daemon takes commands.
    host.run("systemctl start drover; drover status");
    Cluster::of(lab).apply(
        r#"kind: Service
name: spinner
resources:
  - name: it
    process: {command: [sh, -c, 'echo $$ >/run/spinner; while :; do :; done']}
    limits: {cpu: 0.05}
---
kind: Service
name: glutton
resources:
  - name: it
    process: {command: [sh, -c, 'head -c 200M /dev/zero | tail; echo $? >/run/glutton; exec sleep 9999']}
    limits: {memory: 32MiB}"#,
    );
    wait_until("the kernel kills for memory", || {
        host.try_run("cat /run/glutton").stdout == "137\n"
    });
    let pid = host.run("cat /run/spinner");
    let cgroup = host.run(&format!("cut -d: -f3 /proc/{pid}/cgroup"));
    assert!(cgroup.starts_with(SCOPE), "{cgroup}");
    host.run(&format!("grep 'nr_throttled [1-9]' /sys/fs/cgroup{cgroup}/cpu.stat"));
    host.run(&format!("grep -E 'open files +65536 +1048576' /proc/{pid}/limits"));
    assert_eq!(host.run("cd /sys/fs/cgroup; echo drover*"), "drover.slice");

    host.run("systemctl daemon-reload; systemctl restart drover; drover wait spinner --state up");
    assert_eq!(host.run("cat /run/spinner"), pid);
    assert_eq!(host.run(&format!("cat /sys/fs/cgroup{cgroup}/cpu.max")), "5000 100000");

    host.run("systemctl start drover-hand-over; dpkg --remove drover");
    assert_eq!(host.try_run("pgrep -a 'drover|sleep'").stdout, "");
});

lab_test!(lvm_podman_and_dockerd_each_run_a_service, 1, Machines, |lab| {
    let host = &*lab.hosts[0];
    host.run(&format!(
        "vgcreate san {SHARED_DISK}; systemctl start docker; {FOLDER}/bin/make-image; podman save localhost/box | docker load"
    ));
    let cluster = Cluster::form(lab);
    cluster.apply("kind: Pool\nname: san\nlvm: san");
    for engine in ["podman", "docker"] {
        cluster.apply(&format!(
            "kind: Volume
name: {engine}
pool: san
size: 16MiB
---
kind: Service
name: {engine}
resources:
  - {{name: data, volume: {{name: {engine}, mount: /srv/{engine}}}, timeout: {{start: 2m}}}}
  - name: box
    timeout: {{start: 2m, stop: 1m}}
    limits: {{memory: 64MiB}}
    container:
      engine: {engine}
      image: localhost/box
      network: none
      stop_signal: KILL
      mounts: [{{source: /srv/{engine}, target: /data}}]
      command: [sh, -c, 'cat /sys/fs/cgroup/memory.max >>/data/starts; exec sleep 9999']"
        ));
        let starts = || host.try_run(&format!("cat /srv/{engine}/starts")).stdout;
        wait_until("the container has written", || starts() == "67108864\n");
        host.run(&format!("drover stop {engine} --yes"));
        assert_eq!(
            host.run(&format!("{engine} ps -q; lvs --noheadings -S lv_active=active san")),
            ""
        );
        host.run(&format!("drover start {engine} --yes"));
        wait_until("the volume has kept its data", || starts() == "67108864\n".repeat(2));
        host.run(&format!("drover stop {engine} --yes"));
    }
});
