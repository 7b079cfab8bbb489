//! Local search from a placement that breaks rules to one that breaks none.
//!
//! A troubled host trades up to two pieces for up to two of another host's. Where no trade helps,
//! its troubles are made dearer until one does. That pushes overload on to the next host, and so
//! forms chains of ejections that end wherever there is room.

use crate::board::Board;
use crate::effort::Effort;
use crate::pieces::NOWHERE;

/// How many other hosts, and how many of each host's pieces, one trade considers.
const PARTNERS: usize = 32;
const PIECES: usize = 12;
/// Moving a running instance costs as much as overfilling a host by this share.
const MOVE_COST: f64 = 0.02;
const NOTICEABLE: f64 = 1e-9;

/// What one host can offer: each lot is up to two pieces, with the sum of their needs.
#[derive(Default)]
struct Offers {
    lots: Vec<[u32; 2]>,
    needs: Vec<f64>,
    pieces: Vec<u32>,
}

impl Offers {
    fn gather(&mut self, board: &Board<'_>, host: u32, effort: &mut Effort<'_>) {
        self.pieces.clear();
        self.pieces.extend(
            board.on_host[host as usize]
                .iter()
                .filter(|piece| !board.pieces[**piece as usize].pinned),
        );
        if self.pieces.len() > PIECES {
            effort.sample(&mut self.pieces, PIECES);
        }
        self.pieces.push(NOWHERE);
        self.lots.clear();
        self.lots.push([NOWHERE; 2]);
        for (index, &first) in self.pieces.iter().enumerate() {
            self.lots.extend(self.pieces[index + 1..].iter().map(|&second| [first, second]));
        }
        self.needs.clear();
        for lot in &self.lots {
            self.needs.extend((0..board.dimensions).map(|dimension| {
                pieces(lot).map(|piece| board.needs(piece)[dimension] as f64).sum::<f64>()
            }));
        }
    }
}

fn pieces(lot: &[u32; 2]) -> impl Iterator<Item = u32> + use<> {
    (*lot).into_iter().filter(|piece| *piece != NOWHERE)
}

/// Every piece must be on some host. Says whether nothing is broken in the end.
pub fn repair(board: &mut Board<'_>, free: &[u32], effort: &mut Effort<'_>) -> bool {
    board.pieces.iter_mut().for_each(|piece| piece.pinned = true);
    free.iter().for_each(|piece| board.pieces[*piece as usize].pinned = false);
    let (mut ours, mut theirs) = (Offers::default(), Offers::default());
    loop {
        let mut troubled: Vec<u32> =
            (0..board.on_host.len() as u32).filter(|&host| is_troubled(board, host)).collect();
        effort.spend(
            board.on_host.len()
                + if board.ledger.score.hard() > 0 { board.pieces.len() * 4 } else { 0 },
        );
        if troubled.is_empty() || effort.is_spent() {
            return troubled.is_empty() && board.ledger.score.hard() == 0;
        }
        effort.sample(&mut troubled, usize::MAX);
        for host in troubled {
            if !effort.is_spent()
                && is_troubled(board, host)
                && !trade(board, host, [&mut ours, &mut theirs], effort)
            {
                board.raise_weights(host);
            }
        }
    }
}

/// What the rules would gain if the piece were gone.
fn relief(board: &mut Board<'_>, piece: u32) -> f64 {
    let host = board.host(piece);
    if board.ledger.score.hard() == 0 {
        return 0.0;
    }
    board.shift(piece, NOWHERE);
    board.shift(piece, host)
}

fn is_troubled(board: &mut Board<'_>, host: u32) -> bool {
    if board.ledger.score.hard() == 0 || board.is_overfull(host) {
        return board.is_overfull(host);
    }
    let here = board.on_host[host as usize].clone();
    here.into_iter().any(|piece| {
        !board.pieces[piece as usize].pinned && relief(board, piece).abs() > NOTICEABLE
    })
}

