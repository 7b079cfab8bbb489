//! The writes and events that one decision calls for.

use drover_model::{
    Action, Ask, EventKind, Fault, Freeze, HostName, HostState, InstanceId, Notice, OnFailure,
    Part, Resource, ResourceRole, Scope, Serial, Service, State, Step, Takeover, Topology, word,
};

use super::context::ServiceContext;
use super::decide::{Act, Decision};
use super::probe::ProbeResult;
use super::provision::{self, Provisioning, provisioned_by};
use super::{election, endpoints, freeze, pinning, primary, start, strict};
use crate::commit::TxnBuilder;
use crate::protocol::{
    Disruption, Goal, Grant, HostFailure, Instance, Observation, Phase, Probe, Proof, Reason,
    ResolvedSpec, ServiceState, Wanted,
};
use crate::snapshot::Snapshot;

pub struct Change<'a, 'd> {
    pub snapshot: Snapshot<'a>,
    pub context: &'a ServiceContext<'a>,
    pub id: &'a InstanceId,
    pub txn: &'a mut TxnBuilder<'d>,
    pub service_state: &'a mut ServiceState,
    /// The notices to send to the service's replicas.
    pub notices: &'a mut Vec<(Serial, Notice)>,
    /// Set when a grant is found to be outdated.
    pub lags: &'a mut bool,
}

