//! The attributes of hosts. A host that is lost or has rebooted has no `reboot` attributes.

use std::collections::BTreeMap;

use drover_model::{Boot, DiskMark, HostName, Part, Service, SnapshotId};

use super::Snapshot;
use crate::protocol::HostAttributes;

impl Snapshot<'_> {
    fn boot(&self, host: &HostName) -> Option<&Boot> {
        self.detector.sessions.get(host)?.boot.as_ref()
    }

    /// Whether the host's `reboot` attributes still count.
    pub(crate) fn lasts(&self, host: &HostName, host_attributes: &HostAttributes) -> bool {
        !self.detector.lost.contains(host)
            && self.boot(host).is_none_or(|boot| host_attributes.boot.as_ref() == Some(boot))
    }

    pub(crate) fn host_attributes(&self, host: &HostName) -> HostAttributes {
        let kept = self.state.attributes_under(&self.state.specs, host);
        let mut host_attributes = kept.unwrap_or_default().into_owned();
        if !self.lasts(host, &host_attributes) {
            host_attributes.attributes.reboot = BTreeMap::new();
            host_attributes.boot = self.boot(host).cloned();
        }
        host_attributes
    }

    pub fn score(&self, spec: &Service, host: &HostName) -> Option<i64> {
        if spec.placement.never_primary.contains(host) {
            return None;
        } else if spec.positioned_resource().is_some() {
            // Such copies differ by position alone, which an election compares.
            let (_, grant) = self.state.grant_at(&spec.name, Part::Main, host)?;
            return self.copy_report(grant)?.position.map(|_| 0);
        }
        let host_attributes = self.state.attributes_under(&self.state.specs, host)?;
        host_attributes.score(spec, self.lasts(host, &host_attributes))
    }
}

impl<'a> Snapshot<'a> {
    /// The snapshots of volumes, each with the host that holds it.
    pub(crate) fn volume_snapshots(self) -> impl Iterator<Item = (&'a HostName, SnapshotId)> {
        self.state.attributes.iter().flat_map(|(host, host_attributes)| {
            SnapshotId::all_in(&host_attributes.attributes).map(move |(id, _)| (host, id))
        })
    }

    pub(crate) fn disk_marks(self) -> impl Iterator<Item = (&'a HostName, DiskMark, &'a str)> {
        self.state.attributes.iter().flat_map(|(host, host_attributes)| {
            DiskMark::all_in(&host_attributes.attributes).map(move |(mark, id)| (host, mark, id))
        })
    }
}
