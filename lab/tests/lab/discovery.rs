//! How clients find a database: by name, by health URL, and through a balancer's template.

use drover_lab::{Cluster, Copies, Host, Link, run, wait_until};

const BALANCER: &str = include_str!("../../../examples/postgres-balancer.yaml");

/// A client that is given the generated password, and finds the primary by name.
const CLIENT: &str = r#"kind: Service
name: client
after: [db]
resources:
  - name: psql
    task:
      command: [sh, -c, 'psql -XAt -h $(dig +short -p 7453 @$DROVER_ADDRESS primary.db.drover) -p 5543 -U postgres template1 -c "select inet_server_addr()" >/srv/answer']
      env: {PGPASSWORD: {secret: db-postgres/superuser}}
placement: {hosts: [h4]}"#;

fn dig(host: &Host, question: &str) -> String {
    run(&format!("dig +short -p 7453 @{} {question} | sort", host.name))
}

fn code(host: &Host, path: &str) -> String {
    run(&format!("curl -s -m 5 -o /dev/null -w '%{{http_code}}' http://{}:7423{path}", host.name))
}

/// The server that a host's haproxy leads to on that port.
fn behind(host: &Host, port: u16) -> String {
    let sql = "select inet_server_addr()";
    let line =
        format!("PGCONNECT_TIMEOUT=2 psql -XAt -h 127.0.0.1 -p {port} -U postgres -c '{sql}'");
    host.try_run(&line).stdout.trim().to_owned()
}

fn address(host: &Host) -> String {
    host.address(Link::First).to_string()
}

lab_test!(clients_follow_a_failover_and_a_scale_up, 4, |lab| {
    let cluster = Cluster::form(lab);
    let spec =
        Copies::spec().replace("replicas: 3", "replicas: 3\nplacement: {hosts: [h1, h2, h3, h4]}");
    cluster.apply(&format!("{spec}---\n{BALANCER}---\n{CLIENT}"));
    let (old, _) = cluster.settle_copies("db");
    let agent = lab.host("h4");
    wait_until("psql has found the primary", || {
        agent.try_run("cat /srv/answer").stdout.trim() == address(old)
    });
    wait_until("haproxy leads to the primary", || behind(agent, 5000) == address(old));
    assert_eq!(dig(agent, "db.drover").lines().count(), 3);
    assert_eq!(dig(old, "+tcp replica.db.drover").lines().count(), 2);
    assert!(dig(agent, "primary.db.drover SRV").contains(" 5543 "));
    for host in &lab.hosts {
        let codes = ["ready", "primary", "replica"].map(|what| code(host, &format!("/{what}/db")));
        let expected = match &host.name {
            name if *name == old.name => ["200", "200", "503"],
            name if *name == agent.name => ["503"; 3],
            _ => ["200", "503", "200"],
        };
        assert_eq!(codes, expected, "{}", host.name);
    }

    lab.isolate(old, &Link::BOTH);
    let new = lab.host(&Cluster::wait_on(agent, "there is a new primary", |status| {
        status.primary_of("db").filter(|name| *name != old.name).map(str::to_owned)
    }));
    // The host that is cut off still answers, but vouches for no primary.
    assert_eq!(code(old, "/primary/db"), "503");
    assert_eq!(dig(old, "primary.db.drover"), "");
    assert_ne!(dig(old, "replica.db.drover"), "");
    wait_until("DNS follows", || dig(agent, "primary.db.drover") == address(new));
    wait_until("haproxy follows", || behind(agent, 5000) == address(new));
    lab.heal();
    cluster.settle_copies("db");
    wait_until("the old primary's haproxy follows", || behind(old, 5000) == address(new));

    cluster.apply(&spec.replace("replicas: 3", "replicas: 4"));
    wait_until("haproxy uses the new replica", || behind(new, 5001) == address(agent));
});
