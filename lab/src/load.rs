//! Clients outside the hosts that ask a web server for `/` without end, and never retry.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::wait_until;

const CLIENTS: usize = 4;
const BETWEEN_REQUESTS: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// How often each body came with status 200.
    pub served: BTreeMap<String, usize>,
    /// How often each other status or error came.
    pub failed: BTreeMap<String, usize>,
}

/// Asks until it is dropped.
pub struct Load {
    answers: Arc<Mutex<Answers>>,
}

impl Load {
    /// Returns once requests are being served.
    #[track_caller]
    pub fn start(server: SocketAddr) -> Self {
        let load = Self { answers: Arc::default() };
        for _ in 0..CLIENTS {
            let weak = Arc::downgrade(&load.answers);
            thread::spawn(move || {
                loop {
                    let answer = get(server, PATIENCE);
                    let Some(answers) = weak.upgrade() else { return };
                    match answer {
                        Ok(body) => *answers.lock().served.entry(body).or_default() += 1,
                        Err(why) => *answers.lock().failed.entry(why.to_string()).or_default() += 1,
                    }
                    thread::sleep(BETWEEN_REQUESTS);
                }
            });
        }
        load.wait_for_answers();
        load
    }

    pub fn answers(&self) -> Answers {
        self.answers.lock().clone()
    }

    /// Checks that no request has failed, and that these bodies and no others were served.
    #[track_caller]
    pub fn assert_served_only(&self, bodies: &[&str]) {
        self.wait_for_answers();
        let answers = self.answers();
        println!("{answers:?}");
        assert!(answers.failed.is_empty(), "requests failed: {answers:?}");
        assert_eq!(answers.served.keys().collect::<Vec<_>>(), bodies);
    }

    #[track_caller]
    fn wait_for_answers(&self) {
        let served = || self.answers.lock().served.values().sum::<usize>();
        let before = served();
        wait_until("fifty more requests are served", || served() >= before + 50);
    }
}

pub(crate) fn get(server: SocketAddr, patience: Duration) -> io::Result<String> {
    let stream = TcpStream::connect_timeout(&server, patience)?;
    stream.set_read_timeout(Some(patience))?;
    fetch(stream, "/")
}

/// The body of an answer with status 200.
pub(crate) fn fetch(mut stream: impl Read + Write, path: &str) -> io::Result<String> {
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.trim().to_owned()),
        _ => Err(io::Error::other(answer.lines().next().unwrap_or("no answer"))),
    }
}
