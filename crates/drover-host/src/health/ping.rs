//! Sends ICMP echo requests (RFC 792 and RFC 4443), and waits for one reply.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use drover_model::{Failure, listed};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Protocol, Socket, Type};

use crate::clock::Deadline;

/// One lost packet does not fail a run.
const RESEND_AFTER: Duration = Duration::from_millis(500);
/// A request's type, code, checksum, identifier and sequence number.
const HEADER: usize = 8;

/// What a reply repeats, which tells it from the replies to other programs.
type Payload = [u8; 8];

struct Target {
    address: IpAddr,
    socket: Socket,
}

pub fn any_of(addresses: &[IpAddr], deadline: Deadline) -> Result<(), Failure> {
    let payload = (deadline.began().as_nanos() as u64).to_be_bytes();
    let mut trouble = None;
    let mut targets = Vec::new();
    for address in addresses {
        match Target::new(*address) {
            Ok(target) => targets.push(target),
            Err(error) => trouble = Some(error),
        }
    }
    while !targets.is_empty() && !deadline.has_passed() {
        for target in &targets {
            trouble = target.ask(payload).err().or(trouble);
        }
        if await_reply(&targets, payload, deadline.at_most(RESEND_AFTER)) {
            return Ok(());
        }
    }
    let cause = trouble.map(|error| format!(": {error}")).unwrap_or_default();
    Err(Failure::new(format!("no answer from {}{cause}", listed(addresses))))
}

fn await_reply(targets: &[Target], payload: Payload, deadline: Deadline) -> bool {
    let mut sockets =
        Vec::from_iter(targets.iter().map(|target| PollFd::new(&target.socket, PollFlags::IN)));
    while !deadline.has_passed() {
        // An interrupted wait is simply repeated.
        _ = poll(&mut sockets, Timespec::try_from(deadline.left()).ok().as_ref());
        if targets.iter().any(|target| target.has_replied(payload)) {
            return true;
        }
    }
    false
}

impl Target {
    fn new(address: IpAddr) -> io::Result<Self> {
        let (domain, protocol) = match address {
            IpAddr::V4(_) => (Domain::IPV4, Protocol::ICMPV4),
            IpAddr::V6(_) => (Domain::IPV6, Protocol::ICMPV6),
        };
        // The first kind needs `net.ipv4.ping_group_range`, and the second needs root.
        let open = |kind: Type| Socket::new(domain, kind.nonblocking(), Some(protocol));
        let socket = open(Type::DGRAM).or_else(|_| open(Type::RAW))?;
        socket.connect(&SocketAddr::new(address, 0).into())?;
        Ok(Self { address, socket })
    }

    /// The types of a request and of its reply.
    fn types(&self) -> (u8, u8) {
        if self.address.is_ipv4() { (8, 0) } else { (128, 129) }
    }

    fn ask(&self, payload: Payload) -> io::Result<()> {
        let mut packet = [&[self.types().0, 0, 0, 0, 0, 0, 0, 1][..], &payload].concat();
        // For IPv6 the kernel replaces this sum.
        let sum = checksum(&packet);
        packet[2..4].copy_from_slice(&sum.to_be_bytes());
        self.socket.send(&packet).map(drop)
    }

    fn has_replied(&self, payload: Payload) -> bool {
        let mut buffer = [0; 128];
        let Ok(length) = (&self.socket).read(&mut buffer) else { return false };
        // A raw IPv4 socket puts the IP header first, so the message is found from its end.
        let message = buffer[..length].last_chunk::<{ HEADER + size_of::<Payload>() }>();
        message.is_some_and(|message| message[0] == self.types().1 && message.ends_with(&payload))
    }
}

fn checksum(packet: &[u8]) -> u16 {
    let words = packet.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair));
    let add = |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    };
    !words.fold(0, add)
}
