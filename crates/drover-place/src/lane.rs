//! One lane of the local search: simulated annealing over trades between two hosts.
//!
//! Overload and broken hard rules are allowed, at prices that rise for as long as they last. That
//! pushes trouble on to the next host, and so forms chains of ejections that end where there is
//! room. The cheapest placement that broke nothing is remembered.

use crate::board::{Board, Positions, float};
use crate::costs::{Costs, Tuning};
use crate::dealer::Dealer;
use crate::effort::Effort;
use crate::gauge::Gauge;
use crate::ledger::Score;
use crate::pieces::NOWHERE;
use crate::trade::Trade;

/// By what share the price of something broken rises in one period, and that of the rest falls.
const RISE: f32 = 0.025;
const FALL: f32 = 0.012;
/// By the end, the least prices have grown by this factor.
const LAST_LIFT: f32 = 40.0;
/// How many pieces one repricing looks at for new trouble.
const INSPECTED: usize = 1000;
/// No price rises above this many times its least.
const DEAREST: f32 = 1e7;
/// A trade that costs this many times the heat is refused without a draw.
const HOPELESS: f64 = 12.0;

#[derive(Clone, Copy, Default)]
struct Note {
    /// What the rules would gain without the piece, as of its last inspection.
    blame: f32,
    is_troubled: bool,
    /// It has moved since the best placement.
    has_strayed: bool,
}

pub struct Lane<'b, 'a, C, const WIDTH: usize> {
    board: &'b mut Board<'a>,
    costs: C,
    tuning: Tuning,
    gauge: Gauge<WIDTH>,
    dealer: Dealer,
    trade: Trade<WIDTH>,
    notes: Vec<Note>,
    /// The index among the free pieces of the one inspected last.
    inspected: usize,
    /// The cost of moves and of `Costs::shift` so far.
    other_cost: f64,
    /// Where the pieces that have strayed were in the best placement.
    way_back: Positions,
    /// The cost of the best placement, if there has been a valid one.
    pub least_cost: Option<f64>,
}

impl<'b, 'a, C: Costs, const WIDTH: usize> Lane<'b, 'a, C, WIDTH> {
    /// The `free` pieces must be on some host.
    pub fn new(
        board: &'b mut Board<'a>,
        free: &[u32],
        costs: C,
        tuning: Tuning,
        seed: u64,
    ) -> Self {
        board.ledger.reprice(|_, _| tuning.breach);
        let mut lane = Self {
            gauge: Gauge::new(board, free, &costs, tuning.overload),
            dealer: Dealer::new(board, free, seed),
            trade: Trade::new(),
            notes: vec![Note::default(); board.pieces.len()],
            board,
            costs,
            tuning,
            inspected: 0,
            other_cost: 0.0,
            way_back: Vec::new(),
            least_cost: None,
        };
        lane.other_cost =
            free.iter().map(|piece| lane.cost_of_move(*piece, lane.board.host(*piece))).sum();
        lane.remember_if_best();
        lane
    }

    pub fn has_reached(&self, cost: f64) -> bool {
        self.least_cost.is_some_and(|least| least <= cost)
    }

    /// Searches until the effort is spent, or until it has a placement that costs at most `enough`.
    pub fn run(&mut self, progress: f64, enough: f64, effort: &mut Effort<'_>) {
        let (first, last) = self.tuning.heat;
        let heat = first * (last / first).powf(progress);
        let period = 2 * (self.dealer.free.len().min(INSPECTED) + self.board.on_host.len());
        loop {
            self.reprice(progress as f32);
            self.inspect(effort);
            for _ in 0..period {
                if self.has_reached(enough) || effort.is_spent() {
                    return;
                }
                let work = self.dealer.deal(&mut self.trade, self.board, &self.gauge, &self.costs);
                effort.spend(8 + work.unwrap_or(0));
                if work.is_some() {
                    self.decide(heat, effort);
                }
            }
        }
    }

    /// The best placement, or without one the latest.
    pub fn result(self) -> Positions {
        if self.least_cost.is_some() {
            self.board.restore(&self.way_back);
        }
        self.board.positions(&self.dealer.free)
    }

    /// Toward the end, prices hardly fall and the least of them rises, so that nothing stays broken.
    fn reprice(&mut self, progress: f32) {
        let rise = 1.0 + RISE;
        let fall = 1.0 - FALL * (1.0 - progress / 0.9).max(0.02);
        let lift = LAST_LIFT.powf(progress * progress);
        let price = |old: f32, least: f32, is_broken: bool| {
            (old * if is_broken { rise } else { fall }).max(least * lift).min(least * DEAREST)
        };
        self.gauge.reprice(&self.costs, price);
        if self.board.ledger.score.hard() > 0 {
            let least = self.tuning.breach as f32;
            self.board.ledger.reprice(|old, is_broken| price(old as f32, least, is_broken).into());
        }
    }

