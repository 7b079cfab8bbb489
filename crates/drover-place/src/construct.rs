//! The greedy pass: what runs stays, and the rest goes, hardest first, where the policy likes best.

use std::cmp::Reverse;

use crate::Policy;
use crate::board::{Board, float};
use crate::effort::Effort;
use crate::pieces::NOWHERE;

/// Among many hosts, the best of this many with room is good enough.
const ENOUGH: usize = 24;
const ALL_UP_TO: usize = 256;
/// Soft rules and policies other than `Pack` may share this many looks at hosts in one pass.
const CAREFUL_LOOKS: usize = 1_000_000;

/// Whatever others follow comes before them. Instances of one demand stay next to each other.
pub fn hardest_first(board: &Board<'_>, pieces: &[u32]) -> Vec<u32> {
    let mut order = pieces.to_vec();
    order.sort_by_cached_key(|&piece| {
        let strictness = board.demands(piece).map(|demand| board.ledger.strictness(demand)).max();
        let choice = board.pool(piece).hosts.len();
        let size = board.size(piece).to_bits();
        (board.depth(piece), Reverse(strictness), choice, Reverse(size), piece)
    });
    order
}

/// Puts each piece on the host that it is on now, as far as the rules allow. Where they do not,
/// those with the lowest `claim` stay.
pub fn keep_present<K: Ord>(
    board: &mut Board<'_>,
    pieces: &[u32],
    claim: impl Fn(&Board<'_>, u32) -> K,
) {
    let mut present: Vec<u32> =
        pieces.iter().copied().filter(|piece| board.moves(*piece, NOWHERE) > 0).collect();
    present.sort_by_cached_key(|&piece| {
        let grows = board.parts(piece).iter().any(|part| part.home != board.parts(piece)[0].home);
        // On an overfull host, keeping the small ones moves the fewest.
        (grows, claim(board, piece), board.depth(piece), board.size(piece).to_bits())
    });
    for piece in present {
        board.try_place(piece, board.home(piece));
    }
}

/// Places those of the pieces that are nowhere, if they fit. Says whether all is well then.
pub fn place_greedily(board: &mut Board<'_>, pieces: &[u32], effort: &mut Effort<'_>) -> bool {
    let open: Vec<u32> = pieces.iter().copied().filter(|piece| !board.is_placed(*piece)).collect();
    let mut chooser = Chooser::new(open.len());
    let mut refused = None;
    for (index, piece) in hardest_first(board, &open).into_iter().enumerate() {
        if index % 16 == 15 && effort.is_stopped() {
            break;
        }
        let is_hopeless = board.pieces[piece as usize].is_stand_in
            || refused.is_some_and(|other| board.demands(other).eq(board.demands(piece)));
        if !board.try_settle(piece, board.home(piece))
            && !is_hopeless
            && !chooser.place(board, piece, effort)
        {
            refused = Some(piece);
        }
    }
    board.ledger.score.unmet <= 0 && open.iter().all(|piece| board.is_placed(*piece))
}

/// Moves each piece to the host that the policy likes best, unless the rules like that less.
pub fn reconsider(board: &mut Board<'_>, pieces: &[u32], effort: &mut Effort<'_>) {
    for piece in hardest_first(board, pieces) {
        if effort.is_stopped() {
            return;
        }
        let before = board.ledger.score;
        let was = board.lift(&[piece]);
        let is_placed = Chooser::new(pieces.len()).place(board, piece, effort);
        if !is_placed
            || board.ledger.score.unmet > before.unmet
            || board.ledger.score.soft > before.soft
        {
            board.restore(&was);
        }
    }
}

/// How well a host suits a piece. Lower is better, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Choice {
    harm: (i64, i128),
    siblings: i32,
    rank: usize,
    misfit: u128,
    instances: usize,
    host: u32,
}

struct Chooser {
    /// How many hosts a piece that needs care may compare.
    looks: usize,
    choices: Vec<Choice>,
    /// A demand, and how many of the first hosts of its ranked pool are of no more use to it.
    used_up: (usize, usize),
}

impl Chooser {
    fn new(pieces: usize) -> Self {
        let looks = (CAREFUL_LOOKS / pieces.max(1)).max(ENOUGH);
        Self { looks, choices: Vec::new(), used_up: (0, 0) }
    }

