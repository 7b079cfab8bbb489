//! The replicated PostgreSQL of `docs/replication.md`, with a client that commits all the while.
//!
//! The commands come from that page, and the spec from `examples/`, as they are.

use serde::Deserialize;

use crate::postgres::PROGRAMS;
use crate::{Claim, Cluster, Host, Lab, Ledger, OverlapCheck, Postgres, Status, wait_for};

const GUIDE: &str = include_str!("../../docs/replication.md");
const EXAMPLE: &str = include_str!("../../examples/postgres-replicated.yaml");

pub struct Replicas<'lab> {
    lab: &'lab Lab,
    pub ledger: Ledger,
    overlap: OverlapCheck,
}

#[derive(Deserialize)]
struct Attribute {
    host: String,
    name: String,
    value: String,
}

impl<'lab> Replicas<'lab> {
    /// Forms a cluster of the lab's three hosts, and follows the guide.
    pub fn start(lab: &'lab Lab) -> Self {
        let cluster = Cluster::form(lab);
        cluster.fence_with_power_strip();
        for host in &lab.hosts {
            // What Debian's package leaves on a host.
            host.run("install -d -o postgres /var/{lib,log}/postgresql /run/postgresql");
            Self::follow(host, "on every host");
        }
        let first = &lab.hosts[0];
        Self::follow(first, "on h1");
        first.run("echo 'host all postgres samenet trust' >>/srv/db/data/pg_hba.conf");
        lab.others(first).into_iter().for_each(|host| Self::follow(host, "on h2 and h3"));
        Self::follow(first, "on h1 again");

        let overlap = OverlapCheck::start(lab, &[Claim::Address(Postgres::ADDRESS)]);
        Cluster::try_apply(first, "--timeout 90s", EXAMPLE).output();
        Self { lab, ledger: Ledger::start(), overlap }
    }

    /// Runs the guide's block of commands that begins with this comment.
    #[track_caller]
    pub fn follow(host: &Host, comment: &str) {
        let (_, rest) = GUIDE.split_once(&format!("```sh\n# {comment}\n")).expect("it is there");
        host.run(rest.split("```").next().unwrap_or(rest));
    }

    fn any_host(&self) -> Option<&'lab Host> {
        self.lab.hosts.iter().find(|host| host.is_running()).map(AsRef::as_ref)
    }

    /// The host that Drover calls the primary, if it is up.
    pub fn primary(&self) -> Option<&'lab Host> {
        let status = Status::on(self.any_host()?).filter(Status::is_current)?;
        Some(self.lab.host(status.primary_of("db")?))
    }

    /// The hosts whose data the agent has given this status.
    pub fn with_data(&self, status: &str) -> Vec<&'lab Host> {
        let listed = self.any_host().map(|host| host.try_run("drover attribute ls --json").stdout);
        let all: Vec<Attribute> =
            listed.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let chosen = all.iter().filter(|attribute| {
            attribute.name == "db_postgres-data-status" && attribute.value == status
        });
        chosen.map(|attribute| self.lab.host(&attribute.host).as_ref()).collect()
    }

    /// Waits until both replicas stream. Returns the primary, the synchronous one and the other.
    #[track_caller]
    pub fn settle(&self) -> [&'lab Host; 3] {
        let hosts = wait_for("db is up, and both replicas stream", || {
            Status::on(self.any_host()?)?.service_in("db", "up")?;
            let replica = |status| self.with_data(status).pop();
            Some([self.primary()?, replica("STREAMING|SYNC")?, replica("STREAMING|ASYNC")?])
        });
        // The agent's round that wrote those also writes the scores.
        wait_for("the synchronous replica has its score", || {
            let listed = hosts[0].try_run(&format!("drover attribute ls {}", hosts[1].name));
            listed.stdout.contains("HS:sync").then_some(())
        });
        self.ledger.wait_for_commits();
        hosts
    }

    /// Whether PostgreSQL itself, on that host, would take writes.
    pub fn takes_writes(host: &Host) -> bool {
        let psql = format!("runuser -u postgres -- {PROGRAMS}/psql -XAt");
        host.try_run(&format!("{psql} -c 'select pg_is_in_recovery()'")).stdout.trim() == "f"
    }

    /// That host alone takes commits, and has every row that was ever acknowledged.
    #[track_caller]
    pub fn assert_led_by(&self, primary: &Host, past_primaries: &[&Host]) {
        self.ledger.wait_for_commits();
        assert_eq!(self.ledger.lost_rows(), [0; 0], "acknowledged rows were lost");
        for host in &self.lab.hosts {
            assert_eq!(Self::takes_writes(host), host.name == primary.name, "on {}", host.name);
        }
        self.overlap.assert_none(&[past_primaries, &[primary]].concat());
    }
}
