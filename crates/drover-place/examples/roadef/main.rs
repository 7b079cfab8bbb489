//! Runs the ROADEF/EURO 2012 machine reassignment problem through Drover's own local search, and
//! prints the machine of each process.

mod model;
mod rules;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drover_place::{Limit, optimise};
use model::Model;
use rules::Contest;

const USAGE: &str = "usage: roadef MODEL ASSIGNMENT [--time-limit 60s]";

/// One lane needs about a second for this many processes.
const PROCESSES_A_SECOND: u64 = 55;

fn main() -> ExitCode {
    let began = Instant::now();
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|text| text.to_string_lossy().into()).collect();
    let printed = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>(), began).and_then(
        |machines| {
            let line = machines.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
            writeln!(std::io::stdout(), "{line}").map_err(|fault| fault.to_string())
        },
    );
    match printed {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            eprintln!("error: {fault}");
            ExitCode::from(2)
        }
    }
}

fn run(arguments: &[&str], began: Instant) -> Result<Vec<u32>, String> {
    let (model_path, initial_path, time) = match *arguments {
        [model, initial] => (model, initial, Duration::from_secs(60)),
        [model, initial, "--time-limit", time] | ["--time-limit", time, model, initial] => {
            (model, initial, seconds(time)?)
        }
        _ => return Err(USAGE.into()),
    };
    let model = read(model_path)
        .and_then(|text| Model::parse(&text))
        .map_err(|fault| format!("{model_path}: {fault}"))?;
    let in_initial = |fault| format!("{initial_path}: {fault}");
    let initial =
        read(initial_path).and_then(|text| model.parse_assignment(&text)).map_err(in_initial)?;
    let mut contest = Contest::new(&model, &initial).map_err(in_initial)?;
    let problem = rules::problem(&model, &initial);
    // The verifier and the printing need time too, about as much as the reading did.
    let time = time.saturating_sub(began.elapsed() * 2 + Duration::from_millis(200));
    contest.clock = Some((began, time));
    // The search asks the clock only between its rounds, but heeds this at once.
    let stop = Arc::new(AtomicBool::new(false));
    let alarm = Arc::clone(&stop);
    std::thread::spawn(move || {
        std::thread::sleep(time.saturating_sub(began.elapsed()));
        alarm.store(true, Ordering::Relaxed);
    });
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    // With time to spare, the best of several searches beats one long one.
    let per_thread = time.as_secs().saturating_mul(PROCESSES_A_SECOND) / (initial.len() as u64 + 1);
    let lanes = threads * per_thread.clamp(1, 4) as usize;
    let limit = Limit { work: u64::MAX, stop: Some(&stop), threads };
    Ok(optimise(&problem, &contest, contest.tuning(lanes), limit).map_err(in_initial)?.concat())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').and_then(|number| number.parse().ok());
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| format!("`{text}` is not a time in seconds, such as 60s"))
}

fn read(path: &str) -> Result<String, String> {
    if !path.ends_with(".xz") {
        return std::fs::read_to_string(path).map_err(|fault| fault.to_string());
    }
    let output = Command::new("xz")
        .args(["-dc", "--", path])
        .output()
        .map_err(|fault| format!("cannot run xz: {fault}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    String::from_utf8(output.stdout).map_err(|fault| fault.to_string())
}
