//! Repeats a control host's word that it is there while its core is busy with one long turn, as
//! when it takes in a very large apply. Otherwise that would cost the cluster an election.
//!
//! Invariant: a repeat accuses no host and ends no lease, and repeats stop after a bounded time. So
//! they can delay the replacement of a leader that hangs, and can cause nothing else.

use std::time::Duration;

use drover_core::{Up, Votes};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::frame::{self, Frame};

/// The core votes ten times in each `fail_after`. A repeat is due when it has missed one of them.
const PAUSE_DIVISOR: u32 = 5;
/// Repeats go on for twice `fail_after`.
const MOST_REPEATS: u32 = 2 * PAUSE_DIVISOR;
/// A repeat is earned back by this many votes, so a core whose turns are always long is replaced.
const VOTES_PER_REPEAT: u32 = 10;

#[derive(Clone, Default)]
struct Last {
    votes: Votes,
    links: Vec<mpsc::Sender<Frame>>,
    fail_after: Duration,
}

pub struct Keepalive(watch::Sender<Last>);

impl Keepalive {
    /// `runtime` must not be the one that runs the core.
    pub fn start(runtime: &Handle) -> Self {
        let (sender, last) = watch::channel(Last::default());
        runtime.spawn(repeat(last));
        Self(sender)
    }

    /// Call with each vote that the core sends, and the links that it went on.
    pub fn voted(&self, votes: &Votes, links: Vec<mpsc::Sender<Frame>>, fail_after: Duration) {
        let Votes { leads, store, relays, .. } = *votes;
        let votes = Votes { leads, store, relays, ..Votes::default() };
        self.0.send_replace(Last { votes, links, fail_after });
    }
}

async fn repeat(mut last: watch::Receiver<Last>) {
    let most_credit = MOST_REPEATS * VOTES_PER_REPEAT;
    let mut credit = most_credit;
    while last.changed().await.is_ok() {
        credit = most_credit.min(credit + 1);
        let Last { votes, links, fail_after } = last.borrow_and_update().clone();
        let frame = frame::encode(&Up::Votes(votes));
        while credit >= VOTES_PER_REPEAT {
            if timeout(fail_after / PAUSE_DIVISOR, last.changed()).await.is_ok() {
                last.mark_changed();
                break;
            }
            credit -= VOTES_PER_REPEAT;
            links.iter().for_each(|link| drop(link.try_send(frame.clone())));
        }
        // The core has ended.
        if last.has_changed().is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_core_is_spoken_for_briefly_and_accuses_nobody() {
        let (link, mut sent) = frame::queue();
        let missing = ["h2".parse().unwrap()].into();
        let votes = Votes { leads: Some(7), missing, misses_leader: Some(6), ..Votes::default() };
        let keepalive = Keepalive::start(&Handle::current());
        keepalive.voted(&votes, vec![link.clone()], Duration::from_millis(5));

        let expected = frame::encode(&Up::Votes(Votes { leads: Some(7), ..Votes::default() }));
        for _ in 0..MOST_REPEATS {
            let repeat = timeout(Duration::from_secs(30), sent.recv()).await;
            assert_eq!(repeat, Ok(Some(expected.clone())));
        }
        // One vote between two long turns earns no more.
        keepalive.voted(&votes, vec![link], Duration::from_millis(5));
        assert!(timeout(Duration::from_millis(50), sent.recv()).await.is_err());
    }
}
