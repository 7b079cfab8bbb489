//! Notices what no command caused, such as a new disk, host or label, and submits the job for it.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::drover::Drover;
use crate::errors::Result;
use crate::plan::plan;
use crate::state::CephState;
use crate::task::{LOCK, Task};

const POLL: Duration = Duration::from_secs(10);
const RESCAN: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(900);

#[derive(Default)]
struct Reconciler {
    scanned: Option<Instant>,
    /// The work that was last submitted, when, and how long to wait before trying it again.
    tried: Option<(Vec<String>, Instant, Duration)>,
}

pub fn keep(drover: &Drover) -> ! {
    let mut keeper = Reconciler::default();
    loop {
        std::thread::sleep(POLL);
        if let Err(error) = drover.state().and_then(|ceph_state| keeper.look(drover, ceph_state)) {
            let _ = writeln!(std::io::stderr(), "{error}");
        }
    }
}

impl Reconciler {
    fn look(&mut self, drover: &Drover, mut state: CephState) -> Result {
        if state.is_paused || state.is_frozen || !drover.jobs_with(|text| text == LOCK)?.is_empty()
        {
            return Ok(());
        }
        let is_due = self.scanned.take_if(|instant| instant.elapsed() > RESCAN).is_some();
        self.scanned.get_or_insert_with(Instant::now);
        drover.survey(&mut state, is_due);
        let work: Vec<_> = plan(&state)?.groups.iter().flatten().map(Task::to_string).collect();
        let rest = match &self.tried {
            _ if work.is_empty() => {
                self.tried = None;
                return Ok(());
            }
            Some((last, at, rest)) if *last == work && at.elapsed() < *rest => return Ok(()),
            Some((last, _, rest)) if *last == work => LONGEST_REST.min(*rest * 2),
            _ => RESCAN,
        };
        self.tried = Some((work, Instant::now(), rest));
        drover.submit(state.job("converge", &[Task::Converge])?)
    }
}
