//! Exhaustive search, by branch and bound. It finds a placement or proves that there is none, and
//! on small problems it finds the one with the fewest moves and soft breaches.

use std::collections::{BTreeMap, BTreeSet};

use crate::board::{Board, Positions};
use crate::construct::hardest_first;
use crate::effort::Effort;
use crate::pieces::NOWHERE;

/// With more pieces than this, the search would never get back to the first of them.
pub const FEW: usize = 64;

/// Moves, then the cost of soft rules.
type Cost = (usize, i128);

/// Tries every way to place the pieces, which are nowhere. It leaves them placed if it finds one,
/// and gives `None` if the effort runs out first.
pub fn find(board: &mut Board<'_>, pieces: &[u32], effort: &mut Effort<'_>) -> Option<bool> {
    let mut tree = Tree::new(board, pieces, effort);
    let found = tree.next(board, (usize::MAX, 0), effort);
    if found.is_none() {
        board.lift(pieces);
    }
    found
}

/// Looks for a cheaper placement of the pieces, with no more than `unmet` instances lacking what
/// they require. Says whether the one on the board is then known to be the cheapest.
pub fn improve(board: &mut Board<'_>, pieces: &[u32], unmet: i64, effort: &mut Effort<'_>) -> bool {
    let cost = |board: &Board<'_>| (board.moved(pieces), board.ledger.score.soft);
    let is_whole = pieces.iter().all(|piece| board.is_placed(*piece));
    let mut bound = if is_whole { cost(board) } else { (usize::MAX, 0) };
    let mut best: Positions = board.lift(pieces);
    let mut tree = Tree { unmet, ..Tree::new(board, pieces, effort) };
    loop {
        let found = tree.next(board, bound, effort);
        if found != Some(true) {
            board.restore(&best);
            return found.is_some();
        }
        bound = cost(board);
        best = board.positions(pieces);
    }
}

struct Node {
    piece: u32,
    home: u32,
    /// It is like the piece before, so the two take their hosts in order.
    follows: bool,
    /// The choice to try next: zero for its home, and then one more than a host.
    next: u32,
    /// No placement has fewer moves, given those of the pieces before.
    least_moves: usize,
}

struct Tree {
    nodes: Vec<Node>,
    depth: usize,
    twins: Vec<u32>,
    /// From this depth on, placing a piece lowers no part of the score.
    only_worse_from: usize,
    unmet: i64,
}

impl Tree {
    fn new(board: &Board<'_>, pieces: &[u32], effort: &mut Effort<'_>) -> Self {
        let mut order = hardest_first(board, pieces);
        // What has no home to stay in goes first, as it decides who must make way.
        order.sort_by_cached_key(|&piece| board.home(piece) != NOWHERE);
        effort.spend(order.len() * 20 + board.on_host.len() * 40);
        let least_moves = order.iter().map(|piece| board.moves(*piece, board.home(*piece))).sum();
        let node = |(depth, &piece): (usize, &u32)| {
            let follows = depth > 0 && board.parts(order[depth - 1]) == board.parts(piece);
            Node { piece, home: board.home(piece), follows, next: 0, least_moves }
        };
        let is_required =
            |piece: &u32| board.demands(*piece).any(|demand| board.ledger.is_required(demand));
        Self {
            nodes: order.iter().enumerate().map(node).collect(),
            depth: 0,
            twins: twins(board, pieces),
            only_worse_from: order.iter().rposition(is_required).unwrap_or(0),
            unmet: 0,
        }
    }

    /// Goes on to the next placement that costs less than `bound`.
    fn next(
        &mut self,
        board: &mut Board<'_>,
        bound: Cost,
        effort: &mut Effort<'_>,
    ) -> Option<bool> {
        if self.nodes.is_empty() {
            return Some(board.ledger.score.unmet <= self.unmet && bound.0 > 0);
        }
        while !effort.is_spent() {
            let Some(least_moves) = self.advance(board, bound, effort) else {
                let Some(depth) = self.depth.checked_sub(1) else { return Some(false) };
                self.depth = depth;
                continue;
            };
            let taken = self.nodes[self.depth].next - 1;
            let Some(node) = self.nodes.get_mut(self.depth + 1) else { return Some(true) };
            node.next = if node.follows { taken } else { 0 };
            node.least_moves = least_moves;
            self.depth += 1;
        }
        None
    }

    /// Puts the current piece on its next host, and gives the least moves that this allows.
    fn advance(
        &mut self,
        board: &mut Board<'_>,
        bound: Cost,
        effort: &mut Effort<'_>,
    ) -> Option<usize> {
        let node = &mut self.nodes[self.depth];
        let piece = node.piece;
        let is_final = self.depth >= self.only_worse_from;
        let others = node.least_moves - board.moves(piece, node.home);
        let is_empty = |board: &Board<'_>, host: u32| {
            board.on_host.get(host as usize).is_some_and(Vec::is_empty)
        };
        board.shift(piece, NOWHERE);
        while node.next as usize <= board.on_host.len() {
            let host = node.next.checked_sub(1).unwrap_or(node.home);
            let is_repeat = node.next > 0 && host == node.home;
            node.next += 1;
            effort.spend(1);
            if is_repeat || host == NOWHERE || !board.has_room(piece, host) {
                continue;
            }
            let moves = others + board.moves(piece, host);
            // Of empty twins, the first will do.
            let is_twin = is_empty(board, host) && is_empty(board, self.twins[host as usize]);
            if is_twin || (moves, 0) >= bound {
                continue;
            }
            effort.spend(6 * board.parts(piece).len());
            if board.try_place(piece, host) {
                let score = board.ledger.score;
                if !is_final || (score.unmet <= self.unmet && (moves, score.soft) < bound) {
                    return Some(moves);
                }
                board.shift(piece, NOWHERE);
            }
        }
        None
    }
}

/// For each host, the one before it that nothing in the problem tells from it.
fn twins(board: &Board<'_>, pieces: &[u32]) -> Vec<u32> {
    let problem = board.problem;
    let mut marks = vec![Vec::new(); problem.hosts.len()];
    let parts = || pieces.iter().flat_map(|piece| board.parts(*piece));
    for pool in parts().map(|part| problem.demands[part.demand].pool).collect::<BTreeSet<_>>() {
        problem.pools[pool].hosts.iter().for_each(|host| marks[*host as usize].push((0, pool)));
    }
    for level in problem.rules.iter().map(|rule| rule.level).collect::<BTreeSet<_>>() {
        let mut sizes = BTreeMap::<u32, usize>::new();
        problem.levels[level].iter().for_each(|domain| *sizes.entry(*domain).or_default() += 1);
        // Hosts that are each alone in their domains can swap those too.
        let shared =
            marks.iter_mut().zip(&problem.levels[level]).filter(|(_, domain)| sizes[domain] > 1);
        shared.for_each(|(marks, domain)| marks.push((1 + level, *domain as usize)));
    }
    let fixed = problem.demands.iter().flat_map(|demand| demand.fixed.iter().copied());
    let special: BTreeSet<u32> = parts().map(|part| part.home).chain(fixed).collect();
    let mut last = BTreeMap::new();
    let twin = |(host, marks): (u32, Vec<_>)| {
        let is_plain = board.on_host[host as usize].is_empty() && !special.contains(&host);
        let likeness = (marks, board.slack(host), board.bystanders[host as usize]);
        is_plain.then(|| last.insert(likeness, host)).flatten().unwrap_or(NOWHERE)
    };
    (0..).zip(marks).map(twin).collect()
}
