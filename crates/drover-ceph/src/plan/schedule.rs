//! Chooses the hosts of a service's daemons. Those that fit their spec stay where they are.

use std::net::IpAddr;

use drover_import::cephadm::{Kind, ServiceSpec, Slot, network};
use drover_model::{HostState, State, is_default};
use ipnet::IpNet;

use crate::render;
use crate::state::{CephState, Daemon, mon_vector, short};

#[derive(Default)]
pub struct Schedule {
    pub keep: Vec<Daemon>,
    pub add: Vec<Daemon>,
    pub remove: Vec<Daemon>,
    /// Too few of these mons or mgrs would be up, so none is removed.
    pub is_short: bool,
}

impl CephState {
    /// The places that a spec allows, on hosts that exist and are not being drained.
    pub fn slots(&self, spec: &ServiceSpec) -> Vec<Slot> {
        let mut slots = spec
            .placement
            .slots(self.hosts.iter().map(|(name, member)| (name, &member.spec.labels)));
        slots.retain(|slot| self.hosts.get(&slot.host).is_some_and(|member| member.is_open()));
        slots
    }

    pub fn wanted(&self, spec: &ServiceSpec) -> usize {
        let placement = &spec.placement;
        let slots = self.slots(spec).len();
        match placement.count.or(spec.kind.usual_count().filter(|_| is_default(placement))) {
            Some(count) if spec.kind.colocates() && slots > 0 => count as usize,
            Some(count) => slots.min(count as usize),
            None => slots * placement.count_per_host.unwrap_or(1) as usize,
        }
    }

    fn networks(&self, spec: &ServiceSpec, slot: &Slot) -> Vec<IpNet> {
        match slot.network {
            Some(network) => vec![network],
            None if spec.networks.is_empty() && spec.kind.is_mon() => {
                self.settings.public_network.into_iter().collect()
            }
            None => spec.networks.iter().filter_map(|other| network(other)).collect(),
        }
    }

