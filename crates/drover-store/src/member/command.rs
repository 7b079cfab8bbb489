//! The command line that starts a member.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::program::{self, Program};
use super::{MemberConfig, log};

/// etcd draws each election timeout in whole heartbeats, so fewer would mean more tied votes.
const HEARTBEATS_PER_ELECTION: u128 = 10;
const LONGEST_ELECTION_MS: u128 = 50_000;

/// Where a starting member learns who its peers are.
pub enum Origin {
    /// Its own data, from an earlier run.
    Data,
    /// It has data, and forgets its peers.
    Alone,
    /// It has none: it founds a cluster.
    Found,
    /// The name and peer URLs of every member, itself included.
    Join(Vec<(String, Vec<String>)>),
}

/// Whether etcd has run here before, judged as etcd does: by its write-ahead log.
pub fn has_data(config: &MemberConfig) -> Result<bool, String> {
    let wal = config.data_dir().join("member/wal");
    wal.try_exists().map_err(|error| format!("cannot read {}: {error}", wal.display()))
}

/// The argument that tells this member's etcd from any other.
pub fn data_dir_flag(config: &MemberConfig) -> OsString {
    path_flag("data-dir", &config.data_dir())
}

/// Also makes the member's folder and opens its log.
pub fn build(config: &MemberConfig, program: &Program, origin: &Origin) -> io::Result<Command> {
    DirBuilder::new().recursive(true).mode(0o700).create(config.data_dir())?;
    let clients = config.client_urls().join(",");
    let peers = config.peer_urls().join(",");
    let heartbeat = heartbeat_ms(config.fail_after);
    let mut command = program::clean_command(&program.path);
    command.arg(data_dir_flag(config)).args(origin_flags(config, origin)?).args([
        format!("--name={}", config.name),
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--heartbeat-interval={heartbeat}"),
        format!("--election-timeout={}", heartbeat * HEARTBEATS_PER_ELECTION),
    ]);
    command.args([
        "--pre-vote=true",
        "--auto-compaction-mode=periodic",
        "--auto-compaction-retention=5m",
        // Up to ten minutes of history count too. This is the most that etcd advises: 8 GiB.
        "--quota-backend-bytes=8589934592",
        // etcd holds this many log entries in memory; its default is ten times as many.
        "--snapshot-count=10000",
        "--enable-grpc-gateway=false",
        "--logger=zap",
        "--log-outputs=stderr",
    ]);
    for side in ["", "peer-"] {
        command.arg(format!("--{side}client-cert-auth=true")).args([
            path_flag(&format!("{side}trusted-ca-file"), &config.tls.ca),
            path_flag(&format!("{side}cert-file"), &config.tls.cert),
            path_flag(&format!("{side}key-file"), &config.tls.key),
        ]);
    }
    // The kernel may send from an address that the certificate does not name, such as a service's.
    let stability = if program.version < (3, 6) { "experimental-" } else { "" };
    command.arg(format!("--{stability}peer-skip-client-san-verification=true"));
    let log = log::open(&config.dir)?;
    command.current_dir(&config.dir).stdout(log.try_clone()?).stderr(log);
    (config.prepare)(&mut command);
    Ok(command)
}

fn origin_flags(config: &MemberConfig, origin: &Origin) -> io::Result<Vec<String>> {
    let alone = [(config.name.clone(), config.peer_urls())];
    let (state, members) = match origin {
        Origin::Found => ("new", alone.as_slice()),
        Origin::Data | Origin::Alone => ("existing", alone.as_slice()),
        Origin::Join(members) => ("existing", members.as_slice()),
    };
    let peers: Vec<_> = members
        .iter()
        .flat_map(|(name, urls)| urls.iter().map(move |url| format!("{name}={url}")))
        .collect();
    // A founder derives its cluster's id from the token. Were it fixed, the members of an earlier
    // cluster at the same address would take the new one for their own.
    let token = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
    Ok(vec![
        format!("--initial-cluster={}", peers.join(",")),
        format!("--initial-cluster-state={state}"),
        format!("--force-new-cluster={}", matches!(origin, Origin::Alone)),
        format!("--initial-cluster-token={}", token.trim()),
    ])
}

fn path_flag(name: &str, path: &Path) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(path);
    flag
}

/// Puts the election timeout at a sixth of `fail_after`, or as near as etcd allows.
fn heartbeat_ms(fail_after: Duration) -> u128 {
    let election = (fail_after.as_millis() / 6).min(LONGEST_ELECTION_MS);
    (election / HEARTBEATS_PER_ELECTION).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_election_timeout_stays_within_what_etcd_allows() {
        let election = |fail_after| heartbeat_ms(fail_after) * HEARTBEATS_PER_ELECTION;
        assert_eq!(election(Duration::from_secs(1)), 160);
        assert_eq!(election(Duration::ZERO), 10);
        assert_eq!(election(Duration::MAX), 50_000);
    }
}
