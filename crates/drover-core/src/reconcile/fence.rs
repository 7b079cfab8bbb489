//! Gets proof about hosts that hold exclusive grants: by power, or by ending their leases.
//!
//! Invariant: no fence agent runs before its attempt is stored, and the host's record stays, which
//! keeps work off the host, until every attempt has ended or run out of time.
//!
//! Invariant: an "off" is proof only once its host is silent, and only while that boot stays so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    AfterFence, EventKind, Failure, FenceDevice, FenceKind, FenceMethod, HostName, HostState,
    InstanceId, Power, PowerTask, Serial, Severity, Span, Step, listed,
};
use serde::{Deserialize, Serialize};

use super::context::ServiceContext;
use super::decide::{self, Act};
use crate::commit::TxnBuilder;
use crate::effect::Effect;
use crate::protocol::{
    Attempt, DeviceFault, Fence, Grant, Key, Member, Moment, NoAccess, OffProof, Paths, Record,
    Revocation, Turn, with_drift,
};
use crate::snapshot::{Snapshot, describe};

/// An attempt that cannot be launched this soon after it was decided is dropped.
const LAUNCH_WITHIN: Duration = Duration::from_secs(5);
/// The pause after every method has failed.
const RETRY: Duration = Duration::from_secs(5);
/// The time that a host stays off before it is switched on again.
const REST: Duration = Duration::from_secs(2);
/// The most attempts to switch a host back on. Much later, someone may be working inside it.
const MOST_ONS: u32 = 12;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fencer {
    cases: BTreeMap<HostName, Case>,
}

/// What this leader remembers, in memory only, about fencing one host.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Case {
    decided: Option<Moment>,
    /// When each attempt was first seen.
    attempts_seen: BTreeMap<Serial, Moment>,
    /// The attempt that this leader runs, and its result once it has one.
    running: Option<(Serial, Option<Result<FenceKind, Failure>>)>,
    /// The devices that the attempt switches, copied because the spec may change meanwhile.
    devices: Vec<FenceDevice>,
    /// When the host was reported off, or when this leader first learned of that.
    said_off: Option<Moment>,
    retry_at: Moment,
    proof_seen: Option<Moment>,
    switching_on: Option<Option<Result<(), Failure>>>,
    power_on_failures: u32,
}

impl Fencer {
    pub fn switched(
        &mut self,
        now: Moment,
        host: &HostName,
        attempt: Option<Serial>,
        result: Result<FenceKind, Failure>,
    ) {
        match (self.cases.get_mut(host), attempt) {
            (Some(Case { running: Some((serial, ended)), said_off, .. }), Some(attempt))
                if *serial == attempt =>
            {
                *said_off = said_off.or(result.is_ok().then_some(now));
                *ended = Some(result)
            }
            (Some(Case { switching_on: Some(ended), .. }), None) => *ended = Some(result.map(drop)),
            _ => {}
        }
    }

    pub fn is_switching_on(&self) -> bool {
        self.cases.values().any(|case| case.switching_on == Some(None))
    }

    /// Whether a heartbeat from the host may contradict an "off".
    pub fn awaits(&self, host: &HostName) -> bool {
        self.cases.get(host).is_some_and(|case| case.said_off.is_some())
    }

    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        me: &HostName,
        txn: &mut TxnBuilder<'_>,
    ) {
        let state = snapshot.state;
        let detector = snapshot.detector;
        let asks = state.jobs.running().filter_map(|job| match job.step()? {
            Step::Fence { host, .. } => Some((host, job.who.as_str())),
            _ => None,
        });
        let asked: BTreeMap<&HostName, &str> = asks.collect();
        let hosts = detector.lost.iter().chain(&detector.stuck).chain(state.fences.keys());
        let hosts: BTreeSet<&HostName> = hosts.chain(asked.keys().copied()).collect();
        self.cases
            .retain(|host, case| hosts.contains(host) || matches!(case.running, Some((_, None))));
        for host in hosts {
            if txn.is_full() {
                return;
            }
            let case = self.cases.entry(host.clone()).or_default();
            let mut procedure = Procedure { turn, snapshot, me, host, txn, case };
            procedure.revoke_leases();
            let before = state.fences.get(host);
            let paths = before.and_then(|fence| paths_after(snapshot, host, fence));
            // The record may end only in a write that also stores what became of the paths.
            if paths.is_some() && procedure.txn.has(&Key::Member(host.clone())) {
                continue;
            }
            let after = procedure.fence(asked.get(host).copied());
            if let Some(member) = state.host(host).filter(|_| after.is_none() && paths.is_some()) {
                txn.put(
                    Key::Member(host.clone()),
                    Record::Member(Member { paths, ..member.clone() }),
                );
            }
            if before != after.as_ref() {
                txn.write(Key::Fence(host.clone()), after.map(Record::Fence));
            }
        }
    }
}

