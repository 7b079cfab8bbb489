//! Draws the trades that the local search tries: at random, but favouring those that tend to matter.

use oorandom::Rand32;

use crate::board::Board;
use crate::costs::Costs;
use crate::gauge::Gauge;
use crate::pieces::{NOWHERE, Piece};
use crate::trade::Trade;

/// How many of a host's pieces are asked to make way.
const ASKED: usize = 12;

pub struct Dealer {
    pub random: Rand32,
    /// The pieces that may move, the smallest first.
    pub free: Vec<u32>,
    /// Those that are known to overfill a host or break a rule.
    pub troubled: Vec<u32>,
    /// The free pieces, each about as many times as its size is worth.
    by_size: Vec<u32>,
    /// By piece, its index in `free`, or `NOWHERE`.
    ranks: Vec<u32>,
    /// By piece. The way there through its demand costs several cache misses.
    pools: Vec<u32>,
}

impl Dealer {
    pub fn new(board: &Board<'_>, free: &[u32], seed: u64) -> Self {
        let mut free = free.to_vec();
        free.sort_by_cached_key(|piece| board.size(*piece).to_bits());
        let mean = free.iter().map(|piece| board.size(*piece)).sum::<f64>() / free.len() as f64;
        let mut by_size = Vec::new();
        let mut ranks = vec![NOWHERE; board.pieces.len()];
        for (rank, &piece) in (0..).zip(&free) {
            ranks[piece as usize] = rank;
            by_size
                .extend(std::iter::repeat_n(piece, 1 + (4.0 * board.size(piece) / mean) as usize));
        }
        let pool = |piece: &Piece| board.problem.demands[piece.parts[0].demand].pool as u32;
        Self {
            pools: board.pieces.iter().map(pool).collect(),
            random: Rand32::new(seed),
            free,
            troubled: Vec::new(),
            by_size,
            ranks,
        }
    }

    /// A piece goes to another host, and perhaps some more go either way. Gives the work done, or
    /// nothing if the draw came to no trade.
    pub fn deal<const WIDTH: usize>(
        &mut self,
        trade: &mut Trade<WIDTH>,
        board: &Board<'_>,
        gauge: &Gauge<WIDTH>,
        costs: &impl Costs,
    ) -> Option<usize> {
        let draw = self.random.rand_u32() as usize;
        // Three draws out of a hundred.
        let [source, target, extent] = [draw % 100, draw / 100 % 100, draw / 10_000 % 100];
        let pieces = match source {
            0..25 if !self.troubled.is_empty() => &self.troubled,
            40.. => &self.by_size,
            _ => &self.free,
        };
        let piece = any(&mut self.random, pieces)?;
        let from = board.host(piece);
        let home = gauge.home(piece);
        let partner = if target >= 75 { Some(self.alike(piece)?) } else { None };
        let to = match (target, partner) {
            (_, Some(partner)) => board.host(partner),
            (0..15, _) if home != from && home != NOWHERE => home,
            _ => any(
                &mut self.random,
                &board.problem.pools[self.pools[piece as usize] as usize].hosts,
            )?,
        };
        if to == from {
            return None;
        }
        trade.open(gauge, from, to);
        trade.add(gauge, piece, 0);
        partner.into_iter().for_each(|partner| trade.add(gauge, partner, 1));
        match extent {
            0..30 => {
                let there = &board.on_host[to as usize];
                let (before, after) = there.split_at(below(&mut self.random, there.len()));
                let asked = after.iter().chain(before).copied().take(ASKED);
                trade.make_way(gauge, costs, asked.filter(|other| self.is_free(*other)));
                return Some(there.len().min(ASKED));
            }
            30..55 => {}
            _ => {
                // Up to two for two.
                for &side in &[1, 1, 0][usize::from(partner.is_some())..=extent % 3] {
                    let other = any(&mut self.random, &board.on_host[trade.hosts[side] as usize]);
                    if let Some(other) =
                        other.filter(|other| self.is_free(*other) && !trade.includes(*other))
                    {
                        trade.add(gauge, other, side);
                    }
                }
            }
        }
        Some(trade.pieces.len())
    }

    fn is_free(&self, piece: u32) -> bool {
        self.ranks[piece as usize] != NOWHERE
    }

    /// A free piece of about the same size, which is the likeliest to fit in its place.
    fn alike(&mut self, piece: u32) -> Option<u32> {
        let rank = self.ranks[piece as usize] as usize;
        let reach = self.free.len() / 16 + 4;
        any(
            &mut self.random,
            &self.free[rank.saturating_sub(reach)..self.free.len().min(rank + reach)],
        )
    }
}

fn below(random: &mut Rand32, end: usize) -> usize {
    ((u64::from(random.rand_u32()) * end as u64) >> 32) as usize
}

fn any(random: &mut Rand32, items: &[u32]) -> Option<u32> {
    items.get(below(random, items.len())).copied()
}
