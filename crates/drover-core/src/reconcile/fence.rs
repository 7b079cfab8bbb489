//! Gets proof about hosts that hold exclusive grants: by power, or by ending their leases.
//!
//! Invariant: no fence agent runs before its attempt is stored, and the host's record stays, which
//! keeps work off the host, until every attempt has ended or run out of time.
//!
//! Invariant: an "off" is proof only once its host is silent, and only while that boot stays so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    AfterFence, Epoch, Failure, FenceDevice, FenceKind, FenceMethod, HostName, HostState,
    InstanceId, Power, PowerTask, Severity, Span, Step, listed,
};

use super::context::Situation;
use super::decide;
use super::decide::Act;
use crate::commit::Draft;
use crate::effect::Effect;
use crate::protocol::{
    Attempt, DeviceFault, Fence, Grant, Key, Member, Moment, OffProof, Record, Revocation, Turn,
    with_drift,
};
use crate::snapshot::{World, describe};

/// An attempt that cannot be launched this soon after it was decided is dropped.
const LAUNCH_WITHIN: Duration = Duration::from_secs(5);
/// The pause after every method has failed.
const RETRY: Duration = Duration::from_secs(5);
/// The time that a host stays off before it is switched on again.
const REST: Duration = Duration::from_secs(2);
/// Tries to switch a host on. Much later, someone may have their hands in it.
const MOST_ONS: u32 = 12;

#[derive(Default)]
pub struct Fencer {
    cases: BTreeMap<HostName, Case>,
}

/// This leader's own knowledge of one host's fence.
#[derive(Default)]
struct Case {
    decided: Option<Moment>,
    /// When each attempt was first seen.
    attempts_seen: BTreeMap<Epoch, Moment>,
    /// The attempt that this leader runs, and its result once it has one.
    running: Option<(Epoch, Option<Result<FenceKind, Failure>>)>,
    /// The devices that the attempt switches. The spec may change under it.
    devices: Vec<FenceDevice>,
    /// When the host was said to be off, or when this leader first knew of that.
    said_off: Option<Moment>,
    retry_at: Moment,
    proof_seen: Option<Moment>,
    switching_on: Option<Option<Result<(), Failure>>>,
    failed_ons: u32,
}

impl Fencer {
    pub fn switched(
        &mut self,
        now: Moment,
        host: &HostName,
        attempt: Option<Epoch>,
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

    /// Whether a heartbeat from the host may contradict an "off".
    pub fn awaits(&self, host: &HostName) -> bool {
        self.cases.get(host).is_some_and(|case| case.said_off.is_some())
    }

    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        world: World<'_>,
        me: &HostName,
        draft: &mut Draft<'_>,
    ) {
        let (view, hearing) = (world.view, world.hearing);
        let asks = view.jobs.running().filter_map(|job| match job.step()? {
            Step::Fence { host, .. } => Some((host, job.who.as_str())),
            _ => None,
        });
        let asked: BTreeMap<&HostName, &str> = asks.collect();
        let hosts = hearing.lost.iter().chain(&hearing.stuck).chain(view.fences.keys());
        let hosts: BTreeSet<&HostName> = hosts.chain(asked.keys().copied()).collect();
        self.cases
            .retain(|host, case| hosts.contains(host) || matches!(case.running, Some((_, None))));
        for host in hosts {
            if draft.is_full() {
                return;
            }
            let case = self.cases.entry(host.clone()).or_default();
            let mut procedure = Procedure { turn, world, me, host, draft, case };
            procedure.revoke_leases();
            let (before, after) =
                (view.fences.get(host), procedure.fence(asked.get(host).copied()));
            if before != after.as_ref() {
                draft.write(Key::Fence(host.clone()), after.map(Record::Fence));
            }
        }
    }
}

struct Procedure<'a, 'd> {
    turn: &'a mut Turn<Effect>,
    world: World<'a>,
    me: &'a HostName,
    host: &'a HostName,
    draft: &'a mut Draft<'d>,
    case: &'a mut Case,
}

impl Procedure<'_, '_> {
    fn event(&mut self, kind: &str, text: String) {
        self.draft.host_event(kind, self.host, text);
    }