struct Procedure<'a, 'd> {
    turn: &'a mut Turn<Effect>,
    snapshot: Snapshot<'a>,
    me: &'a HostName,
    host: &'a HostName,
    txn: &'a mut TxnBuilder<'d>,
    case: &'a mut Case,
}

impl Procedure<'_, '_> {
    fn event(&mut self, kind: EventKind, text: String) {
        self.txn.host_event(kind, self.host, text);
    }

    /// Revokes a lost host's leases only after they expire, so one that returns sooner keeps them.
    fn revoke_leases(&mut self) {
        let Snapshot { state, detector, .. } = self.snapshot;
        let host = self.host;
        let Some(member) = state.host(host) else { return };
        let revoked = member.revocation.map(|revocation| revocation.through).unwrap_or_default();
        let leases = || {
            state
                .grants_on(host)
                .filter_map(|(id, grant)| Some((id, grant.epoch, grant.lease()?.length)))
        };
        let needed = leases().any(|(id, epoch, _)| epoch > revoked && state.may_act_on(id, None));
        let Some(length) = leases().map(|(.., length)| length).max() else { return };
        let lost = detector.lost.contains(host)
            && !detector.held.contains(host)
            && !state.unaccounted.contains(host);
        let free = !self.txn.has(&Key::Member(host.clone()));
        if lost && needed && free && self.turn.reached(detector.silent_since(host) + length.0) {
            let revocation = Some(Revocation { through: self.txn.head.epoch, length });
            self.txn.put(
                Key::Member(host.clone()),
                Record::Member(Member { revocation, ..member.clone() }),
            );
            self.event(
                EventKind::HostRevoked,
                format!("{host} has not renewed its leases for {length}; they are revoked"),
            );
        }
    }

    /// Advances the fencing. Returns the host's fence record to store, or `None` to remove it.
    fn fence(&mut self, asker: Option<&str>) -> Option<Fence> {
        let snapshot = self.snapshot;
        let host = self.host;
        let decide = |id: &InstanceId| {
            decide::decide(
                &ServiceContext::of(snapshot, &id.service),
                id,
                &snapshot.state.instances[id],
            )
        };
        let granted = snapshot.state.grants_on(host).map(|(id, _)| id);
        let unproved: Vec<_> = granted.filter(|id| decide(id).act == Act::Fence).collect();
        let needing: Vec<_> = unproved.iter().map(|id| &id.service).collect();
        let wanted = !needing.is_empty() || (asker.is_some() && snapshot.can_spare(host));
        let mut fence = match snapshot.state.fences.get(host) {
            // The record predates a restore, and the host may have been switched on since.
            Some(fence) if fence.through < snapshot.state.head.incarnation.first_epoch() => {
                return None;
            }
            Some(fence) => fence.clone(),
            None if wanted => {
                let why = match asker {
                    Some(who) => format!("as {who} asked"),
                    None if snapshot.detector.hears(host, snapshot.now) => {
                        format!("as it cannot stop {}", listed(&needing))
                    }
                    None => format!("as it may still run {}", listed(&needing)),
                };
                self.event(EventKind::HostFencing, format!("{host} is being fenced, {why}"));
                *self.case = Case { decided: self.case.decided, ..Case::default() };
                open(snapshot, host)
            }
            None => return None,
        };
        // A leader that never heard the host knows its boot from the store.
        let granted_boot =
            snapshot.state.grants_on(host).next().map(|(_, grant)| grant.boot.clone());
        fence.boot = fence.boot.or(granted_boot);
        if fence.proof.is_none() && self.case.proof_seen.take().is_some() {
            self.case.said_off = None;
            self.case.switching_on = None;
            self.case.power_on_failures = 0;
        }
        self.collect_attempts(&mut fence);
        if fence.proof.is_none() && self.case.running.is_none() {
            self.case.said_off = None;
        }
        if fence.proof.is_some() {
            return self.after_proof(fence);
        } else if wanted {
            let needs_power_off = |id: &&InstanceId| {
                snapshot.state.instances[*id].grant.as_ref().is_some_and(Grant::needs_power_off)
            };
            self.attempt(&mut fence, asker.is_none() && unproved.iter().all(needs_power_off));
        } else if fence.attempts.is_empty()
            && snapshot.state.fences.get(host).is_none_or(|stored| stored.cut_by == fence.cut_by)
            && !snapshot.state.grants_on(host).any(|(_, grant)| fence.has_cut_off(grant))
            && (snapshot.detector.hears(host, snapshot.now)
                || snapshot.state.grants_on(host).next().is_none())
        {
            self.event(EventKind::HostUnfenced, format!("{host} is no longer being fenced"));
            return None;
        }
        Some(fence)
    }

