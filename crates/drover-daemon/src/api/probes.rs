//! While this host leads, it asks each fence device now and then whether it would answer.
//!
//! Many devices take one session at a time. So no two probes go to one address at once, and all
//! give way to real fencing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_core::{FailedProbes, Inspector};
use drover_model::{FenceDevice, HostName, Power, PowerTask, Specs};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::App;
use crate::power::{self, Purpose};

const TICK: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(100);
/// A new leader may be about to fence the last one.
const CALM_FIRST: Duration = Duration::from_secs(3);
/// Not sooner, as a wrong password that is tried often gets its account locked.
const RETRY: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 8;

struct Probe {
    /// It has one device. A change to that or to its secrets makes a new probe.
    task: PowerTask,
    last: Option<Instant>,
    failure: Option<String>,
}

type Probes = BTreeMap<HostName, Vec<Probe>>;
/// Each gives its host, its place among that host's probes, and its failure.
type Running = JoinSet<(HostName, usize, Option<String>)>;

impl App {
    pub async fn keep_probing_fences(self: Arc<Self>) {
        let (mut probes, mut calm_since, me) = (Probes::new(), Instant::now(), &self.host.peer.id);
        while self.host.role.votes() {
            let me = me.clone();
            let look = move |cluster: &Inspector<'_>| {
                let leads = cluster.leader().is_some_and(|leader| leader.id == me);
                leads.then(|| (cluster.to_probe(), cluster.needs_fence_devices()))
            };
            let mut running = Running::new();
            match self.inspected(look).await.ok().flatten().flatten() {
                Some(((specs, up), false)) if calm_since.elapsed() > CALM_FIRST => {
                    probes = follow(&specs, up, probes);
                    running = launch(&probes, specs.cluster.fence_probe());
                }
                Some((_, false)) => {}
                Some((_, true)) => calm_since = Instant::now(),
                None => (probes, calm_since) = (Probes::new(), Instant::now()),
            }
            let pause = if running.is_empty() { TICK } else { Duration::ZERO };
            self.see_through(running, &mut probes).await;
            self.failed_probes.send_replace(failures(&probes));
            sleep(pause).await;
        }
    }

    async fn see_through(&self, mut running: Running, probes: &mut Probes) {
        loop {
            match timeout(GLANCE, running.join_next()).await {
                Ok(Some(Ok((host, index, failure)))) => {
                    if let Some(probe) = probes.get_mut(&host).and_then(|its| its.get_mut(index)) {
                        (probe.last, probe.failure) = (Some(Instant::now()), failure);
                    }
                }
                Err(_)
                    if self.inspected(|it| it.needs_fence_devices()).await == Ok(Some(false)) => {}
                // Dropping a probe kills its agent.
                _ => return,
            }
        }
    }
}

/// The probes of these hosts, with what is known of each that is unchanged.
fn follow(specs: &Specs, mut hosts: Vec<HostName>, mut before: Probes) -> Probes {
    hosts.retain(|_| !specs.cluster.fence_probe().is_zero());
    let of_host = |host: HostName| {
        let mut known = before.remove(&host).unwrap_or_default();
        let probe = |device: &FenceDevice| {
            let (devices, secrets) = (vec![device.clone()], specs.reveal(device.secrets()));
            let task = PowerTask { host: host.clone(), power: Power::On, devices, secrets };
            let same = known.iter().position(|it| it.task == task);
            same.map_or(Probe { task, last: None, failure: None }, |index| known.swap_remove(index))
        };
        let methods = specs.hosts.get(&host).into_iter().flat_map(|spec| &spec.fence);
        let probes = methods.flat_map(|method| method.devices()).map(probe).collect();
        (host, probes)
    };
    hosts.into_iter().map(of_host).collect()
}

fn launch(probes: &Probes, every: Duration) -> Running {
    let (mut running, mut busy) = (Running::new(), Vec::new());
    let mut all: Vec<_> = probes.values().flat_map(|its| its.iter().enumerate()).collect();
    // The longest wait first, so that slow devices starve no others.
    all.sort_by_key(|(_, probe)| probe.last);
    for (index, Probe { task, last, failure }) in all {
        let (device, pause) =
            (&task.devices[0], if failure.is_some() { every.min(RETRY) } else { every });
        let address = ["ip", "ipaddr"].into_iter().find_map(|key| device.params.get(key));
        if running.len() < AT_ONCE
            && last.is_none_or(|last| last.elapsed() >= pause)
            && (address.is_none() || !busy.contains(&address))
            && drover_host::is_installed(&device.agent)
        {
            busy.push(address);
            let task = task.clone();
            running.spawn(async move {
                let failure = power::run(Purpose::Probe, &task).await.err();
                (task.host, index, failure.map(|it| it.with_last_line()))
            });
        }
    }
    running
}

fn failures(probes: &Probes) -> FailedProbes {
    let mut failed = FailedProbes::new();
    for Probe { task, failure, .. } in probes.values().flatten() {
        if let Some(why) = failure {
            failed
                .entry(task.host.clone())
                .or_default()
                .push((task.devices[0].clone(), why.clone()));
        }
    }
    failed
}
