//! A floating IPv4 or IPv6 address, managed through iproute2.
//!
//! Invariant: no other address is ever removed, least of all the host's own.

mod announce;

use std::fs;
use std::net::IpAddr;

use drover_model::{Failure, Ip};
use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use serde::Deserialize;

use super::{Driver, Presence};
use crate::failure::{OrFail, fatal, hard};
use crate::resource::Context;

impl Driver for Ip {
    fn start(&self, context: Context) -> Result<(), Failure> {
        let interfaces = survey(self, context)?;
        let interface = match holder(self, &interfaces) {
            Some(interface) => interface,
            None => {
                let interface = choose(self, &interfaces)?;
                add(self.address, interface, context)?;
                interface
            }
        };
        announce::start(self.address.addr(), interface);
        Ok(())
    }

    fn stop(&self, context: Context) -> Result<(), Failure> {
        if is_the_hosts_own(self, context) {
            return Ok(());
        }
        for interface in survey(self, context)? {
            for address in interface.addresses().filter(|net| net.addr() == self.address.addr()) {
                remove(address, &interface, context)?;
            }
        }
        Ok(())
    }

    fn confirm_stopped(&self, context: Context) -> Result<(), Failure> {
        if is_the_hosts_own(self, context) || !is_assigned(self.address.addr())? {
            return Ok(());
        }
        // The stop may have spent its time waiting for its turn.
        self.stop(context)?;
        if is_assigned(self.address.addr())? {
            return Err(Failure::new(format!("{} is still assigned", self.address)));
        }
        Ok(())
    }

    fn probe(&self, context: Context) -> Result<Presence, Failure> {
        refuse_the_hosts_own(self, context)?;
        let is_here = is_assigned(self.address.addr())?;
        Ok(if is_here { Presence::Running } else { Presence::Absent(None) })
    }

    fn check(&self, context: Context) -> Result<Presence, Failure> {
        match holder(self, &survey(self, context)?) {
            Some(interface) if interface.has_flag("LOWER_UP") => Ok(Presence::Running),
            Some(interface) => Err(Failure::new(format!("the link of {} is down", interface.name))),
            None => Ok(Presence::Absent(Some(Failure::new(format!("{} is gone", self.address))))),
        }
    }
}

/// One entry of `ip -json address show`.
#[derive(Deserialize)]
struct Interface {
    #[serde(rename = "ifname")]
    name: String,
    #[serde(rename = "ifindex")]
    index: u32,
    #[serde(default)]
    flags: Vec<String>,
    #[serde(default, rename = "address")]
    hardware_address: String,
    #[serde(default)]
    addr_info: Vec<Assigned>,
}

#[derive(Deserialize)]
struct Assigned {
    /// Not every address family is IP.
    local: Option<serde_json::Value>,
    prefixlen: Option<u8>,
}

impl Interface {
    fn addresses(&self) -> impl Iterator<Item = IpNet> {
        self.addr_info.iter().filter_map(|assigned| {
            let address: IpAddr = assigned.local.as_ref()?.as_str()?.parse().ok()?;
            IpNet::new(address, assigned.prefixlen?).ok()
        })
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|set| set == flag)
    }
}

fn is_the_hosts_own(spec: &Ip, context: Context) -> bool {
    context.site.address.map(|own| own.to_canonical()) == Some(spec.address.addr().to_canonical())
}

fn refuse_the_hosts_own(spec: &Ip, context: Context) -> Result<(), Failure> {
    if is_the_hosts_own(spec, context) {
        let address = spec.address.addr();
        let host = &context.site.host;
        return Err(fatal(format!("{address} is the address of {host} itself, and cannot float")));
    }
    Ok(())
}

/// Asks the kernel itself, so that a host without iproute2 can still prove that it is free of it.
fn is_assigned(address: IpAddr) -> Result<bool, Failure> {
    let mut assigned = getifaddrs().or_cannot("list addresses")?.filter_map(|entry| entry.address);
    Ok(assigned.any(|entry| match address {
        IpAddr::V4(address) => entry.as_sockaddr_in().is_some_and(|entry| entry.ip() == address),
        IpAddr::V6(address) => entry.as_sockaddr_in6().is_some_and(|entry| entry.ip() == address),
    }))
}

fn survey(spec: &Ip, context: Context) -> Result<Vec<Interface>, Failure> {
    refuse_the_hosts_own(spec, context)?;
    let listing = context.run_ok(&["ip", "-json", "address", "show"])?.stdout();
    serde_json::from_str(&listing).or_cannot("read the list of addresses")
}

/// Any interface will do, with any prefix length: the host answers for the address regardless.
fn holder<'a>(spec: &Ip, interfaces: &'a [Interface]) -> Option<&'a Interface> {
    let wanted = spec.address.addr();
    interfaces.iter().find(|interface| interface.addresses().any(|net| net.addr() == wanted))
}

fn choose<'a>(spec: &Ip, interfaces: &'a [Interface]) -> Result<&'a Interface, Failure> {
    if let Some(name) = &spec.interface {
        let named = interfaces.iter().find(|interface| interface.name == *name);
        return named.ok_or_else(|| hard(format!("there is no interface {name:?}")));
    }
    let wanted = spec.address.addr();
    let fits = interfaces.iter().filter_map(|interface| {
        let networks = interface.addresses().filter(|net| net.contains(&wanted));
        let closeness = networks.map(|net| net.prefix_len()).max()?;
        Some(((closeness, interface.has_flag("LOWER_UP")), interface))
    });
    let best = fits.rev().max_by_key(|(merit, _)| *merit).map(|(_, interface)| interface);
    best.ok_or_else(|| hard(format!("no interface is on the network of {wanted}: name one")))
}

fn add(address: IpNet, interface: &Interface, context: Context) -> Result<(), Failure> {
    let extras: &[&str] = match address {
        IpNet::V4(_) => &["broadcast", "+"],
        // Deprecated, so that the host's own connections do not come from an address that moves.
        IpNet::V6(_) => &["nodad", "preferred_lft", "0"],
    };
    let words = ["ip", "address", "add", &address.to_string(), "dev", &interface.name];
    context.run_ok(&[&words, extras].concat()).map(drop)
}

fn remove(address: IpNet, interface: &Interface, context: Context) -> Result<(), Failure> {
    // The first IPv4 address of a network takes the later ones with it, unless this is set.
    let mut network = interface.addresses().filter(|other| other.trunc() == address.trunc());
    if address.addr().is_ipv4() && network.next() == Some(address) {
        let setting = format!("/proc/sys/net/ipv4/conf/{}/promote_secondaries", interface.name);
        let is_set = fs::read_to_string(&setting).is_ok_and(|value| value.trim() == "1");
        let promoted = if is_set { Ok(()) } else { fs::write(&setting, "1") };
        if network.next().is_some() {
            promoted.or_cannot(format_args!("set {setting}, which protects other addresses"))?;
        }
    }
    let words = ["ip", "address", "delete", &address.to_string(), "dev", &interface.name];
    context.run_ok(&words).map(drop)
}
