//! Keeps a controller's recent inputs, and feeds them to another one to repeat its decisions.
//!
//! A recording is text. Each line is a stretch of time, which can be replayed by itself.

mod recorder;
mod redact;
mod replay;

use drover_model::{HostName, digest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::control::Checkpoint;
use crate::effect::Input;
use crate::protocol::{Moment, Record, Transaction};
pub use recorder::{Recorded, Recorder};
pub use replay::{Decision, Replay, Standing, Stretch};

/// The first line of a recording.
#[derive(Serialize, Deserialize)]
struct Header {
    /// The version of Drover that made it. Another may decide otherwise.
    drover_recording: String,
    host: HostName,
    /// Of each further line, since a controller trusts its inputs.
    digests: Vec<String>,
}

/// Any other line.
#[derive(Serialize, Deserialize)]
struct Line<C = Checkpoint, E = Vec<Entry>> {
    checkpoint: C,
    entries: E,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Input(Moment, Timestamp, Box<Input>),
    /// With the fingerprint of the transaction that the turn sent, if it sent one.
    Turn(Moment, Timestamp, Option<u64>),
}

impl Entry {
    fn time(&self) -> (Moment, Timestamp) {
        let (Self::Input(now, wall, _) | Self::Turn(now, wall, _)) = self;
        (*now, *wall)
    }
}

fn digest_of(line: &str) -> String {
    format!("{:016x}", digest(line.trim().as_bytes()))
}

/// A digest of what a transaction decides. It leaves out free text, where secrets are hidden.
fn fingerprint(transaction: &Transaction) -> u64 {
    let decided = transaction.write.iter().map(|(key, record)| match record {
        None => format!("{key} goes"),
        Some(Record::Head(head)) => format!("{head:?}"),
        Some(Record::Leader(host)) => format!("{key} {host}"),
        Some(Record::Event(event)) => {
            format!("{} {:?} {:?}", event.kind, event.host, event.services)
        }
        Some(Record::Instance(instance)) => {
            let grant = instance.grant.as_ref();
            let grant =
                grant.map(|grant| (&grant.host, grant.epoch, grant.up, grant.is_stopping()));
            format!("{key} {:?} {grant:?}", instance.assigned_host)
        }
        Some(Record::Fence(fence)) => {
            format!("{key} {:?} {}", fence.attempts, fence.proof.is_some())
        }
        Some(Record::Member(member)) => {
            format!("{key} {:?} {:?}", member.presence, member.revocation)
        }
        Some(Record::Service(state)) => {
            format!("{key} {:?} {:?}", state.wanted, state.host_failures.keys())
        }
        Some(Record::Job(job)) => format!("{key} {:?} {}", job.state, job.done),
        Some(_) => key.to_string(),
    });
    decided.fold(0, |sum: u64, text| sum.rotate_left(7) ^ digest(text.as_bytes()))
}
