//! Takes the best valid move again and again, until none is worth making.
//!
//! Invariant: whether a move is worth making depends only on where things are, so a second run on a
//! finished result finds none. Each move mends a rule or lowers the sum of squared loads, so it ends.

mod mend;
mod steps;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::board::{Aim, Board, Positions, float};
use crate::effort::Effort;
use crate::pieces::{glued, tied};
use crate::{Move, Problem, Rebalancing, RuleKind};

/// A move must leave its source fuller than its destination was, by this share of a host.
const NEGLIGIBLE_GAP: f64 = 0.02;
/// Nor is a tiny instance worth moving.
const NEGLIGIBLE_GAIN: f64 = 1e-5;
/// Among many hosts, a piece looks at this many until that finds no more.
const GLANCE: usize = 128;

pub fn run(problem: &Problem, most_moves: usize, effort: &mut Effort<'_>) -> Rebalancing {
    let mut descent = Descent::new(problem, most_moves);
    let mut finished = descent.run(effort);
    // A piece that moved twice should go straight to where it ended.
    let mut shifted: Vec<u32> = descent.steps.iter().flatten().map(|(piece, _)| *piece).collect();
    let mut seen = vec![false; descent.board.pieces.len()];
    let count = shifted.len();
    shifted.retain(|piece| !std::mem::replace(&mut seen[*piece as usize], true));
    if shifted.len() < count {
        let targets = descent.board.positions(&shifted);
        shifted.into_iter().for_each(|piece| descent.put(piece, descent.origins[piece as usize]));
        match steps::order(&mut descent.board, targets, &descent.sets, effort) {
            Some(steps) => descent.steps = steps,
            None => finished = descent.run_again(effort),
        }
    }
    let as_move = |&(piece, to): &(u32, u32)| Move {
        demand: descent.board.lead(piece),
        from: descent.origins[piece as usize],
        to,
    };
    let steps = descent.steps.iter().map(|step| step.iter().map(as_move).collect()).collect();
    Rebalancing { steps, finished }
}

/// What a move is good for. Higher is better, field by field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Gain {
    mends: i64,
    soft: i128,
    evens: i64,
}

/// Shares as whole numbers, which can be ordered.
fn whole(share: f64) -> i64 {
    (share * 1e12) as i64
}

struct Descent<'a> {
    /// Each piece is one instance, and its home is where the steps so far have taken it.
    board: Board<'a>,
    /// By piece, where it was at the start.
    origins: Vec<u32>,
    /// By demand, the set that may have to move in one step.
    sets: Vec<Option<usize>>,
    glued: Vec<Option<usize>>,
    /// By capacity, then by host: the share in use, and the share that one unit takes.
    loads: Vec<Vec<(f64, f64)>>,
    /// By capacity: its weight, over the units of a typical host.
    worth: Vec<f64>,
    gains: Vec<f64>,
    steps: Vec<Positions>,
    most_moves: usize,
    moved: usize,
    may_move_again: bool,
    /// A useful move was left out.
    is_cut_short: bool,
}

impl<'a> Descent<'a> {
    fn new(problem: &'a Problem, most_moves: usize) -> Self {
        let mut board = Board::new(problem, Aim::Rebalance);
        board
            .pieces_where(|_| true)
            .into_iter()
            .for_each(|piece| _ = board.shift(piece, board.parts(piece)[0].home));
        let worth = |dimension: usize| {
            let total: f64 = problem.hosts.iter().map(|host| host.total[dimension] as f64).sum();
            board.weights[dimension] * board.units[dimension] as f64 * problem.hosts.len() as f64
                / total.max(1.0)
        };
        Self {
            sets: tied(problem, |rule| {
                rule.is_hard(RuleKind::Together) || rule.is_hard(RuleKind::Requires)
            }),
            origins: board.pieces.iter().map(|piece| piece.parts[0].home).collect(),
            glued: glued(problem),
            loads: vec![vec![(0.0, 0.0); problem.hosts.len()]; board.dimensions],
            worth: (0..board.dimensions).map(worth).collect(),
            gains: Vec::new(),
            steps: Vec::new(),
            most_moves,
            moved: 0,
            may_move_again: true,
            is_cut_short: false,
            board,
        }
    }

