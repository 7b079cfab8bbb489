//! Strikes a lab with random faults for a given time, and exits 1 if Drover breaks a promise.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use drover_lab::campaign;

fn main() -> ExitCode {
    let Some((span, seed)) = parse(&env::args().skip(1).collect::<Vec<_>>()) else {
        eprintln!("usage: campaign --for TIME --seed NUMBER, with a time such as 90s, 20m or 2h");
        return ExitCode::from(2);
    };
    drover_lab::program(campaign::HOSTS, |lab| {
        let tally = campaign::run(lab, seed, span);
        println!("\nseed: {seed}\n{tally}");
        tally.violation.is_none()
    })
}

fn parse(arguments: &[String]) -> Option<(Duration, u64)> {
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    let (["--for", time, "--seed", seed] | ["--seed", seed, "--for", time]) = words[..] else {
        return None;
    };
    let span = [('s', 1), ('m', 60), ('h', 3600)].into_iter().find_map(|(unit, seconds)| {
        Duration::from_secs(seconds).checked_mul(time.strip_suffix(unit)?.parse().ok()?)
    });
    Some((span?, seed.parse().ok()?))
}
