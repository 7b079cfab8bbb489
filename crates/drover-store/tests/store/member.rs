//! The managed member, through deaths of etcd and of the daemon.

use std::fs;
use std::net::{Ipv6Addr, TcpListener};

use rustix::process::{Signal, test_kill_process};

use crate::cluster::{Cluster, skip};
use crate::view::{View, commit, put};

#[tokio::test]
async fn etcd_is_adopted_and_restarted() {
    let Some(mut cluster) = Cluster::running(1).await else { return };
    let store = cluster.store("p/", cluster.urls());
    let mut view = View::of(&store).await;
    let member = &mut cluster.members[0];
    let first = member.pid().unwrap();
    let log = fs::read_to_string(member.config.dir.join("etcd.log")).unwrap();
    assert!(log.contains(r#""quota-size-bytes":8589934592"#), "{log}");

    member.stop_daemon();
    commit(&store, put("without a daemon", "")).await;
    member.start_daemon();
    member.voting().await;
    assert_eq!(member.pid(), Some(first));

    // As if the daemon had died before recording etcd, and an old pid were someone else's by now.
    let stale = format!("{} 1 another-boot\n", std::process::id());
    fs::write(member.config.dir.join("etcd.pid"), stale).unwrap();
    member.start_daemon();
    member.voting().await;
    assert_eq!(member.pid(), Some(first));

    member.signal(Signal::KILL);
    member.restarted_since(first).await;
    member.voting().await;
    assert!(test_kill_process(first).is_err(), "the dead etcd should have been reaped");
    view.reach(commit(&store, put("after a restart", "")).await).await;
    assert_eq!(view.keys.len(), 2);
}

#[tokio::test]
async fn a_failed_join_holds_its_turn_and_resumes() {
    let Some(mut cluster) = Cluster::planned(3) else { return };
    let [founder, second, third] = &mut cluster.members[..] else { unreachable!() };
    founder.start_daemon();
    let squatter = TcpListener::bind((second.config.addresses[0], second.config.peer_port));
    second.start_daemon();
    second.saying("address already in use").await;
    second.stop_daemon();
    third.start_daemon();
    third.saying("is joining first").await;

    drop(squatter);
    second.start_daemon();
    second.voting().await;
    third.voting().await;

    // The two joiners make a quorum only if both have a vote.
    founder.power_off();
    commit(&cluster.store("p/", cluster.urls()), put("a", "")).await;
}

#[tokio::test]
async fn a_member_that_lost_its_data_does_not_return_under_its_old_id() {
    let Some(mut cluster) = Cluster::running(2).await else { return };
    let member = &mut cluster.members[1];
    member.power_off();
    fs::remove_dir_all(&member.config.dir).unwrap();
    member.start_daemon();
    member.saying("holds no data").await;
    assert_eq!(member.pid(), None);
}

#[tokio::test]
async fn members_may_have_several_addresses_and_use_ipv6() {
    if let Err(error) = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) {
        skip(format!("no IPv6: {error}"));
        return;
    }
    let Some(mut cluster) = Cluster::planned(2) else { return };
    let [founder, joiner] = &mut cluster.members[..] else { unreachable!() };
    founder.config.addresses = vec![Ipv6Addr::LOCALHOST.into()];
    joiner.config.addresses.push(Ipv6Addr::LOCALHOST.into());
    joiner.config.join = vec![founder.url()];
    founder.start_daemon();
    joiner.start_daemon();
    joiner.voting().await;
    let over_ipv6 = joiner.config.client_urls().split_off(1);
    commit(&cluster.store("p/", over_ipv6), put("a", "")).await;
}
