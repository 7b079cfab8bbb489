//! Bounds what instances leave on a host once they have moved away or been deleted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use drover_model::InstanceId;

use super::commands::BOOTED;
use super::context::START_TRIED;
use super::turn::LAST_STOP;
use super::{Drivers, folder_name};

const KEPT: usize = 100;

impl Drivers {
    /// Spares the instances that this host has orders for, and the last hundred others.
    pub fn sweep(&self, ordered: &[InstanceId]) {
        let spared: BTreeSet<_> = ordered.iter().map(folder_name).collect();
        self.logs.forget_unless(|instance| spared.contains(&folder_name(instance)));
        oldest(&self.site.log_dir, &spared).iter().for_each(|path| drop(fs::remove_dir_all(path)));
        for instance in oldest(&self.site.run_dir.join("resources"), &spared) {
            entries(&instance).for_each(|resource| clear(&resource));
            _ = fs::remove_dir(instance);
        }
    }
}

/// A ticket, a start without its stop, or the record of something left on the host keeps the folder.
fn clear(resource: &Path) {
    let queue = resource.join("queue");
    _ = fs::remove_file(queue.join(LAST_STOP));
    _ = fs::remove_dir(&queue);
    if !queue.exists() && !resource.join(START_TRIED).exists() {
        _ = fs::remove_file(resource.join("lasting").join(BOOTED));
        // No stop follows a probe, to remove the files that it has made.
        entries(resource).for_each(|entry| _ = fs::remove_file(&entry).or(fs::remove_dir(&entry)));
        _ = fs::remove_dir(resource);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn oldest(root: &Path, spared: &BTreeSet<String>) -> Vec<PathBuf> {
    let is_idle = |name: &str| name.contains('@') && !spared.contains(name);
    let idle = entries(root)
        .filter(|path| path.file_name().and_then(|text| text.to_str()).is_some_and(is_idle));
    let mut idle: Vec<_> = idle.collect();
    if idle.len() <= KEPT {
        return Vec::new();
    }
    idle.sort_by_cached_key(|other| {
        entries(other).filter_map(|path| path.metadata().ok()?.modified().ok()).max()
    });
    idle.truncate(idle.len() - KEPT);
    idle
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::Site;

    #[test]
    fn only_the_oldest_of_what_is_neither_ordered_nor_busy_goes() {
        let folder = tempfile::tempdir().unwrap();
        let log_dir = folder.path().join("log");
        let run_dir = folder.path().join("run");
        let state = run_dir.join("resources");
        for number in 0..KEPT as u64 + 3 {
            let log = log_dir.join(format!("s@{number}/main"));
            let main = state.join(format!("s@{number}/main"));
            for made in [&log, &main.join("queue"), &main.join("lasting")] {
                fs::create_dir_all(made).unwrap();
            }
            fs::write(main.join("queue").join(if number == 1 { "ticket" } else { LAST_STOP }), "")
                .unwrap();
            fs::write(main.join("stdout"), "").unwrap();
            for aged in [log, main] {
                let time = UNIX_EPOCH + Duration::from_secs(number);
                fs::File::open(aged).unwrap().set_modified(time).unwrap();
            }
        }
        let host = "h1".parse().unwrap();
        let group = String::new();
        let site =
            Site { host, address: None, run_dir, log_dir: log_dir.clone(), state_dir: None, group };
        Drivers::new(site).sweep(&["s#0".parse().unwrap()]);
        let kept =
            |root: &Path| [0, 1, 2, 3].map(|number| root.join(format!("s@{number}")).exists());
        assert_eq!(kept(&log_dir), [true, false, false, true]);
        assert_eq!(kept(&state), [true, true, false, true]);
    }
}
