//! The attributes of hosts. A host that is lost or has rebooted has no `reboot` attributes.

use std::collections::BTreeMap;

use drover_model::{Boot, DiskMark, HostName, Service};

use super::World;
use crate::protocol::Slate;

impl World<'_> {
    fn boot(&self, host: &HostName) -> Option<&Boot> {
        self.hearing.contacts.get(host)?.boot.as_ref()
    }

    /// Whether its `reboot` attributes still count.
    pub(crate) fn lasts(&self, host: &HostName, slate: &Slate) -> bool {
        !self.hearing.lost.contains(host)
            && self.boot(host).is_none_or(|boot| slate.boot.as_ref() == Some(boot))
    }

    pub(crate) fn slate(&self, host: &HostName) -> Slate {
        let mut slate = self.view.slates.get(host).cloned().unwrap_or_default();
        if !self.lasts(host, &slate) {
            (slate.attributes.reboot, slate.boot) = (BTreeMap::new(), self.boot(host).cloned());
        }
        slate
    }

    pub fn score(&self, spec: &Service, host: &HostName) -> Option<i64> {
        if spec.placement.never_primary.contains(host) {
            return None;
        }
        let slate = self.view.slates.get(host)?;
        slate.score(spec, self.lasts(host, slate))
    }
}

impl<'a> World<'a> {
    pub(crate) fn disk_marks(self) -> impl Iterator<Item = (&'a HostName, DiskMark, &'a str)> {
        self.view.slates.iter().flat_map(|(host, slate)| {
            DiskMark::all_in(&slate.attributes).map(move |(mark, id)| (host, mark, id))
        })
    }
}
