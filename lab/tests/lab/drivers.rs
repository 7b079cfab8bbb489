//! A real container, and volumes that follow their service, under the whole of Drover.

use drover_lab::{Cluster, Host, OverlapCheck, Postgres, run, stays, wait_until};

use crate::QUIET;
use crate::fixtures::ADDRESS;

/// A web server that shows which copy of it this is. A lab host has no cgroup controllers.
fn service() -> String {
    let address = Postgres::ADDRESS;
    format!(
        r#"kind: Secret
name: web
data: {{word: hunter2}}
---
kind: Service
name: web
placement: {{hosts: [h2, h3]}}
resources:
  - {{name: address, ip: {{address: {address}/24}}}}
  - name: server
    container:
      image: localhost/box
      network: host
      env: {{WORD: {{secret: web/word}}}}
      command:
        - sh
        - -c
        - |
          echo $DROVER_HOST $WORD $(cat /proc/sys/kernel/random/uuid) >index.html
          echo serving on $DROVER_HOST
          trap exit TERM
          httpd -f -p 8080 &
          wait
    check: {{http: "http://{address}:8080/"}}"#
    )
}

/// What the copy behind the address says, or nothing.
fn page() -> String {
    run(&format!("timeout 2 busybox wget -qO- http://{}:8080/ || :", Postgres::ADDRESS))
}

fn containers(host: &Host) -> usize {
    host.run("podman ps --all --quiet").lines().count()
}

lab_test!(a_container_is_restarted_adopted_and_failed_over, 3, |lab| {
    let observer = lab.host("h1");
    let old = lab.host("h2");
    let new = lab.host("h3");
    for host in [old, new] {
        host.run("make-image");
    }
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let overlap = OverlapCheck::start(lab, &[ADDRESS]);
    cluster.apply(&service());
    let first = page();
    assert!(first.starts_with("h2 hunter2 "), "{first}");
    assert!(observer.run("drover logs web").contains("serving on h2"));
    assert_eq!(old.try_run("pgrep --full 'hunter[2]'").code, Some(1));

    old.run("kill -KILL $(podman inspect --latest --format={{.State.Pid}})");
    wait_until("a new copy serves", || page().starts_with("h2") && page() != first);
    assert_eq!(cluster.settle("web").1.name, old.name);
    let second = page();

    let daemon = old.pid_of("daemon").expect("it should be running");
    old.run(&format!("kill -KILL {daemon}"));
    wait_until("there is a new daemon", || old.pid_of("daemon").is_some_and(|pid| pid != daemon));
    assert_eq!(cluster.settle("web").1.name, old.name);
    stays("the same copy serves", QUIET, || page() == second);
    lab.assert_all_spared();

    old.power_off();
    assert_eq!(cluster.wait_for_takeover("web", old).name, new.name);
    assert!(page().starts_with("h3 hunter2 "));
    overlap.assert_none(&[old, new]);

    // The engine there still has a record of the container that lost its power.
    old.power_on();
    cluster.settle("web");
    observer.run("drover move web --to h2 --yes");
    assert!(page().starts_with("h2 hunter2 "));
    assert_eq!([containers(old), containers(new)], [1, 0]);
});

const NOTES: &str = "
- {kind: Pool, name: local, folder: /var/lib/volumes}
- {kind: Volume, name: notes, pool: local}
- kind: Service
  name: notes
  placement: {hosts: [h1, h2, h3]}
  resources:
    - {name: data, volume: {name: notes, mount: /srv/notes}}
    - {name: copy, sync: {volume: notes, every: 1s, rsh: [lab-rsh]}, check: {interval: 200ms}}
    - name: writer
      script:
        start: [sh, -c, 'echo start $DROVER_HOST >>/srv/notes/trail']
        stop: [sh, -c, 'echo stop $DROVER_HOST >>/srv/notes/trail']";

lab_test!(a_copied_volume_follows_a_move_and_a_failover, 3, |lab| {
    let [first, second, third] = ["h1", "h2", "h3"].map(|name| lab.host(name));
    lab.hosts.iter().for_each(|host| drop(host.run("serve-ssh")));
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    cluster.apply(NOTES);
    first.run("drover provision notes; drover move notes --to h3 --yes");
    let trail = "start h1\nstop h1\nstart h3";
    assert_eq!(third.run("cat /srv/notes/trail"), trail);
    assert_eq!(first.run("ls /srv/notes"), "");

    for host in [first, second] {
        let copy = || host.try_run("cat /var/lib/volumes/notes+0/data/trail").stdout;
        wait_until("a scheduled copy arrives", || copy().trim() == trail);
    }
    third.power_off();
    let holder = cluster.wait_for_takeover("notes", third);
    assert_eq!(holder.run("cat /srv/notes/trail"), format!("{trail}\nstart {}", holder.name));

    third.power_on();
    cluster.settle("notes");
    first.run("drover purge notes --yes");
    for host in &lab.hosts {
        assert_eq!(host.run("ls /var/lib/volumes"), "", "on {}", host.name);
    }
});
