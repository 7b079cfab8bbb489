//! The rules that every write obeys, whichever part of the controller made it.
//!
//! A write that breaks one is a bug, and could run a service twice. So the daemon stops before the
//! store sees it, which leaves every service as it is.

use crate::protocol::{Grant, Head, Key, Record};
use crate::state::ClusterState;

/// The first rule that the head and these writes would break.
pub fn broken_by<'a>(
    state: &ClusterState,
    head: &Head,
    mut writes: impl Iterator<Item = (&'a Key, Option<&'a Record>)>,
) -> Option<String> {
    let counters = |head: &Head| [head.epoch.0, head.job, head.event, head.incarnation.0];
    if counters(head).into_iter().zip(counters(&state.head)).any(|(next, last)| next < last) {
        return Some("a counter goes back".to_owned());
    }
    writes.find_map(|(key, record)| {
        let broken = match (key, record) {
            (Key::Instance(id), Some(Record::Instance(next))) => {
                broken_by_grant(state.instances.get(id)?.grant.as_ref()?, next.grant.as_ref()?)?
            }
            (Key::Job(id), Some(Record::Job(next))) => {
                let is_revived = state.jobs.get(*id)?.state.has_ended() && !next.state.has_ended();
                is_revived.then_some("a job that has ended goes on")?
            }
            _ => return None,
        };
        Some(format!("{key}: {broken}"))
    })
}

fn broken_by_grant(last: &Grant, next: &Grant) -> Option<&'static str> {
    if next.epoch != last.epoch {
        (next.epoch < last.epoch).then_some("a grant follows one of a higher epoch")
    } else if (&next.host, &next.boot) != (&last.host, &last.boot) {
        Some("a grant changes its host or its boot under one epoch")
    } else if next.is_exclusive() != last.is_exclusive() {
        Some("a grant gains or loses its exclusivity")
    } else {
        (last.is_stopping() && !next.is_stopping()).then_some("a grant that was to stop runs again")
    }
}

#[cfg(test)]
mod tests {
    use drover_model::{Epoch, Takeover};

    use super::*;
    use crate::protocol::Goal;

    #[test]
    fn a_grant_changes_hands_only_under_a_higher_epoch() {
        let grant = |host: &str, epoch| {
            Grant::new(host.parse().unwrap(), "b".parse().unwrap(), Epoch(epoch))
        };
        let stopping = Grant { goal: Goal::stop("asked"), ..grant("h1", 5) };
        let mut exclusive = stopping.clone();
        exclusive.resolved.takeover = Some(Takeover::Fence);
        let is_allowed = |next: &Grant| broken_by_grant(&stopping, next).is_none();
        assert!(is_allowed(&stopping) && is_allowed(&grant("h2", 6)));
        for next in [grant("h2", 4), grant("h2", 5), grant("h1", 5), exclusive] {
            assert!(!is_allowed(&next), "{next:?}");
        }
    }
}