    fn place(&mut self, board: &mut Board<'_>, piece: u32, effort: &mut Effort<'_>) -> bool {
        let pool = board.pool(piece);
        let demand = board.lead(piece);
        let spec = &board.problem.demands[demand];
        let count = pool.hosts.len();
        let is_swayed = board.demands(piece).any(|demand| board.ledger.is_swayed(demand));
        let needs_care =
            is_swayed || spec.policy != Policy::Pack || (pool.ranked && spec.per_host > 1);
        let sampled = count > ALL_UP_TO && !pool.ranked;
        let batch = if count <= ALL_UP_TO {
            count
        } else if needs_care {
            self.looks
        } else {
            ENOUGH
        };
        // Neighbours in the list tend to share a rack, so a sample strides.
        let (start, stride) = match self.used_up {
            _ if sampled => (effort.below(count), stride(count)),
            (last, used_up) if last == demand => (used_up, 1),
            _ => (0, 1),
        };
        let next =
            |rank: &usize| Some(rank + stride - if rank + stride < count { 0 } else { count });
        let mut ranks = std::iter::successors(Some(start), next).take(count);
        while !board.is_placed(piece) && ranks.size_hint().1 != Some(0) {
            self.choices.clear();
            for rank in ranks.by_ref() {
                let host = pool.hosts[rank];
                effort.spend(1);
                if !board.has_room(piece, host) {
                    continue;
                }
                effort.spend(if is_swayed { 12 } else { 2 });
                let Some(harm) = (if is_swayed { harm(board, piece, host) } else { Some((0, 0)) })
                else {
                    continue;
                };
                self.choices.push(Choice {
                    harm,
                    siblings: if spec.per_host > 1 {
                        board.ledger.siblings(demand, host)
                    } else {
                        0
                    },
                    rank: if pool.ranked { rank } else { 0 },
                    misfit: misfit(board, piece, host, sampled),
                    instances: board.bystanders[host as usize]
                        .saturating_add(board.on_host[host as usize].len()),
                    host,
                });
                if self.choices.len() == batch {
                    break;
                }
            }
            // The best is seldom refused, which spares the sorting.
            if !self.choices.iter().min().is_some_and(|best| board.try_settle(piece, best.host)) {
                self.choices.sort_unstable();
                effort.spend(self.choices.len() * 8);
                _ = self.choices.iter().any(|choice| board.try_settle(piece, choice.host));
            }
        }
        if pool.ranked && count > ALL_UP_TO && !is_swayed {
            let taken = self.choices.iter().find(|choice| choice.host == board.host(piece));
            self.used_up = (demand, taken.map_or(0, |choice| choice.rank));
        }
        board.is_placed(piece)
    }
}

/// A step that visits every index once, and seldom a neighbour next.
fn stride(count: usize) -> usize {
    [101, 103, 107, 109, 113].into_iter().find(|prime| !count.is_multiple_of(*prime)).unwrap_or(1)
}

/// What would be unmet, and what soft rules would cost, if the rules let the piece be there.
fn harm(board: &mut Board<'_>, piece: u32, host: u32) -> Option<(i64, i128)> {
    board.try_settle(piece, host).then(|| {
        let score = board.ledger.score;
        board.shift(piece, NOWHERE);
        (score.unmet, score.soft)
    })
}

/// The policy's measure. Lower is better.
fn misfit(board: &Board<'_>, piece: u32, host: u32, sampled: bool) -> u128 {
    let demand = board.lead(piece);
    let needs = board.needs(piece);
    let needed = needs.iter().zip(board.slack(host)).zip(&board.scales);
    let needed = needed.filter(|((need, _), _)| **need > 0);
    let left = needed.map(|((need, slack), scale)| float(slack - need) * scale);
    match board.problem.demands[demand].policy {
        // A sample cannot find the one tight fit, and would strand capacities by trying, so there
        // the scarcest capacity is kept as high as can be.
        Policy::Pack if sampled => (u64::MAX - left.fold(f64::MAX, f64::min).to_bits()).into(),
        Policy::Pack => left.fold(0.0, |sum, left| sum + left).to_bits().into(),
        Policy::Spread => board.ledger.crowding(demand, host),
        Policy::LeastLoaded => {
            let load = |dimension: usize| {
                board.weights[dimension] * board.load(host, dimension, needs[dimension]).max(0.0)
            };
            (0..board.dimensions).fold(0.0, |sum, dimension| sum + load(dimension)).to_bits().into()
        }
    }
}

/// Puts those of the pieces that are nowhere on the allowed hosts where they do the least harm.
pub fn force(board: &mut Board<'_>, pieces: &[u32], effort: &mut Effort<'_>) -> bool {
    let open: Vec<u32> = pieces.iter().copied().filter(|piece| !board.is_placed(*piece)).collect();
    for piece in hardest_first(board, &open) {
        let mut hosts = board.pool(piece).hosts.clone();
        hosts.retain(|&host| board.allows(piece, host));
        effort.spend(hosts.len() + hosts.len().min(ALL_UP_TO) * 10);
        effort.sample(&mut hosts, ALL_UP_TO);
        let mut harm = |host: u32| {
            let over = board.needs(piece).iter().zip(board.slack(host)).zip(&board.scales);
            let overload: f64 = over
                .map(|((need, slack), scale)| float((need - slack.max(&0)).max(0)) * scale)
                .sum();
            let breaches = board.shift(piece, host);
            board.shift(piece, NOWHERE);
            overload + breaches * 0.05
        };
        let least =
            hosts.into_iter().map(|host| (harm(host), host)).min_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, host)) = least.filter(|_| !effort.is_spent()) else { return false };
        board.shift(piece, host);
    }
    true
}
