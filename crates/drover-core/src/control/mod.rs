//! A control host: mirrors the store, listens to every host, stands for election, and may lead.
//!
//! Invariant: it stands only when a majority miss the leader, and it writes only by
//! compare-and-swap on the election. So being wrong about who leads costs time, never safety.

mod leader;
mod relay;

use std::time::Duration;

use drover_model::{Cluster, Epoch, ErrorKind, HostName, Operation, Peer, Spec};

use crate::commit::{Changeset, Committer, Draft};
use crate::effect::{CommitFailure, Effect, Identity, Input, StoreTrouble, Ticket};
use crate::liveness::{Heard, Hearing, Standing};
use crate::ops::Context;
use crate::protocol::{Chunk, Down, Key, Member, Moment, Record, Revision, Roster, Turn, Up};
use crate::query::Inspector;
use crate::reconcile::incarnation;
use crate::snapshot::World;
use crate::state::{Touched, View};
use leader::Leader;

/// The pause after a write that failed, so that a store which refuses at once is not hammered.
const RETRY: Duration = Duration::from_millis(20);

/// The pause after the store has said that it takes no write.
const RETRY_UNWRITABLE: Duration = Duration::from_millis(250);

fn unwritable(why: &str) -> drover_model::Error {
    ErrorKind::Refused
        .because(format!("the store takes no write: {why}"))
        .help("services run on, and none can fail over; mend the store, then see `drover job ls`")
}

fn no_leader() -> drover_model::Error {
    ErrorKind::Unavailable.because("the cluster has no leader")
}

/// This host has at most one write under way.
#[derive(Clone, Copy)]
enum Writing {
    Idle,
    Sent,
    /// It landed, and the view has yet to reach this revision.
    Landed(Revision),
    Failed {
        retry_at: Moment,
    },
}

pub struct Control {
    me: Identity,
    /// The settings for a cluster that this host founds.
    founding: Cluster,
    view: Option<View>,
    hearing: Hearing,
    touched: Touched,
    leader: Option<Leader>,
    writing: Writing,
    committer: Committer,
    /// Why the store takes no write, although it answers.
    refusal: Option<String>,
    /// Since when it has been trying to write, without success.
    trying_since: Option<Moment>,
    /// Since when the store has been out of reach, and why.
    store_down: Option<(Moment, String)>,
    store_member: Result<(), String>,
    tickets: Ticket,
}

