//! One connection to a host's HTTP API, for more requests than the command line could make.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Host;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Api(BufReader<UnixStream>);

impl Api {
    #[track_caller]
    pub fn connect(host: &Host) -> Self {
        let stream = UnixStream::connect(host.disk().join("var/lib/drover/drover.sock"));
        let stream = stream.expect("the daemon should listen");
        stream.set_read_timeout(Some(PATIENCE)).expect("a socket should take a timeout");
        Self(BufReader::new(stream))
    }

    #[track_caller]
    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> T {
        self.call("GET", path, "")
    }

    #[track_caller]
    pub fn post(&mut self, path: &str, body: &Value) -> Value {
        self.call("POST", path, &body.to_string())
    }

    /// The request must succeed.
    #[track_caller]
    fn call<T: DeserializeOwned>(&mut self, method: &str, path: &str, body: &str) -> T {
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: drover\r\ncontent-type: application/json\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.get_mut().write_all(request.as_bytes()).expect("the daemon should read");
        let lines = self.0.by_ref().lines().map(|line| line.expect("the daemon should answer"));
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|text| text.strip_prefix("content-length: ")?.parse().ok());
        let mut answer = vec![0; length.unwrap_or_else(|| panic!("no length in {head:?}"))];
        self.0.read_exact(&mut answer).expect("the answer should be whole");
        let text = String::from_utf8_lossy(&answer);
        assert!(head[0].starts_with("HTTP/1.1 2"), "{method} {path}: {}\n{text}", head[0]);
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text}"))
    }
}
