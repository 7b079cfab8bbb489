//! Carries out a script's steps, and keeps the faults that last.

use drover_core::protocol::{Key, Record};
use drover_core::{Down, Effect, Input, Up};
use drover_model::{Action, Part, ResourceName, ServiceName, listed};
use jiff::SignedDuration;

use crate::oracle::Excuse;
use crate::simulation::{Id, Simulation};
use crate::{Cue, Fault, Step, Target};

pub struct Active {
    serial: u64,
    pub fault: Fault,
    /// `None` stands for every host.
    pub host: Option<Id>,
    pub peer: Option<Id>,
    pub service: Option<ServiceName>,
    pub resource: Option<ResourceName>,
}

impl Active {
    pub fn covers(&self, host: Id) -> bool {
        self.host.is_none_or(|only| only == host)
    }
}

impl Fault {
    pub(crate) fn is_pause(&self) -> bool {
        matches!(self, Self::PauseHost | Self::PauseMachine | Self::PauseDaemon | Self::PauseGuard)
    }
}

/// The hosts that a cue's effect came from and was aimed at.
pub type Cast = (Id, Id);

impl Simulation<'_> {
    pub fn find<T>(&self, host: Id, pick: impl Fn(&Fault) -> Option<T>) -> Option<T> {
        self.active
            .iter()
            .filter(|active| active.covers(host))
            .find_map(|active| pick(&active.fault))
    }

    pub fn has(&self, host: Id, fault: &Fault) -> bool {
        self.active.iter().any(|active| active.covers(host) && active.fault == *fault)
    }

    /// Whether the whole host is paused, or the process that `pause` would pause.
    pub fn is_paused(&self, host: Id, pause: Fault) -> bool {
        let pauses = |fault: &Fault| {
            matches!(fault, Fault::PauseHost | Fault::PauseMachine)
                || (fault.is_pause() && *fault == pause)
        };
        self.active.iter().any(|active| active.host == Some(host) && pauses(&active.fault))
    }

    pub fn take_cued(&mut self, host: Id, effect: &Effect) -> Option<(Step, Cast)> {
        self.armed.first()?;
        let (cue, addressee) = match effect {
            Effect::ToControls(Up::Beat(_)) => (Cue::Beat, None),
            Effect::ToControls(Up::Report(_)) => (Cue::Report, None),
            Effect::ToControls(Up::Votes(_)) => (Cue::Votes, None),
            Effect::ToAgent(agent, Down::Ack(_)) => (Cue::Ack, Some(agent)),
            Effect::ToAgent(agent, _) => (Cue::Orders, Some(agent)),
            Effect::ToGuard(_) => (Cue::Guard, None),
            Effect::Commit(_) => (Cue::Commit, None),
            Effect::Perform(task)
                if matches!(task.action, Action::Start | Action::Promote | Action::Provision) =>
            {
                (Cue::Start, None)
            }
            Effect::Perform(task)
                if task.action.is_stop() || task.action == Action::Unprovision =>
            {
                (Cue::Stop, None)
            }
            Effect::Perform(task) if task.action == Action::MigrateTo => {
                (Cue::Stop, task.around.partner.as_ref())
            }
            Effect::Perform(_) => (Cue::Check, None),
            Effect::Reset(_) => (Cue::Stop, None),
            Effect::Invoke { .. } | Effect::Revoke(_) => (Cue::Invoke, None),
            Effect::Switch { task, .. } => (Cue::Switch, Some(&task.host)),
            Effect::Probe { .. } | Effect::EndProbes => return None,
            Effect::Place { .. } => (Cue::Place, None),
            Effect::Remember { .. } | Effect::Roster(_) => (Cue::Remember, None),
            Effect::Reply { .. } => (Cue::Reply, None),
        };
        let index = self.armed.iter().position(|step| step.when == Some(cue))?;
        if self.armed[index].skip > 0 {
            self.armed[index].skip -= 1;
            return None;
        }
        Some((self.armed.remove(index), (host, addressee.map_or(host, |name| self.ids[name]))))
    }

    pub fn stored_leader(&self) -> Option<Id> {
        if let Record::Leader(name) = self.store.get(&Key::Leader)? {
            self.ids.get(name).copied()
        } else {
            None
        }
    }

    fn resolve(
        &self,
        target: &Target,
        service: Option<&ServiceName>,
        cast: Option<Cast>,
    ) -> Vec<Id> {
        let holds = |host: &Id, part| {
            self.machines[*host].running.keys().any(|(id, _)| {
                id.part == part && service.is_none_or(|service| id.service == *service)
            })
        };
        let one = match target {
            Target::Controls => {
                return self
                    .hosts()
                    .filter(|&host| self.machines[host].member.role.votes())
                    .collect();
            }
            Target::Leader => self.stored_leader(),
            Target::Holder => [Part::Primary, Part::Main]
                .into_iter()
                .find_map(|part| self.hosts().find(|host| holds(host, part))),
            Target::Actor => cast.map(|(actor, _)| actor),
            Target::Addressee => cast.map(|(_, addressee)| addressee),
            Target::Named(name) => self.ids.get(name).copied(),
        };
        one.into_iter().collect()
    }

    pub fn strike(&mut self, step: &Step, cast: Option<Cast>) {
        let [hosts, peers] = [&step.host, &step.peer].map(|target| {
            target.as_ref().map(|target| self.resolve(target, step.service.as_ref(), cast))
        });
        if [&hosts, &peers].into_iter().flatten().any(Vec::is_empty) {
            return;
        }
        *self.report.faults.entry(step.fault.kind()).or_default() += 1;
        self.oracle.begin(self.now);
        self.notice_hold();
        self.notice_stale();
        self.note("fault", self.describe(step, hosts.as_deref(), peers.as_deref()));
        if let Fault::Command(operation) = &step.fault {
            return self.command(operation.clone());
        } else if let Fault::Submit { operation, dry_run, filing } = &step.fault {
            return self.file(operation.clone(), *dry_run, filing.clone());
        } else if let Fault::Steer(steering) = step.fault {
            return self.steer(steering);
        } else if step.fault == Fault::Backup {
            return self.store.back_up();
        } else if step.fault == Fault::Rebalance {
            return self.rebalance();
        }
        let serial = self.next_serial();
        for host in hosts.unwrap_or_else(|| self.hosts().collect()) {
            if self.strike_host(step, host) {
                for peer in peers
                    .as_ref()
                    .map_or(vec![None], |peers| peers.iter().copied().map(Some).collect())
                {
                    self.active.push(Active {
                        serial,
                        fault: step.fault.clone(),
                        host: Some(host),
                        peer,
                        service: step.service.clone(),
                        resource: step.resource.clone(),
                    });
                }
            }
        }
        self.surroundings_changed();
        if let Some(lasting) = step.lasting {
            self.after(lasting.0, move |world| world.lift(|active| active.serial == serial));
        }
    }

    /// Does what happens at once, and says whether anything lasts.
    fn strike_host(&mut self, step: &Step, host: Id) -> bool {
        let (powered, service) = (self.machines[host].powered, step.service.as_ref());
        // A guard that cannot run cannot end a lease.
        if step.fault.is_pause() || step.fault == Fault::KillGuard {
            self.excuse(host, Excuse::Guard, self.oracle.epoch);
        }
        match (&step.fault, service) {
            (Fault::PowerOff | Fault::Destroy, _) => self.power_off(host),
            (Fault::StopDaemon, _) => self.end_daemon(host, true),
            (Fault::PauseDaemon, _) => return self.machines[host].daemon.is_some(),
            (Fault::PauseGuard, _) => return self.machines[host].guard.is_some(),
            (fault, _) if fault.is_pause() => return powered,
            (Fault::PowerOn, _) => self.power_on(host),
            (Fault::KillDaemon, _) => self.end_daemon(host, false),
            (Fault::KillGuard, _) => self.end_guard(host),
            (Fault::StepClock { days }, _) => {
                self.machines[host].clock_step = SignedDuration::from_hours(i64::from(*days) * 24)
            }
            (Fault::Restore, _) => self.restore(host),
            (Fault::CompactWatch, _) => self.compact_watch(host),
            (Fault::CrashService, _) => {
                self.crash_service(host, service, step.resource.as_ref(), false)
            }
            (Fault::StopByHand, _) => self.crash_service(host, service, None, true),
            (Fault::StartByHand, Some(service)) if powered => {
                self.oracle.stopped_in_doubt.insert(service.clone());
                self.start_by_hand(host, service)
            }
            (Fault::StopLocal, Some(service)) => {
                self.oracle.stopped_in_doubt.insert(service.clone());
                self.tell_daemon(
                    host,
                    std::time::Duration::ZERO,
                    Input::StopLocal(service.clone()),
                );
            }
            (Fault::StartByHand | Fault::StopLocal, _) => {}
            (Fault::HandOverAlone, _) => {
                self.tell_daemon(host, std::time::Duration::ZERO, Input::StopAll)
            }
            (Fault::MemoryShort, _) => {
                self.after(std::time::Duration::ZERO, move |world| world.examine(host))
            }
            _ => return true,
        }
        matches!(
            step.fault,
            Fault::PowerOff | Fault::Destroy | Fault::StopDaemon | Fault::MemoryShort
        )
    }

    pub fn lift(&mut self, which: impl Fn(&Active) -> bool) {
        let lifted: Vec<_> = self.active.extract_if(.., |active| which(active)).collect();
        let ended: std::collections::BTreeSet<_> =
            lifted.iter().map(|active| active.fault.kind()).collect();
        if !ended.is_empty() {
            self.note("fault", format!("end of {}", listed(ended).replace(['_', '.'], " ")));
        }
        for (fault, host) in
            lifted.into_iter().filter_map(|active| Some((active.fault, active.host?)))
        {
            match fault {
                Fault::PowerOff | Fault::Destroy => self.power_on(host),
                Fault::StopDaemon => self.on_host(host, std::time::Duration::ZERO, move |world| {
                    world.start_daemon(host)
                }),
                Fault::MemoryShort => self.examine(host),
                fault if fault.is_pause() => {
                    // What waited runs first, and in its old order.
                    std::mem::take(&mut self.machines[host].backlog)
                        .into_iter()
                        .for_each(|happening| self.happen(happening));
                    if self.machines[host].guard.is_none() {
                        self.connect_guard(host);
                    }
                }
                _ => {}
            }
        }
        self.surroundings_changed();
    }

    pub fn surroundings_changed(&mut self) {
        self.oracle.calm_since = self.now;
        self.review_health();
        self.review_service();
        self.refresh_watches();
    }

    fn describe(&self, step: &Step, hosts: Option<&[Id]>, peers: Option<&[Id]>) -> String {
        let names = |ids: &[Id]| listed(ids.iter().map(|&id| self.machines[id].name()));
        let mut text = match &step.fault {
            Fault::Command(drover_model::Operation::Apply { specs }) => {
                format!("apply {}", listed(specs.iter().map(|spec| spec.id())))
            }
            Fault::Submit { operation, dry_run, filing } => {
                let plain = self.describe(
                    &Step::new(step.at, Fault::Command(operation.clone())),
                    None,
                    None,
                );
                let after = filing.after.iter().map(|it| format!(" after job {}", it.job));
                let rest = after.chain(filing.parent.map(|it| format!(" under job {it}")));
                let rest = rest.chain(
                    (filing.priority != 0).then(|| format!(" at priority {}", filing.priority)),
                );
                plain + &rest.chain(dry_run.then(|| " as a dry run".into())).collect::<String>()
            }
            Fault::Destroy => "lasting loss of power".to_owned(),
            Fault::Driver { action, conduct } => {
                format!("{} at each {action}", drover_model::word(conduct))
            }
            Fault::Command(operation) => {
                let mut command = serde_json::json!(operation);
                let fields = command
                    .as_object_mut()
                    .into_iter()
                    .flatten()
                    .filter_map(|(_, fields)| fields.as_object_mut());
                fields.for_each(|fields| fields.retain(|_, value| !value.is_null()));
                command.to_string()
            }
            fault => serde_json::json!(fault).to_string(),
        };
        text = text
            .replace(['{', ':', ',', '_'], " ")
            .replace(['}', '"', '[', ']'], "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        text.extend(step.resource.iter().map(|resource| format!(" of {resource}")));
        text.extend(step.service.iter().map(|service| format!(" of {service}")));
        text.extend(hosts.map(|hosts| format!(" on {}", names(hosts))));
        text.extend(peers.map(|peers| format!(" towards {}", names(peers))));
        text.extend(step.when.map(|cue| format!(", on the cue `{}`", drover_model::word(&cue))));
        text
    }
}
