//! Makes room for one piece, by taking as few others as it can off one host.

use std::cmp::Reverse;

use crate::board::{Board, Positions, pieces_of};
use crate::construct::place_greedily;
use crate::effort::Effort;

/// How many hosts that could be cleared are compared, and for how many of the best of those the
/// ejected pieces look for new hosts.
const COMPARED: usize = 128;
const TRIED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Ejected {
    MustFit,
    MayDrop,
}

/// Places a piece that is nowhere. Gives where all that it shifted was before, the piece included.
pub fn make_room(
    board: &mut Board<'_>,
    piece: u32,
    can_yield: &dyn Fn(u32) -> bool,
    fate: Ejected,
    effort: &mut Effort<'_>,
) -> Option<Positions> {
    let unmet = board.ledger.score.unmet;
    let mut options = Vec::new();
    for &host in &board.pool(piece).hosts {
        if options.len() == COMPARED || effort.is_spent() {
            break;
        }
        if let Some(before) = clear(board, piece, host, can_yield, effort) {
            options.push((loss(board, &pieces_of(&before)), options.len(), host));
            board.restore(&before);
        }
    }
    options.sort_unstable();
    let mut best = None;
    for (_, _, host) in options.into_iter().take(TRIED) {
        let Some(before) = clear(board, piece, host, can_yield, effort) else { continue };
        let shifted = pieces_of(&before);
        place_greedily(board, &shifted, effort);
        let dropped = loss(board, &shifted);
        let is_done = dropped.is_empty();
        let cost = (dropped, board.moved(&shifted));
        if (is_done || fate == Ejected::MayDrop)
            && board.ledger.score.unmet <= unmet
            && best.as_ref().is_none_or(|(least, _, _)| cost < *least)
        {
            best = Some((cost, board.positions(&shifted), before.clone()));
        }
        board.restore(&before);
        if effort.is_spent()
            || best.as_ref().is_some_and(|((dropped, _), ..)| dropped.is_empty())
                && shifted.len() <= 2
        {
            break;
        }
    }
    let (_, after, before) = best?;
    board.restore(&after);
    Some(before)
}

/// The priority of each instance that is nowhere, the highest first. Less is better.
pub fn loss(board: &Board<'_>, pieces: &[u32]) -> Vec<u32> {
    let lost = pieces.iter().filter(|piece| !board.is_placed(**piece));
    let demands = lost.flat_map(|piece| board.demands(*piece));
    let mut priorities: Vec<u32> =
        demands.map(|demand| board.problem.demands[demand].priority).collect();
    priorities.sort_unstable_by_key(|priority| Reverse(*priority));
    priorities
}

/// Puts the piece on the host, and leaves nowhere what then has to go.
fn clear(
    board: &mut Board<'_>,
    piece: u32,
    host: u32,
    can_yield: &dyn Fn(u32) -> bool,
    effort: &mut Effort<'_>,
) -> Option<Positions> {
    let mut others = board.on_host[host as usize].clone();
    effort.spend(others.len() + 4);
    others.retain(|other| can_yield(*other));
    let freed = |dimension: usize| board.need_of(&others, dimension);
    if (0..board.dimensions).any(|dimension| {
        board.needs(piece)[dimension] > board.slack(host)[dimension] + freed(dimension)
    }) {
        return None;
    }
    effort.spend(others.len() * 20);
    // What the piece lacks room for is freed soonest by those that take the most of it.
    let short: Vec<usize> = (0..board.dimensions)
        .filter(|dimension| board.needs(piece)[*dimension] > board.slack(host)[*dimension])
        .collect();
    others.sort_by_cached_key(|&other| {
        let relief = short.iter().fold(0.0, |sum, dimension| {
            sum + board.needs(other)[*dimension] as f64 * board.scales[*dimension]
        });
        (!board.stays(other), Reverse(board.priority(other)), relief.to_bits(), other)
    });
    let mut before = board.lift(&others);
    let was = board.positions(&[piece]);
    if !board.try_settle(piece, host) {
        board.restore(&before);
        return None;
    }
    before.retain(|(other, _)| !board.try_place(*other, host));
    before.extend(was);
    Some(before)
}
