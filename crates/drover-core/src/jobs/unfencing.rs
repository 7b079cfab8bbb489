//! Opens each new boot's paths to storage, by a call that runs the `on` of their fence agents.
//!
//! Invariant: no `on` is placed while its host is being fenced, nor for a boot that was cut off.
//! `Snapshot::can_cut` keeps an `off` from beginning while an `on` may run, so the two never race.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use drover_model::{
    Answer, Boot, EventKind, FenceDevice, HostName, HostState, Invocation, Power, PowerTask, Span,
    listed,
};
use serde::{Deserialize, Serialize};

use super::calls::{Calls, Collected};
use crate::commit::TxnBuilder;
use crate::effect::Effect;
use crate::protocol::{Key, Member, Moment, NoAccess, Paths, Phase, Record, Turn};
use crate::snapshot::{Snapshot, UNFENCING_CALLS};

/// The pause after a first failure. It doubles with each, since bad logins can lock an account.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unfencer {
    /// The hosts whose boot, spec or record may have changed, and those that wait for an `on`.
    pub hosts: BTreeSet<HostName>,
    retries: BTreeMap<HostName, Retry>,
}

/// When to repeat an `on` that failed. Another boot or other devices are tried at once.
#[derive(Clone, Serialize, Deserialize)]
struct Retry {
    boot: Boot,
    devices: Vec<FenceDevice>,
    pause: Duration,
    at: Moment,
}

impl Unfencer {
    pub fn advance(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        calls: &mut Calls,
    ) {
        let is_busy = |txn: &TxnBuilder<'_>, host: &HostName| {
            txn.is_full()
                || txn.has(&Key::Member(host.clone()))
                || txn.has(&Key::Fence(host.clone()))
        };
        for (key, _) in snapshot.state.calls_under(UNFENCING_CALLS) {
            if let Some((host, boot)) = subject_of(key)
                && !is_busy(txn, &host)
                && let Collected::Over(call, answer) = calls.collect(turn, snapshot, txn, key)
                && let Some(task) = &call.invocation.unfence
            {
                self.conclude(snapshot, txn, boot, task, answer);
                self.hosts.insert(host);
            }
        }
        for host in std::mem::take(&mut self.hosts) {
            if is_busy(txn, &host) || self.attend_to(turn, snapshot, txn, &host) {
                self.hosts.insert(host);
            }
        }
    }

    /// Places the host's next `on` if one is due. Returns whether the host still waits for one.
    fn attend_to(
        &mut self,
        turn: &mut Turn<Effect>,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        host: &HostName,
    ) -> bool {
        let (Some(member), Some(boot)) = (snapshot.state.host(host), snapshot.detector.boot(host))
        else {
            self.retries.remove(host);
            return false;
        };
        if snapshot.host_state(host) != HostState::Up || snapshot.is_cut_off(host) {
            return false;
        } else if snapshot.is_being_unfenced(host) {
            return true;
        }
        let Some(first) = snapshot.unopened(host).next() else {
            self.retries.remove(host);
            // The spec may have dropped the devices that failed, or all of them.
            let paths =
                member.paths.clone().filter(|_| snapshot.path_devices(host).next().is_some());
            store(txn, member, paths.map(|paths| Paths { no_access: None, ..paths }));
            return false;
        };
        let is_local = first.is_opened_by_its_host();
        let devices = snapshot.unopened(host);
        let mut devices: Vec<_> =
            devices.filter(|device| device.is_opened_by_its_host() == is_local).cloned().collect();
        devices.sort_by_key(FenceDevice::id);
        devices.dedup_by_key(|device| device.id());
        turn.reached(snapshot.now + snapshot.state.specs.cluster.fail_after() / 5);
        let retry = self.retries.get(host);
        let retry = retry.filter(|retry| retry.boot == *boot && retry.devices == devices);
        if retry.is_none_or(|retry| turn.reached(retry.at)) && !may_run_a_stray(snapshot, host) {
            let executor = if is_local { host } else { &snapshot.detector.me };
            let key = format!("{UNFENCING_CALLS}{host}/{boot}");
            Calls::place(snapshot, txn, key, executor, invocation(snapshot, host, devices));
        }
        true
    }

    /// Records how an `on` has ended.
    fn conclude(
        &mut self,
        snapshot: Snapshot<'_>,
        txn: &mut TxnBuilder<'_>,
        boot: Boot,
        task: &PowerTask,
        answer: Answer,
    ) {
        let host = &task.host;
        let Some(member) = snapshot.state.host(host) else { return };
        let known = member.paths.clone().filter(|paths| paths.boot == boot);
        let mut paths = known.unwrap_or_else(|| Paths::new(boot.clone()));
        let agents = listed(task.devices.iter().map(FenceDevice::name));
        match answer {
            _ if paths.is_cut() => return,
            Answer::Missed | Answer::Unknown => return,
            Answer::Passed(_) => {
                paths.opened.extend(task.devices.iter().map(FenceDevice::id));
                let text = format!("{host} is unfenced by {agents}");
                txn.host_event(EventKind::HostPathOpened, host, text);
            }
            Answer::Failed(failure) => {
                let why = failure.with_last_line();
                if paths.no_access.is_none() {
                    let text = format!("{host} could not be unfenced, and takes no work: {why}");
                    txn.host_event(EventKind::HostPathFailed, host, text);
                }
                paths.no_access = Some(NoAccess::Failed(why));
                let earlier = self.retries.get(host).filter(|retry| retry.boot == boot);
                let longest = LONGEST_PAUSE.min(snapshot.state.specs.cluster.retry_after());
                let pause = earlier.map_or(FIRST_PAUSE, |retry| retry.pause * 2).min(longest);
                let devices = task.devices.clone();
                self.retries
                    .insert(host.clone(), Retry { boot, devices, pause, at: snapshot.now + pause });
            }
        }
        store(txn, member, Some(paths));
    }
}

