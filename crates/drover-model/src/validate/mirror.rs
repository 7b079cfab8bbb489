//! Checks of `drbd` pools, their volumes and the services that use those.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{At, Report, TOP, is_word};
use crate::{
    Amount, DrbdCopy, Pool, Resource, Service, SpecId, Specs, Takeover, Topology, VolumeName,
};

/// DRBD takes a shared secret of up to 63 bytes.
const LONGEST_SECRET: usize = 63;
/// DRBD takes up to 4 GiB a second.
const RESYNC_RATES: RangeInclusive<Amount> = Amount::whole(1 << 20)..=Amount::whole(4 << 30);

pub(super) fn check_pool(pool: &Pool, report: &mut Report) {
    let (key, message, help) = match pool.drbd {
        None if pool.network.is_some() => {
            ("network", "`network` is only for a `drbd` pool", "remove the key")
        }
        None if pool.resync_rate.is_some() => {
            ("resync_rate", "`resync_rate` is only for a `drbd` pool", "remove the key")
        }
        Some(_) if pool.resync_rate.is_some_and(|rate| !RESYNC_RATES.contains(&rate)) => {
            ("resync_rate", "DRBD cannot resync at that rate", "choose one from 1MiB to 4GiB")
        }
        Some(_) if pool.shared => {
            ("shared", "each host has its own copy in a `drbd` pool", "remove the key")
        }
        Some(_) if pool.generated_secret().is_none() => {
            ("name", "the name leaves no room for that of the pool's Secret", "shorten it")
        }
        _ => return,
    };
    report.add(TOP.then(&key), message, help);
}

pub(super) fn check_volumes(specs: &Specs, report: &mut Report) {
    specs.pools.values().for_each(|pool| check_secret(specs, pool, report));
    let mut takers = BTreeMap::new();
    for volume in specs.volumes.values().filter(|volume| specs.mirror_pool(&volume.name).is_some())
    {
        report.spec = SpecId::Volume(volume.name.clone());
        let at = TOP.then(&"port");
        match volume.port {
            None => {
                let message = format!("a volume in pool `{}` needs a port", volume.pool);
                report.add(TOP, message, "add one that no other has, like `port: 7789`");
            }
            Some(0) => report.add(at, "0 is not a port", "choose one from 1 to 65535"),
            Some(port) => {
                if let Some(other) = takers.insert(port, &volume.name) {
                    let message = format!("volume `{other}` also has the port {port}");
                    report.add(at, message, "give each a port of its own");
                }
            }
        }
    }
}

/// The secret goes into DRBD's configuration, which has no way to escape every character.
fn check_secret(specs: &Specs, pool: &Pool, report: &mut Report) {
    let Some(secret) = pool.generated_secret().and_then(|(name, _)| specs.secrets.get(&name))
    else {
        return;
    };
    let is_usable = secret
        .data
        .get(Pool::SHARED_SECRET)
        .is_some_and(|text| text.0.len() <= LONGEST_SECRET && is_word(&text.0, "+/=-_"));
    if !is_usable {
        report.spec = SpecId::Pool(pool.name.clone());
        let message =
            format!("secret `{}` has no usable key `{}`", secret.name, Pool::SHARED_SECRET);
        let help = format!("give it up to {LONGEST_SECRET} letters, digits and `+/=-_`");
        report.add(TOP, message, help);
    }
}

pub(super) fn check_use(
    service: &Service,
    resource: &Resource,
    volume: &VolumeName,
    at: At,
    report: &mut Report,
) {
    let copy = DrbdCopy::name_for(&resource.name);
    let is_taken = |name| service.resources.iter().any(|other| other.name == name);
    let (message, help) = if service.topology != Topology::Failover
        || service.replicas.is_some()
        || service.takeover == Takeover::Lease
        || resource.standby
    {
        (
            format!("`{volume}` is mirrored, so only one host at a time may mount it"),
            "use a failover service without `replicas`, `takeover: lease` or `standby`",
        )
    } else if service.mirror_hosts().count() != 2 {
        (
            format!("`{volume}` is mirrored between two hosts, which its service must name"),
            "add `placement: {hosts: [h1, h2]}`",
        )
    } else if copy.is_none_or(is_taken) {
        (
            format!("the copies of `{volume}` need the name `{}-drbd`", resource.name),
            "choose another, short name for this resource",
        )
    } else {
        return;
    };
    report.add(at, message, help);
}
