//! What every store must do. Each case runs once against each.

use std::sync::Arc;

use drover_store::{CommitError, Embedded, MAX_BYTES, MAX_EXPECTS, MAX_WRITES, Store, Transaction};
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::view::{View, commit, put, settle, swap};

/// Opens the same store each time that it is called.
type Open<'a> = &'a dyn Fn() -> Arc<dyn Store>;

macro_rules! against_both_stores {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                let dir = tempfile::tempdir().unwrap();
                $case(&|| Arc::new(Embedded::open(&dir.path().join("store")).unwrap())).await;
            }

            #[tokio::test]
            async fn etcd() {
                let Some(cluster) = Cluster::running(1).await else { return };
                $case(&|| Arc::new(cluster.store("test/", cluster.urls()))).await;
            }
        }
    )*};
}

against_both_stores!(
    compare_and_swap,
    all_or_nothing,
    deletes,
    snapshot_then_ordered_changes,
    racing_writers,
    reopen,
    limits,
    large_snapshot,
    slow_follower,
);

fn delete(key: &str) -> Transaction {
    Transaction { expect: vec![], write: vec![(key.into(), None)] }
}

async fn compare_and_swap(open: Open<'_>) {
    let store = &*open();
    assert_eq!(settle(store, swap("a", 7, "too early")).await, None);
    let first = commit(store, swap("a", 0, "one")).await;
    assert_eq!(settle(store, swap("a", 0, "exists")).await, None);
    let second = commit(store, swap("a", first, "two")).await;
    assert!(second > first);
    assert_eq!(settle(store, swap("a", first, "stale")).await, None);
    let only_check = Transaction { expect: vec![("a".into(), second)], write: vec![] };
    assert_eq!(settle(store, only_check).await, Some(second));
    assert_eq!(View::of(store).await.keys["a"], (b"two".into(), second));
}

async fn all_or_nothing(open: Open<'_>) {
    let store = &*open();
    let guard = commit(store, put("guard", "")).await;
    let write = [put("a", "1").write, put("b", "old").write, put("b", "2").write].concat();
    let expect = vec![("a".into(), 0), ("guard".into(), guard + 1)];
    assert_eq!(settle(store, Transaction { expect, write: write.clone() }).await, None);
    let mut view = View::of(store).await;
    assert_eq!(view.keys.len(), 1);

    let revision = commit(store, Transaction { expect: vec![], write }).await;
    view.until("a change", |view| !view.changes.is_empty()).await;
    assert_eq!(view.keys["a"], (b"1".into(), revision));
    assert_eq!(view.keys["b"], (b"2".into(), revision));
}

async fn deletes(open: Open<'_>) {
    let store = &*open();
    let mut view = View::of(store).await;
    let written = commit(store, put("a", "")).await;
    commit(store, delete("a")).await;
    assert_eq!(settle(store, swap("a", written, "stale")).await, None);
    view.reach(settle(store, delete("never written")).await.unwrap()).await;
    let changes: Vec<_> = view.changes.iter().map(|e| (e.key.as_str(), e.value.clone())).collect();
    assert_eq!(changes, [("a", Some(vec![])), ("a", None)]);
    assert!(View::of(store).await.keys.is_empty());
    commit(store, swap("a", 0, "again")).await;
}

async fn snapshot_then_ordered_changes(open: Open<'_>) {
    let store = &*open();
    for key in ["", "ü/\u{10ffff}"] {
        commit(store, put(key, "before")).await;
    }
    let mut view = View::of(store).await;
    assert_eq!(view.keys.keys().collect::<Vec<_>>(), ["", "ü/\u{10ffff}"]);
    let mut revisions = vec![];
    for round in 0..30 {
        revisions.push(commit(store, put("a", round.to_string())).await);
    }
    view.reach(revisions[29]).await;
    view.healthy().await;
    assert_eq!(view.changes.iter().map(|entry| entry.revision).collect::<Vec<_>>(), revisions);
}

/// Each writer appends its mark to one value, ten times. A lost update would drop a mark.
async fn racing_writers(open: Open<'_>) {
    let store = open();
    let mut writers = JoinSet::new();
    for mark in ['a', 'b', 'c', 'd'] {
        let store = store.clone();
        writers.spawn(async move {
            let mut view = View::of(&*store).await;
            while view.text("log").unwrap_or_default().matches(mark).count() < 10 {
                let text = view.text("log").unwrap_or_default();
                let seen = view.revision_of("log");
                settle(&*store, swap("log", seen, format!("{text}{mark}"))).await;
                view.reach(view.revision + 1).await;
            }
        });
    }
    writers.join_all().await;
    assert_eq!(View::of(&*store).await.text("log").unwrap().len(), 40);
}

async fn reopen(open: Open<'_>) {
    let kept = commit(&*open(), put("kept", "value")).await;
    commit(&*open(), put("gone", "")).await;
    let last = settle(&*open(), delete("gone")).await.unwrap();
    let store = &*open();
    let view = View::of(store).await;
    assert!(view.revision >= last);
    assert_eq!(Vec::from_iter(view.keys), [("kept".into(), (b"value".into(), kept))]);
    assert!(commit(store, swap("kept", kept, "new")).await > last);
}

async fn limits(open: Open<'_>) {
    let store = &*open();
    let key = |index: usize| format!("{index:04}");
    let value = vec![0; MAX_BYTES / MAX_WRITES - 4];
    let largest = Transaction {
        expect: (0..MAX_EXPECTS).map(|index| (key(index), 0)).collect(),
        write: (0..MAX_WRITES).map(|index| (key(index), Some(value.clone()))).collect(),
    };
    settle(store, largest).await;
    let write = (0..=MAX_WRITES).map(|index| (key(index), None)).collect();
    for too_large in [Transaction { expect: vec![], write }, put("a", vec![0; MAX_BYTES])] {
        let outcome = store.commit(too_large).await;
        assert!(
            matches!(outcome, Err(CommitError::TooManyWrites(why) | CommitError::TooManyBytes(why)) if why.contains("at most"))
        );
    }
    assert_eq!(View::of(store).await.keys.len(), MAX_WRITES);
}

/// The first and last keys change together while the pages between them are read.
async fn large_snapshot(open: Open<'_>) {
    let store = &*open();
    for batch in 0..1000 {
        let write = (0..100).map(|index| (format!("k/{batch:03}/{index}"), Some(vec![1; 20])));
        settle(store, Transaction { expect: vec![], write: write.collect() }).await;
    }
    let write = [put("a", "").write, put("z", "").write].concat();
    let both_ends = || settle(store, Transaction { expect: vec![], write: write.clone() });
    both_ends().await;
    let view = tokio::select! {
        view = View::of(store) => view,
        () = async { while both_ends().await.is_some() {} } => unreachable!(),
    };
    assert_eq!(view.keys.len(), 100_002);
    assert_eq!(view.revision_of("a"), view.revision_of("z"));
}

async fn slow_follower(open: Open<'_>) {
    let store = &*open();
    let mut view = View::of(store).await;
    let mut last = None;
    for index in 0..1100 {
        last = settle(store, put(&index.to_string(), [0; 8192])).await;
    }
    view.reach(last.unwrap()).await;
    assert_eq!(view.keys.len(), 1100);
}
