//! Answers for the names under `drover`, over UDP and TCP. It looks nothing else up.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use drover_model::{Endpoint, InstanceRole};
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::{SOA, SRV};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::Directory;

const ZONE: &str = "drover";
/// In seconds. A resolver that kept an answer longer would miss a failover.
const TTL: u32 = 1;
/// The largest datagram that passes any network whole.
const LARGEST_DATAGRAM: u16 = 1232;
/// So many records, with their addresses, fit in one message over TCP.
const MOST_RECORDS: usize = 500;
const MOST_QUESTIONS_AT_ONCE: usize = 1024;

pub async fn serve(directory: Arc<Directory>, address: SocketAddr) -> io::Result<Infallible> {
    let socket = Arc::new(UdpSocket::bind(address).await?);
    tokio::select! {
        failed = super::accept_all(address, |stream| converse(directory.clone(), stream)) => failed,
        never = serve_datagrams(&directory, socket) => Ok(never),
    }
}

async fn serve_datagrams(directory: &Arc<Directory>, socket: Arc<UdpSocket>) -> Infallible {
    let mut questions = JoinSet::new();
    let mut buffer = [0; LARGEST_DATAGRAM as usize];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        while questions.try_join_next().is_some() {}
        let Ok(request) = Message::from_vec(&buffer[..length]) else { continue };
        if questions.len() < MOST_QUESTIONS_AT_ONCE {
            let (directory, socket) = (directory.clone(), socket.clone());
            questions.spawn(async move {
                let mut reply = answer(&directory, &request).await?;
                let mut bytes = reply.to_vec().ok()?;
                if bytes.len() > request.max_payload().min(LARGEST_DATAGRAM).into() {
                    reply = reply.truncate();
                    bytes = reply.to_vec().ok()?;
                }
                socket.send_to(&bytes, client).await.ok()
            });
        }
    }
}

async fn converse(directory: Arc<Directory>, mut stream: TcpStream) -> Option<Infallible> {
    loop {
        let mut request = vec![0; stream.read_u16().await.ok()?.into()];
        stream.read_exact(&mut request).await.ok()?;
        let reply = answer(&directory, &Message::from_vec(&request).ok()?).await?.to_vec().ok()?;
        let length = u16::try_from(reply.len()).ok()?.to_be_bytes();
        stream.write_all(&[&length[..], &reply].concat()).await.ok()?;
    }
}

/// A reply gets no answer, or two servers could answer each other for ever.
async fn answer(directory: &Arc<Directory>, request: &Message) -> Option<Message> {
    if request.message_type() != MessageType::Query {
        return None;
    }
    let mut reply = Message::error_msg(request.id(), request.op_code(), ResponseCode::NoError);
    reply.set_recursion_desired(request.recursion_desired());
    if request.extensions().is_some() {
        reply.set_edns(Edns::new().set_max_payload(LARGEST_DATAGRAM).clone());
    }
    let code = match request.queries() {
        [query] if request.op_code() == OpCode::Query => {
            reply.add_query(query.clone());
            resolve(directory, query, &mut reply).await
        }
        _ => ResponseCode::NotImp,
    };
    reply.set_response_code(code);
    Some(reply)
}

async fn resolve(directory: &Arc<Directory>, query: &Query, reply: &mut Message) -> ResponseCode {
    let name = query.name().to_lowercase().to_ascii();
    let name = name.trim_end_matches('.');
    let Some(own) = name.strip_suffix(ZONE).filter(|own| own.is_empty() || own.ends_with('.'))
    else {
        return ResponseCode::Refused;
    };
    let own = own.trim_end_matches('.');
    let targets = match meanings(own).find(|(_, service)| directory.has(service)) {
        Some((role, service)) => {
            let is_asked =
                |endpoint: &Endpoint| endpoint.ready && (role.is_none() || role == endpoint.role);
            let all = directory.look_up(&service).await.unwrap_or_default().into_iter();
            Some(all.filter(is_asked).map(|endpoint| (endpoint.address, endpoint.port)).collect())
        }
        None if own.is_empty() => Some(Vec::new()),
        None => parse_address_name(own).map(|address| vec![(address, None)]),
    };
    reply.set_authoritative(true);
    add_records(reply, query, targets.clone().unwrap_or_default());
    if reply.answers().is_empty() {
        // Resolvers keep a negative answer for as long as this record says.
        let zone = within_zone("");
        let soa = SOA::new(zone.clone(), zone.clone(), 1, 3600, 600, 86_400, TTL);
        reply.add_name_server(Record::from_rdata(zone, TTL, RData::SOA(soa)));
    }
    if targets.is_some() {
        return ResponseCode::NoError;
    }
    directory.note_miss();
    ResponseCode::NXDomain
}

