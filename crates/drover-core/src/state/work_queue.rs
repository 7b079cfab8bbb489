//! Work that is done a slice at a time, so that no turn keeps heartbeats waiting.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkQueue<T: Ord> {
    /// The items that a change has made dirty.
    pub due: BTreeSet<T>,
    /// The rest of a sweep over many items. `due` goes first.
    pub sweep: BTreeSet<T>,
    /// The items that are swept again whenever something that they may wait for changes.
    pub waiting: BTreeSet<T>,
    is_requeued: bool,
}

impl<T: Ord> Default for WorkQueue<T> {
    fn default() -> Self {
        Self { due: [].into(), sweep: [].into(), waiting: [].into(), is_requeued: false }
    }
}

impl<T: Ord + Clone> WorkQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.sweep.is_empty() && !self.is_requeued
    }

    /// Schedules a sweep of the waiting items, and returns whether there are any.
    pub fn requeue_waiting(&mut self) -> bool {
        self.is_requeued = !self.waiting.is_empty();
        self.is_requeued
    }

    /// Moves items from the sweep to `due`, until `due` holds `size` of them.
    pub fn top_up(&mut self, size: usize) {
        // One sweep ends before the next begins, or constant changes would starve the later items.
        if self.sweep.is_empty() && std::mem::take(&mut self.is_requeued) {
            self.sweep = self.waiting.clone();
        }
        let room = size.saturating_sub(self.due.len());
        self.due.extend(std::iter::from_fn(|| self.sweep.pop_first()).take(room));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_takes_only_the_room_that_is_left() {
        let mut queue =
            WorkQueue { due: [7, 8].into(), sweep: (0..5).collect(), ..WorkQueue::default() };
        queue.top_up(3);
        assert_eq!((queue.due, queue.sweep), ([0, 7, 8].into(), (1..5).collect()));
    }

    #[test]
    fn steady_news_reaches_all_that_wait_in_turn() {
        let mut queue = WorkQueue { waiting: (0..5).collect(), ..WorkQueue::default() };
        let turn = |_| {
            queue.requeue_waiting();
            queue.top_up(2);
            std::mem::take(&mut queue.due)
        };
        assert_eq!((0..4).flat_map(turn).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 0, 1]);
    }
}
