//! Measures three real control hosts under fleets of several sizes, and compares each with the last.
//!
//! Prints each figure beside its target, and exits 1 if any misses. It needs root, a release build
//! of `drover`, a quiet machine and three open files for each host.

mod controls;
mod crowd;
mod trial;

use std::process::ExitCode;

use drover_lab::report_figures;
use drover_model::Span;

use trial::{Figures, Trial};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let fail_after: Option<Span> = arguments.next().and_then(|text| text.parse().ok());
    let sizes: Option<Vec<usize>> =
        arguments.map(|text| text.parse().ok().filter(|size| (50..=9999).contains(size))).collect();
    let Some((fail_after, sizes)) = fail_after.zip(sizes.filter(|it| !it.is_empty())) else {
        eprintln!("usage: scale FAIL_AFTER HOSTS..., such as `scale 10s 50 500 5000`");
        return ExitCode::from(2);
    };
    drover_lab::program(0, |_| {
        let all: Vec<_> = sizes.iter().map(|size| (*size, Trial::run(*size, fail_after))).collect();
        (0..all.len()).map(|index| judge(&all[..=index])).filter(|is_met| !is_met).count() == 0
    })
}

/// Of the last of these.
fn judge(all: &[(usize, Figures)]) -> bool {
    let (size, it) = &all[all.len() - 1];
    let (_, smallest) = &all[0];
    println!("{size} hosts");
    let mut figures = vec![
        ("mishaps", it.mishaps as f64, 0.0, ""),
        ("writes while idle", it.idle_writes as f64, 0.0, ""),
        ("the controller's peak memory", it.peak_memory, 1024.0, "MiB"),
    ];
    if let [.., (fewer, last), _] = all {
        let limit = 1.2 * *size as f64 / *fewer as f64;
        let idle = it.idle_percent_of_core / last.idle_percent_of_core;
        let takeover = it.takeover_beyond / smallest.takeover_beyond;
        figures.extend([
            ("memory", it.memory / last.memory, limit, "x the last"),
            ("idle CPU", idle, limit, "x the last"),
            ("apply", it.apply / last.apply, limit, "x the last"),
            ("restart", it.restart / last.restart, limit, "x the last"),
            ("takeover beyond fail_after", takeover, 1.5, "x the first"),
        ]);
    }
    report_figures(&figures)
}
