//! A control host: mirrors the store, listens to every host, stands for election, and may lead.
//!
//! Invariant: a host stands only when a majority miss the leader, and it writes only by
//! compare-and-swap on the election. So being wrong about who leads costs time, never safety.

mod checkpoint;
mod leader;
mod relay;

use std::time::Duration;

use drover_model::{Cluster, ErrorCode, ErrorKind, EventKind, HostName, Incarnation, Peer, Spec};
use serde::{Deserialize, Serialize};

use crate::commit::{Changeset, Committer, TxnBuilder};
use crate::effect::{CommitFailure, Effect, Identity, Input, StoreTrouble, Ticket};
use crate::liveness::{FailureDetector, Heard, Standing};
use crate::ops::PlanContext;
use crate::protocol::{
    Chunk, Down, Key, Member, Moment, Presence, Record, Revision, Roster, Turn, Up,
};
use crate::query::Inspector;
use crate::reconcile::incarnation;
use crate::snapshot::Snapshot;
use crate::state::{ChangeLog, ClusterState, Dirty};
pub use checkpoint::Checkpoint;
use leader::Leader;

/// The pause after a write that failed, so that a store which refuses at once is not hammered.
const RETRY: Duration = Duration::from_millis(20);

/// The pause after the store has said that it takes no write.
const RETRY_UNWRITABLE: Duration = Duration::from_millis(250);

fn unwritable(why: &str) -> drover_model::Error {
    ErrorKind::Refused
        .because(format!("the store takes no write: {why}"))
        .code(ErrorCode::StoreUnwritable)
        .help("services run on, and none can fail over; mend the store, then see `drover job ls`")
}

fn no_leader() -> drover_model::Error {
    ErrorKind::Unavailable.because("the cluster has no leader")
}