    fn floating(&self, service: &str) -> Vec<IpAddr> {
        match self.services.get(service).map(|stored| &stored.spec.kind) {
            Some(Kind::Ingress(ingress)) => {
                ingress.addresses().map(|network| network.addr()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// A daemon of the spec for that place, or why there can be none.
    pub fn new_daemon(&self, spec: &ServiceSpec, slot: &Slot) -> Result<Daemon, String> {
        let service = spec.name();
        let host = self.host(&slot.host).map_err(|error| error.message)?;
        let networks = self.networks(spec, slot);
        let is_floating = |address: &IpAddr| {
            self.services.keys().any(|name| self.floating(name).contains(address))
        };
        let mut own = host.address.into_iter().chain(host.interfaces.iter().copied());
        let address = match &networks[..] {
            [] => host.address.filter(|_| spec.kind.is_mon()),
            all => Some(
                own.find(|address| {
                    all.iter().any(|net| net.contains(address)) && !is_floating(address)
                })
                .ok_or(format!(
                    "{} has no address in {}",
                    slot.host,
                    drover_model::listed(all)
                ))?,
            ),
        };
        let kind = if let Kind::Ingress(_) = spec.kind { "haproxy" } else { spec.kind.name() };
        let peers = self.of_service(&service);
        let offset = (0..).find(|offset| {
            peers.clone().all(|daemon| (&daemon.host, daemon.slot) != (&slot.host, *offset))
        });
        let rank = (0..).find(|rank| peers.clone().all(|daemon| daemon.rank != *rank));
        let base = spec.service_id.iter().map(|text| format!("{text}.")).collect::<String>()
            + short(slot.host.as_str());
        let is_free = |id: &String| !self.daemons.contains_key(&format!("{kind}.{id}"));
        let id = match &slot.name {
            Some(name) => Some(name.clone()).filter(is_free),
            None => [base.clone()]
                .into_iter()
                .chain((1..).map(|number| format!("{base}.{number}")))
                .find(is_free),
        };
        let id = id.ok_or(format!("the name on {} is taken", slot.host))?;
        let daemon = Daemon {
            data: format!("/var/lib/ceph/{}/{kind}.{id}", self.settings.fsid).into(),
            vector: slot.vector.clone().or(address.map(mon_vector)).filter(|_| kind == "mon"),
            slot: offset.filter(|_| spec.kind.colocates()).unwrap_or(0),
            rank: rank.unwrap_or(0),
            address,
            ..Daemon::new(
                kind,
                &id,
                &service,
                &slot.host,
                &render::install(&self.settings.install, &spec.kind),
            )
        };
        let ports = spec.kind.ports();
        let mine = self.bound(&daemon);
        let clashes = |other: &&Daemon| {
            let theirs = self.bound(other);
            let shares_port = self
                .ports(other)
                .iter()
                .any(|port| ports.iter().any(|other| other.saturating_add(daemon.slot) == *port));
            (shares_port || (other.vector.is_some() && other.vector == daemon.vector))
                && (mine.is_empty()
                    || theirs.is_empty()
                    || mine.iter().any(|address| theirs.contains(address)))
        };
        match self.daemons.values().filter(|daemon| daemon.host == slot.host).find(clashes) {
            Some(other) => Err(format!("{} has its port on {}", other.name(), slot.host)),
            None => Ok(daemon),
        }
    }

    /// The addresses on which the daemon listens. An empty list means all.
    fn bound(&self, daemon: &Daemon) -> Vec<IpAddr> {
        daemon.address.into_iter().chain(self.floating(&daemon.service)).collect()
    }
}

/// Schedules one service. Adds its new daemons to `state`, so that later services see their ports
/// and their load.
pub fn schedule(state: &mut CephState, spec: &ServiceSpec, notes: &mut Vec<String>) -> Schedule {
    let name = spec.name();
    let slots = state.slots(spec);
    let is_bare = matches!(&spec.kind, Kind::Ingress(ingress) if ingress.keepalive_only);
    let wanted = if is_bare { 0 } else { state.wanted(spec) };
    let rounds = 0..wanted.div_ceil(slots.len().max(1));
    let mut free: Vec<_> =
        rounds.flat_map(|round| slots.iter().map(move |slot| (round, slot))).collect();
    let mut present: Vec<_> = state.of_service(&name).cloned().collect();
    present
        .sort_by_key(|daemon| (state.state(daemon) != Some(State::Up), daemon.slot, daemon.rank));
    let mut schedule = Schedule::default();
    for daemon in present {
        let fits = |slot: &Slot| {
            let networks = state.networks(spec, slot);
            let is_inside = |address| networks.iter().any(|net| net.contains(&address));
            slot.host == daemon.host
                && slot.name.iter().all(|text| *text == daemon.id)
                && (networks.is_empty() || daemon.address.is_some_and(is_inside))
        };
        // NFS clients wait for their own server, so it is replaced as soon as that is safe.
        let is_dead = daemon.kind == "nfs"
            && slots.len() > wanted
            && state
                .hosts
                .get(&daemon.host)
                .is_some_and(|member| member.state == HostState::Fenced);
        match free
            .iter()
            .position(|(_, slot)| fits(slot))
            .filter(|_| schedule.keep.len() < wanted && !is_dead)
        {
            Some(index) => {
                free.remove(index);
                schedule.keep.push(daemon)
            }
            None => schedule.remove.push(daemon),
        }
    }
    let load =
        |slot: &Slot| state.daemons.values().filter(|daemon| daemon.host == slot.host).count();
    free.sort_by_cached_key(|(round, slot)| (*round, load(slot)));
    let mut obstacles = Vec::new();
    for (_, slot) in free {
        if schedule.keep.len() + schedule.add.len() == wanted {
            break;
        } else if !state.hosts[&slot.host].is_ready() {
            obstacles.push(format!("{} takes no work now", slot.host));
            continue;
        }
        match state.new_daemon(spec, slot) {
            Ok(daemon) => {
                state.daemons.insert(daemon.name(), daemon.clone());
                schedule.add.push(daemon)
            }
            Err(why) => obstacles.push(why),
        }
    }
    let count = schedule.keep.len() + schedule.add.len();
    if count < wanted {
        obstacles.dedup();
        notes.push(format!(
            "{name} gets {count} of its {wanted} daemons: {}",
            drover_model::listed(obstacles)
        ));
    } else if slots.is_empty() {
        notes.push(format!("no host fits the placement of {name}"));
    }
    let up = schedule.keep.iter().filter(|daemon| state.is_reachable(daemon)).count()
        + schedule.add.len();
    schedule.is_short =
        (spec.kind.is_mon() && up <= wanted / 2) || (spec.kind == Kind::Mgr && up == 0);
    if schedule.is_short {
        schedule.keep.append(&mut schedule.remove);
    }
    schedule
}
