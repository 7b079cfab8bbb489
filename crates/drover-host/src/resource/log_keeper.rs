//! Keeps logs within their limits and in their place, between actions and on a thread of its own.
//!
//! A resource is known here from its first action in this process. Nothing is lost while no daemon
//! runs: output waits in its file, and the next daemon catches up.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use drover_model::{Driver, InstanceId, LogLimits, Secrets, Task};

use super::{Drivers, Log, Site, State};
use crate::os::output::{CAPTURED_BYTES, Capture, size};
use crate::os::spool;

const PAUSE: Duration = Duration::from_millis(250);
/// The pause while a log is growing fast, and how long after its rotation it counts as such.
const SHORT_PAUSE: Duration = Duration::from_millis(20);
const HASTE: Duration = Duration::from_secs(1);
/// An instance is known to be ordered only some time after its first action.
const GRACE: Duration = Duration::from_secs(60);
/// Names the file that the resource's main process was given for its output.
const OUTPUT: &str = "output";

/// By the folder of their state.
#[derive(Default)]
pub struct Logs(Mutex<BTreeMap<PathBuf, Entry>>);

#[derive(Clone)]
struct Entry {
    instance: InstanceId,
    state: State,
    log: Log,
    limits: LogLimits,
    secrets: Secrets,
    last_action: Instant,
    /// Each action that is under way holds a weak reference to this.
    actions: Arc<()>,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
struct Progress {
    /// The file that was last found under the log's name, and its length then.
    seen: Option<(String, u64)>,
    /// A former log to which the main process still writes, and how far that has been copied.
    stray: Option<(File, u64)>,
    is_failing: bool,
}

impl std::fmt::Debug for Logs {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Logs")
    }
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn identity(file: &Metadata) -> String {
    format!("{}.{}", file.dev(), file.ino())
}

/// Lets the file be found again through the process, should it lose its name.
pub fn record_output(state: &State, log: &File) {
    let _ = log.metadata().and_then(|log| state.write(OUTPUT, &identity(&log)));
}

impl Logs {
    /// The action counts as under way for as long as the result is held.
    pub fn note_action(&self, site: &Site, task: &Task) -> impl Send + use<> {
        let state = State::of(site, task);
        let limits = match &task.resource.driver {
            Driver::Process(process) => process.log.clone(),
            Driver::Container(container) => container.log.clone(),
            _ => LogLimits::default(),
        };
        let mut all = locked(&self.0);
        let earlier = all.remove(state.folder());
        let (actions, progress) =
            earlier.map(|entry| (entry.actions, entry.progress)).unwrap_or_default();
        let entry = Entry {
            instance: task.instance.clone(),
            log: Log::at(site.log_path(&task.instance, &task.resource.name)),
            secrets: task.secrets.clone(),
            last_action: Instant::now(),
            actions: actions.clone(),
            state,
            limits,
            progress,
        };
        all.insert(entry.state.folder().to_owned(), entry);
        Arc::downgrade(&actions)
    }

    pub fn forget_unless(&self, is_ordered: impl Fn(&InstanceId) -> bool) {
        locked(&self.0)
            .retain(|_, entry| is_ordered(&entry.instance) || entry.last_action.elapsed() < GRACE);
    }
}

impl Drivers {
    /// One process of a host must run this, on a thread that may wait for the disk.
    pub fn keep_logs(&self) -> ! {
        let mut hurry_until = Instant::now();
        loop {
            if self.tend_logs() {
                hurry_until = Instant::now() + HASTE;
            }
            thread::sleep(if Instant::now() < hurry_until { SHORT_PAUSE } else { PAUSE });
        }
    }

    /// Goes over all logs once, and says whether any had to be rotated.
    pub fn tend_logs(&self) -> bool {
        let entries: Vec<_> = locked(&self.logs.0).values().cloned().collect();
        entries.iter().filter(|entry| entry.tend()).count() > 0
    }
}

impl Entry {
    fn tend(&self) -> bool {
        let mut progress = locked(&self.progress);
        self.collect_capture();
        let seen = progress.seen.clone();
        let recovered = self.recover(&mut progress);
        if progress.seen != seen {
            // Without it, lines only show a later time than their own.
            let _ = self.log.note_time();
        }
        let rotated = self.log.limit(&self.limits).and_then(|rotated| recovered.map(|()| rotated));
        if let Err(error) = &rotated
            && !progress.is_failing
        {
            self.log.warn(error);
        }
        progress.is_failing = rotated.is_err();
        if let Ok(true) = rotated {
            // The length that was seen is no longer a place in the file.
            progress.seen.iter_mut().for_each(|(_, length)| *length = 0);
        }
        rotated.unwrap_or(false)
    }

    /// Takes what the daemons of a script or an agent have printed.
    fn collect_capture(&self) {
        let folder = self.state.folder();
        let Some(capture) =
            Capture::is_in(folder).then(|| Capture::in_folder(folder).ok()).flatten()
        else {
            return;
        };
        // An action quotes its capture when it fails, so that is left alone unless it is a flood.
        let is_flood = capture.files().into_iter().any(|file| size(file) > CAPTURED_BYTES / 16);
        if Arc::weak_count(&self.actions) == 0 || is_flood {
            self.log.absorb_lines(&capture, &self.secrets);
        }
    }

    /// Goes on with a log that was deleted or renamed under its writer, by copying to a new one.
    fn recover(&self, progress: &mut Progress) -> io::Result<()> {
        let named = fs::metadata(self.log.path()).ok().map(|log| (identity(&log), log.len()));
        let before = std::mem::replace(&mut progress.seen, named.clone());
        let is_same = before.as_ref().zip(named.as_ref()).is_some_and(|(old, new)| old.0 == new.0);
        if !is_same
            && progress.stray.is_none()
            && let Some(given) = self.state.read(OUTPUT)
            && named.is_none_or(|(named, _)| named != given)
        {
            // Whoever took the file away has taken what it held then.
            let taken = before.filter(|(seen, _)| *seen == given).map_or(0, |(_, length)| length);
            progress.stray = self.open_output(&given).map(|file| (file, taken));
        }
        let Some((file, copied)) = &mut progress.stray else { return Ok(()) };
        let status = file.metadata()?;
        let is_over = self.open_output(&identity(&status)).is_none();
        let content = spool::content(file);
        let size = self.limits.size.count();
        let displaced =
            content.end.saturating_sub(size.saturating_mul(u64::from(self.limits.keep) + 1));
        let start = if *copied > content.end { content.start } else { content.start.max(*copied) };
        let written = self.log.copy_from(file, start.max(displaced)..content.end);
        *copied = content.end;
        // A renamed file is someone's archive, and is left whole while it is within the limit.
        if !content.is_empty() && (status.nlink() == 0 || content.end - content.start > size) {
            *copied -= spool::consume(file, content.end)?;
        }
        if is_over {
            // The next round looks for the output of the next process.
            progress.stray = None;
            progress.seen = None;
        }
        written
    }

    /// The file with this identity, if the main process has it as its output.
    fn open_output(&self, wanted: &str) -> Option<File> {
        let leader = self.state.leader().ok()??;
        let is_wanted =
            |file: io::Result<Metadata>| file.is_ok_and(|file| identity(&file) == wanted);
        [1, 2].into_iter().find_map(|descriptor| {
            let path = format!("/proc/{}/fd/{descriptor}", leader.pid);
            // Opening some other thing, such as a device, could have effects.
            is_wanted(fs::metadata(&path)).then_some(())?;
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let file = File::options().read(true).write(true).custom_flags(flags).open(path);
            file.ok().filter(|file| is_wanted(file.metadata()))
        })
    }
}
