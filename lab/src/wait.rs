//! Waiting for things to happen, and for things not to.
//!
//! The deadline only ends a test that has failed. It is far too long to say anything of speed.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

static FACTOR: AtomicU32 = AtomicU32::new(1);

/// Stretches all deadlines, and the pause between tries, for the rest of this lab.
pub(crate) fn allow_longer(factor: u32) {
    FACTOR.store(factor, Ordering::Relaxed);
}

pub(crate) fn stretched(time: Duration) -> Duration {
    time * FACTOR.load(Ordering::Relaxed)
}

#[track_caller]
pub fn wait_for<T>(what: &str, found: impl FnMut() -> Option<T>) -> T {
    wait_within(stretched(DEADLINE), what, found)
}

#[track_caller]
pub fn wait_within<T>(deadline: Duration, what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(began.elapsed() < deadline, "waited {deadline:?} in vain for: {what}");
        // Quick things are noticed quickly, and slow ones are not slowed by the asking.
        sleep((began.elapsed() / 4).min(stretched(LONGEST_PAUSE)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Checks that something is true now and for all of `span`.
#[track_caller]
pub fn stays(what: &str, span: Duration, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed() < span {
        assert!(holds(), "no longer true after {:?}: {what}", began.elapsed());
        sleep(LONGEST_PAUSE);
    }
}
