//! Rollouts of `examples/web.yaml` under load, and a rolling reboot.
//!
//! The web servers and the balancer run on six plain agents, so the leader serves no request.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use drover_lab::{Cluster, Host, Lab, Link, Load, PowerStrip, Status, run, wait_for, wait_until};
use serde_json::Value;

use crate::fixtures::start_stamp;

const EXAMPLE: &str = include_str!("../../../examples/web.yaml");
const BALANCER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 80);
pub const OLD: &str = "version 1";
const NEW: &str = "version 2";

#[track_caller]
fn edited(specs: &str, from: &str, to: &str) -> String {
    assert!(specs.contains(from), "the example has no `{from}`");
    specs.replace(from, to)
}

/// The example with other answers, and without the retries that would hide a careless stop.
fn example(status: u16, version: &str) -> String {
    let specs = edited(EXAMPLE, "retries 3", "retries 0");
    edited(&specs, &format!("return 200 \"{OLD}"), &format!("return {status} \"{version}"))
}

fn json(host: &Host, command: &str) -> Value {
    serde_json::from_str(&host.run(command)).expect("it should print JSON")
}

pub struct Site<'lab> {
    pub cluster: Cluster<'lab>,
    servers: &'lab [Arc<Host>],
    pub load: Load,
}

impl<'lab> Site<'lab> {
    fn open(lab: &'lab Lab) -> Self {
        Self::on(lab, Cluster::form(lab))
    }

    pub fn on(lab: &'lab Lab, cluster: Cluster<'lab>) -> Self {
        let servers = &lab.hosts[3..];
        cluster.fence_with_power_strip();
        for host in servers {
            // The package's folders, which a host's own /var hides.
            host.run("mkdir /var/lib/nginx /var/log/nginx");
        }
        cluster.apply(&example(200, OLD));
        // haproxy may have started first, and then needs a reload to find the servers.
        wait_until("the balancer serves", || {
            run(&format!("curl -s -m 5 http://{BALANCER}/ || true")) == OLD
        });
        let site = Self { cluster, servers, load: Load::start(SocketAddr::from((BALANCER, 80))) };
        assert_eq!(site.starts(), [1; 6]);
        site
    }

    /// How often nginx has started on each server, by its own log.
    fn starts(&self) -> Vec<usize> {
        let starts = |log: String| log.matches("start worker processes").count();
        self.servers.iter().map(|host| starts(host.run("cat /var/log/nginx/error.log"))).collect()
    }

    #[track_caller]
    fn assert_all_serve(&self, version: &str) {
        for host in self.servers {
            let url = format!("http://{}:8080", host.address(Link::First));
            assert_eq!(run(&format!("curl -fsS -m 5 {url}/")), version, "{url}");
        }
    }
}

lab_test!(a_new_version_fails_no_request, 9, |lab| {
    let site = Site::open(lab);
    site.cluster.apply(&example(200, NEW));
    site.assert_all_serve(NEW);
    assert_eq!(site.starts(), [2; 6]);
    site.load.assert_served_only(&[OLD, NEW]);
    lab.assert_all_spared();

    // The load is not blind: one server that goes without warning fails requests.
    site.servers[5].power_off();
    wait_until("a request fails", || !site.load.answers().failed.is_empty());
});

fn stops_at_the_canary_and_rolls_back(lab: &Lab, specs: &str) {
    let site = Site::open(lab);
    let host = lab.host("h1");
    let outcome = Cluster::try_apply(host, "", specs);
    assert_eq!(outcome.code, Some(1), "{outcome}");
    assert!(outcome.stderr.contains("web was rolled back"), "{outcome}");

    site.assert_all_serve(OLD);
    let starts = site.starts();
    assert_eq!(starts.iter().filter(|count| **count > 1).count(), 1, "{starts:?}");
    site.load.assert_served_only(&[OLD]);
    lab.assert_all_spared();

    let history = json(host, "drover history web --json");
    let revisions = history.as_array().expect("it should be a list");
    let summary =
        |value: &Value| (value["configs"].to_string().contains(NEW), value["sound"] == true);
    let summaries: Vec<_> = revisions.iter().map(summary).collect();
    assert_eq!(summaries, [(false, true), (true, false), (false, true)], "{history:#}");
    assert_eq!(revisions[2]["made"]["operation"], "service.rollback");
}

lab_test!(a_bad_config_is_rolled_back, 9, |lab| {
    stops_at_the_canary_and_rolls_back(lab, &example(500, NEW));
});

lab_test!(a_bad_command_is_rolled_back, 9, |lab| {
    let specs = edited(&example(200, NEW), "[nginx, ", "[nginx, -g, 'no_such_directive;', ");
    stops_at_the_canary_and_rolls_back(lab, &specs);
});

