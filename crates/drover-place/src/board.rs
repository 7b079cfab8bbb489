//! Where each piece is, and how badly that breaks the rules, kept up to date move by move.
//!
//! A piece is one instance, or several that must share a host. A rule's breaches are counted in
//! pairs of instances, so each move changes the count by what a few tallies say.

use crate::tally::Tally;
use crate::{Answer, Problem, RuleKind};

pub const NOWHERE: u32 = u32::MAX;

pub struct Piece {
    /// The demand of each of its instances, and the host that the instance is on now.
    pub parts: Vec<(usize, u32)>,
    pub host: u32,
    pub pinned: bool,
}

#[derive(Clone, Copy)]
enum Test {
    Together,
    Apart,
    Exclusive,
    AtMost(i32),
}

struct Counter {
    test: Test,
    /// `None` for hosts themselves.
    level: Option<usize>,
    inside: Tally,
    placed: i32,
    breaches: i64,
    weight: f64,
}

/// A demand's part in a counter, with the tally of its member if that has several instances.
#[derive(Clone, Copy)]
struct Link {
    counter: usize,
    member: Option<usize>,
}

/// For a level with exclusive rules: all instances by domain, and those rules' instances.
struct Exclusion {
    level: usize,
    all: Tally,
    claims: Vec<i32>,
    breaches: i64,
    weight: f64,
}

pub struct Board<'a> {
    pub problem: &'a Problem,
    pub pieces: Vec<Piece>,
    pub on_host: Vec<Vec<u32>>,
    pub dimensions: usize,
    /// By piece, then by capacity, in units that keep all sums small.
    needs: Vec<i64>,
    /// By host, then by capacity. It is negative where the host is overfull.
    slack: Vec<i64>,
    /// What one unit of overload costs, laid out as `slack` is.
    pub prices: Vec<f64>,
    /// For each capacity, one over a typical host's amount.
    pub scales: Vec<f64>,
    /// False if amounts had to be rounded, after which a failed search proves nothing.
    pub is_exact: bool,
    sorted_pools: Vec<Vec<u32>>,
    links: Vec<Vec<Link>>,
    counters: Vec<Counter>,
    members: Vec<Tally>,
    exclusions: Vec<Exclusion>,
    pub breaches: i64,
}

