//! The programs that the leader has asked this daemon to run once.

use std::collections::BTreeMap;

use drover_model::{Answer, Boot, Serial};

use crate::effect::Effect;
use crate::protocol::{Call, Moment, Turn};

/// The calls by serial. Each has an answer once it has ended.
#[derive(Clone, Default)]
pub struct Calls(BTreeMap<Serial, Option<Answer>>);

impl Calls {
    pub fn obey(&mut self, turn: &mut Turn<Effect>, daemon: (Boot, Moment), calls: Vec<Call>) {
        let mut before = std::mem::take(&mut self.0);
        for Call { serial, launch_by, withdrawn, invocation, .. } in
            calls.into_iter().filter(|call| call.daemon == daemon)
        {
            let state = before.remove(&serial);
            match state {
                None if !withdrawn => {
                    turn.emit(Effect::Invoke { serial, launch_by, invocation: invocation.into() })
                }
                Some(None) if withdrawn => turn.emit(Effect::Revoke(serial)),
                _ => {}
            }
            self.0.insert(serial, state.unwrap_or(withdrawn.then_some(Answer::Missed)));
        }
        let forgotten = before.into_iter().filter(|(_, answer)| answer.is_none());
        forgotten.for_each(|(serial, _)| turn.emit(Effect::Revoke(serial)));
    }

    pub fn answered(&mut self, serial: Serial, answer: Answer) {
        self.0.entry(serial).and_modify(|slot| *slot = Some(answer));
    }

    pub fn answers(&self) -> BTreeMap<Serial, Answer> {
        self.0.iter().filter_map(|(serial, answer)| Some((*serial, answer.clone()?))).collect()
    }
}