/// Strikes the leader while the second of four batches changes. Returns that host.
fn rollout_outlives(lab: &Lab, strike: impl FnOnce(&Host)) -> &Host {
    let site = Site::open(lab);
    let (leader, _) = site.cluster.settle("balancer");
    let observer = &site.servers[5];
    let receipt = Cluster::try_apply(leader, "--detach --json", &example(200, NEW)).output();
    let job = job_in(&receipt);
    let drained = |host: &Arc<Host>| {
        let listed = json(observer, "drover endpoints web --json");
        let is_unready = |entry: &Value| entry["host"] == *host.name && entry["ready"] == false;
        listed["endpoints"].as_array().is_some_and(|all| all.iter().any(is_unready))
    };
    wait_until("a server after the canary is out of the balancer", || {
        let starts = site.starts();
        starts.contains(&2)
            && site.servers.iter().zip(starts).any(|(host, starts)| starts == 1 && drained(host))
            && site.load.answers().served.contains_key(NEW)
    });
    strike(leader);
    assert!(site.starts().contains(&1), "the rollout was over before the fault");

    observer.run(&format!("drover job wait {job} --timeout 120s"));
    assert_eq!(state_of(observer, &job).as_deref(), Some("done"));
    site.cluster.settle("balancer");
    site.assert_all_serve(NEW);
    assert_eq!(site.starts(), [2; 6]);
    site.load.assert_served_only(&[OLD, NEW]);
    lab.assert_spared(lab.others(leader));
    leader
}

#[track_caller]
fn job_in(receipt: &str) -> String {
    let value: Value = serde_json::from_str(receipt).expect("it should be JSON");
    value["job"]["id"].as_str().unwrap_or_else(|| panic!("no job in {receipt}")).to_owned()
}

/// If that host answers.
fn state_of(host: &Host, job: &str) -> Option<String> {
    let jobs: Vec<Value> =
        serde_json::from_str(&host.try_run("drover job ls --json").stdout).ok()?;
    Some(jobs.iter().find(|value| value["id"] == job)?["state"].as_str()?.to_owned())
}

lab_test!(killing_the_leaders_daemon_halfway_loses_nothing, 9, |lab| {
    rollout_outlives(lab, |leader| {
        leader.run(&format!("kill -KILL {}", leader.pid_of("daemon").expect("it runs")));
    });
    lab.assert_all_spared();
});

lab_test!(cutting_the_leaders_power_halfway_loses_nothing, 9, |lab| {
    let leader = rollout_outlives(lab, |leader| {
        leader.power_off();
        Cluster::wait_on(lab.others(leader)[0], "another host leads", |status| {
            status.cluster.leader.clone().filter(|name| *name != leader.name)
        });
        leader.power_on();
    });
    assert!(leader.boots() > 1);
});

lab_test!(hosts_reboot_two_at_a_time, 6, |lab| {
    let cluster = Cluster::form(lab);
    cluster.fence_with_power_strip();
    let overlap = start_stamp(lab, &cluster, "");
    cluster.apply(
        "kind: Service
name: workers
topology: flex
replicas: {min: 2, target: 3, max: 3}
resources: [{name: main, process: {command: [sleep, infinity]}}]",
    );
    let (leader, first) = cluster.settle("stamp");

    let reboot = PowerStrip::reboot_command();
    let job = job_in(
        &leader.run(&format!("drover host reboot --batch 2 -y --detach --json -- {reboot}")),
    );
    let mut most_off = 0;
    let mut watch = || {
        most_off = most_off.max(lab.hosts.iter().filter(|host| !host.is_on()).count());
        let is_down = |host: &&Arc<Host>| !host.try_run("pgrep --exact etcd").succeeded();
        let down: Vec<_> = lab.hosts[..3].iter().filter(is_down).map(|host| &host.name).collect();
        assert!(down.len() < 2, "the control hosts {down:?} are down together");
    };
    for count in 1..=lab.hosts.len() {
        wait_until(&format!("{count} hosts have rebooted"), || {
            watch();
            lab.hosts.iter().filter(|host| host.boots() > 1).count() >= count
        });
    }
    let end = wait_for("the job ends", || {
        watch();
        state_of(first, &job).filter(|state| state != "running")
    });
    assert_eq!(end, "done", "{}", first.try_run(&format!("drover job show {job}")));
    assert_eq!(most_off, 2, "the most hosts that were off together");

    let (_, last) = cluster.settle("stamp");
    let status = Status::on(last).expect("it should answer");
    let workers = status.service_in("workers", "up");
    assert_eq!(workers.map(|service| service.instances.len()), Some(3), "{status:#?}");
    overlap.assert_none(&[first, last]);
    for host in &lab.hosts {
        assert_eq!(host.boots(), 2, "the boots of {}", host.name);
        assert_eq!(lab.power.off_requests(host), [""; 0], "{} was fenced", host.name);
    }
});
