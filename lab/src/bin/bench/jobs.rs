//! What a long queue of jobs costs, and whether it slows a takeover.
//!
//! Each job starts a service that is up already, so it takes locks and is planned, stored and run,
//! but waits for no program.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use drover_lab::{Api, Cluster, FAIL_AFTER, Host, Side};
use serde::Deserialize;
use serde_json::json;

use crate::takeover;

const SERVICES: usize = 36;
const PRIORITIES: [i32; 5] = [-10, -5, 0, 5, 10];
const CONNECTIONS: usize = 4;
const SHORT_RUNS: usize = 3;
const ROUNDS: u32 = 5;
const BETWEEN_POLLS: Duration = Duration::from_millis(50);
const DEADLINE: Duration = Duration::from_secs(600);

pub struct Ratios {
    /// The whole queue against a tenth of it.
    pub wall: f64,
    pub cpu: f64,
    /// Takeovers beside the whole queue, against those beside none.
    pub follower: f64,
    pub leader: f64,
}

#[derive(Deserialize)]
struct MaybeStale<T> {
    value: Vec<T>,
}

#[derive(Debug, Deserialize)]
struct Job {
    operation: String,
    state: String,
    done: usize,
    error: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Event {
    kind: String,
    text: String,
}

impl Job {
    fn is_unfinished(&self) -> bool {
        matches!(self.state.as_str(), "queued" | "running")
    }
}

struct Bench<'a> {
    cluster: &'a Cluster<'a>,
    /// It runs the jobs' services, and never loses power.
    submitted: usize,
}

/// `stamp` must be up. Jobs are left in the queue, which is paused.
pub fn measure(cluster: &Cluster, agent: &Host, count: usize) -> Ratios {
    let spec = |number| {
        format!(
            "kind: Service
name: s{number}
placement: {{hosts: [{}]}}
resources: [{{name: main, process: {{command: [sleep, infinity]}}}}]",
            agent.name
        )
    };
    cluster.settle("stamp");
    cluster.apply(&(0..SERVICES).map(spec).collect::<Vec<_>>().join("\n---\n"));
    let mut bench = Bench { cluster, submitted: 0 };

    let (walls, cpus) = (0..SHORT_RUNS).map(|_| bench.cost(count / 10)).unzip();
    let (wall, cpu) = bench.cost(count);
    let sides = [Side::Follower, Side::Leader];
    let idle = sides.map(|side| bench.takeovers(side, 0));
    let busy = sides.map(|side| bench.takeovers(side, count));
    Ratios {
        wall: wall / drover_lab::median(walls),
        cpu: cpu / drover_lab::median(cpus),
        follower: busy[0] / idle[0],
        leader: busy[1] / idle[1],
    }
}

