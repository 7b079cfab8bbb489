//! Feeds changed inputs to each reader, and garbled messages to the agent and the controller.
//!
//! It looks for panics, which in the `sim` profile include overflows. Run it from the top of the
//! repository. The input of a crash is left in `target/crash`; in `trials/inputs/TARGET` it is a test.

mod mutate;
mod targets;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use drover_model::Source;
use oorandom::Rand32;
use parking_lot::Mutex;

use mutate::Mutator;
use targets::Target;

/// A simulated run costs about as much as this many inputs.
const INPUTS_PER_RUN: u64 = 200;
const MOST_KEPT: usize = 200;

static CURRENT: Mutex<String> = Mutex::new(String::new());

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let range = arguments.next().and_then(|range| {
        let (first, end) = range.split_once("..")?;
        Some((first.parse::<u64>().ok()?, end.parse::<u64>().ok()?))
    });
    let (Some((first, end)), only) = (range, arguments.next()) else {
        eprintln!("usage: fuzz FIRST..END [TARGET [SEED_FILE...]], such as `fuzz 0..100000`");
        return ExitCode::from(2);
    };
    let extra: Vec<_> = arguments.collect();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        _ = fs::write("target/crash", &*CURRENT.lock());
        report(panic);
    }));
    let is_wanted = |name: &str| only.as_deref().is_none_or(|only| only == name);
    for target in targets::ALL.iter().filter(|target| is_wanted(target.name)) {
        let mut inputs = inputs_of(target, ".");
        inputs.extend(extra.iter().filter_map(|path| fs::read_to_string(path).ok()));
        fuzz(target, inputs, first, end - first);
    }
    if is_wanted("wire") {
        let runs = first / INPUTS_PER_RUN..end / INPUTS_PER_RUN;
        runs.clone().for_each(garble);
        println!("wire: {} simulated runs", runs.count());
    }
    ExitCode::SUCCESS
}

fn inputs_of(target: &Target, root: &str) -> Vec<String> {
    let patterns = [target.seeds.to_owned(), format!("trials/inputs/{}/*", target.name)];
    let paths = patterns.iter().flat_map(|pattern| glob::glob(&format!("{root}/{pattern}")));
    let inputs: Vec<_> = paths.flatten().flatten().flat_map(fs::read_to_string).collect();
    assert!(!inputs.is_empty(), "there is no {}", target.seeds);
    inputs
}

fn feed(target: &Target, input: &str) -> bool {
    input.clone_into(&mut CURRENT.lock());
    (target.read)(Source { name: "input.conf".into(), bytes: input.into() })
}

/// Inputs that were taken are changed further.
fn fuzz(target: &Target, mut inputs: Vec<String>, seed: u64, count: u64) {
    let mut dice = Mutator(Rand32::new(seed));
    let seeds = inputs.len();
    let mut taken = 0;
    let mut slowest = Duration::ZERO;
    for _ in 0..count {
        let mut input = dice.pick(&inputs).clone();
        for _ in 0..=dice.below(3) {
            let other = dice.pick(&inputs[..seeds]);
            input = dice.text(&input, other);
        }
        let began = Instant::now();
        let is_taken = feed(target, &input);
        if began.elapsed() > slowest {
            slowest = began.elapsed();
            _ = fs::write(format!("target/slowest-{}", target.name), &input);
        }
        taken += u64::from(is_taken);
        if is_taken && input.len() < 20_000 {
            if inputs.len() < seeds + MOST_KEPT {
                inputs.push(input)
            } else {
                inputs[seeds + dice.below(MOST_KEPT)] = input
            }
        }
    }
    println!("{}: {count} inputs, {taken} taken, the slowest in {slowest:.1?}", target.name);
}

fn garble(seed: u64) {
    *CURRENT.lock() = format!("the wire, in run {seed}");
    let mut dice = Mutator(Rand32::new(seed));
    let mut scenario = drover_sim::generate(seed);
    scenario.heal = false;
    let garble = move |message: &mut serde_json::Value| {
        // Heartbeats and votes are many and plain.
        let is_rich =
            ["orders", "order_changes", "report"].iter().any(|key| message.get(key).is_some());
        if dice.below(if is_rich { 3 } else { 200 }) == 0 {
            dice.json(message);
        }
    };
    drover_sim::run_garbled(&scenario, garble);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kept_input_makes_a_reader_panic_and_each_reader_takes_one() {
        for target in targets::ALL {
            let inputs = inputs_of(target, concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
            assert!(
                inputs.iter().filter(|input| feed(target, input)).count() > 0,
                "{}",
                target.name
            );
        }
    }
}