    fn collect_attempts(&mut self, fence: &mut Fence) {
        let now = self.snapshot.now;
        let host = self.host;
        self.case.running.take_if(|(serial, ended)| {
            ended.is_some() && fence.attempts.iter().all(|a| a.serial != *serial)
        });
        for attempt in std::mem::take(&mut fence.attempts) {
            let first_seen = *self.case.attempts_seen.entry(attempt.serial).or_insert(now);
            let method = self.snapshot.fence_methods(host).get(attempt.method);
            let mine = attempt.term == self.snapshot.state.term && self.case.running.is_none();
            if let Some(decided) = self.case.decided.take_if(|_| mine) {
                let Some(method) = method.filter(|_| now.since(decided) < LAUNCH_WITHIN) else {
                    continue;
                };
                self.case.running = Some((attempt.serial, None));
                self.case.devices = method.devices().to_vec();
                self.case.said_off = None;
                self.switch(Some(attempt.serial), decided, method.devices());
            }
            let agents = describe(&FenceMethod::All { all: self.case.devices.clone() });
            match self.case.running.clone().filter(|(serial, _)| *serial == attempt.serial) {
                Some((_, Some(Ok(kind)))) => {
                    if fence.proof.is_none() && !self.weigh(fence, &attempt, kind) {
                        fence.attempts.push(attempt);
                    }
                }
                Some((_, Some(Err(failure)))) => {
                    fence.failures += 1;
                    let methods = self.snapshot.power_methods(host).len().max(1) as u32;
                    if fence.failures.is_multiple_of(methods) {
                        self.case.retry_at = now + RETRY;
                    }
                    // Report only the first round of failures, or repeats would flood the event
                    // log.
                    if fence.failures <= methods {
                        let said = failure
                            .stderr
                            .trim()
                            .lines()
                            .last()
                            .map(|line| format!(": {line}"))
                            .unwrap_or_default();
                        self.event(
                            EventKind::HostFenceFailed,
                            format!(
                                "{host} could not be fenced by {agents}: {}{said}",
                                failure.summary
                            ),
                        );
                    }
                    fence.last_failure = Some(failure);
                }
                // Another leader runs this attempt, so it counts as over only when its time is up.
                None if self.turn.reached(first_seen + with_drift(attempt.within.0)) => {}
                Some((_, None)) | None => fence.attempts.push(attempt),
            }
        }
        self.case.attempts_seen.retain(|serial, _| {
            self.snapshot
                .state
                .fences
                .get(host)
                .is_some_and(|stored| stored.attempts.iter().any(|a| a.serial == *serial))
        });
    }