/// The roles and services that a name could stand for, the likeliest first. A service's name may
/// hold dots itself.
fn meanings(name: &str) -> impl Iterator<Item = (Option<InstanceRole>, String)> {
    let with_role = [("primary.", InstanceRole::Primary), ("replica.", InstanceRole::Replica)];
    let with_role = with_role
        .into_iter()
        .filter_map(|(prefix, role)| Some((Some(role), name.strip_prefix(prefix)?)));
    with_role.chain([(None, name)]).flat_map(|(role, rest)| {
        let in_namespace =
            rest.rmatch_indices('.').map(|(dot, _)| match (&rest[..dot], &rest[dot + 1..]) {
                (service, "default") => service.to_owned(),
                (service, namespace) => format!("{namespace}/{service}"),
            });
        [rest.to_owned()].into_iter().chain(in_namespace).map(move |service| (role, service))
    })
}

fn add_records(reply: &mut Message, query: &Query, mut targets: Vec<(IpAddr, Option<u16>)>) {
    targets.sort();
    targets.dedup();
    // Clients that take the first address are spread over all.
    let first = usize::from(reply.id()).checked_rem(targets.len()).unwrap_or(0);
    targets.rotate_left(first);
    for (address, port) in targets.into_iter().take(MOST_RECORDS) {
        let at = |name: Name| Record::from_rdata(name, TTL, RData::from(address));
        match (query.query_type(), address, port) {
            (RecordType::A, IpAddr::V4(_), _) | (RecordType::AAAA, IpAddr::V6(_), _) => {
                reply.add_answer(at(query.name().clone()));
            }
            (RecordType::SRV, _, Some(port)) => {
                let target = within_zone(&address_name(address));
                let service = RData::SRV(SRV::new(0, 1, port, target.clone()));
                reply.add_answer(Record::from_rdata(query.name().clone(), TTL, service));
                reply.add_additional(at(target));
            }
            _ => {}
        }
    }
}

fn within_zone(label: &str) -> Name {
    let labels = [label, ZONE].into_iter().filter(|label| !label.is_empty());
    Name::from_labels(labels.map(str::as_bytes)).unwrap_or_default()
}

/// The target of an SRV record must be a name, so each address has one that spells it.
fn address_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("ip-{:08x}", address.to_bits()),
        IpAddr::V6(address) => format!("ip-{:032x}", address.to_bits()),
    }
}

fn parse_address_name(name: &str) -> Option<IpAddr> {
    match name.strip_prefix("ip-")? {
        digits if digits.len() == 8 => {
            Some(Ipv4Addr::from_bits(u32::from_str_radix(digits, 16).ok()?).into())
        }
        digits if digits.len() == 32 => {
            Some(Ipv6Addr::from_bits(u128::from_str_radix(digits, 16).ok()?).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_a_role_first_and_an_address_reads_back() {
        let read = |name| {
            Vec::from_iter(meanings(name).map(|(role, service)| format!("{role:?} {service}")))
        };
        assert_eq!(read("primary.db"), ["Some(Primary) db", "None primary.db", "None db/primary"]);
        assert_eq!(read("a.b.default"), ["None a.b.default", "None a.b", "None b.default/a"]);
        for address in ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap()) {
            assert_eq!(parse_address_name(&address_name(address)), Some(address));
        }
    }
}
