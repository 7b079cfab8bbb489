//! Joins an existing cluster: first as a learner, then with a vote.
//!
//! A learner does not count towards quorum, so a joiner that never starts costs the cluster nothing
//! but the next joiner's turn. Each function makes one attempt, and its error says what to wait for.

use std::time::Duration;

use super::MemberConfig;
use super::program::{Program, Version, major_and_minor};
use crate::etcd::endpoint::{CallError, Endpoint};
use crate::etcd::wire::Member;

pub const RETRY: Duration = Duration::from_millis(250);

/// An etcd that is older than its cluster would be listed as a learner, die, and keep others out.
pub async fn ensure_compatible(program: &Program, others: &[Endpoint]) -> Result<(), String> {
    let mut versions = Vec::new();
    let mut failure = "no member tells its version".to_owned();
    for endpoint in others {
        match endpoint.status().await {
            Ok(status) => versions.extend(major_and_minor(&status.version)),
            Err(error) => failure = error.to_string(),
        }
        // A cluster has the version of its oldest member.
        if versions.iter().any(|version| *version <= program.version) {
            return Ok(());
        }
    }
    let oldest = versions.into_iter().min().ok_or(format!("waiting to join: {failure}"))?;
    let [own, theirs] =
        [program.version, oldest].map(|(major, minor): Version| format!("{major}.{minor}"));
    Err(format!(
        "{} is version {own}, and cannot join a cluster of version {theirs}; install etcd {theirs} here",
        program.path.display()
    ))
}

/// Makes sure that this member is listed, and returns every member's name and peer URLs.
pub async fn enrol(
    config: &MemberConfig,
    others: &[Endpoint],
) -> Result<Vec<(String, Vec<String>)>, String> {
    let mut refusals = Vec::new();
    for endpoint in others {
        match enrol_through(endpoint, config).await {
            Ok(members) => return Ok(members.into_iter().map(|m| named(m, config)).collect()),
            Err(reason) if refusals.contains(&reason) => {}
            Err(reason) => refusals.push(reason),
        }
    }
    Err(format!("waiting to join: {}", refusals.join("; ")))
}

async fn enrol_through(endpoint: &Endpoint, config: &MemberConfig) -> Result<Vec<Member>, String> {
    let members = endpoint.members().await.map_err(|error| error.to_string())?.members;
    match members.iter().find(|member| is_us(member, config) || member.name == config.name) {
        Some(us) if us.name.is_empty() => return Ok(members),
        // Under its old id, it could vote twice in a term or disown writes that it acknowledged.
        Some(Member { id, name, .. }) => {
            return Err(format!(
                "{name} is a member already, but {} holds no data; \
                 if the data is lost, run `etcdctl member remove {id:x}` against another member",
                config.data_dir().display()
            ));
        }
        None => {}
    }
    if let Some(learner) = members.iter().find(|member| member.is_learner) {
        return Err(format!("the member at {} is joining first", learner.peer_urls.join(", ")));
    }
    // etcd refuses, as an "unhealthy cluster", until its voters have been connected for 5 seconds.
    let added = endpoint.add_learner(config.peer_urls()).await;
    added.map(|added| added.members).map_err(|error| error.to_string())
}

/// Asks for a vote, which etcd refuses until the learner has caught up.
pub async fn promote(id: u64, others: &[Endpoint]) -> Result<(), String> {
    let mut refusal = "no other member is known".to_owned();
    for endpoint in others {
        match endpoint.promote(id).await {
            Ok(()) => return Ok(()),
            Err(error) => refusal = error.to_string(),
        }
    }
    Err(refusal)
}

/// Tells the cluster of this member's addresses, if they have changed.
pub async fn advertise(config: &MemberConfig, endpoint: &Endpoint) -> Result<(), CallError> {
    let members = endpoint.members().await?.members;
    let urls = config.peer_urls();
    let is_moved = |member: &&Member| {
        member.name == config.name
            && (member.peer_urls.len() != urls.len()
                || urls.iter().any(|url| !member.peer_urls.contains(url)))
    };
    match members.iter().find(is_moved) {
        Some(us) => endpoint.update(us.id, urls).await,
        None => Ok(()),
    }
}

/// Removes the member that `gone` describes, through the one that `own` does.
pub async fn expel(own: &MemberConfig, gone: &MemberConfig) -> Result<(), String> {
    let endpoints =
        Endpoint::each(&own.client_urls(), Some(&own.tls)).map_err(|error| error.to_string())?;
    let endpoint = endpoints.first().ok_or("etcd has no address")?;
    let members = endpoint.members().await.map_err(|error| error.to_string())?.members;
    match members
        .iter()
        .find(|member| member.name == gone.name || (member.name.is_empty() && is_us(member, gone)))
    {
        Some(member) => endpoint.remove(member.id).await.map_err(|error| error.to_string()),
        None => Ok(()),
    }
}

fn is_us(member: &Member, config: &MemberConfig) -> bool {
    config.peer_urls().iter().any(|url| member.peer_urls.contains(url))
}

/// etcd matches the others by URL, so their ids serve as names, even before they have started.
fn named(member: Member, config: &MemberConfig) -> (String, Vec<String>) {
    let name = if is_us(&member, config) { config.name.clone() } else { member.id.to_string() };
    (name, member.peer_urls)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::process::Stdio;

    use super::super::program::{clean_command, find};
    use super::*;

    #[tokio::test]
    async fn an_etcd_older_than_the_cluster_may_not_join() {
        let Ok(installed) = find() else {
            assert!(std::env::var_os("DROVER_TEST_NO_SKIP").is_none(), "it needs etcd");
            // The test runner would hide `eprintln!`.
            let _ = std::io::Write::write_all(&mut std::io::stderr(), b"skipped: it needs etcd\n");
            return;
        };
        let folder = tempfile::tempdir().unwrap();
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer] = free.map(|port| format!("http://{}", port.local_addr().unwrap()));
        let mut command = tokio::process::Command::from(clean_command(&installed.path));
        command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        command.args(["--listen-peer-urls", &peer]).current_dir(folder.path());
        let _etcd = command.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

        let others = Endpoint::each(&[client], None).unwrap();
        let accepted = async {
            while ensure_compatible(&installed, &others).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), accepted).await.unwrap();
        let (major, minor) = installed.version;
        let older = Program { version: (major, minor - 1), ..installed };
        let refusal = ensure_compatible(&older, &others).await.unwrap_err();
        assert!(refusal.contains(&format!("install etcd {major}.{minor} here")), "{refusal}");
    }
}
