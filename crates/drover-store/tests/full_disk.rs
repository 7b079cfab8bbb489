//! A limit on file size stands in for a full disk. It binds the whole process, hence a test alone.

#[allow(dead_code)]
#[path = "store/view.rs"]
mod view;

use drover_store::{CommitError, Embedded, Store};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use view::{View, commit, put};

#[tokio::test]
async fn a_full_disk_fails_commits_until_space_returns() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let store = Embedded::open(&path).unwrap();
    let mut view = View::of(&store).await;
    commit(&store, put("before", "kept")).await;

    let _survive = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let roomy = getrlimit(Resource::Fsize);
    let full = Rlimit { current: Some(path.metadata().unwrap().len()), ..roomy };
    setrlimit(Resource::Fsize, full).unwrap();
    let large = put("large", vec![0; 1_000_000]);
    // Long enough for an attempt at recovery to fail too.
    for _ in 0..15 {
        assert!(matches!(
            store.commit(large.clone()).await,
            Err(CommitError::Unknown(_) | CommitError::Unwritable(_))
        ));
    }
    view.unhealthy("cannot write the store").await;

    setrlimit(Resource::Fsize, roomy).unwrap();
    view.healthy().await;
    view.reach(commit(&store, large).await).await;
    assert_eq!(view.keys.keys().collect::<Vec<_>>(), ["before", "large"]);
}
