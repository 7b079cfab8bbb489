//! Measures what the processes of each instance use.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use drover_model::{Part, Task, Usage};
use jiff::Timestamp;

use super::{Context, Drivers};
use crate::driver;
use crate::os::process::{Process, ProcessId, kin};

/// Names the main process that an engine or systemd has started for the resource.
const FOREIGN_MAIN: &str = "foreign-main";
const ASKING: Duration = Duration::from_secs(2);

impl Drivers {
    /// Takes a task for each resource, with its instance's restarts. It may wait for an engine.
    pub fn usage(&self, tasks: &[(Task, u32)]) -> io::Result<Vec<Usage>> {
        let table = Process::all()?;
        let mut instances = BTreeMap::<_, Vec<_>>::new();
        for entry @ (task, _) in tasks {
            instances.entry((task.service(), task.instance.number)).or_default().push(entry);
        }
        let each = instances.into_iter().filter_map(|((service, instance), tasks)| {
            let mut roots = BTreeSet::new();
            let mut last_success = BTreeMap::new();
            for (task, _) in &tasks {
                self.beside(task, ASKING, |context| {
                    roots.extend(
                        context.family.known_pids(&table).into_iter().chain(foreign_main(context)),
                    );
                    if task.resource.driver.is_scheduled() {
                        let worked = context.runs().into_iter().rfind(|run| run.failure.is_none());
                        last_success.extend(worked.map(|run| (run.resource.clone(), run.ended())));
                    }
                });
            }
            let members = kin(&table, |process| roots.contains(&process.id.pid));
            let is_standby = tasks.iter().all(|(task, _)| task.instance.part == Part::Standby);
            (!is_standby || !members.is_empty()).then(|| Usage {
                service: service.clone(),
                instance,
                host: self.site.host.clone(),
                time: Timestamp::now(),
                cpu_seconds: members
                    .iter()
                    .filter_map(|id| id.cpu_time())
                    .sum::<Duration>()
                    .as_secs_f64(),
                memory_bytes: members.iter().filter_map(|id| id.proportional_bytes()).sum(),
                processes: members.len(),
                restarts: tasks.iter().map(|(_, restarts)| *restarts).max().unwrap_or(0),
                last_success,
            })
        });
        Ok(each.collect())
    }
}

/// Asking for it runs a program, so the answer is kept while that process lives.
fn foreign_main(context: Context) -> Option<i32> {
    let kept = context.state.read(FOREIGN_MAIN).and_then(|text| ProcessId::parse(&text));
    let main = kept.filter(|id| id.is_running().unwrap_or(false)).or_else(|| {
        let pid = driver::of(&context.task.resource.driver).foreign_main(context)?;
        let id = Process::read(pid).ok()??.id;
        let _ = context.state.write(FOREIGN_MAIN, &id.to_string());
        Some(id)
    });
    main.map(|id| id.pid)
}