impl Control {
    pub fn new(me: Identity, settings: Cluster, now: Moment) -> Self {
        Self {
            hearing: Hearing::new(me.peer.name.clone(), settings.fail_after(), now),
            me,
            founding: settings,
            view: None,
            touched: Touched::default(),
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
        self.view.as_ref()?.roster.as_ref()
    }

    pub fn incarnation(&self) -> Epoch {
        self.me.incarnation.0
    }

    /// The view, unless it is of a time that this host is about to leave behind.
    fn current_view(&self) -> Option<&View> {
        self.view.as_ref().filter(|view| view.head.incarnation >= self.incarnation())
    }

    pub fn admits(&self, is_it: impl Fn(&Peer) -> bool, name: Option<&HostName>) -> bool {
        let members = self.current_view().map(|view| &view.members).filter(|it| !it.is_empty());
        members.is_none_or(|members| match name {
            Some(name) => members.get(name).is_some_and(|it| is_it(&it.peer)),
            None => members.values().any(|it| is_it(&it.peer)),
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
        let view = self.current_view().filter(|view| view.host(&self.me.peer.name).is_some())?;
        let claims = |leader| {
            self.hearing.votes_of(leader, now).is_some_and(|votes| votes.leads == Some(view.term))
        };
        let leader = view.leader.as_ref().filter(|leader| self.hearing.connected && claims(leader));
        Some(Inspector {
            world: World::new(view, &self.hearing, now),
            leader,
            queue: self.leader.as_ref().map(|it| &it.queue),
            warning: self.store_warning().or_else(|| self.leader.as_ref()?.reconciler.warning()),
        })
    }

    fn hear(&mut self, turn: &mut Turn<Effect>, heard: Heard) {
        let (now, from, first) = (turn.now, heard.from.clone(), turn.effects.len());
        let from_daemon = matches!(&heard.message, Up::Beat(beat) if beat.daemon.is_some());
        let view = self.view.as_ref().filter(|view| view.head.incarnation >= self.me.incarnation.0);
        if let Some(view) = view.filter(|_| self.leader.is_none()) {
            relay::pass_up(turn, World::new(view, &self.hearing, now), &from, &heard.message);
        }
        self.hearing.take(turn, view, heard, &mut self.touched);
        let (Some(leader), Some(view)) = (&mut self.leader, &self.view) else { return };
        let world = World::new(view, &self.hearing, now);
        if from_daemon {
            leader.dispatcher.repeat(turn, world, &from);
        }
        leader.router.route(turn, world, first);
        if leader.fencer.awaits(&from) || leader.prober.awaits(&from) {
            leader.due = now;
        }
    }

    pub fn take(&mut self, turn: &mut Turn<Effect>, input: Input) {
        let now = turn.now;
        self.hearing.notice_pause(now);
        match (input, &mut self.leader) {
            (Input::Up { from, link, message }, _) => {
                return self.hear(turn, Heard { from, link, relayed: false, message });
            }
            (Input::Down { message: Down::Relayed(from, message), .. }, Some(_)) => {
                return self
                    .hear(turn, Heard { from, link: None, relayed: true, message: *message });
            }
            (Input::Down { message: Down::Forward(host, message), .. }, _) => {
                // An acknowledgement counts for the host that it comes from.
                if matches!(*message, Down::Orders(_) | Down::Resync) {
                    turn.emit(Effect::ToAgent(host, *message));
                }
                return;
            }
            (Input::Stored { revision, whole, records }, _) => {
                if whole {
                    self.view = Some(View::default());
                    self.leader.iter_mut().for_each(|leader| leader.queue = Default::default());
                }
                let Some(view) = &mut self.view else { return };
                let members = records.iter().filter_map(|(key, ..)| {
                    if let Key::Member(host) = key { Some(host.clone()) } else { None }
                });
                let members: Vec<_> = members.collect();
                if let Err(damage) = view.apply(revision, records, &mut self.touched) {
                    // Acting on a part of the state could stop services, or grant one twice.
                    self.view = None;
                    self.store_member = Err(format!("{damage}; restore it from a backup"));
                    if let Some(mut leader) = self.leader.take() {
                        leader.give_up(turn, &no_leader());
                    }
                    return;
                }
                self.hearing.read_members(view, members.iter(), now);
                if let Writing::Failed { .. } = self.writing {
                    self.writing = Writing::Idle;
                }
            }
            (Input::StoreHealth(Ok(())), _) => (self.store_down, self.refusal) = (None, None),
            (Input::StoreHealth(Err(StoreTrouble::Unreachable(why))), _) => {
                let since = self.store_down.take().map_or(now, |(since, _)| since);
                (self.store_down, self.refusal) = (Some((since, why)), None);
            }
            (Input::StoreHealth(Err(StoreTrouble::Unwritable(why))), _) => {
                (self.store_down, self.refusal) = (None, Some(why))
            }
            (Input::StoreMember(state), _) => self.store_member = state,
            (Input::Committed(Ok(revision)), _) => {
                self.writing = Writing::Landed(revision);
                (self.store_down, self.refusal) = (None, None);
            }
            (Input::Committed(Err(failure)), _) => self.notice_failure(turn, failure),
            (Input::Switched { host, attempt, result }, Some(leader)) => {
                leader.fencer.switched(now, &host, attempt, result)
            }
            (Input::Probed { ticket, answer }, Some(leader)) => {
                leader.prober.answered(now, ticket, answer)
            }
            (Input::Placed { ticket, answer }, Some(leader)) => match &mut leader.reconciler.booker
            {
                booker if booker.is_waiting_for(ticket) => booker.placed(answer),
                _ => leader.admission.placed(ticket, answer),
            },
            (Input::Submit { ticket, submission }, Some(leader))
                if matches!(
                    submission.operation,
                    Operation::Attribute { .. } | Operation::Steer { .. }
                ) =>
            {
                leader.scribe.submit(turn, ticket, submission)
            }
            (Input::Submit { ticket, submission }, Some(leader)) => {
                leader.admission.submit(turn, ticket, submission)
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
        (self.trying_since, self.store_down) = (None, None);
        self.committer.abandon();
        if let (Some(leader), Some(view)) = (&mut self.leader, &self.view) {
            leader.admission.notice_stored(turn, World::new(view, &self.hearing, turn.now));
            leader.give_up(turn, &unwritable(&why));
        }
        self.refusal = Some(why);
    }

    pub fn advance(&mut self, turn: &mut Turn<Effect>) {
        let (now, me) = (turn.now, &self.me.peer.name);
        self.hearing.notice_pause(now);
        let Some(view) = &self.view else { return };
        match self.writing {
            Writing::Landed(revision) if view.revision >= revision => {
                (self.writing, self.trying_since) = (Writing::Idle, None)
            }
            Writing::Failed { retry_at } if turn.reached(retry_at) => self.writing = Writing::Idle,
            _ => {}
        }

        if view.head.incarnation < self.incarnation() {
            if let Writing::Idle = self.writing {
                self.writing = Writing::Sent;
                let transaction = self.committer.resume(view).unwrap_or_else(|| {
                    let budget = self.committer.budget();
                    self.committer
                        .begin(view, incarnation::begin(view, &self.me, turn.wall, budget))
                });
                turn.emit(Effect::Commit(transaction));
            }
            return;
        }

        let elected = view.is_control(me)
            && view.leader.as_ref() == Some(me)
            && view.host(me).is_some_and(|member| member.peer.id == self.me.peer.id);
        if let Some(mut deposed) =
            self.leader.take_if(|leader| !elected || leader.term != view.term)
        {
            deposed.give_up(turn, &no_leader());
            deposed.prober.give_way(turn);
        }
        if elected && self.leader.is_none() {
            (self.leader, self.trying_since) = (Some(Leader::new(view.term)), None);
            self.touched.everything();
            self.touched
                .jobs
                .extend(view.jobs.all().filter(|it| !it.state.has_ended()).map(|it| it.id));
        }
        let fit = |hearing: &Hearing| {
            let successor = |peer: &Peer| {
                !view.may_be_switched_off(&peer.name) && hearing.votes_of(&peer.name, now).is_some()
            };
            // If no other host could lead, none would ever close the fences that bar them all.
            let barred = view.may_be_switched_off(me)
                && view.roster.iter().flat_map(|roster| &roster.controls).any(successor);
            hearing.connected && view.is_control(me) && !barred
        };
        // A leader that cannot write stops claiming to lead, but goes on trying until it is replaced.
        let trouble = self
            .trying_since
            .into_iter()
            .chain(self.store_down.as_ref().map(|(since, _)| *since))
            .min();
        let stalled =
            trouble.is_some_and(|since| turn.reached(since + view.specs.cluster.fail_after()));
        for _ in 0..2 {
            // The first round may find the majority that makes this host fit to lead in the second.
            let standing = Standing {
                leads: elected && fit(&self.hearing) && !stalled,
                store: self.store_member.is_ok(),
            };
            self.hearing.advance(turn, view, standing, &mut self.touched);
        }

        let (fit, idle) = (fit(&self.hearing), matches!(self.writing, Writing::Idle));
        let world = World::new(view, &self.hearing, now);
        let transaction = match &mut self.leader {
            Some(leader) => {
                leader.notice(turn, world, std::mem::take(&mut self.touched));
                // No other host can take over an embedded store, so nobody should wait for that.
                if !fit || stalled || (self.store_down.is_some() && !self.me.shared_store) {
                    leader.give_up(turn, &no_leader());
                    self.committer.abandon();
                }
                let context = Context { wall: turn.wall, shared_store: self.me.shared_store };
                let committer = &mut self.committer;
                let write = || {
                    committer.resume(view).or_else(|| {
                        let budget = committer.budget();
                        let decided =
                            leader.decide(turn, world, me, context, budget, &mut self.tickets)?;
                        Some(committer.begin(view, decided))
                    })
                };
                (fit && idle).then(write).flatten()
            }
            None => {
                self.touched = Touched::default();
                let founds = self.me.founder && view.head_revision == 0;
                (idle && (founds || (fit && self.hearing.leaderless)))
                    .then(|| self.stand(turn, view))
                    .map(|election| self.committer.begin(view, election))
            }
        };
        if self.leader.as_mut().is_some_and(|leader| std::mem::take(&mut leader.runner.ends_hold)) {
            self.hearing.hold_ended = now;
        }
        match transaction {
            Some(transaction) => {
                (self.writing, self.trying_since) =
                    (Writing::Sent, self.trying_since.or(Some(now)));
                turn.emit(Effect::Commit(transaction));
            }
            None if idle => self.trying_since = None,
            None => {}
        }
    }

    /// The write that makes this host the leader, and in an empty store makes the cluster too.
    fn stand(&self, turn: &Turn<Effect>, view: &View) -> Changeset {
        let me = &self.me.peer.name;
        let mut draft = Draft::new(view, turn.wall, self.committer.budget());
        if view.head_revision == 0 {
            let Identity { peer, role, facts, .. } = self.me.clone();
            let member = Member { present: true, facts, ..Member::new(peer, role) };
            draft.put(Key::Member(me.clone()), Record::Member(member));
            draft.put(
                Key::Chunk(0),
                Record::Chunk(Chunk {
                    put: vec![Spec::Cluster(self.founding.clone())],
                    ..Chunk::default()
                }),
            );
            draft.head.chunks = 0..1;
        }
        draft.put(Key::Leader, Record::Leader(me.clone()));
        draft.event("cluster.leader", Some(me), Vec::new(), format!("{me} leads the cluster"));
        draft.finish()
    }
}