/// Makes the best trade that it finds, if that is an improvement.
fn trade(
    board: &mut Board<'_>,
    host: u32,
    [ours, theirs]: [&mut Offers; 2],
    effort: &mut Effort<'_>,
) -> bool {
    let (hosts, dimensions) = (board.on_host.len(), board.dimensions);
    ours.gather(board, host, effort);
    let reliefs: Vec<f64> =
        ours.lots.iter().map(|lot| pieces(lot).map(|piece| relief(board, piece)).sum()).collect();
    let sides = |board: &Board<'_>, host: u32| {
        (
            board.slack(host).iter().map(|it| *it as f64).collect::<Vec<_>>(),
            board.prices[host as usize * dimensions..][..dimensions].to_vec(),
        )
    };
    let overload = |slack: f64, price: f64| if slack < 0.0 { -slack * price } else { 0.0 };
    let (our_slack, our_prices) = sides(board, host);
    let (mut best, mut gain, first) = (None, -NOTICEABLE, effort.below(hosts));
    // A piece with few hosts to choose from must not wait for chance to offer one.
    let pool = ours
        .pieces
        .get(effort.below(ours.pieces.len()))
        .filter(|piece| **piece != NOWHERE)
        .map(|piece| &board.pool(*piece).hosts);
    for step in 0..hosts.min(PARTNERS) {
        let partner = match pool {
            Some(pool) if hosts > PARTNERS && step % 2 == 0 => pool[effort.below(pool.len())],
            _ if hosts > PARTNERS => effort.below(hosts) as u32,
            _ => ((first + step) % hosts) as u32,
        };
        if partner == host {
            continue;
        }
        theirs.gather(board, partner, effort);
        effort.spend(ours.lots.len() * theirs.lots.len() / 2 + 8);
        let (their_slack, their_prices) = sides(board, partner);
        let now: f64 = (0..dimensions)
            .map(|d| {
                overload(our_slack[d], our_prices[d]) + overload(their_slack[d], their_prices[d])
            })
            .sum();
        for (given, lot) in ours.lots.iter().enumerate().skip(1) {
            if !pieces(lot).all(|piece| board.allows(piece, partner)) {
                continue;
            }
            let given_needs = &ours.needs[given * dimensions..][..dimensions];
            for (taken, other_lot) in theirs.lots.iter().enumerate() {
                let mut change = -now;
                for (d, taken_need) in
                    theirs.needs[taken * dimensions..][..dimensions].iter().enumerate()
                {
                    let flow = given_needs[d] - taken_need;
                    change += overload(our_slack[d] + flow, our_prices[d])
                        + overload(their_slack[d] - flow, their_prices[d]);
                }
                // Only a trade that could be the best has its rules looked at.
                if change - reliefs[given] < gain
                    && pieces(other_lot).all(|piece| board.allows(piece, host))
                {
                    change += swap(board, lot, partner, other_lot, host);
                    swap(board, lot, host, other_lot, partner);
                    effort.spend(40);
                    if change < gain {
                        (best, gain) = (Some((*lot, partner, *other_lot)), change);
                    }
                }
            }
        }
    }
    best.map(|(lot, partner, other_lot)| swap(board, &lot, partner, &other_lot, host)).is_some()
}

/// Gives the change in the cost of breaches and moves.
fn swap(
    board: &mut Board<'_>,
    lot: &[u32; 2],
    to: u32,
    other_lot: &[u32; 2],
    other_to: u32,
) -> f64 {
    let shifts = pieces(lot)
        .map(|piece| (piece, to))
        .chain(pieces(other_lot).map(|piece| (piece, other_to)));
    let cost = |(piece, to): (u32, u32)| {
        let moves = board.moves(piece, to) as f64 - board.moves(piece, board.host(piece)) as f64;
        board.shift(piece, to) + moves * MOVE_COST
    };
    shifts.map(cost).sum()
}
