//! Indexes who holds each lock, and says which claims exclude each other.

use std::collections::{BTreeMap, BTreeSet};

use drover_model::{Claim, Lock, LockLevel, ServiceName};

use super::jobs::toggle;

/// The holders of each lock: first the shared ones, then the exclusive ones.
#[derive(Clone)]
pub struct Table<K>(BTreeMap<Lock, [BTreeSet<K>; 2]>);

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy> Table<K> {
    pub fn set<'a>(&mut self, claims: impl IntoIterator<Item = &'a Claim>, who: K, present: bool) {
        for Claim { lock, exclusive } in claims {
            let modes = self.0.entry(lock.clone()).or_default();
            toggle(&mut modes[usize::from(*exclusive)], who, present);
            if modes.iter().all(BTreeSet::is_empty) {
                self.0.remove(lock);
            }
        }
    }

    pub fn on(&self, lock: &Lock) -> impl Iterator<Item = &BTreeSet<K>> + use<'_, K> {
        self.0.get(lock).into_iter().flatten()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Lock, &[BTreeSet<K>; 2])> {
        self.0.iter()
    }

    /// The holders that conflict with the claim, grouped by the lock that they hold.
    pub fn against<'a>(
        &'a self,
        claim: &'a Claim,
    ) -> impl Iterator<Item = (&'a Lock, &'a BTreeSet<K>)> {
        let whole = Some(claim.lock.level.lock("")).filter(|whole| *whole != claim.lock);
        let covered = self.0.range(&claim.lock..).take_while(|(lock, _)| claim.lock.covers(lock));
        let overlapping =
            whole.and_then(|whole| self.0.get_key_value(&whole)).into_iter().chain(covered);
        let modes = overlapping.flat_map(|(lock, modes)| {
            modes.iter().skip(usize::from(!claim.exclusive)).map(move |set| (lock, set))
        });
        modes.filter(|(_, those)| !those.is_empty())
    }
}

pub fn holds(claims: &[Claim], service: &ServiceName) -> bool {
    let lock = LockLevel::Service.lock(service);
    claims.iter().any(|claim| claim.exclusive && claim.lock.covers(&lock))
}
