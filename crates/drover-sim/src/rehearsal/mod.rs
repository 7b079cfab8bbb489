//! Tries faults on a copy of somebody's cluster. `what-if`, `prove` and `drill` all rest on this.
//!
//! The copy is brought up once. Each trial then runs on a clone of it, until nothing more happens.

mod outcome;
mod subject;
mod supposition;
mod what_if;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use drover_core::protocol::Fence;
use drover_model::{
    Error, FenceMethod, HostName, JobState, Operation, Part, ServiceName, Span, Specs, Topology,
};

use crate::machine::{self, Machine};
use crate::oracle::{liveness, overlap};
use crate::simulation::Simulation;
use crate::{Entry, Fault, Scenario, Step, Times, faults, operator};
pub use outcome::{Cause, Impact, Outcome, ProofNeeded, has_local_data};
pub use subject::{OUTSIDE_CONTROLLER, Subject, embody, is_embodied, needs_provisioning};
pub use supposition::{Domain, Supposition, device_name};
pub use what_if::{Forecast, Outlook, what_if};

/// No trial goes on for longer than this in simulated time.
const HORIZON: Duration = Duration::from_secs(3600);
/// A job may be silent this long, as while a batch proves healthy, and still go on.
const JOB_PAUSE: Duration = Duration::from_secs(20);
/// The longest that Drover pauses before it tries something again.
const RETRY_PAUSE: Duration = Duration::from_secs(6);
const LONGEST_DETECTION: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Rehearsal {
    sim: Simulation,
    /// Where each service served before anything was supposed.
    homes: Arc<BTreeMap<ServiceName, BTreeSet<HostName>>>,
    /// The services whose storage is supposed to be lost.
    without_storage: BTreeSet<ServiceName>,
    began: Duration,
    /// How many commands were refused before the faults that are judged.
    earlier_refusals: usize,
}

impl Rehearsal {
    /// Brings up a copy of the cluster, with these changes made to it.
    pub fn new(subject: &Subject, changes: &[Operation]) -> Self {
        let scenario = Scenario::of(BTreeMap::new(), Vec::new());
        let mut sim = Simulation::new(&scenario, subject.records.clone());
        sim.times = Some(Times { is_momentary: true, ..Times::default() }.into());
        if subject.is_of_files {
            // Nobody leads until all hosts have reported, or the first to boot would get the services.
            let lasting = Some(Span(sim.oracle.specs.cluster.fail_after() / 2));
            sim.begin([Step { lasting, ..Step::new(Span::seconds(0), Fault::StoreDown) }]);
        }
        let (homes, without_storage, began) = Default::default();
        let mut rehearsal = Self { sim, homes, without_storage, began, earlier_refusals: 0 };
        rehearsal.settle();
        for change in changes {
            operator::command(&mut rehearsal.sim, change.clone());
            rehearsal.settle();
        }
        if subject.is_provisioned {
            rehearsal.provision();
        }
        rehearsal.let_replicas_be_checked();
        let sim = &mut rehearsal.sim;
        sim.times = Some(subject.times.clone().into());
        sim.store.compact();
        rehearsal.begin_anew();
        rehearsal.sim.report.timeline.clear();
        rehearsal.began = rehearsal.sim.now;
        rehearsal
    }

    /// Only their checks tell that replicas keep up, which no event announces.
    pub fn let_replicas_be_checked(&mut self) {
        let services =
            self.specs().own_services().filter(|spec| spec.topology == Topology::Promotable);
        let resources = services.flat_map(|spec| &spec.resources);
        if let Some(interval) = resources.map(|resource| resource.check.interval.0).max() {
            self.sim.run_for(interval.min(LONGEST_DETECTION) * 3);
        }
    }

    fn provision(&mut self) {
        let services = self.specs().own_services().filter(|spec| needs_provisioning(spec));
        let services: Vec<_> = services.map(|spec| spec.name.clone()).collect();
        if services.is_empty() {
            return;
        }
        let refused = self.refusals().len();
        for service in services {
            operator::command(&mut self.sim, Operation::Provision { service });
        }
        self.settle();
        self.sim.operator.refusals.truncate(refused);
    }

