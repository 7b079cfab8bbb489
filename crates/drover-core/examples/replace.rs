//! Times the placing of a fleet, and then the replacing of single hosts in it.
//!
//!     cargo run --release -p drover-core --example replace -- fleet.yaml
//!
//! A replacement is what the controller hands out for a lost host: copy the allocations, search, recheck.

use std::error::Error;
use std::time::Instant;

use drover_model::Source;
use drover_place::Limit;

use drover_core::schedule::placement;

use drover_core::schedule::survival;

const HOSTS_TRIED: usize = 101;

fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).ok_or("give a file of Host, Service and Group specs")?;
    let began = Instant::now();
    let limit = Limit { work: u64::MAX, stop: None, threads: 1 };
    let loaded = drover_model::load(&[Source { bytes: std::fs::read(&name)?, name }]);
    let specs = loaded.map_err(|errors| errors[0].to_string())?.specs;
    let mut allocations = placement::of_files(specs.into_iter().collect())?;
    let read = began.elapsed();
    if !placement::place(&mut allocations, limit)?.placed {
        return Err("the fleet cannot be placed".into());
    }
    println!("read in {read:.1?}, and placed in {:.1?}", began.elapsed() - read);

    let hosts: Vec<_> = allocations.specs().hosts.keys().collect();
    let mut times = Vec::new();
    let mut stranded = 0;
    for host in hosts.iter().step_by(hosts.len().div_ceil(HOSTS_TRIED).max(1)) {
        let began = Instant::now();
        stranded += survival::lose_host(&mut allocations.clone(), host, limit)?.stranded.len();
        times.push(began.elapsed());
    }
    times.sort();
    let (median, slowest) =
        times.get(times.len() / 2).zip(times.last()).ok_or("there is no host")?;
    println!(
        "{} hosts replaced: median {median:.2?}, slowest {slowest:.2?}, {stranded} services stranded",
        times.len()
    );
    Ok(())
}
