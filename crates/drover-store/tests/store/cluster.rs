//! Managed etcd members on loopback, which end when the test does.

use std::fs;
use std::net::{IpAddr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use drover_store::{Etcd, EtcdConfig, MemberConfig, MemberState, TlsFiles, find_etcd, supervise};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::view::eventually;

const ADDRESSES: [&str; 4] = ["127.0.0.2", "127.0.0.3", "127.0.0.4", "::1"];

pub struct Cluster {
    pub members: Vec<Member>,
    pub tls: TlsFiles,
    dir: TempDir,
}

pub struct Member {
    pub config: MemberConfig,
    state: watch::Sender<MemberState>,
    /// Stands for the daemon: once it is gone, nothing more is spawned.
    daemon: Option<Runtime>,
}

impl Cluster {
    /// Members that have not started yet. `None` means that the test is skipped.
    pub fn planned(size: usize) -> Option<Self> {
        if let Err(error) = find_etcd() {
            skip(error)?;
        }
        let dir = tempfile::tempdir().unwrap();
        let file = |name| dir.path().join(name);
        let tls = TlsFiles { ca: file("ca.pem"), cert: file("cert.pem"), key: file("key.pem") };
        issue_certificates(&tls);
        let mut cluster = Self { members: vec![], tls, dir };
        for (index, address) in ADDRESSES[..size].iter().enumerate() {
            let address = address.parse().unwrap();
            let config = MemberConfig {
                name: format!("m{index}"),
                dir: cluster.dir.path().join(format!("m{index}")),
                addresses: vec![address],
                client_port: free_port(address),
                peer_port: free_port(address),
                tls: cluster.tls.clone(),
                join: cluster.urls(),
                fail_after: Duration::from_secs(1),
                alone: false,
                prepare: |_| {},
            };
            let state = watch::Sender::new(MemberState::Starting(String::new()));
            cluster.members.push(Member { config, state, daemon: None });
        }
        Some(cluster)
    }

    /// Starts all at once, so the joiners must sort out their turns.
    pub async fn running(size: usize) -> Option<Self> {
        let mut cluster = Self::planned(size)?;
        cluster.members.iter_mut().for_each(Member::start_daemon);
        for member in &cluster.members {
            member.voting().await;
        }
        Some(cluster)
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(Member::url).collect()
    }

    pub fn store(&self, prefix: &str, endpoints: Vec<String>) -> Etcd {
        let tls = Some(self.tls.clone());
        Etcd::new(EtcdConfig { endpoints, prefix: prefix.into(), tls }).unwrap()
    }

    /// The index of the leader, going by the members' logs.
    pub fn leader(&self) -> usize {
        let last_term = |member: &Member| {
            let log = fs::read_to_string(member.config.dir.join("etcd.log")).unwrap();
            let (_, rest) = log.rsplit_once("became leader at term ")?;
            rest.split('"').next()?.parse::<u64>().ok()
        };
        (0..self.members.len()).max_by_key(|&index| last_term(&self.members[index])).unwrap()
    }
}

impl Member {
    pub fn url(&self) -> String {
        self.config.client_urls().remove(0)
    }

    pub fn start_daemon(&mut self) {
        self.stop_daemon();
        self.state.send_replace(MemberState::Starting(String::new()));
        let daemon =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let daemon = self.daemon.insert(daemon.unwrap());
        daemon.spawn(supervise(self.config.clone(), self.state.clone()));
    }

    pub fn stop_daemon(&mut self) {
        // A runtime cannot be dropped inside another.
        let daemon = self.daemon.take();
        std::thread::spawn(|| drop(daemon)).join().unwrap();
    }

    pub async fn voting(&self) {
        self.state_where("a vote", |state| *state == MemberState::Voting).await;
    }

    pub async fn saying(&self, words: &str) {
        self.state_where(words, |s| matches!(s, MemberState::Starting(why) if why.contains(words)))
            .await;
    }

    pub async fn restarted_since(&self, old: Pid) {
        eventually("a new etcd", async {
            while self.pid().is_none_or(|pid| pid == old) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
    }

    async fn state_where(&self, what: &str, wanted: impl FnMut(&MemberState) -> bool) {
        eventually(what, self.state.subscribe().wait_for(wanted)).await.unwrap();
    }

    /// The running etcd, if the pid file names one of this member's.
    pub fn pid(&self) -> Option<Pid> {
        let recorded = fs::read_to_string(self.config.dir.join("etcd.pid")).ok()?;
        let pid = recorded.split(' ').next()?;
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
        Pid::from_raw(pid.parse().ok()?)
            .filter(|_| self.config.dir.canonicalize().ok() == Some(folder))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid().expect("etcd should be running"), signal).unwrap();
    }

    pub fn power_off(&mut self) {
        self.stop_daemon();
        if let Some(pid) = self.pid() {
            let _ = kill_process(pid, Signal::KILL);
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }

    /// Does what only an operator would. `None` means that the test is skipped.
    pub fn etcdctl(&self, arguments: &[&str]) -> Option<String> {
        let TlsFiles { ca, cert, key } = &self.config.tls;
        let mut command = Command::new("etcdctl");
        command.args(["--endpoints", &self.url(), "--dial-timeout=60s", "--command-timeout=60s"]);
        command.arg("--cacert").arg(ca).arg("--cert").arg(cert).arg("--key").arg(key);
        let output =
            command.args(arguments).output().map_err(|e| skip(format!("etcdctl: {e}"))).ok()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Some(String::from_utf8(output.stdout).unwrap())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.power_off();
        if std::thread::panicking() {
            eprintln!("{} was {:?}", self.config.name, *self.state.borrow());
        }
    }
}

pub fn skip(reason: impl std::fmt::Display) -> Option<()> {
    use std::io::Write;
    assert!(std::env::var("DROVER_TEST_NO_SKIP").as_deref() != Ok("1"), "cannot skip: {reason}");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
    None
}

/// Makes a new CA and a certificate for every member.
pub fn issue_certificates(tls: &TlsFiles) {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "test CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(ADDRESSES.map(String::from)).unwrap().signed_by(&key, &ca);
    fs::write(&tls.ca, ca.pem()).unwrap();
    fs::write(&tls.cert, cert.unwrap().pem()).unwrap();
    fs::write(&tls.key, key.serialize_pem()).unwrap();
}

/// Below the ephemeral range, so that no outgoing connection takes it while its member is down.
fn free_port(address: IpAddr) -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 12_000 + (std::process::id() % 200) as u16 * 100;
    std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind((address, port)).is_ok())
        .unwrap()
}
