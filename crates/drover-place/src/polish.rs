//! Makes a whole placement cheaper, with bounded work: first in moves, then in soft rules.

use crate::anneal::{anneal, lanes};
use crate::board::Board;
use crate::construct::reconsider;
use crate::costs::{PerMove, Tuning};
use crate::effort::Effort;
use crate::exact;

/// The work for each piece in question, and in all.
const PER_PIECE: u64 = 50_000;
const AT_MOST: u64 = 40_000_000;
const EXACT: u64 = 1_000_000;

pub fn polish(board: &mut Board<'_>, movable: &[u32], effort: &mut Effort<'_>) {
    let cost = |board: &Board<'_>| (board.moved(movable), board.ledger.score.soft);
    let before = cost(board);
    let forced: usize = movable.iter().map(|piece| board.moves(*piece, board.home(*piece))).sum();
    if before.0 > forced {
        let tuning = Tuning { heat: (0.1, 0.05), overload: 10.0, breach: 1.0, soft: 0.0, lanes: 1 };
        lower(
            board,
            movable,
            (PerMove(1.0), tuning),
            (before.0 - forced) * 10,
            forced as f64,
            effort,
        );
    }
    let free = board.loose(movable);
    if board.ledger.score.soft > 0 && free.len() > 1 {
        soften(board, &free, effort);
    }
    if cost(board) != before {
        reconsider(board, &board.loose(movable), effort);
    }
}

fn soften(board: &mut Board<'_>, free: &[u32], effort: &mut Effort<'_>) {
    let soft = board.ledger.score.soft;
    let was = board.lift(free);
    let is_required = free
        .iter()
        .flat_map(|piece| board.demands(*piece))
        .any(|demand| board.ledger.is_required(demand));
    // What is broken without them is not theirs to mend.
    let least = if is_required { 0 } else { board.ledger.score.soft };
    board.restore(&was);
    if soft > least {
        let weights = || {
            board.problem.rules.iter().filter_map(|rule| rule.weight).map(|weight| weight.max(1))
        };
        let [light, heavy] =
            [weights().min(), weights().max()].map(|weight| f64::from(weight.unwrap_or(1)));
        let heat = (heavy * 0.15, light * 0.08);
        let tuning = Tuning { heat, overload: heavy * 10.0, breach: heavy, soft: 1.0, lanes: 1 };
        lower(board, free, (PerMove(0.0), tuning), free.len(), least as f64, effort);
    }
}

/// Lowers the cost by local search, unless an exhaustive one settles it first. `doubtful` is about
/// how many pieces might be better elsewhere.
fn lower(
    board: &mut Board<'_>,
    pieces: &[u32],
    (costs, tuning): (PerMove, Tuning),
    doubtful: usize,
    enough: f64,
    effort: &mut Effort<'_>,
) {
    let is_small = pieces.len().max(board.on_host.len()) <= exact::FEW;
    if effort.is_spent()
        || is_small && effort.within(EXACT, |effort| exact::improve(board, pieces, 0, effort))
    {
        return;
    }
    let work = (PER_PIECE * doubtful as u64).min(AT_MOST).min(effort.left());
    let tuning = Tuning { lanes: lanes(board, work / 2), ..tuning };
    effort.within(work, |effort| anneal(board, pieces, (&costs, tuning), enough, effort));
}
