//! What a snapshot says of mirrored volumes: which copies are current, and what their hosts are told.

use std::collections::BTreeMap;

use drover_model::{CurrentCopies, HostName, Mirror, Pool, Resource, ServiceName, VolumeName};

use super::Snapshot;

impl<'a> Snapshot<'a> {
    /// The copies that are known to be current. After a restore, none is until a host reports again.
    pub fn current_copies(
        self,
        service: &ServiceName,
        volume: &VolumeName,
    ) -> Option<&'a CurrentCopies> {
        let record = self.state.service_state(service).mirrors.get(volume)?;
        (record.incarnation == self.state.head.incarnation).then_some(&record.current)
    }

    /// What the host is told about each mirrored volume among these resources.
    pub fn mirrors(
        self,
        service: &ServiceName,
        host: &HostName,
        resources: &[Resource],
    ) -> BTreeMap<VolumeName, Mirror> {
        let specs = &self.state.specs;
        let mirror = |volume: &VolumeName| {
            let Pool { network, resync_rate, .. } = specs.mirror_pool(volume)?;
            let spec = specs.services.get(service)?;
            // A host that the spec no longer names has no peer, and only stops its copy.
            spec.mirror_hosts().find(|own| *own == host)?;
            let peer = spec.mirror_hosts().find(|other| *other != host)?;
            let address = |host| {
                let mut all = self.state.members.get(host)?.peer.addresses.iter().copied();
                all.find(|address| network.is_none_or(|network| network.contains(address)))
            };
            Some(Mirror {
                peer: peer.clone(),
                addresses: address(host).zip(address(peer)).map(Into::into),
                resync_rate: resync_rate.unwrap_or(Pool::RESYNC_RATE).count(),
                current: self.current_copies(service, volume).cloned(),
            })
        };
        let volumes = resources.iter().filter_map(|resource| resource.driver.volume());
        volumes.filter_map(|volume| Some((volume.clone(), mirror(volume)?))).collect()
    }
}
