//! Once the faults end, everything that can run does, in a stated time, and then nothing moves.

use std::time::Duration;

use drover_core::Inspector;
use drover_core::protocol::{Key, Record};
use drover_model::{HostState, InstanceStatus, Part, Service, ServiceName, State, Topology};

use super::allows;
use crate::Report;
use crate::simulation::{Id, Simulation};

/// The time allowed for recovery, and the time for which all must then stay put, in `fail_after`s.
const RECOVERY: u32 = 30;
const QUIET: u32 = 2;

impl Simulation<'_> {
    /// Ends every fault but a severed link, and does what an operator would after an incident.
    pub fn heal(&mut self) {
        self.armed.clear();
        self.oracle.commands = self.operator.sent.len();
        self.lift(|active| active.fault != crate::Fault::Sever);
        // A delay is not over until its last message or write has arrived.
        let since = self.now.max(self.last_arrival);
        self.after(since - self.now, move |world| world.await_recovery(since, 0));
    }

    /// `calm` counts the looks in a row that found nothing amiss. One could miss what is in flight.
    fn await_recovery(&mut self, since: Duration, calm: u32) {
        let (fail_after, since) =
            (self.oracle.specs.cluster.fail_after(), since.max(self.oracle.backlog));
        for host in self.hosts() {
            let lying: Vec<_> =
                self.machines[host].running.extract_if(.., |_, running| running.hidden).collect();
            lying.iter().for_each(|((instance, _), _)| self.observe(host, instance));
            self.power_on(host);
            self.on_host(host, fail_after, move |world| world.start_daemon(host));
        }
        match self.unfinished() {
            None if calm < 2 => {
                self.after(fail_after / 2, move |world| world.await_recovery(since, calm + 1))
            }
            None => {
                (self.oracle.settled, self.report.recovery) =
                    (Some(self.now), Some((self.now - since).saturating_sub(fail_after)));
                self.after(fail_after * QUIET, |world| match world.unfinished() {
                    Some(what) => world.violate("nothing moves once all is well", what),
                    None => world.finished = true,
                });
            }
            Some(what) if self.now - since > fail_after * RECOVERY => {
                self.violate("all that can run does", what)
            }
            Some(_) => self.after(fail_after / 2, move |world| world.await_recovery(since, 0)),
        }
    }

    pub fn inspect(&self) -> Option<Inspector<'_>> {
        let mut controls = self.stored_leader().into_iter().chain(self.hosts());
        controls.find_map(|host| {
            self.machines[host].daemon.as_ref()?.mind.inspect(self.machines[host].clock(self.now))
        })
    }

    /// Something that is not yet as it should be.
    fn unfinished(&mut self) -> Option<String> {
        if let Some(what) = self.outlast_bad_version() {
            return Some(what);
        }
        let status =
            self.inspect().filter(|cluster| !cluster.is_stale()).map(|cluster| cluster.status());
        if let Some(command) = status
            .and_then(|status| self.awaited_steering().or_else(|| self.awaited_command(&status)))
        {
            self.command(command.clone());
            return Some(format!("it waits for {command:?}"));
        }
        let Some(cluster) =
            self.inspect().filter(|cluster| !cluster.is_stale() && self.operator.retrying == 0)
        else {
            return Some("there is no leader".into());
        };
        if let Some(id) = self.lost_spec(cluster.specs()) {
            return Some(format!("{id} is not as the stored commands left it"));
        }
        // A standby that has yet to stop looks like one that is up.
        let stopping =
            self.store.records.iter().find_map(|(key, (record, _))| match (key, record) {
                (Key::Instance(id), Record::Instance(its)) => {
                    its.grant.as_ref()?.stop.as_ref().map(|_| id)
                }
                _ => None,
            });
        if let Some(id) = stopping {
            return Some(format!("{id} has not stopped"));
        }
        let (status, specs) = (cluster.status(), &self.oracle.specs);
        let host = self.machines.iter().find(|it| {
            !status.hosts.iter().any(|host| host.name == *it.name() && host.state == HostState::Up)
        });

        let stray = self
            .machines
            .iter()
            .flat_map(|it| it.running.keys())
            .find(|(id, _)| !specs.services.contains_key(&id.service));
        let busy = self.hosts().find(|&host| self.machines[host].is_starting_or_stopping());
        let steady = |service, it: &InstanceStatus| match (it.epoch, &it.host) {
            (Some(_), Some(host)) => {
                it.state == State::Up && self.really_on(service).any(|on| on == self.ids[host])
            }
            // Probes that failed are yet to be repeated.
            _ if it.reason.contains("may be running on each") => self.was_started_by_hand(),
            _ => it.state != State::Failed,
        };
        let unsteady = status
            .services
            .iter()
            .find(|service| !service.instances.iter().all(|it| steady(&service.name, it)));
        (host.map(|host| format!("{} is not up", host.name())))
            .or_else(|| self.leftover())
            .or(stray.map(|(id, _)| format!("{id} runs, but was deleted")))
            .or(busy.map(|host| format!("{} is still at work", self.machines[host].name())))
            .or_else(|| specs.own_services().find_map(|spec| self.amiss(spec)))
            .or_else(|| self.broken_group())
            .or_else(|| self.wrong_books(cluster.specs()))
            .or(unsteady.map(|service| {
                format!("{} is shown as not settled: {}", service.name, service.reason)
            }))
    }

    /// Whether the commands want the service stopped. Some may or may not have taken.
    fn is_stopped(&self, service: &ServiceName) -> bool {
        let stored = || matches!(self.store.get(&Key::Service(service.clone())), Some(Record::Service(intent)) if intent.stopped);
        if self.oracle.stopped_in_doubt.contains(service) {
            stored()
        } else {
            self.oracle.stopped.contains(service)
        }
    }

    pub(super) fn is_wanted(&self, spec: &Service) -> bool {
        let mut parents = spec.parents().filter_map(|after| self.oracle.specs.services.get(after));
        !spec.disabled
            && !self.is_stopped(&spec.name)
            && parents.all(|parent| self.is_wanted(parent))
    }

    pub(super) fn amiss(&self, spec: &Service) -> Option<String> {
        let (specs, name, wanted) = (&self.oracle.specs, &spec.name, self.is_wanted(spec));
        let on: Vec<Id> = self.really_on(name).collect();
        let fits = |host: Id, more: usize, evicting: bool| {
            let (member, count) =
                (&self.machines[host].member, on.iter().filter(|on| **on == host).count() + more);
            let room = |(capacity, need): (&String, &drover_model::Amount)| {
                let tenants = self
                    .oracle
                    .whole
                    .iter()
                    .filter(|(id, on)| *on == host && id.part == Part::Main)
                    .filter_map(|(id, _)| specs.services.get(&id.service));
                // A stopped service keeps its room, wherever that is.
                let resting = specs
                    .services
                    .values()
                    .filter(|other| more > 0 && other.name != *name)
                    .flat_map(|other| {
                        let (up, target) =
                            (self.really_on(&other.name).count(), other.target() as usize);
                        let waits = up == 0 || (up < target && !other.after.is_empty());
                        std::iter::repeat_n(other, if waits { other.per_host() } else { 0 })
                    });
                let used: u64 = tenants
                    .chain(resting)
                    .filter(|tenant| !(more > 0 && evicting && self.yields_to(tenant, spec)))
                    .filter_map(|tenant| tenant.needs.get(capacity))
                    .map(|need| need.0)
                    .sum();
                let total = specs
                    .hosts
                    .get(&member.peer.name)
                    .and_then(|host| host.capacity.get(capacity))
                    .or(member.facts.get(capacity));
                used + need.0 * more as u64 <= total.map_or(0, |total| total.0)
            };
            allows(specs, spec, member)
                && count <= spec.placement.per_host.unwrap_or(1) as usize
                && spec.needs.iter().all(room)
        };
        let target =
            if spec.topology == Topology::Span { usize::MAX } else { spec.target() as usize };
        let startable = spec.after.iter().all(|after| {
            let (parent, mut hosts) =
                (&specs.services[&after.service], self.really_on(&after.service));
            match &after.host {
                Some(host) => hosts.any(|it| self.machines[it].name() == host),
                None if parent.topology == Topology::Promotable => {
                    self.part_on(&parent.name, Part::Primary).next().is_some()
                }
                None => hosts.count() >= parent.minimum() as usize,
            }
        });
        if wanted && self.is_held_at_its_minimum(name) {
            None
        } else if let Some(what) = self.amiss_in_parts(spec, wanted) {
            Some(what)
        } else if on.len() > if wanted { target } else { 0 } {
            Some(format!("{name} has {} instances too many or is stopped", on.len()))
        } else if let Some(host) = on.iter().find(|host| !fits(**host, 0, false)) {
            Some(format!("{name} breaks a placement rule on {}", self.machines[*host].name()))
        } else if on.iter().any(|host| !self.follows(spec, *host))
            && (startable || on.len() == target)
            && spec.topology != Topology::Promotable
            && self.hosts().any(|host| {
                fits(host, 1, false)
                    && self.rules_admit(spec, host)
                    && !self.trades_breaches(spec, host)
            })
        {
            Some(format!("{name} breaks a one-way rule, though another host would keep it"))
        } else {
            let evicting = spec.topology != Topology::Span;
            let room = self.hosts().find(|host| {
                wanted
                    && startable
                    && on.len() < target
                    && self.is_open(spec, *host)
                    && fits(*host, 1, evicting)
                    && self.rules_admit(spec, *host)
            });
            room.map(|host| {
                format!("{name} lacks an instance that {} could run", self.machines[host].name())
            })
        }
    }

    pub fn conclude(mut self) -> Report {
        for (service, since) in std::mem::take(&mut self.oracle.down_since) {
            *self.report.downtime.entry(service).or_default() += self.now - since;
        }
        for (instance, host) in self.oracle.whole.iter().filter(|(id, _)| id.part == Part::Main) {
            self.report
                .hosts
                .entry(instance.service.clone())
                .or_default()
                .push(self.machines[*host].name().clone());
        }
        Report {
            status: self.inspect().map(|cluster| cluster.status()),
            simulated: self.now,
            ..self.report
        }
    }

    /// Samples the one rare state that leaves no event.
    pub fn notice_hold(&mut self) {
        if self.inspect().is_some_and(|cluster| cluster.holds_fencing()) {
            self.reach("most hosts vanish and nobody is fenced");
        }
    }
}