/// This host has at most one write under way.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Writing {
    Idle,
    Sent,
    /// The write landed, and the cluster state has yet to reach this revision.
    Landed(Revision),
    Failed {
        retry_at: Moment,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Control {
    me: Identity,
    /// The settings for a cluster that this host founds.
    founding: Cluster,
    state: Option<ClusterState>,
    detector: FailureDetector,
    #[serde(skip)]
    dirty: Dirty,
    #[serde(skip)]
    changes: ChangeLog,
    leader: Option<Leader>,
    writing: Writing,
    committer: Committer,
    /// Why the store takes no write, although it answers.
    refusal: Option<String>,
    /// Since when this host has been trying to write, without success.
    trying_since: Option<Moment>,
    /// Since when the store has been out of reach, and why.
    store_down: Option<(Moment, String)>,
    store_member: Result<(), String>,
    tickets: Ticket,
}

impl Control {
    pub fn new(me: Identity, settings: Cluster, now: Moment) -> Self {
        Self {
            detector: FailureDetector::new(me.peer.name.clone(), settings.fail_after(), now),
            me,
            founding: settings,
            state: None,
            dirty: Dirty::default(),
            changes: ChangeLog::default(),
            leader: None,
            writing: Writing::Idle,
            committer: Committer::default(),
            refusal: None,
            trying_since: None,
            store_down: None,
            store_member: Ok(()),
            tickets: 0,
        }
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.state.as_ref()?.roster.as_ref()
    }

    pub fn incarnation(&self) -> Incarnation {
        self.me.incarnation.0
    }

    /// The cluster state, unless it is from an earlier incarnation than this host's.
    fn current_state(&self) -> Option<&ClusterState> {
        self.state.as_ref().filter(|state| state.head.incarnation >= self.incarnation())
    }

    pub fn admits(&self, is_it: impl Fn(&Peer) -> bool, name: Option<&HostName>) -> bool {
        let members =
            self.current_state().map(|state| &state.members).filter(|map| !map.is_empty());
        members.is_none_or(|members| match name {
            Some(name) => members.get(name).is_some_and(|member| is_it(&member.peer)),
            None => members.values().any(|member| is_it(&member.peer)),
        })
    }

    pub fn store_refusal(&self) -> Option<drover_model::Error> {
        self.refusal.as_deref().map(unwritable)
    }

    pub fn store_warning(&self) -> Option<String> {
        if let Some(why) = &self.refusal {
            return Some(format!("the store takes no write, so nothing can fail over: {why}"));
        }
        let why =
            self.store_member.as_ref().err().or(self.store_down.as_ref().map(|(_, why)| why))?;
        Some(format!("the store on {} is not ready: {why}", self.me.peer.name))
    }

    pub fn inspect(&self, now: Moment) -> Option<Inspector<'_>> {
        let state =
            self.current_state().filter(|state| state.host(&self.me.peer.name).is_some())?;
        let claims = |leader| {
            self.detector.votes_of(leader, now).is_some_and(|votes| votes.leads == Some(state.term))
        };
        let leader =
            state.leader.as_ref().filter(|leader| self.detector.connected && claims(leader));
        Some(Inspector {
            snapshot: Snapshot::new(state, &self.detector, now),
            leader,
            changes: &self.changes,
            queue: self.leader.as_ref().map(|leader| &leader.queue),
            warning: self.store_warning().or_else(|| self.leader.as_ref()?.reconciler.warning()),
        })
    }

    fn hear(&mut self, turn: &mut Turn<Effect>, heard: Heard) {
        let now = turn.now;
        let from = heard.from.clone();
        let first = turn.effects.len();
        let from_daemon = matches!(&heard.message, Up::Beat(beat) if beat.daemon.is_some());
        let state =
            self.state.as_ref().filter(|state| state.head.incarnation >= self.me.incarnation.0);
        if let Some(state) = state.filter(|_| self.leader.is_none()) {
            relay::pass_up(turn, Snapshot::new(state, &self.detector, now), &from, &heard.message);
        }
        self.detector.take(turn, state, heard, &mut self.dirty);
        let (Some(leader), Some(state)) = (&mut self.leader, &self.state) else { return };
        let snapshot = Snapshot::new(state, &self.detector, now);
        if from_daemon {
            leader.dispatcher.repeat(turn, snapshot, &from);
        }
        leader.router.route(turn, snapshot, first);
        if leader.fencer.awaits(&from) || leader.prober.awaits(&from) {
            leader.due = now;
        }
    }

    pub fn take(&mut self, turn: &mut Turn<Effect>, input: Input) {
        let now = turn.now;
        self.detector.notice_pause(now);
        match (input, &mut self.leader) {
            (Input::Up { from, link, message }, _) => {
                return self.hear(turn, Heard { from, link, relayed: false, message });
            }
            (Input::Down { message: Down::Relayed(from, message), .. }, Some(_)) => {
                return self
                    .hear(turn, Heard { from, link: None, relayed: true, message: *message });
            }
            (Input::Down { message: Down::Forward(host, message), .. }, _) => {
                // Acknowledgements are not forwarded, as they would count as this host's own.
                if message.orders().is_some() || *message == Down::Resync {
                    turn.emit(Effect::ToAgent(host, *message));
                }
                return;
            }
            (Input::Stored { revision, whole, mut records }, _) => {
                self.committer.recognise(&mut records);
                if whole {
                    self.state = Some(ClusterState::default());
                    self.changes.forget();
                    self.leader.iter_mut().for_each(|leader| leader.queue = Default::default());
                }
                let Some(state) = &mut self.state else { return };
                let members = records.iter().filter_map(|(key, ..)| {
                    if let Key::Member(host) = key { Some(host.clone()) } else { None }
                });
                let members: Vec<_> = members.collect();
                if let Err(damage) = state.apply(revision, records, &mut self.dirty) {
                    // Acting on a part of the state could stop services, or grant one twice.
                    self.state = None;
                    self.store_member = Err(format!("{damage}; restore it from a backup"));
                    if let Some(mut leader) = self.leader.take() {
                        leader.give_up(turn, &no_leader());
                    }
                    return;
                }
                self.detector.read_members(state, members.iter(), now);
                if let Writing::Failed { .. } = self.writing {
                    self.writing = Writing::Idle;
                }
            }
            (Input::StoreHealth(Ok(())), _) => {
                self.store_down = None;
                self.refusal = None;
            }
            (Input::StoreHealth(Err(StoreTrouble::Unreachable(why))), _) => {
                let since = self.store_down.take().map_or(now, |(since, _)| since);
                self.store_down = Some((since, why));
                self.refusal = None;
            }
            (Input::StoreHealth(Err(StoreTrouble::Unwritable(why))), _) => {
                self.store_down = None;
                self.refusal = Some(why);
            }
            (Input::StoreMember(member), _) => self.store_member = member,
            (Input::Committed(Ok(revision)), _) => {
                self.writing = Writing::Landed(revision);
                self.store_down = None;
                self.refusal = None;
            }
            (Input::Committed(Err(failure)), _) => self.notice_failure(turn, failure),
            (Input::Switched { host, attempt, result }, Some(leader)) => {
                leader.fencer.switched(now, &host, attempt, result)
            }
            (Input::Probed { ticket, answer }, Some(leader)) => {
                leader.prober.answered(now, ticket, answer)
            }
            (Input::Placed { ticket, answer }, Some(leader)) => {
                match &mut leader.reconciler.scheduler {
                    scheduler if scheduler.is_waiting_for(ticket) => scheduler.placed(answer),
                    _ => leader.admission.placed(ticket, answer),
                }
            }
            (Input::Submit { ticket, submission }, Some(leader)) => {
                leader.submit(turn, ticket, submission)
            }
            (Input::Submit { ticket, .. }, None) => {
                turn.emit(Effect::Reply { ticket, result: Err(no_leader()) });
            }
            _ => {}
        }
        self.leader.iter_mut().for_each(|leader| leader.due = now);
    }

    /// A store that answers has a quorum, so its refusal is no reason to stop leading.
    fn notice_failure(&mut self, turn: &mut Turn<Effect>, failure: CommitFailure) {
        let Some(why) = self.committer.adapt(failure) else {
            self.writing = Writing::Failed { retry_at: turn.now + RETRY };
            return;
        };
        self.writing = Writing::Failed { retry_at: turn.now + RETRY_UNWRITABLE };
        self.trying_since = None;
        self.store_down = None;
        self.committer.abandon();
        if let (Some(leader), Some(state)) = (&mut self.leader, &self.state) {
            leader.notice_stored(turn, Snapshot::new(state, &self.detector, turn.now));
            leader.give_up(turn, &unwritable(&why));
        }
        self.refusal = Some(why);
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        let now = turn.now;
        let me = &self.me.peer.name;
        self.detector.notice_pause(now);
        let Some(state) = &self.state else { return };
        match self.writing {
            Writing::Landed(revision) if state.revision >= revision => {
                self.writing = Writing::Idle;
                self.trying_since = None;
            }
            Writing::Failed { retry_at } if turn.reached(retry_at) => self.writing = Writing::Idle,
            _ => {}
        }

        if state.head.incarnation < self.incarnation() {
            if let Writing::Idle = self.writing {
                self.writing = Writing::Sent;
                let transaction = self.committer.resume(state).unwrap_or_else(|| {
                    let budget = self.committer.budget();
                    self.committer
                        .begin(state, incarnation::begin(state, &self.me, turn.wall, budget))
                });
                turn.emit(Effect::Commit(transaction));
            }
            return;
        }

        let elected = state.is_control(me)
            && state.leader.as_ref() == Some(me)
            && state.host(me).is_some_and(|member| member.peer.id == self.me.peer.id);
        if let Some(mut deposed) =
            self.leader.take_if(|leader| !elected || leader.term != state.term)
        {
            deposed.give_up(turn, &no_leader());
            deposed.prober.give_way(turn);
        }
        if elected && self.leader.is_none() {
            self.leader = Some(Leader::new(state.term));
            self.trying_since = None;
            self.dirty.everything();
            self.dirty
                .jobs
                .extend(state.jobs.all().filter(|job| !job.state.has_ended()).map(|job| job.id));
        }
        let fit = |detector: &FailureDetector| {
            let successor = |peer: &Peer| {
                !state.is_unfit_to_lead(&peer.name) && detector.votes_of(&peer.name, now).is_some()
            };
            // If no other host could lead, none would ever close the fences that bar them all.
            let barred = state.is_unfit_to_lead(me)
                && state.roster.iter().flat_map(|roster| &roster.controls).any(successor);
            detector.connected && state.is_control(me) && !barred
        };
        // A leader that cannot write stops claiming to lead, but goes on trying until it is
        // replaced.
        let trouble = self
            .trying_since
            .into_iter()
            .chain(self.store_down.as_ref().map(|(since, _)| *since))
            .min();
        let stalled =
            trouble.is_some_and(|since| turn.reached(since + state.specs.cluster.fail_after()));
        for _ in 0..2 {
            // The first round may find the majority that makes this host fit to lead in the second.
            let standing = Standing {
                leads: elected && fit(&self.detector) && !stalled,
                store: self.store_member.is_ok(),
            };
            self.detector.advance(turn, state, standing, &mut self.dirty);
        }

        let fit = fit(&self.detector);
        let idle = matches!(self.writing, Writing::Idle);
        let snapshot = Snapshot::new(state, &self.detector, now);
        self.changes.note(&self.dirty);
        let transaction = match &mut self.leader {
            Some(leader) => {
                leader.notice(turn, snapshot, std::mem::take(&mut self.dirty));
                // No other host can take over an embedded store, so submissions fail at once if it
                // is down.
                if !fit || stalled || (self.store_down.is_some() && !self.me.shared_store) {
                    leader.give_up(turn, &no_leader());
                    self.committer.abandon();
                }
                let plan_context =
                    PlanContext { wall: turn.wall, shared_store: self.me.shared_store };
                let committer = &mut self.committer;
                let write = || {
                    committer.resume(state).or_else(|| {
                        let budget = committer.budget();
                        let decided = leader.decide(
                            turn,
                            snapshot,
                            me,
                            plan_context,
                            budget,
                            &mut self.tickets,
                        )?;
                        Some(committer.begin(state, decided))
                    })
                };
                (fit && idle).then(write).flatten()
            }
            None => {
                self.dirty = Dirty::default();
                let founds = self.me.founder && state.head_revision == 0;
                (idle && (founds || (fit && self.detector.leaderless)))
                    .then(|| self.stand(turn, state))
                    .map(|election| self.committer.begin(state, election))
            }
        };
        if self.leader.as_mut().is_some_and(|leader| std::mem::take(&mut leader.runner.ends_hold)) {
            self.detector.hold_ended = now;
        }
        match transaction {
            Some(transaction) => {
                self.writing = Writing::Sent;
                self.trying_since = self.trying_since.or(Some(now));
                turn.emit(Effect::Commit(transaction));
            }
            None if idle => self.trying_since = None,
            None => {}
        }
    }

    /// The write that makes this host the leader, and in an empty store makes the cluster too.
    fn stand(&self, turn: &Turn<Effect>, state: &ClusterState) -> Changeset {
        let me = &self.me.peer.name;
        let mut txn = TxnBuilder::new(state, turn.wall, self.committer.budget());
        if state.head_revision == 0 {
            let Identity { peer, role, facts, .. } = self.me.clone();
            let member = Member { presence: Presence::Up, facts, ..Member::new(peer, role) };
            txn.put(Key::Member(me.clone()), Record::Member(member));
            txn.put(
                Key::Chunk(0),
                Record::Chunk(Chunk {
                    put: vec![Spec::Cluster(self.founding.clone())],
                    ..Chunk::default()
                }),
            );
            txn.head.chunks = 0..1;
        }
        txn.put(Key::Leader, Record::Leader(me.clone()));
        txn.event(
            EventKind::ClusterLeader,
            Some(me),
            Vec::new(),
            format!("{me} leads the cluster"),
        );
        txn.finish()
    }
}
