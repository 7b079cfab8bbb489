//! What the benchmarks share.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// Each has a name, a value, the most that it may be and a unit. Returns whether all are within that.
pub fn report_figures(figures: &[(&str, f64, f64, &str)]) -> bool {
    for (name, value, limit, unit) in figures {
        let verdict = if value <= limit { "met" } else { "MISSED" };
        println!("{name:<30} {value:>7.2} {unit:<13} target {limit}: {verdict}");
    }
    figures.iter().all(|(_, value, limit, _)| value <= limit)
}

/// Reads what a process uses from its folder in some `/proc`.
pub struct Meter {
    folder: PathBuf,
    began: Instant,
    first: u64,
    /// Nanoseconds on a core, by thread.
    threads: BTreeMap<PathBuf, u64>,
}

impl Meter {
    pub fn start(folder: PathBuf) -> Self {
        let mut meter = Self { folder, began: Instant::now(), first: 0, threads: BTreeMap::new() };
        meter.first = meter.nanoseconds();
        meter
    }

    fn nanoseconds(&mut self) -> u64 {
        let threads = fs::read_dir(self.folder.join("task")).expect("the process should run");
        self.threads.extend(threads.flatten().filter_map(|thread| {
            let figures = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.path(), figures.split(' ').next()?.parse().ok()?))
        }));
        self.threads.values().sum()
    }

    /// Since the start. Ask every second, because a thread that ends takes its figure with it.
    pub fn percent_of_core(&mut self) -> f64 {
        let used = Duration::from_nanos(self.nanoseconds() - self.first);
        assert!(self.first > 0, "this kernel keeps no scheduler statistics");
        100.0 * used.div_duration_f64(self.began.elapsed())
    }

    /// `VmRSS` now, or `VmHWM` for its peak.
    pub fn mebibytes(&self, key: &str) -> f64 {
        self.size_in("status", key)
    }

    /// In MiB. A page that several processes share counts for each in equal parts.
    pub fn pss(&self) -> f64 {
        self.size_in("smaps_rollup", "Pss:")
    }

    fn size_in(&self, file: &str, key: &str) -> f64 {
        let status = fs::read_to_string(self.folder.join(file)).expect("it should run");
        let figure =
            status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().nth_back(1));
        figure.and_then(|figure| figure.parse::<f64>().ok()).expect("it should be in KiB") / 1024.0
    }
}
