//! The `exec`, `tcp` and `http` tests that a resource of any kind may have.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use drover_model::Failure;
use rustix::io::Errno;

use super::{Context, Launch};
use crate::clock::Deadline;
use crate::failure::{OrFail, fatal, means_not_run};

const LONGEST_STATUS_LINE: usize = 1024;

pub fn test(context: Context) -> Result<(), Failure> {
    let check = &context.task.resource.check;
    if let Some(address) = &check.tcp {
        connect(&resolve(address)?, context.deadline)
            .map_err(|error| unanswered(&format!("connect to {address}"), &error))?;
    }
    if let Some(url) = &check.http {
        test_http(url, context.deadline)?;
    }
    if let Some(command) = &check.exec {
        let finished = Launch::test(context, command)?.run(context)?;
        finished.success(&context.task.secrets).map_err(|failure| Failure {
            inconclusive: failure.inconclusive || means_not_run(failure.exit_code),
            ..failure
        })?;
    }
    Ok(())
}

fn resolve(address: &str) -> Result<Vec<SocketAddr>, Failure> {
    Ok(address.to_socket_addrs().or_cannot(format_args!("resolve {address}"))?.collect())
}

/// A network error counts against the resource, unless the daemon lacked the means to ask.
fn unanswered(what: &str, error: &io::Error) -> Failure {
    let inconclusive = matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
    );
    Failure { inconclusive, ..Failure::new(format!("cannot {what}: {error}")) }
}

fn connect(addresses: &[SocketAddr], deadline: Deadline) -> io::Result<TcpStream> {
    let mut last_error = ErrorKind::NotFound.into();
    for (tried, address) in addresses.iter().enumerate() {
        // One address that never answers must leave time for the rest.
        let share = time_left(deadline)? / (addresses.len() - tried) as u32;
        match TcpStream::connect_timeout(address, share) {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn time_left(deadline: Deadline) -> io::Result<Duration> {
    Some(deadline.left()).filter(|left| !left.is_zero()).ok_or(ErrorKind::TimedOut.into())
}

fn test_http(url: &str, deadline: Deadline) -> Result<(), Failure> {
    let target =
        Target::parse(url).ok_or_else(|| fatal(format!("{url:?} is not an http:// URL")))?;
    let line = target
        .status_line(&resolve(&target.address())?, deadline)
        .map_err(|error| unanswered(&format!("get {url}"), &error))?;
    let code = line.strip_prefix("HTTP/").and_then(|rest| rest.split_whitespace().nth(1));
    match code.and_then(|code| code.parse::<u16>().ok()) {
        Some(200..400) => Ok(()),
        Some(code) => Err(Failure::new(format!("{url} answered {code}"))),
        None => Err(Failure::new(format!("{url} did not answer in HTTP"))),
    }
}

#[derive(Debug, PartialEq)]
pub struct Target<'a> {
    authority: &'a str,
    /// The path and query, without the leading slash.
    path: &'a str,
}

impl<'a> Target<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let rest = url.strip_prefix("http://")?.split('#').next()?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let is_plain = !url.contains(|c: char| c.is_whitespace() || c.is_control());
        (is_plain && !authority.is_empty() && !authority.contains('@'))
            .then(|| Self { authority, path: path.strip_prefix('/').unwrap_or(path) })
    }

    pub fn address(&self) -> String {
        let has_port = self.authority.contains(':') && !self.authority.ends_with(']');
        format!("{}{}", self.authority, if has_port { "" } else { ":80" })
    }

    fn status_line(&self, addresses: &[SocketAddr], deadline: Deadline) -> io::Result<String> {
        let Self { authority, path } = self;
        let mut stream = connect(addresses, deadline)?;
        let headers = format!("Host: {authority}\r\nUser-Agent: drover\r\nConnection: close\r\n");
        stream.set_write_timeout(Some(time_left(deadline)?))?;
        stream.write_all(format!("GET /{path} HTTP/1.1\r\n{headers}\r\n").as_bytes())?;

        let mut answer = Vec::new();
        let mut chunk = [0; 4096];
        while !answer.contains(&b'\n') && answer.len() < LONGEST_STATUS_LINE {
            stream.set_read_timeout(Some(time_left(deadline)?))?;
            match stream.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => answer.extend(&chunk[..length]),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(error) => return Err(error),
            }
        }
        // Servers log an error when a client hangs up early, so let a short answer finish.
        let courtesy = deadline.at_most(Duration::from_millis(50));
        while time_left(courtesy).and_then(|left| stream.set_read_timeout(Some(left))).is_ok()
            && stream.read(&mut chunk).is_ok_and(|length| length > 0)
        {}
        Ok(String::from_utf8_lossy(&answer).lines().next().unwrap_or_default().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_split_into_an_address_and_a_path() {
        let split = |url| Target::parse(url).map(|target| (target.address(), target.path));
        assert_eq!(split("http://db"), Some(("db:80".into(), "")));
        assert_eq!(split("http://db:81?a=/b#c"), Some(("db:81".into(), "?a=/b")));
        assert_eq!(split("http://[::1]/up"), Some(("[::1]:80".into(), "up")));
        for bad in ["https://db", "http://", "http://me@db", "http://db/a\r\nX: y"] {
            assert_eq!(split(bad), None, "{bad}");
        }
    }
}
