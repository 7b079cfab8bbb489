//! Time that neither steps with the wall clock nor stops during suspend.

use std::thread;
use std::time::Duration;

use drover_model::Span;
use rustix::time::{ClockId, clock_gettime};

/// Time since boot, including suspend. All processes on a host agree on it.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    began: Duration,
    allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Self {
        Self::since(uptime(), allowed)
    }

    pub fn since(began: Duration, allowed: Duration) -> Self {
        Self { began, allowed }
    }

    pub fn began(self) -> Duration {
        self.began
    }

    pub fn ends(self) -> Duration {
        self.began.saturating_add(self.allowed)
    }

    pub fn left(self) -> Duration {
        self.ends().saturating_sub(uptime())
    }

    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    pub fn extended(self, extra: Duration) -> Self {
        Self { allowed: self.allowed.saturating_add(extra), ..self }
    }

    /// This deadline, or `limit` from now if that comes first.
    pub fn at_most(self, limit: Duration) -> Self {
        if limit < self.left() { Self::after(limit) } else { self }
    }

    pub fn timed_out(self) -> String {
        format!("timed out after {}", Span(self.allowed))
    }

    /// Paces a loop that waits for something which sends no event.
    pub fn pace(self) -> Pace {
        Pace { deadline: self, pause: Duration::from_millis(1) }
    }
}

/// Pauses that begin short, for speed, and grow, for thrift.
pub struct Pace {
    deadline: Deadline,
    pause: Duration,
}

impl Pace {
    const LONGEST_PAUSE: Duration = Duration::from_millis(200);

    /// Pauses and returns true, unless the deadline has passed.
    pub fn again(&mut self) -> bool {
        let left = self.deadline.left();
        thread::sleep(self.pause.min(left));
        self.pause = (self.pause * 3 / 2).min(Self::LONGEST_PAUSE);
        !left.is_zero()
    }
}
