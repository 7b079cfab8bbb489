//! How badly the rules are broken, kept up to date as instances come and go.
//!
//! Breaches are counted in pairs of instances, so each move changes the count by what a few tallies
//! say, and no arrival lowers it. `Requires` is the exception, and is counted apart.

use crate::board::Aim;
use crate::tally::Tally;
use crate::{Member, Policy, Problem, Rule, RuleKind};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    pub breaches: i64,
    /// Instances that lack what a hard rule requires.
    pub unmet: i64,
    /// Breaches of soft rules, by weight.
    pub soft: i128,
}

impl Score {
    pub fn hard(&self) -> i64 {
        self.breaches + self.unmet
    }
}

/// How an instance comes to be on its host.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Fixed,
    StandIn,
    Stays,
    Arrives,
}

#[derive(Clone, Copy, PartialEq)]
enum Test {
    Rule(RuleKind),
    PerHost(i32),
    /// Only counts, for `Policy::Spread`.
    Spread,
}

#[derive(Clone)]
struct Counter<'a> {
    test: Test,
    /// The domain of each host. Empty for hosts themselves.
    domains: &'a [u32],
    weight: Option<u32>,
    /// Its instances by domain; of a one-way rule, those of the first member.
    inside: Tally,
    placed: i32,
    /// A one-way rule's second member in `members`, or an exclusive rule's entry in `exclusions`.
    other: usize,
    breaches: i64,
    price: f64,
}

impl Counter<'_> {
    fn domain(&self, host: u32) -> u32 {
        self.domains.get(host as usize).copied().unwrap_or(host)
    }

    fn is_hard(&self, kind: RuleKind) -> bool {
        self.test == Test::Rule(kind) && self.weight.is_none()
    }

    fn binds(&self, standing: Standing, aim: Aim) -> bool {
        let is_lenient = aim == Aim::Partial && self.weight.is_none();
        match self.test {
            Test::Rule(RuleKind::Together) => !is_lenient || standing != Standing::StandIn,
            Test::Rule(RuleKind::Requires | RuleKind::Avoids) if is_lenient => {
                standing == Standing::Arrives
            }
            // A rebalance must not take away what a fixed instance has.
            Test::Rule(RuleKind::Requires) => standing != Standing::Fixed || aim == Aim::Rebalance,
            _ => true,
        }
    }
}

/// A demand's part in a counter.
#[derive(Clone, Copy, PartialEq)]
struct Link {
    counter: u32,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    /// In a member of an `Apart` rule that has several instances, and this tally in `members`.
    Among(u32),
    Second,
}

/// For the hard or the soft exclusive rules of a level: all instances, and those rules' own.
#[derive(Clone)]
struct Exclusion {
    level: usize,
    is_soft: bool,
    all: Vec<i64>,
    /// By domain, and by weight.
    claims: Vec<i128>,
    breaches: i64,
    price: f64,
}

#[derive(Clone)]
pub struct Ledger<'a> {
    problem: &'a Problem,
    aim: Aim,
    links: Vec<Vec<Link>>,
    counters: Vec<Counter<'a>>,
    members: Vec<Tally>,
    exclusions: Vec<Exclusion>,
    pub score: Score,
    /// The part of `score` that the second members of one-way rules caused by their moves.
    pub by_seconds: Score,
}

