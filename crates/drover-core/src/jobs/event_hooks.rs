//! Delivers events to each event hook in order and at least once, without blocking anything else.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Answer, EventKind, Hook, HookName, HookPhase, listed};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::calls::{Calls, Collected, account};
use super::hooks::invocation_of;
use crate::commit::TxnBuilder;
use crate::effect::Effect;
use crate::protocol::{HookCursor, Key, Moment, Record, Turn};
use crate::snapshot::Snapshot;

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EventDispatcher {
    /// For each hook: the event up to which none is left to deliver, and the time of the next try.
    hints: BTreeMap<HookName, (u64, Moment)>,
}

impl EventDispatcher {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        calls: &mut Calls,
    ) {
        let state = snapshot.state;
        let is_for_events = |hook: &&Hook| hook.phase == HookPhase::Event;
        for name in state
            .told
            .keys()
            .filter(|hook_name| state.specs.hooks.get(*hook_name).filter(is_for_events).is_none())
        {
            if !txn.is_full() && calls.withdraw(turn, snapshot, txn, &format!("hook/{name}/")) {
                self.hints.remove(name);
                txn.write(Key::HookCursor(name.clone()), None);
            }
        }
        for hook in state.specs.hooks.values().filter(is_for_events) {
            let told = match state.told.get(&hook.name) {
                _ if txn.is_full() => return,
                Some(told) => self.tell(turn, snapshot, txn, calls, hook, *told),
                None => Some(HookCursor { event: state.head.event, failures: 0 }),
            };
            told.inspect(|told| {
                txn.put(Key::HookCursor(hook.name.clone()), Record::HookCursor(*told))
            });
        }
    }

    fn tell(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        calls: &mut Calls,
        hook: &Hook,
        told: HookCursor,
    ) -> Option<HookCursor> {
        let state = snapshot.state;
        let me = &snapshot.detector.me;
        let key = format!("hook/{}/", hook.name);
        let (passed, retry_at) = self.hints.entry(hook.name.clone()).or_default();
        let mut untold = state.events.range(told.event.max(*passed) + 1..).map(|(_, event)| event);
        let next = untold.find(|event| hook.is_for(event.kind.code(), event.services.iter()));
        *passed = next.map_or(state.head.event, |event| event.id - 1);
        match (calls.collect(turn, snapshot, txn, &key), next) {
            (Collected::Absent, Some(event)) if turn.reached(*retry_at) => {
                let object = if event.services.is_empty() {
                    listed(&event.host)
                } else {
                    listed(&event.services)
                };
                let facts = json!({"event": event.kind, "id": event.id, "time": event.time, "text": event.text,
                    "object": object, "services": event.services, "event_host": event.host});
                Calls::place(snapshot, txn, key, me, invocation_of(snapshot, hook, me, facts));
                None
            }
            (Collected::Over(_, Answer::Passed(_)), Some(event)) => {
                Some(HookCursor { event: event.id, failures: 0 })
            }
            // A run that was cut short counts too, as the hook may be what ended the daemon.
            (Collected::Over(_, Answer::Failed(_) | Answer::Unknown), Some(_))
                if told.failures + 1 < TRIES =>
            {
                *retry_at = snapshot.now + PAUSE * (told.failures + 1);
                Some(HookCursor { failures: told.failures + 1, ..told })
            }
            (Collected::Over(_, failed @ (Answer::Failed(_) | Answer::Unknown)), Some(event)) => {
                let text = format!(
                    "the hook {} was not told of event {} in {TRIES} tries: {}",
                    hook.name,
                    event.id,
                    account(&failed)
                );
                txn.event(EventKind::HookFailed, None, Vec::new(), text);
                Some(HookCursor { event: event.id, failures: 0 })
            }
            _ => None,
        }
    }
}
