//! Notices when so many hosts vanish together that the fault is probably in the control hosts.

use std::collections::BTreeSet;

use drover_model::HostName;

use super::detector::FailureDetector;
use crate::protocol::Moment;
use crate::state::ClusterState;

impl FailureDetector {
    /// The hosts that fell silent together, if they are so many that the fault is probably ours.
    pub(super) fn mass_loss(
        &self,
        now: Moment,
        state: &ClusterState,
        lost: &BTreeSet<HostName>,
    ) -> BTreeSet<HostName> {
        let recent = self.fail_after / 2..self.fail_after + state.specs.cluster.hold_for();
        let mut doubtful = self.doubtful_hosts(state, now);
        doubtful.extend(lost.iter().filter(|host| state.host(host).is_some()));
        let silences = doubtful.into_iter().map(|host| {
            // A host that is heard through a relay has not vanished, unless a majority miss it.
            let relayed =
                self.heard(host).filter(|_| !lost.contains(host) || !self.hears(host, now));
            (self.silent_since(host).max(relayed.unwrap_or_default()), host)
        });
        let mut silent: Vec<_> = silences
            .filter(|(since, _)| *since > self.hold_ended && recent.contains(&now.since(*since)))
            .collect();
        silent.sort();
        let many = (state.host_count() / 2 + 1).max(3);
        let together =
            silent.windows(many).filter(|run| run[many - 1].0.since(run[0].0) <= self.fail_after);
        let Some((first, last)) =
            together.map(|run| (run[0].0, run[many - 1].0)).reduce(|a, b| (a.0, b.1))
        else {
            return BTreeSet::new();
        };
        let vanished = silent.iter().filter(|(since, _)| (first..=last).contains(since));
        let vanished: BTreeSet<HostName> = vanished.map(|(_, host)| (*host).clone()).collect();

        let location = |host: &HostName| state.specs.hosts.get(host).map(|spec| &spec.location);
        let is_all_of = |(level, domain): (&String, &String)| {
            let inside =
                |host: &HostName| location(host).and_then(|place| place.get(level)) == Some(domain);
            vanished.iter().all(inside)
                && state.hosts().all(|(host, _)| !inside(host) || !self.hears(host, now))
        };
        let one_domain = vanished.first().and_then(location).into_iter().flatten().any(is_all_of);
        if one_domain { BTreeSet::new() } else { vanished }
    }
}