impl<'a> Ledger<'a> {
    pub fn new(problem: &'a Problem, aim: Aim) -> Self {
        let mut ledger = Self {
            problem,
            aim,
            links: vec![Vec::new(); problem.demands.len()],
            counters: Vec::new(),
            members: Vec::new(),
            exclusions: Vec::new(),
            score: Score::default(),
            by_seconds: Score::default(),
        };
        let size = |domains: &Vec<u32>| domains.iter().copied().max().map_or(0, |last| last + 1);
        let sizes: Vec<usize> = problem.levels.iter().map(|level| size(level) as usize).collect();
        for (index, demand) in problem.demands.iter().enumerate() {
            if demand.count > 0 && demand.count + demand.fixed.len() > demand.per_host.min(1) {
                let most = demand.per_host.try_into().unwrap_or(i32::MAX);
                let counter = ledger.open(Test::PerHost(most), &[], problem.hosts.len());
                ledger.links[index].push(Link { counter, role: Role::Plain });
                for &level in problem.spread_over.iter().filter(|_| demand.policy == Policy::Spread)
                {
                    let counter = ledger.open(Test::Spread, &problem.levels[level], sizes[level]);
                    ledger.links[index].push(Link { counter, role: Role::Plain });
                }
            }
        }
        for rule in &problem.rules {
            ledger.link(rule, rule.weight, sizes[rule.level]);
            if aim == Aim::Partial && rule.is_one_way() && rule.weight.is_none() {
                // Where it no longer binds, it is still the strongest wish.
                ledger.link(rule, Some(u32::MAX), sizes[rule.level]);
            }
        }
        for (index, demand) in problem.demands.iter().enumerate() {
            demand.fixed.iter().for_each(|host| _ = ledger.count(index, *host, Standing::Fixed, 1));
        }
        // What is broken so far is no fault of an answer.
        ledger.score = Score::default();
        ledger.counters.iter_mut().for_each(|counter| counter.breaches = 0);
        ledger.exclusions.iter_mut().for_each(|exclusion| exclusion.breaches = 0);
        ledger
    }

    fn open(&mut self, test: Test, domains: &'a [u32], size: usize) -> u32 {
        let inside = Tally::new(size);
        let weight = None;
        let counter =
            Counter { test, domains, weight, inside, placed: 0, other: 0, breaches: 0, price: 1.0 };
        self.counters.push(counter);
        self.counters.len() as u32 - 1
    }

    fn link(&mut self, rule: &Rule, weight: Option<u32>, size: usize) {
        let counter = self.open(Test::Rule(rule.kind), &self.problem.levels[rule.level], size);
        let other = match rule.kind {
            RuleKind::Exclusive => self.exclusion(rule.level, weight.is_some(), size),
            RuleKind::Requires | RuleKind::Avoids => self.member(size),
            RuleKind::Together | RuleKind::Apart => 0,
        };
        let opened = &mut self.counters[counter as usize];
        opened.weight = weight;
        opened.other = other;
        for (position, member) in rule.members.iter().enumerate() {
            let role = match (rule.kind, member) {
                (RuleKind::Apart, Member::All(_)) => Role::Among(self.member(size) as u32),
                _ if rule.is_one_way() && position == 1 => Role::Second,
                _ => Role::Plain,
            };
            for &demand in member.demands() {
                let links = &mut self.links[demand];
                let link = Link { counter, role };
                if rule.kind == RuleKind::Apart || links.last() != Some(&link) {
                    links.push(link);
                }
            }
        }
    }

    fn member(&mut self, size: usize) -> usize {
        self.members.push(Tally::new(size));
        self.members.len() - 1
    }

    fn exclusion(&mut self, level: usize, is_soft: bool, size: usize) -> usize {
        let known = self
            .exclusions
            .iter()
            .position(|exclusion| (exclusion.level, exclusion.is_soft) == (level, is_soft));
        known.unwrap_or_else(|| {
            let mut all = vec![0; size];
            let claims = vec![0; size];
            for (host, domain) in self.problem.hosts.iter().zip(&self.problem.levels[level]) {
                all[*domain as usize] += host.tenants.min(1 << 12) as i64;
            }
            self.exclusions.push(Exclusion {
                level,
                is_soft,
                all,
                claims,
                breaches: 0,
                price: 1.0,
            });
            self.exclusions.len() - 1
        })
    }

