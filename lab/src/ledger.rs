//! A client that commits numbered rows through the floating address, and remembers which of them
//! the server acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Postgres, wait_until};

const BETWEEN_ROWS: Duration = Duration::from_millis(30);

/// Commits until it is dropped.
pub struct Ledger {
    acknowledged: Arc<Mutex<Vec<u64>>>,
}

impl Ledger {
    /// Returns once rows are being committed.
    pub fn start() -> Self {
        Postgres::query("create table if not exists ledger (id bigint primary key)");
        let ledger = Self { acknowledged: Arc::default() };
        let weak = Arc::downgrade(&ledger.acknowledged);
        thread::spawn(move || {
            for id in 1.. {
                let outcome = Postgres::try_query(&format!("insert into ledger values ({id})"));
                let Some(acknowledged) = weak.upgrade() else { return };
                if outcome.succeeded() {
                    acknowledged.lock().push(id);
                }
                thread::sleep(BETWEEN_ROWS);
            }
        });
        ledger.wait_for_commits();
        ledger
    }

    pub fn commits(&self) -> usize {
        self.acknowledged.lock().len()
    }

    #[track_caller]
    pub fn wait_for_commits(&self) {
        let before = self.commits();
        wait_until("five more commits", || self.commits() >= before + 5);
    }

    /// The acknowledged rows that the server lacks.
    #[track_caller]
    pub fn lost_rows(&self) -> Vec<u64> {
        let mut rows = self.acknowledged.lock().clone();
        let stored = Postgres::query("select id from ledger");
        let stored: BTreeSet<u64> = stored.lines().filter_map(|id| id.parse().ok()).collect();
        rows.retain(|id| !stored.contains(id));
        rows
    }
}
