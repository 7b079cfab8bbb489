//! Measures what the processes of each instance use.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use drover_model::{ContainerIds, Driver, Part, Running, Task, Usage};
use jiff::Timestamp;
use serde_json::json;

use super::{Context, Drivers};
use crate::driver;
use crate::driver::container::engine::Handle;
use crate::os::process::{Process, ProcessId, kin};

/// Names the main process that an engine or systemd has started for the resource.
const FOREIGN_MAIN: &str = "foreign-main";
const CONTAINER_IDS: &str = "container-ids";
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
            let mut running = BTreeMap::new();
            for (task, _) in &tasks {
                self.beside(task, ASKING, |context| {
                    let foreign = foreign_main(context);
                    let own: BTreeSet<_> = context
                        .family
                        .known_pids(&table)
                        .into_iter()
                        .chain(foreign.map(|main| main.pid))
                        .collect();
                    let processes = table.iter().filter(|process| own.contains(&process.id.pid));
                    if let Some(age) = processes.map(|process| process.id.age()).max() {
                        let started = Timestamp::now().saturating_sub(age).unwrap_or_default();
                        let container = foreign.and_then(|main| container_ids(context, main));
                        running.insert(task.resource.name.clone(), Running { started, container });
                    }
                    roots.extend(own);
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
                running,
            })
        });
        Ok(each.collect())
    }
}

/// Asking for it runs a program, so the answer is kept while that process lives.
fn foreign_main(context: Context) -> Option<ProcessId> {
    let kept = context.state.read(FOREIGN_MAIN).and_then(|text| ProcessId::parse(&text));
    kept.filter(|id| id.is_running().unwrap_or(false)).or_else(|| {
        let pid = driver::of(&context.task.resource.driver).foreign_main(context)?;
        let id = Process::read(pid).ok()??.id;
        let _ = context.state.write(FOREIGN_MAIN, &id.to_string());
        Some(id)
    })
}

/// These too are kept while the container's main process lives.
fn container_ids(context: Context, main: ProcessId) -> Option<ContainerIds> {
    let Driver::Container(spec) = &context.task.resource.driver else { return None };
    let kept = context.state.read(CONTAINER_IDS);
    let kept = kept.and_then(|text| serde_json::from_str::<(String, ContainerIds)>(&text).ok());
    kept.filter(|(process, _)| *process == main.to_string()).map(|(_, ids)| ids).or_else(|| {
        let ids = Handle::own(spec, context).ids().ok()?;
        let _ = context.state.write(CONTAINER_IDS, &json!([main.to_string(), ids]).to_string());
        Some(ids)
    })
}
