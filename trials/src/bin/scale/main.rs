//! Measures three real control hosts under fleets of several sizes, and compares each with the last.
//!
//! Prints each figure beside its target, and exits 1 if any misses. It needs root, a release build
//! of `drover`, a quiet machine and three open files for each host.

mod controls;
mod crowd;
mod growth;
mod recording;
mod site;
mod trial;

use std::process::ExitCode;

use drover_lab::report_figures;
use drover_model::{Cluster, Span};

use trial::{Figures, Trial};

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let fail_after: Option<Span> = arguments.next().and_then(|text| text.parse().ok());
    let rest: Vec<_> = arguments.collect();
    if let Some(fail_after) = fail_after.filter(|_| rest == ["growth"]) {
        return drover_lab::program(0, |_| {
            let ratios = growth::measure(fail_after).into_iter();
            report_figures(&Vec::from_iter(ratios.map(|(shape, ratio)| (shape, ratio, 12.0, "x"))))
        });
    }
    if let Some(fail_after) = fail_after.filter(|_| rest == ["recording"]) {
        return drover_lab::program(0, |_| {
            report_figures(&[("recording", recording::measure(fail_after), 5.0, "% more CPU")])
        });
    }
    let size = |text: &String| text.parse().ok().filter(|size| (50..=9999).contains(size));
    let sizes: Option<Vec<usize>> = rest.iter().map(size).collect();
    let Some((fail_after, sizes)) = fail_after.zip(sizes.filter(|sizes| !sizes.is_empty())) else {
        eprintln!(
            "usage: scale FAIL_AFTER HOSTS..., such as `scale 3s 50 500 5000`; or scale FAIL_AFTER growth|recording"
        );
        return ExitCode::from(2);
    };
    drover_lab::program(0, |_| {
        let largest = sizes.iter().max();
        let measure = |size: &usize| {
            let body = |trial: &Trial| {
                let mut figures = trial.measure();
                if Some(size) == largest && fail_after.0 > Cluster::default().fail_after() {
                    figures.mishaps += trial.try_default_fail_after();
                }
                figures
            };
            (*size, Trial::with(*size, fail_after, body))
        };
        let all: Vec<_> = sizes.iter().map(measure).collect();
        (0..all.len()).map(|index| judge(&all[..=index])).filter(|is_met| !is_met).count() == 0
    })
}

/// Of the last of these.
fn judge(all: &[(usize, Figures)]) -> bool {
    let (size, own) = &all[all.len() - 1];
    let (_, smallest) = &all[0];
    println!("{size} hosts");
    let idle = own.takeover_beyond;
    let mut figures = vec![
        ("mishaps", own.mishaps as f64, 0.0, ""),
        ("writes while idle", own.idle_writes as f64, 0.0, ""),
        ("a control host's peak memory", own.peak_memory, 400.0, "MiB"),
        ("takeover in a mass start", own.takeover_under_load, (idle * 1.2).max(idle + 0.2), "s"),
    ];
    if let [.., (fewer, last), _] = all {
        let limit = 1.2 * *size as f64 / *fewer as f64;
        let idle = own.idle_percent_of_core / last.idle_percent_of_core;
        let takeover = own.takeover_beyond / smallest.takeover_beyond;
        figures.extend([
            ("memory", own.memory / last.memory, limit, "x the last"),
            ("idle CPU", idle, limit, "x the last"),
            ("apply", own.apply / last.apply, limit, "x the last"),
            ("restart", own.restart / last.restart, limit, "x the last"),
            ("takeover beyond fail_after", takeover, 1.5, "x the first"),
            ("apply of one more service", own.apply_one / smallest.apply_one, 2.0, "x the first"),
            ("a page of services", own.page / smallest.page, 3.0, "x the first"),
            ("the metrics", own.metrics / smallest.metrics, 3.0, "x the first"),
        ]);
    }
    report_figures(&figures)
}
