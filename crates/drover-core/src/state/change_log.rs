//! The services that have lately been dirty, for readers that keep results of their own.

use drover_model::ServiceName;
use imbl::Vector;

use super::dirty::Dirty;

/// A reader that falls further behind than this starts again.
const KEPT: usize = 20_000;

#[derive(Clone, Default)]
pub struct ChangeLog {
    /// The position of the first entry.
    start: u64,
    services: Vector<ServiceName>,
}

impl ChangeLog {
    pub fn note(&mut self, dirty: &Dirty) {
        if dirty.all_services || dirty.services.len() > KEPT {
            return self.forget();
        }
        self.services.extend(dirty.services.iter().cloned());
        while self.services.len() > KEPT {
            self.services.pop_front();
            self.start += 1;
        }
    }

    /// Makes every reader start again.
    pub fn forget(&mut self) {
        self.start = self.end() + 1;
        self.services.clear();
    }

    /// The position after the last entry.
    pub fn end(&self) -> u64 {
        self.start + self.services.len() as u64
    }

    /// The services that were dirty since `end` was `position`, unless any may have been.
    pub fn since(&self, position: u64) -> Option<impl Iterator<Item = &ServiceName>> {
        let count = self.end().checked_sub(position).filter(|_| position >= self.start)?;
        Some(self.services.iter().rev().take(count as usize))
    }
}