    /// Takes the way that things stand for the one before the faults, and forgets the downtime so far.
    pub fn begin_anew(&mut self) {
        let sim = &mut self.sim;
        sim.oracle.begin(sim.now);
        self.earlier_refusals = sim.operator.refusals.len();
        sim.oracle.take_downtime(&mut sim.report.downtime, sim.now);
        let homes = self.specs().own_services().map(|spec| {
            (spec.name.clone(), self.serving(&spec.name).cloned().collect::<BTreeSet<_>>())
        });
        let homes: Vec<_> = homes.filter(|(_, hosts)| !hosts.is_empty()).collect();
        // A service that has not come back from earlier faults is still judged.
        Arc::make_mut(&mut self.homes).extend(homes);
    }

    pub fn specs(&self) -> &Specs {
        &self.sim.oracle.specs
    }

    pub fn sim(&self) -> &Simulation {
        &self.sim
    }

    /// The services that served before anything was supposed.
    pub fn running(&self) -> impl Iterator<Item = &ServiceName> {
        self.homes.keys()
    }

    /// Where the service served before anything was supposed.
    pub fn homes(&self, service: &ServiceName) -> Vec<&HostName> {
        self.homes.get(service).into_iter().flatten().collect()
    }

    /// The hosts that run some part of the service.
    pub fn runs_on(&self, service: &ServiceName) -> BTreeSet<&HostName> {
        let hosts = [Part::Main, Part::Standby]
            .into_iter()
            .flat_map(|part| overlap::part_on(&self.sim, service, part));
        hosts.map(|host| self.sim.machines[host].name()).collect()
    }

    fn serving(&self, service: &ServiceName) -> impl Iterator<Item = &HostName> {
        overlap::serving(&self.sim, service).map(|host| self.sim.machines[host].name())
    }

    /// Why the commands so far were refused.
    pub fn refusals(&self) -> &[String] {
        &self.sim.operator.refusals
    }

    /// Has these happen together. A fault strikes in the middle of planned work.
    pub fn suppose(&mut self, suppositions: &[Supposition]) -> Result<(), Error> {
        let pause = suppositions.iter().map(|each| each.time_to_get_under_way(&self.sim)).max();
        for supposition in suppositions {
            let at =
                if supposition.is_planned() { Duration::ZERO } else { pause.unwrap_or_default() };
            self.schedule(supposition, at, None)?;
        }
        self.sim.run_for(pause.unwrap_or_default());
        Ok(())
    }

    /// Has this happen after a time, and end again after `lasting`.
    pub fn schedule(
        &mut self,
        supposition: &Supposition,
        at: Duration,
        lasting: Option<Duration>,
    ) -> Result<(), Error> {
        let steps = supposition.steps(&self.sim)?;
        if lasting.is_none() {
            self.without_storage.extend(supposition.lost_storage(&self.sim.oracle.specs).cloned());
        }
        let words = supposition.describe(self.specs());
        if let Some(lasting) = lasting {
            let words = format!("that is over: {words}");
            self.sim.after(at + lasting, |world| world.note("fault", words));
        }
        self.sim.after(at, |world| world.note("fault", words));
        let timed = |step| Step { at: Span(at), lasting: lasting.map(Span), ..step };
        self.sim.begin(steps.into_iter().map(timed));
        Ok(())
    }

    pub fn wait(&mut self, span: Duration) {
        self.sim.run_for(span);
    }

    /// Ends every fault and brings every host back, as the operator would.
    pub fn repair(&mut self) {
        self.sim.note("fault", "all that has failed is repaired".into());
        self.without_storage.clear();
        faults::lift(&mut self.sim, |_| true);
        self.start_hosts();
        // A fence agent that an earlier leader ran keeps its host out until the agent's time is up.
        for _ in 0..HORIZON.div_duration_f64(machine::BOOT_TIME) as u32 {
            if self.sim.store.fences().all(|(_, fence)| fence.attempts.is_empty()) {
                break;
            }
            self.start_hosts();
        }
        self.start_hosts();
    }

