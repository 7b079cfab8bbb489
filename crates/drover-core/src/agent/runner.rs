//! Carries out one order on this host, one action at a time.
//!
//! Invariant: once `ending` is set nothing starts again, and `Stopped` is reported only when every
//! resource is known to be down. Where the instance goes next is the controller's business.

mod position;
mod replica;

use std::time::Duration;

use drover_model::{
    Action, Ask, Driver, Epoch, Failure, Fault, Outcome, Part, ResourceName, ResourceRole, Serial,
    Severity, Task,
};

use super::pace::Stage;
use crate::effect::{Effect, Ticket};
use crate::protocol::{Ending, Moment, Observation, Order, Persisted, Phase, Turn, Want};
use position::CopyState;
use replica::{Following, LocalPrimary};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A resource that stays up this long has its restarts back.
const STABLE: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Condition {
    #[default]
    Unknown,
    Down,
    /// The resource runs, but no start has succeeded for it.
    Present,
    Up,
    /// The resource must be stopped before it is started again.
    Dirty,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    condition: Condition,
    next_check: Moment,
    up_since: Moment,
    failed_checks: u32,
    restarts_used: u32,
    /// When the resource ran out of restarts.
    given_up: Option<Moment>,
    provisioned: bool,
    /// The resource has had its one try at migrating.
    migration_tried: bool,
    following: Following,
    /// The primary's runner is changing the resource's role, so this one neither starts nor checks
    /// it.
    changing_role: bool,
    /// A change of role began during the action under way, whose failure therefore means nothing.
    overtaken: bool,
}

/// A promotion or demotion that is under way.
#[derive(Clone)]
pub struct RoleChange {
    resource: ResourceName,
    /// The change is a demotion that no failure of the primary caused.
    is_planned_demotion: bool,
}

/// What the agent lets a runner do now.
#[derive(Clone, Copy)]
pub struct Permissions {
    pub may_start: bool,
    /// No check before this, as a freeze may be on its way.
    pub checks_from: Moment,
    pub retry_after: Duration,
    pub local_primary: Option<LocalPrimary>,
}

type NextAction = Option<(usize, Action)>;

#[derive(Clone)]
pub struct Runner {
    pub persisted: Persisted,
    /// The ticket of the memory write that holds this runner's order and ending.
    pub remembered_in: Ticket,
    /// When the runner next wants a turn.
    pub wake: Moment,
    slots: Vec<Slot>,
    busy: NextAction,
    /// The task of that action until it is launched.
    queued: Option<Box<Task>>,
    /// When the action was queued, and then when it was launched.
    busy_since: Moment,
    /// No start, repeated stop or repeated probe before this.
    pause_until: Moment,
    stuck: bool,
    /// The next stop takes the place of one that is under way.
    replaces_stop: bool,
    probed: Option<Phase>,
    /// The request in hand, and how many resources it has been through.
    serving: (Serial, usize),
    /// The last failed primary after which this replica was checked.
    checked_after: Epoch,
    copy: CopyState,
    /// When the drain before an ordered stop ends.
    drained_at: Option<Moment>,
    /// When the first of the latest failed checks began.
    failing_since: Option<Moment>,
}

impl Runner {
    pub fn new(kept: Persisted) -> Self {
        let slots = vec![Slot::following(kept.follows); kept.order.resources.len()];
        let (pause_until, serving) = Default::default();
        Self {
            persisted: kept,
            remembered_in: 0,
            wake: Moment::default(),
            slots,
            busy: None,
            queued: None,
            busy_since: Moment::default(),
            pause_until,
            stuck: false,
            replaces_stop: false,
            probed: None,
            serving,
            checked_after: Epoch::default(),
            copy: CopyState::default(),
            drained_at: None,
            failing_since: None,
        }
    }

    pub fn is_probe(&self) -> bool {
        self.persisted.order.want == Want::Probe
    }

