//! Places what fits, the highest priority first, disturbing as little as it can.
//!
//! Invariant: between two admissions the board breaks no rule that binds a partial answer, and what
//! has been admitted keeps some host unless a higher priority, or what it avoids, needs the place.

mod evict;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::board::{Aim, Board};
use crate::construct::{keep_present, place_greedily, reconsider};
use crate::effort::Effort;
use crate::pieces::{LONGEST_CHAIN, NOWHERE, tied};
use crate::polish::polish;
use crate::whole::insist;
use crate::{Answer, Problem, RuleKind};

/// The work of a search, for each piece that it is to add, and at most.
const PER_PIECE: u64 = 300_000;
const PER_SEARCH: u64 = 20_000_000;

pub fn run(problem: &Problem, effort: &mut Effort<'_>) -> Answer {
    let sets = tied(problem, |rule| rule.is_hard(RuleKind::Together));
    if let Some(answer) =
        effort.within(effort.left() / 3, |effort| place_all(problem, &sets, effort))
    {
        return answer;
    }
    let mut admission = Admission::new(problem, &sets, effort.left() / 2);
    let astray = admission.board.pieces_where(|piece| admission.board.is_astray(piece));
    let mut order: Vec<usize> = (0..admission.units.len()).collect();
    order.sort_by_key(|unit| Reverse(admission.units[*unit].priority));
    let priorities: Vec<u32> = admission.units.iter().map(|unit| unit.priority).collect();
    for peers in order.chunk_by(|a, b| priorities[*a] == priorities[*b]) {
        admission.admit_peers(peers, effort);
    }
    let board = &mut admission.board;
    for piece in astray {
        if board.is_astray(piece) && !board.pieces[piece as usize].is_stand_in {
            let before = board.positions(&[piece]);
            reconsider(board, &[piece], effort);
            if board.is_astray(piece) {
                board.restore(&before);
            }
        }
    }
    board.answer()
}

fn is_evictable(board: &Board<'_>, piece: u32) -> bool {
    board.demands(piece).all(|demand| board.problem.demands[demand].evictable)
}

/// Who keeps a place that not all can keep. Lower is stronger.
fn claim(board: &Board<'_>, piece: u32) -> (bool, Reverse<u32>) {
    (is_evictable(board, piece), Reverse(board.priority(piece)))
}

/// A whole placement that moves only what has no valid place, and what is tied to that.
fn place_all(problem: &Problem, sets: &[Option<usize>], effort: &mut Effort<'_>) -> Option<Answer> {
    let mut board = Board::new(problem, Aim::Whole);
    let all = board.pieces_where(|_| true);
    keep_present(&mut board, &all, claim);
    let set = |piece| sets[board.lead(piece)];
    let is_unsettled = |piece| {
        let host = board.host(piece);
        host == NOWHERE
            || board.lacks(piece)
            || board.parts(piece).iter().any(|part| part.home != host)
    };
    let mut is_open = vec![false; sets.len()];
    board
        .pieces_where(is_unsettled)
        .into_iter()
        .filter_map(set)
        .for_each(|set_index| is_open[set_index] = true);
    let movable = board.pieces_where(|piece| {
        is_unsettled(piece) || set(piece).is_some_and(|set_index| is_open[set_index])
    });
    if place_greedily(&mut board, &movable, effort) {
        polish(&mut board, &movable, effort);
    } else {
        let work = (PER_PIECE * movable.len() as u64).min(PER_SEARCH);
        effort
            .within(work, |effort| insist(&mut board, &movable, effort))
            .filter(|found| *found)?;
    }
    Some(board.answer())
}

/// Pieces that are placed all or none.
#[derive(Default)]
struct Unit {
    pieces: Vec<u32>,
    stand_ins: Vec<u32>,
    /// Its own, or that of something which requires it.
    priority: u32,
}

struct Admission<'a> {
    board: Board<'a>,
    units: Vec<Unit>,
    unit_of: Vec<usize>,
    evictable: Vec<u32>,
    /// The work that searches leave for evictions, which matter more.
    reserve: u64,
}

impl<'a> Admission<'a> {
    fn new(problem: &'a Problem, sets: &[Option<usize>], reserve: u64) -> Self {
        let mut board = Board::new(problem, Aim::Partial);
        let priorities = inherited(problem);
        let mut units = Vec::new();
        let mut unit_of = Vec::new();
        let mut unit_of_set = BTreeMap::new();
        for piece in board.pieces_where(|_| true) {
            let index = sets[board.lead(piece)]
                .map_or(units.len(), |set| *unit_of_set.entry(set).or_insert(units.len()));
            units.resize_with(units.len().max(index + 1), Unit::default);
            let unit = &mut units[index];
            unit.priority =
                board.demands(piece).map(|demand| priorities[demand]).fold(unit.priority, u32::max);
            if board.pieces[piece as usize].is_stand_in {
                unit.stand_ins.push(piece)
            } else {
                unit.pieces.push(piece)
            }
            unit_of.push(index);
        }
        let singles = board.pieces_where(|piece| {
            board.pieces[piece as usize].is_stand_in || sets[board.lead(piece)].is_none()
        });
        keep_present(&mut board, &singles, claim);
        let evictable = board
            .pieces_where(|piece| is_evictable(&board, piece) && board.moves(piece, NOWHERE) > 0);
        let mut admission = Self { board, units, unit_of, evictable, reserve };
        unit_of_set.into_values().for_each(|unit| admission.keep_if_intact(unit));
        admission
    }

