//! Time as the state machines see it: handed in, never read.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Time since this host booted, counting suspend. Moments of two hosts do not compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub Duration);

impl Moment {
    pub const NEVER: Self = Self(Duration::MAX);

    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// How long to wait here to be sure that `duration` has passed on another host's clock.
pub fn with_drift(duration: Duration) -> Duration {
    duration.saturating_add(duration / 50)
}

/// One turn of a state machine: the time, what it asks for, and when it next wants a turn.
pub struct Turn<E> {
    pub now: Moment,
    /// For display, and for the expiry of join tokens. It decides nothing about services.
    pub wall: Timestamp,
    pub effects: Vec<E>,
    pub wake: Moment,
}

impl<E> Turn<E> {
    pub fn new(now: Moment, wall: Timestamp) -> Self {
        Self { now, wall, effects: Vec::new(), wake: Moment::NEVER }
    }

    pub(crate) fn emit(&mut self, effect: E) {
        self.effects.push(effect);
    }

    /// Whether `moment` has come. If not, there will be a turn when it does.
    pub(crate) fn reached(&mut self, moment: Moment) -> bool {
        if moment > self.now {
            self.wake = self.wake.min(moment);
        }
        moment <= self.now
    }

    /// True once in each `period`, keeping the next time in `due`.
    pub(crate) fn every(&mut self, period: Duration, due: &mut Moment) -> bool {
        let reached = *due <= self.now;
        if reached || *due > self.now + period {
            *due = self.now + period;
        }
        self.reached(*due);
        reached
    }
}
