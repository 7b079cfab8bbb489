//! Probes each fence device periodically, and stores its faults.
//!
//! Many devices take one session at a time. So no two probes go to one address at once, and all
//! give way to real fencing.
//!
//! Invariant: an "off" counts against a device only once its host is known to have run after the
//! answer. The host may really have lost its power.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    Boot, DeviceId, FenceDevice, FenceMethod, HostName, HostState, Power, PowerTask, ProbeAnswer,
};
use serde::{Deserialize, Serialize};

use crate::commit::TxnBuilder;
use crate::effect::{Effect, Ticket};
use crate::protocol::{DeviceFault, Key, Member, Moment, Record, Turn};
use crate::snapshot::Snapshot;

/// The quiet time before probing begins, since a new leader may be about to fence the old one.
const CALM_FIRST: Duration = Duration::from_secs(3);
/// The pause after a failed probe. It is long because repeated bad logins can lock an account.
const RETRY: Duration = Duration::from_secs(300);
/// The pause for a device whose fault cannot be a refused login.
const QUICK_RETRY: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 8;
/// The most hosts whose specs are read in one turn.
const SLICE: usize = 256;

type Outlet = (HostName, DeviceId);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Prober {
    /// The hosts whose devices, state or record may have changed.
    pub hosts: BTreeSet<HostName>,
    probes: BTreeMap<HostName, BTreeMap<DeviceId, Probe>>,
    queue: BTreeSet<(Moment, Outlet)>,
    running: BTreeMap<Ticket, Outlet>,
    /// The hosts with an answer that the store may not reflect yet.
    unsettled: BTreeSet<HostName>,
    calm_since: Option<Moment>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Probe {
    device: FenceDevice,
    /// The versions of the device's secrets. A change to them or to the device resets the probe.
    inputs: Vec<(String, u64)>,
    /// When the probe is due, if it is queued.
    due: Option<Moment>,
    /// The host's boot when the device was last asked.
    boot: Option<Boot>,
    answered: Option<Moment>,
    /// When the device began to give its current answer. Repeats keep this time, so that frequent
    /// probes do not delay a verdict.
    answering_since: Moment,
    /// The last answer, kept until it is stored or turns out to be inconclusive.
    answer: Option<ProbeAnswer>,
}

impl Probe {
    /// The device's fault in the light of the answer, or `None` while that is in doubt.
    fn verdict(
        &self,
        snapshot: Snapshot<'_>,
        host: &HostName,
        known: Option<&DeviceFault>,
    ) -> Option<Option<DeviceFault>> {
        let lie = known.filter(|fault| matches!(fault, DeviceFault::Lied { .. }));
        Some(match self.answer.as_ref()? {
            ProbeAnswer::On => None,
            // A device without `status` cannot disprove its false "off"; only a host reboot does.
            ProbeAnswer::Reachable => lie
                .filter(|lie| matches!(lie, DeviceFault::Lied { boot } if *boot == self.boot))
                .cloned(),
            _ if lie.is_some() => lie.cloned(),
            ProbeAnswer::NotInstalled => Some(DeviceFault::NotInstalled),
            ProbeAnswer::Failed(failure) => Some(DeviceFault::Failing(failure.with_last_line())),
            ProbeAnswer::Off if snapshot.may_be_closed(host, &self.device) => return None,
            ProbeAnswer::Off => {
                let since = self.answering_since;
                snapshot.detector.ran_after(host, self.boot.as_ref(), since).then_some(())?;
                Some(DeviceFault::Lied { boot: self.boot.clone() })
            }
        })
    }
}

impl Prober {
    pub fn answered(&mut self, now: Moment, ticket: Ticket, answer: ProbeAnswer) {
        let Some((host, id)) = self.running.remove(&ticket) else { return };
        if let Some(probe) = self.probes.get_mut(&host).and_then(|probes| probes.get_mut(&id)) {
            if probe.answer.as_ref() != Some(&answer) {
                probe.answering_since = now;
            }
            probe.answered = Some(now);
            probe.answer = Some(answer);
            self.unsettled.insert(host.clone());
        }
        self.hosts.insert(host);
    }

    /// Whether the host's next heartbeat may settle an answer.
    pub fn awaits(&self, host: &HostName) -> bool {
        self.unsettled.contains(host)
    }

    /// Cancels the running probes, and marks their hosts to be queued again.
    pub fn give_way(&mut self, turn: &mut Turn<Effect>) {
        if !self.running.is_empty() {
            turn.emit(Effect::EndProbes);
        }
        self.hosts.extend(std::mem::take(&mut self.running).into_values().map(|(host, _)| host));
    }

    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        tickets: &mut Ticket,
    ) {
        for host in std::mem::take(&mut self.unsettled) {
            if !self.store(snapshot, &host, txn) {
                self.unsettled.insert(host);
            }
        }
        let is_fenced = |host: &HostName| {
            snapshot.host_state(host) == HostState::Fencing
                && !snapshot.power_methods(host).is_empty()
        };
        if snapshot.state.fences.keys().any(is_fenced) {
            self.calm_since = None;
            return self.give_way(turn);
        }
        if !turn.reached(*self.calm_since.get_or_insert(snapshot.now) + CALM_FIRST) {
            return;
        }
        for _ in 0..SLICE {
            let Some(host) = self.hosts.pop_first() else { break };
            self.follow(snapshot, host);
        }
        if !self.hosts.is_empty() {
            turn.wake = turn.now;
        }
        self.launch(turn, snapshot, tickets);
    }

    /// Updates the host's device faults from the answers. Returns whether nothing is left to do.
    fn store(&mut self, snapshot: Snapshot<'_>, host: &HostName, txn: &mut TxnBuilder<'_>) -> bool {
        let Some(member) = snapshot.state.host(host) else { return true };
        let devices = snapshot.fence_methods(host).iter().flat_map(FenceMethod::devices);
        let listed: BTreeSet<_> = devices.map(FenceDevice::id).collect();
        let is_probing = !snapshot.state.specs.cluster.fence_probe().is_zero();
        let mut faults = member.device_faults.clone();
        let mut is_settled = true;
        for (id, probe) in self.probes.get_mut(host).into_iter().flatten() {
            match probe.verdict(snapshot, host, faults.get(id)) {
                // Use an answer only once, or an old good one would erase a false "off" found
                // later.
                Some(verdict) if verdict.as_ref() == faults.get(id) => probe.answer = None,
                Some(Some(fault)) => _ = faults.insert(id.clone(), fault),
                Some(None) => _ = faults.remove(id),
                None if snapshot.detector.boot(host) != probe.boot.as_ref() => probe.answer = None,
                None => is_settled &= probe.answer.is_none(),
            }
        }
        faults.retain(|id, fault| {
            listed.contains(id) && (is_probing || matches!(fault, DeviceFault::Lied { .. }))
        });
        if faults == member.device_faults {
            return is_settled;
        }
        let key = Key::Member(host.clone());
        if !txn.has(&key) && !txn.is_full() {
            txn.put(key, Record::Member(Member { device_faults: faults, ..member.clone() }));
        }
        false
    }

    /// Queues a probe for each of the host's devices that is to be asked.
    fn follow(&mut self, snapshot: Snapshot<'_>, host: HostName) {
        let specs = &snapshot.state.specs;
        let every = specs.cluster.fence_probe();
        let is_up = snapshot.host_state(&host) == HostState::Up;
        let mut before = self.probes.remove(&host).unwrap_or_default();
        for (id, probe) in &mut before {
            if let Some(due) = probe.due.take() {
                self.queue.remove(&(due, (host.clone(), id.clone())));
            }
        }
        if snapshot.state.host(&host).is_some_and(|member| !member.device_faults.is_empty()) {
            self.unsettled.insert(host.clone());
        }
        let mut probes = BTreeMap::new();
        for device in snapshot.fence_methods(&host).iter().flat_map(FenceMethod::devices) {
            let outlet = (host.clone(), device.id());
            let pause = match snapshot.device_fault(&host, device) {
                _ if probes.contains_key(&outlet.1) => continue,
                _ if snapshot.may_be_closed(&host, device) => Duration::MAX,
                // Only a probe restores trust in a device that lied, so it gets one in any host
                // state.
                Some(DeviceFault::Lied { .. }) if every.is_zero() => QUICK_RETRY,
                Some(DeviceFault::Lied { .. }) => every.min(QUICK_RETRY),
                _ if every.is_zero() => Duration::MAX,
                Some(DeviceFault::NotInstalled) => every.min(QUICK_RETRY),
                Some(DeviceFault::Failing(_)) => every.min(RETRY),
                None => every,
            };
            let has_lied =
                matches!(snapshot.device_fault(&host, device), Some(DeviceFault::Lied { .. }));
            let inputs: Vec<_> =
                device.params.values().filter_map(|value| specs.version(value)).collect();
            let known = before.remove(&outlet.1);
            let known = known.filter(|probe| probe.device == *device && probe.inputs == inputs);
            // Drop a running probe if the device has changed since it was sent.
            self.running.retain(|_, asked| known.is_some() || *asked != outlet);
            let is_running = self.running.values().any(|asked| *asked == outlet);
            let mut probe = known.unwrap_or_else(|| Probe {
                device: device.clone(),
                inputs,
                due: None,
                boot: None,
                answered: None,
                answering_since: Moment::default(),
                answer: None,
            });
            let is_wanted = pause != Duration::MAX && (is_up || has_lied);
            if is_wanted && !is_running {
                let due = probe.answered.map_or(Moment::default(), |last| last + pause);
                probe.due = Some(due);
                self.queue.insert((due, outlet.clone()));
            }
            // A host that returns is probed anew, but an answer in doubt is kept for its return.
            if is_wanted || (probe.answer.is_some() && pause != Duration::MAX) {
                probes.insert(outlet.1, probe);
            }
        }
        if !probes.is_empty() {
            self.probes.insert(host, probes);
        }
    }

    /// Starts due probes, longest waiting first, so that slow devices do not starve the others.
    fn launch(&mut self, turn: &mut Turn<Effect>, snapshot: Snapshot<'_>, tickets: &mut Ticket) {
        while self.running.len() < AT_ONCE {
            let probe_of = |(host, id): &Outlet| self.probes.get(host)?.get(id);
            let busy: Vec<_> = self.running.values().filter_map(probe_of).collect();
            let is_free = |probe: &Probe| {
                probe.device.address().is_none()
                    || busy.iter().all(|other| other.device.address() != probe.device.address())
            };
            let mut due = self.queue.iter().take_while(|(due, _)| turn.reached(*due));
            let Some(entry) = due.find(|(_, outlet)| probe_of(outlet).is_none_or(is_free)).cloned()
            else {
                return;
            };
            self.queue.remove(&entry);
            let (_, (host, id)) = entry;
            let Some(probe) = self.probes.get_mut(&host).and_then(|probes| probes.get_mut(&id))
            else {
                continue;
            };
            let boot = snapshot.detector.boot(&host).cloned();
            probe.answer.take_if(|_| probe.boot != boot);
            probe.due = None;
            probe.boot = boot;
            let task = PowerTask {
                host: host.clone(),
                power: Power::On,
                devices: vec![probe.device.clone()],
                secrets: snapshot.state.specs.reveal(probe.device.secrets()),
            };
            *tickets += 1;
            turn.emit(Effect::Probe { ticket: *tickets, task });
            self.running.insert(*tickets, (host, id));
        }
    }
}
