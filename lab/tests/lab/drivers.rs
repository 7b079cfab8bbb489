//! A real container, under the whole of Drover.

use drover_lab::{Cluster, Host, OverlapCheck, Postgres, run, stays, wait_until};

use crate::QUIET;
use crate::fixtures::ADDRESS;

/// A web server that shows which copy of it this is.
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
    let (observer, old, new) = (lab.host("h1"), lab.host("h2"), lab.host("h3"));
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
    wait_until("there is a new daemon", || old.pid_of("daemon").is_some_and(|it| it != daemon));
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
