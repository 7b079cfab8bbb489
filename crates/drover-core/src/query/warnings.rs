//! What `status` warns of.

use std::collections::BTreeSet;

use drover_model::{HostName, HostState, QueueState, Role, Span, listed, word};

use super::inspector::Inspector;
use crate::protocol::FORMAT;
use crate::reconcile::{ServiceContext, quorum};
use crate::schedule::groups;
use crate::snapshot::{UNFENCING_CALLS, fence_devices};

const BROKEN_RULES_SHOWN: usize = 100;

impl Inspector<'_> {
    pub(super) fn warnings(&self) -> Vec<String> {
        let snapshot = self.snapshot;
        let state = self.snapshot.state;
        let spec_index = &state.allocations.spec_index;
        let mut warnings: Vec<String> = self.warning.iter().cloned().collect();
        let mut warn = |hosts: Vec<&HostName>, text: &str| {
            warnings.extend((!hosts.is_empty()).then(|| format!("{text}: {}", listed(hosts))))
        };
        warn(
            snapshot.detector.held.iter().collect(),
            "most hosts vanished at once, so none is fenced until hold_for or `drover host end-hold`",
        );
        warn(spec_index.unjoined.iter().collect(), "these hosts have a spec but have not joined");

        warn(
            state
                .unusual_hosts()
                .filter(|(_, member)| !member.conditions.short_of.is_empty())
                .map(|(host, _)| host)
                .collect(),
            "these hosts are short of free memory or swap, and take nothing new",
        );
        warn(
            state
                .unusual_hosts()
                .filter(|(_, member)| {
                    member.conditions.failed_checks.sickness() > 0 && !member.is_lost()
                })
                .map(|(host, _)| host)
                .collect(),
            "these hosts fail a check, which `drover doctor` explains",
        );

        warn(
            state
                .unusual_hosts()
                .filter(|(_, member)| member.leaving.is_some() && member.cordon.is_none())
                .map(|(host, _)| host)
                .collect(),
            "these hosts have handed their services over, and take none until they reboot or `drover host thaw`",
        );
        warn(
            snapshot.doubtful_hosts().filter(|host| snapshot.detector.awaits(host)).collect(),
            "after a cold start, these hosts have until rejoin_grace to come back",
        );
        warn(
            state.unaccounted.iter().collect(),
            "the cluster was restored from an earlier state, and starts nothing exclusive until these hosts are back or `drover host fence` has dealt with them",
        );
        warn(
            state
                .unusual_hosts()
                .filter(|(_, member)| member.format < FORMAT)
                .map(|(host, _)| host)
                .collect(),
            "these hosts run an older Drover, which holds back the changes that it could not read",
        );
        let controls =
            state.roster.iter().flat_map(|roster| &roster.controls).map(|peer| &peer.name);
        let absent = controls.filter(|host| {
            !snapshot.detector.connected && snapshot.detector.votes_of(host, snapshot.now).is_none()
        });
        warn(absent.collect(), "for a quorum, bring back control hosts from among");

        let boot =
            |host| snapshot.detector.sessions.get(host).and_then(|session| session.boot.as_ref());
        let survived_fence = state.unusual_hosts().filter(|(host, member)| {
            member.survived_fence.is_some() && member.survived_fence.as_ref() == boot(*host)
        });
        warn(
            survived_fence.map(|(host, _)| host).collect(),
            "services may have run twice, as these hosts were said to be off but never rebooted",
        );

        let grants = || state.instances.values().filter_map(|instance| instance.grant.as_ref());
        let is_unprovable = |host: &&HostName| {
            snapshot.methods_for(host, true).is_empty()
                && state.grants_on(host).any(|(id, grant)| {
                    grant.is_exclusive()
                        && grant.lease().is_none()
                        && !quorum::can_depose(&ServiceContext::of(snapshot, &id.service), grant)
                        && snapshot.methods_for(host, grant.needs_power_off()).is_empty()
                })
        };
        if state.hosts().filter(|(_, member)| member.role != Role::Witness).nth(1).is_some() {
            let faulty = state.unusual_hosts().map(|(host, _)| host).chain(state.fences.keys());
            let suspects: BTreeSet<_> = spec_index.unfenced.iter().chain(faulty).collect();
            warn(
                suspects.into_iter().filter(is_unprovable).collect(),
                "without fencing, a failover from these hosts would wait for you",
            );
        }
        let controls = state.roster.as_ref().map_or(0, |roster| roster.controls.len());
        if controls == 1 && grants().any(|grant| grant.resolved.lease.is_some()) {
            let lease = Span(state.specs.cluster.lease());
            warnings.push(format!("there is one control host: leased services stop if its daemon is away for over {lease}"));
        }
        if state.head.leases_suspended {
            warnings.push("leases are suspended, so no service fails over by lease or watchdog until `drover lease resume`".into());
        }
        if state.head.queue != QueueState::Open {
            warnings.push(format!(
                "the job queue is {} until `drover job resume`",
                word(&state.head.queue)
            ));
        }
        for name in &state.halted {
            let Some(why) = &state.service_state(name).halted else { continue };
            warnings.push(format!("the rollout of {name} is halted: {why}. `drover rollback {name}` goes back, and `drover clear {name}` goes on"));
        }
        for job in state.jobs.running() {
            let blocked = job.work.blocked.iter();
            warnings.extend(blocked.map(|(what, blocker)| {
                format!(
                    "job {} has been held up at {what} since {:.0}: {}",
                    job.id, blocker.since, blocker.why
                )
            }));
        }
        let mut broken = groups::broken_soft_rules(&state.allocations)
            .map(|rule| format!("a soft rule is broken: {rule}"));
        warnings.extend(broken.by_ref().take(BROKEN_RULES_SHOWN));
        warnings.extend(
            broken.next().map(|_| "more soft rules are broken; `drover group ls` has them".into()),
        );
        warnings.extend(self.closed_paths());
        for (host, failures) in self.failed_probes() {
            warnings.extend(failures.iter().map(|why| fence_devices::failed_probe(&host, why)));
        }
        warnings.extend(self.lit_disks());
        warnings.extend(self.dead_links());
        warnings
    }

    /// The hosts that take no work for want of their storage.
    fn closed_paths(&self) -> Vec<String> {
        let snapshot = self.snapshot;
        let calls = snapshot.state.calls_under(UNFENCING_CALLS);
        let opening = calls.filter_map(|(_, call)| Some(&call.invocation.unfence.as_ref()?.host));
        let unusual = snapshot.state.unusual_hosts().map(|(host, _)| host);
        let hosts: BTreeSet<_> = opening.chain(unusual).collect();
        let up = hosts.into_iter().filter(|host| snapshot.host_state(host) == HostState::Up);
        let warning =
            |host| Some(format!("{host} takes no work, as it {}", snapshot.no_access(host)?));
        up.filter_map(warning).take(20).collect()
    }

    fn dead_links(&self) -> impl Iterator<Item = String> {
        let snapshot = self.snapshot;
        let me = self.member(&self.snapshot.detector.me).map(|(peer, _)| peer);
        let members =
            snapshot.doubtful_hosts().map(move |host| (host, &snapshot.state.members[host]));
        let others = members.filter(move |(host, _)| {
            **host != snapshot.detector.me && snapshot.host_state(host) == HostState::Up
        });
        let links = others.flat_map(move |(host, member)| {
            let ours = me.into_iter().flat_map(|me| &me.addresses);
            ours.filter_map(move |ours| Some((host, member.peer.address_facing(*ours)?, *ours)))
        });
        let dead = links.filter(move |(host, theirs, _)| {
            let session = &snapshot.detector.sessions[*host];
            snapshot.now.since(session.links.get(theirs).copied().unwrap_or(session.expected))
                > snapshot.state.specs.cluster.fail_after()
        });
        dead.take(20).map(move |(host, theirs, ours)| {
            format!("the link from {host} ({theirs}) to {} ({ours}) is dead", snapshot.detector.me)
        })
    }
}