    /// Adds or removes one instance. Gives the change in hard breaches, each at its price.
    pub fn count(&mut self, demand: usize, host: u32, standing: Standing, by: i32) -> f64 {
        let mut change = 0.0;
        for link in &self.links[demand] {
            let counter = &mut self.counters[link.counter as usize];
            let domain = counter.domain(host);
            let pairs = if link.role == Role::Second {
                let others = self.members[counter.other].step(domain, by);
                match counter.test {
                    Test::Rule(RuleKind::Avoids) => counter.inside.get(domain),
                    _ if others == 0 => -counter.inside.get(domain),
                    _ => 0,
                }
            } else if counter.binds(standing, self.aim) {
                let here = counter.inside.step(domain, by);
                let anywhere = counter.placed + by.min(0);
                counter.placed += by;
                match (counter.test, link.role) {
                    (Test::PerHost(most), _) => (here >= most).into(),
                    (Test::Spread, _) => 0,
                    (_, Role::Among(own)) => here - self.members[own as usize].step(domain, by),
                    (Test::Rule(RuleKind::Apart), _) => here,
                    (Test::Rule(RuleKind::Together), _) => anywhere - here,
                    (Test::Rule(RuleKind::Avoids), _) => self.members[counter.other].get(domain),
                    (Test::Rule(RuleKind::Requires), _) => {
                        (self.members[counter.other].get(domain) == 0).into()
                    }
                    (Test::Rule(RuleKind::Exclusive), _) => 0,
                }
            } else {
                0
            };
            if pairs == 0 {
                continue;
            }
            let pairs = i64::from(pairs * by);
            let note = |score: &mut Score| match counter.weight {
                Some(weight) => score.soft += i128::from(pairs) * i128::from(weight),
                None if counter.is_hard(RuleKind::Requires) => score.unmet += pairs,
                None => score.breaches += pairs,
            };
            note(&mut self.score);
            if link.role == Role::Second {
                note(&mut self.by_seconds);
            }
            counter.breaches += pairs;
            if counter.weight.is_none() {
                change += pairs as f64 * counter.price;
            }
        }
        (0..self.exclusions.len())
            .fold(change, |sum, exclusion| sum + self.exclude(exclusion, demand, host, by))
    }

    /// An instance pairs with the claims of other rules, and for each of its own with the outsiders.
    fn exclude(&mut self, index: usize, demand: usize, host: u32, by: i32) -> f64 {
        let exclusion = &mut self.exclusions[index];
        let domain = self.problem.levels[exclusion.level][host as usize];
        let all = &mut exclusion.all[domain as usize];
        let claims = &mut exclusion.claims[domain as usize];
        *all += i64::from(by);
        let mut pairs = *claims;
        for link in &self.links[demand] {
            let own = &self.counters[link.counter as usize];
            if own.test == Test::Rule(RuleKind::Exclusive) && own.other == index {
                let weight = i128::from(own.weight.unwrap_or(1));
                let inside = own.inside.get(domain);
                pairs += weight * i128::from(*all - i64::from(inside) - i64::from(inside - by));
                *claims += weight * i128::from(by);
            }
        }
        pairs *= i128::from(by);
        if exclusion.is_soft {
            self.score.soft += pairs;
            return 0.0;
        }
        self.score.breaches += pairs as i64;
        exclusion.breaches += pairs as i64;
        pairs as i64 as f64 * exclusion.price
    }

    fn counters(&self, demand: usize) -> impl Iterator<Item = (&Counter<'a>, Role)> {
        self.links[demand].iter().map(|link| (&self.counters[link.counter as usize], link.role))
    }

