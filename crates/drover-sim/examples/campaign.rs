//! Runs the simulator over many seeds, on every core.
//!
//!     cargo run --profile sim -p drover-sim --example campaign -- 0..200000
//!
//! One seed, or a scenario file, prints its timeline instead. The first failure is shrunk, and
//! printed as a scenario for `tests/scenarios`. The exit code is 1 for a violation, and for a
//! campaign that leaves a rare state unreached.

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use drover_sim::{RARE_STATES, Scenario, generate, run, shrink};

/// A campaign stops early once this many runs have failed.
const ENOUGH_FAILURES: usize = 20;

#[derive(Default)]
struct Totals {
    runs: u64,
    host_time: Duration,
    /// The simulated and the real time of the runs that had five hosts.
    five_hosts: (Duration, Duration),
    slowest_recovery: Duration,
    faults: BTreeMap<String, u64>,
    /// How many runs reached each state.
    reached: BTreeMap<String, u64>,
    failures: BTreeMap<u64, String>,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let argument = std::env::args()
        .nth(1)
        .ok_or("give a range of seeds such as 0..1000, one seed, or a scenario file")?;
    let passed = match (argument.split_once(".."), argument.parse()) {
        (Some((first, end)), _) if !first.is_empty() && !first.contains('/') => {
            campaign(first.parse()?..end.parse()?)?
        }
        (_, Ok(seed)) => replay(&generate(seed))?,
        _ => replay(&serde_json::from_value(serde_saphyr::from_str(&std::fs::read_to_string(
            argument,
        )?)?)?)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn replay(scenario: &Scenario) -> Result<bool, Box<dyn Error>> {
    let report = run(scenario);
    print!("{report}");
    if report.violations.is_empty() {
        return Ok(true);
    }
    println!("\nThe same violation, shrunk:");
    let short = shrink(scenario.clone());
    println!("{}\n{}", run(&short), short.to_yaml());
    Ok(false)
}

fn campaign(seeds: Range<u64>) -> Result<bool, Box<dyn Error>> {
    let began = Instant::now();
    let shared = Mutex::new((seeds, Totals::default()));
    let lock = || shared.lock().expect("no other thread has panicked");
    let next_seed =
        || Some(lock()).filter(|shared| shared.1.failures.len() < ENOUGH_FAILURES)?.0.next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let scenario = generate(seed);
                    let began = Instant::now();
                    let report = run(&scenario);
                    lock().1.add(&scenario, report, began.elapsed());
                }
            });
        }
    });
    let (_, totals) = shared.into_inner()?;
    let unreached: Vec<_> =
        RARE_STATES.iter().filter(|state| !totals.reached.contains_key(**state)).collect();
    totals.print(began.elapsed());
    unreached.iter().for_each(|state| println!("never reached: {state}"));
    if let Some(seed) = totals.failures.keys().next() {
        println!("\nseed {seed}, shrunk:");
        replay(&generate(*seed))?;
    }
    Ok(totals.failures.is_empty() && unreached.is_empty())
}

impl Totals {
    fn add(&mut self, scenario: &Scenario, report: drover_sim::Report, took: Duration) {
        self.runs += 1;
        self.host_time += report.simulated * scenario.hosts.len() as u32;
        if scenario.hosts.len() == 5 {
            self.five_hosts = (self.five_hosts.0 + report.simulated, self.five_hosts.1 + took);
        }
        self.slowest_recovery = self.slowest_recovery.max(report.recovery.unwrap_or_default());
        report
            .faults
            .into_iter()
            .for_each(|(kind, count)| *self.faults.entry(kind).or_default() += count);
        report.reached.into_keys().for_each(|state| *self.reached.entry(state).or_default() += 1);
        let failure = report.violations.first().map(|violation| {
            (scenario.seed, format!("{}: {}", violation.invariant, violation.detail))
        });
        self.failures
            .extend(failure.inspect(|(seed, what)| eprintln!("seed {seed} fails: {what}")));
    }

    fn print(&self, took: Duration) {
        println!("faults by kind");
        self.faults.iter().for_each(|(kind, count)| println!("{count:>10}  {kind}"));
        println!("runs that reached each rare state");
        RARE_STATES
            .iter()
            .for_each(|state| println!("{:>10}  {state}", self.reached.get(*state).unwrap_or(&0)));
        let days = self.host_time.as_secs_f64() / 86_400.0;
        let speed = self.five_hosts.0.div_duration_f64(self.five_hosts.1);
        println!(
            "{} runs, {days:.1} simulated host-days, {} faults, in {took:.0?}",
            self.runs,
            self.faults.values().sum::<u64>()
        );
        println!("five hosts ran {speed:.0} times faster than real time on one core");
        println!("the slowest recovery took {:.1?}", self.slowest_recovery);
        println!("{} violations", self.failures.len());
        self.failures.iter().for_each(|(seed, what)| println!("  seed {seed}: {what}"));
    }
}
