//! The ring of a controller's recent inputs.
//!
//! It is cut into segments, each of which begins with a checkpoint. One in which nothing was decided
//! is dropped, so the ring reaches back to the last incidents however long ago they were.
//!
//! Inputs are only copied here. Writing them out, without secrets, waits until somebody asks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use drover_model::{Error, ErrorKind, HostName, Operation};

use super::{Entry, Header, Line, digest_of, fingerprint, redact};
use crate::control::{Checkpoint, Control};
use crate::effect::{Effect, Input};
use crate::protocol::{Down, Moment, Record, Turn};

/// A segment ends at the first calm moment after this long, or after a quarter of the ring's size.
const SEGMENT: Duration = Duration::from_secs(10);
/// The ring's size, in inputs, turns, records and specs.
const MOST_ITEMS: usize = 60_000;
const MOST_SEGMENTS: usize = 64;
/// The most that is written out, checkpoints included.
const MOST_WRITTEN: usize = 120_000;

#[derive(Clone)]
struct Segment {
    /// Segments that follow each other without a gap have consecutive numbers.
    number: u64,
    checkpoint: Checkpoint,
    began: Moment,
    entries: Vec<Entry>,
    size: usize,
    has_decision: bool,
}

#[derive(Clone, Default)]
pub struct Recorder {
    ended: VecDeque<Arc<Segment>>,
    /// Absent from an input that does not fit until the next calm moment.
    current: Option<Segment>,
    last_number: u64,
}

fn size_of(input: &Input) -> usize {
    let of_record = |record: &Option<Record>| match record {
        Some(Record::Chunk(chunk)) => chunk.put.len() + chunk.past.len(),
        Some(Record::Journal(page)) => page.len(),
        _ => 1,
    };
    1 + match input {
        Input::Stored { records, .. } => {
            records.iter().map(|(_, record, _)| of_record(record)).sum()
        }
        Input::Up { message: crate::protocol::Up::Report(report), .. } => report.instances.len(),
        Input::Placed { answer: Ok(found), .. } => found.assignments.len(),
        Input::Submit { submission, .. } => match &submission.submission.operation {
            Operation::Apply { specs, .. } => specs.len(),
            Operation::Planner(drover_model::Bookkeeping::Inventory(all)) => all.machines.len(),
            _ => 0,
        },
        _ => 0,
    }
}

impl Recorder {
    /// Call before the controller takes the input.
    pub fn note_input(&mut self, turn: &Turn<Effect>, input: &Input) {
        self.push(size_of(input), || {
            let input = match input {
                // Orders that are only passed on decide nothing, and hold secrets.
                Input::Down { from, message: Down::Forward(host, _) } => {
                    let message = Down::Forward(host.clone(), Down::Resync.into());
                    Input::Down { from: from.clone(), message }
                }
                other => other.clone(),
            };
            Entry::Input(turn.now, turn.wall, input.into())
        });
    }

    /// Gives the controller its turn.
    pub fn advance(&mut self, turn: &mut Turn<Effect>, control: &mut Control) {
        let first = turn.effects.len();
        control.advance(turn);
        let sent = turn.effects[first..].iter().find_map(|effect| match effect {
            Effect::Commit(transaction) => Some(fingerprint(transaction)),
            _ => None,
        });
        self.push(1, || Entry::Turn(turn.now, turn.wall, sent));
        self.current.iter_mut().for_each(|segment| segment.has_decision |= sent.is_some());
        let is_due = |segment: &Segment| {
            turn.now.since(segment.began) >= SEGMENT || segment.size >= MOST_ITEMS / 4
        };
        if self.current.as_ref().is_none_or(is_due)
            && let Some(checkpoint) = control.checkpoint()
        {
            self.end_segment();
            self.last_number += 1;
            self.current = Some(Segment {
                number: self.last_number,
                checkpoint,
                began: turn.now,
                entries: Vec::new(),
                size: 0,
                has_decision: false,
            });
        }
    }

    fn push(&mut self, size: usize, entry: impl FnOnce() -> Entry) {
        match &mut self.current {
            Some(segment) if segment.size + size <= MOST_ITEMS / 2 => {
                segment.size += size;
                segment.entries.push(entry());
            }
            Some(_) => {
                self.end_segment();
                self.last_number += 1;
            }
            None => {}
        }
    }

    fn end_segment(&mut self) {
        self.ended.extend(self.current.take().filter(|segment| segment.has_decision).map(Arc::new));
        while self.ended.len() > MOST_SEGMENTS
            || self.ended.iter().map(|segment| segment.size).sum::<usize>() > MOST_ITEMS
        {
            self.ended.pop_front();
        }
    }

    pub fn recorded(&self) -> Recorded {
        let current = self.current.iter().filter(|segment| segment.has_decision).cloned();
        Recorded(self.ended.iter().cloned().chain(current.map(Arc::new)).collect())
    }
}

/// What the ring held at one moment, for another thread to write out.
pub struct Recorded(Vec<Arc<Segment>>);

impl Recorded {
    /// The recording, without secrets. The oldest stretches are left out if it would be too large.
    pub fn to_text(&self, host: &HostName) -> Result<String, Error> {
        let stretches = self.0.chunk_by(|one, next| one.number + 1 == next.number);
        let mut size = 0;
        let fitting = stretches.rev().take_while(|segments| {
            size += segments[0].checkpoint.size();
            size += segments.iter().map(|segment| segment.size).sum::<usize>();
            size <= MOST_WRITTEN
        });
        let mut lines = Vec::new();
        for segments in fitting {
            let entries = Vec::from_iter(segments.iter().flat_map(|segment| &segment.entries));
            let line = Line { checkpoint: &segments[0].checkpoint, entries };
            let line =
                serde_json::to_value(line).map_err(|error| ErrorKind::Failed.because(error))?;
            lines.push(redact::without_secrets(line).to_string() + "\n");
        }
        if lines.is_empty() && !self.0.is_empty() {
            return Err(ErrorKind::Refused.because("the cluster is too large for a recording"));
        }
        let drover_recording = env!("CARGO_PKG_VERSION").to_owned();
        let digests = lines.iter().rev().map(|line| digest_of(line)).collect();
        lines.push(
            serde_json::json!(Header { drover_recording, host: host.clone(), digests }).to_string()
                + "\n",
        );
        Ok(lines.into_iter().rev().collect())
    }
}
