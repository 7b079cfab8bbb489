//! Rounded copies of needs and room, from which a trade between two hosts is priced in a few
//! vector operations. Whether a host is overfull is still read from the exact amounts.

use wide::f32x4;

use crate::board::{Board, float};
use crate::costs::Costs;
use crate::pieces::NOWHERE;

/// Any overload is charged as this share of a host more, or a slight one would never be mended.
const SURCHARGE: f64 = 0.003;

/// A column for each capacity, then a second one for each that is transient, as far as they fit.
pub type Row<const WIDTH: usize> = [[f32; 4]; WIDTH];

pub struct Gauge<const WIDTH: usize> {
    transient: Vec<usize>,
    /// By piece: on any other host, and on its home, where its transient room is taken in any case.
    needs: Vec<[Row<WIDTH>; 2]>,
    homes: Vec<u32>,
    hosts: Vec<Reading<WIDTH>>,
    least_prices: Row<WIDTH>,

    surcharges: Row<WIDTH>,
    /// By host, then by transient capacity: what instances that moved away still hold.
    held: Vec<i128>,
    pub overfull: usize,
    /// The sum of the hosts' own costs.
    pub cost: f64,
}

#[derive(Clone)]
pub struct Reading<const WIDTH: usize> {
    pub free: Row<WIDTH>,
    prices: Row<WIDTH>,
    cost: f32,
    /// Its cost with the price of its overload.
    pub energy: f32,
    pub is_overfull: bool,
}

fn row<const WIDTH: usize>(amounts: impl Iterator<Item = f64>) -> Row<WIDTH> {
    let mut row = [[0.0; 4]; WIDTH];
    row.as_flattened_mut().iter_mut().zip(amounts).for_each(|(to, from)| *to = from as f32);
    row
}

impl<const WIDTH: usize> Gauge<WIDTH> {
    pub fn new(board: &Board<'_>, pieces: &[u32], costs: &impl Costs, overload: f64) -> Self {
        let plain = || 0..board.dimensions;
        let transient: Vec<usize> =
            plain().filter(|dimension| costs.is_transient(*dimension)).collect();
        let columns = || plain().chain(transient.iter().copied());
        let typical = || columns().map(|column| board.units[column] as f64 / board.scales[column]);
        let mut needs = vec![[[[0.0; 4]; WIDTH]; 2]; board.pieces.len()];
        let mut homes = vec![NOWHERE; board.pieces.len()];
        for &piece in pieces {
            homes[piece as usize] = board.home(piece);
            let need = |dimension: usize| {
                float(board.needs(piece)[dimension]) * board.units[dimension] as f64
            };
            needs[piece as usize] = [row(columns().map(need)), row(plain().map(need))];
        }
        let prices = row(typical().map(|amount| overload / amount));
        let blank = Reading { free: prices, prices, cost: 0.0, energy: 0.0, is_overfull: false };

        let mut gauge = Self {
            needs,
            homes,
            hosts: vec![blank; board.on_host.len()],
            least_prices: prices,
            surcharges: row(typical().map(|amount| amount * SURCHARGE)),
            held: vec![0; board.on_host.len() * transient.len()],
            transient,
            overfull: 0,
            cost: 0.0,
        };
        (0..board.on_host.len() as u32).for_each(|host| gauge.read(board, host, costs));
        gauge
    }

    pub fn host(&self, host: u32) -> &Reading<WIDTH> {
        &self.hosts[host as usize]
    }

    pub fn home(&self, piece: u32) -> u32 {
        self.homes[piece as usize]
    }

    pub fn needs(&self, piece: u32, host: u32) -> &Row<WIDTH> {
        &self.needs[piece as usize][usize::from(host == self.home(piece))]
    }

    /// What the host would cost with this much free, with the price of its overload.
    #[inline(always)]
    pub fn energy(&self, host: u32, free: &Row<WIDTH>, costs: &impl Costs) -> f32 {
        let mut sum = f32x4::ZERO;
        for ((free, price), more) in free.iter().zip(&self.host(host).prices).zip(&self.surcharges)
        {
            let free = f32x4::from(*free);
            let price = f32x4::from(*price);
            let more = f32x4::from(*more);
            sum += free.simd_lt(f32x4::ZERO) & (price * (more - free));
        }
        sum.reduce_add() + costs.of_host(host, free)
    }

    /// Notes that a piece came from this host to where it is now.
    pub fn follow(&mut self, board: &Board<'_>, piece: u32, from: u32) {
        let home = self.home(piece);
        let sign = i128::from(from == home) - i128::from(board.host(piece) == home);
        if sign == 0 {
            return;
        }
        let held = &mut self.held[home as usize * self.transient.len()..];
        held.iter_mut()
            .zip(&self.transient)
            .for_each(|(held, dimension)| *held += sign * board.needs(piece)[*dimension]);
    }

    /// Brings the host up to date with the board.
    pub fn read(&mut self, board: &Board<'_>, host: u32, costs: &impl Costs) {
        let slack = board.slack(host);
        let held = &self.held[host as usize * self.transient.len()..];
        let transient = self
            .transient
            .iter()
            .zip(held)
            .map(|(dimension, held)| (*dimension, slack[*dimension] - held));
        let exact = slack.iter().copied().enumerate().chain(transient);
        let is_overfull = exact.clone().any(|(_, slack)| slack < 0);
        let free =
            row(exact.map(|(dimension, slack)| float(slack) * board.units[dimension] as f64));
        let cost = costs.of_host(host, &free);
        let energy = self.energy(host, &free, costs);
        let reading = &mut self.hosts[host as usize];
        self.overfull = self.overfull + usize::from(is_overfull) - usize::from(reading.is_overfull);
        self.cost += f64::from(cost) - f64::from(reading.cost);
        *reading = Reading { free, cost, energy, is_overfull, prices: reading.prices };
    }

    /// Sets each price from its present one, its least, and whether that capacity is overfull.
    pub fn reprice(&mut self, costs: &impl Costs, price: impl Fn(f32, f32, bool) -> f32) {
        for host in 0..self.hosts.len() {
            let Reading { free, prices, .. } = &mut self.hosts[host];
            let amounts = free.as_flattened().iter().zip(self.least_prices.as_flattened());
            for (old, (free, least)) in prices.as_flattened_mut().iter_mut().zip(amounts) {
                *old = price(*old, *least, *free < 0.0);
            }
            self.hosts[host].energy = self.energy(host as u32, &self.hosts[host].free, costs);
        }
    }
}
