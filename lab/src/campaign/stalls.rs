//! Notices when the machine itself was too slow to run a thread.
//!
//! A starved host is as silent as a dead one, and Drover is right to fence it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::FAIL_AFTER;

const TICK: Duration = Duration::from_millis(20);

/// Watches until it is dropped.
pub struct Stalls(Arc<AtomicUsize>);

impl Stalls {
    pub fn watch() -> Self {
        let stalls = Self(Arc::default());
        let weak = Arc::downgrade(&stalls.0);
        thread::spawn(move || {
            let mut woke = Instant::now();
            while let Some(count) = weak.upgrade() {
                thread::sleep(TICK);
                let last = std::mem::replace(&mut woke, Instant::now());
                // Half is enough: a heartbeat needs several threads to run, one after another.
                if woke - last > FAIL_AFTER / 2 {
                    count.fetch_add(1, Ordering::SeqCst);
                }
            }
        });
        stalls
    }

    pub fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}
