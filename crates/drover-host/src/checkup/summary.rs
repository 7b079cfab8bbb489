//! Describes this host's hardware and system, for people.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

use drover_model::HostFacts;
use nix::ifaddrs::getifaddrs;

/// What cannot be read is left empty.
pub fn summary() -> HostFacts {
    let system = rustix::system::uname();
    let size = crate::facts();
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    HostFacts {
        hostname: system.nodename().to_string_lossy().into(),
        os: field(&read("/etc/os-release"), "PRETTY_NAME", '='),
        kernel: system.release().to_string_lossy().into(),
        arch: system.machine().to_string_lossy().into(),
        vendor: read("/sys/class/dmi/id/sys_vendor"),
        model: read("/sys/class/dmi/id/product_name"),
        cpu_model: field(&read("/proc/cpuinfo"), "model name", ':'),
        cpus: size["cpu"].count(),
        memory_bytes: size["memory"].count(),
        uptime_seconds: crate::uptime().as_secs(),
        systemd: has_systemd(),
        version: env!("CARGO_PKG_VERSION").into(),
        interfaces: interfaces(),
    }
}

/// The test that sd_booted(3) makes.
pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// The `ID` and `ID_LIKE` in the text of os-release(5).
pub(super) fn family_in(release: &str) -> Vec<String> {
    let ids = ["ID", "ID_LIKE"].map(|key| field(release, key, '=')).join(" ");
    ids.split_whitespace().map(str::to_owned).collect()
}

fn field(text: &str, name: &str, separator: char) -> String {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let value = pairs.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value);
    value.trim().trim_matches('"').to_owned()
}

fn interfaces() -> BTreeMap<String, Vec<IpAddr>> {
    let mut interfaces = BTreeMap::<_, Vec<_>>::new();
    for entry in getifaddrs().into_iter().flatten() {
        let address = entry.address.and_then(|storage| {
            let ipv4 = storage.as_sockaddr_in().map(|sockaddr_in| IpAddr::from(sockaddr_in.ip()));
            ipv4.or(storage.as_sockaddr_in6().map(|sockaddr_in6| sockaddr_in6.ip().into()))
        });
        interfaces.entry(entry.interface_name).or_default().extend(address);
    }
    interfaces
}
