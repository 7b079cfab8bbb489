//! Mends what no single move can: a tied set moves as one, or others make room first.

use std::collections::BTreeMap;

use super::{Descent, steps};
use crate::board::{Board, Positions};
use crate::effort::Effort;
use crate::eject::{Ejected, make_room};
use crate::exact;
use crate::pieces::NOWHERE;

/// The work of one attempt.
const PER_MENDING: u64 = 500_000;

impl Descent<'_> {
    /// Says whether anything moved.
    pub(super) fn mend_jointly(&mut self, effort: &mut Effort<'_>) -> bool {
        let taken = self.steps.len();
        let mut sets = BTreeMap::<usize, Vec<u32>>::new();
        let all = self.board.pieces_where(|_| true);
        for &piece in &all {
            self.sets[self.board.lead(piece)]
                .inspect(|set| sets.entry(*set).or_default().push(piece));
        }
        for piece in all {
            if effort.is_spent() || self.trouble(&self.party(piece)).mends == 0 {
                continue;
            }
            let set = self.sets[self.board.lead(piece)].and_then(|set| sets.remove(&set));
            let unmet = self.board.ledger.score.unmet;
            let board = &mut self.board;
            let regroup = |board: &mut Board<'_>, effort: &mut Effort<'_>| {
                let set = set.as_ref()?;
                let before = board.lift(set);
                exact::improve(board, set, unmet, effort);
                Some(before)
            };
            let before = effort.within(PER_MENDING, |effort| regroup(board, effort));
            if before.is_some_and(|before| self.follow(piece, &before, effort)) {
                continue;
            }
            let was = (piece, self.board.host(piece));
            let board = &mut self.board;
            board.lift(&[piece]);
            let made = effort.within(PER_MENDING, |effort| {
                make_room(board, piece, &|_| true, Ejected::MustFit, effort)
            });
            let mut before = made.unwrap_or_default();
            before.retain(|(other, _)| *other != piece);
            before.push(was);
            self.follow(piece, &before, effort);
        }
        self.steps.len() > taken
    }

    /// Goes back to `before`, and on to what is on the board now in valid steps, if there are any
    /// and they mend the piece's trouble.
    fn follow(&mut self, piece: u32, before: &Positions, effort: &mut Effort<'_>) -> bool {
        let mut targets: Positions =
            before.iter().map(|(piece, _)| (*piece, self.board.host(*piece))).collect();
        let is_mended = targets.iter().all(|(_, host)| *host != NOWHERE)
            && self.trouble(&self.party(piece)).mends == 0;
        self.board.restore(before);
        targets.retain(|(piece, host)| self.board.host(*piece) != *host);
        let steps = is_mended
            .then(|| steps::order(&mut self.board, targets.clone(), &self.sets, effort))
            .flatten();
        self.board.restore(before);
        let steps = steps.filter(|_| self.can_afford(&targets));
        steps.map(|steps| steps.into_iter().for_each(|step| self.commit(step))).is_some()
    }
}
