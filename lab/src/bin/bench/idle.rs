//! What a plain agent's daemon and guard use together while they run one trivial service.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_lab::{Cluster, Host};

const SETTLING: Duration = Duration::from_secs(5);
const SECONDS: u32 = 60;

pub struct Cost {
    pub mebibytes: f64,
    pub percent_of_core: f64,
}

pub fn measure(cluster: &Cluster, agent: &Host) -> Cost {
    cluster.apply(&format!(
        "kind: Service
name: idle
placement: {{hosts: [{}]}}
resources: [{{name: main, process: {{command: [sleep, infinity]}}}}]",
        agent.name
    ));
    sleep(SETTLING);
    let pids = ["daemon", "guard"].map(|process| agent.pid_of(process).expect("it should run"));

    let (began, before) = (Instant::now(), nanoseconds_by_thread(agent, pids));
    let (mut latest, mut peak_kibibytes) = (before.clone(), 0);
    // Every second, because a thread that ends takes its figure with it.
    for _ in 0..SECONDS {
        sleep(Duration::from_secs(1));
        latest.extend(nanoseconds_by_thread(agent, pids));
        peak_kibibytes = peak_kibibytes.max(pids.map(|pid| resident(agent, pid)).iter().sum());
    }
    let used = latest.values().sum::<u64>() - before.values().sum::<u64>();
    assert!(used > 0, "this kernel keeps no scheduler statistics");
    Cost {
        mebibytes: f64::from(peak_kibibytes) / 1024.0,
        percent_of_core: 100.0 * Duration::from_nanos(used).div_duration_f64(began.elapsed()),
    }
}

fn nanoseconds_by_thread(host: &Host, [daemon, guard]: [u32; 2]) -> BTreeMap<String, u64> {
    // A thread may end between the listing and the reading, so the exit code means nothing.
    let outcome = host.try_run(&format!("grep -H . /proc/{{{daemon},{guard}}}/task/*/schedstat"));
    let parse = |line: &str| {
        let (thread, figures) = line.split_once(':')?;
        Some((thread.to_owned(), figures.split(' ').next()?.parse().ok()?))
    };
    outcome.stdout.lines().map(|line| parse(line).expect("it should hold numbers")).collect()
}

/// In KiB. It fails if the process has ended.
fn resident(host: &Host, pid: u32) -> u32 {
    host.run(&format!("ps -o rss= -p {pid}")).parse().expect("ps should print a number")
}