    /// Handles this leader's attempt whose agents reported success. Returns whether it is over.
    fn weigh(&mut self, fence: &mut Fence, attempt: &Attempt, kind: FenceKind) -> bool {
        let Snapshot { state, detector, now, .. } = self.snapshot;
        let host = self.host;
        let method = FenceMethod::All { all: self.case.devices.clone() };
        let agents = describe(&method);
        if kind == FenceKind::Path {
            let text = format!(
                "{host} is cut off from its storage by {agents}, and keeps its addresses; \
                 it takes no work until it reboots"
            );
            self.event(EventKind::HostFenced, text);
            fence.cut_by.push(agents);
            return true;
        } else if self.snapshot.distrust(host, &method).is_some() {
            return true;
        } else if self.ran_on(fence) {
            return self.record_lie(method.devices(), false);
        }
        // A lost host is silent already. Any other must fall silent before the "off" is believed.
        if detector.hears_boot(host, fence.boot.as_ref(), now) {
            let heard = detector.heard(host).unwrap_or(now);
            self.turn.reached(heard + state.specs.cluster.fail_after() / 2);
            return false;
        }
        let text = if kind == FenceKind::PoisonPill {
            format!("{host} has reset itself: {agents} left a poison pill, and waited for it")
        } else {
            format!("{host} is off: {agents} confirmed it")
        };
        self.event(EventKind::HostFenced, text);
        fence.proof = Some(OffProof::Device { method: attempt.method, agents, kind });
        // A host that owes a recovery report stays off: it could boot into the old incarnation.
        fence.switch_on = state.specs.cluster.after_fence == AfterFence::PowerOn
            && !state.unaccounted.contains(host)
            && kind == FenceKind::Power;
        true
    }

    /// Whether the boot that was said to be off has run since.
    fn ran_on(&self, fence: &Fence) -> bool {
        let Snapshot { state, detector, .. } = self.snapshot;
        let host = self.host;
        let boot = detector.boot(host);
        let is_covered = |grant: &Grant| grant.epoch <= fence.through && Some(&grant.boot) == boot;
        self.case.said_off.is_some_and(|since| detector.ran_after(host, boot, since))
            && (boot == fence.boot.as_ref()
                || state.grants_on(host).any(|(_, grant)| is_covered(grant)))
    }

    /// Records that the host survived a reported "off". Returns false if it cannot be written now.
    fn record_lie(&mut self, devices: &[FenceDevice], was_believed: bool) -> bool {
        let host = self.host;
        let key = Key::Member(self.host.clone());
        let Some(member) = self.snapshot.state.host(host).filter(|_| !self.txn.has(&key)) else {
            return false;
        };
        let mut member = member.clone();
        let boot = self.snapshot.detector.boot(host).cloned();
        for device in devices.iter().filter(|device| device.kind() > FenceKind::Path) {
            let lie = DeviceFault::Lied { boot: boot.clone() };
            member.device_faults.insert(device.id(), lie);
        }
        if was_believed {
            member.survived_fence = boot;
        }
        self.txn.put(key, Record::Member(member));
        self.event(
            EventKind::HostNotOff,
            format!("{host} was said to be off, but never rebooted: check its fencing"),
        );
        true
    }

    /// Withdraws a proof because its host has been heard since.
    fn void(&mut self, fence: Fence) -> Fence {
        let method = match &fence.proof {
            Some(OffProof::Device { method, .. }) => {
                self.snapshot.fence_methods(self.host).get(*method)
            }
            _ => None,
        };
        if self.record_lie(method.map_or(&[], FenceMethod::devices), true) {
            Fence { proof: None, switch_on: false, ..fence }
        } else {
            fence
        }
    }

    /// Whether the method could leave a cut path open. The `off` of `fence_scsi` registers the key
    /// of the host that runs it, be that this leader, or the lost host while it led.
    fn could_reopen(&self, method: &FenceMethod) -> bool {
        let mut attempts = self.snapshot.state.fences.values().flat_map(|fence| &fence.attempts);
        method.devices().iter().any(FenceDevice::is_opened_by_its_host)
            && (self.snapshot.is_cut_off(self.me)
                || (method.kind() == Some(FenceKind::Path)
                    && attempts.any(|attempt| attempt.executor == *self.host)))
    }

    fn attempt(&mut self, fence: &mut Fence, needs_power_off: bool) {
        let mut methods = self.snapshot.methods_for(self.host, needs_power_off);
        methods.retain(|index| !self.could_reopen(&self.snapshot.fence_methods(self.host)[*index]));
        // Whether another attempt is needed is known only once a successful one is stored.
        let busy = matches!(self.case.running, Some((_, None | Some(Ok(_)))));
        // A leader does not cut its own power: it resigns, and its successor does.
        if busy
            || methods.is_empty()
            || self.host == self.me
            || !self.turn.reached(self.case.retry_at)
        {
            return;
        }
        let method = methods[fence.failures as usize % methods.len()];
        let longest = self.snapshot.fence_methods(self.host)[method]
            .devices()
            .iter()
            .map(FenceDevice::timeout)
            .max();
        let within = Span(longest.unwrap_or_default() + LAUNCH_WITHIN);
        let serial = self.txn.next_serial();
        let executor = self.me.clone();
        let term = self.snapshot.state.term;
        fence.attempts.push(Attempt { serial, executor, term, method, within });
        self.case.decided.get_or_insert(self.snapshot.now);
    }

