//! Limits on the search. They count work, so that one problem always gets one answer; a caller who
//! wants a limit in time raises a flag.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};

use oorandom::Rand32;

#[derive(Clone, Copy, Debug)]
pub struct Limit<'a> {
    /// One unit is about one look at one host.
    pub work: u64,
    pub stop: Option<&'a AtomicBool>,
    /// The most that may run at once. It changes how soon the answer comes, never the answer.
    pub threads: usize,
}

pub struct Effort<'a> {
    limit: Limit<'a>,
    done: u64,
    random: Rand32,
}

impl<'a> Effort<'a> {
    pub fn new(limit: Limit<'a>) -> Self {
        Self { limit, done: 0, random: Rand32::new(1) }
    }

    pub fn spend(&mut self, work: usize) {
        self.done = self.done.saturating_add(work as u64);
    }

    pub fn is_spent(&self) -> bool {
        self.left() == 0 || self.is_stopped()
    }

    pub fn is_stopped(&self) -> bool {
        self.limit.stop.is_some_and(|stop| stop.load(Ordering::Relaxed))
    }

    pub fn left(&self) -> u64 {
        self.limit.work.saturating_sub(self.done)
    }

    /// Runs one stage with at most this much of what is left.
    pub fn within<T>(&mut self, work: u64, stage: impl FnOnce(&mut Self) -> T) -> T {
        let whole = self.limit.work;
        self.limit.work = whole.min(self.done.saturating_add(work));
        let result = stage(self);
        self.limit.work = whole;
        result
    }

    /// Gives each job this much work, on as many threads as are allowed.
    pub fn share<J: Send>(
        &mut self,
        jobs: &mut [J],
        work: u64,
        run: impl Fn(&mut J, &mut Self) + Sync,
    ) {
        let limit = Limit { work, ..self.limit };
        let run_all = |jobs: &mut [J]| {
            let efforts = jobs.iter_mut().map(|job| {
                let mut effort = Self::new(limit);
                run(job, &mut effort);
                effort.done
            });
            efforts.sum::<u64>()
        };
        let mut batches = jobs.chunks_mut(jobs.len().div_ceil(limit.threads.max(1)).max(1));
        let done = std::thread::scope(|scope| {
            let own = batches.next().unwrap_or_default();
            let others: Vec<_> = batches.map(|jobs| scope.spawn(|| run_all(jobs))).collect();
            let joined = others
                .into_iter()
                .map(|handle| handle.join().unwrap_or_else(|handle| resume_unwind(handle)));
            run_all(own) + joined.sum::<u64>()
        });
        self.done = self.done.saturating_add(done);
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.rand_range(0..limit as u32) as usize
    }

    /// Keeps at most `most` of the items, in random order.
    pub fn sample<T>(&mut self, items: &mut Vec<T>, most: usize) {
        for index in 0..most.min(items.len()) {
            let other = index + self.below(items.len() - index);
            items.swap(index, other);
        }
        items.truncate(most);
    }
}
