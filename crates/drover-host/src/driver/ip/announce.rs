//! Tells the neighbours that an address has moved here, so that they need not wait for their
//! caches to expire: by gratuitous ARP (RFC 5227) or neighbour advertisement (RFC 4861).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};
use std::time::Duration;
use std::{io, thread};

use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};

use super::{Interface, is_assigned};

/// Packets get lost, and Linux ignores a change within a second of the last one.
const PAUSES_MILLIS: [u64; 5] = [200, 300, 700, 1000, 2000];

type Mac = [u8; 6];

/// Announces it now, and again in the background while it stays. A failure is only logged, since
/// the address works without it.
pub fn start(address: IpAddr, interface: &Interface) {
    let Some(mac) = parse_mac(&interface.hardware_address) else { return };
    if interface.has_flag("NOARP") || interface.has_flag("LOOPBACK") {
        return;
    }
    let index = interface.index;
    let announce = move || {
        let sent = match address {
            IpAddr::V4(address) => send_arp(address, mac, index),
            IpAddr::V6(address) => send_advertisement(address, mac, index),
        };
        sent.unwrap_or_else(|error| tracing::warn!(%address, %error, "cannot announce an address"));
    };
    announce();
    let _ = thread::Builder::new().spawn(move || {
        for pause in PAUSES_MILLIS {
            thread::sleep(Duration::from_millis(pause));
            if is_assigned(address) != Ok(true) {
                return;
            }
            announce();
        }
    });
}

fn parse_mac(text: &str) -> Option<Mac> {
    let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
    bytes.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn send_arp(address: Ipv4Addr, mac: Mac, interface: u32) -> io::Result<()> {
    const ETHERNET_AND_IPV4: [u8; 6] = [0, 1, 8, 0, 6, 4];
    const REQUEST: [u8; 2] = [0, 1];
    const REPLY: [u8; 2] = [0, 2];
    let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None)?;
    let address = address.octets();
    // Some equipment heeds only the one and some only the other.
    for (operation, target) in [(REQUEST, Mac::default()), (REPLY, mac)] {
        let packet = [&ETHERNET_AND_IPV4[..], &operation, &mac, &address, &target, &address];
        socket.send_to(&packet.concat(), &arp_broadcast(interface))?;
    }
    Ok(())
}

#[allow(unsafe_code)]
fn arp_broadcast(interface: u32) -> SockAddr {
    let link = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ARP as u16).to_be(),
        sll_ifindex: interface.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [0xff; 8],
    };
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage fits any socket address, and the family and length match what it holds.
    unsafe {
        *storage.view_as() = link;
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t)
    }
}

fn send_advertisement(address: Ipv6Addr, mac: Mac, interface: u32) -> io::Result<()> {
    /// The kernel fills in the checksum.
    const ADVERTISEMENT: [u8; 4] = [136, 0, 0, 0];
    const OVERRIDE: [u8; 4] = [0x20, 0, 0, 0];
    const TARGET_LINK_ADDRESS: [u8; 2] = [2, 1];
    const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
    let on_link = |address| SockAddr::from(SocketAddrV6::new(address, 0, 0, interface));

    let socket = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(Protocol::ICMPV6))?;
    // Receivers drop any other hop limit, as it may have crossed a router.
    socket.set_multicast_hops_v6(255)?;
    socket.set_multicast_loop_v6(false)?;
    // The kernel may take a moment to treat even a `nodad` address as usable.
    socket.set_freebind_v6(true)?;
    socket.bind(&on_link(address))?;
    let packet = [&ADVERTISEMENT[..], &OVERRIDE, &address.octets(), &TARGET_LINK_ADDRESS, &mac];
    socket.send_to(&packet.concat(), &on_link(ALL_NODES)).map(drop)
}