    fn is_provisioning(&self) -> bool {
        matches!(self.persisted.order.want, Want::Provisioning(..))
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.busy, Some((_, Action::Start | Action::Provision | Action::MigrateFrom)))
    }

    /// Whether all is up and nothing but time or news of its own can give the runner work. A leased
    /// runner is never idle, nor is one that acts in concert with a primary.
    pub fn is_idle(&self) -> bool {
        let Persisted { order, ending, was_up, .. } = &self.persisted;
        (*was_up || (self.slots.is_empty() && !self.is_probe()))
            && ending.is_none()
            && self.busy.is_none()
            && self.all(Condition::Up)
            && order.lease.is_none()
            && order.peers.is_none()
            && order.instance.part != Part::Primary
    }

    pub fn action(&self) -> Option<(Action, Stage)> {
        let stage = if self.queued.is_some() { Stage::QueuedSince } else { Stage::RunningSince };
        self.busy.map(|(_, action)| (action, stage(self.busy_since)))
    }

    /// Whether a delay would prolong an outage, outlast a lease, or hold up a change of primary.
    pub fn is_urgent(&self) -> bool {
        let Persisted { order, ending, fault, .. } = &self.persisted;
        order.urgent
            || fault.is_some()
            || order.instance.part == Part::Primary
            || (ending.is_some() && order.lease.is_some())
    }

    pub fn launch(&mut self, turn: &mut Turn<Effect>) {
        self.busy_since = turn.now;
        self.queued.take().into_iter().for_each(|task| turn.emit(Effect::Perform(task)));
    }

    /// Whether the runner has ended, with nothing left running and no action under way.
    pub fn is_over(&self) -> bool {
        let down = self.is_probe() || self.is_provisioning() || self.all(Condition::Down);
        self.persisted.ending.is_some() && self.busy.is_none() && down
    }

    pub fn end(&mut self, ending: Ending) {
        if self.persisted.ending.is_none() {
            self.persisted.ending = Some(ending);
            self.remembered_in = Ticket::MAX;
            self.pause_until = Moment::default();
        }
    }

    /// Ends the runner because its lease ran out, which leaves no time for a migration.
    pub fn lapse(&mut self) {
        self.end(Ending::LeaseLapsed);
        self.drained_at = Some(Moment::default());
        self.slots.iter_mut().for_each(|slot| slot.migration_tried = true);
        if let Some((index, _)) = self.busy.take_if(|(_, action)| *action == Action::MigrateTo) {
            self.slots[index].condition = Condition::Dirty;
        }
    }

    /// Takes a newer form of the order. If it changes a stuck or running stop, that is retried now.
    pub fn follow(&mut self, order: Order) {
        let is_mended = |index: usize| {
            let old = &self.persisted.order.resources[index];
            let new = &order.resources[index];
            old.timeout.stop != new.timeout.stop
                || old.commands != new.commands
                || (matches!(old.driver, Driver::Script(_) | Driver::Process(_) | Driver::Ocf(_))
                    && old.driver != new.driver)
        };
        if self.stuck && (0..self.slots.len()).any(is_mended) {
            self.pause_until = Moment::default();
        }
        if self
            .busy
            .take_if(|(index, action)| *action == Action::Stop && is_mended(*index))
            .is_some()
        {
            self.replaces_stop = true;
        }
        // A primary's check is what puts its quorum in force.
        let quorum = |order: &Order| order.replication().map(|order| order.quorum.clone());
        if order.instance.part == Part::Primary && quorum(&order) != quorum(&self.persisted.order) {
            self.check_now();
        }
        self.persisted.order = order.into();
    }

    pub fn check_now(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.next_check = Moment::default());
    }

    pub fn role_change(&self) -> Option<RoleChange> {
        let (index, action) =
            self.busy.filter(|(index, _)| self.persisted.order.promotes(*index))?;
        matches!(action, Action::Start | Action::Stop).then(|| RoleChange {
            resource: self.persisted.order.resources[index].name.clone(),
            is_planned_demotion: action == Action::Stop
                && self.persisted.ending != Some(Ending::Failed),
        })
    }

    /// Tells a replica's runner what its primary's runner is doing to the resources that they
    /// share.
    pub fn follow_role_change(&mut self, change: Option<&RoleChange>) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let name = &self.persisted.order.resources[index].name;
            let change = change.filter(|change| change.resource == *name);
            slot.changing_role = change.is_some();
            slot.overtaken |= slot.changing_role && self.busy.is_some_and(|(at, _)| at == index);
            if change.is_some_and(|change| change.is_planned_demotion) {
                self.persisted.demoted.insert(name.clone());
                slot.next_check = Moment::default();
            }
        }
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>, permissions: Permissions) {
        let others_wake = std::mem::replace(&mut turn.wake, Moment::NEVER);
        // A stop does not wait for a start or a check: the driver ends those first.
        if let Some((index, action)) =
            self.busy.filter(|_| self.persisted.ending.is_some() && !self.is_provisioning())
        {
            let waits = matches!(action, Action::Stop | Action::Probe | Action::MigrateTo)
                || (action == Action::Check && self.will_migrate(index));
            if !waits {
                self.busy = None;
                self.slots[index].condition = Condition::Dirty;
            }
        }
        // Provisioning that is under way is left to finish, but none begins after the order ends.
        if self.persisted.ending.is_some() && self.is_provisioning() && self.queued.take().is_some()
        {
            self.busy = None;
        }
        self.abandon_lost_primary();
        if self.busy.is_none()
            && let Some((index, action)) = self.next_action(turn, permissions)
        {
            let mut task = self.persisted.order.task(index, action);
            task.around.replaces_stop = std::mem::take(&mut self.replaces_stop);
            match (action, self.request()) {
                (Action::Check, _) => self.slots[index].next_check = Moment::NEVER,
                (Action::Start | Action::Stop, _) => {
                    self.slots[index].following = Following::default()
                }
                (Action::Notify, Some((_, Ask::Notify(notice)))) => {
                    task.around.notice = Some(notice.clone())
                }
                _ => {}
            }
            self.before_copy_action(index, action);
            self.queued = Some(task);
            self.busy_since = turn.now;
            self.busy = Some((index, action));
            self.slots[index].overtaken = false;
        }
        self.persisted.follows = self.follows().unwrap_or_default();
        self.wake = turn.wake;
        turn.wake = turn.wake.min(others_wake);
    }

    fn next_action(&mut self, turn: &mut Turn<Effect>, permissions: Permissions) -> NextAction {
        match self.persisted.order.want {
            Want::Probe => return self.next_probe(turn),
            Want::Provisioning(_, action) => return self.next_provisioning(action, permissions),
            _ => {}
        }
        // Any request, such as that of `drover clear`, ends an inspection.
        if self.persisted.is_kept && self.request().is_some() {
            self.end(Ending::Failed);
        }
        if self.is_draining(turn) || self.is_kept() {
            return None;
        }
        if self.persisted.ending.is_some() {
            return self.next_stop(turn);
        }
        for index in 0..self.slots.len() {
            let since = self.slots[index].given_up.filter(|_| !self.persisted.order.frozen);
            if since.is_some_and(|since| turn.reached(since + permissions.retry_after)) {
                self.retry(index);
            }
        }
        if let Some(work) = self.check_after_failed_primary(permissions).or_else(|| self.serve()) {
            return Some(work);
        }
        if self.awaits_demotion(permissions) {
            return None;
        }
        if let Some(work) = self
            .next_stop(turn)
            .or_else(|| self.next_to_leave(permissions))
            .or_else(|| self.next_to_follow(turn, permissions))
        {
            return Some(work);
        }
        match self.next_to_start() {
            Some(index) if self.slots[index].condition == Condition::Unknown => {
                return Some((index, Action::Probe));
            }
            Some(index) if self.slots[index].changing_role || self.awaits_followers(index) => {}
            Some(index) if permissions.may_start && turn.reached(self.pause_until) => {
                return Some((index, self.way_up(index)));
            }
            _ => {}
        }
        let up = self.slots.iter().enumerate().filter(|(_, slot)| slot.condition == Condition::Up);
        let up = up.filter(|(_, slot)| !slot.changing_role);
        let (due, index) = up.map(|(index, slot)| (slot.next_check, index)).min()?;
        turn.reached(due.max(permissions.checks_from)).then_some((index, Action::Check))
    }

    /// Whether the instance has left the endpoints for a planned stop, and still serves its clients.
    fn is_draining(&mut self, turn: &mut Turn<Effect>) -> bool {
        let drain = self.persisted.order.directives.drain;
        drain.filter(|_| self.persisted.ending == Some(Ending::Ordered)).is_some_and(|drain| {
            let end = *self.drained_at.get_or_insert(turn.now + drain.0);
            !turn.reached(end)
        })
    }

    fn is_kept(&self) -> bool {
        self.persisted.is_kept && self.persisted.ending.is_none()
    }

    fn is_held(&self, index: usize) -> bool {
        self.persisted.held.contains(&self.persisted.order.resources[index].name)
    }

    fn is_vital(&self, index: usize) -> bool {
        let resource = &self.persisted.order.resources[index];
        !(resource.optional || (resource.unmonitored && self.persisted.was_up))
    }

    /// The last resource that must stop. A vital resource takes those after it down too.
    fn next_to_stop(&self) -> Option<usize> {
        let goes =
            |index: usize| self.slots[index].condition == Condition::Dirty || self.is_held(index);
        let first = match self.persisted.ending {
            Some(_) => 0,
            None => (0..self.slots.len())
                .find(|index| goes(*index) && self.is_vital(*index))
                .unwrap_or(usize::MAX),
        };
        (0..self.slots.len()).rfind(|index| {
            (*index >= first || goes(*index)) && self.slots[*index].condition != Condition::Down
        })
    }

    fn next_stop(&self, turn: &mut Turn<Effect>) -> NextAction {
        let index = self.next_to_stop()?;
        match self.slots[index].condition {
            Condition::Unknown => Some((index, Action::Probe)),
            _ if self.will_migrate(index) => Some((index, Action::MigrateTo)),
            _ => (!self.stuck || turn.reached(self.pause_until)).then_some((index, Action::Stop)),
        }
    }

    fn will_migrate(&self, index: usize) -> bool {
        let order = &self.persisted.order;
        let slot = &self.slots[index];
        order.directives.migrate_to.is_some()
            && order.resources[index].migrates()
            && self.persisted.ending == Some(Ending::Ordered)
            && slot.condition == Condition::Up
            && !slot.migration_tried
    }

    /// The first resource that is not up and should be.
    fn next_to_start(&self) -> Option<usize> {
        let is_left = |index: usize| self.is_held(index) || self.slots[index].given_up.is_some();
        let mut reachable =
            (0..self.slots.len()).take_while(|index| !(is_left(*index) && self.is_vital(*index)));
        reachable.find(|index| !is_left(*index) && self.slots[*index].condition != Condition::Up)
    }

    fn way_up(&self, index: usize) -> Action {
        let Order { directives, resources, .. } = &*self.persisted.order;
        let slot = &self.slots[index];
        let arrives = directives.migrated_from.is_some()
            && resources[index].migrates()
            && !slot.migration_tried;
        match directives.provision.contains(&resources[index].name) {
            _ if self.persisted.was_up => Action::Start,
            true if !slot.provisioned => Action::Provision,
            _ if arrives => Action::MigrateFrom,
            _ => Action::Start,
        }
    }

    fn retry(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.given_up.take().is_some() {
            slot.restarts_used = 0;
            self.unsettle(index);
        }
    }

    /// Clears an old fault if nothing is failing, so that a planned restart is not shown with it.
    fn forget_past_fault(&mut self) {
        let is_sound = |index: usize| {
            !self.is_failing(index) && self.slots[index].condition != Condition::Dirty
        };
        if (0..self.slots.len()).all(is_sound) {
            self.persisted.fault = None;
        }
    }

    fn unsettle(&mut self, index: usize) {
        if self.slots[index].condition == Condition::Up {
            self.slots[index].condition = Condition::Dirty;
        }
    }

    fn request(&self) -> Option<&(Serial, Ask)> {
        self.persisted
            .order
            .directives
            .requests
            .iter()
            .find(|(serial, _)| *serial > self.persisted.served)
    }

    /// Serves requests in order until one needs an action.
    fn serve(&mut self) -> NextAction {
        while let Some((serial, ask)) = self.request().cloned() {
            if self.serving.0 != serial {
                self.serving = (serial, 0);
            }
            for index in self.serving.1..self.slots.len() {
                let resource = &self.persisted.order.resources[index];
                let condition = self.slots[index].condition;
                let name = resource.name.clone();
                let is_up = condition == Condition::Up;
                if condition == Condition::Unknown
                    && (self.persisted.was_up || matches!(ask, Ask::Reload(_)))
                {
                    return Some((index, Action::Probe));
                }
                self.serving.1 = index + 1;
                match &ask {
                    // The follow action delivers this notice, and checks that it worked.
                    Ask::Notify(notice)
                        if notice.is_of_a_new_primary()
                            && self.persisted.order.primary_epoch().is_some() => {}
                    Ask::Notify(_) if is_up && resource.role == ResourceRole::Promotable => {
                        return Some((index, Action::Notify));
                    }
                    Ask::Reload(which)
                        if (is_up || condition == Condition::Present) && *which == name =>
                    {
                        return Some((index, Action::Reload));
                    }
                    Ask::Run(which) if is_up && *which == name => {
                        return Some((index, Action::Run));
                    }
                    Ask::Reseed(which) if *which == name => {
                        if let Some(seed) = self.begin_seed(index) {
                            return Some(seed);
                        }
                    }
                    Ask::Stop(which) if *which == name => _ = self.persisted.held.insert(name),
                    Ask::Retry => self.retry(index),
                    Ask::Start(which) | Ask::Restart(which) if *which != name => {}
                    Ask::Start(_) | Ask::Restart(_) | Ask::Resume => {
                        self.persisted.held.remove(&name);
                        self.forget_past_fault();
                        self.retry(index);
                        if matches!(ask, Ask::Restart(_)) || self.is_failing(index) {
                            self.unsettle(index);
                        }
                    }
                    Ask::Notify(_)
                    | Ask::Reload(_)
                    | Ask::Run(_)
                    | Ask::Reseed(_)
                    | Ask::Stop(_) => {}
                }
            }
            self.persisted.served = serial;
        }
        None
    }

    /// Probes repeat for as long as they are ordered, so a copy stopped by hand is noticed.
    fn next_probe(&mut self, turn: &mut Turn<Effect>) -> NextAction {
        if self.persisted.ending.is_some() {
            return None;
        }
        if self.position(|condition| condition == Condition::Unknown).is_none() {
            self.probed = Some(match self.all(Condition::Down) {
                true => Phase::Absent,
                false if self.all(Condition::Present) => Phase::Running,
                false => Phase::Found,
            });
            self.slots.fill(Slot::default());
            self.pause_until = turn.now + RETRY;
        }
        let index = self.position(|condition| condition == Condition::Unknown)?;
        turn.reached(self.pause_until).then_some((index, Action::Probe))
    }

    /// The next resource to provision or unprovision. A restarted daemon begins the run again.
    fn next_provisioning(&mut self, action: Action, permissions: Permissions) -> NextAction {
        let mut open = (0..self.slots.len()).filter(|index| !self.slots[*index].provisioned);
        let next = if action == Action::Unprovision { open.next_back() } else { open.next() };
        if next.is_none() {
            self.end(Ending::Done);
        }
        next.filter(|_| permissions.may_start && self.persisted.ending.is_none())
            .map(|index| (index, action))
    }

    pub fn performed(&mut self, now: Moment, done: Action, outcome: Outcome) {
        let action = match done {
            Action::Promote => Action::Start,
            Action::Demote => Action::Stop,
            action => action,
        };
        let is_launched = self.queued.is_none();
        let Some((index, _)) = self.busy.take_if(|(_, busy)| is_launched && *busy == action) else {
            return;
        };
        self.note_report(now, index, action, &outcome);
        let adopting = self.persisted.was_up && self.persisted.ending.is_none();
        let resource = &self.persisted.order.resources[index];
        let interval = resource.check.interval.0;
        let outcome = self.persisted.findings.note(resource, action, outcome);
        let slot = &mut self.slots[index];
        slot.migration_tried |= action == Action::MigrateTo;
        let was_demoted = matches!(action, Action::Check | Action::Start)
            && !slot.overtaken
            && self.persisted.demoted.remove(&resource.name);
        match (action, outcome) {
            // An adopted resource counts as up. The next check finds any failure since the restart.
            (Action::Probe, outcome) if adopting => {
                slot.condition = Condition::Up;
                slot.up_since = now;
                if let Outcome::Down(Some(failure)) | Outcome::Failed(failure) = outcome {
                    self.persisted.findings.doubt(resource, action, failure);
                } else if outcome != Outcome::Up {
                    self.persisted.findings.doubt(
                        resource,
                        action,
                        Failure::new("it is not running"),
                    );
                }
            }
            (Action::Check, Outcome::Down(_) | Outcome::Failed(_)) if slot.overtaken => {
                slot.next_check = now;
            }
            (Action::Start, Outcome::Down(_) | Outcome::Failed(_)) if slot.overtaken => {
                slot.condition = Condition::Dirty;
            }
            (Action::Check, Outcome::Failed(failure)) if failure.inconclusive => {
                slot.next_check = slot.next_check.min(now + interval);
                self.persisted.findings.doubt(resource, action, failure);
            }
            (Action::Check, Outcome::Down(_) | Outcome::Failed(_))
                if was_demoted && !self.persisted.order.frozen =>
            {
                self.forget_past_fault();
                self.slots[index].condition = Condition::Dirty;
            }
            (Action::Probe, Outcome::Up) => slot.condition = Condition::Present,
            (Action::Probe, Outcome::Failed(_)) => slot.condition = Condition::Dirty,
            (Action::Probe | Action::Stop, Outcome::Down(_)) => {
                slot.condition = Condition::Down;
                self.stuck = false;
            }
            (Action::Start | Action::MigrateFrom, Outcome::Up) => {
                slot.condition = Condition::Up;
                slot.up_since = now;
                slot.failed_checks = 0;
                // A primary's checks report its position, and whether its quorum is settled.
                let is_awaited = done == Action::Promote && resource.reports_position();
                slot.next_check = if is_awaited { now + FIRST_BACKOFF } else { now + interval };
            }
            (Action::Check, Outcome::Up) => {
                slot.failed_checks = 0;
                slot.given_up = None;
                slot.next_check = slot.next_check.min(now + interval);
                if now.since(slot.up_since) >= STABLE {
                    slot.restarts_used = 0;
                }
            }
            (Action::Provision | Action::Unprovision, Outcome::Up) => slot.provisioned = true,
            (Action::MigrateTo, Outcome::Up) => self.persisted.migrated = true,
            (Action::Reload, Outcome::Up) => {
                let name = &self.persisted.order.resources[index].name;
                self.persisted
                    .fault
                    .take_if(|fault| fault.action == Action::Reload && fault.resource == *name);
            }
            (Action::Notify | Action::Run, _) | (Action::Leave, Outcome::Up) => {}
            (Action::Seed, Outcome::Up) => {
                self.followed(now, index, Outcome::Up);
                self.retry(index);
            }
            (Action::Seed, Outcome::Failed(failure)) => self.fail_seed(index, failure),
            (Action::Follow, outcome) => self.followed(now, index, outcome),
            (_, outcome) => self.failed(now, index, done, outcome),
        }
        if action == Action::Check
            && self
                .slots
                .iter()
                .all(|slot| (slot.condition, slot.failed_checks) == (Condition::Up, 0))
        {
            self.failing_since = None;
        }
        let all_begun =
            !self.is_probe() && !self.is_provisioning() && self.persisted.held.is_empty();
        self.persisted.was_up |=
            all_begun && self.persisted.ending.is_none() && self.next_to_start().is_none();
    }

    fn failed(&mut self, now: Moment, index: usize, action: Action, outcome: Outcome) {
        let resource = &self.persisted.order.resources[index];
        let slot = &mut self.slots[index];
        let (failure, gone) = match outcome {
            Outcome::Failed(failure) => (failure, false),
            Outcome::Down(failure) => {
                (failure.unwrap_or_else(|| Failure::new("it is not running")), true)
            }
            _ => (Failure::new("it is still running"), false),
        };
        let worth_retrying =
            failure.severity == Severity::Soft && slot.restarts_used < resource.restarts();
        if gone {
            slot.following.reached = Epoch::default();
        }
        if action == Action::Check {
            if slot.failed_checks == 0 {
                self.failing_since = Some(self.busy_since);
            }
            slot.failed_checks = if gone { u32::MAX } else { slot.failed_checks.saturating_add(1) };
            slot.next_check = now + resource.check.interval.0;
            if slot.failed_checks < resource.check.failures || slot.given_up.is_some() {
                return;
            }
        }
        if !matches!(action, Action::Check | Action::Start) {
            self.failing_since = None;
        }
        self.persisted.fault = Some(Fault { resource: resource.name.clone(), action, failure });
        if matches!(action, Action::Check | Action::Follow) && self.persisted.order.frozen {
            return;
        }
        let before = std::mem::replace(&mut slot.condition, Condition::Dirty);
        match action {
            Action::Stop | Action::Demote => {
                self.end(Ending::Failed);
                self.stuck = true;
                self.pause_until = now + RETRY;
            }
            Action::Reload
                if self.persisted.fault.as_ref().is_some_and(Fault::is_rejected_reload) =>
            {
                slot.condition = before
            }
            // A failed reload or migration falls back to a stop and a start.
            Action::Reload | Action::MigrateTo => {}
            Action::MigrateFrom => slot.migration_tried = true,
            Action::Provision | Action::Unprovision => self.end(Ending::Failed),
            Action::Start
                if self.persisted.order.directives.keeps_failed_start
                    && !(self.persisted.was_up || resource.optional) =>
            {
                self.persisted.is_kept = true
            }
            // A failed primary or first start ends the grant, and the controller decides what
            // follows.
            _ if self.persisted.order.promotes(index)
                || !(self.persisted.was_up || resource.optional) =>
            {
                self.end(Ending::Failed)
            }
            _ if worth_retrying && self.persisted.was_up => {
                let backoff = FIRST_BACKOFF * 2u32.pow(slot.restarts_used.min(10));
                self.pause_until = now + backoff.min(LONGEST_BACKOFF);
                slot.restarts_used += 1;
                self.persisted.restarts = self.persisted.restarts.saturating_add(1);
            }
            Action::Check => {
                slot.condition = before;
                slot.given_up = Some(now);
            }
            _ => slot.given_up = Some(now),
        }
    }

    fn is_failing(&self, index: usize) -> bool {
        let slot = &self.slots[index];
        let check = &self.persisted.order.resources[index].check;
        slot.given_up.is_some()
            || self.cannot_follow(index)
            || (slot.condition == Condition::Up && slot.failed_checks >= check.failures)
    }

    /// Builds the report. `remembered` is the latest memory write known to be persisted, and
    /// `unwritable` says why no later one is.
    pub fn observe(&self, remembered: Ticket, unwritable: Option<&String>) -> Observation {
        let Persisted {
            order,
            ending,
            guarded,
            was_up,
            restarts,
            fault,
            served,
            held,
            migrated,
            ..
        } = &self.persisted;
        let (vital, optional) =
            (0..self.slots.len()).partition::<Vec<_>, _>(|index| self.is_vital(*index));
        let is_known = |index: &usize| self.slots[*index].condition != Condition::Unknown;
        let moving = self.next_to_stop().into_iter().chain(self.next_to_start()).find(is_known);
        let is_off = |index: usize| {
            !matches!(self.slots[index].condition, Condition::Up | Condition::Unknown)
        };
        let unsettled = moving
            .is_some_and(|index| self.is_held(index) || vital.iter().any(|index| is_off(*index)));
        let unrecorded = unwritable
            .filter(|_| self.remembered_in > remembered && (self.is_over() || ending.is_none()));
        let phase = match ending {
            _ if self.is_probe() => self.probed.unwrap_or(Phase::Starting),
            Some(_) if self.is_over() && self.remembered_in <= remembered => Phase::Stopped,
            _ if unrecorded.is_some() => Phase::Unrecorded,
            Some(_) if self.stuck => Phase::Stuck,
            Some(_) => Phase::Stopping,
            None if self.is_kept() => Phase::Failing,
            None if !was_up && !self.slots.is_empty() && held.is_empty() => Phase::Starting,
            None if unsettled => Phase::Restarting,
            None if vital.iter().any(|index| self.is_failing(*index) || self.is_held(*index)) => {
                Phase::Failing
            }
            None => Phase::Up,
        };
        let unrecorded = unrecorded.zip(order.resources.first()).map(|(why, resource)| {
            let failure = Failure::new(format!("the agent cannot record its orders: {why}"));
            Fault {
                resource: resource.name.clone(),
                action: if ending.is_some() { Action::Stop } else { Action::Start },
                failure,
            }
        });

        let degraded = optional
            .into_iter()
            .filter(|index| (self.is_failing(*index) || is_off(*index)) && !self.is_held(*index));
        Observation {
            service: order.instance.service.clone(),
            phase,
            ending: *ending,
            fault: unrecorded.or(fault.clone()).map(Box::new),
            restarts: *restarts,
            guarded: guarded.clone(),
            served: *served,
            exhausted: phase == Phase::Failing
                && vital.iter().any(|index| self.slots[*index].given_up.is_some()),
            degraded: degraded
                .filter(|_| phase == Phase::Up)
                .map(|index| order.resources[index].name.clone())
                .collect(),
            held: held.clone(),
            migrated: *migrated,
            follows: self.follows(),
            copy: self.copy_standing(),
            failing_since: self.failing_since.filter(|_| fault.is_some()),
            is_kept: self.is_kept(),
            unchecked: self.persisted.findings.unchecked().map(Box::new),
            runs: self.persisted.findings.runs.clone(),
            uncopied: if phase == Phase::Stopped {
                self.persisted.findings.uncopied(&order.resources)
            } else {
                Default::default()
            },
        }
    }

    fn position(&self, wanted: impl Fn(Condition) -> bool) -> Option<usize> {
        self.slots.iter().position(|slot| wanted(slot.condition))
    }

    fn all(&self, condition: Condition) -> bool {
        self.position(|other| other != condition).is_none()
    }
}