impl<'a> Bench<'a> {
    fn leader(&self) -> &'a Host {
        self.cluster.settle("stamp").0
    }

    fn queue(&self, verb: &str) {
        self.leader().run(&format!("drover job {verb}"));
    }

    /// The seconds, and the seconds of the leader's daemon on a CPU, to submit and run so many.
    fn cost(&mut self, count: usize) -> (f64, f64) {
        let leader = self.leader();
        self.queue("pause");
        let cpu_before = cpu_seconds(leader);
        let began = Instant::now();
        self.submit(leader, count - 1);
        // The youngest of the lowest priority ends among the last, and is cheap to ask about.
        let mut api = Api::connect(leader);
        let last = start(&mut api, self.submitted, PRIORITIES[0]);
        self.submitted += 1;
        let submitting = began.elapsed();
        self.queue("resume");
        for path in [&format!("/v1/jobs?id={last}"), "/v1/jobs"] {
            while api.get::<MaybeStale<Job>>(path).value.iter().any(Job::is_unfinished) {
                assert!(began.elapsed() < DEADLINE, "{count} jobs took over {DEADLINE:?}");
                sleep(BETWEEN_POLLS);
            }
        }
        let wall = began.elapsed().as_secs_f64();
        let cpu = cpu_seconds(leader) - cpu_before;
        println!("{count} jobs: {wall:.2} s, {submitting:.2?} to submit, {cpu:.2} s of CPU");
        assert_eq!(unfinished(leader), 0);
        assert_eq!(self.leader().name, leader.name, "the leader changed");
        (wall, cpu)
    }

    fn submit(&mut self, leader: &Host, count: usize) {
        let numbers = self.submitted..self.submitted + count;
        self.submitted = numbers.end;
        thread::scope(|scope| {
            for connection in 0..CONNECTIONS {
                let share = numbers.clone().skip(connection).step_by(CONNECTIONS);
                let mut api = Api::connect(leader);
                scope.spawn(move || {
                    for number in share {
                        start(&mut api, number, PRIORITIES[number % PRIORITIES.len()]);
                    }
                });
            }
        });
    }

    /// The median, with the queue filled to `depth` for each cut.
    fn takeovers(&mut self, side: Side, depth: usize) -> f64 {
        let rounds = (0..ROUNDS).map(|round| self.takeover(side, depth, round));
        let (samples, left): (Vec<_>, Vec<_>) = rounds.unzip();
        println!("power cuts on the {side:?} with {depth} jobs: {samples:.2?}, leaving {left:?}");
        drover_lab::median(samples)
    }

    /// Also gives how many jobs are left. The queue is mostly paused, so that few need replacing.
    fn takeover(&mut self, side: Side, depth: usize, round: u32) -> (f64, usize) {
        let host = loop {
            self.cluster.settle("stamp");
            self.queue("resume");
            let host = self.cluster.put("stamp", side);
            self.queue("pause");
            let leader = self.leader();
            let quiet = Instant::now() + FAIL_AFTER;
            self.submit(leader, depth.saturating_sub(unfinished(leader)));
            sleep(quiet.saturating_duration_since(Instant::now()));
            if (self.leader().name == host.name) == (side == Side::Leader) {
                break host;
            }
        };
        self.queue("resume");
        sleep(FAIL_AFTER / 2 + FAIL_AFTER * round / (ROUNDS + 1));
        let taken = takeover::cut(self.cluster, host);
        self.queue("pause");
        let left = unfinished(self.leader());
        assert!(depth == 0 || left > 0, "the queue ran dry; ask for more jobs");
        assert!(depth == 0 || left < depth, "no job ran");
        (taken, left)
    }
}

/// Returns the job's id.
fn start(api: &mut Api, number: usize, priority: i32) -> String {
    let operation = json!({"start": {"service": format!("s{}", number % SERVICES)}});
    let body =
        json!({"key": format!("bench-{number}"), "priority": priority, "operation": operation});
    let receipt = api.post("/v1/jobs", &body);
    receipt["job"].as_str().unwrap_or_else(|| panic!("no job in {receipt}")).to_owned()
}

/// Counts the starts that have yet to end, and checks that the others ran and worked.
fn unfinished(leader: &Host) -> usize {
    let mut api = Api::connect(leader);
    // Only the latest jobs are kept, but a failure also leaves an event.
    for Event { kind, text } in api.get::<MaybeStale<Event>>("/v1/events").value {
        assert_ne!(kind, "job.failed", "{text}");
    }
    let jobs = api.get::<MaybeStale<Job>>("/v1/jobs").value;
    let starts = jobs.iter().filter(|job| job.operation == "service.start");
    let (unfinished, ended): (Vec<_>, Vec<_>) = starts.partition(|job| job.is_unfinished());
    for job in ended {
        assert!(job.state == "done" && job.done > 0 && job.error.is_none(), "{job:?}");
    }
    unfinished.len()
}

/// Of the daemon, with the threads that have ended.
fn cpu_seconds(host: &Host) -> f64 {
    let pid = host.pid_of("daemon").expect("it should run");
    let ticks = host.run(&format!("cut -d ' ' -f 14,15 /proc/{pid}/stat"));
    let number = |text: &str| text.parse::<f64>().expect("it should be a number");
    ticks.split(' ').map(number).sum::<f64>() / number(&host.run("getconf CLK_TCK"))
}
