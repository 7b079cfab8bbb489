//! The embedded store's file, when it is not as it should be.

use std::fs;

use drover_store::{Embedded, OpenError};

use crate::view::{View, commit, put};

#[test]
fn a_second_daemon_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let _first = Embedded::open(&path).unwrap();
    assert!(matches!(Embedded::open(&path), Err(OpenError::InUse { .. })));
}

#[tokio::test]
async fn damage_is_reported_or_harmless() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let store = Embedded::open(&path).unwrap();
    for index in 0..20 {
        commit(&store, put(&index.to_string(), [index; 1000])).await;
    }
    let expected = View::of(&store).await.keys;
    // As a crash would leave it, and as a clean stop does.
    let crashed = fs::read(&path).unwrap();
    drop(store);
    let stopped = fs::read(&path).unwrap();

    for ruined in [&[], b"not a store".as_slice(), &stopped[..100], &stopped[..5000]] {
        fs::write(&path, ruined).unwrap();
        let error = Embedded::open(&path).err();
        assert!(matches!(error, Some(OpenError::Damaged { .. })), "{error:?}");
    }
    for whole in [crashed, stopped] {
        for offset in (0..320).step_by(8).chain((4096..whole.len()).step_by(4096)) {
            let mut damaged = whole.clone();
            damaged[offset..offset + 8].fill(0xa5);
            fs::write(&path, damaged).unwrap();
            match Embedded::open(&path) {
                Ok(store) => assert!(View::of(&store).await.keys == expected, "at {offset}"),
                Err(error) => assert!(matches!(error, OpenError::Damaged { .. }), "{error}"),
            }
        }
    }
}