    /// Says whether it came to the end.
    fn run(&mut self, effort: &mut Effort<'_>) -> bool {
        let hosts = self.board.on_host.len();
        (0..hosts as u32).for_each(|host| self.weigh(host));
        // Moves that mend come first, so that the bound on moves is spent on them.
        let mut mending = true;
        loop {
            self.is_cut_short = false;
            let has_moved = (hosts > GLANCE && !mending && self.sweep(GLANCE, false, effort))
                || self.sweep(hosts, mending, effort)
                || self.mend_jointly(effort);
            if effort.is_spent() || (!has_moved && !mending) {
                return !effort.is_spent() && !self.is_cut_short;
            }
            mending &= has_moved;
        }
    }

    /// Keeps the steps up to the first that moves a piece again, and goes on without such moves.
    fn run_again(&mut self, effort: &mut Effort<'_>) -> bool {
        self.moved = 0;
        self.may_move_again = false;
        for step in std::mem::take(&mut self.steps) {
            if !self.can_afford(&step) {
                break;
            }
            self.commit(step);
        }
        self.run(effort)
    }

    fn weigh(&mut self, host: u32) {
        for (dimension, loads) in self.loads.iter_mut().enumerate() {
            let total = self.board.problem.hosts[host as usize].total[dimension];
            let unit =
                if total == 0 { 0.0 } else { self.board.units[dimension] as f64 / total as f64 };
            loads[host as usize] = (self.board.load(host, dimension, 0), unit);
        }
    }

    fn put(&mut self, piece: u32, to: u32) {
        let from = self.board.host(piece);
        self.board.shift(piece, to);
        self.board.pieces[piece as usize].parts[0].home = to;
        self.weigh(from);
        self.weigh(to);
    }

    fn is_away(&self, piece: u32, host: u32) -> bool {
        self.origins[piece as usize] != host
    }

    fn moved_after(&self, step: &[(u32, u32)]) -> usize {
        step.iter().fold(self.moved, |sum, &(piece, to)| {
            sum + usize::from(self.is_away(piece, to))
                - usize::from(self.is_away(piece, self.board.host(piece)))
        })
    }

    fn can_afford(&mut self, step: &[(u32, u32)]) -> bool {
        let is_repeat = step.iter().any(|(piece, _)| self.is_away(*piece, self.board.host(*piece)));
        let can = self.moved_after(step) <= self.most_moves && (self.may_move_again || !is_repeat);
        self.is_cut_short |= !can;
        can
    }

    fn commit(&mut self, step: Positions) {
        self.moved = self.moved_after(&step);
        step.iter().for_each(|(piece, to)| self.put(*piece, *to));
        self.steps.push(step);
    }

    /// Gives each piece a turn, the one with the most to gain first. Says whether any moved.
    fn sweep(&mut self, reach: usize, only_mending: bool, effort: &mut Effort<'_>) -> bool {
        let taken = self.steps.len();
        let mut queue = BinaryHeap::new();
        // Among many pieces, keeping the exact order would cost more than it gains.
        let tolerance = if self.board.pieces.len() > 1000 { 2 } else { 1 };
        let half = effort.left() / 2;
        for piece in self.board.pieces_where(|_| true) {
            // Some moves are better than a full list of them that is never used.
            if effort.left() < half && !queue.is_empty() {
                break;
            }
            let is_hopeless = self.is_cut_short && self.moved == self.most_moves;
            if effort.is_spent() || is_hopeless {
                return false;
            }
            if let Some((gain, step)) = self.best_step(piece, reach, only_mending, effort) {
                queue.extend(self.can_afford(&step).then_some((gain, Reverse(piece))));
            }
        }
        while let Some((_, Reverse(piece))) = queue.pop().filter(|_| !effort.is_spent()) {
            let Some((gain, step)) = self.best_step(piece, reach, only_mending, effort) else {
                continue;
            };
            let generous =
                Gain { evens: gain.evens.max(gain.evens.saturating_mul(tolerance)), ..gain };
            if !self.can_afford(&step) {
                if self.moved == self.most_moves {
                    break;
                }
            } else if queue.peek().is_some_and(|(next, _)| generous < *next) {
                queue.push((gain, Reverse(piece)));
            } else {
                self.commit(step);
            }
        }
        self.steps.len() > taken
    }

    /// The piece, and those on its host that must share a host with it.
    fn party(&self, piece: u32) -> Vec<u32> {
        let set = |piece| self.glued[self.board.lead(piece)];
        let here = self.board.on_host[self.board.host(piece) as usize].iter().copied();
        match set(piece) {
            None => vec![piece],
            own => here.filter(|other| set(*other) == own).collect(),
        }
    }

