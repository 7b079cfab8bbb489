//! A client outside the hosts that times each outage of a web server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::load::get;
use crate::wait_until;

const BETWEEN_REQUESTS: Duration = Duration::from_millis(25);
/// Below the time after which TCP sends its first packet again.
const PATIENCE: Duration = Duration::from_millis(900);

#[derive(Default)]
struct Log {
    /// When each answer came.
    served: Vec<Instant>,
    /// When each request that failed was sent.
    failed: Vec<Instant>,
}

/// Asks until it is dropped. No request waits for another, so one that hangs hides no recovery.
pub struct Outages(Arc<Mutex<Log>>);

impl Outages {
    pub fn watch(server: SocketAddr) -> Self {
        let outages = Self(Arc::default());
        let weak = Arc::downgrade(&outages.0);
        thread::spawn(move || {
            while let Some(log) = weak.upgrade() {
                thread::spawn(move || {
                    let sent = Instant::now();
                    match get(server, PATIENCE) {
                        Ok(_) => log.lock().served.push(Instant::now()),
                        Err(_) => log.lock().failed.push(sent),
                    }
                });
                thread::sleep(BETWEEN_REQUESTS);
            }
        });
        outages.take();
        outages
    }

    /// Waits until the server answers steadily, and gives the lengths of the outages since the last
    /// call. An outage is a time between two answers in which a request failed.
    #[track_caller]
    pub fn take(&self) -> Vec<Duration> {
        let began = Instant::now();
        wait_until("requests are served again", || {
            let log = self.0.lock();
            let last_failure = log.failed.iter().fold(began, |last, sent| last.max(*sent));
            log.served.last().is_some_and(|last| *last > last_failure + PATIENCE * 2)
        });
        let mut log = self.0.lock();
        let Log { mut served, failed } = std::mem::take(&mut *log);
        served.sort();
        log.served.extend(served.last());
        let gaps = served.windows(2).map(|pair| pair[0]..pair[1]);
        let outages = gaps.filter(|gap| failed.iter().any(|sent| gap.contains(sent)));
        outages.map(|gap| gap.end - gap.start).collect()
    }
}
