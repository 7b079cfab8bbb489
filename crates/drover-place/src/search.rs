//! Shares the effort among the ways to find a placement and the ways to refute one.

use crate::board::{Board, NOWHERE};
use crate::construct::{force, keep_present, place_greedily};
use crate::effort::Effort;
use crate::repair::repair;
use crate::{Conflict, Problem, Solution, Verdict, conflict, exact};

/// The work of the first round. Each round doubles it.
const FIRST_ROUND: u64 = 200_000;
/// The work spent on keeping everything in place, before running instances may move instead.
const BEFORE_MOVING: u64 = 100_000_000;

pub fn run(problem: &Problem, effort: &mut Effort<'_>) -> Solution {
    let mut board = Board::new(problem);
    keep_present(&mut board);
    let kept = board.hosts();
    if place_greedily(&mut board, effort) {
        return Solution { hosts: board.answer(), verdict: Verdict::Whole };
    }
    let partial = board.answer();
    let left_out =
        (0..partial.len()).filter(|&demand| partial[demand].len() < problem.demands[demand].count);
    let conflict = match exact::is_refuted(problem) {
        true => Some(Conflict::all_of(problem)),
        false => effort.within(BEFORE_MOVING / 4, |effort| {
            conflict::among_neighbours(problem, left_out, effort)
        }),
    };
    let found = if conflict.is_some() { Some(false) } else { complete(&mut board, &kept, effort) };
    let verdict = match found {
        Some(true) => return Solution { hosts: board.answer(), verdict: Verdict::Whole },
        Some(false) => Verdict::Impossible(
            conflict.unwrap_or_else(|| Conflict::all_of(problem)).narrow(problem, effort),
        ),
        None => Verdict::Unknown,
    };
    Solution { hosts: partial, verdict }
}

/// Whether a whole placement exists. If one does, it is on the board.
fn complete(board: &mut Board<'_>, kept: &[u32], effort: &mut Effort<'_>) -> Option<bool> {
    if kept.iter().all(|host| *host == NOWHERE) {
        return alternate(board, kept, effort);
    } else if effort.within(BEFORE_MOVING, |effort| alternate(board, kept, effort)) == Some(true) {
        return Some(true);
    }
    board.restore(kept);
    board.pieces.iter_mut().for_each(|piece| piece.pinned = false);
    let found = alternate(board, &vec![NOWHERE; kept.len()], effort);
    if found == Some(true) {
        move_back(board, effort);
    }
    found
}

/// Gives the two searches ever longer turns. The exhaustive one starts from `fixed` each time.
fn alternate(board: &mut Board<'_>, fixed: &[u32], effort: &mut Effort<'_>) -> Option<bool> {
    place_greedily(board, effort);
    let (can_repair, mut round) = (force(board, effort), FIRST_ROUND);
    while !effort.is_spent() {
        board.forget_weights();
        if can_repair && effort.within(round, |effort| repair(board, effort)) {
            return Some(true);
        }
        let reached = board.hosts();
        board.restore(fixed);
        if let Some(found) = effort.within(round / 8, |effort| exact::search(board, effort)) {
            return Some(found);
        }
        board.restore(&reached);
        round = round.saturating_mul(2);
    }
    None
}

/// Returns each moved instance to its host, if the others that have moved can make way.
fn move_back(board: &mut Board<'_>, effort: &mut Effort<'_>) {
    let all = 0..board.pieces.len() as u32;
    let moves =
        |board: &Board<'_>, piece: u32| board.moves(piece, board.pieces[piece as usize].host);
    for piece in all.clone() {
        let home = board.pieces[piece as usize]
            .parts
            .iter()
            .map(|(_, home)| *home)
            .min()
            .unwrap_or(NOWHERE);
        if board.moves(piece, home) >= moves(board, piece)
            || !board.allows(piece, home)
            || effort.is_spent()
        {
            continue;
        }
        let before = board.hosts();
        board.shift(piece, home);
        for other in all.clone() {
            board.pieces[other as usize].pinned =
                other == piece || moves(board, other) < board.moves(other, NOWHERE);
        }
        board.forget_weights();
        if !effort.within(FIRST_ROUND * 4, |effort| repair(board, effort)) {
            board.restore(&before);
        }
    }
}