    /// Switches the host off if `attempt` is given, and on otherwise.
    fn switch(&mut self, attempt: Option<Serial>, decided: Moment, devices: &[FenceDevice]) {
        let secrets =
            self.snapshot.state.specs.reveal(devices.iter().flat_map(FenceDevice::secrets));
        let power = if attempt.is_some() { Power::Off } else { Power::On };
        let task = PowerTask { host: self.host.clone(), power, devices: devices.to_vec(), secrets };
        self.turn.emit(Effect::Switch { attempt, launch_by: decided + LAUNCH_WITHIN, task });
    }

    fn after_proof(&mut self, mut fence: Fence) -> Option<Fence> {
        let Snapshot { state, detector, now, .. } = self.snapshot;
        let host = self.host;
        if self.snapshot.host_state(host) != HostState::Fenced {
            return Some(fence);
        }
        let proved = *self.case.proof_seen.get_or_insert(now);
        self.case.said_off.get_or_insert(now);
        if self.ran_on(&fence) {
            return Some(self.void(fence));
        }
        if !fence.attempts.is_empty()
            || state.grants_on(host).any(|(_, grant)| grant.epoch <= fence.through)
        {
            return Some(fence);
        }
        // A migration may have brought the host a newer grant, which needs a proof of its own.
        if state.grants_on(host).next().is_some() {
            return None;
        }
        // Heartbeats sent before the power went may still arrive for a moment.
        if detector.heard(host) > Some(proved + state.specs.cluster.fail_after() / 2)
            && detector.hears(host, now)
            && detector.boot(host) != fence.boot.as_ref()
        {
            return None;
        }
        let method = match &fence.proof {
            Some(OffProof::Device { method, .. }) if fence.switch_on => {
                self.snapshot.fence_methods(host).get(*method)
            }
            _ => None,
        };
        match (method, self.case.switching_on.clone()) {
            (Some(method), None)
                if self.turn.reached(proved + REST + RETRY * self.case.power_on_failures) =>
            {
                self.case.switching_on = Some(None);
                self.switch(None, now, method.devices());
            }
            (Some(_), Some(Some(Err(why))))
                if why.severity == Severity::Soft && self.case.power_on_failures + 1 < MOST_ONS =>
            {
                self.case.switching_on = None;
                self.case.power_on_failures += 1;
            }
            (Some(_), Some(Some(result))) => {
                fence.switch_on = false;
                match result {
                    Ok(()) => self
                        .event(EventKind::HostSwitchedOn, format!("{host} is switched on again")),
                    Err(why) => self.event(
                        EventKind::HostStaysOff,
                        format!("{host} could not be switched on: {}", why.summary),
                    ),
                }
            }
            _ => {}
        }
        Some(fence)
    }
}

/// What the host's record must say of its paths once this fencing is over, if that differs.
fn paths_after(snapshot: Snapshot<'_>, host: &HostName, fence: &Fence) -> Option<Paths> {
    let before = snapshot.state.host(host)?.paths.as_ref();
    let mut paths = match before {
        Some(paths) => paths.clone(),
        None => Paths::new(fence.boot.clone().filter(|_| !fence.cut_by.is_empty())?),
    };
    if !fence.cut_by.is_empty() {
        paths.no_access = Some(NoAccess::Cut);
    } else if !paths.is_cut() {
        // An attempt that failed may have closed a path. No grant moved on it, so `on` may run again.
        paths.opened.clear();
    }
    (before != Some(&paths)).then_some(paths)
}

/// The record that begins the fencing of the host's current boot.
pub fn open(snapshot: Snapshot<'_>, host: &HostName) -> Fence {
    let boot = snapshot.detector.sessions.get(host).and_then(|session| session.boot.clone());
    let through = snapshot.state.head.epoch;
    Fence {
        boot,
        through,
        attempts: Vec::new(),
        failures: 0,
        last_failure: None,
        proof: None,
        switch_on: false,
        cut_by: Vec::new(),
    }
}
