//! Has a host run a program once, and waits for its answer.
//!
//! Invariant: a call is stored before its host hears of it, and names one life of that host's
//! daemon and a time by which it must begin. So it runs once at most, and when it has been
//! collected here it is over.

use std::collections::BTreeMap;

use drover_model::{Answer, Epoch, HostName, HostState, Invocation, Mask};

use crate::commit::Draft;
use crate::effect::Effect;
use crate::protocol::{Call, Key, Moment, Record, Turn, with_drift};
use crate::snapshot::World;

#[derive(Default)]
pub struct Calls {
    /// When this leader first saw each call.
    seen: BTreeMap<Epoch, Moment>,
}

pub enum Collected<'a> {
    Absent,
    Pending,
    Over(&'a Call, Answer),
}

impl Calls {
    /// Does nothing unless the host is up.
    pub(super) fn place(
        world: World<'_>,
        draft: &mut Draft<'_>,
        key: String,
        host: &HostName,
        invocation: Invocation,
    ) {
        let Some(contact) =
            world.hearing.contacts.get(host).filter(|_| world.state(host) == HostState::Up)
        else {
            return;
        };
        let Some(daemon) = contact.daemon() else { return };
        let launch_by = contact.clock + world.view.specs.cluster.fail_after() * 2;
        let call = Call {
            serial: draft.next_epoch(),
            host: host.clone(),
            daemon,
            launch_by,
            withdrawn: false,
            invocation,
        };
        draft.put(Key::Call(key), Record::Call(call));
    }

    /// A call that is over is removed by the draft.
    pub(super) fn collect<'a>(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'a>,
        draft: &mut Draft<'_>,
        key: &str,
    ) -> Collected<'a> {
        let Some(call) = world.view.calls.get(key) else { return Collected::Absent };
        let contact = world.hearing.contacts.get(&call.host);
        let (boot, started) = &call.daemon;
        let is_replaced =
            contact.and_then(|it| it.daemon()).is_some_and(|it| it.0 != *boot || it.1 > *started);
        let longest = call.invocation.timeout.0 + world.view.specs.cluster.fail_after() * 3;
        let deadline = *self.seen.entry(call.serial).or_insert(world.now) + with_drift(longest);
        let answer = match contact.and_then(|it| it.answers.get(&call.serial)) {
            _ if draft.is_full() => return Collected::Pending,
            Some(answer) => masked(answer.clone(), world),
            None if is_replaced
                || world.state(&call.host) == HostState::Fenced
                || turn.reached(deadline) =>
            {
                Answer::Unknown
            }
            None => return Collected::Pending,
        };
        self.seen.remove(&call.serial);
        draft.write(Key::Call(key.to_owned()), None);
        Collected::Over(call, answer)
    }

    /// Ends the calls whose keys begin so. Gives whether all are over.
    pub(super) fn withdraw(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        draft: &mut Draft<'_>,
        prefix: &str,
    ) -> bool {
        // One in this very draft is not yet to be seen.
        let mut are_over = !draft.places_call(prefix);
        for (key, call) in world.view.calls_under(prefix) {
            if draft.has(&Key::Call(key.clone())) {
                are_over = false;
            } else if let Collected::Pending = self.collect(turn, world, draft, key) {
                are_over = false;
                if !(call.withdrawn || draft.is_full()) {
                    draft.put(
                        Key::Call(key.clone()),
                        Record::Call(Call { withdrawn: true, ..call.clone() }),
                    );
                }
            }
        }
        are_over
    }
}

/// What a program has printed goes into jobs and events, which every viewer may read.
fn masked(mut answer: Answer, world: World<'_>) -> Answer {
    let output = match &mut answer {
        Answer::Passed(output) => output,
        Answer::Failed(failure) => &mut failure.stderr,
        Answer::Missed | Answer::Unknown => return answer,
    };
    if !output.is_empty() {
        *output = Mask::from_iter(world.view.specs.secret_texts()).apply(output);
    }
    answer
}

/// What came of it, with what it printed.
pub fn account(answer: &Answer) -> String {
    let (what, output) = match answer {
        Answer::Passed(output) => ("it passed", &**output),
        Answer::Failed(failure) => (&*failure.summary, &*failure.stderr),
        Answer::Missed => ("it did not run", ""),
        Answer::Unknown => ("its host or its daemon went away while it ran", ""),
    };
    if output.trim().is_empty() { what.to_owned() } else { format!("{what}: {}", output.trim()) }
}
