//! Counts by domain: flat where that is affordable, and hashed where few of many domains are used.

use rustc_hash::FxHashMap;

const FLAT_UP_TO: usize = 256;

#[derive(Clone)]
pub enum Tally {
    Flat(Vec<i32>),
    Hashed(FxHashMap<u32, i32>),
}

impl Tally {
    pub fn new(domains: usize) -> Self {
        if domains <= FLAT_UP_TO {
            Self::Flat(vec![0; domains])
        } else {
            Self::Hashed(FxHashMap::default())
        }
    }

    #[inline]
    pub fn get(&self, domain: u32) -> i32 {
        match self {
            Self::Flat(counts) => counts[domain as usize],
            Self::Hashed(counts) => counts.get(&domain).copied().unwrap_or(0),
        }
    }

    /// Adds or removes one, and gives the count without that one.
    #[inline]
    pub fn step(&mut self, domain: u32, by: i32) -> i32 {
        let count = match self {
            Self::Flat(counts) => &mut counts[domain as usize],
            Self::Hashed(counts) => counts.entry(domain).or_default(),
        };
        *count += by;
        let without = *count - by.max(0);
        if let (0, Self::Hashed(counts)) = (without + by.max(0), self) {
            counts.remove(&domain);
        }
        without
    }
}
