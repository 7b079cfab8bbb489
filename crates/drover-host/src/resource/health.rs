//! The `exec`, `tcp` and `http` tests that a resource of any kind may have.

use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use drover_model::{Check, Failure};
use rustix::io::Errno;
use ureq::Agent;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Connector, NextTimeout, RustlsConnector, TcpConnector};

use super::{Context, Launch};
use crate::clock::Deadline;
use crate::failure::{OrFail, fatal, inconclusive, means_not_run};
use crate::web::trusting;

/// Servers log an error when a client hangs up early, so a short body gets this long to finish.
const COURTESY: Duration = Duration::from_millis(50);
const LONGEST_BODY: u64 = 1 << 20;

pub fn test(context: Context) -> Result<(), Failure> {
    let check = &context.task.resource.check;
    if let Some(address) = &check.tcp {
        connect(&resolve(address)?, context.deadline)
            .map_err(|error| unanswered(&format!("connect to {address}"), &error))?;
    }
    if let Some(url) = &check.http {
        test_http(url, check, context.deadline)?;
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

fn test_http(url: &str, check: &Check, deadline: Deadline) -> Result<(), Failure> {
    let target = Target::parse(url)
        .ok_or_else(|| fatal(format!("{url:?} is not an http:// or https:// URL")))?;
    let addresses = Resolved(resolve(&target.address())?);
    let mut config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent("drover")
        .timeout_global(Some(deadline.left()))
        .timeout_recv_body(Some(COURTESY));
    if check.is_https() {
        let tls = trusting(check.ca.as_deref(), check.verify != Some(false));
        config = config.tls_config(tls.map_err(inconclusive)?);
    }
    let connector = Connector::<()>::chain(TcpConnector::default(), RustlsConnector::default());
    let agent = Agent::with_parts(config.build(), connector, addresses);
    let answer = agent.get(target.0).header("connection", "close").call();
    let response = answer.map_err(|error| match error {
        ureq::Error::Protocol(_) => Failure::new(format!("{url} did not answer in HTTP")),
        ureq::Error::Timeout(_) => unanswered(&format!("get {url}"), &ErrorKind::TimedOut.into()),
        error => unanswered(&format!("get {url}"), &error.into_io()),
    })?;
    let code = response.status().as_u16();
    let _ = io::copy(&mut response.into_body().into_reader().take(LONGEST_BODY), &mut io::sink());
    match code {
        200..400 => Ok(()),
        _ => Err(Failure::new(format!("{url} answered {code}"))),
    }
}

/// Addresses that were looked up beforehand, since a failed lookup says nothing of the resource.
#[derive(Debug)]
struct Resolved(Vec<SocketAddr>);

impl Resolver for Resolved {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        /// The capacity of `ResolvedSocketAddrs`.
        const MOST: usize = 16;
        let mut addresses = self.empty();
        self.0.iter().take(MOST).for_each(|address| addresses.push(*address));
        Ok(addresses)
    }
}

/// The URL of an `http` test.
pub struct Target(Uri);

impl Target {
    pub fn parse(url: &str) -> Option<Self> {
        // A spec may hold these as they are, but a `Uri` may not.
        let escapes = [('"', "%22"), ('<', "%3C"), ('>', "%3E"), ('`', "%60")];
        let url = escapes.iter().fold(url.to_owned(), |url, (raw, code)| url.replace(*raw, code));
        let uri: Uri = url.parse().ok()?;
        let is_plain = matches!(uri.scheme_str()?, "http" | "https")
            && !uri.authority()?.as_str().contains('@');
        is_plain.then_some(Self(uri))
    }

    pub fn address(&self) -> String {
        let usual = if self.0.scheme_str() == Some("https") { 443 } else { 80 };
        format!("{}:{}", self.0.host().unwrap_or_default(), self.0.port_u16().unwrap_or(usual))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_address_to_look_up() {
        let address = |url| Target::parse(url).map(|target| target.address());
        assert_eq!(address("http://db"), Some("db:80".into()));
        assert_eq!(address("http://db:81?a=/b#c"), Some("db:81".into()));
        assert_eq!(address("http://[::1]/up"), Some("[::1]:80".into()));
        assert_eq!(address("https://db"), Some("db:443".into()));
        for bad in ["ftp://db", "http://", "http://me@db", "http://db/a\r\nX: y"] {
            assert_eq!(address(bad), None, "{bad}");
        }
    }
}
