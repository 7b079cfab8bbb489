//! Places everything or nothing: shares the effort among the ways to find a placement, to refute
//! one, and to make one cheaper.

use crate::board::{Aim, Board};
use crate::construct::{force, keep_present, place_greedily, reconsider};
use crate::effort::Effort;
use crate::eject::{Ejected, make_room};
use crate::repair::repair;
use crate::{Conflict, Problem, Solution, Verdict, conflict, exact, refute};

/// The work of the first round. Each round doubles it.
const FIRST_ROUND: u64 = 200_000;
/// The work spent on keeping everything in place before running instances may move: for each piece
/// without a host of its own, and at most.
const BEFORE_MOVING: (u64, u64) = (2_000_000, 200_000_000);
const BEFORE_SEARCHING: u64 = 25_000_000;
/// The work of each way to make a placement cheaper.
const POLISH: u64 = 2_000_000;
/// With more pieces than this, an exhaustive search would never get back to the first of them.
const EXACT_UP_TO: usize = 64;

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
        let left_out = all.iter().filter(|it| !board.is_placed(**it) || board.lacks(**it));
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
    let free = loose(board, movable);
    if free.len() == movable.len() {
        let found = complete(board, movable, effort);
        return found.inspect(|found| _ = found.then(|| tidy(board, movable, effort)));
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

/// Those of the pieces that are new or have moved.
pub fn loose(board: &Board<'_>, pieces: &[u32]) -> Vec<u32> {
    pieces.iter().copied().filter(|piece| !board.stays(*piece)).collect()
}

/// Makes room for each piece that is nowhere, or changes nothing.
fn eject(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) -> bool {
    let (before, mut can_yield) = (board.positions(movable), vec![false; board.pieces.len()]);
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
        free.iter().copied().filter(|it| !board.is_placed(*it)).take(16).collect();
    let before = board.lift(free);
    let mut found = refute::on_board(board, free, &suspects).then_some(false);
    board.restore(&before);
    board.forget_weights();
    let can_repair = found.is_none() && force(board, free, effort);
    // A few pieces are settled sooner than the local search gives up.
    let mut round = if free.len() <= 8 { FIRST_ROUND / 64 } else { FIRST_ROUND };
    while found.is_none() && !effort.is_spent() {
        board.forget_weights();
        if can_repair && effort.within(round, |effort| repair(board, free, effort)) {
            return Some(true);
        }
        let reached = board.lift(free);
        let share = if free.len() <= EXACT_UP_TO { round } else { round / 8 };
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
    reconsider(board, &loose(board, movable), effort);
}

/// Lowers the moves of a whole placement, and then the cost of its soft rules.
pub fn polish(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) {
    let cost = |board: &Board<'_>| (board.moved(movable), board.ledger.score.soft);
    let before = cost(board);
    let forced: usize = movable.iter().map(|it| board.moves(*it, board.home(*it))).sum();
    if before.0 > forced {
        effort.within(POLISH, |effort| move_back(board, movable, effort));
        if movable.len() <= EXACT_UP_TO {
            effort.within(POLISH, |effort| exact::improve(board, movable, 0, effort));
        }
    }
    let free = loose(board, movable);
    if board.ledger.score.soft > 0 && free.len() <= EXACT_UP_TO {
        effort.within(POLISH, |effort| exact::improve(board, &free, 0, effort));
    }
    if cost(board) != before {
        reconsider(board, &free, effort);
    }
}

/// Returns each moved instance to its host, if the others that have moved can make way.
fn move_back(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) {
    for piece in loose(board, movable) {
        if effort.is_spent() {
            return;
        }
        effort.spend(movable.len());
        let before = board.lift(&loose(board, movable));
        let is_home = !board.is_placed(piece) && board.try_place(piece, board.home(piece));
        let free = loose(board, movable);
        for &(other, host) in before.iter().filter(|_| is_home) {
            _ = other != piece && board.try_place(other, host);
        }
        if !is_home
            || effort.within(FIRST_ROUND, |effort| complete(board, &free, effort)) != Some(true)
        {
            board.restore(&before);
        }
    }
}
