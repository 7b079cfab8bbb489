//! Plans a task on one disk. The host checks the disk itself, and may still refuse.

use drover_model::{DiskMark, DiskTask, Error, ErrorKind, HostName, HostTask, Step};

use super::plan::{Plan, find_host};
use crate::snapshot::Snapshot;

const LONGEST_ID: usize = 400;

pub fn plan(snapshot: Snapshot<'_>, host: &HostName, task: &DiskTask) -> Result<Plan, Error> {
    find_host(snapshot, host)?;
    let id = task.id();
    let is_retired = || snapshot.disk_marks().any(|marked| marked == (host, DiskMark::Retired, id));
    let why = match task {
        _ if !(1..=LONGEST_ID).contains(&id.len()) || id.contains(char::is_control) => {
            "that is no disk's id".to_owned()
        }
        DiskTask::Release { .. } if !is_retired() => format!("{id} is not retired on {host}"),
        _ => {
            let step = Step::HostTask { host: host.clone(), task: HostTask::Disk(task.clone()) };
            return Ok(Plan {
                subject: format!("{host} {id}"),
                steps: vec![step],
                ..Plan::default()
            });
        }
    };
    Err(ErrorKind::BadInput.because(why).or_see("drover disk ls"))
}
