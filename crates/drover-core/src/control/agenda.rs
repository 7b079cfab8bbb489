//! Work that is done a slice at a time, so that no turn keeps heartbeats waiting.

use std::collections::BTreeSet;

pub struct Agenda<T> {
    /// What a change has touched.
    pub due: BTreeSet<T>,
    /// A sweep over the whole fleet, which gives way to that.
    pub sweep: BTreeSet<T>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { due: BTreeSet::new(), sweep: BTreeSet::new() }
    }
}

impl<T: Ord> Agenda<T> {
    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.sweep.is_empty()
    }

    /// Makes up to `size` of the sweep due, as far as what is due leaves room.
    pub fn top_up(&mut self, size: usize) {
        let room = size.saturating_sub(self.due.len());
        self.due.extend(std::iter::from_fn(|| self.sweep.pop_first()).take(room));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_takes_only_the_room_that_is_left() {
        let mut agenda = Agenda { due: [7, 8].into(), sweep: (0..5).collect() };
        agenda.top_up(3);
        assert_eq!((agenda.due, agenda.sweep), ([0, 7, 8].into(), (1..5).collect()));
    }
}