    /// The hard one-way rules that an instance here breaks as their first member.
    fn disobeyed(&self, demand: usize, host: u32) -> impl Iterator<Item = &Counter<'a>> {
        let as_first = self.counters(demand).filter(|(_, role)| *role == Role::Plain);
        as_first.map(|(counter, _)| counter).filter(move |counter| {
            let seconds = || self.members[counter.other].get(counter.domain(host));
            (counter.is_hard(RuleKind::Requires) && seconds() == 0)
                || (counter.is_hard(RuleKind::Avoids) && seconds() > 0)
        })
    }

    /// Whether an instance here breaks a hard one-way rule, be it excused or not.
    pub fn is_astray(&self, demand: usize, host: u32) -> bool {
        self.disobeyed(demand, host).next().is_some()
    }

    /// Whether an instance here counts in `Score::unmet`.
    pub fn lacks(&self, demand: usize, host: u32, standing: Standing) -> bool {
        self.disobeyed(demand, host)
            .any(|counter| counter.is_hard(RuleKind::Requires) && counter.binds(standing, self.aim))
    }

    /// Whether some instance near this host requires the demand, and has none of it.
    pub fn is_missed(&self, demand: usize, host: u32) -> bool {
        self.counters(demand).any(|(counter, role)| {
            role == Role::Second
                && counter.is_hard(RuleKind::Requires)
                && counter.inside.get(counter.domain(host)) > 0
                && self.members[counter.other].get(counter.domain(host)) == 0
        })
    }

    /// Whether placing it may lower the score.
    pub fn is_required(&self, demand: usize) -> bool {
        self.counters(demand).any(|(counter, role)| {
            role == Role::Second && counter.test == Test::Rule(RuleKind::Requires)
        })
    }

    pub fn is_avoided(&self, demand: usize) -> bool {
        self.counters(demand)
            .any(|(counter, role)| role == Role::Second && counter.is_hard(RuleKind::Avoids))
    }

    /// Whether the rules may like one of the hosts that they allow better than another.
    pub fn is_swayed(&self, demand: usize) -> bool {
        self.is_required(demand)
            || self.counters(demand).any(|(counter, _)| counter.weight.is_some())
            || self.exclusions.iter().any(|exclusion| exclusion.is_soft)
    }

    /// Whether it may have a part in some breach.
    pub fn is_suspect(&self, demand: usize) -> bool {
        self.counters(demand).any(|(counter, _)| counter.breaches > 0)
            || self.exclusions.iter().any(|exclusion| exclusion.breaches > 0 || exclusion.is_soft)
    }

    /// The most that one of its instances could mend by going where it is required: of hard rules by
    /// price, and of soft ones by weight.
    pub fn wanted(&self, demand: usize) -> (f64, f64) {
        let required = |(counter, role): &(&Counter<'_>, Role)| {
            *role == Role::Second && counter.test == Test::Rule(RuleKind::Requires)
        };
        self.counters(demand).filter(required).fold((0.0, 0.0), |(hard, soft), (counter, _)| {
            let unmet = counter.breaches.max(0) as f64;
            match counter.weight {
                None => (hard + unmet * counter.price, soft),
                Some(weight) => (hard, soft + unmet * f64::from(weight)),
            }
        })
    }

    /// How much the rules hem it in: the more, the earlier it should be placed.
    pub fn strictness(&self, demand: usize) -> u8 {
        let strictness = |(counter, _): (&Counter<'_>, Role)| {
            2 * u8::from(counter.is_hard(RuleKind::Exclusive))
                + u8::from(counter.is_hard(RuleKind::Together))
        };
        self.counters(demand).map(strictness).max().unwrap_or(0)
    }

    /// How many of the demand's instances are on this host.
    pub fn siblings(&self, demand: usize, host: u32) -> i32 {
        let own = self
            .counters(demand)
            .next()
            .filter(|(counter, _)| matches!(counter.test, Test::PerHost(_)));
        own.map_or(0, |(counter, _)| counter.inside.get(host))
    }

    /// Orders hosts by how many of the demand's instances share their domains, the widest first.
    pub fn crowding(&self, demand: usize, host: u32) -> u128 {
        self.counters(demand).filter(|(counter, _)| counter.test == Test::Spread).fold(
            0,
            |wider, (counter, _)| {
                let here = counter.inside.get(counter.domain(host)) as u128;
                wider.saturating_mul(counter.placed as u128 + 1).saturating_add(here)
            },
        )
    }

    /// Sets the price of each hard rule from its present one, and from whether it is broken.
    pub fn reprice(&mut self, price: impl Fn(f64, bool) -> f64) {
        self.counters
            .iter_mut()
            .for_each(|counter| counter.price = price(counter.price, counter.breaches > 0));
        self.exclusions
            .iter_mut()
            .for_each(|exclusion| exclusion.price = price(exclusion.price, exclusion.breaches > 0));
    }
}
