//! Bounds how many actions a host runs at once, so that a mass start cannot swamp it.
//!
//! Starts, checks and stops each have a limit of their own, and so never wait for one another. A
//! slow action counts only for a while, or a few that hang would hold up all the others.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::{Action, Epoch};

use super::runner::Runner;
use crate::effect::Effect;
use crate::protocol::{Moment, Turn};

const AT_ONCE: usize = 32;
const COUNTS_FOR: Duration = Duration::from_secs(2);

/// How far a runner's current action has got.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    QueuedSince(Moment),
    RunningSince(Moment),
}

/// The index of the limit that the action counts against.
fn limit_of(action: Action) -> usize {
    match action {
        Action::Check => 0,
        Action::Stop => 1,
        _ => 2,
    }
}

/// Launches the queued actions that have their turn, longest waiting first. A `max_parallel` that
/// is higher than the usual limit raises it.
pub fn launch(
    turn: &mut Turn<Effect>,
    runners: &mut BTreeMap<Epoch, Runner>,
    max_parallel: Option<u32>,
) {
    let most = AT_ONCE.max(max_parallel.unwrap_or(0) as usize);
    let mut running = [0; 3];
    let mut next_vacancy = turn.now + COUNTS_FOR;
    let mut queued = Vec::new();
    for runner in runners.values_mut() {
        match runner.action() {
            Some((action, Stage::RunningSince(began))) if began + COUNTS_FOR > turn.now => {
                running[limit_of(action)] += 1;
                next_vacancy = next_vacancy.min(began + COUNTS_FOR);
            }
            Some((action, Stage::QueuedSince(since))) => queued.push((since, action, runner)),
            _ => {}
        }
    }
    queued.sort_by_key(|(since, ..)| *since);
    for (_, action, runner) in queued {
        let running = &mut running[limit_of(action)];
        if *running < most || runner.is_urgent() {
            *running += 1;
            runner.launch(turn);
        } else {
            turn.reached(next_vacancy);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::runner::Permissions;
    use crate::protocol::{Ending, Persisted};

    /// Gives each runner a turn at that second, and returns the epochs whose actions were launched.
    fn launched(runners: &mut BTreeMap<Epoch, Runner>, second: u64) -> Vec<u64> {
        let mut turn = Turn::new(Moment(Duration::from_secs(second)), Default::default());
        let permissions = Permissions {
            may_start: true,
            checks_from: Moment::default(),
            retry_after: Duration::MAX,
            local_primary: None,
        };
        runners.values_mut().for_each(|runner| runner.advance(&mut turn, permissions));
        launch(&mut turn, runners, None);
        let epoch = |effect| if let Effect::Perform(task) = effect { task.epoch.0 } else { 0 };
        turn.effects.into_iter().map(epoch).collect()
    }

    /// A hundred runners, of which the last has these keys in its order.
    fn runners(keys: serde_json::Value) -> BTreeMap<Epoch, Runner> {
        let runner = |epoch: u64| {
            let mut order = json!({
                "instance": {"service": format!("s{epoch}"), "number": 0},
                "resources": [{"name": "main", "process": {"command": ["a"]}}],
                "epoch": epoch, "want": {"run": "b"}, "frozen": false, "secrets": {},
            });
            for (key, value) in keys.as_object().unwrap().iter().filter(|_| epoch == 100) {
                order[key] = value.clone();
            }
            (Epoch(epoch), Runner::new(Persisted::new(serde_json::from_value(order).unwrap())))
        };
        (1..=100).map(runner).collect()
    }

    #[test]
    fn actions_take_turns_but_a_failover_waits_for_none_and_hung_ones_make_way() {
        let mut runners = runners(json!({"urgent": true}));
        assert_eq!(launched(&mut runners, 0), Vec::from_iter((1..=32).chain([100])));
        assert_eq!(launched(&mut runners, 1), [0; 0]);
        assert_eq!(launched(&mut runners, 2), Vec::from_iter(33..=64));
    }

    #[test]
    fn a_leased_instance_that_is_to_stop_waits_for_none() {
        let mut runners = runners(json!({"lease": {"serial": 1, "length": "9s"}}));
        assert!(!launched(&mut runners, 0).contains(&100));
        runners.values_mut().for_each(|runner| runner.end(Ending::Ordered));
        assert_eq!(launched(&mut runners, 1), [100]);
    }

    #[test]
    fn data_is_not_destroyed_after_the_order_for_that_has_ended() {
        for is_withdrawn in [false, true] {
            let mut runners = runners(json!({"want": {"errand": ["b", "unprovision"]}}));
            assert!(!launched(&mut runners, 0).contains(&100));
            if is_withdrawn {
                runners.get_mut(&Epoch(100)).unwrap().end(Ending::Ordered);
            }
            let later = (1..9).flat_map(|second| launched(&mut runners, second));
            assert_eq!(Vec::from_iter(later).contains(&100), !is_withdrawn);
        }
    }
}
