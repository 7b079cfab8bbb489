//! How long to wait for a commit.
//!
//! Too long delays a takeover, and too short never sees a slow disk finish. So the deadline is twice
//! the slowest recent commit. It shrinks with time rather than with use, as the store may be idle.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub const SHORTEST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(8);
const HALF_LIFE: Duration = Duration::from_secs(10);

/// The deadline when it was last set, and when that was.
pub struct Deadline(Mutex<(Duration, Instant)>);

impl Deadline {
    pub fn new() -> Self {
        Self(Mutex::new((SHORTEST, Instant::now())))
    }

    pub fn at(&self, now: Instant) -> Duration {
        decayed(*self.0.lock().unwrap_or_else(PoisonError::into_inner), now)
    }

    /// Notes how long a commit took, or how long it was given in vain.
    pub fn record(&self, took: Duration, now: Instant) {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *last = ((took * 2).min(LONGEST).max(decayed(*last, now)), now);
    }
}

fn decayed((deadline, set_at): (Duration, Instant), now: Instant) -> Duration {
    let half_lives = now.saturating_duration_since(set_at).div_duration_f64(HALF_LIFE);
    deadline.mul_f64(0.5_f64.powf(half_lives)).max(SHORTEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_with_slow_commits_and_shrinks_with_time() {
        let deadline = Deadline::new();
        let now = Instant::now();
        deadline.record(Duration::from_millis(5), now);
        assert_eq!(deadline.at(now), SHORTEST);
        for _ in 0..10 {
            deadline.record(deadline.at(now), now);
        }
        assert_eq!(deadline.at(now), LONGEST);
        assert_eq!(deadline.at(now + HALF_LIFE), LONGEST / 2);
        assert_eq!(deadline.at(now + HALF_LIFE * 100), SHORTEST);
    }
}
