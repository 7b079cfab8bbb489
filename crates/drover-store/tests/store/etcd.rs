//! The etcd client, when members fail and when it is misconfigured.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use drover_store::{CommitError, Etcd, EtcdConfig, Store, TlsFiles, Transaction};
use rustix::process::Signal;
use tokio::process::Child;

use crate::cluster::{Cluster, Member, issue_certificates};
use crate::view::{View, commit, eventually, put, settle, swap};

#[tokio::test]
async fn bad_configuration_is_explained() {
    let check = |urls: &[&str], tls, expected: &str| {
        let endpoints = urls.iter().map(|&url| url.into()).collect();
        let error = Etcd::new(EtcdConfig { endpoints, prefix: "p/".into(), tls }).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    };
    check(&[], None, "no etcd endpoint");
    check(&["two words"], None, "not a URL");
    check(&["127.0.0.1:1"], None, "must start http");
    check(&["http://127.0.0.1"], None, "needs a port");
    check(&["https://127.0.0.1:1"], None, "needs a CA");
    let empty = || "/dev/null".into();
    let tls = TlsFiles { ca: empty(), cert: empty(), key: empty() };
    check(&["https://127.0.0.1:1"], Some(tls), "no PEM certificate");
}

/// A frozen process keeps its connections open, like a host without power. Run with `--nocapture`
/// to see how long each outage was.
#[tokio::test]
async fn commits_and_the_watch_go_on_when_the_leader_freezes() {
    let Some(cluster) = Cluster::running(3).await else { return };
    for (round, place) in ["first", "last", "second"].into_iter().enumerate() {
        let leader = cluster.leader();
        let mut urls = cluster.urls();
        urls.rotate_left((leader + round) % 3);
        let store = cluster.store(&format!("{round}/"), urls);
        let mut view = View::of(&store).await;
        view.reach(commit(&store, put("before", "")).await).await;

        cluster.members[leader].signal(Signal::STOP);
        let frozen = Instant::now();
        settle(&store, swap("during", 0, "")).await;
        let outage = frozen.elapsed();
        view.until("the commit", |view| view.keys.contains_key("during")).await;
        let lag = frozen.elapsed() - outage;
        println!("leader {place}: no commits for {outage:.0?}, then the watch took {lag:.0?}");

        cluster.members[leader].signal(Signal::CONT);
        let thawed = cluster.store(&format!("{round}/"), vec![cluster.members[leader].url()]);
        view.reach(commit(&thawed, put("after", "")).await).await;
        let keys: Vec<_> = view.changes.iter().map(|entry| &entry.key).collect();
        assert_eq!(keys, ["before", "during", "after"]);
    }
}

#[tokio::test]
async fn health_follows_the_quorum() {
    let Some(cluster) = Cluster::running(2).await else { return };
    let store = cluster.store("p/", cluster.urls());
    let mut view = View::of(&store).await;
    view.healthy().await;
    cluster.members[1].signal(Signal::STOP);
    view.unhealthy("no leader").await;
    assert!(matches!(store.commit(put("a", "")).await, Err(CommitError::Unknown(_))));
    cluster.members[1].signal(Signal::CONT);
    view.healthy().await;
    view.reach(commit(&store, put("b", "")).await).await;
}

#[tokio::test]
async fn a_watch_resumes_unless_it_was_compacted() {
    let Some(cluster) = Cluster::running(1).await else { return };
    let nowhere = Cluster::planned(1).unwrap().urls();
    let reader = cluster.store("p/", cluster.urls());
    let writer = cluster.store("p/", cluster.urls());
    let mut view = View::of(&reader).await;
    for (key, compact, snapshots) in [("missed", false, 1), ("compacted", true, 2)] {
        reader.set_endpoints(nowhere.clone());
        view.unhealthy("etcd at").await;
        let revision = commit(&writer, put(key, "")).await;
        if compact && cluster.members[0].etcdctl(&["compact", &revision.to_string()]).is_none() {
            return;
        }
        reader.set_endpoints(cluster.urls());
        view.reach(revision).await;
        view.healthy().await;
        assert_eq!((view.revision_of(key), view.snapshots), (revision, snapshots));
    }
}

/// An etcd that we do not manage, on the ports of `member`, and a store in it.
fn existing(member: &Member, dir: &Path, flags: &[&str]) -> (Child, Etcd) {
    let url = member.url().replace("https", "http");
    let peer_url = format!("http://{}:{}", member.config.addresses[0], member.config.peer_port);
    let mut etcd = tokio::process::Command::new("etcd");
    etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
    etcd.args(["--listen-peer-urls", &peer_url]).current_dir(dir).stderr(Stdio::null());
    let etcd = etcd.args(flags).kill_on_drop(true).spawn().unwrap();
    let store =
        Etcd::new(EtcdConfig { endpoints: vec![url], prefix: "p/".into(), tls: None }).unwrap();
    (etcd, store)
}

