//! Takes places from what has them: for a higher priority, or for what a one-way rule must not bind.

use std::cmp::Reverse;

use super::{Admission, claim};
use crate::RuleKind;
use crate::construct::{hardest_first, keep_present};
use crate::effort::Effort;
use crate::eject::{Ejected, loss, make_room};
use crate::pieces::Part;

/// Among this many, it is worth a search for each to see who need not be dropped.
const FEW_VICTIMS: usize = 16;

impl Admission<'_> {
    /// Places the pieces by moving, or else dropping, what has a priority below `power`.
    pub(super) fn evict(&mut self, pieces: &[u32], power: u32, effort: &mut Effort<'_>) -> bool {
        if power == 0 || effort.is_spent() {
            return false;
        }
        effort.spend(self.evictable.len() / 4);
        let mut victims = self.evictable.clone();
        victims.retain(|victim| {
            self.board.is_placed(*victim)
                && self.units[self.unit_of[*victim as usize]].priority < power
        });
        if victims.is_empty() || self.search(pieces, &victims, effort) {
            return !victims.is_empty();
        }
        let before = self.board.positions(&victims);
        let partly = self.board.positions(pieces);
        if !self.eject(pieces, &victims, effort) {
            self.board.restore(&before);
            self.board.restore(&partly);
            if !self.sweep_aside(pieces, &victims, effort) {
                self.board.restore(&before);
                return false;
            }
        }
        victims.retain(|victim| !self.board.pieces[*victim as usize].is_stand_in);
        self.withdraw(
            victims.iter().copied().filter(|victim| !self.board.is_placed(*victim)).collect(),
        );
        if victims.len() <= FEW_VICTIMS
            && victims.iter().any(|victim| !self.board.is_placed(*victim))
        {
            self.drop_fewer(victims, effort);
        }
        true
    }

    /// Admits the victims anew, the highest and smallest first, and keeps that if fewer are lost.
    fn drop_fewer(&mut self, mut victims: Vec<u32>, effort: &mut Effort<'_>) {
        let lost = loss(&self.board, &victims);
        let before = self.board.all_positions();
        victims.sort_by_key(|victim| {
            (Reverse(self.board.priority(*victim)), self.board.size(*victim).to_bits())
        });
        self.withdraw(victims.clone());
        for &piece in &victims {
            let others: Vec<u32> =
                victims.iter().copied().filter(|victim| self.board.is_placed(*victim)).collect();
            let unit = self.unit_of[piece as usize];
            _ = self.is_waiting(unit)
                && self.attempt(&[unit], |admission, pieces| {
                    admission.search(pieces, &others, effort)
                });
        }
        if loss(&self.board, &victims) >= lost {
            self.board.restore(&before);
        }
    }

    /// Clears one host for each piece that is nowhere.
    fn eject(&mut self, pieces: &[u32], victims: &[u32], effort: &mut Effort<'_>) -> bool {
        let board = &mut self.board;
        let can_yield = |piece| victims.binary_search(&piece).is_ok();
        hardest_first(board, pieces).into_iter().all(|piece| {
            board.is_placed(piece)
                || make_room(board, piece, &can_yield, Ejected::MayDrop, effort).is_some()
        }) && board.ledger.score.unmet == 0
    }

    /// For rules that reach beyond one host: lifts all victims up to some priority, as low as will
    /// do, places the pieces, and puts back what still fits.
    fn sweep_aside(&mut self, pieces: &[u32], victims: &[u32], effort: &mut Effort<'_>) -> bool {
        let mut victims = victims.to_vec();
        let mut lifted = Vec::new();
        victims.sort_by_cached_key(|victim| {
            (self.board.priority(*victim), Reverse(self.board.size(*victim).to_bits()))
        });
        let mut rest = &victims[..];
        while let Some(&lowest) = rest.first().filter(|_| !effort.is_spent()) {
            let peers = rest.partition_point(|victim| {
                self.board.priority(*victim) == self.board.priority(lowest)
            });
            effort.spend(peers * 20);
            lifted.extend(self.board.lift(&rest[..peers]));
            rest = &rest[peers..];
            self.board.lift(&self.board.loose(pieces));
            if self.fit(pieces, effort) {
                lifted
                    .iter()
                    .rev()
                    .for_each(|(piece, host)| _ = self.board.try_place(*piece, *host));
                return true;
            }
        }
        false
    }

    /// Takes the pieces' units off the board but for their stand-ins, and then all that needed them.
    fn withdraw(&mut self, mut pieces: Vec<u32>) {
        loop {
            let mut units: Vec<usize> =
                pieces.iter().map(|piece| self.unit_of[*piece as usize]).collect();
            units.sort_unstable();
            units.dedup();
            for unit in units.into_iter().map(|unit| &self.units[unit]) {
                self.board.lift(&unit.pieces);
                keep_present(&mut self.board, &unit.stand_ins, claim);
            }
            if self.board.ledger.score.unmet == 0 {
                return;
            }
            pieces = self.board.pieces_where(|piece| self.board.lacks(piece));
        }
    }

    /// Admits a unit that only those which avoid it keep out. They must then look again.
    pub(super) fn overrule(&mut self, unit: usize, effort: &mut Effort<'_>) -> bool {
        let board = &mut self.board;
        let is_avoided =
            |piece: &u32| board.demands(*piece).any(|demand| board.ledger.is_avoided(demand));
        if !self.units[unit].pieces.iter().any(is_avoided) {
            return false;
        }
        effort.spend(board.pieces.len() + board.problem.rules.len());
        let is_own = |demand: &usize| {
            self.units[unit]
                .pieces
                .iter()
                .any(|piece| board.demands(*piece).any(|other| other == *demand))
        };
        let rules = board.problem.rules.iter().filter(|rule| {
            rule.is_hard(RuleKind::Avoids) && rule.members[1].demands().iter().any(is_own)
        });
        let firsts: Vec<usize> =
            rules.flat_map(|rule| rule.members[0].demands()).copied().collect();
        let shy = board.pieces_where(|piece| {
            let arrives =
                |part: &Part| part.home != board.host(piece) && firsts.contains(&part.demand);
            board.is_placed(piece) && board.parts(piece).iter().any(arrives)
        });
        if shy.is_empty() {
            return false;
        }
        let everything = board.all_positions();
        let before = board.lift(&shy);
        let is_admitted = self.admit(unit, effort);
        // Where they compete for room as well, priority decides.
        self.board.restore(&before);
        if !is_admitted || before.iter().any(|(_, host)| self.board.is_overfull(*host)) {
            self.board.restore(&everything);
            return false;
        }
        self.board.lift(&shy);
        let ousted: Vec<u32> = before
            .into_iter()
            .filter(|(victim, host)| !self.board.try_place(*victim, *host))
            .map(|(victim, _)| victim)
            .collect();
        self.withdraw(ousted.clone());
        for unit in ousted.into_iter().map(|piece| self.unit_of[piece as usize]).collect::<Vec<_>>()
        {
            _ = self.is_waiting(unit) && self.admit(unit, effort);
        }
        true
    }
}