    /// What the party's leaving would mend of hard rules, and of soft ones that bind it.
    fn trouble(&mut self, party: &[u32]) -> Gain {
        let host = self.board.host(party[0]);
        let board = &mut self.board;
        let overloads = board.slack(host).iter().enumerate().filter(|(_, slack)| **slack < 0);
        let eased = overloads
            .map(|(dimension, slack)| float(board.need_of(party, dimension)) / -float(*slack));
        let mut mends: f64 =
            eased.filter(|relief| *relief > 0.0).map(|relief| relief.clamp(1e-6, 1.0)).sum();
        // What must move anyway goes first, as that may mend the rest.
        if party.iter().any(|piece| !board.allows(*piece, host) || board.is_astray(*piece)) {
            mends += 1000.0;
        }
        let own = |board: &Board<'_>| {
            let all = board.ledger.score;
            let others = board.ledger.by_seconds;
            (all.breaches - others.breaches, all.soft - others.soft)
        };
        let before = own(board);
        let was = board.lift(if board.ledger.score == Default::default() { &[] } else { party });
        let after = own(board);
        board.restore(&was);
        mends += (before.0 - after.0) as f64;
        Gain { mends: whole(mends), soft: (before.1 - after.1).max(0), evens: 0 }
    }

    fn best_step(
        &mut self,
        piece: u32,
        reach: usize,
        only_mending: bool,
        effort: &mut Effort<'_>,
    ) -> Option<(Gain, Positions)> {
        let party = self.party(piece);
        let from = self.board.host(piece);
        let trouble = self.trouble(&party);
        let is_anchored =
            party.iter().any(|piece| self.board.problem.demands[self.board.lead(*piece)].anchored);
        effort.spend(10 * party.len());
        if trouble.mends == 0 && (only_mending || (is_anchored && trouble.soft == 0)) {
            return None;
        }
        let first = effort.below(self.board.on_host.len() - reach + 1);
        let negligible = self.estimate(&party, first..first + reach);
        effort.spend(reach / 4);
        let least = if is_anchored { i64::MAX } else { whole(negligible) };
        let mut best = None;
        let mut gain = Gain { evens: least, ..Gain::default() };
        let soft = self.board.ledger.score.soft;
        let board = &mut self.board;
        // Rules seldom refuse the host with the most to gain, and then no other need be tried.
        let most =
            self.gains.iter().fold(f64::MIN, |most, gain| if *gain > most { *gain } else { most });
        let floor = if trouble == Gain::default() { negligible } else { f64::MIN };
        for floor in [most, floor].into_iter().filter(|threshold| *threshold >= floor) {
            for (to, &evens) in
                (first as u32..).zip(&self.gains).filter(|(_, gain)| **gain >= floor)
            {
                let hope = Gain { evens: whole(evens), ..trouble };
                if hope <= gain || to == from || !board.has_room(piece, to) {
                    continue;
                }
                effort.spend(30 * party.len());
                let step: Positions = party.iter().map(|piece| (*piece, to)).collect();
                if steps::take(board, &step) {
                    let real = Gain { soft: hope.soft.min(soft - board.ledger.score.soft), ..hope };
                    party.iter().for_each(|piece| _ = board.shift(*piece, from));
                    if real > gain {
                        best = Some(step);
                        gain = real;
                    }
                }
            }
            if gain == (Gain { evens: whole(most), ..trouble }) {
                break;
            }
        }
        // Of two moves that mend as much, the one that is not anchored comes first.
        gain.mends -= i64::from(is_anchored && gain.mends > 0);
        best.map(|step| (gain, step))
    }

    /// Fills `gains` with what each of these hosts would take off the sum of squared loads, in which
    /// a host counts by its size. Gives the gain that is not worth this move.
    fn estimate(&mut self, party: &[u32], hosts: std::ops::Range<usize>) -> f64 {
        self.gains.clear();
        self.gains.resize(hosts.len(), 0.0);
        let mut size = 0.0;
        for (dimension, (loads, worth)) in self.loads.iter().zip(&self.worth).enumerate() {
            let need = float(self.board.need_of(party, dimension));
            let half = need / 2.0;
            let stake = need * worth;
            let (load, unit) = loads[self.board.host(party[0]) as usize];
            let source = load - half * unit;
            for (gain, (load, unit)) in self.gains.iter_mut().zip(&loads[hosts.clone()]) {
                *gain += stake * (source - load - half * unit);
            }
            size += stake;
        }
        (size * NEGLIGIBLE_GAP).max(NEGLIGIBLE_GAIN)
    }
}