fn store(txn: &mut TxnBuilder<'_>, member: &Member, paths: Option<Paths>) {
    if paths != member.paths {
        let key = Key::Member(member.peer.name.clone());
        txn.put(key, Record::Member(Member { paths, ..member.clone() }));
    }
}

/// The host and the boot that a call's key names.
fn subject_of(key: &str) -> Option<(HostName, Boot)> {
    let (host, boot) = key.strip_prefix(UNFENCING_CALLS)?.split_once('/')?;
    Some((host.parse().ok()?, boot.parse().ok()?))
}

/// Whether the host may run a copy whose grant has moved on. A restored store may have forgotten
/// that the host was cut off for that copy.
fn may_run_a_stray(snapshot: Snapshot<'_>, host: &HostName) -> bool {
    let state = snapshot.state;
    let grants = || state.grants_on(host).map(|(_, grant)| grant);
    let granted: BTreeSet<_> = grants().map(|grant| grant.epoch).collect();
    let session = snapshot.detector.sessions.get(host);
    let mut observations = session.into_iter().flat_map(|session| session.observations.iter());
    state.unaccounted.contains(host)
        || (!state.unaccounted.is_empty() && grants().any(|grant| grant.is_exclusive()))
        || observations.any(|(epoch, seen)| {
            let is_probe = matches!(seen.phase, Phase::Found | Phase::Running | Phase::Absent);
            !(granted.contains(epoch) || is_probe || seen.phase == Phase::Stopped)
        })
}

fn invocation(snapshot: Snapshot<'_>, host: &HostName, devices: Vec<FenceDevice>) -> Invocation {
    let timeout = Span(devices.iter().map(FenceDevice::timeout).max().unwrap_or_default());
    let secrets = snapshot.state.specs.reveal(devices.iter().flat_map(FenceDevice::secrets));
    let task = PowerTask { host: host.clone(), power: Power::On, devices, secrets };
    let (command, env, input, host_task) = Default::default();
    Invocation { command, env, input, timeout, host_task, unfence: Some(task.into()) }
}
