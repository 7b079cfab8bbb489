//! A trade of pieces between two hosts, and what it would do to their room. Nothing moves here.

use wide::f32x4;

use crate::costs::Costs;
use crate::gauge::{Gauge, Row};

pub struct Trade<const WIDTH: usize> {
    pub hosts: [u32; 2],
    /// Each piece, with the side that it leaves.
    pub pieces: Vec<(u32, usize)>,
    /// What each host would have free.
    free: [Row<WIDTH>; 2],
}

impl<const WIDTH: usize> Trade<WIDTH> {
    pub fn new() -> Self {
        Self { hosts: [0; 2], pieces: Vec::new(), free: [[[0.0; 4]; WIDTH]; 2] }
    }

    pub fn open(&mut self, gauge: &Gauge<WIDTH>, from: u32, to: u32) {
        self.hosts = [from, to];
        self.free = [gauge.host(from).free, gauge.host(to).free];
        self.pieces.clear();
    }

    pub fn includes(&self, piece: u32) -> bool {
        self.pieces.iter().any(|(other, _)| *other == piece)
    }

    #[inline(always)]
    pub fn add(&mut self, gauge: &Gauge<WIDTH>, piece: u32, side: usize) {
        self.free = self.free_with(gauge, piece, side);
        self.pieces.push((piece, side));
    }

    /// Adds each of these pieces of the second host whose leaving makes the trade cheaper.
    pub fn make_way(
        &mut self,
        gauge: &Gauge<WIDTH>,
        costs: &impl Costs,
        pieces: impl Iterator<Item = u32>,
    ) {
        let mut least = self.energy(gauge, costs);
        for piece in pieces {
            let free = self.free_with(gauge, piece, 1);
            let energy = gauge.energy(self.hosts[0], &free[0], costs)
                + gauge.energy(self.hosts[1], &free[1], costs);
            if energy < least && !self.includes(piece) {
                least = energy;
                self.free = free;
                self.pieces.push((piece, 1));
            }
        }
    }

    /// What the two hosts would cost, with the price of their overload.
    #[inline(always)]
    pub fn energy(&self, gauge: &Gauge<WIDTH>, costs: &impl Costs) -> f32 {
        gauge.energy(self.hosts[0], &self.free[0], costs)
            + gauge.energy(self.hosts[1], &self.free[1], costs)
    }

    #[inline(always)]
    fn free_with(&self, gauge: &Gauge<WIDTH>, piece: u32, side: usize) -> [Row<WIDTH>; 2] {
        let mut rows = self.free;
        for (index, row) in rows.iter_mut().enumerate() {
            let sign = f32x4::splat(if index == side { 1.0 } else { -1.0 });
            for (free, need) in row.iter_mut().zip(gauge.needs(piece, self.hosts[index])) {
                *free = (f32x4::from(*free) + sign * f32x4::from(*need)).to_array();
            }
        }
        rows
    }
}
