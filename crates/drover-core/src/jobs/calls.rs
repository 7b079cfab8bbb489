//! Has a host run a program once, and waits for its answer.
//!
//! Invariant: a call is stored before its host hears of it, and names one run of that host's daemon
//! and a time by which it must begin. So it runs at most once, and is over once it is collected
//! here.

use std::collections::BTreeMap;

use drover_model::{Answer, HostName, HostState, Invocation, Mask, Serial};
use serde::{Deserialize, Serialize};

use crate::commit::TxnBuilder;
use crate::effect::Effect;
use crate::protocol::{Call, Key, Moment, Record, Turn, with_drift};
use crate::snapshot::Snapshot;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Calls {
    /// When this leader first saw each call.
    seen: BTreeMap<Serial, Moment>,
}

pub enum Collected<'a> {
    Absent,
    Pending,
    Over(&'a Call, Answer),
}

impl Calls {
    /// Stores a call for the host to run. Does nothing unless the host is up.
    pub(super) fn place(
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        key: String,
        host: &HostName,
        invocation: Invocation,
    ) {
        let Some(session) = snapshot
            .detector
            .sessions
            .get(host)
            .filter(|_| snapshot.host_state(host) == HostState::Up)
        else {
            return;
        };
        let Some(daemon) = session.daemon() else { return };
        let launch_by = session.clock + snapshot.state.specs.cluster.fail_after() * 2;
        let call = Call {
            serial: txn.next_serial(),
            host: host.clone(),
            daemon,
            launch_by,
            withdrawn: false,
            invocation,
        };
        txn.put(Key::Call(key), Record::Call(call));
    }

    /// Checks on a call, and removes it in the transaction if it is over.
    pub(super) fn collect<'a>(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'a>,
        txn: &mut TxnBuilder<'_>,
        key: &str,
    ) -> Collected<'a> {
        let Some(call) = snapshot.state.calls.get(key) else { return Collected::Absent };
        let session = snapshot.detector.sessions.get(&call.host);
        let (boot, started) = &call.daemon;
        let is_replaced = session
            .and_then(|session| session.daemon())
            .is_some_and(|entry| entry.0 != *boot || entry.1 > *started);
        let longest = call.invocation.timeout.0 + snapshot.state.specs.cluster.fail_after() * 3;
        let deadline = *self.seen.entry(call.serial).or_insert(snapshot.now) + with_drift(longest);
        let answer = match session.and_then(|session| session.answers.get(&call.serial)) {
            _ if txn.is_full() => return Collected::Pending,
            Some(answer) => masked(answer.clone(), snapshot),
            None if is_replaced
                || call.is_older_than(snapshot.state.head.incarnation)
                || snapshot.host_state(&call.host) == HostState::Fenced
                || turn.reached(deadline) =>
            {
                Answer::Unknown
            }
            None => return Collected::Pending,
        };
        self.seen.remove(&call.serial);
        txn.write(Key::Call(key.to_owned()), None);
        Collected::Over(call, answer)
    }

    /// Withdraws the calls whose keys begin with `prefix`. Returns whether all are over.
    pub(super) fn withdraw(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        prefix: &str,
    ) -> bool {
        // A call placed in this transaction is not in the snapshot yet.
        let mut are_over = !txn.places_call(prefix);
        for (key, call) in snapshot.state.calls_under(prefix) {
            if txn.has(&Key::Call(key.clone())) {
                are_over = false;
            } else if let Collected::Pending = self.collect(turn, snapshot, txn, key) {
                are_over = false;
                if !(call.withdrawn || txn.is_full()) {
                    txn.put(
                        Key::Call(key.clone()),
                        Record::Call(Call { withdrawn: true, ..call.clone() }),
                    );
                }
            }
        }
        are_over
    }
}

/// Masks secrets in a program's output, which goes into jobs and events that any viewer may read.
fn masked(mut answer: Answer, snapshot: Snapshot<'_>) -> Answer {
    let output = match &mut answer {
        Answer::Passed(output) => output,
        Answer::Failed(failure) => &mut failure.stderr,
        Answer::Missed | Answer::Unknown => return answer,
    };
    if !output.is_empty() {
        *output = Mask::from_iter(snapshot.state.specs.secret_texts()).apply(output);
    }
    answer
}

/// Describes the outcome of a call, with its output.
pub fn account(answer: &Answer) -> String {
    let (what, output) = match answer {
        Answer::Passed(output) => ("it passed", &**output),
        Answer::Failed(failure) => (&*failure.summary, &*failure.stderr),
        Answer::Missed => ("it did not run", ""),
        Answer::Unknown => ("its host or its daemon went away while it ran", ""),
    };
    if output.trim().is_empty() { what.to_owned() } else { format!("{what}: {}", output.trim()) }
}
