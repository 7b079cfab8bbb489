//! A trivial service, `stamp`: an OCF resource whose every copy appends the time to one file.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::sandbox::FOLDER;
use crate::{Host, Outcome, wait_for};

/// The first line that one copy wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub host: String,
    pub pid: u32,
    pub time: SystemTime,
}

impl Stamp {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_suffix('\n')?.split(' ');
        Some(Self {
            host: words.next()?.to_owned(),
            pid: words.next()?.parse().ok()?,
            time: UNIX_EPOCH + Duration::from_micros(words.next()?.parse().ok()?),
        })
    }
}

pub struct Stamps;

impl Stamps {
    /// The service's spec. More resources, or more keys, can be appended to it.
    pub fn service() -> String {
        format!(
            "kind: Service
name: stamp
resources:
  - name: writer
    ocf: {{agent: \"lab:Stamp\", params: {{file: {FOLDER}/stamps}}}}
"
        )
    }

    /// Calls the resource agent behind Drover's back.
    pub fn by_hand(host: &Host, action: &str) -> Outcome {
        let agent = "/usr/lib/ocf/resource.d/lab/Stamp";
        host.try_run(&format!("OCF_RESKEY_file={FOLDER}/stamps setsid --wait {agent} {action}"))
    }

    /// One entry each time the writer changed. Two copies at once thus give many.
    pub fn copies() -> Vec<Stamp> {
        let text = fs::read_to_string(format!("{FOLDER}/stamps")).unwrap_or_default();
        let mut stamps: Vec<_> = text.split_inclusive('\n').filter_map(Stamp::parse).collect();
        stamps.dedup_by(|later, first| (&later.host, later.pid) == (&first.host, first.pid));
        stamps
    }

    /// Waits for the copy that follows the first `count`.
    #[track_caller]
    pub fn copy_after(count: usize) -> Stamp {
        wait_for("a new copy writes", || Self::copies().into_iter().nth(count))
    }
}
