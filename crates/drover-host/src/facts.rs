//! What a host can say about itself.

use std::{fs, io, thread};

use drover_model::{Amount, Amounts, Boot};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_knows_its_boot_and_its_size() {
        assert_eq!(boot_id().unwrap(), boot_id().unwrap());
        assert!(facts()["cpu"].count() >= 1);
        assert!(facts()["memory"].count() >= 1 << 20);
    }
}