    fn start_hosts(&mut self) {
        for host in self.sim.hosts() {
            machine::start_daemon(&mut self.sim, host);
            if crate::paths::needs_reboot(&self.sim, host) {
                machine::power_off(&mut self.sim, host);
            }
            if !self.sim.machines[host].member.is_lost() {
                machine::power_on(&mut self.sim, host);
            }
        }
        self.sim.run_for(machine::BOOT_TIME);
    }

    /// Lets time pass until nothing more would happen.
    pub fn settle(&mut self) {
        let began = self.sim.now;
        let step = (self.specs().cluster.fail_after() / 3).max(Duration::from_millis(200));
        let mut last_work = began;
        while self.sim.now - began < HORIZON && !self.sim.finished {
            let entries = self.sim.report.timeline.len();
            let before = self.sim.now;
            self.sim.run_for(step);
            if self.sim.now == before {
                // The last host is off, so nothing is left to happen.
                return;
            } else if self.sim.report.timeline.len() > entries || self.is_busy() {
                last_work = self.sim.now;
            } else if self.sim.now - last_work >= self.patience() {
                return;
            }
        }
    }

    fn down(&self) -> impl Iterator<Item = &ServiceName> {
        self.sim.oracle.down().filter(|service| self.homes.contains_key(*service))
    }

    /// Whether something is under way whose end may matter. What fails over and over is not.
    fn is_busy(&self) -> bool {
        let sim = &self.sim;
        let is_any_down = self.down().next().is_some();
        let is_fenced = |(host, fence): (&HostName, &Fence)| {
            let methods = self
                .specs()
                .hosts
                .get(host)
                .map_or(0, |spec| spec.fence.iter().filter_map(FenceMethod::kind).count());
            let matters = is_any_down || sim.machines[sim.ids[host]].powered;
            matters
                && fence.proof.is_none()
                && !fence.attempts.is_empty()
                && (fence.failures as usize) < methods
        };
        let cluster = liveness::inspect(sim).filter(|cluster| !cluster.is_stale());
        sim.operator.is_waiting()
            || sim.machines.iter().any(Machine::is_making_progress)
            || cluster.is_some_and(|cluster| {
                (is_any_down && cluster.holds_fencing()) || sim.store.fences().any(is_fenced)
            })
    }

    /// How long nothing must have happened for nothing more to be expected.
    fn patience(&self) -> Duration {
        let specs = self.specs();
        let watchdog =
            specs.hosts.values().filter_map(|host| Some(host.watchdog()?.timeout.0)).max();
        let is_disturbed = !self.sim.active.is_empty();
        let cluster = liveness::inspect(&self.sim);
        let has_job = cluster
            .iter()
            .flat_map(|cluster| cluster.jobs())
            .any(|job| job.state == JobState::Running);
        let mut patience = specs.cluster.fail_after() * 4 / 3;
        if is_disturbed && self.sim.machines.iter().any(|machine| machine.has_lease) {
            patience += specs.cluster.lease();
        }
        let down = self.down().filter_map(|service| specs.services.get(service));
        let checks = down.flat_map(|spec| &spec.resources).map(|resource| &resource.check);
        if let Some(detection) = checks.map(|check| check.interval.0 * check.failures.max(1)).max()
        {
            patience +=
                watchdog.unwrap_or_default() * 3 + detection.clamp(RETRY_PAUSE, LONGEST_DETECTION);
        }
        if has_job { patience.max(JOB_PAUSE) } else { patience }
    }

    /// What has happened, with the times counted from the first supposition.
    pub fn timeline(&self) -> Vec<Entry> {
        let since = |entry: &Entry| Entry {
            seconds: ((entry.seconds - self.began.as_millis() as f64 / 1000.0) * 1000.0).round()
                / 1000.0,
            ..entry.clone()
        };
        self.sim.report.timeline.iter().map(since).collect()
    }
}