    /// Waits until the leases have run out anyway, so a host that returns sooner loses nothing.
    fn revoke_leases(&mut self) {
        let (World { view, hearing, .. }, host) = (self.world, self.host);
        let Some(member) = view.host(host) else { return };
        let revoked = member.revocation.map(|revocation| revocation.through).unwrap_or_default();
        let leases = || {
            view.grants_on(host)
                .filter_map(|(id, grant)| Some((id, grant.epoch, grant.lease()?.length)))
        };
        let needed = leases().any(|(id, epoch, _)| epoch > revoked && view.may_act_on(id, None));
        let Some(length) = leases().map(|(.., length)| length).max() else { return };
        let lost = hearing.lost.contains(host)
            && !hearing.held.contains(host)
            && !view.unaccounted.contains(host);
        let free = !self.draft.has(&Key::Member(host.clone()));
        if lost && needed && free && self.turn.reached(hearing.silent_since(host) + length.0) {
            let revocation = Some(Revocation { through: self.draft.head.epoch, length });
            self.draft.put(
                Key::Member(host.clone()),
                Record::Member(Member { revocation, ..member.clone() }),
            );
            self.event(
                "host.revoked",
                format!("{host} has not renewed its leases for {length}; they are revoked"),
            );
        }
    }

    /// The host's fence record as it should now be.
    fn fence(&mut self, asker: Option<&str>) -> Option<Fence> {
        let (world, host) = (self.world, self.host);
        let decide = |id: &InstanceId| {
            decide::decide(&Situation::of(world, &id.service), id, &world.view.instances[id])
        };
        let granted = world.view.grants_on(host).map(|(id, _)| id);
        let unproved: Vec<_> = granted.filter(|id| decide(id).act == Act::Fence).collect();
        let needing: Vec<_> = unproved.iter().map(|id| &id.service).collect();
        let wanted = !needing.is_empty() || (asker.is_some() && world.can_spare(host));
        let mut fence = match world.view.fences.get(host) {
            // The host may have come and gone since, unknown to this incarnation.
            Some(fence) if fence.through < world.view.head.incarnation => return None,
            Some(fence) => fence.clone(),
            None if wanted => {
                let why = match asker {
                    Some(who) => format!("as {who} asked"),
                    None if world.hearing.hears(host, world.now) => {
                        format!("as it cannot stop {}", listed(&needing))
                    }
                    None => format!("as it may still run {}", listed(&needing)),
                };
                self.event("host.fencing", format!("{host} is being fenced, {why}"));
                *self.case = Case { decided: self.case.decided, ..Case::default() };
                open(world, host)
            }
            None => return None,
        };
        // A leader that never heard the host knows its boot from the store.
        let granted_boot = world.view.grants_on(host).next().map(|(_, grant)| grant.boot.clone());
        fence.boot = fence.boot.or(granted_boot);
        if fence.proof.is_none() && self.case.proof_seen.take().is_some() {
            (self.case.said_off, self.case.switching_on, self.case.failed_ons) = (None, None, 0);
        }
        self.collect_attempts(&mut fence);
        if fence.proof.is_none() && self.case.running.is_none() {
            self.case.said_off = None;
        }
        if fence.proof.is_some() {
            return self.after_proof(fence);
        } else if wanted {
            let is_address = |id: &&InstanceId| {
                world.view.instances[*id].grant.as_ref().is_some_and(Grant::holds_address)
            };
            self.attempt(&mut fence, asker.is_none() && unproved.iter().all(is_address));
        } else if fence.attempts.is_empty()
            && !world.view.grants_on(host).any(|(_, grant)| fence.has_cut_off(grant))
            && (world.hearing.hears(host, world.now) || world.view.grants_on(host).next().is_none())
        {
            self.event("host.unfenced", format!("{host} is no longer being fenced"));
            return None;
        }
        Some(fence)
    }

