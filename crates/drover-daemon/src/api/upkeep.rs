//! Does what a job asks of this host itself.
//!
//! Most tasks stage files and restart the daemon, and so never answer. The job then asks the next
//! daemon, which finds nothing left to change and answers once its share of the store works.

use std::sync::Arc;
use std::time::Duration;

use drover_core::Roster;
use drover_model::{Answer, Error, ErrorKind, Failure, Peer, Role, Upkeep};

use super::App;
use crate::daemon::Message;
use crate::enrol::{check_addresses, control_files};
use crate::home::{Files, HOST, HostFile, ROSTER, StoreKind, to_json};
use crate::pki;
use crate::reshape::{leap, readdressed};
use crate::store::{END_ETCD, member_config};

const RETRY: Duration = Duration::from_millis(250);

impl App {
    pub async fn upkeep(&self, task: Upkeep) -> Answer {
        let mut last = ErrorKind::Failed
            .because("its share of the store is not ready; `drover status` there says why");
        let tries = async {
            loop {
                match self.attend_to(task.clone()).await {
                    Err(error) if error.kind == ErrorKind::Unavailable => last = error,
                    ended => return ended,
                }
                tokio::time::sleep(RETRY).await;
            }
        };
        match tokio::time::timeout(task.timeout().0, tries).await.unwrap_or(Err(last)) {
            Ok(said) => Answer::Passed(said),
            // As if the command line had run here: a refusal stays one, and keeps its help.
            Err(Error { kind, message, help, .. }) => Answer::Failed(Failure {
                exit_code: Some(kind as i32),
                stderr: help,
                ..Failure::new(message)
            }),
        }
    }

    /// Gives what is worth a line in the job's log, if anything is.
    async fn attend_to(&self, task: Upkeep) -> Result<String, Error> {
        let _alone = self.reshaping.lock().await;
        let (files, said) = match task {
            Upkeep::Disk(task) => return self.tend_disk(task).await,
            Upkeep::Become(role) => (self.files_for(role).await?, ""),
            Upkeep::Unseat(peer) => return self.unseat(&peer).await.map(|()| String::new()),
            Upkeep::Listen(addresses) => (readdressed(&self.home, addresses)?, ""),
            Upkeep::MoveStore => (self.files_for_etcd()?, ""),
            Upkeep::Rekey { keys, stage, round, maker } => {
                (self.rekey(keys, stage, round, &maker).await?, "")
            }
            Upkeep::Install { digest, from } => {
                (self.install(&digest, &from).await?, "the build runs")
            }
        };
        if !files.is_empty() {
            self.restart_with(&files)?;
            return std::future::pending().await;
        }
        if let Some(records) = &self.records {
            records.until_ready().await;
        }
        Ok(said.into())
    }

    fn restart_with(&self, files: &Files) -> Result<(), Error> {
        self.home.stage(self.home.draft()?, files).map(|()| self.core.send(Message::Restart))
    }

    /// Makes this control host an agent, as the cluster has gone on without its store.
    pub async fn stand_down(self: Arc<Self>, roster: Roster) {
        let _alone = self.reshaping.lock().await;
        let mut files = self.files_of_an_agent();
        files.insert(ROSTER.into(), to_json(&roster));
        tracing::warn!("the cluster has gone on without this host's store, so it becomes an agent");
        match self.restart_with(&files) {
            Ok(()) => std::future::pending().await,
            Err(error) => tracing::error!("{error}"),
        }
    }

    fn files_of_an_agent(&self) -> Files {
        let own = ["pem", "key"].map(|kind| format!("{}.{kind}", pki::STORE));
        let secret = self.host.store.iter().flat_map(control_files).chain(own);
        let agent = HostFile::new(self.host.peer.clone(), Role::Agent, None);
        let changed = [(HOST.into(), agent.to_json()), (END_ETCD.into(), "afresh".into())];
        secret.map(|name| (name, String::new())).chain(changed).collect()
    }

    async fn files_for(&self, role: Role) -> Result<Files, Error> {
        if role == self.host.role {
            return Ok(Files::new());
        } else if role.votes() && self.votes() {
            return Ok([(HOST.into(), HostFile { role, ..self.host.clone() }.to_json())].into());
        }
        let (welcome, mut files) = self.fetch_credentials().await?;
        if welcome.host.role != role {
            return Err(
                ErrorKind::Unavailable.because("the control hosts do not know of its new role")
            );
        } else if !role.votes() {
            files.extend(self.files_of_an_agent());
            return Ok(files);
        } else if welcome.host.store == Some(StoreKind::Managed) {
            self.check_for_etcd()?;
        }
        // A store from an earlier time as a control host must not be taken for the cluster's.
        let _ = std::fs::remove_file(self.home.path(crate::store::EMBEDDED));
        files.extend([
            (HOST.into(), welcome.host.to_json()),
            (ROSTER.into(), to_json(&welcome.roster)),
        ]);
        Ok(files)
    }

    fn check_for_etcd(&self) -> Result<(), Error> {
        let Peer { addresses, port, .. } = &self.host.peer;
        if addresses.is_empty() {
            return Err(ErrorKind::Refused
                .because("etcd needs an address; `drover host set-addr` gives one"));
        }
        drover_store::find_etcd().map_err(|error| ErrorKind::Failed.because(error))?;
        [1, 2].into_iter().try_for_each(|offset| check_addresses(addresses, port + offset, false))
    }

    fn files_for_etcd(&self) -> Result<Files, Error> {
        let mut files = Files::new();
        if self.host.store == Some(StoreKind::Embedded) {
            self.check_for_etcd()?;
            let host = HostFile {
                store: Some(StoreKind::Managed),
                revisions: leap(self.host.revisions),
                ..self.host.clone()
            };
            pki::create_authority(&mut files, pki::STORE_CA)?;
            pki::certify_self(&self.home, &mut files, &host)?;
            files.extend([(HOST.into(), host.to_json()), (END_ETCD.into(), "afresh".into())]);
        }
        Ok(files)
    }

    async fn unseat(&self, peer: &Peer) -> Result<(), Error> {
        if self.host.store != Some(StoreKind::Managed) {
            return Ok(());
        }
        let roster = self.home.load(ROSTER)?;
        let [own, gone] = [&self.host.peer, peer].map(|it| member_config(&self.home, it, &roster));
        drover_store::expel(&own, &gone).await.map_err(|why| ErrorKind::Unavailable.because(why))
    }
}