impl<'a> Board<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let dimensions = problem.hosts.first().map_or(0, |host| host.free.len());
        let (pieces, mut sorted_pools) = (
            pieces(problem),
            problem.pools.iter().map(|pool| pool.hosts.clone()).collect::<Vec<_>>(),
        );
        sorted_pools.iter_mut().for_each(|hosts| hosts.sort_unstable());
        let mut board = Self {
            problem,
            on_host: vec![Vec::new(); problem.hosts.len()],
            dimensions,
            needs: vec![0; pieces.len() * dimensions],
            slack: vec![0; problem.hosts.len() * dimensions],
            pieces,
            prices: Vec::new(),
            scales: Vec::new(),
            is_exact: true,
            sorted_pools,
            links: vec![Vec::new(); problem.demands.len()],
            counters: Vec::new(),
            members: Vec::new(),
            exclusions: Vec::new(),
            breaches: 0,
        };
        (0..dimensions).for_each(|dimension| board.measure(dimension));
        board.link_rules();
        board.forget_weights();
        board
    }

    fn measure(&mut self, dimension: usize) {
        let (demands, hosts) = (&self.problem.demands, &self.problem.hosts);
        let gcd = |mut a: u64, mut b: u64| {
            while b != 0 {
                (a, b) = (b, a % b);
            }
            a
        };
        let common = demands.iter().map(|demand| demand.needs[dimension]).fold(0, gcd).max(1);
        let total: u128 =
            demands.iter().map(|it| u128::from(it.needs[dimension]) * it.count as u128).sum();
        let unit = u128::from(common).max(total >> 60);
        self.is_exact &= unit == u128::from(common);
        let mut sum = 0;
        for (index, piece) in self.pieces.iter().enumerate() {
            let need = piece
                .parts
                .iter()
                .map(|(demand, _)| {
                    u128::from(demands[*demand].needs[dimension]).div_ceil(unit) as i64
                })
                .sum();
            self.needs[index * self.dimensions + dimension] = need;
            sum += need;
        }
        let mut room = 0.0;
        for (index, host) in hosts.iter().enumerate() {
            let free = u128::from(host.free[dimension]) / unit;
            self.slack[index * self.dimensions + dimension] = free.min(1 << 62) as i64;
            room += free.min(sum as u128) as f64;
        }
        self.scales.push(hosts.len() as f64 / room.max(1.0));
    }

    fn link_rules(&mut self) {
        let problem = self.problem;
        let sizes: Vec<usize> = problem
            .levels
            .iter()
            .map(|domains| domains.iter().max().map_or(0, |last| *last as usize + 1))
            .collect();
        let counter = |test, level: Option<usize>| {
            let inside = Tally::new(level.map_or(problem.hosts.len(), |level| sizes[level]));
            Counter { test, level, inside, placed: 0, breaches: 0, weight: 0.0 }
        };
        for (index, demand) in problem
            .demands
            .iter()
            .enumerate()
            .filter(|(_, it)| it.count + it.fixed.len() > it.per_host)
        {
            let mut limit = counter(Test::AtMost(demand.per_host as i32), None);
            demand.fixed.iter().for_each(|&host| _ = limit.inside.step(host, 1));
            self.links[index].push(Link { counter: self.counters.len(), member: None });
            self.counters.push(limit);
        }
        for rule in &problem.rules {
            let (index, apart) = (self.counters.len(), rule.kind == RuleKind::Apart);
            for member in &rule.members {
                let tally = (apart && matches!(member, crate::Member::All(_))).then(|| {
                    self.members.push(Tally::new(sizes[rule.level]));
                    self.members.len() - 1
                });
                for &demand in member.demands() {
                    if apart || self.links[demand].last().is_none_or(|link| link.counter != index) {
                        self.links[demand].push(Link { counter: index, member: tally });
                    }
                }
            }
            let test = match rule.kind {
                RuleKind::Together => Test::Together,
                RuleKind::Apart => Test::Apart,
                RuleKind::Exclusive => Test::Exclusive,
            };
            self.counters.push(counter(test, Some(rule.level)));
            if rule.kind == RuleKind::Exclusive
                && self.exclusions.iter().all(|known| known.level != rule.level)
            {
                let (all, claims) = (Tally::new(sizes[rule.level]), vec![0; sizes[rule.level]]);
                self.exclusions.push(Exclusion {
                    level: rule.level,
                    all,
                    claims,
                    breaches: 0,
                    weight: 0.0,
                });
            }
        }
    }

    pub fn needs(&self, piece: u32) -> &[i64] {
        &self.needs[piece as usize * self.dimensions..][..self.dimensions]
    }

    pub fn slack(&self, host: u32) -> &[i64] {
        &self.slack[host as usize * self.dimensions..][..self.dimensions]
    }

    pub fn is_overfull(&self, host: u32) -> bool {
        self.slack(host).iter().any(|slack| *slack < 0)
    }

    pub fn has_room(&self, piece: u32, host: u32) -> bool {
        self.needs(piece).iter().zip(self.slack(host)).all(|(need, slack)| need <= slack)
    }

    pub fn allows(&self, piece: u32, host: u32) -> bool {
        self.pieces[piece as usize].parts.iter().all(|(demand, _)| {
            let pool = &self.sorted_pools[self.problem.demands[*demand].pool];
            pool.len() == self.on_host.len() || pool.binary_search(&host).is_ok()
        })
    }

    /// The pool of its first instance. `allows` has the last word.
    pub fn pool(&self, piece: u32) -> &'a crate::Pool {
        &self.problem.pools[self.problem.demands[self.pieces[piece as usize].parts[0].0].pool]
    }

    /// How much the rules hem it in: the more, the earlier it should be placed.
    pub fn strictness(&self, piece: u32) -> u8 {
        let links =
            self.pieces[piece as usize].parts.iter().flat_map(|(demand, _)| &self.links[*demand]);
        let strictness = |link: &Link| match self.counters[link.counter].test {
            Test::Exclusive => 2,
            Test::Together => 1,
            Test::Apart | Test::AtMost(_) => 0,
        };
        links.map(strictness).max().unwrap_or(0)
    }

    /// The share of a typical host that it takes, summed over the capacities.
    pub fn size(&self, piece: u32) -> f64 {
        self.needs(piece).iter().zip(&self.scales).map(|(need, scale)| *need as f64 * scale).sum()
    }

    /// How many of its instances would leave the hosts that they are on now.
    pub fn moves(&self, piece: u32, host: u32) -> usize {
        self.pieces[piece as usize]
            .parts
            .iter()
            .filter(|(_, home)| *home != NOWHERE && *home != host)
            .count()
    }

    /// Moves the piece, perhaps to or from nowhere. Gives the change in the rules' weighted breaches.
    pub fn shift(&mut self, piece: u32, to: u32) -> f64 {
        let (from, mut change) =
            (std::mem::replace(&mut self.pieces[piece as usize].host, to), 0.0);
        for (host, by) in [(from, -1), (to, 1)].into_iter().filter(|(host, _)| *host != NOWHERE) {
            let here = &mut self.on_host[host as usize];
            match here.iter().rposition(|other| by < 0 && *other == piece) {
                Some(index) => _ = here.swap_remove(index),
                None => here.push(piece),
            }
            for dimension in 0..self.dimensions {
                let need = self.needs[piece as usize * self.dimensions + dimension];
                self.slack[host as usize * self.dimensions + dimension] -= i64::from(by) * need;
            }
            for part in 0..self.pieces[piece as usize].parts.len() {
                change += self.count(self.pieces[piece as usize].parts[part].0, host, by);
            }
        }
        change
    }

    /// Places a piece that is nowhere, if that breaks nothing.
    pub fn try_place(&mut self, piece: u32, host: u32) -> bool {
        if !self.has_room(piece, host) || !self.allows(piece, host) {
            return false;
        }
        let before = self.breaches;
        self.shift(piece, host);
        let holds = self.breaches == before;
        if !holds {
            self.shift(piece, NOWHERE);
        }
        holds
    }

    fn count(&mut self, demand: usize, host: u32, by: i32) -> f64 {
        let (levels, mut change) = (&self.problem.levels, 0.0);
        let mut note = |pairs: i32, breaches: &mut i64, weight: f64| {
            *breaches += i64::from(pairs * by);
            self.breaches += i64::from(pairs * by);
            change += f64::from(pairs * by) * weight;
        };
        for link in &self.links[demand] {
            let counter = &mut self.counters[link.counter];
            let domain = counter.level.map_or(host, |level| levels[level][host as usize]);
            let (others_here, others) =
                (counter.inside.step(domain, by), counter.placed + by.min(0));
            counter.placed += by;
            let pairs = match counter.test {
                Test::Together => others - others_here,
                Test::Apart => {
                    others_here
                        - link.member.map_or(0, |member| self.members[member].step(domain, by))
                }
                Test::AtMost(limit) => (others_here >= limit).into(),
                Test::Exclusive => {
                    // It pairs with all that is here but its own group, whose claims do not count against it.
                    let Some(exclusion) =
                        self.exclusions.iter_mut().find(|it| Some(it.level) == counter.level)
                    else {
                        continue;
                    };
                    let all = exclusion.all.step(domain, by);
                    exclusion.all.step(domain, -by);
                    note(all - 2 * others_here, &mut exclusion.breaches, exclusion.weight);
                    0
                }
            };
            note(pairs, &mut counter.breaches, counter.weight);
        }
        for exclusion in &mut self.exclusions {
            let domain = levels[exclusion.level][host as usize];
            let own = |link: &&Link| {
                let counter = &self.counters[link.counter];
                matches!(counter.test, Test::Exclusive) && counter.level == Some(exclusion.level)
            };
            let (own_claims, claims) = (
                self.links[demand].iter().filter(own).count() as i32,
                &mut exclusion.claims[domain as usize],
            );
            *claims += own_claims * by;
            exclusion.all.step(domain, by);
            note(*claims - own_claims * by.max(0), &mut exclusion.breaches, exclusion.weight);
        }
        change
    }

    /// Makes every breach and overload cost what it did at first.
    pub fn forget_weights(&mut self) {
        self.prices = self.scales.repeat(self.on_host.len());
        self.counters.iter_mut().for_each(|counter| counter.weight = RULE_WEIGHT);
        self.exclusions.iter_mut().for_each(|exclusion| exclusion.weight = RULE_WEIGHT);
    }

    /// Makes whatever is wrong on this host dearer, until mending it is worth some harm elsewhere.
    pub fn raise_weights(&mut self, host: u32) {
        for (dimension, scale) in self.scales.iter().enumerate() {
            let at = host as usize * self.dimensions + dimension;
            self.prices[at] += if self.slack[at] < 0 { *scale } else { 0.0 };
        }
        let parts = self.on_host[host as usize]
            .iter()
            .flat_map(|piece| &self.pieces[*piece as usize].parts);
        for link in parts.flat_map(|(demand, _)| &self.links[*demand]) {
            let counter = &mut self.counters[link.counter];
            counter.weight += if counter.breaches > 0 { RULE_WEIGHT } else { 0.0 };
        }
        self.exclusions
            .iter_mut()
            .filter(|it| it.breaches > 0)
            .for_each(|it| it.weight += RULE_WEIGHT);
    }

    pub fn hosts(&self) -> Vec<u32> {
        self.pieces.iter().map(|piece| piece.host).collect()
    }

    pub fn restore(&mut self, hosts: &[u32]) {
        for (piece, &host) in (0..).zip(hosts) {
            if self.pieces[piece as usize].host != host {
                self.shift(piece, host);
            }
        }
    }

    pub fn answer(&self) -> Answer {
        let mut answer = vec![Vec::new(); self.problem.demands.len()];
        for piece in self.pieces.iter().filter(|piece| piece.host != NOWHERE) {
            piece.parts.iter().for_each(|(demand, _)| answer[*demand].push(piece.host));
        }
        answer
    }
}

