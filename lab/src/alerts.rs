//! Scrapes every host, and has `promtool` say in which steps of a test the shipped rules page.
//!
//! The steps follow each other in seconds, and alerts last for minutes. So in the series that
//! `promtool` gets, the cluster rests after each step in the state in which that left it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde_json::json;

use crate::load::fetch;
use crate::{FOLDER, Lab, run};

const RULES: &str = include_str!("../../examples/monitoring/alerts.yaml");
const INTERVAL: Duration = Duration::from_secs(1);
/// The seconds for a step and the rest after it. It is longer than any rule waits before it pages.
const SLOT: u64 = 900;

/// The values of the series that the rules use.
type Sample = BTreeMap<String, f64>;

struct Step {
    name: String,
    should_page: bool,
    /// In seconds since the Unix epoch.
    began: u64,
    /// One for each second.
    samples: Vec<Sample>,
}

pub struct Alerts(Arc<Mutex<Vec<Step>>>);

fn parse(host: &str, metrics: &str) -> Sample {
    let series = |line: &str| {
        let (series, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let series = format!("{name}{{job=\"drover\",instance=\"{host}\",{labels}");
        Some((series, value.parse().ok()?)).filter(|_| RULES.contains(name))
    };
    metrics.lines().filter_map(series).collect()
}

impl Alerts {
    pub fn scrape(lab: &Lab) -> Self {
        let alerts = Self(Arc::default());
        for host in &lab.hosts {
            let (name, socket) =
                (host.name.clone(), host.disk().join("var/lib/drover/drover.sock"));
            let weak = Arc::downgrade(&alerts.0);
            thread::spawn(move || {
                while let Some(steps) = weak.upgrade() {
                    let metrics = UnixStream::connect(&socket).and_then(|stream| {
                        stream.set_read_timeout(Some(INTERVAL * 3))?;
                        fetch(stream, "/metrics")
                    });
                    if let Some(step) = steps.lock().last_mut() {
                        let second = (now() - step.began) as usize;
                        let last = step.samples.last().cloned().unwrap_or_default();
                        step.samples.resize(second + 1, last);
                        let own = format!("instance=\"{name}\"");
                        step.samples[second].retain(|series, _| !series.contains(&own));
                        step.samples[second].extend(parse(&name, &metrics.unwrap_or_default()));
                    }
                    thread::sleep(INTERVAL);
                }
            });
        }
        alerts
    }

    /// Runs a step, and then waits until its end has been scraped.
    pub fn during<T>(&self, name: &str, should_page: bool, step: impl FnOnce() -> T) -> T {
        let mut steps = self.0.lock();
        let samples = Vec::from_iter(steps.last().and_then(|last| last.samples.last().cloned()));
        steps.push(Step { name: name.into(), should_page, began: now(), samples });
        drop(steps);
        let outcome = step();
        thread::sleep(INTERVAL * 2);
        outcome
    }

    /// Panics unless something pages in just the steps that should.
    #[track_caller]
    pub fn check(&self) {
        let steps = self.0.lock();
        let samples = steps.iter().flat_map(|step| &step.samples);
        let names: BTreeSet<_> = samples.flat_map(Sample::keys).collect();
        let series =
            names.iter().map(|name| json!({"series": name, "values": values(&steps, name)}));
        let expectation = |(index, step): (usize, &Step)| {
            let pages = format!(r#"ALERTS{{severity="page",alertstate="firing"}}[{}s]"#, SLOT - 1);
            json!({
                "expr": format!("sgn(count(count_over_time({pages}))) or vector(0) # {}", step.name),
                "eval_time": format!("{}s", (index as u64 + 1) * SLOT - 1),
                "exp_samples": [{"labels": "{}", "value": u8::from(step.should_page)}],
            })
        };
        let test = json!({
            "rule_files": ["alerts.yaml"],
            "evaluation_interval": "5s",
            "tests": [{
                "interval": "1s",
                "input_series": Vec::from_iter(series),
                "promql_expr_test": Vec::from_iter(steps.iter().enumerate().map(expectation)),
            }],
        });
        for (name, text) in [("alerts.yaml", RULES), ("steps.json", &test.to_string())] {
            fs::write(format!("{FOLDER}/{name}"), text)
                .expect("the lab's folder should take a file");
        }
        println!("{}", run(&format!("promtool test rules {FOLDER}/steps.json")));
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().expect("the clock should be set").as_secs()
}

/// A series in `promtool`'s notation. One whose values are times has them moved with their steps.
fn values(steps: &[Step], series: &str) -> String {
    let moved = |time: f64| {
        let index = steps.iter().rposition(|step| step.began as f64 <= time + 1.0).unwrap_or(0);
        time - steps[index].began as f64 + (index as u64 * SLOT) as f64
    };
    let text = |sample: Option<&Sample>| match sample.and_then(|sample| sample.get(series)) {
        Some(time) if series.contains("_timestamp_seconds") => moved(*time).max(0.0).to_string(),
        Some(value) => value.to_string(),
        None => "stale".into(),
    };
    let seconds = steps.iter().flat_map(|Step { samples, .. }| {
        (0..SLOT as usize).map(|second| samples.get(second).or(samples.last()))
    });
    seconds.map(text).collect::<Vec<_>>().join(" ")
}
