//! Orders moves so that each is valid when its turn comes.

use std::collections::BTreeMap;

use crate::board::{Board, Positions, pieces_of};
use crate::effort::Effort;

/// Shifts the pieces at once, if they have room before any of them leaves, break no hard rule where
/// they arrive, and leave nothing behind that requires them.
pub fn take(board: &mut Board<'_>, step: &[(u32, u32)]) -> bool {
    let has_room = step.iter().all(|&(_, host)| {
        let arriving = || step.iter().filter(move |(_, to)| *to == host);
        (0..board.dimensions).all(|dimension| {
            arriving().map(|(piece, _)| board.needs(*piece)[dimension]).sum::<i128>()
                <= board.slack(host)[dimension]
        })
    });
    if !has_room {
        return false;
    }
    let before = board.lift(&pieces_of(step));
    let is_valid = step.iter().all(|(piece, host)| board.try_place(*piece, *host))
        && before.iter().all(|&(piece, from)| {
            !board.is_astray(piece)
                && !board.demands(piece).any(|demand| board.ledger.is_missed(demand, from))
        });
    if !is_valid {
        board.restore(&before);
    }
    is_valid
}

/// Takes the pieces to their targets, each in one move: alone if it can, and else with the others of
/// its set. If no order is found, the board is as it was.
pub fn order(
    board: &mut Board<'_>,
    mut targets: Positions,
    sets: &[Option<usize>],
    effort: &mut Effort<'_>,
) -> Option<Vec<Positions>> {
    let before: Positions = targets.iter().map(|(piece, _)| (*piece, board.host(*piece))).collect();
    let mut steps = Vec::new();
    loop {
        targets.retain(|(piece, host)| board.host(*piece) != *host);
        let taken = steps.len();
        effort.spend(targets.len() * 20);
        steps.extend(targets.iter().map(|entry| vec![*entry]).filter(|step| take(board, step)));
        if steps.len() == taken {
            let mut by_set = BTreeMap::<usize, Positions>::new();
            for &(piece, host) in &targets {
                sets[board.lead(piece)]
                    .inspect(|set| by_set.entry(*set).or_default().push((piece, host)));
            }
            steps.extend(by_set.into_values().filter(|step| take(board, step)));
        }
        if targets.is_empty() {
            return Some(steps);
        } else if steps.len() == taken {
            board.restore(&before);
            return None;
        }
    }
}