/// At first a breach costs as much as overfilling a host by this share.
const RULE_WEIGHT: f64 = 0.05;

/// Sorts demands into sets, such that those of each of these rules are in one set.
pub fn joined<'r>(
    demands: usize,
    rules: impl Iterator<Item = &'r crate::Rule>,
) -> Vec<Option<usize>> {
    fn root(parents: &mut [Option<usize>], mut demand: usize) -> usize {
        while let Some(parent) = parents[demand].filter(|parent| *parent != demand) {
            parents[demand] = parents[parent];
            demand = parent;
        }
        demand
    }
    let mut parents = vec![None; demands];
    for rule in rules {
        let mut first = None;
        for &demand in rule.members.iter().flat_map(|member| member.demands()) {
            let own = root(&mut parents, demand);
            parents[own] = Some(*first.get_or_insert(own));
        }
    }
    (0..demands).map(|demand| parents[demand].map(|_| root(&mut parents, demand))).collect()
}

fn pieces(problem: &Problem) -> Vec<Piece> {
    let is_hosts = |domains: &Vec<u32>| (0..).zip(domains).all(|(host, domain)| host == *domain);
    let host_levels: Vec<bool> = problem.levels.iter().map(is_hosts).collect();
    // A demand without instances joins nothing, though two rules may name it.
    let binding = problem
        .rules
        .iter()
        .filter(|rule| rule.kind == RuleKind::Together && host_levels[rule.level]);
    let binding = binding.filter(|rule| {
        rule.members
            .iter()
            .flat_map(|it| it.demands())
            .all(|demand| problem.demands[*demand].count > 0)
    });
    let (sets, mut pieces) = (joined(problem.demands.len(), binding), Vec::<Piece>::new());
    let mut piece_of_set = vec![None; sets.len()];
    for (index, demand) in problem.demands.iter().enumerate() {
        for home in
            demand.present.iter().copied().chain(std::iter::repeat(NOWHERE)).take(demand.count)
        {
            let piece = sets[index]
                .map_or(pieces.len(), |set| *piece_of_set[set].get_or_insert(pieces.len()));
            if piece == pieces.len() {
                pieces.push(Piece { parts: Vec::new(), host: NOWHERE, pinned: false });
            }
            pieces[piece].parts.push((index, home));
        }
    }
    pieces
}