    /// A tied unit that is all there, and valid, needs no stand-ins.
    fn keep_if_intact(&mut self, unit: usize) {
        let board = &mut self.board;
        let Unit { pieces, stand_ins, .. } = &self.units[unit];
        let instances: usize = pieces.iter().map(|piece| board.parts(*piece).len()).sum();
        if stand_ins.iter().filter(|piece| board.is_placed(**piece)).count() == instances {
            let before = board.lift(stand_ins);
            if !pieces.iter().all(|&piece| {
                board.moves(piece, board.home(piece)) == 0
                    && board.try_place(piece, board.home(piece))
            }) {
                board.lift(pieces);
                board.restore(&before);
            }
        }
    }

    fn is_waiting(&self, unit: usize) -> bool {
        !self.board.is_placed(self.units[unit].pieces[0])
    }

    /// Admits units of one priority: all at once if they fit, and else the smallest first.
    fn admit_peers(&mut self, peers: &[usize], effort: &mut Effort<'_>) {
        let mut waiting: Vec<usize> =
            peers.iter().copied().filter(|peer| self.is_waiting(*peer)).collect();
        if effort.is_stopped()
            || (waiting.len() > 1
                && self.attempt(&waiting, |admission, pieces| admission.fit(pieces, effort)))
        {
            return;
        }
        waiting.sort_by_cached_key(|unit| {
            let board = &self.board;
            let pieces = &self.units[*unit].pieces;
            let instances: usize = pieces.iter().map(|piece| board.parts(*piece).len()).sum();
            let size =
                pieces.iter().fold(0.0, |sum, piece| sum + board.size(*piece)) / instances as f64;
            let is_new = pieces.iter().all(|piece| board.moves(*piece, NOWHERE) == 0);
            (pieces.iter().map(|piece| board.depth(*piece)).max(), is_new, size.to_bits())
        });
        let mut refused = None;
        for unit in waiting {
            let first = self.board.parts(self.units[unit].pieces[0])[0];
            if refused != Some(first)
                && !effort.is_stopped()
                && !self.admit(unit, effort)
                && !self.overrule(unit, effort)
            {
                refused = Some(first);
            }
        }
    }

    /// Tries a way to place the units. Unless it works, their stand-ins are back.
    fn attempt(&mut self, units: &[usize], way: impl FnOnce(&mut Self, &[u32]) -> bool) -> bool {
        let units = || units.iter().map(|unit| &self.units[*unit]);
        let pieces: Vec<u32> = units().flat_map(|unit| &unit.pieces).copied().collect();
        let stand_ins: Vec<u32> = units().flat_map(|unit| &unit.stand_ins).copied().collect();
        let before = self.board.lift(&stand_ins);
        keep_present(&mut self.board, &pieces, claim);
        let worked = way(self, &pieces);
        if !worked {
            self.board.lift(&pieces);
            self.board.restore(&before);
        }
        worked
    }

    fn admit(&mut self, unit: usize, effort: &mut Effort<'_>) -> bool {
        // Only an instance that needs a host may evict, and only by its own priority.
        let board = &self.board;
        let Unit { pieces, stand_ins, .. } = &self.units[unit];
        let mut lacking = BTreeMap::<usize, usize>::new();
        pieces
            .iter()
            .flat_map(|piece| board.demands(*piece))
            .for_each(|demand_index| *lacking.entry(demand_index).or_default() += 1);
        for &piece in stand_ins.iter().filter(|piece| board.is_placed(**piece)) {
            lacking.entry(board.lead(piece)).and_modify(|count| *count -= 1);
        }
        let lacking = lacking.into_iter().filter(|(_, count)| *count > 0);
        let power = lacking
            .map(|(demand_index, _)| board.problem.demands[demand_index].priority)
            .max()
            .unwrap_or(0);
        self.attempt(&[unit], |admission, pieces| {
            admission.fit(pieces, effort) || admission.evict(pieces, power, effort)
        })
    }

    /// Places the pieces without touching anything else that stays.
    fn fit(&mut self, pieces: &[u32], effort: &mut Effort<'_>) -> bool {
        if place_greedily(&mut self.board, pieces, effort) {
            polish(&mut self.board, pieces, effort);
            return true;
        }
        self.search(pieces, &[], effort)
    }

    /// What was admitted before may change hosts, and so may the `victims`.
    fn search(&mut self, pieces: &[u32], victims: &[u32], effort: &mut Effort<'_>) -> bool {
        let board = &mut self.board;
        let spare = effort.left().saturating_sub(self.reserve);
        if spare == 0 {
            return false;
        }
        effort.spend(board.pieces.len());
        let mut movable = board.pieces_where(|piece| board.is_placed(piece) && !board.stays(piece));
        movable.extend(pieces);
        movable
            .extend(victims.iter().filter(|victim| !board.pieces[**victim as usize].is_stand_in));
        movable.sort_unstable();
        movable.dedup();
        let work = (PER_PIECE * pieces.len() as u64).min(PER_SEARCH).min(spare / 2 + 1);
        effort.within(work, |effort| insist(board, &movable, effort)) == Some(true)
    }
}

/// For each demand, the highest priority among itself and all that cannot run without it.
fn inherited(problem: &Problem) -> Vec<u32> {
    let mut priorities: Vec<u32> = problem.demands.iter().map(|demand| demand.priority).collect();
    let rules: Vec<_> =
        problem.rules.iter().filter(|rule| rule.is_hard(RuleKind::Requires)).collect();
    for rule in rules.iter().cycle().take(rules.len() * LONGEST_CHAIN) {
        let firsts =
            rule.members[0].demands().iter().filter(|demand| problem.demands[**demand].count > 0);
        let highest = firsts.map(|first| priorities[*first]).max().unwrap_or(0);
        for &second in rule.members[1].demands() {
            priorities[second] = priorities[second].max(highest);
        }
    }
    priorities
}
