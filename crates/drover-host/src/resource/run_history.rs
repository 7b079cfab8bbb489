//! The last scheduled runs of a resource on this host, kept beside its log in `RESOURCE.runs`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use drover_model::{InstanceId, ResourceName, ScheduledRun};

use super::{Context, Drivers, Site};

const KEPT_RUNS: usize = 50;

fn path(site: &Site, instance: &InstanceId, resource: &ResourceName) -> PathBuf {
    site.log_path(instance, resource).with_extension("runs")
}

/// Oldest first. A damaged file is an empty history.
fn read(path: &Path) -> Vec<ScheduledRun> {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

impl Context<'_> {
    pub fn runs(&self) -> Vec<ScheduledRun> {
        read(&path(self.site, &self.task.instance, &self.task.resource.name))
    }

    /// The last run that worked is kept, however many have failed since.
    pub fn add_run(&self, run: ScheduledRun) -> io::Result<()> {
        let path = path(self.site, &self.task.instance, &self.task.resource.name);
        let mut runs = read(&path);
        runs.push(run);
        if runs.len() > KEPT_RUNS {
            runs.remove(usize::from(runs.iter().rposition(|run| run.failure.is_none()) == Some(0)));
        }
        let draft = path.with_added_extension("new");
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&draft, serde_json::to_vec(&runs)?)?;
        fs::rename(draft, path)
    }
}

impl Drivers {
    /// The runs of all the instance's resources on this host.
    pub fn runs(&self, instance: &InstanceId) -> Vec<ScheduledRun> {
        let files = fs::read_dir(self.log_dir(instance)).into_iter().flatten().flatten();
        let files = files
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("runs".as_ref()));
        files.flat_map(|path| read(&path)).collect()
    }
}