#[tokio::test]
async fn an_existing_etcd_may_do_without_tls() {
    let Some(cluster) = Cluster::planned(1) else { return };
    let dir = tempfile::tempdir().unwrap();
    let (mut etcd, store) = existing(&cluster.members[0], dir.path(), &[]);
    let mut view = View::of(&store).await;
    view.reach(commit(&store, put("a", "")).await).await;
    etcd.kill().await.unwrap();
}

#[tokio::test]
async fn a_full_etcd_is_reported_with_its_cure() {
    let Some(cluster) = Cluster::planned(1) else { return };
    let dir = tempfile::tempdir().unwrap();
    let (mut etcd, store) = existing(&cluster.members[0], dir.path(), &["--quota-backend-bytes=1"]);
    let mut view = View::of(&store).await;
    let refusal = refusal_of(&store, put("a", "")).await;
    assert!(matches!(&refusal, CommitError::Unwritable(why) if why.contains("alarm disarm")));
    view.unhealthy("alarm disarm").await;
    assert_eq!(view.health, Some(Err(refusal)));
    etcd.kill().await.unwrap();
}

async fn refusal_of(store: &Etcd, transaction: Transaction) -> CommitError {
    eventually("a refusal", async {
        loop {
            match store.commit(transaction.clone()).await.unwrap_err() {
                CommitError::Unknown(_) => {}
                refusal => return refusal,
            }
        }
    })
    .await
}

#[tokio::test]
async fn an_etcd_with_lower_limits_says_which_is_exceeded() {
    let Some(cluster) = Cluster::planned(1) else { return };
    let dir = tempfile::tempdir().unwrap();
    let limits = ["--max-txn-ops=8", "--max-request-bytes=65536"];
    let (mut etcd, store) = existing(&cluster.members[0], dir.path(), &limits);
    let write = (0..20).map(|number| (number.to_string(), Some(Vec::new()))).collect();
    let wide = Transaction { write, ..Transaction::default() };
    assert!(matches!(refusal_of(&store, wide).await, CommitError::TooManyWrites(_)));
    // etcd refuses the first, and its gRPC server the second.
    for bytes in [100_000, 900_000] {
        let large = put("a", "x".repeat(bytes));
        assert!(matches!(refusal_of(&store, large).await, CommitError::TooManyBytes(_)));
    }
    etcd.kill().await.unwrap();
}

#[tokio::test]
async fn prefixes_keep_stores_apart() {
    let Some(cluster) = Cluster::running(1).await else { return };
    let ours = cluster.store("a/", cluster.urls());
    let theirs = cluster.store("b/", cluster.urls());
    let mut view = View::of(&ours).await;
    commit(&ours, put("key", "ours")).await;
    commit(&theirs, swap("key", 0, "theirs")).await;
    // Even a commit that writes nothing returns a revision that our own stream reaches.
    view.reach(settle(&ours, Default::default()).await.unwrap()).await;
    assert_eq!(view.text("key"), Some("ours"));
}

#[tokio::test]
async fn a_foreign_certificate_is_refused_until_it_is_replaced() {
    let Some(cluster) = Cluster::running(1).await else { return };
    let good = &cluster.tls;
    let dir = tempfile::tempdir().unwrap();
    let file = |name| dir.path().join(name);
    let tls = TlsFiles { ca: file("ca"), cert: file("cert"), key: file("key") };
    issue_certificates(&tls);
    fs::copy(&good.ca, &tls.ca).unwrap();
    let config =
        EtcdConfig { endpoints: cluster.urls(), prefix: "p/".into(), tls: Some(tls.clone()) };
    let mut view = View::follow(&Etcd::new(config).unwrap());
    view.unhealthy("etcd at").await;
    assert_eq!(view.snapshots, 0);
    fs::copy(&good.cert, &tls.cert).unwrap();
    fs::copy(&good.key, &tls.key).unwrap();
    view.healthy().await;
}

#[tokio::test]
async fn a_store_that_went_back_in_time_is_not_used() {
    let Some(mut cluster) = Cluster::running(1).await else { return };
    let store = cluster.store("p/", cluster.urls());
    let mut view = View::of(&store).await;
    view.reach(commit(&store, put("a", "")).await).await;
    let member = &mut cluster.members[0];
    member.power_off();
    view.unhealthy("etcd at").await;
    fs::remove_dir_all(member.config.dir.join("data")).unwrap();
    member.start_daemon();
    view.unhealthy("went back").await;
    assert!(matches!(store.commit(put("b", "")).await, Err(CommitError::Unknown(_))));
}
