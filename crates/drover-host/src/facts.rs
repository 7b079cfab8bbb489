//! What a host can say about itself.

use std::collections::BTreeMap;
use std::{fs, io, thread};

use drover_model::{Amount, Amounts, Boot, Program};
use procfs_core::{FromRead, Meminfo};

use crate::driver::ocf;
use crate::is_installed;

/// The kernel's name for this boot.
pub fn boot_id() -> io::Result<Boot> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().parse().map_err(io::Error::other)
}

/// The host's `cpu`, in processors that we may use, and its `memory`, in bytes.
pub fn facts() -> Amounts {
    let cpu = thread::available_parallelism().map_or(1, |count| count.get() as u64);
    let system = rustix::system::sysinfo();
    let memory = u128::from(system.totalram) * u128::from(system.mem_unit);
    let memory = memory.try_into().unwrap_or(u64::MAX);
    [("cpu".to_owned(), Amount::whole(cpu)), ("memory".to_owned(), Amount::whole(memory))].into()
}

/// How much of its `memory`, and of its `swap` if it has any, is free, in percent.
pub fn free_memory() -> BTreeMap<String, f64> {
    Meminfo::from_file("/proc/meminfo").map(|meminfo| free_in(&meminfo)).unwrap_or_default()
}

fn free_in(meminfo: &Meminfo) -> BTreeMap<String, f64> {
    let share = |(what, free, total): (&str, Option<u64>, u64)| {
        Some((what.to_owned(), free.filter(|_| total > 0)? as f64 * 100.0 / total as f64))
    };
    let memory = ("memory", meminfo.mem_available, meminfo.mem_total);
    let swap = ("swap", Some(meminfo.swap_free), meminfo.swap_total);
    [memory, swap].into_iter().filter_map(share).collect()
}

pub fn has_program(program: &Program) -> bool {
    match program {
        Program::Command(command) => is_installed(command),
        Program::Ocf(agent) => agent
            .split_once(':')
            .is_some_and(|(provider, kind)| ocf::path(provider, kind).is_file()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_knows_its_boot_and_its_size() {
        assert_eq!(boot_id().unwrap(), boot_id().unwrap());
        assert!(facts()["cpu"].count() >= 1);
        assert!(facts()["memory"].count() >= 1 << 20);
    }

    #[test]
    fn free_memory_counts_what_is_available_and_only_swap_that_exists() {
        let mut meminfo = Meminfo::from_file("/proc/meminfo").unwrap();
        meminfo.mem_total = 2000;
        meminfo.mem_available = Some(500);
        meminfo.swap_total = 0;
        assert_eq!(Vec::from_iter(free_in(&meminfo).into_values()), [25.0]);
        meminfo.swap_total = 800;
        meminfo.swap_free = 40;
        assert_eq!(Vec::from_iter(free_in(&meminfo).into_values()), [25.0, 5.0]);
        assert!(free_memory().contains_key("memory"));
    }
}
