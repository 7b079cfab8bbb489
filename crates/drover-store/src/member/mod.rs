//! Runs this host's member of a managed etcd cluster.
//!
//! etcd outlives the daemon: it shares no pipe with us, we stop it only when asked, and the next daemon adopts
//! it. Each step starts from what the disk and the cluster say, so any of them may be interrupted.

mod command;
mod join;
mod log;
mod process;
mod program;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;

use crate::TlsFiles;
use crate::etcd::endpoint::Endpoint;
use command::Origin;
pub use join::expel;
use process::Process;
pub use program::{find_etcd, parse_version};

const POLL: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// An etcd that ran this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct MemberConfig {
    /// Unique among the members.
    pub name: String,
    /// Its own folder, for `data/`, `etcd.pid` and `etcd.log`.
    pub dir: PathBuf,
    pub addresses: Vec<IpAddr>,
    pub client_port: u16,
    pub peer_port: u16,
    /// One certificate that names every address, for server and client use. Whoever holds a
    /// certificate from this CA may read and write the whole store.
    pub tls: TlsFiles,
    /// Client URLs of existing members. Empty means "found a new cluster if there is no data", so
    /// name the others here on the founder too, once there are any.
    pub join: Vec<String>,
    /// It forgets its peers. Its log may then lack a write that its data has, so it must take no new ones.
    pub alone: bool,
    pub fail_after: Duration,
    /// Called before each spawn, to detach etcd from the daemon's session and cgroup.
    pub prepare: fn(&mut std::process::Command),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberState {
    /// What it waits for, or why it failed.
    Starting(String),
    /// It runs and has a vote. Whether the cluster has a quorum is the store's health.
    Voting,
}

impl MemberConfig {
    /// Where clients reach this member.
    pub fn client_urls(&self) -> Vec<String> {
        self.urls(self.client_port)
    }

    fn peer_urls(&self) -> Vec<String> {
        self.urls(self.peer_port)
    }

    fn urls(&self, port: u16) -> Vec<String> {
        self.addresses.iter().map(|&ip| format!("https://{}", SocketAddr::new(ip, port))).collect()
    }

    fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }
}

/// With `afresh` its data is set aside. Call while nothing supervises it. The folder in `config` must be absolute.
pub async fn end_member(config: &MemberConfig, afresh: bool) -> std::io::Result<()> {
    if let Some(process) = Process::adopt(config) {
        process.kill()?;
        process.ended().await?;
    }
    let (data, old) = (config.data_dir(), config.dir.join("data.old"));
    if afresh && data.exists() {
        let _ = std::fs::remove_dir_all(&old);
        std::fs::rename(data, old)?;
    }
    Ok(())
}

/// Keeps etcd running and never returns. Dropping the future leaves etcd running.
pub async fn supervise(mut config: MemberConfig, state: watch::Sender<MemberState>) {
    // etcd runs in a folder of its own, and a later daemon may start from yet another.
    for path in [&mut config.dir, &mut config.tls.ca, &mut config.tls.cert, &mut config.tls.key] {
        if let Ok(absolute) = std::path::absolute(&path) {
            *path = absolute;
        }
    }
    let supervisor = Supervisor { config, state };
    let mut backoff = POLL;
    loop {
        let started = Instant::now();
        let (Ok(reason) | Err(reason)) = supervisor.run_once().await;
        if supervisor.report(MemberState::Starting(reason.clone())) {
            tracing::warn!("{reason}");
        }
        backoff = if started.elapsed() > STEADY { POLL } else { LONGEST_BACKOFF.min(backoff * 2) };
        sleep(backoff).await;
    }
}

struct Supervisor {
    config: MemberConfig,
    state: watch::Sender<MemberState>,
}

impl Supervisor {
    /// Returns why etcd ended, or why it could not start.
    async fn run_once(&self) -> Result<String, String> {
        let endpoints = |urls: &[String]| {
            Endpoint::each(urls, Some(&self.config.tls)).map_err(|error| error.to_string())
        };
        let own = endpoints(&self.config.client_urls())?;
        let others = endpoints(&self.config.join)?;
        let own = own.first().ok_or("etcd needs an address to listen on")?;
        let process = match self.blocking(|config| Ok(Process::adopt(config))).await? {
            Some(process) => process,
            None => self.start(&others).await?,
        };
        let ending = tokio::select! {
            ending = process.ended() => ending.map_err(|e| format!("cannot wait for etcd: {e}"))?,
            never = self.win_vote(own, &others) => match never {},
            never = log::keep_bounded(&self.config.dir) => match never {},
        };
        self.blocking(move |config| Ok(format!("etcd {ending}{}", log::epitaph(&config.dir)))).await
    }

    async fn start(&self, others: &[Endpoint]) -> Result<Process, String> {
        // Before joining: a learner that cannot start would block everyone else's turn.
        let program = self.blocking(|_| program::find().map_err(|e| e.to_string())).await?;
        let origin = if self.blocking(command::has_data).await? {
            if self.config.alone { Origin::Alone } else { Origin::Data }
        } else if others.is_empty() {
            Origin::Found
        } else {
            loop {
                // A failure ends this try, so that the next finds an etcd that has been upgraded.
                join::ensure_compatible(&program, others).await?;
                match join::enrol(&self.config, others).await {
                    Ok(members) => break Origin::Join(members),
                    Err(reason) => self.report(MemberState::Starting(reason)),
                };
                sleep(join::RETRY).await;
            }
        };
        self.blocking(move |config| {
            command::build(config, &program, &origin)
                .and_then(|command| Process::spawn(config, command))
                .map_err(|error| format!("cannot start etcd in {}: {error}", config.dir.display()))
        })
        .await
    }

    async fn win_vote(&self, own: &Endpoint, others: &[Endpoint]) -> std::convert::Infallible {
        loop {
            // First, so that an etcd that dies at once leaves the reason for its death on show.
            sleep(POLL).await;
            let waiting = match own.status().await {
                Ok(status) if !status.is_learner => break,
                Ok(status) => match join::promote(status.header.member_id, others).await {
                    Ok(()) => continue,
                    Err(reason) => format!("waiting for a vote: {reason}"),
                },
                Err(error) => format!("waiting for etcd to start and find a leader ({error})"),
            };
            self.report(MemberState::Starting(waiting));
        }

        self.report(MemberState::Voting);
        while join::advertise(&self.config, own).await.is_err() {
            sleep(LONGEST_BACKOFF).await;
        }
        std::future::pending().await
    }

    /// Returns whether it was news.
    fn report(&self, state: MemberState) -> bool {
        self.state.send_if_modified(|old| std::mem::replace(old, state.clone()) != state)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&MemberConfig) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let config = self.config.clone();
        tokio::task::spawn_blocking(move || work(&config)).await.map_err(|e| e.to_string())?
    }
}
