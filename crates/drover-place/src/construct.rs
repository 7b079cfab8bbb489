//! The greedy pass: what runs stays, and the rest goes, hardest first, where it fits best.

use crate::board::{Board, NOWHERE};
use crate::effort::Effort;

/// Among many hosts, the best of this many with room is good enough.
const ENOUGH: usize = 24;
const ALL_UP_TO: usize = 256;

/// The pieces that are nowhere, hardest first. Instances of one demand stay next to each other.
pub fn hardest_first(board: &Board<'_>) -> Vec<u32> {
    let open =
        (0..).zip(&board.pieces).filter(|(_, piece)| piece.host == NOWHERE).map(|(index, _)| index);
    let key = |piece| {
        (
            u8::MAX - board.strictness(piece),
            board.pool(piece).hosts.len(),
            u64::MAX - board.size(piece).to_bits(),
            piece,
        )
    };
    let mut keys: Vec<_> = open.map(key).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(.., piece)| piece).collect()
}

/// Pins each piece to the host that it is on now, as far as the rules allow.
pub fn keep_present(board: &mut Board<'_>) {
    let mut present: Vec<u32> =
        (0..board.pieces.len() as u32).filter(|&piece| board.moves(piece, NOWHERE) > 0).collect();
    // On an overfull host, keeping the small ones moves the fewest.
    present.sort_by_cached_key(|&piece| board.size(piece).to_bits());
    for piece in present {
        let homes = board.pieces[piece as usize]
            .parts
            .iter()
            .map(|(_, home)| *home)
            .filter(|home| *home != NOWHERE);
        let home = homes.min_by_key(|home| board.moves(piece, *home));
        board.pieces[piece as usize].pinned = home.is_some_and(|home| board.try_place(piece, home));
    }
}

/// Places what fits without breaking anything, and says whether that was everything.
pub fn place_greedily(board: &mut Board<'_>, effort: &mut Effort<'_>) -> bool {
    let (mut whole, mut candidates) = (true, Vec::new());
    for piece in hardest_first(board) {
        let pool = board.pool(piece);
        let sampled = pool.hosts.len() > ALL_UP_TO && !pool.ranked;
        let start = if sampled { effort.below(pool.hosts.len()) } else { 0 };
        // Neighbours in the list tend to share a rack, so a sample strides.
        let stride = if sampled { stride(pool.hosts.len()) } else { 1 };
        let mut ranks =
            (0..pool.hosts.len()).map(|step| (start + step * stride) % pool.hosts.len());
        let placed = loop {
            let roomy = ranks.by_ref().filter(|&rank| board.has_room(piece, pool.hosts[rank]));
            candidates.clear();
            candidates.extend(roomy.take(if sampled { ENOUGH } else { usize::MAX }).map(|rank| {
                let host = pool.hosts[rank];
                let tenants =
                    board.problem.hosts[host as usize].tenants + board.on_host[host as usize].len();
                (
                    siblings(board, piece, host),
                    if pool.ranked { rank } else { 0 },
                    misfit(board, piece, host, sampled),
                    tenants,
                    host,
                )
            }));
            candidates.sort_unstable();
            effort.spend(candidates.len());
            if candidates.is_empty()
                || candidates.iter().any(|(.., host)| board.try_place(piece, *host))
            {
                break !candidates.is_empty();
            }
        };
        whole &= placed;
    }
    whole
}

/// A step that visits every index once, and seldom a neighbour next.
fn stride(count: usize) -> usize {
    [101, 103, 107, 109, 113].into_iter().find(|prime| !count.is_multiple_of(*prime)).unwrap_or(1)
}

fn siblings(board: &Board<'_>, piece: u32, host: u32) -> usize {
    let (demand, _) = board.pieces[piece as usize].parts[0];
    let spec = &board.problem.demands[demand];
    let here = board.on_host[host as usize]
        .iter()
        .filter(|other| board.pieces[**other as usize].parts[0].0 == demand);
    if spec.per_host > 1 {
        here.count() + spec.fixed.iter().filter(|fixed| **fixed == host).count()
    } else {
        0
    }
}

/// Lower is better: the room left in what the piece needs. A sample cannot find the one tight fit,
/// and would strand capacities by trying, so there the scarcest capacity is kept as high as can be.
fn misfit(board: &Board<'_>, piece: u32, host: u32, sampled: bool) -> u64 {
    let needed = board
        .needs(piece)
        .iter()
        .zip(board.slack(host))
        .zip(&board.scales)
        .filter(|((need, _), _)| **need > 0);
    let left = needed.map(|((need, slack), scale)| (slack - need) as f64 * scale);
    if sampled {
        u64::MAX - left.fold(f64::MAX, f64::min).to_bits()
    } else {
        left.fold(0.0, |sum, left| sum + left).to_bits()
    }
}

/// Puts every piece that is nowhere on the allowed host where it does the least harm.
pub fn force(board: &mut Board<'_>, effort: &mut Effort<'_>) -> bool {
    for piece in hardest_first(board) {
        let mut hosts: Vec<u32> = board
            .pool(piece)
            .hosts
            .iter()
            .copied()
            .filter(|&host| board.allows(piece, host))
            .collect();
        effort.spend(hosts.len());
        effort.sample(&mut hosts, ALL_UP_TO);
        let mut harm = |host: u32| {
            let over = board.needs(piece).iter().zip(board.slack(host)).zip(&board.scales);
            let overload: f64 = over
                .map(|((need, slack), scale)| (need - slack.max(&0)).max(0) as f64 * scale)
                .sum();
            let breaches = board.shift(piece, host);
            board.shift(piece, NOWHERE);
            overload + breaches
        };
        let least =
            hosts.into_iter().map(|host| (harm(host), host)).min_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, host)) = least.filter(|_| !effort.is_spent()) else { return false };
        board.shift(piece, host);
    }
    true
}