    /// Looks again at the troubled pieces, and at the next of the others.
    fn inspect(&mut self, effort: &mut Effort<'_>) {
        let mut pieces = std::mem::take(&mut self.dealer.troubled);
        for _ in 0..self.dealer.free.len().min(INSPECTED) {
            self.inspected =
                if self.inspected == 0 { self.dealer.free.len() } else { self.inspected } - 1;
            let piece = self.dealer.free[self.inspected];
            pieces.extend((!self.notes[piece as usize].is_troubled).then_some(piece));
        }
        effort.spend(pieces.len() + self.board.on_host.len());
        let score = self.board.ledger.score;
        let board = &mut *self.board;
        let mut room = INSPECTED;
        pieces.retain(|&piece| {
            let host = board.host(piece);
            let mut blame = 0.0;
            if score != Score::default()
                && board.demands(piece).any(|demand| board.ledger.is_suspect(demand))
            {
                let wanted = board.demands(piece).map(|demand| board.ledger.wanted(demand));
                blame = wanted.map(|(hard, soft)| hard + soft * self.tuning.soft).sum();
                blame -= board.shift(piece, NOWHERE).min(0.0);
                blame += float(score.soft - board.ledger.score.soft).max(0.0) * self.tuning.soft;
                board.shift(piece, host);
                effort.spend(12);
            }
            let is_troubled = room > 0 && (blame > 0.0 || self.gauge.host(host).is_overfull);
            room -= usize::from(is_troubled);
            let note = &mut self.notes[piece as usize];
            note.blame = blame as f32;
            note.is_troubled = is_troubled;
            is_troubled
        });
        self.dealer.troubled = pieces;
    }

    fn cost_of_move(&self, piece: u32, host: u32) -> f64 {
        let moved =
            self.board.parts(piece).iter().filter(|part| part.home != host && part.home != NOWHERE);
        moved.map(|part| f64::from(self.costs.of_move(part.demand, part.home, host))).sum()
    }

    /// Makes the trade if chance allows its cost. The dearer a test, the later it comes.
    fn decide(&mut self, heat: f64, effort: &mut Effort<'_>) {
        let Trade { hosts, pieces, .. } = &self.trade;
        let now = self.gauge.host(hosts[0]).energy + self.gauge.host(hosts[1]).energy;
        let mut change = f64::from(self.trade.energy(&self.gauge, &self.costs) - now);
        let blame = f64::from(
            pieces.iter().map(|(piece, _)| self.notes[*piece as usize].blame).sum::<f32>(),
        );
        let is_homeward =
            || pieces.iter().any(|(piece, side)| self.gauge.home(*piece) == hosts[1 - side]);
        if change - blame > HOPELESS * heat && !is_homeward() {
            return;
        }
        let moves = |&(piece, side): &(u32, usize)| {
            self.cost_of_move(piece, hosts[1 - side]) - self.cost_of_move(piece, hosts[side])
        };
        let moves: f64 = pieces.iter().map(moves).sum();
        let allowed = -heat * f64::from((1.0 - self.dealer.random.rand_float()).ln());
        if change + moves - blame > allowed
            || !pieces.iter().all(|(piece, side)| self.board.allows(*piece, hosts[1 - side]))
        {
            return;
        }
        effort.spend(20 * pieces.len());
        let soft = self.board.ledger.score.soft;
        let (rules, other_cost, other_breaches) = self.shift(1);
        change += moves
            + rules
            + other_cost
            + float(self.board.ledger.score.soft - soft) * self.tuning.soft;
        if change <= allowed && other_breaches <= 0 {
            self.other_cost += moves + other_cost;
            self.book();
        } else {
            self.shift(0);
        }
    }

    /// Shifts the trade's pieces `across` (1) or back (0). Gives the change in hard breaches by
    /// price, and the sums of what `Costs::shift` gives.
    fn shift(&mut self, across: usize) -> (f64, f64, i64) {
        let mut sums = (0.0, 0.0, 0);
        for &(piece, side) in &self.trade.pieces {
            let from = self.board.host(piece);
            let to = self.trade.hosts[side ^ across];
            sums.0 += self.board.shift(piece, to);
            for part in self.board.parts(piece) {
                let (cost, breaches) = self.costs.shift(part.demand, part.home, from, to);
                sums = (sums.0, sums.1 + cost, sums.2 + breaches);
            }
        }
        sums
    }

    /// Records a trade that has been made on the board.
    fn book(&mut self) {
        let hosts = self.trade.hosts;
        for &(piece, side) in &self.trade.pieces {
            self.gauge.follow(self.board, piece, hosts[side]);
            let note = &mut self.notes[piece as usize];
            note.blame = 0.0;
            if !std::mem::replace(&mut note.has_strayed, true) {
                self.way_back.push((piece, hosts[side]));
            }
        }
        hosts.iter().for_each(|host| self.gauge.read(self.board, *host, &self.costs));
        self.remember_if_best();
    }

    fn remember_if_best(&mut self) {
        let score = self.board.ledger.score;
        let cost = self.gauge.cost + self.other_cost + float(score.soft) * self.tuning.soft;
        if self.gauge.overfull == 0 && score.hard() == 0 && !self.has_reached(cost) {
            self.least_cost = Some(cost);
            self.way_back
                .drain(..)
                .for_each(|(piece, _)| self.notes[piece as usize].has_strayed = false);
        }
    }
}
