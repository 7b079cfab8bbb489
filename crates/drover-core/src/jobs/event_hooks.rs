//! Tells event hooks of events: each hook in order, at least once, and holding up nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Answer, Hook, HookName, HookPhase, listed};
use serde_json::json;

use super::calls::{Calls, Collected, account};
use super::hooks::invocation_of;
use crate::commit::Draft;
use crate::effect::Effect;
use crate::protocol::{Key, Moment, Record, Told, Turn};
use crate::snapshot::World;

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Herald {
    /// For each hook: no event up to this one is for it, and when it may next be tried.
    hints: BTreeMap<HookName, (u64, Moment)>,
}

impl Herald {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        draft: &mut Draft<'_>,
        calls: &mut Calls,
    ) {
        let (view, is_for_events) = (world.view, |hook: &&Hook| hook.phase == HookPhase::Event);
        for name in
            view.told.keys().filter(|it| view.specs.hooks.get(*it).filter(is_for_events).is_none())
        {
            if !draft.is_full() && calls.withdraw(turn, world, draft, &format!("hook/{name}/")) {
                self.hints.remove(name);
                draft.write(Key::Told(name.clone()), None);
            }
        }
        for hook in view.specs.hooks.values().filter(is_for_events) {
            let told = match view.told.get(&hook.name) {
                _ if draft.is_full() => return,
                Some(told) => self.tell(turn, world, draft, calls, hook, *told),
                None => Some(Told { event: view.head.event, failures: 0 }),
            };
            told.inspect(|told| draft.put(Key::Told(hook.name.clone()), Record::Told(*told)));
        }
    }

    fn tell(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        draft: &mut Draft<'_>,
        calls: &mut Calls,
        hook: &Hook,
        told: Told,
    ) -> Option<Told> {
        let (view, me, key) = (world.view, &world.hearing.me, format!("hook/{}/", hook.name));
        let (passed, retry_at) = self.hints.entry(hook.name.clone()).or_default();
        let mut untold = view.events.range(told.event.max(*passed) + 1..).map(|(_, event)| event);
        let next = untold.find(|event| hook.is_for(&event.kind, event.services.iter()));
        *passed = next.map_or(view.head.event, |event| event.id - 1);
        match (calls.collect(turn, world, draft, &key), next) {
            (Collected::Absent, Some(event)) if turn.reached(*retry_at) => {
                let object = if event.services.is_empty() {
                    listed(&event.host)
                } else {
                    listed(&event.services)
                };
                let facts = json!({"event": event.kind, "id": event.id, "time": event.time, "text": event.text,
                    "object": object, "services": event.services, "event_host": event.host});
                Calls::place(world, draft, key, me, invocation_of(world, hook, me, facts));
                None
            }
            (Collected::Over(_, Answer::Passed(_)), Some(event)) => {
                Some(Told { event: event.id, failures: 0 })
            }
            // A run that was cut short counts too, as the hook may be what ended the daemon.
            (Collected::Over(_, Answer::Failed(_) | Answer::Unknown), Some(_))
                if told.failures + 1 < TRIES =>
            {
                *retry_at = world.now + PAUSE * (told.failures + 1);
                Some(Told { failures: told.failures + 1, ..told })
            }
            (Collected::Over(_, failed @ (Answer::Failed(_) | Answer::Unknown)), Some(event)) => {
                let text = format!(
                    "the hook {} was not told of event {} in {TRIES} tries: {}",
                    hook.name,
                    event.id,
                    account(&failed)
                );
                draft.event("hook.failed", None, Vec::new(), text);
                Some(Told { event: event.id, failures: 0 })
            }
            _ => None,
        }
    }
}
