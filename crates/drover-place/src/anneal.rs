//! Runs the lanes of the local search, in rounds, on as many threads as the limit allows.
//!
//! Invariant: a lane's course depends on its seed and its work alone, never on its thread.

use crate::board::Board;
use crate::costs::{Costs, Tuning, WIDEST};
use crate::effort::Effort;
use crate::lane::Lane;

/// The most work of one lane in one round. The heat falls between rounds.
const ROUND: u64 = 2_000_000;
const LEAST_ROUNDS: u64 = 32;
const PER_LANE: u64 = 10_000_000;
const MOST_LANES: u64 = 16;
/// How many pieces and hosts all lanes may hold between them.
const COPIED: usize = 40_000;

/// How many lanes so much work is worth. A long search gains more from a fresh start than from
/// going on, and only then are threads worth starting.
pub fn lanes(board: &Board<'_>, work: u64) -> usize {
    // Each lane copies the board.
    let affordable = COPIED / (board.pieces.len() + board.on_host.len() + 1);
    ((work / PER_LANE).min(MOST_LANES) as usize).min(affordable).max(1)
}

/// Rearranges the `free` pieces, which must be on some host, until the effort is spent or a valid
/// placement costs at most `enough`. It leaves the cheapest valid one that it saw, and says
/// whether there was one.
pub fn anneal<C: Costs>(
    board: &mut Board<'_>,
    free: &[u32],
    (costs, tuning): (&C, Tuning),
    enough: f64,
    effort: &mut Effort<'_>,
) -> bool {
    if free.is_empty() || effort.is_spent() {
        return false;
    }
    let transient =
        (0..board.dimensions).filter(|dimension| costs.is_transient(*dimension)).count();
    // Rows of a fixed width make the search several times faster.
    let run = match board.dimensions + transient {
        0..=4 => run::<C, 1>,
        5..=8 => run::<C, 2>,
        9..=16 => run::<C, 4>,
        _ => run::<C, WIDEST>,
    };
    run(board, free, (costs, tuning), enough, effort)
}

fn run<C: Costs, const WIDTH: usize>(
    board: &mut Board<'_>,
    free: &[u32],
    (costs, tuning): (&C, Tuning),
    enough: f64,
    effort: &mut Effort<'_>,
) -> bool {
    let mut copies: Vec<_> = (1..tuning.lanes.min(256)).map(|_| board.clone()).collect();
    effort.spend(
        (board.pieces.len() + board.on_host.len()) * (1 + 20 * copies.len()) + free.len() * 20,
    );
    let boards = std::iter::once(&mut *board).chain(&mut copies);
    let mut lanes: Vec<_> = boards
        .map(|board| Lane::new(board, free, costs.clone(), tuning, effort.below(1 << 30) as u64))
        .collect();
    let whole = effort.left();
    while !effort.is_spent() && !lanes.iter().any(|lane| lane.has_reached(enough)) {
        let progress = costs.progress().unwrap_or(1.0 - effort.left() as f64 / whole as f64);
        if progress >= 1.0 {
            break;
        }
        let work = (whole / LEAST_ROUNDS / lanes.len() as u64).clamp(1, ROUND);
        effort.share(&mut lanes, work, |lane, effort| lane.run(progress, enough, effort));
    }
    let cost = |lane: &Lane<'_, '_, C, WIDTH>| lane.least_cost.unwrap_or(f64::INFINITY);
    let Some(best) = lanes.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))) else {
        return false;
    };
    let is_valid = best.least_cost.is_some();
    let positions = best.result();
    board.restore(&positions);
    is_valid
}