    fn collect_attempts(&mut self, fence: &mut Fence) {
        let (now, host) = (self.world.now, self.host);
        self.case.running.take_if(|(serial, ended)| {
            ended.is_some() && fence.attempts.iter().all(|a| a.serial != *serial)
        });
        for attempt in std::mem::take(&mut fence.attempts) {
            let first_seen = *self.case.attempts_seen.entry(attempt.serial).or_insert(now);
            let method = self.world.fence_methods(host).get(attempt.method);
            let mine = attempt.term == self.world.view.term && self.case.running.is_none();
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
                    let methods = self.world.power_methods(host).len().max(1) as u32;
                    if fence.failures.is_multiple_of(methods) {
                        self.case.retry_at = now + RETRY;
                    }
                    // The same failure, over and over, would push the story out of the events.
                    if fence.failures <= methods {
                        let said = failure
                            .stderr
                            .trim()
                            .lines()
                            .last()
                            .map(|line| format!(": {line}"))
                            .unwrap_or_default();
                        self.event(
                            "host.fence_failed",
                            format!(
                                "{host} could not be fenced by {agents}: {}{said}",
                                failure.summary
                            ),
                        );
                    }
                    fence.last_failure = Some(failure);
                }
                // Another leader's attempt, whose end only time can tell.
                None if self.turn.reached(first_seen + with_drift(attempt.within.0)) => {}
                Some((_, None)) | None => fence.attempts.push(attempt),
            }
        }
        self.case.attempts_seen.retain(|serial, _| {
            self.world
                .view
                .fences
                .get(host)
                .is_some_and(|stored| stored.attempts.iter().any(|a| a.serial == *serial))
        });
    }

    /// Deals with this leader's attempt that has worked. Gives whether that attempt is over.
    fn weigh(&mut self, fence: &mut Fence, attempt: &Attempt, kind: FenceKind) -> bool {
        let (World { view, hearing, now, .. }, host) = (self.world, self.host);
        let method = FenceMethod::All { all: self.case.devices.clone() };
        let agents = describe(&method);
        if kind == FenceKind::Path {
            let text = format!(
                "{host} is cut off from its storage by {agents}, and keeps its addresses; \
                 reboot it, then run the agent's `on` yourself"
            );
            self.event("host.fenced", text);
            fence.cut_by.push(agents);
            return true;
        } else if self.world.distrust(host, &method).is_some() {
            return true;
        } else if self.ran_on(fence) {
            return self.record_lie(method.devices(), false);
        }
        // A lost host is silent already. Any other has yet to show that it has stopped.
        if hearing.hears_boot(host, fence.boot.as_ref(), now) {
            let heard = hearing.heard(host).unwrap_or(now);
            self.turn.reached(heard + view.specs.cluster.fail_after() / 2);
            return false;
        }
        self.event("host.fenced", format!("{host} is off: {agents} confirmed it"));
        fence.proof = Some(OffProof::Power { method: attempt.method, agents });
        // It could wake up in an incarnation that is over.
        fence.switch_on = view.specs.cluster.after_fence == AfterFence::PowerOn
            && !view.unaccounted.contains(host)
            && kind == FenceKind::Power;
        true
    }

    /// Whether the boot that was said to be off has run since.
    fn ran_on(&self, fence: &Fence) -> bool {
        let (World { view, hearing, .. }, host) = (self.world, self.host);
        let boot = hearing.boot(host);
        let is_covered = |grant: &Grant| grant.epoch <= fence.through && Some(&grant.boot) == boot;
        self.case.said_off.is_some_and(|since| hearing.ran_after(host, boot, since))
            && (boot == fence.boot.as_ref() || view.grants_on(host).any(|(_, it)| is_covered(it)))
    }

    /// Stores that the host is not off, whatever these devices said. Gives whether it could.
    fn record_lie(&mut self, devices: &[FenceDevice], was_believed: bool) -> bool {
        let (host, key) = (self.host, Key::Member(self.host.clone()));
        let Some(member) = self.world.view.host(host).filter(|_| !self.draft.has(&key)) else {
            return false;
        };
        let mut member = member.clone();
        let boot = self.world.hearing.boot(host).cloned();
        for device in devices.iter().filter(|device| device.kind() > FenceKind::Path) {
            let lie = DeviceFault::Lied { boot: boot.clone() };
            member.device_faults.insert(device.id(), lie);
        }
        if was_believed {
            member.undead = boot;
        }
        self.draft.put(key, Record::Member(member));
        self.event(
            "host.not_off",
            format!("{host} was said to be off, but never rebooted: check its fencing"),
        );
        true
    }

    /// Takes back a proof whose host has been heard since.
    fn void(&mut self, fence: Fence) -> Fence {
        let method = match &fence.proof {
            Some(OffProof::Power { method, .. }) => {
                self.world.fence_methods(self.host).get(*method)
            }
            _ => None,
        };
        if self.record_lie(method.map_or(&[], FenceMethod::devices), true) {
            Fence { proof: None, switch_on: false, ..fence }
        } else {
            fence
        }
    }

    fn attempt(&mut self, fence: &mut Fence, frees_address: bool) {
        let methods = self.world.methods_for(self.host, frees_address);
        // What an attempt that has worked leaves to do shows only once that is stored.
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
        let longest = self.world.fence_methods(self.host)[method]
            .devices()
            .iter()
            .map(FenceDevice::timeout)
            .max();
        let within = Span(longest.unwrap_or_default() + LAUNCH_WITHIN);
        let (serial, executor, term) =
            (self.draft.next_epoch(), self.me.clone(), self.world.view.term);
        fence.attempts.push(Attempt { serial, executor, term, method, within });
        self.case.decided.get_or_insert(self.world.now);
    }

    /// Switches off for an attempt, and on without one.
    fn switch(&mut self, attempt: Option<Epoch>, decided: Moment, devices: &[FenceDevice]) {
        let secrets = self.world.view.specs.reveal(devices.iter().flat_map(FenceDevice::secrets));
        let power = if attempt.is_some() { Power::Off } else { Power::On };
        let task = PowerTask { host: self.host.clone(), power, devices: devices.to_vec(), secrets };
        self.turn.emit(Effect::Switch { attempt, launch_by: decided + LAUNCH_WITHIN, task });
    }

    fn after_proof(&mut self, mut fence: Fence) -> Option<Fence> {
        let (World { view, hearing, now, .. }, host) = (self.world, self.host);
        if self.world.state(host) != HostState::Fenced {
            return Some(fence);
        }
        let proved = *self.case.proof_seen.get_or_insert(now);
        self.case.said_off.get_or_insert(now);
        if self.ran_on(&fence) {
            return Some(self.void(fence));
        }
        if !fence.attempts.is_empty()
            || view.grants_on(host).any(|(_, grant)| grant.epoch <= fence.through)
        {
            return Some(fence);
        }
        // A migration may have reached it since, which takes a proof of its own.
        if view.grants_on(host).next().is_some() {
            return None;
        }
        // Heartbeats sent before the power went may still arrive for a moment.
        if hearing.heard(host) > Some(proved + view.specs.cluster.fail_after() / 2)
            && hearing.hears(host, now)
            && hearing.boot(host) != fence.boot.as_ref()
        {
            return None;
        }
        let method = match &fence.proof {
            Some(OffProof::Power { method, .. }) if fence.switch_on => {
                self.world.fence_methods(host).get(*method)
            }
            _ => None,
        };
        match (method, self.case.switching_on.clone()) {
            (Some(method), None)
                if self.turn.reached(proved + REST + RETRY * self.case.failed_ons) =>
            {
                self.case.switching_on = Some(None);
                self.switch(None, now, method.devices());
            }
            (Some(_), Some(Some(Err(why))))
                if why.severity == Severity::Soft && self.case.failed_ons + 1 < MOST_ONS =>
            {
                (self.case.switching_on, self.case.failed_ons) = (None, self.case.failed_ons + 1);
            }
            (Some(_), Some(Some(result))) => {
                fence.switch_on = false;
                match result {
                    Ok(()) => {
                        self.event("host.switched_on", format!("{host} is switched on again"))
                    }
                    Err(why) => self.event(
                        "host.stays_off",
                        format!("{host} could not be switched on: {}", why.summary),
                    ),
                }
            }
            _ => {}
        }
        Some(fence)
    }
}

/// The record that begins the fencing of the host's current boot.
pub fn open(world: World<'_>, host: &HostName) -> Fence {
    let boot = world.hearing.contacts.get(host).and_then(|contact| contact.boot.clone());
    let through = world.view.head.epoch;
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