impl Change<'_, '_> {
    fn event<'h>(
        &mut self,
        kind: EventKind,
        host: impl Into<Option<&'h HostName>>,
        text: impl std::fmt::Display,
    ) {
        let several =
            |spec: &Service| spec.topology != Topology::Failover || spec.replicas.is_some();
        let service = &self.id.service;
        let subject = match self.id.part {
            Part::Primary => format!("the primary of {service}"),
            Part::Standby => format!("the standby of {service}"),
            _ if self.context.spec.is_some_and(several) => {
                service.instance(self.id.number).to_string()
            }
            _ => service.to_string(),
        };
        self.txn.event(kind, host.into(), vec![service.clone()], format!("{subject} {text}"));
    }

    /// Applies the decision. Returns the instance record to store, or `None` to remove it.
    pub fn carry_out(
        &mut self,
        instance: &Instance,
        Decision { act, reason }: Decision,
    ) -> Option<Instance> {
        let held_up = match reason {
            Reason::Cordon { .. } => false,
            Reason::AwaitsLease(..) => true,
            _ => matches!(reason.state(), State::Blocked | State::Failed),
        };
        let mut next = Instance {
            told: held_up.then(|| reason.to_string()),
            refused: instance
                .refused
                .clone()
                .filter(|_| act == Act::Place || reason.state() == State::Stopping),
            resume: instance.resume && self.context.wanted,
            failed_from: instance.failed_from.clone().filter(|_| self.context.wanted),
            retrying: instance.retrying && self.context.wanted,
            announced: instance
                .announced
                .clone()
                .filter(|_| matches!(reason, Reason::Notifying(_))),
            ..instance.clone()
        };
        if held_up && next.told != instance.told {
            let kind = match reason.state() {
                State::Blocked => EventKind::ServiceBlocked,
                State::Failed => EventKind::ServiceFailed,
                _ => EventKind::ServiceRecovering,
            };
            let state = word(&reason.state());
            let host = instance.grant.as_ref().map(|grant| &grant.host);
            self.event(kind, host, format!("is {state}: {reason}"));
        }
        match (act, reason, next.grant.take()) {
            (Act::Remove, ..) => return None,
            (Act::Reclaim, Reason::Stopping(host, why), _) => {
                self.event(
                    EventKind::ServiceStopping,
                    &host,
                    format!("is stopping on {host}: {why}"),
                );
                next.grant = next.released.take().map(|grant| grant.stopped(why));
                next.resume = self.context.wanted;
            }
            (Act::Depose, reason, Some(grant)) => {
                self.event(
                    EventKind::ServiceRecovering,
                    &grant.host,
                    format!("is recovering: {reason}"),
                );
                self.service_state.elections.deposed = true;
                next.grant = Some(grant.stopped("it was deposed while its host was lost"));
            }
            (Act::Unassign, ..) => next.assigned_host = None,
            (Act::Grant(host), ..) => {
                let clears_away =
                    start::reason_to_clear_away(self.context, self.id, instance, &host);
                let only_clears = clears_away.is_some();
                let grant = self.grant(&host, clears_away);
                next = Instance {
                    grant,
                    assigned_host: next.assigned_host.filter(|_| only_clears).or(Some(host)),
                    failed_from: next.failed_from,
                    retrying: next.retrying,
                    failed_runs: next.failed_runs,
                    earlier_hosts: next.earlier_hosts,
                    ..Instance::default()
                }
            }
            (act, Reason::Stopping(_, why), Some(grant)) if act.stops() => {
                let state = self.snapshot.state;
                let is_visited =
                    || {
                        state.jobs.running().flat_map(|job| &job.steps).any(
                            |step| matches!(step, Step::Readmit { host } if *host == grant.host),
                        )
                    };
                next.resume = self.context.wanted
                    && (!state.is_leaving(&grant.host)
                        || state.cordon(&grant.host).is_some()
                        || is_visited());
                if self.snapshot.exhaustion(self.id, &grant).is_some() {
                    next.failed_from.get_or_insert(grant.host.clone());
                }
                next.resume |=
                    self.context.wanted && next.assigned_host.as_ref() != Some(&grant.host);
                next.grant = Some(self.stop(act, why, grant, next.assigned_host.as_ref()));
                next.refused = None;
            }
            (Act::Release, Reason::Released(_, proof), Some(grant)) => {
                if grant.up
                    && !matches!(proof, Proof::Reported | Proof::StoppedLocally | Proof::Done)
                {
                    next.failed_from.get_or_insert(grant.host.clone());
                }
                next.retrying |= matches!(proof, Proof::GaveUp(_)) && grant.provisioning.is_none();
                let is_planned = matches!(proof, Proof::Reported | Proof::StoppedLocally)
                    && next.failed_from.is_none();
                let is_hearsay =
                    matches!(proof, Proof::Power(_) | Proof::PoisonPill(_) | Proof::Operator(_));
                if self.id.part == Part::Main {
                    next.note_earlier_host(&grant.host);
                }
                next.grant = self.release(&grant, proof);
                next.released = (is_hearsay && grant.is_exclusive() && next.grant.is_none())
                    .then(|| Box::new(grant.clone()));
                next.assigned_host
                    .take_if(|host| *host == grant.host && self.id.part == Part::Primary);
                next.resume &= next.grant.is_none();
                if is_planned && next.grant.is_none() {
                    self.stay_with_last_copy(&grant, &mut next);
                }
            }
            (act, reason, mut grant) => {
                if let Act::Announce(notice) = act {
                    next.announced = Some((self.tell(notice.clone()), notice));
                }
                grant.iter_mut().for_each(|grant| self.refresh(grant, &reason));
                grant.iter().for_each(|grant| self.follow_runs(grant, &mut next));
                next.retrying &= !grant.as_ref().is_some_and(Grant::serves);
                if let Some(Grant { host, .. }) = grant.as_ref().filter(|grant| grant.serves())
                    && let Some(from) = next.failed_from.take().filter(|from| from != host)
                {
                    self.event(
                        EventKind::ServiceFailover,
                        host,
                        format!("has failed over from {from} to {host}"),
                    );
                }
                next.grant = grant;
            }
        }
        next.released.take_if(|grant| !self.snapshot.state.fences.contains_key(&grant.host));
        self.keep_revision(instance, &mut next);
        if let (Part::Main, Some(spec), Some(grant)) =
            (self.id.part, self.context.spec, &mut next.grant)
        {
            strict::note_runs(self.snapshot, spec, grant);
        }
        Some(next)
    }

    /// After a planned stop, keeps the instance off the hosts that its last copy did not reach.
    fn stay_with_last_copy(&mut self, grant: &Grant, next: &mut Instance) {
        let (Some(seen), Some(spec)) =
            (self.snapshot.seen(&grant.host, grant.epoch), self.context.spec_for(self.id, next))
        else {
            return;
        };
        let primary = self.id.part == Part::Primary;
        for (host, fault) in &seen.uncopied {
            if self
                .service_state
                .host_failures
                .get(host)
                .is_none_or(|mark| mark.primary || !primary)
            {
                let mark = HostFailure::new(grant.epoch, fault.clone(), primary);
                let mark = HostFailure { missed_copy_of: Some(self.id.clone()), ..mark };
                self.service_state.host_failures.insert(host.clone(), mark);
            }
        }
        let is_cut_off =
            next.assigned_host.as_ref().is_some_and(|host| seen.uncopied.contains_key(host));
        if is_cut_off && (primary || self.snapshot.keeps(self.id, spec, &grant.host)) {
            next.assigned_host = Some(grant.host.clone());
        }
    }

    /// Stores each scheduled run that fails, so that no restart or move hides it.
    fn follow_runs(&mut self, grant: &Grant, next: &mut Instance) {
        let host = &grant.host;
        let resources = &grant.resolved.resources;
        next.failed_runs.retain(|name, _| {
            resources
                .iter()
                .any(|resource| resource.name == *name && resource.driver.is_scheduled())
        });
        let runs = self.snapshot.seen(host, grant.epoch).into_iter().flat_map(|seen| &seen.runs);
        for (name, verdict) in runs {
            match (verdict, next.failed_runs.contains_key(name)) {
                (Ok(()), true) => {
                    next.failed_runs.remove(name);
                    let text = format!("has run {name} on {host}, and this time it worked");
                    self.event(EventKind::ServiceRunWorked, host, text);
                }
                (Err(failure), false) => {
                    next.failed_runs.insert(name.clone(), (host.clone(), failure.clone()));
                    let why =
                        Reason::RunFailed(name.clone(), host.clone(), failure.summary.clone());
                    self.event(EventKind::ServiceRunFailed, host, format!("is degraded: {why}"));
                }
                (Ok(()), false) | (Err(_), true) => {}
            }
        }
    }

    fn tell(&mut self, notice: Notice) -> Serial {
        let serial = self.txn.next_serial();
        self.notices.push((serial, notice));
        serial
    }

    fn tell_done(&mut self, host: &HostName, started: bool) {
        if let Some(notice) = primary::notice(self.context, self.id, host, started, true) {
            self.tell(notice);
        }
    }

    /// With `clears_away`, the grant only stops a doubtful copy, for that reason.
    fn grant(&mut self, host: &HostName, clears_away: Option<String>) -> Option<Grant> {
        let snapshot = self.snapshot;
        let context = self.context;
        let boot = snapshot.detector.sessions.get(host)?.boot.clone()?;
        let replica = snapshot
            .state
            .grant_at(context.name, Part::Main, host)
            .filter(|_| self.id.part == Part::Primary);
        let mut grant = Grant::new(host.clone(), boot, self.txn.next_epoch());
        grant.replica = replica.map_or(0, |(id, _)| id.number);
        let actor = grant.actor(self.id);
        let epoch = grant.epoch;
        grant.resolved = snapshot.resolved(&snapshot.state.specs, context.spec?, &actor, host);
        grant.directives.provision = provision::to_provision(context, &actor, host);
        if context.commanded
            && self.id.part == Part::Main
            && snapshot.state.is_being_inspected(context.name)
        {
            grant.directives.keeps_failed_start = true;
        }
        let earlier = pinning::hold_back(context, self.id, &mut grant);
        if grant.resolved.resources.iter().flat_map(Resource::endpoints_used).next().is_some() {
            grant.directives.endpoints =
                endpoints::for_templates(snapshot, &grant.resolved.resources);
        }
        let (kind, text) =
            match (self.id.part, provision::provisioning(context), context.probe_result(self.id)) {
                (Part::Provisioning, Provisioning::Due { action, resources, .. }, _) => {
                    // An exclusive grant keeps instances from starting on shared storage while it
                    // is destroyed.
                    let is_exclusive = *action == Action::Unprovision
                        && provisioned_by(resources.iter()).values().any(|value| *value);
                    let resources = resources.clone();
                    let takeover = is_exclusive.then_some(Takeover::Fence);
                    grant.provisioning = Some(*action);
                    grant.directives = Default::default();
                    grant.resolved = ResolvedSpec {
                        resources: resources.into(),
                        takeover,
                        ..ResolvedSpec::default()
                    };
                    self.forget_provisions(*action, host);
                    (EventKind::ServiceProvisioning, format!("is being {action}ed on {host}"))
                }
                (Part::Primary, ..) => {
                    self.service_state.replication.forced = None;
                    if let Some(spec) = context.spec.filter(|_| context.has_positions()) {
                        let elections = &mut self.service_state.elections;
                        election::record(context, spec, &grant, elections, self.txn);
                    }
                    (
                        EventKind::ServicePromoting,
                        format!("is being promoted on {host} under epoch {epoch}"),
                    )
                }
                (_, _, ProbeResult::Found(_)) => {
                    let is_watched = matches!(self.service_state.probe, Probe::Watching(_));
                    if is_watched {
                        self.service_state.wanted = Wanted::Running;
                    }
                    if clears_away.is_some() {
                        grant.directives.provision.clear();
                    }
                    let is_stopped = !context.wanted && !is_watched;
                    if let Some(why) =
                        clears_away.or(is_stopped.then(|| Reason::Stopped.to_string()))
                    {
                        grant.stop(why);
                    }
                    // A copy found running is already provisioned. A failed probe proves nothing.
                    let is_whole = start::is_running_on(context, self.id, host);
                    let running = || {
                        grant.resolved.resources.iter().filter(|resource| {
                            is_whole && resource.exists_outside() && resource.provisions().is_some()
                        })
                    };
                    running()
                        .for_each(|resource| _ = grant.directives.provision.remove(&resource.name));
                    self.note_provisions(actor.number, host, running());
                    if context.probe_results.len() == 1 {
                        self.service_state.probe = Probe::Done;
                    }

                    (
                        EventKind::ServiceAdopted,
                        format!("was found on {host}, and is adopted under epoch {epoch}"),
                    )
                }
                _ => (
                    EventKind::ServiceGranted,
                    format!("is starting on {host} under epoch {epoch}"),
                ),
            };
        if !grant.directives.provision.is_empty() || grant.provisioning.is_some() {
            self.service_state
                .provisioned_on
                .entry(actor.number)
                .or_default()
                .entry(host.clone())
                .or_default();
        }
        if let (Part::Main, Probe::Watching(_)) = (self.id.part, self.service_state.probe) {
            self.service_state.probe = Probe::Done;
        }
        if let Some(original) = &context.spec?.original_name {
            grant.directives.original_name = Some(original.clone());
        }
        let with = earlier.map(|number| format!(", with revision {number}"));
        self.event(kind, host, text + &with.unwrap_or_default());
        Some(grant)
    }

    fn note_provisions<'r>(
        &mut self,
        number: u32,
        host: &HostName,
        resources: impl Iterator<Item = &'r Resource>,
    ) {
        let done = provisioned_by(resources);
        if !done.is_empty() {
            self.service_state
                .provisioned_on
                .entry(number)
                .or_default()
                .entry(host.clone())
                .or_default()
                .extend(done);
        }
    }

    /// Forgets what was provisioned as soon as unprovisioning begins, because the data is unusable
    /// even if that run fails.
    fn forget_provisions(&mut self, action: Action, host: &HostName) {
        let done = self
            .service_state
            .provisioned_on
            .get_mut(&self.id.number)
            .and_then(|hosts| hosts.get_mut(host));
        if action == Action::Unprovision {
            done.into_iter().for_each(|done| done.clear());
            self.service_state.mirrors.clear();
        }
    }

    fn stop(
        &mut self,
        act: Act,
        why: String,
        mut grant: Grant,
        assigned_host: Option<&HostName>,
    ) -> Grant {
        let snapshot = self.snapshot;
        let host = grant.host.clone();
        self.event(EventKind::ServiceStopping, &host, format!("is stopping on {host}: {why}"));
        if act == Act::Replace && self.service_state.probe == Probe::Done {
            self.service_state.probe = Probe::Due;
        }
        let is_leaving =
            self.id.part == Part::Primary || assigned_host.is_some_and(|next| *next != host);
        let policy = self
            .context
            .spec
            .filter(|_| is_leaving && snapshot.exhaustion(self.id, &grant).is_some());
        match policy.map(|spec| spec.on_failure).unwrap_or_default() {
            OnFailure::Failover => {}
            OnFailure::Freeze => {
                let why = format!("{} failed there", self.id.service);
                let freeze = Freeze { who: "on_failure".into(), why, until: None };
                self.txn.host_event(EventKind::HostFrozen, &host, format!("{host} is {freeze}"));
                freeze::freeze(&Scope::Host(host.clone()), freeze, self.txn);
            }
            // A reset is skipped if it would cost the cluster its quorum.
            _ if !snapshot.can_spare(&host) => {}
            policy => {
                let text = format!(
                    "{host} is told to {}, as {} failed there",
                    word(&policy),
                    self.id.service
                );
                self.txn.host_event(EventKind::HostResetting, &host, text);
                grant.directives.reset = snapshot
                    .state
                    .specs
                    .cluster
                    .command_for(policy)
                    .map(|command| (grant.boot.clone(), command.clone()));
            }
        }
        grant.directives.drain = endpoints::drain(self.context, self.id, &grant);
        grant.directives.migrate_to = assigned_host.filter(|_| act == Act::Migrate).cloned();
        grant.stopped(why)
    }

    /// Records the release of a grant. After a migration, returns the grant for the target host.
    fn release(&mut self, grant: &Grant, proof: Proof) -> Option<Grant> {
        let host = &grant.host;
        let seen = self.snapshot.seen(&grant.host, grant.epoch);
        match (grant.provisioning, &proof) {
            (Some(action), Proof::Done) => self.event(
                EventKind::ServiceProvisioningDone,
                host,
                format!("is {action}ed on {host}"),
            ),
            (Some(action), _) => self.event(
                EventKind::ServiceProvisioningFailed,
                host,
                format!("is not {action}ed on {host}: {proof}"),
            ),
            (None, _) => self.event(
                EventKind::ServiceReleased,
                host,
                format!("is no longer on {host}: {proof}"),
            ),
        }
        if self.service_state.elections.latest == grant.epoch {
            self.service_state.elections.demoted_at =
                seen.and_then(|seen| seen.copy.as_ref()?.demoted_at);
        }
        let failed_stop =
            seen.and_then(|seen| seen.fault.clone()).filter(|fault| fault.action.is_stop());
        match proof {
            Proof::Done if grant.provisioning == Some(Action::Provision) => {
                self.note_provisions(self.id.number, host, grant.resolved.resources.iter())
            }
            Proof::Done => {
                self.service_state.provisioned_on.entry(self.id.number).or_default().remove(host);
                self.service_state.provisioned_on.retain(|_, hosts| !hosts.is_empty());
            }
            // A failed check is charged to the replica, which may be the only current copy.
            Proof::GaveUp(Fault { action: Action::Check, .. }) if self.id.part == Part::Primary => {
            }
            Proof::GaveUp(_)
                if grant.epoch <= self.service_state.cleared
                    && !grant.up
                    && failed_stop.is_none() => {}
            // A host that is shutting down refuses starts, which says nothing about its next boot.
            Proof::GaveUp(_)
                if self
                    .snapshot
                    .state
                    .host(host)
                    .is_some_and(|member| member.leaving.is_some()) => {}
            Proof::GaveUp(fault) => self.mark(grant, fault),
            Proof::StoppedLocally => self.service_state.take_down(Wanted::Stopped),
            _ => failed_stop.into_iter().for_each(|fault| self.mark(grant, *fault)),
        }
        self.tell_done(host, false);
        let target = grant.directives.migrate_to.as_ref()?;
        Some(self.hand_over(grant, target, seen))
    }

    fn mark(&mut self, grant: &Grant, fault: Fault) {
        let primary = self.id.part == Part::Primary;
        if self
            .service_state
            .host_failures
            .get(&grant.host)
            .is_none_or(|mark| mark.primary || !primary)
        {
            self.service_state
                .host_failures
                .insert(grant.host.clone(), HostFailure::new(grant.epoch, fault, primary));
        }
    }

    /// Passes the grant to the target of a migration, which may run the instance whatever the
    /// outcome. The new epoch lets the target stop that copy, and voids earlier proofs and leases.
    fn hand_over(
        &mut self,
        source: &Grant,
        target: &HostName,
        seen: Option<&Observation>,
    ) -> Grant {
        let snapshot = self.snapshot;
        let context = self.context;
        let boot = snapshot.detector.sessions.get(target).and_then(|session| session.boot.clone());
        let mut grant =
            Grant::new(target.clone(), boot.unwrap_or(source.boot.clone()), self.txn.next_epoch());
        let spec = context.spec.filter(|spec| !snapshot.is_outdated(spec, self.id, source));
        let can_go_on = spec.is_some()
            && snapshot.host_state(target) == HostState::Up
            && snapshot.no_access(target).is_none();
        grant.resolved = match spec
            .map(|spec| snapshot.resolved(&snapshot.state.specs, spec, self.id, target))
        {
            // The migrated instance still runs with the configs and secrets it had on the source.
            Some(resolved) => ResolvedSpec { inputs: source.resolved.inputs.clone(), ..resolved },
            None => ResolvedSpec { lease: None, ..source.resolved.clone() },
        };
        grant.lease_unconfirmed = grant.resolved.lease.is_some();
        grant.directives.original_name = source.directives.original_name.clone();
        grant.directives.migrated_from =
            seen.filter(|seen| seen.migrated).map(|_| source.host.clone());
        if !can_go_on {
            grant.stop("a migration may have left it there");
        }
        let how = if grant.directives.migrated_from.is_some() {
            "has migrated to"
        } else {
            "did not migrate live, and passes to"
        };
        self.event(
            EventKind::ServiceGranted,
            target,
            format!("{how} {target} under epoch {}", grant.epoch),
        );
        grant
    }

    /// Applies spec changes that need no restart, and turns the agent's report into events.
    fn refresh(&mut self, grant: &mut Grant, reason: &Reason) {
        let snapshot = self.snapshot;
        let host = grant.host.clone();
        let seen = snapshot
            .seen(&host, grant.epoch)
            .filter(|_| snapshot.host_state(&host) == HostState::Up);
        let Some(seen) = seen.filter(|_| grant.provisioning.is_none()) else { return };
        self.follow_specs(grant);
        self.follow_endpoints(grant);
        grant.lease_unconfirmed &= seen.guarded != grant.resolved.lease;
        grant.directives.requests.retain(|(serial, _)| *serial > seen.served);

        let up =
            seen.phase == Phase::Up && (grant.up || snapshot.unreached_primary(grant).is_none());
        let exhaustion =
            snapshot.exhaustion(self.id, grant).filter(|_| seen.exhausted && !grant.is_stopping());
        match (&seen.fault, exhaustion) {
            (Some(fault), _) if seen.restarts > grant.restarts => {
                self.event(
                    EventKind::ServiceRestarting,
                    &host,
                    format!("is restarting on {host}: {fault}"),
                );
                grant.up = false;
            }
            (_, Some(fault)) if !self.service_state.host_failures.contains_key(&host) => {
                self.event(
                    EventKind::ServiceFailing,
                    &host,
                    format!("is out of restarts on {host}: {fault}"),
                );
                let epoch = self.txn.next_epoch();
                self.mark(&Grant { epoch, ..grant.clone() }, fault.clone());
            }
            (Some(_), _) if grant.up && matches!(reason, Reason::Failing(_)) => {
                self.event(
                    EventKind::ServiceFailing,
                    &host,
                    format!("is failing on {host}: {reason}"),
                );
            }
            _ => {}
        }
        if up && !grant.up {
            self.event(EventKind::ServiceUp, &host, format!("is up on {host}"));
            self.tell_done(&host, true);
            // Clear the failures that no longer hold: the instance copies to its peers again, and
            // has recovered in place on this host.
            self.service_state.host_failures.retain(|marked, mark| {
                let has_recovered = *marked == host
                    && mark.epoch > grant.epoch
                    && self.id.part == Part::Main
                    && !mark.primary;
                !has_recovered && mark.missed_copy_of.as_ref() != Some(self.id)
            });
            if self.id.part == Part::Primary {
                self.service_state.replication = primary::replication_under(self.context, grant);
            }
            let provision = std::mem::take(&mut grant.directives.provision);
            let done = grant
                .resolved
                .resources
                .iter()
                .filter(|resource| provision.contains(&resource.name));
            self.note_provisions(grant.actor(self.id).number, &host, done);
            if self.id.part == Part::Main
                && self.context.spec.is_some_and(|spec| spec.clear_when_up)
            {
                self.service_state
                    .host_failures
                    .retain(|_, mark| mark.fault.action != Action::Start);
            }
        }
        // A stop has its own events, and needs no write of its own here.
        if seen.phase != Phase::Stopping {
            grant.up = up;
        }
        grant.restarts = seen.restarts;
    }

    /// Has the resources whose templates would now come out otherwise reload.
    fn follow_endpoints(&mut self, grant: &mut Grant) {
        let resources = grant.resolved.resources.clone();
        let due = endpoints::for_templates(self.snapshot, &resources);
        if due == grant.directives.endpoints
            || grant.is_stopping()
            || !self.snapshot.state.may_act_on(self.id, Some(&grant.host))
        {
            return;
        }
        let before = std::mem::replace(&mut grant.directives.endpoints, due.clone());
        let is_own = |resource: &&Resource| {
            self.id.part != Part::Primary || resource.role == ResourceRole::Primary
        };
        for resource in resources.iter().filter(is_own) {
            if resource.endpoints_used().any(|service| before.get(service) != due.get(service)) {
                grant.ask(self.txn.next_serial(), Ask::Reload(resource.name.clone()));
            }
        }
    }

    fn follow_specs(&mut self, grant: &mut Grant) {
        let snapshot = self.snapshot;
        let host = grant.host.clone();
        let Some(spec) = self.context.spec else { return };
        let mut due = snapshot.resolved(&snapshot.state.specs, spec, &grant.actor(self.id), &host);
        let is_its_turn = grant.goal == Goal::Reload || self.id.part == Part::Standby;
        if grant.goal == Goal::Reload {
            grant.goal = Goal::Run;
        }
        let mut reloads = match grant.resolved.disruption(&due) {
            _ if due.takeover.is_some() != grant.is_exclusive() => return,
            Disruption::Reload(some)
                if some.is_empty()
                    || (is_its_turn && snapshot.state.may_act_on(self.id, Some(&host))) =>
            {
                some
            }
            _ => {
                *self.lags = true;
                due.resources = grant.resolved.resources.clone();
                due.inputs = grant.resolved.inputs.clone();
                Vec::new()
            }
        };
        // The replica's grant reloads the promotable resource, so the primary's must not.
        reloads.retain(|name| {
            self.id.part != Part::Primary
                || due.resources.iter().any(|resource| {
                    resource.name == *name && resource.role == ResourceRole::Primary
                })
        });
        for resource in reloads.into_iter().filter(|_| !grant.is_stopping()).collect::<Vec<_>>() {
            self.event(
                EventKind::ServiceReloading,
                &host,
                format!("is reloading {resource} on {host}"),
            );
            grant.ask(self.txn.next_serial(), Ask::Reload(resource));
        }
        match (&mut due.lease, &grant.resolved.lease) {
            (Some(due), Some(held))
                if (due.length, &due.watchdog) == (held.length, &held.watchdog) =>
            {
                due.serial = held.serial
            }
            (Some(due), _) => {
                due.serial = self.txn.next_serial();
                grant.lease_unconfirmed = true;
            }
            (None, _) => {}
        }
        grant.resolved = due;
    }
}
