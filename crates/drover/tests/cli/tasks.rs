//! Scheduled tasks on demand, with their history.

use crate::api::{Web, grant};
use crate::harness::*;

#[test]
fn a_task_runs_now_and_each_run_is_recorded() {
    let site = Site::new();
    let h1 = site.found("");
    site.join(2, "agent");
    let command = site.script("report", "echo ran >>runs; test ! -e broken");
    let spec = format!(
        "{{kind: Service, name: report, placement: {{hosts: [h2]}}, resources:
  [{{name: yearly, task: {{command: {command}, cron: '30 2 29 2 *', time_zone: Europe/Berlin}}}}]}}"
    );
    tells(&h1.feed(2, "apply -f -", &spec.replace("Berlin", "Atlantis")), &["not a time zone"]);
    h1.apply(&spec);
    tells(&h1.ok("task history report"), &["No run has ended yet"]);
    let token = grant(&h1, "p viewer");
    let last_success = || {
        let metrics = Web::of(&h1).send(&token, "GET /metrics/services", "", "").1;
        let line = metrics.lines().find(|line| line.starts_with("drover_task_last_success"));
        line.map(str::to_owned)
    };
    assert_eq!(last_success(), None);

    tells(&h1.ok("task run report"), &["yearly", "h2", "worked"]);
    let worked = last_success().unwrap();
    site.write("broken", "");
    tells(&h1.exits(1, "task run report"), &["on h2", "drover logs report"]);
    assert_eq!((site.take("runs").len(), last_success()), (2, Some(worked)));
    let runs = h1.json("task history report");
    let failed = runs.as_array().unwrap().iter().map(|run| run["failure"].is_string());
    assert_eq!(failed.collect::<Vec<_>>(), [false, true]);
}
