//! Places everything or nothing: shares the effort among the ways to find a placement and the
//! ways to refute one.

use crate::anneal::{anneal, lanes};
use crate::board::{Aim, Board};
use crate::construct::{force, keep_present, place_greedily, reconsider};
use crate::costs::{PerMove, Tuning};
use crate::effort::Effort;
use crate::eject::{Ejected, make_room};
use crate::polish::polish;
use crate::{Conflict, Problem, Solution, Verdict, conflict, exact, refute};

/// The work of the first round. Each round doubles it.
const FIRST_ROUND: u64 = 200_000;
/// The work spent on keeping everything in place before running instances may move: for each piece
/// without a host of its own, and at most.
const BEFORE_MOVING: (u64, u64) = (2_000_000, 200_000_000);
const BEFORE_SEARCHING: u64 = 25_000_000;
/// Costs are in shares of a host by which it is overfilled.
const MENDING: Tuning =
    Tuning { heat: (0.002, 0.002), overload: 1.0, breach: 0.05, soft: 0.0, lanes: 1 };
const MOVE_WHILE_MENDING: PerMove = PerMove(0.02);

pub fn run(problem: &Problem, effort: &mut Effort<'_>) -> Solution {
    let mut board = Board::new(problem, Aim::Whole);
    let all = board.pieces_where(|_| true);
    keep_present(&mut board, &all, |_, _| ());
    if place_greedily(&mut board, &all, effort) {
        polish(&mut board, &all, effort);
        return Solution { hosts: board.answer(), verdict: Verdict::Whole };
    }
    let conflict = if effort.is_stopped() {
        None
    } else if refute::by_counting(problem) {
        Some(Conflict::all_of(problem))
    } else {
        let left_out = all.iter().filter(|piece| !board.is_placed(**piece) || board.lacks(**piece));
        let suspects = left_out.flat_map(|piece| board.demands(*piece));
        effort.within(BEFORE_SEARCHING.min(effort.left() / 4), |effort| {
            conflict::among_neighbours(problem, suspects, effort)
        })
    };
    let found = if conflict.is_some() { Some(false) } else { insist(&mut board, &all, effort) };
    let verdict = match found {
        Some(true) => Verdict::Whole,
        Some(false) => Verdict::Impossible(
            conflict.unwrap_or_else(|| Conflict::all_of(problem)).narrow(problem, effort),
        ),
        None => Verdict::Unknown,
    };
    while board.ledger.score.unmet > 0 {
        board.lift(&board.pieces_where(|piece| board.lacks(piece)));
    }
    Solution { hosts: board.answer(), verdict }
}

/// Places all these pieces, moving as few as it can of those that stay so far. Gives whether that
/// is possible, if it finds out. Unless it is, the board is as it was.
pub fn insist(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) -> Option<bool> {
    let free = board.loose(movable);
    if free.len() == movable.len() {
        let found = complete(board, movable, effort);
        if found == Some(true) {
            tidy(board, movable, effort);
        }
        return found;
    }
    let patience =
        (BEFORE_MOVING.0 * free.len() as u64).min(BEFORE_MOVING.1).min(effort.left() / 2);
    if effort.within(patience, |effort| complete(board, &free, effort)) != Some(true)
        && !effort.within(effort.left() / 2, |effort| eject(board, movable, effort))
    {
        let found = complete(board, movable, effort);
        if found != Some(true) {
            return found;
        }
    }
    tidy(board, movable, effort);
    Some(true)
}

/// Makes room for each piece that is nowhere, or changes nothing.
fn eject(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) -> bool {
    let before = board.positions(movable);
    let mut can_yield = vec![false; board.pieces.len()];
    movable.iter().for_each(|piece| can_yield[*piece as usize] = true);
    let can_yield = |piece: u32| can_yield[piece as usize];
    let is_whole = movable.iter().all(|&piece| {
        board.is_placed(piece)
            || make_room(board, piece, &can_yield, Ejected::MustFit, effort).is_some()
    }) && board.ledger.score.unmet == 0;
    if !is_whole {
        board.restore(&before);
    }
    is_whole
}

/// Like `insist`, but at any number of moves. It gives the two searches ever longer turns.
fn complete(board: &mut Board<'_>, free: &[u32], effort: &mut Effort<'_>) -> Option<bool> {
    if effort.is_spent() {
        return None;
    }
    effort.spend(free.len() * 20 + board.on_host.len());
    let suspects: Vec<u32> =
        free.iter().copied().filter(|piece| !board.is_placed(*piece)).take(16).collect();
    let before = board.lift(free);
    let mut found = refute::on_board(board, free, &suspects).then_some(false);
    board.restore(&before);
    let can_repair = found.is_none() && force(board, free, effort);
    // A few pieces are settled sooner than the local search gives up.
    let mut round = if free.len() <= 8 { FIRST_ROUND / 64 } else { FIRST_ROUND };
    while found.is_none() && !effort.is_spent() {
        let tuning = Tuning { lanes: lanes(board, round.min(effort.left())), ..MENDING };
        if can_repair
            && effort.within(round, |effort| {
                anneal(board, free, (&MOVE_WHILE_MENDING, tuning), f64::INFINITY, effort)
            })
        {
            return Some(true);
        }
        let reached = board.lift(free);
        let share = if free.len() <= exact::FEW { round } else { round / 8 };
        found = effort.within(share, |effort| exact::find(board, free, effort));
        if found.is_none() {
            board.restore(&reached);
        }
        round = round.saturating_mul(2);
    }
    if found != Some(true) {
        board.restore(&before);
    }
    found
}

/// A search heeds neither ranking nor policy, so what it placed gets to choose again.
fn tidy(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) {
    polish(board, movable, effort);
    reconsider(board, &board.loose(movable), effort);
}
